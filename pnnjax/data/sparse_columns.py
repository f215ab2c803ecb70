"""Choose a sparse file's columns from its reserved rows, as the file does not declare them."""

from dataclasses import replace

import numpy as np

from pnnjax.data.streamed import StreamedRows, with_columns
from pnnjax.data.table import Dataset, Rows, Table
from pnnjax.data.wording import counted
from pnnjax.utils.arrays import HostArray

MOST_UNUSED = 1000
"""Each column costs a weight in every unit of the first layer, used or not."""


def drop_unused(
    parts: list[Rows], dataset: Dataset, reserved: HostArray, notes: list[str]
) -> tuple[list[Rows], tuple[int, ...]]:
    """Keep the columns from the first to the last that the reserved rows use.

    If many of those are unused, only the used ones stay. The columns that are kept are returned
    too, counted from 0, unless that is all of them.
    """
    width = dataset.sparse_width
    arrays = [part.inputs for part in parts if not isinstance(part.inputs, Table)]
    if width is None or len(arrays) < len(parts):
        return parts, ()
    train = arrays[0]
    values = (
        train.take(reserved).as_sparse() if isinstance(train, StreamedRows) else train[reserved]
    )
    kept = np.asarray((values != 0).sum(axis=0)) > 0
    kept[0] |= not kept.any()
    span = slice(np.flatnonzero(kept)[0], np.flatnonzero(kept)[-1] + 1)
    if dataset.sparse_columns is None and np.count_nonzero(~kept[span]) <= MOST_UNUSED:
        kept[span] = True
    if kept.sum() == width:
        return parts, ()
    notes.append(f"Kept only {counted(int(kept.sum()), 'column')}, as no reserved row uses others.")
    read = np.arange(width) if dataset.sparse_columns is None else dataset.sparse_columns
    narrowed = [
        replace(part, inputs=with_columns(x, kept)) for part, x in zip(parts, arrays, strict=True)
    ]
    return narrowed, tuple(read[kept].tolist())
