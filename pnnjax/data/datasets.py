"""Stage 1 for the datasets that can be asked for by name: bundled, generated or downloaded.

pooch downloads files into the user's cache. It checks their SHA-256, and retries after a failure.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from pnnjax.data.readers.images import (
    CIFAR_ARCHIVE,
    find_cifar,
    find_idx_images,
    find_idx_labels,
    read_cifar,
    read_idx_folder,
    refuse_pickled_cifar,
)
from pnnjax.data.settings import DataSettings, TaskName
from pnnjax.data.table import Dataset, RawRows, array_to_table
from pnnjax.data.teachers import TEACHERS, draw_teacher
from pnnjax.errors import PnnjaxError, one_line
from pnnjax.utils.files import UNFINISHED

TIMEOUT_SECONDS = 20
RETRIES = 2
"""How many more times a mirror is asked for a file, unless it has refused for good."""
# A temporary file of pooch's that has not changed for this long was left by a killed process.
_ABANDONED_SECONDS = 600
_TEMPORARY_NAMES = "tmp" + "[a-z0-9_]" * 8
_CONNECTION_ERRORS = ("ConnectionError", "ConnectTimeout", "ProxyError")


@dataclass(frozen=True)
class NamedDataset:
    """What is known of a named dataset before it is loaded."""

    task: TaskName
    size: str
    """The shape, as `pnnjax datasets` prints it."""
    checksums: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file to download. It is empty for a dataset that needs none."""
    mirrors: tuple[str, ...] = ()
    system_folder: Path | None = None
    """Where a system package may have installed the files."""


def _describe_mnist_like(
    sums: list[str], mirrors: list[str], system_folder: Path | None = None
) -> NamedDataset:
    """Describe a dataset of four IDX files that are named as MNIST's are, given their checksums."""
    names = [
        f"{part}-{kind}-ubyte.gz"
        for part in ("train", "t10k")
        for kind in ("images-idx3", "labels-idx1")
    ]
    checksums = dict(zip(names, sums, strict=True))
    return NamedDataset(
        "classification", "70,000 x 28 x 28", checksums, tuple(mirrors), system_folder
    )


