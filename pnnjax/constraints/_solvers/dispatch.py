"""The solvers of the norm balls, and the choice of a method for each pair of exponents.

`solve` is the entry point. It runs one of four solvers: `project_mixed`, `project_pile`,
`rescale_mixed` or `project_schatten`. Each takes the matrix, the exponents, the radius and a guess,
and returns the result and the guess for the next, similar matrix. A guess is a column with one
entry for each row; zeros mean that there is none.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints._solvers.newton import extreme_exponent, project_smooth
from pnnjax.constraints._solvers.pile import Pile
from pnnjax.constraints._solvers.precision import (
    EXACT_BELOW,
    is_inside,
    measure,
    rescale,
    rounding_slack,
    row_maxima,
    row_norms,
    tally,
    to_surface,
    update_towards,
)
from pnnjax.constraints._solvers.thresholds import project_row_maxima, project_row_sums
from pnnjax.errors import PnnjaxError
from pnnjax.norms import fraction_of, frobenius_norm, mixed_norm, vector_norm

# Beyond this, `project_mixed` may choose the method of an infinite exponent.
_LARGEST_PILED_EXPONENT = 1e5

Solver = Callable[..., tuple[Array, Array]]
"""A function (matrix, *exponents, radius, guess) -> (projection, next guess)."""


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _run_solver(
    solver: Solver, exponents: tuple[float, ...], w: Array, radius: float | Array, guess: Array
) -> tuple[Array, Array]:
    """Run a solver, and handle extreme radii and non-finite entries on its behalf."""
    limits = np.finfo(w.dtype)
    radius = jnp.asarray(radius, w.dtype)
    nearest, guess = solver(w, *exponents, jnp.clip(radius, limits.tiny, limits.max / 8), guess)
    nearest = jnp.where(radius < limits.tiny / limits.eps, 0, nearest)
    nearest = jnp.where((jnp.abs(w) < jnp.inf) & (radius >= 0), nearest, jnp.nan)
    return nearest, jnp.where(jnp.isfinite(guess), guess, 0)


@_run_solver.defjvp
def _derivative(
    solver: Solver,
    exponents: tuple[float, ...],
    primals: tuple[Array, Array, Array],
    tangents: tuple[Array, Array, Array],
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Differentiate a projection through its closed form.

    The solvers count and round, so differentiating their own code would give wrong results.
    """
    _, tangent = jax.jvp(partial(closed_form, solver, exponents), primals[:2], tangents[:2])
    nearest, guess = _run_solver(solver, exponents, *primals)
    return (nearest, guess), (tangent.astype(nearest.dtype), jnp.zeros_like(guess))


solve: Callable[..., tuple[Array, Array]] = jax.jit(_run_solver, static_argnums=(0, 1))


def closed_form(solver: Solver, exponents: tuple[float, ...], w: Array, radius: Array) -> Array:
    """Compute a projection by a plain formula that JAX can differentiate, if there is one."""
    if solver is rescale_mixed or exponents == (2, 2):
        norm = mixed_norm(w, *exponents)
    elif exponents == (2, math.inf):
        norm = vector_norm(w, 2, keepdims=True)
    elif exponents == (math.inf, math.inf):
        norm = abs(w)
    else:
        raise PnnjaxError(
            "This projection iterates, and has no gradient: apply jax.lax.stop_gradient first, or "
            "use Rescaling or the (2,2), (2,inf) or (inf,inf) ball."
        )
    outside = norm > radius
    return w * jnp.where(outside, radius / jnp.where(outside, norm, 1), 1)


def project_mixed(w: Array, q: float, p: float, radius: Array, guess: Array) -> tuple[Array, Array]:
    """Project onto ‖W‖_{q,p} ≤ radius, by the cheapest method that the exponents allow."""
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


def project_pile(
    w: Array, q: float, p: float, heights: tuple[int, ...], radius: Array, guess: Array
) -> tuple[Array, Array]:
    """Project a pile of matrices with these numbers of rows. Each row has its matrix's radius."""
    radii = radius[np.cumsum(heights) - 1]
    return project_smooth(w, q, p, radii, _slack(w, q, p), guess, heights)


def can_pile(q: float, p: float) -> bool:
    """Say whether `project_pile` suits these exponents, as they have no cheaper method."""
    return (q, p) != (2, 2) and min(q, p) > 1 and max(q, p) < _LARGEST_PILED_EXPONENT


