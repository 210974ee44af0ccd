"""The number of lineages that survive in Kingman's coalescent with mutation, as weights on a window of counts."""

import math
from functools import lru_cache
from typing import Literal

import numpy as np
from flint import arb
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import chebpts2
from scipy.special import ndtr

from wfverify.reference.balls import precision
from wfverify.reference.lineages import log_q

Lineages = Literal["exact", "griffiths"]
DIGITS = 20
BITS = 96


def griffiths_moments(psi: float, tau: float) -> tuple[float, float]:
    """Mean and standard deviation of Griffiths' normal approximation, in enough digits to ignore their cancellation."""
    if tau == math.inf:
        return max(1 - psi, 0), 0
    with precision(600):
        beta = (arb(float(psi)) - 1) * float(tau) / 2 if psi != 1 else arb(1e-30)
        eta, eta_plus_beta = beta / beta.expm1(), -beta / (-beta).expm1()
        mean = 2 * eta / float(tau)
        variance = mean * eta_plus_beta * (eta_plus_beta * (1 - 2 * eta) + eta) / (beta * beta)
        return float(mean), math.sqrt(max(float(variance), 0))


@lru_cache(maxsize=1024)
def lineage_weights(
    psi: float, tau: float, lineages: Lineages = "exact", thin: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Counts and their weights, leaving out under 1e-15 of the mass.

    With `thin`, a wide law keeps three counts to a standard deviation. For a function as smooth as the law itself,
    the sum over those equals the whole sum to rounding, as the trapezoid rule does on a bell curve.
    """
    mean, deviation = griffiths_moments(psi, tau)
    fewest, half_width = 0 if psi else 1, 9 * deviation + 12
    stride = int(deviation / 3) if thin and deviation > 9 else 1
    m = np.arange(max(int(mean - half_width), fewest), int(mean + half_width) + 1, stride)
    if lineages == "griffiths":
        z = (m + np.array([[-0.5], [0.5]]) - mean) / max(deviation, 1e-100)
        weights = ndtr(z[1]) - np.where(m > fewest, ndtr(z[0]), 0)
    else:
        weights = np.exp(log_pmf(m, psi, tau))
    if not abs(stride * weights.sum() - 1) < (1e-6 if lineages == "griffiths" else 1e-12):
        raise ArithmeticError(f"the {lineages} lineage law sums to {stride * weights.sum()} at ψ = {psi}, τ = {tau}")
    weights /= weights.sum()
    return m[weights > 1e-18], weights[weights > 1e-18]


@lru_cache(maxsize=256)
def lineage_logs(psi: float, tau: float) -> np.ndarray:
    """log q_m for every m from 0 to 12 standard deviations and 30 above the mean, the far lower tail included."""
    mean, deviation = griffiths_moments(psi, tau)
    m = np.arange(int(mean + 12 * deviation) + 31)
    edges = [edge for edge in 3 ** np.arange(2, 16) if edge < len(m)]
    logs = np.concatenate([log_pmf(part, psi, tau) for part in np.split(m, edges)])
    logs.flags.writeable = False
    return logs


def log_pmf(m: np.ndarray, psi: float, tau: float) -> np.ndarray:
    """log q_m in float64 for rising counts m: from the reference at each, or at Chebyshev nodes if those are fewer."""

    def exact(counts: np.ndarray) -> np.ndarray:
        with precision(BITS):
            return np.array([float(log_q(count, float(tau), arb(float(psi)))) for count in counts.tolist()])

    if m[0] < 2 or len(m) < 8 or tau == math.inf:
        return exact(m)
    # log q is like m log m, whose singularity at 0 sets how fast its Chebyshev series falls.
    degree = math.ceil(math.log(1e15 * m[-1]) / math.acosh((m[-1] + m[0]) / (m[-1] - m[0])))
    if degree >= len(m):
        return exact(m)
    nodes = m[0] + (m[-1] - m[0]) * (chebpts2(degree + 1) + 1) / 2
    return Chebyshev.fit(nodes - m[0], exact(nodes), degree)(m - m[0])
