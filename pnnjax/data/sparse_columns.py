"""Choose a sparse file's columns from its reserved rows, as the file does not declare them."""

from dataclasses import replace

import numpy as np

from pnnjax.data.encoding import Encoding
from pnnjax.data.streamed import StreamedRows, is_large, with_columns
from pnnjax.data.table import Dataset, Inputs, Rows, Table
from pnnjax.data.wording import counted
from pnnjax.utils.arrays import HostArray

# Each column costs a weight in every unit of the first layer, used or not.
_MAX_UNUSED = 1000


def used_columns(x: HostArray | StreamedRows, rows: HostArray) -> HostArray:
    """Find the columns, counted from 0, in which any of these rows is not zero."""
    values = x.take(rows).as_sparse() if isinstance(x, StreamedRows) and x.is_sparse else x[rows]
    return np.flatnonzero((values != 0).sum(axis=0))


def drop_unused(
    parts: list[Rows],
    dataset: Dataset,
    reserved: HostArray,
    like: Encoding | None,
    notes: list[str],
) -> tuple[list[Rows], tuple[int, ...], bool]:
    """Keep the columns from the first to the last that the reserved rows use, or those of `like`.

    If many in that span are unused, only the used ones stay. The second result lists the columns
    that are kept, unless that is all. The third says whether `like` brought other ones.
    """
    width, train = dataset.sparse_width, parts[0].inputs
    if width is None or isinstance(train, Table):
        return parts, (), False
    used = used_columns(train, reserved)
    span = np.arange(min(used, default=0), max(used, default=0) + 1)
    own = used if len(span) - len(used) > _MAX_UNUSED else span
    if like is None:
        kept = own
    else:
        kept = np.array(like.sparse_columns or range(width))
        kept = kept[kept < width]  # With any fewer, the weights will be refused.
    is_borrowed = not np.array_equal(kept, own)
    if len(kept) == width:
        return parts, (), is_borrowed
    whose = "init has" if is_borrowed else "the reserved rows call for"
    notes.append(f"Kept only the {counted(len(kept), 'column')} that {whose}.")
    narrowed = [replace(part, inputs=_narrowed(part.inputs, kept)) for part in parts]
    return narrowed, tuple(kept.tolist()), is_borrowed


def _narrowed(x: Inputs, columns: HostArray) -> HostArray | StreamedRows:
    """Keep these columns, and hold the rows in memory if they have become small enough."""
    assert not isinstance(x, Table), "a sparse file is a table in all its parts or in none"
    x = with_columns(x, columns)
    return x if is_large(x.shape, x.dtype) else np.asarray(x)
