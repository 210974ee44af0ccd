"""The true laws that draws are held to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.special import betainc, betaincinv, gammaln

from wfverify import reference
from wfverify.truth.lineages import DIGITS, Lineages, lineage_weights

Group = list[int]
Moments = Callable[[Sequence[Group], Sequence[Sequence[int]]], tuple[list[float], list[float]]]
"""(disjoint groups, powers) -> the groups' means, and their mixed central moment for each of the powers."""

MOST_SINGLE_LETTERS = 32
_TAILS = 10 ** -np.arange(2, 9.1, 0.5)
QUANTILES = np.concatenate([_TAILS, np.arange(1, 32) / 32, 1 - _TAILS])
# Where clipping and underflow show, whatever the law.
_NEAR_ENDS = 10.0 ** -np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12])
_NEAR_ZERO = 10.0 ** -np.array([16, 20, 30, 37, 50, 100, 200, 300])
_LANDMARKS = np.concatenate([_NEAR_ZERO, _NEAR_ENDS, np.arange(2, 9) / 10, 1 - _NEAR_ENDS])


class OutOfReach(ValueError):
    """The true law cannot be computed for these parameters."""


def mass(point: Sequence[float], group: Group) -> float:
    """The sum of a group's coordinates."""
    return min(math.fsum(point[i] for i in group), 1)


def lumped(point: Sequence[float] | np.ndarray, group: Group) -> tuple[float, float]:
    """The point as one of two letters: the group, and the rest. The neutral process is lumpable in this way."""
    inside = np.zeros(len(point), bool)
    inside[group] = True
    share, rest = np.asarray(point)[inside].sum(), np.asarray(point)[~inside].sum()
    return float(share / (share + rest)), float(rest / (share + rest))


class Law(Protocol):
    """A law on the simplex, known through the CDFs of sums of letters and, if it has them, its mixed moments."""

    @property
    def letters(self) -> int: ...

    @property
    def moments(self) -> Moments | None: ...

    @property
    def rounding(self) -> float:
        """The absolute error of `cdf`."""

    @property
    def position_error(self) -> float:
        """`cdf` may be that of a point this far away."""

    def groups(self) -> list[Group]:
        """The sums of letters whose laws are tested. Single letters come first, the most telling at the front."""

    def edges(self, group: Group) -> np.ndarray:
        """Increasing points at which the CDF is tested."""

    def cdf(self, group: Group, t: np.ndarray) -> np.ndarray:
        """P(the group's sum ≤ t), for any real t."""


