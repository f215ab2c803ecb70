"""Linear maps on images that are held as flat rows: pixel by pixel, with the channels last."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pnnjax.errors import PnnjaxError
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array

A = TypeVar("A", bound=Array)
Grid = tuple[int, int]
"""An image's height and width."""


class Convolution(NamedTuple):
    """Stride 1 and zero padding. Its matrix has a filter in each row, as (side, side, in)."""

    grid: Grid
    side: int

    @property
    def output_grid(self) -> Grid:
        return self.grid

    def __call__(self, values: A, w: Any) -> A:
        images = _as_images(values, self.grid)
        if w.shape[1] != (wanted := self.side**2 * images.shape[3]):
            raise PnnjaxError(
                f"a matrix of shape {w.shape} holds no {self.side} x {self.side} filters on "
                f"{images.shape[3]} channels; give it {wanted} columns"
            )
        return _as_rows(_convolved(images, w.reshape(len(w), self.side, self.side, -1)), values)

    def units(self, inputs: int, w: Any) -> int:
        return math.prod(self.grid) * len(w)

    def terms(self, w: Any) -> int:
        """Count the roundings behind each output."""
        return int(w.shape[1])

    def log_unrolled_gain(self, p: float) -> float:
        """The unrolled matrix's (q,p) norm is at most the filters' times the exp of this."""
        return math.log(math.prod(self.grid)) / p


class Pooling(NamedTuple):
    """Means over disjoint squares. Pixels beyond the last whole square are dropped."""

    grid: Grid
    side: int

    @property
    def output_grid(self) -> Grid:
        return self.grid[0] // self.side, self.grid[1] // self.side

    def __call__(self, values: A, w: object = None) -> A:
        return _as_rows(_pooled(_as_images(values, self.grid), self.side), values)

    def units(self, inputs: int, w: object = None) -> int:
        return inputs // math.prod(self.grid) * math.prod(self.output_grid)

    def terms(self, w: object = None) -> int:
        return self.side**2 + 1

    def log_unrolled_gain(self, p: float) -> float:
        """ln of the factor on the (q,p) norm of the next matrix, once this is merged into it."""
        return -2 * math.log(self.side) / p


Operator = Convolution | Pooling


def _convolved(images: Array, filters: Array) -> Array:
    """NumPy gets plain sums of products, as the allowances for rounding assume."""
    if namespace(images, filters) is not np:
        from pnnjax.models.convolving import convolved

        return convolved(images, filters)
    out, side = filters.shape[:2]
    edge = (side // 2, side // 2)
    padded = np.pad(images, ((0, 0), edge, edge, (0, 0)))
    windows = sliding_window_view(padded, (side, side), axis=(1, 2))
    patches = np.moveaxis(windows, 3, 5).reshape(-1, filters[0].size)
    return (patches @ filters.reshape(out, -1).T).reshape(*images.shape[:3], out)


def _pooled(images: Array, side: int) -> Array:
    count, height, width, channels = images.shape
    down, across = height // side, width // side
    squares = images[:, : down * side, : across * side].reshape(
        count, down, side, across, side, channels
    )
    if namespace(images) is np or side != 2:
        return squares.sum(axis=(2, 4)) / side**2
    from pnnjax.models.convolving import sum_of_four

    return sum_of_four(squares) / 4


def _as_images(values: Array, grid: Grid) -> Array:
    channels, spare = divmod(values.shape[-1], math.prod(grid))
    if spare:
        raise PnnjaxError(
            f"{values.shape[-1]} units are no image of {grid[0]} x {grid[1]} pixels; give the "
            "network's own inputs, or correct the size in `as_image`"
        )
    return values.reshape(-1, *grid, channels)


def _as_rows(images: Any, like: A) -> A:
    return images.reshape(*like.shape[:-1], math.prod(images.shape[1:]))
