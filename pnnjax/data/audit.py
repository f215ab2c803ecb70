"""Stage 5: look at all the rows for signs that a bound, or the data, is not what it seems.

- `audit_columns` finds columns that give the label away or show a time series, and
  `hash_given_rows` prepares the search for repeated rows in `repeats`. What they find goes into
  the `Provenance`, and can withhold the bounds.
- `find_oddities` and `find_unused_settings` only give warnings.
- `recognise_benchmark` finds the datasets on which pnnjax's defaults were developed, in any file
  or array. Bounds on those divide δ by an allowance (docs/allowance.md). `landmarks.json` holds
  the hashes of some of their rows, and one match is enough.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from pnnjax.data.encoding import (
    ColumnRule,
    Encoding,
    match_categories,
    match_columns,
    pair_used_columns,
)
from pnnjax.data.infer import TypedColumn, TypedTable, group_spellings, looks_numeric
from pnnjax.data.repeats import row_keys
from pnnjax.data.settings import DataSettings, describe_no_effect, describe_unread
from pnnjax.data.streamed import StreamedRows, select_columns
from pnnjax.data.table import Dataset
from pnnjax.data.targets import LabelledRows, equals_labels
from pnnjax.data.trends import (
    are_dates,
    are_dates_in_order,
    choose_date_samples,
    measure_trend,
    measure_trends,
)
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, blocks, spans, take_rows
from pnnjax.utils.messages import join_values, quote

# With fewer rows beyond each class's first, a column could match the classes by chance.
_MIN_MATCHES = 20
# Sums over rows and columns of anything larger would overflow float64.
_MAX_VALUE = 1e305
_NAMES_EXAMINED = 1000

IMAGE_SIZES = {"fashion-mnist": 28 * 28, "mnist": 28 * 28, "cifar-10": 32 * 32 * 3, "digits": 8 * 8}
TABLE_SIZES = {"wine": 13, "breast-cancer": 30, "teacher": 8, "diabetes": 10}
ROW_SIZES = IMAGE_SIZES | TABLE_SIZES
"""The number of values in a row of each benchmark."""
# At least one row in 128 is a landmark, so this many rows hold about 32 or more.
_ROWS_EXAMINED = 4096
# Irrational, so that no pixel lies on a boundary between levels and rounding cannot move it.
_LEVELS = 5 * np.pi


class _ColumnFinding(NamedTuple):
    """What the audit found in one column."""

    column: str | int
    """The column's name or number."""
    equals_target: bool
    suspicion: str | None
    """How it resembles an identifier or a time, as `Trend.suspicion` says."""
    is_time: bool = False
    """Whether it holds dates or times that come in order."""


def audit_columns(train: LabelledRows, encoding: Encoding, ignored: Iterable[str]) -> list[str]:
    """Write a sentence for each check that the columns fail, on all rows in the source's order.

    Columns that the user has `ignored` are passed over. One that pnnjax left out by itself cannot
    give the label away, but its dates still reveal a time series.
    """
    x, classifies = train.inputs, encoding.classes is not None
    if isinstance(x, TypedTable):
        used = pair_used_columns(encoding.columns, x)
        passed = x.raw.find_numbers(ignored, "--ignore") | {column.number for _, column in used}
        target, classes = _number_labels(train.labels), len(encoding.classes or ())
        findings = [
            _audit_column(rule, column, train.labels, target, classes) for rule, column in used
        ]
        index = [TypedColumn(x.raw, level) for level in x.raw.index]
        for column in (*x.columns, *index):
            if column.number not in passed:
                findings.append(_ColumnFinding(column.key, False, None, _is_time(column)))
        return _describe_findings(findings)
    if train.head is not None:
        indices = [j for j, rule in enumerate(encoding.columns) if rule.width]
        names = [train.head.columns[j].number for j in indices]
        x = select_columns(x, np.array(indices, int))
        return audit_array(x, train.labels, classifies, names)
    return audit_array(x, train.labels, classifies, [j + 1 for j in encoding.sparse_columns])


def audit_array(
    x: AnyRows, labels: HostArray, classifies: bool, names: Sequence[str | int] = ()
) -> list[str]:
    """Do what `audit_columns` does, for an array. Columns without `names` are numbered from 1."""
    if x.ndim != 2:
        return []
    copies = _find_target_copies(_number_labels(labels), classifies, x)
    suspicions = (trend.suspicion for trend in measure_trends(x))
    return _describe_findings(
        map(_ColumnFinding, names or range(1, x.shape[1] + 1), copies, suspicions)
    )


