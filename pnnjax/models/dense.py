"""The dense networks: the paper's cascade, two product networks, and a ReLU baseline.

A polynomial network is a multilayer perceptron whose activation is a power, σ(t) = t^k. With d
matrices and no biases, it computes

    f(x) = W_d σ(W_{d-1} … σ(W_1 x)).

Every output is then a homogeneous polynomial in x. Its degree D is the product of the powers, so
squares give D = 2^(d-1). The rest of pnnjax rests on two consequences:

- The network is linear in the monomials of degree D: f(x) = T x^{⊗D} for a coefficient tensor T.
  The (q,p) norms of the matrices, defined in constraints/balls.py, bound the same norm of T. That
  in turn bounds the generalization gap.
- Multiplying a matrix by a positive number only rescales the output. So the matrices can be scaled
  to any norms without changing a predicted class.

`Cascade` is this network, and is the one to read first. Like every model, it says how its hidden
layers are computed, what shapes its matrices have, and how they start. It adds the paper's radii
and bounds. Its base class, `PolynomialNetwork`, holds the weights and applies the last matrix.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pnnjax.bounds import (
    Result,
    Sample,
    peeling_bound,
    printed_bound,
    rademacher_bound,
    theorem_radii,
)
from pnnjax.errors import PnnjaxError
from pnnjax.models.base import PolynomialNetwork
from pnnjax.models.circuit import Circuit, S, Shape
from pnnjax.utils.arrays import HostArray, Matrix


class Cascade(PolynomialNetwork):
    """The polynomial network of Pan and Zhang (section 2): f(x) = W_d σ(… σ(W_1 x)).

    Args:
        matrices: W_1 to W_d, each of shape (out, in).
        degrees: The power k of every hidden layer, or one power for each. The default is 2.
        activation: σ, which is "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).

    This network computes (x₁ + 2x₂)² - x₂². `Cascade.random` builds one with random weights.

    >>> network = Cascade([[[1.0, 2.0], [0.0, -1.0]], [[1.0, -1.0]]], degrees=2)
    >>> network(np.array([1.0, 1.0]))
    array([8.])
    >>> network.degree
    2
    """

    name = "cascade"
    has_activations = True

    def hidden(self, matrices: Sequence[Matrix], x: S) -> S:
        """Compute the last hidden layer, σ(W_{d-1} … σ(W_1 x)).

        `x` is a `Signal`: a wrapper around the input with the methods `linear` and `power`. Each
        kind of signal makes this same code compute something else about the network.
        """
        for w, k in zip(matrices, self.degrees, strict=True):
            x = x.linear(w).power(k, self.activation)
        return x

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        """Return each matrix's (out, in) shape, for layer sizes (inputs, hidden…, outputs)."""
        return [(rows, columns) for columns, rows in pairwise(sizes)]

    @classmethod
    def default_radii(cls, count: int, degrees: Sequence[int]) -> tuple[float, ...]:
        """Return the limits on the matrices' norms that the paper's Theorem 4.3 sets.

        They are 1/2 for the first matrix, and 2^(k-1) for a matrix that follows the power k. On an
        input of ℓp norm at most 1, every matrix's output then has ℓp norm at most 1/2.
        """
        return theorem_radii(degrees)

    def class_bounds(self, sample: Sample) -> dict[str, Result]:
        """Bound the Rademacher complexity of all cascades within the default radii.

        Returns:
            The bounds by name, from `chain_bounds`. "printed" is the formula of Theorem 4.3 as the
            paper prints it. The paper's proof does not cover every case, so the result's `kind`
            says whether the formula is proven for this network. For the activation t^k there is
            also "tensor", which follows from the norm of T. For the activations "abs" and "relu"
            there is "repaired", the theorem with its proof corrected. A subclass with its own
            `hidden` gets only "tensor".
        """
        if not _is_plain_cascade(self):
            return super().class_bounds(sample)
        return chain_bounds(self, sample, self.radii_for(sample.p))

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None = None
    ) -> list[HostArray]:
        """Draw starting weights. The caller scales each matrix to its radius.

        The entries are Gaussian, unless some input rows are given as `anchors`. Then each unit of
        the first layer starts near one of those rows, and the later hidden layers start near the
        identity, so that a unit of the last hidden layer is close to (anchor · x)^D.
        """
        matrices = [rng.normal(size=shape) for shape in shapes]
        if anchors is not None and len(shapes) > 1:
            # Each later power widens the differences between units, until the largest few drown
            # out the rest. So a deep network starts with less noise.
            blur = BLUR / 2 ** max(len(shapes) - 4, 0)
            matrices[0] = anchor_rows(anchors, shapes[0][0], rng, blur)
            matrices[1:-1] = [near_identity(shape, rng, blur) for shape in shapes[1:-1]]
        return matrices

    @property
    def depth(self) -> int:
        """The number of matrices, d."""
        return len(self.weights)

    def subnetwork(self, b: int, r: int) -> "Cascade":
        """Return layers b to r, counted from 1 and inclusive: x ↦ W_r σ(… σ(W_b x))."""
        if not 1 <= b <= r <= self.depth:
            raise PnnjaxError(f"layers {b} to {r} do not exist; use 1 <= b <= r <= {self.depth}")
        require_plain_cascade(self, "a subnetwork")
        return Cascade(self.matrices[b - 1 : r], self.degrees[b - 1 : r - 1], self.activation)


