"""The projection onto a (q,p) ball with both exponents strictly between 1 and ∞.

Write a row of |W| as kept + removed, in units of the radius. At the nearest point

    removed_ij ∝ kept_ij^(q-1) within each row          (splitting.py; one bias a row)
    ‖removed_i‖_q* = λ ‖kept_i‖_q^(p-1) for every row   (fixes the biases, given λ)
    Σ ‖kept_i‖_q^p = 1                                  (fixes λ)

with q* the conjugate of q. Everything is held in logarithms. Newton's method first moves the
biases and λ together, which takes one or two passes from a good guess. If that has not
converged it turns to nested, bracketed steps: λ moves only once the rows have caught up.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints._solvers.precision import is_inside, measure, row_maxima, to_surface
from pnnjax.constraints._solvers.splitting import (
    is_direct,
    no_solution,
    roundings,
    shares,
    splitter,
)
from pnnjax.norms import fraction_of

_JOINT_PASSES = 8
_MAX_PASSES = 300
_LAST_STEP = 0.2


class _Bracket(NamedTuple):
    """A point, and an interval known to hold the root of an increasing function."""

    point: Array
    low: Array
    high: Array

    def narrow(self, root_is_above: Array, known: Array) -> "_Bracket":
        """Where `known` is set, move the end that is on the wrong side of the root to the point."""
        low = jnp.where(known & root_is_above, self.point, self.low)
        high = jnp.where(known & ~root_is_above, self.point, self.high)
        return _Bracket(self.point, low, high)

    def step_towards(self, proposal: Array) -> Array:
        """Return the proposal if it is in the interval, else the point half-way to that end."""
        end = jnp.where(proposal > self.point, self.high, self.low)
        allowed = jnp.abs(proposal - self.point) < jnp.abs(end - self.point)
        return jnp.where(allowed, proposal, (self.point + end) / 2)


class _NewtonState(NamedTuple):
    """The state of the iteration: a bracket for each row's bias, and one for ln λ."""

    shrinkage: _Bracket  # Each row's bias, signed so that more of it keeps less.
    log_multiplier: _Bracket
    solution: Array
    done: Array
    passes: Array


def project_smooth(
    w: Array, q: float, p: float, radius: Array, slack: float, guess: Array
) -> tuple[Array, Array]:
    """Project onto a (q,p) ball by Newton's method, and return the rows' biases as the guess.

    Exponents of 1 or ∞ are replaced by the nearest ones that `extreme_exponent` allows.
    """
    unit, rest = measure(w, q, p)
    inside = is_inside(unit, rest, radius, slack)
    direction, guess = _nearest_direction(w, q, p, unit / radius, rest, slack, inside, guess)
    nearest = to_surface(direction, *measure(direction, q, p), radius, slack)
    return jnp.where(inside, w, nearest), guess


def extreme_exponent(w: Array) -> float:
    """Return the E for which exponents above E act as ∞, and below 1 + 1/E as 1, in `w`'s type."""
    return min(0.125 / float(np.finfo(w.dtype).eps), 1e11)


