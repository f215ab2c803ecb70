"""The paper's network: matrices with elementwise powers between them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pnnjax.bounds import Result, Sample, printed_bound, rademacher_bound, theorem_radii
from pnnjax.errors import PnnjaxError
from pnnjax.models.circuit import S, Shape
from pnnjax.models.network import Network
from pnnjax.models.signals import Array
from pnnjax.models.starts import BLUR, anchor_rows, near_identity


class PlainCascade(Network):
    """`Cascade` on plain arrays."""

    name = "cascade"
    has_activations = True

    def hidden(self, matrices: Sequence[Array], x: S) -> S:
        for w, k in zip(matrices, self.degrees, strict=True):
            x = x.linear(w).power(k, self.activation)
        return x

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        return [(rows, columns) for columns, rows in pairwise(sizes)]

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: Array = None
    ) -> list[Array]:
        matrices = [rng.normal(size=shape) for shape in shapes]
        if anchors is not None and len(shapes) > 1:
            # Each later power doubles a unit's head start, and a few would silence the rest.
            blur = BLUR / 2 ** max(len(shapes) - 4, 0)
            matrices[0] = anchor_rows(anchors, shapes[0][0], rng, blur)
            matrices[1:-1] = [near_identity(shape, rng, blur) for shape in shapes[1:-1]]
        return matrices

    @classmethod
    def default_radii(cls, count: int, degrees: Sequence[int]) -> tuple[float, ...]:
        """Theorem 4.3's radii for B = 1."""
        return theorem_radii(degrees)

    def class_bounds(self, sample: Sample) -> dict[str, Result]:
        """Theorem 4.3 as printed, and the tensor bound or the best that the activation allows.

        A subclass that is no longer the paper's network gets the tensor bound alone.
        """
        if not self.is_the_papers():
            return super().class_bounds(sample)
        return chain_bounds(self, sample, self.radii_at(sample.p, self.depth, self.degrees))

    def is_the_papers(self) -> bool:
        # A subclass may have another `hidden`, of which the paper's theorems say nothing.
        circuit, thin = self.circuit(), [[[1.0]]] * self.depth
        return circuit == PlainCascade(thin, self.degrees, self.activation)._recorded()

    def require_the_papers(self, purpose: str) -> None:
        if not self.is_the_papers():
            raise PnnjaxError(
                f"{purpose} is for the paper's chain of layers, and {type(self).__name__} has "
                "another `hidden`; use a plain Cascade"
            )

    @property
    def depth(self) -> int:
        """The number of matrices."""
        return len(self.weights)


def chain_bounds(network: Network, sample: Sample, radii: Sequence[float]) -> dict[str, Result]:
    """The bounds of a network that is known to be the paper's, with its matrices in these radii."""
    arguments, activation = (sample, radii, network.degrees, sample.p), network.activation
    printed = {"printed": printed_bound(*arguments, activation=activation)}
    if activation == "power":
        return printed | Network.class_bounds(network, sample)
    return printed | {"repaired": rademacher_bound(*arguments, activation=activation)}
