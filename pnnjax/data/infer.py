"""Stage 2: infer whether a column holds numbers or categories, and convert its cells.

The first functions interpret the text of one cell, as a number, a missing value or a category's
name. The readers use them too.

A `TypedColumn` finds its distinct cells once, and interprets each of them once. Every later stage
reads those results. They are computed on first use, so an ignored column costs nothing and cannot
cause an error.

A type depends on the rows that are looked at. The encoding is fitted on `table.take(reserved)`,
whose types are inferred from those rows alone. The types of the whole table only serve to refuse a
column that this encoding would misread.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, time
from functools import cached_property
from numbers import Real
from typing import NamedTuple, NoReturn, TypeVar

import numpy as np

from pnnjax.data.table import RawColumn, RawTable
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import quote

Name = TypeVar("Name", bound=str | float)

MISSING = ("?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
"""The default markers of a missing value, besides an empty cell."""
# These are also ordinary categories, so they mark a missing value only among numbers.
_MISSING_NUMBER = frozenset({"none", "na", "n/a", "n.a.", "nan", "null", "-", "--", "–", "—", "."})
BOOLEANS = {"false": 0.0, "true": 1.0}

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,'’ ]\d{3})+(\.\d*)?")
_CURRENCY = re.compile(r"^([+-]?)[$€£¥] ?| ?[$€£¥]$")
_ACCOUNTING = re.compile(r"\((.+)\)|(.+)-")  # Negative numbers, as in (5) and 5-.
_ISO_DATETIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.+Z-]+")
_SWAP_MARKS = str.maketrans(".,", ",.")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])")

# A number with a unit or a limit, such as "12 kg" or "<5".
_MEASUREMENT = re.compile(r"[<>~≤≥]=? ?[\d.,]+|[\d.,]+ ?([a-z]{1,5}|\+)")
# A code such as V57.
_LETTERED = re.compile(r"[A-Z]+\d[\d.]*")
# Words among numbers are typos, unless there are this many and they make up this share.
_MIN_CODES = 3
_MIN_CODE_SHARE = 0.05
_MAX_SHORT_LIST = 6


def clean_cell(cell: str) -> str:
    """Drop a cell's stray spaces and enclosing single quotes, and normalise its accents to NFC."""
    text = " ".join(unicodedata.normalize("NFC", cell).replace("\ufeff", "").split())
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] == "'" else text


def decode_cell(cell: str | bytes) -> str:
    """Decode a cell of bytes as UTF-8, with escapes for invalid bytes."""
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell


def parse_number(text: str, decimal: str | None) -> float | None:
    """Parse a number as spreadsheets show it, or return None if the text is not one.

    `decimal` is the decimal mark. While that is unknown (None), thousands separators are not
    accepted.

    >>> parse_number("1.234,5 €", ","), parse_number("(5%)", "."), parse_number("1,234", None)
    (1234.5, -0.05, None)
    """
    text = text.replace("−", "-")
    if negative := _ACCOUNTING.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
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
    """Tell whether the text is a number under either decimal mark."""
    if _PLAIN.fullmatch(text):
        return True
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def is_missing(text: str, missing: tuple[str, ...] | None, *, among_numbers: bool) -> bool:
    """Tell whether the text marks a missing value. `missing` replaces the default markers."""
    if missing is not None:
        return not text or text in missing
    return not text or text in MISSING or (among_numbers and text.lower() in _MISSING_NUMBER)


def parse_markers(missing: Iterable[str] | None, decimal: str | None) -> list[float]:
    """Parse the markers of a missing value that are numbers, such as -999, and drop the others."""
    numbers = (parse_number(marker, decimal) for marker in missing or ())
    return [number for number in numbers if number is not None]


def spell_number(value: float) -> str:
    """Spell a number as a category's name, so that 2 and 2.0 are the same category."""
    return str(int(value)) if value.is_integer() else repr(value)


