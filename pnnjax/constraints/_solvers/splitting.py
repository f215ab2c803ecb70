"""The equation that each entry obeys in the projection of newton.py, and its solvers.

Let `a` be an entry's magnitude, relative to the largest in its row. The projection splits it into a
part that is kept and a part that is removed. One of them is a power k ≥ 1 of the other, up to a
factor that the whole row shares:

    a = base + power,    with power = exp(bias) · base^k.

The fractions base / a and power / a are called the shares. They are found in one of three ways: by
the quadratic formula if k = 2, by a fitted rational function in float32, and otherwise by Newton's
method.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.polynomial import polyval, polyvander

from pnnjax.constraints._solvers.precision import sum_fractions
from pnnjax.utils.arrays import HostArray

_FIT_TOLERANCE = 1e-7
_MAX_FIT_DEGREE = 11
# Denser toward 0, where the ratio bends most when k is large.
_FIT_POINTS = (1 - np.cos(np.linspace(0, np.pi / 2, 1000))) ** 2


class _PartNorm(NamedTuple):
    """The norm of one part (the base or the power) of each row, and its derivatives.

    The norm is ℓ(k+1) for the base, and its conjugate for the power.
    """

    log_norm: Array
    slope: Array
    """The size of the derivative of `log_norm` with respect to the bias."""
    top_slope: Array
    """The same for the logarithm of the row's largest entry alone."""


class _EntrySplit(NamedTuple):
    """Both parts' norms, and the solution in the form that `shares` and the next split read."""

    base: _PartNorm
    power: _PartNorm
    solution: Array


def is_direct(a: Array, k: float) -> bool:
    """Say whether the shares need no iteration, so that a split needs no earlier solution."""
    return k == 2 or (a.dtype == jnp.float32 and bool(_fit_both_sides(k)))


def roundings(a: Array, k: float) -> float:
    """Estimate the error in the logarithm of a share, in units of one rounding."""
    return 8 + math.sqrt(k) if k != 2 and is_direct(a, k) else 1


def no_solution(a: Array, k: float) -> Array:
    """Return the guess that a split starts from when there is no earlier solution."""
    return jnp.full((a.shape[0], a.shape[1] + (not is_direct(a, k))), -jnp.inf, a.dtype)


def splitter(a: Array, k: float) -> Callable[[Array, Array], _EntrySplit]:
    """Return the function (bias, previous solution) -> split that suits this k and precision."""
    log_a = jnp.maximum(jnp.log(a), math.log(np.finfo(a.dtype).tiny))
    if is_direct(a, k):
        return lambda bias, _: _split_directly(a, log_a, k, bias)
    return partial(_split_by_newton, log_a, k)


def shares(a: Array, k: float, solution: Array, bias: Array, step: Array) -> tuple[Array, Array]:
    """Return the fractions of each entry that are the base and the power.

    `solution` is from the split at `bias`. The shares are those at `bias + step`, to first order.
    The step must be zero unless the split is direct.
    """
    if not is_direct(a, k):
        return jax.nn.sigmoid(solution[:, 1:]), jax.nn.sigmoid(-solution[:, 1:])
    base, power = _both_shares(solution)
    rate, beyond = step / (base + k * power), bias - _clip_bias(bias, k)
    return (
        base * (1 - rate * power) * jnp.exp(-jnp.maximum(beyond, 0) / k),
        power * (1 + rate * base) * jnp.exp(jnp.minimum(beyond, 0)),
    )


def _clip_bias(bias: Array, k: float) -> Array:
    """Limit the bias to the range in which its exponential is safe to compute with."""
    # Beyond these limits the parts keep their shape and only their scale changes.
    limit = 0.45 * math.log(np.finfo(bias.dtype).max)
    return jnp.clip(bias, -limit, k * limit)


def _both_shares(smaller: Array) -> tuple[Array, Array]:
    """Return the base's and the power's share from the smaller one, negated if it is the base's."""
    return jnp.where(smaller < 0, -smaller, 1 - smaller), jnp.where(
        smaller < 0, 1 + smaller, smaller
    )


