"""Convolutional polynomial networks.

An input is an image flattened pixel by pixel, with the channels last. One channel is the constant.
A convolution's matrix has one filter in each row, so the same norms and constraints apply to it as
to a dense layer.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds import Result, Sample, theorem_radii
from pnnjax.errors import PnnjaxError
from pnnjax.models.architecture import Architecture
from pnnjax.models.base import PolynomialNetwork, get_architecture
from pnnjax.models.circuit import Shape
from pnnjax.models.dense import chain_bounds
from pnnjax.models.operators import Convolution, ImageLayout, Pooling
from pnnjax.utils.arrays import HostArray, Matrix

# Far above the rounding of a gain, so that the unrolled radii stay within Theorem 4.3's.
_ROUNDED_DOWN = 1 - 1e-12


class _LayoutDescriptor:
    """A descriptor that gives class methods `cls.layout`, from the current `Architecture`."""

    def __get__(self, model: object, kind: type[PolynomialNetwork]) -> ImageLayout:
        if (layout := Architecture.current(kind).layout) is None:
            raise _NoLayoutError(
                f"{kind.__name__} does not know the size of its images; build it from "
                f"{kind.__name__}.on((height, width), kernel, pools)"
            )
        return layout


class _NoLayoutError(PnnjaxError, AttributeError):
    """The error for a missing layout. It is an AttributeError so that `hasattr` works."""


class ImageNetwork(PolynomialNetwork):
    """The base class of convolutional models, which know the `layout` of their images.

    Fix the layout with `on` before building one. The hidden sizes are the setting `channels`,
    followed by the widths. `default_channels`, `default_kernel` and `default_pool` are used for
    settings that are left out.
    """

    layout = _LayoutDescriptor()
    is_convolutional = True
    default_channels: ClassVar[tuple[int, ...]] = (16, 32)
    default_kernel: ClassVar[int] = 3
    default_pool: ClassVar[int] = 2

    def __init__(
        self,
        matrices: Sequence[ArrayLike],
        degrees: int | Sequence[int] | None = None,
        activation: str = "power",
    ) -> None:
        self.layout = type(self).layout
        super().__init__(matrices, degrees, activation)

    @classmethod
    def on(cls, grid: Sequence[int], kernel: int, pools: Sequence[int]) -> Architecture:
        """Fix the layout. Use the result like the class: call it, or call its `random`.

        Args:
            grid: The images' height and width.
            kernel: The side of each filter, an odd number.
            pools: For each convolution, the side of the squares that are averaged after it.
        """
        height, width = grid
        layout = ImageLayout((height, width), kernel, tuple(pools))
        layout.grids()  # This refuses a kernel or a pooling that does not fit.
        return Architecture(cls, layout)

    @classmethod
    def hidden_sizes(cls, channels: Sequence[int], widths: Sequence[int]) -> tuple[int, ...]:
        """Internal: turn the settings `channels` and `width` into the hidden layers' sizes."""
        return (*channels, *widths)

    @classmethod
    def sizes_of(cls, shapes: Sequence[Shape]) -> list[int]:
        """Recover the layer sizes from the shapes, assuming that the first matrix is filters."""
        inputs = shapes[0][1] // cls.layout.kernel**2 * math.prod(cls.layout.grid)
        return [inputs, *(rows for rows, _ in shapes)]

    def count_inputs(self) -> int:
        return get_architecture(self).sizes_of([w.shape for w in self.matrices])[0]


