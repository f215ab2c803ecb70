"""Run a network in float64, and turn its outputs into classes, margins and probabilities.

An output is held as a unit direction and the logarithm of its length, because the output itself can
be far below the smallest float. Two classes share one output, whose sign gives the class.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models.network import FrozenNetwork, HostOutputs, Network, block_size
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.blocks import AnyRows, by_blocks, by_full_blocks

Limits = tuple[float, float] | None
"""The range to which a regression's standardised predictions are clipped, if there is one."""

_BLOCK_ROWS = 512

# Calibration searches these scales, and puts the knee at these quantiles of the outputs' lengths.
_SCALES = np.geomspace(1e-3, 1e3, 241)
_KNEES = (0.0, 0.1, 0.5, 0.9)


def exact_network(network: Network) -> Network:
    """Return a float64 copy of the network, which is a `FrozenNetwork` if it has a circuit."""
    try:
        return network.to_frozen(sums=True)
    except PnnjaxError:
        return network.in_float64()


def float64_outputs(network: Network, x: AnyRows) -> HostOutputs:
    """Compute `network.log_output(x)` in float64 on the host, a block of rows at a time."""
    exact = exact_network(network)

    def run_block(rows: HostArray) -> HostOutputs:
        direction, log_length = exact.log_output(np.asarray(rows, float))
        return np.asarray(direction), np.asarray(log_length)

    # A model's own code may not be safe to run in threads.
    is_frozen = isinstance(exact, FrozenNetwork)
    with in_float64(exact):
        return by_full_blocks(
            run_block, x, max_rows=block_size(exact, _BLOCK_ROWS), threads=is_frozen
        )


@contextmanager
def in_float64(network: Network) -> Iterator[None]:
    """Make any `jax.numpy` call in the network's own code compute in float64 on the host."""
    if isinstance(network, FrozenNetwork):  # It has no such code, and JAX is slow to import.
        yield
        return
    import jax

    with jax.enable_x64(True), jax.default_device("cpu"):
        yield


def count_classes(directions: Array) -> int:
    """Return the number of classes that these outputs tell apart."""
    return max(directions.shape[1], 2)


def compute_margins(directions: Array, y: Array) -> Array:
    """Compute how far the entry of each row's true class is above every other entry.

    The margin is positive exactly if the row is classified correctly, with no tie.

    Args:
        directions: Unit vectors of shape (rows, outputs), in NumPy or JAX.
        y: Each row's class.

    >>> compute_margins(np.array([[0.8, 0.6, 0.0]]), np.array([1])).round(2)
    array([-0.2])
    """
    if directions.shape[1] == 1:
        return (2 * y - 1) * directions[:, 0]
    xp = namespace(directions, y)
    is_true_class = (y[:, None] == xp.arange(directions.shape[1])).astype(directions.dtype)
    # Entries lie in [-1, 1], so subtracting 4 takes the true class out of the maximum.
    rivals = directions - 4 * is_true_class
    return xp.sum(is_true_class * directions, axis=1) - xp.max(rivals, axis=1)


def margins_on_host(directions: HostArray, y: HostArray) -> HostArray:
    """Apply `compute_margins` in blocks of rows, and make the result finite.

    An output that is NaN counts as a tie. A class that the network has no output for gets -1.
    """
    margins = by_blocks(compute_margins, directions, y, threads=False)
    return np.nan_to_num(np.where(y < count_classes(directions), margins, -1))


def mistakes(directions: HostArray, y: HostArray) -> HostArray:
    """Mark each row that is misclassified or tied."""
    return margins_on_host(directions, y) <= 0


def predicted_classes(directions: HostArray) -> HostArray:
    """Return the index of each row's predicted class."""
    return directions.argmax(axis=1) if directions.shape[1] > 1 else (directions[:, 0] > 0) * 1


def regression_outputs(
    directions: Array, log_lengths: Array, log_gain: float, limits: Limits = None
) -> Array:
    """Compute a regression's standardised predictions: its one output times exp(log_gain)."""
    xp = namespace(directions)
    largest_exponent = 100 if xp is np else 40
    values = directions[:, 0] * xp.exp(xp.minimum(log_lengths + log_gain, largest_exponent))
    return values if limits is None else xp.clip(values, *limits)


class Calibration(NamedTuple):
    """Turns a classifier's output, whose scale is arbitrary, into logits.

    With several outputs, the logits are `scale` times the output's direction. A single output f has
    only a sign for its direction, so it gets the logits -z/2 and z/2, with

        z = scale · asinh(f / exp(log_knee)).

    That is linear in f near the decision boundary, and cannot overflow far from it.
    """

    scale: float = 1.0
    log_knee: float = 0.0

    @classmethod
    def fit(cls, direction: Array, log_length: Array, y: Array) -> Self:
        """Find the calibration of least cross-entropy on these outputs, by a grid search.

        As in Platt scaling, the true class of each of n rows gets the probability 1 - 1/(n + 2).
        That keeps the scale finite when every row is classified correctly.
        """
        classes, finite = count_classes(direction), log_length[np.isfinite(log_length)]
        smoothing = 1 / (len(y) + 2)
        targets = np.where(
            y[:, None] == np.arange(classes), 1 - smoothing, smoothing / (classes - 1)
        )
        has_knee = direction.shape[1] == 1 and len(finite)
        losses = {}
        for knee in np.quantile(finite, _KNEES).tolist() if has_knee else [0.0]:
            unit = cls(1.0, knee).logits(direction, log_length)
            scale, loss = _find_best_scale(unit, targets)
            losses[cls(scale, knee)] = loss
        return min(losses, key=losses.__getitem__)

    def logits(self, direction: Array, log_length: Array) -> Array:
        """Compute logits of shape (rows, classes) from outputs, in NumPy or JAX."""
        if direction.shape[-1] > 1:
            return self.scale * direction
        xp, excess = namespace(direction), log_length - self.log_knee
        # asinh(exp(t)) is t + ln 2 to within rounding from here on.
        size = xp.where(
            excess > 20, excess + math.log(2), xp.arcsinh(xp.exp(xp.minimum(excess, 20)))
        )
        half = self.scale / 2 * direction * size[..., None]
        return xp.concatenate([-half, half], axis=-1)


def _find_best_scale(logits: Array, targets: Array) -> tuple[float, float]:
    """Find the factor on these logits that has the least cross-entropy, and that cross-entropy."""

    def loss(j: int) -> float:
        return float(-np.sum(targets * log_softmax(_SCALES[j] * logits)))

    # The cross-entropy is convex in the factor, so its minimum is where it first stops falling.
    best = bisect_left(range(len(_SCALES) - 1), True, key=lambda j: loss(j + 1) >= loss(j))
    return float(_SCALES[best]), loss(best)


def log_softmax(logits: Array) -> Array:
    """Compute log-probabilities from logits, along the last axis."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
