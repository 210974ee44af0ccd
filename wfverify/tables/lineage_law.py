"""log q_m(τ) in float64, with no cancellation, by inverting its Laplace transform.

With n = m + (ψ − 1)/2, u = s + λ_m and w = √(n² − 2u), the transform is

    Γ(n + 1 + w) Γ(n + 1 − w) / (u Γ(m + 1) Γ(m + ψ)).

The contour is a parabola through the saddle point, along which the integrand falls like a Gaussian, so the trapezoid
rule converges geometrically. m need not be whole, which lets the tables interpolate in it.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from wfverify.kernels.lineages import death_rate
from wfverify.kernels.stirling import stirling_tail

Floats = NDArray[np.floating]

STEP = 0.25  # In widths of the saddle.
NODES = STEP * np.arange(48)
CHUNK = 256  # Values at a time, so that the nodes' arrays stay in cache.


def log_pmf(m: Floats, tau: Floats, psi: float) -> Floats:
    """log q_m(τ) for m ≥ 0 and 0 < τ < ∞, broadcast together."""
    m, tau = np.broadcast_arrays(m, tau)
    result = np.full(m.shape, -np.inf)
    possible = m + psi > 0
    result[possible] = _invert(m[possible], tau[possible], psi)[0]
    return result


def log_pmf_and_ratio(m: Floats, tau: Floats, psi: float) -> tuple[Floats, Floats]:
    """log q_m and log((ψ + m) q_{m+1}/q_m), for ψ > 0. The ratio keeps its digits even where log q_m is −1e6.

    The transform of q_{m+1} is that of q_m times u/λ_{m+1}, so the ratio is a mean of u along the same contour.
    """
    m, tau = np.broadcast_arrays(m, tau)
    log_law, saddle, mean = (each.reshape(m.shape) for each in _invert(m.ravel(), tau.ravel(), psi))
    cancels = ~(mean * np.minimum(4 - log_law, 1e4) > saddle)  # There a difference of logarithms loses less.
    log_ratio = np.log(2 * np.where(cancels, 1, mean) / (m + 1))
    log_ratio[cancels] = np.log(psi + m[cancels]) + (log_pmf(m[cancels] + 1, tau[cancels], psi) - log_law[cancels])
    return log_law, log_ratio


def _mean_wait(u: Floats, m: Floats, psi: float) -> Floats:
    """Σ 1/(u + λ_k − λ_m) over k ≥ m: minus the derivative of the log transform."""
    n = m + (psi - 1) / 2
    square = n * n - 2 * u
    least = 1e-8 * (n + 1) ** 2  # The expression is even in w, and 0/0 at w = 0.
    near_zero = np.abs(square) < least
    square = np.where(near_zero, least, square)
    w = np.sqrt(np.abs(square))
    lower = np.where(near_zero, n + 1 - w, (2 * m + psi + 2 * u) / (n + 1 + w))
    gap = special.digamma(n + 1 + w) - special.digamma(lower)
    imaginary = square < 0
    gap[imaginary] = 2 * special.digamma((n + 1 + 1j * w)[imaginary]).imag
    return 1 / u + gap / w


def _saddle(m: Floats, tau: Floats, psi: float) -> Floats:
    low, high = -np.log(tau), np.log(4 + 20 / tau) - np.log(tau)
    for _ in range(18):
        middle = (low + high) / 2
        beyond = _mean_wait(np.exp(middle), m, psi) < tau
        low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
    return np.exp((low + high) / 2)


def _log_gamma_excess(a: Floats, delta: NDArray, end: NDArray) -> NDArray:
    """log Γ(a + δ) − log Γ(a) − δ log a, where `end` is a + δ computed without cancellation."""
    a = np.broadcast_to(a, delta.shape)
    result = np.empty_like(delta)
    large = (a > 16) & (end.real > 16)
    small = ~large
    result[small] = special.loggamma(end[small]) - special.gammaln(1 + a[small]) + (1 - delta[small]) * np.log(a[small])
    a, delta, end = a[large], delta[large], end[large]
    # With t = δ/(a + end), log(end/a) = 2 atanh t = 2t + excess.
    t = delta / (a + end)
    excess = 2 * t * t * t * np.polynomial.polynomial.polyval(t * t, 1 / np.arange(3, 21, 2))
    far = np.abs(t) > 0.125
    excess[far] = np.log(end[far] / a[far]) - 2 * t[far]
    result[large] = (delta - 1) * t + (end - 0.5) * excess + stirling_tail(end) - stirling_tail(a)
    return result


def _log_transform(u: NDArray, s: NDArray, m: Floats, psi: float) -> NDArray:
    """Both u and s = u − λ_m are given, since either can be lost to rounding beside the other."""
    half = abs(psi - 1) / 2
    larger, smaller = m + max(psi, 1), m + min(psi, 1)
    delta = -2 * s / (np.sqrt(half * half - 2 * s) + max(half, 1e-150))
    log_ratio = np.where(smaller > 1, np.log1p(2 * half / np.maximum(smaller, 1)), np.log(larger) - np.log(smaller))
    return (
        _log_gamma_excess(larger, delta, larger + delta)
        + _log_gamma_excess(smaller, -delta, (2 * m + psi + 2 * u) / (larger + delta))
        + delta * log_ratio
        - np.log(u)
    )


def _far_change(u: Floats, height: Floats, offset: NDArray, centre: Floats) -> NDArray:
    """The change in the log transform from u to u + offset, where w = iy is large and y² = height.

    The phases of Γ(centre ± iy) are huge and cancel, so Stirling's series takes the two together.
    """
    y = np.sqrt(height + 2 * offset)
    pair = stirling_tail(centre + 1j * y) + stirling_tail(centre - 1j * y) - 2 * y * np.arctan(y / centre)
    growth = (centre - 0.5) * special.log1p(2 * offset / (centre * centre + height))
    return (pair - pair[:, :1].real) + growth - np.log(1 + offset / u)


def _invert(m: Floats, tau: Floats, psi: float) -> Floats:
    """log q_m, the saddle, and the mean of u under the integrand, as three rows."""
    result = np.empty((3, len(m)))
    for start in range(0, len(m), 16 * CHUNK):
        part = slice(start, start + 16 * CHUNK)
        result[:, part] = _integrate(m[part], tau[part], psi)
    return result


def _integrate(m: Floats, tau: Floats, psi: float) -> tuple[Floats, Floats, Floats]:
    saddle = _saddle(m, tau, psi)
    # The second and third derivatives, in units of the saddle, only shape the contour and may be rough.
    before, at, after = (saddle * _mean_wait(saddle * factor, m, psi) for factor in (0.99, 1, 1.01))
    curvature = (before - after) / 0.02
    parabola = (before - 2 * at + after) / 1e-4 / (6 * curvature)
    width = 1 / np.sqrt(curvature)
    s = saddle - death_rate(m, psi)
    peak = _log_transform(saddle + 0j, s + 0j, m, psi).real
    height = 2 * s - (psi - 1) ** 2 / 4  # −w²
    is_far = height > np.maximum(64, (m + psi / 2) / 10) ** 2
    total, mean = np.empty(m.shape), np.empty(m.shape)
    for far in (False, True):
        chosen = np.flatnonzero(is_far == far)
        for start in range(0, len(chosen), CHUNK):
            part = (chosen[start : start + CHUNK], None)
            v = width[part] * NODES
            offset = saddle[part] * (1j * v - parabola[part] * v * v)
            if far:
                change = _far_change(saddle[part], height[part], offset, m[part] + (psi + 1) / 2)
            else:
                change = _log_transform(saddle[part] + offset, s[part] + offset, m[part], psi) - peak[part]
            terms = np.exp(change + offset * tau[part]) * (1 + 2j * parabola[part] * v)
            total[part[0]] = terms.real.sum(1) - terms.real[:, 0] / 2
            mean[part[0]] = (terms * offset).real.sum(1)
    with np.errstate(over="ignore"):
        log_law = (peak + s * tau) + np.log(total * width * (STEP / np.pi)) + np.log(saddle)
    return np.minimum(log_law, 0), saddle, saddle + mean / total
