"""Find equal rows by 64-bit keys, so that no two parts need be in memory together."""

import math

import numpy as np

from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, by_blocks

# Real tables have the odd duplicate; resampling and leaks give far more.
_SHARE, _FEWEST = 0.02, 3


def row_keys(x: AnyRows) -> HostArray:
    """Hash each row by a random linear function of its bits, modulo 2^64.

    Runs store these keys, so the function must never change.
    """
    words = 2 * math.prod(x.shape[1:])
    factors = np.random.PCG64(0).random_raw(words)

    def of_block(rows: HostArray) -> HostArray:
        # Adding zero turns -0.0 into 0.0, so that equal rows have equal bits.
        values = np.add(rows, 0.0, dtype=np.float64, order="C")
        keys: HostArray = np.einsum(
            "ij,j->i", values.reshape(-1, words // 2).view(np.uint32), factors
        )
        return keys

    found: HostArray = by_blocks(of_block, x, most=max(256, 2**18 // words))
    return found


def are_among(keys: HostArray, others: HostArray) -> HostArray:
    """Do what `numpy.isin` does, by a search, which is quicker on hashes."""
    ordered = np.sort(others)
    found: HostArray = np.searchsorted(ordered, keys, "right") > np.searchsorted(ordered, keys)
    return found


def are_many(repeats: int, rows: int) -> bool:
    return repeats >= max(_FEWEST, _SHARE * rows)


def repeat_checks(counted: HostArray, reserved: HostArray) -> list[str]:
    """Say so if the training rows, given by their keys, repeat more than odd duplicates would."""
    ordered = np.sort(counted)
    remedy = (
        "Rows that were copied or oversampled are not independent: remove the copies. Data with "
        "few possible values may repeat honestly."
    )
    if are_many(repeats := int(np.count_nonzero(ordered[1:] == ordered[:-1])), len(counted)):
        return [
            f"{repeats:,} of the {len(counted):,} training rows repeat an earlier row. {remedy}"
        ]
    if are_many(shared := int(are_among(reserved, ordered).sum()), len(reserved)):
        return [f"{shared:,} of the {len(reserved):,} reserved rows repeat a counted row. {remedy}"]
    return []
