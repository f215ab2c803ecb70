"""Non-negative, masked, sparse, low-rank and orthogonal matrices inside a norm ball.

Each projection imposes the structure first, and then projects onto the ball. That gives the nearest
member only for some balls, so the other combinations are refused. docs/proofs.md has the proofs.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pnnjax.constraints._solvers.precision import rounding_slack
from pnnjax.constraints._solvers.restrictions import (
    frobenius_from_nearby,
    largest_in_rows,
    leading_factors,
    only_if,
    polar_factor,
    product,
)
from pnnjax.constraints.balls import MixedNormBall, SchattenBall, SpectralBall
from pnnjax.constraints.base import BuiltInConstraint, Unconstrained, limited_norm, no_guess
from pnnjax.errors import PnnjaxError
from pnnjax.norms import namespace, real_array, require_matrix
from pnnjax.utils.arrays import HostArray, Matrix

Ball = MixedNormBall | SchattenBall | SpectralBall | Unconstrained

_EVERYWHERE = Unconstrained()
# Rounding leaves no matrix exactly orthogonal, or of low rank. A singular value may be off by this
# share of the Frobenius norm, or if it is to equal the others, by this share of theirs.
_RANK_TOLERANCE, _LENGTH_TOLERANCE = 1e-5, 1e-4
_USE_INTERSECTION = "use Intersection({}, ball), which iterates"


class StructuredSet(BuiltInConstraint):
    """The base class of the matrices that have some structure and lie in the ball `within`."""

    within: Ball

    def __post_init__(self) -> None:
        if type(self.within) not in Ball.__args__:
            raise PnnjaxError(
                f"{type(self).__name__} has no exact projection within "
                f"{getattr(self.within, '__name__', type(self.within).__name__)}: give an instance "
                "of MixedNormBall, SchattenBall or SpectralBall."
            )

    @abstractmethod
    def _has_structure(self, w: HostArray) -> bool:
        """Say whether a float64 matrix has the structure, whatever its norm."""

    @property
    def _parameters(self) -> tuple[object, ...]:
        return (getattr(self.within, "radius", None),)

    def _limited_norm(self, w: HostArray) -> float | None:
        return limited_norm(self.within, w)

    def contains(self, w: ArrayLike) -> bool:
        """Say whether `w`, measured in float64, has the structure and is in the ball."""
        exact = np.asarray(real_array(np.asarray(w)))
        require_matrix(exact)
        return self.within.contains(exact) and self._has_structure(exact)

    def _update_towards(self, target: Array, weights: Array) -> Array:
        if isinstance(self.within, Unconstrained):
            return super()._update_towards(target, weights)
        return self.within._update_towards(target, weights)

    def _require_norm_of_entries(self, remedy: str) -> None:
        """Refuse a ball that is defined by singular values, unless it is the Frobenius ball."""
        if isinstance(self.within, SchattenBall | SpectralBall) and not _is_frobenius(self.within):
            raise PnnjaxError(
                f"{type(self).__name__} has no direct projection within {self.within}, as changing "
                f"singular values moves every entry: {remedy}."
            )


class _Entrywise(StructuredSet):
    """A structure that keeps or zeroes each entry, independently of the others."""

    @abstractmethod
    def _zero_entries(self, w: Array) -> Array:
        """Set to zero the entries that the structure forbids."""

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        def zeroed() -> Array:  # It is cheaper to compute twice than to store.
            return jnp.where(jnp.isfinite(w), self._zero_entries(w), jnp.nan)

        return _project_onto_ball(self.within, zeroed, guess)


class _NotConvex(StructuredSet):
    """A non-convex structure. Its solver ranks entries or singular values, which must be finite."""

    convex: ClassVar[bool] = False

    @abstractmethod
    def _nearest(self, w: Array, guess: Array) -> tuple[Array, Array]:
        """Project a finite matrix, and return the guess for the next step too."""

    def _project_from(self, w: Array, guess: Array) -> tuple[Array, Array]:
        is_finite = jnp.isfinite(w)
        nearest, guess = self._nearest(jnp.where(is_finite, w, 0), guess)
        return jnp.where(is_finite, nearest, jnp.nan), guess


def _project_onto_ball(
    ball: Ball, matrix: Callable[[], Array], guess: Array
) -> tuple[Array, Array]:
    """Project `matrix()` onto the ball, with a fast path for the Frobenius ball.

    The matrix is passed as a function, so that XLA can fuse its computation into each use.
    """
    if isinstance(ball, Unconstrained):
        return matrix(), guess
    if not _is_frobenius(ball):
        return ball._project_from(matrix(), guess)
    nearest, is_sure = frobenius_from_nearby(matrix(), ball.radius)
    return only_if(~is_sure, lambda: ball._project_from(matrix(), guess)[0], nearest), guess


def _shrink_for_rounding(size: float | Array, w: Array) -> float | Array:
    """Reduce a radius slightly, as computed singular vectors are not exactly orthogonal."""
    return size * (1 - 8 * rounding_slack(w))


def _is_frobenius(ball: Ball) -> bool:
    """Say whether a ball is the (2,2) ball or the Schatten-2 ball, which are the same set."""
    return getattr(ball, "p", None) == getattr(ball, "q", 2) == 2


def _checked_count(name: str, value: object) -> int:
    """Return `value` as an integer of at least 1, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise PnnjaxError(f"{name} = {value!r} cannot be used: give a whole number, 1 or more.")
    return int(value)


