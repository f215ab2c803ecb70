"""The fine grid of margins, γ_j = 2^(-j/4), and the best of them for one network."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pnnjax.bounds.gap import error_bound, gap_bound, log_kappa, margin_level, ramp_loss
from pnnjax.bounds.radii import LN2
from pnnjax.bounds.result import Result

PER_HALVING = 4

Margins = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Each row's sign, and the logarithm of its size."""

# At 2^20 times the γ where a bound drops below 1, its complexity term has long stopped mattering.
_SEARCHED = 20 * PER_HALVING


class AtLevel(NamedTuple):
    """The bounds at the margin γ = 2^(-step / PER_HALVING)."""

    step: int
    train_loss: float
    gap: Result
    error: Result

    @property
    def log10_gamma(self) -> float:
        return -self.step / PER_HALVING * math.log10(2)


def at_level(
    margins: Margins, complexity: Result, step: int, outputs: int, delta: float
) -> AtLevel:
    """The ramp loss and the bounds at one level of the fine grid."""
    loss = ramp_loss(*margins, step, per_halving=PER_HALVING)
    gap = gap_bound(complexity, level=step, outputs=outputs, delta=delta, per_halving=PER_HALVING)
    return AtLevel(step, loss, gap, error_bound(loss, gap))


def best_level(margins: Margins, complexity: Result, outputs: int, delta: float) -> AtLevel:
    """The level of the least error bound, or the median margin's if every one is vacuous."""
    # The complexity term alone is 1 at this level.
    log_floor = LN2 + log_kappa(complexity, outputs) + complexity.log_value
    last = math.floor(-max(log_floor, -1e300) / LN2 * PER_HALVING)
    steps = range(max(1, last - _SEARCHED), last + 1)
    found = (at_level(margins, complexity, step, outputs, delta) for step in steps)
    best = min(found, key=lambda level: level.error.log_value, default=None)
    if best is not None and best.error.log_value < 0:
        return best
    return at_level(margins, complexity, PER_HALVING * margin_level(*margins), outputs, delta)


def log10_rows_needed(train_loss: float, gap: Result, p: float) -> float | None:
    """About how many rows would bring loss plus gap below 1; None if no number would.

    Each term of a gap bound falls at least as fast as m^(1/min(p, 2) - 1), and at p = 2 exactly so.
    """
    decay = 1 - 1 / min(p, 2.0)
    if train_loss >= 1 or decay == 0 or not gap.rows:
        return None
    return math.log10(gap.rows) + (gap.log10 - math.log10(1 - train_loss)) / decay


def log10_rows_at_these_margins(
    margins: Margins, complexity: Result, outputs: int, delta: float, p: float
) -> float | None:
    """The least `log10_rows_needed` over levels at the quantiles of the positive margins."""
    positive = margins[1][margins[0] > 0]
    if not len(positive):
        return None
    quantiles = np.quantile(positive, [0.25, 0.5, 0.75, 0.9, 0.99, 1], method="nearest")
    steps = {max(1, round(-float(q) / LN2 * PER_HALVING)) for q in quantiles}
    levels = (at_level(margins, complexity, step, outputs, delta) for step in steps)
    needed = (log10_rows_needed(level.train_loss, level.gap, p) for level in levels)
    return min((rows for rows in needed if rows is not None), default=None)
