"""What is measured at each evaluation: one file for each kind, which adds its keys to a record."""

from collections.abc import Iterable

from pnnjax.training.metrics.base import Evaluation, Metric
from pnnjax.training.metrics.certificates import Certificates
from pnnjax.training.metrics.class_bounds import MarginBounds, RegressionBounds
from pnnjax.training.metrics.errors import (
    ClassesPredicted,
    Errors,
    ExplainedVariance,
    Layers,
    Repeats,
)
from pnnjax.training.records import Record

BUILT_IN = (
    Errors(),
    Layers(),
    ClassesPredicted(),
    ExplainedVariance(),
    MarginBounds(),
    RegressionBounds(),
    Certificates(),
    Repeats(),
)


def measure(evaluation: Evaluation, metrics: Iterable[Metric]) -> Record:
    """The record of all the metrics that suit the task, in order."""
    for metric in metrics:
        if evaluation.problem.task.name in metric.tasks:
            evaluation.record.update(metric.measure(evaluation))
    return evaluation.record
