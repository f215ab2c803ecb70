"""Weka's ARFF, with dense or sparse rows. SciPy's reader has no strings and names no lines."""

import math
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pnnjax.data.cells import parse_number, tidy
from pnnjax.data.limits import check_size
from pnnjax.data.readers.streams import numbered_lines
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Dataset, Rows, Table, build_columns
from pnnjax.data.wording import counted, listed, shown
from pnnjax.errors import PnnjaxError

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_TOKEN = re.compile(rf"{_QUOTED}|[^,%'\"]+|.")


@dataclass
class _Attribute:
    name: str
    numeric: bool
    declared: dict[str, None] | None
    cells: list[float | str | None] = field(default_factory=list)

    def value(self, token: str | None) -> float | str | None:
        """A token's value, where None is a value that a sparse row omits."""
        if token is None:
            return 0.0 if self.numeric else next(iter(self.declared or [""]))
        if token in ("?", ""):
            return math.nan if self.numeric else None
        text = _unquoted(token)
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
    in_data = False
    for number, line in numbered_lines(path, encoding, settings.skip_lines):
        text = line.strip()
        if not text or text.startswith("%"):
            continue
        if in_data:
            lines.append(number)
            check_size(str(path), (len(lines), len(attributes)), 32)
            _add_row(path, number, text, attributes)
        elif text.lower().startswith("@data"):
            in_data = True
        elif not text.lower().startswith("@relation"):
            attributes.append(_attribute(path, number, text))
    if not lines:
        raise PnnjaxError(f"{path} has no rows under a line @data: give a whole ARFF file.")
    values = (np.array(a.cells, dtype=np.float64 if a.numeric else object) for a in attributes)
    columns = tuple(
        replace(column, declared_text=attribute.declared is not None)
        for column, attribute in zip(
            build_columns(values, (a.name for a in attributes)), attributes, strict=True
        )
    )
    table = Table(str(path), columns, np.array(lines), missing=settings.missing or ("?",))
    note = f"Read {counted(len(lines), 'row')} of {len(columns):,} columns from {path}: ARFF."
    return Dataset(str(path), Rows(table), takes_target=True, notes=[note])


def _attribute(path: Path, number: int, text: str) -> _Attribute:
    if match := _ATTRIBUTE.fullmatch(text):
        name, kind = _unquoted(match[1]), match[2]
        if kind.startswith("{") and "}" in kind:
            values = [_unquoted(token) for token in _tokens(kind[1 : kind.rindex("}")])]
            return _Attribute(name, False, dict.fromkeys(values))
        if kind.lower().startswith(("numeric", "real", "integer", "string", "date")):
            return _Attribute(name, not kind.lower().startswith(("string", "date")), None)
    raise PnnjaxError(
        f"{path}, line {number}: {shown(text)} is not a numeric, nominal, string or date "
        f"@attribute; correct it, or give --skip-lines {number}."
    )


def _add_row(path: Path, number: int, text: str, attributes: list[_Attribute]) -> None:
    remedy = f"correct it, or give --skip-lines {number}"
    tokens: list[str | None]
    if text.startswith("{"):
        tokens = [None] * len(attributes)
        for entry in filter(None, _tokens(text[1:].rpartition("}")[0] or text[1:].strip("}"))):
            index, _, token = entry.replace("\t", " ").partition(" ")
            if not (index.isdecimal() and len(index) < 10 and int(index) < len(attributes)):
                raise PnnjaxError(
                    f"{path}, line {number}: {shown(entry)} names no attribute; {remedy}."
                )
            tokens[int(index)] = token.strip()
    else:
        tokens = [*_tokens(text if "," in text else text.replace("\t", ","))]
        if len(tokens) == len(attributes) + 1 and not tokens[-1]:
            tokens.pop()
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


def _tokens(text: str) -> list[str]:
    """Split at commas outside quotes, and stop at a comment."""
    if not re.search("['\"%]", text):
        return [token.strip() for token in text.split(",")]
    tokens = [""]
    for piece in _TOKEN.findall(text):
        if piece == "%":
            break
        if piece == ",":
            tokens.append("")
        else:
            tokens[-1] += piece
    return [token.strip() for token in tokens]


def _unquoted(token: str) -> str:
    if len(token) > 1 and token[0] == token[-1] and token[0] in "'\"":
        token = re.sub(r"\\(.)", r"\1", token[1:-1])
    return tidy(token)
