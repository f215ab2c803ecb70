"""The projections onto the (1,∞) and (∞,1) balls, which need one threshold for each row.

Both find the thresholds by Newton's method, and neither sorts.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints._solvers.precision import (
    rounding_slack,
    row_maxima,
    sum_rows_together,
    tally,
)
from pnnjax.norms import fraction_of

# Both iterations are finite, and usually take 2 to 8 passes. The limit guards against rounding.
_MAX_PASSES = 100
# From this relative error, one more Newton step normally leaves only rounding.
_ONE_STEP_AWAY = 3e-4


class _Thresholds(NamedTuple):
    """The state of `project_row_sums`.

    Each row's threshold is `high + low`. `total` is the ℓ1 norm, in radii, of what lies above the
    threshold, and `active` is the number of entries there.
    """

    high: Array
    low: Array
    total: Array
    active: Array
    unsettled: Array
    again: Array
    passes: Array


def project_row_sums(w: Array, radius: Array, guess: Array) -> tuple[Array, Array]:
    """Project each row onto the ℓ1 ball, and return the rows' thresholds as the next guess.

    What a soft threshold leaves of a row is convex and piecewise linear in the threshold, so
    Newton's method (Michelot's iteration) finds it exactly. The threshold is held in two floats:
    the rounding of one, times the number of entries above it, can be far more than the radius.
    """
    slack = rounding_slack(w)
    target = 1 - 2 * slack
    largest = row_maxima(w)

    def shrink(high: Array, low: Array) -> Array:
        return jnp.maximum((jnp.abs(w) - high) - low, 0)

    def improve(state: _Thresholds, exact: bool) -> _Thresholds:
        step = (state.total - target) / jnp.maximum(state.active, 1) * radius
        low = state.low + jnp.where(state.unsettled, step, 0)
        high = state.high + low
        low -= high - state.high
        # No entry can keep more than the radius, and no threshold is negative.
        too_low = (largest - high) - low > radius
        high, low = jnp.where(too_low, largest, high), jnp.where(too_low, -radius, low)
        free = high + low <= 0
        high, low = jnp.where(free, 0, high), jnp.where(free, 0, low)
        left = shrink(high, low) / radius
        if exact:
            total, count = tally(left)
            unsettled = jnp.where(free, total > 1 - slack, jnp.abs(total - target) > slack / 2)
            again = unsettled
        else:
            total, count = sum_rows_together(left, (left > 0).astype(jnp.int32))
            # Only an exact pass may move a row that could be inside already.
            unsettled = ~free | (total > 1 + _ONE_STEP_AWAY)
            again = unsettled & (jnp.abs(total - target) > _ONE_STEP_AWAY)
        again = again.any() & (state.passes < _MAX_PASSES)
        count = count.astype(w.dtype)
        return _Thresholds(high, low, total, count, unsettled, again, state.passes + 1)

    zero = jnp.zeros_like(largest)
    start = jnp.where(guess < largest, guess, 0)
    final = _Thresholds(start, zero, zero, zero, zero > 0, jnp.asarray(True), jnp.asarray(0))
    # A plain sum costs a quarter of an exact one, which is usually needed only once.
    for exact in (False, True):
        final = jax.lax.while_loop(
            lambda state: state.again,
            partial(improve, exact=exact),
            final._replace(again=jnp.asarray(True)),
        )
    safety = jnp.where(final.total <= 1 - slack, 1, target / final.total)
    return jnp.copysign(shrink(final.high, final.low) * safety, w), final.high


def _water_level(depth: Array, width: Array) -> Array:
    """Find the level t with sum(width * max(t - depth, 0)) = 1, by Michelot's iteration."""

    def lower(state: tuple[Array, Array]) -> tuple[Array, Array]:
        level, _ = state
        wet = jnp.where(depth <= level, width, 0)
        lowered = jnp.minimum(level, (1 + (wet * depth).sum()) / wet.sum())
        return lowered, lowered < level

    start = (depth + 1 / width).min()
    return jax.lax.while_loop(lambda state: state[1], lower, (start, jnp.asarray(True)))[0]


class _Caps(NamedTuple):
    """The state of `project_row_maxima`: each row's cap, and its count of clipped entries."""

    caps: Array
    active: Array
    moving: Array
    passes: Array


def project_row_maxima(w: Array, radius: Array, guess: Array) -> tuple[Array, Array]:
    """Project onto the (∞,1) ball, and return the rows' caps as the next guess.

    Each row is clipped at a cap. The caps add up to the radius, and every row that survives loses
    the same amount. With the clipped entries held fixed that is a small weighted ℓ1 problem;
    solving it and counting again is Newton's method, under which the amount lost only grows.
    """
    slack = rounding_slack(w)
    target = radius * (1 - 2 * slack)
    largest = row_maxima(w)
    # A power of two keeps the rows' sums from overflowing, and rounds nothing.
    unit = jnp.where(largest.max() > 2.0**64, 2.0**32, 1.0)
    inside = (tally(largest.T / radius)[0] <= 1 - slack).all()

    def improve(state: _Caps) -> _Caps:
        over = jnp.abs(w) >= state.caps
        mass, clipped = sum_rows_together(
            jnp.where(over, jnp.abs(w), 0) / unit, over.astype(jnp.int32)
        )
        count = jnp.maximum(clipped, 1).astype(w.dtype)
        # Measured down from the heaviest row, the caps keep their digits when w dwarfs the radius.
        depth = jnp.minimum((mass.max() - mass) * unit / target, 2 * w.shape[1])
        shares = jnp.maximum(_water_level(depth, 1 / count) - depth, 0) / count * target
        caps = jnp.minimum(shares, jnp.minimum(mass / count * unit, largest))
        changed = jnp.abs(caps - state.caps) > 2 * np.finfo(w.dtype).eps * caps
        return _Caps(caps, count, (changed & (count != state.active)).any(), state.passes + 1)

    height = fraction_of(largest, largest.max())
    start = jnp.minimum(jnp.where(guess > 0, guess, height * (target / height.sum())), largest)
    caps = jax.lax.while_loop(
        lambda state: state.moving & (state.passes < _MAX_PASSES),
        improve,
        _Caps(start, jnp.zeros_like(start), ~inside, jnp.asarray(0)),
    ).caps
    caps *= (1 - 2 * slack) / jnp.maximum(tally(caps.T / radius)[0], 1 - 2 * slack)
    return jnp.where(inside, w, jnp.clip(w, -caps, caps)), caps
