"""Excel workbooks, through the extra `tables`. Each cell keeps the type that it has there."""

import itertools
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from pnnjax.data.cells import number_name, tidy
from pnnjax.data.limits import check_size
from pnnjax.data.readers.dialect import Record
from pnnjax.data.readers.layout import SAMPLE_ROWS, Purpose, as_dataset, check_width, find_table
from pnnjax.data.readers.streams import explained
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Dataset, Table, build_columns
from pnnjax.data.wording import listed, shown
from pnnjax.errors import PnnjaxError

_OLD_EXCEL = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_ROWS_TO_JUDGE_A_SHEET = 50

Row = tuple[int, list[object]]
"""A row's number, and its cells up to the last that is filled. An empty one is None."""


def is_workbook(path: Path, start: bytes) -> bool:
    if not start.startswith(b"PK"):
        return start.startswith(_OLD_EXCEL)
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def read_workbook(path: Path, settings: DataSettings, purpose: Purpose) -> Dataset:
    with explained(path, "Excel workbook"), path.open("rb") as file:
        sheets = list(_xlsx_sheets(path, file) if zipfile.is_zipfile(file) else _xls_sheets(path))
        name, rows = _chosen_sheet(path, sheets, settings)
    source = str(path)
    rows = [row for row in rows if row[0] not in settings.skip_lines]
    settings = replace(settings, decimal=settings.decimal or "point")
    layout = find_table(source, _as_records(rows[:SAMPLE_ROWS]), ",", settings, purpose)
    body = [row for row in rows if row[0] >= layout.first_line]
    lines = [number for number, _ in body]
    for number, cells in body:
        if len(cells) > layout.width:
            check_width(source, number, list(map(_as_text, cells)), layout.width)
    if purpose.every_row and lines:
        lines = [n for n in range(layout.first_line, lines[-1] + 1) if n not in settings.skip_lines]
    check_size(source, (len(lines), layout.width))
    values = np.full((len(lines), layout.width), None, object)
    places = np.searchsorted(lines, [number for number, _ in body])
    for place, (_, cells) in zip(places, body, strict=True):
        values[place, : len(cells)] = cells
    columns = build_columns(values.T, layout.names)
    table = Table(source, columns, np.array(lines), layout.decimal, settings.missing, True)
    dataset = as_dataset(table, layout, f"sheet {shown(name)}", purpose)
    if len(sheets) > 1 and settings.sheet is None:
        titles = (title if is_visible else f"{title} (hidden)" for title, is_visible, _ in sheets)
        dataset.notes.append(f"The workbook's sheets are {listed(titles)}; --sheet picks another.")
    return dataset


Sheet = tuple[str, bool, Iterable[Iterable[object]]]
"""A sheet's name, whether it is visible, and its rows, which are read only on demand."""


def _xlsx_sheets(path: Path, file: IO[bytes]) -> Iterator[Sheet]:
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        check_size(f"{path}, once unpacked,", (sum(m.file_size for m in archive.filelist),), 4)
    for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # Or one far cell would pad every row out to it.
        rows = ((None if c.data_type == "e" else c.value for c in row) for row in sheet.rows)
        yield sheet.title, sheet.sheet_state == "visible", rows


def _xls_sheets(path: Path) -> Iterator[Sheet]:
    import xlrd

    book = xlrd.open_workbook(file_contents=path.read_bytes(), ragged_rows=True)

    def value(cell: xlrd.sheet.Cell) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        return None if cell.ctype == xlrd.XL_CELL_ERROR else cell.value

    for sheet in book.sheets():
        yield sheet.name, not sheet.visibility, (map(value, row) for row in sheet.get_rows())


def _filled_rows(path: Path, rows: Iterable[Iterable[object]]) -> Iterator[Row]:
    total = 0
    for number, row in enumerate(rows, start=1):
        cells = [None if isinstance(cell, str) and not cell.strip() else cell for cell in row]
        total += len(cells)
        # A cell that is a Python object takes about four times a float's room.
        check_size(str(path), (total,), 32)
        while cells and cells[-1] is None:
            cells.pop()
        if cells:
            yield number, cells


class _Candidate(NamedTuple):
    name: str
    start: list[Row]
    rest: Iterator[Row]

    @property
    def has_numbers(self) -> bool:
        return any(isinstance(cell, Real) for _, cells in self.start for cell in cells)

    @property
    def has_columns(self) -> bool:
        return any(len(cells) - cells.count(None) > 1 for _, cells in self.start)


def _chosen_sheet(path: Path, sheets: list[Sheet], settings: DataSettings) -> tuple[str, list[Row]]:
    """Read the named sheet, or else the first visible one that is more than a column of notes."""
    names = [name for name, _, _ in sheets]
    if settings.sheet not in (None, *names):
        raise PnnjaxError(
            f"{path} has no sheet {settings.sheet!r}: give --sheet one of {listed(names)}."
        )
    found = []
    for name, is_visible, cells in sheets:
        if name == settings.sheet or (is_visible and settings.sheet is None):
            rows = _filled_rows(path, cells)
            start = list(itertools.islice(rows, _ROWS_TO_JUDGE_A_SHEET))
            found += [_Candidate(name, start, rows)] if start else []
    if not found:
        raise PnnjaxError(f"{path} has no visible rows: give --sheet one of {listed(names)}.")
    first, *others = [sheet for sheet in found if sheet.has_numbers or sheet.has_columns] or found
    if not first.has_numbers and any(sheet.has_numbers for sheet in others):
        raise PnnjaxError(
            f"{path}: the sheet {first.name!r} holds only words, and may be notes or data; give "
            f"--sheet one of {listed(names)}."
        )
    return first.name, [*first.start, *first.rest]


def _as_records(rows: list[Row]) -> list[Record]:
    """The rows as text, from which to judge where the table lies and whether it has a header."""
    lengths = sorted(len(cells) for _, cells in rows)
    # A stray cell far to the right must not pass for the table's edge.
    width = max(length for length in lengths if length <= 2 * lengths[len(lengths) // 2] + 100)
    padded = ([*map(_as_text, cells), *[""] * (width - len(cells))] for _, cells in rows)
    return [Record(row[0], ",".join(cells), cells) for row, cells in zip(rows, padded, strict=True)]


def _as_text(cell: object) -> str:
    if isinstance(cell, float):
        return number_name(cell)
    return "" if cell is None else tidy(str(cell))
