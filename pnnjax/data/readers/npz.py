"""NumPy's NPZ and NPY files, read without unpickling or extracting anything."""

import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from pnnjax.data.arrays import check_rows_and_labels
from pnnjax.data.readers.files import DataFile, open_bytes
from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import check_size, map_npy, map_npz_member, read_npy_header
from pnnjax.data.table import Dataset, RawRows
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import explain_errors, join_values

_NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
# The names that are tried for an archive's arrays: each stem in each pattern.
_INPUTS = ("x", "data", "images", "inputs", "features")
_LABELS = ("y", "target", "targets", "labels", "label")
_TRAIN = ("{}_train", "train_{}", "{}train", "{}")
_TEST = ("{}_test", "test_{}", "{}test")


def is_numpy(file: DataFile) -> bool:
    """Tell whether the file is an NPY array or a zip archive, as an NPZ file is."""
    return file.first_bytes.startswith((_NPY_MAGIC, *_ZIP_MAGICS))


def read_numpy(file: DataFile) -> Dataset:
    """Read an NPY file as one table, or an NPZ file as its inputs and labels."""
    with explain_errors(f"{file.path} is not a whole NumPy file", "save it again"):
        if file.first_bytes.startswith(_NPY_MAGIC):
            return _read_npy(file.path)
        with zipfile.ZipFile(file.path) as archive:
            return _read_npz(file.path, archive, file.settings)


def _read_npy(path: Path) -> Dataset:
    """Read a single array, which is memory-mapped if it is large and not compressed."""
    with path.open("rb") as raw:
        is_compressed = raw.read(len(_NPY_MAGIC)) != _NPY_MAGIC
    x = None if is_compressed else map_npy(path)
    if x is None:
        x = _read_array(str(path), partial(open_bytes, path))
    rows = check_rows_and_labels(x, None, str(path), "")
    return Dataset(str(path), rows, notes=[f"Read one array from {path}."])


def _read_npz(path: Path, archive: zipfile.ZipFile, settings: DataSettings) -> Dataset:
    """Find the inputs and the labels among an archive's arrays by their names, and read them."""
    keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not keys:
        raise PnnjaxError(
            f"{path} is a zip archive with no NumPy arrays: unpack it, or if it is a "
            "spreadsheet, save it as CSV or XLSX."
        )
    by_name = {key.lower(): key for key in keys}
    targets = (settings.target.lower(),) if settings.target else _LABELS

    def find(stems: tuple[str, ...], patterns: tuple[str, ...]) -> str | None:
        names = (pattern.format(stem) for pattern in patterns for stem in stems)
        return next((by_name[name] for name in names if name in by_name), None)

    def read_member(key: str) -> HostArray:
        if (mapped := map_npz_member(path, archive, key)) is not None:
            return mapped
        return _read_array(f"{path}: {key!r}", partial(archive.open, key + ".npy"))

    def read_rows(x_key: str, y_key: str | None) -> RawRows:
        x, y = read_member(x_key), read_member(y_key) if y_key else None
        return check_rows_and_labels(x, y, f"{path}: {x_key!r}", f"{path}: {y_key!r}")

    x_key, y_key = find(_INPUTS, _TRAIN), find(targets, _TRAIN)
    x_test, y_test = find(_INPUTS, _TEST), find(targets, _TEST)
    if sorted(keys) == ["arr_0", "arr_1"]:
        x_key, y_key = "arr_0", "arr_1"
    elif len(keys) == 1:
        x_key, y_key, x_test, y_test = keys[0], None, None, None
    if x_key is None or (y_key is None and len(keys) > 1) or (x_test is None) != (y_test is None):
        raise PnnjaxError(
            f"{path} holds the arrays {join_values(keys)}: name them x and y (and x_test and "
            "y_test, if there is a test part), or name the labels with --target."
        )
    used = [key for key in (x_key, y_key, x_test, y_test) if key]
    unused = [key for key in keys if key not in used]
    others = f", but not {join_values(unused)}" if unused else ""
    note = f"Read {join_values(used)} from {path}{others}."
    test = None if x_test is None else read_rows(x_test, y_test)
    return Dataset(str(path), read_rows(x_key, y_key), test, target_names_labels=True, notes=[note])


def _read_array(name: str, opener: Callable[[], AbstractContextManager[IO[bytes]]]) -> HostArray:
    """Read NPY data, after its header has shown that it is neither a pickle nor too large."""
    with opener() as stream:
        shape, _, dtype = read_npy_header(stream)
    if dtype.hasobject:
        raise PnnjaxError(
            f"{name} holds Python objects, which are never unpickled: save it as numbers, "
            "or as text with .astype(str)."
        )
    check_size(name, shape, dtype.itemsize)
    with opener() as stream:
        array: HostArray = np.lib.format.read_array(stream, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)
