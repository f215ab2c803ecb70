"""CSV, TSV and their relatives. Rows are checked here, and Arrow converts them in batches."""

from collections.abc import Callable, Container, Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pnnjax.data.cells import MISSING
from pnnjax.data.limits import check_size
from pnnjax.data.readers.dialect import (
    Line,
    Record,
    choose_delimiter,
    sample_records,
    spaced,
    split_record,
)
from pnnjax.data.readers.layout import (
    SAMPLE_ROWS,
    Layout,
    Purpose,
    as_dataset,
    check_width,
    find_table,
    no_rows,
)
from pnnjax.data.readers.streams import check_length, numbered_lines
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Dataset, Table, build_columns
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.memory import release_freed_memory

if TYPE_CHECKING:
    import pyarrow

_SAMPLE_CHARACTERS = 300_000
_BATCH_CHARACTERS = 2**23
_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}

Lines = Callable[[], Generator[Line, None, None]]


class _Batch(NamedTuple):
    numbers: list[int]
    texts: list[str]


def read_delimited(path: Path, encoding: str, settings: DataSettings, purpose: Purpose) -> Dataset:
    source, lines = str(path), partial(numbered_lines, path, encoding, settings.skip_lines)
    sample = _sample(lines)
    if not sample:
        raise PnnjaxError(f"{source} is empty: give a file with rows.")
    delimiter = choose_delimiter(source, sample, settings.delimiter)
    records = sample_records(source, sample, delimiter)
    layout = find_table(source, records, delimiter, settings, purpose)
    check_length(path, layout.width)
    as_text = _text_columns(layout, records, settings)
    pieces: list[list[HostArray]] = [[] for _ in range(layout.width)]
    numbers: list[HostArray] = []
    for batch in _batches(source, lines, layout, purpose.every_row):
        numbers.append(np.array(batch.numbers))
        check_size(source, (sum(map(len, numbers)), layout.width))
        for piece, cells in zip(pieces, _convert(batch, layout, as_text, settings), strict=True):
            piece.append(cells)
    if not numbers:
        raise no_rows(source)
    # Popping frees each column's pieces as soon as they are joined.
    pieces.reverse()
    columns = build_columns(
        (np.concatenate(pieces.pop()) for _ in range(layout.width)), layout.names
    )
    release_freed_memory()
    table = Table(source, columns, np.concatenate(numbers), layout.decimal, settings.missing, True)
    marks = ", decimal commas" if layout.decimal == "," else ""
    origin = f"separated by {_DELIMITER_NAMES.get(delimiter, repr(delimiter))}{marks}"
    return as_dataset(table, layout, origin, purpose)


def _sample(opened: Lines) -> list[Line]:
    sample: list[Line] = []
    size = filled = 0
    with closing(opened()) as lines:
        for line in lines:
            if not line[1].strip() and not (sample and sample[-1][1].strip()):
                continue
            sample.append(line)
            size, filled = size + len(line[1]), filled + 1
            if filled >= SAMPLE_ROWS or size > _SAMPLE_CHARACTERS * (1 if filled > 20 else 20):
                break
    return sample


def _text_columns(layout: Layout, records: list[Record], settings: DataSettings) -> set[int]:
    """Columns whose spelling must survive, such as the labels "007" or "TRUE"."""
    asked = {str(key).casefold() for key in settings.categorical}
    names = layout.names or [""] * layout.width
    padded = {
        i for row in records for i, c in enumerate(row.cells) if c[:1] == "0" and c[1:].isdigit()
    }
    return {
        i
        for i, name in enumerate(names)
        if not layout.numeric[i] or i in padded or asked & {name.casefold(), str(i + 1)}
    }