def _square_share(factor: Array) -> Array:
    """Solve base + power = 1 with power = factor · base², in the form that `_both_shares` reads."""
    inverse = 0.5 + jnp.sqrt(0.25 + factor)
    return jnp.where(factor > 2, -inverse, factor) / inverse**2


def _split_directly(a: Array, log_a: Array, k: float, bias: Array) -> _EntrySplit:
    """Split by the quadratic formula if k = 2, as at p = 3 and p = 1.5, and else by the fit."""
    clipped = _clip_bias(bias, k)
    if k == 2:
        top, solution = (_square_share(jnp.exp(clipped) * size) for size in (1, a))
    else:
        top, solution = (_fitted_share(clipped + (k - 1) * size, k) for size in (0, log_a))
    base, power = _both_shares(solution)
    tops = _both_shares(top)
    # The logarithms are taken together so that XLA compiles one function for them.
    logs = jnp.log(jnp.hstack(tops))
    log_base = logs[:, :1] - jnp.maximum(bias - clipped, 0) / k
    log_power = logs[:, 1:] + jnp.minimum(bias - clipped, 0)
    # One part is proportional to the other's power k, so their product is the term in the norm.
    weight = (a * base) * (a * power) * (1 / (tops[0] * tops[1]))
    parts = _summarize_parts(k, weight, base, power, tops, log_base, log_power)
    return _EntrySplit(*parts, solution)


def _logistic(logit: Array) -> tuple[Array, Array, Array, Array]:
    """Return the two shares whose log ratio is `logit`, and then their logarithms."""
    small = jnp.exp(-jnp.abs(logit))
    large, log_large = 1 / (1 + small), -jnp.log1p(small)
    return (
        jnp.where(logit > 0, 1, small) * large,
        jnp.where(logit > 0, small, 1) * large,
        log_large + jnp.minimum(logit, 0),
        log_large - jnp.maximum(logit, 0),
    )


def _split_by_newton(log_a: Array, k: float, bias: Array, previous: Array) -> _EntrySplit:
    """Split by Newton's method on the log ratio of the shares, in which the equation is convex."""
    limits = np.finfo(log_a.dtype)
    # The first column stands for the row's largest entry.
    log_a = jnp.pad(log_a, ((0, 0), (1, 0)))

    def offset_and_floor() -> tuple[Array, Array]:
        offset = bias + (k - 1) * log_a
        return offset, jnp.maximum(-offset, -offset / k)

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        logit, _, passes = state
        offset, floor = offset_and_floor()
        base, power, log_base, log_power = _logistic(logit)
        step = (log_power - k * log_base - offset) / (base + k * power)
        improved = jnp.maximum(logit + step, floor)
        # A step leaves an error of at most half its square.
        excess = jnp.abs(improved - logit) - 8 * limits.eps * jnp.abs(improved)
        # A maximum would let one broken matrix's NaN end the iteration for the whole pile.
        return improved, (excess > math.sqrt(limits.eps)).any(), passes + 1

    floor = offset_and_floor()[1]
    logit = jax.lax.while_loop(
        lambda state: state[1] & (state[2] < 60),
        improve,
        (jnp.clip(previous, floor, floor + math.log(k) + 1), jnp.asarray(True), jnp.asarray(0)),
    )[0]
    *top, top_log_base, top_log_power = _logistic(logit[:, :1])
    base, power, _, log_power = _logistic(logit[:, 1:])
    weight = jnp.exp((1 + 1 / k) * jnp.minimum(log_a[:, 1:] + (log_power - top_log_power), 0))
    parts = _summarize_parts(k, weight, base, power, (top[0], top[1]), top_log_base, top_log_power)
    return _EntrySplit(*parts, logit)


