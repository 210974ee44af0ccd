"""Sign tests that draws are independent, and that positions with equal inputs are exchangeable. No law is needed.

Two calls get the same inputs and different seeds. At each position, the sign of the first call's value less the
second's is then as likely to be +1 as −1, and for right draws these signs are independent. So are the products of signs
along any chain of positions, and a `Relation` picks such a chain. The mean product is Kendall's rank correlation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from wfverify.backends.placement import locate
from wfverify.checks.context import LEAST_ROWS, Chunk, Context, Summary, to_host
from wfverify.checks.measurements import Counts, Measurement, Signs, Tests, Violations
from wfverify.checks.sources import Source
from wfverify.checks.statistics.measure import letter_rows

LAGS = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
SHORT_ROW = 4
MOST_FEATURES = 4
REPEATED = "share of draws that repeat"
_BLOCK = 8
# Two runs of this many distinct draws match by chance with probability at most 1/32!, or 4e-36.
_RUN = 32

POSITIONS, BLOCKS, ROWS, CALLS = "between positions", "between blocks of positions", "between rows", "between calls"
SHORT, HALVES, PLACES = "within short rows", "in the halves of a row", "in the places of a short row"
_EXCHANGEABLE = (HALVES, PLACES)
_METHOD = "sign tests that draws are independent, and exchangeable where their inputs are equal"


class _Calls:
    """The values of two calls, (2, features, rows, length), and their signs.

    An array of signs has a first axis for the signs and their absolute values, so that one matrix product gives both
    the sum of their products and the number of products that are not 0.
    """

    def __init__(self, values: Any) -> None:
        self.values, self.xp = values, locate(values).xp
        self.rows, self.length = values.shape[-2:]

    def signs(self, one: Any, other: Any) -> Any:
        above, below = one > other, one < other
        return self.xp.stack([above.astype(np.float32) - below, (above | below).astype(np.float32)])

    @cached_property
    def across(self) -> Any:
        return self.signs(*self.values)

    def within(self, one: Any, other: Any) -> Any:
        """Of some positions less others, with an axis for the call after the first."""
        return self.signs(self.values[..., one], self.values[..., other])

    @cached_property
    def halves(self) -> Any:
        half = self.length // 2
        return self.within(slice(half), slice(half, 2 * half))


class Relation(NamedTuple):
    name: str
    scope: str
    pair: Callable[[_Calls], tuple[Any, Any]]
    """Two arrays of signs, (2, features, ...), whose products are tested: each feature with each."""


def _flat(signs: Any) -> Any:
    return signs.reshape(*signs.shape[:2], -1)


def _lagged(lag: int, calls: _Calls) -> tuple[Any, Any]:
    signs = _flat(calls.across)[..., : None if 2 * lag <= calls.length else 0]
    return signs[..., :-lag], signs[..., lag:]


def _halves(axis: int, calls: _Calls) -> tuple[Any, Any]:
    half = calls.across.shape[axis] // 2
    return tuple(calls.xp.split(calls.across, [half, 2 * half], axis)[:2])


def _blocks(calls: _Calls) -> tuple[Any, Any]:
    """A random number that a row shares, such as a lineage count, ties its positions weakly. Sums bring that out."""
    signs = calls.across[0, ..., : calls.length // _BLOCK * _BLOCK if calls.length >= 2 * _BLOCK else 0]
    sums = calls.signs(signs.reshape(len(signs), -1, _BLOCK) @ calls.xp.ones(_BLOCK, np.float32), 0)
    return sums[..., :-1], sums[..., 1:]


def _alone(calls: _Calls, signs: Any) -> tuple[Any, Any]:
    """Products with 1 test the signs themselves, of both calls together."""
    signs = _flat(signs.swapaxes(1, 2))
    return signs, calls.xp.ones_like(signs[:, :1])


def _two_places(i: int, j: int, calls: _Calls) -> tuple[Any, Any]:
    return calls.across[..., i], calls.across[..., j]


def _one_place_higher(i: int, j: int, calls: _Calls) -> tuple[Any, Any]:
    return _alone(calls, calls.within(i, j))


ANY_INPUTS = [
    *(Relation(f"draws {lag} apart", POSITIONS, partial(_lagged, lag)) for lag in LAGS),
    Relation("the two halves of a row", POSITIONS, partial(_halves, -1)),
    Relation(f"neighbouring blocks of {_BLOCK} draws", BLOCKS, _blocks),
    Relation("two rows", ROWS, partial(_halves, -2)),
]
MIRRORED = [
    *ANY_INPUTS,
    # Calls that ignore their seed have no signs between them, so these two compare the halves of each call's rows.
    Relation("two calls with different seeds", CALLS, lambda calls: (calls.halves[:, 0], calls.halves[:, 1])),
    Relation("in the first half of a row than in the second", HALVES, lambda calls: _alone(calls, calls.halves)),
]
"""For rows whose right half has the inputs of their left half."""
SHORT_ROWS = [
    relation
    for i, j in combinations(range(SHORT_ROW), 2)
    for relation in (
        Relation(f"positions {i} and {j} in rows of {SHORT_ROW}", SHORT, partial(_two_places, i, j)),
        Relation(f"at position {i} than at position {j}", PLACES, partial(_one_place_higher, i, j)),
    )
]
"""For rows of a few equal inputs. They show what long rows hide: a spared position, or a set number of changes."""


def count_signs(values: Any, relations: Sequence[Relation]) -> Summary:
    """For each relation: the sum of its products, and the number that are not 0, each (features, features)."""
    with locate(values), np.errstate(invalid="ignore"):
        calls = _Calls(values)
        pairs = {relation.name: map(_flat, relation.pair(calls)) for relation in relations}
        return {name: to_host(one @ other.swapaxes(1, 2)).astype(np.int64) for name, (one, other) in pairs.items()}


def measurements(parts: Sequence[Summary], weight: float, shared: str = "") -> list[Measurement]:
    """One for each scope. The counts of each part are tested alone, and those of all together.

    `shared` names a random number that a faulty sampler may draw once for many positions.
    """
    scopes: dict[str, dict[str, np.ndarray]] = {}
    for name, scope, _ in MIRRORED + SHORT_ROWS:
        if each := [part[name] for part in parts if name in part]:
            scopes.setdefault(scope, {})[name] = np.stack([sum(each), *(each if len(each) > 1 else [])], axis=1)

    counts = {scope: np.stack(list(relations.values()), axis=1) for scope, relations in scopes.items()}
    sizes = {scope: _sure_size(*counts[scope][:, :, 0]) for scope in counts}
    # Where a position's law depends on its place, signs agree with no help from shared random numbers.
    uneven = sizes[HALVES] > 0.1
    found: list[Measurement] = []
    for scope, relations in scopes.items():
        sums, untied = counts[scope]
        labels: dict[str, Any] = {"weight": weight / len(scopes), "scope": scope, "method": _METHOD}
        if scope in _EXCHANGEABLE:
            names = [f"unequal pairs from equal inputs were larger {name}" for name in relations]
            # A position that is treated apart fails the tests of the law too, which would not say where.
            precedence = 2 if scope == PLACES else -1
            labels["cause"] = _why_places_differ if scope == PLACES else ""
            found.append(Counts((untied + sums) / 2, untied, 0.5, name=names, precedence=precedence, **labels))
            continue
        # Dependence can fail the tests of a law too. It can also fail a wider relation, but only by a small size.
        widest = 2 * sizes[scope] > max(sizes[POSITIONS], sizes.get(ROWS, 0))
        precedence = -2 if uneven else {CALLS: 4, ROWS: 3}.get(scope, 2) if widest else 2
        names = [f"the rank correlation of {name}" for name in relations]
        cause = "" if uneven else partial(_cause, scope, shared)
        found.append(Signs((untied + sums) / 2, untied, name=names, precedence=precedence, cause=cause, **labels))
    return found


def _sure_size(sums: np.ndarray, untied: np.ndarray) -> float:
    """The largest mean product, less three standard errors. It chooses among failures, and never judges."""
    return float(((abs(sums) - 3 * np.sqrt(untied)) / np.maximum(untied, 1)).max())


def _why_places_differ(tests: Tests) -> str:
    """The first feature is how far a draw has moved. If that is alike, only the directions differ."""
    cause = "a choice that each position makes alike in every row, as with random numbers shared between rows"
    return "" if tests.failed[:, :, 0].any() else cause


def _cause(scope: str, shared: str, tests: Tests) -> str:
    # Only a feature's correlation with itself has a sign that means anything.
    observed, excess = (np.diagonal(array, axis1=-2, axis2=-1) for array in (tests.observed, tests.excess))
    correlation = observed.flat[excess.argmax()] if excess.max() > 1 else 0
    if correlation <= 0:
        return "a set number of changes in a row, or at least one" if correlation and scope == SHORT else ""
    if scope == CALLS:
        return "random numbers shared between calls, as when the seed is ignored"
    where, whole = ("rows", "batch") if scope == ROWS else ("the positions of a row", "sequence")
    example = f", such as {shared} for a whole {whole}" if shared and correlation < 0.9 else ""
    return f"random numbers shared between {where}{example}"


def of_source(context: Context, source: Source, letters: int, draws: int, weight: float = 1.0) -> list[Measurement]:
    """Each chunk is one long row. Half of the draws stand for each call: for a file, its first half and its second."""
    if draws < 4:
        return [Signs(0, 0, name="the rank correlation", weight=weight)]
    summary = context.total(_Summariser(source, letters, draws // 2), draws // 2, width=letters)
    cause = "draws that are sorted, repeated or share a path"
    found = [replace(each, cause=cause) for each in measurements([summary], weight)]
    first, second = _repeated_run(summary["least_runs"]) or (0, 0)
    runs = Violations(
        _RUN if first else 0,
        draws,
        name=f"draws, from row {first:,}, come again from row {second:,} (from 1)",
        unit=REPEATED,
        method="a search for repeated runs",
        cause="repeated draws, as from a shared seed",
        precedence=5,
    )
    return [*found, runs]


@dataclass(frozen=True)
class _Summariser:
    source: Source
    letters: int
    half: int

    def __call__(self, chunk: Chunk) -> Summary:
        second = replace(chunk, start=chunk.start + self.half, seed=chunk.seed + 1)
        (xp, x), (_, other) = self._folded(chunk), self._folded(second)
        with locate(x), np.errstate(invalid="ignore"):
            runs = np.concatenate([_marked_runs(xp, x, chunk.start), _marked_runs(xp, other, second.start)])
            relations = [relation for relation in MIRRORED if relation.scope != ROWS]
            return count_signs(xp.stack([x, other])[:, :, None], relations) | {"least_runs": runs}

    def _folded(self, chunk: Chunk) -> tuple[Any, Any]:
        """The features are the letters, or for many letters a few sums of them."""
        xp, x = letter_rows(self.source, chunk, self.letters)
        if self.letters <= MOST_FEATURES:
            return xp, x
        with locate(x):
            return xp, xp.stack([x[i::MOST_FEATURES].sum(axis=0) for i in range(MOST_FEATURES)])


def _marked_runs(xp: Any, x: Any, start: int) -> np.ndarray:
    """Rows of (hash, row number, a run of draws from there) for the lowest hashes: a bottom-k sketch.

    A hash depends on a draw's value alone, so a stream that comes twice is marked at the same draws both times.
    """
    values = sum(row * (2 + i) ** 0.5 for i, row in enumerate(x))
    hashes = (values * 1009.37 + 0.5)[: max(x.shape[1] - _RUN + 1, 0)]  # type: ignore[index]
    hashes -= xp.floor(hashes)
    places = xp.argpartition(hashes, LEAST_ROWS)[:LEAST_ROWS] if len(hashes) > LEAST_ROWS else xp.arange(len(hashes))
    runs = values[places[:, None] + xp.arange(_RUN)]  # type: ignore[index]
    return np.column_stack([to_host(hashes[places]), to_host(places) + start + 1, to_host(runs)])


def _repeated_run(rows: np.ndarray) -> list[int] | None:
    distinct = [row for row in rows if len(set(row[2:])) == _RUN]
    for one, other in combinations(distinct, 2):
        if one[0] == other[0] and (one[2:] == other[2:]).all():
            return sorted([int(one[1]), int(other[1])])
    return None
