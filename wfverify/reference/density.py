"""Evidence, density and score of the simplex diffusion. α is the float64 product of psi and pi."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from flint import arb, ctx
from numpy.typing import ArrayLike

from wfverify.reference import spectral
from wfverify.reference.balls import precision, to_digits
from wfverify.reference.lineages import Route, read_times
from wfverify.reference.mixture import Mixture

# As wide as a float32 softmax over a large alphabet needs.
SUM_TOLERANCE = 1e-3
# Holds any sum of float64 numbers exactly.
EXACT_BITS = 2200


def log_evidence(
    x: ArrayLike,
    tau: ArrayLike,
    *,
    psi: float,
    pi: ArrayLike,
    log_input: bool = False,
    digits: int = 30,
    route: Route = "auto",
) -> Any:
    """log G(τ, x_b) for each start letter b: the density from b over the stationary density.

    Parameters
    ----------
    x : shape (..., C)
        Points of the simplex, or their logarithms with `log_input`.
    tau : broadcasts against (...)
    psi : float
    pi : shape (C,)
    digits : int
        Significant digits that hold.
    route : "auto", "contour" or "spectral"
        "contour" sums over the lineage law, and "spectral" over Jacobi polynomials. They share no formula.

    Returns
    -------
    An object array of `mpmath.mpf`, shape (..., C).

    Examples
    --------
    >>> log_evidence([0.75, 0.25], 0.1, psi=4.0, pi=[0.5, 0.5]).astype(float).round(6)
    array([ -0.899693, -16.314893])
    """
    model = Density(psi, pi, log_input, route)
    return model.each_letter(model.log_evidence, x, tau, digits)


def mean_lineages(
    x: ArrayLike,
    tau: ArrayLike,
    *,
    psi: float,
    pi: ArrayLike,
    log_input: bool = False,
    digits: int = 30,
    route: Route = "auto",
) -> Any:
    """μ_b = x_b G′/G for each start letter b: the mean number of surviving lineages, given x.

    Parameters
    ----------
    x, tau, psi, pi, log_input, digits, route
        As for `log_evidence`.

    Returns
    -------
    An object array of `mpmath.mpf`, shape (..., C).

    Examples
    --------
    >>> mean_lineages([0.75, 0.25], 0.1, psi=4.0, pi=[0.5, 0.5]).astype(float).round(6)
    array([17.160912, 11.185018])
    """
    model = Density(psi, pi, log_input, route)
    return model.each_letter(lambda x, a, tau: x * model.from_vertex(x, a, tau)[1], x, tau, digits)


def logpdf(
    x: ArrayLike,
    x0: ArrayLike,
    tau: ArrayLike,
    *,
    psi: float,
    pi: ArrayLike,
    log_input: bool = False,
    digits: int = 30,
    route: Route = "auto",
) -> Any:
    """The log density of the first C − 1 coordinates of x, a time τ after x0, within 10**-digits · `max(1, |value|)`.

    Parameters
    ----------
    x0 : shape (..., C)
    x, tau, psi, pi, log_input, digits, route
        As for `log_evidence`.

    Returns
    -------
    An `mpmath.mpf`, or an object array of them of shape (...).

    Examples
    --------
    >>> round(float(logpdf([0.75, 0.25], [0.5, 0.5], 0.1, psi=4.0, pi=[0.5, 0.5])), 6)
    -0.446972
    """
    model = Density(psi, pi, log_input, route)
    return model.each_point(model.logpdf, "()", x, x0, tau, digits)


def score(
    x: ArrayLike,
    x0: ArrayLike,
    tau: ArrayLike,
    *,
    psi: float,
    pi: ArrayLike,
    log_input: bool = False,
    digits: int = 30,
    route: Route = "auto",
) -> Any:
    """(α_i − 1 + E[L_i | x, x0]) / x_i, a gradient of `logpdf` in x, within 10**-digits · `max(1, |value|)`.

    Parameters
    ----------
    x, x0, tau, psi, pi, log_input, digits, route
        As for `logpdf`. The spectral route needs a vertex for x0.

    Returns
    -------
    An object array of `mpmath.mpf`, shape (..., C).

    Examples
    --------
    >>> score([0.75, 0.25], [0.5, 0.5], 0.1, psi=4.0, pi=[0.5, 0.5]).astype(float).round(6)
    array([16.855683, 29.655439])
    """
    model = Density(psi, pi, log_input, route)
    return model.each_point(model.score, "(c)", x, x0, tau, digits)


def simplex_points(name: str, points: ArrayLike, letters: int, *, logs: bool = False) -> np.ndarray:
    points = np.asarray(points, float)
    if points.shape[-1:] != (letters,):
        raise ValueError(f"{name} must have {letters} letters on its last axis, got shape {points.shape}")
    plain = np.exp(points) if logs else points
    valid = (plain >= 0).all(-1) & (np.abs(plain.sum(-1) - 1) <= SUM_TOLERANCE)
    if not valid.all():
        raise ValueError(f"{name} must lie on the simplex, got {np.array2string(points[~valid][0], threshold=8)}")
    return points


class Density:
    """The formulas, on balls, for one ψ and π."""

    def __init__(self, psi: float, pi: ArrayLike, log_input: bool = False, route: Route = "auto") -> None:
        self.alpha = psi * simplex_points("pi", pi, max(np.size(pi), 2))
        if not (self.alpha.min() > 0 and math.isfinite(psi)):
            raise ValueError(f"there is no density unless every psi·pi is finite and above 0, got {self.alpha.min()}")
        self.log_input, self.route = log_input, route
        # One α may have been rounded up to ψ, which would leave nothing for the others.
        with precision(EXACT_BITS):
            self.psi: arb = arb(float(psi)) if psi > self.alpha.max() else sum(map(arb, self.alpha.tolist()))

    def each_letter(self, function: Callable[..., arb], x: ArrayLike, tau: ArrayLike, digits: int) -> Any:
        @cache
        def one(x: float, a: float, tau: float) -> Any:
            return to_digits(lambda: function(self._coordinate(x), arb(a), tau), digits)

        x = simplex_points("x", x, len(self.alpha), logs=self.log_input)
        with np.errstate(all="ignore"):
            return np.frompyfunc(one, 3, 1)(x, self.alpha, read_times(tau, float(self.psi), self.route)[..., None])

    def each_point(
        self, function: Callable[..., Any], shape: str, x: ArrayLike, x0: ArrayLike, tau: ArrayLike, digits: int
    ) -> Any:
        def one(x: np.ndarray, x0: np.ndarray, tau: float) -> Any:
            return to_digits(lambda: function(list(map(self._coordinate, x.tolist())), x0, float(tau)), digits, floor=1)

        x, x0 = simplex_points("x", x, len(self.alpha), logs=self.log_input), simplex_points("x0", x0, len(self.alpha))
        each = np.vectorize(one, [object], signature=f"(c),(c),()->{shape}")
        with np.errstate(all="ignore"):
            return each(x, x0, read_times(tau, float(self.psi), self.route))[()]

    def _coordinate(self, x: float) -> arb:
        # The logarithm may be as large as −1e308.
        with precision(ctx.prec + 1024):
            return arb(x).exp().mid() if self.log_input else arb(x)

    def _forgotten(self, tau: float) -> bool:
        """Whether G is so near 1 that only the spectral series, which leaves out the 1, keeps the digits of its log."""
        return float(self.psi) * tau / 2 > 10 + math.log1p(float(self.psi))

    def from_vertex(self, x: arb, a: arb, tau: float) -> tuple[arb, arb]:
        """G and G′/G."""
        if tau == math.inf:
            return arb(1), arb(0)
        if self.route == "spectral":
            value, slope = (spectral.from_vertex(x, tau, self.psi, a, slope=slope) for slope in (False, True))
            return 1 + value, slope / (1 + value)
        value, slope = Mixture(tau, self.psi, self.route).from_vertex(x, a)
        return value, slope / value

    def log_evidence(self, x: arb, a: arb, tau: float) -> arb:
        if self.route == "spectral" or (self.route == "auto" and self._forgotten(tau)):
            return spectral.from_vertex(x, tau, self.psi, a).log1p()
        return self.from_vertex(x, a, tau)[0].log()

    def _from_point(self, x: list[arb], x0: np.ndarray, tau: float, slopes: bool) -> list[arb]:
        """The density over the stationary one, and then if asked its derivative in each x_i."""
        start, alpha = list(map(arb, x0.tolist())), list(map(arb, self.alpha.tolist()))
        if self.route == "spectral":
            if slopes:
                raise ValueError("the spectral route has a score only from a vertex")
            return [spectral.from_point(x, start, tau, alpha)]
        if tau == math.inf:
            return [arb(1)] + [arb(0)] * len(x)
        total = sum(start)
        return Mixture(tau, self.psi, self.route).from_point(x, [each / total for each in start], alpha, slopes)

    def logpdf(self, x: list[arb], x0: np.ndarray, tau: float) -> arb:
        alpha, start = list(map(arb, self.alpha.tolist())), int(x0.argmax())
        if edge := {a < 1 for a, value in zip(alpha, x, strict=True) if value.is_zero() and a != 1}:
            return arb.pos_inf() if any(edge) else arb.neg_inf()
        powers = sum((a - 1) * value.log() for a, value in zip(alpha, x, strict=True) if a != 1)
        stationary = powers + sum(alpha, arb(0)).lgamma() - sum(a.lgamma() for a in alpha)
        if np.count_nonzero(x0) == 1:
            return stationary + self.log_evidence(x[start], alpha[start], tau)
        return stationary + self._from_point(x, x0, tau, slopes=False)[0].log()

    def score(self, x: list[arb], x0: np.ndarray, tau: float) -> list[arb]:
        alpha = list(map(arb, self.alpha.tolist()))
        if np.count_nonzero(x0) == 1:
            slopes = [self.from_vertex(x[i], a, tau)[1] if x0[i] else arb(0) for i, a in enumerate(alpha)]
        else:
            ratio, *slopes = self._from_point(x, x0, tau, slopes=True)
            slopes = [slope / ratio for slope in slopes]
        return [
            slope if a == 1 else arb(math.copysign(math.inf, a - 1)) if value.is_zero() else slope + (a - 1) / value
            for slope, a, value in zip(slopes, alpha, x, strict=True)
        ]
