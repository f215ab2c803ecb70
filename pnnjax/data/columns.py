"""Decide how each of a table's columns becomes numbers, from the reserved rows alone.

A bound speaks of one function from a raw row to an answer, and the rows that it counts must pass
through that function as new rows will. So nothing here is handed any other row. The other rows can
make `column_review` refuse the table, but they cannot change a rule.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pnnjax.data.cells import (
    as_categories,
    as_numbers,
    holds_text,
    holds_words,
    typed_names,
    units_in,
)
from pnnjax.data.dates import is_iso_date
from pnnjax.data.rules import ColumnRule, SchemaError, common_spelling, in_use, matched, slots_of
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Column, Table
from pnnjax.data.wording import listed
from pnnjax.utils.arrays import HostArray

MAX_CATEGORIES = 100
# A value that this many reserved rows have gets an input of its own, and is listed in exports.
_MIN_ROWS_FOR_A_NAME = 3
_MIN_CODE_LENGTH, _MAX_CODE_LENGTH = 16, 128
_IDENTIFIER_NAME = re.compile(
    r"(?i:|unnamed: 0(\.\d+)*|index|row([ _.]?names?)?|#|no\.?|(.*[ _.-])?id)|.*[a-z]I[Dd]"
)
# These may name a measurement too, and so count only over the rows' own numbers.
_COUNTER_NAME = re.compile(
    r"(?i)idx|obs(ervation)?|case|record|serial|(row|(.*[ _.-])?)(nr|no|num|number)\.?"
    r"|level_0|\.\.\.\d|x\.\d"
)


def fit_rules(reserved: Table, total_rows: int, settings: DataSettings) -> tuple[ColumnRule, ...]:
    """Decide each column's rule from the reserved rows of a table that has `total_rows` rows."""
    ignored, kept = reserved.numbers_of(settings.ignore, "--ignore"), kept_by(settings, reserved)
    rules = []
    for column in reserved.columns:
        may_drop = column.number not in kept
        if column.number in ignored:
            rules.append(ColumnRule(column.name, "ignored"))
        elif is_text(reserved, column):
            rules.append(_fit_categories(reserved, column, total_rows, may_drop))
        elif may_drop and _holds_row_numbers(reserved, column, total_rows):
            rules.append(ColumnRule(column.name, "ignored"))
        else:
            rules.append(_fit_number(reserved, column))
    return tuple(rules)


def refit_rules(
    rules: Sequence[ColumnRule], reserved: Table, settings: DataSettings
) -> tuple[ColumnRule, ...]:
    """Keep the columns and categories that existing weights read, and fit only the fills anew."""
    columns = matched(rules, reserved)
    used = {column.number for _, column in in_use(rules, reserved)}
    left_out = {column.number for column in columns if column} - used - kept_by(settings, reserved)
    left_out |= reserved.numbers_of(settings.ignore, "--ignore")
    if odd := [c for c in reserved.columns if (c.number in used) == (c.number in left_out)]:
        raise SchemaError(
            f"init and this run differ on the column {listed(c.name or c.number for c in odd)} of "
            f"{reserved.source}: use the same columns, with --ignore, or train without init."
        )
    refitted = []
    for rule, column in zip(rules, columns, strict=True):
        if column is not None and rule.kind == "number":
            rule = replace(rule, fill=_fit_number(reserved, column).fill)
        elif column is not None and rule.kind == "category":
            _require_known_categories(rule, reserved, column)
        refitted.append(rule)
    return tuple(refitted)


def kept_by(settings: DataSettings, table: Table) -> set[int]:
    """Find the numbers of the columns that the user wants as inputs, whatever they look like."""
    return table.numbers_of(settings.keep, "--keep")


def is_text(reserved: Table, column: Column) -> bool:
    """Tell whether a column holds categories, as far as these few rows of it show.

    One word is enough here, because a column of numbers with a word in it is refused in any case.
    """
    return holds_text(reserved, column) or holds_words(reserved, column)


def _fit_number(reserved: Table, column: Column) -> ColumnRule:
    values = as_numbers(reserved, column)
    known = values[~np.isnan(values)]
    if not len(known) or (reserved.omits_zeros and not known.any()):
        return ColumnRule(column.name, "ignored")
    currency = min(units_in(reserved, column) - {"%"}, default=None)
    with np.errstate(over="ignore"):
        return ColumnRule(column.name, "number", float(np.median(known)), currency=currency)


