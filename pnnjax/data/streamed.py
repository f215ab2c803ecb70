"""Data too large for memory: it is either refused, or read a block of rows at a time.

`check_size` refuses an array before it can exhaust memory. `StreamedRows` stands for one that stays
on disk or sparse. The functions after it read and write NPZ files without loading large arrays.
"""

import math
import mmap
import os
import struct
import weakref
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import LazyRows, blocks
from pnnjax.utils.memory import require_memory

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 100_000

# Arrays above this size are also checked against the machine's memory, with room for copies.
_MAX_UNCHECKED_BYTES = 2**27
_COPIES = 1.5

MAX_HELD_BYTES = 2**28
"""Data up to this size is held in memory, where the input map runs once and not in every epoch."""

_ROWS_COMPARED = 16
# A zip member's header ends with the lengths of its name and its extra field, which follow it.
_MEMBER_HEADER = struct.Struct("<26xHH")


def check_size(source: str, shape: Sequence[int], itemsize: int = 8) -> None:
    """Refuse an array of this shape if it is too wide or too large. `source` names it."""
    if len(shape) == 2 and shape[1] > MAX_COLUMNS:
        raise PnnjaxError(
            f"{source} has {shape[1]:,} columns, past the limit of {MAX_COLUMNS:,}: "
            "select or hash features first."
        )
    size = math.prod(shape) * itemsize
    if size > MAX_BYTES:
        raise PnnjaxError(
            f"{source} needs {size / 2**30:,.1f} GiB for {' x '.join(f'{n:,}' for n in shape)} "
            f"values, past the limit of {MAX_BYTES / 2**30:g} GiB: give fewer rows or columns, or "
            "an uncompressed NPY or NPZ file or a memory-mapped array, which is streamed."
        )
    if size > _MAX_UNCHECKED_BYTES:
        require_memory(_COPIES * size, f"Reading {source}", "give fewer rows or columns")


