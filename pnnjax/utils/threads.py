"""Use the other cores for work in NumPy, which lets go of Python's lock."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

# Each thread holds a block of rows and its temporaries.
_MOST_THREADS = 8
_taken, _limiting = threading.Lock(), threading.Lock()


def prefetched(make: Callable[[T], U], items: Iterable[T], threads: int = 1) -> Iterator[U]:
    """Map `make` over the items, making the next results in threads ahead of the caller."""
    pending: deque[Future[U]] = deque()
    with ThreadPoolExecutor(threads) as workers:
        for item in items:
            pending.append(workers.submit(copy_context().run, make, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def all_cores() -> Iterator[int]:
    """Limit BLAS to one thread, and yield how many threads to use instead: 1 if nested."""
    if not _taken.acquire(blocking=False):
        yield 1
        return
    try:
        with serial_blas():
            yield min(usable_cores(), _MOST_THREADS)
    finally:
        _taken.release()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread while the cores are busy, as its threads spin when they wait.

    The limit is the whole process's. So only the first thread to come sets it and takes it back:
    a second would note down the first one's limit as the value to restore.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _limiting.release()


@cache
def _blas() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
