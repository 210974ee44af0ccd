"""The sentences that the terminal, the page and the exports share."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping

from pydantic import JsonValue

from wfverify.report.sentences import faults, unit_name
from wfverify.results import RANKS, Finding, Machine, Outcome, Provenance, Results

_SYMBOLS = {"psi": "ψ", "psis": "ψ", "pi": "π", "tau": "τ", "taus": "τ"}
_LONGEST_LIST = 5
_MOST_GAPS_NAMED = 4


def status(finding: Finding) -> str:
    return finding.status.upper() if finding.outcome else "ERROR"


def summary(finding: Finding) -> str:
    outcome = finding.outcome
    if outcome is None:
        return f"Did not finish: {finding.problem}"
    return f"{outcome.summary.rstrip('.')}. Likely cause: {outcome.cause}" if outcome.cause else outcome.summary


def shown(finding: Finding) -> Outcome:
    """Its outcome, or for a check that did not finish a blank one."""
    return finding.outcome or Outcome(passed=False, summary=summary(finding))


def number(value: str | float | None, digits: int = 4) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        rounded = float(f"{value:.{digits}g}")
        return f"{rounded:.{max(digits, 4)}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
    return str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def verdict(*runs: Results) -> str:
    statuses = [finding.status for run in runs for finding in run.findings]
    failed, unsure, checks = statuses.count("fail"), statuses.count("inconclusive"), counted(len(statuses), "check")
    if not statuses:
        return "No check ran"
    if len(statuses) == 1:
        return {"pass": "The check holds", "fail": "The check failed"}.get(statuses[0], "The check is inconclusive")
    inconclusive = "is inconclusive" if unsure == 1 else "are inconclusive"
    if failed:
        return f"{failed} of {checks} failed" + (f", and {unsure} {inconclusive}" if unsure else "")
    return f"{unsure} of {checks} {inconclusive}" if unsure else f"All {checks} hold"


def tone(*runs: Results) -> str:
    """The worst status of any check. A run of none has shown nothing."""
    if any(finding.status == "fail" for run in runs for finding in run.findings):
        return "fail"
    return "pass" if all(run.passed for run in runs) else "inconclusive"


def severity(finding: Finding) -> tuple[int, float]:
    """Sorts passes, then inconclusive checks, then failures; and each by its error as a share of what may pass."""
    rank, outcome = RANKS[finding.status], finding.outcome
    if outcome is None or outcome.error is None:
        return rank, 0.0 if finding.passed else math.inf
    limit = (outcome.tolerance or 0) + (outcome.noise or 0)
    share = abs(outcome.error) / limit if limit else abs(outcome.error)
    return rank, math.inf if math.isnan(share) else share


def measured(outcome: Outcome | None) -> str:
    """Such as "0.033 ± 0.004 CDF error". An error with no unit is given beside its limit."""
    if outcome is None or outcome.error is None:
        return ""
    error = number(outcome.error, 2) + (f" ± {number(outcome.noise, 2)}" if outcome.noise else "")
    if outcome.unit:
        return f"{error} {unit_name(outcome.unit)}"
    return error if outcome.tolerance is None else f"{error}, of {number(outcome.tolerance, 2)} allowed"


def would_detect(outcome: Outcome | None) -> str:
    if outcome is None:
        return ""
    if outcome.would_catch or outcome.smallest_fault is None:
        return outcome.would_catch
    return faults(outcome.unit, {"": outcome.smallest_fault}) or "nothing"


def not_covered(findings: Iterable[Finding]) -> str:
    """The commonest gaps. Where checks differ in theirs, each gap names a check that has it."""
    names = defaultdict(list)
    for finding in findings:
        for gap in finding.outcome.not_covered if finding.outcome else []:
            names[gap].append(finding.name)
    if len({tuple(checks) for checks in names.values()}) <= 1:
        return "; ".join(names)
    ranked = sorted(names.items(), key=lambda item: -len(item[1]))
    parts = [
        f"{gap} ({first}{f' and {len(others)} more' if others else ''})"
        for gap, (first, *others) in ranked[:_MOST_GAPS_NAMED]
    ]
    if rest := ranked[_MOST_GAPS_NAMED:]:
        parts.append(f"and {len(rest)} more, listed with each check")
    return "; ".join(parts)


def facts(finding: Finding) -> dict[str, str]:
    """All that is known of a check besides its claim and summary."""
    outcome = shown(finding)
    effort = [f"{finding.seconds:.1f} s"]
    if outcome.draws:
        effort.append(counted(outcome.draws, "draw"))
    if outcome.digits:
        effort.append(f"truth to {outcome.digits} digits")
    found = {
        "Measured": measured(outcome),
        "Tolerance": number(outcome.tolerance) if outcome.unit and outcome.tolerance is not None else "",
        "Would detect": would_detect(outcome),
        "Parameters": parameters(finding.parameters),
        "Tests": "; ".join(outcome.tests),
        "Not covered": "; ".join(outcome.not_covered),
        "Effort": ", ".join(effort),
        "Repeat": finding.command,
    }
    return {label: text for label, text in found.items() if text}


def parameters(values: Mapping[str, JsonValue]) -> str:
    """For the eye: rounded, with long lists cut and options that are off left out."""
    given = [
        (key, value) for key, value in values.items() if value is not None and value is not False and key != "plot"
    ]
    return ", ".join(key if value is True else f"{_SYMBOLS.get(key, key)} = {_value(value)}" for key, value in given)


def _value(value: JsonValue) -> str:
    if isinstance(value, dict):
        return f"{value.get('kind', '')}({parameters({key: value[key] for key in value if key != 'kind'})})"
    if isinstance(value, list):
        if len(value) > 2 and all(item == value[0] for item in value):
            return f"[{_value(value[0])}] × {len(value)}"
        if len(value) > _LONGEST_LIST:
            return f"[{_value(value[0])}, {_value(value[1])}, … {_value(value[-1])}; {len(value)} in all]"
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return number(value) if isinstance(value, float) else textwrap.shorten(str(value), 200, placeholder=" …")


def hardware(machine: Machine, device: str) -> str:
    if device == "cpu":
        return f"{machine.cpu}, {counted(machine.cores, 'core')}"
    power = f", power limit {machine.power_limit_watts:g} W" if machine.power_limit_watts else ""
    return f"{machine.card}, driver {machine.driver}{power}"


def libraries(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {release}" for name, release in versions.items())


def subject(code: Provenance) -> str:
    commit = f" at commit {code.commit}" if code.commit else ""
    return code.name + commit + (f" ({libraries(code.versions)})" if code.versions else "")


def methods(run: Results) -> str:
    """A paragraph for a paper's methods section."""
    versions = dict(run.machine.versions)
    version = versions.pop("wfverify", "(version not recorded)")
    software = ", ".join(filter(None, [run.machine.system, libraries(versions)]))
    outcomes = [finding.outcome for finding in run.findings if finding.outcome]
    sentences = [
        f"We ran {counted(len(run.findings), 'check')} ({run.title}) with wfverify {version} and seed {run.seed} "
        f"on {hardware(run.machine, run.device)} ({software})."
    ]
    if run.subjects:
        sentences.append(f"The subject was {'; '.join(map(subject, run.subjects))}.")
    if run.findings and (shared := parameters(shared_parameters(run.findings))):
        sentences.append(f"The parameters were {shared}.")
    if times := [probe.tau for outcome in outcomes for probe in outcome.probes]:
        sentences.append(f"Times were τ = {_span(times)}.")
    if tests := dict.fromkeys(test for outcome in outcomes for test in outcome.tests):
        sentences.append(f"The tests were: {'; '.join(tests)}.")
    if draws := [outcome.draws for outcome in outcomes if outcome.draws]:
        each = f" in all, and {_span(draws)} each" if len(draws) > 1 else ""
        sentences.append(f"Statistical checks used {sum(draws):,} draws{each}.")
    if digits := [outcome.digits for outcome in outcomes if outcome.digits]:
        sentences.append(f"Reference values were computed in arbitrary precision to {_span(digits)} digits.")
    sentences += _largest_errors(outcomes)
    sentences += [*_significance(run), f"{verdict(run)}."]
    if gaps := not_covered(run.findings):
        sentences.append(f"Not covered: {gaps}.")
    return " ".join(sentences)