def _audit_column(
    rule: ColumnRule, column: TypedColumn, labels: HostArray, target: HostArray, classes: int
) -> _ColumnFinding:
    """Check one input column. `target` is the labels as numbers; `classes` is 0 in regression."""
    if rule.kind == "number":
        values = column.numbers
        is_known, suspicion = ~np.isnan(values), measure_trend(values).suspicion
    else:
        values = column.categories.codes
        is_known, suspicion = values >= 0, None
    # The codes of categories cannot equal a real target, though they may rename the classes.
    may_be_copy = rule.kind == "number"
    if classes:
        may_be_copy = len(np.unique(values[:2000])) <= classes + 1
    is_copy = equals_labels(column.raw, labels)
    if may_be_copy and 2 * is_known.sum() >= len(is_known):
        is_copy |= _find_target_copies(target[is_known], classes > 0, values[is_known, None])[0]
    return _ColumnFinding(column.key, is_copy, suspicion, _is_time(column))


def _find_target_copies(target: HostArray, classifies: bool, x: AnyRows) -> HostArray:
    """Tell for each column whether it equals the target, or only renames its classes."""
    values, indices = target[:, None], np.arange(len(x))
    found = np.ones(x.shape[1], bool)
    if classifies:
        _, firsts, classes = np.unique(target, return_index=True, return_inverse=True)
        if len(firsts) > 1 and len(target) - len(firsts) >= _MIN_MATCHES:
            values, indices = x[firsts], classes
            ordered = np.sort(values, axis=0)
            found = np.all(ordered[1:] != ordered[:-1], axis=0)
    for span, block in zip(spans(x), blocks(x), strict=True):
        found &= np.all(block == values[indices[span]], axis=0)
        if not found.any():
            break
    return found


def _number_labels(labels: HostArray) -> HostArray:
    """Replace text labels by numbers, as text is slow to sort."""
    if labels.dtype != object:
        return labels
    import pandas

    codes: HostArray = pandas.factorize(labels)[0]
    return codes


def _is_time(column: TypedColumn) -> bool:
    """Tell whether the column holds dates or times that follow the order of the rows."""
    for rows in choose_date_samples(len(column.table)):
        cells = column.raw.values[rows]
        if cells.dtype != object and np.any((cells < 1800) | (cells % 1 > 0)):
            continue  # A date that is a number is whole, and begins with its year.
        texts = column.take(rows).categories.to_text().tolist()
        if are_dates_in_order([text for text in texts if text is not None]):
            return True
    return False


def _describe_findings(findings: Iterable[_ColumnFinding]) -> list[str]:
    """Write the findings as sentences, with the columns that share one listed together."""
    sentences, times = [], []
    suspects: dict[str, list[str | int]] = {}
    for column, equals_target, suspicion, is_time in findings:
        if equals_target:
            sentences.append(
                f"The input column {quote(column)} equals the target, so the errors mean nothing; "
                "leave it out with --ignore."
            )
        elif is_time:
            times.append(column)
        elif suspicion:
            suspects.setdefault(suspicion, []).append(column)
    if times:
        sentences.append(
            f"Column {join_values(dict.fromkeys(times), 6)} holds dates or times that come in "
            "order. The rows are then a time series, and later ones need not be like them, with "
            "or without that column."
        )
    return sentences + [
        f"Column {join_values(columns, 6)} {how}. If it is an identifier it may give the label "
        "away: leave it out with --ignore. If it is a time, later rows need not be like these, "
        "with or without it."
        for how, columns in suspects.items()
    ]


def hash_given_rows(
    source: LabelledRows, parts: Sequence[HostArray], encoded: Sequence[AnyRows], encoding: Encoding
) -> list[HostArray]:
    """Hash the rows of each part as they were given, so that only rows given alike are repeats.

    `parts` has the rows' indices in `source`, and `encoded` the rows themselves. Encoding can make
    different rows equal, since it drops sparse columns, fills missing numbers and has no input for
    some categories.
    """
    inputs = source.inputs
    if isinstance(inputs, TypedTable):
        if encoding.columns:
            lost = _hash_what_encoding_loses(encoding.columns, inputs)
            return [row_keys(x) + lost[part] for x, part in zip(encoded, parts, strict=True)]
    elif encoding.sparse_columns:
        return [row_keys(take_rows(inputs, part)) for part in parts]
    return [row_keys(x) for x in encoded]


def _hash_what_encoding_loses(rules: Sequence[ColumnRule], table: TypedTable) -> HostArray:
    """Compute the term that turns each encoded row's key into the key of the row as given.

    Categories without an input of their own then still tell rows apart, and a missing number has
    the same key whatever fills it.
    """
    keys, width, start = np.zeros(len(table), np.uint64), sum(rule.width for rule in rules), 0
    for rule, column in pair_used_columns(rules, table):
        if rule.kind == "category":
            codes, names = column.categories
            hashes = [
                zlib.crc32(ascii((rule.name, name)).encode()) if match < 0 else 0
                for name, match in zip(names, match_categories(rule, column), strict=True)
            ]
            keys += np.array([*hashes, 0], np.uint64)[codes]
        elif np.isnan(column.numbers).any():
            # Keys are linear, so this swaps the fill for inf, which no cell can hold.
            cells = np.zeros((2, width))
            cells[:, start] = rule.fill, np.inf
            keys[np.isnan(column.numbers)] += np.diff(row_keys(cells))
        start += rule.width
    return keys


