"""What every constraint provides."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from pnnjax.errors import PnnjaxError


@runtime_checkable
class Constraint(Protocol):
    """A set of (out, in) matrices. Any object with these two methods is one."""

    def project(self, w: Any, /) -> Any:
        """Return the member nearest to `w`, using only operations that `jax.jit` can trace."""

    def contains(self, w: Any, /) -> bool:
        """Say whether `w` is a member, judged on the host in float64."""


@dataclass(frozen=True)
class Unconstrained:
    """The set of all finite matrices, for a layer or a baseline that is left free."""

    def project(self, w: Any) -> Any:
        """Return `w`."""
        return w

    def contains(self, w: Any) -> bool:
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
