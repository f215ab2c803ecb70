"""What the measurements of a complexity share: rows at unit scale, sign vectors and their mean."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pnnjax.bounds import checks
from pnnjax.bounds.radii import log_reach
from pnnjax.bounds.result import Result, plain_value
from pnnjax.bounds.sample import Sample, as_rows

Array = NDArray[Any]


def all_signs(rows: int) -> Array:
    """Return the sign vectors that end in +1; the class holds -f with f, so they suffice."""
    bits = np.unpackbits(
        np.arange(2 ** (rows - 1), dtype="<u8")[:, None].view(np.uint8), axis=1, bitorder="little"
    )
    return 1 - 2 * bits[:, :rows].astype(np.int8)


def drawn_signs(rows: int, draws: int, rng: np.random.Generator) -> tuple[Array, bool]:
    """Return random sign vectors, or all of them if they are no more, and whether they are all."""
    if rows <= draws.bit_length():
        return all_signs(rows), True
    return rng.choice([-1, 1], (draws, rows)), False


def unit_problem(
    x: ArrayLike, radii: Sequence[float], degrees: Sequence[int], p: float
) -> tuple[Array, float]:
    """Return x/B and ln a_d: the class is a_d times the unit balls' class on those rows."""
    rows = as_rows(x).astype(np.float64)
    bound = Sample.of(rows, p).input_bound
    return rows / (bound or 1.0), log_reach(radii, degrees, bound)[-1]


def mean_over_signs(
    name: str, method: str, sums: Array, rows: int, reach: float, exact: bool
) -> Result:
    """Average the suprema of Σ ε_i f(x_i) over the sign vectors."""
    log_unit = reach - math.log(rows)
    error = 0.0 if exact else float(np.std(sums, ddof=1)) / math.sqrt(len(sums))
    return Result(
        name,
        log_unit + checks.log_or_minus_inf(float(np.mean(sums))),
        "estimate",
        f"{method} on {'all ' if exact else ''}{len(sums)} sign vectors",
        standard_error=plain_value(log_unit + checks.log_or_minus_inf(error)),
        rows=rows,
    )
