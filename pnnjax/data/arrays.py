"""Stage 1 for arrays and data frames, whether they come from Python or from a file.

Arrays are checked and kept as they are. Data frames become a `RawTable` that keeps their types.
"""

from collections.abc import Collection
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.infer import decode_cell
from pnnjax.data.streamed import MappedFile, StreamedRows, check_size
from pnnjax.data.table import (
    GivenInputs,
    RawColumn,
    RawInputs,
    RawRows,
    RawTable,
    array_to_table,
    build_columns,
)
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import blocks, spans
from pnnjax.utils.messages import explain_errors, pluralize, quote

if TYPE_CHECKING:
    import pandas
    import pyarrow


def check_rows_and_labels(x: GivenInputs, y: ArrayLike | None, x_name: str, y_name: str) -> RawRows:
    """Check the inputs and any labels, which messages call `x_name` and `y_name`."""
    inputs = check_inputs(x, x_name)
    if y is None:
        return RawRows(inputs)
    labels = check_labels(y, y_name)
    if len(labels) != len(inputs):
        raise PnnjaxError(
            f"{x_name} has {pluralize(len(inputs), 'row')} but {y_name} has "
            f"{pluralize(len(labels), 'label')}: give one label for each row."
        )
    return RawRows(inputs, labels)


def check_inputs(x: GivenInputs, name: str) -> RawInputs:
    """Check `x`, and return a finite array in its own dtype, or a table if cells need parsing.

    A large array that is memory-mapped or sparse gives `StreamedRows`.
    """
    if isinstance(x, RawTable | StreamedRows):
        return x
    streamed = StreamedRows.of(x)
    if streamed is not None and streamed.ndim <= 4:
        return _check_streamed(streamed, name)
    if hasattr(x, "toarray"):
        check_size(name, np.shape(x))
        x = x.toarray()
    if hasattr(x, "columns"):
        _check_shape(np.shape(x), name)
        return _frame_to_table(x, name)
    array = _to_array(x, name)
    _check_shape(array.shape, name, 8 if array.ndim == 2 else array.dtype.itemsize)
    if array.dtype.kind in "OUS" and array.ndim == 2:
        return array_to_table(array, name)
    if array.dtype.kind not in "biuf":
        raise PnnjaxError(f"{name} holds {array.dtype} values: give real numbers.")
    _require_finite(array, name)
    return np.asarray(array, dtype=np.uint8 if array.dtype == bool else None)


def _check_shape(shape: tuple[int, ...], name: str, itemsize: int = 8) -> None:
    """Refuse a shape that is neither a table nor images, is empty, or is too large."""
    if len(shape) not in (2, 3, 4) or 0 in shape:
        raise PnnjaxError(
            f"{name} has shape {shape}: give (rows, features), (rows, height, width) "
            "or (rows, height, width, channels), none of them 0; one row alone is x[None]."
        )
    check_size(name, shape, itemsize)


def _check_streamed(x: StreamedRows, name: str) -> StreamedRows:
    """Check the width of streamed rows, and a block at a time that they are finite."""
    check_size(name, (1, *x.shape[1:]))
    source = x.source
    if source.dtype.kind == "f" and (
        isinstance(source, MappedFile) or not np.isfinite(source.data).all()
    ):
        for span, block in zip(spans(x), blocks(x), strict=True):
            _require_finite(block, name, span.start)
    return x


def _require_finite(array: HostArray, name: str, first_row: int = 0) -> None:
    """Refuse NaN and inf. `first_row` is the index of this block's first row in the whole array."""
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        row, *rest = map(int, np.unravel_index(np.argmin(np.isfinite(array)), array.shape))
        raise PnnjaxError(
            f"{name} holds NaN or inf, first at index {(first_row + row, *rest)}: replace them, "
            "or give a data frame or a CSV file, whose missing values are imputed."
        )


def check_labels(y: ArrayLike, name: str) -> HostArray:
    """Check `y`, and return a vector of finite numbers, or of strings held as objects."""
    labels = _to_array(y, name)
    if labels.dtype.kind == "U" and not isinstance(y, np.ndarray):
        # NumPy would turn a NaN among a list's strings into the label "nan".
        labels = np.asarray(y, dtype=object)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise PnnjaxError(
            f"{name} has shape {labels.shape}: give one label or number for each row "
            "(for one-hot labels, y.argmax(axis=1))."
        )
    if labels.dtype.kind in "USO":
        cells = labels.tolist()
        if all(isinstance(cell, str | bytes) for cell in cells):
            return np.array([decode_cell(cell) for cell in cells], object)
        for row, cell in enumerate(cells):
            if not isinstance(cell, Real | np.bool_ | str) or cell != cell:
                raise _label_error(name, row, cell)
        labels = np.array(cells)
        if labels.dtype.kind not in "biuf":
            raise PnnjaxError(f"{name} mixes text and numbers: give labels of one type.")
    if labels.dtype.kind not in "biuf":
        raise PnnjaxError(f"{name} holds {labels.dtype} values: give real numbers or text.")
    if not np.isfinite(labels).all():
        row = int(np.argmin(np.isfinite(labels)))
        raise _label_error(name, row, labels[row])
    return labels