def _significance(run: Results) -> list[str]:
    """The false-alarm probability, claimed only for the checks that have a proven level."""
    proven = {finding.name: finding.outcome.level_proven for finding in run.findings if finding.outcome}
    others = [name for name in proven if not proven[name]]
    sentences, count = [], len(proven) - len(others)
    if count:
        which = f"any of {count:,} of the checks" if others else "any check of the run"
        sentences.append(
            f"Thresholds were set, with Bonferroni's correction, so that right code fails {which} with probability at "
            f"most {run.false_alarm:g}."
        )
    if others:
        named = ", ".join(others[:_LONGEST_LIST]) + (" and others" if others[_LONGEST_LIST:] else "")
        which = f"the other {counted(len(others), 'check')} ({named})" if count else "these checks"
        sentences.append(f"No bound on the probability of a false alarm is proven for {which}.")
    return sentences


def shared_parameters(findings: list[Finding]) -> dict[str, JsonValue]:
    first, *others = (finding.parameters for finding in findings)
    return {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}


def largest_error(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=lambda outcome: math.inf if math.isnan(error := abs(outcome.error or 0)) else error)


def _largest_errors(outcomes: list[Outcome]) -> list[str]:
    """A run of many units is a suite, whose table says it better."""
    known = [outcome for outcome in outcomes if outcome.unit and outcome.error is not None]
    units = dict.fromkeys(outcome.unit for outcome in known)
    worst = [largest_error(outcome for outcome in known if outcome.unit == unit) for unit in units]
    return [
        f"The largest error was {measured(outcome)}, with a tolerance of {number(outcome.tolerance or 0.0)}."
        for outcome in (worst if len(units) <= 3 else [])
    ]


def _span(values: list[int] | list[float]) -> str:
    low, high = _value(min(values)), _value(max(values))
    return low if low == high else f"{low} to {high}"
