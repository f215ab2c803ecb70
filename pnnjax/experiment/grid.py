"""A sweep's grid: list its points, and check each one before any run starts."""

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from pnnjax.data import Encoding, Split
from pnnjax.data.input_map import InputMap
from pnnjax.data.provenance import Provenance
from pnnjax.data.split import divide
from pnnjax.data.table import Dataset
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import make_task
from pnnjax.experiment.defaults import choose_network, fit_input_map
from pnnjax.experiment.request import Arrays, Request, make_request
from pnnjax.experiment.warm_start import DATA_SETTINGS
from pnnjax.report.frames import SEEDS
from pnnjax.report.outcomes import name_run
from pnnjax.store.config import Config, check_keys
from pnnjax.store.objects import require_objects
from pnnjax.store.run import Run
from pnnjax.training.job import check_schedule
from pnnjax.training.learner import hidden_sizes
from pnnjax.training.objectives.base import default_batch_size
from pnnjax.training.picking import check_pick_count, require_blindness
from pnnjax.training.step import Learner
from pnnjax.utils.plugins import label

_MAX_RUNS = 100_000
# Weights and Adam's two moments are held for each epoch that is begun ahead, beside the gradients.
_COPIES_OF_A_WEIGHT = 24
# A unit's value is held before and after its activation, with the gradient of each.
_COPIES_OF_A_UNIT = 4
# The splits that are kept for later runs take about this much memory, apart from the latest.
_MAX_CACHED_BYTES, _BYTES_BESIDE_THE_ROWS = 2**26, 2**20
# These settings act on a data set that has been read, so changing them reads nothing again.
_DIVIDING = ("subset", "reserved", "validation_fraction", "label_noise", "classes")
_VALIDATION_FOR_TUNING = 0.2

ProgressWrapper = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Passes items on, given their number and their name, and may show how far it has come."""


class Cost(NamedTuple):
    """An estimate of what training one run takes, by which a sweep groups its runs.

    Attributes:
        kind: A value that is equal for runs that can probably share a compiled program, as
            `Job.signature` then decides. None means that the run trains alone.
        rows: The number of training rows.
        steps: A number that grows with the steps, among runs of one kind.
        row_bytes: The size of one row's inputs.
        other_rows: The number of validation and test rows.
        step_products: About how many multiplications take one batch through the network.
        step_bytes: About how much of a device's memory training takes, besides the rows.
    """

    kind: Hashable = None
    rows: int = 0
    steps: int = 0
    row_bytes: int = 0
    other_rows: int = 0
    step_products: int = 0
    step_bytes: int = 0


@dataclass(frozen=True, eq=False)
class GridPoint:
    """One combination of the grid's values, which becomes one run.

    Attributes:
        number: Its place in the sweep, from 0.
        varied: Its values of the grid's settings, with a label in place of each Python object.
        request: All its settings.
        fingerprint: The hash of its rows.
        cost: An estimate of what training it takes.
        has_default_bias: Whether it would get biases without being asked to.
    """

    number: int
    varied: dict[str, Any]
    request: Request
    fingerprint: str
    cost: Cost = field(default_factory=Cost)
    has_default_bias: bool = False

    @property
    def name(self) -> str:
        """The name of the run's folder."""
        return name_run(self.number)


class SplitCache:
    """Does what `Request.split` does, but keeps the latest data set and the latest splits."""

    def __init__(self) -> None:
        self._dataset: dict[Hashable, Dataset] = {}
        self._splits: dict[Hashable, Split] = {}

    def __call__(self, request: Request, like: Encoding | None) -> Split:
        source, division = split_key(request)
        key = source, division, like
        if key not in self._splits:
            while sum(map(_count_bytes, self._splits.values())) > _MAX_CACHED_BYTES:
                del self._splits[next(iter(self._splits))]
            if source not in self._dataset:
                self._dataset.clear()
                self._dataset[source] = request.dataset()
            config = request.config
            self._splits[key] = divide(self._dataset[source], config, config.row_seed, like)
        return self._splits[key]


def _count_bytes(split: Split) -> int:
    """Estimate the memory that a split holds, with the network's inputs that are kept beside it."""
    return 2 * 8 * (split.x.size + split.x_test.size) + _BYTES_BESIDE_THE_ROWS


def split_key(request: Request) -> tuple[Hashable, Hashable]:
    """Return the settings that determine which data is read, and those that then divide it."""
    config = request.config
    source = tuple(getattr(config, name) for name in DATA_SETTINGS if name not in _DIVIDING)
    return source, (config.row_seed, *(getattr(config, name) for name in _DIVIDING))


def join_tables(base: Mapping[str, Any], grid: Any, tune: Any) -> tuple[dict[str, Any], Any]:
    """Check the table [tune], and add its settings to those of [grid], so that they vary fastest.

    Returns:
        The settings that all runs share, which under tuning ask for validation rows, and the table.
    """
    if tune is None:
        return dict(base), grid
    if not (isinstance(tune, Mapping) and tune and isinstance(grid, Mapping)):
        raise PnnjaxError(
            "[tune] and [grid] must be tables of lists, such as learning_rate = [0.01, 0.1]"
        )
    for name in tune:
        if name in grid:
            raise PnnjaxError(f"{name} is in both [grid] and [tune]; keep it in one of them")
        if name in (*DATA_SETTINGS, *SEEDS):
            raise PnnjaxError(
                f"{name} cannot be tuned, as candidates must share their rows; move it to [grid]"
            )
    base = {"validation_fraction": _VALIDATION_FOR_TUNING, **base}
    shares = grid.get("validation_fraction", [base["validation_fraction"]])
    if not all(_check_values("validation_fraction", shares)):
        raise PnnjaxError(
            "[tune] chooses on validation rows, and validation_fraction is 0; raise it, or leave "
            f"it out for {_VALIDATION_FOR_TUNING}"
        )
    return base, {**grid, **tune}


