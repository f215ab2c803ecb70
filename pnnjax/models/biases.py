"""Biases for a homogeneous network, as one constant unit in each hidden layer.

The last unit of each layer (for a convolution, its last channel) reads only the constant unit of
the layer before, which begins with the constant input. The other units' weights on it then act as
biases. The network is still a chain of matrices, so every bound applies. docs/proofs.md shows that
it predicts the same classes as a network with ordinary biases.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models.circuit import Circuit, Operation, Shape
from pnnjax.models.signals import LogScale
from pnnjax.utils.arrays import HostArray, Matrix

# A constant unit starts this many times as long as all the other units of its layer together.
_CONSTANT_SHARE = 1.0


def require_chain(circuit: Circuit, model: str) -> None:
    """Refuse biases for a network that is not a single chain of layers."""
    in_line = all(step.signals == (j,) for j, step in enumerate(circuit.operations))
    matrices = [step.matrix for step in circuit.operations if step.matrix is not None]
    if not (in_line and matrices == list(range(circuit.matrices))):
        raise PnnjaxError(
            f"bias needs a chain of layers, and the {model} model has products or sums, where the "
            "constant input already acts as one; leave bias out"
        )


def bias_masks(circuit: Circuit, shapes: Sequence[Shape]) -> list[HostArray]:
    """Return a 0/1 mask for each matrix, with 0 at the entries that must stay zero."""
    masks = [np.ones(shape, np.float32) for shape in shapes]
    for step in circuit.operations[:-1]:
        if step.matrix is not None:
            taps = _by_taps(masks[step.matrix], step)
            # Zero padding would make the other taps' share of a constant plane vary at the edges.
            taps[:, :, -1] = taps[-1] = 0
            taps[:, taps.shape[1] // 2, -1] = 1
    return masks


def initialize_constant_units(
    circuit: Circuit, matrices: Sequence[Matrix], x: HostArray
) -> list[HostArray]:
    """Mask the starting matrices, and scale each constant unit to match its layer.

    On the input rows `x`, each constant unit ends up as large as the layer's other units together.
    """
    masks = bias_masks(circuit, [w.shape for w in matrices])
    found = [np.asarray(w, float) * mask for w, mask in zip(matrices, masks, strict=True)]
    signal, steps = LogScale(np.asarray(x, float)), circuit.operations
    for step, following in pairwise(steps):
        if step.matrix is not None:
            w = found[step.matrix]
            w[-1] = masks[step.matrix][-1]
            activated = following.apply([step.apply([signal], found)], found)
            squares = activated.polar()[0].reshape(-1, len(w)) ** 2
            ratio = np.sqrt(squares[:, :-1].sum() / squares[:, -1].sum())
            w[-1] *= (_CONSTANT_SHARE * ratio or 1) ** (1 / following.power)
        signal = step.apply([signal], found)
    return found


def _by_taps(w: HostArray, step: Operation) -> HostArray:
    """View a matrix as (out, taps, in); a dense one has a single tap."""
    return w.reshape(len(w), step.operator.side**2 if step.operator else 1, -1)
