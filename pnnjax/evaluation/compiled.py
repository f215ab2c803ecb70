"""Compile the parts of an evaluation that run in float32, and keep a bounded cache of programs.

A compiled epoch takes about 50 MB and a thousand memory mappings, and Linux allows a process only
65,530 mappings. JAX frees a program together with the function that it came from. So each shape
gets a function of its own, and a long sweep forgets the oldest ones.
"""

from collections.abc import Callable, Hashable
from dataclasses import fields
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from pnnjax.data.input_map import InputMap, device_map, for_device
from pnnjax.errors import PnnjaxError
from pnnjax.models.base import PolynomialNetwork
from pnnjax.models.circuit import Circuit
from pnnjax.models.network import HostOutputs, Outputs, block_size
from pnnjax.models.signals import LogScale
from pnnjax.utils.arrays import HostArray, Rows
from pnnjax.utils.blocks import AnyRows, by_full_blocks, spans

Definition = Circuit | nnx.GraphDef[PolynomialNetwork]
"""A model without its arrays: its circuit, or if it has none, Flax's description of it."""

_REPEATABLE_OPTIONS: dict[str, Any] = {
    # Otherwise some functions use instructions that Intel and AMD approximate differently.
    "xla_cpu_enable_platform_dependent_math": False,
    # Otherwise a GPU adds in whatever order its threads finish, and picks kernels by timing them.
    "xla_gpu_deterministic_ops": True,
}

# The fitted arrays are traced, so that runs whose reserved rows differ still share one program.
_FITTED = ["centre", "scale", "constant", "floor", "limits", "signed"]
jax.tree_util.register_dataclass(
    InputMap, _FITTED, [entry.name for entry in fields(InputMap) if entry.name not in _FITTED]
)


# A run takes five entries, of which one is large.
@lru_cache(maxsize=32)
def jitted(
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    shapes: Hashable,
    repeatable: bool = False,
) -> Any:
    """Return `jax.jit(partial(function, *static))`, to be called on arguments of these shapes.

    With `repeatable`, the program is compiled so that it rounds alike on other machines.
    """
    options = _REPEATABLE_OPTIONS if repeatable else None
    return jax.jit(partial(function, *static), compiler_options=options)


def tree_shapes(*tree: object) -> Hashable:
    """Return the structure of a pytree and the shapes of its leaves, as a key for `jitted`."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(np.shape, leaves))


def in_float32(input_map: InputMap) -> InputMap:
    """Round the fitted arrays of an input map for use on a device."""
    return jax.tree.map(np.float32, input_map)


def find_circuit(model: PolynomialNetwork) -> Circuit | None:
    """Record the model's operations, or return None if it goes beyond those of a `Signal`."""
    try:
        return model.circuit(sums=True)
    except PnnjaxError:
        return None


def split_model(model: PolynomialNetwork, circuit: Circuit | None) -> tuple[Definition, Any]:
    """Separate a model's definition from its arrays. Models with equal circuits compile once."""
    return nnx.split(model) if circuit is None else (circuit, model.matrices)


def forward(definition: Definition, weights: Any, input_map: InputMap | None, x: Rows) -> Outputs:
    """Compute `log_output` in full float32, from the two parts that `split_model` returns."""
    with jax.default_matmul_precision("highest"):
        x = x if input_map is None else input_map.traced(x)
        if isinstance(definition, Circuit):
            return definition.run(LogScale(x), weights).polar()
        # A forward pass that goes beyond signals may be written for one row.
        return jax.vmap(nnx.merge(definition, weights).log_output)(x)


def block_length(model: PolynomialNetwork, x: AnyRows, max_rows: int) -> int:
    """Count the rows in each block of `compiled_outputs`."""
    return spans(for_device(x), block_size(model, max_rows))[0].stop


def compiled_outputs(
    model: PolynomialNetwork,
    circuit: Circuit | None,
    x: AnyRows,
    max_rows: int,
    run_token: Hashable = None,
    repeatable: bool = False,
) -> HostOutputs:
    """Apply `forward` to padded blocks of rows, which takes one compilation and bounded memory.

    Args:
        model: The network.
        circuit: The result of `find_circuit` for it.
        x: Its inputs.
        max_rows: The most rows in a block.
        run_token: Identifies the run. The code of a model without a circuit may change between
            runs, so each run compiles such a model anew.
        repeatable: As for `jitted`.
    """
    definition, weights = split_model(model, circuit)
    owner = run_token if circuit is None else None
    input_map, x = device_map(x), for_device(x)
    input_map = input_map and in_float32(input_map)

    def run_block(rows: HostArray) -> HostOutputs:
        shapes = owner, tree_shapes(weights, input_map, rows)
        apply = jitted(forward, (definition,), shapes, repeatable)
        direction, log_length = jax.device_get(apply(weights, input_map, rows))
        return direction.astype(float), log_length.astype(float)

    return by_full_blocks(run_block, x, max_rows=block_length(model, x, max_rows), threads=False)
