"""Long reverse steps, the first from the prior and the last to 0, with extreme logits.

Every step must end in a valid state. One that fits the exact bridge is called exact, and any other is of the first
order, which is a failure only for a subject that promises exact steps. Under masking, the letter that replaces a mask
has the posterior's law in a step of any kind and length, so that is always tested.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from wfverify.checks.calls.contract import with_extremes
from wfverify.checks.calls.setting import Setting
from wfverify.checks.calls.steps import JumpCase, Steps
from wfverify.checks.diagnosis.mistakes import is_masking
from wfverify.checks.diagnosis.search import Change, Evidence, best_mistakes, fit, unchanged
from wfverify.checks.judge import failure, judge, unjudged
from wfverify.checks.measurements import Counts, Measurement, Signs, Violations
from wfverify.checks.statistics.categorical import uniformity
from wfverify.results import Outcome
from wfverify.subjects.arrays import at_least_single, rounded
from wfverify.subjects.functions import FunctionError
from wfverify.truth.mutation import LetterLaw

Step = tuple[float, float]
"""From τ to an earlier time."""
Filter = Callable[[Change], bool]
_LETTER_DRAWS, _OTHER_DRAWS, _NUMBERS = 200_000, 12_000, 4 * 10**7
_MOST_STARTS, _LARGE_LOGIT = 8, 60
_ROUNDING, _FIT_LEVEL = 2e-4, 1e-4


def judge_long_steps(setting: Setting, significance: float, fits_short: Filter) -> tuple[Outcome, Outcome]:
    """Whether the steps do what they must, and whether they fit the exact bridge. A cause must fit short steps too."""
    if not (steps := list(_steps(setting))):
        return (nothing := unjudged("no long step is allowed")), nothing
    letters = isinstance(setting.law, LetterLaw)
    draws = min(setting.draws or math.inf, _LETTER_DRAWS if letters else _OTHER_DRAWS, _NUMBERS // setting.width)
    length = 2 * math.ceil(draws / (2 * len(steps)) / (1 if setting.thorough else 4))
    try:
        if letters:
            required, bridge = _Jumps(setting, steps, length, fits_short).measurements()
        else:
            required, bridge = [], _signs(setting, steps, length)
    except FunctionError as error:
        return failure(str(error)), unjudged("it gave no states")
    held = required + (bridge if setting.promises.exact_steps else [])
    gaps = [] if any(earlier == 0 for _, earlier in steps) else ["the step to τ = 0"]
    outcome = judge(*held, significance=significance) if held else unjudged("its states are valid")
    outcome.draws, outcome.not_covered = length * len(steps), gaps
    return outcome, outcome if outcome.status == "fail" else judge(*bridge, significance=significance)


def _steps(setting: Setting) -> Iterator[Step]:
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


def _named(steps: list[Step]) -> list[str]:
    return [f"from τ = {tau:.3g} to {earlier:.3g}" for tau, earlier in steps]


def _signs(setting: Setting, steps: list[Step], length: int) -> list[Measurement]:
    """Told the start letter, the bridge takes true draws at one time to true draws at the other: sign tests of that."""
    law, rng = setting.law, setting.context.rng
    tokens = rng.integers(law.letters, size=(len(steps), length))

    def true_draws(row: int, tau: float) -> np.ndarray:
        states = law.draw(rng, tokens[row], tau)
        return rounded(states, at_least_single(setting.dtype)) if law.continuous else states

    def step(positions: np.ndarray) -> np.ndarray:
        sure = np.where(tokens[:, positions, None] == np.arange(law.letters), 0.0, -200)
        logits = with_extremes(sure, tokens[:, positions], positions, rng)
        return setting.step(logits, before[:, positions], taus, ends, setting.seed())

    taus, ends = np.transpose(steps)[..., None]
    before = np.stack([true_draws(row, tau) for row, (tau, _) in enumerate(steps)])
    states = np.concatenate([step(positions) for positions in setting.parts(len(steps), length)], axis=1)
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
    return [Signs(*counts, name=names, method="sign tests of long steps against the exact bridge")]


class _Jumps(Evidence):
    """Long steps of one letter. Each row has two cases in turn, whose draws are kept."""

    def __init__(self, setting: Setting, steps: list[Step], length: int, fits_short: Filter) -> None:
        law, rng = setting.law, np.random.default_rng(0)
        self.law, self.rng, self.steps = law, setting.context.rng, [step for step in steps for _ in range(2)]
        self.cases = [
            JumpCase(law, tau, setting.dtype, rng, index, setting.span[1], extreme=True).back_to(earlier)
            for index, (tau, earlier) in enumerate(self.steps)
        ]
        calls = Steps(setting, [[*pair] for pair in zip(self.cases[::2], self.cases[1::2], strict=True)])
        after = np.concatenate([states for _, states in calls.stepped(length * len(steps))], axis=1).astype(int)
        self.drawn = [after[index // 2, index % 2 :: 2] for index in range(len(self.cases))]
        self.jumps = [drawn[drawn != case.state] for drawn, case in zip(self.drawn, self.cases, strict=True)]
        self.leaves = np.minimum([case.bridge(case.inputs).sum() for case in self.cases], 1)
        self.worst, self.fits_short = self.cases[0].inputs, fits_short

    def _laws(self, change: Change = unchanged) -> Iterator[np.ndarray]:
        """For each case, the law of where the exact bridge ends if it leaves its state."""
        for case in self.cases:
            bridge = case.bridge(change(case.inputs))
            yield bridge / max(bridge.sum(), 1e-300)

    def _ranks(self, laws: list[np.ndarray], chosen: Callable[[JumpCase], bool] = lambda _: True) -> Counts:
        """The randomised ranks of the jumps, with the likeliest state first and with state 0 first."""
        groups: dict[str, list[np.ndarray]] = {}
        for law, jumps, case in zip(laws, self.jumps, self.cases, strict=True):
            # The true posterior breaks ties, or a flat law would fit any draws.
            likeliest = np.lexsort((-np.resize(case.posterior, len(law)), -law))
            jumps = jumps if chosen(case) else jumps[:0]
            for name, order in (("probability", likeliest), ("number", np.arange(len(law)))):
                up_to = np.empty(len(law))
                up_to[order] = law[order].cumsum()
                ranks = up_to[jumps] - self.rng.random(len(jumps)) * law[jumps]
                for group in ("", f" at τ = {case.tau:.3g}"):
                    groups.setdefault(f"new letters{group}, in order of {name},", []).append(ranks)
        joined = {name: np.concatenate(ranks) for name, ranks in groups.items()}
        method = "exact binomial tests of the randomised ranks of new letters, in long steps"
        return uniformity(joined, "{} ranked under {:g}", tolerance=_ROUNDING, method=method)

    def measurements(self) -> tuple[list[Measurement], list[Measurement]]:
        """Those that any step must pass, and those of the exact bridge."""
        laws, names, draws = list(self._laws()), _named(self.steps), len(self.drawn[0])
        unfinished = [(drawn >= self.law.letters).sum() for drawn in self.drawn] * (np.array(self.steps)[:, 1] == 0)
        valid = Violations(unfinished, draws, name=[f"positions held no letter after a step {name}" for name in names])
        changed = [f"positions changed {name}" for name in names]
        rate = Counts([len(each) for each in self.jumps], draws, self.leaves, name=changed, tolerance=_ROUNDING)
        ranks = replace(self._ranks(laws), cause=lambda _: self._cause(), precedence=1)
        if not is_masking(self.law):
            return [valid], [rate, ranks]
        impossible = [(law[each] == 0).sum() for law, each in zip(laws, self.jumps, strict=True)]
        names = [f"positions took an impossible value {name}" for name in names]
        return [ranks, valid, Violations(impossible, draws, name=names, cause=ranks.cause)], [rate]

    def _deviance(self, laws: list[np.ndarray]) -> float:
        with np.errstate(divide="ignore"):
            return -2 * sum(np.log(law[jumps]).sum() for law, jumps in zip(laws, self.jumps, strict=True))

    def _cause(self) -> str:
        if is_masking(self.law) and self._most_confident_first():
            return "an order that depends on the drawn letter: the most confident positions are unmasked first"
        self.stated = self._deviance(laws := list(self._laws()))
        if cause := best_mistakes(self):
            return cause
        usual = self._ranks(laws, lambda case: abs(case.logits.max()) < _LARGE_LOGIT)
        large = self._ranks(laws, lambda case: abs(case.logits.max()) >= _LARGE_LOGIT)
        only_large = fit([usual], _FIT_LEVEL) and not fit([large], 1e-100)
        return "only logits near ±100 go wrong, as when exp overflows or underflows" if only_large else ""

    def _most_confident_first(self) -> bool:
        """Whether each letter likelier than the least likely in its row came as often as if every mask had opened."""
        beliefs = [np.r_[case.posterior, 0][jumps] for case, jumps in zip(self.cases, self.jumps, strict=True)]
        least = 1.001 * np.reshape([each.min(initial=1) for each in beliefs], (-1, 2)).min(axis=1).repeat(2)
        counts = [(each > bound).sum() for each, bound in zip(beliefs, least, strict=True)]
        shares = [case.posterior @ (case.posterior > bound) for case, bound in zip(self.cases, least, strict=True)]

        def fits(opened: np.ndarray) -> bool:
            return fit([Counts(counts, len(self.drawn[0]), opened * shares, tolerance=_ROUNDING, name="")], _FIT_LEVEL)

        return fits(self.leaves > 0) and not fits(self.leaves)

    def misfit(self, change: Change) -> float:
        laws = []
        for law, jumps in zip(self._laws(change), self.jumps, strict=True):
            if not (law[jumps] > 0).all():
                return math.inf
            laws.append(law)
        if (deviance := self._deviance(laws)) >= self.stated or not fit([self._ranks(laws)], _FIT_LEVEL):
            return math.inf
        return deviance if self.fits_short(change) else math.inf
