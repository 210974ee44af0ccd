"""When one check counts as worse than in a baseline, and when the two cannot be compared."""

import math
import shlex
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from wfverify.report import wording
from wfverify.report.sentences import unit_name
from wfverify.results import Finding, Outcome, Probe, Status

NEGLIGIBLE_SHARE = 0.01
"""Rounding differs between machines, so errors below this share of the tolerance count as equal."""
GROWTH = 1.5
"""How many times larger a failure that states no noise must get, for the same reason."""
LOST_POWER = 2.0
"""How many times larger the smallest detectable fault must get. A quarter of the draws does that."""
NOT_SETTINGS = {"subject", "seed", "out", "plot", "draws", "tolerance"}
"""What may differ between two runs of one check. Draws and tolerance are compared as power."""


@dataclass(frozen=True)
class Change:
    kind: str
    detail: str
    status: Status = "pass"


def check_change(old: Finding | None, new: Finding | None) -> Change | None:
    """How one check differs between two runs, or None if it does not. A run that lacks the check gives None."""
    if new is None:
        return Change("disappeared", "It is in the old run and not in the new one.", "fail")
    summary = wording.summary(new)
    if new.status == "inconclusive":
        return Change("inconclusive", summary, "inconclusive")
    if new.status == "fail" and (old is None or old.status != "fail"):
        return Change("newly fails", summary, "fail")
    if old is None:
        return Change("added", summary)
    if differences := _other_settings(old, new):
        return Change("not compared", f"Its settings differ: {differences}.", "inconclusive")
    if new.outcome is None:
        if old.outcome is None:
            return Change("still broken", summary, "inconclusive")
        return Change("worse", summary, "fail")
    if old.outcome is None:
        return Change("fixed", summary) if new.passed else Change("newly fails", summary, "fail")

    before, after = old.outcome, new.outcome
    if not new.passed:
        return _worse_failure(before, after) or _less_power(before, after) or Change("still fails", summary)
    if not old.passed:
        return _less_power(before, after) or Change("fixed", summary)
    digits = _change_in_digits(before, after)
    if digits and digits.status == "fail":
        return digits
    return _worse_probe(before, after) or _less_power(before, after) or digits


def _settings(finding: Finding) -> dict[str, Any]:
    """A check's parameters, and the options of `wfverify check`, which alone spell out some of them."""
    words = shlex.split(finding.command) if finding.command.startswith("wfverify check ") else []
    options = {word: value for word, value in pairwise(words) if word.startswith("--")}
    found = finding.parameters | options
    return {key: value for key, value in found.items() if key.lstrip("-") not in NOT_SETTINGS and value is not False}


def _other_settings(old: Finding, new: Finding) -> str:
    """Such as "ψ = 2 before, and ψ = 8 now". Empty if both checked the same thing."""
    before, after = _settings(old), _settings(new)
    keys = [key for key in before | after if before.get(key) != after.get(key)]
    keys = [key for key in keys if not key.startswith("--")] or keys  # An option mostly repeats a parameter.
    then, now = (wording.parameters({key: side.get(key, "unset") for key in keys}) for side in (before, after))
    return f"{then} before, and {now} now" if keys else ""


def _same_unit(old: Outcome, new: Outcome) -> bool:
    """A deterministic check that gains a name for its unit still measures the same thing."""
    return old.unit == new.unit or (not old.unit and old.deterministic and new.deterministic)


def _worse_failure(old: Outcome, new: Outcome) -> Change | None:
    if old.error is None or new.error is None or not _same_unit(old, new):
        if old.summary == new.summary:
            return None
        detail = f"It fails in another way. Before: {old.summary.rstrip('.')}. Now: {new.summary}"
        return Change("not compared", detail, "inconclusive")
    if _grew(old.error, new.error, old, new):
        return Change("worse", f"The error grew from {wording.measured(old)} to {wording.measured(new)}.", "fail")
    return _worse_probe(old, new)


def _worse_probe(old: Outcome, new: Outcome) -> Change | None:
    """A fault may spread while its largest error stays. In a check that passes, a safe range may shrink."""
    earlier = _worst_probes(old)
    for key, probe in _worst_probes(new).items():
        if probe.status != "fail" or (before := earlier.get(key)) is None:
            continue
        if before.status == "pass":
            return Change("worse", f"It now fails for {_probe_name(probe)}.", "fail")
        if new.passed or before.error is None or probe.error is None:
            continue
        if _grew(before.error, probe.error, old, new):
            detail = f"For {_probe_name(probe)}, the error grew from {before.error:.2g} to {probe.error:.2g}."
            return Change("worse", detail, "fail")
    return None


