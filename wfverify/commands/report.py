"""`wfverify report`: stored results in, a page and a paper's files out."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    results: Annotated[
        list[Path], typer.Argument(metavar="RUN", help="results.json or timings.json files, or their folders.")
    ],
    out: Annotated[Path, typer.Option(help="Folder for index.html and paper/.")],
) -> None:
    """Build one page from stored runs, side by side, and export PDF figures, CSV and LaTeX tables and the methods."""
    from wfverify import storage
    from wfverify.report import page, paper, speed, speed_publish, stored, wording
    from wfverify.results import Results

    found = dict(zip(stored.labels(results), map(stored.read_run, results), strict=True))
    runs = {label: run for label, run in found.items() if isinstance(run, Results)}
    timings = speed.labelled({label: run for label, run in found.items() if not isinstance(run, Results)})
    if len(runs) == 1:
        runs = {run.title: run for run in runs.values()}
    storage.prepare_folder(out)
    storage.write(out / "index.html", speed_publish.speed_page(timings, runs) if timings else page.results_page(runs))
    speed_publish.export(timings, out / "paper" / "speed")
    taken: set[str] = set()
    for label, run in runs.items():
        paper.export(run, out / "paper" / (paper.file_stem(label, taken) if len(runs) > 1 else ""))
    verdicts = [wording.verdict(*runs.values())] if runs else []
    for verdict in verdicts + [f"{label}: {speed.verdict(run)}" for label, run in timings.items()]:
        typer.echo(f"{verdict}.")
    typer.echo(f"Report: {out / 'index.html'}\nFor a paper: {out / 'paper'}")
