"""Work on rows a block at a time, so that they need never be in memory all at once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.memory import require_memory
from pnnjax.utils.threads import all_cores, prefetched, serial_blas

Result = TypeVar("Result", bound=Array | tuple[Array, ...])

_MOST_ROWS, _MOST_ENTRIES = 2048, 2**21


class LazyRows(ABC):
    """Stands for an array of finite numbers. Indexing its rows, or `numpy.asarray`, gives one."""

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


def taken(x: AnyRows, rows: slice | HostArray) -> AnyRows:
    """Return `x[rows]`, which stays lazy if `x` is."""
    return x.take(rows) if isinstance(x, LazyRows) else x[rows]


def spans(x: AnyRows, most: int = _MOST_ROWS) -> list[slice]:
    """Cut the rows into one or more slices of at most `most` rows, or fewer if rows are wide."""
    size = max(1, min(most, _MOST_ENTRIES // max(1, math.prod(x.shape[1:]))))
    return [slice(start, start + size) for start in range(0, max(len(x), 1), size)]


def blocks(x: AnyRows, most: int = _MOST_ROWS) -> Iterator[HostArray]:
    """Yield the rows a block at a time, reading lazy ones ahead in a thread."""
    parts = spans(x, most)
    is_slow = isinstance(x, LazyRows) and len(parts) > 1
    return prefetched(x.__getitem__, parts) if is_slow else (x[part] for part in parts)


def by_blocks(
    function: Callable[..., Result],
    x: AnyRows,
    *more: AnyRows,
    most: int = _MOST_ROWS,
    threads: bool = True,
) -> Result:
    """Compute `function(x, *more)` a block of rows at a time, and join the results.

    The function must treat each row on its own, and return an array or a tuple of arrays.
    Without `threads` it is only ever called from this one, as JAX and a user's code may need.
    """
    parts = spans(x, most)
    if len(parts) == 1:
        return function(x[parts[0]], *more)
    if not threads:
        pairs = zip(parts, blocks(x, most), strict=True)
        results = (function(rows, *(other[part] for other in more)) for part, rows in pairs)
        return _joined(results, parts, len(x))

    def of_part(part: slice) -> Result:
        return function(*(array[part] for array in (x, *more)))

    with all_cores() as count:
        found = prefetched(of_part, parts, count) if count > 1 else map(of_part, parts)
        return _joined(found, parts, len(x))


def by_full_blocks(
    function: Callable[[HostArray], Result], x: AnyRows, *, most: int, threads: bool = True
) -> Result:
    """Do as `by_blocks`, with a short block padded by its last row.

    JAX then compiles one shape. And matrix products round by the shape of the block, so a row's
    result no longer depends on how many rows came with it.
    """
    size = spans(x, most)[0].stop

    def padded(rows: HostArray) -> Any:
        if len(rows) in (0, size):
            return function(rows)
        result = function(rows[np.minimum(np.arange(size), len(rows) - 1)])
        if isinstance(result, tuple):
            return tuple(piece[: len(rows)] for piece in result)
        return result[: len(rows)]

    with serial_blas():
        return by_blocks(padded, x, most=size, threads=threads)


def _joined(results: Iterable[Array | tuple[Array, ...]], parts: list[slice], rows: int) -> Any:
    wholes: list[HostArray] = []
    for part, result in zip(parts, results, strict=True):
        pieces = result if isinstance(result, tuple) else (result,)
        wholes = wholes or [np.empty((rows, *piece.shape[1:]), piece.dtype) for piece in pieces]
        for whole, piece in zip(wholes, pieces, strict=True):
            whole[part] = piece
    return tuple(wholes) if isinstance(result, tuple) else wholes[0]
