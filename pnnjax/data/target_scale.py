"""Standardise a real target, so that neither its unit nor an outlier changes the result."""

import math
from typing import NamedTuple

import numpy as np

from pnnjax.data.outliers import find_inlier_range, measure_spread
from pnnjax.data.split import Split
from pnnjax.data.wording import pluralize
from pnnjax.utils.arrays import HostArray

# More far targets than this number and this share are not mistakes, but something to be learned.
_MAX_OUTLIERS = 2
_MAX_OUTLIER_SHARE = 0.005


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

    def notes(self, split: Split, *, row_by_row: bool) -> list[str]:
        """Write a note on how many rows are not trained on because their target is an outlier."""
        outliers = int(_are_outliers(split.y, self.range, row_by_row).sum()) if self.range else 0
        if not outliers:
            return []
        return [
            f"Not trained on, for a target far from all others: {pluralize(outliers, 'row')}. "
            "Every error and bound still counts such rows."
        ]


def zero_outlier_weights(
    split: Split, limits: tuple[float, float], *, row_by_row: bool
) -> HostArray | None:
    """Return the rows' weights with 0 for targets outside `limits`, which would outweigh the rest.

    With `row_by_row`, no row's weight depends on another counted row, as picking requires.
    """
    is_outlier = _are_outliers(split.y, limits, row_by_row)
    if not is_outlier.any():
        return split.weight
    return np.where(is_outlier, 0.0, 1.0 if split.weight is None else split.weight)


def _are_outliers(y: HostArray, limits: tuple[float, float], row_by_row: bool) -> HostArray:
    """Tell which targets are outside `limits`. If many are, none counts, unless `row_by_row`."""
    is_far = (y < limits[0]) | (y > limits[1])
    are_few = is_far.sum() <= max(_MAX_OUTLIERS, _MAX_OUTLIER_SHARE * len(y))
    return is_far & (row_by_row or are_few)
