"""`wfverify report`: stored results in, a page and a paper's files out."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    results: Annotated[list[Path], typer.Argument(metavar="RESULTS...", help="results.json files, or their folders.")],
    out: Annotated[Path, typer.Option(help="Folder for index.html and paper/.")],
) -> None:
    """Build one page from stored runs, side by side, and export PDF figures, CSV and LaTeX tables and the methods."""
    from wfverify import storage
    from wfverify.report import page, paper, stored, wording

    runs = dict(zip(stored.labels(results), map(stored.read_run, results), strict=True))
    if len(runs) == 1:
        runs = {run.title: run for run in runs.values()}
    storage.prepare_folder(out)
    storage.write(out / "index.html", page.results_page(runs))
    taken: set[str] = set()
    for label, run in runs.items():
        paper.export(run, out / "paper" / (paper.file_stem(label, taken) if len(runs) > 1 else ""))
    typer.echo(f"{wording.verdict(*runs.values())}.\nReport: {out / 'index.html'}\nFor a paper: {out / 'paper'}")
