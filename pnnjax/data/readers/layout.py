"""Find where a table starts in its file, and how wide it is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pnnjax.data.cells import is_gap, looks_numeric
from pnnjax.data.limits import check_size
from pnnjax.data.readers.dialect import (
    Line,
    Record,
    choose_decimal,
    choose_delimiter,
    common_width,
    sample_records,
)
from pnnjax.data.readers.header import has_names, is_header, lacks_a_name_for_row_names
from pnnjax.data.settings import DataSettings
from pnnjax.errors import PnnjaxError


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


def detect_layout(
    source: str, lines: Sequence[Line], settings: DataSettings, known_names: Collection[str]
) -> Layout:
    """Decide from a file's first lines. `known_names` are column names seen in training."""
    if not any(text.strip() for _, text in lines):
        raise PnnjaxError(f"{source} is empty: give a file with rows.")
    delimiter = choose_delimiter(source, lines, settings.delimiter)
    records = sample_records(source, lines, delimiter)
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
        titles.append(records.pop(0).line)
    first = _fitted(_uncommented(records[0].cells, width), width)
    body = [_fitted(record.cells, width) for record in records[1:]]
    columns = [[row[i] for row in body] for i in range(width)]
    depth = 50 if width < 2000 else 5
    numeric = [_mostly_numbers(cells[:depth], settings) for cells in columns]
    if header is None:
        header = has_names(first, settings, known_names) or is_header(
            f"{source}, line {records[0].line}", first, columns, numeric, settings
        )
    if header:
        check_width(source, records[0].line, _uncommented(records[0].cells, width), width)
    return Layout(
        delimiter=delimiter,
        decimal=choose_decimal(source, records[header:], delimiter, settings.decimal),
        width=width,
        names=first if header else None,
        numeric=numeric,
        titles=titles,
        trailing=len(records[-1].cells) > width,
        first_line=records[0].line + header * (records[0].text.count("\n") + 1),
    )


def check_width(source: str, line: int, cells: Sequence[str], width: int) -> None:
    """Refuse a ragged row. Empty cells past the last column are harmless."""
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
    """Words above the table. A short row of numbers is no title: it is reported as ragged."""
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
