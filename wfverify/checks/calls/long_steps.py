"""Long reverse steps, the first from the prior and the last to 0, with extreme logits.

Every step must end in a valid state. One that fits the exact bridge is called exact, and any other is of the first
order, which is a failure only for a subject that promises exact steps. Under masking, the letter that replaces a mask
has the posterior's law in a step of any kind and length, so that is always tested.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from wfverify.checks.calls.contract import with_extremes
from wfverify.checks.calls.setting import Setting
from wfverify.checks.calls.steps import JumpCase
from wfverify.checks.diagnosis.search import Change, Evidence, best_mistakes
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Counts, Measurement, Signs, Violations
from wfverify.checks.statistics.categorical import uniformity
from wfverify.checks.sweep import NUMBERS_A_CALL
from wfverify.results import Outcome
from wfverify.subjects.arrays import at_least_single, rounded
from wfverify.truth.mutation import LetterLaw, ParentIndependent

_LETTER_DRAWS, _OTHER_DRAWS, _NUMBERS = 200_000, 12_000, 4 * 10**7
_MOST_STARTS = 8
_ROUNDING, _FIT_LEVEL = 2e-4, 1e-4
EXACT, FIRST_ORDER = "its long steps fit the exact bridge", "its steps are of the first order: long ones are not exact"


def judge_long_steps(setting: Setting) -> Outcome:
    """The summary of a pass says which kind of step it is, or is empty if too few draws were made to tell."""
    if not (steps := list(_steps(setting))):
        return Outcome(passed=False, inconclusive=True, summary="")
    letters = isinstance(setting.law, LetterLaw)
    draws = min(setting.draws or math.inf, _LETTER_DRAWS if letters else _OTHER_DRAWS, _NUMBERS // setting.width)
    length = 2 * math.ceil(draws / (2 * len(steps)) / (1 if setting.thorough else 4))
    required, bridge = _Jumps(setting, steps, length).measurements() if letters else _marginals(setting, steps, length)
    held, significance = required + (bridge if setting.promises.exact_steps else []), setting.context.false_alarm
    # With nothing else to hold them to, the steps have passed by ending in valid states.
    outcome = judge(*held, significance=significance) if held else Outcome(passed=True, summary="", level_proven=True)
    outcome.draws, outcome.not_covered = length * len(steps), [] if 0 in dict(steps).values() else ["the step to τ = 0"]
    if outcome.status != "fail":
        fit = judge(*bridge, significance=significance)
        outcome.summary = {"pass": EXACT, "fail": FIRST_ORDER, "inconclusive": ""}[fit.status]
        outcome.cause = fit.cause  # It explains short steps, if they have failed.
    return outcome


def is_masking(law: Any) -> bool:
    chain = law.chain if isinstance(law, LetterLaw) else None
    return isinstance(chain, ParentIndependent) and not chain.arrivals[: law.letters].any()


def _steps(setting: Setting) -> Iterator[tuple[float, float]]:
    """From the last time and some others: to half the time, to an early time, and to 0."""
    times, dtype = setting.exact_times[::-1].tolist(), at_least_single(setting.dtype)
    # Half of the starts are the latest times, where most steps of a sampler begin.
    early = np.linspace(_MOST_STARTS // 2, len(times) - 1, _MOST_STARTS // 2)
    for place in sorted({*range(_MOST_STARTS // 2), *early.astype(int)} & {*range(len(times))}):
        tau = times[place]
        ends = {setting.promises.earlier(tau, max(wanted, times[-1] / 2)) for wanted in (tau / 2, min(tau, 2) / 8)}
        ends.add(setting.promises.earlier(tau, 0))
        yield from ((tau, float(rounded(earlier, dtype))) for earlier in sorted(filter(None, ends)))
        if 0 in ends:
            yield tau, 0.0


def _step(setting: Setting, logits: Callable, states: np.ndarray, steps: list[tuple[float, float]]) -> np.ndarray:
    """One row for each step, in calls of a bounded size. `logits` gives those of some rows and positions."""
    tau, earlier = np.transpose(steps)[..., None]
    size, parts = max(NUMBERS_A_CALL // (len(steps) * setting.width), 1), []
    for first in range(0, states.shape[1], size):
        own = states[:, first : first + size]
        arguments = {"logits": logits(first + np.arange(own.shape[1])), "state": own, "tau": tau, "earlier": earlier}
        parts.append(setting.call(arguments, own.shape, rng=setting.seed()))
    return setting.require_states(np.concatenate(parts, axis=1), tau[:, 0])


def _named(steps: list[tuple[float, float]]) -> list[str]:
    return [f"from τ = {tau:.3g} to {earlier:.3g}" for tau, earlier in steps]


def _marginals(
    setting: Setting, steps: list[tuple[float, float]], length: int
) -> tuple[list[Measurement], list[Measurement]]:
    """Told the start letter, the bridge takes true draws at one time to true draws at the other: sign tests of that."""
    law, rng = setting.law, setting.context.rng
    tokens = rng.integers(law.letters, size=(len(steps), length))

    def true_draws(row: int, tau: float) -> np.ndarray:
        states = law.draw(rng, tokens[row], tau)
        return rounded(states, at_least_single(setting.dtype)) if law.continuous else states

    def logits(positions: np.ndarray) -> np.ndarray:
        sure = np.where(tokens[:, positions, None] == np.arange(law.letters), 0.0, -200)
        return with_extremes(sure, tokens[:, positions], positions, rng)

    states = _step(setting, logits, np.stack([true_draws(row, tau) for row, (tau, _) in enumerate(steps)]), steps)
    signs, inner = [], [row for row, (_, earlier) in enumerate(steps) if earlier]
    for row in inner:
        draws = states[row].astype(float), *(true_draws(row, steps[row][1]) for _ in range(2))
        own, true, third = (np.array(list(law.features(tokens[row], one, steps[row][1]).values())) for one in draws)
        gaps = np.concatenate([own - true, abs(own - third) - abs(true - third)])
        # A gap that rounding could have made is a tie.
        gaps *= abs(gaps) > 1e-5 * np.tile(abs(own) + abs(true), (2, 1))
        signs.append([(gaps > 0).sum(axis=1), (gaps != 0).sum(axis=1)])
    names = [f"the mean sign of its draws less the exact bridge's, {_named(steps)[row]}," for row in inner]
    counts = np.swapaxes(signs, 0, 1) if inner else (0, 0)
    return [], [Signs(*counts, name=names, method="sign tests of long steps against the exact bridge")]


class _Jumps(Evidence):
    """Long steps of one letter. Each row has two cases in turn, whose draws are kept."""

    def __init__(self, setting: Setting, steps: list[tuple[float, float]], length: int) -> None:
        law, rng = setting.law, np.random.default_rng(0)
        self.law, self.rng, self.steps = law, setting.context.rng, [step for step in steps for _ in range(2)]
        self.cases = [
            JumpCase(law, tau, setting.dtype, rng, index, setting.span[1], extreme=True)
            for index, (tau, _) in enumerate(self.steps)
        ]
        which = 2 * np.arange(len(steps))[:, None] + np.arange(length) % 2
        logits, states = (np.array([getattr(case, name) for case in self.cases]) for name in ("logits", "state"))
        after = _step(setting, lambda positions: logits[which[:, positions]], states[which], steps).astype(int)
        self.drawn = [after[index // 2, index % 2 :: 2] for index in range(len(self.cases))]
        self.jumps = [drawn[drawn != case.state] for drawn, case in zip(self.drawn, self.cases, strict=True)]
        self.worst = self.cases[0].inputs

    def _laws(self, change: Change = lambda inputs: inputs) -> Iterator[tuple[float, np.ndarray]]:
        """For each case, the probability that the exact bridge leaves its state, and the law of where it then ends."""
        for case, (tau, earlier) in zip(self.cases, self.steps, strict=True):
            posterior = softmax(change(replace(case.inputs, last_step=not earlier)).logits + case.evidence, axis=1)
            law = self.law.step_back(posterior, case.state[None], tau, earlier)[0]
            law[case.state] = 0
            yield min(law.sum(), 1), law / max(law.sum(), 1e-300)

    def _ranks(self, laws: list[np.ndarray]) -> list[Measurement]:
        """The randomised ranks of the jumps, with the likeliest state first and with state 0 first."""
        groups: dict[str, list[np.ndarray]] = {}
        for law, jumps, (tau, _) in zip(laws, self.jumps, self.steps, strict=True):
            for name, order in (("probability", np.argsort(-law)), ("number", np.arange(len(law)))):
                up_to = np.empty(len(law))
                up_to[order] = law[order].cumsum()
                ranks = up_to[jumps] - self.rng.random(len(jumps)) * law[jumps]
                for group in ("", f" at τ = {tau:.3g}"):
                    groups.setdefault(f"new letters{group}, in order of {name},", []).append(ranks)
        joined = {name: np.concatenate(ranks) for name, ranks in groups.items()}
        method = "exact binomial tests of the randomised ranks of new letters, in long steps"
        return [uniformity(joined, "{} ranked under {:g}", tolerance=_ROUNDING, method=method)]

    def measurements(self) -> tuple[list[Measurement], list[Measurement]]:
        """Those that any step must pass, and those of the exact bridge."""
        leaves, laws = map(list, zip(*self._laws(), strict=True))
        names, draws = _named(self.steps), len(self.drawn[0])
        jumps = [len(each) for each in self.jumps]
        unfinished = [
            (drawn >= self.law.letters).sum() * (earlier == 0)
            for drawn, (_, earlier) in zip(self.drawn, self.steps, strict=True)
        ]
        required: list[Measurement] = [
            Violations(unfinished, draws, name=[f"positions held no letter after a step {name}" for name in names])
        ]
        bridge: list[Measurement] = [
            Counts(jumps, draws, leaves, name=[f"positions changed {name}" for name in names], tolerance=_ROUNDING)
        ]
        ranks = [replace(each, cause=lambda _: self._cause(), precedence=1) for each in self._ranks(laws)]
        if not is_masking(self.law):
            return required, bridge + ranks
        impossible = [(law[each] == 0).sum() for law, each in zip(laws, self.jumps, strict=True)]
        names = [f"positions took an impossible value {name}" for name in names]
        return [*ranks, *required, Violations(impossible, draws, name=names, cause=ranks[0].cause)], bridge

    def _deviance(self, laws: list[np.ndarray]) -> float:
        with np.errstate(divide="ignore"):
            return -2 * sum(np.log(law[jumps]).sum() for law, jumps in zip(laws, self.jumps, strict=True))

    def _cause(self) -> str:
        self.stated = self._deviance([law for _, law in self._laws()])
        return best_mistakes(self)

    def misfit(self, change: Change) -> float:
        laws = []
        for (_, law), jumps in zip(self._laws(change), self.jumps, strict=True):
            if not (law[jumps] > 0).all():
                return math.inf
            laws.append(law)
        if (deviance := self._deviance(laws)) >= self.stated or self._ranks(laws)[0].tested(_FIT_LEVEL).failed.any():
            return math.inf
        return deviance
