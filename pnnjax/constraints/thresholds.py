"""Projections that come down to one threshold a row: (1,∞) and (∞,1). Neither sorts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pnnjax.constraints.precision import measure, rescale, row_maxima, row_norms
from pnnjax.norms import fraction_of

# The iterations end after finitely many passes, about ten in practice. This only stops NaN.
_MOST_PASSES = 200


def _excess_and_count(excess: Array) -> tuple[Array, Array]:
    """Each row's sum and number of non-negative entries, in one pass."""
    zero = jnp.zeros((), excess.dtype)
    total, count = jax.lax.reduce(
        (jnp.maximum(excess, 0), (excess >= 0).astype(excess.dtype)),
        (zero, zero),
        lambda a, b: (a[0] + b[0], a[1] + b[1]),
        (1,),
    )
    return total[:, None], jnp.maximum(count, 1)[:, None]


def _water_level(depth: Array, weight: Array | float) -> Array:
    """Each row's level t with sum(weight * max(t - depth, 0)) = 1, by Michelot's iteration."""

    def lower(state: tuple[Array, Array]) -> tuple[Array, Array]:
        level, _ = state
        under = depth <= level
        filled = jnp.where(under, weight * depth, 0).sum(axis=1, keepdims=True)
        width = jnp.where(under, weight, 0).sum(axis=1, keepdims=True)
        lowered = jnp.minimum(level, (1 + filled) / width)
        return lowered, (lowered < level).any()

    start = (depth + 1 / weight).min(axis=1, keepdims=True)
    return jax.lax.while_loop(lambda state: state[1], lower, (start, jnp.asarray(True)))[0]


def project_row_sums(w: Array, radius: Array, slack: float, guess: Array) -> tuple[Array, Array]:
    """Project each row onto the ℓ1 ball."""
    size = jnp.abs(w)
    largest, rest = row_norms(size, 1)
    depth = (largest - size) / radius
    shrunk = jnp.clip((_water_level(depth, 1.0) - depth) * radius, 0, size)
    shrunk = rescale(shrunk, *row_norms(shrunk, 1), radius, slack)
    inside = largest * rest <= radius * (1 - slack)
    return jnp.where(inside, w, jnp.copysign(shrunk, w)), guess


class _Caps(NamedTuple):
    caps: Array
    count: Array
    moving: Array
    passes: Array


def project_row_maxima(w: Array, radius: Array, slack: float, guess: Array) -> tuple[Array, Array]:
    """Project onto the (∞,1) ball, and return the rows' caps as the next guess.

    Each row is clipped at a cap. The caps add up to the radius, and every row that survives loses
    the same amount. With the clipped entries held fixed that is a small weighted ℓ1 problem;
    solving it and counting again is Newton's method, and the amount lost only grows.
    """
    size = jnp.abs(w)
    largest = row_maxima(size)
    unit, rest = measure(largest, 1, 1)
    inside = unit * rest <= radius * (1 - slack)
    target = radius * (1 - 2 * slack)
    eps = jnp.finfo(w.dtype).eps

    def improve(state: _Caps) -> _Caps:
        excess, count = _excess_and_count(fraction_of(size - state.caps, unit))
        mass = excess + count * fraction_of(state.caps, unit)
        # Measured down from the heaviest row, the caps keep their digits when w dwarfs the radius.
        depth = jnp.minimum((mass.max() - mass) * unit / target, 2 * w.shape[1])
        level = _water_level(depth.T, 1 / count.T)
        shares = jnp.maximum(level - depth, 0) / count * target
        caps = jnp.minimum(shares, jnp.minimum(mass / count * unit, largest))
        moving = (count != state.count) & (jnp.abs(caps - state.caps) > 2 * eps * caps)
        return _Caps(caps, count, moving.any(), state.passes + 1)

    proportional = fraction_of(largest, unit) * (target / rest)
    caps = jnp.minimum(jnp.where(guess > 0, guess, proportional), largest)
    caps = jax.lax.while_loop(
        lambda state: state.moving & (state.passes < _MOST_PASSES),
        improve,
        _Caps(caps, jnp.zeros_like(caps), ~inside, jnp.asarray(0)),
    ).caps
    caps = rescale(caps, *measure(caps, 1, 1), radius, slack)
    return jnp.where(inside, w, jnp.clip(w, -caps, caps)), caps
