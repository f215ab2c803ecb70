"""Each class's recall and precision, with lower bounds that hold for all classes at once."""

import math
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from pnnjax.analysis.certificates.picked_rows import PickedRows, compression_set
from pnnjax.analysis.decisions import predicted_classes
from pnnjax.bounds import Result, compression_bound, held_out_bound
from pnnjax.data.provenance import Provenance
from pnnjax.utils.arrays import HostArray

# Outputs have length 1, and float64 could put two that are this close in either order.
_TIED = 1e-9


class ClassFigures(TypedDict):
    """A figure is None where no row has the class, or none is given it, or a bound is withheld."""

    label: Any
    rows: int
    """The test rows of this class."""
    predicted_rows: int
    recall: float | None
    precision: float | None
    recall_bound: float | None
    precision_bound: float | None
    recall_certificate: NotRequired[float | None]
    """Under `pick_rows`: a lower bound on the recall from the training rows alone."""
    counted_rows: NotRequired[int]


def class_figures(
    labels: Sequence[Any], direction: HostArray, y: HostArray, provenance: Provenance, delta: float
) -> list[ClassFigures]:
    """Measure and bound each class on the test rows, of which there may be none."""
    classes, predicted = len(labels), predicted_classes(direction)
    rows, given, right = (
        np.bincount(c, minlength=classes) for c in (y, predicted, y[predicted == y])
    )
    # A row counts against every class that might receive it, as `predict` does give it to one.
    might_receive = _might_receive(direction)
    might_receive[provenance.forfeited_test_rows] = True
    is_sure = (might_receive.sum(axis=1) == 1) & (predicted == y)
    sure, perhaps_given = np.bincount(y[is_sure], minlength=classes), might_receive.sum(axis=0)

    def bound(successes: int, trials: int) -> float | None:
        if not trials or provenance.why_no_bound("test"):
            return None
        share = delta / provenance.sweep_runs / classes
        return _complement(held_out_bound(int(trials - successes), int(trials), share))

    return [
        {
            "label": label,
            "rows": int(rows[j]),
            "predicted_rows": int(given[j]),
            "recall": float(right[j] / rows[j]) if rows[j] else None,
            "precision": float(right[j] / given[j]) if given[j] else None,
            "recall_bound": bound(sure[j], rows[j]),
            "precision_bound": bound(sure[j], perhaps_given[j]) if given[j] else None,
        }
        for j, label in enumerate(labels)
    ]


def add_recall_certificates(
    figures: Sequence[ClassFigures],
    picks: PickedRows,
    mistakes: HostArray,
    y: HostArray,
    provenance: Provenance,
    delta: float,
) -> None:
    """Bound each class's recall by its share of the compression set. `delta` is δ/N."""
    kept, classes = compression_set(picks.picked, mistakes), len(figures)
    sizes, rows = (np.bincount(each, minlength=classes).tolist() for each in (y[kept], y))
    for entry, size, count in zip(figures, sizes, rows, strict=True):
        entry["counted_rows"], entry["recall_certificate"] = count, None
        if count and not provenance.why_no_bound("picked"):
            missed = compression_bound(size, count, delta / picks.stops / classes)
            entry["recall_certificate"] = _complement(missed)


def confusion_counts(direction: HostArray, y: HostArray) -> list[list[int]]:
    """List [true class, predicted class, count] for each pair that occurs."""
    has_output = y < max(direction.shape[1], 2)
    cells = np.c_[y, predicted_classes(direction)][has_output]
    pairs, counts = np.unique(cells, axis=0, return_counts=True)
    return np.c_[pairs, counts].tolist()


def mean_auc(scores: HostArray, y: HostArray, classes: Sequence[int] | HostArray) -> float:
    """Average over these classes the AUC of each one's column against the other rows."""
    return float(np.mean([auc(scores[:, j], y == j) for j in classes]))


def auc(scores: HostArray, is_positive: HostArray) -> float:
    """The chance that a positive row outscores a negative one, with ties counted as half."""
    negatives = np.sort(scores[~is_positive])
    below, up_to = (
        np.searchsorted(negatives, scores[is_positive], side) for side in ("left", "right")
    )
    return float(np.mean(below + up_to) / 2 / len(negatives))


def signed_ranks(direction: HostArray, log_length: HostArray) -> HostArray:
    """Give numbers in the order of a single output, which may be far below the range of a float."""
    return direction[:, 0] * (np.searchsorted(np.sort(log_length), log_length) + 1)


def _might_receive(direction: HostArray) -> HostArray:
    """Mark each row's classes whose output is not clearly below the largest; all, if it is NaN."""
    outputs = np.c_[-direction, direction] if direction.shape[1] == 1 else direction
    return ~(outputs < outputs.max(axis=1, keepdims=True) - _TIED)


def _complement(bound: Result) -> float:
    return max(0.0, math.nextafter(1 - float(bound), 0))
