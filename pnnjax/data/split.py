"""Divide rows into test, reserved and counted ones by one permutation that ignores the labels."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.benchmarks import recognise
from pnnjax.data.column_checks import column_checks
from pnnjax.data.columns import fit_rules, refit_rules
from pnnjax.data.doubts import doubts, require_moderate
from pnnjax.data.encoding import Encoding
from pnnjax.data.labels import Classes, Label, infer_task, with_noise
from pnnjax.data.parts import labelled_parts, unused_settings
from pnnjax.data.provenance import Provenance
from pnnjax.data.repeats import row_keys
from pnnjax.data.rules import ColumnRule, apply_rules, lost_in_encoding
from pnnjax.data.settings import DataSettings, Task
from pnnjax.data.sources import dataset_of, read_dataset
from pnnjax.data.sparse_columns import drop_unused
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.streamed_table import streamed_rules, under_rules
from pnnjax.data.table import Dataset, GivenInputs, Rows, Table, table_of
from pnnjax.data.wording import counted, listed, shown
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, blocks, taken
from pnnjax.utils.memory import advising

MIN_TRAINING_ROWS = 4


class Part(NamedTuple):
    """Rows with their targets, and their sample weights if they have any."""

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
    task: Task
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
    validation: Part | None = None
    """(x, y, weight) of the validation rows, which are neither in `x` nor in `x_test`."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """The `doubts`, and what the checks of the bounds' assumptions found."""
        return (*self.doubts, *self.provenance.warnings(len(self.y_test)))

    def fingerprint(self) -> str:
        """The SHA-256 of the rows and of their division."""
        parts = (self.x, self.y, self.x_test, self.y_test, self.weight, *(self.validation or ()))
        return _digest(str(self.reserved), parts)

    def test_fingerprint(self) -> str:
        return _digest("test", (self.x_test, self.y_test))

    def in_memory(self) -> "Split":
        # With any streamed rows read.
        part = self.validation and self.validation._replace(x=np.asarray(self.validation.x))
        return replace(self, x=np.asarray(self.x), x_test=np.asarray(self.x_test), validation=part)

    def __repr__(self) -> str:
        return (
            f"Split({self.task}, x={self.x.shape}, reserved={self.reserved}, "
            f"x_test={self.x_test.shape})"
        )


def _digest(prefix: str, arrays: Iterable[AnyRows | None]) -> str:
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
        seed: Of the permutation that divides the rows, and of any label noise.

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
        seed: Of the permutation that divides the rows, and of any label noise.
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


