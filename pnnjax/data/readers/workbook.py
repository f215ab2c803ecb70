"""Excel workbooks, through the extra `tables`. Each cell keeps the type that it has there.

Rows are read one at a time, by openpyxl for XLSX and xlrd for XLS. A reader that loads a sheet as
one rectangle cannot open it if a single stray cell lies far from the table.
"""

import itertools
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np

from pnnjax.data.infer import clean_cell, parse_number, spell_number
from pnnjax.data.readers.files import DataFile
from pnnjax.data.readers.layout import (
    SAMPLE_ROWS,
    TableLayout,
    TextRow,
    build_dataset,
    check_width,
    find_layout,
)
from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import check_size
from pnnjax.data.table import Dataset, RawColumn, build_columns
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import explain_errors, join_values, quote

_OLD_EXCEL = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_ROWS_TO_JUDGE_A_SHEET = 50

_SheetRow = tuple[int, list[object]]
"""A row's number, and its cells up to the last that is filled. An empty cell is None."""
_Sheet = tuple[str, bool, Iterable[Iterable[object]]]
"""A sheet's name, whether it is visible, and its rows, which are read only on demand."""


class _OpenSheet(NamedTuple):
    """A sheet whose first rows have been read, to judge whether it holds the table."""

    name: str
    start: list[_SheetRow]
    rest: Iterator[_SheetRow]

    @property
    def has_numbers(self) -> bool:
        """Whether any of the first rows has a number."""
        return any(isinstance(cell, Real) for _, cells in self.start for cell in cells)

    @property
    def has_columns(self) -> bool:
        """Whether any of the first rows has more than one filled cell."""
        return any(len(cells) - cells.count(None) > 1 for _, cells in self.start)


