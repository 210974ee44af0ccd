"""What changed between two runs, and which changes are regressions."""

import math
import re
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from wfverify.report import wording
from wfverify.results import Finding, Results

# Rounding differs between machines, so errors below this share of the tolerance count as equal.
_NEGLIGIBLE_SHARE = 0.01


@dataclass(frozen=True)
class Change:
    name: str
    kind: str
    detail: str
    regression: bool = False
    command: str = ""


def changes(old: Results, new: Results) -> list[Change]:
    before = {finding.name: finding for finding in old.findings}
    after = {finding.name: finding for finding in new.findings}
    found = [_change(name, before.get(name), after.get(name)) for name in before | after]
    return [change for change in found if change]


def _change(name: str, old: Finding | None, new: Finding | None) -> Change | None:
    if new is None:
        return Change(name, "disappeared", "It is in the old run and not in the new one.", regression=True)
    summary = wording.summary(new)
    if not new.passed:
        if old is not None and not old.passed:
            return Change(name, "still fails", summary)
        return Change(name, "newly fails", summary, regression=True, command=new.command)
    if old is None:
        return Change(name, "added", summary)
    if not old.passed:
        return Change(name, "fixed", summary)
    return _change_in_digits(old, new)


def _change_in_digits(old: Finding, new: Finding) -> Change | None:
    before, after = old.outcome, new.outcome
    if not (before and after and before.deterministic and after.deterministic):
        return None
    if before.error is None or after.error is None:
        return None
    # The tighter tolerance counts, so that loosening one cannot hide a loss.
    tolerance = min(before.tolerance or 0.0, after.tolerance or 0.0)
    floor = max(_NEGLIGIBLE_SHARE * tolerance, math.ulp(0.0))
    lost = round(math.log10(max(abs(after.error), floor)) - math.log10(max(abs(before.error), floor)), 9)
    if abs(lost) < 1:
        return None
    detail = (
        f"The error went from {wording.number(before.error)} to {wording.number(after.error)}, "
        f"with a tolerance of {wording.number(after.tolerance)}."
    )
    if old.parameters != new.parameters:
        detail += " Its parameters changed too."
    if lost < 0:
        return Change(new.name, "gained digits", detail)
    return Change(new.name, "lost digits", detail, regression=True, command=new.command)


def verdict(found: list[Change], compared: str) -> str:
    regressions = sum(change.regression for change in found)
    start = wording.counted(regressions, "regression") if regressions else "No regression"
    return f"{start} in {compared}"


def print_changes(found: list[Change], compared: str) -> None:
    console = Console(highlight=False, soft_wrap=True)
    for change in sorted(found, key=lambda change: change.regression):
        kind = (change.kind.upper(), "bold red") if change.regression else (change.kind, "dim")
        console.print(Text.assemble(kind, "  ", (change.name, "bold"), "\n    ", change.detail))
        if change.command:
            console.print(Text(f"    Repeat: {change.command}", "dim"))
    regressed = any(change.regression for change in found)
    console.print(Text(f"{verdict(found, compared)}.", "bold red" if regressed else "bold green"))


def markdown(found: list[Change], compared: str) -> str:
    lines = [f"### wfverify: {verdict(found, compared).lower()}"]
    if found:
        lines += ["", "| Check | Change | Detail |", "|---|---|---|"]
    for change in sorted(found, key=lambda change: not change.regression):
        kind = f"**{change.kind}**" if change.regression else change.kind
        lines.append(f"| {_markdown_text(change.name)} | {kind} | {_markdown_text(change.detail)} |")
    if commands := [change.command for change in found if change.command]:
        lines += ["", "To repeat them:", "", *(f"    {line}" for command in commands for line in command.splitlines())]
    return "\n".join(lines)


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$@#!])", r"\\\1", " ".join(text.split()))
