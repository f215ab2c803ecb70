"""The sizes past which data is refused, before it can exhaust memory."""

import math
from collections.abc import Sequence

from pnnjax.errors import PnnjaxError
from pnnjax.utils.memory import require_memory

MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 100_000
MAX_LINE = 2**24  # characters
MAX_TEXT = 16 * 2**30  # bytes, once unpacked
MAX_CLASSES = 1000

# Arrays above this size are also checked against the machine's memory, with room for copies.
_MAX_UNCHECKED_BYTES = 2**27
_COPIES = 1.5


def check_size(source: str, shape: Sequence[int], itemsize: int = 8) -> None:
    """Refuse an array of this shape if it is too wide or too large. `source` names it."""
    if len(shape) == 2 and shape[1] > MAX_COLUMNS:
        raise PnnjaxError(
            f"{source} has {shape[1]:,} columns, past the limit of {MAX_COLUMNS:,}: "
            "select or hash features first."
        )
    size = math.prod(shape) * itemsize
    if size > MAX_BYTES:
        raise PnnjaxError(
            f"{source} needs {size / 2**30:,.1f} GiB for {' x '.join(f'{n:,}' for n in shape)} "
            f"values, past the limit of {MAX_BYTES / 2**30:g} GiB: give fewer rows or columns, or "
            "an uncompressed NPY or NPZ file or a memory-mapped array, which is streamed."
        )
    if size > _MAX_UNCHECKED_BYTES:
        require_memory(_COPIES * size, f"Reading {source}", "give fewer rows or columns")
