"""One pass over any source of draws, and the measurements by which they are held to a law."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wfverify import plots
from wfverify.backends.placement import locate
from wfverify.checks import bounds
from wfverify.checks.context import LEAST_ROWS, Chunk, Context, Summary
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Measurement, Violations
from wfverify.checks.sources import Source
from wfverify.checks.statistics.marginals import Marginal, cdf_counts, group_name
from wfverify.checks.statistics.moments import TrueMoments, centred_sums
from wfverify.results import CDF_GAP, Figure, Outcome
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Group, Law

OFF_SIMPLEX = "share of draws off the simplex"
_ROWS_NAMED = 10

Extra = Callable[[Any, Any], Summary]
"""(NumPy or CuPy, draws as one row for each letter) -> more to add to the summary."""


def letter_rows(source: Source, chunk: Chunk, letters: int) -> tuple[Any, Any]:
    """The array library that holds a chunk's draws, and a float64 copy of them with one row for each letter."""
    points = source(chunk)
    with locate(points) as device:
        points = device.take(points)
        if points.shape != (chunk.size, letters):
            raise ValueError(f"the draws have shape {points.shape}, and should have shape {(chunk.size, letters)}")
        return device.xp, points.T.astype(np.float64, order="C")


def on_simplex(x: Any, precision: Precision) -> Any:
    """`x` has one row for each letter."""
    return (abs(x.sum(axis=0) - 1) <= precision.of_row(len(x))) & (x.min(axis=0) >= -precision.absolute)


def off_simplex(bad: Any, draws: Any, rows: str = "", **labels: Any) -> Violations:
    return Violations(bad, draws, name=f"draws are NaN or off the simplex{rows}", unit=OFF_SIMPLEX, **labels)


@dataclass(frozen=True)
class Summariser:
    """Reduces a chunk where its draws live, so that only counts and sums reach the host."""

    source: Source
    letters: int
    precision: Precision
    groups: list[Group]
    edges: list[np.ndarray]
    moments: TrueMoments | None
    extra: Extra | None = None

    def __call__(self, chunk: Chunk) -> Summary:
        xp, x = letter_rows(self.source, chunk, self.letters)
        with locate(x) as device, np.errstate(invalid="ignore", over="ignore"):
            good = on_simplex(x, self.precision)
            summary: Summary = {}
            if not good.all():
                summary["least_bad_rows"] = chunk.start + device.host(xp.flatnonzero(~good)[:LEAST_ROWS])[:, None]
                x = x[:, good]
            summary["valid"] = np.array(x.shape[1])
            if self.extra:
                summary |= self.extra(xp, x)
            sums = xp.stack(
                [x[group[0]] if len(group) == 1 else x[xp.asarray(group)].sum(axis=0) for group in self.groups]
            )
            if self.moments:
                summary |= centred_sums(xp, sums, self.moments.means, self.moments.paired)
            # A vectorised sort is quicker than searching the edges for each draw.
            sums.sort(axis=1)
            counts = [
                xp.searchsorted(row, xp.asarray(t), side="right") for row, t in zip(sums, self.edges, strict=True)
            ]
            summary["counts"] = device.host(xp.concatenate(counts))
        return summary


def measure(
    context: Context,
    source: Source,
    law: Law,
    draws: int,
    precision: Precision,
    extra: Extra | None = None,
    groups: list[Group] | None = None,
) -> "Sample":
    groups = groups or law.groups()
    moments = TrueMoments.of(law.moments, groups) if law.moments else None
    summariser = Summariser(source, law.letters, precision, groups, list(map(law.edges, groups)), moments, extra)
    return Sample(law, summariser, draws, context.total(summariser, draws, width=law.letters))


@dataclass(frozen=True)
class Sample:
    """Draws, reduced to the counts and sums that test their law."""

    law: Law
    summariser: Summariser
    draws: int
    summary: Summary

    @property
    def valid(self) -> int:
        """How many draws lay on the simplex. The statistics are of those."""
        return int(self.summary["valid"])

    @cached_property
    def marginals(self) -> list[Marginal]:
        return self.marginals_under(self.law)

    def marginals_under(self, law: Law) -> list[Marginal]:
        plan = self.summariser
        counts = np.split(self.summary["counts"], np.cumsum([len(edges) for edges in plan.edges])[:-1])
        tallies = zip(plan.groups, plan.edges, counts, strict=True)
        return [Marginal.under(law, *tally, max(self.valid, 1), plan.precision) for tally in tallies]

    def distance(self, law: Law | None = None) -> float:
        """The largest gap between a CDF of the draws and the law's."""
        return max(float(np.abs(m.gaps).max()) for m in (self.marginals_under(law) if law else self.marginals))

    def distance_error(self, significance: float) -> float:
        """How far sampling may have moved `distance`, by the Dvoretzky–Kiefer–Wolfowitz inequality."""
        return float(bounds.hoeffding(max(self.valid, 1), 1, significance / len(self.summariser.groups)))

    def measurements(self, tolerance: float = 0.0) -> list[Measurement]:
        """`tolerance` is the distance between CDFs that the draws are allowed. With one, moments go untested."""
        if bad := self.draws - self.valid:
            rows = [str(row + 1) for row in self.summary["least_bad_rows"][:_ROWS_NAMED, 0]]
            named = f": {'rows' if bad > 1 else 'row'} {', '.join(rows + ['…'] * (bad > _ROWS_NAMED))} (from 1)"
            return [off_simplex(bad, self.draws, named)]
        found: list[Measurement] = [*cdf_counts(self.marginals, tolerance, 2 * self.law.rounding)]
        if self.summariser.moments and not tolerance:
            found += self.summariser.moments.measurements(self.summary, self.draws, self.summariser.precision)
        return found

    def outcome(
        self, significance: float, tolerance: float = 0.0, *others: Measurement, plot: bool = False, **details: Any
    ) -> Outcome:
        """The verdict on the law and on any `others`. Unless it passes, or with `plot`, it has a figure of the CDFs."""
        details |= {"draws": self.draws, "digits": getattr(self.law, "digits", 0)}
        outcome = judge(*self.measurements(tolerance), *others, significance=significance, **details)
        if outcome.unit == CDF_GAP and (plot or not outcome.passed):
            outcome.figures.append(self._figure(significance / (3 * len(self.summary["counts"])), tolerance))
        return outcome

    def _figure(self, significance: float, tolerance: float) -> Figure:
        level = np.linspace(0, 1, 41)
        band = (bounds.bernstein(self.draws, level * (1 - level), 1, significance) + tolerance).round(10)
        curves = [plots.curve("allowed", level, 0, "dashed", low=-band, high=band)]
        for m in sorted(self.marginals, key=lambda m: -np.abs(m.gaps).max())[:4]:
            curves.append(plots.curve(group_name(m.group), (m.counts / m.draws - m.gaps).round(6), m.gaps.round(10)))
        caption = "Right draws stay inside the band. One hump means a shift, and an S shape a wrong spread."
        panel = plots.panel("true CDF", "draws' CDF − true CDF", curves)
        return plots.figure("The draws' CDFs against the truth", caption, panel)
