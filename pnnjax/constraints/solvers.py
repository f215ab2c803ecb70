"""Which method projects onto which ball."""

import math

import jax.numpy as jnp
from jax import Array

from pnnjax.constraints.precision import measure, rescale, rounding_slack
from pnnjax.constraints.thresholds import project_row_maxima, project_row_sums


def project_mixed(w: Array, q: float, p: float, radius: Array, guess: Array) -> tuple[Array, Array]:
    slack = rounding_slack(w.dtype)
    if (q, p) == (1, math.inf):
        return project_row_sums(w, radius, slack, guess)
    if (q, p) == (math.inf, 1):
        return project_row_maxima(w, radius, slack, guess)
    if (q, p) == (2, 2):
        return rescale_mixed(w, q, p, radius, guess)
    raise NotImplementedError


def rescale_mixed(w: Array, q: float, p: float, radius: Array, guess: Array) -> tuple[Array, Array]:
    return rescale(w, *measure(w, q, p), radius, rounding_slack(w.dtype)), guess


def project_schatten(w: Array, p: float, radius: Array) -> Array:
    raise NotImplementedError
