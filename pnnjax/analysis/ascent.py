"""Search the unit balls for the network that correlates best with each vector of signs.

A network here is its hidden matrices, the last with one row: by Lemma 4.1 the supremum needs
no more, and the output matrix is then a sign.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from pnnjax.bounds.one_neuron import LONGEST_STEP
from pnnjax.models.signals import Plain
from pnnjax.norms import conjugate, namespace, vector_norm
from pnnjax.utils.arrays import Array


def norming_direction(v: Array, p: float) -> Array:
    """For each row v, return a w of unit ℓq norm with w·v = ‖v‖_p; zero for a zero row."""
    xp = namespace(v)
    if p == 1:
        return xp.sign(v)
    norm = vector_norm(v, p, keepdims=True)
    if p == math.inf:
        largest = abs(v) == norm
        return xp.sign(v) * largest / xp.maximum(xp.sum(largest, axis=-1, keepdims=True), 1)
    return xp.sign(v) * (abs(v) / xp.where(norm > 0, norm, 1)) ** (p - 1)


def onto_sphere(w: Array, p: float) -> Array:
    """Project a matrix along its ray onto ‖W‖_{q,p} = 1."""
    norm = vector_norm(vector_norm(w, conjugate(p)), p)
    return w / namespace(w).where(norm > 0, norm, 1)


def _steepest(gradient: Array, p: float) -> Array:
    """Return the point of the unit (q,p) ball that lies farthest along the gradient."""
    lengths = norming_direction(vector_norm(gradient, p), conjugate(p))
    return lengths[:, None] * norming_direction(gradient, p)


def _log_correlation(
    matrices: Sequence[Array], signs: Array, x: Array, degrees: Sequence[int], activation: str
) -> Array:
    """Return ln |Σ ε_i f(x_i)|, rescaling each layer so that float32 does not underflow."""
    log_scale = jnp.zeros(())
    for w, degree in zip(matrices, degrees, strict=True):
        z = Plain(x).linear(w).power(1, activation).values
        peak = jnp.maximum(jnp.abs(jax.lax.stop_gradient(z)).max(), 1e-30)
        x = Plain(z / peak).power(degree).values
        log_scale = degree * (log_scale + jnp.log(peak))
    return log_scale + jnp.log(jnp.abs(signs @ x[:, 0]))


@partial(jax.jit, static_argnames=("degrees", "p", "activation"))
def ascend(
    starts: list[Array],
    signs: Array,
    x: Array,
    steps: int,
    *,
    degrees: tuple[int, ...],
    p: float,
    activation: str,
) -> tuple[list[Array], Array]:
    """Climb from every start, and return the networks reached and their log correlations.

    Each of `starts` is (draws, restarts, out, in), and `signs` is (draws, rows). A step moves
    toward the steepest point of each ball and projects back to the sphere. It is kept, and the
    next one lengthened, only if it gains, so no learning rate depends on the degree or on p.
    """
    evaluate = jax.value_and_grad(partial(_log_correlation, degrees=degrees, activation=activation))

    def climb(start: list[Array], draw: Array) -> tuple[list[Array], Array]:
        def step(_: Array, state: Any) -> Any:
            (matrices, value, gradients), length = state
            trial = [
                onto_sphere((1 - length) * w + length * _steepest(gradient, p), p)
                for w, gradient in zip(matrices, gradients, strict=True)
            ]
            outcome = (trial, *evaluate(trial, draw, x))
            gained = outcome[1] > value
            kept = jax.tree.map(partial(jnp.where, gained), outcome, state[0])
            return kept, jnp.minimum(length * jnp.where(gained, 1.5, 0.3), LONGEST_STEP)

        # With a zero gradient the first step only evaluates the start.
        initial = (start, jnp.array(-jnp.inf), [jnp.zeros_like(w) for w in start])
        (matrices, value, _), _ = jax.lax.fori_loop(0, steps + 1, step, (initial, jnp.array(0.3)))
        return matrices, value

    return jax.vmap(jax.vmap(climb, in_axes=(0, None)))(starts, signs)