def _size(error: float | None) -> float:
    return math.inf if error is not None and math.isnan(error) else abs(error or 0.0)


def _grew(before: float, after: float, old: Outcome, new: Outcome) -> bool:
    """Whether an error grew by more than sampling or rounding can explain."""
    before, after = _size(before), _size(after)
    if old.noise and new.noise:
        return after > before + old.noise + new.noise
    # A random error that states no noise is taken to vary by as much as its check allows.
    allowance = sum(outcome.tolerance or 0.0 for outcome in (old, new) if not outcome.deterministic)
    return after > max(GROWTH * before, before + allowance)


def _worst_probes(outcome: Outcome) -> dict[tuple[str, str, str, float], Probe]:
    ranked = sorted(outcome.probes, key=lambda probe: (probe.status == "fail", _size(probe.error)))
    return {(probe.process, probe.call, probe.variant, probe.tau): probe for probe in ranked}


def _probe_name(probe: Probe) -> str:
    return " ".join(filter(None, [probe.process, probe.call, probe.variant, f"at τ = {probe.tau:.3g}"]))


def _less_power(old: Outcome, new: Outcome) -> Change | None:
    """Whether the new check could miss what the old one would have detected: by tolerance, draws or coverage."""
    # A failure that was accepted can hide behind any loss of power, and would then look fixed.
    hidden = new.passed and old.status == "fail"
    most = 1.1 if hidden else LOST_POWER
    before, after = old.smallest_fault, new.smallest_fault
    draws = f"{new.draws:,} draws, against {old.draws:,} before"
    detail = ""
    if old.deterministic and new.deterministic:
        if _same_unit(old, new) and old.tolerance is not None and (new.tolerance or 0) > most * old.tolerance:
            detail = f"Its tolerance went from {wording.number(old.tolerance)} to {wording.number(new.tolerance)}."
    elif before is not None and after is not None and old.unit == new.unit:
        # A large tolerance masks what fewer draws cost.
        if after > most * before or (after > 1.1 * before and new.draws * most**2 <= old.draws):
            detail = f"It would detect {after:.2g} {unit_name(new.unit)}, and the baseline {before:.2g}"
            detail += f" ({draws})." if new.draws != old.draws else "."
    elif old.draws and new.draws * most**2 <= old.draws:
        detail = f"It has {draws}."
    if not detail and (missing := _not_probed(old, new)):
        detail = f"It no longer covers {_probe_name(missing)}."
    return Change("less power", detail, "inconclusive") if detail else None


def _not_probed(old: Outcome, new: Outcome) -> Probe | None:
    """A probe of the baseline that lies outside the times at which its call is now tried."""
    times: dict[tuple[str, str, str], list[float]] = {}
    for probe in new.probes:
        times.setdefault((probe.process, probe.call, probe.variant), []).append(probe.tau)
    for probe in old.probes:
        tried = times.get((probe.process, probe.call, probe.variant))
        if probe.status != "inconclusive" and not (tried and min(tried) / 2 <= probe.tau <= 2 * max(tried)):
            return probe
    return None


def _change_in_digits(old: Outcome, new: Outcome) -> Change | None:
    """Whether a deterministic error moved tenfold, even within its tolerance."""
    if not (old.deterministic and new.deterministic and _same_unit(old, new)) or None in (old.error, new.error):
        return None
    # The tighter tolerance counts, so that loosening one cannot hide a loss.
    floor = max(NEGLIGIBLE_SHARE * min(old.tolerance or 0.0, new.tolerance or 0.0), math.ulp(0.0))
    lost = math.log10(max(_size(new.error), floor)) - math.log10(max(_size(old.error), floor))
    if not round(abs(lost), 9) >= 1:
        return None
    detail = (
        f"The error went from {wording.number(old.error)} to {wording.number(new.error)}, "
        f"with a tolerance of {wording.number(new.tolerance)}."
    )
    return Change("lost digits", detail, "fail") if lost > 0 else Change("gained digits", detail)