def _nearest_direction(
    w: Array, q: float, p: float, scale: Array, rest: Array, slack: float, done: Array, guess: Array
) -> tuple[Array, Array]:
    """Return a multiple of the projection of `w`, and the next guess.

    The largest entry of `w` is `scale` radii, and its norm is `scale * rest` radii. If `done` is
    set, `w` is inside the ball already, and no pass is made.
    """
    limits, extreme = np.finfo(w.dtype), extreme_exponent(w)
    inner, outer = (min(max(exponent - 1, 1 / extreme), extreme) for exponent in (q, p))
    k, sign = (inner, 1) if inner >= 1 else (1 / inner, -1)
    largest = row_maxima(w)
    signed = fraction_of(w, largest)
    a = jnp.where(jnp.abs(w) >= largest, 1, jnp.minimum(jnp.abs(signed), 1))
    height = fraction_of(largest, largest.max())
    log_height = jnp.log(jnp.maximum(height, limits.tiny))
    # Any further away the kept shares would underflow, and the answer has long stopped changing.
    scale = jnp.minimum(scale / (1 - 2 * slack), float(limits.max) ** (0.35 if k == 2 else 0.75))
    log_largest = jnp.log(jnp.maximum(height * scale, limits.tiny))
    far = jnp.full_like(largest, math.sqrt(limits.max) / 16)
    split = splitter(a, k)

    def improve(state: _NewtonState) -> _NewtonState:
        rows, multiplier = state.shrinkage, state.log_multiplier
        parts = split(sign * rows.point, state.solution)
        kept, removed = (parts.base, parts.power)[::sign]
        log_norms = kept.log_norm + log_largest
        implied = removed.log_norm + log_height - outer * log_norms
        slope = removed.slope + outer * kept.slope
        # How many roundings to expect in `log_norms` and in `implied`.
        norm_noise = 1 + jnp.abs(kept.log_norm) + jnp.abs(log_largest)
        noise = (
            roundings(a, k) + jnp.abs(removed.log_norm) - log_height + slope * jnp.abs(rows.point)
        )
        noise += outer * norm_noise

        def is_settled(log_multiplier: Array) -> Array:
            """Whether each row's residual is rounding, or its step would not change the row."""
            residual = jnp.abs(log_multiplier - implied)
            step = residual / slope
            local = step * (kept.top_slope + removed.top_slope) <= 1
            negligible = local & (step * kept.top_slope <= 4 * limits.eps)
            return jnp.logical_or(negligible, residual <= 2 * limits.eps * noise)

        terms = jnp.exp((outer + 1) * (log_norms - log_norms.max()))
        log_norm = log_norms.max() + jnp.log(terms.sum()) / (outer + 1)
        weights = terms / terms.sum()
        pull = weights * kept.slope / slope
        excess = log_norm + (pull * (implied - multiplier.point)).sum()
        on_surface = jnp.abs(excess) <= limits.eps * (weights * norm_noise).sum()
        change = jnp.where(on_surface, 0, excess / pull.sum())

        caught_up = is_settled(multiplier.point).all()
        moves = caught_up | (state.passes < _JOINT_PASSES)
        multiplier = multiplier.narrow(change > 0, caught_up)
        goal = jnp.where(
            moves, multiplier.step_towards(multiplier.point + change), multiplier.point
        )
        low, high = jnp.where(moves, -far, rows.low), jnp.where(moves, far, rows.high)
        rows = _Bracket(rows.point, low, high).narrow(goal > implied, jnp.asarray(True))
        step = (goal - implied) / slope
        point = rows.step_towards(rows.point + step)
        done, solution = is_settled(goal).all(), parts.solution
        if is_direct(a, k):
            # The shares at the new point cost no pass, and err by about the square of a full step.
            is_full = (goal == multiplier.point + change) & (point == rows.point + step)
            is_last = (jnp.abs(step) <= _LAST_STEP) & (step**2 * kept.top_slope <= 2 * limits.eps)
            arrives = (is_full & is_last).all()
            done, solution = done | arrives, jnp.where(arrives, sign * point, solution)
        return _NewtonState(
            rows._replace(point=point),
            multiplier._replace(point=goal),
            solution,
            done | jnp.isnan(log_norm),
            state.passes + 1,
        )

    # Without a guess, start where each row's largest entry shrinks as it would by rescaling.
    kept_share = jnp.minimum(1 / (scale * rest), 1 - slack / 2)
    log_base, log_power = (jnp.log(kept_share), jnp.log1p(-kept_share))[::sign]
    rescaling = sign * (log_power - k * log_base)
    # A guess leaves out what changes most from one matrix to the next: how far outside it is.
    predictable = rescaling + sign * (k - 1) * log_largest
    start = jnp.where(guess == 0, rescaling, guess + predictable)
    # λ is the dual norm of what is removed, which is within a factor w.size of any other norm.
    log_gap, log_size = jnp.log1p(-kept_share), math.log(w.size) + 1
    multiplier = _Bracket(
        log_gap + log_size / 2, log_gap - log_size, jnp.full_like(scale, log_size)
    )
    final = jax.lax.while_loop(
        lambda state: ~state.done & (state.passes < _MAX_PASSES),
        improve,
        _NewtonState(
            _Bracket(start, -far, far), multiplier, no_solution(a, k), done, jnp.asarray(0)
        ),
    )
    kept_shares = shares(a, k, final.solution)[::sign][0]
    direction = signed * height * kept_shares
    next_guess = jnp.where(done, guess, final.shrinkage.point - predictable)
    return direction, next_guess
