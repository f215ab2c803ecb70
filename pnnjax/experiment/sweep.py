"""A grid of runs, stored side by side."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax

from pnnjax.bounds import checks
from pnnjax.errors import PnnjaxError, warn
from pnnjax.experiment.grid import (
    GridPoint,
    SplitCache,
    grid_points,
    refuse_repeats,
    without_default_bias,
)
from pnnjax.experiment.launch import (
    add_callbacks,
    claim,
    finish,
    make_schedule,
    set_up,
)
from pnnjax.experiment.request import Arrays
from pnnjax.experiment.sweep_folder import SweepFolder
from pnnjax.experiment.sweep_result import Sweep
from pnnjax.report.tensorboard import require_tensorboard
from pnnjax.report.terminal import announce_progress, progress_bar
from pnnjax.store.config import Config
from pnnjax.store.outcomes import is_sweep, read_grid
from pnnjax.store.ownership import FolderBusyError
from pnnjax.store.run import PathLike
from pnnjax.store.spec import RunSpec
from pnnjax.training.callbacks import State
from pnnjax.training.devices import (
    by_the_writer,
    device_memory,
    fix_threads,
    is_writer,
    usable_devices,
)
from pnnjax.training.job import Job
from pnnjax.training.loop import failure_text, fit, is_shared_failure
from pnnjax.utils.memory import memory_limit, out_of_memory_text, xla_memory_errors

_MOST_TOGETHER = 16
_MOST_BYTES_TOGETHER = 2**29
# On a CPU, vmap wins only while a step is too small to fill the cores (docs/benchmarks.md).
_MOST_PRODUCTS_TOGETHER_ON_CPU = 2_000_000


class _Member(NamedTuple):
    """A point of the grid whose run is ready to train from `state`."""

    point: GridPoint
    spec: RunSpec
    job: Job
    state: State


def sweep(
    settings: Mapping[str, Any] | PathLike,
    out: PathLike,
    *,
    x: Any = None,
    y: Any = None,
    x_test: Any = None,
    y_test: Any = None,
    sample_weight: Any = None,
    index: int = 0,
    count: int = 1,
    together: int | None = None,
    progress: bool = False,
    devices: int | None = None,
    tensorboard: bool = False,
) -> Sweep:
    """Train every point of a grid. Called again, it does only what is unfinished.

    Args:
        settings: A TOML file or a mapping: fields of `Config`, and a "grid" table that gives a
            list of values for each field to vary. A mapping may hold NumPy arrays as lists, and
            the Python objects that `train` takes.
        out: The sweep's folder, which gets results.csv and a folder for each run.
        x: Raw rows for every run, as for `train`.
        y: Their labels or targets.
        x_test: Held-out rows.
        y_test: Their labels or targets.
        sample_weight: How much each row of `x` counts in training.
        index: For a job array: train the runs whose number is `index` modulo `count`.
        count: The size of the job array.
        together: The most runs to train at once under `vmap`; by default as many as is
            fastest and fits in a device's memory.
        progress: Show a progress bar.
        devices: How many devices to use; by default all.
        tensorboard: Also write TensorBoard events into each run's folder.

    Returns:
        The table of results, and the best run.
    """
    index, count = checks.count("index", index, least=0), checks.count("count", count)
    together = None if together is None else checks.count("together", together)
    if index >= count:
        raise PnnjaxError(f"index {index} and count {count} do not fit; use 0 <= index < count")
    base = dict(settings) if isinstance(settings, Mapping) else Config.stated_in(settings)
    given = zip(Arrays._fields, (x, y, x_test, y_test, sample_weight), strict=True)
    arrays = Arrays(*(base.pop(name, None) if rows is None else rows for name, rows in given))
    if base.get("pick_rows") or "pick_rows" in (base.get("grid") or ()):
        fix_threads()
    shown = progress and is_writer()
    grid = base.pop("grid", {})
    points = grid_points(base, grid, arrays.or_none(), announce_progress if shown else None)
    device_count = len(usable_devices(devices))
    if tensorboard:
        require_tensorboard()
    folder, splits = SweepFolder(Path(out).expanduser(), points), SplitCache()
    if not is_sweep(folder.path):  # A stored sweep keeps the grid that it began with.
        refuse_repeats(grid)
    by_the_writer(folder.claim)
    if not read_grid(folder.path)["may_add_bias"]:
        points = without_default_bias(points)
    mine = points[index::count]
    due = [point for point in mine if not folder.run(point).finished]
    with progress_bar("runs", len(mine) - len(due), len(mine), shown=shown) as tick:
        for group in _groups(due, together, device_count):
            _train(group, folder, splits, devices, tensorboard)
            for _ in group:
                tick()
    by_the_writer(folder.collect)
    return Sweep(folder.path, *folder.read())


def _groups(
    points: Sequence[GridPoint], most: int | None, devices: int
) -> Iterator[list[GridPoint]]:
    alike = defaultdict(list)
    for point in points:
        alike[point.kind].append(point)
    for group in alike.values():
        size = most or _fastest_size(group[0], devices)
        for start in range(0, len(group), size):
            yield group[start : start + size]


def _fastest_size(point: GridPoint, devices: int) -> int:
    is_small = point.step_products <= _MOST_PRODUCTS_TOGETHER_ON_CPU
    on_cpu = jax.default_backend() == "cpu"
    each = _MOST_TOGETHER if is_small or not on_cpu else 1
    # Half is kept for what the estimate leaves out, such as XLA's scratch space.
    room = (device_memory() or memory_limit()) / 2
    fitting = room / (point.input_bytes + point.step_bytes)
    return devices * max(
        1, math.floor(min(each, fitting, _MOST_BYTES_TOGETHER / point.input_bytes))
    )


def _train(
    group: Sequence[GridPoint],
    folder: SweepFolder,
    splits: SplitCache,
    devices: int | None,
    tensorboard: bool,
) -> None:
    with ExitStack() as stack:
        # Defaults, and the checkpoints of an interrupted sweep, may differ within a group.
        ready: dict[Hashable, list[_Member]] = defaultdict(list)
        for point in group:
            with _noting_failure(folder, [point]):
                spec, job = set_up(point.request, folder.run(point), splits)
                if state := claim(stack, folder.run(point), point.request, spec, job, resume=True):
                    by_the_writer(partial(folder.forget_failure, point))
                    job = add_callbacks(job, folder.run(point), tensorboard)
                    ready[job.signature(state)].append(_Member(point, spec, job, state))
        for members in ready.values():
            with _noting_failure(folder, [member.point for member in members]):
                jobs = [member.job for member in members]
                starts = [member.state for member in members]
                ends = fit(jobs, starts, make_schedule(jobs, devices))
                for member, state in zip(members, ends, strict=True):
                    if state.diverged and is_writer():
                        folder.note_divergence(member.point)
                    with _noting_failure(folder, [member.point]):
                        finish(member.spec, member.job, state, folder.run(member.point))


@contextmanager
def _noting_failure(folder: SweepFolder, points: Sequence[GridPoint]) -> Iterator[None]:
    """Let the sweep go on, unless the disk or another process has failed."""
    try:
        with xla_memory_errors():
            yield
    except FolderBusyError as busy:
        warn([f"Left for now, as {busy}."])
    except Exception as error:
        if is_shared_failure(error):
            raise
        cause = out_of_memory_text(error) if isinstance(error, MemoryError) else failure_text(error)
        if isinstance(error, MemoryError) and len(points) > 1:
            cause += f", or train fewer than {len(points)} runs at once (--together)"
        for point in points if is_writer() else ():
            folder.note_failure(point, cause)
