"""Columns that follow the order of the rows. In a file sorted by class they give the label away."""

from typing import NamedTuple

import numpy as np

from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, blocks, by_blocks

# Eight steps go one way by chance once in 180,000 times.
_FEWEST_STEPS = 8
_STEADY_SHARE = 0.9
# With some rows filtered out, row numbers may reach this many times the count.
_SPARSEST = 2
_FEWEST_SHUFFLED = 30


class Trend(NamedTuple):
    """How one column of numbers changes down the rows."""

    rows: int
    rises: int
    falls: int
    least: float
    most: float
    is_numbering: bool
    """Whether the values are whole, distinct and close together, as row numbers are."""

    @property
    def counts_rows(self) -> bool:
        """Whether these are the rows' own numbers in order, perhaps with some left out."""
        in_order = max(self.rises, self.falls) == self.rows - 1 >= _FEWEST_STEPS
        starts_low = 0 <= self.least <= self.rows / 4
        return self.is_numbering and in_order and starts_low and self.most <= _SPARSEST * self.rows

    @property
    def is_steady(self) -> bool:
        """Whether nearly all changes go one way, and too many of them for chance."""
        changes = self.rises + self.falls
        return max(self.rises, self.falls) >= max(_FEWEST_STEPS, _STEADY_SHARE * changes)

    @property
    def suspicion(self) -> str | None:
        """How the column resembles an identifier or a time, if it does."""
        if self.is_steady:
            return f"{'rises' if self.rises > self.falls else 'falls'} steadily down the rows"
        if self.is_numbering and self.rows >= _FEWEST_SHUFFLED:
            return "holds shuffled row numbers, by the look of it"
        return None


def trend_of(values: HostArray) -> Trend:
    """Measure one column, passing over its gaps."""
    known = values[~np.isnan(values)]
    return trends_of(known[:, None])[0] if len(known) else Trend(0, 0, 0, 0.0, 0.0, False)


def trends_of(x: AnyRows) -> list[Trend]:
    """Measure each column of finite numbers over all the rows, a block at a time."""
    least = most = previous = x[0]
    rises, falls = np.zeros((2, x.shape[1]), np.int64)
    numbering = np.ones(x.shape[1], bool)
    for block in blocks(x, max_rows=len(x)):
        before = np.concatenate([previous[None], block[:-1]])
        rises += np.count_nonzero(block > before, axis=0)
        falls += np.count_nonzero(block < before, axis=0)
        least, most = np.minimum(least, block.min(axis=0)), np.maximum(most, block.max(axis=0))
        # Halved, so that the range cannot overflow.
        numbering &= most / 2 - least / 2 <= _SPARSEST * len(x) / 2
        numbering[numbering] = _whole_and_distinct(block[:, numbering])
        previous = block[-1]
    if numbering.any():  # Values that differ within each block may still repeat across blocks.
        suspects = by_blocks(lambda block: block[:, numbering], x, max_rows=len(x))
        numbering[numbering] = _whole_and_distinct(suspects)
    figures = (each.tolist() for each in (rises, falls, least, most, numbering))
    return [Trend(len(x), *column) for column in zip(*figures, strict=True)]


def _whole_and_distinct(columns: HostArray) -> HostArray:
    found: HostArray = np.all(columns == np.round(columns), axis=0)
    ordered = np.sort(columns[:, found], axis=0)
    found[found] = np.all(ordered[1:] != ordered[:-1], axis=0)
    return found
