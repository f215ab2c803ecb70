"""Circuits: a network's structure as plain data, a list of operations on signals.

A bound is proved only for networks built from certain operations, and a model's `hidden` is
arbitrary Python. So `record` runs the model on stand-ins for the input and the matrices, which
allow those operations and nothing else. If that succeeds, the recorded `Circuit` is the network,
and every bound is computed from it. A circuit that contains sums can predict, but gets no bound
from norms.

A circuit can be stored as JSON and run in NumPy, so a trained network needs neither JAX nor the
code that defined it.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, Self, TypeVar

from pnnjax.bounds.checks import known_activation
from pnnjax.errors import PnnjaxError, one_line
from pnnjax.models.operators import NOT_HOMOGENEOUS, BaseSignal, Convolution, Operator, Pooling
from pnnjax.models.signals import Homogeneity, Signal, TensorGain

S = TypeVar("S", bound=Signal)
Shape = tuple[int, ...]
"""A matrix's (out, in)."""

_OPERATORS: dict[str, Callable[..., Operator]] = {"convolve": Convolution, "pool": Pooling}


class Operation(NamedTuple):
    """One step of a circuit. Signal 0 is the input, and operation j produces signal j + 1."""

    name: str
    """"linear", "power", "times", "convolve", "pool", "add" or "scale"."""
    signals: tuple[int, ...]
    """The numbers of the signals that the operation reads."""
    matrix: int | None = None
    """The index of the matrix that it applies, if any."""
    power: float = 1
    """The exponent of "power", or the factor of "scale"."""
    activation: str = "power"
    operator: Operator | None = None

    def apply(self, signals: Sequence[Any], matrices: Sequence[Any]) -> Any:
        """Perform the operation on its operands `signals`, given all the network's matrices."""
        first, *others = signals
        w = None if self.matrix is None else matrices[self.matrix]
        if self.operator is not None:
            return first.apply_operator(self.operator, w)
        if w is not None:
            return first.linear(w)
        if others:
            return first.plus(*others) if self.name == "add" else first.times(*others)
        if self.name == "scale":
            return first * self.power
        return first.power(self.power, self.activation)


