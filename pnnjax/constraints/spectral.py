"""Schatten balls: project the singular values onto the ℓp ball and keep the singular vectors."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints.precision import (
    is_inside,
    measure,
    rounding_slack,
    row_maxima,
    to_surface,
    update_towards,
)
from pnnjax.constraints.solvers import project_mixed
from pnnjax.norms import fraction_of, frobenius_norm


def _measure(values: Array, p: float) -> tuple[Array, Array, Array]:
    """The ℓp norm of computed singular values as two factors, and the slack that it needs."""
    largest, rest = measure(values[None], p, jnp.inf)
    # The largest value's error grows with the size, and each of the others is only known to
    # within a rounding of the largest.
    relative = max(4, math.sqrt(values.size) / 4) * rounding_slack(values)
    return largest, rest, relative + np.finfo(values.dtype).eps * values.size ** (1 / p) / rest


def project_schatten(w: Array, p: float, radius: Array, guess: Array) -> tuple[Array, Array]:
    """The Euclidean projection onto the matrices of Schatten-p norm at most `radius`."""
    if p == 2 or min(w.shape) == 1:
        return project_mixed(w, 2, 2, radius, guess)
    # LAPACK may not return from a matrix that is not finite.
    finite = jnp.where(jnp.isfinite(w), w, 0)
    unit = row_maxima(finite).max()
    left, values, right = jnp.linalg.svd(fraction_of(finite, unit), full_matrices=False)
    largest, rest, slack = _measure(values, p)
    inside = is_inside(unit, largest * rest, radius, slack)

    limits = np.finfo(w.dtype)
    relative = jnp.clip(fraction_of(radius, unit), limits.tiny / limits.eps**2, w.size)
    shrunk, _ = project_mixed(values[None], p, jnp.inf, relative, jnp.zeros((1, 1), w.dtype))
    direction = jnp.matmul(left * (shrunk / relative), right, precision="highest")
    # The singular vectors are not exactly orthogonal, so the product is measured afresh.
    largest, rest, slack = _measure(jnp.linalg.svd(direction, compute_uv=False), p)
    return jnp.where(inside, w, to_surface(direction, largest, rest, radius, slack)), guess


def update_within(target: Array, weights: Array, p: float, radius: Array | float) -> Array:
    """The update that takes `weights` to `target`, or far enough short to absorb its rounding.

    Rounding entries toward zero can raise a Schatten norm, unlike a mixed norm.
    """
    per_frobenius = min(target.shape) ** max(0, 1 / p - 1 / 2)
    update = update_towards(target, weights)
    error = per_frobenius * frobenius_norm(weights + update - target)
    worst = frobenius_norm(2 * np.finfo(target.dtype).eps * (jnp.abs(target) + jnp.abs(weights)))
    shrink = jnp.where(per_frobenius * worst < radius, 1 - per_frobenius * worst / radius, 0)
    harmless = error <= radius * rounding_slack(target) / 2
    return jnp.where(harmless, update, update_towards(shrink * target, weights))
