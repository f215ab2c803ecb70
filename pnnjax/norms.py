"""Vector, mixed, spectral and Schatten norms, for NumPy and JAX alike.

NumPy arrays and lists give float64 NumPy results and never import JAX. JAX arrays stay JAX
arrays, under `jit`, `vmap` and `grad` too, and gradients are finite at zero. Exponents are
Python numbers from 1 to `math.inf`. A matrix is (out, in).
"""

import math
import numbers
import sys
from types import ModuleType
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import Array, HostArray

A = TypeVar("A", bound=Array)

# Above this many rows and columns, an iteration finds a spectral norm sooner than a decomposition.
_MAX_SIDE_TO_DECOMPOSE = 1024

__all__ = [
    "conjugate",
    "frobenius_norm",
    "mixed_norm",
    "schatten_norm",
    "spectral_norm",
    "vector_norm",
]


def namespace(*arrays: object) -> ModuleType:
    """Return `jax.numpy` if any argument is a JAX array or tracer, and `numpy` otherwise."""
    # Nothing can be a JAX array before JAX has been imported.
    jax = sys.modules.get("jax")
    if jax is not None and any(isinstance(array, jax.Array) for array in arrays):
        return jax.numpy
    return np


def checked_exponent(value: float, name: str = "p") -> float:
    """Return the exponent of a norm as a float, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) >= 1:
        shown = value if isinstance(value, numbers.Real) else " ".join(repr(value).split())
        raise PnnjaxError(
            f"{name} = {shown} does not define a norm: give a plain number from 1 to inf."
        )
    return float(value)


def real_array(x: ArrayLike) -> Array:
    """Return `x` as floats: float64 for NumPy, at least float32 for JAX."""
    xp = namespace(x)
    try:
        x = xp.asarray(x)
        if not xp.iscomplexobj(x):
            wide = np.float64 if xp is np or x.dtype == np.float64 else np.float32
            return x.astype(wide)
    except (TypeError, ValueError):
        pass
    found = getattr(x, "dtype", type(x).__name__)
    raise PnnjaxError(f"Cannot take a norm of {found} values: give a rectangular array of reals.")


def require_matrix(w: Array) -> None:
    """Refuse an array that is not a matrix with at least one entry."""
    if w.ndim != 2 or w.size == 0:
        raise PnnjaxError(
            f"An array of shape {tuple(w.shape)} is not a matrix: give a non-empty (out, in) "
            "array, and use jax.vmap for a stack of them."
        )


def conjugate(p: float) -> float:
    """Return the q with 1/p + 1/q = 1.

    Args:
        p: An exponent from 1 to inf.

    Returns:
        The conjugate exponent, from 1 to inf.

    >>> conjugate(3), conjugate(1), conjugate(math.inf)
    (1.5, inf, 1.0)
    """
    p = checked_exponent(p)
    if p == 1:
        return math.inf
    return 1.0 if p == math.inf else p / (p - 1)


def vector_norm(x: ArrayLike, p: float, axis: int | None = -1, keepdims: bool = False) -> Array:
    """Return the ℓp norm along `axis`, without overflow or underflow on the way.

    Args:
        x: An array of real numbers.
        p: The exponent, from 1 to inf.
        axis: The axis to reduce, or None for all.
        keepdims: Keep that axis, with length 1.

    Returns:
        The norms, in the same kind of array.

    >>> float(vector_norm([3e200, -4e200], 2) / 1e200)
    5.0
    """
    p = checked_exponent(p)
    is_float64_matrix = isinstance(x, np.ndarray) and x.dtype == np.float64 and x.ndim == 2
    if p == 2 and axis == -1 and is_float64_matrix:
        lengths = _row_lengths(np.asarray(x))
        return lengths[..., None] if keepdims else lengths
    x = real_array(x)
    xp = namespace(x)
    if x.ndim == 0:
        raise PnnjaxError("A single number is not a vector: give an array with at least one axis.")
    size = xp.abs(x)
    if p == 1:
        return size.sum(axis=axis, keepdims=keepdims)
    largest = size.max(axis=axis, keepdims=True, initial=0)
    if p > float(xp.finfo(x.dtype).max):
        # XLA's maximum can drop a NaN.
        norm = xp.where(xp.isnan(size).any(axis=axis, keepdims=True), xp.nan, largest)
    else:
        norm = _scaled_norm(size, largest, p, axis)
    return norm if keepdims else xp.squeeze(norm, axis)[()]


def _row_lengths(x: HostArray) -> HostArray:
    """Compute a float64 matrix's row lengths in one pass, and redo the huge or tiny ones safely."""
    with np.errstate(all="ignore"):
        squares = np.vecdot(x, x)
    lengths, is_extreme = np.sqrt(squares), ~((squares > 1e-250) & (squares < 1e250))
    if is_extreme.any():
        lengths[is_extreme] = vector_norm(x[is_extreme], 2, axis=1)
    return lengths


