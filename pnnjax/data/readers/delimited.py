"""CSV, TSV and their relatives. Rows are checked here, and pandas converts them in batches."""

import io
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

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
from pnnjax.data.table import Array, Dataset, Table, build_columns
from pnnjax.errors import PnnjaxError, one_line

_SAMPLE_CHARACTERS = 300_000
_BATCH_CHARACTERS = 2**23
_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}

Lines = Callable[[], Generator[Line, None, None]]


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
    pieces: list[list[Array]] = [[] for _ in range(layout.width)]
    numbers: list[Array] = []
    for batch in _batches(source, lines, layout, purpose.every_row):
        numbers.append(np.array([number for number, _ in batch]))
        check_size(source, (sum(map(len, numbers)), layout.width))
        for piece, cells in zip(
            pieces, _convert(source, batch, layout, as_text, settings), strict=True
        ):
            piece.append(cells)
    if not numbers:
        raise no_rows(source)
    # Popping frees each column's pieces as soon as they are joined.
    pieces.reverse()
    columns = build_columns(
        (np.concatenate(pieces.pop()) for _ in range(layout.width)), layout.names
    )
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


def _batches(source: str, opened: Lines, layout: Layout, every_row: bool) -> Iterator[list[Line]]:
    """Rows of the right width. pandas would pad a short row with NaN and say nothing."""
    delimiter, width = layout.delimiter, layout.width
    blank = delimiter + ' \t\xa0"'
    batch: list[Line] = []
    size = unclear = 0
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
                text, cells = split_record(source, (number, text), lines, delimiter)
                check_width(source, number, cells, width)
            batch.append((number, text))
            size += len(text)
            # pandas pays for every column of every batch, so wide tables get larger ones.
            if size > _BATCH_CHARACTERS * min(1 + width // 1000, 16):
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _convert(
    source: str, batch: list[Line], layout: Layout, as_text: set[int], settings: DataSettings
) -> Iterator[Array]:
    """Each column of a batch: float64 if pandas read every cell, else objects."""
    import pandas

    # Before 3.1 pandas rounds a number's last digits unless told not to.
    old = tuple(map(int, re.findall(r"\d+", pandas.__version__)[:2])) < (3, 1)
    exact = {"float_precision": "round_trip"} if old else {}
    markers = MISSING if settings.missing is None else settings.missing
    try:
        frame = pandas.read_csv(
            io.BytesIO("\n".join(text for _, text in batch).encode()),
            sep=layout.delimiter,
            decimal=layout.decimal or ".",
            header=None,
            names=range(layout.width),
            usecols=range(layout.width),
            index_col=False,
            dtype=dict.fromkeys(as_text, object) or None,
            na_values=["", *markers],
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **exact,
        )
    except ValueError as error:
        raise PnnjaxError(
            f"{source} cannot be read from line {batch[0][0]} on ({one_line(error)}): "
            "check --delimiter and --decimal."
        ) from error
    if len(frame) != len(batch):
        raise PnnjaxError(
            f"{source} has stray quotes from line {batch[0][0]} on: quote whole cells only."
        )
    for _, series in frame.items():
        yield series.to_numpy(np.float64 if series.dtype.kind in "iuf" else object, copy=True)
