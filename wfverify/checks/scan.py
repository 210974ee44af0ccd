"""Draws on the simplex from many starts over a dense grid of times, tested by time, by start and by both.

Each start and time has few draws, but their ranks pool, so a fault is seen whether it is wide and slight or narrow and
large.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from wfverify.checks.context import Chunk, Context
from wfverify.checks.diagnosis import symptoms
from wfverify.checks.diagnosis.draws import Suspect
from wfverify.checks.judge import Track, judge
from wfverify.checks.measurements import Counts
from wfverify.checks.statistics.measure import off_simplex, on_simplex
from wfverify.checks.statistics.ranks import LEVELS, bins_of, ranks_of_shares, ranks_under, under_levels
from wfverify.checks.sweep import Batch, Draw, Sweep, motion
from wfverify.report import sentences
from wfverify.results import CDF_GAP, Outcome
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Diffusion, Group, lumped

MOST_DRAWS = 2**21
"""A scan keeps about 150 bytes for each draw."""
LETTER_RATIO, POINT_RATIO = 1.15, 1.3
"""Of neighbouring times. The truth from an interior point costs more than that from a letter."""
# Letters share one law if 1 − π differs between them by less than this share.
_CLASS_WIDTH = 0.1
_ALL, _ONE_TIME, _ONE_START = "at all times", "at one time", "from one start"
_DIAGNOSIS_LEVEL = 1e-8


def spread_points(letters: int, times: int, rng: np.random.Generator, grain: int = 2**24) -> np.ndarray:
    """In turn: interior, near the boundary, on a face, and near or at a vertex. Each is a multiple of 1/grain."""
    count = max(times, 16)
    gammas = rng.standard_gamma(np.resize([1, 0.15, 1, 1], count)[:, None], (count, letters)) + 1e-300
    kept = np.arange(count), rng.integers(letters, size=count)
    gammas[2::4] *= rng.random(gammas[2::4].shape) < 0.6
    gammas[3::4] *= 10 ** rng.uniform(-9, -1, (len(gammas[3::4]), 1)) / letters
    gammas[kept] += np.resize([0, 0, 0.1, 1], count)
    return rng.multinomial(grain, gammas / gammas.sum(axis=1, keepdims=True)) / grain


class Scan:
    """The tally of a sweep on the simplex. A start is a letter, or with `points` a row of those."""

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
        # Every start once. The letters most likely to be treated apart come first.
        special = [0, len(pi) - 1, int(np.argmax(pi)), int(np.argmin(pi))]
        letters = list(dict.fromkeys([*special, *context.rng.permutation(len(pi)).tolist()]))
        self.order = np.array(letters) if points is None else np.arange(len(points))
        self._why_invalid, self._validity = "", np.zeros((2, len(times)), int)  # Invalid and valid draws, by time.
        self._parts: list[dict[str, np.ndarray]] = []
        self._groups: dict[tuple[int, int], list[Group]] = {}

    def mixed_starts(self, time: np.ndarray, length: int, done: int) -> np.ndarray:
        """Letters take turns. Each time has only a few points, since each pair needs a truth of its own."""
        rng, shape = self.context.rng, (len(time), length)
        if self.points is None:
            return rng.permutation(self.order[(done + np.arange(len(time) * length)) % len(self.order)]).reshape(shape)
        each = max(len(self.points) // len(self.times), 2)
        return (time[:, None] * (each - 1) + rng.integers(each, size=shape)) % len(self.points)

    def x0(self, start: np.ndarray) -> np.ndarray:
        return (start[..., None] == np.arange(len(self.pi))) * 1.0 if self.points is None else self.points[start]

    def add(self, batch: Batch, states: np.ndarray) -> np.ndarray:
        start, time = batch.start.ravel(), batch.time.repeat(batch.start.shape[1])
        with np.errstate(invalid="ignore", over="ignore"):
            x = states.reshape(len(start), -1).astype(np.float64)
            valid, features = on_simplex(x.T, self.precision), motion(states, self.x0(batch.start))
        np.add.at(self._validity, (valid.astype(int), time), 1)
        if not valid.all():
            self._why_invalid = self._why_invalid or symptoms.why_off_simplex(x, self.precision)
            x[~valid] = 0
        if not batch.short:
            part = self._from_letters(start, x) if self.points is None else self._from_points(start, time, x)
            self._parts.append(part | {"start": start, "time": time, "valid": valid})
        return features

    def _from_letters(self, start: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
        """The mass that has left the start, and how it is shared: by one other letter, or by all up to that one."""
        rows, letters, rng = np.arange(len(x)), len(self.pi), self.context.rng
        x[rows, start] = 0
        other = (start + rng.integers(1, letters, size=len(x))) % letters
        lowest = np.where(rng.random(len(x)) < 0.5, other, 0)
        inside = (np.arange(letters) >= lowest[:, None]) & (np.arange(letters) <= other[:, None])
        outside = ~inside
        inside[rows, start] = outside[rows, start] = False
        part, rest = (np.einsum("ni,ni->n", x, chosen) for chosen in (inside, outside))
        a, b = (self.psi * np.einsum("i,ni->n", self.pi, chosen) for chosen in (inside, outside))
        return {"first": part + rest, "other": other, "part": part, "rest": rest, "a": a, "b": b}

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
    def _ranks(self) -> dict[str, np.ndarray]:
        """For each value that is tested of a draw."""
        if self.points is not None:
            names = "the frequency of a letter of the start", "the frequency of some other letters"
            return dict(zip(names, self._ranks_from_points(self.points), strict=True))
        ranks, draws, letters = (
            {"the mass outside the start letter": self._ranks_from_letters()},
            self._all,
            len(self.pi),
        )
        # Given its total, the mass that has left is shared as in the stationary law, at every time.
        if letters > 2 and not self.tolerance:
            alphas = np.array([draws["a"], draws["b"]])
            shares = ranks_of_shares(draws["part"], draws["rest"], alphas, self.precision, letters)
            ranks["some letters' share of the mass that left the start"] = shares
        return ranks

    def _ranks_from_letters(self) -> np.ndarray:
        """Moving a Beta share of the rest to the start gives a draw the law of a commoner letter, so few laws serve."""
        start, left, rng = self._all["start"], self._all["first"], self.context.rng
        classes = np.unique(np.log1p(-self.pi.clip(max=1 - 1e-15)) // _CLASS_WIDTH, return_inverse=True)[1]
        tops = np.array([self.pi[classes == kind].max() for kind in range(classes.max() + 1)])
        rounding, top = self.precision.of_sum(left, len(self.pi)), tops[classes[start]]
        kept, moved = np.ones(len(left)), self.psi * (top - self.pi[start])
        kept[moved > 0] = rng.beta(self.psi * (1 - top[moved > 0]), moved[moved > 0])
        ranks = np.empty((2, len(left)))
        for (kind, time), members in _cells(classes[start], self._all["time"]):
            law = Diffusion(self.psi, (1 - tops[kind], tops[kind]), (0.0, 1.0), float(self.times[time]))
            ranks[:, members] = ranks_under(law, left[members] * kept[members], rounding[members], rng)
        return ranks

    def _ranks_from_points(self, points: np.ndarray) -> np.ndarray:
        ranks = np.empty((2, 2, len(self._all["start"])))
        for (start, time), members in _cells(self._all["start"], self._all["time"]):
            for i, (name, group) in enumerate(zip(("first", "second"), self._groups[start, time], strict=True)):
                law = Diffusion(self.psi, lumped(self.pi, group), lumped(points[start], group), float(self.times[time]))
                values = self._all[name][members]
                rounding = self.precision.of_sum(values, len(group))
                ranks[i][:, members] = ranks_under(law, values, rounding, self.context.rng)
        return ranks

    def _counts(self, among: np.ndarray) -> dict[str, tuple[Counts, np.ndarray]]:
        """For each way of pooling these draws: their ranks under each level, and each draw's set.

        The entries of the counts are (tested value, set, level), and every entry has the same weight.
        """
        start, time = self._all["start"][among], self._all["time"][among]
        eighth = time // max(len(self.times) // 8, 1)
        poolings = {_ALL: np.zeros_like(time), _ONE_TIME: time, _ONE_START: start}
        poolings |= {"4 times": time // 4, "16 times": time // 16, "start and times": start * len(self.times) + eighth}
        if "other" in self._all:
            poolings["other letter"] = self._all["other"][among]
        names, bins = list(self._ranks), [bins_of(ranks[:, among]) for ranks in self._ranks.values()]
        # A draw that rounding leaves on both sides of a level counts against no law.
        undecided = max(np.sum((bins[0][0] <= i) & (i < bins[0][1])) for i in range(6, len(LEVELS) - 6, 2))

        def name(value: int, _: int, level: int) -> str:
            return f"draws had {names[value]} under its true {LEVELS[level]:.7g} quantile"

        found = {}
        for pooling, labels in poolings.items():
            sizes = np.bincount(labels)
            sets, sizes = (np.cumsum(sizes > 0) - 1)[labels], sizes[sizes > 0]
            first, last = np.full(len(sizes), len(self.times)), np.zeros(len(sizes), int)
            np.minimum.at(first, sets, time)
            np.maximum.at(last, sets, time)
            under = np.array([under_levels(ends, sets, sizes) for ends in bins])
            counts = Counts(
                under,
                sizes[:, None],
                LEVELS,
                name=name,
                unit=CDF_GAP if pooling in (_ALL, _ONE_TIME, _ONE_START) else "",
                scope=pooling,
                tolerance=self.tolerance,
                rounding=undecided / max(len(time), 1),
                weight=under.size,
                tau=self.times[first, None],
                until=self.times[last, None],
                precedence=int(pooling == _ONE_TIME),
                method="exact binomial tests of the draws' true ranks, by time, by start and by both",
            )
            found[pooling] = counts, sets
        return found

    def outcome(self, sweep: Sweep, draw: Draw, track: Track) -> Outcome:
        """Runs the sweep, and judges it."""
        dependence = sweep.run(draw, self, self.context.rng, "one lineage count")
        valid = self._all["valid"]
        law = [counts for counts, _ in self._counts(valid).values()] if valid.any() else []
        total = sum(counts.weight for counts in law)
        law = [replace(counts, weight=counts.weight / total) for counts in law]
        bad, tried = self._validity[0], self._validity.sum(axis=0)
        times = self.times[np.flatnonzero(tried)]
        invalid = off_simplex(bad[tried > 0], tried[tried > 0], tau=times, cause=self._why_invalid)
        gaps = [sentences.untested_times("τ", times.tolist()), *sweep.not_covered]
        if self.points is None and (missed := len(self.pi) - len(np.unique(self._all["start"]))):
            gaps.append(f"{missed:,} of the {len(self.pi):,} letters as starts: more draws reach more")
        details: dict[str, Any] = {"track": track, "draws": sweep.total, "not_covered": gaps}
        outcome = judge(*law, invalid, *dependence, significance=self.context.false_alarm, **details)
        if outcome.status == "fail" and self.only_letters:
            outcome.summary = sentences.joined(outcome.summary, sentences.only_from(self.only_letters))
        return outcome

    @cached_property
    def only_letters(self) -> list[int]:
        """The few letters that fail, if all the others pass."""
        start, valid = self._all["start"], self._all["valid"]
        failing = ~valid
        for pooling, (counts, sets) in self._counts(valid).items() if valid.all() else ():
            if pooling in (_ONE_START, "start and times"):
                failing |= counts.tested(_DIAGNOSIS_LEVEL).excess.max(axis=(0, 2))[sets] > 1
        letters = np.unique(start[failing])
        if self.points is not None or not 0 < len(letters) <= min(8, len(np.unique(start)) // 2):
            return []
        others = self._counts(~np.isin(start, letters)).values()
        return [] if any(counts.tested(_DIAGNOSIS_LEVEL).failed.any() for counts, _ in others) else letters.tolist()

    def suspects(self, outcome: Outcome, draw: Draw, draws: int, length: int) -> list[Suspect]:
        """A start at each time that clearly fails, or else at the three times that come nearest to it.

        Each is drawn afresh, in rows of this length.
        """
        if outcome.status != "fail" or outcome.unit != CDF_GAP:
            return []
        start, time = self._all["start"], self._all["time"]
        among = np.isin(start, self.only_letters) if self.only_letters else np.ones(len(start), bool)
        tried, excess = np.unique(time[among]), self._counts(among)[_ONE_TIME][0].tested(_DIAGNOSIS_LEVEL).excess
        excess = excess.max(axis=(0, 2))
        marked = np.isin(self.times[tried], [probe.tau for probe in outcome.probes if probe.status == "fail"])
        clear = tried[marked & (excess > max(0.6, excess.max() / 4.5))]
        extreme = np.max([np.maximum(ranks[0] - 0.5, 0.5 - ranks[1]) for ranks in self._ranks.values()], axis=0) > 0.45
        suspects = []
        for i in clear if clear.size else tried[np.argsort(-excess)[:3]]:
            # The start that has the most ranks in the tails.
            members = among & (time == i)
            shares = np.bincount(start[members], extreme[members]) / (np.bincount(start[members]) + 1)
            chosen = int(shares.argmax() if shares.any() else start[members][0])
            law = Diffusion(self.psi, self.pi.tolist(), self.x0(np.array(chosen)).tolist(), float(self.times[i]))
            suspects.append(Suspect(law, partial(one_case, draw, chosen, i, length), draws, self.precision))
        return suspects


def one_case(draw: Draw, start: int, time: int, length: int, chunk: Chunk) -> np.ndarray:
    """A sweep's sampler as a source of draws from one start at one time, in rows of at most this length."""
    rows, length = -(-chunk.size // length), min(length, chunk.size)
    states = draw(Batch(np.full(rows, time), np.full((rows, length), start)), chunk.seed)
    return states.reshape(rows * length, -1)[: chunk.size]


def _cells(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
    """Each pair of labels that occurs, and the draws that have it."""
    labels = first * (second.max() + 1) + second
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        yield (int(first[members[0]]), int(second[members[0]])), members
