"""What a cell means: a number, a category or a gap."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from numbers import Real

import numpy as np

from pnnjax.data.table import Array, Column, Table
from pnnjax.data.wording import shown
from pnnjax.errors import PnnjaxError

MISSING = ("?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
# These are also ordinary categories, so they mean a gap only among numbers.
_MISSING_NUMBER = frozenset({"none", "na", "n/a", "n.a.", "nan", "null", "-", "--", "–", "—", "."})

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,'’ ]\d{3})+(\.\d*)?")
_CURRENCY = re.compile(r"^([+-]?)[$€£¥] ?| ?[$€£¥]$")
_UNIT = re.compile("[%$€£¥]")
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


def parse_number(text: str, decimal: str | None) -> float | None:
    """Read a number as spreadsheets show it. Digit groups need a known decimal mark."""
    text = _CURRENCY.sub(r"\1", text.replace("−", "-")).lower()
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
    codes, levels = _levels(column.values)
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    numbers: Counter[float | str] = Counter()
    words: Counter[str] = Counter()
    for level, count in zip(levels, counts.tolist(), strict=True):
        if isinstance(level, float) or looks_numeric(level):
            numbers[level] += count
        elif not is_gap(level, table.missing, among_numbers=True):
            words[level] += count
    return words.total() > numbers.total() or _are_codes(numbers, words)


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


def as_numbers(table: Table, column: Column) -> Array:
    """The column as float64 with NaN for gaps, or an error that points at the first other cell."""
    values = column.values
    if values.dtype == object:
        codes, levels = _levels(values)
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


def as_text(table: Table, column: Column) -> Array:
    """The column as strings, with None for gaps."""
    codes, levels = _levels(column.values, column.is_tidy)
    names = (number_name(level) if isinstance(level, float) else level for level in levels)
    kept = [None if is_gap(name, table.missing, among_numbers=False) else name for name in names]
    return np.array([*kept, None], dtype=object)[codes]


def as_categories(table: Table, column: Column) -> tuple[Array, list[str]]:
    """Each row's index into a list of category names, or -1 for a gap."""
    codes, levels = _levels(as_text(table, column), is_tidy=True)
    return codes, [_category_name(str(level)) for level in levels]


def has_units(column: Column) -> bool:
    cells = column.values if column.values.dtype == object else ()
    return any(isinstance(cell, str) and _UNIT.search(cell) for cell in cells)


def _category_name(text: str) -> str:
    """Numbers and booleans get one spelling, since another file or a frame may have parsed them."""
    if text.lower() in _BOOLEANS:
        return number_name(_BOOLEANS[text.lower()])
    return number_name(float(text)) if len(text) < 16 and _PLAIN.fullmatch(text) else text


def _levels(values: Array, is_tidy: bool = False) -> tuple[Array, list[float | str]]:
    """Distinct cells in order of appearance, so that each is interpreted once."""
    import pandas

    codes, levels = pandas.factorize(values)
    return codes, [c if is_tidy and isinstance(c, str) else _level(c) for c in levels.tolist()]


def _level(cell: object) -> float | str:
    # A very long integer stays text, since it may be too large for a float.
    if isinstance(cell, Real) and not (isinstance(cell, int) and cell.bit_length() > 64):
        return float(cell)
    return tidy(str(cell))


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
