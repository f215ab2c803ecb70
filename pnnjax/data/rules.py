"""Encode a table's columns as numbers, each by its rule."""

import hashlib
import math
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from pnnjax.data.cells import (
    as_categories,
    as_numbers,
    moment_name,
    typed_names,
    units_in,
    value_name,
)
from pnnjax.data.dates import is_iso_date
from pnnjax.data.limits import check_size
from pnnjax.data.repeats import row_keys
from pnnjax.data.spelling import folded, respelt
from pnnjax.data.table import Column, Table
from pnnjax.data.wording import counted, listed, shown
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import spans


class SchemaError(PnnjaxError):
    """The columns, categories or classes are not those that existing weights know."""


@dataclass(frozen=True)
class ColumnRule:
    """How one column enters x: as a number with a fill for gaps, as a category, or not at all.

    A category's inputs are one for each named value and, if the column has codes, one that marks
    any other value, followed by that value's code. A missing cell gives zeros.
    """

    name: str | None
    kind: Literal["number", "category", "ignored"]
    fill: float = 0.0
    categories: tuple[str, ...] = ()
    """The named values."""
    by_value: bool = True
    """Whether the categories were numbers, so that the text "2.0" is the category "2"."""
    currency: str | None = None
    code_length: int = 0
    """How many signs the code of any other value has. With none, it counts as missing."""
    keeps_spellings: bool = False
    """Whether the reserved rows spell a value in two ways, so that spelling tells values apart."""
    iso_dates: bool = False
    """Whether the categories were dates like 2022-01-31."""

    @property
    def width(self) -> int:
        """The number of inputs that the column gives."""
        if self.kind == "number":
            return 1
        return len(self.categories) + (1 + self.code_length if self.code_length else 0)

    def input_names(self, name: str) -> list[str]:
        """Name the column's inputs, given the name of the column."""
        if self.kind == "number":
            return [name]
        signs = [f"{name}#{j + 1}" for j in range(self.code_length)]
        other = [f"{name}=(other)"] if signs else []
        return [*(f"{name}={category}" for category in self.categories), *other, *signs]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        names = stored["categories"]
        if "by_value" not in stored:  # Formats 1 and 2 spelt bytes and dates as Python does.
            names = [moment_name(re.sub(r"^b'(.*)'$", r"\1", name)) for name in names]
        implied: dict[str, Any] = {"iso_dates": bool(names) and all(map(is_iso_date, names))}
        fields = {key: value for key, value in stored.items() if key != "is_complete"}
        return cls(**{**implied, **fields, "categories": tuple(names)})


def common_spelling(name: str) -> str:
    """Spell a category in the one way that all its other spellings lead to as well."""
    return str(folded(value_name(name)))


