"""What a finished run stores for its later use: the measures, and the scale of its logits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pnnjax.analysis.calibration import Calibration
from pnnjax.analysis.decisions import float64_outputs
from pnnjax.analysis.measures import log_margin, measures
from pnnjax.bounds import Sample
from pnnjax.models.network import Network
from pnnjax.models.signals import Array
from pnnjax.training.metrics.base import Evaluation, Metric
from pnnjax.training.problem import Problem
from pnnjax.training.records import Record
from pnnjax.training.tasks import Outputs


class Measures(Metric):
    """`start` holds the matrices before the first step, if they are known."""

    def __init__(self, start: Sequence[Array] | None) -> None:
        self._start = start

    def measure(self, evaluation: Evaluation) -> Record:
        if not evaluation.final:
            return {}
        model, outputs = evaluation.model, evaluation.outputs("train")
        return {
            "measures": measures_of(model, outputs, evaluation.problem, evaluation.p, self._start)
        }


class LogitScale(Metric):
    tasks = ("classification",)

    def measure(self, evaluation: Evaluation) -> Record:
        if not evaluation.final:
            return {}
        return {"calibration": calibration_of(evaluation.model, evaluation.problem)._asdict()}


def measures_of(
    model: Network,
    outputs: Outputs,
    problem: Problem,
    p: float,
    start: Sequence[Array] | None,
) -> dict[str, Any]:
    y = problem.counted[1]
    log_gamma = log_margin(outputs, y) if y.dtype.kind == "i" else math.nan
    longest = 1.0 if p == 2 else math.exp(problem.log_lengths.max())
    sample = Sample.worst_case(problem.rows, problem.x.shape[1], 2, longest)
    return measures(model, log_gamma, sample, p, start)


def calibration_of(model: Network, problem: Problem) -> Calibration:
    """Fit the scale of the logits on the problem's `calibration_rows`."""
    x, y, _ = problem.validation or (problem.x, problem.y, None)
    if not (rows := list(problem.calibration_rows)):
        return Calibration()
    return Calibration.fit(*float64_outputs(model, x[np.array(rows)]), y[rows])
