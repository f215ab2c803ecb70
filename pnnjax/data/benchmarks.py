"""Stage 5: recognise the datasets on which pnnjax's defaults were developed, in any file or array.

Bounds on these datasets divide δ by an allowance for that development (docs/allowance.md).
`landmarks.json` holds the hashes of some of their rows, and one match is enough.
"""

import hashlib
import json
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import numpy as np

from pnnjax.utils.arrays import HostArray

IMAGE_SIZES = {"fashion-mnist": 28 * 28, "mnist": 28 * 28, "cifar-10": 32 * 32 * 3, "digits": 8 * 8}
TABLE_SIZES = {"wine": 13, "breast-cancer": 30, "teacher": 8}
ROW_SIZES = IMAGE_SIZES | TABLE_SIZES
"""The number of values in a row of each benchmark."""
# At least one row in 128 is a landmark, so this many rows hold about 32 or more.
_ROWS_EXAMINED = 4096
# Irrational, so that no pixel lies on a boundary between levels and rounding cannot move it.
_LEVELS = 5 * np.pi


def recognise_benchmark(*parts: HostArray) -> str | None:
    """Name the benchmark that these rows come from, or return None if no landmark is among them."""
    sizes = ROW_SIZES.values()
    examined = [part[:_ROWS_EXAMINED] for part in parts if len(part) and part[0].size in sizes]
    seen = {signature for part in examined for signature in compute_signatures(part)}
    return next((name for name in ROW_SIZES if seen and seen & _load_landmarks()[name]), None)


def compute_signatures(rows: HostArray) -> Iterator[str]:
    """Hash each row, regardless of the order of its values and of an image's unit."""
    for row in rows:
        summary = _sort_values(row) if row.size in TABLE_SIZES.values() else _count_levels(row)
        yield hashlib.sha256(summary.tobytes()).hexdigest()[:12]


def _sort_values(row: HostArray) -> HostArray:
    """Sort a short row, which has too few values for a histogram to tell it from others."""
    with np.errstate(over="ignore"):
        return np.sort(row.ravel()).astype("<f4")


def _count_levels(row: HostArray) -> HostArray:
    """Count an image's pixels at each level of brightness between its darkest and its brightest."""
    values = row.ravel().astype(float) / 2  # Halved, so that the range cannot overflow.
    values = values - values.min()
    levels = (values / (values.max() or 1.0) * _LEVELS).astype(np.intp)
    return np.bincount(levels).astype("<u4")


@cache
def _load_landmarks() -> dict[str, set[str]]:
    """Load the signatures of each benchmark's landmark rows."""
    stored = json.loads(files("pnnjax.data").joinpath("landmarks.json").read_bytes())
    return {name: set(text.split()) for name, text in stored.items()}
