"""NPZ files whose large arrays are written a block at a time, and read where they lie."""

import math
import struct
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.limits import check_size
from pnnjax.data.streamed import StreamedRows, is_large
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import LazyRows, blocks

# A member's own header ends with the lengths of its name and its extra field, which follow it.
_MEMBER_HEADER = struct.Struct("<26xHH")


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
    dtype = x.stored_dtype if isinstance(x, StreamedRows) else x.dtype
    header = {"descr": dtype.str, "fortran_order": False, "shape": x.shape}
    np.lib.format.write_array_header_1_0(member, header)
    for block in blocks(x):
        member.write(block.astype(dtype, copy=False).tobytes())


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """An NPY stream's shape, whether it is in Fortran order, and its type."""
    npy = np.lib.format
    major, _ = npy.read_magic(stream)
    return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(stream)


def mapped_array(path: Path, start: int = 0) -> HostArray | None:
    """Memory-map the NPY data that begins at this byte, if the array is large."""
    with path.open("rb") as file:
        file.seek(start)
        shape, is_fortran, dtype = read_header(file)
        if not is_large(shape, dtype):
            return None
        return np.memmap(path, dtype, "r", file.tell(), shape, "F" if is_fortran else "C")


def mapped_member(path: Path, archive: zipfile.ZipFile, key: str) -> HostArray | None:
    """Memory-map an array of an NPZ file, if it is large and not compressed."""
    entry = archive.NameToInfo.get(f"{key}.npy")
    if entry is None or entry.compress_type != zipfile.ZIP_STORED:
        return None
    with path.open("rb") as file:
        file.seek(entry.header_offset)
        lengths = _MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size))
    array = mapped_array(path, entry.header_offset + _MEMBER_HEADER.size + sum(lengths))
    if array is not None:
        if array.nbytes > entry.file_size:
            raise ValueError(f"{key} is shorter than its shape")
        # Reading a member to its end checks it against its checksum, which a map does not.
        with archive.open(entry) as member:
            while member.read(2**22):
                pass
    return array


def read_archive(path: Path, is_wanted: Callable[[str], object] = bool) -> dict[str, HostArray]:
    """Every array by name, with the large ones mapped. Nothing is unpickled.

    One that is not wanted stays packed, and zeros that take no memory stand in for it.
    """
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for key in (name[:-4] for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(f"{key}.npy") as member:
                shape, _, dtype = read_header(member)
                if not is_wanted(key):
                    zero = np.zeros((), dtype if dtype.kind in "fiuc" else bool)
                    arrays[key] = np.broadcast_to(zero, shape)
                elif (mapped := mapped_member(path, archive, key)) is not None:
                    arrays[key] = mapped
                else:
                    check_size(f"{path}: {key!r}", (math.prod(shape),), dtype.itemsize)
                    member.seek(0)
                    arrays[key] = np.lib.format.read_array(member, allow_pickle=False)
    return arrays
