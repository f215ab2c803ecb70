"""`PolynomialNetwork`, the Flax module that every model subclasses.

A subclass describes its hidden layers once, in terms of `Signal` operations. This class derives the
rest from that description: the forward pass, the degree, the tensor norm, and the `Circuit` from
which bounds are computed.
"""

import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from numbers import Integral
from typing import Any, ClassVar, Self

import jax
import numpy as np
from flax import nnx
from numpy.typing import ArrayLike

from pnnjax.bounds import Result, Sample, tensor_ball_bound
from pnnjax.bounds.checks import known_activation
from pnnjax.errors import PnnjaxError
from pnnjax.models.architecture import Architecture
from pnnjax.models.circuit import Circuit, S, Shape, record
from pnnjax.models.network import FrozenNetwork, Outputs, require_gram_budget
from pnnjax.models.signals import Gram, Homogeneity, LogScale, Plain
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.utils.arrays import Array, HostArray, Matrix, Rows, Scalar

MODELS: dict[str, type["PolynomialNetwork"]] = {}
"""The model classes by name. Defining a subclass that sets `name` adds it.

Import this from `registry`, which makes sure that the built-in models have been defined.
"""

_RESERVED_NAMES = ("cascade", "ccp", "ncp", "mlp", "conv", "conv-ccp")
# Set while a subclass's own `__call__` runs, which may itself use `log_output`.
_INSIDE_CALL = ContextVar("inside_call", default=False)
# Wide enough that rounding to float32 leaves a matrix inside its ball.
_JUST_INSIDE = 1 - 1e-6


