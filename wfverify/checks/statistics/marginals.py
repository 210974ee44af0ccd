"""Empirical CDFs at fixed edges, held to their exact binomial laws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wfverify.checks.measurements import Counts
from wfverify.results import CDF_GAP
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Group, Law

# A law's CDF is computed in float64: to this absolute error, plus this share of the nearer tail.
TRUTH_ERROR = 1e-12, 2e-8
RUN_LENGTHS = (1, 2, 4, 8, 16)


def group_name(group: Group) -> str:
    if len(group) == 1:
        return f"x[{group[0]}]"
    return " + ".join(f"x[{i}]" for i in group) if len(group) < 4 else f"x[{group[0]}] + … + x[{group[-1]}]"


def truth_error(probability: np.ndarray) -> np.ndarray:
    """How far a computed probability may lie from the true one."""
    return TRUTH_ERROR[0] + TRUTH_ERROR[1] * np.minimum(probability, 1 - probability)


def widened(probability: np.ndarray, sign: int, law: Law) -> np.ndarray:
    """A computed probability, moved as far as its own error may reach."""
    error = truth_error(probability) + law.rounding
    return np.clip(probability + sign * error, 0, 1)


@dataclass(frozen=True)
class Marginal:
    """`counts` of `draws` were at most `edges`. For right draws, the probability of that is from `low` to `high`."""

    group: Group
    edges: np.ndarray
    counts: np.ndarray
    draws: int
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def under(
        cls, law: Law, group: Group, edges: np.ndarray, counts: np.ndarray, draws: int, precision: Precision
    ) -> Self:
        # Rounding may have carried a draw across an edge, from either side.
        rounding = precision.of_sum(edges, len(group)) + law.position_error
        low, high = np.split(law.cdf(group, np.concatenate([edges - rounding, edges + rounding])), 2)
        return cls(group, edges, counts, draws, widened(low, -1, law), widened(high, 1, law))

    @property
    def gaps(self) -> np.ndarray:
        """The draws' CDF less the nearest value that the truth allows."""
        seen = self.counts / self.draws
        return seen - np.clip(seen, self.low, self.high)

    def chi_square(self) -> tuple[float, int]:
        """Pearson's sum, and the number of bins in it that hold enough draws to count. It ranks, and never judges."""
        counts = np.diff(self.counts, prepend=0, append=self.draws)
        low, high = np.concatenate([[0], self.low, [1]]), np.concatenate([[0], self.high, [1]])
        expected = np.clip(counts, self.draws * (low[1:] - high[:-1]), self.draws * (high[1:] - low[:-1]))
        scale = (counts + expected) / 2
        return float(((counts - expected) ** 2 / np.maximum(scale, 5)).sum()), int((scale >= 5).sum())


def cdf_counts(marginals: Sequence[Marginal], tolerance: float, rounding: float) -> list[Counts]:
    """The draws under each edge, and those in runs of neighbouring bins.

    The runs show errors that change sign too quickly for the CDF to build up.
    """
    edges, counts, low, high = (
        np.concatenate([getattr(marginal, name) for marginal in marginals])
        for name in ("edges", "counts", "low", "high")
    )
    owner = np.repeat(np.arange(len(marginals)), [len(marginal.edges) for marginal in marginals])
    starts = [np.flatnonzero(owner[:-length] == owner[length:]) for length in RUN_LENGTHS]
    first, last = np.concatenate(starts), np.concatenate(list(map(np.add, starts, RUN_LENGTHS)))

    def under(i: int) -> str:
        return f"draws had {group_name(marginals[owner[i]].group)} ≤ {_edge_name(edges[i])}"

    def between(i: int) -> str:
        ends = edges[first[i]], edges[last[i]]
        digits = next(digits for digits in range(5, 20) if len({_edge_name(end, digits - 1) for end in ends}) == 2)
        name = group_name(marginals[owner[first[i]]].group)
        return f"draws had {_edge_name(ends[0], digits)} < {name} ≤ {_edge_name(ends[1], digits)}"

    draws, inside = marginals[0].draws, counts[last] - counts[first]
    least, most = np.maximum(low[last] - high[first], 0), high[last] - low[first]
    labels: dict[str, Any] = {"method": "exact binomial tests of the marginal CDFs, at fixed points and between them"}
    return [
        Counts(counts, draws, low, high, name=under, unit=CDF_GAP, tolerance=tolerance, rounding=rounding, **labels),
        Counts(inside, draws, least, most, name=between, unit="", tolerance=2 * tolerance, **labels),
    ]


def _edge_name(edge: float, digits: int = 5) -> str:
    return f"1 − {1 - edge:.{digits - 2}g}" if 0.999 < edge < 1 else f"{edge:.{digits}g}"
