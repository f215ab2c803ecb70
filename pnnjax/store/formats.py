"""What all stored files share: a version stamp, safe reading and writing, and a lock.

Files are written atomically, and a damaged one gives a one-line error. pnnjax never replaces a file
that it did not write, so this module also tells its own files from a user's.
"""

import csv
import errno
import io
import itertools
import json
import platform
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.data.streamed import write_archive
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Params
from pnnjax.utils.files import Guard, write_atomically
from pnnjax.utils.messages import escape_formula

FORMAT_VERSION = 4
_NO_FAULT_OF_THE_FILE = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EACCES)

REPORT_OPENING = '<!doctype html><html lang="en"><head><meta charset="utf-8"><!-- pnnjax report -->'
BEFORE_SETUP = ("config.toml", "rows.npz", "init.npz", "learned.npz", "start.npz")
RUN_FILES = (
    *BEFORE_SETUP,
    *("setup.json", "metrics.jsonl", "metrics.damaged.jsonl", "checkpoints"),
    *("weights.npz", "report.html", "summary.json"),
)
_SWEEP_FILES = ("grid.json", "results.csv", "sweep.json")

LOCK = ".lock"


@cache
def libraries() -> dict[str, str]:
    """Return the versions of Python and of the libraries that a run's numbers depend on."""
    names = ("pnnjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")
    return {"python": platform.python_version()} | {name: version(name) for name in names}


def stamp() -> dict[str, Any]:
    """Return the keys that begin every stored file: the format and the libraries' versions."""
    return {"format_version": FORMAT_VERSION, "libraries": libraries()}


class NewerFormatError(PnnjaxError):
    """Raised for a file from a later release. It is not damaged, so no spare copy replaces it."""


def check_version(found: object, source: object) -> None:
    """Refuse a format that this release does not know."""
    if found not in range(1, FORMAT_VERSION + 1):
        raise NewerFormatError(
            f"{source} has format version {found}, and this pnnjax reads 1 to "
            f"{FORMAT_VERSION}; upgrade pnnjax"
        )


def write_text(path: Path, text: str, guard: Guard | None = None) -> None:
    """Write UTF-8 text atomically. If the file exists, `guard` may refuse to replace it."""
    with write_atomically(path, guard) as file:
        # A file name that is not UTF-8 has lone surrogates, whose escapes JSON reads back.
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    """Write a mapping atomically as strict JSON, which has no NaN or infinity."""
    write_text(path, json.dumps(record, indent=1, allow_nan=False, ensure_ascii=False) + "\n")


def csv_text(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """Format a CSV table. None is an empty cell, and no text can run as a spreadsheet formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in (header, *rows):
        writer.writerow([v if isinstance(v, float | None) else escape_formula(v) for v in row])
    return text.getvalue()


def write_arrays(path: Path, arrays: Mapping[str, Any], guard: Guard | None = None) -> None:
    """Write arrays atomically as an NPZ file with a version stamp."""
    stamped: dict[str, Any] = {**stamp(), "libraries": json.dumps(libraries()), **arrays}
    with write_atomically(path, guard) as file:
        write_archive(file, stamped)


def name_matrices(matrices: Sequence[Any]) -> dict[str, Any]:
    """Map the names W1 … Wd, under which matrices are stored, to these matrices."""
    return {f"W{j}": np.asarray(w) for j, w in enumerate(matrices, start=1)}


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON file that has a version stamp, and refuse it if it is too new."""
    with reading(path):
        record: dict[str, Any] = json.loads(path.read_bytes())
        check_version(record["format_version"], path)
    return record


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Convert any error from reading a missing or damaged file into a one-line `PnnjaxError`."""
    try:
        yield
    except (PnnjaxError, MemoryError):
        raise
    except FileNotFoundError:
        raise PnnjaxError(f"{path} does not exist; check the path") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _NO_FAULT_OF_THE_FILE:
            raise
        cause = " ".join(str(error).split())[:120]
        raise PnnjaxError(
            f"{path} is damaged or of another kind ({type(error).__name__}: {cause}); "
            "restore it from a copy, or write it again"
        ) from error


def gather_params(arrays: Mapping[str, Any], prefix: str = "") -> Params:
    """Collect a network's parameters from a flat mapping of arrays.

    An NPZ file names its matrices W1 … Wd. A checkpoint holds several sets of parameters, each
    under a `prefix` such as "best.", and names their matrices as in "best.weights.0".
    """

    def group(name: str) -> dict[str, Any]:
        lead = f"{prefix}{name}."
        return {key.removeprefix(lead): a for key, a in arrays.items() if key.startswith(lead)}

    names = (f"{prefix}weights.{j}" if prefix else f"W{j + 1}" for j in itertools.count())
    weights = tuple(arrays[name] for name in itertools.takewhile(arrays.__contains__, names))
    return {"weights": weights, "scalars": group("scalars"), "extras": group("extras")}


def array_names(path: Path) -> set[str]:
    """Return the names in an NPZ file that pnnjax wrote, or an empty set for any other file."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return set()
    with zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
    return names if {"format_version", "libraries"} <= names else set()


def is_report(path: Path) -> bool:
    """Tell whether pnnjax wrote this file as an HTML report."""
    with path.open("rb") as file:
        return file.read(len(REPORT_OPENING)) == REPORT_OPENING.encode()


def require_report(path: Path) -> None:
    """Refuse to replace a file unless it is a report of pnnjax's. This is a guard for writing."""
    if not is_report(path):
        raise PnnjaxError(f"{path} exists and is not a pnnjax report; choose another name")


def require_export(path: Path) -> None:
    """Refuse to replace a file unless it is an export of pnnjax's. This is a guard for writing."""
    if not array_names(path) & {"predictor", "delta_divisor"}:
        raise PnnjaxError(f"{path} exists and is not a pnnjax export; choose another name")


def refuse_to_overwrite(path: Path) -> None:
    """Refuse to replace any file. This is a guard for writing."""
    raise PnnjaxError(f"{path} exists; choose another name, or pass --overwrite")


def refuse_names_in_use(path: Path) -> None:
    """Refuse a path that a run or a sweep in the same folder uses, or will use."""
    for marker, names in (("setup.json", RUN_FILES), ("grid.json", _SWEEP_FILES)):
        # The file systems of macOS and Windows ignore case.
        if path.name.casefold() in names and path.with_name(marker).exists():
            raise PnnjaxError(f"{path} is one of the files of {path.parent}; choose another name")


class FolderBusyError(PnnjaxError):
    """Raised if another process holds a folder's lock. The run in it has not failed."""


@contextmanager
def locked(folder: Path, seconds: float = 0) -> Iterator[None]:
    """Hold a folder's lock, after waiting up to `seconds` for it.

    Where the file system supports flock, the lock is released even if this process is killed.
    """
    import filelock  # It is slow to import, and only writers need it.

    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / LOCK).acquire(timeout=seconds)
    except filelock.Timeout:
        raise FolderBusyError(
            f"another process is writing {folder}; wait for it, or choose another folder. If none "
            f"is running, this file system has kept a dead one's lock: remove {folder / LOCK}"
        ) from None
    with held:
        yield
