"""Weka's ARFF, with dense or sparse rows.

SciPy's reader is not used, as it fails on string attributes and on sparse rows. Weka separates
words by commas, spaces or tabs. Files from other programs often leave spaces unquoted, so both ways
of splitting a line are tried.
"""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pnnjax.data.infer import clean_cell, parse_number, spell_datetime
from pnnjax.data.readers.files import DataFile, check_length
from pnnjax.data.streamed import MAX_COLUMNS, check_size
from pnnjax.data.table import Dataset, RawRows, RawTable, build_columns
from pnnjax.errors import PnnjaxError
from pnnjax.utils.messages import join_values, pluralize, quote

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_WORD = rf"{_QUOTED}|[^\s,{{}}%]+"
_BEFORE_COMMENT = re.compile(rf"(?:{_WORD}|[\s,{{}}])*")
_PIECE = re.compile(rf"{_WORD}|\s+|.")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3][0-7]{2}|[0-7]{1,2}|.)")
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}
_ATTRIBUTE = re.compile(rf"@attribute\s+({_WORD})\s*(\S.*)", re.IGNORECASE)
_WEIGHT = re.compile(r"(.*[^\s,])[\s,]*\{\s*([^\s{}'\",]+)\s*\}")


@dataclass
class _Attribute:
    """A column as its @attribute line declares it, with the cells that have been read so far."""

    name: str
    numeric: bool
    declared: dict[str, None] | None
    """For a nominal attribute: the values that a cell may have, however their list is split."""
    values: tuple[str, ...] = ()
    """For a nominal attribute: its values, in the likelier way of splitting their list."""
    cells: list[float | str | None] = field(default_factory=list)

    def parse(self, token: str | None) -> float | str | None:
        """Parse a token, which is None where a sparse row omits it.

        A bad token raises a `ValueError` whose text says what was expected.
        """
        if token is None:
            return 0.0 if self.numeric else next(iter(self.declared or [""]))
        if token in ("?", ""):
            return math.nan if self.numeric else None
        text = _unquote(token)
        if self.numeric:
            if (number := parse_number(text, None)) is None:
                raise ValueError("a number")
            return number
        if self.declared is not None and text not in self.declared:
            raise ValueError(f"one of {join_values(self.declared, 5)}")
        return sys.intern(text)


def is_arff(file: DataFile) -> bool:
    """Tell whether a text file begins with ARFF's declarations."""
    return any(line.lower().startswith(("@relation", "@attribute")) for line in file.first_lines)


