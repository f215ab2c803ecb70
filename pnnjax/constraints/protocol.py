"""What every constraint provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import jax
import numpy as np
from numpy.typing import ArrayLike

from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import Matrix


@runtime_checkable
class Constraint(Protocol):
    """A set of (out, in) matrices. Any object with these two methods is one."""

    def project(self, w: jax.Array, /) -> Matrix:
        """Return the member nearest to `w`, using only operations that `jax.jit` can trace."""

    def contains(self, w: Matrix, /) -> bool:
        """Say whether `w` is a member, judged on the host in float64."""


class WarmStarting(ABC):
    """A constraint whose solver can start from a guess that the previous training step left.

    The guess is a column with an entry for each row, and zeros mean that there is none.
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
        """Return an update that takes `weights` to `target`, and stays inside once rounded."""


@dataclass(frozen=True)
class Unconstrained:
    """The set of all finite matrices, for a layer or a baseline that is left free."""

    stateless: ClassVar[bool] = True
    keeps_zeros: ClassVar[bool] = True

    def project(self, w: Matrix) -> Matrix:
        """Return `w`."""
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
