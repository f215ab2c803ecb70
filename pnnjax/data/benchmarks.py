"""Recognise the data sets that pay an allowance, whatever file or array they come in."""

import hashlib
import json
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import numpy as np

from pnnjax.data.table import Array

ROW_SIZES = {"fashion-mnist": 28 * 28, "mnist": 28 * 28, "cifar-10": 32 * 32 * 3, "digits": 8 * 8}
# One row in 128 or more is a landmark, so this many rows hold about 32.
_ROWS_EXAMINED = 4096
# Irrational, so that no pixel lies on a boundary between levels and rounding cannot move it.
_LEVELS = 5 * np.pi


def recognise(*parts: Array) -> str | None:
    """The benchmark that these rows come from, in any shape, unit or order of pixels."""
    sizes = ROW_SIZES.values()
    examined = [part[:_ROWS_EXAMINED] for part in parts if len(part) and part[0].size in sizes]
    seen = {signature for part in examined for signature in signatures(part)}
    return next((name for name in ROW_SIZES if seen and seen & _landmarks()[name]), None)


def signatures(rows: Array) -> Iterator[str]:
    """For each row, a hash of the histogram of its values over their own range."""
    for row in rows:
        values = row.ravel().astype(float) / 2  # Halved, so that the range cannot overflow.
        values = values - values.min()
        levels = (values / (values.max() or 1.0) * _LEVELS).astype(np.intp)
        yield hashlib.sha256(np.bincount(levels).astype("<u4").tobytes()).hexdigest()[:12]


@cache
def _landmarks() -> dict[str, set[str]]:
    stored = json.loads(files("pnnjax.data").joinpath("landmarks.json").read_bytes())
    return {name: set(text.split()) for name, text in stored.items()}
