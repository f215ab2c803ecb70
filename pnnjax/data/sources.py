"""Stage 1: read what `data`, `test_data` or a path to predict on refers to, as a `Dataset`.

A name goes to `datasets`, a file to `readers`, and arrays from Python to `arrays`.
"""

import difflib
import re
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from pnnjax.bounds.allowance import ALLOWANCES
from pnnjax.data.arrays import check_inputs, check_rows_and_labels, check_weights
from pnnjax.data.datasets import DATASETS, is_named_dataset, load_named
from pnnjax.data.readers import FORMATS, find_binary_format, read_file
from pnnjax.data.readers.files import DataFile, ReadContext
from pnnjax.data.readers.images import read_idx, read_image_folder
from pnnjax.data.readers.libsvm import SparseRows, join_libsvm
from pnnjax.data.readers.parquet import holds_parquet
from pnnjax.data.settings import DataSettings, describe_unread
from pnnjax.data.table import Dataset, GivenInputs, RawInputs, RawTable
from pnnjax.errors import PnnjaxError, warn
from pnnjax.utils.memory import explain_memory_errors


def read_dataset(settings: DataSettings) -> Dataset:
    """Read the rows of `settings.data`, with those of `settings.test_data` as their test part."""
    train = _read_source(settings.data, settings, ReadContext("train"))
    has_labels_apart = isinstance(train, SparseRows) or train.has_unnamed_labels
    if settings.target is not None and has_labels_apart:
        raise PnnjaxError(
            f"target = {settings.target!r} cannot be used, as {settings.data} keeps its labels "
            "apart from its columns: leave out --target."
        )
    dataset = _attach_test_data(train, settings)
    if not is_named_dataset(settings.data):
        return replace(dataset, from_file=True)
    return replace(dataset, benchmark=dataset.name if dataset.name in ALLOWANCES else None)


def dataset_of(
    x: GivenInputs,
    y: ArrayLike | None,
    x_test: GivenInputs | None,
    y_test: ArrayLike | None,
    sample_weight: ArrayLike | None,
    settings: DataSettings,
) -> Dataset:
    """Check arrays or data frames that were given in Python, and gather them in a dataset.

    With `y` None the target is a column of `x`. The test part is `x_test`, or `settings.test_data`.
    """
    if (x_test is None and y_test is not None) or (
        x_test is not None and (y is None) != (y_test is None)
    ):
        raise PnnjaxError("only one of x_test and y_test was given: give both or neither.")
    if x_test is not None and settings.test_data is not None:
        raise PnnjaxError(
            f"both x_test and test_data = {settings.test_data!r} were given: give one."
        )
    test = None if x_test is None else check_rows_and_labels(x_test, y_test, "x_test", "y_test")
    dataset = Dataset("x", check_rows_and_labels(x, y, "x", "y"), test)
    inputs = dataset.train.inputs
    if sample_weight is not None:
        dataset.train = replace(dataset.train, weights=check_weights(sample_weight, len(inputs)))
    # As in train(frame.drop(columns="y"), frame.y, target="y"), where `target` only names y.
    if settings.target == getattr(y, "name", None):
        dataset.target_names_labels = settings.target not in _list_names(dataset)
    # pandas, polars and Arrow each have their own name for a categorical type.
    if re.match("(?i)categor|enum|dictionary", str(getattr(y, "dtype", getattr(y, "type", "")))):
        dataset.task = "classification"
    return _attach_test_data(dataset, settings)


def read_inputs(name: str, settings: DataSettings, context: ReadContext) -> RawInputs | SparseRows:
    """Read the inputs to predict on. A table may still hold its target column.

    A source that has a test part gives that part. LIBSVM rows stay sparse, since only the training
    data can tell their columns.
    """
    if not is_named_dataset(name):
        file = DataFile(_find_path(name), settings, context)
        if find_binary_format(file) == "idx":  # No file of labels need lie beside it.
            warn(describe_unread(settings, FORMATS["idx"].options, name))
            return check_inputs(read_idx(file.path), name)
    found = _read_source(name, settings, context)
    warn(describe_unread(settings, found.used_options, name))
    return found if isinstance(found, SparseRows) else (found.test or found.train).inputs


@explain_memory_errors("reading the data", "give a smaller file, or an NPY file, which is streamed")
def _read_source(name: str, settings: DataSettings, context: ReadContext) -> Dataset | SparseRows:
    """Read a named dataset, a file or a folder. A name wins over a file of that name."""
    if is_named_dataset(name):
        dataset = load_named(name, settings)
        if Path(name).exists():
            dataset.notes.append(f"{name} means the named dataset; ./{name} is the one here.")
        return dataset
    path = _find_path(name)
    if path.is_dir() and not holds_parquet(path):
        return read_image_folder(path)
    return read_file(DataFile(path, settings, context))


def _find_path(name: str) -> Path:
    """Return the path of an existing file or folder, or refuse it and suggest a dataset's name."""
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


def _attach_test_data(train: Dataset | SparseRows, settings: DataSettings) -> Dataset:
    """Read `settings.test_data`, if that is set, and make it the test part."""
    name = settings.test_data
    if name is None:
        return join_libsvm([train], settings) if isinstance(train, SparseRows) else train
    if _find_path(name).resolve() == Path(settings.data).expanduser().resolve():
        raise PnnjaxError(
            f"{name} is both the training and the test data, so nothing would be held out: "
            "give another --test-data, or leave it out."
        )
    test = _read_source(name, settings, ReadContext("test", _list_names(train)))
    if isinstance(train, Dataset) and isinstance(test, Dataset):
        train.notes += test.notes
        if train.test is not None:
            train.notes.append(f"The test part of {train.name} gives way to {test.name}.")
        train.test = test.test or test.train
        train.used_options += test.used_options
        return train
    sparse = [part for part in (train, test) if isinstance(part, SparseRows)]
    if len(sparse) == 1:
        raise PnnjaxError(
            f"{sparse[0].path} is LIBSVM and the other file is not, so their columns cannot be "
            "matched: give --data and --test-data in one format."
        )
    return join_libsvm(sparse, settings)


def _list_names(found: Dataset | SparseRows) -> tuple[str, ...]:
    """List the names of the training table's columns. Any other kind of input has none."""
    inputs = found.train.inputs if isinstance(found, Dataset) else None
    return tuple(c.name for c in inputs.columns if c.name) if isinstance(inputs, RawTable) else ()
