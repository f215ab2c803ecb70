"""Interpret the text of a single cell: as a number, a missing value or a category's name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import datetime, time
from typing import TypeVar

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
    numbers = (parse_number(str(marker), decimal) for marker in missing or ())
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
