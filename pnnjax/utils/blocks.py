"""Process rows a block at a time, on several threads, without holding them all in memory.

`LazyRows` stands for an array that is read on demand, and `by_blocks` applies a function to one
block after another. Threads speed that up because NumPy releases Python's global lock. While they
run, BLAS is limited to one thread, so that the two do not compete for the cores.
"""

import math
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.memory import require_memory

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


Arrays = TypeVar("Arrays", bound=Array | tuple[Array, ...])

_MAX_ROWS, _MAX_ENTRIES = 2048, 2**21

T = TypeVar("T")
U = TypeVar("U")

# Each thread holds a block of rows and its temporaries.
_MAX_THREADS = 8
_cores_lock, _blas_lock = threading.Lock(), threading.Lock()


class LazyRows(ABC):
    """An array of finite numbers whose rows are read, or computed, only when they are needed.

    Indexing it, or calling `numpy.asarray` on it, gives a NumPy array.
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[np.generic]: ...

    @abstractmethod
    def read(self, rows: slice | HostArray) -> HostArray:
        """Read these rows into an array."""

    @abstractmethod
    def take(self, rows: slice | HostArray) -> Self:
        """Select these rows without reading them."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(
        self, rows: int | slice | HostArray | tuple[slice | HostArray, int | slice | HostArray]
    ) -> HostArray:
        if isinstance(rows, int | np.integer):
            return self.read(np.array([rows]))[0]
        if isinstance(rows, tuple):
            return self[rows[0]][..., rows[1]]
        return self.read(rows)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        purpose = f"holding all {len(self):,} rows at once"
        require_memory(self.nbytes, purpose, "use fewer rows, or take them a block at a time")
        return np.asarray(by_blocks(np.asarray, self), dtype)


AnyRows: TypeAlias = HostArray | LazyRows
"""Rows that are in memory, or that are read when they are indexed."""


def take_rows(x: AnyRows, rows: slice | HostArray) -> AnyRows:
    """Return `x[rows]`, which stays lazy if `x` is."""
    return x.take(rows) if isinstance(x, LazyRows) else x[rows]


def spans(x: AnyRows, max_rows: int = _MAX_ROWS) -> list[slice]:
    """Cut the rows into one or more slices of at most `max_rows`, or fewer if rows are wide."""
    size = max(1, min(max_rows, _MAX_ENTRIES // max(1, math.prod(x.shape[1:]))))
    return [slice(start, start + size) for start in range(0, max(len(x), 1), size)]


def blocks(x: AnyRows, max_rows: int = _MAX_ROWS) -> Iterator[HostArray]:
    """Yield the rows a block at a time, reading lazy ones ahead in a thread."""
    parts = spans(x, max_rows)
    is_slow = isinstance(x, LazyRows) and len(parts) > 1
    return map_ahead(x.__getitem__, parts) if is_slow else (x[part] for part in parts)


def by_blocks(
    function: Callable[..., Arrays],
    x: AnyRows,
    *more: AnyRows,
    max_rows: int = _MAX_ROWS,
    threads: bool = True,
) -> Arrays:
    """Compute `function(x, *more)` a block of rows at a time, and concatenate the results.

    Args:
        function: It must treat each row on its own, and return an array or a tuple of arrays.
        x: The rows.
        *more: Further arrays with one entry for each row, which are sliced alike.
        max_rows: The largest number of rows in a block.
        threads: If false, call `function` only from this thread, as JAX or a user's code may need.

    >>> by_blocks(lambda rows: rows.sum(axis=1), np.ones((5, 2)), max_rows=2)
    array([2., 2., 2., 2., 2.])
    """
    parts = spans(x, max_rows)
    if len(parts) == 1:
        return function(x[parts[0]], *more)
    if not threads:
        pairs = zip(parts, blocks(x, max_rows), strict=True)
        results = (function(rows, *(other[part] for other in more)) for part, rows in pairs)
        return _join_blocks(results, parts, len(x))

    def compute_part(part: slice) -> Arrays:
        return function(*(array[part] for array in (x, *more)))

    with all_cores() as count:
        found = map_ahead(compute_part, parts, count) if count > 1 else map(compute_part, parts)
        return _join_blocks(found, parts, len(x))


def by_full_blocks(
    function: Callable[[HostArray], Arrays], x: AnyRows, *, max_rows: int, threads: bool = True
) -> Arrays:
    """Work like `by_blocks`, but pad a short block to full size by repeating its last row.

    JAX then compiles only one shape. Also, the rounding of a matrix product depends on its shape,
    so padding makes a row's result independent of how many rows came with it.
    """
    size = spans(x, max_rows)[0].stop

    def compute_padded(rows: HostArray) -> Any:
        if len(rows) in (0, size):
            return function(rows)
        result = function(rows[np.minimum(np.arange(size), len(rows) - 1)])
        if isinstance(result, tuple):
            return tuple(piece[: len(rows)] for piece in result)
        return result[: len(rows)]

    with serial_blas():
        return by_blocks(compute_padded, x, max_rows=size, threads=threads)


def _join_blocks(
    results: Iterable[Array | tuple[Array, ...]], parts: list[slice], rows: int
) -> Any:
    """Write each block's result, an array or a tuple of arrays, into arrays for all rows."""
    wholes: list[HostArray] = []
    for part, result in zip(parts, results, strict=True):
        pieces = result if isinstance(result, tuple) else (result,)
        wholes = wholes or [np.empty((rows, *piece.shape[1:]), piece.dtype) for piece in pieces]
        for whole, piece in zip(wholes, pieces, strict=True):
            whole[part] = piece
    return tuple(wholes) if isinstance(result, tuple) else wholes[0]


def map_ahead(make: Callable[[T], U], items: Iterable[T], threads: int = 1) -> Iterator[U]:
    """Yield `make(item)` for each item in order, computing the next results in threads."""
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
    """Claim the cores for Python threads, and yield how many threads to use.

    BLAS is limited to one thread meanwhile. If the cores are claimed already, this yields 1.
    """
    if not _cores_lock.acquire(blocking=False):
        yield 1
        return
    try:
        with serial_blas():
            yield min(usable_cores(), _MAX_THREADS)
    finally:
        _cores_lock.release()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread, because its idle threads spin and would slow other work.

    The limit applies to the whole process, so only the first caller sets and restores it. A second
    caller would save the first one's limit as the value to restore.
    """
    if not _blas_lock.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _blas_lock.release()


@cache
def _blas() -> "ThreadpoolController":
    """Find the loaded BLAS libraries. The search is slow, so it is done once."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
