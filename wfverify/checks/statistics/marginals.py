"""Counts of draws at or below fixed edges, held to their exact binomial laws."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wfverify.checks import bounds
from wfverify.results import Outcome
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Group, Law

# A law's CDF is computed in float64: to this absolute error, plus this share of the nearer tail.
TRUTH_ERROR = 1e-12, 2e-8
RUN_LENGTHS = (1, 2, 4, 8, 16)


class Worst(NamedTuple):
    """The test of a family that came nearest to its limit."""

    ratio: float
    """Above 1, the test failed."""
    description: str


def group_name(group: Group) -> str:
    if len(group) == 1:
        return f"x[{group[0]}]"
    return " + ".join(f"x[{i}]" for i in group) if len(group) < 4 else f"x[{group[0]}] + … + x[{group[-1]}]"


def widened(chance: np.ndarray, sign: int, law: Law) -> np.ndarray:
    """A computed probability, moved as far as its own error may reach."""
    error = TRUTH_ERROR[0] + TRUTH_ERROR[1] * np.minimum(chance, 1 - chance) + law.rounding
    return np.clip(chance + sign * error, 0, 1)


@dataclass(frozen=True)
class Marginal:
    """`counts` of `draws` were at most `edges`. For right draws, the chance of that is from `low` to `high`."""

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
        blur = precision.of_sum(edges, len(group)) + law.position_error
        low, high = np.split(law.cdf(group, np.concatenate([edges - blur, edges + blur])), 2)
        return cls(group, edges, counts, draws, widened(low, -1, law), widened(high, 1, law))

    @property
    def gaps(self) -> np.ndarray:
        """The draws' CDF less the nearest value that the truth allows."""
        seen = self.counts / self.draws
        return seen - np.clip(seen, self.low, self.high)

    def _between(self, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts = self.counts[last] - self.counts[first]
        return counts, np.maximum(self.low[last] - self.high[first], 0), self.high[last] - self.low[first]

    def worst_edge(self, alarm: float, tolerance: float) -> Worst:
        p = bounds.binomial_p_value(self.counts, self.draws, self.low - tolerance, self.high + tolerance)
        i = np.lexsort((-np.abs(self.gaps), np.maximum(p, 1e-300)))[0]
        seen = self.counts[i] / self.draws
        true, upper = seen - self.gaps[i], seen > 0.9
        event = f"{group_name(self.group)} {'>' if upper else '≤'} {_edge_name(self.edges[i])}"
        seen, true = (1 - seen, 1 - true) if upper else (seen, true)
        return Worst(bounds.ratio_to_limit(p[i], alarm / len(p)), _chance(event, seen, true))

    def worst_interval(self, alarm: float, tolerance: float) -> Worst:
        """Runs of neighbouring bins show the errors that change sign too quickly for the CDF to build up."""
        first = np.concatenate([np.arange(len(self.edges) - length) for length in RUN_LENGTHS])
        last = np.concatenate([np.arange(length, len(self.edges)) for length in RUN_LENGTHS])
        if not first.size:
            return Worst(0.0, "")
        counts, low, high = self._between(first, last)
        p = bounds.binomial_p_value(counts, self.draws, low - 2 * tolerance, high + 2 * tolerance)
        i = np.lexsort((first - last, np.maximum(p, 1e-300)))[0]
        seen = counts[i] / self.draws
        ends = self.edges[first[i]], self.edges[last[i]]
        digits = next(digits for digits in range(5, 20) if len({_edge_name(end, digits - 1) for end in ends}) == 2)
        event = f"{_edge_name(ends[0], digits)} < {group_name(self.group)} ≤ {_edge_name(ends[1], digits)}"
        return Worst(bounds.ratio_to_limit(p[i], alarm / len(p)), _chance(event, seen, np.clip(seen, low[i], high[i])))

    def chi_square(self) -> tuple[float, int]:
        """Pearson's sum, and the number of bins in it that hold enough draws to count. It ranks, and never judges."""
        counts = np.diff(self.counts, prepend=0, append=self.draws)
        low, high = np.concatenate([[0], self.low, [1]]), np.concatenate([[0], self.high, [1]])
        expected = np.clip(counts, self.draws * (low[1:] - high[:-1]), self.draws * (high[1:] - low[:-1]))
        scale = (counts + expected) / 2
        return float(((counts - expected) ** 2 / np.maximum(scale, 5)).sum()), int((scale >= 5).sum())


def _edge_name(edge: float, digits: int = 5) -> str:
    return f"1 − {1 - edge:.{digits - 2}g}" if 0.999 < edge < 1 else f"{edge:.{digits}g}"


def _chance(event: str, seen: float, true: float) -> str:
    return mismatch(f"P({event})", seen, true)


def mismatch(name: str, seen: float, true: float) -> str:
    """With the digits that show how they differ."""
    digits = next((digits for digits in range(3, 16) if abs(seen - true) > 10.0 ** (2 - digits) * abs(true)), 3)
    return f"{name} is {seen:.{digits}g}, and should be {true:.{digits}g}"


def judge_events(
    false_alarm: float, events: list[str], counts: np.ndarray, draws: ArrayLike, low: np.ndarray, high: np.ndarray
) -> Outcome:
    """Each event happened `counts` times in `draws`, and its true chance is from `low` to `high`."""
    alarm, trials = false_alarm / len(events), np.broadcast_to(draws, np.shape(counts))
    p = bounds.binomial_p_value(counts, trials, low, high)
    tried = trials >= max(trials.max() / 10, 1)
    seen = np.where(trials > 0, counts / np.maximum(trials, 1), np.clip(low, 0, 1))
    true = np.clip(seen, low, high)
    i, passed = p.argmin(), bool(p.min() >= alarm)
    gap, fewest = (
        float(max(abs(seen - true)[tried].max(), 0 if passed else abs(seen - true)[i])),
        int(trials[tried].min()),
    )
    caught = bounds.detectable(fewest, alarm) + float(np.median((high - low)[tried]))
    agreement = f"{len(events)} probabilities are within {gap:.2g} of the truth"
    return Outcome(
        passed=passed,
        inconclusive=passed and caught >= bounds.UNDERPOWERED,
        summary=agreement if passed else _chance(events[i], seen[i], true[i]),
        error=gap,
        unit="error in a probability",
        tolerance=0,
        noise=float(bounds.hoeffding(fewest, 1, alarm)),
        smallest_fault=caught,
        tests=[f"exact binomial tests of {len(events)} probabilities"],
        draws=int(trials.max()),
    )
