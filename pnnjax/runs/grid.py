"""A sweep's grid: its members' settings, checked before any of them starts."""

import itertools
import math
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from pnnjax.data import Split
from pnnjax.data.lazy import held
from pnnjax.errors import PnnjaxError
from pnnjax.plugins import label
from pnnjax.runs.config import Config, check_keys
from pnnjax.runs.objects import require_objects
from pnnjax.runs.preparation import planned
from pnnjax.runs.request import DATA_SETTINGS, Arrays, Request
from pnnjax.runs.run import Run
from pnnjax.runs.setup import Setup, split_seed

_MOST_MEMBERS = 100_000


@dataclass(frozen=True, eq=False)
class Point:
    """One point of the grid."""

    name: str
    varied: dict[str, Any]
    """Its values of the grid's settings, with a label in place of each Python object."""
    request: Request
    kind: Hashable
    """Equal for points that are likely to train together; `Course.signature` decides."""
    input_bytes: int
    fingerprint: str
    widest: int
    """About how many units its widest layer has."""


class SplitCache:
    """Reads a split once for consecutive points that share it, and keeps only that one."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, Split] = {}

    def __call__(self, request: Request) -> Split:
        config = request.config
        key = (split_seed(config), *(getattr(config, name) for name in DATA_SETTINGS))
        if key not in self._latest:
            self._latest.clear()
            self._latest[key] = request.split()
        return self._latest[key]


def grid_points(base: Mapping[str, Any], grid: Any, arrays: Arrays | None) -> list[Point]:
    """Every combination of the grid's values, with the last key varying fastest."""
    if not isinstance(grid, Mapping) or not grid:
        raise PnnjaxError("the sweep has no grid; add a [grid] table, such as seed = [0, 1, 2]")
    check_keys(grid, (field.name for field in fields(Config)))
    axes = {key: _values(key, values) for key, values in grid.items()}
    if (size := math.prod(map(len, axes.values()))) > _MOST_MEMBERS:
        raise PnnjaxError(f"the grid has {size:,} runs; split it into at most {_MOST_MEMBERS:,}")
    labelled = [list(zip(values, _labels(values), strict=True)) for values in axes.values()]
    splits, points = SplitCache(), []
    for number, chosen in enumerate(itertools.product(*labelled)):
        values, varied = (dict(zip(axes, part, strict=True)) for part in zip(*chosen, strict=True))
        try:
            request = Request.of(None, {**base, **values}, arrays)
            points.append(_point(f"run-{number:03d}", varied, request, splits))
        except PnnjaxError as error:
            where = ", ".join(f"{key} = {value!r}" for key, value in varied.items())
            raise PnnjaxError(f"in the grid at {where}: {error}") from error
    return points


def _values(key: str, values: Any) -> Sequence[Any]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list | tuple | range) or not values:
        raise PnnjaxError(f"grid entry {key} = {values!r} is no list of values; give [a, b]")
    if isinstance(values, range):
        return values
    return [v.tolist() if isinstance(v, np.ndarray | np.generic) else v for v in values]


def _labels(values: Sequence[Any]) -> list[Any]:
    """The values as a table can show them. Objects that would look alike are numbered."""
    shown = [_shown(value) for value in values]
    return [
        f"{text} {j + 1}" if text != value and shown.count(text) > 1 else text
        for j, (text, value) in enumerate(zip(shown, values, strict=True))
    ]


def _shown(value: Any) -> Any:
    if isinstance(value, Run):
        return str(value.folder or "run")
    if type(value) in (list, tuple):
        return type(value)(map(_shown, value))
    if isinstance(value, Mapping):
        return {key: _shown(entry) for key, entry in value.items()}
    return value if isinstance(value, str | int | float | os.PathLike | None) else label(value)


def _point(name: str, varied: dict[str, Any], request: Request, splits: SplitCache) -> Point:
    require_objects(request.config, request.objects)
    if request.parent is not None and request.takes_parents_rows:
        setup, problem = request.parent.setup_and_rows()
        size = held(problem.x).nbytes
        return Point(name, varied, request, name, size, setup.fingerprint, 0)
    split = splits(request)
    config, program = planned(request, split)
    setup = Setup.fit(config, split)
    shape = (len(split.x), setup.input_map.size, setup.task.outputs)
    schedule = (
        config.widths,
        config.channels,
        config.epochs,
        config.batch_size,
        config.evaluations,
    )
    kind = (program.key, shape, schedule)
    convolved = (channels * setup.input_map.pixels for channels in config.channels or ())
    widest = max((0, *config.widths, *convolved))
    return Point(name, varied, request, kind, 4 * shape[0] * shape[1], setup.fingerprint, widest)
