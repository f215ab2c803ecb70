"""Decide how each of a table's columns becomes numbers.

The kinds of the columns and their lists of categories are the schema, which is read from all the
rows. Whatever is fitted sees the reserved rows alone.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pnnjax.data.cells import as_categories, as_numbers, holds_numbers, holds_text, units_in
from pnnjax.data.rules import ColumnRule, SchemaError, in_use, matched, slots_of
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Column, Table
from pnnjax.data.trends import Trend, trend_of
from pnnjax.data.wording import counted, listed
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

MAX_CATEGORIES = 100
_NO_VALUE = "Left out, as no reserved row has a value"
_IDENTIFIER = "Left out as an identifier (--keep keeps it)"
_UNITS = "Read as plain numbers, without currency signs and with 1% as 0.01"
_IDENTIFIER_NAME = re.compile(
    r"(?i:|unnamed: 0|index|row([ _.]?names?)?|#|no\.?|(.*[ _.-])?id)|.*[a-z]I[Dd]"
)
# These may name a measurement too, and so count only over the rows' own numbers.
_COUNTER_NAME = re.compile(
    r"(?i)idx|obs(ervation)?|case|record|serial|(row|(.*[ _.-])?)(nr|no|num|number)\.?"
)


def fit_rules(
    table: Table,
    reserved: HostArray,
    settings: DataSettings,
    notes: list[str],
    trends: Sequence[Trend] = (),
) -> tuple[ColumnRule, ...]:
    """Decide each column's rule.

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
            values, units = as_numbers(table, column), units_in(table, column)
            rule, remark = _fit_number(column, values, reserved)
            if column.number not in kept and (
                _is_named_id(column, values[reserved])
                or _numbers_rows(table, column, values, trends[j] if trends else None)
            ):
                rule, remark = ColumnRule(column.name, "ignored"), _IDENTIFIER
            elif units:
                rule = replace(rule, currency=min(units - {"%"}, default=None))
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


def refit_rules(
    rules: Sequence[ColumnRule], table: Table, reserved: HostArray, settings: DataSettings
) -> tuple[ColumnRule, ...]:
    """Keep the columns and categories that existing weights read, and fit only the fills anew."""
    columns = matched(rules, table)
    used = {column.number for _, column in in_use(rules, table)}
    left_out = {column.number for column in columns if column} - used
    left_out -= {table.find(key, "--keep").number for key in settings.keep}
    left_out |= {table.find(key, "--ignore").number for key in settings.ignore}
    if odd := [c for c in table.columns if (c.number in used) == (c.number in left_out)]:
        raise SchemaError(
            f"init and this run differ on the column {listed(c.name or c.number for c in odd)} of "
            f"{table.source}: use the same columns, with --ignore, or train without init."
        )
    refitted = []
    for rule, column in zip(rules, columns, strict=True):
        if column is not None and rule.kind == "number":
            fill = _fit_number(column, as_numbers(table, column), reserved)[0].fill
            rule = replace(rule, fill=fill)
        elif column is not None and rule.is_complete:
            _, names, slots = slots_of(rule, table, column)
            if new := [name for name, slot in zip(names, slots, strict=True) if slot < 0]:
                raise SchemaError(
                    f"{table.source}, {column.title} has categories that init has no input for "
                    f"({listed(new, 5)}): leave those rows out, or train without init."
                )
        refitted.append(rule)
    return tuple(refitted)


def _fit_number(column: Column, values: HostArray, reserved: HostArray) -> tuple[ColumnRule, str]:
    seen = values[reserved][~np.isnan(values[reserved])]
    if not len(seen):
        return ColumnRule(column.name, "ignored"), _NO_VALUE
    with np.errstate(over="ignore"):
        rule = ColumnRule(column.name, "number", float(np.median(seen)))
    imputed = "Missing values imputed with the reserved rows' median"
    return rule, imputed if np.isnan(values).any() else ""


def _is_named_id(column: Column, reserved: HostArray) -> bool:
    if column.name is None or not _IDENTIFIER_NAME.fullmatch(column.name):
        return False
    seen = reserved[~np.isnan(reserved)]
    return bool(len(np.unique(seen)) == len(seen) > 1 and np.all(seen == np.round(seen)))


def _numbers_rows(table: Table, column: Column, values: HostArray, trend: Trend | None) -> bool:
    """Whether the column holds a file's row numbers. Only its name can tell them from doses."""
    if not table.from_file or len(table.columns) == 1 or np.any(values[:100] % 1 > 0):
        return False
    if not (trend or trend_of(values)).counts_rows:
        return False
    name = column.name
    if name is not None and (_IDENTIFIER_NAME.fullmatch(name) or _COUNTER_NAME.fullmatch(name)):
        return True
    raise PnnjaxError(
        f"{table.source}, {column.title} counts along with the rows, as row numbers do and as a "
        f"measurement may: give --ignore {column.key} to leave it out, or --keep {column.key}."
    )


def _fit_categories(
    table: Table, column: Column, reserved: HostArray, is_kept: bool
) -> tuple[ColumnRule, str]:
    codes, names = as_categories(table, column)
    if not names:
        return ColumnRule(column.name, "ignored"), "Left out, as it is empty"
    cells = np.count_nonzero(codes >= 0)
    fewest = 2 if column.name == "" else 10  # A blank name stands over row names.
    if cells >= fewest and len(names) > 0.9 * cells and not (column.declared_text or is_kept):
        if any("." in name for name in names) and not holds_text(
            table, replace(column, is_string=False)
        ):
            raise PnnjaxError(
                f"{table.source}, {column.title} holds numbers that are stored as text: store them "
                f"as numbers, or give --categorical {column.key} or --ignore {column.key}."
            )
        return ColumnRule(column.name, "ignored"), _IDENTIFIER
    counts = np.bincount(codes[reserved] + 1, minlength=len(names) + 1)[1:]
    commonest = sorted(zip(-counts, names, strict=True))[:MAX_CATEGORIES]
    rule = ColumnRule(
        column.name,
        "category",
        categories=tuple(sorted(name for _, name in commonest)),
        by_value=holds_numbers(column),
        is_complete=len(names) <= MAX_CATEGORIES,
    )
    if not rule.is_complete:
        return rule, f"One-hot encoded, keeping the {MAX_CATEGORIES} commonest categories"
    if cells < len(codes):
        return rule, "One-hot encoded, with zeros for missing values"
    return rule, "One-hot encoded"
