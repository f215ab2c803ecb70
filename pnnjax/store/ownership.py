"""Tell the files that pnnjax wrote from the user's, which it never replaces or deletes."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from pnnjax.errors import PnnjaxError

REPORT_OPENING = '<!doctype html><html lang="en"><head><meta charset="utf-8"><!-- pnnjax report -->'
BEFORE_SETUP = ("config.toml", "rows.npz", "init.npz", "learned.npz", "start.npz")
RUN_FILES = (
    *BEFORE_SETUP,
    *("setup.json", "metrics.jsonl", "metrics.damaged.jsonl", "checkpoints"),
    *("weights.npz", "report.html", "summary.json"),
)
_SWEEP_FILES = ("grid.json", "results.csv", "sweep.json")


def array_names(path: Path) -> set[str]:
    """List the arrays of an NPZ file that pnnjax stamped, and none for any other file."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return set()
    with zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
    return names if {"format_version", "libraries"} <= names else set()


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(REPORT_OPENING)) == REPORT_OPENING.encode()


def require_report(path: Path) -> None:
    if not is_report(path):
        raise PnnjaxError(f"{path} exists and is not a pnnjax report; choose another name")


def require_export(path: Path) -> None:
    if not array_names(path) & {"predictor", "delta_divisor"}:
        raise PnnjaxError(f"{path} exists and is not a pnnjax export; choose another name")


def refuse_to_overwrite(path: Path) -> None:
    raise PnnjaxError(f"{path} exists; choose another name, or pass --overwrite")


def refuse_names_in_use(path: Path) -> None:
    """Refuse to write under a name that a run or a sweep in the same folder has, or will have."""
    for marker, names in (("setup.json", RUN_FILES), ("grid.json", _SWEEP_FILES)):
        # The file systems of macOS and Windows ignore case.
        if path.name.casefold() in names and path.with_name(marker).exists():
            raise PnnjaxError(f"{path} is one of the files of {path.parent}; choose another name")


LOCK = ".lock"


class FolderBusyError(PnnjaxError):
    """Another process holds the folder's lock, which is no failure of the run in it."""


@contextmanager
def locked(folder: Path, seconds: float = 0) -> Iterator[None]:
    """Be the only writer. The system frees the lock if this process dies, where it has flock."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, timeout=seconds)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FolderBusyError(
            f"another process is writing {folder}; wait for it, or choose another folder. If none "
            f"is running, this file system has kept a dead one's lock: remove {folder / LOCK}"
        ) from None
    try:
        yield
    finally:
        lock.release()
