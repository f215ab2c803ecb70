"""A dataset's training and test parts with their labels set apart."""

from dataclasses import replace

import numpy as np

from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.streamed_table import first_row, without_column
from pnnjax.data.table import Dataset, Rows, Table
from pnnjax.data.target import Target, as_table, choose_target, take_target, without_target
from pnnjax.data.unused import no_effect, unread
from pnnjax.data.wording import counted, shown


def labelled_parts(
    dataset: Dataset, settings: DataSettings, notes: list[str]
) -> tuple[list[Rows], int | None]:
    """Set the labels apart in the training and test parts, and say which column held them."""
    train, test, target, number = dataset.train, dataset.test, None, None
    if train.labels is not None and settings.target is not None and not dataset.takes_target:
        train, number = without_target(train, settings, notes)
        if test is not None and test.labels is not None:
            test = _like_training(test, train, settings)
    by_column = settings.acts_on_columns
    if train.labels is None or isinstance(train.inputs, Table) or by_column:
        table = _table(train, dataset.name, settings)
        from_file = table.from_file or dataset.from_file
        table = replace(table, from_file=from_file, omits_zeros=train.omits_zeros)
        if train.labels is None:
            target = choose_target(table, settings)
            notes.append(f"The target is column {shown(target.name or target.number)}.")
            train, number = _labelled(train, table, target, settings, notes), target.number
        elif isinstance(train.inputs, StreamedRows):
            train = replace(train, head=table)
        else:
            train = replace(train, inputs=table)
    if test is not None and test.labels is None:
        table = _table(test, "the test data", replace(settings, categorical=()))
        test = _labelled(test, table, target or choose_target(table, settings), settings, notes)
    train = _without_weightless(train, notes)
    return [train] if test is None else [train, test], number


def _without_weightless(rows: Rows, notes: list[str]) -> Rows:
    """Leave out the rows of weight zero, as scikit-learn does."""
    if rows.weights is None or rows.labels is None or rows.weights.all():
        return rows
    kept = np.flatnonzero(rows.weights)
    notes.append(f"Left out {counted(len(rows.weights) - len(kept), 'row')} of weight zero.")
    inputs = rows.inputs[kept] if isinstance(rows.inputs, np.ndarray) else rows.inputs.take(kept)
    return replace(rows, inputs=inputs, labels=rows.labels[kept], weights=rows.weights[kept])


def _table(rows: Rows, name: str, settings: DataSettings) -> Table:
    if isinstance(rows.inputs, StreamedRows):
        return first_row(rows.inputs, name, settings)
    return as_table(rows.inputs, name, settings)


def _labelled(
    rows: Rows, table: Table, target: Target, settings: DataSettings, notes: list[str]
) -> Rows:
    if isinstance(rows.inputs, StreamedRows):
        number = table.find(str(target.number), "--target").number
        return without_column(rows, rows.inputs, table, number)
    return take_target(table, target, settings, notes, rows.weights)


def _like_training(test: Rows, train: Rows, settings: DataSettings) -> Rows:
    """Drop the target column from the test rows, if they have one."""
    plain = replace(settings, categorical=())
    widths = [len(as_table(rows.inputs, "x_test", plain).columns) for rows in (test, train)]
    return without_target(test, plain, [])[0] if widths[0] > widths[1] else test


def unused_settings(dataset: Dataset, settings: DataSettings) -> list[str]:
    """Write a warning for each setting that this dataset gave nothing to act on."""
    warnings = unread(settings, dataset.settings_read, dataset.name)
    parts = [rows for rows in (dataset.train, dataset.test) if rows is not None]
    if len(parts) == 2 and settings.test_fraction:
        warnings += no_effect(settings, ["test_fraction"], "the test rows were given apart")
    if all(rows.labels is not None for rows in parts):
        warnings += no_effect(settings, ["drop_unlabelled"], "the labels were given apart")
    return warnings
