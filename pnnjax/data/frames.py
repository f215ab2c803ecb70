"""The typed columns of data frames and Arrow tables, taken over as they are."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pnnjax.data.table import Column, Table, build_columns
from pnnjax.errors import PnnjaxError, one_line
from pnnjax.utils.arrays import HostArray

if TYPE_CHECKING:
    import pandas
    import pyarrow


def frame_table(frame: "pandas.DataFrame | pyarrow.Table", source: str) -> Table:
    """Read a pandas frame, or any table that Arrow can take, such as polars's.

    `pandas.read_csv` leaves numbers as strings beside a marker such as "?". So in a frame, strings
    are known to be text only if they are bare digits, which it would have converted.
    """
    import pandas

    if isinstance(frame, pandas.DataFrame):
        if any(dtype.kind == "c" for dtype in frame.dtypes):
            raise PnnjaxError(f"{source} holds complex values: give real numbers.")
        values = [
            series.to_numpy(np.float64, na_value=np.nan)
            if series.dtype.kind in "biuf"
            else series.to_numpy(object, na_value=None)
            for _, series in frame.items()
        ]
        is_numbered = list(frame.columns) == list(range(len(values)))
        columns = build_columns(values, None if is_numbered else map(str, frame.columns))
        declared = [isinstance(dtype, pandas.CategoricalDtype) for dtype in frame.dtypes]
    else:
        import pyarrow

        try:
            columns = arrow_columns(pyarrow.table(frame))
        except (TypeError, ValueError) as error:
            raise PnnjaxError(
                f"{source} cannot be read by Arrow ({one_line(error)}): give a pandas frame."
            ) from error
        declared = [column.declared_text for column in columns]
    typed = (
        replace(column, declared_text=is_declared, is_string=False, digits_are_text=True)
        for column, is_declared in zip(columns, declared, strict=True)
    )
    return Table(source, tuple(typed), index=_index_of(frame))


def arrow_columns(table: "pyarrow.Table", categorical: Collection[str] = ()) -> tuple[Column, ...]:
    """Convert Arrow's columns. Dictionaries, and those in `categorical`, hold categories."""
    from pyarrow import types

    columns = build_columns(map(_cells, table.columns), table.column_names)
    return tuple(
        replace(
            column,
            declared_text=types.is_dictionary(field.type) or field.name in categorical,
            is_string=column.values.dtype == object,
        )
        for column, field in zip(columns, table.schema, strict=True)
    )


def _cells(column: "pyarrow.ChunkedArray") -> HostArray:
    from pyarrow import types

    tests = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null)
    if any(test(column.type) for test in tests):
        numbers: HostArray = column.cast("float64", safe=False).to_numpy()
        return numbers
    return np.fromiter(column.to_pylist(), object, len(column))


def _index_of(frame: "pandas.DataFrame | pyarrow.Table") -> tuple[Column, ...]:
    """Take each level of a pandas frame's index, unless it only numbers the rows."""
    index = getattr(frame, "index", None)
    levels = () if index is None else map(index.get_level_values, range(index.nlevels))
    return tuple(
        Column(level.to_numpy(object), 0, str(level.name or "index"))
        for level in levels
        if level.name or level.dtype.kind not in "iuf"
    )
