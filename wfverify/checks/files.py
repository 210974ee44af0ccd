"""Findings on a user's file of draws or of paths."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wfverify.checks.context import FALSE_ALARM, Chunk, Context
from wfverify.checks.functions import DRAWS, Judged, check_depth, explain
from wfverify.checks.paths import STEPS_CLAIM, judge_steps
from wfverify.checks.reading import Reading
from wfverify.checks.repeating import Repeat
from wfverify.checks.statistics.measure import on_simplex
from wfverify.checks.sweep_cases import case_name, time_of
from wfverify.checks.verdict import SAMPLE_NUMBERS, judge_draws
from wfverify.results import Finding
from wfverify.subjects.files import StoredRows, open_draws
from wfverify.subjects.rounding import informative
from wfverify.truth.populations import Population
from wfverify.truth.samples import Sampled, StatedLaw, lattice_of, unsampled

MOST_TIMES_OF_A_PATH = 12
"""At this many times, the whole law is tested. Every time is validated, and every step is tested."""
_BLOCK_NUMBERS = 2**20
_FAR = 0.25  # No numerical error takes a row this far from the simplex.


def check_paths(
    path: Path, laws: Sequence[StatedLaw], repeat: Repeat, *, draws: int | None, tolerance: float, skip: int = 0
) -> list[Finding]:
    """Validates every value, tests the marginal law at some times, and tests every step.

    Each row is one path: after `skip` copies of the start, a draw of each law in turn. All rows are read, or the first
    `draws`. The findings share the significance level equally (Bonferroni's correction).
    """
    check_depth(DRAWS if draws is None else draws, tolerance)
    times, absorbing = [0] * skip + [time_of(law)[1] for law in laws], not unsampled(laws[0]).psi
    with open_draws(path, laws[0].letters, lattice_of(laws[0]), times, absorbing) as stored:
        if (draws or 0) > stored.count:
            raise ValueError(f"{path} holds {stored.count:,} draws, and --draws asks for {draws:,}")
        file = _Paths(path, stored, draws or stored.count, times, skip)
        # One program wrote every time, so all are read alike.
        reading = Reading.of(file.informative_rows(), laws[-1])
        readings = [replace(reading, law=law) for law in laws]
        if skip:
            file.require_start(reading)
        invalid = file.invalid_times(readings)[:MOST_TIMES_OF_A_PATH]
        evenly = np.linspace(0, len(laws) - 1, MOST_TIMES_OF_A_PATH).round().astype(int)
        tested = np.union1d(evenly, invalid).astype(int).tolist()

        head = Chunk(0, min(file.count, max(SAMPLE_NUMBERS // laws[0].letters, 16)), 0)
        significance = FALSE_ALARM / (len(tested) + (len(tested) > 1))
        depth: dict[str, Any] = {"draws": file.count, "independence_draws": file.count, "tolerance": tolerance}
        cases = []
        for i in tested:
            context, read = Context(case_name(laws[i]), false_alarm=significance), partial(file.read, i)
            judge = partial(judge_draws, context, laws[i], read, read(head), reading=readings[i], **depth)
            cases.append(Judged.of(laws[i], judge))
        explain(cases, [], 0)
        if len(times) == 1:
            return [cases[0].finding(repeat)]

        findings, started = [case.finding(lambda **_: repeat()) for case in cases], time.perf_counter()
        not_covered = cases[0].verdict.outcome.not_covered
        if len(laws) > 1 and all(finding.status != "fail" for finding in findings):
            if outcome := judge_steps(significance, readings, tested, file.blocks(), file.count, tolerance):
                seconds = time.perf_counter() - started
                steps = Finding(name="steps", claim=STEPS_CLAIM, command=repeat(), seconds=seconds, outcome=outcome)
                return [*findings, steps]
            not_covered.append("whether a row's times belong to one path")
        if len(tested) < len(laws):
            not_covered.append(f"the law at {len(laws) - len(tested):,} of a path's {len(laws):,} times")
        return findings


@dataclass(frozen=True)
class _Paths:
    """The first `count` rows of a file. Times are numbered from the first after the `skip` copies of the start."""

    path: Path
    stored: StoredRows
    count: int
    times: Sequence[float]
    skip: int

    @property
    def width(self) -> int:
        return self.stored.columns // len(self.times)

    def read(self, i: int, chunk: Chunk) -> np.ndarray:
        first = (self.skip + i) * self.width
        return self.stored.read(chunk.start, chunk.size, slice(first, first + self.width))

    def blocks(self) -> Iterator[np.ndarray]:
        """Of shape (times, rows, width)."""
        size = max(_BLOCK_NUMBERS // self.stored.columns, 1)
        for start in range(0, self.count, size):
            rows = self.stored.read(start, min(size, self.count - start))
            yield rows.reshape(len(rows), -1, self.width).swapaxes(0, 1)[self.skip :]

    def informative_rows(self) -> np.ndarray:
        """Draws that show how the file was written, however rare they are in it."""
        found = []
        for block in self.blocks():
            found.append(informative(block.swapaxes(0, 1).reshape(-1, self.width)))
            if sum(rows.size for rows in found) >= SAMPLE_NUMBERS:
                break
        return np.concatenate(found)

    def require_start(self, reading: Reading) -> None:
        """Refuses paths that do not open with x0. A sample of the start may be any valid draw."""
        whole = unsampled(reading.law)
        if isinstance(whole, Population) and whole is reading.law:
            reading = replace(reading, law=replace(whole, epochs=()))
        tolerance = reading.precision.of_row(whole.letters)
        if isinstance(reading.law, Sampled):
            tolerance += 1
        elif isinstance(whole, Population):
            tolerance += 0.999 / whole.copies  # A start that is not whole copies has to be rounded.
        size = max(_BLOCK_NUMBERS // whole.letters, 1)
        for start in range(0, self.count, size):
            rows = self.read(-1, Chunk(start, min(size, self.count - start), 0))
            if (wrong := np.flatnonzero(~(abs(reading.as_stored(rows) - whole.x0) <= tolerance).all(axis=1))).size:
                raise self._misread(-1, f"should be the start, --x0, but path {start + wrong[0] + 1}", rows[wrong[0]])

    def invalid_times(self, readings: Sequence[Reading]) -> list[int]:
        """The times with a draw off the simplex. Where most are missing or far off it, the file is refused."""
        invalid, missing, far, vertices = np.zeros((4, len(readings)), int)
        examples: dict[int, np.ndarray] = {}
        for block in self.blocks():
            for i, (reading, rows) in enumerate(zip(readings, block, strict=True)):
                with np.errstate(invalid="ignore", over="ignore"):
                    valid, points = on_simplex(reading(rows).T, reading.precision), reading.as_stored(rows)
                    if not valid.all():
                        outside = (abs(points.sum(axis=1) - 1) > _FAR) | (points.min(axis=1) < -_FAR)
                        if outside.any():
                            examples.setdefault(i, rows[outside])
                        far[i] += outside.sum()
                        missing[i] += np.isnan(rows).any(axis=1).sum()
                        invalid[i] += len(rows) - valid.sum()
                # Rows of zeros and ones are valid on any scale, so they cannot vouch for the others.
                vertices[i] += (valid & ((rows == 0) | (rows == 1)).all(axis=1)).sum()
        for i, reading in enumerate(readings):
            if 2 * missing[i] > self.count:
                raise self._misread(i, f"has no number in {missing[i]:,} of {self.count:,} rows")
            if 2 * far[i] > max(self.count - vertices[i], min(self.count, 20)):
                what = f"is far from the simplex in {far[i]:,} of {self.count:,} rows. The first"
                raise self._misread(i, what, examples[i][0], reading.why_invalid(examples[i]))
        return np.flatnonzero(invalid).tolist()

    def _misread(self, i: int, what: str, example: np.ndarray | None = None, cause: str = "") -> ValueError:
        first, last = (self.stored.name((self.skip + i) * self.width + j) for j in (0, self.width - 1))
        columns = first if self.width == 1 else f"{first} {'and' if self.width == 2 else 'to'} {last}"
        when = f" at the time {self.times[self.skip + i]:g}" if len(self.times) > 1 else ""
        holds = "" if example is None else " holds " + ", ".join(f"{value:g}" for value in example[:8])
        advice = f"It looks like {cause}" if cause else "Keep only the columns of frequencies or counts"
        return ValueError(f"{self.path} may have been misread: the draw{when} in {columns} {what}{holds}. {advice}")
