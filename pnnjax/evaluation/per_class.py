"""Each class's recall and precision, with lower bounds that hold for all classes at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pnnjax.bounds import Result, compression_bound, held_out_bound
from pnnjax.evaluation.budget import Budget, Withheld
from pnnjax.evaluation.outputs import count_classes, predicted_classes
from pnnjax.utils.arrays import HostArray

# Outputs have length 1, and float64 could put two that are this close in either order.
_TIED = 1e-9


@dataclass(frozen=True)
class PerClassResult:
    """The recall and precision of one class, with their lower bounds.

    A value is None if no row has the class, if no row is given it, or if its bound is withheld.

    Attributes:
        rows: How many test rows have this class.
        predicted_rows: How many test rows the network gives it to.
        counted_rows: Under `pick_rows`, how many counted rows have this class.
        recall_certificate: Under `pick_rows`, a lower bound on the recall from those rows alone.
    """

    label: Any
    rows: int
    predicted_rows: int
    recall: float | None
    precision: float | None
    recall_bound: float | None
    precision_bound: float | None
    counted_rows: int | None = None
    recall_certificate: float | None = None


def measure_per_class(
    labels: Sequence[Any], direction: HostArray, y: HostArray, budget: Budget
) -> list[PerClassResult]:
    """Measure and bound each class on the test rows, of which there may be none."""
    classes, predicted = len(labels), predicted_classes(direction)
    rows = np.bincount(y, minlength=classes)
    given = np.bincount(predicted, minlength=classes)
    right = np.bincount(y[predicted == y], minlength=classes)
    # A row counts against every class that might receive it, as `predict` does give it to one.
    might_receive = _might_receive(direction)
    might_receive[budget.provenance.forfeited_test_rows] = True
    is_sure = (might_receive.sum(axis=1) == 1) & (predicted == y)
    sure, perhaps_given = np.bincount(y[is_sure], minlength=classes), might_receive.sum(axis=0)
    delta = budget.share("test", classes)

    def bound(successes: int, trials: int) -> float | None:
        if not trials or isinstance(delta, Withheld):
            return None
        return _complement(held_out_bound(int(trials - successes), int(trials), delta))

    return [
        PerClassResult(
            label=label,
            rows=int(rows[j]),
            predicted_rows=int(given[j]),
            recall=float(right[j] / rows[j]) if rows[j] else None,
            precision=float(right[j] / given[j]) if given[j] else None,
            recall_bound=bound(sure[j], rows[j]),
            precision_bound=bound(sure[j], perhaps_given[j]) if given[j] else None,
        )
        for j, label in enumerate(labels)
    ]


def add_recall_certificates(
    results: Sequence[PerClassResult], kept: HostArray, y: HostArray, budget: Budget
) -> list[PerClassResult]:
    """Bound each class's recall by its part of the compression set, whose indices are `kept`."""
    classes = len(results)
    delta = budget.share("picked", classes)
    sizes = np.bincount(y[kept], minlength=classes).tolist()
    rows = np.bincount(y, minlength=classes).tolist()
    completed = []
    for result, size, counted in zip(results, sizes, rows, strict=True):
        recall = None
        if counted and not isinstance(delta, Withheld):
            recall = _complement(compression_bound(size, counted, delta))
        completed.append(replace(result, counted_rows=counted, recall_certificate=recall))
    return completed


def confusion_counts(direction: HostArray, y: HostArray) -> list[list[int]]:
    """List [true class, predicted class, count] for each pair that occurs."""
    has_output = y < count_classes(direction)
    cells = np.c_[y, predicted_classes(direction)][has_output]
    pairs, counts = np.unique(cells, axis=0, return_counts=True)
    return np.c_[pairs, counts].tolist()


def mean_auc(scores: HostArray, log_length: HostArray, y: HostArray, classes: HostArray) -> float:
    """Average over these classes the AUC of each one's column of `scores` against the other rows.

    A single column is the sign of the output that two classes share. `log_length` then gives the
    output's size, of which only the rank is used, as it may be too small for a float.
    """
    if scores.shape[1] == 1:
        ranks = np.searchsorted(np.sort(log_length), log_length) + 1
        return auc(scores[:, 0] * ranks, y == 1)
    return float(np.mean([auc(scores[:, j], y == j) for j in classes]))


def auc(scores: HostArray, is_positive: HostArray) -> float:
    """Compute the chance that a positive row outscores a negative one. Ties count half."""
    negatives = np.sort(scores[~is_positive])
    below, up_to = (
        np.searchsorted(negatives, scores[is_positive], side) for side in ("left", "right")
    )
    return float(np.mean(below + up_to) / 2 / len(negatives))


def _might_receive(direction: HostArray) -> HostArray:
    """Mark each row's classes whose output is not clearly below the largest; all, if it is NaN."""
    outputs = np.c_[-direction, direction] if direction.shape[1] == 1 else direction
    return ~(outputs < outputs.max(axis=1, keepdims=True) - _TIED)


def _complement(bound: Result) -> float:
    """Turn an upper bound on a rate of failure into a lower bound on that of success."""
    return max(0.0, math.nextafter(1 - float(bound), 0))
