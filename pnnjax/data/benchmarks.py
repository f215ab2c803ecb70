"""Recognise the data sets that pay an allowance, whatever file or array they come in."""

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
# One row in 128 or more is a landmark, so this many rows hold about 32.
_ROWS_EXAMINED = 4096
# Irrational, so that no pixel lies on a boundary between levels and rounding cannot move it.
_LEVELS = 5 * np.pi


def recognise(*parts: HostArray) -> str | None:
    """Name the benchmark that these rows come from, as far as `signatures` can tell."""
    sizes = ROW_SIZES.values()
    examined = [part[:_ROWS_EXAMINED] for part in parts if len(part) and part[0].size in sizes]
    seen = {signature for part in examined for signature in signatures(part)}
    return next((name for name in ROW_SIZES if seen and seen & _landmarks()[name]), None)


def signatures(rows: HostArray) -> Iterator[str]:
    """Hash each row in a way that its order of values, and an image's unit, do not change."""
    for row in rows:
        summary = _sorted_values(row) if row.size in TABLE_SIZES.values() else _histogram(row)
        yield hashlib.sha256(summary.tobytes()).hexdigest()[:12]


def _sorted_values(row: HostArray) -> HostArray:
    """Sort a short row, which has too few values for a histogram to tell it from others."""
    with np.errstate(over="ignore"):
        return np.sort(row.ravel()).astype("<f4")


def _histogram(row: HostArray) -> HostArray:
    values = row.ravel().astype(float) / 2  # Halved, so that the range cannot overflow.
    values = values - values.min()
    levels = (values / (values.max() or 1.0) * _LEVELS).astype(np.intp)
    return np.bincount(levels).astype("<u4")


@cache
def _landmarks() -> dict[str, set[str]]:
    stored = json.loads(files("pnnjax.data").joinpath("landmarks.json").read_bytes())
    return {name: set(text.split()) for name, text in stored.items()}
