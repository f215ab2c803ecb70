"""Columns that follow the order of the rows. In a file sorted by class they give the label away."""

import numpy as np

from pnnjax.data.table import Array

# Eight steps go one way by chance once in 180,000 times.
_FEWEST_STEPS = 8
_STEADY_SHARE = 0.9
# With some rows filtered out, the numbers may reach this many times the count.
_SPARSEST = 2
_FEWEST_SHUFFLED = 30


def counts_rows(values: Array) -> bool:
    """Whether these are the rows' own numbers in order, perhaps with some left out."""
    values = values[~np.isnan(values)]
    if len(values) <= _FEWEST_STEPS or not _are_whole(values):
        return False
    in_order = np.all(values[1:] > values[:-1]) or np.all(values[1:] < values[:-1])
    starts_low = 0 <= values.min() <= len(values) / 4
    return bool(in_order and starts_low and values.max() <= _SPARSEST * len(values))


def suspicion(values: Array) -> str | None:
    """How the column resembles an identifier, if it does."""
    values = values[~np.isnan(values)]
    rises, falls = np.sum(values[1:] > values[:-1]), np.sum(values[1:] < values[:-1])
    if max(rises, falls) >= max(_FEWEST_STEPS, _STEADY_SHARE * (rises + falls)):
        return f"{'rises' if rises > falls else 'falls'} steadily down the rows"
    many = len(values) >= _FEWEST_SHUFFLED and _are_whole(values)
    is_dense = many and values.max() / 2 - values.min() / 2 <= _SPARSEST * len(values) / 2
    if is_dense and len(np.unique(values)) == len(values):
        return "holds shuffled row numbers, by the look of it"
    return None


def _are_whole(values: Array) -> bool:
    return bool(np.all(values == np.round(values)))
