"""The networks as Flax modules, which JAX can train and users can subclass."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from flax import nnx

from pnnjax.errors import PnnjaxError, warn
from pnnjax.models.cascade import PlainCascade
from pnnjax.models.convolutional import PlainConv, PlainConvCCP, PlainImageNetwork
from pnnjax.models.mlp import PlainMLP
from pnnjax.models.network import ARCHITECTURES, Network
from pnnjax.models.product import PlainCCP, PlainNCP
from pnnjax.models.signals import Array
from pnnjax.norms import conjugate, mixed_norm

# Wide enough that rounding to float32 leaves a matrix inside its ball.
_JUST_INSIDE = 1 - 1e-6
# Later built-ins only warn, as a program may have used their names before they did.
_RESERVED_NAMES = ("cascade", "ccp", "ncp")


class PolynomialNetwork(Network, nnx.Module):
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

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)  # type: ignore[arg-type]
        if "name" not in vars(cls):
            return
        if cls.name in ARCHITECTURES and ARCHITECTURES[cls.name].is_built_in():
            clash = f"{cls.__name__} takes the name {cls.name!r}, which is a built-in model's"
            if cls.name in _RESERVED_NAMES:
                raise PnnjaxError(f"{clash}; give it a name of its own")
            warn([f"{clash}, and replaces it; give it a name of its own."])
        ARCHITECTURES[cls.name] = cls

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
            jax.device_put((w * (_JUST_INSIDE * r / mixed_norm(w, conjugate(p), p))).astype("f4"))
            for w, r in zip(cls.initial_matrices(shapes, rng, anchors), radii, strict=True)
        ]
        return cls(matrices, checked, activation)

    @property
    def matrices(self) -> tuple[Array, ...]:
        """The constrained matrices, each (out, in)."""
        return tuple(w.get_value() for w in self.weights)

    def with_matrices(self, matrices: Sequence[Array]) -> Self:
        if self.is_built_in():
            return super().with_matrices(matrices)
        # A subclass's constructor may have options, which calling it again would reset.
        twin = nnx.clone(self)
        twin.weights = self._as_weights(matrices)
        return twin

    @classmethod
    def _as_weights(cls, matrices: Sequence[Array]) -> Any:
        return nnx.List([nnx.Param(w) for w in super()._as_weights(matrices)])

    def extras(self) -> dict[str, Array]:
        return {name: param.get_value() for name, param in self._extra_params().items()}

    def with_extras(self, values: Mapping[str, Array]) -> Self:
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


class Cascade(PlainCascade, PolynomialNetwork):
    """f(x) = W_d σ(W_{d-1} … σ(W_1 x)) with σ(t) = t^k (Pan and Zhang, section 2).

    >>> network = Cascade([[[1.0, 2.0], [0.0, -1.0]], [[1.0, -1.0]]], degrees=2)
    >>> network(np.array([1.0, 1.0]))
    array([8.])
    >>> network.degree
    2
    """

    name = PlainCascade.name

    def subnetwork(self, b: int, r: int) -> "Cascade":
        """Layers b to r, counted from 1 and inclusive: x ↦ W_r σ(… σ(W_b x))."""
        if not 1 <= b <= r <= self.depth:
            raise PnnjaxError(f"layers {b} to {r} do not exist; use 1 <= b <= r <= {self.depth}")
        self.require_the_papers("a subnetwork")
        return Cascade(self.matrices[b - 1 : r], self.degrees[b - 1 : r - 1], self.activation)


class CCP(PlainCCP, PolynomialNetwork):
    """h_1 = U_1 x, h_n = (U_n x) ∘ h_{n-1}, f = C h_N. The matrices are U_1 … U_N, C.

    >>> CCP([[[1.0, 2.0]], [[3.0, 0.0]], [[0.5]]])(np.array([1.0, 1.0]))
    array([4.5])
    """

    name = PlainCCP.name


class NCP(PlainNCP, PolynomialNetwork):
    """h_1 = A_1 x, h_n = (A_n x) ∘ (S_n h_{n-1}), f = C h_N.

    The matrices are A_1, then A_n and S_n for each later layer, then C.
    """

    name = PlainNCP.name


class MLP(PlainMLP, PolynomialNetwork):
    """f(x) = W_d relu(… relu(W_1 x)). It is no polynomial, so it has no tensor or certificate.

    >>> MLP([[[1.0, 2.0], [0.0, -1.0]], [[1.0, -1.0]]])(np.array([1.0, 1.0]))
    array([3.])
    """

    name = PlainMLP.name


class ImageNetwork(PlainImageNetwork, PolynomialNetwork):
    """A network that is told its `layout`, and whose inputs keep the shape of the images.

    Its hidden sizes are the setting `channels` and then the widths. The three defaults below
    stand in for settings that are left out.
    """


class Conv(PlainConv, ImageNetwork):
    """Convolve, raise to a power and pool, once for each entry of `pools`; then dense layers.

    >>> network = Conv.on((2, 2), kernel=1, pools=[2])([[[3.0]], [[1.0]]])
    >>> network(np.array([1.0, 1.0, 1.0, 3.0]))
    array([27.])
    """

    name = PlainConv.name


class ConvCCP(PlainConvCCP, ImageNetwork):
    """h_n = (F_n * x) ∘ h_{n-1}, pooled once, and f = C h_N (Zhu et al. 2022).

    The matrices are the filters F_1 … F_N, and then C.
    """

    name = PlainConvCCP.name
