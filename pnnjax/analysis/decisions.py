"""From a classifier's outputs to its classes, margins and mistakes."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pnnjax.bounds.from_scores import rival_gaps
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import FrozenNetwork, HostOutputs, Network, block_size
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.blocks import AnyRows, by_blocks, by_full_blocks

_CHUNK = 512


def exact_network(network: Network) -> Network:
    """Freeze the network, or if it has no circuit, copy it with float64 parameters."""
    try:
        return network.to_frozen(sums=True)
    except PnnjaxError:
        return network.in_float64()


def float64_outputs(network: Network, x: AnyRows) -> HostOutputs:
    """Compute `log_output` in float64 on the host, a block of rows at a time."""
    exact = exact_network(network)

    def on_block(rows: HostArray) -> HostOutputs:
        direction, log_length = exact.log_output(np.asarray(rows, float))
        return np.asarray(direction), np.asarray(log_length)

    # A model's own code may not be safe to run in threads.
    is_frozen = isinstance(exact, FrozenNetwork)
    with in_float64(exact):
        return by_full_blocks(on_block, x, max_rows=block_size(exact, _CHUNK), threads=is_frozen)


@contextmanager
def in_float64(network: Network) -> Iterator[None]:
    """Have any `jax.numpy` in the network's own code compute in float64 on the host."""
    if isinstance(network, FrozenNetwork):  # It has no such code, and JAX is slow to import.
        yield
        return
    import jax

    with jax.enable_x64(True), jax.default_device("cpu"):
        yield


def margins(gaps: HostArray) -> HostArray:
    """Each row's least gap."""
    return gaps if gaps.ndim == 1 else gaps.min(axis=1)


def margins_of(directions: HostArray, y: HostArray) -> HostArray:
    """How far each row's own output is above all others; -1 for a class that has no output."""
    found = by_blocks(lambda *block: margins(rival_gaps(*block)), directions, y, threads=False)
    return np.where(y < max(directions.shape[1], 2), found, -1)


def mistakes(directions: HostArray, y: HostArray) -> HostArray:
    """Whether each row is misclassified or tied."""
    return ~(margins_of(directions, y) > 0)


def predicted_classes(directions: HostArray) -> HostArray:
    """The index of each row's class."""
    return directions.argmax(axis=1) if directions.shape[1] > 1 else (directions[:, 0] > 0) * 1


def baseline_error(y: HostArray) -> float:
    """The error of always answering the commonest of these classes."""
    return int(len(y) - np.bincount(y).max()) / len(y)


def regression_outputs(directions: Array, log_lengths: Array, log_gain: float) -> Array:
    """The one output times its gain, which is the prediction in standard deviations."""
    xp = namespace(directions)
    return directions[:, 0] * xp.exp(xp.minimum(log_lengths + log_gain, 100 if xp is np else 40))
