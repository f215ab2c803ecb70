"""Rows that stay on disk, or sparse, until a block of them is needed."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from pnnjax.data.mapped import MappedFile, root_of
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import LazyRows

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

MOST_HELD_BYTES = 2**28
"""Smaller data is held in memory, where it is mapped once and not in every pass."""


def is_large(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> bool:
    """Whether to stream such an array. A table would be held in float64."""
    itemsize = 8 if len(shape) == 2 else dtype.itemsize
    return dtype.kind in "biuf" and len(shape) > 1 and math.prod(shape) * itemsize > MOST_HELD_BYTES


@dataclass(frozen=True, eq=False)
class StreamedRows(LazyRows):
    """Some rows and columns of a `MappedFile` or a CSR matrix. A table is read in float64."""

    source: "MappedFile | csr_array"
    rows: HostArray
    columns: HostArray | None = None

    @classmethod
    def of(cls, x: "HostArray | sparray") -> Self | None:
        """Stream `x` if it is large, and either memory-mapped or sparse; else return None."""
        if isinstance(x, np.ndarray):
            if root_of(x) is not None and is_large(x.shape, x.dtype):
                return cls(MappedFile(x), np.arange(len(x)))
        elif hasattr(x, "tocsr") and is_large(x.shape, x.dtype):
            return cls(x.tocsr(), np.arange(x.shape[0]))
        return None

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.source, MappedFile)

    @property
    def shape(self) -> tuple[int, ...]:
        row = self.source.shape[1:] if self.columns is None else (len(self.columns),)
        return len(self.rows), *row

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(np.float64) if self.ndim == 2 else self.stored_dtype

    @property
    def stored_dtype(self) -> np.dtype[np.generic]:
        dtype: np.dtype[np.generic] = self.source.dtype
        return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")

    def read(self, rows: slice | HostArray) -> HostArray:
        if self.is_sparse:
            values = self.take(rows).as_sparse().toarray()
        else:
            values = self.source.read(self.rows[rows])
            values = values if self.columns is None else values.take(self.columns, axis=1)
        return values.astype(self.dtype, copy=False)

    def as_sparse(self) -> "csr_array":
        assert not isinstance(self.source, MappedFile)
        values = self.source[self.rows]
        return values if self.columns is None else values[:, self.columns]

    def take(self, rows: slice | HostArray) -> Self:
        return replace(self, rows=self.rows[rows])

    def with_columns(self, columns: HostArray) -> Self:
        present = np.arange(self.source.shape[1]) if self.columns is None else self.columns
        return replace(self, columns=present[columns])


def with_columns(x: HostArray | StreamedRows, columns: HostArray) -> HostArray | StreamedRows:
    """Return `x[:, columns]`, which stays streamed if `x` is."""
    return x.with_columns(columns) if isinstance(x, StreamedRows) else x[:, columns]
