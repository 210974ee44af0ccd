"""`wfverify compare`: the regression gate."""

from pathlib import Path
from typing import Annotated

import typer


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The baseline: a results.json, or its folder.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The run to judge.")],
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Exit with 1 if a check newly fails, disappears, or is deterministic and loses a digit."""
    from wfverify.report import comparison
    from wfverify.report.stored import read_run

    before, after = read_run(old), read_run(new)
    found = comparison.changes(before, after)
    compared = len({finding.name for finding in before.findings + after.findings})
    if markdown:
        typer.echo(comparison.markdown(found, compared))
    else:
        comparison.print_changes(found, compared)
    raise typer.Exit(1 if any(change.regression for change in found) else 0)
