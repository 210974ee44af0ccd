"""Timings as a page, as text for a terminal, and as files for a paper."""

from collections.abc import Mapping
from pathlib import Path

import rich.table
from rich.console import Console
from rich.text import Text

from wfverify import storage
from wfverify.bench.timings import Timings
from wfverify.report import figures, page, paper, speed, wording
from wfverify.report.speed_figures import speed_figures
from wfverify.results import Results, Table

_ALARMS = ("MISSED", "WRONG", "ERROR")


def speed_page(timings: speed.Runs, runs: Mapping[str, Results] | None = None) -> str:
    """With `runs`, the timings follow their accuracy report."""
    values = {"timings": timings, "speed": speed, "speed_figures": speed_figures(timings)}
    return page.results_page(runs, "speed.html.j2", **values) if runs else page.render("speed.html.j2", **values)


def export(timings: speed.Runs, folder: Path) -> None:
    for figure in speed_figures(timings):
        storage.write(folder / f"{paper.file_stem(figure.title, set())}.pdf", figures.draw(figure, "pdf"))
    if len(timings) > 1:
        paper.write_table(speed.side_by_side(timings), folder / "side-by-side")
    taken: set[str] = set()
    for label, run in timings.items():
        stem = paper.file_stem(label, taken)
        paper.write_table(speed.numbers_table(run), folder / f"{stem}-timings")
        paper.write_table(speed.targets_table(run), folder / f"{stem}-targets")


def print_timings(run: Timings) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 500  # A log is searched, so each case stays on one line.
    for table in (speed.cases_table(run), speed.targets_table(run)):
        if table.rows:
            _print_table(console, table)
    console.print(Text(f"{run.label}: {wording.hardware(run.machine, run.device)}", "dim"))
    console.print(Text(f"{speed.verdict(run)}, in {run.seconds:.0f} s.", "bold" if run.passed else "bold red"))


def _print_table(console: Console, table: Table) -> None:
    # On a narrow terminal the later columns are left to the page.
    shown = len(table.columns) if console.width >= 130 else 4
    grid = rich.table.Table(box=None, pad_edge=False)
    for column in table.columns[:shown]:
        grid.add_column(column, overflow="fold", no_wrap=column in ("case", "a call", "a point"))
    for row in table.rows:
        grid.add_row(*(Text(str(cell), "bold red" * str(cell).startswith(_ALARMS)) for cell in row[:shown]))
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(map(str.rstrip, captured.get().splitlines())), end="\n\n")


def publish(run: Timings, out: Path) -> int:
    """Write timings.json and index.html into `out`, print the tables, and return the exit status."""
    try:
        storage.save(out / "timings.json", run)
    finally:
        print_timings(run)
    storage.write(out / "index.html", speed_page({run.label: run}))
    print(f"Report: {out / 'index.html'}")
    return 0 if run.passed else 1
