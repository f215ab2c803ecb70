"""The solvers of structures.py: the nearest sparse, low-rank and orthogonal matrices."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints._solvers.precision import (
    EXACT_BELOW,
    rounding_slack,
    row_maxima,
    sum_rows_together,
    tally,
)
from pnnjax.norms import fraction_of

# Each pass of the polar iteration nearly doubles a small singular value. One that is still short
# after this many is left to a singular value decomposition.
_MAX_POLAR_PASSES = 16

product = partial(jnp.matmul, precision="highest")


def only_if(is_needed: Array, compute: Callable[[], Array], otherwise: Array) -> Array:
    """Return `compute()` if it is needed, and `otherwise` if not.

    This is a loop of one pass or none, because under `vmap` a `cond` always runs both branches.
    """
    loop = jax.lax.while_loop(
        lambda state: state[1], lambda _: (compute(), jnp.asarray(False)), (otherwise, is_needed)
    )
    return loop[0]


def frobenius_from_nearby(w: Array, radius: float | Array) -> tuple[Array, Array]:
    """Project onto the (2,2) ball in two passes, and say whether `w` was near enough for that.

    With no loop, XLA fuses what made `w` into both passes. Squares are added in eights before the
    exact sum, whose cost then hardly shows, and the margin covers those few roundings.
    """
    slack, radius = rounding_slack(w), jnp.asarray(radius, w.dtype)
    squares = jnp.pad((w / radius) ** 2, ((0, -len(w) % 8), (0, 0)))
    total = tally(tally(reduce(jnp.add, jnp.split(squares, 8)))[0].T)[0][0, 0]
    norm = jnp.sqrt(total)
    factor = jnp.where(norm <= 1 - slack, 1, (1 - 2 * slack) / norm)
    return w * factor, (total < EXACT_BELOW) & (radius > 1e-18) & (radius < 1e18)


@partial(jax.jit, static_argnums=1)
def largest_in_rows(w: Array, count: int) -> Array:
    """Keep each row's `count` entries of largest magnitude; of equal ones, the first.

    A threshold is found by bisection. That is quicker than XLA's `top_k`, above all in training,
    where the entries that were kept stand well clear of the others.
    """

    def above(threshold: Array) -> Array:
        return sum_rows_together((jnp.abs(w) > threshold).astype(jnp.int32))[0]

    def middle(low: Array, high: Array) -> Array:
        return low + (high - low) / 2

    def is_open(low: Array, high: Array, kept: Array) -> Array:
        return (kept > count) & (low < middle(low, high)) & (middle(low, high) < high)

    def narrow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, kept = state
        trial = middle(low, high)
        found, moves = above(trial), is_open(*state)
        rises = moves & (found >= count)
        high = jnp.where(moves & ~rises, trial, high)
        return jnp.where(rises, trial, low), high, jnp.where(rises, found, kept)

    zero = jnp.zeros_like(w[:, :1])
    start = (zero, row_maxima(w), above(zero))
    low, high, kept = jax.lax.while_loop(lambda state: is_open(*state).any(), narrow, start)

    def with_ties_broken() -> Array:
        is_tied = (jnp.abs(w) > low) & (jnp.abs(w) <= high)
        has_room = above(high) + jnp.cumsum(is_tied, axis=1, dtype=jnp.int32) <= count
        return jnp.where((jnp.abs(w) > high) | (is_tied & has_room), w, 0)

    return only_if((kept > count).any(), with_ties_broken, jnp.where(jnp.abs(w) > low, w, 0))


@partial(jax.jit, static_argnums=1)
def leading_factors(w: Array, rank: int) -> tuple[Array, Array]:
    """Return the best approximation of this rank to a wide `w`, as a product of two factors.

    The second factor has orthonormal rows.
    """
    unit = row_maxima(w).max()
    x = fraction_of(w, unit)
    left = jnp.linalg.eigh(product(x, x.T))[1][:, ::-1][:, :rank]
    # The Gram matrix is quick, but blurs small singular values. A product with x restores them.
    right, _ = jnp.linalg.qr(product(x.T, left))
    return product(x, right) * unit, right.T


@jax.jit
def polar_factor(w: Array) -> Array:
    """Set every singular value of `w` to 1.

    A matrix that is nearly orthogonal takes only a few matrix products. If the iteration does not
    converge, a singular value decomposition is used instead.
    """
    if w.shape[0] > w.shape[1]:
        return polar_factor(w.T).T
    start = fraction_of(w, row_maxima(w).max())
    x, is_done, _ = jax.lax.while_loop(
        lambda state: ~state[1] & (state[2] < _MAX_POLAR_PASSES),
        lambda state: (*_polar_pass(state[0]), state[2] + 1),
        (start, jnp.asarray(False), 0),
    )

    def decomposed() -> Array:
        left, _, right = jnp.linalg.svd(start, full_matrices=False)
        return _polar_pass(product(left, right))[0]

    return only_if(~is_done, decomposed, x)


def _polar_pass(x: Array) -> tuple[Array, Array]:
    """Multiply by three terms of (XXᵀ)^(-1/2), and say whether the rest is below rounding.

    This is Newton and Schulz's iteration of the third order, which cubes the error E = I − XXᵀ.
    """
    gram, identity = product(x, x.T), jnp.eye(len(x), dtype=x.dtype)
    mean = jnp.trace(gram) / len(x)
    error = identity - gram / mean
    square = product(error, error)
    largest_error = jnp.sqrt(jnp.linalg.norm(square))
    # The series needs squared singular values of at most 2, so X is scaled by √(shrink / mean).
    shrink = jnp.minimum(1, 2 / (1 + largest_error))
    shift = 1 - shrink
    square = shift**2 * identity + 2 * shift * shrink * error + shrink**2 * square
    error = shift * identity + shrink * error
    improved = (x + product(error / 2 + 3 / 8 * square, x)) * jnp.sqrt(shrink / mean)
    return improved, largest_error**3 <= 2 * np.finfo(x.dtype).eps
