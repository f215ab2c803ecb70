"""Stage 4: check a table's rules against all of its rows, and report what the rules do.

The rules come from the reserved rows. Any row may cause a refusal here, because a refused table
gets no bound at all, and so no false one. No row may change a rule.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pnnjax.data.cells import looks_numeric
from pnnjax.data.infer import TypedColumn, TypedTable
from pnnjax.data.rules import ColumnRule
from pnnjax.data.settings import DataSettings
from pnnjax.data.trends import Trend, measure_trend
from pnnjax.data.wording import join_values, pluralize, quote
from pnnjax.errors import PnnjaxError

_IDENTIFIER = "Left out as an identifier (--keep keeps it)"
_UNITS = "Read as plain numbers, without currency signs and with 1% as 0.01"
_SUFFIXED = re.compile(r"[+-]?[$€£¥]?\d[\d.,]* ?(?P<suffix>[^\W\d_]{1,3}|°[CF]?|\w{1,2}/\w{1,2})")
_MAGNITUDES = {"k", "m", "b", "t", "mn", "bn"}
_NAMES_EXAMINED = 1000
_MIN_MEASUREMENTS = 10


def review_rules(
    rules: Sequence[ColumnRule],
    reserved: TypedTable,
    whole: TypedTable,
    settings: DataSettings,
    trends: Sequence[Trend] = (),
) -> list[str]:
    """Refuse a table that its rules would misread, and otherwise return notes on the rules.

    For a streamed table, `whole` holds only some rows, and `trends` describes each whole column.
    """
    ignored = whole.raw.find_numbers(settings.ignore, "--ignore")
    kept = whole.raw.find_numbers(settings.keep, "--keep")
    may_have_row_numbers = whole.raw.from_file and len(whole.columns) > 1
    remarks: dict[str, list[str | int]] = defaultdict(list)
    missing_numbers = 0
    for j, (rule, column) in enumerate(zip(rules, whole.columns, strict=True)):
        sample = reserved.columns[j]
        if column.number in ignored:
            remarks["Left out, as asked"].append(column.key)
        elif rule.kind == "ignored" and not _has_values(sample):
            remarks["Left out, as no reserved row has a value"].append(column.key)
        elif sample.shows_text:
            _require_text(rule, column)
            remarks[_describe_text_rule(rule, column)].append(column.key)
        elif rule.kind == "ignored":
            remarks[_IDENTIFIER].append(column.key)
        else:
            _require_numbers(column)
            missing = int(np.isnan(column.numbers).sum())
            if may_have_row_numbers and column.number not in kept:
                _refuse_row_numbers(column, trends[j] if trends else measure_trend(column.numbers))
            if column.units:
                remarks[_UNITS].append(column.key)
            if missing:
                remarks["Missing values imputed with the reserved rows' median"].append(column.key)
                missing_numbers += missing
    _require_inputs(rules, whole.source)
    notes = [
        f"{remark}: column{'s' * (len(keys) > 1)} {join_values(keys, 6)}."
        for remark, keys in remarks.items()
    ]
    if missing_numbers:
        notes.append(f"Imputed {pluralize(missing_numbers, 'missing number')} in all.")
    return notes


def _has_values(column: TypedColumn) -> bool:
    """Tell whether any cell is present, which in a file that omits zeros means nonzero."""
    if column.shows_text:
        return bool(column.categories.names)
    values = column.numbers
    return bool(values.any() if column.table.omits_zeros else not np.isnan(values).all())


def _describe_text_rule(rule: ColumnRule, column: TypedColumn) -> str:
    """Say what becomes of a column of text."""
    if rule.kind == "ignored":
        return _IDENTIFIER
    if rule.code_length:
        return "One-hot encoded, with a hashed code for each rare value"
    if np.any(column.categories.codes < 0):
        return "One-hot encoded, with zeros for missing values"
    return "One-hot encoded"


def _require_text(rule: ColumnRule, column: TypedColumn) -> None:
    """Refuse a column that the reserved rows take for text, if it holds numbers after all."""
    if column.raw.is_categorical:
        return
    names, key = column.categories.names[:_NAMES_EXAMINED], quote(column.key)
    is_numeric = not column.holds_text
    if is_numeric:
        _ = column.numbers  # If a cell is mistyped, this raises a better error, which points at it.
    elif rule.kind == "ignored" and any("." in name for name in names):
        is_numeric = not column.looks_like_text
    if is_numeric:
        raise PnnjaxError(
            f"{column.location} holds numbers that are stored as text: store them "
            f"as numbers, or give --categorical {key} or --ignore {key}."
        )
    example = _find_suffixed_number(names)
    if example:
        raise PnnjaxError(
            f"{column.location} holds numbers with a suffix, such as {quote(example)}: write them "
            f"as plain numbers in one unit, or give --categorical {key} or --ignore {key}."
        )


def _find_suffixed_number(names: Sequence[str]) -> str | None:
    """Return an example if the names are amounts such as 61.9K or 12 kg, and not codes like 14C."""
    matches = [match for match in map(_SUFFIXED.fullmatch, names) if match]
    amounts = len(matches) + sum(map(looks_numeric, names))
    if not matches or amounts < max(_MIN_MEASUREMENTS, 0.9 * len(names)):
        return None
    suffixes = {match["suffix"].lower() for match in matches}
    has_fractions = any(re.search(r"\d[.,]\d", match[0]) for match in matches)
    is_one_unit = len(suffixes) == 1 and len(matches) >= 0.9 * len(names)
    are_magnitudes = "k" in suffixes and suffixes <= _MAGNITUDES
    return matches[0][0] if has_fractions or is_one_unit or are_magnitudes else None


def _require_numbers(column: TypedColumn) -> None:
    """Refuse a column that the reserved rows take for numbers, if it holds codes after all."""
    if column.holds_text:
        key = quote(column.key)
        raise PnnjaxError(
            f"{column.location} holds text or codes, but the reserved rows, which decide its type, "
            f"have only numbers in it: give --categorical {key} or --ignore {key}."
        )


def _refuse_row_numbers(column: TypedColumn, trend: Trend) -> None:
    """Refuse a column that counts the rows, since only the user knows whether it is an input."""
    if trend.counts_rows:
        key = quote(column.key)
        raise PnnjaxError(
            f"{column.location} counts along with the rows, as row numbers do and as "
            f"a measurement may: give --ignore {key} to leave it out, or --keep {key}."
        )


def _require_inputs(rules: Sequence[ColumnRule], source: str) -> None:
    """Refuse a table of which no column is left."""
    if not any(rule.width for rule in rules):
        raise PnnjaxError(
            f"{source} has no input column but empty, ignored or identifier ones: "
            "check --target, --ignore and --delimiter, give --keep, or raise --reserved."
        )
