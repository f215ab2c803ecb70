"""The formats of the image benchmarks: IDX for MNIST and its relatives, and CIFAR-10's batches."""

import re
import struct
import tarfile
from pathlib import Path, PurePosixPath

import numpy as np

from pnnjax.data.arrays import check_rows_and_labels
from pnnjax.data.readers.files import DataFile, open_bytes
from pnnjax.data.streamed import check_size
from pnnjax.data.table import Dataset, RawRows
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import explain_errors, join_values

CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"

_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_CIFAR_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_CIFAR_PICKLES = ("cifar-10-batches-py", "cifar-10-python.tar.gz", "data_batch_1")
_CIFAR_RECORD_BYTES = 1 + 3 * 32 * 32


def read_image_folder(folder: Path) -> Dataset:
    """Read a folder that holds CIFAR-10 or IDX files. The latter may be in torchvision's "raw"."""
    cifar = find_cifar(folder)
    if cifar is not None:
        return read_cifar(cifar)
    refuse_pickled_cifar(folder)
    if (folder / "raw").is_dir() and not any(find_idx_images(folder)):
        folder = folder / "raw"
    return read_idx_folder(folder)


def is_idx(file: DataFile) -> bool:
    """Tell whether the file begins with an IDX header."""
    return _is_idx_header(file.first_bytes)


def read_idx_pair(file: DataFile) -> Dataset:
    """Read an IDX file of images, and the file of labels that lies beside it."""
    note = f"Read {file.path} and its labels."
    return Dataset(str(file.path), _read_idx_rows(file.path), notes=[note])


def read_idx_folder(folder: Path, classes: int | None = None) -> Dataset:
    """Read a folder's IDX training files, and its test files if it has any.

    If the number of `classes` is known, a label outside them is refused.
    """
    train, test = find_idx_images(folder)
    if train is None:
        raise PnnjaxError(
            f"{folder} is a folder with no IDX training images, such as train-images-idx3-ubyte: "
            "give a folder that has them, or a file."
        )
    return Dataset(
        str(folder),
        _read_idx_rows(train, classes),
        None if test is None else _read_idx_rows(test, classes),
        notes=[f"Read the IDX files in {folder}."],
    )


def read_idx(path: Path) -> HostArray:
    """Read one IDX file's array, and check that its length is the one that its header states."""
    with open_bytes(path) as stream:
        magic = stream.read(4)
        sizes = stream.read(4 * magic[3]) if _is_idx_header(magic) else b""
        if not sizes or len(sizes) < 4 * magic[3]:
            raise PnnjaxError(f"{path} does not start like an IDX file: fetch it again.")
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_IDX_DTYPES[magic[2]])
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


def find_idx_images(folder: Path) -> tuple[Path | None, Path | None]:
    """Find a folder's training images and its test images, with None for a file that it lacks."""
    found = {
        n: p for n, p in _list_files(folder).items() if re.search(r"images.*(ubyte|idx\d?)$", n)
    }
    test = [path for name, path in found.items() if re.search("t10k|test", name)]
    train = [path for path in found.values() if path not in test]
    if len(train) > 1 or len(test) > 1:
        raise PnnjaxError(
            f"{folder} holds several sets of images ({join_values(sorted(found), 4)}): "
            "name one file with --data and another with --test-data."
        )
    return next(iter(train), None), next(iter(test), None)


def find_idx_labels(images: Path) -> Path | None:
    """Find the file beside this one that has "labels-idx1" for its "images-idx3", packed or not."""
    own = _normalise_name(images)
    name = re.sub(r"idx\d", "idx1", own.replace("images", "labels"))
    folder = images.parent.parent if _normalise_name(images.parent) == own else images.parent
    return _list_files(folder).get(name) if name != own else None


def _is_idx_header(start: bytes) -> bool:
    """Tell whether these bytes are two zeros, a known type, and a number of axes from 1 to 4."""
    return (
        len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _IDX_DTYPES and 1 <= start[3] <= 4
    )


def _read_idx_rows(images: Path, classes: int | None = None) -> RawRows:
    """Read a file of images together with its labels."""
    labels = find_idx_labels(images)
    if labels is None:
        raise PnnjaxError(
            f"{images} has no labels beside it: give the images' file, and put the labels in "
            "the same folder, named with labels-idx1 for images-idx3."
        )
    x, y = read_idx(images), read_idx(labels)
    rows = check_rows_and_labels(x, y, str(images), str(labels))
    if classes is not None and not np.isin(y, range(classes)).all():
        row = int(np.argmin(np.isin(y, range(classes))))
        raise PnnjaxError(
            f"{labels} has the label {y[row]} at index {row}, outside this dataset's 0 to "
            f"{classes - 1}: the file is corrupt, so fetch it again."
        )
    return rows


