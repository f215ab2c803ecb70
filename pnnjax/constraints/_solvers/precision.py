"""Arithmetic that keeps a rounded matrix inside its ball.

A bound holds only if the matrix is in the ball when its norm is measured exactly. Three things
ensure that in float32: accurate sums (`tally`), a small margin below the radius (`rounding_slack`),
and updates that round toward zero (`update_towards`).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.norms import fraction_of

# `tally` is exact for sums below this.
EXACT_BELOW = 7.0
# In rows shorter than this, `tally` is accurate to one part in 2^26 even if they sum to 2^-11.
_SHORT_ROW = 2**11


def rounding_slack(w: Array) -> float:
    """Return the relative error to allow for in a measured norm.

    A matrix counts as inside up to radius · (1 - slack), and is otherwise moved to radius · (1 - 2
    slack). The first limit keeps it inside when it is measured exactly. The second lets a projected
    matrix pass the test the next time.
    """
    return 2.0**-20 if w.dtype == jnp.float32 else 2.0**-45


def sum_rows_together(*arrays: Array) -> tuple[Array, ...]:
    """Sum the rows of several arrays in one pass. XLA vectorises it if at most one is of floats."""
    sums = jax.lax.reduce(
        arrays,
        tuple(jnp.zeros((), array.dtype) for array in arrays),
        lambda left, right: tuple(a + b for a, b in zip(left, right, strict=True)),
        (1,),
    )
    return tuple(total[:, None] for total in sums)


def tally(terms: Array) -> tuple[Array, Array]:
    """Sum each row of non-negative terms accurately, and count its positive terms, in one pass.

    A float sum can be off by many roundings, depending on an order that XLA chooses. So small sums
    are taken in two words of fixed point, where order does not matter, with each term rounded up.
    """
    bits = np.finfo(terms.dtype).bits
    integer = np.dtype(f"int{bits}")
    high_scale, low_scale = 2.0 ** (bits - 4), 2.0 ** (bits - 1 - terms.shape[1].bit_length())
    scaled = terms * high_scale
    whole = jnp.floor(scaled)
    rough, high, low, count = sum_rows_together(
        terms,
        whole.astype(integer),
        jnp.ceil((scaled - whole) * low_scale).astype(integer),
        (terms > 0).astype(integer),
    )
    exact = (high.astype(terms.dtype) + low.astype(terms.dtype) / low_scale) / high_scale
    return jnp.where(rough < EXACT_BELOW, exact, rough), count.astype(terms.dtype)


def sum_fractions(terms: Array) -> Array:
    """Sum each row of terms from 0 to 1. It is faster than `tally`, but may round either way."""
    # The leading digits are added as integers, so that large terms cannot swallow small ones.
    scale = 2.0 ** (30 - terms.shape[1].bit_length())
    whole = jnp.floor(terms * scale)
    low, high = sum_rows_together(terms * scale - whole, whole.astype(jnp.int32))
    return (low + high) / scale


def row_maxima(w: Array) -> Array:
    """Return each row's largest magnitude, kept above zero so that it is safe to divide by."""
    return jnp.maximum(jnp.abs(w).max(axis=1, keepdims=True), np.finfo(w.dtype).tiny)


def relative_sizes(w: Array, largest: Array) -> Array:
    """Return each magnitude as a fraction of its row's largest, which gives exactly 1 for that."""
    size = jnp.abs(w)
    return jnp.where(size >= largest, 1, jnp.minimum(fraction_of(size, largest), 1))


def _power(ratio: Array, exponent: float) -> Array:
    """Raise non-negative ratios to a power, by the fastest route for that exponent."""
    # XLA's general power takes three times as long as its exponential and logarithm together.
    if exponent in (1, 2, 3, 4):
        return ratio ** int(exponent)
    if exponent == 1.5:
        return ratio * jnp.sqrt(ratio)
    return jnp.exp(exponent * jnp.log(ratio))


def row_norms(w: Array, q: float) -> tuple[Array, Array]:
    """Return each row's ℓq norm as two factors: its largest magnitude, and the rest.

    They are kept apart because their product may overflow.
    """
    largest = row_maxima(w)
    return largest, relative_norms(w, largest, q)


def relative_norms(w: Array, largest: Array, q: float) -> Array:
    """Return each row's ℓq norm, in units of its largest magnitude."""
    if q > float(np.finfo(w.dtype).eps) ** -2:
        return jnp.ones_like(largest)
    terms = _power(relative_sizes(w, largest), q)
    if q not in (1, 2) and w.shape[1] < _SHORT_ROW:
        # No term is above 1, so the length of a row limits its sum, without a pass to estimate it.
        # Sums and squares keep that pass, because their stored runs depend on how it rounds.
        rough: Array | float = 2.0 ** w.shape[1].bit_length()
    else:
        rough = jnp.maximum(terms.sum(axis=1, keepdims=True), 1)
    return jnp.maximum(tally(terms / rough)[0] * rough, 1) ** (1 / q)


def measure(w: Array, q: float, p: float) -> tuple[Array, Array]:
    """Return ‖W‖_{q,p} as two factors, `unit` (the largest magnitude) and `rest`.

    They are kept apart because their product may overflow.
    """
    largest, rest = row_norms(w, q)
    if w.shape[0] == 1:
        return largest[0, 0], rest[0, 0]
    unit = largest.max()
    top, spread = row_norms((fraction_of(largest, unit) * rest).T, p)
    return unit, (top * spread)[0, 0]


def is_inside(unit: Array, rest: Array, radius: Array, slack: Array | float) -> Array:
    """Say whether a measured norm `unit * rest` is certainly within the radius."""
    return unit * rest <= radius * (1 - slack)


def to_surface(w: Array, unit: Array, rest: Array, radius: Array, slack: Array | float) -> Array:
    """Scale `w`, of norm `unit * rest`, to just inside the radius."""
    return fraction_of(w, unit) * (radius * (1 - 2 * slack) / rest)


def rescale(w: Array, unit: Array, rest: Array, radius: Array, slack: Array | float) -> Array:
    """Shrink `w`, of norm `unit * rest`, to just inside the radius unless it is there already."""
    inside = is_inside(unit, rest, radius, slack)
    return jnp.where(inside, w, to_surface(w, unit, rest, radius, slack))


def update_towards(target: Array, weights: Array) -> Array:
    """Return `target - weights`, rounded so that adding it to `weights` cannot overshoot.

    Each entry of the rounded sum is at most as large as the target's. The plain difference can
    overshoot by one rounding of the weights, which may be many radii if they start far outside the
    ball.
    """
    update = target - weights
    landed = weights + update
    # This much of a number rounds to exactly one unit in its last place.
    one_place = jnp.abs(update) * (0.6 * float(np.finfo(update.dtype).eps))
    back = update - jnp.where(landed > 0, one_place, -one_place)
    return jnp.where(jnp.abs(landed) > jnp.abs(target), back, update)