def spell_value(text: str) -> str:
    """Respell text such as "2.0" or "TRUE" as `spell_number` spells that value."""
    if text.lower() in BOOLEANS:
        return spell_number(BOOLEANS[text.lower()])
    return spell_number(float(text)) if len(text) < 16 and _PLAIN.fullmatch(text) else text


def spell_datetime(text: str) -> str:
    """Give an ISO date and time one spelling. Midnight is dropped, as spreadsheets add it."""
    if _ISO_DATETIME.fullmatch(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return str(moment.date() if moment.timetz() == time() else moment)
    return text


def is_iso_date(text: str) -> bool:
    """Tell whether the text begins like 2022-01-31, where day and month cannot be confused."""
    return re.match(r"\d{4}-\d\d-\d\d", text) is not None


def fold_spelling(name: object) -> object:
    """Drop a word's case, its Latin accents, a final period, and what separates its parts.

    >>> fold_spelling("Café-Noir."), fold_spelling(3)
    ('cafenoir', 3)
    """
    if not isinstance(name, str):
        return name
    letters = unicodedata.normalize("NFKD", name.casefold())
    # Only Latin accents: the marks of other scripts often make another word.
    plain = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", letters)
    return _BETWEEN_WORDS.sub("", plain.strip()).rstrip(".")


def _group_names(names: Iterable[Name], fold: Callable[[Name], object]) -> dict[object, list[Name]]:
    """Group the distinct names by what `fold` makes of them."""
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[fold(name)].append(name)
    return groups


def match_spellings(
    names: Iterable[Name], known: Collection[Name], fold: Callable[[Name], object] = fold_spelling
) -> dict[Name, Name]:
    """Map each unknown name to the known name that it is another spelling of.

    A name that matches no known name, or several, is left out.

    >>> match_spellings(["Yes", "no", "maybe"], ["yes", "no"])
    {'Yes': 'yes'}
    """
    groups = _group_names(known, fold)
    near = {name: groups.get(fold(name), ()) for name in names if name not in known}
    return {name: found[0] for name, found in near.items() if len(found) == 1}


def group_spellings(names: Iterable[Name]) -> list[list[Name]]:
    """Find the groups of names that differ only in case, accents or punctuation."""
    return [
        sorted(group) for group in _group_names(names, fold_spelling).values() if len(group) > 1
    ]


class Categories(NamedTuple):
    """A column read as categories."""

    codes: HostArray
    """Each row's index into `names`, or -1 where the value is missing."""
    names: list[str]
    """The distinct values in order of appearance. Different spellings stay apart."""

    @property
    def counts(self) -> HostArray:
        """How many rows have each name."""
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.names))

    def to_text(self) -> HostArray:
        """Give each row's name in an array of objects, with None where it is missing."""
        return np.array([*self.names, None], dtype=object)[self.codes]


