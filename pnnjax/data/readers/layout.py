"""Find a table's layout in a text file or a sheet: its titles, header, width and decimal mark.

The layout is judged from the first rows. Where those are ambiguous the file is refused, with the
line and the flag that settles it, since a wrong guess would silently corrupt the data.

In the functions that judge a header, `first` is the first row's cells, `columns` has the sampled
cells under each of them, and `numeric` says which columns hold mostly numbers.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pnnjax.data.infer import clean_cell, is_missing, looks_numeric, parse_number
from pnnjax.data.readers.files import DataFile
from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import check_size
from pnnjax.data.table import Dataset, RawColumn, RawRows, RawTable
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import join_values, pluralize, quote

SAMPLE_ROWS = 500
"""The number of rows from which a layout is judged."""

_TOTALS = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?", re.IGNORECASE)

_TARGET_NAMES = frozenset({"class", "label", "target", "y", "category", "outcome", "type"})
# A row of data seldom counts 0, 1, 2, 3.
_SURE_COUNT = 4
# With fewer rows, a value cannot be called unlike the others.
_MIN_ROWS_TO_DOUBT = 8
_SAY_HEADER = "say which with --header True or --header False"


class TextRow(NamedTuple):
    """One row of a file, split into cells."""

    line: int
    """The line on which the row starts."""
    text: str
    cells: list[str]
    """The cells, without stray spaces."""


@dataclass(frozen=True)
class TableLayout:
    """Where a table lies in its file, and how it is written."""

    delimiter: str
    decimal: str | None
    """The decimal mark, or None if no sampled cell has one."""
    width: int
    names: list[str] | None
    """The header's cells, or None without a header."""
    numeric: list[bool]
    """Whether each column holds mostly numbers."""
    titles: list[int]
    """The lines above the table that were skipped as titles."""
    first_line: int
    """The first line that may hold data."""
    trailing: bool
    """Whether the last sampled row has empty cells past the table's width."""


def find_layout(file: DataFile, rows: list[TextRow], delimiter: str) -> TableLayout:
    """Find a table's layout from the first rows of its file that are not blank."""
    settings = file.settings
    if not rows:
        raise PnnjaxError(
            f"{file.path} has no cells, or starts with an open quote: check its start."
        )
    width = _find_width(rows)
    check_size(str(file.path), (1, width))
    titles, rows, header = _skip_titles(rows, width, settings)

    top = _strip_comment_mark(rows[0].cells, width)
    first = _fit_to_width(top, width)
    body = [_fit_to_width(row.cells, width) for row in rows[1:]]
    columns = [[cells[i] for cells in body] for i in range(width)]
    depth = 50 if width < 2000 else 5
    numeric = [_is_mostly_numbers(cells[:depth], settings) for cells in columns]
    if header is None:
        header = _has_known_names(first, settings, file.context.known_names) or _is_header(
            f"{file.path}, line {rows[0].line}", first, columns, numeric, settings
        )

    if header:
        check_width(file, rows[0].line, top, width)
        if body and _is_second_header(first, columns, numeric, settings):
            upper, lower = rows[0].line, rows[1].line
            raise PnnjaxError(
                f"{file.path}, line {lower} ({join_values(body[0], 4)}) looks like a second "
                f"header row or a row of units: give {file.skip_flag} {lower}, or {upper} if the "
                f"names are in line {lower}. If it is data, correct it or give --header True."
            )
        first_line = rows[0].line + rows[0].text.count("\n") + 1
    elif file.keeps_every_row:
        _refuse_doubtful_titles(file, titles, width)
        first_line = rows[0].line if titles else 1
    else:
        first_line = rows[0].line
    return TableLayout(
        delimiter=delimiter,
        decimal=_choose_decimal(file, rows[1:] if header else rows, delimiter),
        width=width,
        names=first if header else None,
        numeric=numeric,
        titles=[title.line for title in titles],
        trailing=len(rows[-1].cells) > width,
        first_line=first_line,
    )


