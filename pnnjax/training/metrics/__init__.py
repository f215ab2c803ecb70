"""What is measured at each evaluation: one file for each kind, which adds its keys to a record."""

from collections.abc import Iterable

from pnnjax.training.metrics.base import Evaluation, Metric
from pnnjax.training.metrics.certificates import Certificates, HeldOut
from pnnjax.training.metrics.class_bounds import MarginBounds, RegressionBounds
from pnnjax.training.metrics.errors import (
    ClassesPredicted,
    Errors,
    ExplainedVariance,
    Layers,
)
from pnnjax.training.records import Record, screened

BUILT_IN = (
    Errors(),
    Layers(),
    ClassesPredicted(),
    ExplainedVariance(),
    MarginBounds(),
    RegressionBounds(),
    Certificates(),
    HeldOut(),
)


def measure(evaluation: Evaluation, metrics: Iterable[Metric]) -> Record:
    """Run the metrics that suit the task, in order. None of them sees a bound that is withheld."""
    for metric in metrics:
        if evaluation.problem.task.name in metric.tasks:
            record = evaluation.record | dict(metric.measure(evaluation))
            evaluation.record.clear()
            evaluation.record.update(screened(record, evaluation.provenance))
    return evaluation.record
