"""The part of a record that answers a user's question: each class, or a regression's misses."""

from typing import cast

import numpy as np

from pnnjax.analysis.calibration import Calibration, log_softmax
from pnnjax.analysis.decisions import regression_outputs
from pnnjax.analysis.intervals import (
    USUAL_COVERAGE,
    Intervals,
    Target,
    errors_in_units,
    interval_record,
)
from pnnjax.analysis.per_class import (
    add_recall_certificates,
    auc,
    class_figures,
    confusion_counts,
    mean_auc,
    signed_ranks,
)
from pnnjax.training.evaluation import Evaluation
from pnnjax.training.records import Record
from pnnjax.training.tasks import Classification, Regression
from pnnjax.utils.arrays import HostArray


def class_record(evaluation: Evaluation) -> Record:
    """Record each class's figures and bounds, and the confusion counts."""
    problem, provenance = evaluation.problem, evaluation.provenance
    labels, y = cast(Classification, problem.task).labels, problem.y_test
    direction = evaluation.outputs("test")[0] if len(y) else evaluation.outputs("train")[0][:0]
    figures = class_figures(labels, direction, y, provenance, evaluation.delta)
    if picks := evaluation.picks:
        counted = evaluation.losses("train"), problem.counted[1]
        add_recall_certificates(figures, picks, *counted, provenance, evaluation.shared_delta)
    return {"per_class": figures, "confusion": confusion_counts(direction, y)}


def auc_on_test_rows(evaluation: Evaluation, calibration: Calibration) -> float | None:
    """Compute the AUC of the probabilities; with more classes, each one's against the rest."""
    y = evaluation.problem.y_test
    classes = len(cast(Classification, evaluation.problem.task).labels)
    if len(present := np.unique(y[y < classes])) < 2:
        return None
    outputs = evaluation.outputs("test")
    if outputs[0].shape[1] == 1:
        return auc(signed_ranks(*outputs), y == 1)
    return mean_auc(np.asarray(log_softmax(calibration.logits(*outputs))), y, present)


def regression_record(evaluation: Evaluation) -> Record:
    """Record R² and the errors in the target's units, and at the end the intervals."""
    task, parts = cast(Regression, evaluation.problem.task), evaluation.parts
    target = Target(task.centre, task.scale, evaluation.log_gain)
    found: dict[str, object] = {"log_gain": target.log_gain, "certificate": None, "test_r2": None}
    for part, (_, y) in parts.items():
        found[f"{part}_r2"] = _r2(regression_outputs(*evaluation.outputs(part), target.log_gain), y)
    if "test" in parts:
        y, mean = parts["test"][1], parts["train"][1].mean(dtype=float)
        misses = target.residuals(evaluation.outputs("test"), y)
        errors = errors_in_units(misses, y, task.scale, mean) | {"baseline_r2": _r2(mean, y)}
        found |= {f"test_{key}": value for key, value in errors.items()}
    if evaluation.final:
        intervals = _intervals(evaluation, target)
        found |= interval_record(intervals) | {"intervals": intervals.to_dict()}
        if evaluation.picks:
            rank = intervals.rank(USUAL_COVERAGE)
            found["compression_size"] = intervals.picked + (0 if rank is None else rank + 1)
    return cast(Record, found)


def _r2(predicted: object, y: HostArray) -> float | None:
    return float(1 - np.mean((y - predicted) ** 2) / y.var()) if np.ptp(y) else None


def _intervals(evaluation: Evaluation, target: Target) -> Intervals:
    def ceilings(part: str) -> HostArray:
        if part not in evaluation.parts:
            return np.zeros(0)
        return target.ceilings(evaluation.outputs(part), evaluation.parts[part][1])

    shared = evaluation.provenance, evaluation.delta
    if picks := evaluation.picks:
        return Intervals.from_picks(
            ceilings("train"), picks, *shared, evaluation.problem.candidates
        )
    return Intervals.held_out(ceilings("test"), *shared)
