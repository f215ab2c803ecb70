"""Find where a table starts in its file, and how wide it is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pnnjax.data.cells import is_gap, looks_numeric, tidy
from pnnjax.data.limits import check_size
from pnnjax.data.readers.dialect import Record, choose_decimal, common_width
from pnnjax.data.readers.header import (
    has_names,
    is_header,
    is_second_header,
    lacks_a_name_for_row_names,
)
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Dataset, Rows, Table
from pnnjax.data.wording import counted, listed, shown
from pnnjax.errors import PnnjaxError

SAMPLE_ROWS = 500
_TOTALS = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?", re.IGNORECASE)


class Purpose(NamedTuple):
    """What is known of a file that is read after the training file."""

    known_names: tuple[str, ...] = ()
    """The names of the columns that training saw."""
    every_row: bool = False
    """Whether each row is owed a prediction, even one that holds nothing but gaps."""
    known_encoding: str | None = None
    """The encoding that the training file was read with, for a file that is not Unicode."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str | None
    width: int
    names: list[str] | None
    numeric: list[bool]
    titles: list[int]
    first_line: int
    trailing: bool


def find_table(
    source: str, records: list[Record], delimiter: str, settings: DataSettings, purpose: Purpose
) -> Layout:
    """Decide from a file's first rows that are not blank."""
    records = list(records)
    if not records:
        raise PnnjaxError(f"{source} has no cells, or starts with an open quote: check its start.")
    width = _width(records)
    check_size(source, (1, width))
    titles = []
    header = settings.header
    while len(records) > 1:
        if header is not False and lacks_a_name_for_row_names(records, width):
            header, records[0] = True, records[0]._replace(cells=["", *records[0].cells])
            break
        if not _is_title(records[0], records[1], width, settings):
            break
        titles.append(records.pop(0))
    first = _fitted(_uncommented(records[0].cells, width), width)
    body = [_fitted(record.cells, width) for record in records[1:]]
    columns = [[row[i] for row in body] for i in range(width)]
    depth = 50 if width < 2000 else 5
    numeric = [_mostly_numbers(cells[:depth], settings) for cells in columns]
    if header is None:
        header = has_names(first, settings, purpose.known_names) or is_header(
            f"{source}, line {records[0].line}", first, columns, numeric, settings
        )
    if header:
        check_width(source, records[0].line, _uncommented(records[0].cells, width), width)
        if body and is_second_header(first, columns, numeric, settings):
            upper, lower = records[0].line, records[1].line
            raise PnnjaxError(
                f"{source}, line {lower} ({listed(body[0], 4)}) looks like a second header row or "
                f"a row of units: give --skip-lines {lower}, or {upper} if the names are in line "
                f"{lower}. If it is data, correct it or give --header True."
            )
        first_line = records[0].line + records[0].text.count("\n") + 1
    elif purpose.every_row and (full := [t.line for t in titles if len(t.cells) == width]):
        raise PnnjaxError(
            f"{source}, line {full[0]} may be a title or a row with gaps: give --skip-lines "
            f"{full[0]}, or add a header."
        )
    else:
        first_line = 1 if purpose.every_row and not titles else records[0].line
    return Layout(
        delimiter=delimiter,
        decimal=choose_decimal(source, records[header:], delimiter, settings.decimal),
        width=width,
        names=first if header else None,
        numeric=numeric,
        titles=[title.line for title in titles],
        trailing=len(records[-1].cells) > width,
        first_line=first_line,
    )


def as_dataset(table: Table, layout: Layout, origin: str, purpose: Purpose) -> Dataset:
    """Check what stands at the table's foot, and say what was read."""
    if not len(table):
        raise no_rows(table.source)
    _refuse_totals(table)
    # Among rows to predict, words in a column of words may be a row with gaps.
    _refuse_footnotes(table, layout.numeric if purpose.every_row else [True] * layout.width)
    notes = [
        f"Read {counted(len(table), 'row')} of {counted(len(table.columns), 'column')} from "
        f"{table.source}: {origin}, {'with a' if layout.names else 'no'} header."
    ]
    if layout.trailing:
        notes.append(f"Left out the empty cells after column {layout.width}.")
    if layout.titles:
        lines = "lines" if len(layout.titles) > 1 else "line"
        notes.append(f"Skipped {lines} {listed(layout.titles)} above the table, as a title.")
    return Dataset(table.source, Rows(table), takes_target=True, notes=notes)


