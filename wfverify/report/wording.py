"""The sentences that the terminal, the page and the exports share."""

import json
import math
import textwrap

from wfverify.results import Finding, Machine, Results


def status(finding: Finding) -> str:
    if finding.outcome is None:
        return "ERROR"
    return "PASS" if finding.passed else "FAIL"


def summary(finding: Finding) -> str:
    return finding.outcome.summary if finding.outcome else f"Did not finish: {finding.problem}"


def number(value: str | float | None, digits: int = 4) -> str:
    if value is None:
        return "–"
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def verdict(*runs: Results) -> str:
    findings = [finding for run in runs for finding in run.findings]
    failed = sum(not finding.passed for finding in findings)
    if not findings:
        return "No check ran"
    if failed:
        return f"{failed} of {counted(len(findings), 'check')} failed"
    return "The check holds" if len(findings) == 1 else f"All {len(findings)} checks hold"


def share_of_tolerance(finding: Finding) -> float | None:
    outcome = finding.outcome
    if outcome is None or outcome.error is None or not outcome.tolerance:
        return None
    share = abs(outcome.error / outcome.tolerance)
    return math.inf if math.isnan(share) else share


def severity(finding: Finding) -> tuple[bool, float]:
    """Sorts failures above passes, and then by the share of the tolerance used."""
    share = share_of_tolerance(finding)
    if share is None:
        share = 0.0 if finding.passed else math.inf
    return not finding.passed, share


def parameters(finding: Finding) -> str:
    values = {key: json.dumps(value, ensure_ascii=False) for key, value in finding.parameters.items()}
    return ", ".join(f"{key} = {textwrap.shorten(text, 300, placeholder=' …')}" for key, text in values.items())


def hardware(machine: Machine, device: str) -> str:
    if device == "cpu":
        return f"{machine.cpu}, {counted(machine.cores, 'core')}"
    power = f", power limit {machine.power_limit_watts:g} W" if machine.power_limit_watts else ""
    return f"{machine.card}, driver {machine.driver}{power}"


def methods(run: Results) -> str:
    """A paragraph for a paper's methods section."""
    versions = dict(run.machine.versions)
    version = versions.pop("wfverify", "(version not recorded)")
    libraries = "".join(f", {name} {release}" for name, release in versions.items())
    outcomes = [finding.outcome for finding in run.findings if finding.outcome]
    draws = [outcome.draws for outcome in outcomes if outcome.draws]
    digits = [outcome.digits for outcome in outcomes if outcome.digits]
    sentences = [
        f"We ran {counted(len(run.findings), 'check')} ({run.title}) with wfverify {version} and seed {run.seed} "
        f"on {hardware(run.machine, run.device)} ({run.machine.system}{libraries})."
    ]
    if draws:
        sentences.append(f"Statistical checks used {sum(draws):,} draws in all, and {_span(draws)} each.")
    if digits:
        sentences.append(f"Reference values were computed in arbitrary precision to {_span(digits)} digits.")
    sentences.append(
        f"Thresholds were set so that right code fails any check of the run with probability at most "
        f"{run.false_alarm:g}. {verdict(run)}."
    )
    return " ".join(sentences)


def _span(values: list[int]) -> str:
    return f"{min(values):,}" if min(values) == max(values) else f"{min(values):,} to {max(values):,}"
