"""Files that appear whole or not at all, and never in place of one that pnnjax did not write."""

import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedRandom
from pathlib import Path

PARTIAL = ".partial"
_PARTIAL_NAME = re.compile(r"\.(?P<target>.+)\.[0-9a-f]+\.partial")
_UNFINISHED: set[Path] = set()

Guard = Callable[[Path], None]
"""Raises unless the file that exists at this path may be replaced."""


@contextmanager
def replacing(path: Path, guard: Guard | None = None) -> Iterator[BufferedRandom]:
    """A file that takes the place of `path` only once it is whole and on disk.

    Without a guard, the caller must hold the folder's lock and know what is in it.
    """
    if guard is not None and os.path.lexists(path):
        guard(path)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(8)}{PARTIAL}")
    _UNFINISHED.add(partial)
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if guard is not None:
            _take_name(path, guard)
        partial.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
        _UNFINISHED.discard(partial)


def _take_name(path: Path, guard: Guard) -> None:
    """Of several processes, only one can create the file. The others find it there."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        guard(path)


def unfinished_target(path: Path) -> str | None:
    """The name of the file that `replacing` was writing here, if this is what it left."""
    found = _PARTIAL_NAME.fullmatch(path.name)
    return found and found["target"]


def remove_unfinished() -> None:
    """Delete the half-written files, for a process that is about to end without unwinding."""
    for partial in list(_UNFINISHED):
        partial.unlink(missing_ok=True)
