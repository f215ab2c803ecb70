"""Signs that rows are not independent draws. Discrete data shows them too, so they only warn."""

from typing import Any

from numpy.typing import NDArray

# Real tables have the odd duplicate; resampling and leaks give far more.
_SHARE, _FEWEST = 0.02, 3


def repeat_warnings(
    x: NDArray[Any], x_test: NDArray[Any] | None = None, x_reserved: NDArray[Any] | None = None
) -> tuple[str, ...]:
    """Sentences about counted rows that repeat, and about other rows that are counted rows."""
    distinct = set(_hashes(x))
    warnings = []
    if _many(repeats := len(x) - len(distinct), len(x)):
        warnings.append(
            f"{repeats:,} of the {len(x):,} training rows repeat an earlier row. If rows were "
            "copied or oversampled they are not independent, and no bound here holds; data with "
            "few possible values may repeat honestly."
        )
    reserved, test = ([] if rows is None else _hashes(rows) for rows in (x_reserved, x_test))
    # If the counted rows repeat, so do these, and one warning is enough.
    if not warnings and _many(shared := sum(row in distinct for row in reserved), len(reserved)):
        warnings.append(
            f"{shared:,} of the {len(reserved):,} reserved rows repeat a counted row. Unless the "
            "data has few possible values they are not independent, and no bound here holds."
        )
    distinct.update(reserved)
    if _many(leaked := sum(row in distinct for row in test), len(test)):
        warnings.append(
            f"{leaked:,} of the {len(test):,} test rows repeat a training row. Unless the data "
            "has few possible values they are not independent, and neither the held-out bound "
            "nor the test error holds."
        )
    return tuple(warnings)


def _hashes(x: NDArray[Any]) -> list[int]:
    # Adding zero turns -0.0 into 0.0, so that equal rows have equal bytes.
    return [hash((row.astype(float) + 0.0).tobytes()) for row in x]


def _many(repeats: int, rows: int) -> bool:
    return repeats >= max(_FEWEST, _SHARE * rows)
