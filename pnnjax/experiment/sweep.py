"""`pnnjax.sweep`: train every point of a grid, and return a `Sweep` to look at the results.

Each point is set up and finished as in `pnnjax.train`. Points whose compiled epochs have the same
shapes train together under `vmap`. A run that fails is noted, and the others go on.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import jax

from pnnjax.bounds import checks
from pnnjax.errors import PnnjaxError, warn
from pnnjax.experiment.grid import (
    GridPoint,
    SplitCache,
    SweepFolder,
    grid_points,
    refuse_repeats,
    without_default_bias,
)
from pnnjax.experiment.launch import add_callbacks, claim, finish, make_schedule, set_up
from pnnjax.experiment.request import Arrays
from pnnjax.report.frames import build_frame, rank_correlations, shorten_paths
from pnnjax.report.seed_table import SeedTable, write_table
from pnnjax.report.tensorboard import require_tensorboard
from pnnjax.report.terminal import announce_progress, progress_bar
from pnnjax.store.config import Config
from pnnjax.store.formats import FolderBusyError
from pnnjax.store.loading import is_sweep, open_run, read_grid, read_outcomes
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
from pnnjax.utils.files import remove_titles, save_figure
from pnnjax.utils.memory import memory_limit, out_of_memory_text, xla_memory_errors

_MAX_TOGETHER = 16
_MAX_BYTES_TOGETHER = 2**29
# On a CPU, vmap wins only while a step is too small to fill the cores (docs/benchmarks.md).
_MAX_PRODUCTS_TOGETHER_ON_CPU = 2_000_000


@dataclass(frozen=True)
class Sweep:
    """What `pnnjax.sweep` returns.

    Attributes:
        folder: Where the sweep is stored.
        rows: One record for each run, as in results.csv.
        best: The run with the smallest certificate. Every run's δ is divided by the number of runs,
            so it still holds. This is None while runs are pending, or if none has a certificate.
    """

    folder: Path
    rows: list[dict[str, Any]]
    best: dict[str, Any] | None

    def frame(self, history: bool = False) -> Any:
        """Return the results as a tidy pandas frame.

        Args:
            history: Give a row to each evaluation, and not only to each run's last.

        Returns:
            The columns `run`, each varied setting, `status`, `epoch`, and one for each figure.
            A run that has not finished has one row, with no figures.
        """
        return self._frame(self._labels, history)

    def _frame(self, labels: Sequence[dict[str, Any]], history: bool) -> Any:
        """Build the frame, with `labels` as the first columns of each run."""
        records = [
            open_run(self.folder / row["run"]).history if row["status"] == "done" else []
            for row in self.rows
        ]
        return build_frame(labels, records if history else [own[-1:] for own in records])

    def correlations(self, gap: str = "error_gap") -> Any:
        """Kendall's rank correlation of each measure and bound with the measured gap.

        Args:
            gap: The column of `frame` to rank by; by default test error minus training error.

        Returns:
            A pandas frame with a row for each measure. The column `overall` is over all runs. That
            of a varied setting is the mean over the groups of runs that differ in it alone.
        """
        return rank_correlations(self.frame(), self._varied, gap)

    def plot(
        self,
        x: str | None = None,
        y: str | Sequence[str] | None = None,
        path: PathLike | None = None,
        *,
        titles: bool = True,
    ) -> Any:
        """Plot the results against a setting, as means over seeds in a band of their range.

        Args:
            x: A varied setting, "epoch", or another column of `frame`. By default the varied
                setting with the most values. The other settings label the curves.
            y: One or more columns of `frame`. By default the gap and the errors under their bounds.
                A column of logarithms is drawn as its values, on a logarithmic axis.
            path: A file to save the plot as, which ends in .pdf, .svg or .png.
            titles: Put a title over each plot.

        Returns:
            A Matplotlib figure.
        """
        from pnnjax.report.sweep_plots import choose_axis, draw_comparison

        x = x or choose_axis(self.frame(), self._varied)
        frame = self._frame(shorten_paths(self._labels), history=x == "epoch")
        figure = draw_comparison(frame, self._varied, x, y)
        if not titles:
            remove_titles(figure)
        if path is not None:
            save_figure(figure, path)
        return figure

    def table(
        self, columns: str | Sequence[str] | None = None, path: PathLike | None = None
    ) -> Any:
        """Give the mean and the standard deviation over seeds, for each other setting.

        Args:
            columns: One or more columns of `frame`; by default the errors and the certificate.
            path: A file to write it to, which ends in .tex, .md or .csv.

        Returns:
            A pandas frame of the varied settings, `seeds`, NAME_mean and NAME_std for each column,
            and `notes`, which counts the runs that diverged, failed or learned nothing.
        """
        import pandas

        table = SeedTable.from_outcomes(read_outcomes(self.folder), columns)
        if path is not None:
            write_table(table, Path(path).expanduser())
        header, rows = table.as_numbers()
        return pandas.DataFrame(rows, columns=header)

    @property
    def _labels(self) -> list[dict[str, Any]]:
        """Each run's name, varied settings and status."""
        return [{key: row[key] for key in ("run", *self._varied, "status")} for row in self.rows]

    @property
    def _varied(self) -> list[str]:
        """The names of the varied settings, which stand between "run" and "status" in a row."""
        return list(takewhile(lambda key: key != "status", self.rows[0]))[1:]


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
    base = dict(settings) if isinstance(settings, Mapping) else Config.read_stated(settings)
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
    run_on_writer(folder.claim)
    if not read_grid(folder.path)["may_add_bias"]:
        points = without_default_bias(points)
    mine = points[index::count]
    due = [point for point in mine if not folder.run(point).finished]
    with progress_bar("runs", len(mine) - len(due), len(mine), shown=shown) as tick:
        for group in _groups(due, together, device_count):
            _train_group(group, folder, splits, devices, tensorboard)
            for _ in group:
                tick()
    run_on_writer(folder.collect)
    return Sweep(folder.path, *folder.read())


