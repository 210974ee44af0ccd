"""Noisy states. Letters are held to their exact law, and vectors are paired with true draws for McNemar's test.

If the subject is right, the two draws of a position are exchangeable. So where just one of them falls under a
threshold, it is the subject's half of the time, and that needs no formula for any process's distribution.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from wfverify.checks import bounds
from wfverify.checks.calls.letters import MOST_GROUPS, SCOPES, LetterTally, group_of, scope_labels, spelled
from wfverify.checks.calls.setting import MOST_NUMBERS, Setting
from wfverify.checks.diagnosis.mistakes import Inputs
from wfverify.checks.diagnosis.search import Change, Evidence, best_mistakes, fit, speedup_by_bisection, unchanged
from wfverify.checks.measurements import Counts, Measurement, Tests, per_entry
from wfverify.checks.statistics.independence import MOST_FEATURES
from wfverify.checks.sweep import NUMBERS_A_CALL, Batch
from wfverify.report import sentences
from wfverify.results import CDF_GAP, Outcome
from wfverify.subjects.arrays import rounded
from wfverify.truth.mutation import LetterLaw

DRAWS = 400_000
LETTERS_A_TIME, FEWEST_LETTERS = 72_000, 1_200_000
"""These show an error of 0.02 in a probability at one time, and of 0.005 at all times."""
_QUANTILES = (0, 0.002, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.998, 1)
_MOST_NUMBERS_OF_ALL_LETTERS = 2**23
_DIAGNOSIS_LEVEL, _FIT_LEVEL = 1e-8, 2.5e-4


def judge_noise(setting: Setting) -> Outcome:
    law, letters = setting.law, isinstance(setting.law, LetterLaw)
    tally, draws = (LetterTally if letters else _Tally)(setting), min(DRAWS, MOST_NUMBERS // setting.width)
    if letters:
        draws = max(LETTERS_A_TIME * len(setting.times), FEWEST_LETTERS) // (1 if setting.thorough else 6)
    sweep = setting.sweep(partial(_tokens, setting.context.rng, law.letters), draws)
    dependence = sweep.run(partial(_draw, setting), tally, setting.context.rng)
    measured: Sequence[Measurement] = tally.measurements()
    gaps = sweep.not_covered
    if law.letters > MOST_GROUPS:
        gaps.append("a slight fault of one letter alone, but for the first and the last")
        affordable = law.letters * math.prod(law.shape) <= _MOST_NUMBERS_OF_ALL_LETTERS
        if setting.thorough and not setting.draws and affordable:
            dependence.append(_spared_letters(setting))
    outcome = setting.judge(*measured, *dependence, draws=sweep.total, not_covered=gaps)
    if outcome.status == "fail" and outcome.unit == CDF_GAP:
        by_letter = [each.tested(_DIAGNOSIS_LEVEL).failed.any(axis=(0, 2, 3)) for each in measured[2:4]]
        failed = np.any(by_letter, axis=0)
        starts = np.flatnonzero(failed[group_of(np.arange(law.letters), law.letters)]).tolist()
        if 0 < len(starts) <= min(law.letters // 3, 4):
            outcome.summary = sentences.joined(outcome.summary, sentences.only_from(starts))
        if setting.explains:
            evidence = tally.evidence(measured[1].tested(_DIAGNOSIS_LEVEL).worst[0])
            # If right code fits the draws that were kept, they are too few to choose a cause by.
            outcome.cause = best_mistakes(evidence) if evidence.misfit(unchanged) == math.inf else ""
    return outcome


def _tokens(rng: np.random.Generator, letters: int, time: np.ndarray, length: int, _: int = 0) -> np.ndarray:
    """Of many letters the first and the last come more often, since off-by-one faults fall on them."""
    tokens = rng.integers(letters, size=len(time) * length)
    if letters > MOST_GROUPS:
        tokens[: len(tokens) // 8] = rng.choice([0, letters - 1], len(tokens) // 8)
    return rng.permutation(tokens).reshape(-1, length)


def _draw(setting: Setting, batch: Batch, seed: int) -> np.ndarray:
    arguments = {"tokens": batch.start, "tau": setting.exact_times[batch.time, None]}
    shape, dtype = (*batch.start.shape, *setting.law.shape), setting.caller.dtype_keyword()
    return setting.require_states(setting.call(arguments, shape, rng=seed, **dtype), arguments["tau"][:, 0])


@dataclass(frozen=True)
class _Paired(Measurement):
    """Of `pairs` pairs of draws, how many of the subject's lay under a threshold, how many true ones, and both."""

    own: np.ndarray
    true: np.ndarray
    both: np.ndarray
    pairs: np.ndarray

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        discordant = Counts(self.own - self.both, self.own + self.true - 2 * self.both, 0.5, name="")
        # The difference of a pair's two indicators lies from −1 to 1.
        noise = bounds.hoeffding(self.pairs, 2, per_entry(significance, self.own))
        own, true = (count / np.maximum(self.pairs, 1) for count in (self.own, self.true))
        detectable = noise + bounds.hoeffding(self.pairs, 2, bounds.MISS)
        return own, true, discordant.tested(significance).excess, abs(own - true), noise, detectable

    def describe(self, tests: Tests, index: tuple[int, ...]) -> str:
        return sentences.share(self.name_of(index), tests.observed[index], tests.expected[index])


