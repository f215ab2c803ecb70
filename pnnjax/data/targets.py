"""Stage 2 begins here: set the target apart from the inputs, and make tables `TypedTable`s.

The target is a column of the table unless the source keeps its labels apart. A plain array becomes
a table only if something refers to its columns. A streamed array never does: its first row stands
in for it, so that columns can still be found and named.

`infer_task` tells the target's own type: classes, or a real number.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pnnjax.data.arrays import cast_whole_labels
from pnnjax.data.infer import TypedColumn, TypedTable
from pnnjax.data.settings import DataSettings, TaskName
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.table import Dataset, RawColumn, RawInputs, RawRows, RawTable, array_to_table
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import by_blocks
from pnnjax.utils.messages import pluralize

MAX_CLASSES = 1000
FEW_VALUES = 20
"""The number of whole values up to which a target is readily taken for classes."""


@dataclass(frozen=True)
class LabelledRows:
    """The training part or the test part of a dataset, with its labels apart from its inputs."""

    inputs: HostArray | StreamedRows | TypedTable
    labels: HostArray
    """The original labels or real targets: numbers, or strings held as objects."""
    weights: HostArray | None = None
    has_declared_labels: bool = False
    """Whether the labels were declared as categories, so that every spelling is meant."""
    head: RawTable | None = None
    """The first row of streamed inputs, if they are treated as a table. It numbers the columns."""
    omits_zeros: bool = False
    """As in `Dataset`."""

    @property
    def is_image(self) -> bool:
        """Whether each row is an image."""
        return not isinstance(self.inputs, TypedTable) and self.inputs.ndim > 2


class LabelledData(NamedTuple):
    """A dataset after its target has been set apart."""

    train: LabelledRows
    test: LabelledRows | None
    """The source's own test part. Without one, test rows are held out of `train` later."""
    target_number: int | None
    """The column that held the target, counted from 1, if one did."""
    weightless_rows: int
    """How many training rows were left out because their weight is zero."""

    @property
    def labels(self) -> list[HostArray]:
        """The labels of the training part, and of the test part if there is one."""
        return [rows.labels for rows in (self.train, self.test) if rows is not None]


def separate_targets(dataset: Dataset, settings: DataSettings, notes: list[str]) -> LabelledData:
    """Set the labels apart in the training and test parts, and append what was done to `notes`.

    Training rows of weight zero are left out, as scikit-learn leaves them out.
    """
    train, test, number = dataset.train, dataset.test, None
    # The encoding will say which of the test part's columns are categories.
    test_settings = replace(settings, categorical=())
    if settings.target is not None and dataset.has_unnamed_labels:
        train, column = _drop_label_copy(train, settings)
        notes.append(f"The target is {column.title}, which is no input.")
        number = column.number
        if test is not None and test.labels is not None:
            test_width = len(_build_table(test.inputs, "x_test", test_settings).columns)
            if test_width > len(_build_table(train.inputs, "x", test_settings).columns):
                test, _ = _drop_label_copy(test, test_settings)

    table, target = None, None
    if _needs_table(train) or settings.acts_on_columns:
        table = _view_as_table(train.inputs, dataset.name, settings)
        table = replace(table, from_file=dataset.from_file, omits_zeros=dataset.omits_zeros)
        if train.labels is None:
            target = _choose_target(table, settings)
            notes.append(f"The target is {target.raw.title}.")
            number = target.number
    labelled = _label_rows(train, table, target, settings, notes)
    labelled = replace(labelled, omits_zeros=dataset.omits_zeros)

    labelled_test = None
    if test is not None:
        table = None
        if _needs_table(test):
            table = _view_as_table(test.inputs, "the test data", test_settings)
        labelled_test = _label_rows(test, table, target, settings, notes)

    labelled, weightless = _drop_weightless_rows(labelled)
    if weightless:
        notes.append(f"Left out {pluralize(weightless, 'row')} of weight zero.")
    return LabelledData(labelled, labelled_test, number, weightless)


