"""The IDX format of MNIST and its relatives."""

import re
import struct
from pathlib import Path

import numpy as np

from pnnjax.data.arrays import checked_rows
from pnnjax.data.limits import check_size
from pnnjax.data.readers.streams import open_bytes
from pnnjax.data.table import Dataset, Rows
from pnnjax.data.wording import listed
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _DTYPES and 1 <= start[3] <= 4


def read_idx(path: Path) -> HostArray:
    """One IDX file's array, after checking that its length is the one its header states."""
    with open_bytes(path) as stream:
        magic = stream.read(4)
        if not is_idx(magic) or len(sizes := stream.read(4 * magic[3])) < 4 * magic[3]:
            raise PnnjaxError(f"{path} does not start like an IDX file: fetch it again.")
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_DTYPES[magic[2]])
        check_size(str(path), shape, dtype.itemsize)
        array = np.empty(shape, dtype)
        view, filled = array.reshape(-1).view(np.uint8), 0
        while block := stream.read(min(2**22, len(view) - filled)):
            view[filled : filled + len(block)] = np.frombuffer(block, np.uint8)
            filled += len(block)
        if filled < len(view) or stream.read(1):
            raise PnnjaxError(
                f"{path} is {'shorter' if filled < len(view) else 'longer'} than the shape "
                f"{shape} in its header: fetch it again."
            )
    return array.astype(dtype.newbyteorder("="), copy=False)


def _standard_name(path: Path) -> str:
    """Unpacking tools drop the ending, and some turn the hyphen before "idx" into a point."""
    return re.sub(r"\.(gz|bz2|xz)$", "", path.name).replace(".idx", "-idx")


def _files(folder: Path) -> dict[str, Path]:
    """One file for each standard name. Some tools unpack each into a folder of its own name."""
    inside = (f for child in folder.glob("*ubyte") if child.is_dir() for f in child.iterdir())
    paths = [*sorted(inside), *sorted(folder.glob("*"), key=lambda path: -len(path.name))]
    return {_standard_name(p): p for p in paths if p.is_file() and not p.name.startswith(".")}


def find_labels(images: Path) -> Path | None:
    """The file beside this one that has "labels-idx1" for its "images-idx3", packed or not."""
    own = _standard_name(images)
    name = re.sub(r"idx\d", "idx1", own.replace("images", "labels"))
    folder = images.parent.parent if _standard_name(images.parent) == own else images.parent
    return _files(folder).get(name) if name != own else None


def read_idx_rows(images: Path, classes: int | None = None) -> Rows:
    labels = find_labels(images)
    if labels is None:
        raise PnnjaxError(
            f"{images} has no labels beside it: give the images' file, and put the labels in "
            "the same folder, named with labels-idx1 for images-idx3."
        )
    x, y = read_idx(images), read_idx(labels)
    rows = checked_rows(x, y, str(images), str(labels))
    if classes is not None and not (known := np.isin(y, range(classes))).all():
        row = int(np.argmin(known))
        raise PnnjaxError(
            f"{labels} has the label {y[row]} at index {row}, outside this dataset's 0 to "
            f"{classes - 1}: the file is corrupt, so fetch it again."
        )
    return rows


def find_idx_images(folder: Path) -> tuple[Path | None, Path | None]:
    """A folder's training and test images, where it has them."""
    found = {n: p for n, p in _files(folder).items() if re.search(r"images.*(ubyte|idx\d?)$", n)}
    test = [path for name, path in found.items() if re.search("t10k|test", name)]
    train = [path for path in found.values() if path not in test]
    if len(train) > 1 or len(test) > 1:
        raise PnnjaxError(
            f"{folder} holds several sets of images ({listed(sorted(found), 4)}): "
            "name one file with --data and another with --test-data."
        )
    return next(iter(train), None), next(iter(test), None)


def read_idx_folder(folder: Path, classes: int | None = None) -> Dataset:
    train, test = find_idx_images(folder)
    if train is None:
        raise PnnjaxError(
            f"{folder} is a folder with no IDX training images, such as train-images-idx3-ubyte: "
            "give a folder that has them, or a file."
        )
    return Dataset(
        str(folder),
        read_idx_rows(train, classes),
        None if test is None else read_idx_rows(test, classes),
        notes=[f"Read the IDX files in {folder}."],
    )
