"""The one sweep: batches that cover a grid of times and many starts, each drawn twice for the tests of independence.

A sampler takes part through a `Draw`, which adapts its own way of being called, and its draws go to a `Tally`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from wfverify.checks.context import Summary, merge
from wfverify.checks.measurements import Measurement
from wfverify.checks.statistics import independence
from wfverify.checks.statistics.independence import SHORT_ROW, Relation

NUMBERS_A_CALL = 2**21
_MOST_TIMES = 128
_TIMES_POOLED = 16
_SHORT_DRAWS, _SHORT_NUMBERS, _FEWEST_SHORT_ROWS = 2**17, 2**23, 1000


def time_grid(low: float, high: float, ratio: float, seed: int | None = None) -> np.ndarray:
    """Both ends, and even steps in log τ of at most about `ratio`. Each seed shifts the inner times its own way."""
    steps = math.ceil(math.log(high / low, ratio))
    if seed is None:
        return np.geomspace(low, high, steps + 1)
    steps = min(steps, _MOST_TIMES)
    inner = low * (high / low) ** ((np.arange(steps) + np.random.default_rng(seed).random()) / max(steps, 1))
    return np.unique([low, *(min(max(float(f"{tau:.3g}"), low), high) for tau in inner), high])


@dataclass(frozen=True)
class Batch:
    """The inputs of one call, as indices."""

    time: np.ndarray
    """For each row, its place on the grid of times."""
    start: np.ndarray
    """(rows, length). What a start stands for is the tally's to say: a letter, a point, or a case of a reverse step."""
    relations: Sequence[Relation] = ()
    """The tests of independence that its layout allows."""

    @property
    def short(self) -> bool:
        return self.relations is independence.SHORT_ROWS


Draw = Callable[[Batch, int], np.ndarray]
"""(batch, seed) -> states of shape (rows, length, ...), on the host."""
Starts = Callable[[np.ndarray, int, int], np.ndarray]
"""(each row's time, the rows' length, how many starts were made before) -> starts of shape (rows, length)."""


class Tally(Protocol):
    def add(self, batch: Batch, states: np.ndarray) -> np.ndarray:
        """Count the draws towards the tests of their law. A tally may leave out short rows.

        Returns a few numbers of each draw, (features, rows, length), for the tests of independence.
        """


def motion(states: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """The features of vectors that have moved: how far, and which way."""
    # Whole weights keep sums of counts exact, so that equal states tie wherever they stand.
    moved, weights = states - origins, np.round(64 * np.cos(np.arange(states.shape[-1])))
    return np.stack([np.einsum("...i,...i", moved, moved), np.einsum("...i,i", moved, weights)])


@dataclass(frozen=True)
class Sweep:
    """At least `draws` draws, spread evenly over `times` times."""

    times: int
    starts: Starts
    draws: int
    width: int
    """The numbers that one draw may cost the sampler."""
    single_starts: int = 0
    """For a sampler that takes one start and one time a call: how many such rows to make. Otherwise rows mix starts."""
    short_rows: bool = False

    @cached_property
    def _layout(self) -> tuple[int, int, int]:
        """The number of batches, and their rows and length. Rows are as long as `NUMBERS_A_CALL` allows."""
        if self.single_starts:
            length = min(self.draws / (2 * self.single_starts), NUMBERS_A_CALL / self.width)
            rows = min(self.times, max(int(NUMBERS_A_CALL / (length * self.width)), 1))
            return math.ceil(self.single_starts / rows), rows, 4 * math.ceil(length / 4)
        size = self.draws / (2 * math.ceil(self.draws * self.width / (2 * NUMBERS_A_CALL)))
        rows = 2 * min(self.times, max(int(size // 8), 1))
        length = 4 * math.ceil(size / (4 * rows))
        return math.ceil(self.draws / (2 * rows * length)), rows, length

    @property
    def length(self) -> int:
        return self._layout[2]

    @property
    def total(self) -> int:
        """The draws that are tallied."""
        return 2 * math.prod(self._layout)

    @property
    def _short_rows(self) -> int:
        rows = min(self.draws, _SHORT_DRAWS, _SHORT_NUMBERS // self.width) // (2 * SHORT_ROW)
        return rows if self.short_rows and rows >= _FEWEST_SHORT_ROWS else 0

    @property
    def not_covered(self) -> list[str]:
        return ["a fault of one position in a row"] if self.short_rows and not self._short_rows else []

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        """Every other batch is mirrored: its right half repeats its left half, and its lower half its upper half."""
        count, rows, length = self._layout
        order, rows_done, starts_done = rng.permutation(self.times), 0, 0
        for number in range(count):
            mirrored = bool(self.single_starts) or number % 2 == 0
            copies = (1, length) if self.single_starts else (2, 2) if mirrored else (1, 1)
            time = order[(rows_done + np.arange(rows // copies[0])) % self.times]
            start = self.starts(time, length // copies[1], starts_done)
            rows_done, starts_done = rows_done + len(time), starts_done + start.size
            relations = independence.MIRRORED if mirrored else independence.ANY_INPUTS
            yield Batch(np.tile(time, copies[0]), np.tile(start, copies), relations)
        if self._short_rows:
            time = rng.integers(self.times, size=self._short_rows)
            yield Batch(time, self.starts(time, 1, starts_done).repeat(SHORT_ROW, axis=1), independence.SHORT_ROWS)

    def run(self, draw: Draw, tally: Tally, rng: np.random.Generator, shared: str = "") -> list[Measurement]:
        """Fills the tally, and returns the measurements of independence. The tally's should weigh 1 in all."""
        parts: dict[int, Summary] = {}
        seed = int(rng.integers(2**30))
        for batch in self.batches(rng):
            features = []
            for _ in range(2):
                features.append(tally.add(batch, draw(batch, seed)))
                seed += len(batch.time)  # An adapter may give each row a seed of its own.
            # A fault may lie in a range of times. In short rows, it may favour another position at each time.
            values, labels = np.stack(features), batch.time // (1 if batch.short else _TIMES_POOLED)
            for label in np.unique(labels).tolist():
                counts = independence.count_signs(values.compress(labels == label, axis=2), batch.relations)
                parts[label] = merge(parts.get(label, {}), counts)
        # A sampler of single starts has its independence tested in depth too, so here its law gets the more weight.
        return independence.measurements(list(parts.values()), 0.1 if self.single_starts else 1.0, shared)
