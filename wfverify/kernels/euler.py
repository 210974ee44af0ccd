"""One Euler–Maruyama step of the diffusion, a letter at a time. The caller renormalises the point."""

from wfverify.kernels.primitives import Real, max, real, sqrt


def increment(x: Real, z: Real) -> Real:
    return sqrt(x) * z


def euler_step(
    x: Real, own_increment: Real, all_increments: Real, alpha: Real, psi: Real, step: Real, root_step: Real
) -> Real:
    return max(x + real(0.5) * step * (alpha - psi * x) + root_step * (own_increment - x * all_increments), real(0))