class PolynomialNetwork(nnx.Module):
    """The base class of all models: f(x) = W h(x), where a subclass defines h.

    A subclass defines `hidden`, `shapes` and `initial_matrices`. The output, degree, tensor norm
    and bounds follow from those. If it also sets `name`, that becomes a value of the `model`
    setting.

    Bounds from norms need a `hidden` that uses only `linear`, `power` and `times` (or `convolve`
    and `pool`), and passes the matrices to them unchanged. Any other model still trains.

    Args:
        matrices: The weights, each (out, in), with the output matrix last.
        degrees: For a model with activations, one power for all hidden layers or one for each.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).
    """

    name: ClassVar[str]
    has_activations: ClassVar[bool] = False
    is_convolutional: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Register a subclass in `MODELS`, if it has a name of its own."""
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
        """Return each matrix's (out, in) shape, for layer sizes (inputs, hidden…, outputs)."""
        raise NotImplementedError

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None = None
    ) -> list[HostArray]:
        """Draw starting weights, at any scale.

        With `anchors` (input rows), hidden unit j should start near (anchor_j · x)^D, which
        keeps the margins, relative to the tensor norm, from starting near zero.
        """
        raise NotImplementedError

    # What an architecture may override.

    @classmethod
    def sizes_of(cls, shapes: Sequence[Shape]) -> list[int]:
        """Recover the layer sizes from the matrices' shapes: the inverse of `shapes`.

        Override it if a layer has more than one matrix.
        """
        return [shapes[0][1], *(rows for rows, _ in shapes)]

    @classmethod
    def default_radii(cls, count: int, degrees: Sequence[int]) -> tuple[float, ...]:
        """Return radii for `count` matrices that keep outputs within 1/2 on inputs of norm 1."""
        return (*[1.0] * (count - 1), 0.5)

    def radii_for(self, p: float) -> tuple[float, ...]:
        """Return the radii of this model's (q,p) balls. Override it if they depend on p."""
        return get_architecture(self).default_radii(len(self.weights), self.degrees)

    def class_bounds(self, sample: Sample) -> dict[str, Result]:
        """Bound the Rademacher complexity of all networks like this one within `radii_for`.

        Args:
            sample: A summary of the inputs, which also sets p.

        Returns:
            Bounds for a single output, by name. The base class gives "tensor".
        """
        circuit = self.circuit("the tensor bound")
        self.require_polynomial("the tensor bound")
        log_reach = circuit.log_reach(self.radii_for(sample.p), sample.p)
        return {"tensor": tensor_ball_bound(sample, circuit.degree, log_reach)}

    # Building a model.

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
            sizes: The number of inputs, the hidden widths, and the number of outputs.
            degrees: As for the constructor. The default is 2.
            p: The exponent of the balls.
            radii: One radius for each matrix. The default is `radii_for(p)`.
            activation: As for the constructor.
            anchors: Input rows to start from; see `initial_matrices`.
            rngs: The source of randomness.

        Returns:
            The network.
        """
        if len(sizes) < 2 or min(sizes) < 1:
            raise PnnjaxError(f"sizes {tuple(sizes)} are not allowed; give two or more, all >= 1")
        build, shapes = Architecture.current(cls), cls.shapes(sizes)
        blank = build([np.broadcast_to(1.0, shape) for shape in shapes], degrees, activation)
        radii = blank.radii_for(p) if radii is None else radii
        radii = cls.checked_radii(radii, len(shapes), blank.degrees)

        def draw(seed: Array, rows: Rows | None = anchors) -> list[HostArray]:
            """Draw starting weights in NumPy, and scale each to just inside its radius."""
            rows = np.asarray(rows) if isinstance(rows, jax.Array) else rows
            drawn = build.initial_matrices(shapes, np.random.default_rng(np.asarray(seed)), rows)
            return [
                (w * (_JUST_INSIDE * radius / mixed_norm(w, conjugate(p), p))).astype(np.float32)
                for w, radius in zip(drawn, radii, strict=True)
            ]

        seed = jax.random.key_data(rngs.params())
        operands = [seed, anchors] if isinstance(anchors, jax.Array) else [seed]
        # Only traced values go through a callback, so that a plain call compiles nothing.
        if any(isinstance(operand, jax.core.Tracer) for operand in operands):
            results = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
            matrices = jax.pure_callback(draw, results, *operands, vmap_method="sequential")
        else:
            matrices = jax.device_put(draw(*operands))
        return build(matrices, blank.degrees, activation)

    def with_matrices(self, matrices: Sequence[ArrayLike]) -> Self:
        """Return a copy of the model with other weights."""
        twin = nnx.clone(self)
        twin.weights = self._as_params(matrices)
        return twin

    @classmethod
    def checked_degrees(
        cls, degrees: int | Sequence[int] | None, activation: str, count: int
    ) -> tuple[int, ...]:
        """Validate `degrees`, and return one for each activation between `count` matrices."""
        known_activation(activation)
        given = np.ravel(2 if degrees is None else degrees).tolist()
        if not cls.has_activations:
            if activation != "power" or (degrees is not None and given):
                raise PnnjaxError(
                    f"degree and activation do not apply to the {model_name(cls)} model, whose "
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
        """Validate the radii of `count` matrices. None stands for `default_radii`."""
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
        """Compute f(x), of shape (..., outputs). If it may underflow, use `log_output`."""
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
        """Compute log ‖T‖_F, where f(x) = T x^{⊗D}, by passing Gram matrices through the layers.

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
        """Internal: count the entries of one input row."""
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
        """Refuse `purpose`, such as "a tensor norm", unless the network is a polynomial."""
        self._homogeneity().power(1, self.activation).require_polynomial(purpose)

    def circuit(self, purpose: str = "a bound", *, sums: bool = False) -> Circuit:
        """Internal: record the network as a `Circuit`, and check that the record is complete.

        Every bound from norms is computed from the circuit, so it must be the whole network. There
        may be no parameter besides the matrices, and no forward pass that goes around `hidden`.

        Args:
            purpose: What the circuit is needed for, to begin the error message.
            sums: Also accept a network that adds signals. Only a caller that rescales no matrix,
                and bounds nothing from norms, may set this.

        Raises:
            PnnjaxError: If the network has no such circuit.
        """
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
        """Internal: return the `circuit` with the matrices in float64, for use without JAX."""
        return FrozenNetwork.of(self.circuit(purpose, sums=sums), self.matrices)

    @property
    def is_homogeneous(self) -> bool:
        """Internal: whether scaling a matrix is known to change only the output's scale."""
        try:
            self.circuit()
        except PnnjaxError:
            return False
        return True

    @property
    def has_sums(self) -> bool:
        """Internal: whether the network adds signals, or multiplies one by a number."""
        return self._homogeneity().has_sums

    @property
    def needs_constant(self) -> bool:
        """Internal: whether it adds signals of different degrees, using the constant input."""
        return self._homogeneity().needs_constant

    def in_float64(self) -> Self:
        """Internal: return a copy whose parameters are float64 NumPy arrays."""
        twin = nnx.clone(self)
        for param in (*twin.weights, *extra_params(twin).values()):
            param.set_value(np.asarray(param.get_value(), np.float64))
        return twin

    def _homogeneity(self) -> Homogeneity:
        """Count the network's degree, and note its sums and activations."""
        try:
            return self.propagate(Homogeneity(1, ()))
        except (AttributeError, TypeError):
            # The model reads a signal's values, so its degree is unknown. The default settings
            # still need one, and the product of its powers is the best guess.
            return Homogeneity(math.prod(self.degrees), (), frozenset({"its own"}))

    def _as_params(self, matrices: Sequence[ArrayLike]) -> "nnx.List[nnx.Param[Any]]":
        """Check that the matrices' shapes fit the architecture, and wrap them for Flax."""
        arrays = [w if isinstance(w, jax.Array) else np.asarray(w) for w in matrices]
        shapes = [w.shape for w in arrays]
        if not shapes or any(len(shape) != 2 or 0 in shape for shape in shapes):
            raise PnnjaxError(f"weights of shapes {shapes} are not matrices; give 2-D arrays")
        architecture = get_architecture(self)
        expected = architecture.shapes(architecture.sizes_of(shapes))
        if shapes != expected:
            raise PnnjaxError(
                f"shapes {shapes} do not chain into a {model_name(type(self))} network, which "
                f"needs {expected}; give each matrix as (out, in)"
            )
        return nnx.List([nnx.Param(w) for w in arrays])


