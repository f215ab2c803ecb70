"""Settings for a process that is the command's own. A program that calls `main` keeps its own."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from pnnjax.cli.compilation_cache import compilation_cache

# Imports make millions of objects that never die, and Python would search them again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_is_own = False


@contextmanager
def own_process() -> Iterator[None]:
    global _is_own
    _is_own = True
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.freeze()  # Nor need they be searched at the exit.


@contextmanager
def compiling() -> Iterator[None]:
    """Around a command that trains."""
    with compilation_cache() if _is_own else nullcontext():
        yield