def build_dataset(
    file: DataFile,
    columns: tuple[RawColumn, ...],
    lines: HostArray,
    layout: TableLayout,
    origin: str,
) -> Dataset:
    """Gather the columns in a dataset, after checking the table's foot for totals and footnotes.

    `lines` has the line of each row. `origin` says in a few words how the file is written.
    """
    table = RawTable(
        str(file.path),
        columns,
        lines,
        decimal=layout.decimal,
        missing=file.settings.missing,
        skip_flag=file.skip_flag,
    )
    if not len(table):
        raise no_rows_error(file)
    _refuse_totals(table)
    # Among rows to predict on, a lone sentence in a column of text may be a row with missing
    # values.
    _refuse_footnotes(
        file, table, layout.numeric if file.keeps_every_row else [True] * layout.width
    )
    notes = [
        f"Read {pluralize(len(table), 'row')} of {pluralize(len(table.columns), 'column')} from "
        f"{table.source}: {origin}, {'with a' if layout.names else 'no'} header."
    ]
    if layout.trailing:
        notes.append(f"Left out the empty cells after column {layout.width}.")
    if layout.titles:
        noun = "lines" if len(layout.titles) > 1 else "line"
        notes.append(f"Skipped {noun} {join_values(layout.titles)} above the table, as a title.")
    return Dataset(table.source, RawRows(table), notes=notes)


def check_width(file: DataFile, line: int, cells: Sequence[str], width: int) -> None:
    """Refuse a ragged row. Empty cells past the last column are harmless."""
    if len(cells) < width and _is_sentence(cells[0]) and not any(map(looks_numeric, cells)):
        raise _footnote_error(file, [line], cells[0])
    if len(cells) < width or any(cell.strip() for cell in cells[width:]):
        raise PnnjaxError(
            f"{file.path}, line {line}, column {min(len(cells), width) + 1}: the row has "
            f"{len(cells)} cell{'s' * (len(cells) > 1)} where the others have {width}; correct "
            f"it, or give {file.skip_flag} {line}, or --delimiter if the cells were cut wrongly."
        )


def no_rows_error(file: DataFile) -> PnnjaxError:
    """Build the error for a file that has a header and nothing under it."""
    return PnnjaxError(f"{file.path} has names but no rows: add rows, or give --header False.")


def find_common_width(rows: Sequence[TextRow]) -> tuple[int, float]:
    """Find the commonest number of cells (the largest in a tie), and the share of rows with it."""
    counts = Counter(len(row.cells) for row in rows)
    width = max(counts, key=lambda n: (counts[n], n))
    return width, counts[width] / len(rows)


def _find_width(rows: Sequence[TextRow]) -> int:
    """Find the table's width: the commonest, less any last columns that are empty in every row."""
    width, _ = find_common_width([r for r in rows if len(r.cells) > 1] or rows)
    full = [row.cells for row in rows if len(row.cells) == width]
    while width > 1 and not any(cells[width - 1] for cells in full):
        width -= 1
    return width


def _skip_titles(
    rows: list[TextRow], width: int, settings: DataSettings
) -> tuple[list[TextRow], list[TextRow], bool | None]:
    """Separate the titles from the table's rows, and say whether it has a header, if that is known.

    R's header is one cell short and could pass for a title, so it is recognised and padded here.
    """
    rows, titles = list(rows), list[TextRow]()
    while len(rows) > 1:
        if settings.header is not False and _is_header_of_r(rows, width):
            rows[0] = rows[0]._replace(cells=["", *rows[0].cells])
            return titles, rows, True
        if not _is_title(rows[0], rows[1], width, settings):
            break
        titles.append(rows.pop(0))
    return titles, rows, settings.header


def _is_title(row: TextRow, following: TextRow, width: int, settings: DataSettings) -> bool:
    """Tell whether a row is a title or a comment. A short row of numbers is ragged instead."""
    filled = [cell for cell in row.cells if cell]
    if row.text.lstrip('"').startswith("#"):
        cells = _strip_comment_mark(row.cells, width)
        return len(cells) != width or len(filled) == 1 < width or following.text.startswith("#")
    numbers = sum(map(looks_numeric, filled))
    if width == 1 or looks_numeric(filled[0]) or numbers > len(filled) / 2:
        return False
    header_follows = not any(map(looks_numeric, following.cells))
    if len(filled) == 1:
        # One word in a full-width row may also be a label whose inputs are all missing.
        padded = len(row.cells) >= width
        return not padded or bool(row.cells[0]) or (header_follows and width > 2)
    if len(row.cells) >= width and not any(row.cells[width:]):
        return len(filled) <= width / 2 and header_follows and len(following.cells) >= width > 3
    return abs(len(row.cells) - width) > 1 or header_follows or settings.header is False


