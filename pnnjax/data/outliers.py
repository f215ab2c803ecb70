"""Find the few cells that lie far from all the others in their column, such as a 999 for "unknown".

The manual calls them wild cells. One of them would inflate the column's standard deviation until
its other values all looked alike. A long tail without a break in it is left alone, as it may carry
the signal.

`TargetScale` uses this to standardise a real target, so that neither its unit nor an outlier
changes the result.
"""

import math
from typing import NamedTuple

import numpy as np

from pnnjax.norms import vector_norm
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import pluralize

# A cell is an outlier if it is this many times farther from the median than all nearer cells.
_REACH = 4.0
# A column with fewer cells away from its median has shown less of its range, and gets more room.
_ENOUGH_CELLS = 16
# Values that differ by at most this many units in the last place count as equal.
_LAST_BITS = 4
_BLOCK_CELLS = 2**20
_MAX_DISTANCE = 1e306

# More far targets than this number and this share are not mistakes, but something to be learned.
_MAX_OUTLIERS = 2
_MAX_OUTLIER_SHARE = 0.005


def find_inlier_range(values: HostArray, max_outliers: int | None = None) -> HostArray:
    """Find for each column the range outside which a value is an outlier.

    The outliers may have only a few different values, because far cells of many values are a second
    cluster. The range of a constant column is its one value.

    Args:
        values: Finite numbers, as (rows, columns).
        max_outliers: The most cells of a column to take for outliers. They are never more than a
            quarter, rounded up, of those that differ from its median.

    Returns:
        The lower and the upper limits, as (2, columns).

    >>> column = np.array([*np.linspace(-1, 1, 20), 999.0])[:, None]
    >>> find_inlier_range(column).round().ravel().tolist()
    [-4.0, 4.0]
    """
    blocks = np.array_split(values, 1 + min(values.size // _BLOCK_CELLS, values.shape[1] - 1), 1)
    return np.concatenate([_find_block_range(block, max_outliers) for block in blocks], axis=1)


def varies(values: HostArray) -> HostArray:
    """Tell for each column whether it varies by more than a rounding error."""
    return np.ptp(values, axis=0) > _LAST_BITS * np.spacing(abs(values[0]))


def replace_outliers(values: HostArray, limits: HostArray) -> HostArray:
    """Replace each value outside its column's `limits` by their middle, which is its median."""
    low, high = limits
    is_outlier = (values < low) | (values > high)
    return np.where(is_outlier, low / 2 + high / 2, values) if is_outlier.any() else values


def _find_block_range(values: HostArray, max_outliers: int | None) -> HostArray:
    """Do the work of `find_inlier_range` for a block of columns."""
    rows = len(values)
    median = np.partition(values, rows // 2, axis=0)[rows // 2]
    distances = np.sort(abs(values - median), axis=0)
    distances[:, ~varies(values)] = 0
    unusual = np.count_nonzero(distances, axis=0)
    reach = _REACH * np.maximum(1, _ENOUGH_CELLS / np.maximum(unusual, 1))
    max_far = np.minimum(np.ceil(unusual / 4), np.minimum(unusual - 1, max_outliers or rows))
    farthest = np.minimum(distances, _MAX_DISTANCE / reach) * reach
    cells_beyond = np.arange(rows - 1, 0, -1)[:, None]
    values_beyond = np.cumsum((distances[1:] > distances[:-1])[::-1], axis=0)[::-1]
    are_few = (cells_beyond <= max_far) & (values_beyond <= max(2, round(rows**0.5 / 3)))
    # The last inlier is the first one before a jump to a few far cells, or else the farthest.
    is_last = np.ones(distances.shape, bool)
    is_last[:-1] = are_few & (distances[1:] > farthest[:-1])
    room = np.take_along_axis(farthest, is_last.argmax(axis=0)[None], axis=0)[0]
    return np.stack([median - room, median + room])


def measure_spread(values: HostArray, centre: HostArray) -> HostArray:
    """Compute each column's root mean square distance from `centre`, or 1 if it lies there."""
    deviation = vector_norm(values - centre, 2, axis=0) / math.sqrt(len(values))
    return np.where(varies(values) | (deviation > 1e-12 * abs(centre)), deviation, 1.0)


class TargetScale(NamedTuple):
    """The centre and the scale of a real target. The network learns (target - centre) / scale."""

    centre: float
    scale: float
    range: tuple[float, float] | None
    """The range outside which a target is an outlier, or None if the targets were all equal."""

    @classmethod
    def fit(cls, targets: HostArray, is_centred: bool) -> "TargetScale":
        """Fit the mean and the standard deviation of these targets, without their outliers.

        If most targets are equal, as insurance claims of zero are, the scale follows the size of
        the others. Their standard deviation would be so much smaller that the ridge penalty
        flattened the fit.
        """
        # A small sample may hold more than its share of the outliers.
        max_outliers = max(_MAX_OUTLIERS, round(4 * _MAX_OUTLIER_SHARE * len(targets)))
        low, high = find_inlier_range(targets[:, None], max_outliers)[:, 0].tolist()
        targets = targets[(low <= targets) & (targets <= high)] if low < high else targets
        centre = float(targets.mean()) if is_centred else 0.0
        scale = float(measure_spread(targets, np.array(centre)))
        unusual = float(np.mean(targets != np.median(targets)))
        if 0 < unusual < 0.5 and is_centred:
            scale /= math.sqrt(2 * unusual)
        return cls(centre, scale, (low, high) if low < high else None)

    def notes(self, y: HostArray, *, row_by_row: bool) -> list[str]:
        """Write a note on how many rows are not trained on because their target is an outlier."""
        outliers = int(_are_outliers(y, self.range, row_by_row).sum()) if self.range else 0
        if not outliers:
            return []
        return [
            f"Not trained on, for a target far from all others: {pluralize(outliers, 'row')}. "
            "Every error and bound still counts such rows."
        ]


def zero_outlier_weights(
    y: HostArray, weight: HostArray | None, limits: tuple[float, float], *, row_by_row: bool
) -> HostArray | None:
    """Return the rows' weights with 0 for targets outside `limits`, which would outweigh the rest.

    With `row_by_row`, no row's weight depends on another counted row, as picking requires.
    """
    is_outlier = _are_outliers(y, limits, row_by_row)
    if not is_outlier.any():
        return weight
    return np.where(is_outlier, 0.0, 1.0 if weight is None else weight)


def _are_outliers(y: HostArray, limits: tuple[float, float], row_by_row: bool) -> HostArray:
    """Tell which targets are outside `limits`. If many are, none counts, unless `row_by_row`."""
    is_far = (y < limits[0]) | (y > limits[1])
    are_few = is_far.sum() <= max(_MAX_OUTLIERS, _MAX_OUTLIER_SHARE * len(y))
    return is_far & (row_by_row or are_few)
