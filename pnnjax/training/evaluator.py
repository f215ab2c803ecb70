"""The compiled forward pass that metrics measure with."""

from typing import Any

import jax
import numpy as np
from flax import nnx

from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array
from pnnjax.training.tasks import Outputs


@jax.jit(static_argnums=0)
def _block_outputs(graph: Any, weights: Any, x: Array) -> Outputs:
    with jax.default_matmul_precision("highest"):
        model: PolynomialNetwork = nnx.merge(graph, weights)
        return jax.vmap(model.log_output)(x)


def compiled_outputs(model: PolynomialNetwork, x: Array, block: int) -> Outputs:
    """`log_output` in float32, in padded blocks: one compilation, and bounded memory."""
    graph, weights = nnx.split(model)
    parts = []
    for start in range(0, len(x), block):
        rows = x[start : start + block]
        padded = np.pad(rows, ((0, block - len(rows)), (0, 0))) if len(rows) < block else rows
        direction, log_length = jax.device_get(_block_outputs(graph, weights, padded))
        parts.append((direction[: len(rows)], log_length[: len(rows)]))
    directions, log_lengths = zip(*parts, strict=True)
    return np.concatenate(directions, dtype=float), np.concatenate(log_lengths, dtype=float)
