"""Signs that rows are not independent draws. Discrete data shows them too, so they only warn."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pnnjax.blocks import by_blocks

# Real tables have the odd duplicate; resampling and leaks give far more.
_SHARE, _FEWEST = 0.02, 3


def repeat_warnings(
    x: NDArray[Any], x_test: NDArray[Any] | None = None, x_reserved: NDArray[Any] | None = None
) -> tuple[str, ...]:
    """Sentences about counted rows that repeat, and about other rows that are counted rows."""
    distinct = np.unique(_hashes(x))
    warnings = []
    if _many(repeats := len(x) - len(distinct), len(x)):
        warnings.append(
            f"{repeats:,} of the {len(x):,} training rows repeat an earlier row. If rows were "
            "copied or oversampled they are not independent, and no bound here holds; data with "
            "few possible values may repeat honestly."
        )
    reserved, test = (
        distinct[:0] if rows is None else _hashes(rows) for rows in (x_reserved, x_test)
    )
    # If the counted rows repeat, so do these, and one warning is enough.
    if not warnings and _many(shared := np.isin(reserved, distinct).sum(), len(reserved)):
        warnings.append(
            f"{shared:,} of the {len(reserved):,} reserved rows repeat a counted row. Unless the "
            "data has few possible values they are not independent, and no bound here holds."
        )
    if _many(leaked := np.isin(test, np.append(distinct, reserved)).sum(), len(test)):
        warnings.append(
            f"{leaked:,} of the {len(test):,} test rows repeat a training row. Unless the data "
            "has few possible values they are not independent, and neither the held-out bound "
            "nor the test error holds."
        )
    return tuple(warnings)


def _hashes(x: NDArray[Any]) -> Any:
    """A random linear function of each row's bits, modulo 2^64."""
    words = 2 * math.prod(x.shape[1:])
    factors = np.random.default_rng(0).integers(0, 2**64, words, np.uint64)

    def of_block(rows: NDArray[Any]) -> Any:
        # Adding zero turns -0.0 into 0.0, so that equal rows have equal bits.
        values = np.add(rows, 0.0, dtype=np.float64, order="C")
        return np.einsum("ij,j->i", values.reshape(-1, words // 2).view(np.uint32), factors)

    return by_blocks(of_block, x, most=256)


def _many(repeats: int, rows: int) -> bool:
    return repeats >= max(_FEWEST, _SHARE * rows)
