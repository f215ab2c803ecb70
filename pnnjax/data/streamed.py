"""Rows that stay on disk, or sparse, until a block of them is needed."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pnnjax.data.mapped import MappedFile, root_of
from pnnjax.utils.blocks import Array, LazyRows

MOST_HELD_BYTES = 2**28
"""Smaller data is held in memory, where it is mapped once and not in every pass."""


def is_large(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    """Whether to stream such an array. A table would be held in float64."""
    itemsize = 8 if len(shape) == 2 else dtype.itemsize
    return dtype.kind in "biuf" and len(shape) > 1 and math.prod(shape) * itemsize > MOST_HELD_BYTES


@dataclass(frozen=True, eq=False)
class StreamedRows(LazyRows):
    """Some rows and columns of a `MappedFile` or a CSR matrix. A table is read in float64."""

    source: Any
    rows: Array
    columns: Array = None

    @classmethod
    def of(cls, x: Any) -> Self | None:
        """All of `x` if it is large, and either memory-mapped or sparse."""
        is_sparse = hasattr(x, "tocsr")
        if not ((is_sparse or root_of(x) is not None) and is_large(x.shape, x.dtype)):
            return None
        return cls(x.tocsr() if is_sparse else MappedFile(x), np.arange(x.shape[0]))

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.source, MappedFile)

    @property
    def shape(self) -> tuple[int, ...]:
        row = self.source.shape[1:] if self.columns is None else (len(self.columns),)
        return len(self.rows), *row

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64) if self.ndim == 2 else self.stored_dtype

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.source.dtype
        return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")

    def read(self, rows: slice | Array) -> Array:
        if self.is_sparse:
            values = self.take(rows).as_sparse().toarray()
        else:
            values = self.source.read(self.rows[rows])
            values = values if self.columns is None else values.take(self.columns, axis=1)
        return values.astype(self.dtype, copy=False)

    def as_sparse(self) -> Any:
        values = self.source[self.rows]
        return values if self.columns is None else values[:, self.columns]

    def take(self, rows: slice | Array) -> Self:
        return replace(self, rows=self.rows[rows])

    def with_columns(self, columns: Array) -> Self:
        present = np.arange(self.source.shape[1]) if self.columns is None else self.columns
        return replace(self, columns=present[columns])


def with_columns(x: Array, columns: Array) -> Array:
    """`x[:, columns]`, which stays streamed if `x` is."""
    return x.with_columns(columns) if isinstance(x, StreamedRows) else x[:, columns]
