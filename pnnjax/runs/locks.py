"""One writer to a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from pnnjax.errors import PnnjaxError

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
