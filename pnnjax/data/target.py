"""Take the target column out of a table."""

from dataclasses import dataclass, replace

import numpy as np

from pnnjax.data.cells import as_numbers, as_text, holds_text, without_type
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Column, Inputs, Rows, Table, table_of
from pnnjax.data.wording import counted
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray


@dataclass(frozen=True)
class Target:
    """Where a table keeps its target, and whether that is text."""

    number: int
    name: str | None
    text: bool


def as_table(inputs: Inputs, source: str, settings: DataSettings) -> Table:
    """View the inputs as a table that carries the settings for single columns."""
    if not isinstance(inputs, Table) and inputs.ndim != 2:
        raise PnnjaxError(
            f"{source} holds images, which have no columns: give their labels apart, "
            "and neither --ignore nor --categorical."
        )
    table = inputs if isinstance(inputs, Table) else table_of(inputs, source)
    text = table.numbers_of(settings.categorical, "--categorical")
    columns = tuple(
        replace(c, declared_text=True) if c.number in text else c for c in table.columns
    )
    missing = table.missing if settings.missing is None else tuple(map(str, settings.missing))
    return replace(table, columns=columns, missing=missing)


def choose_target(table: Table, settings: DataSettings) -> Target:
    if len(table.columns) < 2:
        raise PnnjaxError(
            f"{table.source} has one column, and needs inputs beside the target: "
            "if it has more, name what separates them with --delimiter."
        )
    if settings.target is not None:
        column = table.find(settings.target, "--target")
    else:
        ignored = table.numbers_of(settings.ignore, "--ignore")
        column = max(table.columns, key=lambda c: (c.number not in ignored, c.number))
    text = holds_text(table, column)
    if text and settings.task == "regression":
        text = holds_text(table, without_type(column))
    return Target(column.number, column.name, text)


def take_target(
    table: Table,
    target: Target,
    settings: DataSettings,
    notes: list[str],
    weights: HostArray | None = None,
) -> Rows:
    """Separate inputs from labels. A row without a label stops the load unless told otherwise."""
    key = target.name if target.name and table.named else str(target.number)
    column = table.find(key, "--target")
    labels = as_text(table, column) if target.text else as_numbers(table, column)
    gaps = np.array([v is None for v in labels]) if target.text else np.isnan(labels)
    inputs = table.without(column)
    if gaps.any():
        if not settings.drop_unlabelled or gaps.all():
            raise _unlabelled(table, column, gaps)
        notes.append(
            f"Left out {counted(int(gaps.sum()), 'row')} of {table.source} with no target."
        )
        inputs, labels = inputs.take(~gaps), labels[~gaps]
        weights = None if weights is None else weights[~gaps]
    labels = labels if target.text else whole_if_possible(labels)
    return Rows(inputs, labels, weights, declared_labels=column.declared_text)


def whole_if_possible(labels: HostArray) -> HostArray:
    """Convert the labels to integers if all are whole, as a reader parses 2 as 2.0."""
    whole = np.all(labels == np.round(labels)) and np.all(np.abs(labels) < 2**53)
    return labels.astype(np.int64) if whole else labels


def _unlabelled(table: Table, column: Column, gaps: HostArray) -> PnnjaxError:
    return PnnjaxError(
        f"{table.place(int(np.argmax(gaps)), column)}: the target is missing "
        f"({counted(int(gaps.sum()), 'row')} in all); fill it in, or give --drop-unlabelled, "
        "another --target, or --missing '?' if NA is a class."
    )


def without_target(rows: Rows, settings: DataSettings, notes: list[str]) -> tuple[Rows, int]:
    """Labels were given apart and `target` names their column too: take it out of the inputs."""
    table = as_table(rows.inputs, "x", settings)
    column = table.find(str(settings.target), "--target")
    if not holds_labels(column, np.asarray(rows.labels)):
        raise PnnjaxError(
            f"y was given, and target = {settings.target!r} names a column with other values: "
            "give y or target, not both."
        )
    notes.append(f"The target is {column.title}, which is no input.")
    return replace(rows, inputs=table.without(column)), column.number


def holds_labels(column: Column, labels: HostArray) -> bool:
    """Whether the column is a copy of the labels."""
    return bool(np.all(column.values[:1] == labels[:1]) and np.all(column.values == labels))
