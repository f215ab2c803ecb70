"""Check arrays and data frames that come from Python or from an array file."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.cells import decoded
from pnnjax.data.frames import frame_table
from pnnjax.data.limits import check_size
from pnnjax.data.mapped import MappedFile
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.table import GivenInputs, Inputs, Rows, Table, table_of
from pnnjax.data.wording import counted, shown
from pnnjax.errors import PnnjaxError, one_line
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import blocks, spans


def checked_rows(x: GivenInputs, y: ArrayLike | None, x_name: str, y_name: str) -> Rows:
    inputs = checked_inputs(x, x_name)
    if y is None:
        return Rows(inputs)
    labels = checked_labels(y, y_name)
    if len(labels) != len(inputs):
        raise PnnjaxError(
            f"{x_name} has {counted(len(inputs), 'row')} but {y_name} has "
            f"{counted(len(labels), 'label')}: give one label for each row."
        )
    return Rows(inputs, labels)


def checked_inputs(x: GivenInputs, name: str) -> Inputs:
    """Check `x`, and return a finite array in its own dtype, or a table if cells need parsing.

    A large array that is memory-mapped or sparse gives `StreamedRows`.
    """
    if isinstance(x, Table | StreamedRows):
        return x
    if (streamed := StreamedRows.of(x)) is not None and streamed.ndim <= 4:
        return _checked_stream(streamed, name)
    if hasattr(x, "toarray"):
        check_size(name, np.shape(x))
        x = x.toarray()
    if hasattr(x, "columns"):
        _check_shape(np.shape(x), name)
        return frame_table(x, name)
    array = _as_array(x, name)
    _check_shape(array.shape, name, 8 if array.ndim == 2 else array.dtype.itemsize)
    if array.dtype.kind in "OUS" and array.ndim == 2:
        return table_of(array, name)
    if array.dtype.kind not in "biuf":
        raise PnnjaxError(f"{name} holds {array.dtype} values: give real numbers.")
    _require_finite(array, name)
    return np.asarray(array, dtype=np.uint8 if array.dtype == bool else None)


def _check_shape(shape: tuple[int, ...], name: str, itemsize: int = 8) -> None:
    if len(shape) not in (2, 3, 4) or 0 in shape:
        raise PnnjaxError(
            f"{name} has shape {shape}: give (rows, features), (rows, height, width) "
            "or (rows, height, width, channels), none of them 0; one row alone is x[None]."
        )
    check_size(name, shape, itemsize)


def _checked_stream(x: StreamedRows, name: str) -> StreamedRows:
    check_size(name, (1, *x.shape[1:]))
    source = x.source
    if source.dtype.kind == "f" and (
        isinstance(source, MappedFile) or not np.isfinite(source.data).all()
    ):
        for span, block in zip(spans(x), blocks(x), strict=True):
            _require_finite(block, name, span.start)
    return x


def _require_finite(array: HostArray, name: str, first_row: int = 0) -> None:
    # The extremes show any NaN or inf without a mask the size of the data.
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        row, *rest = map(int, np.unravel_index(np.argmin(np.isfinite(array)), array.shape))
        raise PnnjaxError(
            f"{name} holds NaN or inf, first at index {(first_row + row, *rest)}: replace them, "
            "or give a data frame or a CSV file, whose missing values are imputed."
        )


def checked_labels(y: ArrayLike, name: str) -> HostArray:
    """Check `y`, and return a vector of finite numbers, or of strings held as objects."""
    labels = _as_array(y, name)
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
            return np.array([decoded(cell) for cell in cells], object)
        for row, cell in enumerate(cells):
            if not isinstance(cell, Real | np.bool_ | str) or cell != cell:
                raise _unusable_label(name, row, cell)
        labels = np.array(cells)
        if labels.dtype.kind not in "biuf":
            raise PnnjaxError(f"{name} mixes text and numbers: give labels of one type.")
    if labels.dtype.kind not in "biuf":
        raise PnnjaxError(f"{name} holds {labels.dtype} values: give real numbers or text.")
    if not np.isfinite(labels).all():
        row = int(np.argmin(np.isfinite(labels)))
        raise _unusable_label(name, row, labels[row])
    return labels


def checked_weights(sample_weight: ArrayLike, rows: int) -> HostArray:
    """Check that each row has one finite weight of 0 or more, and return them as float64."""
    weights = _as_array(sample_weight, "sample_weight")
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


def _unusable_label(name: str, row: int, value: object) -> PnnjaxError:
    return PnnjaxError(
        f"{name} holds {shown(value)} at index {row}, and a label cannot be NaN, inf or missing: "
        "remove that row or label it."
    )


def _as_array(value: GivenInputs, name: str) -> HostArray:
    if np.ma.is_masked(value):
        raise PnnjaxError(f"{name} has masked entries: fill them, or give a data frame.")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise PnnjaxError(
            f"{name} is not an array ({one_line(error)}): give rows of one length."
        ) from error
