"""A regression's errors in its target's units, and intervals around its predictions."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from pnnjax.analysis.certificates.picked_rows import PickedRows
from pnnjax.analysis.decisions import regression_outputs
from pnnjax.bounds.checks import probability
from pnnjax.bounds.counting import largest_compression_set, max_outside, rows_needed
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import HostOutputs
from pnnjax.norms import vector_norm
from pnnjax.utils.arrays import HostArray

USUAL_COVERAGE = 0.9
COVERAGES = (*(j / 20 for j in range(1, 10)), *(j / 200 for j in range(100, 200)), 0.999, 0.9999)
"""Widths are stored for these, so that an export needs no row's residual."""
LARGEST_TARGET = 1e15
"""Standardised targets are clipped here, which keeps their squares inside float32."""
# Standardised targets are rounded to float32, and a prediction and its interval to float64.
_TARGET_ROUNDING, _SUM_ROUNDING = 2.0**-23, 2.0**-48


class Target(NamedTuple):
    """A prediction is centre + scale · exp(log_gain) · f(x)."""

    centre: float
    scale: float
    log_gain: float

    def residuals(self, outputs: HostOutputs, y: HostArray) -> HostArray:
        """Measure each row's miss in the target's own units, from standardised targets."""
        return self.scale * np.abs(regression_outputs(*outputs, self.log_gain) - y)

    def ceilings(self, outputs: HostOutputs, y: HostArray) -> HostArray:
        """Bound each row's miss, with every rounding counted against it."""
        misses, sizes = self.residuals(outputs, y), self.scale * abs(y.astype(float))
        rounding = _TARGET_ROUNDING * sizes + _SUM_ROUNDING * (abs(self.centre) + sizes + misses)
        return np.where(
            (abs(y) < 0.99 * LARGEST_TARGET) & (misses < np.inf), misses + rounding, np.inf
        )


def errors_in_units(misses: HostArray, y: HostArray, scale: float, mean: float) -> dict[str, float]:
    """Give the RMSE and the MAE, and those of predicting `mean` for the standardised `y`."""
    found = {}
    for prefix, each in (("", misses), ("baseline_", scale * abs(y.astype(float) - mean))):
        found[f"{prefix}rmse"] = float(vector_norm(each, 2) / math.sqrt(len(each)))
        found[f"{prefix}mae"] = float(np.sum(each / len(each)))
    return {key: value for key, value in found.items() if math.isfinite(value)}


@dataclass(frozen=True)
class Intervals:
    """How far from its prediction a new row's target lies, for each share of such rows.

    Each width holds on its own, with probability 1 - δ over the draw of the rows that it rests on.

    Attributes:
        rows_from: "test", or "train" for a run that picked its rows.
        rows: How many of those there were.
        delta: The failure probability.
        divisor: What δ was divided by, for the choices that could have been made.
        picked: How many of the rows were picked.
        withheld: Why there is no interval at any coverage, if there is none.
        half_widths: By coverage, as text, where there are enough rows.
    """

    rows_from: Literal["train", "test"]
    rows: int
    delta: float
    divisor: float
    picked: int = 0
    withheld: str | None = None
    half_widths: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def held_out(cls, ceilings: HostArray, provenance: Provenance, delta: float) -> Self:
        """Take Wilks's tolerance limits of the test rows' misses."""
        ceilings = ceilings.copy()
        ceilings[provenance.forfeited_test_rows] = np.inf
        reason = provenance.why_no_bound("test")
        return cls("test", len(ceilings), delta, provenance.sweep_runs, 0, reason)._filled(ceilings)

    @classmethod
    def from_picks(
        cls,
        ceilings: HostArray,
        picks: PickedRows,
        provenance: Provenance,
        delta: float,
        divisor: float,
    ) -> Self:
        """Fill the compression set up with the other counted rows that are missed the most."""
        reason = provenance.why_no_bound("picked")
        counts = divisor * picks.stops, len(picks.picked)
        bare = cls("train", len(ceilings), delta, *counts, reason)
        return bare._filled(np.delete(ceilings, picks.picked))

    def half_width(self, coverage: float = USUAL_COVERAGE) -> float:
        """Give the w for which prediction ± w holds at least this share of new rows' targets.

        Raises `PnnjaxError` with the reason if there is none.
        """
        if probability("coverage", coverage) > COVERAGES[-1]:
            raise PnnjaxError(
                f"coverage {coverage} is past the limit of {COVERAGES[-1]}; give less"
            )
        stored = next(each for each in COVERAGES if each >= coverage - 1e-15)
        if str(stored) not in self.half_widths:
            raise PnnjaxError(
                f"there is no {100 * coverage:g}% interval, as {self._why_not(stored)}"
            )
        return self.half_widths[str(stored)]

    def rank(self, coverage: float, rows: int | None = None) -> int | None:
        """Find the place of the width among the unpicked rows' misses, from 0 for the largest."""
        arguments = self.rows if rows is None else rows, 1 - coverage, self.delta / self.divisor
        if self.rows_from == "test":
            return max_outside(*arguments)
        size = largest_compression_set(*arguments)
        return None if size is None or size <= self.picked else size - self.picked - 1

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _filled(self, ceilings: HostArray) -> Self:
        if self.withheld:
            return self
        descending, ranks = np.sort(ceilings)[::-1], {c: self.rank(c) for c in COVERAGES}
        widths = {str(c): float(descending[rank]) for c, rank in ranks.items() if rank is not None}
        return replace(self, half_widths={c: w for c, w in widths.items() if math.isfinite(w)})

    def _why_not(self, coverage: float) -> str:
        if self.withheld:
            return self.withheld
        if self.rank(coverage) is not None:
            return "too many rows repeat others or are missed by no finite amount; ask for less"
        needed = rows_needed(partial(self.rank, coverage), 0)
        if self.rows_from == "test":
            return (
                f"it needs {needed:,} test rows and there are {self.rows:,}; raise test_fraction, "
                "or ask for less coverage"
            )
        return (
            f"with {self.picked:,} rows picked it needs {needed:,} counted rows and there are "
            f"{self.rows:,}; pick fewer, or ask for less coverage"
        )


def interval_record(intervals: Intervals, coverage: float = USUAL_COVERAGE) -> dict[str, Any]:
    """Give one interval's figures, or the reason why there is none."""
    try:
        width = intervals.half_width(coverage)
    except PnnjaxError as refusal:
        return {"interval": None, "no_interval": str(refusal)}
    about = {key: getattr(intervals, key) for key in ("rows_from", "rows", "delta")}
    return {"interval": {"coverage": coverage, "half_width": width, **about}}
