"""Architectures for images, whose input is the flattened pixels with one constant channel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from pnnjax.bounds import Result, Sample, theorem_radii
from pnnjax.errors import PnnjaxError
from pnnjax.models.cascade import chain_bounds
from pnnjax.models.circuit import Shape
from pnnjax.models.network import Network
from pnnjax.models.operators import Convolution, Grid, Pooling
from pnnjax.models.signals import Array, Homogeneity

# Far above the rounding of a gain, so that the unrolled radii stay within Theorem 4.3's.
_ROUNDED_DOWN = 1 - 1e-12


@dataclass(frozen=True)
class Layout:
    """What an `ImageNetwork` needs to know besides its matrices.

    Attributes:
        grid: The images' height and width.
        kernel: The side of each filter.
        pools: For each convolution, the side of the squares that are averaged after it.
    """

    grid: Grid
    kernel: int
    pools: tuple[int, ...]

    def grids(self) -> list[Grid]:
        """The size of the image before each convolution, and after the last pooling."""
        images = [Homogeneity(1, ()).as_image(*self.grid).convolve(None, self.kernel)]
        for side in self.pools:
            images.append(images[-1].pool(side))
        return [image.grid for image in images]


class PlainImageNetwork(Network):
    """`ImageNetwork` on plain arrays."""

    layout: ClassVar[Layout]
    default_channels: ClassVar[tuple[int, ...]] = (16, 32)
    default_kernel: ClassVar[int] = 3
    default_pool: ClassVar[int] = 2

    @classmethod
    def on(cls, grid: Sequence[int], kernel: int, pools: Sequence[int]) -> type[Self]:
        """This architecture for images of one size. The arguments are those of `Layout`."""
        height, width = grid
        kind: Any = cls
        laid_out: type[Self] = _with_layout(kind, Layout((height, width), kernel, tuple(pools)))
        return laid_out

    @classmethod
    def hidden_sizes(cls, channels: Sequence[int], widths: Sequence[int]) -> tuple[int, ...]:
        return (*channels, *widths)

    @classmethod
    def sizes_of(cls, shapes: Sequence[Shape]) -> list[int]:
        """The first matrix is taken to hold filters."""
        layout = cls._checked_layout()
        inputs = shapes[0][1] // layout.kernel**2 * math.prod(layout.grid)
        return [inputs, *(rows for rows, _ in shapes)]

    @classmethod
    def smallest_input(cls) -> int:
        return math.prod(cls._checked_layout().grid)

    @classmethod
    def thin_shapes(cls, hidden: int, count: int) -> list[Shape]:
        return cls.shapes([cls.smallest_input(), *[1] * hidden, 1])

    def is_convolutional(self) -> bool:
        return True

    def count_inputs(self) -> int:
        return self.sizes_of([w.shape for w in self.matrices])[0]

    @classmethod
    def _checked_layout(cls) -> Layout:
        if not hasattr(cls, "layout"):
            raise PnnjaxError(
                f"{cls.__name__} does not know the size of its images; build it from "
                f"{cls.__name__}.on((height, width), kernel, pools)"
            )
        return cls.layout


@lru_cache(maxsize=256)
def _with_layout(kind: type[PlainImageNetwork], layout: Layout) -> Any:
    """One class for each layout, so that its runs share what is compiled."""
    layout.grids()
    return kind.variant({"layout": layout}, _with_layout, layout)


class PlainConv(PlainImageNetwork):
    """`Conv` on plain arrays."""

    name = "conv"
    has_activations = True

    def hidden(self, matrices: Sequence[Array], x: Any) -> Any:
        layout, layers = self.layout, list(zip(matrices, self.degrees, strict=True))
        x = x.as_image(*layout.grid)
        for (w, k), side in zip(layers, layout.pools, strict=False):
            x = x.convolve(w, layout.kernel).power(k, self.activation).pool(side)
        for w, k in layers[len(layout.pools) :]:
            x = x.linear(w).power(k, self.activation)
        return x

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        layout, convolutions = cls._checked_layout(), len(cls.layout.pools)
        if len(sizes) < convolutions + 2:
            raise PnnjaxError(
                f"{len(sizes) - 1} matrices are too few for {convolutions} convolutions; give "
                "one for each, and the output matrix"
            )
        channels = [sizes[0] // math.prod(layout.grid), *sizes[1 : convolutions + 1]]
        units = [channels[-1] * math.prod(layout.grids()[-1]), *sizes[convolutions + 1 :]]
        filters = [(after, layout.kernel**2 * before) for before, after in pairwise(channels)]
        return [*filters, *((after, before) for before, after in pairwise(units))]

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: Array = None
    ) -> list[Array]:
        first, *later = (rng.normal(size=shape) for shape in shapes)
        # Squares are all positive, so a row's mean would drown what sets them apart.
        return [first, *(w - w.mean(axis=1, keepdims=True) if w.shape[1] > 1 else w for w in later)]

    @classmethod
    def radii_at(cls, p: float, count: int, degrees: Sequence[int]) -> tuple[float, ...]:
        # Those at which the unrolled matrices have Theorem 4.3's.
        pairs = zip(theorem_radii(degrees), cls._unrolled_gains(p, count), strict=True)
        return tuple(radius / gain * _ROUNDED_DOWN for radius, gain in pairs)

    def class_bounds(self, sample: Sample) -> dict[str, Result]:
        """Theorem 4.3 for the unrolled network, and the bounds that a cascade has beside it."""
        plain: Any = PlainConv.on(self.layout.grid, self.layout.kernel, self.layout.pools)
        hidden = len(self.degrees)
        thin = plain.thin(hidden, hidden + 1, self.degrees, self.activation)
        if self.circuit() != thin._recorded():
            return super().class_bounds(sample)
        radii = self.radii_at(sample.p, hidden + 1, self.degrees)
        gains = plain._unrolled_gains(sample.p, hidden + 1)
        unrolled = [radius * gain * (1 + 1e-13) for radius, gain in zip(radii, gains, strict=True)]
        return chain_bounds(self, sample, unrolled)

    @classmethod
    def _unrolled_gains(cls, p: float, count: int) -> list[float]:
        logs = [0.0] * count
        for j, (grid, side) in enumerate(zip(cls.layout.grids(), cls.layout.pools, strict=False)):
            logs[j] += Convolution(grid, cls.layout.kernel).log_unrolled_gain(p)
            logs[j + 1] += Pooling(grid, side).log_unrolled_gain(p)
        return [math.exp(log) for log in logs]


class PlainConvCCP(PlainImageNetwork):
    """`ConvCCP` on plain arrays."""

    name = "conv-ccp"
    default_channels = (16,)
    default_kernel = 7
    default_pool = 1

    def hidden(self, matrices: Sequence[Array], x: Any) -> Any:
        image = x.as_image(*self.layout.grid)
        h = image.convolve(matrices[0], self.layout.kernel)
        for w in matrices[1:]:
            h = image.convolve(w, self.layout.kernel).times(h)
        return h.pool(math.prod(self.layout.pools))

    @classmethod
    def hidden_sizes(cls, channels: Sequence[int], widths: Sequence[int]) -> tuple[int, ...]:
        if len(channels) > 1:
            raise PnnjaxError(
                f"channels {list(channels)} do not suit conv-ccp, whose factors all have the same "
                f"number; give one, and --depth {len(channels) + 1} for {len(channels)} factors"
            )
        return tuple(channels) * len(widths)

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        layout, (inputs, *channels, outputs) = cls._checked_layout(), sizes
        if not channels:
            raise PnnjaxError("depth 1 leaves the conv-ccp model no factor; use depth 2 or more")
        filters = (channels[0], layout.kernel**2 * (inputs // math.prod(layout.grid)))
        return [*[filters] * len(channels), (outputs, channels[0] * math.prod(layout.grids()[-1]))]

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: Array = None
    ) -> list[Array]:
        matrices = [rng.normal(size=shape) for shape in shapes]
        # A product of many centred factors is heavy-tailed, so later ones start near the constant.
        for w in matrices[1:-1]:
            taps = w.reshape(len(w), cls.layout.kernel**2, -1)
            taps[:, taps.shape[1] // 2, -1] = 2 * math.sqrt(w.shape[1])
        return matrices