@dataclass(frozen=True)
class NonNegative(_Entrywise):
    """The matrices with no negative entry, within any (q,p) ball.

    >>> NonNegative(MixedNormBall(2, 2, 1.0)).project([[3, -7, 4]]).round(4).tolist()
    [[0.6, 0.0, 0.8]]
    """

    stateless: ClassVar[bool] = True
    keeps_zeros: ClassVar[bool] = True

    within: Ball = _EVERYWHERE

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_norm_of_entries(_USE_INTERSECTION.format("NonNegative()"))

    def _zero_entries(self, w: Array) -> Array:
        return jnp.maximum(w, 0)

    def _has_structure(self, w: HostArray) -> bool:
        return bool((w >= 0).all())


@dataclass(frozen=True, eq=False)
class Masked(_Entrywise):
    """The matrices that are 0 wherever the (out, in) `mask` is, within any (q,p) ball.

    >>> Masked([[1, 0, 1]], MixedNormBall(2, 2, 1.0)).project([[3, -7, 4]]).round(4).tolist()
    [[0.6, 0.0, 0.8]]
    """

    keeps_zeros: ClassVar[bool] = True

    mask: Matrix
    within: Ball = _EVERYWHERE

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_norm_of_entries(_USE_INTERSECTION.format("Masked(mask)"))
        mask = real_array(self.mask)
        require_matrix(mask)
        if namespace(mask) is np and not np.isin(mask, (0, 1)).all():
            raise PnnjaxError("The mask has entries other than 0 and 1: give it as booleans.")
        object.__setattr__(self, "mask", mask != 0)

    @property
    def _parameters(self) -> tuple[object, ...]:
        return (*super()._parameters, self.mask)

    def _mask_for(self, w: Matrix) -> Matrix:
        """Return the mask, after checking that it has the shape of `w`."""
        if w.shape != self.mask.shape:
            raise PnnjaxError(
                f"The mask has shape {self.mask.shape}, and the matrix {w.shape}: give a mask for "
                "each layer, as (out, in) with one filter in each row."
            )
        return self.mask

    def _zero_entries(self, w: Array) -> Array:
        return jnp.where(self._mask_for(w), w, 0)

    def _has_structure(self, w: HostArray) -> bool:
        return not w[~np.asarray(self._mask_for(w))].any()


@dataclass(frozen=True)
class Sparse(_NotConvex):
    """The matrices with at most `k` non-zero entries in each row, within any (q,p) ball.

    With `per_row=False` it is `k` in the whole matrix, and the ball must have q = p.

    >>> Sparse(2, MixedNormBall(2, 2, 1.0)).project([[3, -1, 4]]).round(4).tolist()
    [[0.6, 0.0, 0.8]]
    """

    stateless: ClassVar[bool] = True
    keeps_zeros: ClassVar[bool] = True

    k: int
    within: Ball = _EVERYWHERE
    per_row: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "k", _checked_count("k", self.k))
        self._require_norm_of_entries("use a (q,p) ball")
        ball = self.within
        if not self.per_row and isinstance(ball, MixedNormBall) and ball.q != ball.p:
            raise PnnjaxError(
                f"Sparse with per_row=False has no exact projection within {ball}, as the largest "
                "entries need not be the best to keep: count in each row, or use a ball with q = p."
            )

    def _groups(self, w: Matrix) -> Matrix:
        """Reshape `w` so that each row is one group, in which `k` entries are kept."""
        return w if self.per_row else w.reshape(1, -1)

    def _nearest(self, w: Array, guess: Array) -> tuple[Array, Array]:
        kept = largest_in_rows(self._groups(w), self.k).reshape(w.shape)
        return _project_onto_ball(self.within, lambda: kept, guess)

    def _has_structure(self, w: HostArray) -> bool:
        return bool(np.count_nonzero(self._groups(w), axis=1).max() <= self.k)