def require_moderate_values(values: HostArray | StreamedRows, names: list[str]) -> None:
    """Refuse numbers so large that centring would overflow. `names` names the columns."""
    if isinstance(values, StreamedRows):
        if values.source.dtype.itemsize >= 8:
            for block in blocks(values):
                require_moderate_values(block, names)
        return
    if (
        values.dtype != np.float64
        or not values.size
        or max(values.max(), -values.min()) <= _MAX_VALUE
    ):
        return
    column = int(np.argmax((abs(values.reshape(len(values), -1)) > _MAX_VALUE).any(axis=0)))
    name = quote(names[column]) if names else column + 1
    raise PnnjaxError(
        f"column {name} has values beyond {_MAX_VALUE:g}, which overflow when they are centred: "
        "rescale it, or give them as --missing."
    )


def find_oddities(train: LabelledRows, encoding: Encoding, settings: DataSettings) -> list[str]:
    """Write a warning for each sign that the data, though it can be trained on, was misread."""
    labels, table = train.labels, train.inputs
    warnings = []
    if encoding.classes is None and labels.min() == labels.max():
        warnings.append(
            f"The target is constant, {labels[0]:g} in every row, so there is nothing to learn; "
            "check --target."
        )
    if isinstance(table, TypedTable):
        ignored = table.raw.find_numbers(settings.ignore, "--ignore")
        columns = match_columns(encoding.columns, table)
        for column, rule in zip(columns, encoding.columns, strict=True):
            if column is not None and rule.kind != "number" and column.number not in ignored:
                warnings += _find_odd_text(column.categories.names, column.raw.title, rule)
    return warnings


def _find_odd_text(names: list[str], title: str, rule: ColumnRule) -> list[str]:
    """Warn of cells that hold several numbers, or else of categories spelt almost alike."""
    parts = [name.replace(",", " ").replace(";", " ").split() for name in names[:_NAMES_EXAMINED]]
    several = sum(sum(map(looks_numeric, words)) >= max(2, len(words) / 2) for words in parts)
    if several > 0.9 * len(parts) and not are_dates(names[:_NAMES_EXAMINED]):
        return [
            f"The cells of {title} hold several numbers each, as in {quote(names[0])}, and were "
            "read as text; if they are columns, check --delimiter."
        ]
    outcome = "count as one; if they mean different things, spell them differently"
    if rule.keeps_spellings:
        outcome = "stay apart; if they mean the same, spell them alike"
    return [
        f"The categories {join_values(group)} of {title} differ only in case, accents or "
        f"punctuation, and {outcome}."
        for group in group_spellings(names if rule.width else ())[:1]
    ]


def find_unused_settings(dataset: Dataset, settings: DataSettings) -> list[str]:
    """Write a warning for each setting that this dataset gave nothing to act on."""
    warnings = describe_unread(settings, dataset.used_options, dataset.name)
    parts = [rows for rows in (dataset.train, dataset.test) if rows is not None]
    if len(parts) == 2 and settings.test_fraction:
        warnings += describe_no_effect(
            settings, ["test_fraction"], "the test rows were given apart"
        )
    if all(rows.labels is not None for rows in parts):
        warnings += describe_no_effect(settings, ["drop_unlabelled"], "the labels were given apart")
    return warnings


def recognise_benchmark(*parts: HostArray) -> str | None:
    """Name the benchmark that these rows come from, or return None if no landmark is among them."""
    sizes = ROW_SIZES.values()
    examined = [part[:_ROWS_EXAMINED] for part in parts if len(part) and part[0].size in sizes]
    seen = {signature for part in examined for signature in compute_signatures(part)}
    return next((name for name in ROW_SIZES if seen and seen & _load_landmarks()[name]), None)


def compute_signatures(rows: HostArray) -> Iterator[str]:
    """Hash each row, regardless of the order of its values and of an image's unit."""
    for row in rows:
        summary = _sort_values(row) if row.size in TABLE_SIZES.values() else _count_levels(row)
        yield hashlib.sha256(summary.tobytes()).hexdigest()[:12]


def _sort_values(row: HostArray) -> HostArray:
    """Sort a short row, which has too few values for a histogram to tell it from others."""
    with np.errstate(over="ignore"):
        return np.sort(row.ravel()).astype("<f4")


def _count_levels(row: HostArray) -> HostArray:
    """Count an image's pixels at each level of brightness between its darkest and its brightest."""
    values = row.ravel().astype(float) / 2  # Halved, so that the range cannot overflow.
    values = values - values.min()
    levels = (values / (values.max() or 1.0) * _LEVELS).astype(np.intp)
    return np.bincount(levels).astype("<u4")


@cache
def _load_landmarks() -> dict[str, set[str]]:
    """Load the signatures of each benchmark's landmark rows."""
    stored = json.loads(files("pnnjax.data").joinpath("landmarks.json").read_bytes())
    return {name: set(text.split()) for name, text in stored.items()}
