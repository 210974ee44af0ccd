"""The gate: what changed between two runs of either kind, and how it is printed."""

import re
import shlex
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from wfverify.bench.timings import Timings
from wfverify.report import slowdowns, wording
from wfverify.report.regressions import Change, check_change
from wfverify.report.stored import StoredRun
from wfverify.report.terminal import STYLES
from wfverify.results import CDF_GAP, RANKS, Finding, Outcome, Results, Status


@dataclass(frozen=True)
class Comparison:
    changes: dict[str, Change]
    commands: dict[str, str]
    """To repeat each check or case that stops the gate."""
    compared: str

    @property
    def status(self) -> Status:
        return max((change.status for change in self.changes.values()), key=RANKS.__getitem__, default="pass")

    @property
    def verdict(self) -> str:
        statuses = [change.status for change in self.changes.values()]
        worse, unsure = statuses.count("fail"), statuses.count("inconclusive")
        if worse:
            more = f", and {unsure} inconclusive" if unsure else ""
            return f"{wording.counted(worse, 'regression')} in {self.compared}{more}"
        if unsure:
            return f"Inconclusive: a regression could be hidden in {unsure} of {self.compared}"
        return f"No regression in {self.compared}"


def compare(old: StoredRun, new: StoredRun) -> Comparison:
    if old.format != new.format:
        raise ValueError(f"the old run is a {old.format} file and the new a {new.format} file: give two of one kind")
    before, after = _findings(old), _findings(new)
    for name in [name for name, finding in before.items() if finding.sums_up]:  # Its cases speak for it.
        if name not in after or (not before[name].passed and after[name].status != "inconclusive"):
            del before[name]
            after.pop(name, None)
    found = {name: check_change(before.get(name), after.get(name)) for name in before | after}
    compared = wording.counted(len(found), "check" if isinstance(new, Results) else "case")
    if isinstance(old, Timings) and isinstance(new, Timings):
        found |= slowdowns.changes(old, new)
    elif old.device != new.device:
        detail = f"The old run was on a {old.device.upper()}, and the new on a {new.device.upper()}."
        found["device"] = Change("not compared", detail, "inconclusive")
    changes = {name: change for name, change in found.items() if change}
    if not after and not before:
        changes["all"] = Change("not compared", "Neither run holds anything.", "inconclusive")
    stopped = (name for name, change in changes.items() if change.status != "pass" and name in after)
    return Comparison(changes, {name: after[name].command for name in stopped if after[name].command}, compared)


def _findings(run: StoredRun) -> dict[str, Finding]:
    """A timed case is also a check, of what its call returns."""
    if isinstance(run, Results):
        return {finding.name: finding for finding in run.findings}
    findings = {}
    bench = "wfverify bench --device gpu" if run.device == "gpu" else "wfverify bench"
    for name, case in run.cases.items():
        outcome = Outcome(passed=True, summary="It is in the new run only.")
        if seen := case.accuracy:
            outcome = Outcome(passed=seen.passed, summary=seen.summary, error=seen.error, draws=seen.draws)
            if seen.draws:
                outcome.unit, outcome.noise = CDF_GAP, seen.sampling_error or None
        findings[name] = Finding(
            name=name,
            claim="",
            parameters=case.parameters,
            command="" if "tolerance" in case.parameters else f"{bench} --only {shlex.quote(name)}",
            seconds=0,
            outcome=None if case.problem else outcome,
            problem=case.problem,
        )
    return findings


def print_changes(found: Comparison) -> None:
    console = Console(highlight=False, soft_wrap=True)
    for name, change in sorted(found.changes.items(), key=lambda item: RANKS[item[1].status]):
        kind = (change.kind, "dim") if change.status == "pass" else (change.kind.upper(), STYLES[change.status])
        console.print(Text.assemble(kind, "  ", (name, "bold"), "\n    ", change.detail))
        if name in found.commands:
            console.print(Text(f"    Repeat: {found.commands[name]}", "dim"))
    console.print(Text(f"{found.verdict}.", STYLES[found.status]))


def markdown(found: Comparison) -> str:
    lines = [f"### wfverify: {found.verdict.lower()}"]
    if found.changes:
        lines += ["", "| Check | Change | Detail |", "|---|---|---|"]
    for name, change in sorted(found.changes.items(), key=lambda item: -RANKS[item[1].status]):
        kind = change.kind if change.status == "pass" else f"**{change.kind}**"
        lines.append(f"| {_markdown_text(name)} | {kind} | {_markdown_text(change.detail)} |")
    if commands := found.commands.values():
        lines += ["", "To repeat them:", "", *(f"    {line}" for command in commands for line in command.splitlines())]
    return "\n".join(lines)


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$@#!])", r"\\\1", " ".join(text.split()))
