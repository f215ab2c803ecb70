"""CSV, TSV and their relatives.

The first lines decide the delimiter here, and the rest of the table's layout in `layout`. Every row
is then checked against that layout, so that an error can name its line. Arrow converts the checked
rows in batches.
"""

import csv
import itertools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pnnjax.data.infer import MISSING, clean_cell, looks_numeric
from pnnjax.data.readers.files import DataFile, NumberedLine, check_length
from pnnjax.data.readers.layout import (
    SAMPLE_ROWS,
    TableLayout,
    TextRow,
    build_dataset,
    check_width,
    find_common_width,
    find_layout,
    no_rows_error,
)
from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import check_size
from pnnjax.data.table import Dataset, build_columns
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.memory import release_freed_memory

if TYPE_CHECKING:
    import pyarrow

_SAMPLE_CHARACTERS = 300_000
_BATCH_CHARACTERS = 2**23
_CANDIDATES = "\t;|,"
_ANY_CANDIDATE = re.compile(r"[\t;|,]")
_UNTIDY = re.compile(r"[^!-&(-~]")  # spaces, apostrophes, and anything but printable ASCII
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " "}
_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}


class _RowBatch(NamedTuple):
    """Checked rows that Arrow converts together."""

    numbers: list[int]
    """The line on which each row starts."""
    texts: list[str]


def read_delimited(file: DataFile) -> Dataset:
    """Read a text file whose cells are separated by a delimiter."""
    sample = _read_sample(file)
    if not sample:
        raise PnnjaxError(f"{file.path} is empty: give a file with rows.")
    delimiter = _choose_delimiter(file, sample)
    rows = _split_sample(file, sample, delimiter)
    layout = find_layout(file, rows, delimiter)
    check_length(file.path, layout.width)
    as_text = _find_text_columns(layout, rows, file.settings)

    pieces: list[list[HostArray]] = [[] for _ in range(layout.width)]
    lines: list[HostArray] = []
    for batch in _read_batches(file, layout):
        lines.append(np.array(batch.numbers))
        check_size(str(file.path), (sum(map(len, lines)), layout.width))
        converted = _convert_batch(batch, layout, as_text, file.settings)
        for piece, cells in zip(pieces, converted, strict=True):
            piece.append(cells)
    if not lines:
        raise no_rows_error(file)

    # Popping frees each column's pieces as soon as they are joined.
    pieces.reverse()
    joined = (np.concatenate(pieces.pop()) for _ in range(layout.width))
    columns = build_columns(joined, layout.names)
    release_freed_memory()
    marks = ", decimal commas" if layout.decimal == "," else ""
    origin = f"separated by {_DELIMITER_NAMES.get(delimiter, repr(delimiter))}{marks}"
    return build_dataset(file, columns, np.concatenate(lines), layout, origin)


def _read_sample(file: DataFile) -> list[NumberedLine]:
    """Read the first lines, from which the layout is judged. A run of blank lines counts as one."""
    sample: list[NumberedLine] = []
    size = 0
    with closing(file.read_lines()) as lines:
        for line in lines:
            if not line[1].strip() and not (sample and sample[-1][1].strip()):
                continue
            sample.append(line)
            size += len(line[1])
            max_size = _SAMPLE_CHARACTERS * (1 if len(sample) > 20 else 20)
            if len(sample) >= SAMPLE_ROWS or size > max_size:
                break
    return sample


def _choose_delimiter(file: DataFile, lines: Sequence[NumberedLine]) -> str:
    """Choose the delimiter that gives rows of one width, whose cells hold no other delimiter.

    The `delimiter` setting comes first, and then a line such as Excel's "sep=;".
    """
    setting = file.settings.delimiter
    if setting is not None:
        return _SPELLED_OUT.get(setting, setting)
    filled = [line for line in lines if line[1].strip()]
    if declared := re.fullmatch(r'"?sep=(.)"?\W*', filled[0][1]):
        return declared[1]
    scores = {d: _score_split(_split_sample(file, filled[:60], d)) for d in _CANDIDATES + " "}
    best = max(_CANDIDATES, key=scores.__getitem__)
    if scores[best] < 0.3 < scores[" "] or scores[" "] > max(scores[best] + 0.15, 0.8):
        return " "
    if best == "\t" and scores[" "] >= max(scores[best], 0.95) and _mixes_blanks(file, filled[:60]):
        return " "
    return best if scores[best] else ","