def _normalise_name(path: Path) -> str:
    """Undo what unpacking tools do to a name: some drop the ending, and some write ".idx"."""
    return re.sub(r"\.(gz|bz2|xz)$", "", path.name).replace(".idx", "-idx")


def _list_files(folder: Path) -> dict[str, Path]:
    """List a folder's files by normalised name. Some tools unpack each into its own folder."""
    inside = (f for child in folder.glob("*ubyte") if child.is_dir() for f in child.iterdir())
    paths = [*sorted(inside), *sorted(folder.glob("*"), key=lambda path: -len(path.name))]
    return {_normalise_name(p): p for p in paths if p.is_file() and not p.name.startswith(".")}


def find_cifar(folder: Path) -> Path | None:
    """Find CIFAR-10's archive or its folder of batches in this folder."""
    for location in (folder, folder / "cifar-10-batches-bin"):
        if (location / _CIFAR_BATCHES[0]).is_file():
            return location
    return folder / CIFAR_ARCHIVE if (folder / CIFAR_ARCHIVE).is_file() else None


def refuse_pickled_cifar(folder: Path) -> None:
    """Refuse a folder that holds the pickled CIFAR-10, which torchvision and Keras download."""
    if any((folder / name).exists() for name in _CIFAR_PICKLES):
        raise PnnjaxError(
            f"{folder} holds CIFAR-10's Python version, which is a pickle and is never loaded: "
            f"the binary version, {CIFAR_ARCHIVE}, is needed; put it there, or let --data cifar-10 "
            "download it without --data-dir."
        )


def read_cifar(path: Path) -> Dataset:
    """Read CIFAR-10's binary version, from its archive or from a folder of its batches."""
    batches = _read_folder_batches(path) if path.is_dir() else _read_archive_batches(path)
    if absent := [name for name in _CIFAR_BATCHES if name not in batches]:
        raise PnnjaxError(
            f"{path} lacks {join_values(absent)}: give CIFAR-10's whole binary version, "
            "as its Python version is a pickle and is never read."
        )
    train, test = (
        _decode_batches(path, batches, names)
        for names in (_CIFAR_BATCHES[:-1], _CIFAR_BATCHES[-1:])
    )
    return Dataset(str(path), train, test, notes=[f"Read the CIFAR-10 batches in {path}."])


def _read_folder_batches(folder: Path) -> dict[str, bytes]:
    """Read the bytes of each batch that the folder holds, by its name."""
    batches = {}
    for name in _CIFAR_BATCHES:
        if (folder / name).is_file():
            size = (folder / name).stat().st_size
            check_size(str(folder / name), (size,), len(_CIFAR_BATCHES))
            with open_bytes(folder / name) as stream:
                batches[name] = stream.read(size)
    return batches


def _read_archive_batches(archive: Path) -> dict[str, bytes]:
    """Read an archive's batches into memory. Nothing is extracted, so no path in it can do harm."""
    batches = {}
    with (
        explain_errors(f"{archive} is not a whole archive", "fetch it again", tarfile.TarError),
        open_bytes(archive) as stream,
        tarfile.open(fileobj=stream, mode="r|") as members,
    ):
        for member in members:
            name = PurePosixPath(member.name).name
            check_size(f"{archive}: {name!r}", (member.size,), len(_CIFAR_BATCHES))
            is_batch = name in _CIFAR_BATCHES and member.isfile()
            file = members.extractfile(member) if is_batch else None
            if file is not None:
                batches[name] = file.read()
    return batches


def _decode_batches(path: Path, batches: dict[str, bytes], names: tuple[str, ...]) -> RawRows:
    """Decode the named batches as images with their channels last, and drop them from `batches`."""
    for name in names:
        if (
            not batches[name]
            or len(batches[name]) % _CIFAR_RECORD_BYTES
            or max(batches[name][::_CIFAR_RECORD_BYTES]) > 9
        ):
            raise PnnjaxError(
                f"{name} in {path} is not whole records of a label 0 to 9 and 3,072 pixels: "
                "fetch it again."
            )
    joined = b"".join(batches.pop(name) for name in names)
    records = np.frombuffer(joined, np.uint8).reshape(-1, _CIFAR_RECORD_BYTES)
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return RawRows(np.ascontiguousarray(images), records[:, 0].copy())
