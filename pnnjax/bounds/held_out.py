"""The bound that rows kept out of training give."""

import math

from pnnjax.bounds.checks import probability
from pnnjax.bounds.result import Result
from pnnjax.errors import PnnjaxError


def held_out_bound(mistakes: int, rows: int, delta: float = 0.05) -> Result:
    """The one-sided Clopper–Pearson bound on true error.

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
