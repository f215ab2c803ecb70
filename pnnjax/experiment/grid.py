"""A sweep's grid: list its points, check each before any run starts, and keep its files.

Every run of a sweep divides δ by the number of points. So the grid is recorded in grid.json, and a
sweep is continued only with that same grid.
"""

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.data import Encoding, Split
from pnnjax.data.datasets import has_own_test_rows
from pnnjax.data.input_map import InputMap, for_device
from pnnjax.data.provenance import Provenance
from pnnjax.data.split import divide
from pnnjax.data.table import Dataset
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import make_task
from pnnjax.experiment.defaults import choose_network, fit_input_map
from pnnjax.experiment.request import Arrays, Request, make_request
from pnnjax.experiment.warm_start import DATA_SETTINGS
from pnnjax.report.frames import as_cell, flatten_record
from pnnjax.store import formats, migrate
from pnnjax.store.config import Config, check_keys
from pnnjax.store.folder import RunFolder, is_vacant
from pnnjax.store.formats import locked
from pnnjax.store.loading import open_run, read_grid
from pnnjax.store.objects import require_objects
from pnnjax.store.run import Run
from pnnjax.training.job import check_schedule
from pnnjax.training.learner import hidden_sizes
from pnnjax.training.objectives.base import default_batch_size
from pnnjax.training.picking import check_pick_count, require_blindness
from pnnjax.utils.plugins import label

_MAX_RUNS = 100_000
# Weights and Adam's two moments are held for each epoch that is begun ahead, beside the gradients.
_COPIES_OF_A_WEIGHT = 24
# A unit's value is held before and after its activation, with the gradient of each.
_COPIES_OF_A_UNIT = 4

_MIN_LOCK_SECONDS = 600

ProgressWrapper = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Passes items on, given their number and their name, and may show how far it has come."""


@dataclass(frozen=True, eq=False)
class GridPoint:
    """One combination of the grid's values, which becomes one run.

    Attributes:
        name: The name of the run's folder.
        varied: Its values of the grid's settings, with a label in place of each Python object.
        request: All its settings.
        kind: A value that is equal for points that can probably train together. `Job.signature`
            decides whether they do.
        input_bytes: The size of its training inputs.
        fingerprint: The hash of its rows.
        step_products: About how many multiplications take one batch through the network.
        has_default_bias: Whether it would get biases without being asked to.
        step_bytes: About how much of a device's memory its training takes, besides the rows.
    """

    name: str
    varied: dict[str, Any]
    request: Request
    kind: Hashable
    input_bytes: int
    fingerprint: str
    step_products: int
    has_default_bias: bool = False
    step_bytes: int = 0


class SplitCache:
    """Does what `Request.split` does, but keeps the latest data set and its latest split."""

    def __init__(self) -> None:
        self._dataset: dict[Hashable, Dataset] = {}
        self._split: dict[Hashable, Split] = {}

    def __call__(self, request: Request, like: Encoding | None) -> Split:
        source, seed = _split_key(request)
        key = source, seed, like
        if key not in self._split:
            self._split.clear()
            if source not in self._dataset:
                self._dataset.clear()
                self._dataset[source] = request.dataset()
            self._split[key] = divide(self._dataset[source], request.config, seed, like)
        return self._split[key]


def _split_key(request: Request) -> tuple[Hashable, int]:
    """Return the settings that determine a request's data, and the seed that divides it."""
    source = tuple(getattr(request.config, name) for name in DATA_SETTINGS)
    return source, request.config.row_seed


