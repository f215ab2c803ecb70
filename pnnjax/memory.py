"""How much memory this process may use, so that work beyond it is refused before it starts."""

import ctypes
import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from pnnjax.errors import PnnjaxError

_GROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_limit() -> float:
    """The least of the machine's, the container's and the process's own limits, in bytes."""
    limits: list[float] = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _GROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    with suppress(ImportError):
        import resource

        limits += [
            resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
        ]
    return min(limit for limit in limits if limit > 0)


def require_memory(needed: float, purpose: str, remedy: str) -> None:
    """Refuse one piece of work that would take over half of the limit."""
    if needed > (limit := memory_limit()) / 2:
        raise PnnjaxError(
            f"{purpose} needs about {needed / 2**30:,.1f} GiB, which is over half of the "
            f"{limit / 2**30:,.1f} GiB of memory here; {remedy}"
        )


def release_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, out of reach of large arrays."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
