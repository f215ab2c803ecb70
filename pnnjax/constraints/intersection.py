"""The projection onto two convex sets at once, by Dykstra's method with momentum."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pnnjax.constraints.balls import Rescaling
from pnnjax.constraints.built_in import BuiltIn, is_traced, limited_norm
from pnnjax.constraints.precision import rounding_slack
from pnnjax.constraints.protocol import Constraint, require_constraint
from pnnjax.errors import PnnjaxError
from pnnjax.norms import frobenius_norm
from pnnjax.utils.arrays import HostArray, Matrix, Scalar

_MOST_ROUNDS = 5000
# The two projections agree once they are this many rounding slacks apart. The balls' margins alone
# keep them up to 8 apart.
_AGREEMENT = 16
_MOST_SETTLING_ROUNDS = 100


class _Round(NamedTuple):
    nearest: Array
    removed: Array
    """What the second projection took off, which is Dykstra's correction and the dual variable."""
    ahead: Array
    """The same, moved on by the momentum."""
    streak: Array
    agrees: Array
    number: Array


@dataclass(frozen=True)
class Intersection(BuiltIn):
    """The matrices in both of two closed convex sets, each given with its true projection.

    If the sets do not meet, `project` raises `PnnjaxError`, or under `jit` returns NaN.

    >>> from pnnjax.constraints import MixedNormBall
    >>> both = Intersection(MixedNormBall(2, 2, 1.0), MixedNormBall(np.inf, np.inf, 0.8))
    >>> both.project([[4, 1]]).round(4).tolist()
    [[0.8, 0.6]]
    """

    first: Constraint
    second: Constraint

    def __post_init__(self) -> None:
        for part in (self.first, self.second):
            name = type(require_constraint(part, "A part of the Intersection")).__name__
            if isinstance(part, Rescaling):
                raise PnnjaxError(
                    "Intersection needs the nearest point of each set, which Rescaling does not "
                    "give: use MixedNormBall."
                )
            if not getattr(part, "convex", True):
                raise PnnjaxError(
                    f"Intersection has an exact projection only for convex sets, and {name} is not "
                    "convex: to put a built-in structure in a ball, give the ball as its `within`."
                )

    @property
    def keeps_zeros(self) -> bool:
        return all(getattr(part, "keeps_zeros", False) for part in (self.first, self.second))

    @property
    def _numbers(self) -> tuple[object, ...]:
        parts = (self.first, self.second)
        return tuple(n for part in parts if isinstance(part, BuiltIn) for n in part._numbers)

    def _limited_norm(self, w: HostArray) -> float | None:
        # Two balls of one radius meet in the ball of the larger of their norms.
        norms = (limited_norm(part, w) for part in (self.first, self.second))
        return max((norm for norm in norms if norm is not None), default=None)

    def contains(self, w: ArrayLike) -> bool:
        """Say whether both sets contain `w`."""
        w = np.asarray(w)
        return self.first.contains(w) and self.second.contains(w)

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        nearest = self._compiled(w)
        if not is_traced(nearest) and np.isfinite(w).all() and not self.contains(nearest):
            raise PnnjaxError(
                f"No point of both {type(self.first).__name__} and {type(self.second).__name__} "
                f"was found in {_MOST_ROUNDS:,} rounds: check that they are convex and overlap, "
                "and that each `contains` allows for rounding. Scale down a matrix that is "
                "thousands of radii away."
            )
        return nearest, guess

    @cached_property
    def _compiled(self) -> "jax.stages.Wrapped":
        return jax.jit(self._nearest)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.first, self.second)  # What is compiled cannot be pickled.

    def _both(self, w: Matrix, removed: Matrix | float = 0.0) -> tuple[Array, Array]:
        in_first = jnp.asarray(self.first.project(jnp.asarray(w - removed)), w.dtype)
        return in_first, jnp.asarray(self.second.project(in_first + removed), w.dtype)

    def _nearest(self, w: Array) -> Array:
        rounding = 2 * np.finfo(w.dtype).eps * frobenius_norm(w)

        def are_close(a: Array, b: Array, beyond: Scalar = 0.0) -> Array:
            allowed = beyond + _AGREEMENT * rounding_slack(w) * frobenius_norm(b)
            return jnp.less_equal(frobenius_norm(a - b), allowed)

        def improve(state: _Round) -> _Round:
            in_first, in_second = self._both(w, state.ahead)
            removed = state.ahead + (in_first - in_second)
            change = removed - state.removed
            # Momentum that points uphill is dropped (O'Donoghue and Candès, 2015).
            streak = jnp.where(jnp.vdot(in_first - in_second, change) > 0, state.streak + 1, 0)
            ahead = removed + streak / (streak + 3) * change
            agrees = are_close(in_first, in_second, rounding)
            return _Round(in_second, removed, ahead, streak, agrees, state.number + 1)

        zero, is_finite = jnp.zeros_like(w), jnp.isfinite(w).all()
        last = jax.lax.while_loop(
            lambda state: ~state.agrees & (state.number < _MOST_ROUNDS),
            improve,
            _Round(w, zero, zero, jnp.zeros((), w.dtype), ~is_finite, jnp.asarray(0)),
        )

        # That point is only close to the first set. Alternate until neither projection moves it.
        def settle(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
            return *self._both(state[1]), state[2] + 1

        in_first, in_second, _ = jax.lax.while_loop(
            lambda state: (state[0] != state[1]).any() & (state[2] < _MOST_SETTLING_ROUNDS),
            settle,
            (jnp.full_like(w, jnp.nan), last.nearest, 0),
        )
        is_found = is_finite & last.agrees & are_close(in_first, in_second)
        return jnp.where(is_found, in_second, jnp.nan)
