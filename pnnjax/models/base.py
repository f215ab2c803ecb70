"""The Flax module that every model subclasses, built in or not."""

import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import jax
import numpy as np
from flax import nnx
from numpy.typing import ArrayLike

from pnnjax.bounds import Result, Sample, tensor_ball_bound
from pnnjax.bounds.checks import known_activation
from pnnjax.errors import PnnjaxError
from pnnjax.models.architecture import Architecture
from pnnjax.models.circuit import Circuit, S, Shape, record
from pnnjax.models.frozen import FrozenNetwork
from pnnjax.models.network import Outputs, require_gram_budget
from pnnjax.models.signals import Gram, Homogeneity, LogScale, Plain
from pnnjax.models.starts import random_matrices
from pnnjax.utils.arrays import Array, HostArray, Matrix, Rows, Scalar

MODELS: dict[str, type["PolynomialNetwork"]] = {}
"""The classes that have been defined so far, by name."""

_RESERVED_NAMES = ("cascade", "ccp", "ncp", "mlp", "conv", "conv-ccp")
# Set while a subclass's own `__call__` runs, which may itself use `log_output`.
_INSIDE_CALL = ContextVar("inside_call", default=False)


class PolynomialNetwork(nnx.Module):
    """A homogeneous polynomial f(x) = W h(x), with no biases.

    An architecture sets `name` and defines `hidden`, `shapes` and `initial_matrices`. The
    output, degree, tensor norm and bounds follow from those, and the name becomes a value of
    the `model` setting. One that goes beyond `linear`, `power` and `times` on the matrices as they
    are still trains, and gets no bound from norms.

    Args:
        matrices: the weights, each (out, in), with the output matrix last.
        degrees: one power for all hidden layers or one for each, where there are activations.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (relu(t)^k).
    """

    name: ClassVar[str]
    has_activations: ClassVar[bool] = False
    is_convolutional: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            return
        if cls.name in _RESERVED_NAMES and cls.name in MODELS:
            raise PnnjaxError(
                f"{cls.__name__} takes the name {cls.name!r}, which is a built-in model's; give it "
                "a name of its own"
            )
        MODELS[cls.name] = cls

    def __init__(
        self,
        matrices: Sequence[ArrayLike],
        degrees: int | Sequence[int] | None = None,
        activation: str = "power",
    ) -> None:
        self.weights = self._as_params(matrices)
        self.degrees = self.checked_degrees(degrees, activation, len(self.weights))
        self.activation = activation

    # What an architecture defines.

    def hidden(self, matrices: Sequence[Matrix], x: S) -> S:
        """Compute h(x) from every matrix but the last, with `Signal` operations alone."""
        raise NotImplementedError

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        """Give the matrices' shapes for sizes (inputs, hidden widths..., outputs)."""
        raise NotImplementedError

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None = None
    ) -> list[HostArray]:
        """Draw starting weights, at any scale.

        With `anchors` (input rows), hidden unit j should start near (anchor_j · x)^D, which
        keeps the output large against the tensor norm.
        """
        raise NotImplementedError

    # What it may redefine.

    @classmethod
    def sizes_of(cls, shapes: Sequence[Shape]) -> list[int]:
        """Invert `shapes`; this default suits one matrix to a layer."""
        return [shapes[0][1], *(rows for rows, _ in shapes)]

    @classmethod
    def default_radii(cls, count: int, degrees: Sequence[int]) -> tuple[float, ...]:
        """Give radii for `count` matrices that hold outputs within 1/2 on inputs of norm 1."""
        return (*[1.0] * (count - 1), 0.5)

    def radii_for(self, p: float) -> tuple[float, ...]:
        """Give the radii of this model's (q,p) balls: `default_radii`, unless they depend on p."""
        return architecture_of(self).default_radii(len(self.weights), self.degrees)

    def class_bounds(self, sample: Sample) -> dict[str, Result]:
        """Bound the Rademacher complexity of one output of the class with the default radii."""
        circuit = self.circuit("the tensor bound")
        self.require_polynomial("the tensor bound")
        log_reach = circuit.log_reach(self.radii_for(sample.p), sample.p)
        return {"tensor": tensor_ball_bound(sample, circuit.degree, log_reach)}

    # Building.

    @classmethod
    def random(
        cls,
        sizes: Sequence[int],
        degrees: int | Sequence[int] | None = None,
        *,
        p: float = 2.0,
        radii: Sequence[float] | None = None,
        activation: str = "power",
        anchors: Rows | None = None,
        rngs: nnx.Rngs,
    ) -> Self:
        """Build a random network, with each matrix just inside the surface of its (q,p) ball.

        It works under `vmap`, `jit` and `eval_shape`, and a key gives the same weights anywhere.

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
        build, shapes = Architecture.current(cls), cls.shapes(sizes)
        blank = build([np.broadcast_to(1.0, shape) for shape in shapes], degrees, activation)
        radii = blank.radii_for(p) if radii is None else radii
        radii = cls.checked_radii(radii, len(shapes), blank.degrees)
        matrices = random_matrices(build.initial_matrices, shapes, radii, p, rngs.params(), anchors)
        return cast(Self, build(matrices, blank.degrees, activation))

    def with_matrices(self, matrices: Sequence[ArrayLike]) -> Self:
        """Return the same architecture with other weights."""
        twin = nnx.clone(self)
        twin.weights = self._as_params(matrices)
        return twin

    @classmethod
    def checked_degrees(
        cls, degrees: int | Sequence[int] | None, activation: str, count: int
    ) -> tuple[int, ...]:
        """Return one degree for each activation of a network of `count` matrices."""
        known_activation(activation)
        given = np.ravel(2 if degrees is None else degrees).tolist()
        if not cls.has_activations:
            if activation != "power" or (degrees is not None and given):
                raise PnnjaxError(
                    f"degree and activation do not apply to the {name_of(cls)} model, whose "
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
        """Return the given radii once checked, or the default ones."""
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

    # The forward pass.

    def propagate(self, x: S, matrices: Sequence[Matrix] | None = None) -> S:
        """Pass any signal through the whole network, optionally with other matrices."""
        *inner, last = self.matrices if matrices is None else matrices
        return self.hidden(inner, x).linear(last)

    def __call__(self, x: Rows) -> Array:
        """Compute the plain output, shaped (..., outputs). In a deep network it underflows."""
        return self.propagate(Plain(x)).values

    def log_output(self, x: Rows) -> Outputs:
        """Compute the output as (direction, log_length): f(x) = direction * exp(log_length)."""
        if type(self).__call__ is PolynomialNetwork.__call__ or _INSIDE_CALL.get():
            return self.propagate(LogScale(x)).polar()
        token = _INSIDE_CALL.set(True)
        try:
            return LogScale(self(x)).polar()
        finally:
            _INSIDE_CALL.reset(token)

    def log_tensor_norm(self) -> Scalar:
        """Compute log ‖T‖_F, where f(x) = T x^{⊗D}, by the Gram recursion.

        It is differentiable, but makes no allowance for rounding; `analysis.certify` does.
        """
        self.require_polynomial("a tensor norm")
        require_gram_budget(self, "a tensor norm")
        return self.propagate(Gram(inputs=self.count_inputs())).log_norm()

    # What follows from the definition.

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        """The constrained matrices, each (out, in)."""
        return tuple(w.get_value() for w in self.weights)

    def count_inputs(self) -> int:
        return int(self.matrices[0].shape[1])

    @property
    def degree(self) -> int:
        """The degree D of the polynomial."""
        return self._homogeneity().degree

    @property
    def exponents(self) -> tuple[int, ...]:
        """The powers D_j: scaling matrix j by c scales the output by c^D_j."""
        circuit = record(self.propagate, [w.shape for w in self.matrices])
        circuit.require_homogeneous()
        return circuit.homogeneity.exponents

    def require_polynomial(self, purpose: str) -> None:
        """Refuse unless the network is a polynomial."""
        self._homogeneity().power(1, self.activation).require_polynomial(purpose)

    def circuit(self, purpose: str = "a bound", *, sums: bool = False) -> Circuit:
        # Every bound is computed from this record, so it must be the whole of the network. Only
        # a caller that rescales no matrix, and bounds nothing, may accept `sums`.
        try:
            if extras := extra_params(self):
                raise PnnjaxError(
                    f"its parameter {', '.join(extras)} is outside the matrices that the radii "
                    "limit; fold it into them, or a bias into the constant input"
                )
            if replaced := replaced_methods(self):
                raise PnnjaxError(
                    f"it replaces `{replaced[0]}`; define the network in `hidden` alone"
                )
            circuit = record(self.propagate, [w.shape for w in self.matrices])
            _require_same_outputs(self, circuit)
            if not sums:
                circuit.require_homogeneous()
        except PnnjaxError as reason:
            raise PnnjaxError(
                f"{purpose} cannot be given for {type(self).__name__}, as {reason}"
            ) from reason
        return circuit

    def to_frozen(self, purpose: str = "a bound", *, sums: bool = False) -> FrozenNetwork:
        return FrozenNetwork.of(self.circuit(purpose, sums=sums), self.matrices)

    @property
    def is_homogeneous(self) -> bool:
        # Whether scaling a matrix is known to change nothing but the scale of the output.
        try:
            self.circuit()
        except PnnjaxError:
            return False
        return True

    @property
    def has_sums(self) -> bool:
        return self._homogeneity().has_sums

    @property
    def needs_constant(self) -> bool:
        return self._homogeneity().needs_constant

    def in_float64(self) -> Self:
        twin = nnx.clone(self)
        for param in (*twin.weights, *extra_params(twin).values()):
            param.set_value(np.asarray(param.get_value(), np.float64))
        return twin

    def _homogeneity(self) -> Homogeneity:
        try:
            return self.propagate(Homogeneity(1, ()))
        except (AttributeError, TypeError):
            # It reads a signal's values, so it need not be homogeneous. Defaults need a degree.
            return Homogeneity(math.prod(self.degrees), (), frozenset({"its own"}))

    def _as_params(self, matrices: Sequence[ArrayLike]) -> "nnx.List[nnx.Param[Any]]":
        arrays = [w if isinstance(w, jax.Array) else np.asarray(w) for w in matrices]
        shapes = [w.shape for w in arrays]
        if not shapes or any(len(shape) != 2 or 0 in shape for shape in shapes):
            raise PnnjaxError(f"weights of shapes {shapes} are not matrices; give 2-D arrays")
        architecture = architecture_of(self)
        expected = architecture.shapes(architecture.sizes_of(shapes))
        if shapes != expected:
            raise PnnjaxError(
                f"shapes {shapes} do not chain into a {name_of(type(self))} network, which needs "
                f"{expected}; give each matrix as (out, in)"
            )
        return nnx.List([nnx.Param(w) for w in arrays])


def name_of(kind: type[PolynomialNetwork]) -> str:
    """Return the class's own name, as an inherited one would pass it off as its parent."""
    return str(vars(kind).get("name", kind.__name__))


