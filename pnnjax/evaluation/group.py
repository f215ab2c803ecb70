"""Run the networks of several runs on their own rows at once, under `vmap`.

The runs that train together are also evaluated together. Their rows are stacked once, in blocks of
a fixed length, so the compiled program does not depend on how many rows any run has.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from pnnjax.evaluation.compiled import forward, jitted, tree_shapes
from pnnjax.evaluation.problem import Problem
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models.circuit import Circuit
from pnnjax.models.network import Outputs
from pnnjax.utils.arrays import Array

_BLOCK_ROWS = 256


class GroupOutputs:
    """Computes the float32 outputs for the evaluations of a group of runs.

    Args:
        problems: Each run's rows.
        places: How many networks the compiled program has room for.
    """

    def __init__(self, problems: Sequence[Problem], places: int) -> None:
        self._inputs = [{part: x for part, (x, _) in each.parts().items()} for each in problems]
        self._places = places

    def compute(self, evaluations: Mapping[int, Evaluation]) -> None:
        """Give each evaluation its outputs on every part. The keys are indices into `problems`."""
        circuits = {evaluation.circuit for evaluation in evaluations.values()}
        inputs = (x for parts in self._inputs for x in parts.values())
        is_in_memory = all(isinstance(x, np.ndarray) for x in inputs)
        circuit = circuits.pop() if len(circuits) == 1 else None
        if self._places > 1 and is_in_memory and circuit is not None:
            self._compute_together(circuit, evaluations)
            return
        for evaluation in evaluations.values():
            for part in evaluation.parts:
                evaluation.outputs(part)

    def _compute_together(self, circuit: Circuit, evaluations: Mapping[int, Evaluation]) -> None:
        """Run all the networks on each block, and deal the results out to the evaluations."""
        spare = next(iter(evaluations.values()))
        matrices = [evaluations.get(j, spare).network.matrices for j in range(self._places)]
        weights = jax.device_put([np.stack(layer) for layer in zip(*matrices, strict=True)])
        apply = jitted(_forward_together, (circuit,), tree_shapes(weights))
        blocks = jax.device_get([apply(weights, block) for block in self._blocks])
        directions, log_lengths = (np.concatenate(half, 1) for half in zip(*blocks, strict=True))
        for j, evaluation in evaluations.items():
            start = 0
            for part, x in self._inputs[j].items():
                rows = slice(start, start + len(x))
                outputs = directions[j, rows].astype(float), log_lengths[j, rows].astype(float)
                evaluation.set_outputs(part, outputs)
                start = rows.stop

    @cached_property
    def _blocks(self) -> list[jax.Array]:
        """The inputs of all parts on the device, in arrays of (places, block's rows, features)."""
        joined = [np.concatenate(list(parts.values())) for parts in self._inputs]
        blocks = []
        for start in range(0, max(map(len, joined)), _BLOCK_ROWS):
            block = np.zeros((self._places, _BLOCK_ROWS, joined[0].shape[1]), np.float32)
            for j, x in enumerate(joined):
                rows = x[start : start + _BLOCK_ROWS]
                block[j, : len(rows)] = rows
            blocks.append(jax.device_put(block))
        return blocks


def _forward_together(circuit: Circuit, weights: Any, x: Array) -> Outputs:
    """Apply `forward` to several networks. The arrays have a leading axis of networks."""
    return jax.vmap(lambda own, rows: forward(circuit, own, None, rows))(weights, x)
