"""`+` and `*` on signals."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Self

from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import Array

NOT_HOMOGENEOUS = (
    "it adds signals or multiplies one by a number, so scaling a matrix into its ball would change "
    "what it predicts; use --pick-rows or the held-out bound"
)


class Arithmetic:
    """Gives the operators to a signal that defines `plus` and `scaled`.

    A signal that a bound from norms is computed with defines neither, and so refuses them.
    """

    __array_ufunc__ = None  # A NumPy number on the left then leaves the product to `__rmul__`.

    def plus(self, other: Any) -> Self:
        raise PnnjaxError(NOT_HOMOGENEOUS)

    def scaled(self, factor: float) -> Self:
        raise PnnjaxError(NOT_HOMOGENEOUS)

    def activate(self, function: Callable[[Array], Array]) -> Self:
        raise PnnjaxError(
            "it applies an activation of its own, of which nothing is known; use --pick-rows or "
            "the held-out bound"
        )

    @property
    def flat(self) -> Any:
        """The signal itself, whether or not it is seen as an image."""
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
        return self.scaled(float(factor))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / divisor)
