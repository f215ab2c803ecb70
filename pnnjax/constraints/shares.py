"""The shares that solve base + power = 1 and power = exp(t) base^k, without iterating.

The smaller share tends to exp(t) as t falls, and to exp(-t/k) as t rises. Its ratio to that limit
is a smooth function of the limit, which a quotient of two short polynomials gives to nearly
float32's precision. Both sides' are fitted once for each k.
"""

from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.polynomial import polyval, polyvander
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_TOLERANCE = 1e-7
_HIGHEST_DEGREE = 11
# Denser toward 0, where the ratio bends most when k is large.
_POINTS = (1 - np.cos(np.linspace(0, np.pi / 2, 1000))) ** 2


def fitted_shares(t: Array, k: float) -> tuple[Array, Array]:
    """Approximate the base and the power in float32, for a k that `has_fit`."""
    falling, rising = _fits(k)
    limit = jnp.exp(jnp.minimum(t, t * (-1 / k)))
    x = jnp.where(t > 0, 1 - limit, limit)

    def polynomial(part: int) -> Array:
        value = jnp.zeros_like(x)
        for low, high in zip(falling[part][::-1], rising[part][::-1], strict=True):
            value = value * x + jnp.where(t > 0, np.float32(high), np.float32(low))
        return value

    small = limit * polynomial(0) / polynomial(1)
    return jnp.where(t > 0, small, 1 - small), jnp.where(t > 0, 1 - small, small)


def has_fit(k: float) -> bool:
    return bool(_fits(k))


@lru_cache(maxsize=16)
def _fits(k: float) -> list[tuple[Floats, Floats]]:
    """The numerator and the denominator for t ≤ 0, and for t > 0; nothing if k is too large."""
    ratios = _ratio(_POINTS, k), _ratio(1 - _POINTS, 1 / k)
    for degree in range(2, _HIGHEST_DEGREE + 1):
        fits = [_quotient(ratio, degree) for ratio in ratios]
        if all(_is_close(*fit, ratio) for fit, ratio in zip(fits, ratios, strict=True)):
            return fits
    return []


def _ratio(limits: Floats, exponent: float) -> Floats:
    """The g with g = (1 - limit g)^exponent, by bisection."""
    low, high = np.zeros_like(limits), np.ones_like(limits)
    for _ in range(52):
        middle = (low + high) / 2
        is_low = middle < (1 - limits * middle) ** exponent
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return high


def _quotient(values: Floats, degree: int) -> tuple[Floats, Floats]:
    """Least squares in the relative error, linearised as by Sanathanan and Koerner (1963)."""
    powers, denominator = polyvander(_POINTS, degree), np.ones(1)
    for _ in range(6):
        weights = 1 / (values * polyval(_POINTS, denominator))
        system = np.hstack([powers, -values[:, None] * powers[:, 1:]]) * weights[:, None]
        sizes = np.linalg.norm(system, axis=0)
        solution = np.linalg.lstsq(system / sizes, values * weights, rcond=1e-15)[0] / sizes
        numerator, denominator = solution[: degree + 1], np.append(1, solution[degree + 1 :])
    return numerator, denominator


def _is_close(numerator: Floats, denominator: Floats, values: Floats) -> bool:
    """Say whether the fit is accurate, and free of cancellation that would cost float32 digits."""
    parts = [polyval(_POINTS, part) for part in (numerator, denominator)]
    sizes = [polyval(_POINTS, abs(part)) for part in (numerator, denominator)]
    is_stable = all(np.all(size < 10 * part) for size, part in zip(sizes, parts, strict=True))
    return is_stable and bool(abs(parts[0] / parts[1] / values - 1).max() < _TOLERANCE)
