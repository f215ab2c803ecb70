"""The equation that each entry obeys in a projection with exponents strictly between 1 and ∞.

An entry's magnitude `a`, taken relative to its row's largest, splits into the part that is kept
and the part that is removed. One is a power k ≥ 1 of the other, up to a factor that the row
shares: a = base + power, with power = exp(bias) base^k.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints.shares import fitted_shares, has_fit


class Part(NamedTuple):
    """One of the two parts, row by row.

    The norm is ℓ(k+1) for the base and its conjugate for the power. Slopes are the sizes of the
    derivatives of logarithms with respect to the bias.
    """

    log_norm: Array
    slope: Array
    top_slope: Array


class Split(NamedTuple):
    """Both parts, and the solution in the form that `shares` and the next `split` read."""

    base: Part
    power: Part
    solution: Array


def is_direct(a: Array, k: float) -> bool:
    """Whether the shares come without an iteration, and the bias is the whole solution."""
    return k == 2 or (a.dtype == jnp.float32 and has_fit(k))


def roundings(a: Array, k: float) -> float:
    """About how many roundings the logarithm of a share is off by."""
    return 8 + math.sqrt(k) if k != 2 and is_direct(a, k) else 1


def no_solution(a: Array, k: float) -> Array:
    """Make the guess that `split` starts from when there is no earlier solution."""
    return jnp.full((a.shape[0], 1 if is_direct(a, k) else a.shape[1] + 1), -jnp.inf, a.dtype)


def splitter(a: Array, k: float) -> Callable[[Array, Array], Split]:
    """(bias, previous solution) ↦ the solution of every entry's equation."""
    if k == 2:
        return lambda bias, _: _split_square(a, bias)
    log_a = _logarithm(a)
    if is_direct(a, k):
        return lambda bias, _: _split_by_fit(a, log_a, k, bias)
    return partial(_split_by_newton, log_a, k)


def shares(a: Array, k: float, solution: Array) -> tuple[Array, Array]:
    """The fractions of each entry that are the base and the power."""
    if not is_direct(a, k):
        return jax.nn.sigmoid(solution[:, 1:]), jax.nn.sigmoid(-solution[:, 1:])
    clipped = _representable(solution, k)
    if k == 2:
        base, power = _square_shares(jnp.exp(clipped) * a)
    else:
        base, power = fitted_shares(clipped + (k - 1) * _logarithm(a), k)
    beyond = solution - clipped
    return base * jnp.exp(-jnp.maximum(beyond, 0) / k), power * jnp.exp(jnp.minimum(beyond, 0))


def _logarithm(a: Array) -> Array:
    return jnp.log(jnp.maximum(a, np.finfo(a.dtype).tiny))


def _representable(bias: Array, k: float) -> Array:
    # Beyond these limits the parts keep their shape and only their scale changes.
    limit = math.log(np.finfo(bias.dtype).max)
    if k == 2:
        return jnp.clip(bias, -0.9 * limit, 0.9 * limit)
    return jnp.clip(bias, -limit / 2, k * limit / 2)


def _square_shares(factor: Array) -> tuple[Array, Array]:
    base = 1 / (0.5 + jnp.sqrt(0.25 + factor))
    return base, factor * base * base


def _split_square(a: Array, bias: Array) -> Split:
    """k = 2, as at p = 3 and p = 1.5, is a quadratic equation."""
    clipped = _representable(bias, 2)
    top = _square_shares(jnp.exp(clipped))
    base, power = _square_shares(jnp.exp(clipped) * a)
    log_base = jnp.log(top[0]) - jnp.maximum(bias - clipped, 0) / 2
    log_power = jnp.where(bias > 0, jnp.log(top[1]), bias + 2 * log_base)
    weight = (a * base / top[0]) ** 3
    return Split(*_parts(2, weight, base, power, top, log_base, log_power), bias)


def _split_by_fit(a: Array, log_a: Array, k: float, bias: Array) -> Split:
    clipped = _representable(bias, k)
    top = fitted_shares(clipped, k)
    base, power = fitted_shares(clipped + (k - 1) * log_a, k)
    log_base = jnp.log(top[0]) - jnp.maximum(bias - clipped, 0) / k
    log_power = jnp.log(top[1]) + jnp.minimum(bias - clipped, 0)
    # One part is proportional to the other's power k, so their product is the term in the norm.
    weight = (a * base * (1 / top[0])) * (a * power * (1 / top[1]))
    return Split(*_parts(k, weight, base, power, top, log_base, log_power), bias)


def _logistic(logit: Array) -> tuple[Array, Array, Array, Array]:
    """The two shares whose log ratio is `logit`, and their logarithms."""
    small = jnp.exp(-jnp.abs(logit))
    large, log_large = 1 / (1 + small), -jnp.log1p(small)
    return (
        jnp.where(logit > 0, 1, small) * large,
        jnp.where(logit > 0, small, 1) * large,
        log_large + jnp.minimum(logit, 0),
        log_large - jnp.maximum(logit, 0),
    )


def _split_by_newton(log_a: Array, k: float, bias: Array, previous: Array) -> Split:
    """In the log ratio of the shares the equation is convex, so Newton's method cannot fail."""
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
        return improved, excess.max() > math.sqrt(limits.eps), passes + 1

    floor = offset_and_floor()[1]
    logit = jax.lax.while_loop(
        lambda state: state[1] & (state[2] < 60),
        improve,
        (jnp.clip(previous, floor, floor + math.log(k) + 1), jnp.asarray(True), jnp.asarray(0)),
    )[0]
    *top, top_log_base, top_log_power = _logistic(logit[:, :1])
    base, power, _, log_power = _logistic(logit[:, 1:])
    weight = jnp.exp((1 + 1 / k) * jnp.minimum(log_a[:, 1:] + (log_power - top_log_power), 0))
    parts = _parts(k, weight, base, power, (top[0], top[1]), top_log_base, top_log_power)
    return Split(*parts, logit)


def _parts(
    k: float,
    weight: Array,
    base: Array,
    power: Array,
    top: tuple[Array, Array],
    top_log_base: Array,
    top_log_power: Array,
) -> tuple[Part, Part]:
    """Sum up the rows. `weight` is each entry's term in either norm, relative to the largest."""
    weight = weight / (base + k * power)
    base_slope = (weight * power).sum(axis=1, keepdims=True)
    power_slope = (weight * base).sum(axis=1, keepdims=True)
    top_base_slope, top_power_slope = (share / (top[0] + k * top[1]) for share in top[::-1])
    # A row of zeros counts as if it held its nominal largest entry.
    empty = power_slope + k * base_slope < 0.5
    base_slope = jnp.where(empty, top_base_slope, base_slope)
    power_slope = jnp.where(empty, top_power_slope, power_slope)
    total = power_slope + k * base_slope
    spread = jnp.log(total) / (k + 1)
    return (
        Part(top_log_base + spread, base_slope / total, top_base_slope),
        Part(top_log_power + k * spread, power_slope / total, top_power_slope),
    )