def _score_split(rows: Sequence[TextRow]) -> float:
    """Score a way of splitting rows, from 0 to 1.

    The score is the share of rows with the commonest width, times the share of cells with one
    value.
    """
    rows = list(itertools.dropwhile(lambda row: len(row.cells) == 1, rows))
    if not rows:
        return 0.0
    width, share = find_common_width(rows)
    if width < 2:
        return 0.0
    clean = [_is_one_value(cell, row.text) for row in rows for cell in row.cells[:50]]
    return share * sum(clean) / len(clean)


def _is_one_value(cell: str, line: str) -> bool:
    """Tell whether a cell looks like one value, and not like several that were left joined."""
    if looks_numeric(cell) or f'"{cell}"' in line:
        return True
    numbers = sum(looks_numeric(word.strip('"')) for word in cell.split())
    return not _ANY_CANDIDATE.search(cell) and numbers < 2 and '" "' not in cell


def _mixes_blanks(file: DataFile, lines: Sequence[NumberedLine]) -> bool:
    """Tell whether tabs alone leave ragged rows, or cells that spaces go on to separate."""
    rows = _split_sample(file, lines, "\t")

    def holds_several(cell: str) -> bool:
        numbers = sum(map(looks_numeric, cell.split()))
        is_one = cell.strip().startswith('"') or looks_numeric(cell.strip())
        return not is_one and (numbers > 1 or "  " in cell.strip())

    mixed = sum(any(map(holds_several, row.text.split("\t"))) for row in rows)
    return mixed > len(rows) / 2 or find_common_width(rows)[1] < 1


def _split_sample(file: DataFile, lines: Sequence[NumberedLine], delimiter: str) -> list[TextRow]:
    """Split the sampled lines into rows of clean cells, up to any broken quote."""
    rows = []
    rest = _collapse_blanks(lines, delimiter)
    for line in rest:
        try:
            text, cells = _split_row(file, line, rest, delimiter)
        except PnnjaxError:
            # The full pass reports it, unless the sample merely ended inside a quoted cell.
            break
        if _UNTIDY.search(text if '"' in text else text.replace(delimiter, ",")):
            cells = [clean_cell(cell) for cell in cells]
        if any(cells):
            rows.append(TextRow(line[0], text, cells))
    return rows


