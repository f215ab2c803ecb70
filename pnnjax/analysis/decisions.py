"""From a classifier's outputs to its classes, margins and mistakes."""

import numpy as np

from pnnjax.bounds.from_scores import rival_gaps
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array

_CHUNK = 4096


def float64_outputs(model: PolynomialNetwork, x: Array) -> tuple[Array, Array]:
    """`log_output` in float64 on the host, a block of rows at a time."""
    exact, block = model.in_float64(), model.rows_in_a_block(_CHUNK)
    blocks = (np.asarray(x[start : start + block], float) for start in range(0, len(x), block))
    parts = [exact.log_output(rows) for rows in blocks]
    return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])


def margins(gaps: Array) -> Array:
    """Each row's least gap."""
    return gaps if gaps.ndim == 1 else gaps.min(axis=1)


def mistakes(directions: Array, y: Array) -> Array:
    """Whether each row is misclassified or tied."""
    return ~(margins(rival_gaps(directions, y)) > 0)


def predicted_classes(directions: Array) -> Array:
    """The index of each row's class."""
    return directions.argmax(axis=1) if directions.shape[1] > 1 else (directions[:, 0] > 0) * 1


def baseline_error(y: Array) -> float:
    """The error of always answering the commonest of these classes."""
    return int(len(y) - np.bincount(y).max()) / len(y)


def regression_outputs(directions: Array, log_lengths: Array, log_gain: float) -> Array:
    """The one output times its gain, which is the prediction in standard deviations."""
    return directions[:, 0] * np.exp(np.minimum(log_lengths + log_gain, 100))
