"""A run's figures as PDF, its tables as CSV and LaTeX, and its methods paragraph."""

import csv
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path

from pylatexenc.latexencode import unicode_to_latex

from wfverify import storage
from wfverify.report import figures, ranges, speed, wording
from wfverify.report.speed_figures import speed_figures
from wfverify.results import Figure, Finding, Results, Table

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PRINTED = ("check", "verdict", "error", "tolerance", "draws", "noise", "unit")


def export(accuracy: Mapping[str, Results], timings: speed.Runs, folder: Path) -> None:
    taken = {"speed"}
    for label, run in accuracy.items():
        _export_results(run, folder / file_stem(label, taken) if len(accuracy) > 1 else folder)
    _export_timings(timings, folder / "speed")


def _export_results(run: Results, folder: Path) -> None:
    methods = wording.methods(run)
    storage.write(folder / "methods.txt", methods + "\n")
    storage.write(folder / "methods.tex", latex_text(methods) + "\n")
    rows = list(map(_check_row, run.findings))
    caption = f"{wording.verdict(run)}. Chance may have moved an error by as much as its noise."
    printed = _table("Checks", caption, [{name: row[name] for name in _PRINTED} for row in rows])
    _write_table(printed, folder / "checks", numbers=_table("Checks", caption, rows))
    if tracks := ranges.overview(run):
        storage.write(folder / "where-it-holds.pdf", figures.draw_tracks(tracks, "pdf"))
        storage.write(folder / "where-it-holds.csv", csv_table(_probes(run)))
    taken: set[str] = set()
    for finding in run.findings:
        if finding.outcome is None:
            continue
        stem = file_stem(finding.name, taken)
        for index, figure in enumerate(finding.outcome.figures, 1):
            _write_figure(figure, folder / f"{stem}-figure-{index}")
        for index, table in enumerate(finding.outcome.tables, 1):
            _write_table(table, folder / f"{stem}-table-{index}")


def _export_timings(timings: speed.Runs, folder: Path) -> None:
    for figure in speed_figures(timings):
        _write_figure(figure, folder / file_stem(figure.title, set()))
    if len(timings) > 1:
        _write_table(speed.side_by_side(timings), folder / "side-by-side", speed.side_by_side_numbers(timings))
    taken: set[str] = set()
    for label, run in timings.items():
        stem = file_stem(label, taken)
        _write_table(speed.timing_numbers(run), folder / f"{stem}-timings")
        _write_table(speed.targets_table(run), folder / f"{stem}-targets", speed.target_numbers(run))


def file_stem(name: str, taken: set[str]) -> str:
    """A name that is safe on any file system and not in `taken`, to which it is added."""
    stem = base = "-".join(re.findall("[a-z0-9]+", name.lower()))[:80] or "unnamed"
    repeat = 1
    while stem in taken:
        repeat += 1
        stem = f"{base}-{repeat}"
    taken.add(stem)
    return stem


def _write_figure(figure: Figure, stem: Path) -> None:
    storage.write(stem.with_suffix(".pdf"), figures.draw(figure, "pdf"))
    storage.write(stem.with_suffix(".tex"), _caption(figure.title, figure.caption) + "\n")


def _write_table(table: Table, stem: Path, numbers: Table | None = None) -> None:
    """`numbers` is the table as a spreadsheet wants it, if that differs from how it is printed."""
    storage.write(stem.with_suffix(".csv"), csv_table(numbers or table))
    storage.write(stem.with_suffix(".tex"), latex_table(table))


def _lines(table: Table) -> list[list[str | int | float]]:
    return [[*table.columns], *table.rows]


def csv_table(table: Table) -> str:
    """Numbers keep all their digits. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
        for row in _lines(table)
    )
    return buffer.getvalue()


def latex_table(table: Table) -> str:
    """Needs no package."""
    numeric = [any(not isinstance(cell, str) for cell in column) for column in zip(*_lines(table), strict=False)]
    header, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in _lines(table))
    lines = [
        r"\begin{table}",
        r"\centering",
        _caption(table.title, table.caption),
        rf"\begin{{tabular}}{{{''.join('r' if is_numeric else 'l' for is_numeric in numeric)}}}",
        *(r"\hline", header, r"\hline", *rows, r"\hline"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex_text(text: str) -> str:
    escaped = unicode_to_latex(" ".join(text.split()), unknown_char_policy="unihex", unknown_char_warning=False)
    return escaped.replace("|", r"\textbar{}")  # LaTeX's default font has a dash in its place.


def _latex_cell(cell: str | float) -> str:
    text = wording.number(cell)
    if isinstance(cell, str) or text == "nan":
        # At the start of a row, a bare [ or * would be read as part of the \\ before it.
        return ("{}" if text.lstrip().startswith(("[", "*")) else "") + latex_text(text)
    mantissa, _, exponent = text.replace("inf", r"\infty").partition("e")
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"


def _caption(title: str, caption: str) -> str:
    return rf"\caption{{{latex_text(f'{title}. {caption}')}}}"


def _table(title: str, caption: str, rows: list[dict[str, str | float | None]]) -> Table:
    cells = [["" if cell is None else cell for cell in row.values()] for row in rows]
    return Table(title=title, caption=caption, columns=list(rows[0]) if rows else [], rows=cells)


def _check_row(finding: Finding) -> dict[str, str | float | None]:
    outcome = wording.shown(finding)
    return {
        "check": finding.name,
        "verdict": wording.status(finding),
        "error": outcome.error,
        "tolerance": outcome.tolerance,
        "draws": outcome.draws,
        "noise": outcome.noise,
        "smallest fault": outcome.smallest_fault,
        "unit": outcome.unit,
        "parameters": json.dumps(finding.parameters, ensure_ascii=False),
        "tests": "; ".join(outcome.tests),
        "claim": finding.claim,
        "summary": outcome.summary,
        "likely cause": outcome.cause,
        "not covered": "; ".join(outcome.not_covered),
    }


def _probes(run: Results) -> Table:
    rows = [
        {"check": finding.name, **probe.model_dump(), "unit": finding.outcome.unit}
        for finding in run.findings
        if finding.outcome
        for probe in finding.outcome.probes
    ]
    return _table("Where it holds", "", rows)
