"""The protocol that every architecture shares, and all that follows from it."""

import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from fractions import Fraction
from numbers import Integral
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from pnnjax.bounds import Result, Sample, tensor_ball_bound
from pnnjax.bounds.checks import known_activation
from pnnjax.errors import PnnjaxError, warn
from pnnjax.models.circuit import Circuit, S, Shape, record
from pnnjax.models.signals import Array, Gram, Homogeneity, LogScale, Plain
from pnnjax.models.sizes import Units
from pnnjax.norms import conjugate, mixed_norm

# Wide enough that rounding to float32 leaves a matrix inside its ball.
_JUST_INSIDE = 1 - 1e-6
# Set while a subclass's own `__call__` runs, which may itself use `log_output`.
_INSIDE_CALL = ContextVar("inside_call", default=False)
# Rows are evaluated in blocks whose widest signal has about this many entries.
_BLOCK_ENTRIES = 2**20
MOST_GRAM_UNITS = 4096
"""For a convolutional network. The Gram matrix of this many units takes 128 MiB."""
# Later built-ins only warn, as a program may have used their names before they did.
_RESERVED_NAMES = ("cascade", "ccp", "ncp")
_ARCHITECTURES: dict[str, type["PolynomialNetwork"]] = {}


class PolynomialNetwork(nnx.Module):
    """A homogeneous polynomial f(x) = W h(x), with no biases.

    An architecture sets `name` and defines `hidden`, `shapes` and `initial_matrices`. The
    output, degree, tensor norm and bounds follow from those, and the name becomes a value of
    the `model` setting. One that goes beyond `Signal`'s operations on the matrices as they are
    still trains, and gets no bound.

    Args:
        matrices: the weights, each (out, in), with the output matrix last.
        degrees: one power for all hidden layers or one for each, where there are activations.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (relu(t)^k).
    """

    name: ClassVar[str]
    has_activations: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)  # type: ignore[arg-type]
        if "name" not in vars(cls):
            return
        if cls.name in _ARCHITECTURES and _ARCHITECTURES[cls.name].is_built_in():
            clash = f"{cls.__name__} takes the name {cls.name!r}, which is a built-in model's"
            if cls.name in _RESERVED_NAMES:
                raise PnnjaxError(f"{clash}; give it a name of its own")
            warn([f"{clash}, and replaces it; give it a name of its own."])
        _ARCHITECTURES[cls.name] = cls

    @classmethod
    def own_name(cls) -> str:
        # An inherited name would pass a subclass off as its parent.
        return str(vars(cls).get("name", cls.__name__))

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("pnnjax.models.")

    def __init__(
        self,
        matrices: Sequence[Array],
        degrees: int | Sequence[int] | None = None,
        activation: str = "power",
    ) -> None:
        self.weights = self._as_params(matrices)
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
    def random(
        cls,
        sizes: Sequence[int],
        degrees: int | Sequence[int] | None = None,
        *,
        p: float = 2.0,
        radii: Sequence[float] | None = None,
        activation: str = "power",
        anchors: Array = None,
        rngs: nnx.Rngs,
    ) -> Self:
        """A random network with each matrix just inside the surface of its (q,p) ball.

        Args:
            sizes: the number of inputs, the hidden widths, and the number of outputs.
            degrees: as for the constructor; 2 by default.
            p: the exponent of the balls.
            radii: one for each matrix; by default `default_radii`.
            activation: as for the constructor.
            anchors: input rows to start from, see `initial_matrices`.
            rngs: the source of randomness.
        """
        if len(sizes) < 2 or min(sizes) < 1:
            raise PnnjaxError(f"sizes {tuple(sizes)} are not allowed; give two or more, all >= 1")
        shapes = cls.shapes(sizes)
        checked = cls.checked_degrees(degrees, activation, len(shapes))
        radii = cls.radii_at(p, len(shapes), checked) if radii is None else radii
        radii = cls.checked_radii(radii, len(shapes), checked)
        rng = np.random.default_rng(np.asarray(jax.random.key_data(rngs.params())))
        matrices = [
            jnp.asarray((w * (_JUST_INSIDE * r / mixed_norm(w, conjugate(p), p))).astype("f4"))
            for w, r in zip(cls.initial_matrices(shapes, rng, anchors), radii, strict=True)
        ]
        return cls(matrices, checked, activation)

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
        """The constrained matrices, each (out, in)."""
        return tuple(w.get_value() for w in self.weights)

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
        if self.is_built_in():
            return type(self)(matrices, self.degrees, self.activation)
        # A subclass's constructor may have options, which calling it again would reset.
        twin = nnx.clone(self)
        twin.weights = self._as_params(matrices)
        return twin

    @classmethod
    def _as_params(cls, matrices: Sequence[Array]) -> Any:
        arrays = [w if isinstance(w, jax.Array) else np.asarray(w) for w in matrices]
        cls._check_shapes([w.shape for w in arrays])
        return nnx.List([nnx.Param(w) for w in arrays])

    def extras(self) -> dict[str, Array]:
        # Every nnx.Param besides the matrices, by its path. They train without a constraint.
        return {name: param.get_value() for name, param in self._extra_params().items()}

    def with_extras(self, values: Mapping[str, Array]) -> Self:
        # In place, so only for a network that has just been built.
        for name, param in self._extra_params().items():
            param.set_value(values[name])
        return self

    def _extra_params(self) -> dict[str, Any]:
        if self.is_built_in():
            return {}
        return {
            ".".join(map(str, path)): node
            for path, node in nnx.iter_graph(self)
            if isinstance(node, nnx.Param) and not any(node is w for w in self.weights)
        }

    def propagate(self, x: S, matrices: Sequence[Array] | None = None) -> S:
        """Pass any signal through the whole network, optionally with other matrices."""
        *inner, last = self.matrices if matrices is None else matrices
        return self.hidden(inner, x).linear(last)

    def __call__(self, x: Array) -> Array:
        """The plain output, shaped (..., outputs). In a deep network it underflows."""
        return self.propagate(Plain(x)).values

    def log_output(self, x: Array) -> tuple[Array, Array]:
        """The output as (direction, log_length): f(x) = direction * exp(log_length)."""
        if type(self).__call__ is PolynomialNetwork.__call__ or _INSIDE_CALL.get():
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
        matrices, extras = jax.tree.map(np.float64, (self.matrices, self.extras()))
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
        return [
            name for name in names if getattr(cls, name) is not getattr(PolynomialNetwork, name)
        ]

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


def registered() -> Mapping[str, type[PolynomialNetwork]]:
    """The architectures that have been defined so far, by name."""
    return _ARCHITECTURES