class CCP(PolynomialNetwork):
    """A product network (Π-net) that multiplies by a linear map of the input at each layer.

    It computes h_1 = U_1 x, h_n = (U_n x) ∘ h_{n-1} and f = C h_N, where ∘ is the entrywise product
    (Chrysos et al. 2020; Zhu et al. 2022). The matrices are U_1 … U_N, and then C.

    The published recurrence also has skip and bias terms. When the last input is a constant, a
    hidden unit can carry it from layer to layer, and that absorbs those terms.

    >>> CCP([[[1.0, 2.0]], [[3.0, 0.0]], [[0.5]]])(np.array([1.0, 1.0]))
    array([4.5])
    """

    name = "ccp"

    def hidden(self, matrices: Sequence[Matrix], x: S) -> S:
        h = x.linear(matrices[0])
        for u in matrices[1:]:
            h = x.linear(u).times(h)
        return h

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        _require_hidden_layer(cls.name, sizes)
        inputs, *widths, outputs = sizes
        if len(set(widths)) > 1:
            raise PnnjaxError(f"widths {widths} do not chain in the ccp model; use one width")
        return [*((width, inputs) for width in widths), (outputs, widths[0])]

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None = None
    ) -> list[HostArray]:
        return [*_draw_input_factors(shapes[:-1], rng, anchors), rng.normal(size=shapes[-1])]


class NCP(PolynomialNetwork):
    """A product network like `CCP`, which also mixes the hidden units between products.

    It computes h_1 = A_1 x, h_n = (A_n x) ∘ (S_n h_{n-1}) and f = C h_N. The matrices are A_1, then
    A_n and S_n for each later layer, and then C.
    """

    name = "ncp"

    def hidden(self, matrices: Sequence[Matrix], x: S) -> S:
        h = x.linear(matrices[0])
        for a, s in zip(matrices[1::2], matrices[2::2], strict=True):
            h = x.linear(a).times(h.linear(s))
        return h

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        _require_hidden_layer(cls.name, sizes)
        inputs, *widths, outputs = sizes
        shapes = [(widths[0], inputs)]
        for before, width in pairwise(widths):
            shapes += [(width, inputs), (width, before)]
        return [*shapes, (outputs, widths[-1])]

    @classmethod
    def sizes_of(cls, shapes: Sequence[Shape]) -> list[int]:
        return super().sizes_of([shapes[0], *shapes[1:-1:2], shapes[-1]])

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None = None
    ) -> list[HostArray]:
        first, *later = _draw_input_factors([shapes[0], *shapes[1:-1:2]], rng, anchors)
        matrices = [first]
        for a, shape in zip(later, shapes[2::2], strict=True):
            matrices += [a, near_identity(shape, rng)]
        return [*matrices, rng.normal(size=shapes[-1])]


