"""The second route: series in the eigenvalues λ_k = k(k + ψ − 1)/2, whose terms cancel by thousands of digits.

The eigenfunctions are Jacobi polynomials on [0, 1], and their products on the simplex. Arguments must be exact.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import count, islice
from operator import mul

from flint import arb

from wfverify.reference.sums import cancelling_sum

MOST_LINEAGES = 25_000
# Each level of the simplex's kernel is a generator inside the one before.
MOST_LETTERS = 256


def likely_lineages(tau: float, psi: float) -> float:
    """Roughly how many lineages are left. The series are about this long."""
    half = min(psi * tau / 2, 700) if psi else 0
    return 2 / tau * (half / math.expm1(half) if half else 1)


def decays(tau: float, psi: arb, first: arb | int = 0) -> Iterator[arb]:
    """exp(−λ_k τ) for k = first, first + 1, …"""

    def decay(rate: arb) -> arb:
        return arb(1) if rate.is_zero() else arb(0) if tau == math.inf else (-rate * tau).exp()

    value, ratio, shrink = decay(first * (psi + (first - 1)) / 2), decay(first + psi / 2), decay(arb(1))
    while True:
        yield value
        value, ratio = value * ratio, ratio * shrink


def log_q(m: float, tau: float, psi: arb) -> arb:
    """Tavaré's alternating series for log q_m, where m + ψ > 0.

    q_m = Σ_{k ≥ m} (−1)^(k−m) (2k + ψ − 1) (ψ + m)_(k−1) exp(−λ_k τ) / (m! (k − m)!)
    """
    # The fewest lineages that can be left have a first term of exactly 1, which is kept apart from the rest.
    lead = int(m == 0 or (m == 1 and psi.is_zero()))

    def terms() -> Iterator[arb]:
        first = arb(m) + lead
        factor = (-1) ** lead * (psi + m).rising(first - 1) / (arb(m) + 1).gamma()
        odd, rising = psi + (2 * first - 1), psi + (first + m - 1)
        for j, decay in enumerate(decays(tau, psi, first)):
            yield factor * (odd + 2 * j) * decay
            factor = factor * (rising + j) / -(j + lead + 1)

    total = cancelling_sum(terms, _likely_loss(tau, psi), lead)
    return total.log1p() if lead else total.log()


def from_vertex(x: arb, tau: float, psi: arb, a: arb, *, slope: bool = False) -> arb:
    """G − 1, or G′, for a letter with α = a."""

    def terms() -> Iterator[arb]:
        return map(mul, decays(tau, psi, 1), islice(_beta_kernel(x, arb(1), a, psi - a, slope=slope), 1, None))

    return cancelling_sum(terms, _likely_loss(tau, psi), lead=int(not slope))


def from_point(x: Sequence[arb], x0: Sequence[arb], tau: float, alpha: Sequence[arb]) -> arb:
    """The density over the stationary one, by its eigenfunction expansion."""
    if len(x) > MOST_LETTERS:
        raise ValueError(f"the spectral route needs a vertex for x0 with over {MOST_LETTERS} letters, got {len(x)}")
    return cancelling_sum(
        lambda: map(mul, decays(tau, sum(alpha)), _dirichlet_kernel(x, x0, alpha)), _likely_loss(tau, sum(alpha))
    )


def _likely_loss(tau: float, psi: arb) -> int:
    """About five bits cancel for each lineage that is left."""
    lineages = likely_lineages(tau, float(psi))
    if lineages > MOST_LINEAGES:
        raise ValueError(f"the spectral route needs tau of about 1e-4 or more, or it is too long to sum; got {tau}")
    return int(5 * lineages)


def _recurrence(n: int, a: arb, b: arb) -> tuple[arb, arb]:
    """c and d of the three-term recurrence p_(n+1) = (x − c) p_n − d p_(n−1) of the monic Jacobi polynomials."""
    s = a + b
    if n == 0:
        return a / s, arb(1)
    t = s + (2 * n - 2)
    c = 0.5 + (a - b) * (s - 2) / (2 * t * (t + 2))
    if n == 1:
        return c, a * b / (s * s * (s + 1))
    return c, n * (a + (n - 1)) * (b + (n - 1)) * (s + (n - 2)) / (t * t * (t + 1) * (t - 1))


def _beta_kernel(x: arb, y: arb, a: arb, b: arb, *, slope: bool = False) -> Iterator[arb]:
    """p_n(x) p_n(y) / E[p_n²] for n = 0, 1, …, with p_n orthogonal under Beta(a, b); or its derivative in x."""
    at_x, before_x, at_y, before_y, derivative, derivative_before = map(arb, (1, 0, 1, 0, 0, 0))
    norm = arb(1)
    for n in count():
        c, d = _recurrence(n, a, b)
        norm *= d
        yield (derivative if slope else at_x) * at_y / norm
        if slope:
            derivative, derivative_before = at_x + (x - c) * derivative - d * derivative_before, derivative
        at_x, before_x = (x - c) * at_x - d * before_x, at_x
        at_y, before_y = (y - c) * at_y - d * before_y, at_y


def _dirichlet_kernel(x: Sequence[arb], y: Sequence[arb], alpha: Sequence[arb]) -> Iterator[arb]:
    """The sum of p(x) p(y) over the polynomials of degree n = 0, 1, … that are orthonormal under Dirichlet(alpha).

    Each is one of degree j in the later letters, times a Jacobi polynomial of degree n − j in the first letter.
    """
    a, b = alpha[0], sum(alpha[1:])
    rest_x, rest_y = sum(x[1:], arb(0)), sum(y[1:], arb(0))
    first_x, first_y = x[0] / (x[0] + rest_x), y[0] / (y[0] + rest_y)
    if len(alpha) == 2 or (rest_x * rest_y).is_zero():
        yield from _beta_kernel(first_x, first_y, a, b)
        return
    shrink = rest_x / (x[0] + rest_x) * rest_y / (y[0] + rest_y)
    scale, weights, kernels = arb(1), [], []
    for j, later in enumerate(_dirichlet_kernel(x[1:], y[1:], alpha[1:])):
        weights.append(scale * later)
        kernels.append(_beta_kernel(first_x, first_y, a, b + 2 * j))
        yield sum(map(mul, weights, map(next, kernels)))
        scale *= shrink * (a + b + 2 * j) * (a + b + (2 * j + 1)) / ((b + 2 * j) * (b + (2 * j + 1)))
