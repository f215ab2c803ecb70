"""The compiled forward pass that metrics measure with."""

from typing import Any

import jax
import numpy as np
from flax import nnx

from pnnjax.data.lazy import LazyInputs, held
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array
from pnnjax.training.feed import in_float32
from pnnjax.training.tasks import Outputs


@jax.jit(static_argnums=0)
def _block_outputs(graph: Any, weights: Any, input_map: Any, x: Array) -> Outputs:
    with jax.default_matmul_precision("highest"):
        model: PolynomialNetwork = nnx.merge(graph, weights)
        x = x if input_map is None else input_map.traced(x)
        # A user's own forward pass may be written for one row.
        return model.log_output(x) if model.is_built_in() else jax.vmap(model.log_output)(x)


def compiled_outputs(model: PolynomialNetwork, x: Array, block: int) -> Outputs:
    """`log_output` in float32, in padded blocks: one compilation, and bounded memory."""
    graph, weights = nnx.split(model)
    input_map = in_float32(x.input_map) if isinstance(x, LazyInputs) else None
    x, block, parts = held(x), model.rows_in_a_block(block), []
    for start in range(0, len(x), block):
        rows = padded = x[start : start + block]
        if len(rows) < block:
            padded = np.pad(rows, [(0, block - len(rows))] + [(0, 0)] * (rows.ndim - 1))
        direction, log_length = jax.device_get(_block_outputs(graph, weights, input_map, padded))
        parts.append((direction[: len(rows)], log_length[: len(rows)]))
    directions, log_lengths = zip(*parts, strict=True)
    return np.concatenate(directions, dtype=float), np.concatenate(log_lengths, dtype=float)
