"""Draws in delimited text: find the table among titles, headers and labels, and read it a block at a time."""

import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from statistics import mode
from typing import IO

import numpy as np

from wfverify.subjects.long_format import to_paths

TIME_NAMES = ("tau", "τ", "time", "generation", "generations", "gen", "cycle", "tick", "step")
PATH_NAMES = ("replicate", "rep", "run", "simulation", "sim", "trial", "path", "seed", "id")
LABEL_NAMES = (*PATH_NAMES, "index", "draw", "psi", "ψ", "copies")
MOST_LONG_NUMBERS = 2**25
"""A table with rows at several times is rearranged in memory."""
_HEAD_LINES = 400
_BLOCK_CHARACTERS = 2**22
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#num!", "#value!", "#ref!", "#name?", "#null!")
_MISSING = {"", "na", "n/a", "<na>", "null", "none", *_SPREADSHEET_ERRORS}
_DECIMAL_COMMA_ALONE = re.compile(r'"?(0,\d+|1,0+|\d,\d+[eE][-+]?\d+)"?')

Label = Callable[[str], int]
"""Numbers the label of a path, which may be any text."""


@dataclass(frozen=True)
class RowForm:
    """What a row should hold: a draw of `letters`, or of counts that sum to `copies`, at each of `times`."""

    letters: int
    copies: int | None
    times: Sequence[float]
    absorbing: bool = False
    """A letter that has fixed stays fixed, so a log may stop there."""

    @property
    def columns(self) -> tuple[int, ...]:
        """Of two letters, the first is enough."""
        return (self.letters * len(self.times), *([len(self.times)] if self.letters == 2 else []))

    def require(self, columns: int, names: Sequence[str] = ()) -> None:
        if columns not in self.columns:
            found = "1 column" if columns == 1 else f"{columns:,} columns"
            listed = f" ({', '.join(names):.80})" if names else ""
            each = "each draw" if len(self.times) == 1 else f"each path of {len(self.times)} times"
            raise ValueError(
                f"it has {found} of draws{listed}, but there are {self.letters} letters, and {each} must be one row"
            )

    def adds_up(self, values: np.ndarray) -> bool:
        """Whether these columns look like every letter of whole draws."""
        sums = values.sum(axis=1) / len(self.times)
        whole = np.isclose(sums, 1, atol=0.01) | np.isclose(sums, self.copies or 1)
        return values.shape[1] == self.columns[0] and bool(whole.sum() > 0.9 * np.isfinite(sums).sum())


@dataclass(frozen=True)
class Dialect:
    separator: str | None
    """None stands for any run of blanks."""

    def with_points(self, line: str) -> str:
        """A comma that does not separate is a decimal comma."""
        return line if self.separator == "," else line.replace(",", ".")

    def cells(self, line: str) -> list[str]:
        """Empty for a comment, and for a blank line."""
        if _is_comment(line) or not line.strip(" \r\n"):
            return []
        line = self.with_points(line)
        cells = (
            next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
            if self.separator
            else line.split()
        )
        return [cell.strip().strip('"') for cell in cells]


@dataclass(frozen=True)
class TableLayout:
    dialect: Dialect
    first_line: int
    """Counted from 1."""
    width: int
    draws: list[int]
    """The columns that hold the draws."""
    time: int | None
    path: int | None
    """The column that says to which path a timed row belongs."""
    names: dict[int, str]
    blank_is_row: bool
    """In a table of one column, a missing value leaves a blank line."""

    @property
    def columns(self) -> list[int]:
        return self.draws + [column for column in (self.time, self.path) if column is not None]


def read_table(file: IO[str], expected: RowForm) -> tuple[list[str], Iterator[np.ndarray]]:
    """The names of the columns of draws, for messages, and blocks of rows that each hold a draw at every time."""
    head = list(islice(file, _HEAD_LINES))
    layout = _find_layout(head, expected)
    names = [f"column {i + 1}" + (f" ({layout.names[i]!r:.40})" if layout.names.get(i) else "") for i in layout.draws]
    labels: dict[str, int] = defaultdict(count().__next__)
    blocks = _blocks(file, head, layout, lambda cell: labels[cell.strip(' "')])
    return names, blocks if layout.time is None else _untimed(blocks, layout, expected, labels)


