"""Find where a table starts in its file, and whether its first row names the columns."""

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
from pnnjax.data.settings import DataSettings
from pnnjax.data.wording import shown
from pnnjax.errors import PnnjaxError

_TARGET_NAMES = frozenset({"class", "label", "target", "y", "category", "outcome", "type"})
_SAY_HEADER = "say which with --header True or --header False"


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
    while len(records) > 1 and _is_title(records[0], records[1], width, settings):
        titles.append(records.pop(0).line)
    first = _fitted(_uncommented(records[0].cells, width), width)
    body = [_fitted(record.cells, width) for record in records[1:]]
    columns = [[row[i] for row in body] for i in range(width)]
    depth = 50 if width < 2000 else 5
    numeric = [_mostly_numbers(cells[:depth], settings) for cells in columns]
    header = settings.header
    if header is None:
        header = _has_names(first, settings, known_names) or _is_header(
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


def _has_names(first: list[str], settings: DataSettings, known_names: Collection[str]) -> bool:
    """Whether the row holds a name that the user typed, or is made of those that training saw."""
    if len(known_names) > 2 and first[: len(known_names)] == list(known_names):
        return True
    words = {cell.casefold() for cell in first if cell and not looks_numeric(cell)}
    typed = (settings.target or "", *settings.ignore, *settings.categorical)
    known = sum(name.casefold() in words for name in known_names)
    mostly_known = 2 * known > len(known_names) or known == len(first) > 0
    return any(str(name).casefold() in words for name in typed) or mostly_known


def _is_header(
    place: str,
    first: list[str],
    columns: list[list[str]],
    numeric: list[bool],
    settings: DataSettings,
) -> bool:
    present = [
        i for i, c in enumerate(first) if not is_gap(c, settings.missing, among_numbers=True)
    ]
    if len(first) == 1:
        return numeric[0] and bool(present) and not looks_numeric(first[0])
    if not columns[0]:
        return not any(map(looks_numeric, first))
    words = [i for i in present if numeric[i] and not looks_numeric(first[i])]
    numbers = [i for i in present if numeric[i] and i not in words]
    # A text column tells only if its values repeat: then a name is the one cell that does not.
    repeating = [i for i in present if not numeric[i] and _repeats(columns[i])]
    recurring = [i for i in repeating if first[i] in columns[i]]
    unique = [i for i in repeating if i not in recurring]
    if not recurring and _counts_columns(first):
        return True
    if len(words) > 1 and not numbers:
        return True
    if words and len(words) + len(unique) > len(numbers) + len(recurring):
        return True
    if (words or unique) and any(first[i].casefold() in _TARGET_NAMES for i in words + unique):
        return not recurring or len(unique) > len(recurring)
    if words:
        raise PnnjaxError(
            f"{place}, column {words[0] + 1}: {shown(first[words[0]])} is a column's name or a "
            f"typo among numbers; correct it, or {_SAY_HEADER}."
        )
    if numbers:
        # Names can be numbers, such as wavelengths or years, but then they are in order.
        if unique and not recurring and len(numbers) > 2 and _ordered([first[i] for i in numbers]):
            raise PnnjaxError(
                f"{place}, column {unique[0] + 1}: {shown(first[unique[0]])} is a column's name "
                f"or a value that no other row has; {_SAY_HEADER}."
            )
        return False
    if len(unique) == len(recurring) and not any(map(looks_numeric, first)):
        raise PnnjaxError(f"{place}, column 1: the row may be names or data; {_SAY_HEADER}.")
    return len(unique) > len(recurring)


def _counts_columns(first: list[str]) -> bool:
    """Whether the row is 0, 1, 2, ..., which pandas writes for a frame without names."""
    *inputs, last = [cell for cell in first if cell] or [""]
    counts = len(inputs) >= 3 and inputs == [str(i) for i in range(len(inputs))]
    return counts and (last == str(len(inputs)) or not looks_numeric(last))


def _repeats(cells: Sequence[str]) -> bool:
    return len(set(cells)) <= len(cells) / 2


def _ordered(cells: list[str]) -> bool:
    keys = [(len(cell.replace(",", ".").partition(".")[0]), cell) for cell in cells]
    return len(set(keys)) == len(keys) and keys in (sorted(keys), sorted(keys, reverse=True))
