"""Stage 4: choose which columns become inputs and by which rules, from the reserved rows alone.

The rows that a bound counts must pass through the encoding as new rows will, so they may not shape
it. `fit_rules` is therefore handed a copy of the reserved rows and nothing else.

`_review_rules` then checks the rules against all rows. Any row may cause a refusal there, because a
refused table gets no bound at all, and so no false one. No row may change a rule.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pnnjax.data.encoding import (
    ColumnRule,
    Encoding,
    SchemaError,
    match_categories,
    match_columns,
    normalise_category,
    pair_used_columns,
)
from pnnjax.data.infer import TypedColumn, TypedTable, is_iso_date, looks_numeric
from pnnjax.data.labels import Label
from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import StreamedRows, find_nonzero_columns
from pnnjax.data.table import Dataset
from pnnjax.data.targets import LabelledData, LabelledRows
from pnnjax.data.trends import Trend, measure_trend, measure_trends
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import join_values, pluralize, quote

MAX_CATEGORIES = 100
"""The largest number of values in a column that get an input of their own."""

# A value that this many reserved rows have gets an input of its own, and is listed in exports.
_MIN_ROWS_FOR_A_NAME = 3
_MIN_CODE_LENGTH = 16
_MAX_CODE_LENGTH = 128
# Every column of a sparse file costs a weight in each unit of the first layer, used or not.
_MAX_UNUSED_COLUMNS = 1000
_IDENTIFIER_NAME = re.compile(
    r"(?i:|unnamed: 0(\.\d+)*|index|row([ _.]?names?)?|#|no\.?|(.*[ _.-])?id)|.*[a-z]I[Dd]"
)
# These may also name a measurement, so they count only if the values look like row numbers.
_COUNTER_NAME = re.compile(
    r"(?i)idx|obs(ervation)?|case|record|serial|(row|(.*[ _.-])?)(nr|no|num|number)\.?"
    r"|level_0|\.\.\.\d|x\.\d"
)

_IDENTIFIER = "Left out as an identifier (--keep keeps it)"
_UNITS = "Read as plain numbers, without currency signs and with 1% as 0.01"
_SUFFIXED = re.compile(r"[+-]?[$€£¥]?\d[\d.,]* ?(?P<suffix>[^\W\d_]{1,3}|°[CF]?|\w{1,2}/\w{1,2})")
_MAGNITUDES = {"k", "m", "b", "t", "mn", "bn"}
_NAMES_EXAMINED = 1000
_MIN_MEASUREMENTS = 10


def fit_encoding(
    dataset: Dataset,
    data: LabelledData,
    reserved: HostArray,
    classes: tuple[Label, ...] | None,
    settings: DataSettings,
    like: Encoding | None,
    notes: list[str],
) -> tuple[Encoding, bool]:
    """Fit the encoding on the rows with the indices `reserved`, or keep the columns of `like`.

    Returns:
        The encoding, and whether `like` gave it other columns than the reserved rows would have.
    """
    inputs, width = data.train.inputs, dataset.sparse_width
    rules: tuple[ColumnRule, ...] = ()
    sparse: tuple[int, ...] = ()
    shape: tuple[int, ...]
    if isinstance(inputs, TypedTable) or data.train.head is not None:
        rules, is_borrowed = _choose_rules(data.train, reserved, settings, like, notes)
        shape = (sum(rule.width for rule in rules),)
    elif width is not None:
        sparse, is_borrowed = _choose_sparse_columns(inputs, reserved, like, notes)
        shape = (len(sparse) or width,)
    else:
        shape, is_borrowed = inputs.shape[1:], False
    encoding = Encoding(
        shape=shape,
        classes=classes,
        columns=rules,
        target_number=data.target_number,
        missing=settings.missing,
        index_base=dataset.index_base,
        sparse_columns=sparse,
        sparse_width=width if sparse else None,
        text_encoding=settings.text_encoding,
    )
    return encoding, is_borrowed


def _choose_rules(
    train: LabelledRows,
    reserved: HostArray,
    settings: DataSettings,
    like: Encoding | None,
    notes: list[str],
) -> tuple[tuple[ColumnRule, ...], bool]:
    """Fit a table's rules or take over those of `like`, and say whether that made a difference."""
    inputs = train.inputs
    trends: list[Trend] = []
    if isinstance(inputs, TypedTable):
        sample, whole = inputs.take(reserved), inputs
    else:
        # A streamed table is never in memory as a whole, so only its columns' trends are reviewed.
        assert train.head is not None
        pairs = zip(train.head.columns, inputs[reserved].T, strict=True)
        columns = tuple(replace(column, values=values) for column, values in pairs)
        sample = whole = TypedTable(replace(train.head, columns=columns, taken_from=reserved))
        trends = measure_trends(inputs) if train.head.from_file else []
    fitted = fit_rules(sample, len(inputs), settings)
    # A streamed table has no categories. If `like` has some, its weights will be refused later.
    if like and like.columns and (isinstance(inputs, TypedTable) or not like.indicator.any()):
        rules = _refit_rules(like.columns, sample, settings)
        is_same = Counter(r for r in fitted if r.width) == Counter(r for r in rules if r.width)
        return rules, not is_same
    notes += _review_rules(fitted, sample, whole, settings, trends)
    return fitted, False


