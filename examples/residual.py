"""A residual polynomial network: `pnnjax train --model examples/residual.py:Residual --depth 5`."""

import math
from collections.abc import Sequence

import numpy as np

from pnnjax.models import Cascade, PolynomialNetwork, Signal


class Residual(PolynomialNetwork):
    """h = W_1 x, then h ← h + (W h)² / 4 for each middle matrix. All have one width."""

    name = "residual"

    def hidden(self, matrices: Sequence[np.ndarray], x: Signal) -> Signal:
        # Inside balls of radius 1 the entries are small, and their squares would vanish beside
        # them. These factors bring each layer's entries to about 1.
        width, inputs = matrices[0].shape
        h = math.sqrt(width * inputs) * x.linear(matrices[0])
        for w in matrices[1:]:
            h = h + 0.25 * (math.sqrt(width) * h.linear(w)).power(2)
        return h

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[tuple[int, ...]]:
        return Cascade.shapes(sizes)

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[tuple[int, ...]], rng: np.random.Generator, anchors: object = None
    ) -> list[np.ndarray]:
        return [rng.normal(size=shape) for shape in shapes]
