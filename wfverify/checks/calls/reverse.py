"""A reverse step against the true reverse law. Any method that is right to first order in the step passes.

Short steps at all times allow an error in proportion to the step, under which a small fault can hide. So the cases
that depend most on the posterior are drawn again over ever shorter steps, until they fit closely or fail. A
method's own error shrinks with the step, and a fault in its rates does not.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfverify.checks.calls.long_steps import judge_long_steps
from wfverify.checks.calls.setting import MOST_NUMBERS, Setting
from wfverify.checks.calls.steps import RARITIES, JumpCase, MotionCase, Pair, Steps
from wfverify.checks.diagnosis.mistakes import is_masking
from wfverify.checks.diagnosis.search import Change, Evidence, best_mistakes, fit, unchanged
from wfverify.checks.judge import judge, unjudged
from wfverify.checks.measurements import Means
from wfverify.checks.sweep import Batch, Sweep, motion
from wfverify.report import sentences
from wfverify.results import Outcome
from wfverify.truth.mutation import LetterLaw

DRAWS, FEWEST_DRAWS = 300_000, 4000
SHORTEST_STEP = 1.1e-6
LONGEST_SHARE = 0.25
"""A case is left out if even the shortest step is more than this share of the time in which its rates change."""
REFINEMENTS = ((4, 2), (1, 8), (1 / 3, 32), (1 / 8, 160))
"""Each round's step and its number of draws, over those of the short steps at all times."""
RATE_ERROR = "relative error in the rate of motion"
_UNSEEN_JUMPS = "where a short step jumps to"
_KINDS = {
    "pass": "its long steps fit the exact bridge",
    "fail": "its steps are of the first order: long ones are not exact",
}
_METHOD = "the probabilities or the moments of a short step, by Bernstein's inequality"
# A fault that stands this many times the noise from the allowed range is detected 99 times in 100.
_POWER = 1.4
_FURTHER_SHARE = 0.02
"""Of the significance level, for long steps, and again for refined ones."""
_FIT_LEVEL = 0.1
# Code that works in float32 loses digits in a step much shorter than this.
_SHORTEST_REFINED = 2.0**-12


def judge_reverse(setting: Setting) -> Outcome:
    """Short steps in every setting, long ones once in each type that is judged, and refined ones in the first."""
    pairs = setting.once(_step_cases)
    tally = _Tally(setting, pairs) if pairs else None
    outcome = _judge_short(setting, tally) if tally else unjudged("no step is short enough to judge at these times")
    if not setting.explains or setting.style != "a τ for each row":
        return outcome
    level = _FURTHER_SHARE * setting.context.false_alarm
    long, bridge = judge_long_steps(setting, level, lambda change: not tally or fit(tally.readings(change), _FIT_LEVEL))
    if outcome.status == "fail":  # Long steps have many more jumps by which to tell a cause.
        outcome.cause = long.cause or bridge.cause or outcome.cause
        return outcome
    if long.status == "fail":
        return long.model_copy(update={"summary": f"in long steps: {long.summary}", "not_covered": outcome.not_covered})
    if not setting.thorough:
        return outcome

    # Under masking, every long step depends on the posterior, and an exact one has shown more than these could.
    if pairs and not (bridge.passed and is_masking(setting.law)):
        outcome = _judge_refined(setting, pairs, outcome)
        if outcome.status == "fail":
            outcome.cause = outcome.cause or bridge.cause
            return outcome
    if bridge.passed and not pairs:
        outcome = bridge.model_copy(update={"summary": ""})
    outcome.summary = sentences.joined(outcome.summary, _KINDS.get(bridge.status, ""))
    outcome.tests = list(dict.fromkeys(outcome.tests + long.tests))
    outcome.not_covered += long.not_covered + ["whether long steps are exact"] * bridge.inconclusive
    # Long steps make up for what short ones could not see only if they were held to a law.
    if _UNSEEN_JUMPS in outcome.not_covered and not (bridge.passed or (is_masking(setting.law) and long.passed)):
        outcome.passed, outcome.inconclusive = False, True
        outcome.summary = sentences.joined(outcome.summary, f"too few draws show {_UNSEEN_JUMPS}")
    return outcome