def hashed_codes(names: Sequence[str], length: int) -> HostArray:
    """Give each name `length` signs, from the bits of its SHAKE-128 hash, as (names, length).

    A code depends on the value alone. So a network can learn a value that no reserved row has, a
    new row is treated as a counted one was, and no export need list the value. Stored runs depend
    on this function, so it must never change.
    """
    texts = (name.encode(errors="backslashreplace") for name in names)
    digests = b"".join(hashlib.shake_128(text).digest(length // 8) for text in texts)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(len(names), length)
    return 2 * bits.astype(np.int8) - 1


def apply_rules(
    rules: Sequence[ColumnRule],
    table: Table,
    parts: Sequence[HostArray],
    unseen: list[str] | None = None,
) -> list[HostArray]:
    """Encode each of these lists of rows.

    `unseen` gets a sentence for each column with categories that the rules have no input for.
    """
    width = sum(rule.width for rule in rules)
    check_size(f"{table.source}, once encoded,", (sum(map(len, parts)), width))
    encoders = [
        (rule.width, _encoder(rule, table, column, unseen)) for rule, column in in_use(rules, table)
    ]
    encoded = [np.zeros((len(rows), width)) for rows in parts]
    for x, rows in zip(encoded, parts, strict=True):
        # A block at a time, as writing a whole column of x would miss the cache at every row.
        for span in spans(x):
            block, chosen, start = x[span], rows[span], 0
            for inputs, encode in encoders:
                encode(chosen, block[:, start : start + inputs])
                start += inputs
    return encoded


def _encoder(
    rule: ColumnRule, table: Table, column: Column, unseen: list[str] | None
) -> Callable[[HostArray, HostArray], None]:
    """Make a function that writes the inputs of some of the column's rows into a block of zeros."""
    if rule.kind == "number":
        _require_one_currency(rule, table, column)
        return partial(_write_numbers, as_numbers(table, column), rule.fill)
    values, names, slots = slots_of(rule, table, column)
    _require_same_dates(rule, table, column, names, slots)
    places = np.array([*slots, -1], np.int16)[values]
    is_unnamed = (places < 0) & (values >= 0)
    if rule.code_length:
        spellings = names if rule.keeps_spellings else list(map(common_spelling, names))
        places[is_unnamed] = len(rule.categories)
        codes = hashed_codes(spellings, rule.code_length)
        return partial(_write_codes, places, np.where(is_unnamed, values, -1), codes)
    if unseen is not None and (new := values[is_unnamed]).size:
        unseen.append(
            f"{table.source}, {column.title}: {new.size:,} of {len(values):,} values are "
            "categories that the network has no input for, and count as missing "
            f"({listed((names[value] for value in np.unique(new)), 5)})."
        )
    return partial(_write_one_hot, places)


def _write_numbers(values: HostArray, fill: float, rows: HostArray, block: HostArray) -> None:
    cells = values[rows]
    block[:, 0] = np.where(np.isnan(cells), fill, cells)


def _write_one_hot(places: HostArray, rows: HostArray, block: HostArray) -> None:
    cells = places[rows]
    known = np.flatnonzero(cells >= 0)
    block[known, cells[known]] = 1.0


def _write_codes(
    places: HostArray, values: HostArray, codes: HostArray, rows: HostArray, block: HostArray
) -> None:
    """Write the one-hot inputs, and the code of each row whose entry in `values` is not -1."""
    _write_one_hot(places, rows, block)
    cells, length = values[rows], codes.shape[1]
    # A code has length 1, as a one-hot vector has.
    block[cells >= 0, -length:] = codes[cells[cells >= 0]] / math.sqrt(length)


def _require_same_dates(
    rule: ColumnRule, table: Table, column: Column, names: list[str], slots: list[int]
) -> None:
    """Refuse dates in another spelling than in training, as day and month could be confused."""
    if names and max(slots) < 0 and all(is_iso_date(name) != rule.iso_dates for name in names):
        spelling = "dates" if rule.iso_dates else "no dates"
        raise PnnjaxError(
            f"{table.source}, {column.title} has {shown(names[0])} where training had {spelling} "
            "like '2022-01-31': write them the same way."
        )


def slots_of(
    rule: ColumnRule, table: Table, column: Column
) -> tuple[HostArray, list[str], list[int]]:
    """Return what `as_categories` does, and each name's index in the rule's categories, or -1."""
    values, names = as_categories(table, column)
    places = {name: j for j, name in enumerate(rule.categories)}
    spellings = {} if rule.keeps_spellings else respelt(names, places)
    spellings |= respelt(names if rule.by_value else typed_names(column), places, value_name)
    return values, names, [places.get(spellings.get(name, name), -1) for name in names]


def lost_in_encoding(rules: Sequence[ColumnRule], table: Table) -> HostArray:
    """Hash what encoding loses. Added to the encoded `row_keys`, it tells the given rows apart.

    Categories that have no input still tell rows apart, and a gap is the same whatever fills it.
    """
    keys, width, start = np.zeros(len(table), np.uint64), sum(rule.width for rule in rules), 0
    for rule, column in in_use(rules, table):
        if rule.kind == "number" and (gaps := np.isnan(as_numbers(table, column))).any():
            cells = np.zeros((2, width))
            cells[:, start] = rule.fill, np.inf
            keys[gaps] += np.diff(row_keys(cells))
        elif rule.kind == "category":
            codes, names, slots = slots_of(rule, table, column)
            pairs = zip(names, slots, strict=True)
            hashes = [zlib.crc32(ascii((rule.name, name)).encode()) * (j < 0) for name, j in pairs]
            keys += np.array([*hashes, 0], np.uint64)[codes]
        start += rule.width
    return keys


def _require_one_currency(rule: ColumnRule, table: Table, column: Column) -> None:
    signs = sorted(units_in(table, column) - {"%"})
    first = rule.currency or min(signs, default=None)
    if others := [sign for sign in signs if sign != first]:
        raise PnnjaxError(
            f"{table.source}, {column.title} has amounts in {' and '.join(others)}, where "
            f"others are in {first}: convert them to one currency."
        )


def in_use(rules: Sequence[ColumnRule], table: Table) -> list[tuple[ColumnRule, Column]]:
    """Pair each rule that gives inputs with its column."""
    pairs = zip(rules, matched(rules, table), strict=True)
    return [(rule, column) for rule, column in pairs if rule.width and column is not None]


def matched(rules: Sequence[ColumnRule], table: Table) -> list[Column | None]:
    """Find each rule's column: by name if both sides have names, else by position."""
    if not (table.named and any(rule.name for rule in rules)):
        if len(table.columns) != len(rules):
            raise PnnjaxError(
                f"{table.source} has {counted(len(table.columns), 'input column')} where training "
                f"had {len(rules)}: give the same columns in the same order."
            )
        return list(table.columns)
    exact = {column.name: column for column in table.columns}
    by_name = {(column.name or "").casefold(): column for column in table.columns}
    unnamed = (column for column in table.columns if not column.name)
    columns = [
        exact.get(rule.name, by_name.get(rule.name.casefold()))
        if rule.name
        else next(unnamed, None)
        for rule in rules
    ]
    if absent := [
        r.name for r, column in zip(rules, columns, strict=True) if r.width and not column
    ]:
        raise PnnjaxError(
            f"{table.source} lacks columns that training used ({listed(absent)}): "
            "add them under those names."
        )
    return columns
