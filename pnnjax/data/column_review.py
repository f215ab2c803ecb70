"""Hold a table's rules against all of its rows: refuse what they would misread, and report them.

The rules come from the reserved rows. Any row may cause a refusal, which shows no bound and so
cannot make one false. No row may change a rule here.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pnnjax.data.cells import (
    as_categories,
    as_numbers,
    holds_text,
    looks_numeric,
    units_in,
    without_type,
)
from pnnjax.data.columns import is_text, kept_by
from pnnjax.data.rules import ColumnRule
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Column, Table
from pnnjax.data.trends import Trend, trend_of
from pnnjax.data.wording import counted, listed, shown
from pnnjax.errors import PnnjaxError

_IDENTIFIER = "Left out as an identifier (--keep keeps it)"
_UNITS = "Read as plain numbers, without currency signs and with 1% as 0.01"
_SUFFIXED = re.compile(r"[+-]?[$€£¥]?\d[\d.,]* ?(?P<suffix>[^\W\d_]{1,3}|°[CF]?|\w{1,2}/\w{1,2})")
_MAGNITUDES = {"k", "m", "b", "t", "mn", "bn"}
_NAMES_EXAMINED, _MIN_MEASUREMENTS = 1000, 10


def review_rules(
    rules: Sequence[ColumnRule],
    reserved: Table,
    whole: Table,
    settings: DataSettings,
    trends: Sequence[Trend] = (),
) -> list[str]:
    """Refuse a table that its rules would misread, and otherwise return notes on the rules.

    For a streamed table, `whole` holds only some rows, and `trends` describes each whole column.
    """
    ignored, kept = whole.numbers_of(settings.ignore, "--ignore"), kept_by(settings, whole)
    remarks: dict[str, list[str | int]] = defaultdict(list)
    missing_numbers = 0
    for j, (rule, column) in enumerate(zip(rules, whole.columns, strict=True)):
        sample, key = reserved.columns[j], column.name or column.number
        if column.number in ignored:
            remarks["Left out, as asked"].append(key)
        elif rule.kind == "ignored" and not _has_values(reserved, sample):
            remarks["Left out, as no reserved row has a value"].append(key)
        elif is_text(reserved, sample):
            _require_text(rule, whole, column)
            remarks[_remark_on_text(rule, whole, column)].append(key)
        elif rule.kind == "ignored":
            remarks[_IDENTIFIER].append(key)
        else:
            _require_numbers(whole, column)
            values = as_numbers(whole, column)
            if column.number not in kept and whole.from_file and len(whole.columns) > 1:
                _refuse_row_numbers(whole, column, trends[j] if trends else trend_of(values))
            if units_in(whole, column):
                remarks[_UNITS].append(key)
            if missing := int(np.isnan(values).sum()):
                remarks["Missing values imputed with the reserved rows' median"].append(key)
                missing_numbers += missing
    _require_inputs(rules, whole.source)
    notes = [
        f"{remark}: column{'s' * (len(keys) > 1)} {listed(keys, 6)}."
        for remark, keys in remarks.items()
    ]
    if missing_numbers:
        notes.append(f"Imputed {counted(missing_numbers, 'missing number')} in all.")
    return notes


def _has_values(table: Table, column: Column) -> bool:
    if is_text(table, column):
        return bool(as_categories(table, column)[1])
    values = as_numbers(table, column)
    return bool(values.any() if table.omits_zeros else not np.isnan(values).all())


def _remark_on_text(rule: ColumnRule, table: Table, column: Column) -> str:
    if rule.kind == "ignored":
        return _IDENTIFIER
    if rule.code_length:
        return "One-hot encoded, with a hashed code for each rare value"
    if np.any(as_categories(table, column)[0] < 0):
        return "One-hot encoded, with zeros for missing values"
    return "One-hot encoded"


def _require_text(rule: ColumnRule, table: Table, column: Column) -> None:
    """Refuse a column that the reserved rows take for text, if it holds numbers after all."""
    if column.declared_text:
        return
    names = as_categories(table, column)[1][:_NAMES_EXAMINED]
    is_numeric = not holds_text(table, column)
    if is_numeric:
        as_numbers(table, column)  # This points at a mistyped cell, if there is one.
    elif rule.kind == "ignored" and any("." in name for name in names):
        is_numeric = not holds_text(table, without_type(column))
    if is_numeric:
        raise PnnjaxError(
            f"{table.source}, {column.title} holds numbers that are stored as text: store them "
            f"as numbers, or give --categorical {column.key} or --ignore {column.key}."
        )
    if example := _suffixed_number(names):
        raise PnnjaxError(
            f"{table.source}, {column.title} holds numbers with a suffix, such as "
            f"{shown(example)}: write them as plain numbers in one unit, or give --categorical "
            f"{column.key} or --ignore {column.key}."
        )


def _suffixed_number(names: Sequence[str]) -> str | None:
    """Give one of these names if they are amounts such as 61.9K or 12 kg, and no codes like 14C."""
    matches = [match for match in map(_SUFFIXED.fullmatch, names) if match]
    amounts = len(matches) + sum(map(looks_numeric, names))
    if not matches or amounts < max(_MIN_MEASUREMENTS, 0.9 * len(names)):
        return None
    suffixes = {match["suffix"].lower() for match in matches}
    has_fractions = any(re.search(r"\d[.,]\d", match[0]) for match in matches)
    is_one_unit = len(suffixes) == 1 and len(matches) >= 0.9 * len(names)
    are_magnitudes = "k" in suffixes and suffixes <= _MAGNITUDES
    return matches[0][0] if has_fractions or is_one_unit or are_magnitudes else None


def _require_numbers(table: Table, column: Column) -> None:
    """Refuse a column that the reserved rows take for numbers, if it holds codes after all."""
    if holds_text(table, column):
        raise PnnjaxError(
            f"{table.source}, {column.title} holds text or codes, but the reserved rows, which "
            f"decide its type, have only numbers in it: give --categorical {column.key} or "
            f"--ignore {column.key}."
        )


def _refuse_row_numbers(table: Table, column: Column, trend: Trend) -> None:
    if trend.counts_rows:
        raise PnnjaxError(
            f"{table.source}, {column.title} counts along with the rows, as row numbers do and as "
            f"a measurement may: give --ignore {column.key} to leave it out, or --keep "
            f"{column.key}."
        )


def _require_inputs(rules: Sequence[ColumnRule], source: str) -> None:
    """Refuse a table of which no column is left."""
    if not any(rule.width for rule in rules):
        raise PnnjaxError(
            f"{source} has no input column but empty, ignored or identifier ones: "
            "check --target, --ignore and --delimiter, give --keep, or raise --reserved."
        )
