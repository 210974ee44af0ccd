"""What changed between two sets of timings. Each is taken as a ratio to its own baseline, so the machine cancels."""

import shlex

from wfverify.bench import estimates
from wfverify.bench.timings import Timing, Timings
from wfverify.report import speed
from wfverify.report.comparison import Change

MARGIN = 1.15
"""Two processes differ by more than the rounds of one can show, as their code and arrays land at other addresses."""
FEWEST_ROUNDS = 3


def changes(old: Timings, new: Timings) -> list[Change]:
    if old.device != new.device:
        raise ValueError(
            f"the old timings are of a {old.device.upper()} and the new of a {new.device.upper()}, "
            "which share no baseline: use wfverify report to see them side by side"
        )
    command = "wfverify bench" + " --device gpu" * (new.device == "gpu")
    found = [_change(name, old.cases.get(name), new.cases.get(name), command) for name in old.cases | new.cases]
    if len({(run.machine.cpu, run.machine.card, run.machine.versions.get("numpy")) for run in (old, new)}) > 1:
        found.append(Change("machine", "differs", "The hardware or NumPy changed, which can move ratios too."))
    return [change for change in found if change]


def _change(name: str, old: Timing | None, new: Timing | None, command: str) -> Change | None:
    command = "" if new is None or "tolerance" in new.parameters else f"{command} --only {shlex.quote(name)}"
    if new is None:
        return Change(name, "disappeared", "It is in the old run and not in the new one.", regression=True)
    if new.fault:
        newly = not (old and old.fault)
        return Change(name, "newly fails" if newly else "still fails", new.fault, newly, command * newly)
    if old is None:
        return Change(name, "added", "It is in the new run only.")
    if new.skipped:
        return None if old.skipped else Change(name, "not compared", speed.absence(new))
    if not old.counts:
        return Change(name, "not compared", f"In the old run, {speed.absence(old)}")
    baseline = next((label for label in old.baselines if label in new.baselines), None)
    if not (baseline and speed.comparable(old, new) and old.threads == new.threads):
        return Change(name, "not compared", "Its parameters, threads or baselines differ.")
    if min(len(case.baselines[baseline].seconds) for case in (old, new)) < FEWEST_ROUNDS:
        return Change(name, "not compared", "It has too few rounds to show its noise.")

    before, after = estimates.speed(old, baseline), estimates.speed(new, baseline)
    slowdown = before.over(after)
    detail = f"From {speed.multiple(before)} to {speed.multiple(after)} the speed of the baseline, {baseline}."
    if slowdown.low > MARGIN:
        return Change(name, "slower", f"{slowdown.value:.3g} times slower. {detail}", regression=True, command=command)
    if slowdown.high < 1 / MARGIN:
        return Change(name, "faster", f"{1 / slowdown.value:.3g} times faster. {detail}")
    return None
