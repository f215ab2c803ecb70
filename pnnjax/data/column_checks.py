"""Check for inputs that give the label away here, and will not on new rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pnnjax.data.cells import as_categories, as_numbers
from pnnjax.data.encoding import Encoding
from pnnjax.data.rules import in_use
from pnnjax.data.streamed import with_columns
from pnnjax.data.table import Rows, Table
from pnnjax.data.target import holds_labels
from pnnjax.data.trends import trend_of, trends_of
from pnnjax.data.wording import listed, shown
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, blocks, spans

# With fewer rows beyond each class's first, a column could match the classes by chance.
_FEWEST_MATCHES = 20
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_OR_TIME = re.compile(
    rf"\d{{4}}[-/.](\d|[qw])|\d[-/.]\d\d?[-/.]\d\d|\d:\d\d|\b{_MONTH}[ ,-]+\d|\d[ .-]+{_MONTH}\b",
    re.IGNORECASE,
)


class _Finding(NamedTuple):
    column: str | int
    equals_target: bool
    suspicion: str | None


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


def column_checks(train: Rows, encoding: Encoding) -> list[str]:
    """Check the inputs in use, on all of a source's rows in their own order."""
    labels, classifies = np.asarray(train.labels), encoding.classes is not None
    x = train.inputs
    if isinstance(x, Table):
        return _sentences(_in_table(x, encoding, labels))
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
            values, names = as_categories(table, column)
            known, suspicion = values >= 0, _category_suspicion(values, names)
        # The codes of categories are no values of a real target, though they may rename classes.
        may_be_copy = (
            len(np.unique(values[:2000])) <= classes + 1 if classes else rule.kind == "number"
        )
        is_copy = holds_labels(column, labels)
        if may_be_copy and 2 * known.sum() >= len(known):
            is_copy |= _copies_of(target[known], classes > 0, values[known, None])[0]
        yield _Finding(column.name or column.number, is_copy, suspicion)


def _category_suspicion(codes: HostArray, names: list[str]) -> str | None:
    """Flag categories that are dates in time order, where each fills one stretch of rows."""
    recur = len(names) <= len(codes) / 2
    if not (recur and all(map(_DATE_OR_TIME.search, names))):
        return None
    in_order = trend_of(codes[codes >= 0].astype(float)).suspicion
    return "holds dates or times that come in order" if in_order else None


def _sentences(findings: Iterable[_Finding]) -> list[str]:
    sentences = []
    suspects: dict[str, list[str | int]] = {}
    for column, equals_target, suspicion in findings:
        if equals_target:
            sentences.append(
                f"The input column {shown(column)} equals the target, so the errors mean nothing; "
                "leave it out with --ignore."
            )
        elif suspicion:
            suspects.setdefault(suspicion, []).append(column)
    return sentences + [
        f"Column {listed(columns, 6)} {how}. If it is an identifier or a time it may give the "
        "label away: leave it out with --ignore."
        for how, columns in suspects.items()
    ]
