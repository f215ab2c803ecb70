"""Standardise a real target, so that neither its unit nor a wild cell changes the result."""

import math
from typing import NamedTuple

import numpy as np

from pnnjax.data.input_map import spread
from pnnjax.data.split import Split
from pnnjax.data.wild_cells import tame_range
from pnnjax.data.wording import counted
from pnnjax.utils.arrays import HostArray

# More far targets than this are no mistakes, but a part of what there is to learn.
_MAX_WILD_ROWS, _MAX_WILD_SHARE = 2, 0.005


class TargetScale(NamedTuple):
    """The network is trained toward (target - centre) / scale."""

    centre: float
    scale: float
    range: tuple[float, float] | None
    """Outside it a target is wild. It is None if the targets were all the same."""

    @classmethod
    def fit(cls, targets: HostArray, is_centred: bool) -> "TargetScale":
        """Take the mean and the standard deviation of these targets, without the wild ones.

        If most are equal, as claims of zero are, the scale follows the size of the others. Their
        standard deviation would be so much smaller that the ridge penalty flattened the fit.
        """
        most = max(_MAX_WILD_ROWS, round(4 * _MAX_WILD_SHARE * len(targets)))  # Allow for luck.
        low, high = tame_range(targets[:, None], most)[:, 0].tolist()
        targets = targets[(low <= targets) & (targets <= high)] if low < high else targets
        centre = float(targets.mean()) if is_centred else 0.0
        scale = float(spread(targets, np.array(centre)))
        if 0 < (unusual := float(np.mean(targets != np.median(targets)))) < 0.5 and is_centred:
            scale /= math.sqrt(2 * unusual)
        return cls(centre, scale, (low, high) if low < high else None)

    def notes(self, split: Split, *, row_by_row: bool) -> list[str]:
        """Say how many rows are not trained on, if any."""
        if not (self.range and (wild := int(_are_wild(split.y, self.range, row_by_row).sum()))):
            return []
        return [
            f"Not trained on, for a target far from all others: {counted(wild, 'row')}. Every "
            "error and bound still counts such rows."
        ]


def trusted_weights(
    split: Split, tame: tuple[float, float], *, row_by_row: bool
) -> HostArray | None:
    """Give weight zero to the rows with a wild target, as one would outweigh all the others.

    With `row_by_row`, no row's weight depends on another counted row, as picking requires.
    """
    if not (is_wild := _are_wild(split.y, tame, row_by_row)).any():
        return split.weight
    return np.where(is_wild, 0.0, 1.0 if split.weight is None else split.weight)


def _are_wild(y: HostArray, tame: tuple[float, float], row_by_row: bool) -> HostArray:
    is_far = (y < tame[0]) | (y > tame[1])
    are_few = is_far.sum() <= max(_MAX_WILD_ROWS, _MAX_WILD_SHARE * len(y))
    return is_far & (row_by_row or are_few)