def _split_row(
    file: DataFile, line: NumberedLine, rest: Iterator[NumberedLine], delimiter: str
) -> tuple[str, list[str]]:
    """Return a row's text and its cells. While a quote is open, lines are drawn from `rest`."""
    number, text = line
    if '"' not in text:
        return text, text.split(delimiter)
    used = [text]

    def read_pieces() -> Iterator[str]:
        yield text + "\n"
        for _, more in rest:
            used.append(more)
            yield more + "\n"
        raise csv.Error

    try:
        cells = next(csv.reader(read_pieces(), delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = []
    # Two stray quotes would otherwise swallow the rows between them.
    whole_rows = sum(piece.count(delimiter) >= len(cells) - 1 for piece in used)
    if not cells or (len(used) > 1 and whole_rows == len(used) and delimiter != " "):
        column = text[: text.rfind('"')].count(delimiter) + 1
        problem = "a quote opens and is not closed in its row"
        raise file.line_error(number, column, problem, "close it")
    return "\n".join(used), cells


def _collapse_blanks(lines: Iterable[NumberedLine], delimiter: str) -> Iterator[NumberedLine]:
    """Collapse each run of blanks to one, if blanks are the delimiter."""
    return ((n, " ".join(text.split())) for n, text in lines) if delimiter == " " else iter(lines)


def _find_text_columns(
    layout: TableLayout, rows: list[TextRow], settings: DataSettings
) -> set[int]:
    """Find the columns whose spelling must survive, such as one of the labels "007" or "TRUE"."""
    asked = {key.casefold() for key in settings.categorical}
    names = layout.names or [""] * layout.width
    padded = {
        i for row in rows for i, c in enumerate(row.cells) if c[:1] == "0" and c[1:].isdigit()
    }
    return {
        i
        for i, name in enumerate(names)
        if not layout.numeric[i] or i in padded or asked & {name.casefold(), str(i + 1)}
    }


def _read_batches(file: DataFile, layout: TableLayout) -> Iterator[_RowBatch]:
    """Read all rows under the header in batches, and refuse any that does not fit the layout."""
    delimiter, width, every_row = layout.delimiter, layout.width, file.keeps_every_row
    blank = delimiter + ' \t\xa0"'
    batch, size = _RowBatch([], []), 0
    unclear = None  # The first blank line that might be a row, which matters if a row follows.
    # Arrow pays for every column of every batch, so wide tables get larger ones.
    largest = _BATCH_CHARACTERS * min(1 + width // 1000, 16)
    with closing(file.read_lines()) as numbered:
        lines = _collapse_blanks(numbered, delimiter)
        for number, text in lines:
            if number < layout.first_line:
                continue
            if not text.strip(blank):
                # A row of missing values has its delimiters, or in a table of one column its
                # quotes.
                if not (every_row and (delimiter in text or '"' in text)):
                    if every_row and width == 1:
                        unclear = unclear or number
                    continue
                text = '""' + delimiter * (width - 1)
            if unclear:
                raise PnnjaxError(
                    f"{file.path}, line {unclear} is blank, which in one column may be a gap or no "
                    "row at all: write NA for a gap, or remove the line."
                )
            if "\0" in text:
                raise PnnjaxError(
                    f"{file.path}, line {number} holds a zero byte, so the file is damaged: "
                    f"save it again, or give {file.skip_flag} {number}."
                )
            if '"' in text or text.count(delimiter) != width - 1:
                _, cells = _split_row(file, (number, text), lines, delimiter)
                check_width(file, number, cells, width)
                text = _quote_row(cells[:width], delimiter)
            batch.numbers.append(number)
            batch.texts.append(text)
            size += len(text)
            if size > largest:
                yield batch
                batch, size = _RowBatch([], []), 0
    if batch.texts:
        yield batch


def _quote_row(cells: list[str], delimiter: str) -> str:
    """Write cells as a row that Arrow reads back exactly, by quoting all of them."""
    return delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells)


def _convert_batch(
    batch: _RowBatch, layout: TableLayout, as_text: set[int], settings: DataSettings
) -> Iterator[HostArray]:
    """Convert each column of a batch to float64 if all its cells are numbers, else to objects."""
    import pyarrow
    from pyarrow import csv as arrow_csv

    text, names = "\n".join(batch.texts), [str(j) for j in range(layout.width)]
    delimiter = layout.delimiter if layout.delimiter.isascii() else "\x1f"
    data = pyarrow.py_buffer(text.replace(layout.delimiter, delimiter).encode())
    markers = MISSING if settings.missing is None else settings.missing

    def read(as_text: Container[int]) -> "pyarrow.Table":
        return arrow_csv.read_csv(
            data,
            arrow_csv.ReadOptions(use_threads=False, block_size=data.size + 1, column_names=names),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(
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
        columns = [c if j in as_text else _cast_if_numeric(c, layout) for j, c in enumerate(found)]
    for column in columns:
        yield _convert_to_objects(column) if column.type == "string" else np.array(column)


def _convert_to_objects(column: "pyarrow.ChunkedArray") -> HostArray:
    """Convert text cells to Python objects, with one string shared among equal cells."""
    coded = column.combine_chunks().dictionary_encode()
    distinct = np.array([*coded.dictionary.to_pylist(), None], object)
    cells: HostArray = distinct[coded.indices.fill_null(-1).to_numpy()]
    return cells


def _cast_if_numeric(column: "pyarrow.ChunkedArray", layout: TableLayout) -> "pyarrow.ChunkedArray":
    """Cast a column of strings to float64 if every cell is a plain number, or else leave it."""
    from pyarrow import ArrowInvalid, compute

    cells = compute.utf8_trim_whitespace(column)
    if layout.decimal == ",":  # A point then groups thousands, and is left to `parse_number`.
        cells = compute.replace_substring(compute.replace_substring(cells, ".", "_"), ",", ".")
    try:
        return cells.cast("double")
    except ArrowInvalid:
        return column