@dataclass(frozen=True)
class Diffusion:
    """The law at time `tau` from `x0`: a Dirichlet mixture over the surviving lineages of the coalescent."""

    psi: float
    pi: Sequence[float]
    x0: Sequence[float]
    tau: float
    lineages: Lineages = "exact"

    position_error: ClassVar[float] = 0.0

    @property
    def letters(self) -> int:
        return len(self.pi)

    @property
    def digits(self) -> int:
        return DIGITS if self.lineages == "exact" else 0

    @property
    def rounding(self) -> float:
        """The absolute error of `cdf` grows with the log-gamma values that cancel in it."""
        return 1e-14 * (self.psi + self.weights()[0][-1])

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Numbers of lineages, and their probabilities."""
        return lineage_weights(self.psi, self.tau, self.lineages)

    @property
    def moments(self) -> Moments | None:
        if self.lineages == "griffiths":
            return None
        # Groups with the same masses have the same moments, and most letters are alike.
        known = cache(self._moments)
        return lambda groups, powers: known(tuple(map(self._masses, groups)), tuple(map(tuple, powers)))

    def _masses(self, group: Group) -> tuple[float, ...]:
        return mass(self.x0, group), mass(self.pi, group)

    def _moments(
        self, masses: Sequence[Sequence[float]], powers: Sequence[Sequence[int]]
    ) -> tuple[list[float], list[float]]:
        x0, pi = zip(*masses, strict=True)
        return reference.central_moments(powers, x0, self.tau, psi=self.psi, pi=pi)

    def groups(self) -> list[Group]:
        heaviest = np.argsort(-(np.asarray(self.x0) + self.pi), kind="stable").tolist()
        if self.letters <= MOST_SINGLE_LETTERS:
            return [[letter] for letter in heaviest] + ([sorted(heaviest[1:3])] if self.letters > 3 else [])
        blocks = np.array_split(np.arange(self.letters), 8)
        return [[letter] for letter in heaviest[:12] + heaviest[-4:]] + [block.tolist() for block in blocks]

    def edges(self, group: Group, quantiles: np.ndarray = QUANTILES) -> np.ndarray:
        return np.union1d(_LANDMARKS, self.near_quantiles(group, quantiles))

    def near_quantiles(self, group: Group, quantiles: np.ndarray) -> np.ndarray:
        """Quantiles of the Beta law with the same mean and variance, which are near enough to the true ones."""
        (mean,), (variance,) = self._moments([self._masses(group)], [(2,)])
        size = mean * (1 - mean) / variance - 1 if variance > 1e-300 else 0
        fitted = betaincinv(mean * size, (1 - mean) * size, quantiles) if size > 0 else np.empty(0)
        return fitted[(fitted > 1e-300) & (fitted < 1 - 1e-12)]

    def cdf(self, group: Group, t: np.ndarray) -> np.ndarray:
        """A mixture of Beta CDFs: over the lineage count, and from the interior over its binomial split."""
        (start, _), (share, share_outside) = lumped(self.x0, group), lumped(self.pi, group)
        within = (t >= 0) & (t < 1)
        total = np.where(t < 1, 0.0, 1.0)
        a, b, (counts, weights) = self.psi * share, self.psi * share_outside, self.weights()
        if start in (0, 1):
            total[within] = weights @ _beta_cdf(
                a + start * counts[:, None], b + (1 - start) * counts[:, None], t[within]
            )
        else:
            total[within] = weights @ [_cdf_given_lineages(t[within], m, start, a, b) for m in counts.tolist()]
        return total


def _beta_cdf(a: Any, b: Any, t: np.ndarray) -> np.ndarray:
    """For 0 ≤ t < 1. A parameter of 0 puts all the mass at one end."""
    return np.where(a == 0, 1.0, np.where(b == 0, 0.0, betainc(a, b, t)))


def _cdf_given_lineages(t: np.ndarray, m: int, start: float, a: float, b: float) -> np.ndarray:
    """Σ_l Binomial(l; m, start) · I_t(a + l, b + m − l), for 0 ≤ t < 1.

    Neighbouring incomplete beta functions differ by one elementary term, so summing by parts needs only the last.
    """
    deviation = math.sqrt(m * start * (1 - start))
    half_width = 9 * deviation + 12 if deviation else 0
    low, high = max(math.floor(m * start - half_width), 0), min(math.ceil(m * start + half_width), m)
    # In l, the terms for one t form a bell within `bell` of t(a + b + m) − a. Where the window is long, one term
    # in `stride` gives the same sum, provided that the window is widened to hold each bell that matters whole.
    bell, stride, certain = math.ceil(4.5 * math.sqrt(a + b + m)), 1, np.zeros(len(t), bool)
    if deviation > 30 and m - (high + 2 * bell) > 900:
        certain = t * (a + b + m) - a > high + bell
        high += 2 * bell
        stride = int(min(deviation, math.sqrt(high * (m - high) / m)) / 3)
    last = _beta_cdf(a + high, b + (m - high), t)
    if low == high:
        return last
    counts = np.arange(low, high, stride)
    powers, other_powers = a + counts, b + (m - counts - 1)
    log_t = np.log(t, out=np.full_like(t, -1e290), where=t > 0)
    log_terms = np.outer(log_t, powers) + np.outer(np.log1p(-t), other_powers)
    log_terms += gammaln(a + b + m) - gammaln(powers + 1) - gammaln(other_powers + 1)
    # The floor keeps exp away from subnormal numbers, which are slow.
    terms = np.exp(np.maximum(log_terms, -600)) * (1 - betainc(counts + 1, m - counts, start))
    return np.where(certain, 1, last + stride * terms.sum(axis=1))
