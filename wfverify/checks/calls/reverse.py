"""A short reverse step against the true reverse law. Any method that is right to first order in the step passes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from wfverify.checks.calls.setting import MOST_NUMBERS, Setting
from wfverify.checks.calls.steps import RARITIES, Expected, JumpCase, MotionCase, StepCase
from wfverify.checks.diagnosis.search import Change, Evidence, best_mistakes
from wfverify.checks.measurements import Means, Tests
from wfverify.checks.sweep import Batch, Sweep, motion
from wfverify.results import Outcome
from wfverify.subjects.arrays import at_least_single, rounded
from wfverify.truth.mutation import LetterLaw

DRAWS, FEWEST_DRAWS = 300_000, 4000
SHORTEST_STEP = 1.1e-6
LONGEST_SHARE = 0.25
"""A case is left out if even the shortest step is more than this share of the time in which its rates change."""
RATE_ERROR = "relative error in the rate of motion"
UNSEEN_JUMPS = "where a short step jumps to"
NO_SHORT_STEP = "no step is short enough to judge at these times"
_METHOD = "the probabilities or the moments of a short step, by Bernstein's inequality"
# A fault that stands this many times the noise from the allowed range is detected 99 times in 100.
_POWER = 1.4


def judge_reverse(setting: Setting) -> Outcome:
    if not (cases := setting.once(_step_cases)):
        return Outcome(passed=False, inconclusive=True, summary=NO_SHORT_STEP, level_proven=True)
    # Long rows of logits are slow, so only the first setting gets enough of them for the rate of jumps.
    wide = max(MOST_NUMBERS // setting.width, FEWEST_DRAWS) // (1 if setting.thorough else 8)
    tally, draws = _Tally(setting, cases), setting.draws or min(DRAWS, wide)
    sweep = Sweep(len(cases), _in_turn, draws, setting.width, short_rows=setting.thorough)
    dependence = sweep.run(tally.draw, tally, setting.context.rng)
    pooled, each = tally.readings(lambda case: case.expected(case.posterior))
    level = setting.context.false_alarm / 4  # What the judge gives each of the two.
    gaps = [_rare_letters(tally, pooled.detectable_shares(level))]
    outcome = setting.judge(
        pooled, each, *dependence, draws=sweep.total, not_covered=[*filter(None, gaps), *sweep.not_covered]
    )
    if outcome.unit == RATE_ERROR:
        outcome.tolerance = float((pooled.high / pooled.middle - 1)[0, 0])
        outcome.cause = _likely_cause(tally, pooled.tested(level), level) if outcome.status == "fail" else ""
    return outcome


def _step_cases(setting: Setting) -> dict[int, list[StepCase]]:
    """For each time's place on the grid, two cases, which share a row and so a step."""
    law, rng, rows = setting.law, np.random.default_rng(0), {}
    kind: Any = JumpCase if isinstance(law, LetterLaw) else MotionCase
    for index, tau in enumerate(setting.exact_times.tolist()):
        cases: list[StepCase] = [kind(law, tau, setting.dtype, rng, 2 * index + i, setting.span[1]) for i in (0, 1)]
        cases.sort(key=lambda case: case.speed)
        if cases[1].speed > 16 * cases[0].speed:  # Its short step would leave the other with nothing to show.
            cases[1] = cases[0]
        step = max(cases[1].share / cases[1].speed, SHORTEST_STEP if law.continuous else 0, tau * 2.0**-16)
        earlier = setting.promises.earlier(tau, tau - step)
        if earlier is not None and (tau - earlier) * cases[1].speed <= LONGEST_SHARE:
            for case in cases:
                case.step = tau - float(rounded(earlier, at_least_single(setting.dtype)))
            rows[index] = cases
    return rows


def _in_turn(time: np.ndarray, length: int, _: int) -> np.ndarray:
    """The two cases of each row's time alternate. Case 2t + i is the ith of time t."""
    return 2 * time[:, None] + (np.arange(len(time))[:, None] + np.arange(length)) % 2


class _Readings(Means):
    """The entries are (case, reading). All are tested, but errors and power are those of reading 0, the rate of motion,
    as shares of its true value.
    """

    @property
    def middle(self) -> np.ndarray:
        return np.add(self.low, np.asarray(self.high)) / 2 + 1e-300

    @np.errstate(invalid="ignore")
    def detectable_shares(self, significance: float) -> np.ndarray:
        """The share of each true reading whose loss would be detected."""
        *_, noise, _ = super()._test(significance)
        return 1 - (self.low - _POWER * np.asarray(noise)) / self.middle

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        observed, expected, excess, _, noise, _ = super()._test(significance)
        error, rate = abs(self.mean / self.middle - 1), np.s_[:, :1]
        return (
            observed,
            expected,
            excess,
            error[rate],
            (noise / self.middle)[rate],
            self.detectable_shares(significance)[rate],
        )


