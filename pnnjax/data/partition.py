"""Stage 3: divide the rows into test, reserved, counted and validation rows.

One seeded permutation, which ignores the labels, orders the rows. They are dealt out in that order:

    | test | reserved | counted | unused by --subset | validation |

A column that is mostly zero shows no scale in a few rows, so the reserve may grow. Each decision to
grow looks only at the rows reserved so far. The other rows are then still independent draws, and
growing costs no share of δ.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pnnjax.data.infer import TypedColumn, TypedTable
from pnnjax.data.outliers import find_inlier_range
from pnnjax.data.settings import DataSettings, TaskName
from pnnjax.data.streamed import StreamedRows, find_nonzero_columns, select_columns
from pnnjax.data.targets import LabelledData, LabelledRows, foresee_task
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import pluralize

MIN_TRAINING_ROWS = 4

# The reserve grows by this factor at a time, up to this many rows.
_GROWTH = 1.25
_MAX_ROWS = 2000
# An array whose reserved rows have more cells than this is too costly to examine.
_MAX_CELLS = 2**25
# A column has shown a spread once this many of its cells differ from the usual value.
_MIN_UNUSUAL_CELLS = 3


class RowIndices(NamedTuple):
    """The indices of the rows of each part, in the source's training data."""

    test: HostArray
    reserved: HostArray
    counted: HostArray
    unused: HostArray
    """The rows that `subset` leaves out."""
    validation: HostArray

    @property
    def train(self) -> HostArray:
        """The rows of `Split.x`: the reserved ones, and then the counted ones."""
        return np.concatenate([self.reserved, self.counted])

    @property
    def uncounted(self) -> HostArray:
        """The training rows that no bound counts, and that may therefore influence anything."""
        return np.concatenate([self.reserved, self.unused, self.validation])


def row_order(rows: int, seed: int) -> HostArray:
    """Draw the permutation that deals out the test, reserved, counted and validation rows.

    Stored runs depend on it, so it must never change.
    """
    return np.random.default_rng(seed).spawn(1)[0].permutation(rows)


