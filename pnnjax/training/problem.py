"""The rows as the network sees them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pnnjax.analysis.geometry import Geometry
from pnnjax.data.split import ValidationRows
from pnnjax.training.tasks import Task
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, taken

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Problem:
    """Inputs in the unit ℓp ball, with classes 0 … C-1 or standardised targets.

    Attributes:
        x: The training inputs, (rows, features). Large ones are read only when they are indexed.
        y: Their classes or targets, (rows,).
        reserved: How many of the first rows count in no bound.
        x_test: The test inputs. An objective is given none.
        y_test: Their classes or targets.
        task: Its `name` is "classification" or "regression", and `outputs` counts the network's.
        image: Whether the rows were images.
    """

    x: AnyRows
    y: HostArray
    reserved: int
    x_test: AnyRows
    y_test: HostArray
    task: Task
    candidates: int = 1
    """The N of δ/N."""
    image: bool = False
    weight: HostArray | None = None
    """The sample weight of each row of `x`, if there are any."""
    validation: ValidationRows | None = None
    convolutional: bool = False
    """Whether the inputs keep the shape of the images, for a convolutional network."""
    has_constant: bool = True
    """Whether the last input is a constant coordinate."""
    raw_test: AnyRows | None = None
    """The test rows before the input map, if they are at hand."""
    unused_columns: int = 0
    """Those of a sparse file that were left out. Bounds count them, as new rows may use them."""
    calibration_rows: tuple[int, ...] = ()
    """Where the rows that scale the logits are: among the validation rows if any, else in `x`."""
    held_back: tuple[int, ...] = ()
    """The places in `x` of the rows that are not trained on, so that they can do that."""
    input_bound: float = 1.0
    """The largest ℓp norm of any row, the test rows and the reserved ones included."""
    log_input_norms: Mapping[str, HostArray] | None = None
    """For a classifier's rows of any length: ln of the ℓp norm of each row, by part."""
    _kept: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        # For what depends on the training rows, and not on the weights.
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def geometry(self, degree: int) -> Geometry:
        # Where the training rows lie, for the certificate.
        reserved, counted = self.x[: self.reserved], self.counted[0]
        return self.cached(
            ("geometry", degree), lambda: Geometry(counted, reserved, degree, self.unused_columns)
        )

    @property
    def rows(self) -> int:
        """The m of the bounds."""
        return len(self.x) - self.reserved

    @property
    def counted(self) -> tuple[AnyRows, HostArray]:
        """The rows that the bounds count."""
        return taken(self.x, slice(self.reserved, None)), self.y[self.reserved :]

    def parts(self) -> dict[str, tuple[AnyRows, HostArray]]:
        """(x, y) of "train", which is the counted rows, and of "validation" and "test" if any."""
        parts = {"train": self.counted}
        if self.validation is not None:
            parts["validation"] = self.validation.x, self.validation.y
        if len(self.y_test):
            parts["test"] = self.x_test, self.y_test
        return parts
