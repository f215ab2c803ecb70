"""Weka's ARFF, with dense or sparse rows. SciPy's reader has no strings and names no lines."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pnnjax.data.cells import moment_name, parse_number
from pnnjax.data.limits import MAX_COLUMNS, check_size
from pnnjax.data.readers.arff_words import WORD, between_commas, unquoted, without_comment, words
from pnnjax.data.readers.streams import check_length, numbered_lines
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Dataset, Rows, Table, build_columns
from pnnjax.data.wording import counted, listed, shown
from pnnjax.errors import PnnjaxError

_ATTRIBUTE = re.compile(rf"@attribute\s+({WORD})\s*(\S.*)", re.IGNORECASE)
_WEIGHT = re.compile(r"(.*[^\s,])[\s,]*\{\s*([^\s{}'\",]+)\s*\}")


@dataclass
class _Attribute:
    name: str
    numeric: bool
    declared: dict[str, None] | None
    values: tuple[str, ...] = ()
    """Its declared values. `declared` also has those of the other way to split their list."""
    cells: list[float | str | None] = field(default_factory=list)

    def value(self, token: str | None) -> float | str | None:
        """A token's value, where None is a value that a sparse row omits."""
        if token is None:
            return 0.0 if self.numeric else next(iter(self.declared or [""]))
        if token in ("?", ""):
            return math.nan if self.numeric else None
        text = unquoted(token)
        if self.numeric:
            if (number := parse_number(text, None)) is None:
                raise ValueError("a number")
            return number
        if self.declared is not None and text not in self.declared:
            raise ValueError(f"one of {listed(self.declared, 5)}")
        return sys.intern(text)


def read_arff(path: Path, encoding: str, settings: DataSettings) -> Dataset:
    attributes: list[_Attribute] = []
    lines: list[int] = []
    weights: list[float] = []
    in_data = False
    for number, line in numbered_lines(path, encoding, settings.skip_lines):
        if not (text := without_comment(line)):
            continue
        if in_data:
            lines.append(number)
            check_size(str(path), (len(lines), len(attributes)), 32)
            weights.append(_add_row(path, number, text, attributes))
        elif text.lower().startswith("@data"):
            in_data = True
            check_length(path, 4 * max(1, min(len(attributes), MAX_COLUMNS // 4)))
        elif not text.lower().startswith("@relation"):
            attributes.append(_attribute(path, number, text))
    if not lines:
        raise PnnjaxError(f"{path} has no rows under a line @data: give a whole ARFF file.")
    values = (np.array(a.cells, dtype=np.float64 if a.numeric else object) for a in attributes)
    columns = tuple(
        replace(
            column,
            declared_text=attribute.declared is not None,
            is_string=not attribute.numeric,
            is_tidy=True,
            declared_values=attribute.values,
        )
        for column, attribute in zip(
            build_columns(values, (a.name for a in attributes)), attributes, strict=True
        )
    )
    # The gaps are known by now, so a quoted '?' stays a value.
    table = Table(
        str(path), columns, np.array(lines), missing=settings.missing or (), from_file=True
    )
    notes = [f"Read {counted(len(lines), 'row')} of {len(columns):,} columns from {path}: ARFF."]
    if is_weighted := any(weight != 1 for weight in weights):
        notes.append("Its rows have weights, which count in training and in no error or bound.")
    rows = Rows(table, weights=np.array(weights) if is_weighted else None)
    return Dataset(str(path), rows, takes_target=True, notes=notes)


def _attribute(path: Path, number: int, text: str) -> _Attribute:
    if match := _ATTRIBUTE.fullmatch(text):
        name, kind = unquoted(match[1]), match[2]
        if kind.startswith("{") and "}" in kind:
            inside = kind[1 : kind.rindex("}")]
            ways = [between_commas(inside), words(inside)]
            # The first value is that of a cell which a sparse row omits.
            first, second = ways if len(ways[0]) > 1 else ways[::-1]
            values = dict.fromkeys(moment_name(unquoted(word)) for word in first if word)
            return _Attribute(name, False, dict.fromkeys(map(unquoted, first + second)), (*values,))
        if kind.lower().startswith(("numeric", "real", "integer", "string", "date")):
            return _Attribute(name, not kind.lower().startswith(("string", "date")), None)
    raise PnnjaxError(
        f"{path}, line {number}: {shown(text)} is not a numeric, nominal, string or date "
        f"@attribute; correct it, or give --skip-lines {number}."
    )


def _add_row(path: Path, number: int, text: str, attributes: list[_Attribute]) -> float:
    """Return the row's weight."""
    place, remedy = f"{path}, line {number}", f"correct it, or give --skip-lines {number}"
    text, weight = _weight_apart(place, text, remedy)
    tokens: Sequence[str | None]
    if text.startswith("{"):
        tokens = _sparse_tokens(place, text, len(attributes), remedy)
    else:
        tokens = _dense_tokens(text, len(attributes))
    if len(tokens) != len(attributes):
        raise PnnjaxError(
            f"{path}, line {number}, column {min(len(tokens), len(attributes)) + 1}: the row has "
            f"{len(tokens)} values for {len(attributes)} attributes; {remedy}."
        )
    for attribute, cell in zip(attributes, tokens, strict=True):
        try:
            attribute.cells.append(attribute.value(cell))
        except ValueError as wanted:
            raise PnnjaxError(
                f"{path}, line {number}, column {shown(attribute.name)}: {shown(cell)} is not "
                f"{wanted}, as its @attribute declares; {remedy}."
            ) from None
    return weight


def _sparse_tokens(place: str, text: str, count: int, remedy: str) -> list[str | None]:
    inside = text[1:].removesuffix("}")
    entries = [entry.split(None, 1) for entry in between_commas(inside) if entry]
    if len(every := words(inside)) % 2 == 0 and all(map(str.isdecimal, every[::2])):
        entries = [every[j : j + 2] for j in range(0, len(every), 2)]
    tokens: list[str | None] = [None] * count
    for index, *token in entries:
        if not (index.isdecimal() and len(index) < 10 and int(index) < count):
            raise PnnjaxError(f"{place}: {shown(index)} names no attribute; {remedy}.")
        tokens[int(index)] = "".join(token)
    return tokens


def _dense_tokens(text: str, count: int) -> list[str]:
    """Split a row in the first way that gives each attribute a value."""
    tokens = between_commas(text)
    if len(tokens) == count and all(tokens):
        return tokens
    by_tabs = between_commas(text.replace("\t", ","))
    without_last = tokens[:-1] if not tokens[-1] else tokens
    has_gaps = len(tokens) == count and not all(tokens[:-1])
    for way in (tokens if has_gaps else [], words(text), tokens, without_last, by_tabs):
        if len(way) == count:
            return way
    return tokens if "," in text else words(text)


def _weight_apart(place: str, text: str, remedy: str) -> tuple[str, float]:
    found = _WEIGHT.fullmatch(text) if text.endswith("}") else None
    if found is None or (weight := parse_number(found[2], None)) is None:
        return text, 1.0
    if not 0 <= weight < math.inf:
        raise PnnjaxError(f"{place}: the row's weight {found[2]} is not 0 or more; {remedy}.")
    return found[1], weight