class _Tally:
    """Pairs of draws by time, group of letters and feature, and by the bin of the subject's draw and the true one's."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.law, self.times = setting, setting.law, setting.exact_times.tolist()
        self.rng = np.random.default_rng(setting.seed())
        self.edges = [self._edges(tau) for tau in self.times]
        self.names = list(self.edges[0])
        self.groups, bins = group_of(np.arange(self.law.letters), self.law.letters), len(_QUANTILES) + 2
        self.table = np.zeros((len(self.times), self.groups[-1] + 1, len(self.names), bins, bins), int)
        self.kept: list[tuple[int, Inputs]] = []
        """Some of the draws, each with its place on the grid of times, for the search for a cause."""

    def _true_draws(self, inputs: Inputs) -> np.ndarray:
        states = inputs.law.draw(self.rng, inputs.tokens, inputs.tau)
        return rounded(states, self.setting.dtype) if self.law.continuous else states

    def _edges(self, tau: float) -> dict[str, np.ndarray]:
        """Quantiles of a few true draws, after an edge just under the least of them."""
        count = np.clip(2**17 // math.prod(self.law.shape), 8, 2048)
        (tokens,) = _tokens(self.rng, self.law.letters, np.zeros(1), count)
        features = self.law.features(tokens, self._true_draws(Inputs("noise", self.law, tau, tokens=tokens)), tau)
        edges = {name: np.quantile(values, _QUANTILES, method="nearest") for name, values in features.items()}
        return {name: np.r_[np.nextafter(float(own[0]), -np.inf), own] for name, own in edges.items()}

    def evidence(self, worst: int) -> Evidence:
        return _Draws(self, worst)

    def add(self, batch: Batch, states: np.ndarray) -> np.ndarray:
        keeps = not batch.short and sum(inputs.states.size for _, inputs in self.kept) < NUMBERS_A_CALL
        features = np.empty((min(len(self.names), MOST_FEATURES), *batch.start.shape))
        for time in np.unique(batch.time).tolist():
            rows, tau, first_tau = batch.time == time, self.times[time], self.times[batch.time[0]]
            tokens, own = batch.start[rows].ravel(), states[rows].reshape(-1, *self.law.shape)
            found = list(self.law.features(tokens, own, tau).values())
            features[:, rows] = np.reshape(found[:MOST_FEATURES], (len(features), -1, batch.start.shape[1]))
            inputs = Inputs("noise", self.law, tau, first_tau=first_tau, tokens=tokens, states=own)
            if not batch.short:
                self.count(time, found, inputs)
            if keeps:
                self.kept.append((time, inputs))
        return features

    def count(self, time: int, own_features: list[np.ndarray], inputs: Inputs) -> None:
        """Pairs each of the subject's draws with a true one from these inputs."""
        true_features = self.law.features(inputs.tokens, self._true_draws(inputs), self.times[time]).values()
        bins, first_cells = self.table.shape[-1], self.groups[inputs.tokens] * len(self.names)
        features = zip(self.edges[time].values(), own_features, true_features, strict=True)
        for index, (edges, *pair) in enumerate(features):
            own, true = ((values > edges[:, None]).sum(axis=0, dtype=np.int16) for values in pair)
            np.add.at(self.table[time].reshape(-1), ((first_cells + index) * bins + own) * bins + true, 1)

    def measurements(self) -> list[_Paired]:
        """One for each of `SCOPES`. The entries are (time, group of letters, feature, threshold)."""
        found = []
        for scope, pooled in SCOPES.items():
            under = self.table.sum(axis=pooled, keepdims=True).cumsum(axis=3).cumsum(axis=4)
            both = under.diagonal(axis1=3, axis2=4)[..., :-1]
            paired = _Paired(
                *(under[..., :-1, -1], under[..., -1, :-1], both, under[..., -1, -1:]),
                name=partial(self._name, pooled),
                **scope_labels(scope, np.array(self.times)),
                method=f"exact McNemar tests against true draws, of {len(self.names)} features by time and by letter",
            )
            found.append(paired)
        return found

    def _name(self, pooled: tuple[int, ...], time: int, group: int, feature: int, edge: int) -> str:
        start = "" if 1 in pooled else f" from letter {spelled(group, self.groups)}"
        name, edges = self.names[feature], self.edges[time][self.names[feature]]
        limit = f"its true {_QUANTILES[max(edge - 1, 0)]:g} quantile" if 0 in pooled else f"{edges[max(edge, 1)]:.6g}"
        return f"draws{start} had {name} {'≤' if edge else '<'} {limit}"


