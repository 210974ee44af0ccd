"""The `wfverify` command. Exit status: 0 all hold, 1 a check failed, 2 bad usage or input."""

from typing import Annotated

import typer

from wfverify.commands.bench import bench
from wfverify.commands.check import check
from wfverify.commands.compare import compare
from wfverify.commands.refusal import RefusingGroup
from wfverify.commands.report import report
from wfverify.commands.run import run
from wfverify.commands.training import evaluate, generate, train

app = typer.Typer(cls=RefusingGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(run)
app.command()(check)
app.command()(bench)
app.command()(compare)
app.command()(report)
app.command()(train)
app.command()(evaluate)
app.command()(generate)


def _print_version(asked: bool) -> None:
    if asked:
        from wfverify.machine import release

        typer.echo(f"wfverify {release()}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and a digest of its source.")
    ] = False,
) -> None:
    """Verify Wright–Fisher diffusion samplers. Exit status: 0 all hold, 1 a check failed, 2 bad usage or input."""
