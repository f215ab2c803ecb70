"""Linear maps on images that are held as flat rows: pixel by pixel, with the channels last."""

import math
from typing import Any, NamedTuple

from pnnjax.errors import PnnjaxError
from pnnjax.models.convolving import convolved, pooled

Array = Any
Grid = tuple[int, int]
"""An image's height and width."""


class Convolution(NamedTuple):
    """Stride 1 and zero padding. Its matrix has a filter in each row, as (side, side, in)."""

    grid: Grid
    side: int

    @property
    def output_grid(self) -> Grid:
        return self.grid

    def __call__(self, values: Array, w: Array) -> Array:
        images = _as_images(values, self.grid)
        if w.shape[1] != (wanted := self.side**2 * images.shape[3]):
            raise PnnjaxError(
                f"a matrix of shape {w.shape} holds no {self.side} x {self.side} filters on "
                f"{images.shape[3]} channels; give it {wanted} columns"
            )
        return _as_rows(convolved(images, w.reshape(len(w), self.side, self.side, -1)), values)

    def units(self, inputs: int, w: Array) -> int:
        return math.prod(self.grid) * len(w)

    def terms(self, w: Array) -> int:
        """How many roundings lie behind each output."""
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

    def __call__(self, values: Array, w: None = None) -> Array:
        return _as_rows(pooled(_as_images(values, self.grid), self.side), values)

    def units(self, inputs: int, w: None = None) -> int:
        return inputs // math.prod(self.grid) * math.prod(self.output_grid)

    def terms(self, w: None = None) -> int:
        return self.side**2 + 1

    def log_unrolled_gain(self, p: float) -> float:
        """ln of the factor on the (q,p) norm of the next matrix, once this is merged into it."""
        return -2 * math.log(self.side) / p


Operator = Convolution | Pooling


def _as_images(values: Array, grid: Grid) -> Array:
    channels, spare = divmod(values.shape[-1], math.prod(grid))
    if spare:
        raise PnnjaxError(
            f"{values.shape[-1]} units are no image of {grid[0]} x {grid[1]} pixels; give the "
            "network's own inputs, or correct the size in `as_image`"
        )
    return values.reshape(-1, *grid, channels)


def _as_rows(images: Array, like: Array) -> Array:
    return images.reshape(*like.shape[:-1], math.prod(images.shape[1:]))
