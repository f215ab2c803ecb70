"""What the PAC-Bayes bounds and their objectives share. docs/proofs.md has the proofs."""

import math

from pnnjax.bounds.noisy_margins import SLACK
from pnnjax.errors import PnnjaxError

THRESHOLDS = tuple(j / 4 for j in range(13))
"""The grid of the margin threshold θ."""


def kl_inverse(q: float, budget: float) -> float:
    """The largest r with kl(q‖r) ≤ budget, rounded up.

    Args:
        q: A measured rate, from 0 to 1.
        budget: The largest divergence between two coins, in nats.

    Returns:
        A number from q to 1.

    >>> round(kl_inverse(0.1, 0.05), 6)
    0.220079
    """
    if not (0 <= q <= 1 and budget >= 0):
        raise PnnjaxError(f"kl_inverse({q}, {budget}) is undefined; give q in [0, 1], budget >= 0")
    low, high = q, 1.0
    while high - low > SLACK:
        r = (low + high) / 2
        divergence = (q * math.log(q / r) if q else 0) + (1 - q) * math.log((1 - q) / (1 - r))
        low, high = (low, r) if divergence > budget + 1e-14 else (r, high)
    return high


def confidence_cost(rows: int, delta: float) -> float:
    """The term ln(2√m / (π_θ δ)) that is added to the divergence μ²/2."""
    return math.log(2 * math.sqrt(rows) * len(THRESHOLDS)) - math.log(delta)