def _is_header_of_r(table: Sequence[TextRow], width: int) -> bool:
    """Tell whether the first row is a header as R writes it, with no name over the row names."""
    first, *rows = table
    if len(first.cells) != width - 1 or not all(first.cells) or not rows:
        return False
    names = [row.cells[0] for row in rows]
    if len(set(names)) < len(names):
        return False
    if first.text.startswith('"') and all(row.text.startswith('"') for row in rows):
        return True
    # Without the quotes it could be a title, or a row that has lost a cell.
    are_row_names = all(map(str.isdecimal, names)) or not any(map(looks_numeric, names))
    header_follows = not any(map(looks_numeric, rows[0].cells))
    return (
        are_row_names
        and width > 2
        and not header_follows
        and not any(map(looks_numeric, first.cells))
    )


def _refuse_doubtful_titles(file: DataFile, titles: list[TextRow], width: int) -> None:
    """Refuse a title of full width in a file to predict on, as it might be owed a prediction."""
    for title in titles:
        if len(title.cells) == width:
            raise PnnjaxError(
                f"{file.path}, line {title.line} may be a title or a row with gaps: give "
                f"{file.skip_flag} {title.line}, or add a header."
            )


def _fit_to_width(cells: list[str], width: int) -> list[str]:
    """Cut a row to the table's width, or pad it with empty cells."""
    return (cells + [""] * width)[:width]


def _strip_comment_mark(cells: list[str], width: int) -> list[str]:
    """Remove the "# " that NumPy writes before a header."""
    if cells[0] == "#" and len(cells) > width and cells[width]:
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]]


def _is_mostly_numbers(cells: Sequence[str], settings: DataSettings) -> bool:
    """Tell whether at least half of the cells that are present look like numbers."""
    present = [cell for cell in cells if not is_missing(cell, settings.missing, among_numbers=True)]
    return 2 * sum(map(looks_numeric, present)) >= len(present) > 0


def _choose_decimal(file: DataFile, rows: Sequence[TextRow], delimiter: str) -> str | None:
    """Choose the decimal mark that most unambiguous cells use, or None if no cell has one.

    A cell such as "1,234" is ambiguous. If there are only such cells, the user is asked.
    """
    setting = file.settings.decimal
    if setting is not None:
        return "," if setting == "comma" else "."
    votes = {".": 0, ",": 0}
    doubtful = None
    cells = ((r.line, i, cell) for r in rows for i, cell in enumerate(r.cells, start=1))
    for line, column, cell in (item for item in cells if "." in item[2] or "," in item[2]):
        marks = [mark for mark in votes if parse_number(cell, mark) is not None]
        # "1.234" is in doubt only beside semicolons, where points often group thousands.
        if len(marks) == 2 and ("," in cell or delimiter == ";"):
            doubtful = doubtful or f"line {line}, column {column}: {quote(cell)}"
        elif marks:
            votes[marks[0]] += 1
            if votes[marks[0]] > 200:
                break
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if doubtful:
        raise PnnjaxError(
            f"{file.path}, {doubtful} has either a decimal mark or a thousands separator: "
            "name the file's decimal mark with --decimal comma or --decimal point."
        )
    return None


def _refuse_totals(table: RawTable) -> None:
    """Refuse a spreadsheet's last row of totals, which could pass for one more example."""
    for column in table.columns[:2]:
        last = clean_cell(str(column.values[-1]))
        if _TOTALS.fullmatch(last) and np.sum(column.values == column.values[-1]) == 1:
            raise PnnjaxError(
                f"{table.locate(len(table) - 1, column)}: {last!r} looks like a summary of the "
                f"rows above; give {table.skip_flag} {table.find_line(-1)}, or rename it if it is "
                "data."
            )


def _refuse_footnotes(file: DataFile, table: RawTable, may_hold_one: list[bool]) -> None:
    """Refuse last rows that hold only a sentence, in a column where `may_hold_one` is true."""
    lines: list[int] = []
    for row in reversed(range(len(table) if len(table.columns) > 1 else 0)):
        cells = (column.values[row] for column in table.columns)
        filled = [(j, cell) for j, cell in enumerate(cells) if cell is not None and cell == cell]
        if len(filled) != 1 or not (may_hold_one[filled[0][0]] and _is_sentence(filled[0][1])):
            break
        lines, text = [table.find_line(row), *lines], filled[0][1]
    if lines:
        raise _footnote_error(file, lines, text)


