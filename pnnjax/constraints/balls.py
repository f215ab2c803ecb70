"""The built-in norm balls."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pnnjax.constraints import solvers, spectral
from pnnjax.constraints.built_in import BuiltIn
from pnnjax.constraints.derivatives import Solver, closed_form
from pnnjax.errors import PnnjaxError
from pnnjax.norms import (
    checked_exponent,
    mixed_norm,
    schatten_norm,
)
from pnnjax.utils.arrays import HostArray, Scalar


def _checked_radius(radius: float | Array) -> float | Array:
    if isinstance(radius, jax.core.Tracer):
        if radius.ndim == 0:
            return radius
    else:
        value = np.asarray(radius)
        if value.ndim == 0 and value.dtype.kind in "iuf" and 0 <= value < math.inf:
            return float(value)
    shown = " ".join((repr(radius) if isinstance(radius, str) else str(radius)).split())
    raise PnnjaxError(
        f"radius = {shown} does not define a ball: give one finite number, 0 or more."
    )


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _run_solver(
    solver: Solver, exponents: tuple[float, ...], w: Array, radius: float | Array, guess: Array
) -> tuple[Array, Array]:
    """Run a solver, dealing here with the radii and entries that none of them has to handle."""
    limits = np.finfo(w.dtype)
    radius = jnp.asarray(radius, w.dtype)
    nearest, guess = solver(w, *exponents, jnp.clip(radius, limits.tiny, limits.max / 8), guess)
    nearest = jnp.where(radius < limits.tiny / limits.eps, 0, nearest)
    nearest = jnp.where((jnp.abs(w) < jnp.inf) & (radius >= 0), nearest, jnp.nan)
    return nearest, jnp.where(jnp.isfinite(guess), guess, 0)


@_run_solver.defjvp
def _derivative(
    solver: Solver,
    exponents: tuple[float, ...],
    primals: tuple[Array, Array, Array],
    tangents: tuple[Array, Array, Array],
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    _, tangent = jax.jvp(partial(closed_form, solver, exponents), primals[:2], tangents[:2])
    nearest, guess = _run_solver(solver, exponents, *primals)
    return (nearest, guess), (tangent.astype(nearest.dtype), jnp.zeros_like(guess))


_solve: Callable[..., tuple[Array, Array]] = jax.jit(_run_solver, static_argnums=(0, 1))


class NormBall(BuiltIn):
    """What the built-in balls share: checked fields, and `contains`."""

    radius: float | Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", _checked_radius(self.radius))
        for name in ("q", "p"):
            if hasattr(self, name):
                object.__setattr__(self, name, checked_exponent(getattr(self, name), name))

    @abstractmethod
    def _norm(self, w: HostArray) -> Scalar: ...

    @property
    def _numbers(self) -> tuple[object, ...]:
        return (self.radius,)

    def _limited_norm(self, w: HostArray) -> float:
        return float(self._norm(w))

    def contains(self, w: ArrayLike) -> bool:
        """Say whether the norm of `w`, measured in float64, is at most the radius."""
        return bool(self._norm(np.asarray(w)) <= self.radius)


@dataclass(frozen=True)
class _MixedNormSet(NormBall):
    keeps_zeros: ClassVar[bool] = True

    q: float
    p: float
    radius: float | Array

    def _norm(self, w: HostArray) -> Scalar:
        return mixed_norm(w, self.q, self.p)


@dataclass(frozen=True)
class MixedNormBall(_MixedNormSet):
    """The matrices with ‖W‖_{q,p} ≤ radius, and the Euclidean projection onto them.

    ‖W‖_{q,p} is the ℓp norm of the rows' ℓq norms. The radius may be traced.

    >>> MixedNormBall(1, math.inf, 2.0).project([[3, 1, 0.5], [0, 2, -2]]).round(4).tolist()
    [[2.0, 0.0, 0.0], [0.0, 1.0, -1.0]]
    """

    stateless: ClassVar[bool] = True

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        return _solve(solvers.project_mixed, (self.q, self.p), w, self.radius, guess)


@dataclass(frozen=True)
class Rescaling(_MixedNormSet):
    """The matrices with ‖W‖_{q,p} ≤ radius, reached by shrinking the whole matrix toward zero.

    This is cheaper than `MixedNormBall` and keeps the matrix's direction, but it gives the
    nearest point only at (2,2).

    >>> Rescaling(1, math.inf, 2.0).project([[3, 1], [0, 2]]).round(4).tolist()
    [[1.5, 0.5], [0.0, 1.0]]
    """

    stateless: ClassVar[bool] = True

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        return _solve(solvers.rescale_mixed, (self.q, self.p), w, self.radius, guess)


@dataclass(frozen=True)
class SchattenBall(NormBall):
    """The matrices whose singular values have ℓp norm at most the radius.

    >>> SchattenBall(1, 3.0).project([[3, 0], [0, 2]]).diagonal().round(4).tolist()
    [2.0, 1.0]
    """

    stateless: ClassVar[bool] = True

    p: float
    radius: float | Array

    def _norm(self, w: HostArray) -> Scalar:
        return schatten_norm(w, self.p)

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        return _solve(spectral.project_schatten, (self.p,), w, self.radius, guess)

    def _update_towards(self, target: Array, weights: Array) -> Array:
        return spectral.update_within(target, weights, self.p, self.radius)


@dataclass(frozen=True)
class SpectralBall(NormBall):
    """The matrices whose largest singular value is at most the radius.

    >>> SpectralBall(2.0).project([[3, 0], [0, 1]]).diagonal().round(4).tolist()
    [2.0, 1.0]
    """

    stateless: ClassVar[bool] = True

    radius: float | Array

    def _norm(self, w: HostArray) -> Scalar:
        return schatten_norm(w, math.inf)

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        return _solve(spectral.project_schatten, (math.inf,), w, self.radius, guess)

    def _update_towards(self, target: Array, weights: Array) -> Array:
        return spectral.update_within(target, weights, math.inf, self.radius)