class MLP(PolynomialNetwork):
    """A ReLU network, f(x) = W_d relu(… relu(W_1 x)), as a baseline under the same constraints.

    It is not a polynomial, so it has no coefficient tensor, nor the certificates that need one.

    >>> MLP([[[1.0, 2.0], [0.0, -1.0]], [[1.0, -1.0]]])(np.array([1.0, 1.0]))
    array([3.])
    """

    name = "mlp"

    def hidden(self, matrices: Sequence[Matrix], x: S) -> S:
        for w in matrices:
            x = x.linear(w).power(1, "relu")
        return x

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        return Cascade.shapes(sizes)

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None = None
    ) -> list[HostArray]:
        return [rng.normal(size=shape) for shape in shapes]

    @classmethod
    def checked_degrees(
        cls, degrees: int | Sequence[int] | None, activation: str, count: int
    ) -> tuple[int, ...]:
        if activation not in ("power", "relu") or (degrees is not None and np.size(degrees)):
            raise PnnjaxError(
                "degree and activation do not apply to the mlp model, which has plain ReLUs; "
                "leave them out, or use model cascade"
            )
        return ()

    def class_bounds(self, sample: Sample) -> dict[str, Result]:
        """Return the peeling bound: at p = 2, that of Golowich, Rakhlin and Shamir (2018)."""
        if (degrees := self.circuit().chain_degrees) is None:
            return super().class_bounds(sample)
        radii = self.radii_for(sample.p)
        return {"peeling": peeling_bound(sample, radii, degrees, sample.p, activation="relu")}


def _is_plain_cascade(model: Cascade) -> bool:
    """Say whether a model computes the paper's network, which a subclass may not."""
    return model.circuit() == Circuit.chain(model.degrees, model.activation)


def require_plain_cascade(model: Cascade, purpose: str) -> None:
    """Refuse a subclass of `Cascade` whose `hidden` is not the paper's chain of layers."""
    if not _is_plain_cascade(model):
        raise PnnjaxError(
            f"{purpose} is for the paper's chain of layers, and {type(model).__name__} has "
            "another `hidden`; use a plain Cascade"
        )


def chain_bounds(
    model: PolynomialNetwork, sample: Sample, radii: Sequence[float]
) -> dict[str, Result]:
    """Bound the complexity of the paper's chain of layers, with matrices within these radii.

    The caller must have checked that `model` is such a chain. The keys are those of
    `Cascade.class_bounds`.
    """
    arguments, activation = (sample, radii, model.degrees, sample.p), model.activation
    printed = {"printed": printed_bound(*arguments, activation=activation)}
    if activation == "power":
        return printed | PolynomialNetwork.class_bounds(model, sample)
    return printed | {"repaired": rademacher_bound(*arguments, activation=activation)}


BLUR = 0.02
"""The noise that is added to an anchored start, as a fraction of a row's length."""


def anchor_rows(
    anchors: HostArray, count: int, rng: np.random.Generator, blur: float = BLUR
) -> HostArray:
    """Sample `count` anchors, scale them to unit length, and add noise to separate repeats."""
    rows = np.asarray(anchors[rng.choice(len(anchors), count, replace=count > len(anchors))], "f8")
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    return rows + blur * rng.normal(size=rows.shape) / math.sqrt(rows.shape[1])


def near_identity(shape: Shape, rng: np.random.Generator, blur: float = BLUR) -> HostArray:
    """Draw an identity matrix plus noise, which keeps a tall matrix from having zero rows."""
    return np.eye(shape[0], shape[1]) + blur * rng.normal(size=shape) / math.sqrt(shape[1])


def _draw_input_factors(
    shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None
) -> list[HostArray]:
    """Draw the starting matrices that a product network applies directly to the input."""
    if anchors is not None:
        rows = anchor_rows(anchors, max(height for height, _ in shapes), rng)
        # Copies that are exactly equal would get equal gradients for ever.
        return [rows[:h] + BLUR * rng.normal(size=(h, n)) / math.sqrt(n) for h, n in shapes]
    factors = [rng.normal(size=shape) / math.sqrt(shape[1]) for shape in shapes]
    # A product of many centred factors is heavy-tailed, so later ones start near the constant.
    for factor in factors[1:]:
        factor[:, -1] = 1.0
    return factors


def _require_hidden_layer(name: str, sizes: Sequence[int]) -> None:
    """Refuse layer sizes that leave a product network no hidden layer."""
    if len(sizes) < 3:
        raise PnnjaxError(f"depth 1 leaves the {name} model no factor; use depth 2 or more")