def read_arff(file: DataFile) -> Dataset:
    """Read an ARFF file, whose attributes declare the columns' types."""
    path = file.path
    attributes: list[_Attribute] = []
    lines: list[int] = []
    weights: list[float] = []
    in_data = False
    for number, line in file.read_lines():
        text = _strip_comment(line)
        if not text:
            continue
        if in_data:
            lines.append(number)
            check_size(str(path), (len(lines), len(attributes)), 32)
            weights.append(_add_row(file, number, text, attributes))
        elif text.lower().startswith("@data"):
            in_data = True
            check_length(path, 4 * max(1, min(len(attributes), MAX_COLUMNS // 4)))
        elif not text.lower().startswith("@relation"):
            attributes.append(_parse_attribute(file, number, text))
    if not lines:
        raise PnnjaxError(f"{path} has no rows under a line @data: give a whole ARFF file.")
    values = (np.array(a.cells, dtype=np.float64 if a.numeric else object) for a in attributes)
    columns = tuple(
        replace(
            column,
            is_categorical=attribute.declared is not None,
            is_string=not attribute.numeric,
            is_clean=True,
            declared_values=attribute.values,
        )
        for column, attribute in zip(
            build_columns(values, (a.name for a in attributes)), attributes, strict=True
        )
    )
    # Missing values are already None or NaN, so a quoted '?' stays a value.
    missing = file.settings.missing or ()
    table = RawTable(str(path), columns, np.array(lines), missing=missing, skip_flag=file.skip_flag)
    notes = [f"Read {pluralize(len(lines), 'row')} of {len(columns):,} columns from {path}: ARFF."]
    is_weighted = any(weight != 1 for weight in weights)
    if is_weighted:
        notes.append("Its rows have weights, which count in training and in no error or bound.")
    rows = RawRows(table, weights=np.array(weights) if is_weighted else None)
    return Dataset(str(path), rows, notes=notes)


def _parse_attribute(file: DataFile, number: int, text: str) -> _Attribute:
    """Parse an @attribute line."""
    if match := _ATTRIBUTE.fullmatch(text):
        name, kind = _unquote(match[1]), match[2]
        if kind.startswith("{") and "}" in kind:
            inside = kind[1 : kind.rindex("}")]
            ways = [_split_at_commas(inside), _split_words(inside)]
            # The first value is that of a cell which a sparse row omits.
            first, second = ways if len(ways[0]) > 1 else ways[::-1]
            values = dict.fromkeys(spell_datetime(_unquote(word)) for word in first if word)
            return _Attribute(name, False, dict.fromkeys(map(_unquote, first + second)), (*values,))
        if kind.lower().startswith(("numeric", "real", "integer", "string", "date")):
            return _Attribute(name, not kind.lower().startswith(("string", "date")), None)
    problem = f"{quote(text)} is not a numeric, nominal, string or date @attribute"
    raise file.line_error(number, None, problem)


def _add_row(file: DataFile, number: int, text: str, attributes: list[_Attribute]) -> float:
    """Parse a row, append its cells to the attributes, and return its weight."""
    split_row = _split_sparse_row if text.startswith("{") else _split_dense_row
    try:
        text, weight = _split_off_weight(text)
        tokens = split_row(text, len(attributes))
    except ValueError as error:
        raise file.line_error(number, None, str(error)) from None
    if len(tokens) != len(attributes):
        problem = f"the row has {len(tokens)} values for {len(attributes)} attributes"
        raise file.line_error(number, min(len(tokens), len(attributes)) + 1, problem)
    for attribute, cell in zip(attributes, tokens, strict=True):
        try:
            attribute.cells.append(attribute.parse(cell))
        except ValueError as wanted:
            problem = f"{quote(cell)} is not {wanted}, as its @attribute declares"
            raise file.line_error(number, attribute.name, problem) from None
    return weight


def _split_sparse_row(text: str, count: int) -> Sequence[str | None]:
    """Split a row such as "{1 X, 3 Y}" into `count` tokens, with None for those that it omits."""
    inside = text[1:].removesuffix("}")
    entries = [entry.split(None, 1) for entry in _split_at_commas(inside) if entry]
    every = _split_words(inside)
    if len(every) % 2 == 0 and all(map(str.isdecimal, every[::2])):
        entries = [every[j : j + 2] for j in range(0, len(every), 2)]
    tokens: list[str | None] = [None] * count
    for index, *token in entries:
        if not (index.isdecimal() and len(index) < 10 and int(index) < count):
            raise ValueError(f"{quote(index)} names no attribute")
        tokens[int(index)] = "".join(token)
    return tokens


def _split_dense_row(text: str, count: int) -> list[str]:
    """Split a row in the first way that gives each attribute a value."""
    tokens = _split_at_commas(text)
    if len(tokens) == count and all(tokens):
        return tokens
    by_tabs = _split_at_commas(text.replace("\t", ","))
    without_last = tokens[:-1] if not tokens[-1] else tokens
    has_gaps = len(tokens) == count and not all(tokens[:-1])
    for way in (tokens if has_gaps else [], _split_words(text), tokens, without_last, by_tabs):
        if len(way) == count:
            return way
    return tokens if "," in text else _split_words(text)


def _split_off_weight(text: str) -> tuple[str, float]:
    """Separate a row from the weight in braces at its end, which is 1 if there is none."""
    found = _WEIGHT.fullmatch(text) if text.endswith("}") else None
    weight = None if found is None else parse_number(found[2], None)
    if found is None or weight is None:
        return text, 1.0
    if not 0 <= weight < math.inf:
        raise ValueError(f"the row's weight {found[2]} is not 0 or more")
    return found[1], weight


def _strip_comment(line: str) -> str:
    """Remove what follows a % outside quotes, and the spaces at both ends."""
    found = _BEFORE_COMMENT.match(line) if "%" in line else None
    return (found[0] if found else line).strip()


def _split_words(text: str) -> list[str]:
    """Split text into words as Weka does."""
    return re.findall(_WORD, text)


def _split_at_commas(text: str) -> list[str]:
    """Split text at the commas outside quotes, so that a value may hold spaces or be empty."""
    if "'" not in text and '"' not in text:
        return [cell.strip() for cell in text.split(",")]
    cells = [""]
    for piece in _PIECE.findall(text):
        if piece == ",":
            cells.append("")
        else:
            cells[-1] += piece
    return [cell.strip() for cell in cells]


def _unquote(word: str) -> str:
    """Remove a word's quotes, and resolve the escapes inside them."""
    if len(word) < 2 or word[0] != word[-1] or word[0] not in "'\"":
        return clean_cell(word)
    text = _ESCAPE.sub(_resolve_escape, word[1:-1])
    # An escaped tab or line break was meant, and is no stray space.
    return text if any(control in text for control in _CONTROLS.values()) else clean_cell(text)


def _resolve_escape(match: re.Match[str]) -> str:
    """Resolve one escape as Java writes it: Unicode, octal, or a single character."""
    code = match[1]
    if len(code) == 5:
        return chr(int(code[1:], 16))
    return chr(int(code, 8)) if code[0] in "01234567" else _CONTROLS.get(code, code)
