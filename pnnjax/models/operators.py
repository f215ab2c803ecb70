"""The operations on signals beyond a dense layer's: convolution, pooling, `+` and `*`.

An image is held as a flat row, pixel by pixel with the channels last. `Convolution` and `Pooling`
are linear maps on such rows, which each kind of signal applies in its `apply_operator`. `Image`
remembers a signal's height and width, and builds those operators.

`BaseSignal` gives every kind of signal its `as_image` method and its Python operators.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pnnjax.bounds.checks import count
from pnnjax.errors import PnnjaxError
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, HostArray, Matrix

A = TypeVar("A", bound=Array)
Grid = tuple[int, int]
"""An image's height and width."""

NOT_HOMOGENEOUS = (
    "it adds signals or multiplies one by a number, so scaling a matrix into its ball would change "
    "what it predicts; use --pick-rows or the held-out bound"
)
"""Why a network with sums gets no bound from norms, as the end of an error message."""


class Convolution(NamedTuple):
    """A convolution with stride 1 and zero padding, on images of size `grid`.

    Its matrix has one filter in each row, flattened from (side, side, in).
    """

    grid: Grid
    side: int

    @property
    def output_grid(self) -> Grid:
        return self.grid

    def __call__(self, values: A, w: Any) -> A:
        """Convolve rows of flattened images with the filters `w`."""
        images = _as_images(values, self.grid)
        if w.shape[1] != (wanted := self.side**2 * images.shape[3]):
            raise PnnjaxError(
                f"a matrix of shape {w.shape} holds no {self.side} x {self.side} filters on "
                f"{images.shape[3]} channels; give it {wanted} columns"
            )
        filters = w.reshape(len(w), self.side, self.side, -1)
        return _as_rows(_convolve_images(images, filters), values)

    def units(self, inputs: int, w: Any) -> int:
        """Count the entries of the result."""
        return math.prod(self.grid) * len(w)

    def terms(self, w: Any) -> int:
        """Count the rounded operations behind each entry of the result."""
        return int(w.shape[1])

    def log_unrolled_gain(self, p: float) -> float:
        """Bound ln of the factor by which unrolling to a dense matrix raises the (q,p) norm."""
        return math.log(math.prod(self.grid)) / p


class Pooling(NamedTuple):
    """Average pooling over disjoint squares. Pixels beyond the last whole square are dropped."""

    grid: Grid
    side: int

    @property
    def output_grid(self) -> Grid:
        return self.grid[0] // self.side, self.grid[1] // self.side

    def __call__(self, values: A, w: object = None) -> A:
        """Pool rows of flattened images. `w` is ignored."""
        (down, across), side = self.output_grid, self.side
        images = _as_images(values, self.grid)[:, : down * side, : across * side]
        squares = images.reshape(len(images), down, side, across, side, images.shape[3])
        if namespace(images) is np or side != 2:
            return _as_rows(squares.sum(axis=(2, 4)) / side**2, values)
        from pnnjax.models.conv_kernels import sum_of_four

        return _as_rows(sum_of_four(squares) / 4, values)

    def fold_into(self, w: HostArray) -> HostArray:
        """Return the one matrix that does this pooling and then applies `w`."""
        images = _as_images(w, self.output_grid).repeat(self.side, 1).repeat(self.side, 2)
        dropped = [(0, length % self.side) for length in self.grid]
        return _as_rows(np.pad(images, [(0, 0), *dropped, (0, 0)]), w) / self.side**2

    def units(self, inputs: int, w: object = None) -> int:
        """Count the entries of the result, for an input of `inputs` entries."""
        return inputs // math.prod(self.grid) * math.prod(self.output_grid)

    def terms(self, w: object = None) -> int:
        """Count the rounded operations behind each entry of the result."""
        return self.side**2 + 1

    def log_unrolled_gain(self, p: float) -> float:
        """Return ln of the factor on the next matrix's (q,p) norm, once it absorbs the pooling."""
        return -2 * math.log(self.side) / p


Operator = Convolution | Pooling


