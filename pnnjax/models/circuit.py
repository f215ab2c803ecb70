"""A network as the list of operations that the proofs cover.

An architecture is run on stand-ins that allow nothing else. If that succeeds, the record is the
network, and every bound is computed from the record.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from pnnjax.bounds.checks import known_activation
from pnnjax.errors import PnnjaxError, one_line
from pnnjax.models.signals import Array, Homogeneity, Signal

S = TypeVar("S", bound=Signal)
Shape = tuple[int, int]


class Operation(NamedTuple):
    """One call on a signal. Signal 0 is the input, and operation j gives signal j + 1."""

    name: str
    signals: tuple[int, ...]
    matrix: int | None = None
    power: int = 1
    activation: str = "power"


@dataclass(frozen=True)
class Circuit:
    """Operations in order, of which the last gives the output."""

    operations: tuple[Operation, ...]
    matrices: int

    def run(self, x: S, matrices: Sequence[Array]) -> S:
        """Pass a signal through, keeping no signal past its last use."""
        last_use = {j: step for step, op in enumerate(self.operations) for j in op.signals}
        live = {0: x}
        for step, operation in enumerate(self.operations):
            first, *others = (live[j] for j in operation.signals)
            if operation.matrix is not None:
                live[step + 1] = first.linear(matrices[operation.matrix])
            elif others:
                live[step + 1] = first.times(*others)
            else:
                live[step + 1] = first.power(operation.power, operation.activation)
            for j in set(operation.signals):
                if last_use[j] == step:
                    del live[j]
        return live[len(self.operations)]

    @cached_property
    def homogeneity(self) -> Homogeneity:
        return self.run(Homogeneity(1, (0,) * self.matrices), range(self.matrices))


def record(propagate: Callable[[Any, Sequence[Any]], Any], shapes: Sequence[Shape]) -> Circuit:
    """The circuit of `propagate(x, matrices)`, or a PnnjaxError that says why it has none."""
    tape: list[Operation] = []
    try:
        propagate(_Recorded(tape, 0), [_Matrix(j, shape) for j, shape in enumerate(shapes)])
    except PnnjaxError:
        raise
    except Exception as error:
        raise PnnjaxError(
            "its `hidden` does arithmetic on a matrix, or uses a signal outside linear, power "
            f"and times ({one_line(error)}); pass each matrix to `linear` as it is"
        ) from error
    return Circuit(tuple(tape), len(shapes))


@dataclass(frozen=True, eq=False)
class _Matrix:
    """Stands for a matrix. It has a shape and no values, so all arithmetic on it fails."""

    index: int
    shape: Shape


@dataclass(frozen=True, eq=False)
class _Recorded:
    _tape: list[Operation]
    _number: int

    def linear(self, w: object) -> "_Recorded":
        if not isinstance(w, _Matrix):
            raise PnnjaxError(
                "its `hidden` applies an array that is not one of the matrices it is given, so no "
                "radius limits it; pass only those to `linear`"
            )
        return self._then(Operation("linear", (self._number,), matrix=w.index))

    def power(self, k: int, activation: str = "power") -> "_Recorded":
        if not isinstance(k, Integral) or int(k) < 1:
            raise PnnjaxError(f"its `hidden` takes the power {k}; use a whole number of 1 or more")
        known_activation(activation)
        return self._then(Operation("power", (self._number,), None, int(k), activation))

    def times(self, other: "_Recorded") -> "_Recorded":
        return self._then(Operation("times", (self._number, other._number)))

    def _then(self, operation: Operation) -> "_Recorded":
        if operation.matrix is None and 0 in operation.signals:
            raise PnnjaxError("its `hidden` multiplies the bare input; apply `linear` to it first")
        self._tape.append(operation)
        return _Recorded(self._tape, len(self._tape))