class TypedColumn:
    """A column of a table with its inferred type, and its cells as numbers or as categories.

    >>> from pnnjax.data.table import array_to_table
    >>> table = array_to_table(np.array([["1.5", "a"], ["?", "b"], ["3", "a"]]), "x")
    >>> height, soil = TypedTable(table).columns
    >>> height.holds_text, height.numbers.tolist()
    (False, [1.5, nan, 3.0])
    >>> soil.holds_text, soil.categories.codes.tolist()
    (True, [0, 1, 0])
    """

    def __init__(self, table: RawTable, raw: RawColumn) -> None:
        self.table, self.raw = table, raw
        self.name, self.number, self.key = raw.name, raw.number, raw.key

    @property
    def location(self) -> str:
        """The source and the column, as a message about the column begins."""
        return f"{self.table.source}, {self.raw.title}"

    def take(self, rows: HostArray) -> "TypedColumn":
        """Copy these rows into a new column, whose type is inferred from them alone."""
        table = replace(self.table, columns=(self.raw,), index=()).take(rows)
        return TypedColumn(table, table.columns[0])

    @cached_property
    def holds_text(self) -> bool:
        """Whether the column is text, by its source's declaration or else by its cells."""
        if self.raw.is_categorical or self.raw.is_string:
            return True
        if self.raw.digits_are_text and self._has_objects:
            _, cells = self._distinct
            if all(isinstance(cell, str) and cell.isdecimal() for cell in cells):
                return True
        return self.looks_like_text

    @cached_property
    def looks_like_text(self) -> bool:
        """Whether the cells are words or codes, whatever the source declares.

        A few words among numbers are taken for typos, and do not make a column text.
        """
        if not self._has_objects:
            return False
        codes, cells = self._distinct
        counts = np.bincount(codes[codes >= 0], minlength=len(cells))
        numbers: Counter[float | str] = Counter()
        words: Counter[str] = Counter()
        for cell, count in zip(cells, counts.tolist(), strict=True):
            if isinstance(cell, float) or looks_numeric(cell):
                numbers[cell] += count
            elif not is_missing(cell, self.table.missing, among_numbers=True):
                words[cell] += count
        # "001" beside "01" are two codes, where as numbers they would be one.
        digits = [cell.lstrip("0") for cell in numbers if isinstance(cell, str) and cell.isdigit()]
        differ_in_zeros = len(set(digits)) < len(digits)
        return words.total() > numbers.total() or differ_in_zeros or _are_codes(numbers, words)

    @cached_property
    def shows_text(self) -> bool:
        """Whether a small sample of a column, such as its reserved rows, shows it to be text.

        One word is enough here, because a column of numbers with a word in it is refused anyway.
        """
        if self.holds_text:
            return True
        words = (cell for cell in self._strings if not looks_numeric(cell))
        return any(not is_missing(word, self.table.missing, among_numbers=True) for word in words)

    @cached_property
    def numbers(self) -> HostArray:
        """The cells as float64, with NaN where one is missing.

        A cell that is not a finite number raises an error that points at it.
        """
        values = self._parse_numbers() if self._has_objects else self.raw.values
        if markers := parse_markers(self.table.missing, self.table.decimal):
            values = np.where(np.isin(values, markers), math.nan, values)
        if np.isinf(values).any():
            cell = self.table.locate(int(np.argmax(np.isinf(values))), self.raw)
            raise PnnjaxError(f"{cell}: the value is infinite; correct it or give --missing inf.")
        return values

    @cached_property
    def categories(self) -> Categories:
        """The cells as categories."""
        codes, cells = self._distinct
        indices: dict[str, int] = {}
        renumbered = []
        for cell in cells:
            name = spell_number(cell) if isinstance(cell, float) else spell_datetime(cell)
            if is_missing(name, self.table.missing, among_numbers=False):
                renumbered.append(-1)
            else:
                renumbered.append(indices.setdefault(name, len(indices)))
        return Categories(np.array([*renumbered, -1], codes.dtype)[codes], list(indices))

    @cached_property
    def numeric_names(self) -> set[str]:
        """The names of the categories that are stored as numbers or booleans, and not as text."""
        cells = set(self.raw.values.tolist())
        return {spell_number(float(c)) for c in cells if isinstance(c, Real | np.bool_) and c == c}

    @cached_property
    def units(self) -> set[str]:
        """The currency and percent signs that occur in the column."""
        return set("%$€£¥").intersection("".join(self._strings))

    @property
    def _has_objects(self) -> bool:
        return bool(self.raw.values.dtype == object)

    @property
    def _strings(self) -> list[str]:
        """The distinct cells that are text."""
        cells = self._distinct[1] if self._has_objects else []
        return [cell for cell in cells if isinstance(cell, str)]

    @cached_property
    def _distinct(self) -> tuple[HostArray, list[float | str]]:
        """Each row's index into the distinct cells, or -1 for None and NaN, and those cells."""
        import pandas

        try:
            codes, cells = pandas.factorize(self.raw.values)
        except TypeError:
            raise PnnjaxError(
                f"{self.table.source} has lists or records in {self.raw.title}: give one value to "
                f"a cell, or --ignore {quote(self.key)}."
            ) from None
        # The codes are kept as long as the table is, so they should be small.
        codes = codes.astype(np.int32)
        return codes, [_normalise_cell(cell, self.raw.is_clean) for cell in cells.tolist()]

    def _parse_numbers(self) -> HostArray:
        """Parse a column of objects as numbers. One of only "true" and "false" gives 1 and 0."""
        codes, cells = self._distinct
        numbers = [self._parse_cell(cell) for cell in cells]
        present = (c for c, n in zip(cells, numbers, strict=True) if n is None or not math.isnan(n))
        if all(str(cell).lower() in BOOLEANS for cell in present):
            numbers = [BOOLEANS.get(str(cell).lower(), math.nan) for cell in cells]
        if None in numbers:
            bad = numbers.index(None)
            self._refuse_cell(int(np.argmax(codes == bad)), str(cells[bad]))
        return np.array([*numbers, math.nan])[codes]

    def _parse_cell(self, cell: float | str) -> float | None:
        """Parse one cell. A missing value gives NaN, and a word gives None."""
        if isinstance(cell, float):
            return cell
        if is_missing(cell, self.table.missing, among_numbers=True):
            return math.nan
        return parse_number(cell, self.table.decimal)

    def _refuse_cell(self, row: int, cell: str) -> NoReturn:
        """Raise the error for a cell that is not a number, in a column of numbers."""
        table, key = self.table, quote(self.key)
        if looks_numeric(cell):
            remedy = "its decimal mark differs from the other cells'; correct it or set --decimal"
        else:
            skip = "" if table.lines is None else f"{table.skip_flag} {table.lines[row]}, "
            remedy = (
                f"correct it, or give --missing {quote(cell)}, {skip}"
                f"--categorical {key} or --ignore {key}"
            )
        raise PnnjaxError(
            f"{table.locate(row, self.raw)}: {quote(cell)} is not a number, "
            f"in a column of numbers; {remedy}."
        )


