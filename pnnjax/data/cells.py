"""What a cell means: a number, a category or a gap."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, time
from numbers import Real

import numpy as np

from pnnjax.data.table import Column, Table
from pnnjax.data.wording import shown
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

MISSING = ("?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
# These are also ordinary categories, so they mean a gap only among numbers.
_MISSING_NUMBER = frozenset({"none", "na", "n/a", "n.a.", "nan", "null", "-", "--", "–", "—", "."})

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,'’ ]\d{3})+(\.\d*)?")
_CURRENCY = re.compile(r"^([+-]?)[$€£¥] ?| ?[$€£¥]$")
_ACCOUNTING = re.compile(r"\((.+)\)|(.+)-")  # Negative numbers, as in (5) and 5-.
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.+Z-]+")
# A number with a unit or a limit, such as "12 kg" or "<5".
_MEASUREMENT = re.compile(r"[<>~≤≥]=? ?[\d.,]+|[\d.,]+ ?([a-z]{1,5}|\+)")
_LETTERED = re.compile(r"[A-Z]+\d[\d.]*")
_FEWEST_CODES, _CODE_SHARE, _SHORT_LIST = 3, 0.05, 6
_BOOLEANS = {"false": 0.0, "true": 1.0}
_SWAP_MARKS = str.maketrans(".,", ",.")


def tidy(cell: str) -> str:
    """Drop stray spaces and quotes, and spell accents one way."""
    text = " ".join(unicodedata.normalize("NFC", cell).replace("\ufeff", "").split())
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] == "'" else text


def decoded(cell: str | bytes) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell


def parse_number(text: str, decimal: str | None) -> float | None:
    """Read a number as spreadsheets show it. Digit groups need a known decimal mark."""
    text = text.replace("−", "-")
    if owed := _ACCOUNTING.fullmatch(text):
        text = "-" + (owed[1] or owed[2])
    text = _CURRENCY.sub(r"\1", text).lower()
    percent = text.endswith("%")
    text = text.removesuffix("%").rstrip()
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    if decimal is not None and _GROUPED.fullmatch(text):
        text = re.sub("[,'’ ]", "", text)
    if not _PLAIN.fullmatch(text):
        return None
    if percent:
        # Shifting the exponent gives the same double as the plain spelling; dividing does not.
        return float(text) / 100 if "e" in text or not text[-1].isdigit() else float(text + "e-2")
    return float(text)


def looks_numeric(text: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    if _PLAIN.fullmatch(text):
        return True
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def is_gap(text: str, missing: tuple[str, ...] | None, *, among_numbers: bool) -> bool:
    if missing is not None:
        return not text or text in missing
    return not text or text in MISSING or (among_numbers and text.lower() in _MISSING_NUMBER)


def number_name(value: float) -> str:
    """One spelling for a number used as a name, so that 2 and 2.0 are the same category."""
    return str(int(value)) if value.is_integer() else repr(value)


def holds_text(table: Table, column: Column) -> bool:
    """Whether the cells are words or codes. A few words among numbers are typos."""
    if column.declared_text or column.is_string or column.values.dtype != object:
        return column.declared_text or column.is_string
    codes, levels = _levels(table, column)
    if column.digits_are_text and all(isinstance(v, str) and v.isdecimal() for v in levels):
        return True
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    numbers: Counter[float | str] = Counter()
    words: Counter[str] = Counter()
    for level, count in zip(levels, counts.tolist(), strict=True):
        if isinstance(level, float) or looks_numeric(level):
            numbers[level] += count
        elif not is_gap(level, table.missing, among_numbers=True):
            words[level] += count
    # "001" beside "01" are two codes, where numbers would be one.
    digits = [level.lstrip("0") for level in numbers if isinstance(level, str) and level.isdigit()]
    differ_in_zeros = len(set(digits)) < len(digits)
    return words.total() > numbers.total() or differ_in_zeros or _are_codes(numbers, words)


def holds_words(table: Table, column: Column) -> bool:
    """Whether any cell is neither a number nor a marker of a missing one."""
    levels = _levels(table, column)[1] if column.values.dtype == object else ()
    texts = (level for level in levels if isinstance(level, str) and not looks_numeric(level))
    return any(not is_gap(text, table.missing, among_numbers=True) for text in texts)


def without_type(column: Column) -> Column:
    """Forget what the source says of the column's type, so that only its cells can tell."""
    return replace(column, declared_text=False, is_string=False, digits_are_text=False)


def _are_codes(numbers: Counter[float | str], words: Counter[str]) -> bool:
    """Whole numbers among many words, as in tickets, or in a short list, as in 2, 3, 4, 5more.

    One word that recurs among many numbers more likely marks a gap, and is left to be asked about.
    """
    if words.total() < max(_FEWEST_CODES, _CODE_SHARE * (numbers.total() + words.total())):
        return False
    if not all(n.is_integer() if isinstance(n, float) else n.isdecimal() for n in numbers):
        # Codes such as 250.83 and V57.
        return len(words) >= _FEWEST_CODES and all(map(_LETTERED.fullmatch, words))
    if len(numbers) + len(words) <= _SHORT_LIST:
        return True
    measured = sum(count for word, count in words.items() if _MEASUREMENT.fullmatch(word))
    return len(words) >= _FEWEST_CODES and measured <= words.total() / 2


