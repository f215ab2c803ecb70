"""A trained network without Flax: all that prediction and the bounds need, in NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models.arithmetic import NOT_HOMOGENEOUS
from pnnjax.models.circuit import Circuit, S
from pnnjax.models.network import Outputs
from pnnjax.models.signals import LogScale
from pnnjax.utils.arrays import HostArray, Matrix, Rows


@dataclass(frozen=True, eq=False)
class FrozenNetwork:
    """A model's recorded circuit, with its matrices in float64."""

    circuit: Circuit
    matrices: tuple[HostArray, ...]

    @classmethod
    def of(cls, circuit: Circuit, matrices: Sequence[Matrix]) -> Self:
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
        if self.circuit.homogeneity.has_sums and not sums:
            raise PnnjaxError(f"{purpose} cannot be given for this network, as {NOT_HOMOGENEOUS}")
        return self

    def in_float64(self) -> Self:
        return self
