"""The projection onto the intersection of two convex sets, by Dykstra's method with momentum.

With a correction Q, each round computes Y = P₁(W - Q) and X = P₂(Y + Q), and adds Y - X to Q. When
X = Y, that point is the nearest to W in both sets. docs/proofs.md has the argument.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pnnjax.constraints._solvers.precision import rounding_slack
from pnnjax.constraints.balls import Rescaling
from pnnjax.constraints.base import (
    BuiltInConstraint,
    Constraint,
    is_traced,
    limited_norm,
    require_constraint,
)
from pnnjax.errors import PnnjaxError
from pnnjax.norms import frobenius_norm
from pnnjax.utils.arrays import HostArray, Matrix, Scalar

_MAX_ROUNDS = 5000
# The two projections agree once they are this many rounding slacks apart. The balls' margins alone
# keep them up to 8 apart.
_AGREEMENT = 16
_MAX_SETTLING_ROUNDS = 100


class _DykstraState(NamedTuple):
    """The state of Dykstra's method between rounds."""

    nearest: Array
    removed: Array
    """The correction Q: what the second projection took off, which is also the dual variable."""
    ahead: Array
    """The correction, extrapolated by the momentum."""
    streak: Array
    """The number of rounds since the momentum was last reset."""
    agrees: Array
    """Whether the two projections gave the same point, up to rounding."""
    number: Array


@dataclass(frozen=True)
class Intersection(BuiltInConstraint):
    """The matrices that lie in both of two closed convex sets.

    If the sets do not meet, `project` raises `PnnjaxError`, or under `jit` returns NaN.

    Args:
        first: A convex constraint whose `project` gives the nearest point.
        second: Another such constraint.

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
    def _parameters(self) -> tuple[object, ...]:
        parts = (self.first, self.second)
        return tuple(
            n for part in parts if isinstance(part, BuiltInConstraint) for n in part._parameters
        )

    def _limited_norm(self, w: HostArray) -> float | None:
        # Two balls of one radius meet in the ball of the larger of their norms.
        norms = (limited_norm(part, w) for part in (self.first, self.second))
        return max((norm for norm in norms if norm is not None), default=None)

    def contains(self, w: ArrayLike) -> bool:
        """Say whether both sets contain `w`."""
        w = np.asarray(w)
        return self.first.contains(w) and self.second.contains(w)

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        nearest = self._compiled_dykstra(w)
        if not is_traced(nearest) and np.isfinite(w).all() and not self.contains(nearest):
            raise PnnjaxError(
                f"No point of both {type(self.first).__name__} and {type(self.second).__name__} "
                f"was found in {_MAX_ROUNDS:,} rounds: check that they are convex and overlap, "
                "and that each `contains` allows for rounding. Scale down a matrix that is "
                "thousands of radii away."
            )
        return nearest, guess

    @cached_property
    def _compiled_dykstra(self) -> "jax.stages.Wrapped":
        return jax.jit(self._nearest)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.first, self.second)  # What is compiled cannot be pickled.

    def _project_in_turn(self, w: Matrix, removed: Matrix | float = 0.0) -> tuple[Array, Array]:
        """Do one round: project onto the first set and then the second, with a correction."""
        in_first = jnp.asarray(self.first.project(jnp.asarray(w - removed)), w.dtype)
        return in_first, jnp.asarray(self.second.project(in_first + removed), w.dtype)

    def _nearest(self, w: Array) -> Array:
        """Run Dykstra's method, and return the nearest common point, or NaN if none is found."""
        rounding = 2 * np.finfo(w.dtype).eps * frobenius_norm(w)

        def are_close(a: Array, b: Array, beyond: Scalar = 0.0) -> Array:
            allowed = beyond + _AGREEMENT * rounding_slack(w) * frobenius_norm(b)
            return jnp.less_equal(frobenius_norm(a - b), allowed)

        def improve(state: _DykstraState) -> _DykstraState:
            in_first, in_second = self._project_in_turn(w, state.ahead)
            removed = state.ahead + (in_first - in_second)
            change = removed - state.removed
            # Momentum that points uphill is dropped (O'Donoghue and Candès, 2015).
            streak = jnp.where(jnp.vdot(in_first - in_second, change) > 0, state.streak + 1, 0)
            ahead = removed + streak / (streak + 3) * change
            agrees = are_close(in_first, in_second, rounding)
            return _DykstraState(in_second, removed, ahead, streak, agrees, state.number + 1)

        zero, is_finite = jnp.zeros_like(w), jnp.isfinite(w).all()
        last = jax.lax.while_loop(
            lambda state: ~state.agrees & (state.number < _MAX_ROUNDS),
            improve,
            _DykstraState(w, zero, zero, jnp.zeros((), w.dtype), ~is_finite, jnp.asarray(0)),
        )

        # That point is only close to the first set. Alternate until neither projection moves it.
        def settle(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
            return *self._project_in_turn(state[1]), state[2] + 1

        in_first, in_second, _ = jax.lax.while_loop(
            lambda state: (state[0] != state[1]).any() & (state[2] < _MAX_SETTLING_ROUNDS),
            settle,
            (jnp.full_like(w, jnp.nan), last.nearest, 0),
        )
        is_found = is_finite & last.agrees & are_close(in_first, in_second)
        return jnp.where(is_found, in_second, jnp.nan)
