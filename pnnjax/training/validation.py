"""The score by which validation rows choose among a run's weights. Lower is better."""

import numpy as np

from pnnjax.analysis.per_class import auc, mean_auc, signed_ranks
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
        return baseline + 1 - auc(signed_ranks(direction, log_length), y == 1)
    return baseline + 1 - mean_auc(direction, y, np.flatnonzero(shares))