def _is_sentence(cell: object) -> bool:
    """Tell whether a cell is text of several words."""
    return isinstance(cell, str) and " " in cell.strip() and not looks_numeric(cell.strip())


def _footnote_error(file: DataFile, lines: list[int], text: str) -> PnnjaxError:
    """Build the error for lines that look like a footnote, which begins with `text`."""
    return PnnjaxError(
        f"{file.path}, line {lines[0]}: {quote(text)} looks like a footnote, and no row of data; "
        f"remove it, or give {file.skip_flag} {' '.join(map(str, lines[:20]))}."
    )


def _has_known_names(
    first: list[str], settings: DataSettings, known_names: Collection[str]
) -> bool:
    """Tell whether the row holds a name that the user typed, or mostly names that training saw."""
    if len(known_names) > 2 and first[: len(known_names)] == list(known_names):
        return True
    words = {cell.casefold() for cell in first if cell and not looks_numeric(cell)}
    typed = (settings.target or "", *settings.ignore, *settings.keep, *settings.categorical)
    known = sum(name.casefold() in words for name in known_names)
    mostly_known = 2 * known > len(known_names) or known == len(first) > 0
    return any(name.casefold() in words for name in typed) or mostly_known


def _is_header(
    location: str,
    first: list[str],
    columns: list[list[str]],
    numeric: list[bool],
    settings: DataSettings,
) -> bool:
    """Tell whether the first row is a header, or refuse the file at `location` if that is unclear.

    A word above numbers speaks for a header, as does a value that a repetitive column never
    repeats. A number above numbers speaks for data, as does a value that recurs in its column.
    """
    present = [
        i for i, c in enumerate(first) if not is_missing(c, settings.missing, among_numbers=True)
    ]
    if len(first) == 1:
        return numeric[0] and bool(present) and not looks_numeric(first[0])
    if not columns[0]:
        return not any(map(looks_numeric, first))
    words = [i for i in present if numeric[i] and not looks_numeric(first[i])]
    numbers = [i for i in present if numeric[i] and i not in words]
    # A text column tells only if its values repeat: then a name is the one cell that does not.
    repeating = [i for i in present if not numeric[i] and _is_repetitive(columns[i])]
    recurring = [i for i in repeating if first[i] in columns[i]]
    unique = [i for i in repeating if i not in recurring]
    if not recurring and _counts_columns(first, columns, numeric):
        return True
    if len(words) > 1 and not numbers:
        return True
    if words and len(words) + len(unique) > len(numbers) + len(recurring):
        return True
    if (words or unique) and any(first[i].casefold() in _TARGET_NAMES for i in words + unique):
        return not recurring or len(unique) > len(recurring)
    if words:
        raise PnnjaxError(
            f"{location}, column {words[0] + 1}: {quote(first[words[0]])} is a column's name or a "
            f"typo among numbers; correct it, or {_SAY_HEADER}."
        )
    if numbers:
        # Names can be numbers, such as wavelengths or years, but then they are in order.
        if (
            unique
            and not recurring
            and len(numbers) > 2
            and _are_ordered([first[i] for i in numbers])
        ):
            raise PnnjaxError(
                f"{location}, column {unique[0] + 1}: {quote(first[unique[0]])} is a column's name "
                f"or a value that no other row has; {_SAY_HEADER}."
            )
        _refuse_doubtful_numbers(location, first, columns, numbers)
        return False
    if len(unique) == len(recurring) and not any(map(looks_numeric, first)):
        raise PnnjaxError(f"{location}, column 1: the row may be names or data; {_SAY_HEADER}.")
    return len(unique) > len(recurring)


def _is_second_header(
    names: list[str], columns: list[list[str]], numeric: list[bool], settings: DataSettings
) -> bool:
    """Tell whether the first row of `columns`, under the header, holds units or further names."""
    if len(columns[0]) < _MIN_ROWS_TO_DOUBT or len(columns) < 2:
        return False
    words, new_values, numbers = 0, 0, []
    for (cell, *below), is_numeric in zip(columns, numeric, strict=True):
        if is_missing(cell, settings.missing, among_numbers=True):
            continue
        if is_numeric and looks_numeric(cell):
            numbers.append((cell, below))
        elif cell in below:
            return False
        else:
            words += is_numeric
            new_values += not is_numeric and _is_repetitive(below)
    if not numbers:
        return words > 0 or (new_values > 1 and settings.header is None)
    if settings.header is not None:
        return False
    # Names can be numbers, such as years. A name that stands over several columns hints at them.
    is_spanning = len(set(names)) < len(names)
    has_words = words + new_values > 0
    if all(_is_unlike(cell, below) for cell, below in numbers):
        are_distinct = len({cell for cell, _ in numbers}) == len(numbers) > 1
        return has_words or is_spanning or are_distinct
    return has_words and is_spanning


