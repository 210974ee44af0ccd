"""Mixed moments of draws, held to the generator's ODE by Bernstein's inequality."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wfverify.checks.context import Summary, to_host
from wfverify.checks.measurements import Means, Measurement
from wfverify.checks.statistics.marginals import group_name
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Group, Moments

PAIRED_LETTERS = 4
# A moment of this order bounds how far any one draw strays, which at small τ is far less than the simplex allows.
TAIL_ORDER = 32


def centred_sums(xp: Any, sums: Any, means: np.ndarray, paired: int) -> Summary:
    """With y a group's sum less its true mean: the totals of y, and of y_i y_j and y_i² y_j for the leading letters."""
    y = sums[:paired] - xp.asarray(means[:paired, None])
    return {
        "degree_1": to_host(sums.sum(axis=1)) - sums.shape[1] * means,
        "degree_2": to_host(xp.einsum("in,jn->ij", y, y)),
        "degree_3": to_host(xp.einsum("in,jn->ij", y * y, y)),
    }


@dataclass(frozen=True)
class Monomial:
    """A product of centred sums, one for each index in `factors`, with its true expectation and that of its square."""

    factors: tuple[int, ...]
    mean: float
    square: float

    def total(self, summary: Summary) -> float:
        return float(summary[f"degree_{len(self.factors)}"][self.factors[-2:]])


@dataclass(frozen=True)
class TrueMoments:
    groups: list[Group]
    paired: int
    means: np.ndarray
    tails: np.ndarray
    monomials: list[Monomial]

    @classmethod
    def of(cls, moments: Moments, groups: list[Group]) -> Self:
        paired = min(sum(len(group) == 1 for group in groups), PAIRED_LETTERS)
        means, tails, monomials = [], [], []
        for i, group in enumerate(groups):
            (mean,), (tail, *central) = moments([group], [(TAIL_ORDER,), *((k,) for k in range(7))])
            means.append(mean)
            tails.append(tail)
            monomials += [Monomial((i,) * k, central[k], central[2 * k]) for k in ((1, 2, 3) if i < paired else (1,))]
        for i, j in combinations(range(paired), 2):
            _, central = moments([groups[i], groups[j]], [(1, 1), (2, 2), (2, 1), (4, 2), (1, 2), (2, 4)])
            monomials += map(Monomial, [(i, j), (i, i, j), (j, j, i)], central[::2], central[1::2])
        return cls(groups, paired, np.array(means), np.array(tails), monomials)

    def measurements(self, summary: Summary, draws: int, precision: Precision) -> list[Measurement]:
        """Most faults of the time or the lineage count show first in the leading letter's mean, so it weighs half."""
        method = "Bernstein's bound on mixed moments of degree up to 3"
        return [
            _MomentMeans(
                self, part, summary, draws, precision, name=list(map(self._name, part)), weight=0.5, method=method
            )
            for part in (self.monomials[:1], self.monomials[1:])
        ]

    def _name(self, monomial: Monomial) -> str:
        names = [group_name(self.groups[factor]) for factor in monomial.factors]
        return f"the central moment of {'·'.join(names)}" if names[1:] else f"the mean of {names[0]}"


@dataclass(frozen=True)
class _MomentMeans(Measurement):
    """Means whose bound depends on the significance level: draws are truncated where hardly any can lie."""

    true: TrueMoments
    monomials: list[Monomial]
    summary: Summary
    draws: int
    precision: Precision

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        groups, draws = self.true.groups, max(self.draws, 1)
        # By Markov's inequality, no draw is farther than `radius` from its mean but for a tenth of the level.
        stray = significance / (10 * len(groups) * draws)
        radius = np.minimum((np.maximum(self.true.tails, 1e-300) / stray) ** (1 / TAIL_ORDER), 1)
        rounded = radius + [self.precision.of_sum(1, len(group)) for group in groups]
        rows = []
        for monomial in self.monomials:
            factors, size = list(monomial.factors), abs(monomial.mean)
            largest = radius[factors].prod()
            # By the Cauchy–Schwarz inequality, the truncation moves the expectation by at most this.
            bias = np.sqrt(2 * stray * max(monomial.square, 0))
            variance = max(monomial.square - size**2, 0) + 2 * size * bias
            rounding = rounded[factors].prod() - largest + 1e-13 * largest
            centre = self.true.means[factors[0]] if len(factors) == 1 else 0
            seen = monomial.total(self.summary) / draws
            rows.append((centre + seen, centre + monomial.mean, variance, largest + size + bias, bias + rounding))
        seen, true, variance, bound, allowed = np.transpose(rows)
        means = Means(seen, draws, true, variance=variance, bound=bound, tolerance=allowed, name="")
        return means._test(0.9 * significance)