def _batches(source: str, opened: Lines, layout: Layout, every_row: bool) -> Iterator[_Batch]:
    """Rows of the right width, with the line on which each starts."""
    delimiter, width = layout.delimiter, layout.width
    blank = delimiter + ' \t\xa0"'
    numbers, texts = batch = _Batch([], [])
    size = unclear = 0
    # Arrow pays for every column of every batch, so wide tables get larger ones.
    largest = _BATCH_CHARACTERS * min(1 + width // 1000, 16)
    with closing(opened()) as numbered:
        lines = spaced(numbered, delimiter)
        for number, text in lines:
            if number < layout.first_line:
                continue
            if not text.strip(blank):
                # A row of gaps has its delimiters, or in a table of one column its quotes.
                if not (every_row and (delimiter in text or '"' in text)):
                    unclear = unclear or (every_row and width == 1 and number)
                    continue
                text = '""' + delimiter * (width - 1)
            if unclear:
                raise PnnjaxError(
                    f"{source}, line {unclear} is blank, which in one column may be a gap or no "
                    "row at all: write NA for a gap, or remove the line."
                )
            if "\0" in text:
                raise PnnjaxError(
                    f"{source}, line {number} holds a zero byte, so the file is damaged: "
                    f"save it again, or give --skip-lines {number}."
                )
            if '"' in text or text.count(delimiter) != width - 1:
                _, cells = split_record(source, (number, text), lines, delimiter)
                check_width(source, number, cells, width)
                text = _plain_row(cells[:width], delimiter)
            numbers.append(number)
            texts.append(text)
            size += len(text)
            if size > largest:
                yield batch
                numbers, texts = batch = _Batch([], [])
                size = 0
    if texts:
        yield batch


def _plain_row(cells: list[str], delimiter: str) -> str:
    """Write the cells again as Arrow reads them, with no space before a quote and none spare."""
    return delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells)


def _convert(
    batch: _Batch, layout: Layout, as_text: set[int], settings: DataSettings
) -> Iterator[HostArray]:
    """Each column of a batch: float64 if Arrow read every cell as a number, else objects."""
    import pyarrow
    from pyarrow import csv

    text, names = "\n".join(batch.texts), [str(j) for j in range(layout.width)]
    delimiter = layout.delimiter if layout.delimiter.isascii() else "\x1f"
    data = pyarrow.py_buffer(text.replace(layout.delimiter, delimiter).encode())
    markers = MISSING if settings.missing is None else settings.missing

    def read(as_text: Container[int]) -> "pyarrow.Table":
        return csv.read_csv(
            data,
            csv.ReadOptions(use_threads=False, block_size=data.size + 1, column_names=names),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            csv.ConvertOptions(
                column_types={
                    n: "string" if j in as_text else "double" for j, n in enumerate(names)
                },
                null_values=["", *markers],
                strings_can_be_null=True,
                decimal_point=layout.decimal or ".",
            ),
            memory_pool=pyarrow.system_memory_pool(),
        )

    try:
        columns = read(as_text).columns
    except pyarrow.ArrowInvalid:  # Only the columns that hold more than plain numbers become text.
        found = read(range(layout.width)).columns
        columns = [c if j in as_text else _numbers_if_plain(c, layout) for j, c in enumerate(found)]
    for column in columns:
        yield _as_objects(column) if column.type == "string" else np.array(column)


def _as_objects(column: "pyarrow.ChunkedArray") -> HostArray:
    """Convert text cells to Python objects, with one string shared among equal cells."""
    coded = column.combine_chunks().dictionary_encode()
    distinct = np.array([*coded.dictionary.to_pylist(), None], object)
    cells: HostArray = distinct[coded.indices.fill_null(-1).to_numpy()]
    return cells


def _numbers_if_plain(column: "pyarrow.ChunkedArray", layout: Layout) -> "pyarrow.ChunkedArray":
    from pyarrow import ArrowInvalid, compute

    cells = compute.utf8_trim_whitespace(column)
    if layout.decimal == ",":  # A point then groups thousands, and is left to `parse_number`.
        cells = compute.replace_substring(compute.replace_substring(cells, ".", "_"), ",", ".")
    try:
        return cells.cast("double")
    except ArrowInvalid:
        return column
