"""A run's files. docs/formats.md describes each."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from pnnjax.data import is_named_dataset
from pnnjax.errors import PnnjaxError
from pnnjax.runs import formats
from pnnjax.runs.config import Config
from pnnjax.runs.setup import Setup, read_split
from pnnjax.training.problem import Problem
from pnnjax.training.tracker import Record

LOCK = ".lock"
# Data may move between a run and its resumption: the fingerprint is what identifies it.
_LOCATIONS = ("data", "data_dir", "test_data")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer of the folder. The system frees the lock if this process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise PnnjaxError(
            f"another process is writing {folder}; wait for it, or choose another folder"
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_vacant(folder: Path) -> bool:
    """Whether nothing would be lost by writing here."""
    if folder.exists() and not folder.is_dir():
        return False
    return all(p.name == LOCK or p.suffix == formats.PARTIAL for p in folder.glob("*"))


def fresh_folder(parent: Path, stem: str) -> Path:
    """Create and return the first of stem, stem-2, stem-3 … that does not exist."""
    number = 1
    while True:
        path = parent / (stem if number == 1 else f"{stem}-{number}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            number += 1
        else:
            return path


@dataclass(frozen=True)
class RunFolder:
    """Reads and writes one run."""

    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def started(self) -> bool:
        return (self.path / "config.toml").is_file()

    @property
    def finished(self) -> bool:
        """The summary is written last."""
        return (self.path / "summary.json").is_file()

    def check_usable(self, resume: bool) -> None:
        """Refuse a folder in which training would overwrite something."""
        if self.started and not resume:
            raise PnnjaxError(
                f"{self.path} already holds a run; continue it with --resume, "
                "or choose another --out"
            )
        if not (self.started or is_vacant(self.path)):
            raise PnnjaxError(f"{self.path} is not an empty folder or a run; choose another --out")

    def check_same(self, config: Config, setup: Setup) -> None:
        """Refuse to resume under other settings or on other data."""
        stored = self.config()
        changes = [
            f"{name} was {old!r} and is now {new!r}"
            for name in (field.name for field in fields(config))
            if (old := getattr(stored, name)) != (new := getattr(config, name))
            and name not in _LOCATIONS
        ]
        set_up = (self.path / "setup.json").exists()
        if set_up and self.setup().fingerprint != setup.fingerprint:
            changes.insert(0, f"the rows of data {config.data} are not those of {stored.data} then")
        if changes:
            fixed = " (the schedule depends on the epochs)" * (stored.epochs != config.epochs)
            raise PnnjaxError(
                f"cannot resume {self.path}: {', '.join(changes)}{fixed}; "
                "restore the old settings and data, or start a new run in another --out"
            )

    def begin(self, toml: str, data: str, setup: Setup, problem: Problem) -> None:
        """Write what precedes training, and clear away what an interrupted writer left."""
        for partial in self.path.glob(f".*{formats.PARTIAL}"):
            partial.unlink()
        for partial in self.checkpoints.glob("*orbax-checkpoint-tmp*"):
            shutil.rmtree(partial)
        if (self.path / "setup.json").exists():
            return
        formats.write_text(self.path / "config.toml", toml)
        if not is_named_dataset(data):
            # A user's file may change or go; a named dataset can be read again.
            names = ("x", "y", "reserved", "x_test", "y_test")
            formats.write_arrays(self.path / "rows.npz", {n: getattr(problem, n) for n in names})
        formats.write_json(self.path / "setup.json", formats.stamp() | setup.to_dict())

    def finish(self, matrices: Sequence[Any], summary: Record, report: str) -> None:
        """Write the results."""
        formats.write_arrays(self.path / "weights.npz", formats.numbered(matrices))
        formats.write_text(self.path / "report.html", report)
        formats.write_json(self.path / "summary.json", summary)

    def config(self) -> Config:
        if not self.started:
            raise PnnjaxError(f"{self.path} is not a run; give a folder that `pnnjax train` wrote")
        return Config.from_toml(self.path / "config.toml")

    def setup(self) -> Setup:
        with formats.reading(self.path / "setup.json"):
            return Setup.from_dict(formats.read_json(self.path / "setup.json"))

    def problem(self, config: Config, setup: Setup) -> Problem:
        """The run's rows, stored or read again."""
        if (self.path / "rows.npz").exists():
            return setup.problem_of(**self.read_arrays("rows.npz"))
        split = read_split(config)
        if split.fingerprint() != setup.fingerprint:
            raise PnnjaxError(
                f"the rows of {config.data} are no longer those that {self.path} was trained on; "
                "restore the files, or correct data_dir in its config.toml"
            )
        return setup.problem(split)

    def history(self) -> list[Record]:
        """The metrics, without a last line that was cut off."""
        path = self.path / "metrics.jsonl"
        with formats.reading(path):
            lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
            return [json.loads(line) for line in lines]

    def rewind(self, history: Sequence[Record]) -> None:
        """Make these records the whole of the metrics."""
        formats.write_text(self.path / "metrics.jsonl", "".join(map(_line, history)))

    def append(self, record: Record) -> None:
        with (self.path / "metrics.jsonl").open("ab") as file:
            file.write(_line(record).encode())
            file.flush()
            os.fsync(file.fileno())

    def read_arrays(self, name: str) -> dict[str, Any]:
        path = self.path / name
        with formats.reading(path), np.load(path, allow_pickle=False) as stored:
            formats.check_version(stored["format_version"].item(), path)
            return {key: stored[key] for key in stored if key not in formats.stamp()}


def _line(record: Record) -> str:
    return json.dumps(record, allow_nan=False) + "\n"
