"""A convolutional network of your own: `pnnjax train --model examples/gated.py:Gated`."""

import math
from collections.abc import Sequence
from typing import Any

from pnnjax.models import ImageNetwork


class Gated(ImageNetwork):
    name = "gated"
    default_channels = (8,)

    def hidden(self, matrices: Sequence, x: Any) -> Any:
        image = x.as_image(*self.layout.grid).convolve(matrices[0], self.layout.kernel)
        return (
            image.convolve(matrices[1], self.layout.kernel).times(image).pool(self.layout.pools[0])
        )

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list:
        inputs, channels, *_, outputs = sizes
        taps, planes = cls.layout.kernel**2, inputs // math.prod(cls.layout.grid)
        units = channels * math.prod(cls.layout.grids()[-1])
        return [(channels, taps * planes), (channels, taps * channels), (outputs, units)]

    @classmethod
    def hidden_sizes(cls, channels: Sequence[int], widths: Sequence[int]) -> tuple:
        return (channels[0], channels[0])

    @classmethod
    def initial_matrices(cls, shapes: Sequence, rng: Any, anchors: Any = None) -> list:
        return [rng.normal(size=shape) for shape in shapes]