def cast_whole_labels(labels: HostArray) -> HostArray:
    """Convert the labels to integers if all are whole, since a reader parses 2 as 2.0."""
    whole = np.all(labels == np.round(labels)) and np.all(np.abs(labels) < 2**53)
    return labels.astype(np.int64) if whole else labels


def check_weights(sample_weight: ArrayLike, rows: int) -> HostArray:
    """Check that each row has one finite weight of 0 or more, and return them as float64."""
    weights = _to_array(sample_weight, "sample_weight")
    if weights.shape != (rows,) or weights.dtype.kind not in "biuf":
        raise PnnjaxError(
            f"sample_weight holds {weights.dtype} values of shape {weights.shape}: "
            f"give one number for each of the {rows:,} rows."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise PnnjaxError("sample_weight holds a negative, NaN or infinite value: give 0 or more.")
    if not weights.any():
        raise PnnjaxError("every row has weight zero: give some a positive sample_weight.")
    return weights.astype(np.float64)


def _label_error(name: str, row: int, value: object) -> PnnjaxError:
    """Build the error for a label that is missing or not finite."""
    return PnnjaxError(
        f"{name} holds {quote(value)} at index {row}, and a label cannot be NaN, inf or missing: "
        "remove that row or label it."
    )


def _to_array(value: GivenInputs, name: str) -> HostArray:
    """Convert a value to an array, and refuse masked entries and rows of different lengths."""
    if np.ma.is_masked(value):
        raise PnnjaxError(f"{name} has masked entries: fill them, or give a data frame.")
    with explain_errors(f"{name} is not an array", "give rows of one length", ValueError):
        return np.asarray(value)


def _frame_to_table(frame: "pandas.DataFrame | pyarrow.Table", source: str) -> RawTable:
    """Convert a pandas frame, or any table that Arrow can take, such as one of polars.

    `pandas.read_csv` leaves numbers as strings if a marker such as "?" stands among them. So
    strings in a frame are known to be text only if they are all bare digits, which it would have
    converted.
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

        problem = f"{source} cannot be read by Arrow"
        with explain_errors(problem, "give a pandas frame", TypeError, ValueError):
            columns = convert_arrow_columns(pyarrow.table(frame))
        declared = [column.is_categorical for column in columns]
    typed = (
        replace(column, is_categorical=is_declared, is_string=False, digits_are_text=True)
        for column, is_declared in zip(columns, declared, strict=True)
    )
    return RawTable(source, tuple(typed), index=_convert_index(frame))


def convert_arrow_columns(
    table: "pyarrow.Table", categorical: Collection[str] = ()
) -> tuple[RawColumn, ...]:
    """Convert an Arrow table's columns. Dictionaries and those in `categorical` are categories."""
    from pyarrow import types

    columns = build_columns(map(_convert_arrow_cells, table.columns), table.column_names)
    return tuple(
        replace(
            column,
            is_categorical=types.is_dictionary(field.type) or field.name in categorical,
            is_string=column.values.dtype == object,
        )
        for column, field in zip(columns, table.schema, strict=True)
    )


def _convert_arrow_cells(column: "pyarrow.ChunkedArray") -> HostArray:
    """Convert an Arrow column to float64 if its type is numeric or boolean, else to objects."""
    from pyarrow import types

    tests = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null)
    if any(test(column.type) for test in tests):
        numbers: HostArray = column.cast("float64", safe=False).to_numpy()
        return numbers
    return np.fromiter(column.to_pylist(), object, len(column))


def _convert_index(frame: "pandas.DataFrame | pyarrow.Table") -> tuple[RawColumn, ...]:
    """Convert each level of a pandas frame's index, unless it is an unnamed level of numbers."""
    index = getattr(frame, "index", None)
    levels = () if index is None else map(index.get_level_values, range(index.nlevels))
    return tuple(
        RawColumn(level.to_numpy(object), 0, str(level.name or "index"))
        for level in levels
        if level.name or level.dtype.kind not in "iuf"
    )
