"""What every stored file shares: a format version, its writers' versions, and safe writing."""

import csv
import errno
import io
import itertools
import json
import platform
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


@cache
def libraries() -> dict[str, str]:
    """Return the versions that decide a run's numbers."""
    names = ("pnnjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")
    return {"python": platform.python_version()} | {name: version(name) for name in names}


def stamp() -> dict[str, Any]:
    """Return the keys that open every stored record."""
    return {"format_version": FORMAT_VERSION, "libraries": libraries()}


class NewerFormatError(PnnjaxError):
    """A file that is not damaged, and that nothing else may stand in for."""


def check_version(found: object, source: object) -> None:
    """Refuse a format that this release does not know."""
    if found not in range(1, FORMAT_VERSION + 1):
        raise NewerFormatError(
            f"{source} has format version {found}, and this pnnjax reads 1 to "
            f"{FORMAT_VERSION}; upgrade pnnjax"
        )


def write_text(path: Path, text: str, guard: Guard | None = None) -> None:
    """Write UTF-8 text, all of it or none."""
    with write_atomically(path, guard) as file:
        # A file name that is not UTF-8 has lone surrogates, whose escapes JSON reads back.
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    """Write strict JSON, all of it or none."""
    write_text(path, json.dumps(record, indent=1, allow_nan=False, ensure_ascii=False) + "\n")


def csv_text(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """Format a CSV table in which text stays text, and None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in (header, *rows):
        writer.writerow([v if isinstance(v, float | None) else escape_formula(v) for v in row])
    return text.getvalue()


def write_arrays(path: Path, arrays: Mapping[str, Any], guard: Guard | None = None) -> None:
    """Write a stamped NPZ file that needs no unpickling."""
    stamped: dict[str, Any] = {**stamp(), "libraries": json.dumps(libraries()), **arrays}
    with write_atomically(path, guard) as file:
        write_archive(file, stamped)


def numbered(matrices: Sequence[Any]) -> dict[str, Any]:
    """Give the matrices their stored names, W1 … Wd."""
    return {f"W{j}": np.asarray(w) for j, w in enumerate(matrices, start=1)}


def read_json(path: Path) -> dict[str, Any]:
    """Read a stamped record."""
    with reading(path):
        record: dict[str, Any] = json.loads(path.read_bytes())
        check_version(record["format_version"], path)
    return record


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a missing or damaged file makes a library raise into one line."""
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


def params_of(arrays: Mapping[str, Any], pattern: str, first: int, prefix: str = "") -> Params:
    """Gather parameters from flat arrays, with matrix j under `pattern.format(first + j)`."""

    def group(name: str) -> dict[str, Any]:
        lead = f"{prefix}{name}."
        return {key.removeprefix(lead): a for key, a in arrays.items() if key.startswith(lead)}

    names = (prefix + pattern.format(j) for j in itertools.count(first))
    weights = tuple(arrays[name] for name in itertools.takewhile(arrays.__contains__, names))
    return {"weights": weights, "scalars": group("scalars"), "extras": group("extras")}
