"""A subject's draws on the simplex, which get the same tests as a function's: a scan, and one case in depth."""

from dataclasses import replace
from functools import partial

import numpy as np

from wfverify.checks import scan as scans
from wfverify.checks.calls.setting import Setting
from wfverify.checks.diagnosis.draws import likely_cause
from wfverify.checks.scan import Scan, one_case
from wfverify.checks.sweep import Batch
from wfverify.checks.verdict import judge_law
from wfverify.report import sentences
from wfverify.results import Outcome, Probe
from wfverify.subjects.rounding import Precision, Rounding, only_stored_letter
from wfverify.truth.laws import Diffusion

_DRAWS, _FEWEST_DRAWS, _NUMBERS = 2**18, 2**10, 2**25
# Published samplers turn to Griffiths' approximation under τ = 0.1. Its error is largest just there, and still small.
SWITCHING_TIME, SWITCHING_DRAWS = 25 / 256, 2**20
_MOST_SWITCHING_LETTERS = 32


def judge_simplex(setting: Setting) -> Outcome:
    law, precision = setting.law, _precision(setting)
    setting = replace(setting, context=replace(setting.context, false_alarm=setting.context.false_alarm / 2))
    points = None
    if setting.method == "sample" and setting.interior:
        grain = 2**8 if setting.dtype.endswith("16") else 2**24
        points = scans.spread_points(law.letters, len(setting.times), setting.context.rng, grain)
    outcome, scan, length = _scan(setting, points, precision)

    if outcome.status == "fail" and setting.explains:
        suspects = scan.suspects(outcome, partial(_draw, setting, points), outcome.draws // 4, length)
        outcome.cause = likely_cause(setting.context, suspects) if suspects else outcome.cause
        # Only a gross fault is sure to show again in the draws of one time.
        if suspects and not outcome.cause and (outcome.error or 0) > 3 * (outcome.noise or 0):
            times = [suspect.law.tau for suspect in (suspects[0], suspects[-1])]  # type: ignore[union-attr]
            if all(_scan(replace(setting, times=[tau], thorough=False), points, precision)[0].passed for tau in times):
                outcome.cause = "one τ for the whole batch, or another row's τ: draws are right when all rows share one"
    usual = setting.swept and setting.draws is None and setting.explains and law.letters <= _MOST_SWITCHING_LETTERS
    if outcome.passed and usual and setting.times[0] < SWITCHING_TIME < setting.times[-1]:
        return _in_depth(replace(setting, times=[SWITCHING_TIME]), precision, outcome)
    return outcome


def _draw(setting: Setting, points: np.ndarray | None, batch: Batch, seed: int) -> np.ndarray:
    name, starts = "tokens", batch.start
    if setting.method == "sample":
        name, starts = "x0", setting.law.one_hot(starts.ravel()) if points is None else points[starts]
        starts = starts.reshape(*batch.start.shape, -1)
    arguments, shape = {name: starts, "tau": setting.exact_times[batch.time, None]}, batch.start.shape
    return setting.call(arguments, (*shape, setting.law.letters), rng=seed, **setting.caller.dtype_keyword())


def _precision(setting: Setting) -> Precision:
    """A subject that answers float64 in float32 is allowed float32's rounding, and no more."""
    letters, last = setting.law.letters, len(setting.times) - 1
    x = _draw(setting, None, Batch(np.full(2, last), np.zeros((2, 512 if letters == 2 else 3), int)), 0)
    dtype = "float32" if x.itemsize < 8 and setting.dtype == "float64" else setting.dtype
    return Rounding(Precision.of(dtype), dtype, only_stored_letter(x.reshape(-1, letters))).of_every_letter


def _scan(setting: Setting, points: np.ndarray | None, precision: Precision) -> tuple[Outcome, Scan, int]:
    """The outcome, its scan, and the length of its rows."""
    law = setting.law
    scan = Scan(setting.context, law.psi, law.pi, setting.exact_times, points, precision)
    sweep = setting.sweep(scan.mixed_starts, max(min(_DRAWS, _NUMBERS // law.letters), _FEWEST_DRAWS))
    sweep = replace(sweep, draws=min(sweep.draws, scans.MOST_DRAWS))
    return scan.outcome(sweep, partial(_draw, setting, points), setting.track), scan, sweep.length


def _in_depth(setting: Setting, precision: Precision, scanned: Outcome) -> Outcome:
    """`scanned`, if the draws from one letter at the setting's one time pass too."""
    law, letter = setting.law, int(np.argmin(setting.law.pi))
    truth = Diffusion(law.psi, law.pi.tolist(), law.one_hot(np.array([letter]))[0].tolist(), SWITCHING_TIME)
    source = partial(one_case, partial(_draw, setting, None), letter, 0, 1024)
    draws = {"draws": SWITCHING_DRAWS, "independence_draws": SWITCHING_DRAWS // 4}
    outcome = judge_law(setting.context, truth, source, precision=precision, **draws).explained(setting.context)  # type: ignore[arg-type]
    if outcome.passed:
        scanned.tests += [*outcome.tests, f"{SWITCHING_DRAWS:,} draws just under τ = 0.1, for Griffiths' approximation"]
        scanned.tests = list(dict.fromkeys(scanned.tests))
        return scanned
    failed: Probe = scanned.probes[0].model_copy(update={"tau": SWITCHING_TIME, "status": "fail", "error": None})
    outcome.probes = [failed]
    outcome.summary = sentences.joined(f"{sentences.ranges([failed])}, from letter {letter}", outcome.summary)
    return outcome