def _needs_table(rows: RawRows) -> bool:
    """Tell whether the rows are a table already, or hold their target in a column."""
    return rows.labels is None or isinstance(rows.inputs, RawTable)


def _view_as_table(inputs: RawInputs, source: str, settings: DataSettings) -> RawTable:
    """View the inputs as a table, of which streamed rows give only their first row."""
    if not isinstance(inputs, StreamedRows):
        return _build_table(inputs, source, settings)
    if settings.categorical or settings.missing is not None:
        raise PnnjaxError(
            f"{source} is so large that it is streamed as plain numbers: encode its categories "
            "and fill its gaps first, and leave out --categorical and --missing."
        )
    return _build_table(inputs[:1], source, settings)


def _build_table(inputs: RawInputs, source: str, settings: DataSettings) -> RawTable:
    """Make a table of all the inputs, with `--categorical` and `--missing` applied."""
    if not isinstance(inputs, RawTable) and inputs.ndim != 2:
        raise PnnjaxError(
            f"{source} holds images, which have no columns: give their labels apart, "
            "and neither --ignore nor --categorical."
        )
    table = inputs if isinstance(inputs, RawTable) else array_to_table(inputs, source)
    categorical = table.find_numbers(settings.categorical, "--categorical")
    columns = tuple(
        replace(c, is_categorical=True) if c.number in categorical else c for c in table.columns
    )
    missing = table.missing if settings.missing is None else settings.missing
    return replace(table, columns=columns, missing=missing)


def _choose_target(table: RawTable, settings: DataSettings) -> TypedColumn:
    """Find the column that `--target` names, or else the last one that is not ignored."""
    if len(table.columns) < 2:
        raise PnnjaxError(
            f"{table.source} has one column, and needs inputs beside the target: "
            "if it has more, name what separates them with --delimiter."
        )
    if settings.target is not None:
        column = table.find(settings.target, "--target")
    else:
        ignored = table.find_numbers(settings.ignore, "--ignore")
        column = max(table.columns, key=lambda c: (c.number not in ignored, c.number))
    return TypedColumn(table, column)


def _label_rows(
    rows: RawRows,
    table: RawTable | None,
    target: TypedColumn | None,
    settings: DataSettings,
    notes: list[str],
) -> LabelledRows:
    """Set the labels of the training part or the test part apart.

    `table` is the rows' view as a table, if they need one. `target` is the training table's target
    column, if it has one, which also says where a test table has its own.
    """
    inputs, weights = rows.inputs, rows.weights
    if rows.labels is not None:
        if isinstance(inputs, StreamedRows):
            return LabelledRows(inputs, rows.labels, weights, head=table)
        typed = np.asarray(inputs) if table is None else TypedTable(table)
        return LabelledRows(typed, rows.labels, weights)
    assert table is not None
    target = target or _choose_target(table, settings)
    if not isinstance(inputs, StreamedRows):
        return _take_target(table, weights, target, settings, notes)
    column = table.find(str(target.number), "--target")
    index = column.number - 1
    labels = by_blocks(lambda block: block[:, 0], inputs.with_columns(np.array([index])))
    others = inputs.with_columns(np.delete(np.arange(inputs.shape[1]), index))
    return LabelledRows(others, cast_whole_labels(labels), weights, head=table.drop(column))


def _take_target(
    table: RawTable,
    weights: HostArray | None,
    target: TypedColumn,
    settings: DataSettings,
    notes: list[str],
) -> LabelledRows:
    """Move the column that corresponds to `target` from a table to the labels.

    A row without a label is refused, or left out under `--drop-unlabelled`.
    """
    # A regression target may be stored as strings, if they all spell numbers.
    is_text = target.holds_text and (settings.task != "regression" or target.looks_like_text)
    key = target.name if target.name and table.has_names else str(target.number)
    column = TypedColumn(table, table.find(key, "--target"))
    if is_text:
        labels, unlabelled = column.categories.to_text(), column.categories.codes < 0
    else:
        labels, unlabelled = column.numbers, np.isnan(column.numbers)
    inputs = table.drop(column.raw)
    if unlabelled.any():
        count = pluralize(int(unlabelled.sum()), "row")
        if not settings.drop_unlabelled or unlabelled.all():
            raise PnnjaxError(
                f"{table.locate(int(np.argmax(unlabelled)), column.raw)}: the target is missing "
                f"({count} in all); fill it in, or give --drop-unlabelled, another --target, or "
                "--missing '?' if NA is a class."
            )
        notes.append(f"Left out {count} of {table.source} with no target.")
        inputs, labels = inputs.take(~unlabelled), labels[~unlabelled]
        weights = None if weights is None else weights[~unlabelled]
    if not is_text:
        labels = cast_whole_labels(labels)
    return LabelledRows(
        TypedTable(inputs), labels, weights, has_declared_labels=column.raw.is_categorical
    )


