"""The columns of a streamed table, decided as they are for any other."""

from dataclasses import replace

import numpy as np

from pnnjax.data.columns import fit_rules, refit_rules
from pnnjax.data.rules import ColumnRule
from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.table import Rows, Table
from pnnjax.data.target import as_table, whole_if_possible
from pnnjax.data.trends import trends_of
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


def streamed_rules(
    head: Table,
    x: StreamedRows,
    reserved: HostArray,
    settings: DataSettings,
    notes: list[str],
    like: tuple[ColumnRule, ...],
) -> tuple[ColumnRule, ...]:
    """Decide each column's rule as `fit_rules` would on the whole table in memory."""
    rows = x[reserved]
    columns = tuple(replace(c, values=v) for c, v in zip(head.columns, rows.T, strict=True))
    table, places = replace(head, columns=columns), np.arange(len(rows))
    if like and not any(rule.categories for rule in like):
        return refit_rules(like, table, places, settings)
    return fit_rules(table, places, settings, notes, trends_of(x) if head.from_file else ())


def under_rules(rules: tuple[ColumnRule, ...], x: StreamedRows) -> StreamedRows | None:
    """Select the columns in use; None if the rules do more than choose among those of `x`."""
    if x.shape[1:] != (len(rules),) or any(rule.kind == "category" for rule in rules):
        return None
    return x.with_columns(np.flatnonzero([rule.width for rule in rules]))
