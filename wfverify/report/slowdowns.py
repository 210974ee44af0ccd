"""When a timed case counts as slower. Each is taken as a ratio to its own baseline, so the machine cancels."""

from wfverify.bench import estimates
from wfverify.bench.timings import Timing, Timings
from wfverify.report import speed
from wfverify.report.regressions import Change

MARGIN = 1.15
"""Two processes differ by more than the rounds of one can show, as their code and arrays land at other addresses."""
FEWEST_ROUNDS, WIDE_MARGIN = 3, 2.0
"""Fewer rounds do not show their noise, so a case must then be this many times slower."""
SUSPECT, UNDERPOWERED = 1.5, 4.0
"""Noise leaves a case inconclusive if its median is this much slower, or if this much cannot be ruled out."""


def changes(old: Timings, new: Timings) -> dict[str, Change | None]:
    """For the cases of both runs, but those that the new one finds wrong."""
    if old.device != new.device:
        raise ValueError(
            f"the old timings are of a {old.device.upper()} and the new of a {new.device.upper()}, "
            "which share no baseline: use wfverify report to see them side by side"
        )
    shared = [name for name, case in new.cases.items() if name in old.cases and not case.fault]
    found = {name: _change(old.cases[name], new.cases[name]) for name in shared}
    if not any(old.cases[name].counts and new.cases[name].counts for name in shared):
        found["speed"] = Change("not compared", "No case was timed in both runs.", "inconclusive")
    if len({(run.machine.cpu, run.machine.card, run.machine.versions.get("numpy")) for run in (old, new)}) > 1:
        found["machine"] = Change("differs", "The hardware or NumPy changed, which can move ratios too.")
    return found


def _change(old: Timing, new: Timing) -> Change | None:
    if new.skipped:
        return None if old.skipped else Change("not compared", speed.absence(new), "inconclusive")
    if not old.counts:
        return Change("fixed" if old.fault else "added", f"In the old run, {speed.absence(old)}")
    baseline = next((label for label in old.baselines if label in new.baselines), None)
    if baseline is None:
        return Change("not compared", "The two runs share no baseline.", "inconclusive")

    before, after = estimates.speed(old, baseline), estimates.speed(new, baseline)
    slowdown = before.over(after)
    detail = f"From {speed.multiple(before)} to {speed.multiple(after)} the speed of the baseline, {baseline}."
    if old.parameters != new.parameters or old.threads != new.threads:
        return Change("not compared", f"Its parameters or threads differ. {detail}", "inconclusive")
    few = min(len(case.baselines[baseline].seconds) for case in (old, new)) < FEWEST_ROUNDS
    margin = WIDE_MARGIN if few else MARGIN
    if slowdown.low > margin:
        return Change("slower", f"{slowdown.value:.3g} times slower. {detail}", "fail")
    if slowdown.high < 1 / margin:
        return Change("faster", f"{1 / slowdown.value:.3g} times faster. {detail}")
    if slowdown.value > (MARGIN if few else SUSPECT) or slowdown.high > UNDERPOWERED:
        why = "it has too few rounds" if few else "its rounds are too noisy"
        return Change("inconclusive", f"It may be {slowdown.high:.3g} times slower: {why}. {detail}", "inconclusive")
    return None
