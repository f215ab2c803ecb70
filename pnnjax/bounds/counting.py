"""Bounds that depend only on counts of rows, and not on the network.

- `held_out_bound` uses the number of mistakes on a test set.
- `compression_bound` uses the number of training rows that determine the predictor.
- `max_outside` and `largest_compression_set` go the other way, from a target error to the largest
  count that meets it. Prediction intervals are built from them.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from pnnjax.bounds.checks import probability
from pnnjax.bounds.result import Result
from pnnjax.errors import PnnjaxError

# The compression bound is raised by this fraction, far more than its numerical error.
_ROUNDED_UP = 1e-8

# A safety margin on the logarithm of a probability, far larger than its rounding error.
_MARGIN = 1e-6
_MAX_ROWS = 2**40


def held_out_bound(mistakes: int, rows: int, delta: float = 0.05) -> Result:
    """Bound the true error from the mistakes on a test set (one-sided Clopper–Pearson).

    It holds only if these rows played no part in choosing the model.

    Args:
        mistakes: How many of the rows were misclassified.
        rows: How many rows were held out.
        delta: The probability with which the statement may fail.

    Returns:
        A bound on the true error.

    >>> round(float(held_out_bound(0, 100)), 4)
    0.0295
    """
    from scipy.special import betainccinv

    probability("delta", delta)
    if rows < 1 or not 0 <= mistakes <= rows:
        raise PnnjaxError(f"{mistakes} mistakes in {rows} rows is impossible; check the counts")
    value = 1.0 if mistakes == rows else betainccinv(mistakes + 1, rows - mistakes, delta) + 1e-10
    return Result(
        "Held-out bound",
        math.log(min(value, 1.0)),
        "bound",
        "Clopper and Pearson (1934)",
        delta=delta,
        rows=rows,
    )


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
    error = 1.0 if size == rows else _solve_compression_equation(size, rows, delta)
    return Result(
        "Picked-rows certificate",
        min(math.log(error) + _ROUNDED_UP, 0.0),
        "bound",
        "Campi and Garatti (2023), Theorem 4",
        delta=delta,
        rows=rows,
    )


def _solve_compression_equation(size: int, rows: int, delta: float) -> float:
    """Find the root e of the equation in `compression_bound`.

    It solves for t = -ln(1 - e) with sums of logarithms, because the usual form in incomplete beta
    functions loses its digits to cancellation.
    """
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


def max_outside(rows: int, share: float, delta: float) -> int | None:
    """Find how many of `rows` may lie outside an interval that is to miss at most `share`.

    This is Wilks's tolerance limit: the largest k with P[Binomial(rows, share) ≤ k] ≤ δ. It is None
    if there are too few rows even for k = 0.

    >>> [max_outside(rows, 0.1, 0.05) for rows in (28, 29, 1000)]
    [None, 0, 84]
    """
    from scipy.special import betaincc

    def is_too_many(k: int) -> bool:
        return bool(betaincc(k + 1, rows - k, share) > delta * math.exp(-_MARGIN))

    return _last_before(is_too_many, rows)


def largest_compression_set(rows: int, share: float, delta: float) -> int | None:
    """Find the largest size whose `compression_bound` is at most `share`; None if there is none."""
    from scipy.special import betainc, betaln

    def is_too_large(k: int) -> bool:
        # The bound's sum at e = share is δ P[B > k] / (m e P[B = k]), for B ~ Binomial(m, e).
        # That tail is not small below the mean, so nothing cancels.
        log_choices = -math.log(rows + 1) - betaln(k + 1, rows - k + 1)
        log_at = log_choices + k * math.log(share) + (rows - k) * math.log1p(-share)
        log_above = math.log(betainc(k + 1, rows - k, share))
        return bool(math.log(delta / rows / share) + log_above - log_at < _MARGIN + 1e-13 * rows)

    return _last_before(is_too_large, math.ceil(share * rows))


def rows_needed(allowed: Callable[[int], int | None], wanted: int) -> int:
    """Find the least sample size m for which `allowed(m)` is at least `wanted`.

    `allowed` is `max_outside` or `largest_compression_set`, with its other arguments fixed.
    """

    def is_enough(rows: int) -> bool:
        return (count := allowed(rows)) is not None and count >= wanted

    upper = 2
    while not is_enough(upper) and upper < _MAX_ROWS:
        upper *= 2
    return bisect_left(range(upper), True, lo=1, key=is_enough)


def _last_before(fails: Callable[[int], bool], end: int) -> int | None:
    """Find, by bisection, the last k in range(end) before `fails` turns true; None if 0 fails."""
    first_failing = bisect_left(range(end), True, key=fails)
    return first_failing - 1 if first_failing else None
