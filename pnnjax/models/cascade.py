"""The paper's network: matrices with elementwise powers between them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pnnjax.bounds import Result, Sample, printed_bound, rademacher_bound, theorem_radii
from pnnjax.errors import PnnjaxError
from pnnjax.models.base import PolynomialNetwork
from pnnjax.models.circuit import Circuit, S, Shape
from pnnjax.models.starts import BLUR, anchor_rows, near_identity
from pnnjax.utils.arrays import HostArray, Matrix


class Cascade(PolynomialNetwork):
    """f(x) = W_d σ(W_{d-1} … σ(W_1 x)) with σ(t) = t^k (Pan and Zhang, section 2).

    >>> network = Cascade([[[1.0, 2.0], [0.0, -1.0]], [[1.0, -1.0]]], degrees=2)
    >>> network(np.array([1.0, 1.0]))
    array([8.])
    >>> network.degree
    2
    """

    name = "cascade"
    has_activations = True

    def hidden(self, matrices: Sequence[Matrix], x: S) -> S:
        for w, k in zip(matrices, self.degrees, strict=True):
            x = x.linear(w).power(k, self.activation)
        return x

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        return [(rows, columns) for columns, rows in pairwise(sizes)]

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None = None
    ) -> list[HostArray]:
        matrices = [rng.normal(size=shape) for shape in shapes]
        if anchors is not None and len(shapes) > 1:
            # Each later power doubles a unit's head start, and a few would silence the rest.
            blur = BLUR / 2 ** max(len(shapes) - 4, 0)
            matrices[0] = anchor_rows(anchors, shapes[0][0], rng, blur)
            matrices[1:-1] = [near_identity(shape, rng, blur) for shape in shapes[1:-1]]
        return matrices

    @classmethod
    def default_radii(cls, count: int, degrees: Sequence[int]) -> tuple[float, ...]:
        """Give Theorem 4.3's radii for B = 1."""
        return theorem_radii(degrees)

    def class_bounds(self, sample: Sample) -> dict[str, Result]:
        """Give Theorem 4.3 as printed, and the tensor bound or the best that the activation allows.

        A subclass that is no longer the paper's network gets the tensor bound alone.
        """
        if not _is_the_papers(self):
            return super().class_bounds(sample)
        return chain_bounds(self, sample, self.radii_for(sample.p))

    @property
    def depth(self) -> int:
        """The number of matrices."""
        return len(self.weights)

    def subnetwork(self, b: int, r: int) -> "Cascade":
        """Return layers b to r, counted from 1 and inclusive: x ↦ W_r σ(… σ(W_b x))."""
        if not 1 <= b <= r <= self.depth:
            raise PnnjaxError(f"layers {b} to {r} do not exist; use 1 <= b <= r <= {self.depth}")
        require_the_papers(self, "a subnetwork")
        return Cascade(self.matrices[b - 1 : r], self.degrees[b - 1 : r - 1], self.activation)


def _is_the_papers(model: Cascade) -> bool:
    """Check the circuit, as the paper says nothing of a subclass with another `hidden`."""
    return model.circuit() == Circuit.chain(model.degrees, model.activation)


def require_the_papers(model: Cascade, purpose: str) -> None:
    if not _is_the_papers(model):
        raise PnnjaxError(
            f"{purpose} is for the paper's chain of layers, and {type(model).__name__} has "
            "another `hidden`; use a plain Cascade"
        )


def chain_bounds(
    model: PolynomialNetwork, sample: Sample, radii: Sequence[float]
) -> dict[str, Result]:
    """Bound the class of a model that is known to be the paper's, with matrices in these radii."""
    arguments, activation = (sample, radii, model.degrees, sample.p), model.activation
    printed = {"printed": printed_bound(*arguments, activation=activation)}
    if activation == "power":
        return printed | PolynomialNetwork.class_bounds(model, sample)
    return printed | {"repaired": rademacher_bound(*arguments, activation=activation)}