def partition_rows(
    data: LabelledData, kept: HostArray, task: TaskName | None, settings: DataSettings, seed: int
) -> RowIndices:
    """Shuffle the training rows whose indices are in `kept`, and deal them out.

    No test row is held out if the data has a test part. `task` is None unless it was declared.
    """
    order = kept[row_order(len(kept), seed)]
    held_out = _count_share(len(order), settings.test_share) if data.test is None else 0
    test, training = order[:held_out], order[held_out:]
    # Validation rows come from the end, so that they change neither the reserve nor a subset.
    available = len(training) - _count_share(len(training), settings.validation_fraction)
    require_training_rows(available)
    # The default ignores `subset` if it can, so that a larger subset contains every smaller one.
    reserved = int(settings.reserved or _choose_default_reserve(len(training)))
    _require_counted_rows(available, reserved, settings)
    if not settings.reserved:
        limit = min(len(training) // 4, available - (settings.subset or available // 2), _MAX_ROWS)
        for is_enough in _list_reserve_tests(data.train, task, settings):
            while reserved < limit and not is_enough(training[:reserved]):
                reserved = min(limit, math.ceil(_GROWTH * reserved))
    end = reserved + settings.subset if settings.subset else available
    return RowIndices(
        test=test,
        reserved=training[:reserved],
        counted=training[reserved:end],
        unused=training[end:available],
        validation=training[available:],
    )


def require_training_rows(rows: int) -> None:
    """Refuse data that has too few rows to train on."""
    if rows < MIN_TRAINING_ROWS:
        raise PnnjaxError(
            f"too few rows: {pluralize(rows, 'sample')} to train on, where at least "
            f"{MIN_TRAINING_ROWS} are needed; give more data or a smaller --test-fraction."
        )


def _require_counted_rows(available: int, reserved: int, settings: DataSettings) -> None:
    """Refuse a reserve that leaves no row to count, or fewer than `subset` asks for."""
    if reserved >= available:
        raise PnnjaxError(
            f"reserved = {reserved} leaves none of the {available:,} training rows for the bounds "
            "to count: give a smaller --reserved or --validation-fraction."
        )
    if (settings.subset or 0) > available - reserved:
        raise PnnjaxError(
            f"subset = {settings.subset} is more than the {available - reserved:,} training rows "
            f"beside the {reserved:,} reserved ones: give a smaller --subset."
        )


def _count_share(rows: int, fraction: float) -> int:
    """Count the rows in this fraction of them. Any fraction above 0 gets at least one."""
    return max(1, round(rows * fraction)) if fraction else 0


def _choose_default_reserve(training_rows: int) -> int:
    """Reserve a tenth of the rows, from 20 to 1,000, but never more than a third of them."""
    return min(1000, max(20, training_rows // 10), max(1, training_rows // 3))


def _list_reserve_tests(
    train: LabelledRows, task: TaskName | None, settings: DataSettings
) -> Iterator[Callable[[HostArray], bool]]:
    """Yield the tests that the reserved rows should pass. Each takes the indices of those rows."""
    inputs = train.inputs
    yield partial(_shows_the_target, train.labels, task, train.is_image)
    if isinstance(inputs, TypedTable):
        ignored = inputs.raw.find_numbers(settings.ignore, "--ignore")
        for column in inputs.columns:
            if column.number not in ignored:
                yield partial(_shows_the_column, column)
    elif not train.is_image:
        is_wanted = np.ones(inputs.shape[1], bool)
        if train.head is not None:
            ignored = train.head.find_numbers(settings.ignore, "--ignore")
            is_wanted = np.array([c.number not in ignored for c in train.head.columns], bool)
        yield partial(_shows_the_array, inputs, is_wanted, train.omits_zeros)


def _shows_the_target(
    labels: HostArray, task: TaskName | None, is_image: bool, rows: HostArray
) -> bool:
    """Tell whether these rows show two classes, or the spread of a real target."""
    labels = labels[rows]
    if len(set(labels.tolist())) < 2:
        return False
    if labels.dtype == object or (task or foresee_task(labels, is_image)) == "classification":
        return True
    return _has_spread(labels)


def _shows_the_array(
    x: HostArray | StreamedRows, is_wanted: HostArray, omits_zeros: bool, rows: HostArray
) -> bool:
    """Tell whether these rows show the spread of every wanted column of an array."""
    columns = np.flatnonzero(is_wanted)
    if omits_zeros:  # Only the other rows would reveal that any further column exists.
        columns = np.intersect1d(columns, find_nonzero_columns(x, rows))
    if len(rows) * len(columns) > _MAX_CELLS:
        return True
    sample = x.take(rows) if isinstance(x, StreamedRows) else x[rows]
    return bool(len(columns)) and _has_spread(np.asarray(select_columns(sample, columns)))


def _shows_the_column(whole: TypedColumn, rows: HostArray) -> bool:
    """Tell whether these rows show a column's spread, or whether it is an identifier."""
    column = whole.take(rows)
    if not column.shows_text:
        values = column.numbers
        is_absent = column.table.omits_zeros and not values.any()
        return is_absent or _has_spread(values[~np.isnan(values)])
    if column.raw.digits_are_text and not column.looks_like_text:
        # These digits may yet turn out to be numbers, with a marker such as "?" among them.
        return column.raw.is_categorical
    codes, names = column.categories
    if len(names) == np.count_nonzero(codes >= 0) and not column.raw.is_categorical:
        # No value has recurred yet. Among this many rows, some would if it were no identifier.
        return bool(names) and len(rows) ** 2 >= 8 * len(whole.table)
    return bool(len(codes) - np.bincount(codes + 1).max() >= _MIN_UNUSUAL_CELLS)


def _has_spread(values: HostArray) -> bool:
    """Tell whether each column has enough cells away from its median to show its spread.

    Far cells of different values may be outliers or the first of a cluster. Only more rows can
    tell, so they fail the test.
    """
    if not len(values):
        return False
    values = values.reshape(len(values), -1).astype(float)
    middle = np.partition(values, len(values) // 2, axis=0)[len(values) // 2]
    if np.any(np.count_nonzero(values != middle, axis=0) < _MIN_UNUSUAL_CELLS):
        return False
    low, high = find_inlier_range(values)
    is_far = (values < low) | (values > high)
    largest = values.max(axis=0, where=is_far, initial=-np.inf)
    return not np.any(is_far & (values < largest))