class TypedTable:
    """A table whose columns are `TypedColumn`s."""

    def __init__(self, raw: RawTable) -> None:
        self.raw, self.source = raw, raw.source
        self.columns = tuple(TypedColumn(raw, column) for column in raw.columns)

    def __len__(self) -> int:
        return len(self.raw)

    def take(self, rows: HostArray) -> "TypedTable":
        """Copy these rows into a new table, whose types are inferred from them alone."""
        return TypedTable(self.raw.take(rows))


def _normalise_cell(cell: object, is_clean: bool) -> float | str:
    """Convert a cell of any Python type to a float or to clean text."""
    if isinstance(cell, str | bytes):
        return decode_cell(cell) if is_clean else clean_cell(decode_cell(cell))
    # A long integer stays text, since a float would merge it with its neighbours.
    if isinstance(cell, Real | np.bool_) and not (isinstance(cell, int) and abs(cell) > 2**53):
        return float(cell)
    return str(cell)


def _are_codes(numbers: Counter[float | str], words: Counter[str]) -> bool:
    """Tell whether a mix of numbers and words is a set of codes, given how often each occurs.

    Codes are whole numbers among many different words, as on tickets, or a short list such as 2, 3,
    4, 5more. One word that recurs among many numbers more likely marks a missing value, so the user
    is asked about it.
    """
    if words.total() < max(_MIN_CODES, _MIN_CODE_SHARE * (numbers.total() + words.total())):
        return False
    if not all(n.is_integer() if isinstance(n, float) else n.isdecimal() for n in numbers):
        # Codes such as 250.83 and V57.
        return len(words) >= _MIN_CODES and all(map(_LETTERED.fullmatch, words))
    if len(numbers) + len(words) <= _MAX_SHORT_LIST:
        return True
    measured = sum(count for word, count in words.items() if _MEASUREMENT.fullmatch(word))
    return len(words) >= _MIN_CODES and measured <= words.total() / 2
