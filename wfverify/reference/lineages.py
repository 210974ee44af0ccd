"""q_m(τ), the law of the number of lineages that survive in the coalescent, by inverting its Laplace transform.

With λ_m = m(m + ψ − 1)/2, n = m + (ψ − 1)/2 and w = √(n² − 2u),

    q_m(τ) = (1/2πi) ∫ Γ(n + 1 + w) Γ(n + 1 − w) exp((u − λ_m)τ) / (u Γ(m + 1) Γ(m + ψ)) du.

This is the Bromwich integral. Along a parabola through the saddle point, close to the path of steepest descent,
nothing cancels, so the cost does not grow as τ falls.
"""

import cmath
import math
from functools import lru_cache
from typing import Any, Literal, get_args

import numpy as np
from flint import acb, arb, ctx
from numpy.typing import ArrayLike
from scipy.special import digamma

from wfverify.reference import spectral
from wfverify.reference.balls import rounding, to_digits
from wfverify.reference.sums import trapezoid

Route = Literal["auto", "contour", "spectral"]
SHORTEST_TIME = 1e-7
# With fewer lineages than this, the spectral series is quicker than the contour.
FEW_LINEAGES = 400


def lineage_logpmf(m: ArrayLike, tau: ArrayLike, *, psi: float, digits: int = 30, route: Route = "auto") -> Any:
    """log q_m(τ), the log probability that m lineages survive a time τ.

    Parameters
    ----------
    m, tau : arrays that broadcast together
    psi : float
    digits : int
        Significant digits that hold.
    route : "auto", "contour" or "spectral"
        By default the quicker of the two.

    Returns
    -------
    An `mpmath.mpf`, or an object array of them.

    Examples
    --------
    >>> from mpmath import nstr
    >>> nstr(lineage_logpmf(2_000_000, 1e-6, psi=4.0), 30)
    '-7.62396362598814939641377756862'
    """

    def one(m: float, tau: float) -> Any:
        if not (m >= 0 and float(m).is_integer()):
            raise ValueError(f"m must be a whole number from 0, got {m}")
        return to_digits(lambda: log_q(float(m), tau, arb(float(psi)), route), digits)

    with np.errstate(all="ignore"):
        return np.frompyfunc(one, 2, 1)(m, read_times(tau, psi, route))


def read_times(tau: ArrayLike, psi: float, route: Route = "auto") -> np.ndarray:
    """Validates τ, ψ and the route, and returns τ as an array."""
    if route not in get_args(Route):
        raise ValueError(f"route must be one of {get_args(Route)}, got {route!r}")
    if not 0 <= psi < math.inf:
        raise ValueError(f"psi must be finite and at least 0, got {psi}")
    times = np.asarray(tau, float)
    if not (times >= SHORTEST_TIME).all():
        raise ValueError(f"tau must be {SHORTEST_TIME:g} or more, got {times[~(times >= SHORTEST_TIME)][0]}")
    return times


def log_q(m: float, tau: float, psi: arb, route: Route = "auto") -> arb:
    """At the working precision. m need not be whole, which lets a law be interpolated."""
    return _log_q(m, tau, psi, route, ctx.prec)


@lru_cache(maxsize=2**16)
def _log_q(m: float, tau: float, psi: arb, route: Route, bits: int) -> arb:
    # Without mutation the last lineage never dies.
    fewest = int(psi.is_zero())
    if m < fewest or (tau == math.inf and m > fewest):
        return arb.neg_inf()
    if tau == math.inf:
        return arb(0)
    if route == "spectral" or (route == "auto" and spectral.likely_lineages(tau, float(psi)) < FEW_LINEAGES):
        return spectral.log_q(m, tau, psi)
    return _contour(arb(m), tau, psi)


def _contour(m: arb, tau: float, psi: arb) -> arb:
    """log q_m, by the trapezoid rule along the parabola."""
    n = m + (psi - 1) / 2

    def exponent(u: acb) -> acb:
        w = (n * n - 2 * u).sqrt()
        return (n + 1 + w).lgamma() + (n + 1 - w).lgamma() - u.log() + u * tau

    def slope(u: float) -> float:
        centre, w = float(n) + 1, cmath.sqrt(float(n) ** 2 - 2 * u) or 1e-6
        return ((digamma(centre - w) - digamma(centre + w)) / w).real - 1 / u + tau

    # The saddle point is the minimum on the real axis. Bisect on the sign of the slope, for which float64 will do.
    low, high = 0.5 / tau, (4 + 20 / tau) / tau
    while high > low * (1 + min(math.sqrt(tau), 0.5) / 4):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (low, middle) if slope(middle) > 0 else (middle, high)

    # Finite differences, in units of the saddle. They only shape the contour, and may be rough.
    before, peak, after, beyond = (exponent(acb(arb(high) * (1 + k / 1024))).real for k in (-1, 0, 1, 2))
    second, third = float(before - 2 * peak + after) * 1024**2, float(beyond - 3 * after + 3 * peak - before) * 1024**3
    # On a normal curve, a step of h deviations errs by exp(−2π²/h²). The first step, of 1/2, gets half of the bits.
    width, curvature = 13 / math.sqrt(second * ctx.prec), -third / (6 * second)

    def integrand(node: float) -> arb:
        v = arb(width) * node
        return ((exponent(high * acb(1 - curvature * v * v, v)) - peak).exp() * acb(1, 2 * curvature * v)).real

    # Halving the step squares the error, or better.
    integral = trapezoid(integrand, rounding().sqrt(), rounding()) * width * high / arb.pi()
    return peak + integral.log() - m * (m + psi - 1) / 2 * tau - (m + 1).lgamma() - (m + psi).lgamma()