def _convolve_images(images: Array, filters: Array) -> Array:
    """Convolve NumPy or JAX images.

    NumPy arrays get plain sums of products, which the certificates' rounding allowances assume.
    """
    if namespace(images, filters) is not np:
        from pnnjax.models.conv_kernels import convolve

        return convolve(images, filters)
    out, side = filters.shape[:2]
    edge = (side // 2, side // 2)
    padded = np.pad(images, ((0, 0), edge, edge, (0, 0)))
    windows = sliding_window_view(padded, (side, side), axis=(1, 2))
    patches = np.moveaxis(windows, 3, 5).reshape(-1, filters[0].size)
    return (patches @ filters.reshape(out, -1).T).reshape(*images.shape[:3], out)


def _as_images(values: Array, grid: Grid) -> Array:
    """Reshape flat rows to (count, height, width, channels)."""
    channels, spare = divmod(values.shape[-1], math.prod(grid))
    if spare:
        raise PnnjaxError(
            f"{values.shape[-1]} units are no image of {grid[0]} x {grid[1]} pixels; give the "
            "network's own inputs, or correct the size in `as_image`"
        )
    return values.reshape(-1, *grid, channels)


def _as_rows(images: Any, like: A) -> A:
    """Flatten images back to rows, with the leading axes of `like`."""
    return images.reshape(*like.shape[:-1], math.prod(images.shape[1:]))


@dataclass(frozen=True)
class ImageLayout:
    """The geometry of an `ImageNetwork`, which its matrices alone do not determine.

    Attributes:
        grid: The images' height and width.
        kernel: The side of each filter.
        pools: For each convolution, the side of the squares that are averaged after it.
    """

    grid: Grid
    kernel: int
    pools: tuple[int, ...]

    def grids(self) -> list[Grid]:
        """List the size of the image before each convolution, and after the last pooling."""
        grids = [(count("height", self.grid[0]), count("width", self.grid[1]))]
        _checked_convolution(grids[0], self.kernel)
        for side in self.pools:
            grids.append(_checked_pooling(grids[-1], side).output_grid)
        return grids


def _checked_convolution(grid: Grid, side: int) -> Convolution:
    """Build a convolution, and refuse a kernel whose side is not a positive odd number."""
    if count("kernel", side) % 2 == 0:
        raise PnnjaxError(f"kernel {side} has no middle pixel; use an odd number")
    return Convolution(grid, int(side))


def _checked_pooling(grid: Grid, side: int) -> Pooling:
    """Build a pooling, and refuse one that would leave no pixel."""
    pooling = Pooling(grid, count("pool", side))
    if 0 in pooling.output_grid:
        raise PnnjaxError(
            f"pooling {grid[0]} x {grid[1]} pixels by {side} leaves less than one; "
            "give fewer --channels entries, or --pool 1 for some layers"
        )
    return pooling


class Arithmetic:
    """A mixin that provides `+`, `-`, `*` and `/` in terms of `plus` and `scale`.

    By default those two methods and `activate` raise an error. A signal that computes a bound from
    norms keeps the defaults, and so refuses a network for which the bound would be false.
    """

    __array_ufunc__ = None  # A NumPy number on the left then leaves the product to `__rmul__`.

    def plus(self, other: Any) -> Self:
        """Add another signal."""
        raise PnnjaxError(NOT_HOMOGENEOUS)

    def scale(self, factor: float) -> Self:
        """Multiply by a number."""
        raise PnnjaxError(NOT_HOMOGENEOUS)

    def activate(self, function: Callable[[Array], Array]) -> Self:
        """Apply a custom function to the entries."""
        raise PnnjaxError(
            "it applies an activation of its own, of which nothing is known; use --pick-rows or "
            "the held-out bound"
        )

    @property
    def flat(self) -> Any:
        """The underlying signal, without any image view."""
        return self

    def __add__(self, other: Self) -> Self:
        if not isinstance(other, Arithmetic):
            raise PnnjaxError(
                f"`hidden` adds a {type(other).__name__} to a signal; add only signals, and use "
                "--bias or the constant input for a constant"
            )
        return self.plus(other.flat)

    def __sub__(self, other: Self) -> Self:
        return self + -1 * other

    def __mul__(self, factor: float) -> Self:
        if not (isinstance(factor, Real) and math.isfinite(factor)):
            raise PnnjaxError(
                f"`hidden` multiplies a signal by a {type(factor).__name__}; give a finite number, "
                "or use `times` for another signal"
            )
        return self.scale(float(factor))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / divisor)


@dataclass(frozen=True)
class Image(Arithmetic):
    """A signal viewed as an image, as `Signal.as_image` returns it.

    It has the operations of a signal, and also `convolve` and `pool`.
    """

    signal: Any
    grid: Grid

    @property
    def flat(self) -> Any:
        return self.signal

    def convolve(self, w: Matrix | None, side: int = 3) -> "Image":
        """Apply the filters in the rows of `w`, each (side, side, in), with zero padding."""
        convolution = _checked_convolution(self.grid, side)
        return Image(self.flat.apply_operator(convolution, w), self.grid)

    def pool(self, side: int = 2) -> "Image":
        """Average over disjoint squares of this side."""
        pooling = _checked_pooling(self.grid, side)
        if side == 1:
            return self
        return Image(self.flat.apply_operator(pooling, None), pooling.output_grid)

    def linear(self, w: Matrix) -> Any:
        """Apply a matrix to all pixels and channels. The result is no longer an image."""
        return self.flat.linear(w)

    def power(self, k: int, activation: str = "power") -> "Image":
        """Replace each entry t by t^k, or by |t|^k ("abs") or max(t, 0)^k ("relu")."""
        return Image(self.flat.power(k, activation), self.grid)

    def times(self, other: "Image") -> "Image":
        """Multiply by another image, entry by entry."""
        return Image(self.flat.times(other.flat), self.grid)

    def plus(self, other: Any) -> "Image":
        return Image(self.flat.plus(other), self.grid)

    def scale(self, factor: float) -> "Image":
        return Image(self.flat.scale(factor), self.grid)

    def activate(self, function: Callable[[Array], Array]) -> "Image":
        """Apply a custom function, written with `jax.numpy`, to the entries."""
        return Image(self.flat.activate(function), self.grid)


class BaseSignal(Arithmetic):
    """The base class of every kind of signal.

    A subclass defines `linear`, `power` and `times`. To support convolutional networks it also
    defines `apply_operator(operator, w)`, where `w` is None for a pooling.
    """

    def as_image(self, height: int, width: int) -> Image:
        """View the entries as an image with its channels last."""
        return Image(self, (count("height", height), count("width", width)))
