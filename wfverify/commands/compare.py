"""`wfverify compare`: the regression gate."""

from pathlib import Path
from typing import Annotated

import typer


def compare(
    old: Annotated[
        Path, typer.Argument(metavar="OLD", help="The baseline: a results.json or timings.json, or its folder.")
    ],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The run to judge.")],
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Exit with 1 if a check newly fails, disappears, or is deterministic and loses a digit, or if a case slows."""
    from wfverify.bench.timings import Timings
    from wfverify.report import comparison, slowdowns, wording
    from wfverify.report.stored import read_run
    from wfverify.results import Results

    before, after = read_run(old), read_run(new)
    if isinstance(before, Results) and isinstance(after, Results):
        found = comparison.changes(before, after)
        compared = wording.counted(len({finding.name for finding in before.findings + after.findings}), "check")
    elif isinstance(before, Timings) and isinstance(after, Timings):
        found, compared = slowdowns.changes(before, after), wording.counted(len(before.cases | after.cases), "case")
    else:
        raise ValueError(f"{old} is a {before.format} file and {new} is a {after.format} file: give two of one kind")
    if markdown:
        typer.echo(comparison.markdown(found, compared))
    else:
        comparison.print_changes(found, compared)
    raise typer.Exit(1 if any(change.regression for change in found) else 0)