def grid_points(
    base: Mapping[str, Any],
    grid: Any,
    arrays: Arrays | None,
    progress: ProgressWrapper | None = None,
) -> list[GridPoint]:
    """List every combination of the grid's values, and check the settings of each.

    Args:
        base: The settings that all runs share.
        grid: A list of values for each setting that varies. The last key varies fastest.
        arrays: The rows, if they were passed from Python.
        progress: Shows how far the listing and the checking have come.
    """
    if not isinstance(grid, Mapping) or not grid:
        raise PnnjaxError("the sweep has no grid; add a [grid] table, such as seed = [0, 1, 2]")
    check_keys(grid, (field.name for field in fields(Config)))
    axes = {key: _check_values(key, values) for key, values in grid.items()}
    if (size := math.prod(map(len, axes.values()))) > _MAX_RUNS:
        raise PnnjaxError(f"the grid has {size:,} runs; split it into at most {_MAX_RUNS:,}")
    progress = progress or (lambda items, *_: items)
    labelled = [list(zip(values, _label_values(values), strict=True)) for values in axes.values()]
    # Points that share their rows are checked together, so that each split is made once.
    by_rows: dict[Hashable, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for number, chosen in enumerate(progress(itertools.product(*labelled), size, "points listed")):
        values, varied = (dict(zip(axes, part, strict=True)) for part in zip(*chosen, strict=True))
        with _name_point_in_errors(varied):
            request = make_request(None, {**base, **values}, arrays)
        request = replace(request, provenance=Provenance(sweep_runs=size))
        source, seed = _split_key(request)
        by_rows[source][seed].append((number, varied, request))
    checker, points = _Checker(), {}
    in_turn = (entry for seeds in by_rows.values() for group in seeds.values() for entry in group)
    for number, varied, request in progress(in_turn, size, "points checked"):
        with _name_point_in_errors(varied):
            points[number] = checker.point(f"run-{number:03d}", varied, request)
    in_order = [points[number] for number in range(size)]
    # Either every run gets biases by default or none does. Otherwise they would vary along with the
    # setting that the sweep is meant to compare.
    is_fair = all(point.has_default_bias for point in in_order if point.request.config.bias is None)
    return in_order if is_fair else without_default_bias(in_order)


def refuse_repeats(grid: Mapping[str, Any]) -> None:
    """Refuse a value that is listed twice, as its runs would pass for independent ones."""
    for key, values in grid.items():
        seen = set()
        for value in _check_values(key, values):
            if (identity := _identity(value)) in seen:
                raise PnnjaxError(
                    f"grid entry {key} has {_label_value(value)!r} twice; give each value once"
                )
            seen.add(identity)


def _identity(value: Any) -> Hashable:
    """Return a hashable key for a setting's value. A Python object equals only itself."""
    if type(value) in (list, tuple):
        return tuple(map(_identity, value))
    if isinstance(value, Mapping):
        return frozenset((key, _identity(entry)) for key, entry in value.items())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, str | int | float | None) else ("object", id(value))


def without_default_bias(points: Sequence[GridPoint]) -> list[GridPoint]:
    """Return these points, changed so that none gets biases unless its settings ask for them."""
    return [replace(point, request=replace(point.request, may_add_bias=False)) for point in points]


@contextmanager
def _name_point_in_errors(varied: Mapping[str, Any]) -> Iterator[None]:
    """Start the message of any `PnnjaxError` with the values of the point that raised it."""
    try:
        yield
    except PnnjaxError as error:
        where = ", ".join(f"{key} = {value!r}" for key, value in varied.items())
        raise PnnjaxError(f"in the grid at {where}: {error}") from error


