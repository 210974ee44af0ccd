"""The `wfverify` command. Exit status: 0 all hold, 1 a check failed, 2 bad usage or input."""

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


@app.callback()
def main() -> None:
    """Verify Wright–Fisher diffusion samplers. Exit status: 0 all hold, 1 a check failed, 2 bad usage or input."""