def is_large(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> bool:
    """Tell whether an array is large enough to stream. A table counts as float64, as it is held."""
    itemsize = 8 if len(shape) == 2 else dtype.itemsize
    return dtype.kind in "biuf" and len(shape) > 1 and math.prod(shape) * itemsize > MAX_HELD_BYTES


def _find_memory_map(x: object) -> HostArray | None:
    """Find the memory-mapped array that `x` is, or is a view of. Return None if there is none."""
    while isinstance(x, np.ndarray):
        if isinstance(x.base, mmap.mmap):
            return x
        x = x.base
    return None


class MappedFile:
    """A memory-mapped array whose rows are read from its file, bypassing the map.

    Every page that is touched through the map would count as this process's memory from then on.
    The map is still used where the file might hold other values, or a row is not contiguous in it.
    """

    def __init__(self, array: HostArray) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self._descriptor: int | None = None
        root = _find_memory_map(array)
        # A copy-on-write map may hold changes that the file does not.
        if not isinstance(root, np.memmap) or root.filename is None or root.mode == "c":
            return
        if array[0].flags.c_contiguous and hasattr(os, "preadv"):
            self._path = root.filename
            self._first = root.offset + array.ctypes.data - root.ctypes.data
            with suppress(OSError):
                self._open()

    def _open(self) -> None:
        """Open the file, and use it only if a sample of its rows equals those of the map."""
        self._descriptor = os.open(self._path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        # The name may have passed to another file since it was mapped.
        rows = np.linspace(0, len(self._array) - 1, _ROWS_COMPARED).astype(int)
        with suppress(PnnjaxError):
            if self.read(rows).tobytes() == self._array[rows].tobytes():
                return
        self._descriptor = None

    def read(self, rows: HostArray) -> HostArray:
        """Read the rows with these indices into a new array."""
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


@dataclass(frozen=True, eq=False)
class StreamedRows(LazyRows):
    """A selection of the rows and columns of a `MappedFile` or a CSR matrix, read on demand.

    Tables are read as float64, and images in their own dtype.
    """

    source: "MappedFile | csr_array"
    rows: HostArray
    """The indices of the selected rows in `source`."""
    columns: HostArray | None = None
    """The indices of the selected columns, or None for all of them."""

    @classmethod
    def of(cls, x: "HostArray | sparray") -> Self | None:
        """Stream `x` if it is large, and either memory-mapped or sparse; else return None."""
        if isinstance(x, np.ndarray):
            if _find_memory_map(x) is not None and is_large(x.shape, x.dtype):
                return cls(MappedFile(x), np.arange(len(x)))
        elif hasattr(x, "tocsr") and is_large(x.shape, x.dtype):
            return cls(x.tocsr(), np.arange(x.shape[0]))
        return None

    @property
    def is_sparse(self) -> bool:
        """Whether the source is a sparse matrix in memory, and not a file."""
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
        """The source's dtype in native byte order, with booleans as bytes."""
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
        """Copy the selection into a CSR matrix. The source must be sparse."""
        assert not isinstance(self.source, MappedFile)
        values = self.source[self.rows]
        return values if self.columns is None else values[:, self.columns]

    def take(self, rows: slice | HostArray) -> Self:
        return replace(self, rows=self.rows[rows])

    def with_columns(self, columns: HostArray) -> Self:
        """Select among the present columns, without reading them."""
        present = np.arange(self.source.shape[1]) if self.columns is None else self.columns
        return replace(self, columns=present[columns])


def select_columns(x: HostArray | StreamedRows, columns: HostArray) -> HostArray | StreamedRows:
    """Return `x[:, columns]`, which stays streamed if `x` is."""
    return x.with_columns(columns) if isinstance(x, StreamedRows) else x[:, columns]


def find_nonzero_columns(x: HostArray | StreamedRows, rows: HostArray) -> HostArray:
    """Find the columns, counted from 0, in which any of these rows is not zero."""
    values = x.take(rows).as_sparse() if isinstance(x, StreamedRows) and x.is_sparse else x[rows]
    return np.flatnonzero((values != 0).sum(axis=0))


def write_archive(file: IO[bytes], arrays: Mapping[str, ArrayLike | LazyRows]) -> None:
    """Write an NPZ file as `numpy.savez` does, and `LazyRows` in it a block at a time."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, LazyRows):
                    _write_blocks(member, array)
                else:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def _write_blocks(member: IO[bytes], x: LazyRows) -> None:
    """Write lazy rows in the NPY format, with only a block of them in memory at a time."""
    dtype = x.stored_dtype if isinstance(x, StreamedRows) else x.dtype
    header = {"descr": dtype.str, "fortran_order": False, "shape": x.shape}
    np.lib.format.write_array_header_1_0(member, header)
    for block in blocks(x):
        member.write(block.astype(dtype, copy=False).tobytes())


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """Read an NPY stream's header: its shape, whether it is in Fortran order, and its dtype."""
    npy = np.lib.format
    major, _ = npy.read_magic(stream)
    return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(stream)


def map_npy(path: Path, start: int = 0) -> HostArray | None:
    """Memory-map the NPY data that begins at byte `start`. Return None if the array is small."""
    with path.open("rb") as file:
        file.seek(start)
        shape, is_fortran, dtype = read_npy_header(file)
        if not is_large(shape, dtype):
            return None
        return np.memmap(path, dtype, "r", file.tell(), shape, "F" if is_fortran else "C")


def map_npz_member(path: Path, archive: zipfile.ZipFile, key: str) -> HostArray | None:
    """Memory-map one array of an NPZ file. Return None if it is absent, small or compressed."""
    entry = archive.NameToInfo.get(f"{key}.npy")
    if entry is None or entry.compress_type != zipfile.ZIP_STORED:
        return None
    with path.open("rb") as file:
        file.seek(entry.header_offset)
        lengths = _MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size))
    array = map_npy(path, entry.header_offset + _MEMBER_HEADER.size + sum(lengths))
    if array is not None:
        if array.nbytes > entry.file_size:
            raise ValueError(f"{key} is shorter than its shape")
        # Reading a member to its end checks it against its checksum, which a map does not.
        with archive.open(entry) as member:
            while member.read(2**22):
                pass
    return array


def read_archive(path: Path, is_wanted: Callable[[str], object] = bool) -> dict[str, HostArray]:
    """Read the arrays of an NPZ file by name, and memory-map the large ones.

    Nothing is unpickled. An array whose name fails `is_wanted` is not read: zeros of its shape,
    which take no memory, stand in for it.
    """
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for key in (name[:-4] for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(f"{key}.npy") as member:
                shape, _, dtype = read_npy_header(member)
                if not is_wanted(key):
                    zero = np.zeros((), dtype if dtype.kind in "fiuc" else bool)
                    arrays[key] = np.broadcast_to(zero, shape)
                elif (mapped := map_npz_member(path, archive, key)) is not None:
                    arrays[key] = mapped
                else:
                    check_size(f"{path}: {key!r}", (math.prod(shape),), dtype.itemsize)
                    member.seek(0)
                    arrays[key] = np.lib.format.read_array(member, allow_pickle=False)
    return arrays
