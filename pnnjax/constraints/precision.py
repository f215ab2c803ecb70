"""What keeps a rounded matrix inside its ball."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from pnnjax.norms import fraction_of

Value = TypeVar("Value")


def rounding_slack(dtype: Any) -> float:
    """The relative error allowed for in a measured norm.

    A matrix counts as inside up to radius (1 - slack) and is otherwise sent to radius (1 - 2 slack).
    The first keeps it inside when measured exactly; the second lets it pass the next time.
    """
    return 2.0**-20 if dtype == jnp.float32 else 2.0**-44


def only_if(needed: Array, replace: Callable[[], Value], value: Value) -> Value:
    """Return `replace()` if needed, else `value`. Unlike `lax.cond`, it skips under `vmap` too."""
    loop = jax.lax.while_loop(
        lambda state: state[0], lambda _: (jnp.asarray(False), replace()), (needed, value)
    )
    return loop[1]


def row_maxima(size: Array) -> Array:
    """The largest of each row's non-negative entries, kept above zero so that it can divide."""
    return jnp.maximum(size.max(axis=1, keepdims=True), jnp.finfo(size.dtype).tiny)


def accurate_row_sums(terms: Array) -> Array:
    """Sum rows of terms in [0, 1] to about one rounding, in whatever order XLA adds them."""
    _, exponent = jnp.frexp(terms.sum(axis=1, keepdims=True))
    grid = jnp.ldexp(jnp.finfo(terms.dtype).eps, exponent)
    # Multiples of the grid add up exactly, and what they leave is too small for its error to count.
    coarse = jnp.round(terms / grid) * grid
    return coarse.sum(axis=1, keepdims=True) + (terms - coarse).sum(axis=1, keepdims=True)


def power(ratio: Array, exponent: float) -> Array:
    """`ratio ** exponent` on [0, 1], avoiding XLA's slow general power."""
    if exponent in (1, 2, 3, 4):
        return ratio ** int(exponent)
    if exponent == 1.5:
        return ratio * jnp.sqrt(ratio)
    return jnp.exp(exponent * jnp.log(ratio))


def row_norms(size: Array, q: float) -> tuple[Array, Array]:
    """The rows' ℓq norms as two factors, whose product may overflow: the maximum and the rest."""
    largest = row_maxima(size)
    if q > float(jnp.finfo(size.dtype).eps) ** -2:
        return largest, jnp.ones_like(largest)
    ratio = jnp.where(size >= largest, 1, jnp.minimum(fraction_of(size, largest), 1))
    total = jnp.maximum(accurate_row_sums(power(ratio, q)), 1)
    return largest, total ** (1 / q)


def measure(w: Array, q: float, p: float) -> tuple[Array, Array]:
    """‖W‖_{q,p} as two factors, whose product may overflow: the largest entry and the rest."""
    largest, rest = row_norms(jnp.abs(w), q)
    unit = largest.max()
    top, spread = row_norms((fraction_of(largest, unit) * rest).T, p)
    return unit, (top * spread)[0, 0]


def rescale(w: Array, unit: Array, rest: Array, radius: Array, slack: float) -> Array:
    """Shrink `w`, of norm `unit * rest`, to just inside the radius unless it is there already."""
    inside = unit * rest <= radius * (1 - slack)
    return jnp.where(inside, w, fraction_of(w, unit) * (radius * (1 - 2 * slack) / rest))


def update_towards(target: Array, weights: Array) -> Array:
    """The update whose rounded sum with `weights` lies between zero and `target`, entry by entry.

    `weights + (target - weights)` can overshoot by a rounding of the weights, which is any
    multiple of the radius when they start far outside the ball.
    """
    update = target - weights
    landed = weights + update
    # This much of a number rounds to exactly one unit in its last place.
    one_place = jnp.abs(update) * (0.6 * float(jnp.finfo(update.dtype).eps))
    back = update - jnp.where(landed > 0, one_place, -one_place)
    return jnp.where(jnp.abs(landed) > jnp.abs(target), back, update)
