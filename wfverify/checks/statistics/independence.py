"""Whether draws are independent of one another, with no need to know their law.

If draws a and b are independent, and so are a′ and b′, then a > a′ agrees with b > b′ exactly half of the time.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from wfverify.backends.place import locate
from wfverify.checks import bounds
from wfverify.checks.context import LEAST_ROWS, Chunk, Context, Summary, to_host
from wfverify.checks.sources import Source
from wfverify.checks.statistics.measure import letter_rows
from wfverify.results import RANK_CORRELATION, Outcome

LAGS = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
RELATIONS = [*(f"draws {lag} apart" for lag in LAGS), "the two halves of a call", "the same place in two calls"]
FOLDED_LETTERS = 4
# Two runs of this many distinct draws match by chance with probability at most 1/32!, or 4e-36.
RUN = 32


def judge_independence(context: Context, source: Source, letters: int, draws: int) -> Outcome:
    """Half of the draws come from one call and half from another: for a file, its first half and its second."""
    if draws < 4:
        return Outcome(passed=False, inconclusive=True, summary="too few draws to tell", draws=draws)
    summary = context.total(_Summariser(source, letters, draws // 2), draws // 2, width=letters)
    if repeat := _repeated_run(summary["least_runs"]):
        first, second = repeat
        return repeats(f"the {RUN} draws from row {first:,} come again from row {second:,} (from 1)", draws)

    untied, balance = summary["untied"], summary["balance"]
    alarm = context.false_alarm / 2 / untied.size
    p = bounds.binomial_p_value((untied + balance) / 2, untied, 0.5, 0.5)
    worst = np.unravel_index(p.argmin(), p.shape)
    pairs, passed = max(int(untied[worst]), 1), bool(p.min() >= alarm)
    correlation = float(balance[worst] / pairs)
    caught = 2 * bounds.detectable(max(int(untied[0].max()), 1), alarm)
    found = f"{RELATIONS[worst[0]]} have rank correlation {correlation:.2g}"
    return Outcome(
        passed=passed,
        inconclusive=passed and caught >= 2 * bounds.UNDERPOWERED,
        summary=f"no draws repeat; at worst, {found}" if passed else found,
        error=abs(correlation),
        unit=RANK_CORRELATION,
        tolerance=0,
        noise=float(bounds.hoeffding(pairs, 2, alarm)),
        smallest_fault=caught,
        cause="" if passed else "draws that are sorted, repeated or share a path",
        tests=[f"sign tests of independence at {len(LAGS)} lags and between calls", "a search for repeated runs"],
        draws=draws,
    )


def repeats(summary: str, draws: int, cause: str = "repeated draws, as from a shared seed") -> Outcome:
    """Draws that come twice have a rank correlation of 1."""
    return Outcome(
        passed=False, summary=summary, error=1, unit=RANK_CORRELATION, tolerance=0, noise=0, cause=cause, draws=draws
    )


@dataclass(frozen=True)
class _Summariser:
    source: Source
    letters: int
    half: int

    def __call__(self, chunk: Chunk) -> Summary:
        twin = replace(chunk, start=chunk.start + self.half, seed=chunk.seed + 1)
        (xp, x), (_, other) = self._folded(chunk), self._folded(twin)
        with locate(x), np.errstate(invalid="ignore"):
            signs = _signs(x)
            pairs = [_signs_apart(x, signs, lag) for lag in (*LAGS, max(chunk.size // 2, 1))]
            balance, untied = np.stack([_agreement(*pair) for pair in [*pairs, (signs, _signs(other))]], axis=1)
            runs = np.concatenate([_marked_runs(xp, x, chunk.start), _marked_runs(xp, other, twin.start)])
        return {"balance": balance, "untied": untied, "least_runs": runs}

    def _folded(self, chunk: Chunk) -> tuple[Any, Any]:
        xp, x = letter_rows(self.source, chunk, self.letters)
        if self.letters <= FOLDED_LETTERS:
            return xp, x
        with locate(x):
            return xp, xp.stack([x[i::FOLDED_LETTERS].sum(axis=0) for i in range(FOLDED_LETTERS)])


def _lagged(x: Any, lag: int) -> tuple[Any, Any]:
    """Pairs of draws this far apart, with no draw in two pairs."""
    rows, blocks = len(x), x.shape[1] // (2 * lag)
    paired = x[:, : blocks * 2 * lag].reshape(rows, blocks, 2, lag)
    return paired[:, :, 0].reshape(rows, blocks * lag), paired[:, :, 1].reshape(rows, blocks * lag)


def _signs(x: Any) -> Any:
    """Of each draw in the first half less its partner in the second: 0 for a tie."""
    half = x.shape[1] // 2
    one, other = x[:, :half], x[:, half : 2 * half]
    return (one > other).astype(np.float32) - (one < other)


def _signs_apart(x: Any, signs: Any, lag: int) -> tuple[Any, ...]:
    """Where the pairs at this lag divide evenly between the halves, x's own signs serve, with none lost."""
    if x.shape[1] // (2 * lag) % 2:
        return tuple(map(_signs, _lagged(x, lag)))
    return _lagged(signs, lag)


def _agreement(a: Any, b: Any) -> np.ndarray:
    """From signs, for each letter of a and each of b: agreements less disagreements, and their number together."""
    return np.array([to_host(a @ b.T), to_host(abs(a) @ abs(b).T)], np.int64)


def _marked_runs(xp: Any, x: Any, start: int) -> np.ndarray:
    """Rows of (mark, row number, a run of draws from there) for the lowest marks.

    A mark depends on a draw's value alone, so a stream that comes twice is marked at the same draws both times.
    """
    values = sum(row * (2 + i) ** 0.5 for i, row in enumerate(x))
    marks = (values * 1009.37 + 0.5)[: max(x.shape[1] - RUN + 1, 0)]  # type: ignore[index]
    marks -= xp.floor(marks)
    places = xp.argpartition(marks, LEAST_ROWS)[:LEAST_ROWS] if len(marks) > LEAST_ROWS else xp.arange(len(marks))
    runs = values[places[:, None] + xp.arange(RUN)]  # type: ignore[index]
    return np.column_stack([to_host(marks[places]), to_host(places) + start + 1, to_host(runs)])


def _repeated_run(rows: np.ndarray) -> list[int] | None:
    distinct = [row for row in rows if len(set(row[2:])) == RUN]
    for one, other in combinations(distinct, 2):
        if one[0] == other[0] and (one[2:] == other[2:]).all():
            return sorted([int(one[1]), int(other[1])])
    return None