def is_workbook(file: DataFile) -> bool:
    """Tell whether the file is an XLS workbook, or a zip archive that holds an XLSX one."""
    if not file.first_bytes.startswith(b"PK"):
        return file.first_bytes.startswith(_OLD_EXCEL)
    try:
        with zipfile.ZipFile(file.path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def read_workbook(file: DataFile) -> Dataset:
    """Read the table on one sheet. Its titles and header are found as in a CSV file."""
    path, settings = file.path, file.settings
    problem = f"{path} is not a whole Excel workbook"
    with explain_errors(problem, "save it again"), path.open("rb") as raw:
        is_xlsx = zipfile.is_zipfile(raw)
        try:
            sheets = list(_open_xlsx_sheets(path, raw) if is_xlsx else _open_xls_sheets(path))
        except ImportError as error:
            raise PnnjaxError(
                f"the Excel workbook {path} needs a reader that is not installed: install pnnjax "
                'with its extra "tables" (pip install openpyxl xlrd), or save it as CSV.'
            ) from error
        name, rows = _choose_sheet(path, sheets, settings)
    rows = [(number, cells) for number, cells in rows if number not in file.skip_lines]
    if settings.decimal is None:
        # `find_layout` sees typed numbers spelt with a point, so it must not judge the mark.
        decimal: Literal["point", "comma"] = "comma" if _has_decimal_commas(rows) else "point"
        file = replace(file, settings=replace(settings, decimal=decimal))
    layout = find_layout(file, _spell_rows(rows[:SAMPLE_ROWS]), ",")
    columns, lines = _gather_columns(file, rows, layout)
    dataset = build_dataset(file, columns, lines, layout, f"sheet {quote(name)}")
    if len(sheets) > 1 and settings.sheet is None:
        titles = (title if is_visible else f"{title} (hidden)" for title, is_visible, _ in sheets)
        dataset.notes.append(
            f"The workbook's sheets are {join_values(titles)}; --sheet picks another."
        )
    return dataset


def _has_decimal_commas(rows: list[_SheetRow]) -> bool:
    """Tell whether numbers are stored as text with decimal commas, and none could have a point."""
    texts = {cell for _, cells in rows for cell in cells if isinstance(cell, str)}
    marked = [clean_cell(text) for text in texts if "," in text or "." in text]
    has_commas = any(parse_number(text, ",") is not None for text in marked)
    return has_commas and all(parse_number(text, ".") is None for text in marked)


def _gather_columns(
    file: DataFile, rows: list[_SheetRow], layout: TableLayout
) -> tuple[tuple[RawColumn, ...], HostArray]:
    """Gather the rows under the header into columns, and return each row's number too."""
    body = [(number, cells) for number, cells in rows if number >= layout.first_line]
    for number, cells in body:
        if len(cells) > layout.width:
            check_width(file, number, list(map(_spell_cell, cells)), layout.width)
    lines = filled = [number for number, _ in body]
    if file.keeps_every_row and filled:  # An empty row is then one of missing values.
        lines = [n for n in range(layout.first_line, filled[-1] + 1) if n not in file.skip_lines]
    check_size(str(file.path), (len(lines), layout.width))
    values = np.full((len(lines), layout.width), None, object)
    for index, (_, cells) in zip(np.searchsorted(lines, filled), body, strict=True):
        values[index, : len(cells)] = cells
    return build_columns(values.T, layout.names), np.array(lines)


def _open_xlsx_sheets(path: Path, file: IO[bytes]) -> Iterator[_Sheet]:
    """Open each sheet of an XLSX file. A formula gives its stored result, and an error None."""
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        check_size(f"{path}, once unpacked,", (sum(m.file_size for m in archive.filelist),), 4)
    for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # Or one far cell would pad every row out to it.
        rows = ((None if c.data_type == "e" else c.value for c in row) for row in sheet.rows)
        yield sheet.title, sheet.sheet_state == "visible", rows


def _open_xls_sheets(path: Path) -> Iterator[_Sheet]:
    """Open each sheet of an XLS file, with dates and booleans converted and None for an error."""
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


def _read_filled_rows(path: Path, rows: Iterable[Iterable[object]]) -> Iterator[_SheetRow]:
    """Yield a sheet's rows that are not empty, and refuse a sheet that grows too large."""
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


def _choose_sheet(
    path: Path, sheets: list[_Sheet], settings: DataSettings
) -> tuple[str, list[_SheetRow]]:
    """Read the named sheet, or else the first visible one that is more than a column of notes."""
    names = [name for name, _, _ in sheets]
    if settings.sheet not in (None, *names):
        raise PnnjaxError(
            f"{path} has no sheet {settings.sheet!r}: give --sheet one of {join_values(names)}."
        )
    found = []
    for name, is_visible, cells in sheets:
        if name == settings.sheet or (is_visible and settings.sheet is None):
            rows = _read_filled_rows(path, cells)
            start = list(itertools.islice(rows, _ROWS_TO_JUDGE_A_SHEET))
            found += [_OpenSheet(name, start, rows)] if start else []
    if not found:
        raise PnnjaxError(f"{path} has no visible rows: give --sheet one of {join_values(names)}.")
    first, *others = [sheet for sheet in found if sheet.has_numbers or sheet.has_columns] or found
    if not first.has_numbers and any(sheet.has_numbers for sheet in others):
        raise PnnjaxError(
            f"{path}: the sheet {first.name!r} holds only words, and may be notes or data; give "
            f"--sheet one of {join_values(names)}."
        )
    return first.name, [*first.start, *first.rest]


def _spell_rows(rows: list[_SheetRow]) -> list[TextRow]:
    """Write rows as text of one width, from which `find_layout` can judge them."""
    lengths = sorted(len(cells) for _, cells in rows)
    # A stray cell far to the right must not pass for the table's edge.
    width = max(length for length in lengths if length <= 2 * lengths[len(lengths) // 2] + 100)
    padded = ([*map(_spell_cell, cells), *[""] * (width - len(cells))] for _, cells in rows)
    return [
        TextRow(row[0], ",".join(cells), cells) for row, cells in zip(rows, padded, strict=True)
    ]


def _spell_cell(cell: object) -> str:
    """Write a cell as a CSV file would hold it."""
    if isinstance(cell, float):
        return spell_number(cell)
    return "" if cell is None else clean_cell(str(cell))