def _holds_row_numbers(reserved: Table, column: Column, total_rows: int) -> bool:
    """Tell whether a column of numbers names the rows. Only its name can tell that from a dose."""
    if column.name is None:
        return False
    is_identifier = _IDENTIFIER_NAME.fullmatch(column.name)
    may_count = reserved.from_file and len(reserved.columns) > 1
    if not (is_identifier or (may_count and _COUNTER_NAME.fullmatch(column.name))):
        return False
    values = as_numbers(reserved, column)[np.argsort(reserved.row_numbers)]
    known = values[~np.isnan(values)]
    if not (len(np.unique(known)) == len(known) > 1 and np.all(known == np.round(known))):
        return False
    steps = np.diff(known)
    is_in_order = np.all(steps > 0) or np.all(steps < 0)
    return bool(is_identifier or (is_in_order and 0 <= known.min() < known.max() <= 2 * total_rows))


def _fit_categories(reserved: Table, column: Column, total_rows: int, may_drop: bool) -> ColumnRule:
    codes, names = as_categories(reserved, column)
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    may_drop = may_drop and not column.declared_text
    if not names or (may_drop and _is_identifier(column, counts, total_rows / len(reserved))):
        return ColumnRule(column.name, "ignored")
    if 0 < len(column.declared_values) <= MAX_CATEGORIES:
        named = list(column.declared_values)
    else:
        commonest = sorted(zip(-counts, names, strict=True))[:MAX_CATEGORIES]
        # If every value recurs, the column is a short list, and holds nobody's address.
        fewest = _MIN_ROWS_FOR_A_NAME if counts.min() == 1 else 2
        named = [name for count, name in commonest if -count >= fewest]
    return ColumnRule(
        column.name,
        "category",
        categories=tuple(sorted(named)),
        by_value=bool(typed_names(column)),
        code_length=_code_length(counts[~np.isin(names, named)]),
        keeps_spellings=len(set(map(common_spelling, {*names, *named}))) < len({*names, *named}),
        iso_dates=2 * sum(map(is_iso_date, names)) > len(names),
    )


def _is_identifier(column: Column, counts: HostArray, times_more_rows: float) -> bool:
    """Estimate whether over 90% of the whole column's values are distinct.

    `counts` has how often each value occurs in the reserved rows. The share of rows that repeat
    another grows in proportion to the number of rows, for as long as it is small.
    """
    cells, repeats = counts.sum(), counts.sum() - len(counts)
    fewest = 2 if column.name == "" else 10  # A blank name stands over row names.
    # One frequent value, such as "unknown", keeps its share however many rows there are.
    frequent = np.sum(counts[counts >= _MIN_ROWS_FOR_A_NAME] - 1)
    repeated_share = (frequent + (repeats - frequent) * times_more_rows) / cells
    return bool(cells * times_more_rows >= fewest and cells > 1 and repeated_share < 0.1)


def _code_length(counts: HostArray) -> int:
    """Choose how many signs tell a column's rare values apart, given how often each was seen.

    The number of such values, seen or not, is estimated as by Chao (1984). Codes that are a few
    times longer than that are nearly orthogonal, and are then learned as well as one-hot inputs.
    """
    if not len(counts):
        return 0
    seen = Counter(counts.tolist())
    values = len(counts) + seen[1] * (seen[1] - 1) / (2 * (seen[2] + 1))
    length = 2 ** math.ceil(math.log2(4 * values))
    return int(np.clip(length, _MIN_CODE_LENGTH, _MAX_CODE_LENGTH))


def _require_known_categories(rule: ColumnRule, reserved: Table, column: Column) -> None:
    """Refuse a common value that existing weights could not tell from a missing one."""
    if rule.code_length or len(rule.categories) >= MAX_CATEGORIES:
        return
    codes, names, slots = slots_of(rule, reserved, column)
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    is_new = (np.array(slots) < 0) & (counts >= _MIN_ROWS_FOR_A_NAME)
    if new := [names[j] for j in np.flatnonzero(is_new)]:
        raise SchemaError(
            f"{reserved.source}, {column.title} has categories that init has no input for "
            f"({listed(new, 5)}): leave those rows out, or train without init."
        )
