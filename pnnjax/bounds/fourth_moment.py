"""A bound at p = 2 that sees how the rows lie to one another. docs/proofs.md proves it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds import checks
from pnnjax.bounds.rademacher import PROOFS
from pnnjax.bounds.radii import checked_layers, log_reach
from pnnjax.bounds.result import Result
from pnnjax.bounds.sample import LARGEST_DEGREE, Sample, as_rows
from pnnjax.errors import PnnjaxError

# Inner products held at a time.
_BLOCK_ENTRIES = 2**21


def fourth_moment_bound(
    x: ArrayLike,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float = 2.0,
    *,
    activation: str = "power",
    input_bound: float | None = None,
) -> Result:
    """Bound the complexity at p = 2 by the fourth moment of Σ ε_i x_i^⊗D, flattened to a matrix.

    Unlike the tensor bound it falls with the degree, as the complexity does. It is never better
    at depth 1, and on identical rows it is 1.31 times worse. It takes time of order m²n.

    Args:
        x: The inputs as (rows, features).
        radii: The largest Frobenius norm of each matrix, first layer first.
        degrees: The degree of each activation.
        p: Must be 2.
        activation: Must be "power".
        input_bound: B; by default the largest ℓ2 norm of a row.

    Returns:
        A bound on the empirical Rademacher complexity of one output, on these rows.

    >>> print(fourth_moment_bound(np.eye(10_000, 50), [0.5, 2.0], [2]))
    fourth-moment bound: 0.000133 [bound; docs/proofs.md]
    """
    require_euclidean_polynomial("the fourth-moment bound", x, p, activation)
    radii, degrees = checked_layers(radii, degrees)
    bound = Sample.of(x, 2.0, input_bound).input_bound
    return fourth_moment_ball_bound(
        x, math.prod(degrees), log_reach(radii, degrees, bound)[-1], bound
    )


def fourth_moment_ball_bound(x: ArrayLike, degree: int, log_reach: float, bound: float) -> Result:
    """The bound for any architecture of this degree and reach, on rows of norm at most `bound`."""
    rows = as_rows(x).astype(np.float64)
    longest = Sample.of(rows, 2.0, None).input_bound
    log_value = -math.inf
    if longest:
        # Rounded up, because the degree multiplies any error in a norm.
        log_shrink = min(0.0, math.log(longest / bound) + checks.ROUNDING)
        capped = min(degree, LARGEST_DEGREE)
        log_value = log_reach + capped * log_shrink + _log_moment(rows / longest, capped) / 4
    name = "fourth-moment bound"
    return Result(name, log_value - math.log(len(rows)), "bound", PROOFS, rows=len(rows))


def require_euclidean_polynomial(purpose: str, x: object, p: float, activation: str) -> None:
    """Refuse what the reduction to one neuron does not cover."""
    if checks.exponent(p) != 2 or checks.known_activation(activation) != "power":
        raise PnnjaxError(
            f"{purpose} needs p = 2 and the activation t^k, not p = {p:g} and {activation!r}; "
            "use rademacher_bound or analysis.estimate_rademacher"
        )
    if isinstance(x, Sample):
        raise PnnjaxError(f"{purpose} needs the rows' inner products; pass the rows, not a Sample")


def _log_moment(unit: np.ndarray, degree: int) -> float:
    """ln E tr (SSᵀ)² from above, as a sum of non-negative terms, for rows of norm at most 1."""
    short, long = float(degree // 2), float(degree - degree // 2)
    rounding = (unit.shape[1] + 8) * 2.0**-52 + 2 * checks.ROUNDING
    squares = np.minimum(np.einsum("ij,ij->i", unit, unit) + rounding, 1)
    total = float(np.sum(squares ** (2 * (short + long))))
    size = max(1, _BLOCK_ENTRIES // len(unit))
    for start in range(0, len(unit), size):
        block = np.arange(start, min(start + size, len(unit)))
        products = np.minimum(abs(unit[block] @ unit.T) + rounding, 1)
        low = products ** (2 * short)
        high = low if short == long else low * products**2
        low[block - start, block] = high[block - start, block] = 0
        total += squares[block] ** long @ low @ squares**long
        total += squares[block] ** short @ high @ squares**short + np.sum(low * high)
    return math.log(total) + 1e-10