def _spared_letters(setting: Setting) -> Counts:
    """A sequential sign test of every letter: it stays a suspect while it moves less far than a true draw."""
    law, rng, last = setting.law, setting.context.rng, len(setting.times) - 1
    tau, size = float(setting.exact_times[last]), max(NUMBERS_A_CALL // setting.width, 256)

    def lags(letters: np.ndarray) -> np.ndarray:
        tokens = np.resize(letters, (2, min(size, law.letters) // 2 + 1))
        own = _draw(setting, Batch(np.full(2, last), tokens), setting.seed())
        both = own.reshape(-1, *law.shape)[: len(letters)], law.draw(rng, letters, tau)
        return np.less(*(next(iter(law.features(letters, states, tau).values())) for states in both))

    # A right letter lags k times running with probability 2^−k at most, which this many rounds make significant.
    rounds = math.ceil(math.log2(100 * law.letters / setting.context.false_alarm))
    suspects, streaks = np.arange(law.letters), np.zeros(law.letters, int)
    while suspects.size and streaks[suspects[0]] < rounds:
        parts = np.array_split(suspects, math.ceil(len(suspects) / size))
        suspects = np.concatenate([part[lags(part)] for part in parts])
        streaks[suspects] += 1
    name = "draws from letter {} moved less than a true draw beside them".format
    method = "every letter beside true draws, for one that is left as it was"
    return Counts(streaks, streaks, 0, 0.5, name=name, weight=0.1, tau=tau, precedence=-1, method=method)


class _Draws(Evidence):
    """A mistake fits if true draws made with it cannot be told from the subject's."""

    def __init__(self, tally: _Tally, worst: int) -> None:
        self.tally, self.several_times = tally, len(tally.times) > 1
        self.kept = sorted(tally.kept, key=lambda kept: kept[0] != worst)
        self.at_worst = [inputs for time, inputs in self.kept if time == self.kept[0][0]]
        self.worst = self.at_worst[0]

    def misfit(self, change: Change) -> float:
        self.tally.table[...] = 0
        for done, (time, inputs) in enumerate(self.kept, 1):
            own = inputs.law.features(inputs.tokens, inputs.states, inputs.tau)
            self.tally.count(time, list(own.values()), change(inputs))
            if done == len(self.at_worst) and not fit(self.tally.measurements()[:1], _FIT_LEVEL):
                return math.inf  # Most mistakes already miss the worst time.
        return 1 if fit(self.tally.measurements(), _FIT_LEVEL) else math.inf

    def speedup(self) -> float:
        """By bisection for the time at which true draws have the same mean of the first feature."""
        law, tau = self.worst.law, self.worst.tau
        tokens = np.concatenate([one.tokens for one in self.at_worst])

        def mean(drawn: np.ndarray) -> float:
            return float(next(iter(law.features(tokens, drawn, tau).values())).mean())

        seen = mean(np.concatenate([one.states for one in self.at_worst]))
        return speedup_by_bisection(lambda time: mean(law.draw(np.random.default_rng(0), tokens, time)) < seen, tau, 14)