class _Tally:
    """The sums of each case's readings."""

    def __init__(self, setting: Setting, cases: dict[int, list[StepCase]]) -> None:
        self.setting = setting
        self.cases = [case for pair in cases.values() for case in pair]
        self.logits, self.states, self.tau, self.step = (
            np.array([getattr(case, name) for case in self.cases]) for name in ("logits", "state", "tau", "step")
        )
        self.totals, self.draws = np.zeros((len(self.cases), len(self.cases[0].names))), np.zeros(len(self.cases), int)

    def draw(self, batch: Batch, seed: int) -> np.ndarray:
        tau, step, states = self.tau[batch.start[:, :1]], self.step[batch.start[:, :1]], self.states[batch.start]
        arguments = {"logits": self.logits[batch.start], "state": states, "tau": tau, "earlier": tau - step}
        return self.setting.require_states(self.setting.call(arguments, states.shape, rng=seed), tau[:, 0])

    def add(self, batch: Batch, states: np.ndarray) -> np.ndarray:
        # Short rows count too: code that rounds a row's number of jumps has the right rate only in long ones.
        for index in np.unique(batch.start[:, :2]).tolist():
            rows = (batch.start[:, :2] == index).any(axis=1)
            own = states[rows][batch.start[rows] == index]
            self.totals[index] += self.cases[index].totals(own)
            self.draws[index] += len(own)
        origins = self.states[batch.start]
        if self.setting.law.shape:
            return motion(states, origins)
        return (states != origins) * np.stack([np.ones(states.shape), np.cos(states, dtype=float)])

    def readings(self, expect: Callable[[StepCase], Expected]) -> list[_Readings]:
        """The readings of all cases together, and those of each: (1, readings) and (cases, readings)."""
        drawn = np.flatnonzero(self.draws)
        n, cases = self.draws[drawn, None], [self.cases[i] for i in drawn]
        low, high, variance, bound = np.swapaxes([expect(case) for case in cases], 0, 1)
        means, pool = self.totals[drawn] / n, partial(np.average, axis=0, weights=n[:, 0], keepdims=True)
        labels: dict[str, Any] = {"weight": 0.5, "unit": RATE_ERROR, "underpowered_at": 1, "method": _METHOD}
        pooled = _Readings(
            *(pool(means), n.sum(), pool(low), pool(high)),
            variance=pool(variance),
            bound=bound.max(axis=0),
            name=lambda _, reading: f"over all times, {cases[0].names[reading]}",
            scope="at all times",
            **labels,
        )
        each = _Readings(
            *(means, n, low, high),
            variance=variance,
            bound=bound,
            name=lambda case, reading: f"over a step of {cases[case].step:.2g}, {cases[case].names[reading]}",
            tau=self.tau[drawn, None],
            scope="at one time",
            **labels,
        )
        return [pooled, each]


def _rare_letters(tally: _Tally, detectable: np.ndarray) -> str:
    if not isinstance(tally.cases[0], JumpCase):
        return "rare letters of the posterior, which a short step hardly feels"
    rarest = np.flatnonzero(detectable[0, 1 : 1 + RARITIES] < 1).max(initial=-1)
    if rarest < 2:  # The first bounds are above all of a short step's jumps.
        return UNSEEN_JUMPS if tally.setting.thorough else ""
    return f"jumps with a probability under {10 ** (-(rarest + 1) / 2):.0e}"


class _Steps(Evidence):
    subtle = False

    def __init__(self, tally: _Tally, wrong_rate: bool, level: float) -> None:
        self.tally, self.wrong_rate, self.level = tally, wrong_rate, level
        self.worst = tally.cases[0].inputs

    def misfit(self, change: Change) -> float:
        def expect(case: StepCase) -> Expected:
            inputs = change(case.inputs)
            return case.expected(softmax(inputs.logits[0] + case.evidence), inputs.step_factor, inputs.variance_factor)

        # A changed step changes the rate of motion. If that is right, few draws may fit such a mistake all the same.
        if not self.wrong_rate and change(self.worst).step_factor * change(self.worst).variance_factor != 1:
            return math.inf
        return math.inf if any(each.tested(self.level).failed.any() for each in self.tally.readings(expect)) else 0


def _likely_cause(tally: _Tally, pooled: Tests, level: float) -> str:
    if not tally.totals.any():
        return "the step does nothing"
    (failed,), (too_few,) = pooled.failed, pooled.observed < pooled.expected
    if cause := best_mistakes(_Steps(tally, failed[0], level)):
        return cause
    if isinstance(tally.cases[0], JumpCase):
        wrong = np.flatnonzero(failed[1 : 1 + RARITIES]) + 1
        seen, true = (array[0, 1 : 1 + RARITIES] * tally.draws.sum() for array in (pooled.observed, pooled.expected))
        # Many mistakes make rare jumps rarer. A cut leaves next to none, and hardly changes the rate.
        cut = ((true > 20) & (seen < true / 10)).any() and not failed[0]
        if cut and wrong.size and wrong[0] > 4 and too_few[wrong].all():
            return "rare letters are hardly ever drawn, as by sampling in low precision or by a cut tail"
    return ""
