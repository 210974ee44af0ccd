"""Draws from many starts over a dense ladder of times, tested by time, by start and by both.

Each start and time has few draws, but their ranks pool, so a fault is seen whether it is wide and slight or narrow and
large.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from wfverify.checks import bounds
from wfverify.checks.context import Context
from wfverify.checks.diagnosis import signs
from wfverify.checks.statistics.measure import off_simplex, on_simplex
from wfverify.checks.statistics.ranks import LEVELS, SetTests, compare_with_uniform, ranks_of_shares, ranks_under
from wfverify.results import CDF_GAP, Outcome, Probe, Status
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Diffusion, Group, lumped

MOST_DRAWS = 2**21
"""A scan keeps about 150 bytes for each draw."""
LETTER_STEP, POINT_STEP = 1.15, 1.3
"""The ratio of neighbouring times. The truth from an interior point costs more than that from a letter."""
_MOST_TIMES = 128
# Letters share one law if 1 − π differs between them by less than this share.
_CLASS_WIDTH = 0.1


def ladder(low: float, high: float, step: float, seed: int) -> np.ndarray:
    """Both ends, and even steps in log τ between them. Another seed tries other times."""
    count = min(math.ceil(math.log(high / low) / math.log(step)), _MOST_TIMES)
    inner = low * (high / low) ** ((np.arange(count) + np.random.default_rng(seed).random()) / max(count, 1))
    return np.unique([low, *(min(max(float(f"{tau:.3g}"), low), high) for tau in inner), high])


def spread_points(letters: int, count: int, rng: np.random.Generator, grain: int = 2**24) -> np.ndarray:
    """In turn: interior, near the boundary, on a face, and near or at a vertex. Each is a multiple of 1/grain."""
    gammas = rng.standard_gamma(np.resize([1, 0.15, 1, 1], count)[:, None], (count, letters)) + 1e-300
    kept = np.arange(count), rng.integers(letters, size=count)
    gammas[2::4] *= rng.random(gammas[2::4].shape) < 0.6
    gammas[3::4] *= 10 ** rng.uniform(-9, -1, (len(gammas[3::4]), 1)) / letters
    gammas[kept] += np.resize([0, 0, 0.1, 1], count)
    return rng.multinomial(grain, gammas / gammas.sum(axis=1, keepdims=True)) / grain


def letters_in_turn(pi: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """Every letter once. Those most likely to be treated apart come first."""
    special = [0, len(pi) - 1, int(np.argmax(pi)), int(np.argmin(pi))]
    return np.array(list(dict.fromkeys([*special, *rng.permutation(len(pi)).tolist()])))


def shown(time: float) -> str:
    """A whole number of generations keeps every digit."""
    return f"{time:.0f}" if 1000 <= time <= 1e7 else f"{time:.3g}"


def failing_ranges(name: str, failing: dict[float, bool]) -> str:
    """Such as "fails at τ = 0.01 to 0.09, and passes at τ = 0.2 to 10"."""
    spans: dict[bool, list[str]] = {True: [], False: []}
    for fails, run in groupby(sorted(failing), failing.get):
        first, *rest = run
        spans[bool(fails)].append(f"{shown(first)} to {shown(rest[-1])}" if rest else shown(first))
    if len(spans[True]) > 3:
        times = [time for time in sorted(failing) if failing[time]]
        return f"fails at {len(times)} of {len(failing)} times, from {name} = {shown(times[0])} to {shown(times[-1])}"
    verbs = {True: "fails", False: "passes"}
    return ", and ".join(f"{verbs[fails]} at {name} = {' and '.join(runs)}" for fails, runs in spans.items() if runs)


def times_left_out(name: str, times: Sequence[float]) -> list[str]:
    times = sorted(times)
    step = max(np.divide(times[1:], times[:-1]), default=math.inf)
    if len(times) < 10 and step > 1.5:
        return [f"{name} other than {', '.join(map(shown, times))}"]
    ends = f"under {shown(times[0])} or over {shown(times[-1])}"
    return [f"{name} {ends}, and stretches narrower than a factor of {step:.3g}"]


class Scan:
    """Give it draws with `add`. A start is a letter, or with `points` a row of those."""

    def __init__(
        self,
        context: Context,
        psi: float,
        pi: Sequence[float],
        times: np.ndarray,
        points: np.ndarray | None,
        precision: Precision,
        tolerance: float = 0.0,
    ) -> None:
        self.context, self.psi, self.pi, self.times = context, psi, np.asarray(pi), times
        self.points, self.precision, self.tolerance = points, precision, tolerance
        self.cause_of_bad_rows = ""
        self._parts: list[dict[str, np.ndarray]] = []
        self._groups: dict[tuple[int, int], list[Group]] = {}

    def add(self, start: np.ndarray, time: np.ndarray, x: np.ndarray) -> np.ndarray:
        """`time` indexes the ladder, and `x` is (draws, letters). Returns the first tested value of each draw."""
        with np.errstate(invalid="ignore", over="ignore"):
            x = x.astype(np.float64)
            good = on_simplex(x.T, self.precision)
        if not good.all():
            self.cause_of_bad_rows = self.cause_of_bad_rows or signs.why_off_simplex(x, self.precision)
            x[~good] = 0
        part = self._from_letters(start, x) if self.points is None else self._from_points(start, time, x)
        self._parts.append(part | {"start": start, "time": time, "good": good})
        return part["first"]

    def _from_letters(self, start: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
        """The mass that has left the start, and how it is shared: by one other letter, or by all up to that one."""
        rows, letters, rng = np.arange(len(x)), len(self.pi), self.context.rng
        x[rows, start] = 0
        other = (start + rng.integers(1, letters, size=len(x))) % letters
        lowest = np.where(rng.random(len(x)) < 0.5, other, 0)
        inside = (np.arange(letters) >= lowest[:, None]) & (np.arange(letters) <= other[:, None])
        part, rest = x.sum(axis=1, where=inside), x.sum(axis=1, where=~inside)
        pi = np.tile(self.pi, (len(x), 1))
        pi[rows, start] = 0
        alphas = self.psi * pi.sum(axis=1, where=inside), self.psi * pi.sum(axis=1, where=~inside)
        return {"first": part + rest, "other": other, "part": part, "rest": rest, "a": alphas[0], "b": alphas[1]}

    def _from_points(self, start: np.ndarray, time: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
        sums = np.empty((2, len(x)))
        for cell, members in _cells(start, time):
            if cell not in self._groups:
                self._groups[cell] = self._choose_groups(cell[0])
            sums[:, members] = [x[members][:, group].sum(axis=1) for group in self._groups[cell]]
        return {"first": sums[0], "second": sums[1]}

    def _choose_groups(self, start: int) -> list[Group]:
        """A letter of the start, and in turn each single letter or half of the alphabet."""
        assert self.points is not None
        letters, turn, rng = len(self.pi), len(self._groups), self.context.rng
        half = rng.permutation(letters)[: letters // 2].tolist()
        return [[int(rng.choice(letters, p=self.points[start]))], half if turn % 2 else [turn // 2 % letters]]

    @cached_property
    def _all(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate([part[name] for part in self._parts]) for name in self._parts[0]}

    @cached_property
    def _ranks(self) -> list[np.ndarray]:
        if self.points is not None:
            return self._ranks_from_points(self.points)
        ranks, draws, letters = [self._ranks_from_letters()], self._all, len(self.pi)
        # Given its total, the mass that has left is shared as in the stationary law, at every time.
        if letters > 2 and not self.tolerance:
            alphas = np.array([draws["a"], draws["b"]])
            ranks.append(ranks_of_shares(draws["part"], draws["rest"], alphas, self.precision, letters))
        return ranks

    def _ranks_from_letters(self) -> np.ndarray:
        """Moving a Beta share of the rest to the start gives a draw the law of a commoner letter, so few laws serve."""
        start, left, rng = self._all["start"], self._all["first"], self.context.rng
        classes = np.unique(np.log1p(-self.pi.clip(max=1 - 1e-15)) // _CLASS_WIDTH, return_inverse=True)[1]
        tops = np.array([self.pi[classes == kind].max() for kind in range(classes.max() + 1)])
        blur, top = self.precision.of_sum(left, len(self.pi)), tops[classes[start]]
        kept, moved = np.ones(len(left)), self.psi * (top - self.pi[start])
        kept[moved > 0] = rng.beta(self.psi * (1 - top[moved > 0]), moved[moved > 0])
        ranks = np.empty((2, len(left)))
        for (kind, time), members in _cells(classes[start], self._all["time"]):
            law = Diffusion(self.psi, (1 - tops[kind], tops[kind]), (0.0, 1.0), float(self.times[time]))
            ranks[:, members] = ranks_under(law, left[members] * kept[members], blur[members], rng)
        return ranks

    def _ranks_from_points(self, points: np.ndarray) -> list[np.ndarray]:
        ranks = np.empty((2, 2, len(self._all["start"])))
        for (start, time), members in _cells(self._all["start"], self._all["time"]):
            for i, (name, group) in enumerate(zip(("first", "second"), self._groups[start, time], strict=True)):
                law = Diffusion(self.psi, lumped(self.pi, group), lumped(points[start], group), float(self.times[time]))
                values = self._all[name][members]
                blur = self.precision.of_sum(values, len(group))
                ranks[i][:, members] = ranks_under(law, values, blur, self.context.rng)
        return list(ranks)

    def _tested(self, among: Any = slice(None)) -> dict[str, "_Partition"]:
        """From the narrowest sets of times to the widest."""
        start, time = self._all["start"][among], self._all["time"][among]
        eighth = time // max(len(self.times) // 8, 1)
        labels = {"time": time, "4 times": time // 4, "start and times": start * (eighth.max() + 1) + eighth}
        labels |= {"16 times": time // 16, "all": np.zeros_like(time), "start": start}
        if "other" in self._all:
            labels["other letter"] = self._all["other"][among]
        found = [compare_with_uniform(ranks[:, among], list(labels.values()), self.tolerance) for ranks in self._ranks]
        return {name: _Partition(labels[name], tests) for name, *tests in zip(labels, *found, strict=True)}

    @cached_property
    def _partitions(self) -> dict[str, "_Partition"]:
        return self._tested()

    @cached_property
    def _limit(self) -> float:
        """Right draws pass this surprise in any test with less than the false-alarm probability."""
        tests = sum(tests.tests for partition in self._partitions.values() for tests in partition.tests)
        return math.log(tests / self.context.false_alarm)

    @property
    def margin(self) -> float:
        """The greatest surprise, over its limit: above 1, the draws fail."""
        return max(float(partition.surprise.max()) for partition in self._partitions.values()) / self._limit

    def failing_times(self) -> dict[float, bool]:
        """A set of draws that fails marks its times, unless a narrower one has already marked some of them."""
        time, marked = self._all["time"], np.zeros(len(self.times), bool)
        marked[time[~self._all["good"]]] = True
        for partition in self._partitions.values() if not marked.any() else ():
            explained = np.bincount(partition.labels, marked[time]) > 0
            marked[time[((partition.surprise > self._limit) & ~explained)[partition.labels]]] = True
        return {float(self.times[i]): bool(marked[i]) for i in np.unique(time)}

    @cached_property
    def only_letters(self) -> list[int]:
        """The few letters that fail, if all the others pass."""
        start, good = self._all["start"], self._all["good"]
        failing = ~good
        for partition in (self._partitions["start"], self._partitions["start and times"]) if good.all() else ():
            failing |= (partition.surprise > self._limit)[partition.labels]
        letters = np.unique(start[failing])
        others = ~np.isin(start, letters)
        if self.points is not None or not 0 < len(letters) <= min(8, len(np.unique(start)) // 2):
            return []
        clean = all(partition.surprise.max() <= self._limit for partition in self._tested(others).values())
        return letters.tolist() if clean else []

    def worst_cases(self) -> list[tuple[int, Diffusion]]:
        """A start and its law at each time that clearly fails, or else at the three times that come nearest to it."""
        start, time = self._all["start"], self._all["time"]
        among = np.isin(start, self.only_letters) if self.only_letters else np.ones(len(start), bool)
        surprise = self._tested(among)["time"].surprise
        marked = np.isin(self.times, [tau for tau, fails in self.failing_times().items() if fails])[: len(surprise)]
        clear = np.flatnonzero(marked & (surprise > max(self._limit / 3, surprise.max() / 20)))
        oddness = np.max([np.maximum(ranks[0] - 0.5, 0.5 - ranks[1]) for ranks in self._ranks], axis=0)
        cases = []
        for i in clear if clear.size else np.intersect1d(np.argsort(-surprise)[:3], time[among]):
            members = among & (time == i)
            odd = np.bincount(start[members], oddness[members] > 0.45) / (np.bincount(start[members]) + 1)
            chosen = int(odd.argmax()) if odd.any() else int(start[members][0])
            x0 = np.eye(1, len(self.pi), chosen)[0] if self.points is None else self.points[chosen]
            cases.append((chosen, Diffusion(self.psi, self.pi.tolist(), x0.tolist(), float(self.times[i]))))
        return cases

    def outcome(self, call: str, variant: str) -> Outcome:
        good, failing = self._all["good"], self.failing_times()
        where = failing_ranges("τ", failing)
        if any(failing.values()) and self.only_letters:
            where += f", only from letter {', '.join(map(str, self.only_letters))}"
        if good.all():
            outcome = self._measured(where)
        else:
            outcome = off_simplex(int((~good).sum()), len(good), self.context.false_alarm, f": it {where}")
            outcome.cause = self.cause_of_bad_rows
        for tau, fails in failing.items():
            status: Status = "fail" if fails else "inconclusive" if outcome.inconclusive else "pass"
            outcome.probes.append(Probe(call=call, variant=variant, tau=tau, status=status))
        outcome.not_covered = times_left_out("τ", list(failing))
        if self.points is None and (missed := len(self.pi) - len(np.unique(self._all["start"]))):
            outcome.not_covered.append(f"{missed:,} of the {len(self.pi):,} letters as starts: more draws reach more")
        return outcome

    def _measured(self, where: str) -> Outcome:
        passed, alarm, draws = self.margin <= 1, 2 * math.exp(-self._limit), len(self._all["good"])
        shown = self._partitions["all"] if passed else max(self._partitions.values(), key=lambda p: p.surprise.max())
        worst = shown.surprise.argmax()
        # A draw that rounding leaves on both sides of a level counts against no law.
        unsure = max(
            float(np.mean((self._ranks[0][0] < level) & (level < self._ranks[0][1]))) for level in LEVELS[6:-6:2]
        )

        def caught(name: str) -> float:
            sizes = self._partitions[name].tests[0].sizes
            return bounds.detectable(int(sizes[sizes > 0].min()), alarm) + self.tolerance + unsure

        blind = caught("all") - self.tolerance - unsure >= bounds.UNDERPOWERED or caught("all") >= 1
        scopes = {"all": "at all times", "time": "at one time", "start": "from one start"}
        in_sight = [f"{caught(name):.2g} {scope}" for name, scope in scopes.items() if caught(name) < 1]
        if not passed:
            summary = f"it {where}; CDFs differ by {shown.gaps[worst]:.2g}"
        elif blind:
            summary = f"even a large error could hide in {draws:,} draws"
        else:
            summary = f"it {where}; CDFs are within {shown.gaps[worst]:.2g} of the truth"
        return Outcome(
            passed=passed,
            inconclusive=passed and blind,
            summary=summary,
            error=float(shown.gaps[worst]),
            unit=CDF_GAP,
            tolerance=self.tolerance,
            noise=float(bounds.hoeffding(shown.tests[0].sizes[worst], 1, alarm)),
            smallest_fault=math.inf if blind else caught("all"),
            would_catch="" if blind else f"a CDF gap of {', or '.join(in_sight)}",
            tests=[f"Chernoff's bound on the draws' true ranks at {len(LEVELS)} levels, by time, by start and by both"],
            draws=draws,
        )


@dataclass(frozen=True)
class _Partition:
    labels: np.ndarray
    tests: list[SetTests]
    """One for each value that is tested of a draw."""

    @property
    def surprise(self) -> np.ndarray:
        return np.max([tests.surprise for tests in self.tests], axis=0)

    @property
    def gaps(self) -> np.ndarray:
        return np.max([tests.gaps for tests in self.tests], axis=0)


def _cells(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
    """Each pair of labels that occurs, and the draws that have it."""
    order = np.lexsort((second, first))
    for members in np.split(order, np.flatnonzero(np.diff(first[order]) | np.diff(second[order])) + 1):
        yield (int(first[members[0]]), int(second[members[0]])), members
