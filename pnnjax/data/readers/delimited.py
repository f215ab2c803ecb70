"""CSV, TSV and their relatives. Rows are checked here, and pandas converts them in batches."""

import io
import re
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing

import numpy as np

from pnnjax.data.cells import MISSING, tidy
from pnnjax.data.limits import check_size
from pnnjax.data.readers.dialect import Line, spaced, split_record
from pnnjax.data.readers.layout import Layout, check_width, detect_layout
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Array, Dataset, Rows, Table, build_columns
from pnnjax.data.wording import counted, listed
from pnnjax.errors import PnnjaxError, one_line

_SAMPLE_LINES = 500
_SAMPLE_CHARACTERS = 300_000
_BATCH_CHARACTERS = 2**23
_TOTALS = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?", re.IGNORECASE)
_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}


Lines = Callable[[], Generator[Line, None, None]]


def read_delimited(
    source: str,
    lines: Lines,
    settings: DataSettings,
    known_names: Collection[str] = (),
    characters: float = 0,
    origin: str | None = None,
) -> Dataset:
    """`lines` is called for each pass. `origin` is named in the notes in place of the delimiter."""
    sample = _sample(lines)
    layout = detect_layout(source, sample, settings, known_names)
    # The file's size gives away a table far past the limit, before it is read.
    line_length = sum(len(text) + 1 for _, text in sample) / len(sample)
    if (rows := int(characters / line_length)) > 2 * len(sample):
        check_size(f"{source}, at the least,", (rows // 2, layout.width))
    as_text = _text_columns(layout, settings)
    pieces: list[list[Array]] = [[] for _ in range(layout.width)]
    numbers: list[Array] = []
    for batch in _batches(source, lines, layout):
        numbers.append(np.array([number for number, _ in batch]))
        check_size(source, (sum(map(len, numbers)), layout.width))
        for piece, cells in zip(
            pieces, _convert(source, batch, layout, as_text, settings), strict=True
        ):
            piece.append(cells)
    if not numbers:
        raise PnnjaxError(f"{source} has names but no rows: add rows, or give --header False.")
    # Popping frees each column's pieces as soon as they are joined.
    pieces.reverse()
    columns = build_columns(
        (np.concatenate(pieces.pop()) for _ in range(layout.width)), layout.names
    )
    table = Table(source, columns, np.concatenate(numbers), layout.decimal, settings.missing, True)
    _refuse_totals(table, numbers[-1][-1])
    return Dataset(source, Rows(table), takes_target=True, notes=_notes(table, layout, origin))


def _sample(opened: Lines) -> list[Line]:
    sample: list[Line] = []
    size = filled = 0
    with closing(opened()) as lines:
        for line in lines:
            if not line[1].strip() and not (sample and sample[-1][1].strip()):
                continue
            sample.append(line)
            size, filled = size + len(line[1]), filled + 1
            if filled >= _SAMPLE_LINES or size > _SAMPLE_CHARACTERS * (1 if filled > 20 else 20):
                break
    return sample


def _text_columns(layout: Layout, settings: DataSettings) -> set[int]:
    """Columns whose spelling must survive, such as the labels "007" or "TRUE"."""
    asked = {str(key).casefold() for key in settings.categorical}
    names = layout.names or [""] * layout.width
    return {
        i
        for i, name in enumerate(names)
        if not layout.numeric[i] or asked & {name.casefold(), str(i + 1)}
    }


def _batches(source: str, opened: Lines, layout: Layout) -> Iterator[list[Line]]:
    """Rows of the right width. pandas would pad a short row with NaN and say nothing."""
    delimiter, width = layout.delimiter, layout.width
    blank = delimiter + ' \t\xa0"'
    batch: list[Line] = []
    size = 0
    with closing(opened()) as numbered:
        lines = spaced(numbered, delimiter)
        for number, text in lines:
            if number < layout.first_line or not text.strip(blank):
                continue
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


def _refuse_totals(table: Table, last_line: int) -> None:
    """A spreadsheet's row of totals could otherwise pass for one more example."""
    for column in table.columns[:2]:
        last = tidy(str(column.values[-1]))
        if _TOTALS.fullmatch(last) and np.sum(column.values == column.values[-1]) == 1:
            raise PnnjaxError(
                f"{table.place(len(table) - 1, column)}: {last!r} looks like a summary of the rows "
                f"above; give --skip-lines {last_line}, or rename it if it is data."
            )


def _notes(table: Table, layout: Layout, origin: str | None) -> list[str]:
    delimiter = _DELIMITER_NAMES.get(layout.delimiter, repr(layout.delimiter))
    marks = ", decimal commas" if layout.decimal == "," else ""
    notes = [
        f"Read {counted(len(table), 'row')} of {counted(len(table.columns), 'column')} from "
        f"{table.source}: {origin or f'separated by {delimiter}{marks}'}, "
        f"{'with a' if layout.names else 'no'} header."
    ]
    if layout.trailing:
        notes.append(f"Left out the empty cells after column {layout.width}.")
    if layout.titles:
        lines = "lines" if len(layout.titles) > 1 else "line"
        notes.append(f"Skipped {lines} {listed(layout.titles)} above the table, as a title.")
    return notes
