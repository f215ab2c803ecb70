"""Run a user's own metrics, and notice when a user's code reads anything from the test rows.

A callback that ends a run after reading a test figure has let the test rows choose the network, so
the held-out bound no longer holds. Metrics and callbacks therefore get copies that note each such
read.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar, SupportsFloat

import numpy as np

from pnnjax.bounds import Result
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import Withheld
from pnnjax.evaluation.measurements import CertifiedBound, Measurements, MetricResults
from pnnjax.evaluation.outputs import in_float64
from pnnjax.evaluation.problem import Problem
from pnnjax.evaluation.records import Record, write_measurements
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models import PolynomialNetwork
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.plugins import report_user_errors, resolve_plugin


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
class _FunctionMetric(Metric):
    """A metric that is a plain function of (model, x, y)."""

    function: Callable[[PolynomialNetwork, HostArray, HostArray], SupportsFloat]

    def score(self, model: PolynomialNetwork, x: HostArray, y: HostArray) -> SupportsFloat:
        return self.function(model, x, y)


def resolve_metrics(given: Mapping[str, object] | None) -> dict[str, Metric]:
    """Resolve each entry, which is a `Metric`, a function of (model, x, y) or `file.py:name`."""
    metrics: dict[str, Metric] = {}
    for name, entry in (given or {}).items():
        found = resolve_plugin(entry, "metric", inputs=3)
        if not (isinstance(found, Metric) or callable(found)):
            raise PnnjaxError(
                f"the metric {name!r} is of type {type(found).__name__}; give a function of "
                "(model, x, y) or a pnnjax.Metric"
            )
        metrics[name] = found if isinstance(found, Metric) else _FunctionMetric(found)
    return metrics


def run_metrics(
    evaluation: Evaluation, metrics: Mapping[str, Metric], found: Measurements
) -> Measurements:
    """Add each metric's numbers to the measurements, and its bounds to the certificates."""
    record = write_measurements(found)
    values: dict[str, dict[str, float | None]] = {}
    bounds: dict[str, CertifiedBound] = {}
    from_test_rows = []
    delta = evaluation.budget.share_for_metric()
    for name, metric in metrics.items():
        if evaluation.problem.task.name not in metric.tasks:
            raise PnnjaxError(
                f"the metric {name!r} is for {' or '.join(metric.tasks)}; leave it out"
            )
        seen: set[str] = set()
        with report_user_errors(f"The metric {name!r}", "make it a function of (model, x, y)"):
            numbers = dict(metric.measure(_watch_evaluation(evaluation, record, seen)))
        # The default `measure` keeps the parts apart, and calls the one figure at stake "test".
        if seen and "test" in evaluation.parts and type(metric).measure is not Metric.measure:
            from_test_rows.append(name)
        values[name] = {"test": None} if "train" in numbers else {}
        for key, value in numbers.items():
            if isinstance(value, Result) and value.delta is not None:
                # Only a bound that was computed at `shared_delta` is known to hold at δ.
                result = evaluation.budget.restate(value) if value.delta == delta else value
                bounds[f"{name}.{key}"] = CertifiedBound(result)
            else:
                values[name][key] = _number(name, value)
    if bounds and isinstance(delta, Withheld):
        return replace(found, metrics=MetricResults(values, from_test_rows, delta))
    certificates = {**found.certificates, **bounds}
    return replace(found, metrics=MetricResults(values, from_test_rows), certificates=certificates)


def _number(name: str, value: object) -> float | None:
    """Convert a metric's value to a float, or to None if it is not finite, as JSON needs."""
    array = np.asarray(float(value) if isinstance(value, Result) else value)
    if array.ndim or array.dtype.kind not in "biuf":
        found = f"shape {array.shape}" if array.ndim else f"a {type(value).__name__}"
        raise PnnjaxError(
            f"the metric {name!r} gave {found}, which is not a number; return one number for "
            "all the rows, such as a mean"
        )
    return float(array) if math.isfinite(array) else None


_TEST_KEYS = ("per_class", "confusion", "held_out", "interval", "intervals")


def watch_record(record: Record, seen: set[str]) -> Record:
    """Copy a record, so that reading one of its test figures adds that key to `seen`."""
    return _WatchedDict(record, seen, record.get("metrics_from_test_rows", []))


def _watch_evaluation(evaluation: Evaluation, record: Record, seen: set[str]) -> Evaluation:
    """Copy an evaluation, so that reading its test rows, or their outputs, adds to `seen`."""
    problem, twin = object.__new__(_WatchedProblem), copy.copy(evaluation)
    vars(problem).update(vars(evaluation.problem), seen=seen)
    vars(twin).update(
        problem=problem,
        parts=_WatchedDict(evaluation.parts, seen, []),
        _outputs=_WatchedDict(evaluation._outputs, seen, []),
        _scores=_WatchedDict(evaluation._scores, seen, []),
        record=watch_record(record, seen),
    )
    return twin


class _WatchedProblem(Problem):
    """A problem that notes each read of its test rows."""

    def __getattribute__(self, name: str) -> Any:
        if name.endswith("_test"):
            vars(self)["seen"].add(name)
        return super().__getattribute__(name)


class _WatchedDict(dict[str, Any]):
    """A deep copy of a mapping that notes each read of a test figure.

    `metrics` names the user's metrics that have read the test rows, whose numbers count as such.
    """

    def __init__(self, entries: Mapping[str, Any], seen: set[str], metrics: list[str]) -> None:
        self._seen, self._metrics = seen, metrics
        super().__init__({key: self._copy(value) for key, value in entries.items()})

    def __getitem__(self, key: str) -> Any:
        self._note([key])
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note([key])
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self._note([key])
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[str]:
        # Defining this makes dict(record) and ** go through __getitem__.
        return super().__iter__()

    def items(self) -> Any:
        self._note(self.keys())
        return super().items()

    def values(self) -> Any:
        self._note(self.keys())
        return super().values()

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def _copy(self, value: Any) -> Any:
        """Copy a value, so that the dictionaries inside it are watched too."""
        if isinstance(value, list):
            return [self._copy(entry) for entry in value]
        return _WatchedDict(value, self._seen, self._metrics) if isinstance(value, dict) else value

    def _note(self, keys: Iterable[str]) -> None:
        """Add to `seen` each of these keys whose value comes from the test rows."""
        for key in keys:
            is_test_figure = (key.startswith("test") and key != "test_rows") or key in _TEST_KEYS
            is_gap = key in ("gap", "measured_gap") and isinstance(super().get(key), float)
            # A metric's numbers stand under its name, and its bounds under "name.key".
            is_metric = any(key == name or key.startswith(f"{name}.") for name in self._metrics)
            if is_test_figure or is_gap or is_metric:
                self._seen.add(key)
