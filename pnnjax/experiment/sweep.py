"""`pnnjax.sweep`: train every point of a grid, and return a `Sweep` to look at the results.

Each point is set up and finished as in `pnnjax.train`. Runs that differ only in traced values, such
as their rows, radii, rates and seeds, share one compiled program, and train together under `vmap`.
A run that fails is noted, and the others go on.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jax

from pnnjax.bounds import checks
from pnnjax.errors import PnnjaxError, warn
from pnnjax.experiment.grid import (
    GridPoint,
    SplitCache,
    grid_points,
    join_tables,
    label_values,
    refuse_repeats,
    split_key,
    update_requests,
)
from pnnjax.experiment.launch import add_callbacks, claim, finish, make_schedule, set_up
from pnnjax.experiment.request import Arrays
from pnnjax.experiment.sweep_folder import SweepFolder
from pnnjax.experiment.sweep_results import Sweep
from pnnjax.report.tensorboard import require_tensorboard
from pnnjax.report.terminal import announce_progress, progress_bar
from pnnjax.store.config import Config
from pnnjax.store.formats import FolderBusyError
from pnnjax.store.loading import is_sweep, read_grid
from pnnjax.store.run import PathLike
from pnnjax.store.spec import RunSpec
from pnnjax.training.callbacks import State
from pnnjax.training.devices import (
    device_memory,
    fix_threads,
    is_writer,
    run_on_writer,
    usable_devices,
)
from pnnjax.training.job import Job
from pnnjax.training.loop import failure_text, fit, is_shared_failure
from pnnjax.utils.blocks import serial_blas
from pnnjax.utils.memory import memory_limit, out_of_memory_text, xla_memory_errors

_MAX_TOGETHER = 16
_MAX_BYTES_TOGETHER = 2**28
# On a CPU, vmap wins only while a step is too small to fill the cores (docs/benchmarks.md).
_MAX_PRODUCTS_TOGETHER_ON_CPU = 2_000_000


class _Member(NamedTuple):
    """A point of the grid whose run is ready to train from `state`, while `lock` is held."""

    point: GridPoint
    spec: RunSpec
    job: Job
    state: State
    lock: ExitStack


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
    track_certificates: bool = False,
) -> Sweep:
    """Train every point of a grid. Called again, it does only what is unfinished.

    Args:
        settings: A TOML file or a mapping: fields of `Config`, and a "grid" table that gives a
            list of values for each field to vary. A "tune" table of the same shape lists values
            to choose among on validation rows. A mapping may hold NumPy arrays as lists, and the
            Python objects that `train` takes.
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
        progress: Show how many runs are done.
        devices: How many devices to use; by default all.
        tensorboard: Also write TensorBoard events into each run's folder.
        track_certificates: Compute the certificates at every evaluation, as `train` does. They
            are most of a small run's cost, so by default only the last evaluation has them, unless
            the run trains for a bound or has callbacks, metrics or certificates of your own.

    Returns:
        The table of results, and the best run.
    """
    index, count = checks.count("index", index, least=0), checks.count("count", count)
    together = None if together is None else checks.count("together", together)
    if index >= count:
        raise PnnjaxError(f"index {index} and count {count} do not fit; use 0 <= index < count")
    base = dict(settings) if isinstance(settings, Mapping) else Config.read_stated(settings)
    given = zip(Arrays._fields, (x, y, x_test, y_test, sample_weight), strict=True)
    arrays = Arrays(*(base.pop(name, None) if rows is None else rows for name, rows in given))
    grid, tune = base.pop("grid", {}), base.pop("tune", None)
    base, grid = join_tables(base, grid, tune)
    if base.get("pick_rows") or "pick_rows" in (grid or ()):
        fix_threads()
    shown, splits = progress and is_writer(), SplitCache()
    points = grid_points(base, grid, arrays.or_none(), splits, announce_progress if shown else None)
    device_count = len(usable_devices(devices))
    if tensorboard:
        require_tensorboard()
    tuned = {name: label_values(name, values) for name, values in (tune or {}).items()}
    folder = SweepFolder(Path(out).expanduser(), points, tuned)
    if not is_sweep(folder.path):  # A stored sweep keeps the grid that it began with.
        refuse_repeats(grid)
    run_on_writer(folder.claim)
    # A sweep of an earlier release goes on with the defaults that it began with.
    recorded = read_grid(folder.path)
    if not recorded["may_add_bias"]:
        points = update_requests(points, may_add_bias=False)
    points = update_requests(points, may_act=recorded["may_act"], sweep=object())

    mine = points[index::count]
    done = sum(folder.run(point).finished for point in mine)
    with progress_bar("runs", done, len(mine), shown=shown) as tick:
        trainer = _SweepTrainer(folder, splits, devices, tensorboard, track_certificates, tick)
        run_on_writer(folder.update_results)
        # The groups are laid out for all the runs, finished or not. A sweep that is continued then
        # compiles the same programs as before, and so rounds alike.
        for alike in _sort_into_kinds(mine):
            size = _choose_group_size(alike, together, device_count)
            # Runs that train together have small matrices, on which BLAS's threads only spin.
            with serial_blas() if size > 1 else nullcontext():
                trainer.train(alike, size)
    run_on_writer(folder.collect)
    outcomes = folder.reader.read()
    rows = folder.list_rows(outcomes)
    return Sweep(folder.path, rows, folder.read_best(), tuple(tuned), outcomes)


def _sort_into_kinds(points: Sequence[GridPoint]) -> list[list[GridPoint]]:
    """Gather the points that can share a compiled program, and give it room for the most rows.

    A group trains for as long as its longest run, so each kind is sorted by its steps. Among
    equals, runs on the same rows come together, so that those are divided and mapped once.
    """
    by_rows, kinds = defaultdict(list), defaultdict(list)
    for point in points:
        by_rows[split_key(point.request)].append(point)
    for point in sorted(chain(*by_rows.values()), key=lambda point: point.cost.steps):
        kinds[point.cost.kind or point].append(point)
    sized = []
    for alike in kinds.values():
        most = max(point.cost.rows for point in alike)
        sized.append(update_requests(alike, row_capacity=most))
    return sized


def _choose_group_size(alike: Sequence[GridPoint], most: int | None, devices: int) -> int:
    """Choose how many of these runs train at once: at most `most`, or as the memory allows."""
    if most is None:
        cost = max((point.cost for point in alike), key=lambda cost: cost.rows + cost.other_rows)
        is_small = cost.step_products <= _MAX_PRODUCTS_TOGETHER_ON_CPU
        fastest = _MAX_TOGETHER if is_small or jax.default_backend() != "cpu" else 1
        # The training rows are held once for the steps, and once more for the evaluations.
        input_bytes = 1 + cost.row_bytes * (2 * cost.rows + cost.other_rows)
        # Half is kept for what the estimate leaves out, such as XLA's scratch space.
        fitting = (device_memory() or memory_limit()) / 2 / (input_bytes + cost.step_bytes)
        each = math.floor(min(fastest, fitting, _MAX_BYTES_TOGETHER / input_bytes))
        most = devices * max(1, each)
    # Groups of equal size leave the fewest places of the program empty.
    size = math.ceil(len(alike) / math.ceil(len(alike) / most))
    return min(most, len(alike), devices * math.ceil(size / devices))


@dataclass(frozen=True)
class _SweepTrainer:
    """Sets up, trains and finishes the runs of a sweep. `tick` counts the runs that end."""

    folder: SweepFolder
    splits: SplitCache
    devices: int | None
    tensorboard: bool
    track_certificates: bool
    tick: Callable[[int], None]

    def train(self, alike: Sequence[GridPoint], size: int) -> None:
        """Train the unfinished ones of these runs, in groups of `size`.

        Their defaults may still differ in a way that needs another program, as when only some get
        `smoothing`. So each run waits for others of its signature, until they fill a group.
        """
        waiting: dict[Hashable, list[_Member]] = defaultdict(list)
        try:
            for point in alike:
                if self.folder.run(point).finished:
                    continue
                member = self._set_up(point)
                if member is None:
                    self.tick(1)
                    continue
                signature = member.job.signature
                waiting[signature].append(member)
                if len(waiting[signature]) == size:
                    self._train_group(waiting.pop(signature), size)
            for signature in list(waiting):
                self._train_group(waiting.pop(signature), size)
        finally:
            for member in chain(*waiting.values()):
                member.lock.close()

    def _set_up(self, point: GridPoint) -> _Member | None:
        """Make a run ready and lock its folder. None means that it failed, or is another's."""
        run_folder = self.folder.run(point)
        with _record_failure(self.folder, [point]), ExitStack() as lock:
            spec, job = set_up(point.request, run_folder, self.splits)
            if state := claim(lock, run_folder, point.request, spec, job, resume=True):
                run_on_writer(partial(self.folder.forget_failure, point))
                job = add_callbacks(job, run_folder, self.tensorboard, in_sweep=True)
                if not (self.track_certificates or _uses_certificates(job)):
                    job = replace(job, hooks=replace(job.hooks, track_certificates=False))
                return _Member(point, spec, job, state, lock.pop_all())
        return None

    def _train_group(self, members: Sequence[_Member], size: int) -> None:
        """Train and finish runs of one signature, in a program that has room for `size` of them."""
        folder = self.folder
        with ExitStack() as locks, _record_failure(folder, [member.point for member in members]):
            for member in members:
                locks.push(member.lock)
            jobs = [member.job for member in members]
            starts = [member.state for member in members]
            ends = fit(jobs, starts, make_schedule(jobs, self.devices, size))
            for member, state in zip(members, ends, strict=True):
                if state.diverged and is_writer():
                    folder.note_divergence(member.point)
                with _record_failure(folder, [member.point]):
                    run = finish(member.spec, member.job, state, folder.run(member.point))
                    folder.reader.remember(member.point.number, run.summary)
        run_on_writer(folder.update_results)
        self.tick(len(members))


def _uses_certificates(job: Job) -> bool:
    """Tell whether a run trains for a bound, or has a user's code that may read a certificate."""
    settings = job.settings
    has_hooks = bool(settings.callbacks or settings.metrics or settings.certificates)
    return has_hooks or job.learner.objective.pays_for_norm


@contextmanager
def _record_failure(folder: SweepFolder, points: Sequence[GridPoint]) -> Iterator[None]:
    """Note an error as the failure of these points, unless no other run could go on either."""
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