@dataclass(frozen=True)
class Circuit:
    """A network's operations in order. The last one produces the output.

    >>> circuit = Circuit.chain([2, 3])
    >>> [operation.name for operation in circuit.operations]
    ['linear', 'power', 'linear', 'power', 'linear']
    >>> circuit.degree, circuit.homogeneity.exponents
    (6, (6, 3, 1))
    """

    operations: tuple[Operation, ...]
    matrices: int
    """The number of matrices."""

    @classmethod
    def chain(cls, degrees: Sequence[int], activation: str = "power") -> Self:
        """Build the paper's network: matrices with one power between any two."""
        operations = [Operation("linear", (0,), 0)]
        for j, k in enumerate(degrees, start=1):
            operations.append(Operation("power", (2 * j - 1,), None, k, activation))
            operations.append(Operation("linear", (2 * j,), j))
        return cls(tuple(operations), len(degrees) + 1)

    @classmethod
    def from_json(cls, text: str, shapes: Sequence[Shape]) -> "Circuit":
        """Read what `to_json` wrote.

        A file may have been edited, so the operations are recorded again, and must pass the same
        checks as a model's own code.
        """
        operations = []
        for name, signals, matrix, power, activation, *image in json.loads(text):
            operator = _OPERATORS[name](tuple(image[0][0]), image[0][1]) if image else None
            operations.append(Operation(name, tuple(signals), matrix, power, activation, operator))
        hidden = cls(tuple(operations[:-1]), len(shapes) - 1)
        replayed = record(lambda x, ws: hidden.run(x, ws[:-1]).linear(ws[-1]), shapes)
        if replayed.operations != tuple(operations):
            raise ValueError("its operations are not those of a network")
        return replayed

    def to_json(self) -> str:
        """Write the operations as JSON. Stored runs hash this text, so it must not change."""
        # A dense operation leaves out its empty `operator` field, to match the stored hashes.
        return json.dumps([step if step.operator else step[:-1] for step in self.operations])

    def run(self, x: S, matrices: Sequence[Any]) -> S:
        """Pass a signal through the network. Each intermediate is freed after its last use."""
        last_use = {j: step for step, op in enumerate(self.operations) for j in op.signals}
        live: dict[int, Any] = {0: x}
        for step, operation in enumerate(self.operations):
            live[step + 1] = operation.apply([live[j] for j in operation.signals], matrices)
            for j in set(operation.signals):
                if last_use[j] == step:
                    del live[j]
        output: S = live[len(self.operations)]
        return output

    @cached_property
    def homogeneity(self) -> Homogeneity:
        """The network's degree in the input and in each matrix, with its sums and activations."""
        return self.run(Homogeneity(1, (0,) * self.matrices), range(self.matrices))

    def require_homogeneous(self) -> None:
        """Refuse a network that changes in more than its scale when one matrix is scaled."""
        if self.homogeneity.has_sums:
            raise PnnjaxError(NOT_HOMOGENEOUS)

    @property
    def degree(self) -> int:
        """The network's degree D in the input."""
        return self.homogeneity.degree

    def input_size(self, shapes: Sequence[Shape]) -> int:
        """Count the inputs, from the first matrix that is applied and any pooling before it."""
        first = next(step for step in self.operations if step.matrix is not None)
        size, signal = shapes[first.matrix or 0][1], first.signals[0]
        if first.operator is not None:
            size = size // first.operator.side**2 * math.prod(first.operator.grid)
        while signal:
            if pooling := self.operations[signal - 1].operator:
                size = size // math.prod(pooling.output_grid) * math.prod(pooling.grid)
            signal = self.operations[signal - 1].signals[0]
        return size

    @property
    def input_matrices(self) -> set[int]:
        """The indices of the matrices that are applied to the input, or to a pooling of it."""
        bare, matrices = {0}, set()
        for step, operation in enumerate(self.operations):
            if operation.signals[0] in bare and operation.matrix is None:
                bare.add(step + 1)
            elif operation.signals[0] in bare and operation.matrix is not None:
                matrices.add(operation.matrix)
        return matrices

    @property
    def longest_product(self) -> int:
        """The largest number of entrywise products in a row, with no matrix between them."""
        lengths = [0]
        for operation in self.operations:
            before = max(lengths[j] for j in operation.signals)
            lengths.append(
                0 if operation.matrix is not None else before + (operation.name == "times")
            )
        return max(lengths)

    @property
    def chain_degrees(self) -> tuple[int, ...] | None:
        """The powers of the hidden layers if the network is a dense chain, and otherwise None."""
        in_line = all(op.signals == (j,) for j, op in enumerate(self.operations))
        matrices = [op.matrix for op in self.operations[::2] if op.name == "linear"]
        powers = tuple(int(op.power) for op in self.operations[1::2] if op.name == "power")
        is_chain = (
            matrices == list(range(self.matrices)) and len(self.operations) == 2 * len(powers) + 1
        )
        return powers if in_line and is_chain and len(powers) == self.matrices - 1 else None

    def log_radii(self, radii: Sequence[float]) -> float:
        """Compute ln ∏ radius_j^D_j, where D_j is the network's degree in matrix j.

        The terms grow with the degree and cancel, so they are summed exactly, and inexact
        logarithms are rounded up.
        """
        bits = (math.log2(r) + (math.frexp(r)[0] != 0.5) * 1e-13 for r in radii)
        total = sum(e * Fraction(b) for e, b in zip(self.homogeneity.exponents, bits, strict=True))
        return float(total) * math.log(2)

    def log_gain(self, p: float) -> float:
        """Bound ln(‖T‖_{q,p} / ∏‖W_j‖^D_j) for the coefficient tensor T. It is 0 if dense."""
        return self.run(TensorGain(p), range(self.matrices)).log_norm

    def log_reach(self, radii: Sequence[float], p: float) -> float:
        """Bound ln ‖f(x)‖_p, for all matrices within these radii and all ‖x‖_p ≤ 1."""
        return self.log_radii(radii) + self.log_gain(p)


