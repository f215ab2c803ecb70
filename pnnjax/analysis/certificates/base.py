"""What every certificate provides, and what it is given. The built-in ones use nothing else."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar

from pnnjax.analysis.geometry import Geometry
from pnnjax.bounds import Result
from pnnjax.models.network import HostOutputs, Network
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """A classifier, and the rows that a certificate has asked for. All arrays are NumPy's.

    Attributes:
        network: It has `matrices`, each (out, in), and `log_output(x)`, both in float64.
            `to_frozen()` raises `PnnjaxError` unless those matrices alone decide its output.
        x: The network's inputs, (rows, features). Streamed rows are read when they are indexed.
        y: Their classes, from 0, as (rows,).
        outputs: `log_output(x)`: the directions (rows, outputs) and the log-lengths (rows,).
        mistakes: For each row, whether it is misclassified or tied.
        delta: The probability with which the bound may fail. It is already divided by the
            candidates and the runs of a sweep, so use it as it is.
        final: Whether `outputs` are in float64. During training they are from float32.
    """

    network: Network
    x: AnyRows
    y: HostArray
    outputs: HostOutputs
    mistakes: HostArray
    delta: float
    final: bool
    geometry: Callable[[int], Geometry]
    _cache: dict[object, Any] = field(default_factory=dict, repr=False)

    @property
    def classes(self) -> int:
        """The number of classes, of which these rows may lack some."""
        return max(self.outputs[0].shape[1], 2)

    def cached(self, compute: Callable[["Evidence"], T]) -> T:
        """Return `compute(self)`, which runs once for all the certificates that ask for it."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]


class Certificate:
    """A bound that holds for one trained classifier. Set what it speaks of, and define `bound`.

    Attributes:
        rows: "train" for the counted training rows, or "test" for the held-out rows.
        predictor: Whose performance is bounded: "network", or a few words for another predictor.
        quantity: What is bounded from above: "error", or a few words for another quantity.
        mistakes_only: Whether the bound reads nothing but `mistakes`, and grows with them. A test
            row that repeats another is then counted as a mistake, and the bound is still given.
    """

    rows: ClassVar[Literal["train", "test"]] = "train"
    predictor: ClassVar[str] = "network"
    quantity: ClassVar[str] = "error"
    mistakes_only: ClassVar[bool] = False

    def bound(self, evidence: Evidence) -> Result | None:
        """Compute the bound, as a `Result` of kind "bound" with `delta=evidence.delta`.

        Raise `PnnjaxError` with the reason if a condition fails, or return None to pass for now.
        """
        raise NotImplementedError("define `bound`")

    def choices(self, evidence: Evidence) -> Mapping[str, float | None]:
        """Give the numbers that the bound was computed with, for whoever rechecks it."""
        return {}

    def log10_rows_needed(self, evidence: Evidence) -> float | None:
        """Estimate log10 of the rows that would bring a vacuous bound below 1."""
        return None
