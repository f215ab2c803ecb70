"""Resolve what `data`, `test_data` or a path for prediction refers to, and read it."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds.allowance import ALLOWANCES
from pnnjax.data.arrays import checked_inputs, checked_rows, checked_weights
from pnnjax.data.named import DATASETS, is_named_dataset, load_named
from pnnjax.data.readers.cifar import find_cifar, read_cifar, refuse_pickled_cifar
from pnnjax.data.readers.files import binary_format, read_file
from pnnjax.data.readers.idx import find_idx_images, read_idx, read_idx_folder
from pnnjax.data.readers.layout import Purpose
from pnnjax.data.readers.libsvm import SparseRows
from pnnjax.data.readers.parquet import holds_parquet
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Dataset, GivenInputs, Inputs, Rows, Table
from pnnjax.data.unused import READ_BY, unread
from pnnjax.data.wording import counted
from pnnjax.errors import PnnjaxError, warn
from pnnjax.utils.memory import explain_memory_errors


def read_dataset(settings: DataSettings) -> Dataset:
    """Read the rows of `settings.data`, with those of `settings.test_data` as their test part."""
    train = _read(str(settings.data), settings, Purpose())
    labelled = isinstance(train, SparseRows) or not train.takes_target
    if settings.target is not None and labelled:
        raise PnnjaxError(
            f"target = {settings.target!r} cannot be used, as {settings.data} keeps its labels "
            "apart from its columns: leave out --target."
        )
    dataset = with_test_data(train, settings)
    is_benchmark = is_named_dataset(settings.data) and dataset.name in ALLOWANCES
    return replace(dataset, benchmark=dataset.name) if is_benchmark else dataset


def dataset_of(
    x: GivenInputs,
    y: ArrayLike | None,
    x_test: GivenInputs | None,
    y_test: ArrayLike | None,
    sample_weight: ArrayLike | None,
    settings: DataSettings,
) -> Dataset:
    """Check arrays or frames given in Python, and gather them in a dataset."""
    if (x_test is None and y_test is not None) or (
        x_test is not None and (y is None) != (y_test is None)
    ):
        raise PnnjaxError("only one of x_test and y_test was given: give both or neither.")
    if x_test is not None and settings.test_data is not None:
        raise PnnjaxError(
            f"both x_test and test_data = {settings.test_data!r} were given: give one."
        )
    test = None if x_test is None else checked_rows(x_test, y_test, "x_test", "y_test")
    dataset = Dataset("x", checked_rows(x, y, "x", "y"), test)
    inputs = dataset.train.inputs
    if sample_weight is not None:
        dataset.train = replace(dataset.train, weights=checked_weights(sample_weight, len(inputs)))
    if (
        y is not None
        and settings.target is not None
        and settings.target == getattr(y, "name", None)
    ):
        # As in train(frame.drop(columns="y"), frame.y, target="y"), where it only names y.
        dataset.takes_target = settings.target not in (
            c.name for c in getattr(inputs, "columns", ())
        )
    # As pandas, polars and Arrow name a type of categories.
    if re.match("(?i)categor|enum|dictionary", str(getattr(y, "dtype", getattr(y, "type", "")))):
        dataset.task = "classification"
    return with_test_data(dataset, settings)


def with_test_data(train: Dataset | SparseRows, settings: DataSettings) -> Dataset:
    """Read `settings.test_data`, if that is set, and make it the test part."""
    test = None if settings.test_data is None else _read_test(settings, train)
    if isinstance(train, SparseRows):
        return _sparse_pair(train, test, settings)
    if isinstance(test, SparseRows):
        raise _mixed_formats(test.path)
    if test is not None:
        train.notes += test.notes
        if train.test is not None:
            train.notes.append(f"The test part of {train.name} gives way to {test.name}.")
        train.test = test.test or test.train
        train.settings_read += _as_test(test.settings_read)
    return train


def _as_test(read: tuple[str, ...]) -> tuple[str, ...]:
    return tuple("test_skip_lines" if name == "skip_lines" else name for name in read)


def read_inputs(
    name: str,
    settings: DataSettings,
    purpose: Purpose,
    width: int,
    index_base: int | None,
    sparse_columns: Sequence[int],
) -> Inputs:
    """Read the inputs to predict on. A table may still hold its target column."""
    is_file = not is_named_dataset(name) and (path := _existing(name)).is_file()
    if is_file and (settings.file_format or binary_format(path)) == "idx":
        warn(unread(settings, READ_BY["idx"], name))
        return checked_inputs(read_idx(path), name)
    found = _read(name, settings, purpose)
    read = READ_BY["libsvm"] if isinstance(found, SparseRows) else found.settings_read
    warn(unread(settings, read, name))
    if isinstance(found, SparseRows):
        columns = np.array(sparse_columns) if sparse_columns else None
        return found.as_rows(
            found.base if index_base is None else index_base, width, columns
        ).inputs
    return (found.test or found.train).inputs


@explain_memory_errors("reading the data", "give a smaller file, or an NPY file, which is streamed")
def _read(name: str, settings: DataSettings, purpose: Purpose) -> Dataset | SparseRows:
    if is_named_dataset(name):
        dataset = load_named(name, settings)
        if Path(name).exists():
            dataset.notes.append(f"{name} means the named dataset; ./{name} is the one here.")
        return dataset
    path = _existing(name)
    if not path.is_dir() or holds_parquet(path):
        found = read_file(path, settings, purpose)
        return replace(found, from_file=True) if isinstance(found, Dataset) else found
    if place := find_cifar(path):
        return read_cifar(place)
    refuse_pickled_cifar(path)
    return read_idx_folder(
        path / "raw" if (path / "raw").is_dir() and not any(find_idx_images(path)) else path
    )


def _read_test(settings: DataSettings, train: Dataset | SparseRows) -> Dataset | SparseRows:
    name = str(settings.test_data)
    if _existing(name).resolve() == Path(settings.data).expanduser().resolve():
        raise PnnjaxError(
            f"{name} is both the training and the test data, so nothing would be held out: "
            "give another --test-data, or leave it out."
        )
    inputs = train.train.inputs if isinstance(train, Dataset) else None
    names = [c.name for c in inputs.columns if c.name] if isinstance(inputs, Table) else []
    try:
        return _read(
            name, replace(settings, skip_lines=settings.test_skip_lines), Purpose(tuple(names))
        )
    except PnnjaxError as error:
        raise PnnjaxError(str(error).replace("--skip-lines", "--test-skip-lines")) from None


def _existing(name: str) -> Path:
    path = Path(name).expanduser()
    try:
        if name and (path.is_file() or path.is_dir()):
            return path
    except OSError as error:
        raise PnnjaxError(
            f"{name} cannot be reached ({error.strerror}): check the path."
        ) from error
    close = difflib.get_close_matches(name.lower(), DATASETS, n=1)
    remedy = f"did you mean {close[0]}?" if close else "check the path, or see `pnnjax datasets`."
    raise PnnjaxError(f"{name!r} is no regular file, folder or named dataset: {remedy}")


def _sparse_pair(
    train: SparseRows, test: Dataset | SparseRows | None, settings: DataSettings
) -> Dataset:
    """Training and test files get one base and one width, though either may omit any index."""
    if isinstance(test, Dataset):
        raise _mixed_formats(train.path)
    files = [train] if test is None else [train, test]
    base, last = min(file.base for file in files), max(file.last for file in files)
    width = last - base + 1
    parts: list[Rows] = []
    notes = []
    for file in files:
        if file.labels is None:
            raise PnnjaxError(f"{file.path} has no labels: start each line with one.")
        parts.append(replace(file.as_rows(base, width), omits_zeros=True))
        rows = counted(len(file.labels), "row")
        notes.append(f"Read {rows} from {file.path}: LIBSVM, indices {base} to {last}.")
    test_rows = None if test is None else parts[1]
    read = READ_BY["libsvm"] + (() if test is None else _as_test(READ_BY["libsvm"]))
    return Dataset(
        str(train.path),
        parts[0],
        test_rows,
        index_base=base,
        sparse_width=None if settings.acts_on_columns else width,
        from_file=True,
        notes=notes,
        settings_read=read,
    )


def _mixed_formats(sparse: Path) -> PnnjaxError:
    return PnnjaxError(
        f"{sparse} is LIBSVM and the other file is not, so their columns cannot be matched: "
        "give --data and --test-data in one format."
    )
