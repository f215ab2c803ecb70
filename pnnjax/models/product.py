"""Π-nets (Chrysos et al. 2020; Zhu et al. 2022), which multiply by the input at each layer.

They are written homogeneously. When the last input is a constant, a hidden unit can carry it
from layer to layer, and that absorbs the published recurrences' skip and bias terms.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models.base import PolynomialNetwork
from pnnjax.models.circuit import S, Shape
from pnnjax.models.starts import BLUR, anchor_rows, near_identity
from pnnjax.utils.arrays import HostArray, Matrix


def _factors(
    shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None
) -> list[HostArray]:
    """Draw the matrices that act on the input."""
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
    if len(sizes) < 3:
        raise PnnjaxError(f"depth 1 leaves the {name} model no factor; use depth 2 or more")


class CCP(PolynomialNetwork):
    """h_1 = U_1 x, h_n = (U_n x) ∘ h_{n-1}, f = C h_N. The matrices are U_1 … U_N, C.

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
        return [*_factors(shapes[:-1], rng, anchors), rng.normal(size=shapes[-1])]


class NCP(PolynomialNetwork):
    """h_1 = A_1 x, h_n = (A_n x) ∘ (S_n h_{n-1}), f = C h_N.

    The matrices are A_1, then A_n and S_n for each later layer, then C.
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
        first, *later = _factors([shapes[0], *shapes[1:-1:2]], rng, anchors)
        matrices = [first]
        for a, shape in zip(later, shapes[2::2], strict=True):
            matrices += [a, near_identity(shape, rng)]
        return [*matrices, rng.normal(size=shapes[-1])]