def _judge_short(setting: Setting, tally: "_Tally") -> Outcome:
    # Long rows of logits are slow, so only the first setting gets enough of them for the rate of jumps.
    wide = max(MOST_NUMBERS // setting.width, FEWEST_DRAWS) // (1 if setting.thorough else 8)
    draws = setting.draws or min(DRAWS, wide)
    sweep = Sweep(len(tally.pairs), tally.in_turn, draws, setting.width, short_rows=setting.thorough)
    dependence = sweep.run(lambda batch, seed: tally.step(batch.start, seed), tally, setting.context.rng)
    (pooled, each), significance = tally.readings(), (1 - 2 * _FURTHER_SHARE) * setting.context.false_alarm
    level = significance / 4  # What the judge gives each of the two.
    gaps = _rare_letters(tally, pooled.detectable_shares(level)) + sweep.not_covered
    details: dict[str, Any] = {"track": setting.track, "draws": sweep.total, "not_covered": gaps}
    outcome = judge(pooled, each, *dependence, significance=significance, **details)
    if outcome.unit == RATE_ERROR:
        outcome.tolerance = float((pooled.high / pooled.middle - 1)[0, 0])
        if outcome.status == "fail" and setting.explains:
            outcome.cause = _likely_cause(tally, level)
    return outcome


def _judge_refined(setting: Setting, pairs: list[Pair], short: Outcome) -> Outcome:
    """The outcome of the short steps, unless refined ones fail."""
    tallies, level = [], _FURTHER_SHARE * setting.context.false_alarm / len(REFINEMENTS)
    for (factor, _), tally in zip(REFINEMENTS, _refinements(setting, pairs), strict=False):
        tallies.append(tally)
        short.draws += int(tally.draws.sum())
        # The first round's step is too long to fail by. It shows cheaply whether the others are needed.
        if tallies[1:] and (found := judge(*tally.readings(), significance=level)).status == "fail":
            found.cause = best_mistakes(_Steps(tallies, _FIT_LEVEL, subtle=True))
            return found.model_copy(update={"draws": short.draws, "not_covered": short.not_covered})
        # What the last round would allow needs no further look. At the usual step, a method's own error is about
        # as large as the faults that are sought, and may cancel one.
        if factor != 1 and fit(tally.readings(allowance=REFINEMENTS[-1][0] / factor), _FIT_LEVEL):
            break
        if tallies[1:] and setting.law.shape and _converges(*tallies[-2:]):
            break
    else:
        short.not_covered.append("a slight fault in the rates, at which the shortest steps hint")
    short.tests.append("the same over ever shorter steps, where the posterior matters most")
    return short


def _converges(coarse: "_Tally", fine: "_Tally") -> bool:
    """Whether a vector's errors have shrunk in proportion to the step: Richardson's extrapolation."""
    tests = (tally.readings(allowance=0)[0].tested(_FIT_LEVEL) for tally in (coarse, fine))
    before, after = (np.sign(each.observed - each.expected) * each.excess for each in tests)
    # These are errors over the noise, and a mean step stands out from that as the root of step × draws.
    shorter = fine.cases[0].step / coarse.cases[0].step
    predicted = before * shorter**1.5 * math.sqrt(fine.draws.sum() / coarse.draws.sum())
    return shorter < 0.5 and bool((abs(after - predicted) < 1).all())


def _refinements(setting: Setting, pairs: list[Pair]) -> Iterator["_Tally"]:
    """Of the case that depends most on the posterior, and of one that also moves fast."""
    cases = [case for pair in pairs for case in pair]
    cases = [case for case in cases if case.step > _SHORTEST_REFINED] or cases
    sensitivity = np.array([case.sensitivity() for case in cases])
    motions = np.array([case.expected(case.inputs, 0).high[0] for case in cases])
    chosen = [[cases[worth.argmax()]] * 2 for worth in (sensitivity, sensitivity * motions)]
    for factor, more in REFINEMENTS:
        wanted = more * (setting.draws or min(DRAWS, math.ceil(MOST_NUMBERS / 2 / setting.width)))
        draws = min(wanted, 4 * MOST_NUMBERS // setting.width)
        if more > 8 and draws < 0.3 * wanted:
            return
        tally = _Tally(setting, [_with_step(setting, pair, factor) or pair for pair in chosen])
        for start, states in tally.stepped(draws):
            tally.count(start, states)
        yield tally


def _step_cases(setting: Setting) -> list[Pair]:
    law, rng, pairs = setting.law, np.random.default_rng(0), []
    kind: Any = JumpCase if isinstance(law, LetterLaw) else MotionCase
    for index, tau in enumerate(setting.exact_times.tolist()):
        cases = (kind(law, tau, setting.dtype, rng, 2 * index + i, setting.span[1]) for i in (0, 1))
        slow, fast = sorted(cases, key=lambda case: case.speed)
        # A far faster case's short step would leave the other with nothing to show.
        pairs.append(_with_step(setting, [slow, slow if fast.speed > 16 * slow.speed else fast], 1))
    return list(filter(None, pairs))


def _with_step(setting: Setting, pair: Pair, factor: float) -> Pair:
    """Over this multiple of the faster case's usual step. Empty if no step that the subject takes is short enough."""
    fast = pair[1]
    shortest = max(SHORTEST_STEP if setting.law.continuous else 0, fast.tau * 2.0**-16)
    step = max(min(factor * fast.share, 0.99 * LONGEST_SHARE) / fast.speed, shortest)
    earlier = setting.promises.earlier(fast.tau, fast.tau - step)
    if earlier is None or (fast.tau - earlier) * fast.speed > LONGEST_SHARE:
        return []
    return [case.back_to(earlier) for case in pair]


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
        shares = abs(self.mean / self.middle - 1), noise / self.middle, self.detectable_shares(significance)
        return observed, expected, excess, *(share[:, :1] for share in shares)


class _Tally(Steps):
    """The sums of each case's readings."""

    def __init__(self, setting: Setting, pairs: list[Pair]) -> None:
        super().__init__(setting, pairs)
        self.totals, self.draws = np.zeros((len(self.cases), len(self.cases[0].names))), np.zeros(len(self.cases), int)

    def count(self, start: np.ndarray, states: np.ndarray) -> None:
        for index in np.unique(start[:, :2]).tolist():
            rows = (start[:, :2] == index).any(axis=1)
            own = states[rows][start[rows] == index]
            self.totals[index] += self.cases[index].totals(own)
            self.draws[index] += len(own)

    def add(self, batch: Batch, states: np.ndarray) -> np.ndarray:
        # Short rows count too: code that rounds a row's number of jumps has the right rate only in long ones.
        self.count(batch.start, states)
        origins = self.states[batch.start]
        if self.setting.law.shape:
            return motion(states, origins)
        return (states != origins) * np.stack([np.ones(states.shape), np.cos(states, dtype=float)])

    def readings(self, change: Change = unchanged, allowance: float = 1) -> list[_Readings]:
        """The readings of all cases together, and those of each: (1, readings) and (cases, readings)."""
        drawn = np.flatnonzero(self.draws)
        n, cases = self.draws[drawn, None], [self.cases[i] for i in drawn]
        expected = np.swapaxes([case.expected(change(case.inputs), allowance) for case in cases], 0, 1)
        *each, bound = self.totals[drawn] / n, *expected
        pooled = np.average(each, axis=1, weights=n[:, 0], keepdims=True)

        def readings(arrays: Any, n: Any, **labels: Any) -> _Readings:
            mean, low, high, low_variance, high_variance = arrays
            labels |= {"weight": 0.5, "unit": RATE_ERROR, "underpowered_at": 1, "method": _METHOD}
            return _Readings(mean, n, low, high, variance=np.where(mean > high, high_variance, low_variance), **labels)

        def name(case: int, reading: int) -> str:
            return f"over a step of {cases[case].step:.2g}, {cases[case].names[reading]}"

        overall = [f"over all the times tried, {reading}" for reading in cases[0].names]
        return [
            readings(pooled, n.sum(), bound=bound.max(axis=0), name=lambda _, i: overall[i], scope="at all times"),
            readings(each, n, bound=bound, name=name, tau=self.tau[drawn, None], scope="at one time"),
        ]


def _rare_letters(tally: _Tally, detectable: np.ndarray) -> list[str]:
    if not isinstance(tally.cases[0], JumpCase):
        return ["rare letters of the posterior, which a short step hardly feels"]
    rarest = np.flatnonzero(detectable[0, 1 : 1 + RARITIES] < 1).max(initial=-1)
    if rarest < 2:  # The first bounds are above all of a short step's jumps.
        return [_UNSEEN_JUMPS] if tally.setting.thorough else []
    return [f"jumps with a probability under {10 ** (-(rarest + 1) / 2):.0e}"]


class _Steps(Evidence):
    """Subtle mistakes are tried only with a refined round, the last, which they must fit with no allowance."""

    def __init__(self, tallies: Sequence[_Tally], level: float, subtle: bool, wrong_rate: bool = True) -> None:
        self.tallies, self.level, self.subtle, self.wrong_rate = tallies, level, subtle, wrong_rate
        self.worst = tallies[0].cases[0].inputs

    def misfit(self, change: Change) -> float:
        # A changed step changes the rate of motion. If that is right, few draws may fit such a mistake all the same.
        if not self.wrong_rate and change(self.worst).step_factor * change(self.worst).variance_factor != 1:
            return math.inf
        if self.subtle and not fit(self.tallies[-1].readings(change, allowance=0), _FIT_LEVEL / 100):
            return math.inf
        return 0 if all(fit(tally.readings(change), self.level) for tally in self.tallies) else math.inf


def _likely_cause(tally: _Tally, level: float) -> str:
    if not tally.totals.any():
        return "the step does nothing"
    pooled = tally.readings()[0].tested(level)
    (failed,), (too_few,) = pooled.failed, pooled.observed < pooled.expected
    if cause := best_mistakes(_Steps([tally], level, subtle=False, wrong_rate=failed[0])):
        return cause
    if isinstance(tally.cases[0], JumpCase):
        wrong = np.flatnonzero(failed[1 : 1 + RARITIES]) + 1
        seen, true = (array[0, 1 : 1 + RARITIES] * tally.draws.sum() for array in (pooled.observed, pooled.expected))
        # Many mistakes make rare jumps rarer. A cut leaves next to none, and hardly changes the rate.
        cut = ((true > 20) & (seen < true / 10)).any() and not failed[0]
        rare_only = wrong.size and (wrong[0] > 4 or is_masking(tally.setting.law))
        if cut and rare_only and too_few[wrong].all():
            return "rare letters are hardly ever drawn, as by sampling in low precision or by a cut tail"
    if is_masking(tally.setting.law):  # Its long steps tell subtle mistakes apart better.
        return ""
    refined = next(_refinements(tally.setting, tally.pairs))
    return best_mistakes(_Steps([tally, refined], _FIT_LEVEL, subtle=True, wrong_rate=failed[0]))