def architecture_of(model: PolynomialNetwork) -> Architecture:
    return Architecture(type(model), vars(model).get("layout") if model.is_convolutional else None)


def extra_params(model: PolynomialNetwork) -> dict[str, "nnx.Param[Any]"]:
    """Find every parameter besides the matrices, by its path. These train without a constraint."""
    return {
        ".".join(map(str, path)): node
        for path, node in nnx.iter_graph(model)
        if isinstance(node, nnx.Param) and not any(node is w for w in model.weights)
    }


def extras_of(model: PolynomialNetwork) -> dict[str, Array]:
    return {name: param.get_value() for name, param in extra_params(model).items()}


def set_extras(model: PolynomialNetwork, values: Mapping[str, Array]) -> None:
    for name, param in extra_params(model).items():
        param.set_value(values[name])


def replaced_methods(model: PolynomialNetwork) -> list[str]:
    """List the methods of the forward pass that a subclass has redefined."""
    names = ("__call__", "log_output", "propagate")
    return [n for n in names if getattr(type(model), n) is not getattr(PolynomialNetwork, n)]


def _require_same_outputs(model: PolynomialNetwork, circuit: Circuit) -> None:
    """Try both on arrays, as code that treats the stand-ins differently would escape the record."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, model.count_inputs()))
    matrices = [
        rng.normal(size=w.shape) if isinstance(w, jax.core.Tracer) else np.asarray(w, np.float64)
        for w in model.matrices
    ]
    with np.errstate(all="ignore"):
        recorded = circuit.run(LogScale(x), matrices).polar()
        actual = model.propagate(LogScale(x), matrices).polar()
    pairs = zip(recorded, actual, strict=True)
    if not all(np.allclose(a, b, rtol=1e-9, atol=1e-9, equal_nan=True) for a, b in pairs):
        raise PnnjaxError(
            "its output is not that of its `Signal` operations on its matrices; make "
            "`hidden` treat all arguments alike, and leave the matrices as they are"
        )