def _summarize_parts(
    k: float,
    weight: Array,
    base: Array,
    power: Array,
    top: tuple[Array, Array],
    top_log_base: Array,
    top_log_power: Array,
) -> tuple[_PartNorm, _PartNorm]:
    """Compute each row's norms and slopes from its entries' shares.

    `weight` is each entry's term in either norm, relative to the largest entry's. `top` holds the
    two shares of the largest entry.
    """
    base_slope = sum_fractions(weight * (k * power) / (base + k * power)) / k
    power_slope = sum_fractions(weight * base / (base + k * power))
    per_share = 1 / (top[0] + k * top[1])
    top_base_slope, top_power_slope = top[1] * per_share, top[0] * per_share
    # A row of zeros counts as if it held its nominal largest entry.
    empty = power_slope + k * base_slope < 0.5
    base_slope = jnp.where(empty, top_base_slope, base_slope)
    power_slope = jnp.where(empty, top_power_slope, power_slope)
    total = power_slope + k * base_slope
    spread = jnp.log(total) / (k + 1)
    return (
        _PartNorm(top_log_base + spread, base_slope / total, top_base_slope),
        _PartNorm(top_log_power + k * spread, power_slope / total, top_power_slope),
    )


def _fitted_share(t: Array, k: float) -> Array:
    """Solve base + power = 1 with power = exp(t) · base^k in float32, without iterating.

    The smaller share tends to exp(t) as t falls, and to exp(-t/k) as t rises. Its ratio to that
    limit is a smooth function of the limit, which a quotient of two short polynomials gives to
    nearly float32's precision. The polynomials are fitted once for each k, which must pass
    `is_direct`. The result is in the form that `_both_shares` reads.
    """
    falling, rising = _fit_both_sides(k)
    limit = jnp.exp(jnp.minimum(t, t * (-1 / k)))
    x = jnp.where(t > 0, 1 - limit, limit)

    def polynomial(part: int) -> Array:
        value = jnp.zeros_like(x)
        for low, high in zip(falling[part][::-1], rising[part][::-1], strict=True):
            value = value * x + jnp.where(t > 0, np.float32(high), np.float32(low))
        return value

    return jnp.where(t > 0, -limit, limit) * polynomial(0) / polynomial(1)


@lru_cache(maxsize=16)
def _fit_both_sides(k: float) -> list[tuple[HostArray, HostArray]]:
    """Fit a numerator and a denominator for t ≤ 0, and for t > 0. Return none if k is too large."""
    ratios = _solve_ratio(_FIT_POINTS, k), _solve_ratio(1 - _FIT_POINTS, 1 / k)
    for degree in range(2, _MAX_FIT_DEGREE + 1):
        fits = [_fit_rational(ratio, degree) for ratio in ratios]
        if all(_is_good_fit(*fit, ratio) for fit, ratio in zip(fits, ratios, strict=True)):
            return fits
    return []


def _solve_ratio(limits: HostArray, exponent: float) -> HostArray:
    """Solve g = (1 - limit · g)^exponent for each limit, by bisection."""
    low, high = np.zeros_like(limits), np.ones_like(limits)
    for _ in range(52):
        middle = (low + high) / 2
        is_low = middle < (1 - limits * middle) ** exponent
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return high


def _fit_rational(values: HostArray, degree: int) -> tuple[HostArray, HostArray]:
    """Fit a quotient of polynomials, by least squares in the relative error.

    The problem is linearised as by Sanathanan and Koerner (1963).
    """
    powers, denominator = polyvander(_FIT_POINTS, degree), np.ones(1)
    for _ in range(6):
        weights = 1 / (values * polyval(_FIT_POINTS, denominator))
        system = np.hstack([powers, -values[:, None] * powers[:, 1:]]) * weights[:, None]
        sizes = np.linalg.norm(system, axis=0)
        solution = np.linalg.lstsq(system / sizes, values * weights, rcond=1e-15)[0] / sizes
        numerator, denominator = solution[: degree + 1], np.append(1, solution[degree + 1 :])
    return numerator, denominator


def _is_good_fit(numerator: HostArray, denominator: HostArray, values: HostArray) -> bool:
    """Say whether the fit is accurate, and free of cancellation that would cost float32 digits."""
    parts = [polyval(_FIT_POINTS, part) for part in (numerator, denominator)]
    sizes = [polyval(_FIT_POINTS, abs(part)) for part in (numerator, denominator)]
    is_stable = all(np.all(size < 10 * part) for size, part in zip(sizes, parts, strict=True))
    return is_stable and bool(abs(parts[0] / parts[1] / values - 1).max() < _FIT_TOLERANCE)