@dataclass(frozen=True)
class LowRank(_NotConvex):
    """The matrices of at most this rank, within a (2,2), Schatten or spectral ball.

    >>> abs(LowRank(1, SpectralBall(2.0)).project([[3, 0], [0, 1]])).round(4).tolist()
    [[2.0, 0.0], [0.0, 0.0]]
    """

    stateless: ClassVar[bool] = True

    rank: int
    within: Ball = _EVERYWHERE

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "rank", _checked_count("rank", self.rank))
        if isinstance(self.within, MixedNormBall) and not _is_frobenius(self.within):
            raise PnnjaxError(
                f"LowRank has no exact projection within {self.within}, whose norm does not follow "
                "from the singular values: use p = 2, or a Schatten or spectral ball, as in "
                "low-rank(4, within='spectral')."
            )

    def _nearest(self, w: Array, guess: Array) -> tuple[Array, Array]:
        if self.rank >= min(w.shape):
            return _project_onto_ball(self.within, lambda: w, guess)
        if w.shape[0] > w.shape[1]:
            return self._nearest(w.T, no_guess(w.T))[0].T, guess
        ball = self.within
        if not isinstance(ball, Unconstrained):
            ball = replace(ball, radius=_shrink_for_rounding(ball.radius, w))
        # The thin factor has all the singular values, so it alone is projected.
        thin, orthonormal = leading_factors(w, self.rank)
        return product(_project_onto_ball(ball, lambda: thin, guess)[0], orthonormal), guess

    def _has_structure(self, w: HostArray) -> bool:
        values = np.linalg.svd(w, compute_uv=False)
        return bool((values[self.rank :] <= _RANK_TOLERANCE * np.linalg.norm(values)).all())


@dataclass(frozen=True)
class Orthogonal(_NotConvex):
    """The matrices whose rows, or columns if they are fewer, are orthogonal and of one `length`.

    `Orthogonal(SpectralBall(1.0))` has length 1.

    >>> abs(Orthogonal(SpectralBall(2.0)).project([[3, 0], [0, 1]])).round(4).tolist()
    [[2.0, 0.0], [0.0, 2.0]]
    """

    stateless: ClassVar[bool] = True

    within: MixedNormBall | SchattenBall | SpectralBall

    def __post_init__(self) -> None:
        super().__post_init__()
        if not hasattr(self.within, "radius"):
            raise PnnjaxError("Orthogonal takes its length from a ball: give SpectralBall(length).")

    def length(self, shape: tuple[int, ...]) -> float | Array:
        """Return the length at which every such matrix of this (out, in) shape is in the ball."""
        (rows, columns), rank, ball = shape, min(shape), self.within
        if not isinstance(ball, MixedNormBall):
            return ball.radius / rank ** (1 / getattr(ball, "p", math.inf))
        # At length 1 no row is longer than 1, and the rows' squared lengths add up to the rank.
        widest_row = columns ** max(0, 1 / ball.q - 1 / 2)
        all_rows = rank ** (1 / ball.p) * (rows / rank) ** max(0, 1 / ball.p - 1 / 2)
        return ball.radius / (widest_row * all_rows)

    def _nearest(self, w: Array, guess: Array) -> tuple[Array, Array]:
        length = jnp.asarray(_shrink_for_rounding(self.length(w.shape), w), w.dtype)
        return polar_factor(w) * jnp.where(length >= 0, length, jnp.nan), guess

    def _has_structure(self, w: HostArray) -> bool:
        values, length = np.linalg.svd(w, compute_uv=False), float(self.length(w.shape))
        return bool((abs(values - length) <= _LENGTH_TOLERANCE * length).all())
