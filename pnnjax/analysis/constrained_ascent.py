"""Climb the signed correlation of a whole network, with each matrix kept in its own constraint."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pnnjax.constraints import Constraint
from pnnjax.models.signals import Plain
from pnnjax.norms import frobenius_norm

# A step's length is a multiple of the matrix's own.
_FIRST_STEP, _LONGEST_STEP = 0.3, 10.0
_TINY = 1e-30


class Point(NamedTuple):
    """A network, whose Σ ε_i f(x_i) is sign × exp(log_size), and the direction that raises that."""

    matrices: list[Array]
    sign: Array
    log_size: Array
    uphill: list[Array]

    def beats(self, other: "Point") -> Array:
        is_further = self.sign * (self.log_size - other.log_size) > 0
        return jnp.where(self.sign == other.sign, is_further, self.sign > other.sign)


@dataclass(frozen=True, eq=False)
class ConstrainedAscent:
    """One class of cascades with a single output."""

    constraints: Sequence[Constraint]
    degrees: Sequence[int]
    activation: str

    def climb(self, start: list[Array], signs: Array, x: Array, steps: int) -> Point:
        """Project the start, and take projected steps. One that gains is kept, and lengthened."""

        def step(_: Array, state: tuple[Point, Array]) -> tuple[Point, Array]:
            best, length = state
            pairs = zip(best.matrices, best.uphill, strict=True)
            moved = [w + length * frobenius_norm(w) * uphill for w, uphill in pairs]
            trial = self._measured(moved, signs, x)
            gained = trial.beats(best)
            kept = jax.tree.map(partial(jnp.where, gained), trial, best)
            return kept, jnp.minimum(length * jnp.where(gained, 1.5, 0.3), _LONGEST_STEP)

        # Any point beats a sign of -2, so the first step only projects and measures the start.
        unmeasured = Point(start, jnp.float32(-2), jnp.float32(0), [0 * w for w in start])
        state = (unmeasured, jnp.float32(_FIRST_STEP))
        point: Point = jax.lax.fori_loop(0, steps + 1, step, state)[0]
        return point

    def _measured(self, matrices: list[Array], signs: Array, x: Array) -> Point:
        pairs = zip(self.constraints, matrices, strict=True)
        matrices = [jnp.asarray(constraint.project(w), w.dtype) for constraint, w in pairs]
        evaluate = jax.value_and_grad(self._correlation, has_aux=True)
        (total, log_scale), slopes = evaluate(matrices, signs, x)
        uphill = [slope / jnp.maximum(frobenius_norm(slope), _TINY) for slope in slopes]
        return Point(matrices, jnp.sign(total), log_scale + jnp.log(jnp.abs(total)), uphill)

    def _correlation(self, matrices: list[Array], signs: Array, x: Array) -> tuple[Array, Array]:
        """Return Σ ε_i f(x_i) in a unit at which it cannot underflow, and ln of that unit."""
        log_scale = jnp.zeros((), x.dtype)
        for w, degree in zip(matrices, self.degrees, strict=False):
            z = jnp.asarray(Plain(x).linear(w).power(1, self.activation).values)
            peak = jnp.maximum(jnp.abs(jax.lax.stop_gradient(z)).max(), _TINY)
            x = (z / peak) ** degree
            log_scale = degree * (log_scale + jnp.log(peak))
        return signs @ x @ matrices[-1][0], log_scale
