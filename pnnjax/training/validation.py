"""The score by which validation rows choose among a run's weights. Lower is better."""

import numpy as np

from pnnjax.training.evaluation import Evaluation
from pnnjax.training.tasks import Classification
from pnnjax.utils.arrays import Array

# Below this error of a constant answer, one class outweighs all the others twice over.
_UNBALANCED = 1 / 3


def validation_score(evaluation: Evaluation, weight: Array, epoch: int) -> float:
    """Score the weights by their weighted validation error, as a rule.

    With a rare class hardly any network beats a constant answer, and the error would favour one
    that has learned nothing. Those that do not beat it score its error plus 1 - AUC instead.
    """
    error = float(np.average(evaluation.losses("validation"), weights=weight))
    if not isinstance(evaluation.problem.task, Classification):
        return error
    y = evaluation.parts["validation"][1]
    shares = np.bincount(y, weight) / np.sum(weight, dtype=float)
    baseline = float(1 - shares.max())
    if error < baseline - 1e-6 or baseline > _UNBALANCED:
        return error
    if np.count_nonzero(shares) < 2:
        return 1 / (epoch + 1)  # Rows of one class cannot choose, so the latest weights win.
    direction, log_length = evaluation.outputs("validation")
    if direction.shape[1] == 1:
        # In the order of the signed output, which may be far below the range of a float.
        sizes = np.searchsorted(np.sort(log_length), log_length) + 1
        return baseline + 1 - _auc(direction[:, 0] * sizes, y == 1)
    areas = [_auc(direction[:, label], y == label) for label in np.flatnonzero(shares)]
    return baseline + 1 - float(np.mean(areas))


def _auc(scores: Array, is_positive: Array) -> float:
    """The chance that a positive row outscores a negative one, with ties counted as half."""
    negatives = np.sort(scores[~is_positive])
    below, up_to = (
        np.searchsorted(negatives, scores[is_positive], side) for side in ("left", "right")
    )
    return float(np.mean(below + up_to) / 2 / len(negatives))