def as_numbers(table: Table, column: Column) -> HostArray:
    """The column as float64 with NaN for gaps, or an error that points at the first other cell."""
    values = column.values
    if values.dtype == object:
        codes, levels = _levels(table, column)
        numbers = [_level_number(level, table) for level in levels]
        words = [
            str(v).lower() for v, n in zip(levels, numbers, strict=True) if n is None or n == n
        ]
        if set(words) <= set(_BOOLEANS):
            numbers = [_BOOLEANS.get(str(level).lower(), math.nan) for level in levels]
        if None in numbers:
            bad = numbers.index(None)
            raise _not_a_number(table, column, int(np.argmax(codes == bad)), str(levels[bad]))
        values = np.array([*numbers, math.nan])[codes]
    if markers := marker_numbers(table.missing, table.decimal):
        values = np.where(np.isin(values, markers), math.nan, values)
    if np.isinf(values).any():
        place = table.place(int(np.argmax(np.isinf(values))), column)
        raise PnnjaxError(f"{place}: the value is infinite; correct it or give --missing inf.")
    return values


def as_text(table: Table, column: Column) -> HostArray:
    """The column as strings, with None for gaps."""
    codes, names = as_categories(table, column)
    return np.array([*names, None], dtype=object)[codes]


def as_categories(table: Table, column: Column) -> tuple[HostArray, list[str]]:
    """Each row's index into a list of category names, or -1 for a gap. Each spelling is kept."""
    codes, levels = _levels(table, column)
    places: dict[str, int] = {}
    renumbered = []
    for level in levels:
        name = number_name(level) if isinstance(level, float) else moment_name(level)
        gap = is_gap(name, table.missing, among_numbers=False)
        renumbered.append(-1 if gap else places.setdefault(name, len(places)))
    return np.array([*renumbered, -1])[codes], list(places)


def typed_names(column: Column) -> set[str]:
    """Name the cells that are numbers or truth values by their type, and so have no spelling."""
    cells = set(column.values.tolist())
    return {number_name(float(c)) for c in cells if isinstance(c, Real | np.bool_) and c == c}


def value_name(text: str) -> str:
    """Spell a number or a truth value as a typed cell with that value would be spelt."""
    if text.lower() in _BOOLEANS:
        return number_name(_BOOLEANS[text.lower()])
    return number_name(float(text)) if len(text) < 16 and _PLAIN.fullmatch(text) else text


def moment_name(text: str) -> str:
    """Give a date and time one spelling. A spreadsheet's date is a moment at midnight."""
    if _MOMENT.fullmatch(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return str(moment.date() if moment.timetz() == time() else moment)
    return text


def units_in(table: Table, column: Column) -> set[str]:
    """The currency and percent signs in the column."""
    levels = _levels(table, column)[1] if column.values.dtype == object else ()
    return set("%$€£¥").intersection("".join(cell for cell in levels if isinstance(cell, str)))


def _levels(table: Table, column: Column) -> tuple[HostArray, list[float | str]]:
    """Distinct cells in order of appearance, so that each is interpreted once."""
    import pandas

    try:
        codes, levels = pandas.factorize(column.values)
    except TypeError:
        raise PnnjaxError(
            f"{table.source} has lists or records in {column.title}: give one value to a cell, or "
            f"--ignore {column.key}."
        ) from None
    return codes, [_level(cell, column.is_tidy) for cell in levels.tolist()]


def _level(cell: object, is_tidy: bool) -> float | str:
    if isinstance(cell, str | bytes):
        return decoded(cell) if is_tidy else tidy(decoded(cell))
    # A long integer stays text, since a float would merge it with its neighbours.
    if isinstance(cell, Real | np.bool_) and not (isinstance(cell, int) and abs(cell) > 2**53):
        return float(cell)
    return str(cell)


def _level_number(level: float | str, table: Table) -> float | None:
    if isinstance(level, float):
        return level
    if is_gap(level, table.missing, among_numbers=True):
        return math.nan
    return parse_number(level, table.decimal)


def marker_numbers(missing: Iterable[str] | None, decimal: str | None) -> list[float]:
    """The markers of a missing value that are numbers."""
    numbers = (parse_number(str(marker), decimal) for marker in missing or ())
    return [number for number in numbers if number is not None]


def _not_a_number(table: Table, column: Column, row: int, cell: str) -> PnnjaxError:
    if looks_numeric(cell):
        remedy = "its decimal mark differs from the other cells'; correct it or set --decimal"
    else:
        skip = "" if table.lines is None else f"--skip-lines {table.lines[row]}, "
        remedy = (
            f"correct it, or give --missing {shown(cell)}, {skip}"
            f"--categorical {column.key} or --ignore {column.key}"
        )
    return PnnjaxError(
        f"{table.place(row, column)}: {shown(cell)} is not a number, "
        f"in a column of numbers; {remedy}."
    )
