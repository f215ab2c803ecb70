"""Find the memory limit, refuse work that would exceed it, and explain running out of memory."""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from pnnjax.errors import PnnjaxError, one_line

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def memory_limit() -> float:
    """Return the least of the machine's, the container's and the process's limits, in bytes."""
    limits: list[float] = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _group_limit_files():
        with suppress(OSError, ValueError):  # It may be absent, or say "max".
            limits.append(int(path.read_text()))
    with suppress(ImportError):
        import resource

        limits += [
            resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
        ]
    return min(limit for limit in limits if limit > 0)


def _group_limit_files() -> Iterator[Path]:
    """List the limit files of this process's cgroup and its parents, where Slurm sets a job's."""
    if not _MEMBERSHIP.exists():
        return
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # Version 2 has one tree for all of them.
                yield _GROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield _GROUPS / "memory" / folder / "memory.limit_in_bytes"


def require_memory(needed: float, purpose: str, remedy: str) -> None:
    """Refuse work that needs more than half of the memory limit.

    Args:
        needed: The estimated size in bytes.
        purpose: What needs the memory, to begin the error message.
        remedy: What the user can do about it, to end the message.
    """
    if needed > (limit := memory_limit()) / 2:
        raise PnnjaxError(
            f"{purpose} needs about {needed / 2**30:,.1f} GiB, which is over half of the "
            f"{limit / 2**30:,.1f} GiB of memory here; {remedy}"
        )


@contextmanager
def xla_memory_errors() -> Iterator[None]:
    """Convert XLA's out-of-memory errors, which only their text identifies, to `MemoryError`."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if isinstance(error, PnnjaxError) or "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise MemoryError(one_line(error)) from error


def out_of_memory_text(error: Exception) -> str:
    """Describe a `MemoryError` in one line, with the innermost `explain_memory_errors` note."""
    usual = "; free some, or use fewer rows or a smaller network"
    return f"out of memory ({one_line(error)}){getattr(error, '__notes__', [usual])[0]}"


@contextmanager
def explain_memory_errors(doing: str, remedy: str) -> Iterator[None]:
    """Add a note to any `MemoryError`, saying what was being done and what would need less."""
    try:
        with xla_memory_errors():
            yield
    except MemoryError as error:
        error.add_note(f" while {doing}; {remedy}")
        raise


def release_freed_memory() -> None:
    """Return freed memory to the system, where the C library is glibc.

    glibc otherwise keeps what a thread has freed for that thread, where large arrays cannot use it.
    """
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
