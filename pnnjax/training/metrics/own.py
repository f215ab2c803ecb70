"""A user's metrics: found by name, checked, and kept apart from the built-in keys."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pnnjax.bounds import Result
from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array
from pnnjax.training.metrics.base import Evaluation, Metric
from pnnjax.training.records import Record
from pnnjax.utils.plugins import reported, resolved

_MAY_USE_TEST_ROWS = "they may rest on the test rows, some of which the network may have seen"


@dataclass(frozen=True)
class _FromFunction(Metric):
    function: Callable[[PolynomialNetwork, Array, Array], Any]

    def score(self, model: PolynomialNetwork, x: Array, y: Array) -> Any:
        return self.function(model, x, y)


class OwnMetrics(Metric):
    """Stores each under record["metrics"][name], and its bounds among the certificates."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._metrics = {name: _as_metric(name, thing) for name, thing in given.items()}

    def measure(self, evaluation: Evaluation) -> Record:
        numbers: Record = {}
        bounds: Record = {}
        for name, metric in self._metrics.items():
            if evaluation.problem.task.name not in metric.tasks:
                raise PnnjaxError(
                    f"the metric {name!r} is for {' or '.join(metric.tasks)}; leave it out"
                )
            with reported(f"The metric {name!r}", "make it a function of (model, x, y)"):
                found = dict(metric.measure(evaluation))
            numbers[name] = {"test": None} if "train" in found else {}
            for key, value in found.items():
                if isinstance(value, Result) and value.delta is not None:
                    bounds[f"{name}.{key}"] = _certificate(value, evaluation)
                else:
                    numbers[name][key] = _number(name, value)
        record: Record = {"metrics": numbers} if numbers else {}
        provenance = evaluation.provenance
        if bounds and (provenance.no_held_out or provenance.forfeited_test_rows):
            record["no_own_bounds"] = _MAY_USE_TEST_ROWS
        elif bounds:
            record["certificates"] = evaluation.record.get("certificates", {}) | bounds
        return record


def _as_metric(name: str, given: Any) -> Metric:
    found = resolved(given, "metric", inputs=3)
    if isinstance(found, Metric):
        return found
    if not callable(found):
        raise PnnjaxError(
            f"the metric {name!r} is of type {type(found).__name__}; give a function of "
            "(model, x, y) or a pnnjax.Metric"
        )
    return _FromFunction(found)


def _certificate(bound: Result, evaluation: Evaluation) -> Record:
    # One computed at δ/N has paid for the candidates, and so holds at δ.
    paid = bound.delta == evaluation.shared_delta
    return evaluation.stored(bound) if paid else bound.to_dict()


def _number(name: str, value: Any) -> float | None:
    """Strict JSON has no NaN or infinity, so those are stored as null."""
    array = np.asarray(float(value) if isinstance(value, Result) else value)
    if array.ndim or array.dtype.kind not in "biuf":
        found = f"shape {array.shape}" if array.ndim else f"a {type(value).__name__}"
        raise PnnjaxError(
            f"the metric {name!r} gave {found}, which is not a number; return one number for "
            "all the rows, such as a mean"
        )
    return float(array) if math.isfinite(array) else None