def _scaled_norm(size: Array, largest: Array, p: float, axis: int | None) -> Array:
    """Compute the ℓp norm of magnitudes, dividing by the largest so that no power overflows."""
    xp = namespace(size)
    # The norm is homogeneous, so the scale has no part in its derivative.
    scale = constant(xp.where((largest > 0) & (largest < xp.inf), largest, 1))
    with np.errstate(over="ignore", under="ignore"):
        ratio = fraction_of(size, scale)
        if p > 2:
            # A large p would magnify the rounding of the one ratio that must be 1.
            ratio = ratio + constant(xp.where(size == scale, 1 - ratio, 0))
        squaring_is_faster = p == 2 or (xp is np and p.is_integer() and p <= 16)
        powers = integer_power(ratio, int(p)) if squaring_is_faster else ratio**p
        total = powers.sum(axis=axis, keepdims=True)
        zero = total == 0
        total = xp.where(zero, 1, total)
        return xp.where(zero, 0, scale * (xp.sqrt(total) if p == 2 else total ** (1 / p)))


def constant(x: Array) -> Array:
    """Return `x` with its gradient stopped. A NumPy array is returned as it is."""
    return x if namespace(x) is np else sys.modules["jax"].lax.stop_gradient(x)


def fraction_of(x: A, scale: Array | float) -> A:
    """Return `x / scale`, also where XLA would use a reciprocal that it flushes to zero."""
    xp = namespace(x, scale)
    if xp is np:
        return cast(A, x / scale)
    headroom = xp.where(scale > 1, 0.25, 1)
    return (x * headroom) / (scale * headroom)


def integer_power(values: Array, degree: int) -> Array:
    """Return `values ** degree` by repeated squaring, several times faster than NumPy's power."""
    if degree == 1:
        return values
    square = integer_power(values * values, degree // 2)
    return square * values if degree % 2 else square


def mixed_norm(w: ArrayLike, q: float, p: float) -> Array:
    """Return ‖W‖_{q,p}, the ℓp norm of the rows' ℓq norms.

    Args:
        w: A matrix, as (out, in).
        q: The exponent within a row.
        p: The exponent across rows.

    Returns:
        The norm, as a NumPy or JAX scalar.

    >>> float(mixed_norm([[3, -1, 0.5], [0, 2, -2]], 1, math.inf))
    4.5
    """
    q = checked_exponent(q, "q")
    w = real_array(w)
    require_matrix(w)
    return vector_norm(vector_norm(w, q), p)


def frobenius_norm(w: ArrayLike) -> Array:
    """Return the Frobenius norm, which is ‖W‖_{2,2}.

    Args:
        w: A matrix, as (out, in).

    Returns:
        The norm, as a NumPy or JAX scalar.

    >>> float(frobenius_norm([[3, 0], [0, -4]]))
    5.0
    """
    return mixed_norm(w, 2, 2)


def schatten_norm(w: ArrayLike, p: float) -> Array:
    """Return the ℓp norm of the singular values; NaN if an entry is not finite.

    Args:
        w: A matrix, as (out, in).
        p: The exponent, from 1 to inf.

    Returns:
        The norm, as a NumPy or JAX scalar.

    >>> float(schatten_norm([[3, 0], [0, -4]], 1))
    7.0
    """
    w = real_array(w)
    require_matrix(w)
    xp = namespace(w)
    # LAPACK fails, or does not return, on a matrix that is not finite.
    finite = xp.isfinite(w).all()
    singular_values = xp.linalg.svd(xp.where(finite, w, 0), compute_uv=False)
    return xp.where(finite, vector_norm(singular_values, p), xp.nan)[()]


def spectral_norm(w: ArrayLike) -> Array:
    """Return the largest singular value.

    Args:
        w: A matrix, as (out, in).

    Returns:
        The norm, as a NumPy or JAX scalar.

    >>> float(spectral_norm([[3, 0], [0, -4]]))
    4.0
    """
    return schatten_norm(w, math.inf)


def largest_singular_value(w: HostArray, *, may_iterate: bool = False) -> float:
    """Compute a matrix's spectral norm in NumPy.

    With `may_iterate`, a large matrix gets a faster iterative method. That approaches the norm from
    below, so it suits a measure but not a bound.
    """
    peak = abs(w).max()
    if not peak:
        return 0.0
    w = (w if len(w) <= w.shape[1] else w.T) / peak
    if not may_iterate or len(w) <= _MAX_SIDE_TO_DECOMPOSE:
        return float(peak * np.sqrt(np.linalg.eigvalsh(w @ w.T)[-1]))
    from scipy.sparse.linalg import svds

    start = np.random.default_rng(0).normal(size=len(w))
    return float(peak * svds(w, k=1, v0=start, return_singular_vectors=False)[0])
