"""Derivatives of the projections. The solvers count and round, so theirs would be wrong."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from pnnjax.constraints import solvers
from pnnjax.errors import PnnjaxError
from pnnjax.norms import mixed_norm, vector_norm

Solver = Callable[..., tuple[Array, Array]]
"""Takes a matrix, its exponents, a radius and a guess; gives the projection and the next guess."""


def closed_form(solver: Solver, exponents: tuple[float, ...], w: Array, radius: Array) -> Array:
    """Compute what the solver does, by a plain formula that JAX can differentiate."""
    if solver is solvers.rescale_mixed or exponents == (2, 2):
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