def default_reserved(training_rows: int) -> int:
    """A tenth of the rows, from 20 to 1,000, but never more than a third of them."""
    return min(1000, max(20, training_rows // 10), max(1, training_rows // 3))


def row_order(rows: int, seed: int) -> HostArray:
    """Draw the permutation that deals out the test, reserved, counted and validation rows."""
    return np.random.default_rng(seed).spawn(1)[0].permutation(rows)


@advising("encoding the rows", "use fewer (--subset), or --ignore some columns")
def divide(
    dataset: Dataset, settings: DataSettings, seed: int, like: Encoding | None = None
) -> Split:
    """Divide and encode the rows. Streamed rows stay so, and the dataset is left as it is.

    `like` is the encoding of weights to go on from, whose columns and classes are kept.
    """
    if not isinstance(seed, Integral) or seed < 0:
        raise PnnjaxError(f"seed = {seed!r} cannot be used: give a whole number, 0 or more.")
    _, *noise_rngs = np.random.default_rng(seed).spawn(3)
    notes = list(dataset.notes)
    parts, target_number = labelled_parts(dataset, settings, notes)
    inputs = parts[0].inputs
    if (
        like
        and like.columns
        and isinstance(inputs, np.ndarray)
        and inputs.shape[1:] == (len(like.columns),)
    ):
        parts[0] = replace(parts[0], inputs=table_of(inputs, dataset.name))
    _check_enough(len(inputs))
    image = not isinstance(inputs, Table) and inputs.ndim > 2
    labels = [np.asarray(part.labels) for part in parts]
    task = _decide_task(dataset, labels[0], settings, image, notes)
    if task == "classification":
        keeps_spellings = parts[0].declared_labels or like is not None
        classes, ys, kept = _class_indices(labels, settings, keeps_spellings, noise_rngs, notes)
    else:
        classes, ys = None, _regression_targets(labels, settings)
        kept = [np.arange(len(y)) for y in ys]

    order = kept[0][row_order(len(kept[0]), seed)]
    held_out = 0 if len(parts) == 2 else _share(len(order), settings.test_share)
    test_rows, train_rows = order[:held_out], order[held_out:]
    validating = _share(len(train_rows), settings.validation_fraction)
    reserved, rows = _reserved_and_counted(len(train_rows), validating, settings)
    # From the end, so that they change neither the reserved rows nor a subset.
    validation_rows = train_rows[len(train_rows) - validating :]
    train_rows = train_rows[: reserved + rows]

    wanted = train_rows, test_rows, validation_rows
    as_read, sparse_columns = parts, tuple[int, ...]()
    # A class is the same with or without a row's other columns. A real target is not, as they
    # count in the row's length, so there the counted rows must not decide. Nor may they for a
    # run that picks its rows, or behind a user's feature map, of which nothing is known.
    if classes is None or settings.hides_counted_rows:
        parts, sparse_columns = drop_unused(
            parts, dataset, train_rows[:reserved], "reserved", notes
        )
    elif dataset.sparse_columns is not None:
        parts, sparse_columns = drop_unused(parts, dataset, train_rows, "training", notes)
    rules, (x, x_test, x_validation) = _encoded(
        parts[0], train_rows[:reserved], wanted, settings, notes, like.columns if like else ()
    )
    weights = parts[0].weights
    weight, validation_weight = (None if weights is None else weights[part] for part in wanted[::2])
    encoding = Encoding(
        shape=x.shape[1:],
        classes=classes,
        columns=rules,
        target_number=target_number,
        missing=None if settings.missing is None else tuple(map(str, settings.missing)),
        index_base=dataset.index_base,
        sparse_columns=sparse_columns,
        sparse_width=dataset.sparse_width if sparse_columns else None,
    )
    if like is not None:
        encoding.require_meaning_of(like)
    y, y_test = ys[0][train_rows], ys[0][test_rows]
    if len(parts) == 2:
        x_test, unseen = encoding.encode_quietly(parts[1].inputs)
        x_test, y_test = taken(x_test, kept[1]), ys[1][kept[1]]
        notes += unseen
    require_moderate(x, encoding.names)
    require_moderate(y, ["target"])
    if classes and (absent := sorted(set(range(len(classes))) - set(y.tolist()))):
        notes.append(f"No training row has the class {listed(classes[i] for i in absent)}.")
    for_validation = f"{validating:,} for validation, " if validating else ""
    apart = " (given apart)" if len(parts) == 2 else ""
    notes.append(
        f"Rows: {rows:,} counted, {reserved:,} reserved, {for_validation}{len(y_test):,} for "
        f"testing{apart}; {' x '.join(map(str, x.shape[1:]))} inputs each."
    )
    validation = Part(x_validation, ys[0][validation_rows], validation_weight)
    tested = (as_read[1], kept[1]) if len(parts) == 2 else (as_read[0], test_rows)
    sources = (as_read[0], train_rows), (as_read[0], validation_rows), tested
    keys, validation_keys, test_keys = _keys(encoding, (x, x_validation, x_test), sources)
    failed_columns = column_checks(parts[0], encoding)
    provenance = Provenance.of_keys(
        keys[reserved:], keys[:reserved], validation_keys, test_keys, failed_columns
    )
    return Split(
        x=x,
        y=y,
        reserved=reserved,
        x_test=x_test,
        y_test=y_test,
        task=task,
        encoding=encoding,
        image=image,
        notes=tuple(notes),
        doubts=(*unused_settings(dataset, settings), *doubts(parts[0], encoding, settings)),
        provenance=replace(provenance, assume_independent=bool(settings.assume_independent)),
        keys=np.concatenate([keys, validation_keys]),
        benchmark=dataset.benchmark or recognise(x, x_test),
        weight=weight,
        validation=validation if validating else None,
    )


def _encoded(
    train: Rows,
    reserved: HostArray,
    wanted: Sequence[HostArray],
    settings: DataSettings,
    notes: list[str],
    like: tuple[ColumnRule, ...],
) -> tuple[tuple[ColumnRule, ...], Sequence[AnyRows]]:
    """Fit a table's rules on the reserved rows, and encode each list of rows in `wanted`."""
    inputs, rules = train.inputs, tuple[ColumnRule, ...]()
    if isinstance(inputs, Table):
        if like:
            rules = refit_rules(like, inputs, reserved, settings)
        else:
            rules = fit_rules(inputs, reserved, settings, notes)
        return rules, apply_rules(rules, inputs, wanted)
    if isinstance(inputs, StreamedRows):
        notes.append(f"The rows stay {'sparse' if inputs.is_sparse else 'on disk'} until needed.")
        if train.head is not None:
            rules = streamed_rules(train.head, inputs, reserved, settings, notes, like)
            chosen = under_rules(rules, inputs)
            assert chosen is not None, "streamed rows have no categories"
            inputs = chosen
        return rules, [inputs.take(rows) for rows in wanted]
    dtype = inputs.dtype if inputs.ndim > 2 else np.float64
    return rules, [inputs[rows].astype(dtype, copy=False) for rows in wanted]


def _keys(
    encoding: Encoding, encoded: Sequence[AnyRows], sources: Sequence[tuple[Rows, HostArray]]
) -> Iterator[HostArray]:
    """Hash each part's rows as they were given. `sources` has where they stood."""
    lost: dict[int, HostArray] = {}
    for x, (source, places) in zip(encoded, sources, strict=True):
        if encoding.sparse_columns and not isinstance(source.inputs, Table):
            yield row_keys(taken(source.inputs, places))
        elif encoding.columns and isinstance(source.inputs, Table):
            if id(source) not in lost:
                lost[id(source)] = lost_in_encoding(encoding.columns, source.inputs)
            yield row_keys(x) + lost[id(source)][places]
        else:
            yield row_keys(x)


def _decide_task(
    dataset: Dataset, labels: HostArray, settings: DataSettings, image: bool, notes: list[str]
) -> Task:
    if task := settings.task or ("classification" if settings.classes else dataset.task):
        notes.append(f"The task is {task}.")
        return task
    task, reason = infer_task(labels, image=image)
    notes.append(f"The task is {task}, as {reason}; --task changes that.")
    return task


def _class_indices(
    labels: list[HostArray],
    settings: DataSettings,
    keeps_spellings: bool,
    rngs: list[np.random.Generator],
    notes: list[str],
) -> tuple[tuple[Label, ...], list[HostArray], list[HostArray]]:
    """Find the classes, each part's class indices, and which of its rows have a class."""
    classes = Classes.of(labels[0], settings.classes, keeps_spellings)
    ys = [classes.encode(part, notes) for part in labels]
    kept = [np.flatnonzero(y >= 0) for y in ys]
    left_out = sum(len(y) - len(rows) for y, rows in zip(ys, kept, strict=True))
    others = f"; left out {counted(left_out, 'row')} of other classes" if left_out else ""
    notes.append(f"{len(classes.names)} classes: {listed(classes.names)}{others}.")
    if chance := settings.label_noise:
        notes.append(f"Each label was replaced by a random class with chance {chance:g}.")
        ys = [with_noise(y, chance, len(classes.names), rngs[i]) for i, y in enumerate(ys)]
    return classes.names, ys, kept


def _regression_targets(labels: list[HostArray], settings: DataSettings) -> list[HostArray]:
    if settings.classes is not None or settings.label_noise:
        raise PnnjaxError(
            "--classes and --label-noise need classes, and the task is regression: "
            "leave them out, or give --task classification."
        )
    for part in labels:
        if part.dtype == object:
            raise PnnjaxError(
                f"the target holds text such as {shown(part[0])}, and regression needs numbers: "
                "name another column with --target, or give --task classification."
            )
    return [part.astype(np.float64) for part in labels]


def _share(rows: int, fraction: float) -> int:
    return max(1, round(rows * fraction)) if fraction else 0


def _check_enough(rows: int) -> None:
    if rows < MIN_TRAINING_ROWS:
        raise PnnjaxError(
            f"too few rows: {counted(rows, 'sample')} to train on, where at least "
            f"{MIN_TRAINING_ROWS} are needed; give more data or a smaller --test-fraction."
        )


def _reserved_and_counted(
    training: int, validating: int, settings: DataSettings
) -> tuple[int, int]:
    available = training - validating
    _check_enough(available)
    # The default ignores `subset`, so that a larger subset contains every smaller one.
    reserved = int(settings.reserved or default_reserved(training))
    if reserved >= available:
        raise PnnjaxError(
            f"reserved = {reserved} leaves none of the {available:,} training rows for the bounds "
            "to count: give a smaller --reserved or --validation-fraction."
        )
    if (settings.subset or 0) > available - reserved:
        raise PnnjaxError(
            f"subset = {settings.subset} is more than the {available - reserved:,} training rows "
            f"beside the {reserved:,} reserved ones: give a smaller --subset."
        )
    return reserved, int(settings.subset or available - reserved)
