"""How many rows to reserve for fitting the map from a raw row to the network's inputs.

A column that is mostly zero shows no scale in a few rows, so the reserve may grow. Each decision to
grow looks only at the rows reserved so far. The other rows are then still independent draws, and
growing costs no share of δ.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pnnjax.data.cells import as_categories, as_numbers, holds_text, without_type
from pnnjax.data.columns import is_text
from pnnjax.data.labels import task_from_few_rows
from pnnjax.data.settings import DataSettings, Task
from pnnjax.data.sparse_columns import used_columns
from pnnjax.data.streamed import StreamedRows, with_columns
from pnnjax.data.table import Column, Rows, Table
from pnnjax.data.wild_cells import tame_range
from pnnjax.utils.arrays import HostArray

_MAX_ROWS, _MAX_CELLS, _GROWTH = 2000, 2**25, 1.25
# A column has shown a spread once this many of its cells differ from the usual value.
_MIN_UNUSUAL_CELLS = 3


class RowPlaces(NamedTuple):
    """Where the rows of each part stand in the data."""

    test: HostArray
    reserved: HostArray
    counted: HostArray
    unused: HostArray
    """Those that a subset leaves out."""
    validation: HostArray

    @property
    def train(self) -> HostArray:
        return np.concatenate([self.reserved, self.counted])

    @property
    def uncounted(self) -> HostArray:
        """The rows that no bound counts, and that may thus shape anything."""
        return np.concatenate([self.reserved, self.unused, self.validation])


def default_reserved(training_rows: int) -> int:
    """Reserve a tenth of the rows, from 20 to 1,000, but never more than a third of them."""
    return min(1000, max(20, training_rows // 10), max(1, training_rows // 3))


def grown_reserve(
    train: Rows, order: HostArray, least: int, most: int, task: Task | None, settings: DataSettings
) -> int:
    """Count how many of the rows in `order` to reserve, from `least` to `most`.

    `task` is None unless it was declared.
    """
    most, count = min(most, _MAX_ROWS), least
    for is_enough in _conditions(train, task, settings):
        while count < most and not is_enough(order[:count]):
            count = min(most, math.ceil(_GROWTH * count))
    return count


def _conditions(
    train: Rows, task: Task | None, settings: DataSettings
) -> Iterator[Callable[[HostArray], bool]]:
    """Yield the tests that the reserved rows should pass. Each takes the places of those rows."""
    inputs = train.inputs
    is_image = not isinstance(inputs, Table) and inputs.ndim > 2
    yield partial(_shows_the_target, np.asarray(train.labels), task, is_image)
    if isinstance(inputs, Table):
        ignored = inputs.numbers_of(settings.ignore, "--ignore")
        for column in (column for column in inputs.columns if column.number not in ignored):
            yield partial(_shows_the_column, inputs, column)
    elif not is_image:
        ignored = train.head.numbers_of(settings.ignore, "--ignore") if train.head else set()
        numbers = [c.number for c in train.head.columns] if train.head else range(inputs.shape[1])
        yield partial(_shows_the_array, inputs, ~np.isin(numbers, list(ignored)), train.omits_zeros)


def _shows_the_target(
    labels: HostArray, task: Task | None, is_image: bool, rows: HostArray
) -> bool:
    labels = labels[rows]
    if len(set(labels.tolist())) < 2:
        return False
    if labels.dtype == object or (task or task_from_few_rows(labels, is_image)) == "classification":
        return True
    return _has_spread(labels)


def _shows_the_array(
    x: HostArray | StreamedRows, is_wanted: HostArray, omits_zeros: bool, rows: HostArray
) -> bool:
    columns = np.flatnonzero(is_wanted)
    if omits_zeros:  # That any other column exists is known only from the other rows.
        columns = np.intersect1d(columns, used_columns(x, rows))
    if len(rows) * len(columns) > _MAX_CELLS:
        return True
    sample = x.take(rows) if isinstance(x, StreamedRows) else x[rows]
    return bool(len(columns)) and _has_spread(np.asarray(with_columns(sample, columns)))


def _shows_the_column(whole: Table, column: Column, rows: HostArray) -> bool:
    table = whole.only(column).take(rows)
    (column,) = table.columns
    if not is_text(table, column):
        values = as_numbers(table, column)
        return (table.omits_zeros and not values.any()) or _has_spread(values[~np.isnan(values)])
    if column.digits_are_text and not holds_text(table, without_type(column)):
        # These digits may yet turn out to be numbers, with a marker such as "?" among them.
        return column.declared_text
    codes, names = as_categories(table, column)
    if len(names) == np.count_nonzero(codes >= 0) and not column.declared_text:
        # No value has recurred yet. Among this many rows, some would if the column were of any use.
        return bool(names) and len(rows) ** 2 >= 8 * len(whole)
    return bool(len(codes) - np.bincount(codes + 1).max() >= _MIN_UNUSUAL_CELLS)


def _has_spread(values: HostArray) -> bool:
    """Tell whether each column has shown its spread, with enough cells away from its median.

    Far cells of different values may be wild, or the first of a cluster, which more rows will tell.
    """
    if not len(values):
        return False
    values = values.reshape(len(values), -1).astype(float)
    middle = np.partition(values, len(values) // 2, axis=0)[len(values) // 2]
    if np.any(np.count_nonzero(values != middle, axis=0) < _MIN_UNUSUAL_CELLS):
        return False
    low, high = tame_range(values)
    is_far = (values < low) | (values > high)
    largest = values.max(axis=0, where=is_far, initial=-np.inf)
    return not np.any(is_far & (values < largest))
