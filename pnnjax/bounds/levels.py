"""The fine grid of margins, γ_j = 2^(-j/4), and the search for one network's best.

The search takes NumPy or JAX arrays, so it is the same in compiled code and in float64.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pnnjax.bounds.gap import GapTerms, Margins, error_bound, gap_bound
from pnnjax.bounds.radii import LN2
from pnnjax.bounds.result import Result
from pnnjax.norms import constant, namespace
from pnnjax.utils.arrays import Array, Scalar

PER_HALVING = 4
LOG_STEP = LN2 / PER_HALVING
"""ln of the ratio between neighbouring γ."""

# At 2^20 times the γ where a bound drops below 1, its complexity term has long stopped mattering.
_SEARCHED = 20 * PER_HALVING


def log_level_weight(level: Scalar) -> Array:
    """Compute ln of level j's share of δ, which is 1/(j(j+1))."""
    xp = namespace(level)
    return -xp.log(level) - xp.log1p(level)


def best_steps(margins: Margins, bounds: Sequence[GapTerms], median_level: Scalar) -> Array:
    """Find the j of each bound's least error, or the median margin's if it is vacuous at all j."""
    xp = namespace(margins.logs)
    terms = GapTerms(*xp.array(bounds).T[..., None])  # Each is (bounds, 1).
    # The complexity term alone is 1 at this level.
    last = xp.maximum(xp.floor(-xp.maximum(terms.log_price, -1e30) / LOG_STEP), 1)
    first = xp.maximum(last - _SEARCHED, 1)
    steps = first + np.arange(_SEARCHED + 1)
    log_gaps = terms.log_gap(steps * LOG_STEP, log_level_weight(steps))
    errors = _ramp_losses(margins, first) + xp.exp(xp.minimum(log_gaps, 1))
    least = errors.min(axis=1, keepdims=True)
    best = xp.where(errors == least, steps, np.inf).min(axis=1)
    return xp.where(least[:, 0] < 1, best, PER_HALVING * median_level)


def _ramp_losses(margins: Margins, first: Array) -> Array:
    """Compute the ramp loss at each searched level from `first`, (bounds, 1), in one pass.

    A row earns 1 from the level at which its margin reaches γ, and before that its margin over γ.
    So the rows are binned by that level, and the bins are added up.
    """
    xp, bins = namespace(margins.logs), _SEARCHED + 2
    log_ratios = xp.minimum(constant(margins.logs) + first * LOG_STEP, 0)
    reached_at = xp.minimum(xp.ceil(-log_ratios / LOG_STEP), bins - 1).astype(int)
    places = (reached_at + bins * np.arange(len(first))[:, None]).ravel()
    size = {"minlength" if xp is np else "length": bins * len(first)}
    counts = xp.bincount(places, **size).reshape(-1, bins)
    ratios = xp.bincount(places, xp.exp(log_ratios).ravel(), **size).reshape(-1, bins)
    is_reached = np.arange(bins)[:, None] <= np.arange(bins - 1)
    growth = np.exp(np.arange(bins - 1) * LOG_STEP)
    return 1 - (counts @ (1.0 * is_reached) + ratios @ (growth * ~is_reached)) / margins.rows


class AtLevel(NamedTuple):
    """The bounds at one γ, in float64."""

    train_loss: float
    gap: Result
    error: Result


def at_level(
    margins: Margins, complexity: Result, step: int, outputs: int, delta: float
) -> AtLevel:
    """Compute the ramp loss and the bounds at γ = 2^(-step / PER_HALVING)."""
    loss = float(margins.ramp_loss(step * LOG_STEP))
    gap = gap_bound(complexity, level=step, outputs=outputs, delta=delta, per_halving=PER_HALVING)
    return AtLevel(loss, gap, error_bound(loss, gap))


def best_level(margins: Margins, complexity: Result, outputs: int, delta: float) -> AtLevel:
    """Compute the bounds at the best level."""
    terms = GapTerms.of(complexity, delta, outputs=outputs)
    step = int(best_steps(margins, [terms], margins.median_level())[0])
    return at_level(margins, complexity, step, outputs, delta)


def log10_rows_needed(train_loss: float, gap: Result, p: float) -> float | None:
    """Estimate log10 of how many rows would bring loss plus gap below 1; None if no number would.

    Each term of a gap bound falls at least as fast as m^(1/min(p, 2) - 1), and at p = 2 exactly so.
    """
    decay = 1 - 1 / min(p, 2.0)
    if train_loss >= 1 or decay == 0 or not gap.rows:
        return None
    return math.log10(gap.rows) + (gap.log10 - math.log10(1 - train_loss)) / decay


def log10_rows_at_these_margins(
    margins: Margins, complexity: Result, outputs: int, delta: float, p: float
) -> float | None:
    """Take the least `log10_rows_needed` over levels at the quantiles of the positive margins."""
    positive = margins.logs[margins.logs > -np.inf]
    if not len(positive):
        return None
    quantiles = np.quantile(positive, [0.25, 0.5, 0.75, 0.9, 0.99, 1], method="nearest")
    steps = {max(1, round(-float(q) / LN2 * PER_HALVING)) for q in quantiles}
    levels = (at_level(margins, complexity, step, outputs, delta) for step in steps)
    needed = (log10_rows_needed(level.train_loss, level.gap, p) for level in levels)
    return min((rows for rows in needed if rows is not None), default=None)
