"""The chance that a margin is at most t when each score gets unit Gaussian noise.

Everything here takes `gaps`, in units of that noise: s_y - s_c for each rival in an array of shape
(m, C - 1), or y·s in an array of shape (m,) for one output. docs/proofs.md has the proofs.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Far above the float64 rounding in one risk or one divergence, and far below any printed digit.
SLACK = 1e-10
_SHIFTS = np.linspace(-12.0, 9.0, 21 * 128 + 1)
_STEP = _SHIFTS[1] - _SHIFTS[0]
# The trapezoid rule converges fast on a smooth integrand: these are good to about 1e-5.
_NODES = np.arange(-7.0, 7.5, 0.5)
_CHUNK = 4096


def risk_above(gaps: Floats, threshold: float, cells: int = 512) -> Floats:
    """For each row, an upper bound on that chance."""
    from scipy.special import ndtr

    if gaps.ndim == 1:
        return np.asarray(np.minimum(ndtr(threshold - gaps) + SLACK, 1.0))
    weights, table = _chords(cells)
    wins = np.concatenate([products @ weights for products in _products(gaps - threshold, table)])
    return np.asarray(np.minimum(1 - wins + SLACK, 1.0))


def risk_below(gaps: Floats, threshold: float, cells: int = 512) -> Floats:
    """For each row, a lower bound on that chance."""
    from scipy.special import ndtr

    if gaps.ndim == 1 or threshold == -math.inf:
        first = gaps.reshape(len(gaps), -1)[:, 0]
        return np.asarray(np.maximum(ndtr(threshold - first) - SLACK, 0.0))
    weights, table, tails = _ceilings(cells)
    wins = np.concatenate([products @ weights for products in _products(gaps - threshold, table)])
    return np.asarray(np.maximum(1 - wins - tails - SLACK, 0.0))


def mean_risks(gaps: Floats, thresholds: Floats) -> Floats:
    """The mean chance at each threshold within ±3, in one pass. It errs either way."""
    from scipy.special import ndtr

    if gaps.ndim == 1:
        return np.asarray(ndtr(thresholds[:, None] - gaps).mean(axis=1))
    mean = sum(products.sum(axis=0) for products in _products(gaps, _at_nodes())) / len(gaps)
    weights = np.exp(-((_NODES + thresholds[:, None]) ** 2) / 2)
    return np.asarray(np.clip(1 - weights @ mean / weights.sum(axis=1), 0, 1))


def _products(shifts: Floats, table: Floats) -> Iterator[Floats]:
    """For a block of rows at a time, exp Σ_c table(shift_c), with the table interpolated."""
    from scipy.sparse import csr_array

    for start in range(0, len(shifts), _CHUNK):
        block = np.clip(shifts[start : start + _CHUNK], _SHIFTS[0], _SHIFTS[-1])
        position = (block - _SHIFTS[0]) / _STEP
        below = np.minimum(position.astype(np.int32), len(_SHIFTS) - 2)
        weights = np.hstack([1 - (position - below), position - below])
        pointers = np.arange(0, weights.size + 1, weights.shape[1])
        interpolate = csr_array(
            (weights.ravel(), np.hstack([below, below + 1]).ravel(), pointers),
            shape=(len(block), len(_SHIFTS)),
        )
        yield np.exp(interpolate @ table)


def _cells(count: int) -> tuple[Floats, Floats, Floats]:
    """`count` edges, the Gaussian mass between each two, and how far along its centroid lies."""
    from scipy.special import ndtr

    edges = np.linspace(-1, 1, count) * (4 if count < 100 else 6)
    mass = np.diff(ndtr(edges))
    centroid = -np.diff(np.exp(-(edges**2) / 2)) / math.sqrt(2 * math.pi) / mass
    return edges, mass, np.clip((centroid - edges[:-1]) / np.diff(edges), 0, 1)


@cache
def _chords(count: int) -> tuple[Floats, Floats]:
    """Each cell's mass, and a lower bound on its mean of log Φ(z + shift). The last is unbounded.

    log Φ is concave, so it lies above its chords, in z and in the shift alike.
    """
    from scipy.special import log_ndtr, ndtr

    edges, mass, along = _cells(count)
    table = log_ndtr(_SHIFTS[:, None] + edges)
    table[:, :-1] += along * np.diff(table, axis=1)
    return np.append(mass, ndtr(-edges[-1])), table


@cache
def _ceilings(count: int) -> tuple[Floats, Floats, float]:
    """Each edge's weight, values there whose chords lie above log Φ, and the mass outside."""
    from scipy.special import log_ndtr, ndtr

    edges, mass, along = _cells(count)
    width = edges[1] - edges[0]
    # -(log Φ)'' decreases, so one cell to the left it is larger than anywhere near.
    left = _SHIFTS[:, None] + edges - width - _STEP
    slope = np.exp(-(left**2) / 2 - log_ndtr(left)) / math.sqrt(2 * math.pi)
    table = log_ndtr(_SHIFTS[:, None] + edges) + (width**2 + _STEP**2) / 8 * slope * (left + slope)
    # This row also stands for all larger shifts.
    table[-1] = np.maximum(table[-1], 0)
    weights = np.append(mass * (1 - along), 0) + np.append(0, mass * along)
    return weights, table, 2 * float(ndtr(edges[0]))


@cache
def _at_nodes() -> Floats:
    from scipy.special import log_ndtr

    return np.asarray(log_ndtr(_SHIFTS[:, None] + _NODES))
