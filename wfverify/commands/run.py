"""`wfverify run`: suites in, verdicts and a report out."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer


def run(
    suites: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SUITE",
            help="TOML files, or built-in suites: default, full, deep, gpu, limits, training, training-short.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="Folder for results.json, junit.xml and index.html.")] = Path("out"),
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run only this check, group or pattern. May be repeated.")
    ] = None,
    subject: Annotated[
        str | None,
        typer.Option(metavar="MODULE:MAKE", help="Check your code: make(process) returns an object with its methods."),
    ] = None,
    arrays: Annotated[
        Literal["numpy", "torch", "jax", "cupy"] | None, typer.Option(help="The kind of array that the subject takes.")
    ] = None,
    list_checks: Annotated[bool, typer.Option("--list", help="List the checks, and run none.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Print each claim, and each check as it ends.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same results on any workers.")] = 0,
    draws: Annotated[float | None, typer.Option(metavar="N", help="Draws for each check that draws, as 1e9.")] = None,
    device: Annotated[Literal["cpu", "gpu"], typer.Option(help="gpu also compares Numba with CuPy.")] = "cpu",
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Local processes.", show_default="all cores")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Send the work to a Dask cluster.")] = None,
) -> None:
    """Check wfverify's processes, or your own, against the truth. An interrupted run resumes when repeated."""
    from wfverify import get_threads
    from wfverify.checks.parameters import MOST_DRAWS
    from wfverify.report.stored import prepare_out
    from wfverify.runner.cluster import cluster_workers
    from wfverify.runner.run import Run
    from wfverify.runner.workers import local_workers

    if draws is not None and not (1 <= draws <= MOST_DRAWS and draws.is_integer()):
        raise ValueError(f"--draws must be a whole number from 1 to {MOST_DRAWS:.0e}, got {draws:g}")
    if workers is not None and scheduler is not None:
        raise ValueError("--workers counts local processes, and cannot be given with --scheduler")
    given = {"draws": None if draws is None else int(draws), "subject": subject, "arrays": arrays}
    job = Run(suites or ["default"], out, only=only or (), seed=seed, device=device, **given)
    for reason, count in Counter(job.left_out.values()).items():
        typer.echo(f"Left out {count} of the suite's checks: {reason}.", err=True)
    if list_checks:
        width = max(len(line.name) for line in job.lines)
        typer.echo("\n".join(f"{line.name:{width}}  {line.claim}" for line in job.lines))
        return

    pool = local_workers(workers or get_threads(), device) if scheduler is None else cluster_workers(scheduler, device)
    try:
        with pool as running:
            prepare_out(out, "results.json")
            results = job.results(running, verbose)
    except KeyboardInterrupt:
        typer.echo("wfverify: interrupted; run the same command again to resume", err=True)
        raise typer.Exit(130) from None

    from wfverify.report.publish import publish

    status = publish(results, out, verbose)
    job.discard_progress()
    raise typer.Exit(status)