def _blocks(file: IO[str], head: list[str], layout: TableLayout, label: Label) -> Iterator[np.ndarray]:
    """A missing value is NaN, and so is an empty row among the draws. Empty rows above and below them are skipped."""
    line_number, lines = layout.first_line, head[layout.first_line - 1 :]
    while lines:
        later = file.readlines(_BLOCK_CHARACTERS)
        # Empty rows at the end wait for the next block, which shows whether draws follow them.
        end = len(lines)
        while end and not any(layout.dialect.cells(lines[end - 1])):
            end -= 1
        yield _read_block(lines[:end], line_number, layout, label)
        line_number, lines = line_number + end, lines[end:] + later if later else []


def _untimed(
    blocks: Iterator[np.ndarray], layout: TableLayout, expected: RowForm, labels: dict[str, int]
) -> Iterator[np.ndarray]:
    """Drops a column of times that never changes. If it does change, the table is in long format."""
    width, held, times = len(layout.draws), [], set()
    long = width not in expected.columns
    for block in blocks:
        times |= set(np.unique(block[np.isfinite(block[:, width]), width]).tolist())
        held.append(block)
        if sum(block.size for block in held) > MOST_LONG_NUMBERS:
            break
    else:
        if long or (len(times) > 1 and width in replace(expected, times=[0]).columns):
            table = np.concatenate(held)
            paths = None if layout.path is None else table[:, -1]
            fixed_at = (expected.copies or 1) if expected.absorbing else None
            yield to_paths(table[:, :width], table[:, width], paths, list(labels), expected.times, fixed_at)
            return
    for block in chain(held, blocks):
        times |= set(np.unique(block[np.isfinite(block[:, width]), width]).tolist())
        if long or len(times) > 1:
            raise ValueError(
                f"its rows are at several times, {min(times):g} to {max(times):g}. In long format, a row holds one "
                f"draw, and a file at most {MOST_LONG_NUMBERS:,} numbers"
            )
        labels.clear()
        yield block[:, :width]


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not line.lower().startswith(_SPREADSHEET_ERRORS)


def _number(cell: str) -> float | None:
    try:
        return math.nan if cell.lower() in _MISSING else float(cell)
    except ValueError:
        return None


def _is_number(cell: str) -> bool:
    return cell != "" and _number(cell) is not None


def _find_dialect(lines: list[str], expected: RowForm) -> Dialect:
    def most(matches: Iterator[object]) -> bool:
        return 2 * sum(map(bool, matches)) > len(lines)

    # One column with decimal commas looks like two, but those would add up: 0,25 may be counts of 25 copies.
    commas = [line.strip() for line in lines if "," in line]
    if 1 in expected.columns and commas and all(map(_DECIMAL_COMMA_ALONE.fullmatch, commas)):
        pairs = {"0,1", "1,0", f"0,{expected.copies}"}
        if len(commas) < len(lines) or not pairs.issuperset(commas):
            return Dialect(None)
    return Dialect(next((mark for mark in ";\t|," if most(mark in line for line in lines)), None))