class Conv(ImageNetwork):
    """A cascade whose first layers are convolutions.

    For each entry of `pools` it convolves, raises to a power and pools. Dense layers follow.

    >>> network = Conv.on((2, 2), kernel=1, pools=[2])([[[3.0]], [[1.0]]])
    >>> network(np.array([1.0, 1.0, 1.0, 3.0]))
    array([27.])
    """

    name = "conv"
    has_activations = True

    def hidden(self, matrices: Sequence[Matrix], x: Any) -> Any:
        layout, layers = self.layout, list(zip(matrices, self.degrees, strict=True))
        x = x.as_image(*layout.grid)
        for (w, k), side in zip(layers, layout.pools, strict=False):
            x = x.convolve(w, layout.kernel).power(k, self.activation).pool(side)
        for w, k in layers[len(layout.pools) :]:
            x = x.linear(w).power(k, self.activation)
        return x

    @classmethod
    def shapes(cls, sizes: Sequence[int]) -> list[Shape]:
        layout, convolutions = cls.layout, len(cls.layout.pools)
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
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None = None
    ) -> list[HostArray]:
        first, *later = (rng.normal(size=shape) for shape in shapes)
        # Later layers read squares, which are all positive. Centring each row of weights keeps
        # their common part from dominating the differences between them.
        return [first, *(w - w.mean(axis=1, keepdims=True) if w.shape[1] > 1 else w for w in later)]

    def radii_for(self, p: float) -> tuple[float, ...]:
        """Return the radii at which the network, unrolled to dense matrices, has Theorem 4.3's."""
        pairs = zip(theorem_radii(self.degrees), self._unrolled_gains(p), strict=True)
        return tuple(radius / gain * _ROUNDED_DOWN for radius, gain in pairs)

    def class_bounds(self, sample: Sample) -> dict[str, Result]:
        """Return the bounds of `Cascade.class_bounds`, for the network unrolled to a cascade."""
        plain = Architecture(Conv, self.layout)
        shapes = plain.shapes([math.prod(self.layout.grid), *[1] * len(self.degrees), 1])
        standard = plain([np.ones(shape) for shape in shapes], self.degrees, self.activation)
        if self.circuit() != standard.circuit():  # A subclass may have another `hidden`.
            return super().class_bounds(sample)
        pairs = zip(self.radii_for(sample.p), self._unrolled_gains(sample.p), strict=True)
        return chain_bounds(self, sample, [radius * gain * (1 + 1e-13) for radius, gain in pairs])

    def _unrolled_gains(self, p: float) -> list[float]:
        """Bound the factor by which each matrix's (q,p) norm grows when it is unrolled."""
        layout, logs = self.layout, [0.0] * len(self.weights)
        for j, (grid, side) in enumerate(zip(layout.grids(), layout.pools, strict=False)):
            logs[j] += Convolution(grid, layout.kernel).log_unrolled_gain(p)
            logs[j + 1] += Pooling(grid, side).log_unrolled_gain(p)
        return [math.exp(log) for log in logs]


class ConvCCP(ImageNetwork):
    """A `CCP` product network whose factors are convolutions (Zhu et al. 2022).

    It computes h_n = (F_n * x) ∘ h_{n-1}, pools h_N once, and applies C. The matrices are the
    filters F_1 … F_N, and then C.
    """

    name = "conv-ccp"
    default_channels = (16,)
    default_kernel = 7
    default_pool = 1

    def hidden(self, matrices: Sequence[Matrix], x: Any) -> Any:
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
        layout, (inputs, *channels, outputs) = cls.layout, sizes
        if not channels:
            raise PnnjaxError("depth 1 leaves the conv-ccp model no factor; use depth 2 or more")
        filters = (channels[0], layout.kernel**2 * (inputs // math.prod(layout.grid)))
        return [*[filters] * len(channels), (outputs, channels[0] * math.prod(layout.grids()[-1]))]

    @classmethod
    def initial_matrices(
        cls, shapes: Sequence[Shape], rng: np.random.Generator, anchors: HostArray | None = None
    ) -> list[HostArray]:
        matrices = [rng.normal(size=shape) for shape in shapes]
        # A product of many centred factors is heavy-tailed, so later ones start near the constant.
        for w in matrices[1:-1]:
            taps = w.reshape(len(w), cls.layout.kernel**2, -1)
            taps[:, taps.shape[1] // 2, -1] = 2 * math.sqrt(w.shape[1])
        return matrices
