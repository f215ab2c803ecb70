"""The rows as the network sees them."""

from dataclasses import dataclass

from pnnjax.models.signals import Array


@dataclass(frozen=True, eq=False)
class Problem:
    """Inputs in the unit ℓp ball, with classes 0 … C-1 or standardised targets.

    All of `x` is trained on, but its first `reserved` rows count in no bound.
    """

    x: Array
    y: Array
    reserved: int
    x_test: Array
    y_test: Array
    classes: int | None
    """None for regression."""
    candidates: int
    """The N of δ/N."""

    @property
    def outputs(self) -> int:
        """Two classes share one output, whose sign decides."""
        return self.classes if self.classes and self.classes > 2 else 1

    @property
    def rows(self) -> int:
        """The m of the bounds."""
        return len(self.x) - self.reserved

    @property
    def counted(self) -> tuple[Array, Array]:
        """The rows that the bounds count."""
        return self.x[self.reserved :], self.y[self.reserved :]
