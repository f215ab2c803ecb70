"""`divide` takes a dataset through stages 2 to 5, and returns its rows as a `Split`."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.audit import (
    audit_columns,
    find_oddities,
    find_unused_settings,
    hash_given_rows,
    recognise_benchmark,
    require_moderate_values,
)
from pnnjax.data.encoding import Encoding, apply_rules, apply_rules_lazily
from pnnjax.data.fitting import fit_encoding
from pnnjax.data.infer import TypedTable
from pnnjax.data.labels import Targets, encode_targets, select_classes
from pnnjax.data.partition import RowIndices, partition_rows, require_training_rows
from pnnjax.data.provenance import Provenance
from pnnjax.data.repeats import KeyedRows
from pnnjax.data.settings import DataSettings, TaskName
from pnnjax.data.sources import dataset_of, read_dataset
from pnnjax.data.streamed import StreamedRows, is_large, select_columns
from pnnjax.data.table import Dataset, GivenInputs, array_to_table
from pnnjax.data.targets import LabelledData, LabelledRows, separate_targets
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, blocks, take_rows
from pnnjax.utils.memory import explain_memory_errors

T = TypeVar("T")


class RowSet(NamedTuple):
    """Some rows, with their targets and any sample weights."""

    x: AnyRows
    y: HostArray
    weight: HostArray | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Split:
    """Training and test rows, finite and numeric, but neither centred nor scaled."""

    x: AnyRows
    """Training inputs, reserved rows first: float64 (m, n), or images in their own dtype."""
    y: HostArray
    """Class indices as int32, or float64 targets."""
    reserved: int
    """How many leading rows preprocessing may be fitted on; the bounds count the others."""
    x_test: AnyRows
    y_test: HostArray
    """As `y`. A class that only test rows have gets no output, and the index after the last."""
    task: TaskName
    encoding: Encoding
    image: bool
    notes: tuple[str, ...]
    """What was read and what was decided, a line each."""
    doubts: tuple[str, ...] = ()
    """Settings that had no effect, and signs that the data is not what was meant."""
    provenance: Provenance
    """The checks of the bounds' assumptions that the rows failed, and the test rows that repeat."""
    keys: HostArray
    """A hash of each row of `x`, and then of each validation row."""
    benchmark: str | None = None
    """The data set that these rows come from, if pnnjax's defaults were developed on it."""
    weight: HostArray | None = None
    """The sample weight of each row of `x`, if any were given."""
    validation: RowSet | None = None
    """(x, y, weight) of the validation rows, which are neither in `x` nor in `x_test`."""
    borrows_columns: bool = False
    """Whether the columns are encoded for existing weights, unlike what the reserved rows give."""
    tasks_open: int = 1
    """How many tasks the reserved rows left the counted ones to choose from. δ is divided by it."""
    weightless_rows: int = 0
    """How many rows were left out, before any were divided, because their weight is zero."""
    _kept: dict[str, tuple[object, Any]] = field(default_factory=dict, init=False)

    def cached(self, name: str, key: object, compute: Callable[[], T]) -> T:
        """Internal: Return `compute()`, or the last value of this name if it had an equal key."""
        if name not in self._kept or self._kept[name][0] != key:
            self._kept.pop(name, None)  # Its memory is then free for the new value.
            self._kept[name] = key, compute()
        value: T = self._kept[name][1]
        return value

    @property
    def warnings(self) -> tuple[str, ...]:
        """The `doubts`, and what the checks of the bounds' assumptions found."""
        return (*self.doubts, *self.provenance.warnings(len(self.y_test)))

    def fingerprint(self) -> str:
        """The SHA-256 of the rows and of their division."""
        parts = (self.x, self.y, self.x_test, self.y_test, self.weight, *(self.validation or ()))
        return self.cached("hash", None, lambda: _hash_arrays(str(self.reserved), parts))

    def test_fingerprint(self) -> str:
        """Internal: The SHA-256 of the test rows and their labels."""
        parts = (self.x_test, self.y_test)
        return self.cached("test hash", None, lambda: _hash_arrays("test", parts))

    def in_memory(self) -> "Split":
        """Internal: Return this split with any streamed rows read into arrays."""
        part = self.validation and self.validation._replace(x=np.asarray(self.validation.x))
        return replace(self, x=np.asarray(self.x), x_test=np.asarray(self.x_test), validation=part)

    def __repr__(self) -> str:
        return (
            f"Split({self.task}, x={self.x.shape}, reserved={self.reserved}, "
            f"x_test={self.x_test.shape})"
        )


def _hash_arrays(prefix: str, arrays: Iterable[AnyRows | None]) -> str:
    """Compute the SHA-256 of a prefix and of these arrays' dtypes, shapes and values."""
    digest = hashlib.sha256(prefix.encode())
    for array in (array for array in arrays if array is not None):
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        for block in blocks(array):
            # Adding zero turns -0.0 into 0.0, so that equal rows have equal bytes.
            digest.update((block + 0).tobytes())
    return digest.hexdigest()