DATASETS = {
    "digits": NamedDataset("classification", "1,797 x 8 x 8"),
    "wine": NamedDataset("classification", "178 x 13"),
    "breast-cancer": NamedDataset("classification", "569 x 30"),
    "diabetes": NamedDataset("regression", "442 x 10"),
    **{name: NamedDataset(teacher.task, teacher.size) for name, teacher in TEACHERS.items()},
    "mnist": _describe_mnist_like(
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
    "fashion-mnist": _describe_mnist_like(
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
    "kmnist": _describe_mnist_like(
        [
            "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
            "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
            "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
            "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
        ],
        ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"],
    ),
    "cifar-10": NamedDataset(
        "classification",
        "60,000 x 32 x 32 x 3",
        {CIFAR_ARCHIVE: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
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
    return _match_name(name) is not None


def has_own_test_rows(name: str) -> bool:
    """Tell whether `name` is a named dataset with a test part, as the downloaded ones are."""
    standard = _match_name(name)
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
        if name in TEACHERS:
            task = "either" if "teacher_noise" in TEACHERS[name].options else task
            location = "generated"
        elif not entry.checksums:
            location = "bundled with scikit-learn"
        elif place := _find_local_copy(name, data_dir):
            location = str(place)
        elif data_dir is not None:
            location = f"not in {data_dir}"
        else:
            folder = _find_cache_folder(name)
            cached = all((folder / file).is_file() for file in entry.checksums)
            location = str(folder) if cached else f"to be downloaded into {folder}"
        rows.append(DatasetRow(name, task, entry.size, location))
    return rows


def load_named(spelling: str, settings: DataSettings) -> Dataset:
    """Load a named dataset, and download it first if no copy is at hand."""
    name = _match_name(spelling) or spelling
    entry = DATASETS[name]
    if name in TEACHERS:
        return draw_teacher(name, settings)
    if not entry.checksums:
        return read_bundled(name, entry.task)
    location = _find_local_copy(name, settings.data_dir)
    if location is None:
        if settings.data_dir is not None:
            for folder in _list_folders(name, settings.data_dir) if name == "cifar-10" else ():
                refuse_pickled_cifar(folder)
            raise PnnjaxError(
                f"{settings.data_dir} does not hold {name}: put {', '.join(entry.checksums)} "
                f"there (from {' or '.join(entry.mirrors)}), or leave out --data-dir to download."
            )
        folder = _find_cache_folder(name)
        _fetch_files(folder, entry)
        location = folder / CIFAR_ARCHIVE if name == "cifar-10" else folder
    dataset = read_cifar(location) if name == "cifar-10" else read_idx_folder(location, classes=10)
    if settings.test_fraction and settings.test_data is None:
        dataset.test = None
        dataset.notes.append(f"The test rows are held out of {name}'s training rows.")
    return replace(dataset, name=name, task=entry.task, used_options=("data_dir",))


def _match_name(spelling: str) -> str | None:
    """Find the key of `DATASETS` that is spelt so, apart from case, hyphens and underscores."""
    bare = str(spelling).lower().replace("-", "").replace("_", "")
    return next((name for name in DATASETS if name.replace("-", "") == bare), None)


def _list_folders(name: str, data_dir: str | os.PathLike[str] | None) -> list[Path]:
    """List the folders that may hold a dataset's files, in `data_dir` or the system's folder."""
    root = DATASETS[name].system_folder if data_dir is None else Path(data_dir).expanduser()
    if root is None or not root.is_dir():
        return []
    own = [child for child in sorted(root.iterdir()) if _match_name(child.name) == name]
    # A folder "raw" inside the dataset's own is torchvision's layout.
    return [place for folder in (*own, root) for place in (folder, folder / "raw")]


def _find_local_copy(name: str, data_dir: str | os.PathLike[str] | None) -> Path | None:
    """Find a copy that the user or the system provides. It may be repacked, so it is not hashed."""
    for folder in _list_folders(name, data_dir):
        if name == "cifar-10":
            if location := find_cifar(folder):
                return location
        elif all(images and find_idx_labels(images) for images in find_idx_images(folder)):
            return folder
    return None


def read_bundled(name: str, task: TaskName) -> Dataset:
    """Read one of the small datasets that come with scikit-learn."""
    rows = _read_digits() if name == "digits" else _read_bundled_table(name, task)
    return Dataset(name, rows, task=task, notes=[f"Read {name} from scikit-learn."])


def _read_digits() -> RawRows:
    """Read the digits straight from scikit-learn's file.

    They are the default data, and importing scikit-learn takes longer than all of `pnnjax predict`.
    """
    spec = find_spec("sklearn")
    assert spec and spec.origin, "scikit-learn is a dependency"
    path = Path(spec.origin).parent / "datasets/data/digits.csv.gz"
    table = np.loadtxt(path, np.uint8, delimiter=",")
    return RawRows(table[:, :-1].reshape(1797, 8, 8), table[:, -1].astype(int))


def _read_bundled_table(name: str, task: TaskName) -> RawRows:
    """Load a table through scikit-learn, with the names of its columns and its classes."""
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")(
        # The scaled version was standardised on every row, which would void the bounds.
        **({"scaled": False} if name == "diabetes" else {})
    )
    labels = bunch.target
    if task == "classification":
        labels = bunch.target_names.astype(object)[labels]
    return RawRows(array_to_table(bunch.data, name, map(str, bunch.feature_names)), labels)


def _find_cache_folder(name: str) -> Path:
    """Find the folder for a dataset's downloads: under $PNNJAX_CACHE, or in the user's cache."""
    if root := os.environ.get("PNNJAX_CACHE"):
        return Path(root).expanduser() / name
    return platformdirs.user_cache_path("pnnjax") / name


def _fetch_files(folder: Path, entry: NamedDataset) -> None:
    """Download each file that the folder lacks, or holds with a wrong checksum, from any mirror."""
    import pooch

    logger, failure = pooch.get_logger(), "no mirror is known"
    was_disabled, logger.disabled = logger.disabled, True  # It would print every attempt.
    name = next(iter(entry.checksums))
    try:
        for mirror in entry.mirrors:
            cache = pooch.Pooch(folder, mirror, entry.checksums, retry_if_failed=RETRIES)
            try:
                for name in entry.checksums:
                    cache.fetch(name, downloader=_download)
                return
            except OSError as error:
                is_offline = type(error).__name__ in _CONNECTION_ERRORS
                failure = "no connection" if is_offline else one_line(error)
            except ValueError:
                failure = "what arrived has the wrong checksum"
    finally:
        logger.disabled = was_disabled
    raise PnnjaxError(
        f"could not download {name} ({failure}): fetch {', '.join(entry.checksums)} from "
        f"{' or '.join(entry.mirrors)} and put them in {folder}, or in a folder that you "
        "name with --data-dir."
    )


def _download(address: str, temporary: str, _: object) -> None:
    """Transfer a file for pooch, which names the `temporary` file and later checks and moves it."""
    import requests
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    path = Path(temporary)
    UNFINISHED.add(path)
    path.unlink()  # Only its owner could read it, whereas a new file follows the umask.
    for other in path.parent.glob(_TEMPORARY_NAMES):
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _ABANDONED_SECONDS:
                other.unlink()
    console = Console(stderr=True)
    console.quiet = not console.is_terminal
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with requests.get(address, stream=True, timeout=TIMEOUT_SECONDS) as response:
        status = response.status_code
        if 400 <= status < 500 and status not in (408, 429):
            # Asking again would not help, and pooch does not retry after a plain OSError.
            raise OSError(f"{status} Client Error: {response.reason} for url: {response.url}")
        response.raise_for_status()
        size = int(response.headers.get("content-length", 0))
        with path.open("xb") as file, Progress(*columns, console=console, transient=True) as bar:
            task = bar.add_task(address.rpartition("/")[2], total=size or None)
            for chunk in response.iter_content(2**16):
                bar.advance(task, file.write(chunk))
