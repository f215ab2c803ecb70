"""NumPy's NPZ and NPY files, read without unpickling or extracting anything."""

import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from pnnjax.data.archives import mapped_array, mapped_member, read_header
from pnnjax.data.arrays import checked_rows
from pnnjax.data.limits import check_size
from pnnjax.data.readers.streams import explained, first_bytes, open_bytes
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Dataset, Rows
from pnnjax.data.wording import listed
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

NPY_MAGIC = b"\x93NUMPY"
_INPUTS = ("x", "data", "images", "inputs", "features")
_LABELS = ("y", "target", "targets", "labels", "label")
_TRAIN = ("{}_train", "train_{}", "{}train", "{}")
_TEST = ("{}_test", "test_{}", "{}test")


def read_npz(path: Path, settings: DataSettings) -> Dataset:
    with explained(path, "NumPy file"):
        if first_bytes(path).startswith(NPY_MAGIC):
            with path.open("rb") as file:
                x = mapped_array(path) if file.read(len(NPY_MAGIC)) == NPY_MAGIC else None
            if x is None:
                x = _read_array(str(path), partial(open_bytes, path))
            rows = checked_rows(x, None, str(path), "")
            return Dataset(
                str(path), rows, takes_target=True, notes=[f"Read one array from {path}."]
            )
        with zipfile.ZipFile(path) as archive:
            return _read_archive(path, archive, settings)


def _read_archive(path: Path, archive: zipfile.ZipFile, settings: DataSettings) -> Dataset:
    keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not keys:
        raise PnnjaxError(
            f"{path} is a zip archive with no NumPy arrays: unpack it, or if it is a "
            "spreadsheet, save it as CSV or XLSX."
        )
    by_name = {key.lower(): key for key in keys}
    targets = (str(settings.target).lower(),) if settings.target else _LABELS

    def find(stems: tuple[str, ...], patterns: tuple[str, ...]) -> str | None:
        names = (pattern.format(stem) for pattern in patterns for stem in stems)
        return next((by_name[name] for name in names if name in by_name), None)

    def array(key: str) -> HostArray:
        if (mapped := mapped_member(path, archive, key)) is not None:
            return mapped
        return _read_array(f"{path}: {key!r}", partial(archive.open, key + ".npy"))

    def rows(x_key: str, y_key: str | None) -> Rows:
        x, y = array(x_key), array(y_key) if y_key else None
        return checked_rows(x, y, f"{path}: {x_key!r}", f"{path}: {y_key!r}")

    x_key, y_key = find(_INPUTS, _TRAIN), find(targets, _TRAIN)
    x_test, y_test = find(_INPUTS, _TEST), find(targets, _TEST)
    if sorted(keys) == ["arr_0", "arr_1"]:
        x_key, y_key = "arr_0", "arr_1"
    elif len(keys) == 1:
        x_key, y_key, x_test, y_test = keys[0], None, None, None
    if x_key is None or (y_key is None and len(keys) > 1) or (x_test is None) != (y_test is None):
        raise PnnjaxError(
            f"{path} holds the arrays {listed(keys)}: name them x and y (and x_test and y_test, "
            "if there is a test part), or name the labels with --target."
        )
    used = [key for key in (x_key, y_key, x_test, y_test) if key]
    unused = [key for key in keys if key not in used]
    note = f"Read {listed(used)} from {path}{f', but not {listed(unused)}' if unused else ''}."
    test = None if x_test is None else rows(x_test, y_test)
    return Dataset(str(path), rows(x_key, y_key), test, takes_target=True, notes=[note])


def _read_array(name: str, opener: Callable[[], AbstractContextManager[IO[bytes]]]) -> HostArray:
    """Check the header first, so that no size or pickle in it is acted on."""
    with opener() as stream:
        shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise PnnjaxError(
            f"{name} holds Python objects, which are never unpickled: save it as numbers, "
            "or as text with .astype(str)."
        )
    check_size(name, shape, dtype.itemsize)
    with opener() as stream:
        array: HostArray = np.lib.format.read_array(stream, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)
