"""A ReLU network, as a baseline under the same trainer and constraints."""

from collections.abc import Sequence

import numpy as np

from pnnjax.bounds import Result, Sample, peeling_bound
from pnnjax.errors import PnnjaxError
from pnnjax.models.base import PolynomialNetwork
from pnnjax.models.cascade import Cascade
from pnnjax.models.circuit import S, Shape
from pnnjax.utils.arrays import HostArray, Matrix


class MLP(PolynomialNetwork):
    """f(x) = W_d relu(… relu(W_1 x)). It is no polynomial, so it has no tensor or certificate.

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
        """Give the peeling bound, which at p = 2 is that of Golowich, Rakhlin and Shamir (2018)."""
        if (degrees := self.circuit().chain_degrees) is None:
            return super().class_bounds(sample)
        radii = self.radii_for(sample.p)
        return {"peeling": peeling_bound(sample, radii, degrees, sample.p, activation="relu")}
