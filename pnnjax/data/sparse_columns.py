"""Drop a very sparse file's unused columns. docs/proofs.md says why the bounds still hold."""

from dataclasses import replace

import numpy as np

from pnnjax.data.streamed import StreamedRows, with_columns
from pnnjax.data.table import Dataset, Rows, Table
from pnnjax.data.wording import counted
from pnnjax.utils.arrays import HostArray

MOST_UNUSED = 1000
"""Each column costs a weight in every unit of the first layer, used or not."""


def drop_unused(
    parts: list[Rows], dataset: Dataset, rows: HostArray, rows_name: str, notes: list[str]
) -> tuple[list[Rows], tuple[int, ...]]:
    """Keep only the columns that these rows use, if they leave many unused.

    No other row has a say in whether or which. The columns kept are returned too, from 0.
    """
    width = dataset.sparse_width
    arrays = [part.inputs for part in parts if not isinstance(part.inputs, Table)]
    if width is None or width <= MOST_UNUSED or len(arrays) < len(parts):
        return parts, ()
    train = arrays[0]
    values = train.take(rows).as_sparse() if isinstance(train, StreamedRows) else train[rows]
    used = np.asarray((values != 0).sum(axis=0)) > 0
    if width - used.sum() <= MOST_UNUSED:
        return parts, ()
    used[0] |= not used.any()
    notes.append(f"Kept only the {counted(int(used.sum()), 'column')} that {rows_name} rows use.")
    read = np.arange(width) if dataset.sparse_columns is None else dataset.sparse_columns
    narrowed = [
        replace(part, inputs=with_columns(x, used)) for part, x in zip(parts, arrays, strict=True)
    ]
    return narrowed, tuple(read[used].tolist())
