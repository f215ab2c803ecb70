"""A grid of runs, stored side by side."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from pnnjax.api.jobs import Job, open_job, train_together
from pnnjax.errors import PnnjaxError
from pnnjax.report.tensorboard import require_tensorboard
from pnnjax.report.terminal import progress_bar
from pnnjax.runs.config import read_toml
from pnnjax.runs.grid import Member, SplitCache, grid_members
from pnnjax.runs.run import PathLike
from pnnjax.runs.sweep_folder import Sweep, SweepFolder
from pnnjax.training.distributed import by_the_writer, is_writer
from pnnjax.training.sharding import usable_devices

_MOST_TOGETHER = 16
_MOST_BYTES_TOGETHER = 2**29
# On one CPU device, vmap wins only while a step is too small to fill the cores.
_WIDEST_TOGETHER_ON_CPU = 32


def sweep(
    settings: Mapping[str, Any] | PathLike,
    out: PathLike,
    *,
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
            list of values for each field to vary.
        out: The sweep's folder, which gets results.csv and a folder for each run.
        index: For a job array: train the runs whose number is `index` modulo `count`.
        count: The size of the job array.
        together: The most runs to train at once under `vmap`; by default as is fastest.
        progress: Show a progress bar.
        devices: How many devices to use; by default all.
        tensorboard: Also write TensorBoard events into each run's folder.
    """
    if not 0 <= index < count or (together is not None and together < 1):
        raise PnnjaxError(
            f"index {index}, count {count} and together {together} do not fit; "
            "use 0 <= index < count and together >= 1"
        )
    given, decided = (settings, []) if isinstance(settings, Mapping) else read_toml(Path(settings))
    base = {key: value for key, value in given.items() if key not in decided}
    members = grid_members(base, base.pop("grid", {}))
    device_count = len(usable_devices(devices))
    if tensorboard:
        require_tensorboard()
    folder = SweepFolder(Path(out).expanduser(), members)
    by_the_writer(folder.claim)
    mine = members[index::count]
    due = [member for member in mine if not folder.run(member).finished]
    trainer = _Trainer(folder, SplitCache(), devices, tensorboard)
    shown = progress and is_writer()
    with progress_bar("runs", len(mine) - len(due), len(mine), shown=shown) as tick:
        for group in _groups(due, together, device_count):
            trainer.train(group, tick)
    by_the_writer(folder.collect)
    return folder.read()


def _groups(members: Sequence[Member], most: int | None, devices: int) -> Iterator[list[Member]]:
    alike = defaultdict(list)
    for member in members:
        alike[member.signature].append(member)
    for group in alike.values():
        size = most or _fastest_size(group[0], devices)
        for start in range(0, len(group), size):
            yield group[start : start + size]


def _fastest_size(member: Member, devices: int) -> int:
    narrow = max(member.config.widths, default=0) <= _WIDEST_TOGETHER_ON_CPU
    on_cpu = jax.default_backend() == "cpu"
    each = _MOST_TOGETHER if narrow or not on_cpu else 1
    return devices * max(1, min(each, math.floor(_MOST_BYTES_TOGETHER / member.input_bytes)))


@dataclass(frozen=True)
class _Trainer:
    folder: SweepFolder
    splits: SplitCache
    devices: int | None
    tensorboard: bool

    def train(self, group: Sequence[Member], tick: Callable[[], None]) -> None:
        with ExitStack() as stack:
            # After an interruption, members may stand at different checkpoints.
            by_epoch: dict[int, dict[Member, Job]] = defaultdict(dict)
            for member in group:
                with self._noting_failure([member]):
                    if job := self._open(stack, member):
                        by_epoch[job.session.epoch][member] = job
            for jobs in by_epoch.values():
                with self._noting_failure(list(jobs)):
                    train_together(list(jobs.values()), self.devices)
                    for member, job in jobs.items():
                        with self._noting_failure([member]):
                            job.finish()
        for _ in group:
            tick()

    def _open(self, stack: ExitStack, member: Member) -> Job | None:
        split, path = self.splits(member.config), self.folder.run(member).path
        arguments = (stack, member.config, member.plan, split, path)
        return open_job(*arguments, resume=True, tensorboard=self.tensorboard)

    @contextmanager
    def _noting_failure(self, members: Sequence[Member]) -> Iterator[None]:
        """Let the sweep go on, unless the disk or another process has failed."""
        try:
            yield
        except Exception as error:
            expected = isinstance(error, PnnjaxError)
            if isinstance(error, OSError) or (jax.process_count() > 1 and not expected):
                raise
            cause = str(error) if expected else f"{type(error).__name__}: {error}"
            for member in members if is_writer() else ():
                self.folder.note_failure(member, " ".join(cause.split()))