def project_together(
    q: float, p: float, matrices: list[Array], radii: list[float | Array], guesses: list[Array]
) -> tuple[list[Array], list[Array]]:
    """Project each matrix onto its own (q,p) ball, in one run of Newton's method.

    The method takes longer to compile than to run for thousands of steps, and XLA compiles it anew
    for each call. So the matrices are piled into one. Padding with zeros changes no projection.
    """
    heights, widths = zip(*(w.shape for w in matrices), strict=True)
    starts = np.cumsum([0, *heights[:-1]]).tolist()
    # Without the barrier XLA turns this into `pad`, and then does not vectorise the optimiser.
    pile = jax.lax.optimization_barrier(jnp.zeros((sum(heights), max(widths)), matrices[0].dtype))
    for w, start in zip(matrices, starts, strict=True):
        pile = jax.lax.dynamic_update_slice(pile, w, (start, 0))
    radius = Pile(heights).to_rows(jnp.asarray(radii, pile.dtype)[:, None])
    solved = solve(project_pile, (q, p, heights), pile, radius, jnp.vstack(guesses))
    nearest, guesses = (jnp.split(part, starts[1:]) for part in solved)
    return [w[:, :width] for w, width in zip(nearest, widths, strict=True)], guesses


def rescale_mixed(w: Array, q: float, p: float, radius: Array, guess: Array) -> tuple[Array, Array]:
    """Shrink the whole matrix until ‖W‖_{q,p} ≤ radius."""
    if q == p == 2:
        return _project_frobenius(w, radius), guess
    return rescale(w, *measure(w, q, p), radius, _slack(w, q, p)), guess


def _slack(w: Array, q: float, p: float) -> float:
    """Return the relative rounding error to allow for in a (q,p) norm."""
    # Fractional powers and roots round more than sums, squares and maxima do.
    return rounding_slack(w) * (1 if {q, p} <= {1, 2, math.inf} else 2)


def _finish(w: Array, direction: Array, q: float, p: float, radius: Array) -> Array:
    """Keep `w` if it is inside the ball, else scale `direction` to the surface."""
    slack = _slack(w, q, p)
    nearest = to_surface(direction, *measure(direction, q, p), radius, slack)
    return jnp.where(is_inside(*measure(w, q, p), radius, slack), w, nearest)


def _shrink_row_lengths(w: Array, radius: Array) -> Array:
    """Return a multiple of the (2,1) projection, which soft-thresholds the rows' lengths."""
    largest, rest = row_norms(w, 2)
    unit = largest.max()
    lengths = fraction_of(largest, unit) * rest
    # A smaller ball than this is lost in the rounding of the lengths, and gives the same answer.
    relative = jnp.maximum(fraction_of(radius, unit), np.finfo(w.dtype).eps ** 2)
    shrunk, _ = project_row_sums(lengths.T, relative, jnp.zeros((1, 1), w.dtype))
    return fraction_of(w, largest) * (shrunk.T / rest)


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


def _measure_singular_values(values: Array, p: float) -> tuple[Array, Array, Array]:
    """Return the ℓp norm of computed singular values as two factors, and its rounding slack."""
    largest, rest = measure(values[None], p, jnp.inf)
    # The largest value's error grows with the size, and each of the others is only known to
    # within a rounding of the largest.
    relative = max(4, math.sqrt(values.size) / 4) * rounding_slack(values)
    return largest, rest, relative + np.finfo(values.dtype).eps * values.size ** (1 / p) / rest


def project_schatten(w: Array, p: float, radius: Array, guess: Array) -> tuple[Array, Array]:
    """Project onto a Schatten ball: keep the singular vectors, and project the values."""
    if p == 2 or min(w.shape) == 1:
        return project_mixed(w, 2, 2, radius, guess)
    # LAPACK may not return from a matrix that is not finite.
    finite = jnp.where(jnp.isfinite(w), w, 0)
    unit = row_maxima(finite).max()
    left, values, right = jnp.linalg.svd(fraction_of(finite, unit), full_matrices=False)
    largest, rest, slack = _measure_singular_values(values, p)
    inside = is_inside(unit, largest * rest, radius, slack)

    limits = np.finfo(w.dtype)
    relative = jnp.clip(fraction_of(radius, unit), limits.tiny / limits.eps**2, w.size)
    shrunk, _ = project_mixed(values[None], p, jnp.inf, relative, jnp.zeros((1, 1), w.dtype))
    direction = jnp.matmul(left * (shrunk / relative), right, precision="highest")
    # The singular vectors are not exactly orthogonal, so the product is measured afresh.
    largest, rest, slack = _measure_singular_values(jnp.linalg.svd(direction, compute_uv=False), p)
    return jnp.where(inside, w, to_surface(direction, largest, rest, radius, slack)), guess


def update_within(target: Array, weights: Array, p: float, radius: Array | float) -> Array:
    """Return the update from `weights` to `target`, shortened if rounding would leave the ball.

    Rounding entries toward zero can raise a Schatten norm, unlike a mixed norm.
    """
    per_frobenius = min(target.shape) ** max(0, 1 / p - 1 / 2)
    update = update_towards(target, weights)
    error = per_frobenius * frobenius_norm(weights + update - target)
    worst = frobenius_norm(2 * np.finfo(target.dtype).eps * (jnp.abs(target) + jnp.abs(weights)))
    shrink = jnp.where(per_frobenius * worst < radius, 1 - per_frobenius * worst / radius, 0)
    harmless = error <= radius * rounding_slack(target) / 2
    return jnp.where(harmless, update, update_towards(shrink * target, weights))
