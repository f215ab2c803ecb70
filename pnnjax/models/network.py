"""The protocol that every architecture shares, and all that follows from it. It needs no JAX."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from fractions import Fraction
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from pnnjax.bounds import Result, Sample, tensor_ball_bound
from pnnjax.bounds.checks import known_activation
from pnnjax.errors import PnnjaxError
from pnnjax.models.circuit import Circuit, S, Shape, record
from pnnjax.models.signals import Array, Gram, Homogeneity, LogScale, Plain
from pnnjax.models.sizes import Units
from pnnjax.norms import namespace

# Set while a subclass's own `__call__` runs, which may itself use `log_output`.
_INSIDE_CALL = ContextVar("inside_call", default=False)
# Rows are evaluated in blocks whose widest signal has about this many entries.
_BLOCK_ENTRIES = 2**20
MOST_GRAM_UNITS = 4096
"""For a convolutional network. The Gram matrix of this many units takes 128 MiB."""
ARCHITECTURES: dict[str, Any] = {}
"""The Flax classes that have been defined so far, by name."""

Params = dict[str, Any]
"""The matrices under "weights", an objective's "scalars", and a model's other "extras"."""


class Network:
    """A network on plain arrays. `PolynomialNetwork` is the same as a Flax module."""

    name: ClassVar[str]
    has_activations: ClassVar[bool] = False

    @classmethod
    def own_name(cls) -> str:
        # An inherited name would pass a subclass off as its parent.
        return str(vars(cls).get("name", cls.__name__))

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("pnnjax.models.")

    @classmethod
    def variant(cls, attributes: dict[str, Any], make: Callable[..., Any], argument: Any) -> Any:
        # A subclass of the same name, which `make(cls, argument)` builds again after pickling.
        recipe = {"_recipe": (make, argument), "__module__": cls.__module__}
        return type(cls.own_name(), (cls,), attributes | recipe)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle finds a class by its name, which a variant shares with its parent.
        kind: Any = type(self)
        recipes: list[Any] = []
        while "_recipe" in vars(kind):
            recipes.insert(0, kind._recipe)
            kind = kind.__base__
        return _blank, (kind, recipes), self.__getstate__()

    def __init__(
        self,
        matrices: Sequence[Array],
        degrees: int | Sequence[int] | None = None,
        activation: str = "power",
    ) -> None:
        self.weights = self._as_weights(matrices)
        self.degrees = self.checked_degrees(degrees, activation, len(self.weights))
        self.activation = activation

    def hidden(self, matrices: Sequence[Array], x: S) -> S:
        """Compute h(x) from every matrix but the last, with `Signal` operations alone."""
        raise NotImplementedError

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        """The matrices' shapes for sizes (inputs, hidden widths..., outputs)."""
        raise NotImplementedError

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: Array = None
    ) -> list[Array]:
        """Starting weights at any scale.

        With `anchors` (input rows), hidden unit j should start near (anchor_j · x)^D, which
        keeps the output large against the tensor norm.
        """
        raise NotImplementedError

    @classmethod
    def default_radii(cls, count: int, degrees: Sequence[int]) -> tuple[float, ...]:
        """Radii for `count` matrices that hold outputs within 1/2 on inputs of norm 1."""
        return (*[1.0] * (count - 1), 0.5)

    @classmethod
    def radii_at(cls, p: float, count: int, degrees: Sequence[int]) -> tuple[float, ...]:
        # The default radii. Those of filters depend on p.
        return cls.default_radii(count, degrees)

    def class_bounds(self, sample: Sample) -> dict[str, Result]:
        """Rademacher complexities of one output of the class with the default radii."""
        circuit = self.circuit("the tensor bound")
        self.require_polynomial("the tensor bound")
        degree = circuit.homogeneity.degree
        return {"tensor": tensor_ball_bound(sample, degree, self.log_reach(sample.p))}

    def log_reach(self, p: float) -> float:
        # ln of the longest output inside the default radii.
        return self.log_radii(p) + self._recorded().log_gain(p)

    def log_radii(self, p: float) -> float:
        # ln ∏ radius_j^D_j. The terms grow with the degree and cancel, so they are summed
        # exactly, and inexact logarithms are rounded up.
        radii = self.radii_at(p, len(self.weights), self.degrees)
        bits = (math.log2(r) + (math.frexp(r)[0] != 0.5) * 1e-13 for r in radii)
        exponents = self._recorded().homogeneity.exponents
        total = sum(e * Fraction(b) for e, b in zip(exponents, bits, strict=True))
        return float(total) * math.log(2)

    @classmethod
    def checked_degrees(
        cls, degrees: int | Sequence[int] | None, activation: str, count: int
    ) -> tuple[int, ...]:
        """One degree for each activation of a network of `count` matrices."""
        known_activation(activation)
        given = np.ravel(2 if degrees is None else degrees).tolist()
        if not cls.has_activations:
            if activation != "power" or (degrees is not None and given):
                raise PnnjaxError(
                    f"degree and activation do not apply to the {cls.own_name()} model, whose "
                    "degree follows from its depth; leave them out and set the depth"
                )
            return ()
        for k in given:
            if not isinstance(k, Integral) or int(k) < 2:
                raise PnnjaxError(f"degree {k} is not allowed; use a whole number of 2 or more")
        if len(given) not in (1, count - 1):
            raise PnnjaxError(
                f"{len(given)} degrees were given for depth {count}; give one, or {count - 1}"
            )
        return tuple(given * (count - 1) if len(given) == 1 else given)

    @classmethod
    def checked_radii(
        cls, radii: Sequence[float] | None, count: int, degrees: Sequence[int]
    ) -> tuple[float, ...]:
        """The given radii once checked, or the default ones."""
        radii = cls.default_radii(count, degrees) if radii is None else radii
        if len(radii) != count:
            raise PnnjaxError(
                f"radii has {len(radii)} entries but the network has {count} matrices; "
                f"give {count}, or none for the defaults"
            )
        for radius in radii:
            if not 1e-15 <= radius <= 1e15:
                raise PnnjaxError(
                    f"radius {radius:g} is not allowed; set radii between 1e-15 and 1e15"
                )
        return tuple(map(float, radii))

    @property
    def matrices(self) -> tuple[Array, ...]:
        return tuple(self.weights)

    @property
    def degree(self) -> int:
        """The degree D of the polynomial."""
        return self._homogeneity().degree

    @property
    def exponents(self) -> tuple[int, ...]:
        """The powers D_j: scaling matrix j by c scales the output by c^D_j."""
        return self._recorded().homogeneity.exponents

    def with_matrices(self, matrices: Sequence[Array]) -> Self:
        """The same architecture with other weights."""
        return type(self)(matrices, self.degrees, self.activation)

    @classmethod
    def _as_weights(cls, matrices: Sequence[Array]) -> Any:
        arrays = [np.asarray(w) if namespace(w) is np else w for w in matrices]
        cls._check_shapes([w.shape for w in arrays])
        return arrays

    def extras(self) -> dict[str, Array]:
        # Every parameter besides the matrices, by its path. They train without a constraint.
        return {}

    def with_extras(self, values: Mapping[str, Array]) -> Self:
        # In place, so only for a network that has just been built.
        return self

    def propagate(self, x: S, matrices: Sequence[Array] | None = None) -> S:
        """Pass any signal through the whole network, optionally with other matrices."""
        *inner, last = self.matrices if matrices is None else matrices
        return self.hidden(inner, x).linear(last)

    def __call__(self, x: Array) -> Array:
        """The plain output, shaped (..., outputs). In a deep network it underflows."""
        return self.propagate(Plain(x)).values

    def log_output(self, x: Array) -> tuple[Array, Array]:
        """The output as (direction, log_length): f(x) = direction * exp(log_length)."""
        if type(self).__call__ is Network.__call__ or _INSIDE_CALL.get():
            return self.propagate(LogScale(x)).polar()
        token = _INSIDE_CALL.set(True)
        try:
            return LogScale(self(x)).polar()
        finally:
            _INSIDE_CALL.reset(token)

    def log_tensor_norm(self) -> Array:
        """log ‖T‖_F, where f(x) = T x^{⊗D}, by the Gram recursion.

        It is differentiable, but makes no allowance for rounding; `analysis.certify` does.
        """
        self.require_polynomial("a tensor norm")
        self.require_gram_budget("a tensor norm")
        return self.propagate(Gram(inputs=self.count_inputs())).log_norm()

    def require_gram_budget(self, purpose: str) -> None:
        if self.is_convolutional() and (units := self.most_units()) > MOST_GRAM_UNITS:
            raise PnnjaxError(
                f"{purpose} needs the Gram matrix of a layer with {units:,} units, and the budget "
                f"is {MOST_GRAM_UNITS:,}; use fewer channels or smaller images"
            )

    def is_convolutional(self) -> bool:
        return False

    def count_inputs(self) -> int:
        return int(self.matrices[0].shape[1])

    def most_units(self) -> int:
        try:
            return self.propagate(Units(self.count_inputs())).most
        except (AttributeError, TypeError):  # It reads a signal's values.
            return max(len(w) for w in self.matrices)

    def rows_in_a_block(self, most: int) -> int:
        return max(1, min(most, _BLOCK_ENTRIES // self.most_units()))

    def require_polynomial(self, purpose: str) -> None:
        """Refuse unless the network is a polynomial."""
        if others := self._homogeneity().other_activations | {self.activation} - {"power"}:
            raise PnnjaxError(
                f"{purpose} needs the activation t^k, not {min(others)!r}; "
                "use a polynomial model with activation 'power'"
            )

    def in_float64(self) -> Self:
        matrices = [np.asarray(w, np.float64) for w in self.matrices]
        extras = {name: np.asarray(value, np.float64) for name, value in self.extras().items()}
        return self.with_matrices(matrices).with_extras(extras)

    def circuit(self, purpose: str = "a bound") -> Circuit:
        # What every bound is computed from, once it is known to be this network.
        try:
            self._require_plain_forward_pass()
            circuit = self._recorded()
            self._require_same_outputs(circuit)
        except PnnjaxError as reason:
            raise PnnjaxError(
                f"{purpose} cannot be given for {type(self).__name__}, as {reason}"
            ) from reason
        return circuit

    def _recorded(self) -> Circuit:
        return record(self.propagate, [w.shape for w in self.matrices])

    def _require_plain_forward_pass(self) -> None:
        if extras := self.extras():
            raise PnnjaxError(
                f"its parameter {', '.join(extras)} is outside the matrices that the radii "
                "limit; fold it into them, or a bias into the constant input"
            )
        if replaced := self.replaced_methods():
            raise PnnjaxError(f"it replaces `{replaced[0]}`; define the network in `hidden` alone")

    @classmethod
    def replaced_methods(cls) -> list[str]:
        names = ("__call__", "log_output", "propagate")
        return [name for name in names if getattr(cls, name) is not getattr(Network, name)]

    def _require_same_outputs(self, circuit: Circuit) -> None:
        """Code that treats the stand-ins differently from arrays would escape the record."""
        matrices = [np.asarray(w, np.float64) for w in self.matrices]
        probe = np.random.default_rng(0).normal(size=(4, self.count_inputs()))
        with np.errstate(all="ignore"):
            recorded = circuit.run(LogScale(probe), matrices).polar()
            actual = self.in_float64().log_output(probe)
        pairs = zip(recorded, actual, strict=True)
        if not all(np.allclose(a, b, rtol=1e-9, atol=1e-9, equal_nan=True) for a, b in pairs):
            raise PnnjaxError(
                "its output is not that of its `Signal` operations on its matrices; make "
                "`hidden` treat all arguments alike, and leave the matrices as they are"
            )

    def _homogeneity(self) -> Homogeneity:
        try:
            return self.propagate(Homogeneity(1, ()))
        except (AttributeError, TypeError):
            # It reads a signal's values, so it need not be homogeneous. Defaults need a degree.
            return Homogeneity(math.prod(self.degrees), (), frozenset({"its own"}))

    @classmethod
    def sizes_of(cls, shapes: Sequence[Shape]) -> list[int]:
        """The inverse of `shapes`; this default suits one matrix to a layer."""
        return [shapes[0][1], *(rows for rows, _ in shapes)]

    @classmethod
    def smallest_input(cls) -> int:
        return 1

    @classmethod
    def thin(cls, hidden: int, count: int, degrees: Sequence[int], activation: str) -> Self:
        # The least network of `count` matrices and `hidden` layers, for what its wiring decides.
        return cls(
            [np.ones(shape) for shape in cls.thin_shapes(hidden, count)], degrees, activation
        )

    @classmethod
    def thin_shapes(cls, hidden: int, count: int) -> list[Shape]:
        return [(1, 1)] * count

    @classmethod
    def _check_shapes(cls, shapes: list[Any]) -> None:
        if not shapes or any(len(shape) != 2 or 0 in shape for shape in shapes):
            raise PnnjaxError(f"weights of shapes {shapes} are not matrices; give 2-D arrays")
        expected = cls.shapes(cls.sizes_of(shapes))
        if shapes != expected:
            raise PnnjaxError(
                f"shapes {shapes} do not chain into a {cls.own_name()} network, which needs "
                f"{expected}; give each matrix as (out, in)"
            )


def _blank(kind: Any, recipes: list[Any]) -> Any:
    """An instance with no state yet, of the variant that these recipes make."""
    for make, argument in recipes:
        kind = make(kind, argument)
    return kind.__new__(kind)
