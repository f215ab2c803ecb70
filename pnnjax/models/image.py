"""A signal seen as an image, which can be convolved and pooled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pnnjax.bounds.checks import count
from pnnjax.errors import PnnjaxError
from pnnjax.models.arithmetic import Arithmetic
from pnnjax.models.operators import Convolution, Grid, Pooling
from pnnjax.utils.arrays import Array, Matrix


@dataclass(frozen=True)
class Image(Arithmetic):
    """What `Signal.as_image` returns. It has a signal's operations, and two more."""

    signal: Any
    grid: Grid

    @property
    def flat(self) -> Any:
        return self.signal

    def convolve(self, w: Matrix | None, side: int = 3) -> "Image":
        """Apply the filters in the rows of w, each (side, side, in), with zero padding."""
        if count("kernel", side) % 2 == 0:
            raise PnnjaxError(f"kernel {side} has no middle pixel; use an odd number")
        return Image(self.flat.mapped(Convolution(self.grid, int(side)), w), self.grid)

    def pool(self, side: int = 2) -> "Image":
        """Average over disjoint squares of this side."""
        pooling = Pooling(self.grid, count("pool", side))
        if 0 in pooling.output_grid:
            raise PnnjaxError(
                f"pooling {self.grid[0]} x {self.grid[1]} pixels by {side} leaves less than one; "
                "give fewer --channels entries, or --pool 1 for some layers"
            )
        return self if side == 1 else Image(self.flat.mapped(pooling, None), pooling.output_grid)

    def linear(self, w: Matrix) -> Any:
        """Apply a matrix to all pixels and channels. The result is no longer an image."""
        return self.flat.linear(w)

    def power(self, k: int, activation: str = "power") -> "Image":
        """As for any signal."""
        return Image(self.flat.power(k, activation), self.grid)

    def times(self, other: "Image") -> "Image":
        """As for any signal."""
        return Image(self.flat.times(other.flat), self.grid)

    def plus(self, other: Any) -> "Image":
        return Image(self.flat.plus(other), self.grid)

    def scaled(self, factor: float) -> "Image":
        return Image(self.flat.scaled(factor), self.grid)

    def activate(self, function: Callable[[Array], Array]) -> "Image":
        """As for any signal."""
        return Image(self.flat.activate(function), self.grid)


class Viewable(Arithmetic):
    """Gives `as_image` to a signal that defines `mapped(operator, w)`."""

    def as_image(self, height: int, width: int) -> Image:
        return Image(self, (count("height", height), count("width", width)))
