"""The `Constraint` protocol, and the base class of the built-in constraints.

A custom constraint needs only the protocol's two methods. A built-in one supplies a solver on JAX
arrays, and `BuiltInConstraint` wraps it in a `project` that also takes NumPy arrays and lists.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pnnjax.constraints._solvers.precision import update_towards
from pnnjax.errors import PnnjaxError
from pnnjax.norms import namespace, real_array, require_matrix
from pnnjax.utils.arrays import HostArray, Matrix


@runtime_checkable
class Constraint(Protocol):
    """A set of (out, in) matrices. Any object with these two methods is one."""

    def project(self, w: jax.Array, /) -> Matrix:
        """Return the member nearest to `w`, using only operations that `jax.jit` can trace."""

    def contains(self, w: Matrix, /) -> bool:
        """Say whether `w` is a member, judged on the host in float64."""


@dataclass(frozen=True)
class Unconstrained:
    """The set of all finite matrices, for a layer or a baseline that is left free."""

    stateless: ClassVar[bool] = True
    keeps_zeros: ClassVar[bool] = True

    def project(self, w: Matrix) -> Matrix:
        """Return `w` unchanged."""
        return w

    def contains(self, w: ArrayLike) -> bool:
        """Say whether every entry is finite."""
        return bool(np.isfinite(np.asarray(w, np.float64)).all())


def require_constraint(candidate: object, origin: str) -> Constraint:
    """Return `candidate` if it follows the protocol. `origin` says where it came from."""
    if isinstance(candidate, type):
        raise PnnjaxError(
            f"{origin} is the class {candidate.__name__}, not a constraint: give an instance of it."
        )
    if not isinstance(candidate, Constraint):
        raise PnnjaxError(
            f"{origin} is of type {type(candidate).__name__}, not a constraint: "
            "give an object with the methods project(w) and contains(w)."
        )
    return candidate


class WarmStarting(ABC):
    """A constraint whose solver can start from the previous training step's solution.

    The guess is a column with one entry for each row of the matrix. Zeros mean that there is none.
    """

    @property
    @abstractmethod
    def _can_warm_start(self) -> bool:
        """Whether `_project_from` may be called in place of `project`."""

    @abstractmethod
    def _project_from(self, w: jax.Array, guess: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the projection of `w`, and the guess for the next step."""

    @abstractmethod
    def _update_towards(self, target: jax.Array, weights: jax.Array) -> jax.Array:
        """Return an update from `weights` to `target` whose rounded sum stays in the set."""


class BuiltInConstraint(WarmStarting):
    """The base class of the built-in sets, which builds `project` on `_project_from`."""

    @abstractmethod
    def contains(self, w: ArrayLike) -> bool:
        """Say whether `w` is a member, judged on the host in float64."""

    @property
    @abstractmethod
    def _parameters(self) -> tuple[object, ...]:
        """The radii and masks that define the set, any of which may be traced."""

    @property
    def _can_warm_start(self) -> bool:
        # A subclass that overrides `project` must have its own method called.
        return type(self).project is BuiltInConstraint.project

    def _limited_norm(self, w: HostArray) -> float | None:
        """Measure `w` in the norm that the set's radius limits, or give None if it has none."""
        return None

    def _update_towards(self, target: Array, weights: Array) -> Array:
        return update_towards(target, weights)

    def project(self, w: ArrayLike) -> Matrix:
        """Project the (out, in) matrix `w` to just inside the set. A member is left unchanged.

        A JAX array gives a JAX array. A NumPy array or a list gives NumPy, in float64 unless it
        was float32. An entry that is not finite comes back as NaN.
        """
        on_host = namespace(w, *self._parameters) is np
        w = w if isinstance(w, np.ndarray) and w.dtype == np.float32 else real_array(w)
        require_matrix(w)
        if not is_traced(w, *self._parameters) and self.contains(w):
            return w
        if not on_host:
            w = jnp.asarray(w)
            return self._project_from(w, no_guess(w))[0]
        with jax.enable_x64(w.dtype == np.float64), jax.core.eval_context():
            return np.array(self._project_from(jnp.asarray(w), no_guess(w))[0])


def limited_norm(constraint: object, w: HostArray) -> float | None:
    """Measure `w` in the norm that a constraint limits, or give None if that is not known.

    A user's constraint may have a method `limited_norm(w)` that says so.
    """
    if hasattr(constraint, "limited_norm"):
        return float(constraint.limited_norm(w))
    return constraint._limited_norm(w) if isinstance(constraint, BuiltInConstraint) else None


def is_traced(*values: object) -> bool:
    """Say whether any value is a JAX tracer, and so has no concrete numbers yet."""
    return any(isinstance(value, jax.core.Tracer) for value in values)


def no_guess(w: Matrix) -> Array:
    """Return the guess that makes a solver start from nothing."""
    return jnp.zeros((w.shape[0], 1), w.dtype)
