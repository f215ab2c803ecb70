"""Find the norm on the inputs that suits a constraint on the first matrix.

If a row w of the matrix is limited in its ℓq norm, then w·x is limited for inputs of bounded ℓp
norm, where 1/p + 1/q = 1. We call that p the constraint's *geometry*. It is 2 for the Frobenius and
the spectral ball, and ∞ for a limit on each row's ℓ1 norm. The geometry decides which input map,
which step sizes and which bound suit a run. No bound's validity depends on it.
"""

import math
from contextlib import suppress

import numpy as np

from pnnjax.constraints.base import Constraint
from pnnjax.utils.arrays import HostArray

_ROWS, _COLUMNS = 2, 64
# A set is probed between these powers of two.
_LEAST, _MOST = -64.0, 64.0
# Beyond this exponent, the ℓp norm of any realistic row is nearly its largest entry.
_AS_GOOD_AS_INFINITE = 20


def find_geometry(constraint: Constraint, default: float) -> float:
    """Measure a constraint's geometry through its method `contains`, to one decimal.

    In an ℓq ball, one entry alone may be n^(1/q) times as large as each of n equal entries.

    Args:
        constraint: Any constraint, which may be a user's.
        default: The result for a set that is no ball around zero, such as the orthogonal matrices.

    >>> from pnnjax.constraints import MixedNormBall, SpectralBall
    >>> find_geometry(MixedNormBall(1, math.inf, 0.5), 2), find_geometry(SpectralBall(3.0), 4)
    (inf, 2.0)
    """
    one, many = np.zeros((2, _ROWS, _COLUMNS))
    one[0, 0] = many[0, :] = 1
    # A user's set may hold matrices of one shape only, and refuse these in any way.
    with suppress(Exception):
        sizes = [_find_log2_reach(constraint, direction) for direction in (one, many)]
        if all(_LEAST + 1 < size < _MOST - 1 for size in sizes):
            inverse_p = 1 - (sizes[0] - sizes[1]) / math.log2(_COLUMNS)
            is_infinite = inverse_p < 1 / _AS_GOOD_AS_INFINITE
            return math.inf if is_infinite else max(round(1 / inverse_p, 1), 1.0)
    return default


def _find_log2_reach(constraint: Constraint, direction: HostArray) -> float:
    """Find, by bisection, log2 of the largest multiple of a matrix that the set contains."""
    low, high = _LEAST, _MOST
    while high - low > 1e-3:
        middle = (low + high) / 2
        low, high = (middle, high) if constraint.contains(2**middle * direction) else (low, middle)
    return low
