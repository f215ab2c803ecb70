"""Trained networks without Flax, and the interface that they share with Flax models.

A `FrozenNetwork` is a circuit with NumPy matrices, which is all that prediction and the bounds
need. Code that accepts either a frozen network or a `PolynomialNetwork` takes a `Network`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypedDict

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models.circuit import Circuit, S
from pnnjax.models.operators import NOT_HOMOGENEOUS
from pnnjax.models.signals import LogScale, Units
from pnnjax.utils.arrays import Array, HostArray, Matrix, PerRow, Rows

# Rows are evaluated in blocks whose widest signal has about this many entries.
_BLOCK_ENTRIES = 2**20
MAX_GRAM_UNITS = 4096
"""The widest layer of a convolutional network whose Gram matrix is computed: 128 MiB."""

Outputs = tuple[Rows, PerRow]
"""A network's outputs as `LogScale.polar` gives them: unit directions, and ln of the lengths."""
HostOutputs = tuple[HostArray, HostArray]
"""`Outputs` in NumPy arrays."""


class Params(TypedDict):
    """The trainable parameters, as one pytree."""

    weights: tuple[Matrix, ...]
    """The constrained matrices."""
    scalars: dict[str, Array]
    """The objective's own parameters."""
    extras: dict[str, Array]
    """The model's other parameters, by path."""


class Network(Protocol):
    """The methods that `PolynomialNetwork` and `FrozenNetwork` share. The former documents them."""

    @property
    def matrices(self) -> tuple[Matrix, ...]: ...

    def count_inputs(self) -> int: ...

    @property
    def is_convolutional(self) -> bool: ...

    def propagate(self, x: S, matrices: Sequence[Matrix] | None = None) -> S: ...

    def log_output(self, x: Rows) -> Outputs: ...

    def to_frozen(self, purpose: str = ..., *, sums: bool = ...) -> "FrozenNetwork": ...

    def in_float64(self) -> "Network": ...


@dataclass(frozen=True, eq=False)
class FrozenNetwork:
    """A model's recorded circuit with its matrices in float64. It runs without JAX.

    >>> network = FrozenNetwork.of(Circuit.chain([2]), [np.array([[1, 2]]), np.array([[-1]])])
    >>> direction, log_length = network.log_output(np.array([[1.0, 1.0]]))
    >>> (direction * np.exp(log_length)).round(6)
    array([[-9.]])
    """

    circuit: Circuit
    matrices: tuple[HostArray, ...]

    @classmethod
    def of(cls, circuit: Circuit, matrices: Sequence[Matrix]) -> Self:
        """Build a frozen network, converting the matrices to float64 NumPy arrays."""
        return cls(circuit, tuple(np.asarray(w, np.float64) for w in matrices))

    def count_inputs(self) -> int:
        return self.circuit.input_size([w.shape for w in self.matrices])

    @property
    def is_convolutional(self) -> bool:
        return any(operation.operator for operation in self.circuit.operations)

    def propagate(self, x: S, matrices: Sequence[Matrix] | None = None) -> S:
        return self.circuit.run(x, self.matrices if matrices is None else matrices)

    def log_output(self, x: Rows) -> Outputs:
        return self.propagate(LogScale(x)).polar()

    def to_frozen(self, purpose: str = "a bound", *, sums: bool = False) -> Self:
        """Return the network itself, but refuse one that adds signals unless `sums` is set."""
        if self.circuit.homogeneity.has_sums and not sums:
            raise PnnjaxError(f"{purpose} cannot be given for this network, as {NOT_HOMOGENEOUS}")
        return self

    def in_float64(self) -> Self:
        return self


def count_widest_signal(network: Network) -> int:
    """Count the entries of the network's widest signal, for one example."""
    try:
        return network.propagate(Units(network.count_inputs())).widest
    except (AttributeError, TypeError):  # A model without a circuit may read a signal's values.
        return max(len(w) for w in network.matrices)


def block_size(network: Network, limit: int) -> int:
    """Choose how many rows, up to `limit`, to evaluate at once so that memory stays bounded."""
    return max(1, min(limit, _BLOCK_ENTRIES // count_widest_signal(network)))


def require_gram_budget(network: Network, purpose: str) -> None:
    """Refuse `purpose` for a convolutional network whose Gram matrix would be too large."""
    if network.is_convolutional and (units := count_widest_signal(network)) > MAX_GRAM_UNITS:
        raise PnnjaxError(
            f"{purpose} needs the Gram matrix of a layer with {units:,} units, and the budget "
            f"is {MAX_GRAM_UNITS:,}; use fewer channels or smaller images"
        )
