"""Read rows of a memory-mapped array without keeping its pages."""

import mmap
import os
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.utils.blocks import Array

_ROWS_COMPARED = 16


def root_of(x: Any) -> Array | None:
    """The array that maps a file, if `x` is one or a view of one."""
    while isinstance(x, np.ndarray):
        if isinstance(x.base, mmap.mmap):
            return x
        x = x.base
    return None


class MappedFile:
    """Every page that is touched through a map counts as this process's memory from then on.

    So rows are read from the file itself, wherever that is known to give the same values.
    """

    def __init__(self, array: Array) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self._descriptor: int | None = None
        root: Any = root_of(array)
        # A copy-on-write map may hold changes that the file does not.
        is_the_file = getattr(root, "filename", None) is not None and root.mode != "c"
        if is_the_file and array[0].flags.c_contiguous and hasattr(os, "preadv"):
            self._path = root.filename
            self._first = root.offset + array.ctypes.data - root.ctypes.data
            with suppress(OSError):
                self._open()

    def _open(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        # The name may have passed to another file since it was mapped.
        rows = np.linspace(0, len(self._array) - 1, _ROWS_COMPARED).astype(int)
        with suppress(PnnjaxError):
            if self.read(rows).tobytes() == self._array[rows].tobytes():
                return
        self._descriptor = None

    def read(self, rows: Array) -> Array:
        if self._descriptor is None:
            return np.asarray(self._array[rows])
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        size = values[:1].nbytes
        buffer = values.reshape(-1).view(np.uint8).data
        offsets = (self._first + rows.astype(np.int64) * self._array.strides[0]).tolist()
        for j, offset in enumerate(offsets):
            if os.preadv(self._descriptor, [buffer[j * size : (j + 1) * size]], offset) < size:
                raise PnnjaxError(f"{self._path} has become shorter; restore it, and resume")
        return values
