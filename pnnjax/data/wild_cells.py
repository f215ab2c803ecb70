"""Find the few cells that lie far from all the others in their column, such as a 999 for "unknown".

One such cell would inflate the column's standard deviation until its other values all looked alike.
A long tail without a break in it is left alone, as it may carry the signal.
"""

import numpy as np

from pnnjax.utils.arrays import HostArray

# A cell is wild if it is this many times farther from the median than all the cells nearer to it.
_REACH = 4.0
# A column with fewer cells away from its median has shown less of its range, and gets more room.
_ENOUGH_CELLS = 16
_LAST_BITS, _BLOCK_CELLS, _LARGEST = 4, 2**20, 1e306


def tame_range(values: HostArray, max_wild: int | None = None) -> HostArray:
    """Find for each column the least and the largest value that is not wild, as (2, columns).

    At most `max_wild` of a column's cells are taken for wild, and by default a quarter of those
    that differ from its median. They may have only a few different values, as far cells of many
    values are a second cluster. The range of a constant column is its one value.

    >>> tame_range(np.array([*np.linspace(-1, 1, 20), 999.0])[:, None]).round().ravel().tolist()
    [-4.0, 4.0]
    """
    blocks = np.array_split(values, 1 + min(values.size // _BLOCK_CELLS, values.shape[1] - 1), 1)
    return np.concatenate([_range_of(block, max_wild) for block in blocks], axis=1)


def varies(values: HostArray) -> HostArray:
    """Tell for each column whether it differs by more than its last bits, as 0.1 + 0.2 from 0.3."""
    return np.ptp(values, axis=0) > _LAST_BITS * np.spacing(abs(values[0]))


def without_wild_cells(values: HostArray, limits: HostArray) -> HostArray:
    """Put the middle of each column's range, which is its median, in place of its wild cells."""
    low, high = limits
    is_wild = (values < low) | (values > high)
    return np.where(is_wild, low / 2 + high / 2, values) if is_wild.any() else values


def _range_of(values: HostArray, max_wild: int | None) -> HostArray:
    rows = len(values)
    median = np.partition(values, rows // 2, axis=0)[rows // 2]
    distances = np.sort(abs(values - median), axis=0)
    distances[:, ~varies(values)] = 0
    unusual = np.count_nonzero(distances, axis=0)
    reach = _REACH * np.maximum(1, _ENOUGH_CELLS / np.maximum(unusual, 1))
    may_be_wild = np.minimum(np.ceil(unusual / 4), np.minimum(unusual - 1, max_wild or rows))
    farthest = np.minimum(distances, _LARGEST / reach) * reach
    cells_beyond = np.arange(rows - 1, 0, -1)[:, None]
    values_beyond = np.cumsum((distances[1:] > distances[:-1])[::-1], axis=0)[::-1]
    are_few = (cells_beyond <= may_be_wild) & (values_beyond <= max(2, round(rows**0.5 / 3)))
    # The last tame cell is the first one before a jump to a few far cells, or else the farthest.
    is_last = np.ones(distances.shape, bool)
    is_last[:-1] = are_few & (distances[1:] > farthest[:-1])
    room = np.take_along_axis(farthest, is_last.argmax(axis=0)[None], axis=0)[0]
    return np.stack([median - room, median + room])
