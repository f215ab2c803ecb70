"""Encode a table's columns as numbers, each by its rule."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from pnnjax.data.cells import (
    as_categories,
    as_numbers,
    holds_numbers,
    moment_name,
    units_in,
    value_name,
)
from pnnjax.data.limits import check_size
from pnnjax.data.repeats import row_keys
from pnnjax.data.spelling import respelt
from pnnjax.data.table import Column, Table
from pnnjax.data.wording import counted, listed, shown
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import spans


class SchemaError(PnnjaxError):
    """The columns, categories or classes are not those that existing weights know."""


@dataclass(frozen=True)
class ColumnRule:
    """How one column enters x: as a number with a fill for gaps, one-hot, or not at all."""

    name: str | None
    kind: Literal["number", "category", "ignored"]
    fill: float = 0.0
    categories: tuple[str, ...] = ()
    by_value: bool = True
    """Whether the categories were numbers, so that the text "2.0" is the category "2"."""
    is_complete: bool = False
    """Whether they are all that the column had."""
    currency: str | None = None

    @property
    def width(self) -> int:
        return 1 if self.kind == "number" else len(self.categories)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        names = stored["categories"]
        if "by_value" not in stored:  # Formats 1 and 2 spelt bytes and dates as Python does.
            names = [moment_name(re.sub(r"^b'(.*)'$", r"\1", name)) for name in names]
        return cls(**{**stored, "categories": tuple(names)})


def apply_rules(
    rules: Sequence[ColumnRule],
    table: Table,
    parts: Sequence[HostArray],
    unseen: list[str] | None = None,
) -> list[HostArray]:
    """Encode each of these lists of rows.

    `unseen` gets a sentence for each column with categories that the rules do not know.
    """
    width = sum(rule.width for rule in rules)
    check_size(f"{table.source}, once encoded,", (sum(map(len, parts)), width))
    columns = [
        (rule, _values(rule, table, column, unseen)) for rule, column in in_use(rules, table)
    ]
    encoded = [np.zeros((len(rows), width)) for rows in parts]
    for x, rows in zip(encoded, parts, strict=True):
        # A block at a time, as writing a whole column of x would miss the cache at every row.
        for span in spans(x):
            block, chosen, start = x[span], rows[span], 0
            for rule, values in columns:
                cells = values[chosen]
                if rule.kind == "number":
                    block[:, start] = np.where(np.isnan(cells), rule.fill, cells)
                else:
                    known = np.flatnonzero(cells >= 0)
                    block[:, start:][known, cells[known]] = 1.0
                start += rule.width
    return encoded


def _values(rule: ColumnRule, table: Table, column: Column, unseen: list[str] | None) -> HostArray:
    """Each row's number or NaN, or the place of its category or -1."""
    if rule.kind == "number":
        _require_one_currency(rule, table, column)
        return as_numbers(table, column)
    codes, names, slots = slots_of(rule, table, column)
    if max(slots, default=0) < 0 and _are_iso_dates(names) != _are_iso_dates(rule.categories):
        raise PnnjaxError(
            f"{table.source}, {column.title} has {shown(names[0])} where training had dates or "
            f"values like {shown(rule.categories[0])}: write them the same way."
        )
    places: HostArray = np.array([*slots, -1], np.int16)[codes]
    if unseen is not None and (new := codes[(places < 0) & (codes >= 0)]).size:
        unseen.append(
            f"{table.source}, {column.title}: {new.size:,} of {len(codes):,} values are "
            "categories that the network has no input for, and count as missing "
            f"({listed((names[code] for code in np.unique(new)), 5)})."
        )
    return places


def _are_iso_dates(names: Sequence[str]) -> bool:
    """Say whether all are ISO dates. In other spellings the day and the month can be confused."""
    return all(re.match(r"\d{4}-\d\d-\d\d", name) for name in names)


def slots_of(
    rule: ColumnRule, table: Table, column: Column
) -> tuple[HostArray, list[str], list[int]]:
    """Return what `as_categories` does, and each name's index in the rule's categories, or -1."""
    codes, names = as_categories(table, column)
    places = {name: j for j, name in enumerate(rule.categories)}
    spellings = respelt(names, places)
    if rule.by_value or holds_numbers(column):
        spellings |= respelt(names, places, value_name)
    return codes, names, [places.get(spellings.get(name, name), -1) for name in names]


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
        elif rule.kind == "category" and not rule.is_complete:
            codes, names, slots = slots_of(rule, table, column)
            pairs = zip(names, slots, strict=True)
            hashes = [zlib.crc32(ascii((rule.name, name)).encode()) * (j < 0) for name, j in pairs]
            keys += np.array([*hashes, 0], np.uint64)[codes]
        start += rule.width
    return keys


def _require_one_currency(rule: ColumnRule, table: Table, column: Column) -> None:
    if rule.currency and (others := units_in(table, column) - {"%", rule.currency}):
        raise PnnjaxError(
            f"{table.source}, {column.title} has amounts in {' and '.join(sorted(others))}, where "
            f"others are in {rule.currency}: convert them to one currency."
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
