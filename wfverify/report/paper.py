"""A run's figures as PDF, its tables as CSV and LaTeX, and its methods paragraph."""

import csv
import io
import re
from pathlib import Path

from pylatexenc.latexencode import unicode_to_latex

from wfverify import storage
from wfverify.report import figures, wording
from wfverify.results import Results, Table

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def export(run: Results, folder: Path) -> None:
    methods = wording.methods(run)
    storage.write(folder / "methods.txt", methods + "\n")
    storage.write(folder / "methods.tex", latex_text(methods) + "\n")
    write_table(_overview(run), folder / "checks")
    taken: set[str] = set()
    for finding in run.findings:
        if finding.outcome is None:
            continue
        stem = file_stem(finding.name, taken)
        for index, figure in enumerate(finding.outcome.figures, 1):
            storage.write(folder / f"{stem}-figure-{index}.pdf", figures.draw(figure, "pdf"))
            storage.write(folder / f"{stem}-figure-{index}.tex", _caption(figure.title, figure.caption) + "\n")
        for index, table in enumerate(finding.outcome.tables, 1):
            write_table(table, folder / f"{stem}-table-{index}")


def file_stem(name: str, taken: set[str]) -> str:
    """A name that is safe on any file system and not in `taken`, to which it is added."""
    stem = base = "-".join(re.findall("[a-z0-9]+", name.lower()))[:80] or "unnamed"
    repeat = 1
    while stem in taken:
        repeat += 1
        stem = f"{base}-{repeat}"
    taken.add(stem)
    return stem


def write_table(table: Table, stem: Path) -> None:
    storage.write(stem.with_suffix(".csv"), csv_table(table))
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


def _overview(run: Results) -> Table:
    rows: list[list[str | int | float]] = []
    for finding in run.findings:
        measured = [getattr(finding.outcome, field, None) for field in ("error", "tolerance", "draws")]
        rows.append([finding.name, wording.status(finding), *("" if value is None else value for value in measured)])
    return Table(
        title="Checks",
        caption=f"{wording.verdict(run)}. Errors and tolerances are in each check's own unit.",
        columns=["check", "verdict", "error", "tolerance", "draws"],
        rows=rows,
    )
