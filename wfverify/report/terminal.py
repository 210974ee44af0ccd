"""Verdicts for a terminal or a CI log."""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from wfverify.report import wording
from wfverify.results import Results


def print_verdicts(results: Results) -> None:
    """Failures come last, where the eye lands."""
    console = Console(highlight=False)
    for finding in sorted(results.findings, key=lambda finding: not finding.passed):
        label = (f"{wording.status(finding):6}", "green" if finding.passed else "bold red")
        console.print(Text.assemble(label, (finding.name, "bold"), (f"  {finding.seconds:.1f} s", "dim")))
        console.print(Padding.indent(Text(wording.summary(finding)), 6))
        if finding.passed and finding.outcome and finding.outcome.would_catch:
            console.print(Padding.indent(Text(f"Would catch: {finding.outcome.would_catch}", "dim"), 6))
        if not finding.passed:
            # Unwrapped, so that it can be copied.
            console.print(Text(f"      Repeat: {finding.command}", "dim"), soft_wrap=True)
    console.print(Text(f"\n{wording.verdict(results)}.", "bold green" if results.passed else "bold red"))
