"""Norm balls: the sets in which training keeps each weight matrix.

The paper limits each matrix W, of shape (out, in), in a mixed norm. Take the ℓq norm of each row
w_i, and then the ℓp norm of those numbers:

    ‖W‖_{q,p} = (Σ_i ‖w_i‖_q^p)^(1/p).

With 1/p + 1/q = 1, Hölder's inequality on each row gives ‖W x‖_p ≤ ‖W‖_{q,p} ‖x‖_p. So the norm
limits how far a layer can stretch its input, however wide the layer is, and the generalization
bounds are built on that. The default, p = q = 2, is the Frobenius norm. The setting p = 3 gives
each layer `MixedNormBall(1.5, 3, radius)`.

A ball has two methods. `contains(w)` tests whether ‖W‖ ≤ radius, and `project(w)` returns the
member that is nearest to W in Euclidean distance. (`Rescaling` only shrinks W into the ball.)

>>> ball = MixedNormBall(q=2, p=2, radius=1.0)
>>> ball.contains([[3, 4]])
False
>>> nearest = ball.project([[3, 4]])
>>> nearest.round(4).tolist(), ball.contains(nearest)
([[0.6, 0.8]], True)

`project` aims slightly inside the surface: for a mixed norm in float32, by a few parts in a
million. The rounded result is therefore still a member when `contains` measures it in float64.

This module defines the sets. Each class names its norm in `_norm` and its solver in
`_project_from`, and inherits `project`, which calls that solver. Iterative solvers take a `guess`,
so that each training step can start from the previous step's solution.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pnnjax.constraints._solvers.dispatch import (
    project_mixed,
    project_schatten,
    rescale_mixed,
    solve,
    update_within,
)
from pnnjax.constraints.base import BuiltInConstraint
from pnnjax.errors import PnnjaxError
from pnnjax.norms import checked_exponent, mixed_norm, schatten_norm
from pnnjax.utils.arrays import HostArray, Scalar


class NormBall(BuiltInConstraint):
    """The base class of the balls: the matrices whose `_norm` is at most `radius`."""

    radius: float | Array

    def __post_init__(self) -> None:
        """Validate the radius and the exponents, and store plain numbers as floats."""
        object.__setattr__(self, "radius", _checked_radius(self.radius))
        for name in ("q", "p"):
            if hasattr(self, name):
                object.__setattr__(self, name, checked_exponent(getattr(self, name), name))

    @abstractmethod
    def _norm(self, w: HostArray) -> Scalar:
        """Measure a NumPy matrix in this ball's norm, in float64."""

    @property
    def _parameters(self) -> tuple[object, ...]:
        """The numbers that define the set, and that JAX may trace: here, the radius."""
        return (self.radius,)

    def _limited_norm(self, w: HostArray) -> float:
        """Measure `w` for reports, which print the norm beside the radius."""
        return float(self._norm(w))

    def contains(self, w: ArrayLike) -> bool:
        """Say whether the norm of `w`, measured in float64, is at most the radius."""
        return bool(self._norm(np.asarray(w)) <= self.radius)


@dataclass(frozen=True)
class _MixedNormSet(NormBall):
    """The set ‖W‖_{q,p} ≤ radius. Its two subclasses differ in how they move a matrix into it."""

    # Projection keeps zero entries at zero. Biases need this, because each layer's constant unit
    # stays constant only while its weights from the other units are zero.
    keeps_zeros: ClassVar[bool] = True

    q: float
    p: float
    radius: float | Array

    def _norm(self, w: HostArray) -> Scalar:
        return mixed_norm(w, self.q, self.p)


@dataclass(frozen=True)
class MixedNormBall(_MixedNormSet):
    """The matrices with ‖W‖_{q,p} ≤ radius, and the Euclidean projection onto them.

    At q = p = 2 the projection only rescales W. Most other exponents need an iterative solver.
    `project` can be differentiated only for (q, p) = (2, 2), (2, inf) and (inf, inf).

    Args:
        q: The exponent of the norm within a row, from 1 to `math.inf`.
        p: The exponent of the norm across rows, from 1 to `math.inf`.
        radius: The largest norm allowed. It may be a traced JAX scalar.

    With q = 1 and p = inf, the magnitudes in each row may add up to at most the radius:

    >>> MixedNormBall(1, math.inf, 2.0).project([[3, 1, 0.5], [0, 2, -2]]).round(4).tolist()
    [[2.0, 0.0, 0.0], [0.0, 1.0, -1.0]]
    """

    # Equal instances behave alike, so runs that use them can share one compiled training step.
    stateless: ClassVar[bool] = True

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        return solve(project_mixed, (self.q, self.p), w, self.radius, guess)


@dataclass(frozen=True)
class Rescaling(_MixedNormSet):
    """The same set as `MixedNormBall`, reached by scaling: W · min(1, radius / ‖W‖_{q,p}).

    This is cheaper than the Euclidean projection, and keeps the matrix's direction. It gives the
    nearest member only at q = p = 2. The arguments are those of `MixedNormBall`.

    >>> Rescaling(1, math.inf, 2.0).project([[3, 1], [0, 2]]).round(4).tolist()
    [[1.5, 0.5], [0.0, 1.0]]
    """

    stateless: ClassVar[bool] = True

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        return solve(rescale_mixed, (self.q, self.p), w, self.radius, guess)


@dataclass(frozen=True)
class SchattenBall(NormBall):
    """The matrices whose singular values have an ℓp norm of at most the radius.

    The projection keeps the singular vectors, and projects the singular values onto the ℓp ball.

    Args:
        p: The exponent, from 1 (the nuclear norm) to `math.inf` (the spectral norm).
        radius: The largest norm allowed.

    >>> SchattenBall(1, 3.0).project([[3, 0], [0, 2]]).diagonal().round(4).tolist()
    [2.0, 1.0]
    """

    stateless: ClassVar[bool] = True

    p: float
    radius: float | Array

    def _norm(self, w: HostArray) -> Scalar:
        return schatten_norm(w, self.p)

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        return solve(project_schatten, (self.p,), w, self.radius, guess)

    def _update_towards(self, target: Array, weights: Array) -> Array:
        """Return the update to `target`, shortened if its rounding would leave the ball."""
        return update_within(target, weights, self.p, self.radius)


@dataclass(frozen=True)
class SpectralBall(NormBall):
    """The matrices whose largest singular value is at most the radius.

    The projection lowers every larger singular value to the radius.

    Args:
        radius: The largest singular value allowed.

    >>> SpectralBall(2.0).project([[3, 0], [0, 1]]).diagonal().round(4).tolist()
    [2.0, 1.0]
    """

    stateless: ClassVar[bool] = True

    radius: float | Array

    def _norm(self, w: HostArray) -> Scalar:
        return schatten_norm(w, math.inf)

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        return solve(project_schatten, (math.inf,), w, self.radius, guess)

    def _update_towards(self, target: Array, weights: Array) -> Array:
        return update_within(target, weights, math.inf, self.radius)


def _checked_radius(radius: float | Array) -> float | Array:
    """Return a radius as a float, or unchanged if it is traced. Refuse an invalid one."""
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