def fit_rules(
    reserved: TypedTable, total_rows: int, settings: DataSettings
) -> tuple[ColumnRule, ...]:
    """Decide each column's rule from the reserved rows of a table that has `total_rows` rows."""
    ignored = reserved.raw.find_numbers(settings.ignore, "--ignore")
    kept = reserved.raw.find_numbers(settings.keep, "--keep")
    rules = []
    for column in reserved.columns:
        may_drop = column.number not in kept
        if column.number in ignored:
            rules.append(ColumnRule(column.name, "ignored"))
        elif column.shows_text:
            rules.append(_fit_categories(column, total_rows, may_drop))
        elif may_drop and _holds_row_numbers(column, total_rows):
            rules.append(ColumnRule(column.name, "ignored"))
        else:
            rules.append(_fit_number(column))
    return tuple(rules)


def _refit_rules(
    rules: Sequence[ColumnRule], reserved: TypedTable, settings: DataSettings
) -> tuple[ColumnRule, ...]:
    """Keep the columns and categories that existing weights read, and fit only the fills anew."""
    columns = match_columns(rules, reserved)
    known = {column.number for column in columns if column is not None}
    used = {column.number for _, column in pair_used_columns(rules, reserved)}
    left_out = known - used - reserved.raw.find_numbers(settings.keep, "--keep")
    left_out |= reserved.raw.find_numbers(settings.ignore, "--ignore")
    # Every column must be either used by the weights or left out, and not both.
    differing = [c.key for c in reserved.columns if (c.number in used) == (c.number in left_out)]
    if differing:
        raise SchemaError(
            f"init and this run differ on the column {join_values(differing)} of "
            f"{reserved.source}: use the same columns, with --ignore, or train without init."
        )
    refitted = []
    for rule, column in zip(rules, columns, strict=True):
        if column is not None and rule.kind == "number":
            rule = replace(rule, fill=_fit_number(column).fill)
        elif column is not None and rule.kind == "category":
            _require_known_categories(rule, column)
        refitted.append(rule)
    return tuple(refitted)


def _fit_number(reserved: TypedColumn) -> ColumnRule:
    """Fit the rule of a column of numbers, whose median fills its missing values."""
    known = reserved.numbers[~np.isnan(reserved.numbers)]
    if not len(known) or (reserved.table.omits_zeros and not known.any()):
        return ColumnRule(reserved.name, "ignored")
    currency = min(reserved.units - {"%"}, default=None)
    with np.errstate(over="ignore"):
        return ColumnRule(reserved.name, "number", float(np.median(known)), currency=currency)


def _holds_row_numbers(reserved: TypedColumn, total_rows: int) -> bool:
    """Tell whether a column of numbers is an identifier.

    Distinct whole numbers could as well be a measurement, so the column's name must suggest it.
    """
    if reserved.name is None:
        return False
    table = reserved.table
    is_identifier = _IDENTIFIER_NAME.fullmatch(reserved.name)
    may_count = table.from_file and len(table.columns) > 1
    if not (is_identifier or (may_count and _COUNTER_NAME.fullmatch(reserved.name))):
        return False
    values = reserved.numbers[np.argsort(table.row_indices)]
    known = values[~np.isnan(values)]
    if not (len(np.unique(known)) == len(known) > 1 and np.all(known == np.round(known))):
        return False
    steps = np.diff(known)
    is_in_order = np.all(steps > 0) or np.all(steps < 0)
    return bool(is_identifier or (is_in_order and 0 <= known.min() < known.max() <= 2 * total_rows))