def record(propagate: Callable[[Any, Sequence[Any]], Any], shapes: Sequence[Shape]) -> Circuit:
    """Record the operations that `propagate(x, matrices)` performs.

    Args:
        propagate: A forward pass, written with `Signal` operations.
        shapes: The shape of each matrix.

    Returns:
        The circuit.

    Raises:
        PnnjaxError: If the forward pass does anything else with a signal or a matrix.
    """
    tape: list[Operation] = []
    try:
        propagate(
            _RecordingSignal(tape, 0, True),
            [_MatrixStandIn(j, shape) for j, shape in enumerate(shapes)],
        )
    except (PnnjaxError, MemoryError):
        raise
    except Exception as error:
        raise PnnjaxError(
            "its `hidden` does arithmetic on a matrix, or uses a signal outside linear, power "
            f"and times, or convolve and pool ({one_line(error)}); pass each matrix as it is"
        ) from error
    return Circuit(tuple(tape), len(shapes))


@dataclass(frozen=True, eq=False)
class _MatrixStandIn:
    """A placeholder for a matrix. It has a shape and no values, so arithmetic on it fails."""

    index: int
    shape: Shape


@dataclass(frozen=True, eq=False)
class _RecordingSignal(BaseSignal):
    """A signal that computes nothing, and appends each operation on it to a shared list."""

    _tape: list[Operation]
    _number: int
    _is_input: bool = False
    """Whether no matrix has been applied yet."""

    def linear(self, w: object) -> "_RecordingSignal":
        return self._append(Operation("linear", (self._number,), _matrix_index(w)))

    def apply_operator(self, operator: Operator, w: object) -> "_RecordingSignal":
        if type(operator) is Pooling:
            pooling = Operation("pool", (self._number,), operator=operator)
            return self._append(pooling, self._is_input)
        if type(operator) is not Convolution:
            raise TypeError("an unknown operator")
        return self._append(
            Operation("convolve", (self._number,), _matrix_index(w), operator=operator)
        )

    def power(self, k: int, activation: str = "power") -> "_RecordingSignal":
        if not isinstance(k, Integral) or int(k) < 1:
            raise PnnjaxError(f"its `hidden` takes the power {k}; use a whole number of 1 or more")
        known_activation(activation)
        self._require_matrix_applied()
        return self._append(Operation("power", (self._number,), None, int(k), activation))

    def times(self, other: "_RecordingSignal") -> "_RecordingSignal":
        self._require_matrix_applied()
        other._require_matrix_applied()
        return self._append(Operation("times", (self._number, other._number)))

    def plus(self, other: "_RecordingSignal") -> "_RecordingSignal":
        return self._append(Operation("add", (self._number, other._number)))

    def scale(self, factor: float) -> "_RecordingSignal":
        return self._append(Operation("scale", (self._number,), None, factor))

    def _require_matrix_applied(self) -> None:
        if self._is_input:
            raise PnnjaxError("its `hidden` multiplies the bare input; apply `linear` to it first")

    def _append(self, operation: Operation, is_input: bool = False) -> "_RecordingSignal":
        """Record an operation, and return the signal that it produces."""
        self._tape.append(operation)
        return _RecordingSignal(self._tape, len(self._tape), is_input)


def _matrix_index(w: object) -> int:
    """Return which of the network's matrices `w` is, and refuse any other array."""
    if not isinstance(w, _MatrixStandIn):
        raise PnnjaxError(
            "its `hidden` applies an array that is not one of the matrices it is given, so no "
            "radius limits it; pass only those to `linear`"
        )
    return w.index