def load_split(settings: DataSettings, seed: int = 0) -> Split:
    """Read the named dataset, file or folder of `settings.data` and divide its rows.

    Args:
        settings: What to read, and how to divide it.
        seed: The seed of the permutation that divides the rows, and of any label noise.

    Returns:
        The rows in their parts, with notes on what was decided.

    >>> load_split(DataSettings(data="digits", subset=500), seed=0)
    Split(classification, x=(643, 8, 8), reserved=143, x_test=(359, 8, 8))
    """
    return divide(read_dataset(settings), settings, seed).in_memory()


def split_arrays(
    x: GivenInputs,
    y: ArrayLike | None,
    settings: DataSettings | None = None,
    seed: int = 0,
    x_test: GivenInputs | None = None,
    y_test: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Split:
    """Divide arrays or data frames. An `x` of three or four dimensions holds images.

    With `y` None, the target is the column `settings.target` of `x`, or its last.

    Args:
        x: An array, a sparse matrix or a data frame.
        y: The labels or targets, or None.
        settings: How to divide the rows.
        seed: The seed of the permutation that divides the rows, and of any label noise.
        x_test: Test rows; by default a share of `x` is held out.
        y_test: Their labels or targets.
        sample_weight: A weight of 0 or more for each row of `x`.

    Returns:
        The rows in their parts, with notes on what was decided.

    >>> split_arrays(np.eye(100), ["no", "yes"] * 50).encoding.classes
    ('no', 'yes')
    """
    settings = settings or DataSettings()
    dataset = dataset_of(x, y, x_test, y_test, sample_weight, settings)
    return divide(dataset, settings, seed).in_memory()


class _EncodedRows(NamedTuple):
    """One part of the rows after encoding."""

    x: AnyRows
    y: HostArray
    keys: HostArray
    """A hash of each row as it was given, by which the audit finds repeats."""

    def take(self, rows: slice) -> "_EncodedRows":
        """Select some of the rows."""
        return _EncodedRows(take_rows(self.x, rows), self.y[rows], self.keys[rows])


@explain_memory_errors("encoding the rows", "use fewer (--subset), or --ignore some columns")
def divide(
    dataset: Dataset, settings: DataSettings, seed: int, like: Encoding | None = None
) -> Split:
    """Divide a dataset's rows, encode them, and audit them.

    Args:
        dataset: The rows as they were read. It is not changed.
        settings: How to divide and encode them.
        seed: The seed of the permutation that divides the rows, and of any label noise.
        like: The encoding of weights to start from, whose columns and classes are kept.

    Returns:
        The rows in their parts. Streamed rows stay streamed.
    """
    if not isinstance(seed, Integral) or seed < 0:
        raise PnnjaxError(f"seed = {seed!r} cannot be used: give a whole number, 0 or more.")
    notes = list(dataset.notes)

    # Stage 2: set the target apart. The columns' types are inferred as they are needed.
    data = separate_targets(dataset, settings, notes)
    if like is not None:
        data = _match_table_of(like, data, dataset.name)
    require_training_rows(len(data.train.labels))

    # Stage 3: divide the rows, and then decide the task and the classes.
    task = settings.task or ("classification" if settings.classes else dataset.task)
    selected = select_classes(data, task, settings)
    if selected is None:
        kept = [np.arange(len(labels)) for labels in data.labels]
    else:
        kept = [np.flatnonzero(y >= 0) for y in selected.values]
    rows = partition_rows(data, kept[0], task, settings, seed)
    known_classes = None if like is None else like.classes or ()
    targets = encode_targets(data, rows, task, selected, settings, seed, known_classes, notes)

    # Stage 4: fit the encoding on the reserved rows, and apply it to all.
    encoding, borrows_columns = fit_encoding(
        dataset, data, rows.reserved, targets.classes, settings, like, notes
    )
    narrowed = _keep_sparse_columns(data.train, encoding)
    train, validation, test = _encode_training_data(
        data.train, narrowed, rows, targets.values[0], encoding, notes
    )
    if like is not None:
        encoding.require_meaning_of(like)
    if data.test is not None:
        test = _encode_test_data(data.test, kept[1], targets.values[1], encoding, notes)
    require_moderate_values(train.x, encoding.names)
    require_moderate_values(train.y, ["target"])
    notes.append(_describe_parts(rows, len(test.y), data.test is not None, encoding))

    # Stage 5: look for signs that the rows are not independent draws.
    reserved = len(rows.reserved)
    parts = train.take(slice(reserved)), train.take(slice(reserved, None)), validation, test
    provenance = _audit(parts, narrowed, encoding, targets, settings)

    weights = data.train.weights
    validation_weight = None if weights is None else weights[rows.validation]
    validation_rows = RowSet(validation.x, validation.y, validation_weight)
    return Split(
        x=train.x,
        y=train.y,
        reserved=reserved,
        x_test=test.x,
        y_test=test.y,
        task=targets.task,
        encoding=encoding,
        image=data.train.is_image,
        notes=tuple(notes),
        doubts=(
            *find_unused_settings(dataset, settings),
            *find_oddities(narrowed, encoding, settings),
        ),
        provenance=provenance,
        keys=np.concatenate([train.keys, validation.keys]),
        benchmark=dataset.benchmark or recognise_benchmark(train.x, test.x),
        weight=None if weights is None else weights[rows.train],
        validation=validation_rows if len(validation.y) else None,
        borrows_columns=borrows_columns,
        tasks_open=targets.tasks_open,
        weightless_rows=data.weightless_rows,
    )


def _match_table_of(like: Encoding, data: LabelledData, source: str) -> LabelledData:
    """View a plain array as a table, if `like` has a rule for each of its columns."""
    inputs = data.train.inputs
    if like.columns and isinstance(inputs, np.ndarray) and inputs.shape[1:] == (len(like.columns),):
        table = TypedTable(array_to_table(inputs, source))
        return data._replace(train=replace(data.train, inputs=table))
    return data


def _keep_sparse_columns(source: LabelledRows, encoding: Encoding) -> LabelledRows:
    """Drop a LIBSVM file's unused columns, and hold its rows in memory if they now fit."""
    if not encoding.sparse_columns or isinstance(source.inputs, TypedTable):
        return source
    x = select_columns(source.inputs, np.array(encoding.sparse_columns))
    return replace(source, inputs=x if is_large(x.shape, x.dtype) else np.asarray(x))


def _encode_training_data(
    source: LabelledRows,
    narrowed: LabelledRows,
    rows: RowIndices,
    y: HostArray,
    encoding: Encoding,
    notes: list[str],
) -> list[_EncodedRows]:
    """Encode the training, the validation and the held-out rows, in that order.

    `narrowed` is `source` after `_keep_sparse_columns`.
    """
    inputs, parts = narrowed.inputs, (rows.train, rows.validation, rows.test)
    encoded: Sequence[AnyRows]
    if isinstance(inputs, TypedTable):
        encoded = apply_rules(encoding.columns, inputs, parts)
    elif isinstance(inputs, StreamedRows):
        notes.append(f"The rows stay {'sparse' if inputs.is_sparse else 'on disk'} until needed.")
        used = apply_rules_lazily(encoding.columns, inputs) if encoding.columns else inputs
        assert used is not None, "streamed rows have no categories"
        encoded = [used.take(part) for part in parts]
    else:
        dtype = inputs.dtype if source.is_image else np.float64
        encoded = [inputs[part].astype(dtype, copy=False) for part in parts]
    keys = hash_given_rows(source, parts, encoded, encoding)
    return [_EncodedRows(encoded[j], y[part], keys[j]) for j, part in enumerate(parts)]


def _encode_test_data(
    source: LabelledRows, kept: HostArray, y: HostArray, encoding: Encoding, notes: list[str]
) -> _EncodedRows:
    """Encode the `kept` rows of a separate test part, exactly as new rows will be encoded."""
    inputs = _keep_sparse_columns(source, encoding).inputs
    x = take_rows(encoding.encode_lazily(inputs, report=notes.extend), kept)
    (keys,) = hash_given_rows(source, [kept], [x], encoding)
    return _EncodedRows(x, y[kept], keys)


def _describe_parts(rows: RowIndices, test_rows: int, is_apart: bool, encoding: Encoding) -> str:
    """Write the note that says how many rows each part has."""
    validation = f"{len(rows.validation):,} for validation, " if len(rows.validation) else ""
    apart = " (given apart)" if is_apart else ""
    return (
        f"Rows: {len(rows.counted):,} counted, {len(rows.reserved):,} reserved, {validation}"
        f"{test_rows:,} for testing{apart}; {' x '.join(map(str, encoding.shape))} inputs each."
    )


def _audit(
    parts: Sequence[_EncodedRows],
    train: LabelledRows,
    encoding: Encoding,
    targets: Targets,
    settings: DataSettings,
) -> Provenance:
    """Check the columns, and compare the reserved, counted, validation and test rows in `parts`."""
    found = Provenance.of_parts(
        [KeyedRows.of(part.keys, part.y if encoding.classes else None, part.x) for part in parts],
        audit_columns(train, encoding, settings.ignore),
        encoding.classes or (),
        [rule.width for rule in encoding.columns],
    )
    return replace(
        found,
        assume_independent=bool(settings.assume_independent),
        no_training_bounds=targets.no_training_bounds,
        no_norm_bounds=targets.no_norm_bounds,
    )
