"""Whether each step of a path follows the transition law. Right draws at each time, shuffled between rows, would not.

Each step is tested by the probability integral transform: given the earlier frequency, the later one falls below a
quantile of the transition law with a known probability. The law is computed on a grid of earlier frequencies. It is
stochastically monotone in them, so within a cell of the grid its CDF lies between those from the cell's two ends.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wfverify.checks import bounds
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Counts
from wfverify.checks.reading import Reading
from wfverify.checks.statistics.marginals import widened
from wfverify.checks.sweep_cases import time_of
from wfverify.results import Outcome
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Diffusion, OutOfReach, lumped
from wfverify.truth.populations import Population
from wfverify.truth.samples import Sampled, WholeLaw, lattice_of, unsampled

STEPS_CLAIM = "Each step of a path follows from where the last one ended."
_LEVELS = np.array([1e-4, 0.01, 1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 0.99, 1 - 1e-4])
_BULK = np.array([1e-3, 1 - 1e-3])
_MOST_LETTERS, _NARROW_GROUPS, _FEWEST_CELLS = 4, 24, 24


def judge_steps(
    significance: float,
    readings: Sequence[Reading],
    known: Sequence[int],
    blocks: Iterable[np.ndarray],
    paths: int,
    tolerance: float,
) -> Outcome | None:
    """Tests every step in `blocks`, of shape (times, rows, columns). The laws at the times `known` are at hand.

    None where a step's law is not known: for samples, and for more than two letters under selection.
    """
    laws, last = [unsampled(reading.law) for reading in readings], readings[-1].law
    selected = getattr(last, "fitness", None) or getattr(last, "selection", None)
    if isinstance(last, Sampled) or (selected and last.letters > 2):
        return None
    letters = [0] if last.letters == 2 else [group[0] for group in last.groups()[: min(last.letters, _MOST_LETTERS)]]
    steps = [(i, letter) for i in range(len(laws) - 1) for letter in letters]
    transitions = [(_transition(laws[i], laws[i + 1], letter), lattice_of(laws[i])) for i, letter in steps]
    ranges = {(i, letter): _quantiles(laws[i], letter, _BULK) for i in known for letter in letters}
    # Steps of equal length share one grid, which spans the law at the known times on either side of their starts.
    visited: dict[tuple[WholeLaw, int | None], list[np.ndarray]] = defaultdict(list)
    for (i, letter), key in zip(steps, transitions, strict=True):
        around = known[bisect_right(known, i) - 1], known[bisect_left(known, i)]
        visited[key] += [ranges[time, letter] for time in around]
    precision = max((reading.precision for reading in readings), key=lambda each: each.of_sum(1, 1))
    grids = {key: _Grid.over(*key, np.array(ends), precision, paths, len(visited)) for key, ends in visited.items()}
    tallies = [_Tally.empty(grids[key]) for key in transitions]
    try:
        for block in blocks:
            points = [reading(rows) for reading, rows in zip(readings, block, strict=True)]
            for (i, letter), tally in zip(steps, tallies, strict=True):
                tally.add(points[i][:, letter], points[i + 1][:, letter])
    except OutOfReach:
        return None

    def counts(groups: int, **labels: Any) -> Counts:
        """Binomial tests of shape (steps, groups, levels)."""
        pooled = [tally.pooled(groups) for tally in tallies]
        ends, below, trials, low, high = map(np.array, zip(*pooled, strict=True))

        def name(step: int, group: int, level: int) -> str:
            (i, letter), (first, last) = steps[step], ends[step, group]
            (unit, start), end = time_of(laws[i]), time_of(laws[i + 1])[1]
            return (
                f"paths with x[{letter}] from {first:.4g} to {last:.4g} at {unit} = {start:g} were, at {end:g}, "
                f"below the {_LEVELS[level]:.4g} quantile of that step"
            )

        # The distance between the bounds, in the step where it is largest, is an error that may go unseen.
        unseen = float(np.median(high - low, axis=2).max())
        return Counts(below, trials, low, high, name=name, tolerance=tolerance, rounding=unseen, **labels)

    # All paths together show a step of the wrong size. Groups show one that ignores where it began.
    method = "exact binomial tests of each step's probability integral transform"
    others = last.letters - _MOST_LETTERS
    return judge(
        counts(1, method=method, underpowered_at=bounds.UNDERPOWERED, precedence=1),
        *(counts(groups, method=method, unit="") for groups in (2, _NARROW_GROUPS)),
        significance=significance,
        note=f"each of {len(laws) - 1:,} steps was tested" if len(laws) > 2 else "",
        draws=paths,
        not_covered=[f"the steps of {others:,} of the {last.letters:,} letters"] if others > 0 else [],
    )


def _transition(earlier: WholeLaw, later: WholeLaw, letter: int) -> WholeLaw:
    """The law of one letter against the rest, from the earlier time to the later. Its start is yet to be set."""
    law = replace(later, x0=(0, 1), pi=lumped(later.pi, [letter]))
    if isinstance(law, Population) and isinstance(earlier, Population):
        done = earlier.generations
        epochs = tuple((start - done, copies) for start, copies in law.epochs if done <= start < law.generations)
        return replace(law, copies=earlier.lattice, generations=law.generations - done, epochs=epochs)
    tau = float(f"{law.tau - earlier.tau:.12g}")  # So that rounding does not tell equal steps apart.
    if isinstance(law, Diffusion):
        return replace(law, tau=tau)
    shifted = {max(start - earlier.tau, 0): size for start, size in law.epochs if start < law.tau}
    return replace(law, tau=tau, epochs=tuple(shifted.items()))  # type: ignore[arg-type]


def _quantiles(law: WholeLaw, letter: int, levels: np.ndarray) -> np.ndarray:
    """Points near the law's quantiles."""
    if isinstance(law, Diffusion) and len(near := law.near_quantiles([letter], levels)) == len(levels):
        return near
    edges = law.edges([letter])
    return edges[np.searchsorted(law.cdf([letter], edges), levels).clip(max=len(edges) - 1)]


