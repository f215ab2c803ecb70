"""The datasets that can be asked for by name."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pnnjax.data.bundled import read_bundled
from pnnjax.data.download import cache_folder, fetch
from pnnjax.data.readers.cifar import ARCHIVE, find_cifar, read_cifar, refuse_pickled_cifar
from pnnjax.data.readers.idx import find_idx_images, find_labels, read_idx_folder
from pnnjax.data.settings import DataSettings, Task
from pnnjax.data.table import Dataset
from pnnjax.data.teacher import teacher
from pnnjax.data.unused import READ_BY
from pnnjax.errors import PnnjaxError


@dataclass(frozen=True)
class Entry:
    task: Task
    size: str
    checksums: dict[str, str] = field(default_factory=dict)
    mirrors: tuple[str, ...] = ()
    system_folder: Path | None = None


def _like_mnist(sums: list[str], mirrors: list[str], system_folder: Path | None = None) -> Entry:
    names = [
        f"{part}-{kind}-ubyte.gz"
        for part in ("train", "t10k")
        for kind in ("images-idx3", "labels-idx1")
    ]
    checksums = dict(zip(names, sums, strict=True))
    return Entry("classification", "70,000 x 28 x 28", checksums, tuple(mirrors), system_folder)


DATASETS = {
    "digits": Entry("classification", "1,797 x 8 x 8"),
    "wine": Entry("classification", "178 x 13"),
    "breast-cancer": Entry("classification", "569 x 30"),
    "diabetes": Entry("regression", "442 x 10"),
    "teacher": Entry("classification", "5,000 x 8"),
    "mnist": _like_mnist(
        [
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ],
        [
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
        ],
    ),
    "fashion-mnist": _like_mnist(
        [
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ],
        [
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ],
        # Where Debian's package dataset-fashion-mnist installs it.
        Path("/usr/share/datasets/fashion-mnist"),
    ),
    "kmnist": _like_mnist(
        [
            "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
            "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
            "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
            "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
        ],
        ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"],
    ),
    "cifar-10": Entry(
        "classification",
        "60,000 x 32 x 32 x 3",
        {ARCHIVE: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
        ("https://cave.cs.toronto.edu/kriz/", "https://www.cs.toronto.edu/~kriz/"),
    ),
}


class DatasetRow(NamedTuple):
    """One line of `pnnjax datasets`."""

    name: str
    task: str
    size: str
    location: str


def is_named_dataset(name: str) -> bool:
    """Whether `name` is a dataset's name, whatever its case and hyphens, and not a path.

    Args:
        name: A value of the `data` setting.

    Returns:
        True for a name that `pnnjax datasets` lists.

    >>> is_named_dataset("CIFAR10"), is_named_dataset("./wine")
    (True, False)
    """
    return _standard_name(name) is not None


def has_own_test_rows(name: str) -> bool:
    standard = _standard_name(name)
    return standard is not None and bool(DATASETS[standard].checksums)


def describe_datasets(data_dir: str | os.PathLike[str] | None = None) -> list[DatasetRow]:
    """Each named dataset's name, task, size and location. Nothing is downloaded.

    Args:
        data_dir: A folder to look in, in place of the cache.

    Returns:
        One named tuple for each dataset.
    """
    rows = []
    for name, entry in DATASETS.items():
        task: str = entry.task
        if name == "teacher":
            task, location = "either", "generated"
        elif not entry.checksums:
            location = "bundled with scikit-learn"
        elif place := _local_copy(name, data_dir):
            location = str(place)
        elif data_dir is not None:
            location = f"not in {data_dir}"
        else:
            folder = cache_folder(name)
            cached = all((folder / file).is_file() for file in entry.checksums)
            location = str(folder) if cached else f"to be downloaded into {folder}"
        rows.append(DatasetRow(name, task, entry.size, location))
    return rows


def load_named(spelling: str, settings: DataSettings) -> Dataset:
    name = _standard_name(spelling) or spelling
    entry = DATASETS[name]
    if name == "teacher":
        return replace(teacher(settings), settings_read=READ_BY["teacher"])
    if not entry.checksums:
        return read_bundled(name, entry.task)
    place = _local_copy(name, settings.data_dir)
    if place is None:
        if settings.data_dir is not None:
            for folder in _folders(name, settings.data_dir) if name == "cifar-10" else ():
                refuse_pickled_cifar(folder)
            raise PnnjaxError(
                f"{settings.data_dir} does not hold {name}: put {', '.join(entry.checksums)} "
                f"there (from {' or '.join(entry.mirrors)}), or leave out --data-dir to download."
            )
        folder = cache_folder(name)
        fetch(folder, entry.checksums, entry.mirrors)
        place = folder / ARCHIVE if name == "cifar-10" else folder
    dataset = read_cifar(place) if name == "cifar-10" else read_idx_folder(place, classes=10)
    if settings.test_fraction and settings.test_data is None:
        dataset.test = None
        dataset.notes.append(f"The test rows are held out of {name}'s training rows.")
    return replace(dataset, name=name, task=entry.task, settings_read=READ_BY["download"])


def _standard_name(spelling: str) -> str | None:
    bare = str(spelling).lower().replace("-", "").replace("_", "")
    return next((name for name in DATASETS if name.replace("-", "") == bare), None)


def _folders(name: str, data_dir: str | os.PathLike[str] | None) -> list[Path]:
    root = DATASETS[name].system_folder if data_dir is None else Path(data_dir).expanduser()
    if root is None or not root.is_dir():
        return []
    own = [child for child in sorted(root.iterdir()) if _standard_name(child.name) == name]
    # A folder "raw" inside the dataset's own is torchvision's layout.
    return [place for folder in (*own, root) for place in (folder, folder / "raw")]


def _local_copy(name: str, data_dir: str | os.PathLike[str] | None) -> Path | None:
    """A copy that the user or the system provides. It may be repacked, so it has no checksum."""
    for folder in _folders(name, data_dir):
        if name == "cifar-10":
            if place := find_cifar(folder):
                return place
        elif all(images and find_labels(images) for images in find_idx_images(folder)):
            return folder
    return None
