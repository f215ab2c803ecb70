"""The nearest sparse, low-rank and orthogonal matrices, before any ball is applied."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints.precision import row_maxima
from pnnjax.norms import fraction_of

# Newton and Schulz's iteration lengthens a small singular value by half in each pass. One that is
# still short after this many is left to a singular value decomposition.
_MOST_POLAR_PASSES = 20

product = partial(jnp.matmul, precision="highest")


@partial(jax.jit, static_argnums=1)
def largest_in_rows(w: Array, count: int) -> Array:
    """Keep each row's `count` entries of largest magnitude; of equal ones, the first."""
    if count >= w.shape[1]:
        return w
    _, places = jax.lax.top_k(jnp.abs(w), count)
    kept = jnp.take_along_axis(w, places, axis=1)
    return jnp.put_along_axis(jnp.zeros_like(w), places, kept, axis=1, inplace=False)


@partial(jax.jit, static_argnums=1)
def leading_factors(w: Array, rank: int) -> tuple[Array, Array]:
    """Factor the nearest matrix of this rank to a wide `w`. The second factor is orthonormal."""
    unit = row_maxima(w).max()
    x = fraction_of(w, unit)
    left = jnp.linalg.eigh(product(x, x.T))[1][:, ::-1][:, :rank]
    # The Gram matrix is quick, but blurs small singular values. A product with x restores them.
    right, _ = jnp.linalg.qr(product(x.T, left))
    return product(x, right) * unit, right.T


@jax.jit
def polar_factor(w: Array) -> Array:
    """Set every singular value to 1, by Newton and Schulz's iteration X ← (3I − XXᵀ) X / 2."""
    if w.shape[0] > w.shape[1]:
        return polar_factor(w.T).T
    identity = jnp.eye(len(w), dtype=w.dtype)
    # From a Frobenius error of this, one more pass leaves only rounding.
    one_pass_away = np.sqrt(np.finfo(w.dtype).eps)

    def error(gram: Array) -> Array:
        return jnp.linalg.norm(gram - identity)

    def corrected(x: Array, gram: Array) -> Array:
        return x + product((identity - gram) / 2, x)

    def improve(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        x = corrected(*state[:2])
        return x, product(x, x.T), state[2] + 1

    start = fraction_of(w, row_maxima(w).max())
    gram = product(start, start.T)
    # The squared singular values are then about 1 if they are all alike, and never above 2.
    size = jnp.maximum(jnp.trace(gram) / len(w), jnp.abs(gram).sum(axis=1).max() / 2)
    x, gram, _ = jax.lax.while_loop(
        lambda state: (error(state[1]) > one_pass_away) & (state[2] < _MOST_POLAR_PASSES),
        improve,
        (start * jax.lax.rsqrt(size), gram / size, 0),
    )

    def decomposed(_: object) -> tuple[Array, Array]:
        left, _, right = jnp.linalg.svd(start, full_matrices=False)
        x = product(left, right)
        return corrected(x, product(x, x.T)), jnp.asarray(False)

    # A loop of one pass or none. Under `vmap`, `cond` would always pay for the decomposition.
    has_failed = ~(error(gram) <= one_pass_away)
    return jax.lax.while_loop(lambda state: state[1], decomposed, (corrected(x, gram), has_failed))[
        0
    ]