def _groups(
    points: Sequence[GridPoint], most: int | None, devices: int
) -> Iterator[list[GridPoint]]:
    """Group the points that can train together, with at most `most` in a group if it is given."""
    alike = defaultdict(list)
    for point in points:
        alike[point.kind].append(point)
    for group in alike.values():
        size = most or _fastest_size(group[0], devices)
        for start in range(0, len(group), size):
            yield group[start : start + size]


def _fastest_size(point: GridPoint, devices: int) -> int:
    """Choose how many runs like this one to train at once, within the devices' memory."""
    is_small = point.step_products <= _MAX_PRODUCTS_TOGETHER_ON_CPU
    on_cpu = jax.default_backend() == "cpu"
    each = _MAX_TOGETHER if is_small or not on_cpu else 1
    # Half is kept for what the estimate leaves out, such as XLA's scratch space.
    room = (device_memory() or memory_limit()) / 2
    fitting = room / (point.input_bytes + point.step_bytes)
    return devices * max(1, math.floor(min(each, fitting, _MAX_BYTES_TOGETHER / point.input_bytes)))


def _train_group(
    group: Sequence[GridPoint],
    folder: SweepFolder,
    splits: SplitCache,
    devices: int | None,
    tensorboard: bool,
) -> None:
    """Set up, train and finish the runs of one group, while holding their folders' locks."""
    with ExitStack() as stack:
        # Defaults, and the checkpoints of an interrupted sweep, may differ within a group.
        ready: dict[Hashable, list[_Member]] = defaultdict(list)
        for point in group:
            with _record_failure(folder, [point]):
                spec, job = set_up(point.request, folder.run(point), splits)
                if state := claim(stack, folder.run(point), point.request, spec, job, resume=True):
                    run_on_writer(partial(folder.forget_failure, point))
                    job = add_callbacks(job, folder.run(point), tensorboard)
                    ready[job.signature].append(_Member(point, spec, job, state))
        for members in ready.values():
            with _record_failure(folder, [member.point for member in members]):
                jobs = [member.job for member in members]
                starts = [member.state for member in members]
                ends = fit(jobs, starts, make_schedule(jobs, devices))
                for member, state in zip(members, ends, strict=True):
                    if state.diverged and is_writer():
                        folder.note_divergence(member.point)
                    with _record_failure(folder, [member.point]):
                        finish(member.spec, member.job, state, folder.run(member.point))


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
