"""Stage 1: read what `data`, `test_data` or a path to predict on refers to, as a `Dataset`.

A name goes to `datasets`, a file to `readers`, and arrays from Python to `arrays`.
"""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds.allowance import ALLOWANCES
from pnnjax.data.arrays import check_inputs, check_rows_and_labels, check_weights
from pnnjax.data.datasets import DATASETS, is_named_dataset, load_named
from pnnjax.data.readers import FORMATS, find_binary_format, read_file
from pnnjax.data.readers.files import DataFile, ReadContext
from pnnjax.data.readers.images import read_idx, read_image_folder
from pnnjax.data.readers.libsvm import SparseRows
from pnnjax.data.readers.parquet import holds_parquet
from pnnjax.data.settings import DataSettings, describe_unread
from pnnjax.data.table import Dataset, GivenInputs, RawInputs, RawRows, RawTable
from pnnjax.data.wording import pluralize
from pnnjax.errors import PnnjaxError, warn
from pnnjax.utils.memory import explain_memory_errors


def read_dataset(settings: DataSettings) -> Dataset:
    """Read the rows of `settings.data`, with those of `settings.test_data` as their test part."""
    train = _read_source(str(settings.data), settings, ReadContext("train"))
    has_labels_apart = isinstance(train, SparseRows) or not train.accepts_target
    if settings.target is not None and has_labels_apart:
        raise PnnjaxError(
            f"target = {settings.target!r} cannot be used, as {settings.data} keeps its labels "
            "apart from its columns: leave out --target."
        )
    dataset = _attach_test_data(train, settings)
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
    if (
        y is not None
        and settings.target is not None
        and settings.target == getattr(y, "name", None)
    ):
        # As in train(frame.drop(columns="y"), frame.y, target="y"), where it only names y.
        dataset.accepts_target = settings.target not in (
            c.name for c in getattr(inputs, "columns", ())
        )
    # pandas, polars and Arrow each have their own name for a categorical type.
    if re.match("(?i)categor|enum|dictionary", str(getattr(y, "dtype", getattr(y, "type", "")))):
        dataset.task = "classification"
    return _attach_test_data(dataset, settings)


def read_inputs(
    name: str,
    settings: DataSettings,
    context: ReadContext,
    width: int,
    index_base: int | None,
    sparse_columns: Sequence[int],
) -> RawInputs:
    """Read the inputs to predict on. A table may still hold its target column.

    A source that has a test part gives that part. `width`, `index_base` and `sparse_columns`
    describe the training data, as a LIBSVM file does not declare its own columns.
    """
    if not is_named_dataset(name):
        file = DataFile(_find_path(name), settings, context)
        if find_binary_format(file) == "idx":  # No file of labels need lie beside it.
            warn(describe_unread(settings, FORMATS["idx"].options, name))
            return check_inputs(read_idx(file.path), name)
    found = _read_source(name, settings, context)
    if isinstance(found, Dataset):
        warn(describe_unread(settings, found.used_options, name))
        return (found.test or found.train).inputs
    warn(describe_unread(settings, FORMATS["libsvm"].options, name))
    base = found.base if index_base is None else index_base
    return found.to_rows(base, width, np.array(sparse_columns) if sparse_columns else None).inputs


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
    test = None if settings.test_data is None else _read_test_data(settings, train)
    if isinstance(train, SparseRows):
        return _join_sparse_files(train, test, settings)
    if isinstance(test, SparseRows):
        raise _mixed_formats_error(test.path)
    if test is not None:
        train.notes += test.notes
        if train.test is not None:
            train.notes.append(f"The test part of {train.name} gives way to {test.name}.")
        train.test = test.test or test.train
        train.used_options += _rename_for_test_file(test.used_options)
    return train


def _read_test_data(settings: DataSettings, train: Dataset | SparseRows) -> Dataset | SparseRows:
    """Read the test file. The training table's names help to recognise its header."""
    name = str(settings.test_data)
    if _find_path(name).resolve() == Path(settings.data).expanduser().resolve():
        raise PnnjaxError(
            f"{name} is both the training and the test data, so nothing would be held out: "
            "give another --test-data, or leave it out."
        )
    inputs = train.train.inputs if isinstance(train, Dataset) else None
    names = [c.name for c in inputs.columns if c.name] if isinstance(inputs, RawTable) else []
    return _read_source(name, settings, ReadContext("test", tuple(names)))


def _rename_for_test_file(options: tuple[str, ...]) -> tuple[str, ...]:
    """Translate a format's options into the settings that they stand for in a test file."""
    return tuple("test_skip_lines" if name == "skip_lines" else name for name in options)


def _join_sparse_files(
    train: SparseRows, test: Dataset | SparseRows | None, settings: DataSettings
) -> Dataset:
    """Give a LIBSVM training file and any test file one index base and one width.

    Either file may omit any index, so neither tells these alone.
    """
    if isinstance(test, Dataset):
        raise _mixed_formats_error(train.path)
    files = [train] if test is None else [train, test]
    base, last = min(file.base for file in files), max(file.last for file in files)
    width = last - base + 1
    parts: list[RawRows] = []
    notes = []
    for file in files:
        if file.labels is None:
            raise PnnjaxError(f"{file.path} has no labels: start each line with one.")
        parts.append(replace(file.to_rows(base, width), omits_zeros=True))
        rows = pluralize(len(file.labels), "row")
        notes.append(f"Read {rows} from {file.path}: LIBSVM, indices {base} to {last}.")
    test_rows = None if test is None else parts[1]
    options = FORMATS["libsvm"].options
    if test is not None:
        options += _rename_for_test_file(options)
    return Dataset(
        str(train.path),
        parts[0],
        test_rows,
        index_base=base,
        sparse_width=None if settings.acts_on_columns else width,
        from_file=True,
        notes=notes,
        used_options=options,
    )


def _mixed_formats_error(sparse: Path) -> PnnjaxError:
    """Build the error for a LIBSVM file that is paired with a file of another format."""
    return PnnjaxError(
        f"{sparse} is LIBSVM and the other file is not, so their columns cannot be matched: "
        "give --data and --test-data in one format."
    )