def grid_points(
    base: Mapping[str, Any],
    grid: Any,
    arrays: Arrays | None,
    splits: SplitCache,
    progress: ProgressWrapper | None = None,
) -> list[GridPoint]:
    """List every combination of the grid's values, and check the settings of each.

    Args:
        base: The settings that all runs share.
        grid: A list of values for each setting that varies. The last key varies fastest.
        arrays: The rows, if they were passed from Python.
        splits: Reads and divides the rows.
        progress: Shows how far the listing and the checking have come.
    """
    if not isinstance(grid, Mapping) or not grid:
        raise PnnjaxError("the sweep has no grid; add a [grid] table, such as seed = [0, 1, 2]")
    check_keys(grid, (field.name for field in fields(Config)))
    axes = {key: _check_values(key, values) for key, values in grid.items()}
    if (size := math.prod(map(len, axes.values()))) > _MAX_RUNS:
        raise PnnjaxError(f"the grid has {size:,} runs; split it into at most {_MAX_RUNS:,}")
    progress = progress or (lambda items, *_: items)
    labelled = [
        list(zip(values, label_values(key, values), strict=True)) for key, values in axes.items()
    ]
    # Points that share their rows are checked together, so that each split is made once.
    by_rows: dict[Hashable, dict[Hashable, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for number, chosen in enumerate(progress(itertools.product(*labelled), size, "points listed")):
        values, varied = (dict(zip(axes, part, strict=True)) for part in zip(*chosen, strict=True))
        with _name_point_in_errors(varied):
            request = make_request(None, {**base, **values}, arrays)
        request = replace(request, provenance=Provenance(sweep_runs=size))
        source, division = split_key(request)
        by_rows[source][division].append((number, varied, request))
    checker, points = _Checker(splits), {}
    in_turn = (entry for data in by_rows.values() for group in data.values() for entry in group)
    for number, varied, request in progress(in_turn, size, "points checked"):
        with _name_point_in_errors(varied):
            points[number] = checker.point(number, varied, request)
    in_order = [points[number] for number in range(size)]
    # Either every run gets biases by default or none does. Otherwise they would vary along with the
    # setting that the sweep is meant to compare.
    is_fair = all(point.has_default_bias for point in in_order if point.request.config.bias is None)
    return in_order if is_fair else update_requests(in_order, may_add_bias=False)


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


def update_requests(points: Sequence[GridPoint], **changes: Any) -> list[GridPoint]:
    """Return these points, with the same changes to the fields of each one's `Request`."""
    return [replace(point, request=replace(point.request, **changes)) for point in points]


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


def label_values(key: str, values: Any) -> list[Any]:
    """Label a grid entry's values for a table. Objects that would look alike are numbered."""
    values = _check_values(key, values)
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

    def __init__(self, splits: SplitCache) -> None:
        self._splits = splits
        self._input_maps: dict[Hashable, InputMap] = {}

    def point(self, number: int, varied: dict[str, Any], request: Request) -> GridPoint:
        """Make the checks that need no training, and estimate what training this point costs."""
        require_objects(request.config, request.objects)
        if request.config.pick_rows:
            require_blindness(has_init=bool(request.config.init))
        if request.parent is not None and request.takes_parents_rows:
            check_schedule(request.config, len(request.parent.problem.y))
            return GridPoint(number, varied, request, request.parent.spec.fingerprint)
        split = self._splits(request, request.parent.encoding if request.parent else None)
        config, learner = choose_network(request, split)
        check_schedule(config, len(split.y))
        check_pick_count(config.pick_rows, len(split.y) - split.reserved)
        input_map = self._input_map(config, split, request.objects.get("features"))
        cost = _estimate_cost(config, learner, split, input_map)
        has_default_bias = learner.bias and request.config.bias is None
        return GridPoint(number, varied, request, split.fingerprint(), cost, has_default_bias)

    def _input_map(self, config: Config, split: Split, code: object) -> InputMap:
        """Fit an input map to learn its size and meet its errors, unless a like one is cached."""
        features = config.features, id(code), bool(config.constant)
        key = split.x.shape[1:], features, bool(config.channels), config.channel_order
        if key not in self._input_maps:
            self._input_maps[key] = fit_input_map(config, split, code)
        return self._input_maps[key]


def _estimate_cost(config: Config, learner: Learner, split: Split, input_map: InputMap) -> Cost:
    """Estimate what a run takes, before its objective has chosen the epochs and the batch size."""
    rows, outputs = len(split.y), make_task(split.encoding.classes).outputs
    sizes = [input_map.size, *hidden_sizes(learner.architecture, config), outputs]
    weights = sum(map(math.prod, learner.architecture.shapes(sizes)))
    batch = min(config.batch_size or default_batch_size(rows), rows)
    units = batch * (sizes[0] + sum(sizes[1:]) * input_map.pixels)
    return Cost(
        kind=None if config.pick_rows else (learner.origin, learner.bias, *sizes, batch),
        rows=rows,
        steps=config.steps or (config.epochs or 1) * -(-rows // batch),
        row_bytes=4 * input_map.size,
        other_rows=len(split.y_test) + (len(split.validation.y) if split.validation else 0),
        step_products=batch * weights * input_map.pixels,
        step_bytes=4 * (_COPIES_OF_A_WEIGHT * weights + _COPIES_OF_A_UNIT * units),
    )
