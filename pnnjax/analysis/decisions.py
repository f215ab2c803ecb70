"""From a classifier's outputs to its classes, margins and mistakes."""

import numpy as np

from pnnjax.bounds.from_scores import rival_gaps
from pnnjax.models.network import Network
from pnnjax.models.signals import Array
from pnnjax.utils.blocks import by_blocks

_CHUNK = 512


def float64_outputs(model: Network, x: Array) -> tuple[Array, Array]:
    """`log_output` in float64 on the host, a block of rows at a time."""
    exact, block = model.in_float64(), model.rows_in_a_block(_CHUNK)
    found: tuple[Array, Array] = by_blocks(
        lambda rows: exact.log_output(np.asarray(rows, float)),
        x,
        most=block,
        threads=model.is_built_in(),
    )
    return found


def margins(gaps: Array) -> Array:
    """Each row's least gap."""
    return gaps if gaps.ndim == 1 else gaps.min(axis=1)


def margins_of(directions: Array, y: Array) -> Array:
    """How far each row's own output is above all others."""
    return by_blocks(lambda *block: margins(rival_gaps(*block)), directions, y, threads=False)


def mistakes(directions: Array, y: Array) -> Array:
    """Whether each row is misclassified or tied."""
    return ~(margins_of(directions, y) > 0)


def predicted_classes(directions: Array) -> Array:
    """The index of each row's class."""
    return directions.argmax(axis=1) if directions.shape[1] > 1 else (directions[:, 0] > 0) * 1


def baseline_error(y: Array) -> float:
    """The error of always answering the commonest of these classes."""
    return int(len(y) - np.bincount(y).max()) / len(y)


def regression_outputs(directions: Array, log_lengths: Array, log_gain: float) -> Array:
    """The one output times its gain, which is the prediction in standard deviations."""
    return directions[:, 0] * np.exp(np.minimum(log_lengths + log_gain, 100))