def no_rows(source: str) -> PnnjaxError:
    return PnnjaxError(f"{source} has names but no rows: add rows, or give --header False.")


def _refuse_totals(table: Table) -> None:
    """Refuse a spreadsheet's last row of totals, which could pass for one more example."""
    for column in table.columns[:2]:
        last = tidy(str(column.values[-1]))
        if _TOTALS.fullmatch(last) and np.sum(column.values == column.values[-1]) == 1:
            raise PnnjaxError(
                f"{table.place(len(table) - 1, column)}: {last!r} looks like a summary of the rows "
                f"above; give --skip-lines {table.line(-1)}, or rename it if it is data."
            )


def _refuse_footnotes(table: Table, may_hold_one: list[bool]) -> None:
    lines: list[int] = []
    for row in reversed(range(len(table) if len(table.columns) > 1 else 0)):
        cells = (column.values[row] for column in table.columns)
        filled = [(j, cell) for j, cell in enumerate(cells) if cell is not None and cell == cell]
        if len(filled) != 1 or not (may_hold_one[filled[0][0]] and _is_sentence(filled[0][1])):
            break
        lines, text = [table.line(row), *lines], filled[0][1]
    if lines:
        raise _footnote(table.source, lines, text)


def _is_sentence(cell: object) -> bool:
    return isinstance(cell, str) and " " in cell.strip() and not looks_numeric(cell.strip())


def _footnote(source: str, lines: list[int], text: str) -> PnnjaxError:
    return PnnjaxError(
        f"{source}, line {lines[0]}: {shown(text)} looks like a footnote, and no row of data; "
        f"remove it, or give --skip-lines {' '.join(map(str, lines[:20]))}."
    )


def check_width(source: str, line: int, cells: Sequence[str], width: int) -> None:
    """Refuse a ragged row. Empty cells past the last column are harmless."""
    if len(cells) < width and _is_sentence(cells[0]) and not any(map(looks_numeric, cells)):
        raise _footnote(source, [line], cells[0])
    if len(cells) < width or any(cell.strip() for cell in cells[width:]):
        raise PnnjaxError(
            f"{source}, line {line}, column {min(len(cells), width) + 1}: the row has "
            f"{len(cells)} cell{'s' * (len(cells) > 1)} where the others have {width}; correct "
            f"it, or give --skip-lines {line}, or --delimiter if the cells were cut wrongly."
        )


def _width(records: Sequence[Record]) -> int:
    """The common width, less trailing columns that are empty in every row."""
    width, _ = common_width([r for r in records if len(r.cells) > 1] or records)
    rows = [record.cells for record in records if len(record.cells) == width]
    while width > 1 and not any(cells[width - 1] for cells in rows):
        width -= 1
    return width


def _fitted(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def _uncommented(cells: list[str], width: int) -> list[str]:
    """NumPy writes "# " before a header."""
    if cells[0] == "#" and len(cells) > width and cells[width]:
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]]


def _is_title(record: Record, following: Record, width: int, settings: DataSettings) -> bool:
    """Say whether a row is words above the table. A short row of numbers is ragged instead."""
    filled = [cell for cell in record.cells if cell]
    if record.text.lstrip('"').startswith("#"):
        cells = _uncommented(record.cells, width)
        return len(cells) != width or len(filled) == 1 < width or following.text.startswith("#")
    numbers = sum(map(looks_numeric, filled))
    if width == 1 or looks_numeric(filled[0]) or numbers > len(filled) / 2:
        return False
    header_follows = not any(map(looks_numeric, following.cells))
    if len(filled) == 1:
        # One word in a full-width row may also be a label whose inputs are all missing.
        padded = len(record.cells) >= width
        return not padded or bool(record.cells[0]) or (header_follows and width > 2)
    if len(record.cells) >= width and not any(record.cells[width:]):
        return len(filled) <= width / 2 and header_follows and len(following.cells) >= width > 3
    return abs(len(record.cells) - width) > 1 or header_follows or settings.header is False


def _mostly_numbers(cells: Sequence[str], settings: DataSettings) -> bool:
    present = [cell for cell in cells if not is_gap(cell, settings.missing, among_numbers=True)]
    return 2 * sum(map(looks_numeric, present)) >= len(present) > 0
