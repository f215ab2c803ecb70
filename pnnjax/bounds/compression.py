"""The bound on a predictor that a few of its training rows determine."""

import math

import numpy as np

from pnnjax.bounds.checks import probability
from pnnjax.bounds.result import Result
from pnnjax.errors import PnnjaxError

# Relative, and far above both the root's tolerance and the rounding of the sum.
_ROUNDED_UP = 1e-8


def compression_bound(size: int, rows: int, delta: float = 0.05) -> Result:
    """Bound the true error of a predictor that `size` of its `rows` training rows determine.

    This is the root e of (δ/m) Σ_{j=k}^{m-1} [C(j,k)/C(m,k)] (1 - e)^(j-m) = 1, for k = `size` and
    m = `rows`. It holds only for a scheme such as that of `pick_rows`, whose compression set
    includes every row that the predictor gets wrong.

    Args:
        size: The number of rows in the compression set.
        rows: The number of independent rows that it was taken from.
        delta: The probability with which the statement may fail.

    Returns:
        A bound on the true error.

    >>> compression_bound(10, 100).text
    '0.2052'
    """
    probability("delta", delta)
    if rows < 1 or not 0 <= size <= rows:
        raise PnnjaxError(f"a set of {size} among {rows} rows is impossible; check the counts")
    error = 1.0 if size == rows else _root(size, rows, delta)
    return Result(
        "Picked-rows certificate",
        min(math.log(error) + _ROUNDED_UP, 0.0),
        "bound",
        "Campi and Garatti (2023), Theorem 4",
        delta=delta,
        rows=rows,
    )


def _root(size: int, rows: int, delta: float) -> float:
    """Solve for t = -ln(1 - e), in logarithms: the usual incomplete beta functions cancel."""
    from scipy.optimize import brentq
    from scipy.special import logsumexp

    below = np.arange(1, rows - size + 1)  # m - j
    log_ratios = np.cumsum(np.log1p(-size / (rows + 1 - below)))
    wanted = math.log(rows) - math.log(delta)

    def excess(t: float) -> float:
        return float(logsumexp(log_ratios + below * t)) - wanted

    # At this t a single term is too large already.
    too_large = float(np.min((wanted + 1 - log_ratios) / below))
    return -math.expm1(-brentq(excess, 0, too_large, xtol=1e-300, rtol=1e-13))
