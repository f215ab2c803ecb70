"""Read rows of a memory-mapped array without keeping its pages."""

import mmap
import os
import weakref
from contextlib import suppress

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

_ROWS_COMPARED = 16


def root_of(x: object) -> HostArray | None:
    """Find the memory-mapped array that `x` is, or is a view of."""
    while isinstance(x, np.ndarray):
        if isinstance(x.base, mmap.mmap):
            return x
        x = x.base
    return None


class MappedFile:
    """Reads a memory-mapped array's rows from its file, where that gives the same values.

    Every page that is touched through the map would count as this process's memory from then on.
    """

    def __init__(self, array: HostArray) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self._descriptor: int | None = None
        root = root_of(array)
        # A copy-on-write map may hold changes that the file does not.
        if not isinstance(root, np.memmap) or root.filename is None or root.mode == "c":
            return
        if array[0].flags.c_contiguous and hasattr(os, "preadv"):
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

    def read(self, rows: HostArray) -> HostArray:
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
