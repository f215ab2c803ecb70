"""The columns of a streamed table, decided as they are for any other."""

from dataclasses import replace

import numpy as np

from pnnjax.data.rules import ColumnRule
from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.table import Rows, Table
from pnnjax.data.target import as_table, whole_if_possible
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import by_blocks


def first_row(x: StreamedRows, name: str, settings: DataSettings) -> Table:
    """Read the first row as a table, by which to find and name the columns."""
    if settings.categorical or settings.missing is not None:
        raise PnnjaxError(
            f"{name} is so large that it is streamed as plain numbers: encode its categories and "
            "fill its gaps first, and leave out --categorical and --missing."
        )
    return as_table(x[:1], name, settings)


def without_column(rows: Rows, x: StreamedRows, head: Table, number: int) -> Rows:
    """Move this column, counted from 1, from the rows' inputs `x` to their labels."""
    labels = by_blocks(lambda block: block[:, 0], x.with_columns(np.array([number - 1])))
    others = x.with_columns(np.delete(np.arange(x.shape[1]), number - 1))
    head = head.without(head.columns[number - 1])
    return replace(rows, inputs=others, labels=whole_if_possible(labels), head=head)


def streamed_sample(head: Table, x: StreamedRows, rows: HostArray) -> Table:
    """Read these rows of a streamed table into a table with the columns of `head`."""
    cells = zip(head.columns, x[rows].T, strict=True)
    return replace(head, columns=tuple(replace(c, values=v) for c, v in cells), taken=rows)


def under_rules(rules: tuple[ColumnRule, ...], x: StreamedRows) -> StreamedRows | None:
    """Select the columns in use; None if the rules do more than choose among those of `x`."""
    if x.shape[1:] != (len(rules),) or any(rule.kind == "category" for rule in rules):
        return None
    return x.with_columns(np.flatnonzero([rule.width for rule in rules]))