def _drop_label_copy(rows: RawRows, settings: DataSettings) -> tuple[RawRows, RawColumn]:
    """Drop the column that `target` names from inputs whose labels were given apart.

    The column must equal the labels. It is returned with the rows.
    """
    table = _build_table(rows.inputs, "x", settings)
    column = table.find(str(settings.target), "--target")
    if not equals_labels(column, np.asarray(rows.labels)):
        raise PnnjaxError(
            f"y was given, and target = {settings.target!r} names a column with other values: "
            "give y or target, not both."
        )
    return replace(rows, inputs=table.drop(column)), column


def equals_labels(column: RawColumn, labels: HostArray) -> bool:
    """Tell whether a column is a copy of the labels."""
    return bool(np.all(column.values[:1] == labels[:1]) and np.all(column.values == labels))


def _drop_weightless_rows(rows: LabelledRows) -> tuple[LabelledRows, int]:
    """Leave out the rows of weight zero, and count them."""
    if rows.weights is None or rows.weights.all():
        return rows, 0
    kept = np.flatnonzero(rows.weights)
    inputs = rows.inputs[kept] if isinstance(rows.inputs, np.ndarray) else rows.inputs.take(kept)
    remaining = replace(rows, inputs=inputs, labels=rows.labels[kept], weights=rows.weights[kept])
    return remaining, len(rows.weights) - len(kept)


def infer_task(labels: HostArray, *, image: bool) -> tuple[TaskName, str]:
    """Infer the task from the targets, and give the reason in a few words.

    >>> infer_task(np.array([0.5, 1.5, 4.0]), image=False)
    ('regression', 'the target has fractions')
    """
    if labels.dtype == object:
        return "classification", "the target is text"
    values, counts = np.unique(labels, return_counts=True)
    if len(values) <= 2:
        return "classification", f"the target has {len(values)} values"
    if np.any(values != np.round(values)):
        return "regression", "the target has fractions"
    reason = f"the target has {len(values):,} whole values"
    consecutive = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    # A measured count has thin tails, which a long list of classes seldom has.
    common = counts.min() >= 5
    few = len(values) <= (FEW_VALUES if consecutive or common else FEW_VALUES // 2)
    many = consecutive and (image or (common and counts.min() >= counts.max() / 4))
    if len(values) <= min(MAX_CLASSES, len(labels) / 2) and (few or many):
        return "classification", reason
    return "regression", reason


def foresee_task(labels: HostArray, image: bool) -> TaskName | None:
    """Foresee from the reserved rows what `infer_task` will say, or give None if they cannot."""
    if labels.dtype == object:
        return "classification"
    values, counts = np.unique(labels, return_counts=True)
    # A measurement keeps giving new values, and classes recur.
    if len(values) <= FEW_VALUES // 2 and counts.min() > 1 and len(values) <= len(labels) / 3:
        return "classification" if len(values) <= 2 or np.all(values % 1 == 0) else "regression"
    if np.any(values % 1):
        return "regression" if len(values) > 2 else None
    if values[0] >= -1 and values[-1] <= (MAX_CLASSES if image else FEW_VALUES // 2):
        return "classification"
    could_be_classes = len(values) <= FEW_VALUES or (values[0] >= 0 and values[-1] <= MAX_CLASSES)
    return None if could_be_classes else "regression"
