"""A user's own measurements, which are checked and kept apart from the built-in keys."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import ClassVar, SupportsFloat

import numpy as np

from pnnjax.analysis.decisions import in_float64
from pnnjax.bounds import Result
from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.training.evaluation import Evaluation
from pnnjax.training.records import Record, StoredResult
from pnnjax.training.watching import watched_evaluation
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.plugins import report_user_errors, resolve_plugin

_MAY_USE_TEST_ROWS = "they may rest on the test rows, some of which the network may have seen"


class Metric:
    """Something that is measured at each evaluation. Define `score`, or `measure` for more.

    Attributes:
        tasks: The tasks that it suits.
    """

    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression")

    def score(self, model: PolynomialNetwork, x: HostArray, y: HostArray) -> SupportsFloat:
        """Compute one number for these rows."""
        raise NotImplementedError("define `score` or `measure`")

    def measure(self, evaluation: Evaluation) -> Mapping[str, SupportsFloat]:
        """Compute numbers by name; by default the `score` of each part.

        A `pnnjax.bounds.Result` with a `delta` counts as a bound, and joins the certificates in
        the record and the report. It is withheld whenever one of pnnjax's own would be.
        If your version reads the test rows, all its numbers count as test figures: a callback that
        reads one and ends the run costs the held-out bound.
        """
        model = evaluation.model.in_float64() if evaluation.final else evaluation.model
        parts = evaluation.parts.items()
        with in_float64(model) if evaluation.final else nullcontext():
            return {part: self.score(model, np.asarray(x), y) for part, (x, y) in parts}


@dataclass(frozen=True)
class _FromFunction(Metric):
    function: Callable[[PolynomialNetwork, HostArray, HostArray], SupportsFloat]

    def score(self, model: PolynomialNetwork, x: HostArray, y: HostArray) -> SupportsFloat:
        return self.function(model, x, y)


def as_metrics(given: Mapping[str, object] | None) -> dict[str, Metric]:
    """Resolve each entry, which is a `Metric`, a function of (model, x, y) or `file.py:name`."""
    metrics: dict[str, Metric] = {}
    for name, entry in (given or {}).items():
        found = resolve_plugin(entry, "metric", inputs=3)
        if not (isinstance(found, Metric) or callable(found)):
            raise PnnjaxError(
                f"the metric {name!r} is of type {type(found).__name__}; give a function of "
                "(model, x, y) or a pnnjax.Metric"
            )
        metrics[name] = found if isinstance(found, Metric) else _FromFunction(found)
    return metrics


def own_metrics(evaluation: Evaluation, metrics: Mapping[str, Metric]) -> Record:
    """Put each metric's numbers under record["metrics"], and its bounds among the certificates."""
    numbers: dict[str, dict[str, float | None]] = {}
    bounds: dict[str, StoredResult] = {}
    from_test_rows = []
    for name, metric in metrics.items():
        if evaluation.problem.task.name not in metric.tasks:
            raise PnnjaxError(
                f"the metric {name!r} is for {' or '.join(metric.tasks)}; leave it out"
            )
        seen: set[str] = set()
        with report_user_errors(f"The metric {name!r}", "make it a function of (model, x, y)"):
            found = dict(metric.measure(watched_evaluation(evaluation, seen)))
        # The default `measure` keeps the parts apart, and calls the one figure at stake "test".
        if seen and "test" in evaluation.parts and type(metric).measure is not Metric.measure:
            from_test_rows.append(name)
        numbers[name] = {"test": None} if "train" in found else {}
        for key, value in found.items():
            if isinstance(value, Result) and value.delta is not None:
                bounds[f"{name}.{key}"] = evaluation.stored(value)
            else:
                numbers[name][key] = _number(name, value)
    record: Record = {"metrics": numbers} if numbers else {}
    if from_test_rows:
        record["metrics_from_test_rows"] = from_test_rows
    provenance = evaluation.provenance
    if bounds and (provenance.no_held_out or provenance.forfeited_test_rows):
        record["no_own_bounds"] = _MAY_USE_TEST_ROWS
    elif bounds and provenance.allows_bounds and (reason := provenance.why_no_bound("train")):
        record["no_own_bounds"] = reason
    elif bounds:
        record["certificates"] = bounds
    return record


def _number(name: str, value: object) -> float | None:
    """Convert to a float; strict JSON has no NaN or infinity, so those become null."""
    array = np.asarray(float(value) if isinstance(value, Result) else value)
    if array.ndim or array.dtype.kind not in "biuf":
        found = f"shape {array.shape}" if array.ndim else f"a {type(value).__name__}"
        raise PnnjaxError(
            f"the metric {name!r} gave {found}, which is not a number; return one number for "
            "all the rows, such as a mean"
        )
    return float(array) if math.isfinite(array) else None