def _is_unlike(cell: str, below: Sequence[str]) -> bool:
    """Tell whether a number is whole above fractions, or farther from them than they are apart."""
    own, *others = (_parse_roughly(text) for text in (cell, *below) if looks_numeric(text))
    if len(others) < _MIN_ROWS_TO_DOUBT - 1:
        return False
    low, high = min(others), max(others)
    is_far = own < low - (high - low) or own > high + (high - low)
    return is_far or (cell.isdecimal() and _has_only_fractions(below))


def _parse_roughly(cell: str) -> float:
    """Read a number roughly, as the file's decimal mark is not yet known."""
    return parse_number(cell, None) or parse_number(cell, ",") or parse_number(cell, ".") or 0.0


def _counts_columns(first: list[str], columns: list[list[str]], numeric: list[bool]) -> bool:
    """Tell whether the row numbers the columns, as pandas does for a frame without names."""
    run = _measure_longest_count(first)
    if run >= _SURE_COUNT or (run >= _SURE_COUNT - 1 and not looks_numeric(first[-1])):
        return True
    numbered = [i for i, cell in enumerate(first) if cell.isdecimal()]
    # Nothing in the column is like it, or an index stands under a blank name.
    out_of_place = [i for i in numbered if not numeric[i] or _has_only_fractions(columns[i])]
    over_index = not first[0] and all(columns[0]) and len(set(columns[0])) == len(columns[0])
    return (
        run > 0 and len(numbered) > 1 and (over_index or len(out_of_place) >= (1 if run > 2 else 2))
    )


def _measure_longest_count(first: list[str]) -> int:
    """Measure the row's longest run 0, 1, 2 …, or give 0 if any number is outside such a run.

    Frames that were joined side by side have several runs.
    """
    numbers = [cell for cell in first if looks_numeric(cell)]
    counts = [int(cell) for cell in numbers if cell.isdecimal() and len(cell) < 10]
    if len(counts) < len(numbers) or counts[:1] != [0]:
        return 0
    in_runs = all(after in (0, before + 1) for before, after in itertools.pairwise(counts))
    return max(counts) + 1 if in_runs and max(counts) > 0 else 0


def _has_only_fractions(cells: Sequence[str]) -> bool:
    """Tell whether every number among the cells is written with a point or a comma."""
    return all("." in cell or "," in cell for cell in cells if looks_numeric(cell))


def _refuse_doubtful_numbers(
    location: str, first: list[str], columns: list[list[str]], numbers: list[int]
) -> None:
    """Refuse a first row of numbers that might be names. `numbers` has their columns' indices.

    They might be if they are whole and in order above fractions, or if they count from 0 and one of
    them is unlike its column.
    """
    odd = [i for i in numbers if first[i].isdecimal() and _has_only_fractions(columns[i])]
    if len(odd) < 2 or not _are_ordered([first[i] for i in odd]):
        counting = numbers if _measure_longest_count(first) else []
        new = [i for i in counting if _is_repetitive(columns[i]) and first[i] not in columns[i]]
        odd = [i for i in counting if i in odd or i in new]
    if odd and len(columns[0]) >= _MIN_ROWS_TO_DOUBT:
        raise PnnjaxError(
            f"{location}, column {odd[0] + 1}: {quote(first[odd[0]])} is a column's name, or a "
            f"value unlike those under it; {_SAY_HEADER}."
        )


def _is_repetitive(cells: Sequence[str]) -> bool:
    """Tell whether the cells have at most half as many distinct values as there are cells."""
    return len(set(cells)) <= len(cells) / 2


def _are_ordered(cells: list[str]) -> bool:
    """Tell whether these numbers, as they are written, strictly rise or strictly fall."""
    keys = [(len(cell.replace(",", ".").partition(".")[0]), cell) for cell in cells]
    return len(set(keys)) == len(keys) and keys in (sorted(keys), sorted(keys, reverse=True))
