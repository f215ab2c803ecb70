"""CIFAR-10's binary version, read from its archive or its unpacked folder."""

import tarfile
from pathlib import Path, PurePosixPath

import numpy as np

from pnnjax.data.limits import check_size
from pnnjax.data.readers.streams import open_bytes
from pnnjax.data.table import Dataset, Rows
from pnnjax.data.wording import listed
from pnnjax.errors import PnnjaxError, one_line

ARCHIVE = "cifar-10-binary.tar.gz"
_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_PICKLED = ("cifar-10-batches-py", "cifar-10-python.tar.gz", "data_batch_1")
_RECORD = 1 + 3 * 32 * 32


def find_cifar(folder: Path) -> Path | None:
    """The archive or the folder of batches that this folder holds."""
    for place in (folder, folder / "cifar-10-batches-bin"):
        if (place / _BATCHES[0]).is_file():
            return place
    return folder / ARCHIVE if (folder / ARCHIVE).is_file() else None


def refuse_pickled_cifar(folder: Path) -> None:
    """Say so if the folder holds the version that torchvision and Keras download."""
    if any((folder / name).exists() for name in _PICKLED):
        raise PnnjaxError(
            f"{folder} holds CIFAR-10's Python version, which is a pickle and is never loaded: "
            f"the binary version, {ARCHIVE}, is needed; put it there, or let --data cifar-10 "
            "download it without --data-dir."
        )


def read_cifar(path: Path) -> Dataset:
    batches = _folder_batches(path) if path.is_dir() else _archive_batches(path)
    if absent := [name for name in _BATCHES if name not in batches]:
        raise PnnjaxError(
            f"{path} lacks {listed(absent)}: give CIFAR-10's whole binary version, "
            "as its Python version is a pickle and is never read."
        )
    train, test = (_rows(path, batches, names) for names in (_BATCHES[:-1], _BATCHES[-1:]))
    return Dataset(str(path), train, test, notes=[f"Read the CIFAR-10 batches in {path}."])


def _folder_batches(folder: Path) -> dict[str, bytes]:
    batches = {}
    for name in _BATCHES:
        if (folder / name).is_file():
            size = (folder / name).stat().st_size
            check_size(str(folder / name), (size,), len(_BATCHES))
            with open_bytes(folder / name) as stream:
                batches[name] = stream.read(size)
    return batches


def _archive_batches(archive: Path) -> dict[str, bytes]:
    """Read the batches into memory, never to disk, so that their paths cannot do harm."""
    batches = {}
    try:
        with open_bytes(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
            for member in members:
                name = PurePosixPath(member.name).name
                check_size(f"{archive}: {name!r}", (member.size,), len(_BATCHES))
                if name in _BATCHES and member.isfile() and (file := members.extractfile(member)):
                    batches[name] = file.read()
    except tarfile.TarError as error:
        raise PnnjaxError(
            f"{archive} is not a whole archive ({one_line(error)}): fetch it again."
        ) from error
    return batches


def _rows(path: Path, batches: dict[str, bytes], names: tuple[str, ...]) -> Rows:
    for name in names:
        if not batches[name] or len(batches[name]) % _RECORD or max(batches[name][::_RECORD]) > 9:
            raise PnnjaxError(
                f"{name} in {path} is not whole records of a label 0 to 9 and 3,072 pixels: "
                "fetch it again."
            )
    joined = b"".join(batches.pop(name) for name in names)
    records = np.frombuffer(joined, np.uint8).reshape(-1, _RECORD)
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Rows(np.ascontiguousarray(images), records[:, 0].copy())
