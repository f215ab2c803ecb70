"""Which method projects onto which mixed-norm ball.

A solver takes the matrix, the exponents, the radius and a guess (a column with an entry for each
row; zeros mean none). It returns the result and the guess for the next, similar matrix.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints.newton import extreme_exponent, project_smooth
from pnnjax.constraints.precision import (
    EXACT_BELOW,
    is_inside,
    measure,
    rescale,
    rounding_slack,
    row_norms,
    tally,
    to_surface,
)
from pnnjax.constraints.thresholds import project_row_maxima, project_row_sums
from pnnjax.norms import fraction_of


def project_mixed(w: Array, q: float, p: float, radius: Array, guess: Array) -> tuple[Array, Array]:
    """The Euclidean projection onto ‖W‖_{q,p} ≤ radius."""
    slack = _slack(w, q, p)
    if q == p == 2:
        return _project_frobenius(w, radius), guess
    if q == p == math.inf:
        edge = radius * (1 - slack)
        return jnp.clip(w, -edge, edge), guess
    if (q, p) == (1, math.inf):
        return project_row_sums(w, radius, guess)
    if (q, p) == (math.inf, 1):
        return project_row_maxima(w, radius, guess)
    if (q, p) == (2, math.inf):
        return rescale(w, *row_norms(w, 2), radius, slack), guess
    if p == math.inf:
        rows, guesses = jax.vmap(
            lambda row, start: project_smooth(row, q, q, radius, slack, start)
        )(w[:, None], guess[:, None])
        return rows[:, 0], guesses[:, 0]
    if q == p == 1:
        flat, start = project_row_sums(w.reshape(1, -1), radius, guess[:1])
        return flat.reshape(w.shape), jnp.broadcast_to(start, guess.shape)
    if (q, p) == (2, 1):
        return _finish(w, _shrink_row_lengths(w, radius), q, p, radius), guess
    extreme = extreme_exponent(w)
    if min(q, p) - 1 < 2 / extreme and max(q, p) > extreme / 2:
        limit = project_row_sums if q < p else project_row_maxima
        nearest, guess = limit(w, radius, guess)
        return _finish(w, nearest, q, p, radius), guess
    return project_smooth(w, q, p, radius, slack, guess)


def rescale_mixed(w: Array, q: float, p: float, radius: Array, guess: Array) -> tuple[Array, Array]:
    """Shrink the whole matrix until ‖W‖_{q,p} ≤ radius."""
    if q == p == 2:
        return _project_frobenius(w, radius), guess
    return rescale(w, *measure(w, q, p), radius, _slack(w, q, p)), guess


def _slack(w: Array, q: float, p: float) -> float:
    # Fractional powers and roots round more than sums, squares and maxima do.
    return rounding_slack(w) * (1 if {q, p} <= {1, 2, math.inf} else 2)


def _finish(w: Array, direction: Array, q: float, p: float, radius: Array) -> Array:
    """Keep `w` if it is inside the ball, else scale `direction` to the surface."""
    slack = _slack(w, q, p)
    nearest = to_surface(direction, *measure(direction, q, p), radius, slack)
    return jnp.where(is_inside(*measure(w, q, p), radius, slack), w, nearest)


def _shrink_row_lengths(w: Array, radius: Array) -> Array:
    """A multiple of the (2,1) projection: the rows keep their directions."""
    largest, rest = row_norms(w, 2)
    unit = largest.max()
    lengths = fraction_of(largest, unit) * rest
    # A smaller ball than this is lost in the rounding of the lengths, and gives the same answer.
    relative = jnp.maximum(fraction_of(radius, unit), np.finfo(w.dtype).eps ** 2)
    shrunk, _ = project_row_sums(lengths.T, relative, jnp.zeros((1, 1), w.dtype))
    directions: Array = fraction_of(w, largest)
    return directions * (shrunk.T / rest)


def _project_frobenius(w: Array, radius: Array) -> Array:
    """Project onto the Frobenius ball. A matrix far outside is scaled and measured again."""
    slack = rounding_slack(w)

    def scaled(x: Array, factor: Array) -> Array:
        # The factor is applied twice because its square may not be representable.
        return (x * factor) * factor

    def remeasure(state: tuple[Array, Array]) -> tuple[Array, Array]:
        factor, total = state
        factor *= jax.lax.rsqrt(jnp.sqrt(jnp.minimum(total, 2.0**100)))
        rows, _ = tally(scaled(w, factor) ** 2)
        return factor, tally(rows.T)[0][0, 0]

    # The start is such that the first pass measures in units of the radius.
    factor, total = jax.lax.while_loop(
        lambda state: (state[1] >= EXACT_BELOW) & (state[0] > 0),
        remeasure,
        (jax.lax.rsqrt(radius) * EXACT_BELOW**0.25, jnp.asarray(EXACT_BELOW, w.dtype)),
    )
    norm = jnp.sqrt(total)
    inside = norm <= scaled(radius, factor) * (1 - slack)
    return jnp.where(inside, w, scaled(w, factor) * (radius * (1 - 2 * slack) / norm))