def model_name(kind: type[PolynomialNetwork]) -> str:
    """Return the `name` that a class itself sets, or else its Python name.

    An inherited `name` is ignored, as it would pass a subclass off as its parent.
    """
    return str(vars(kind).get("name", kind.__name__))


def get_architecture(model: PolynomialNetwork) -> Architecture:
    """Return a model's class together with its image layout, if it has one."""
    return Architecture(type(model), vars(model).get("layout") if model.is_convolutional else None)


def extra_params(model: PolynomialNetwork) -> dict[str, "nnx.Param[Any]"]:
    """Find every parameter besides the matrices, by its path. These train without a constraint."""
    return {
        ".".join(map(str, path)): node
        for path, node in nnx.iter_graph(model)
        if isinstance(node, nnx.Param) and not any(node is w for w in model.weights)
    }


def get_extras(model: PolynomialNetwork) -> dict[str, Array]:
    """Return the values of the parameters other than the matrices, by path."""
    return {name: param.get_value() for name, param in extra_params(model).items()}


def set_extras(model: PolynomialNetwork, values: Mapping[str, Array]) -> None:
    """Overwrite the parameters other than the matrices, in place."""
    for name, param in extra_params(model).items():
        param.set_value(values[name])


def replaced_methods(model: PolynomialNetwork) -> list[str]:
    """List the methods of the forward pass that a subclass has redefined."""
    names = ("__call__", "log_output", "propagate")
    return [n for n in names if getattr(type(model), n) is not getattr(PolynomialNetwork, n)]


def _require_same_outputs(model: PolynomialNetwork, circuit: Circuit) -> None:
    """Check on random inputs that the circuit computes what the model does.

    A `hidden` that treats the recording stand-ins differently from real arrays would otherwise get
    bounds for a network that it does not compute.
    """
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
