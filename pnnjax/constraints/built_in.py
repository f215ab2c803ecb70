"""What the built-in constraints share: one `project` for NumPy and JAX arrays alike."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pnnjax.constraints.precision import update_towards
from pnnjax.constraints.protocol import WarmStarting
from pnnjax.norms import namespace, real_array, require_matrix
from pnnjax.utils.arrays import HostArray, Matrix


class BuiltIn(WarmStarting):
    """A set with a solver, `_project_from`, that works on JAX arrays."""

    @abstractmethod
    def contains(self, w: ArrayLike) -> bool: ...

    @property
    @abstractmethod
    def _numbers(self) -> tuple[object, ...]:
        """The radii and masks that define the set, any of which may be traced."""

    @property
    def _can_warm_start(self) -> bool:
        # A subclass that overrides `project` must have its own method called.
        return type(self).project is BuiltIn.project

    def _limited_norm(self, w: HostArray) -> float | None:
        """Measure `w` in the norm that the set's radius limits, or give None if it has none."""
        return None

    def _update_towards(self, target: Array, weights: Array) -> Array:
        return update_towards(target, weights)

    def project(self, w: ArrayLike) -> Matrix:
        """Return the (out, in) matrix `w` if it is a member, else its image just inside the set.

        A JAX array gives a JAX array. A NumPy array or a list gives NumPy, in float64 unless it
        was float32. An entry that is not finite comes back as NaN.
        """
        on_host = namespace(w, *self._numbers) is np
        w = w if isinstance(w, np.ndarray) and w.dtype == np.float32 else real_array(w)
        require_matrix(w)
        if not is_traced(w, *self._numbers) and self.contains(w):
            return w
        if not on_host:
            w = jnp.asarray(w)
            return self._project_from(w, no_guess(w))[0]
        with jax.enable_x64(w.dtype == np.float64), jax.core.eval_context():
            return np.array(self._project_from(jnp.asarray(w), no_guess(w))[0])


def limited_norm(constraint: object, w: HostArray) -> float | None:
    """Measure `w` in the norm that a constraint limits, or give None if that is not known."""
    return constraint._limited_norm(w) if isinstance(constraint, BuiltIn) else None


def is_traced(*values: object) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def no_guess(w: Matrix) -> Array:
    """Return the guess that makes a solver start from nothing."""
    return jnp.zeros((w.shape[0], 1), w.dtype)