def _affordable_cells(law: WholeLaw) -> int:
    """For how many starts the law can be computed in some seconds."""
    if isinstance(law, Population) and law.route == "chain":
        return 256 if law.lattice > law.largest_exact and law.generations > 1 else 2048
    return 512 if isinstance(law, Diffusion) or (isinstance(law, Population) and not law.fitness) else 128


@dataclass(frozen=True)
class _Grid:
    """Cells of the earlier frequency. For each cell and level: an edge, and bounds on the later CDF at it."""

    law: WholeLaw
    lattice: int | None
    """Of the earlier frequency."""
    precision: Precision
    cuts: np.ndarray
    table: np.ndarray
    """Shape (3, cells, levels): the edges, the lower bounds and the upper. NaN until a path enters the cell."""

    @classmethod
    def over(
        cls, law: WholeLaw, lattice: int | None, visited: np.ndarray, precision: Precision, paths: int, grids: int
    ) -> "_Grid":
        # In the angle arcsin √x, a step's standard deviation is about √τ/2 from any start. Cells are a share of
        # that, small enough for the bounds to lie closer together than so many paths can tell.
        low, high = np.arcsin(np.sqrt([visited.min(), visited.max()]))
        width = min(math.sqrt(law.tau), 1) / 2 * min(4 / math.sqrt(paths), 0.25)
        cells = max(min(int((high - low) / width), _affordable_cells(law) // grids), _FEWEST_CELLS)
        # A lost or fixed letter has a cell to itself.
        cuts = np.r_[1e-12, np.sin(np.linspace(low, high, cells)) ** 2, 1 - 1e-12]
        if lattice:
            cuts = (np.floor(cuts * lattice).clip(0, lattice - 1) + 0.5) / lattice
        cuts = np.unique(np.r_[-1, cuts, 2])
        return cls(law, lattice, precision, cuts, np.full((3, len(cuts) - 1, len(_LEVELS)), np.nan))

    def fill(self, cell: int) -> None:
        """Computes a cell's row of the table, from the laws that start at its two ends."""
        ends = self.cuts[cell : cell + 2]
        ends = ends + np.array([-1, 1]) * self.precision.of_sum(abs(ends), 1)
        if self.lattice:
            ends = np.array([np.ceil(ends[0] * self.lattice), np.floor(ends[1] * self.lattice)]) / self.lattice
        first, last = (replace(self.law, x0=(x, 1 - x)) for x in ends.clip(0, 1).tolist())
        # An edge within rounding of 0 or 1 could not tell on which side the lost or fixed paths lie.
        margins = 2 * self.precision.of_sum(np.array([0, 1]), 1)
        edges = _quantiles(first, 0, _LEVELS).clip(margins[0], 1 - margins[1])
        error = self.precision.of_sum(edges, 1) + self.law.position_error
        high = widened(first.cdf([0], edges + error), 1, first)
        self.table[:, cell] = edges, widened(last.cdf([0], edges - error), -1, last), high


@dataclass(frozen=True)
class _Tally:
    """Of one step: the paths that began in each cell, and those of them that ended at or below each edge."""

    grid: _Grid
    rows: np.ndarray
    below: np.ndarray

    @classmethod
    def empty(cls, grid: _Grid) -> "_Tally":
        return cls(grid, np.zeros(len(grid.cuts) - 1, int), np.zeros(grid.table.shape[1:], int))

    def add(self, before: np.ndarray, after: np.ndarray) -> None:
        cells, edges = np.searchsorted(self.grid.cuts, before) - 1, self.grid.table[0]
        self.rows[:] += np.bincount(cells, minlength=len(edges))
        for cell in np.flatnonzero((self.rows > 0) & np.isnan(edges[:, 0])).tolist():
            self.grid.fill(cell)
        for level in range(len(_LEVELS)):
            self.below[:, level] += np.bincount(cells[after <= edges[cells, level]], minlength=len(edges))

    def pooled(self, groups: int) -> tuple[np.ndarray, ...]:
        """For groups of cells with about as many paths each: their ends, and the arguments of `Counts`.

        Given the earlier frequencies, a group's count is a sum of independent trials with unequal probabilities. By
        Hoeffding's theorem, its tails are no heavier than those of the binomial with their mean.
        """
        cells = np.flatnonzero(self.rows)
        rows, cuts = self.rows[cells], self.grid.cuts.clip(0, 1)
        members = ((rows.cumsum() - rows / 2) / rows.sum() * groups).astype(int) == np.arange(groups)[:, None]
        trials = (members @ rows)[:, None]
        low, high = (members * rows / np.maximum(trials, 1)) @ self.grid.table[1:, cells]
        ends = np.where(members, cuts[cells], 1).min(axis=1), np.where(members, cuts[cells + 1], 0).max(axis=1)
        return np.transpose(ends), members @ self.below[cells], trials, low, high
