"""Check for columns that give the label away, or show that the rows are a time series."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pnnjax.data.cells import as_categories, as_numbers, as_text
from pnnjax.data.dates import are_dates_in_order, rows_to_examine
from pnnjax.data.encoding import Encoding
from pnnjax.data.rules import in_use
from pnnjax.data.streamed import with_columns
from pnnjax.data.table import Column, Rows, Table
from pnnjax.data.target import holds_labels
from pnnjax.data.trends import trend_of, trends_of
from pnnjax.data.wording import listed, shown
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, blocks, spans

# With fewer rows beyond each class's first, a column could match the classes by chance.
_FEWEST_MATCHES = 20


class _Finding(NamedTuple):
    column: str | int
    equals_target: bool
    suspicion: str | None
    is_time: bool = False


def _copies_of(target: HostArray, classifies: bool, x: AnyRows) -> HostArray:
    """Say for each column whether it equals the target, or only renames its classes."""
    values, places = target[:, None], np.arange(len(x))
    found = np.ones(x.shape[1], bool)
    if classifies:
        _, firsts, classes = np.unique(target, return_index=True, return_inverse=True)
        if len(firsts) > 1 and len(target) - len(firsts) >= _FEWEST_MATCHES:
            values, places = x[firsts], classes
            ordered = np.sort(values, axis=0)
            found = np.all(ordered[1:] != ordered[:-1], axis=0)
    for span, block in zip(spans(x), blocks(x), strict=True):
        found &= np.all(block == values[places[span]], axis=0)
        if not found.any():
            break
    return found


def _comparable(labels: HostArray) -> HostArray:
    """Replace text labels by numbers, as text is slow to sort."""
    if labels.dtype != object:
        return labels
    import pandas

    codes: HostArray = pandas.factorize(labels)[0]
    return codes


def column_checks(train: Rows, encoding: Encoding, ignored: Iterable[str]) -> list[str]:
    """Check the columns on all of a source's rows, in their own order.

    Those that the user has `ignored` are passed over. One that pnnjax left out by itself cannot
    give the label away, but its dates still count.
    """
    labels, classifies = np.asarray(train.labels), encoding.classes is not None
    x = train.inputs
    if isinstance(x, Table):
        passed = x.numbers_of(ignored, "--ignore")
        passed |= {column.number for _, column in in_use(encoding.columns, x)}
        left_out = [c for c in (*x.columns, *x.index) if c.number not in passed]
        times = [_Finding(c.name or c.number, False, None, _is_time(x, c)) for c in left_out]
        return _sentences([*_in_table(x, encoding, labels), *times])
    if train.head is not None:
        used = [j for j, rule in enumerate(encoding.columns) if rule.width]
        names = [train.head.columns[j].number for j in used]
        return array_checks(with_columns(x, np.array(used, int)), labels, classifies, names)
    return array_checks(x, labels, classifies, [j + 1 for j in encoding.sparse_columns])


def array_checks(
    x: AnyRows, labels: HostArray, classifies: bool, names: Sequence[str | int] = ()
) -> list[str]:
    """Check the columns of an array, which are numbered from 1 unless they have `names`."""
    if x.ndim != 2:
        return []
    copies = _copies_of(_comparable(labels), classifies, x)
    suspicions = (trend.suspicion for trend in trends_of(x))
    return _sentences(map(_Finding, names or range(1, x.shape[1] + 1), copies, suspicions))


def _in_table(table: Table, encoding: Encoding, labels: HostArray) -> Iterator[_Finding]:
    target, classes = _comparable(labels), len(encoding.classes or ())
    for rule, column in in_use(encoding.columns, table):
        if rule.kind == "number":
            values = as_numbers(table, column)
            known, suspicion = ~np.isnan(values), trend_of(values).suspicion
        else:
            values = as_categories(table, column)[0]
            known, suspicion = values >= 0, None
        # The codes of categories are no values of a real target, though they may rename classes.
        may_be_copy = (
            len(np.unique(values[:2000])) <= classes + 1 if classes else rule.kind == "number"
        )
        is_copy = holds_labels(column, labels)
        if may_be_copy and 2 * known.sum() >= len(known):
            is_copy |= _copies_of(target[known], classes > 0, values[known, None])[0]
        yield _Finding(column.name or column.number, is_copy, suspicion, _is_time(table, column))


def _is_time(table: Table, column: Column) -> bool:
    """Tell whether the column holds dates or times that follow the order of the rows."""
    for rows in rows_to_examine(len(table)):
        cells = column.values[rows]
        if cells.dtype != object and np.any((cells < 1800) | (cells % 1 > 0)):
            continue  # A date that is a number begins with its year.
        sample = table.only(column).take(rows)
        texts = as_text(sample, sample.columns[0]).tolist()
        if are_dates_in_order([text for text in texts if text is not None]):
            return True
    return False


def _sentences(findings: Iterable[_Finding]) -> list[str]:
    sentences, times = [], []
    suspects: dict[str, list[str | int]] = {}
    for column, equals_target, suspicion, is_time in findings:
        if equals_target:
            sentences.append(
                f"The input column {shown(column)} equals the target, so the errors mean nothing; "
                "leave it out with --ignore."
            )
        elif is_time:
            times.append(column)
        elif suspicion:
            suspects.setdefault(suspicion, []).append(column)
    if times:
        sentences.append(
            f"Column {listed(dict.fromkeys(times), 6)} holds dates or times that come in order. "
            "The rows are then a time series, and later ones need not be like them, with or "
            "without that column."
        )
    return sentences + [
        f"Column {listed(columns, 6)} {how}. If it is an identifier it may give the label away: "
        "leave it out with --ignore. If it is a time, later rows need not be like these, with or "
        "without it."
        for how, columns in suspects.items()
    ]
