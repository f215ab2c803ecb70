"""Turn a table's columns into numbers, by rules fitted on the reserved rows alone."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pnnjax.data.cells import as_categories, as_numbers, has_units, holds_text
from pnnjax.data.limits import check_size
from pnnjax.data.settings import DataSettings
from pnnjax.data.spelling import respelt
from pnnjax.data.table import Array, Column, Table
from pnnjax.data.trends import Trend, trend_of
from pnnjax.data.wording import counted, listed
from pnnjax.errors import PnnjaxError

MAX_CATEGORIES = 100
_NO_VALUE = "Left out, as no reserved row has a value"
_IDENTIFIER = "Left out as an identifier (--keep keeps it)"
_UNITS = "Read as plain numbers, without currency signs and with 1% as 0.01"
_IDENTIFIER_NAME = re.compile(
    r"(?i:|unnamed: 0|index|row([ _.]?names?)?|#|no\.?|(.*[ _.-])?id)|.*[a-z]I[Dd]"
)


@dataclass(frozen=True)
class ColumnRule:
    """How one column enters x: as a number with a fill for gaps, one-hot, or not at all."""

    name: str | None
    kind: Literal["number", "category", "ignored"]
    fill: float = 0.0
    categories: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return 1 if self.kind == "number" else len(self.categories)


def fit_rules(
    table: Table,
    reserved: Array,
    settings: DataSettings,
    notes: list[str],
    trends: Sequence[Trend] = (),
) -> tuple[ColumnRule, ...]:
    """Decide each column's rule. Other rows settle only what kind of column it is.

    `trends` describes the whole of each column, where `table` holds only some of the rows.
    """
    ignored = {table.find(key, "--ignore").number for key in settings.ignore}
    kept = {table.find(key, "--keep").number for key in settings.keep}
    rules = []
    remarks: dict[str, list[str | int]] = {}
    gaps = 0
    for j, column in enumerate(table.columns):
        if column.number in ignored:
            rule, remark = ColumnRule(column.name, "ignored"), "Left out, as asked"
        elif holds_text(table, column):
            rule, remark = _fit_categories(table, column, reserved, column.number in kept)
        else:
            values = as_numbers(table, column)
            rule, remark = _fit_number(column, values, reserved)
            numbers_rows = (
                table.from_file
                and len(table.columns) > 1
                and (trends[j] if trends else trend_of(values)).counts_rows
            )
            if column.number not in kept and (
                numbers_rows or _is_named_id(column, values[reserved])
            ):
                rule, remark = ColumnRule(column.name, "ignored"), _IDENTIFIER
            if has_units(column):
                remarks.setdefault(_UNITS, []).append(column.name or column.number)
            gaps += rule.width * int(np.isnan(values).sum())
        rules.append(rule)
        if remark:
            remarks.setdefault(remark, []).append(column.name or column.number)
    for remark, keys in remarks.items():
        notes.append(f"{remark}: column{'s' * (len(keys) > 1)} {listed(keys, 6)}.")
    if gaps:
        notes.append(f"Imputed {counted(gaps, 'missing number')} in all.")
    if not any(rule.width for rule in rules):
        raise PnnjaxError(
            f"{table.source} has no input column but empty, ignored or identifier ones: "
            "check --target, --ignore and --delimiter, give --keep, or raise --reserved."
        )
    return tuple(rules)


def _fit_number(column: Column, values: Array, reserved: Array) -> tuple[ColumnRule, str]:
    seen = values[reserved][~np.isnan(values[reserved])]
    if not len(seen):
        return ColumnRule(column.name, "ignored"), _NO_VALUE
    with np.errstate(over="ignore"):
        rule = ColumnRule(column.name, "number", float(np.median(seen)))
    imputed = "Missing values imputed with the reserved rows' median"
    return rule, imputed if np.isnan(values).any() else ""


def _is_named_id(column: Column, reserved: Array) -> bool:
    if column.name is None or not _IDENTIFIER_NAME.fullmatch(column.name):
        return False
    seen = reserved[~np.isnan(reserved)]
    return bool(len(np.unique(seen)) == len(seen) > 1 and np.all(seen == np.round(seen)))


def _fit_categories(
    table: Table, column: Column, reserved: Array, is_kept: bool
) -> tuple[ColumnRule, str]:
    codes, names = as_categories(table, column)
    counts = Counter(names[code] for code in codes[reserved] if code >= 0)
    if not counts:
        return ColumnRule(column.name, "ignored"), _NO_VALUE
    fewest = 2 if column.name == "" else 10  # A blank name stands over row names.
    is_distinct = counts.total() >= fewest and len(counts) > 0.9 * counts.total()
    if is_distinct and not (column.declared_text or is_kept):
        return ColumnRule(column.name, "ignored"), _IDENTIFIER
    commonest = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_CATEGORIES]
    rule = ColumnRule(column.name, "category", categories=tuple(sorted(commonest)))
    if len(counts) > MAX_CATEGORIES:
        return rule, f"One-hot encoded, keeping the {MAX_CATEGORIES} commonest categories"
    if set(names) - set(counts) - set(respelt(names, counts)):
        return rule, "One-hot encoded, with zeros for categories that no reserved row has"
    if np.any(codes < 0):
        return rule, "One-hot encoded, with zeros for missing values"
    return rule, "One-hot encoded"


def apply_rules(
    rules: Sequence[ColumnRule],
    table: Table,
    rows: Array | None = None,
    unseen: list[str] | None = None,
) -> Array:
    """Encode these rows (all by default) of a table that has the rules' columns.

    `unseen` gets a sentence for each column with categories that the rules do not know.
    """
    rows = np.arange(len(table)) if rows is None else rows
    shape = (len(rows), sum(rule.width for rule in rules))
    check_size(f"{table.source}, once encoded,", shape)
    x = np.zeros(shape)
    start = 0
    for rule, column in _matched(rules, table):
        if rule.kind == "number":
            values = as_numbers(table, column)[rows]
            x[:, start] = np.where(np.isnan(values), rule.fill, values)
        else:
            codes, names = as_categories(table, column)
            place = {name: i for i, name in enumerate(rule.categories)}
            place |= {name: place[known] for name, known in respelt(names, place).items()}
            slots = np.array([*(place.get(name, -1) for name in names), -1])[codes[rows]]
            if unseen is not None and (new := codes[rows][(slots < 0) & (codes[rows] >= 0)]).size:
                unseen.append(
                    f"{table.source}, {column.title}: {new.size:,} of {len(rows):,} values are "
                    "categories that the network has no input for, and count as missing "
                    f"({listed((names[code] for code in np.unique(new)), 5)})."
                )
            known = np.flatnonzero(slots >= 0)
            x[known, start + slots[known]] = 1.0
        start += rule.width
    return x


def _matched(rules: Sequence[ColumnRule], table: Table) -> list[tuple[ColumnRule, Column]]:
    """Pair each rule in use with its column: by name if both sides have names, else by position."""
    used = [rule for rule in rules if rule.width]
    if table.named and any(rule.name for rule in rules):
        by_name = {(c.name or "").casefold(): c for c in table.columns}
        exact = {c.name or c.number: c for c in table.columns}
        unnamed = (c for c in table.columns if not c.name)
        pairs = []
        for rule in rules:
            if rule.name:
                column = exact.get(rule.name) or by_name.get(rule.name.casefold())
            else:
                column = next(unnamed, None)
            if rule.width:
                pairs.append((rule, column))
        if absent := [rule.name for rule, column in pairs if column is None]:
            raise PnnjaxError(
                f"{table.source} lacks columns that training used ({listed(absent)}): "
                "add them under those names."
            )
        return [(rule, column) for rule, column in pairs if column is not None]
    if len(table.columns) != len(rules):
        raise PnnjaxError(
            f"{table.source} has {counted(len(table.columns), 'input column')} where training "
            f"had {len(rules)}: give the same columns in the same order."
        )
    columns = [column for rule, column in zip(rules, table.columns, strict=True) if rule.width]
    return list(zip(used, columns, strict=True))
