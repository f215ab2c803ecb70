"""The compiled forward pass that metrics measure with."""

from typing import Any

import jax
import numpy as np
from flax import nnx

from pnnjax.data.lazy import device_map, for_device
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array
from pnnjax.training.compiled import jitted
from pnnjax.training.feed import in_float32
from pnnjax.training.tasks import Outputs
from pnnjax.utils.blocks import by_blocks, spans


def _block_outputs(graph: Any, weights: Any, input_map: Any, x: Array) -> Outputs:
    with jax.default_matmul_precision("highest"):
        model: PolynomialNetwork = nnx.merge(graph, weights)
        x = x if input_map is None else input_map.traced(x)
        # A user's own forward pass may be written for one row.
        return model.log_output(x) if model.is_built_in() else jax.vmap(model.log_output)(x)


def compiled_outputs(model: PolynomialNetwork, x: Array, block: int) -> Outputs:
    """`log_output` in float32, in padded blocks: one compilation, and bounded memory."""
    graph, weights = nnx.split(model)
    compiled, input_map = jitted(_block_outputs, graph), device_map(x)
    input_map, x = input_map and in_float32(input_map), for_device(x)
    size = spans(x, model.rows_in_a_block(block))[0].stop

    def outputs(rows: Array) -> Outputs:
        padding = [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1)
        padded = rows if len(rows) == size else np.pad(rows, padding)
        direction, log_length = jax.device_get(compiled(weights, input_map, padded))
        return direction[: len(rows)].astype(float), log_length[: len(rows)].astype(float)

    found: Outputs = by_blocks(outputs, x, most=size, threads=False)
    return found
