"""The projection onto a (q,p) ball with both exponents strictly between 1 and ∞.

Write a row of |W| as kept + removed, in units of the radius. At the nearest point

    removed_ij ∝ kept_ij^(q-1) within each row          (splitting.py; one bias a row)
    ‖removed_i‖_q* = λ ‖kept_i‖_q^(p-1) for every row   (fixes the biases, given λ)
    Σ ‖kept_i‖_q^p = 1                                  (fixes λ)

with q* the conjugate of q. Everything is held in logarithms. Newton's method first moves the
biases and λ together, which takes one or two passes from a good guess. If that has not
converged it turns to nested, bracketed steps: λ moves only once the rows have caught up.

The method runs on a pile of matrices (pile.py), each with its own λ. One matrix is a pile too.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints._solvers.pile import Pile, PileNorms
from pnnjax.constraints._solvers.precision import is_inside, relative_sizes, sum_fractions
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
    """The state of the iteration: a bracket for each row's bias, and one for each ln λ."""

    shrinkage: _Bracket  # Each row's bias, signed so that more of it keeps less.
    log_multiplier: _Bracket
    solution: Array
    last_step: Array  # What remains to be added to the shrinkage once `done` is set.
    done: Array  # One entry for each matrix.
    passes: Array


def project_smooth(
    w: Array,
    q: float,
    p: float,
    radius: Array,
    slack: float,
    guess: Array,
    heights: tuple[int, ...] | None = None,
) -> tuple[Array, Array]:
    """Project onto a (q,p) ball by Newton's method, and return the rows' biases as the guess.

    Exponents of 1 or ∞ are replaced by the nearest ones that `extreme_exponent` allows. With
    `heights`, `w` is a pile of matrices with those numbers of rows, and each is projected onto its
    own ball. The radius is then a column with an entry for each matrix.
    """
    pile = Pile(heights or w.shape[:1])
    norms, radius = pile.measure(w, q, p), radius.reshape(-1, 1)
    inside = is_inside(norms.unit, norms.rest, radius, slack)
    direction, guess = _nearest_direction(w, pile, q, p, norms, radius, slack, inside, guess)
    nearest = pile.normalize(direction, q, p) * pile.to_rows(radius * (1 - 2 * slack))
    return jnp.where(pile.to_rows(inside), w, nearest), guess


def extreme_exponent(w: Array) -> float:
    """Return the E for which exponents above E act as ∞, and below 1 + 1/E as 1, in `w`'s type."""
    return min(0.125 / float(np.finfo(w.dtype).eps), 1e11)


