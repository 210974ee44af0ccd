"""Verdicts for a terminal or a CI log."""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from wfverify.report import wording
from wfverify.results import Finding, Results


def print_verdicts(results: Results, shown: list[Finding]) -> None:
    """The worst failure comes last, where the eye lands."""
    console = Console(highlight=False)
    console.soft_wrap = not console.is_terminal  # A log is searched, so its sentences stay on one line.
    passes = [finding for finding in shown if finding.passed]
    failures = sorted((finding for finding in shown if not finding.passed), key=wording.severity, reverse=True)
    for finding in passes + failures[::-1]:
        label = (f"{wording.status(finding):6}", "green" if finding.passed else "bold red")
        seconds = f"  {finding.seconds:.1f} s" if finding.seconds else ""
        console.print(Text.assemble(label, (finding.name, "bold"), (seconds, "dim")))
        _print_indented(console, Text(wording.summary(finding)))
        if finding.passed and finding.outcome and finding.outcome.would_catch:
            _print_indented(console, Text(f"Would catch: {finding.outcome.would_catch}", "dim"))
        if not finding.passed:
            # Unwrapped, so that it can be copied.
            console.print(Text(f"      Repeat: {finding.command}", "dim"), soft_wrap=True)
    console.print(Text(f"\n{wording.verdict(results)}.", "bold green" if results.passed else "bold red"))


def _print_indented(console: Console, text: Text) -> None:
    console.print(Padding.indent(text, 6) if console.is_terminal else Text("      ") + text)