def _find_layout(head: list[str], expected: RowForm) -> TableLayout:
    # Titles come first, so the later half of the head shows what a row of draws looks like.
    filled = [line.strip("\n") for line in head if re.search(r"\w", line) and not line.startswith("#")]
    late = filled[len(filled) // 2 :]
    dialect = _find_dialect(late, expected)
    typical = [cells for line in late if any(map(_is_number, cells := dialect.cells(line)))]
    if not typical:
        raise ValueError(f"no row of numbers is in its first {_HEAD_LINES} lines (expected .npy, or UTF-8 text)")
    width = mode(map(len, typical))
    typical = [cells for cells in typical if len(cells) == width]
    hits = Counter(column for cells in typical for column, cell in enumerate(cells) if _is_number(cell))
    columns = sorted(column for column, found in hits.items() if 2 * found >= len(typical) or found >= 20)

    def holds_draws(cells: list[str]) -> bool:
        return len(cells) == width and 2 * sum(_is_number(cells[column]) for column in columns) > len(columns)

    rows = [(number, cells) for number, line in enumerate(head, 1) if holds_draws(cells := dialect.cells(line))]
    above = _names(head[: rows[0][0] - 1], dialect, width).values() if rows else []
    timed = any(name.lower() in TIME_NAMES for name in above)
    if len(rows) > 1 and not timed and _is_numbered_header(rows[0][1], expected):
        rows = rows[1:]
    if not rows:
        raise ValueError(f"no whole row of numbers is in its first {_HEAD_LINES} lines")
    first_line = rows[0][0]
    values = dict(
        zip(columns, np.array([[_number(cells[i]) for _, cells in rows] for i in columns], float), strict=True)
    )
    header = _names(head[: first_line - 1], dialect, width)
    names = {i: name.lower() for i, name in header.items()}
    columns = [i for i in columns if names.get(i) not in LABEL_NAMES]
    time = next((i for i in columns if names.get(i) in TIME_NAMES), None)
    columns = [i for i in columns if names.get(i) not in TIME_NAMES]
    path = next((i for name in PATH_NAMES for i in names if names[i] == name and time is not None), None)
    if time is not None and (len(set(values[time])) > 1 or len(columns) < min(expected.columns)):
        expected = replace(expected, times=expected.times[:1])  # In long format, a row holds one time.
    # A row that has its time is a draw, even if it is the first and its other cells are no numbers.
    while time is not None and first_line > 1 and _has(dialect.cells(head[first_line - 2]), time, width):
        first_line -= 1

    def too_many() -> bool:
        return len(columns) > 1 and not expected.adds_up(np.column_stack([values[i] for i in columns]))

    if columns and _is_index(values[columns[0]]) and too_many():
        index = columns.pop(0)
        # A row that has its number and nothing else is a missing draw, even above the others.
        while first_line > 1 and _has_only(dialect.cells(head[first_line - 2]), index, width):
            first_line -= 1
    if time is None and len(expected.times) == 1 and len(columns) - 1 in expected.columns:
        time = next((i for i in columns if (values[i] == expected.times[0]).all() and too_many()), None)
        columns = [i for i in columns if i != time]
    expected.require(len(columns), [header[i] for i in columns if i in header])
    double_spaced = len(rows) > 1 and min(np.diff([number for number, _ in rows])) > 1
    return TableLayout(dialect, first_line, width, columns, time, path, header, width == 1 and not double_spaced)


def _names(above: list[str], dialect: Dialect, width: int) -> dict[int, str]:
    """From the last line above the draws that names each column, or that names a time if units follow it."""
    lines = [dialect.cells(line.lstrip("# ")) for line in reversed(above)]
    lines = [cells for cells in lines if len(cells) in (width, width - 1) and None in map(_number, cells)]
    headers = [cells for cells in lines if not any(map(_is_number, cells))]
    timed = [cells for cells in headers if any(cell.lower() in TIME_NAMES for cell in cells)]
    cells = [*timed, *lines, []][0]
    return dict(enumerate(cells, width - len(cells)))  # R leaves the index unnamed.


def _is_numbered_header(cells: list[str], expected: RowForm) -> bool:
    """As pandas writes by default, or a path's times. Should it be a draw, the other rows are still a fair sample."""
    names = cells[1:] if cells[0] == "" else cells
    times = len(expected.times) > 1 and list(map(_number, cells[-len(expected.times) :])) == list(expected.times)
    return times or names == [str(column) for column in range(len(names))]


def _is_index(values: np.ndarray) -> bool:
    return bool((values == values.round()).all() and (np.diff(values) > 0).all())


def _has(cells: list[str], column: int, width: int) -> bool:
    return len(cells) == width and _is_number(cells[column])


def _has_only(cells: list[str], column: int, width: int) -> bool:
    return _has(cells, column, width) and not any(cells[column + 1 :])


def _read_block(lines: list[str], first_line: int, layout: TableLayout, label: Label) -> np.ndarray:
    """NumPy's parser reads a block of plain numbers. Any other block is read line by line, to name what is wrong."""
    dialect = layout.dialect
    every_column = layout.columns == list(range(layout.width))
    if any(line.strip() for line in lines):
        try:
            block = np.loadtxt(
                map(dialect.with_points, lines),
                delimiter=dialect.separator,
                usecols=None if every_column else layout.columns,
                converters=None if layout.path is None else {layout.path: label},
                comments=None,
                quotechar='"',
                ndmin=2,
            )
        except ValueError:
            pass
        else:
            if block.shape[1] == len(layout.columns) and (len(block) == len(lines) or not layout.blank_is_row):
                return block
    rows = [
        _read_row(cells, number, layout, label)
        for number, line in enumerate(lines, first_line)
        if (cells := dialect.cells(line)) or (layout.blank_is_row and not _is_comment(line))
    ]
    return np.array(rows, float).reshape(-1, len(layout.columns))


def _read_row(cells: list[str], line_number: int, layout: TableLayout, label: Label) -> list[float | None]:
    if not any(cells):
        return [math.nan] * len(layout.columns)
    if len(cells) <= max(layout.columns) or any(cells[layout.width :]):
        raise ValueError(f"line {line_number} has {len(cells)} cells, where the rows above have {layout.width}")
    values = [(label if column == layout.path else _number)(cells[column]) for column in layout.columns]
    if None in values:
        raise ValueError(
            f"line {line_number} has {cells[layout.columns[values.index(None)]]!r:.40}, which is not a number"
        )
    return values