def _fit_categories(reserved: TypedColumn, total_rows: int, may_drop: bool) -> ColumnRule:
    """Fit the rule of a column of text: one-hot for common values, and hashed for rare ones."""
    names, counts = reserved.categories.names, reserved.categories.counts
    may_drop = may_drop and not reserved.raw.is_categorical
    times_more_rows = total_rows / len(reserved.table)
    if not names or (may_drop and _is_identifier(reserved.name, counts, times_more_rows)):
        return ColumnRule(reserved.name, "ignored")
    if 0 < len(reserved.raw.declared_values) <= MAX_CATEGORIES:
        named = list(reserved.raw.declared_values)
    else:
        commonest = sorted(zip(-counts, names, strict=True))[:MAX_CATEGORIES]
        # If every value recurs, the column is a short list, and its values are safe to export.
        min_count = _MIN_ROWS_FOR_A_NAME if counts.min() == 1 else 2
        named = [name for negated_count, name in commonest if -negated_count >= min_count]
    spellings = {*names, *named}
    return ColumnRule(
        reserved.name,
        "category",
        categories=tuple(sorted(named)),
        by_value=bool(reserved.numeric_names),
        code_length=_choose_code_length(counts[~np.isin(names, named)]),
        keeps_spellings=len(set(map(normalise_category, spellings))) < len(spellings),
        iso_dates=2 * sum(map(is_iso_date, names)) > len(names),
    )


def _is_identifier(name: str | None, counts: HostArray, times_more_rows: float) -> bool:
    """Estimate whether over 90% of the whole column's values are distinct.

    `counts` has how often each value occurs in the reserved rows. The share of rows that repeat
    another grows in proportion to the number of rows, for as long as it is small.
    """
    cells, repeats = counts.sum(), counts.sum() - len(counts)
    min_rows = 2 if name == "" else 10  # A blank name stands over row names.
    # One frequent value, such as "unknown", keeps its share however many rows there are.
    frequent = np.sum(counts[counts >= _MIN_ROWS_FOR_A_NAME] - 1)
    repeated_share = (frequent + (repeats - frequent) * times_more_rows) / cells
    return bool(cells * times_more_rows >= min_rows and cells > 1 and repeated_share < 0.1)


def _choose_code_length(counts: HostArray) -> int:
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


def _require_known_categories(rule: ColumnRule, reserved: TypedColumn) -> None:
    """Refuse a common value that existing weights could not tell from a missing one."""
    if rule.code_length or len(rule.categories) >= MAX_CATEGORIES:
        return
    is_unknown = np.array(match_categories(rule, reserved)) < 0
    is_common = reserved.categories.counts >= _MIN_ROWS_FOR_A_NAME
    new = [reserved.categories.names[j] for j in np.flatnonzero(is_unknown & is_common)]
    if new:
        raise SchemaError(
            f"{reserved.location} has categories that init has no input for "
            f"({join_values(new, 5)}): leave those rows out, or train without init."
        )


def _choose_sparse_columns(
    x: HostArray | StreamedRows, reserved: HostArray, like: Encoding | None, notes: list[str]
) -> tuple[tuple[int, ...], bool]:
    """Choose which of a LIBSVM file's columns become inputs.

    Such a file does not declare its columns, so its width depends on the counted rows. The inputs
    instead run from the first to the last column that a reserved row uses. If many in that span are
    unused, only the used ones stay. With `like`, its columns are kept.

    Returns:
        The columns' indices from 0, or () for all of them, and whether `like` made a difference.
    """
    width, used = x.shape[1], find_nonzero_columns(x, reserved)
    span = np.arange(min(used, default=0), max(used, default=0) + 1)
    fitted = used if len(span) - len(used) > _MAX_UNUSED_COLUMNS else span
    if like is None:
        kept = fitted
    else:
        kept = np.array(like.sparse_columns or range(width))
        kept = kept[kept < width]  # If this drops any, the weights will be refused later.
    is_borrowed = not np.array_equal(kept, fitted)
    if len(kept) == width:
        return (), is_borrowed
    whose = "init has" if is_borrowed else "the reserved rows call for"
    notes.append(f"Kept only the {pluralize(len(kept), 'column')} that {whose}.")
    return tuple(kept.tolist()), is_borrowed


def _review_rules(
    rules: Sequence[ColumnRule],
    reserved: TypedTable,
    whole: TypedTable,
    settings: DataSettings,
    trends: Sequence[Trend],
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
    if not any(rule.width for rule in rules):
        raise PnnjaxError(
            f"{whole.source} has no input column but empty, ignored or identifier ones: "
            "check --target, --ignore and --delimiter, give --keep, or raise --reserved."
        )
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
