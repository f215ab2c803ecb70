"""The compiled forward pass that a run is measured with."""

from collections.abc import Hashable
from typing import Any

import jax
from flax import nnx

from pnnjax.data.input_map import InputMap, device_map, for_device
from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.models.circuit import Circuit
from pnnjax.models.network import HostOutputs, Outputs, block_size
from pnnjax.models.signals import LogScale
from pnnjax.training import compiled
from pnnjax.training.images import in_float32
from pnnjax.utils.arrays import HostArray, Rows
from pnnjax.utils.blocks import AnyRows, by_full_blocks, spans

Definition = Circuit | nnx.GraphDef[PolynomialNetwork]


def split(model: PolynomialNetwork) -> tuple[Definition, Any]:
    """Separate a model into what is compiled and its arrays; equal circuits compile once."""
    try:
        return model.circuit(sums=True), model.matrices
    except PnnjaxError:
        return nnx.split(model)


def forward(definition: Definition, weights: Any, input_map: InputMap | None, x: Rows) -> Outputs:
    """Compute `log_output` in full float32, from the two parts that `split` gives."""
    with jax.default_matmul_precision("highest"):
        x = x if input_map is None else input_map.traced(x)
        if isinstance(definition, Circuit):
            return definition.run(LogScale(x), weights).polar()
        # A forward pass that goes beyond signals may be written for one row.
        return jax.vmap(nnx.merge(definition, weights).log_output)(x)


def block_length(model: PolynomialNetwork, x: AnyRows, most: int) -> int:
    """Count the rows in each block of `compiled_outputs`."""
    return spans(for_device(x), block_size(model, most))[0].stop


def compiled_outputs(
    model: PolynomialNetwork, x: AnyRows, block: int, run: Hashable = None, repeatable: bool = False
) -> HostOutputs:
    """Apply `forward` to padded blocks of rows, for one compilation and bounded memory.

    The code of a model without a circuit may change between runs, so each `run` compiles it anew.
    """
    (definition, weights), input_map = split(model), device_map(x)
    owner = None if isinstance(definition, Circuit) else run
    input_map, x = input_map and in_float32(input_map), for_device(x)

    def outputs(rows: HostArray) -> HostOutputs:
        arguments = weights, input_map, rows
        shapes = owner, compiled.shapes_of(*arguments)
        apply = compiled.jitted(forward, (definition,), shapes, repeatable)
        direction, log_length = jax.device_get(apply(*arguments))
        return direction.astype(float), log_length.astype(float)

    return by_full_blocks(outputs, x, most=block_length(model, x, block), threads=False)