def _check_values(key: str, values: Any) -> Sequence[Any]:
    """Return a grid entry's values as plain Python, and refuse an entry that is no list."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list | tuple | range) or not values:
        raise PnnjaxError(f"grid entry {key} = {values!r} is no list of values; give [a, b]")
    if isinstance(values, range):
        return values
    return [v.tolist() if isinstance(v, np.ndarray | np.generic) else v for v in values]


def _label_values(values: Sequence[Any]) -> list[Any]:
    """Label the values for a table. Objects that would look alike are numbered."""
    shown = [_label_value(value) for value in values]
    return [
        f"{text} {j + 1}" if text != value and shown.count(text) > 1 else text
        for j, (text, value) in enumerate(zip(shown, values, strict=True))
    ]


def _label_value(value: Any) -> Any:
    """Replace the runs and other Python objects in a value by their names."""
    if isinstance(value, Run):
        return str(value.folder or "run")
    if type(value) in (list, tuple):
        return type(value)(map(_label_value, value))
    if isinstance(value, Mapping):
        return {key: _label_value(entry) for key, entry in value.items()}
    return value if isinstance(value, str | int | float | os.PathLike | None) else label(value)


class _Checker:
    """Checks the points of a grid, and reuses the splits and input maps that they share."""

    def __init__(self) -> None:
        self._splits = SplitCache()
        self._fingerprints: dict[Hashable, str] = {}
        self._input_maps: dict[Hashable, InputMap] = {}

    def point(self, name: str, varied: dict[str, Any], request: Request) -> GridPoint:
        """Make the checks that need no training, and estimate what training this point costs."""
        require_objects(request.config, request.objects)
        if request.config.pick_rows:
            require_blindness(has_init=bool(request.config.init))
        if request.parent is not None and request.takes_parents_rows:
            problem = request.parent.problem
            check_schedule(request.config, len(problem.y))
            size = for_device(problem.x).nbytes
            return GridPoint(name, varied, request, name, size, request.parent.spec.fingerprint, 0)
        like = request.parent.encoding if request.parent else None
        split, key = self._splits(request, like), (_split_key(request), like)
        if key not in self._fingerprints:
            self._fingerprints[key] = split.fingerprint()
        config, learner = choose_network(request, split)
        check_schedule(config, len(split.y))
        check_pick_count(config.pick_rows, len(split.y) - split.reserved)
        input_map = self._input_map(config, split, request.objects.get("features"))
        shape = (len(split.x), input_map.size, make_task(split.encoding.classes).outputs)
        schedule = (config.epochs, config.batch_size, config.evaluations)
        kind = (learner.origin, learner.bias, shape, config.widths, config.channels, schedule)
        sizes = [shape[1], *hidden_sizes(learner.architecture, config), shape[2]]
        weights = sum(map(math.prod, learner.architecture.shapes(sizes)))
        batch = min(config.batch_size or default_batch_size(shape[0]), shape[0])
        products = batch * weights * input_map.pixels
        units = batch * (sizes[0] + sum(sizes[1:]) * input_map.pixels)
        step_bytes = 4 * (_COPIES_OF_A_WEIGHT * weights + _COPIES_OF_A_UNIT * units)
        size, fingerprint = 4 * shape[0] * shape[1], self._fingerprints[key]
        has_default_bias = learner.bias and request.config.bias is None
        return GridPoint(
            name, varied, request, kind, size, fingerprint, products, has_default_bias, step_bytes
        )

    def _input_map(self, config: Config, split: Split, code: object) -> InputMap:
        """Fit an input map to learn its size and meet its errors, unless a like one is cached."""
        features = config.features, id(code), bool(config.constant)
        key = split.x.shape[1:], features, bool(config.channels), config.channel_order
        if key not in self._input_maps:
            self._input_maps[key] = fit_input_map(config, split, code)
        return self._input_maps[key]


@dataclass(frozen=True)
class SweepFolder:
    """The folder of one sweep, which the tasks of a job array share."""

    path: Path
    points: Sequence[GridPoint]

    @property
    def _lock_seconds(self) -> float:
        """How long to wait for another task, which may be reading every run and certifying one."""
        return _MIN_LOCK_SECONDS + len(self.points)

    def run(self, point: GridPoint) -> RunFolder:
        """Return the folder of a point's run."""
        return RunFolder(self.path / point.name)

    def claim(self) -> None:
        """Write grid.json, or if it exists, refuse a grid that differs from it."""
        runs = [
            _describe_settings(point.request.config) | {"rows_sha256": point.fingerprint}
            for point in self.points
        ]
        record = self.path / "grid.json"
        if not (is_vacant(self.path) or record.exists()):
            raise PnnjaxError(
                f"{self.path} is not an empty folder or a sweep; choose another --out"
            )
        with locked(self.path, self._lock_seconds):
            if not record.exists():
                labels = {point.name: _object_labels(point) for point in self.points}
                labels = {name: own for name, own in labels.items() if own}
                formats.write_json(record, formats.stamp() | {"runs": runs, "labels": labels})
        recorded = read_grid(self.path)
        stored = recorded["runs"]
        # The hash of the rows shows whether a change of the text encoding matters.
        unchecked = {"text_encoding", *recorded["unchecked"]}
        changes = [
            f"{key} was {old.get(key)} and is now {new.get(key)}"
            for old, new in zip(stored, runs, strict=False)
            for key in sorted((old | new).keys() - unchecked)
            if old.get(key) != new.get(key)
        ]
        if len(stored) != len(runs):
            changes = [f"it had {len(stored)} runs, not {len(runs)}"]
        if changes:
            raise PnnjaxError(f"{self.path} holds another sweep ({changes[0]}); choose a new --out")

    def note_failure(self, point: GridPoint, cause: str) -> None:
        """Store the reason why a point's run failed, beside its folder."""
        formats.write_text(self._failure(point), cause)

    def note_divergence(self, point: GridPoint) -> None:
        """Mark a run as having failed because its loss or its weights stopped being finite."""
        self._failure(point).with_suffix(".diverged").touch()

    def forget_failure(self, point: GridPoint) -> None:
        """Mark a run that is being tried again as pending, for other processes."""
        self._failure(point).unlink(missing_ok=True)
        self._failure(point).with_suffix(".diverged").unlink(missing_ok=True)

    def collect(self) -> None:
        """Write results.csv with a row for each run, and sweep.json with the best run."""
        with locked(self.path, self._lock_seconds):
            rows = self._rows()
            header = list(dict.fromkeys(key for row in rows for key in row))
            table = formats.csv_text(header, ([row.get(key) for key in header] for row in rows))
            formats.write_text(self.path / "results.csv", table)
            summary = formats.stamp() | {"runs": len(rows), "best": self._best(rows)}
            formats.write_json(self.path / "sweep.json", summary)

    def read(self) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
        """Read the table's rows, and the best run."""
        return self._rows(), formats.read_json(self.path / "sweep.json")["best"]

    def _failure(self, point: GridPoint) -> Path:
        return self.path / f"{point.name}.failed"

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"run": point.name, **point.varied, **self._outcome(point)} for point in self.points
        ]

    def _outcome(self, point: GridPoint) -> dict[str, Any]:
        """Return a run's status, with its final metrics or the reason for its failure."""
        if not self.run(point).finished:
            if self._failure(point).exists():
                return {"status": "failed", "failure": self._failure(point).read_text("utf-8")}
            return {"status": "pending"}
        try:
            run = open_run(self.run(point).path)
            run.require_figures()
            summary = run.summary
        except PnnjaxError as error:
            return {"status": "failed", "failure": str(error)}
        warnings = {"warnings": " ".join(summary["warnings"])} if summary.get("warnings") else {}
        return {"status": "done"} | flatten_record(summary) | {"delta": summary["delta"]} | warnings

    def _best(self, rows: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
        """Find the run with the smallest certificate, and recheck it; None while any is pending."""
        if any(row["status"] == "pending" for row in rows):
            return None
        values = {
            point: self._certificate(point, row)
            for point, row in zip(self.points, rows, strict=True)
            if row["status"] == "done"
        }
        certified = {point: value for point, value in values.items() if value is not None}
        if not certified:
            return None
        best = min(certified, key=certified.__getitem__)
        certification = self._certify(best)
        return {
            "run": best.name,
            "certificate": float(certification.bounds["certificate"]),
            "baseline_error": certification.baseline_error,
            "delta": best.request.config.delta,
        }

    def _certificate(self, point: GridPoint, row: dict[str, Any]) -> float | None:
        """Give a run's certificate, recomputed if the stored one did not allow for the sweep."""
        is_withheld = "certificate" in row and row["certificate"] is None
        classifies, folder = "log10_gamma" in row, self.run(point)
        if is_withheld and classifies and migrate.lacks_sweep_certificate(folder.format_version):
            certification = self._certify(point).bounds.get("certificate")
            return None if certification is None else float(certification)
        return row.get("certificate")

    def _certify(self, point: GridPoint) -> Any:
        """Recompute the certificates of a point's run."""
        model = point.request.objects.get("model", point.request.config.model)
        return open_run(self.run(point).path, model).certify()


def _object_labels(point: GridPoint) -> dict[str, str]:
    """Name the Python objects among a point's values, which its stored settings cannot."""
    varied = point.varied.items()
    return {name: str(as_cell(value)) for name, value in varied if name in point.request.objects}


def _describe_settings(config: Config) -> dict[str, str]:
    """Write the settings that differ from their defaults as text, for grid.json.

    Defaults are left out, so that adding a setting to pnnjax does not make it another sweep.
    """
    if config.augment is False and not config.pick_rows:  # That is what its default comes to.
        config = config.updated(augment=None)
    if config.test_fraction == Config().test_share and not has_own_test_rows(config.data):
        config = config.updated(test_fraction=None)  # Likewise.
    return {name: str(value) for name, value in config.non_defaults().items()}
