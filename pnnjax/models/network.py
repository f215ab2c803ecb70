"""What a Flax model and a frozen network have in common, and the functions that take either."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypedDict

from pnnjax.errors import PnnjaxError
from pnnjax.models.circuit import S
from pnnjax.models.sizes import Units
from pnnjax.utils.arrays import Array, HostArray, Matrix, PerRow, Rows

if TYPE_CHECKING:
    from pnnjax.models.frozen import FrozenNetwork

# Rows are evaluated in blocks whose widest signal has about this many entries.
_BLOCK_ENTRIES = 2**20
MOST_GRAM_UNITS = 4096
"""For a convolutional network. The Gram matrix of this many units takes 128 MiB."""

Outputs = tuple[Rows, PerRow]
"""Each row's unit direction, and the logarithm of its length."""
HostOutputs = tuple[HostArray, HostArray]


class Params(TypedDict):
    """All that training changes: the matrices, an objective's scalars, and other parameters."""

    weights: tuple[Matrix, ...]
    scalars: dict[str, Array]
    extras: dict[str, Array]


class Network(Protocol):
    """A `PolynomialNetwork` or a `FrozenNetwork`."""

    @property
    def matrices(self) -> tuple[Matrix, ...]: ...

    def count_inputs(self) -> int: ...

    @property
    def is_convolutional(self) -> bool: ...

    def propagate(self, x: S, matrices: Sequence[Matrix] | None = None) -> S: ...

    def log_output(self, x: Rows) -> Outputs: ...

    def to_frozen(self, purpose: str = ..., *, sums: bool = ...) -> "FrozenNetwork": ...

    def in_float64(self) -> "Network": ...


def most_units(network: Network) -> int:
    """Count the entries of the widest signal."""
    try:
        return network.propagate(Units(network.count_inputs())).most
    except (AttributeError, TypeError):  # A model without a circuit may read a signal's values.
        return max(len(w) for w in network.matrices)


def block_size(network: Network, limit: int) -> int:
    """Choose how many rows to pass through at once, so that memory stays bounded."""
    return max(1, min(limit, _BLOCK_ENTRIES // most_units(network)))


def require_gram_budget(network: Network, purpose: str) -> None:
    if network.is_convolutional and (units := most_units(network)) > MOST_GRAM_UNITS:
        raise PnnjaxError(
            f"{purpose} needs the Gram matrix of a layer with {units:,} units, and the budget "
            f"is {MOST_GRAM_UNITS:,}; use fewer channels or smaller images"
        )
