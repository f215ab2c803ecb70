"""The rows as the network sees them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from pnnjax.analysis.geometry import Geometry
from pnnjax.data.split import Part
from pnnjax.models.signals import Array
from pnnjax.training.tasks import Task
from pnnjax.utils.blocks import by_blocks, taken

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Problem:
    """Inputs in the unit ℓp ball, with classes 0 … C-1 or standardised targets.

    The first `reserved` rows of `x` count in no bound. Large inputs may be `LazyInputs`.
    """

    x: Array
    y: Array
    reserved: int
    x_test: Array
    y_test: Array
    task: Task
    candidates: int = 1
    """The N of δ/N."""
    image: bool = False
    weight: Array = None
    """The sample weight of each row of `x`, if there are any."""
    validation: Part | None = None
    convolutional: bool = False
    """Whether the inputs keep the shape of the images, for a convolutional network."""
    raw_test: Array = None
    """The test rows before the input map, if they are at hand."""
    unused_columns: int = 0
    """Those of a sparse file that were left out. Bounds count them, as new rows may use them."""
    calibration_rows: tuple[int, ...] = ()
    """Where the rows that scale the logits are: among the validation rows if any, else in `x`."""
    held_back: tuple[int, ...] = ()
    """The places in `x` of the rows that are not trained on, so that they can do that."""
    _kept: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def kept(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Something that depends on the training rows and not on the weights, computed once."""
        if key not in self._kept:
            self._kept[key] = compute()
        value: T = self._kept[key]
        return value

    def geometry(self, degree: int) -> Geometry:
        """Where the training rows lie, for the certificate."""
        reserved, counted = self.x[: self.reserved], self.counted[0]
        return self.kept(
            ("geometry", degree), lambda: Geometry(counted, reserved, degree, self.unused_columns)
        )

    @cached_property
    def log_lengths(self) -> Array:
        """ln of each counted row's ℓ2 norm."""
        squares = by_blocks(lambda rows: np.einsum("ij,ij->i", rows, rows), self.counted[0])
        return np.log(squares, dtype=float) / 2

    @property
    def rows(self) -> int:
        """The m of the bounds."""
        return len(self.x) - self.reserved

    @property
    def counted(self) -> tuple[Array, Array]:
        """The rows that the bounds count."""
        return taken(self.x, slice(self.reserved, None)), self.y[self.reserved :]

    def parts(self) -> dict[str, tuple[Array, Array]]:
        """(x, y) of "train", which is the counted rows, and of "validation" and "test" if any."""
        parts = {"train": self.counted}
        if self.validation is not None:
            parts["validation"] = self.validation.x, self.validation.y
        if len(self.y_test):
            parts["test"] = self.x_test, self.y_test
        return parts