def _nearest_direction(
    w: Array,
    pile: Pile,
    q: float,
    p: float,
    norms: PileNorms,
    radius: Array,
    slack: float,
    inside: Array,
    guess: Array,
) -> tuple[Array, Array]:
    """Return a multiple of the projection of each matrix, and the next guess.

    No pass is made for the sake of a matrix that is `inside` its ball already.
    """
    limits, extreme, to_rows = np.finfo(w.dtype), extreme_exponent(w), pile.to_rows
    inner, outer = (min(max(exponent - 1, 1 / extreme), extreme) for exponent in (q, p))
    k, sign = (inner, 1) if inner >= 1 else (1 / inner, -1)
    a = relative_sizes(w, norms.largest)
    log_height = jnp.log(jnp.maximum(fraction_of(norms.largest, to_rows(norms.unit)), limits.tiny))
    # Any further away the kept shares would underflow, and the answer has long stopped changing.
    scale = jnp.minimum(norms.unit / (radius * (1 - 2 * slack)), float(limits.max) ** 0.75)
    log_largest = log_height + to_rows(jnp.log(scale))
    far = jnp.full_like(guess, math.sqrt(limits.max) / 16)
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

        def is_settled(residual: Array) -> Array:
            """Whether each row's residual is rounding, or its step would not change the row."""
            size = jnp.abs(residual)
            local = size * (kept.top_slope + removed.top_slope) <= slope
            negligible = local & (size * kept.top_slope <= 4 * limits.eps * slope)
            return jnp.logical_or(negligible, size <= 2 * limits.eps * noise)

        peak = pile.maximum(log_norms)
        terms = jnp.exp((outer + 1) * (log_norms - to_rows(peak)))
        pulls, lag = terms * kept.slope / slope, implied - to_rows(multiplier.point)
        total = sum_fractions(pile.by_matrix(terms))
        pull, drift, total_noise, lagging = pile.sums(
            pulls, pulls * lag, terms * norm_noise, jnp.int32(~is_settled(lag))
        )
        # This is the logarithm of the norm that the caught-up rows would have, times `total`.
        excess = total * (peak + jnp.log(total) / (outer + 1)) + drift
        change = jnp.where(jnp.abs(excess) <= limits.eps * total_noise, 0, excess) / pull

        moves = (lagging == 0) | (state.passes < _JOINT_PASSES)
        multiplier, proposal = (
            multiplier.narrow(change > 0, lagging == 0),
            multiplier.point + change,
        )
        goal = jnp.where(moves, multiplier.step_towards(proposal), multiplier.point)
        residual, reopens = to_rows(goal) - implied, to_rows(moves)
        low, high = jnp.where(reopens, -far, rows.low), jnp.where(reopens, far, rows.high)
        rows = _Bracket(rows.point, low, high).narrow(residual > 0, jnp.asarray(True))
        step = residual / slope
        point = rows.step_towards(rows.point + step)

        # `shares` can take a last, short step without a pass, and errs by about its square.
        is_short = (jnp.abs(step) <= _LAST_STEP) & (step**2 * kept.top_slope <= 2 * limits.eps)
        is_last = is_short & (point == rows.point + step)
        unsettled, unfinished = pile.sums(jnp.int32(~is_settled(residual)), jnp.int32(~is_last))
        arrives = (unfinished == 0) & (goal == proposal) & ~state.done & is_direct(a, k)
        done = state.done | arrives | (unsettled == 0) | jnp.isnan(total)
        return _NewtonState(
            # A finished matrix stays where it is, so that the others' passes do not change it.
            rows._replace(point=jnp.where(to_rows(done), rows.point, point)),
            multiplier._replace(point=goal),
            parts.solution,
            jnp.where(to_rows(arrives), step, state.last_step),
            done,
            state.passes + 1,
        )

    # Without a guess, start where each row's largest entry shrinks as it would by rescaling.
    kept_share = jnp.minimum(1 / (scale * norms.rest), 1 - slack / 2)
    log_kept, log_gap = jnp.log(kept_share), jnp.log1p(-kept_share)
    log_base, log_power = (log_kept, log_gap)[::sign]
    rescaling = to_rows(sign * (log_power - k * log_base))
    # A guess leaves out what changes most from one matrix to the next: how far outside it is.
    predictable = rescaling + sign * (k - 1) * log_largest
    start = jnp.where(guess == 0, rescaling, guess + predictable)
    # λ is the dual norm of what is removed, which is within the matrix's size of any other norm.
    log_size = jnp.asarray([[math.log(n * w.shape[1]) + 1] for n in pile.heights], w.dtype)
    multiplier = _Bracket(log_gap + log_size / 2, log_gap - log_size, log_size)
    final = jax.lax.while_loop(
        lambda state: ~state.done.all() & (state.passes < _MAX_PASSES),
        improve,
        _NewtonState(
            _Bracket(start, -far, far),
            multiplier,
            no_solution(a, k),
            jnp.zeros_like(start),
            inside,
            jnp.asarray(0),
        ),
    )
    point, step = final.shrinkage.point, final.last_step
    kept_shares = shares(a, k, final.solution, sign * point, sign * step)[::sign][0]
    direction = fraction_of(w, to_rows(norms.unit)) * kept_shares
    return direction, jnp.where(to_rows(inside), guess, point + step - predictable)
