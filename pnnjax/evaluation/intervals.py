"""Prediction intervals for a regression, and its errors in the units of the target.

An interval is the prediction ± w, where w is one of the largest absolute residuals on some rows.
Its rank is chosen so that, with probability 1 - δ, a given share of new targets falls inside.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np

from pnnjax.bounds.checks import probability
from pnnjax.bounds.counting import largest_compression_set, max_outside, rows_needed
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import Budget, Withheld
from pnnjax.evaluation.outputs import Limits, regression_outputs
from pnnjax.evaluation.problem import MAX_TARGET
from pnnjax.models.network import HostOutputs
from pnnjax.norms import vector_norm
from pnnjax.utils.arrays import HostArray

USUAL_COVERAGE = 0.9
COVERAGES = (*(j / 20 for j in range(1, 10)), *(j / 200 for j in range(100, 200)), 0.999, 0.9999)
"""Widths are stored for these, so that an export needs no row's residual."""
# Relative rounding errors: of a float32 target, and of the float64 sums in an interval's ends.
_TARGET_ROUNDING, _SUM_ROUNDING = 2.0**-23, 2.0**-48


class OutputScale(NamedTuple):
    """The map from a regression's output f(x) to centre + scale · exp(log_gain) · f(x).

    If there are `limits`, exp(log_gain) · f(x) is first clipped to them.
    """

    centre: float
    scale: float
    log_gain: float
    limits: Limits = None

    def standardised(self, outputs: HostOutputs) -> HostArray:
        """Compute the predictions, before their scale and their centre are restored."""
        return np.asarray(regression_outputs(*outputs, self.log_gain, self.limits))

    def predictions(self, outputs: HostOutputs) -> HostArray:
        """Compute the predictions in the target's units."""
        return self.centre + self.scale * self.standardised(outputs)

    def residuals(self, outputs: HostOutputs, y: HostArray) -> HostArray:
        """Compute each row's absolute residual in the target's units, from standardised `y`."""
        return self.scale * np.abs(self.standardised(outputs) - y)

    def ceilings(self, outputs: HostOutputs, y: HostArray) -> HostArray:
        """Bound each row's absolute residual from above, allowing for all rounding.

        The bound is infinite where the target was clipped or the prediction is not finite.
        """
        misses, sizes = self.residuals(outputs, y), self.scale * abs(y.astype(float))
        rounding = _TARGET_ROUNDING * sizes + _SUM_ROUNDING * (abs(self.centre) + sizes + misses)
        return np.where((abs(y) < 0.99 * MAX_TARGET) & (misses < np.inf), misses + rounding, np.inf)


@dataclass(frozen=True)
class ErrorsInUnits:
    """A regression's errors in the target's units, beside those of predicting the training mean.

    A value is None if it is not finite.
    """

    rmse: float | None = None
    mae: float | None = None
    baseline_rmse: float | None = None
    baseline_mae: float | None = None
    baseline_r2: float | None = None


def errors_in_units(misses: HostArray, y: HostArray, scale: float, mean: float) -> ErrorsInUnits:
    """Summarise the absolute residuals `misses`. `y` and its training `mean` are standardised."""
    found = {}
    for prefix, each in (("", misses), ("baseline_", scale * abs(y.astype(float) - mean))):
        found[f"{prefix}rmse"] = float(vector_norm(each, 2) / math.sqrt(len(each)))
        found[f"{prefix}mae"] = float(np.sum(each / len(each)))
    finite = {key: value for key, value in found.items() if math.isfinite(value)}
    return ErrorsInUnits(**finite, baseline_r2=r_squared(mean, y))


def r_squared(predicted: object, y: HostArray) -> float | None:
    """Compute the coefficient of determination, or None if the targets are all equal."""
    return float(1 - np.mean((y - predicted) ** 2) / y.var()) if np.ptp(y) else None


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
        """Take Wilks's tolerance limits of upper bounds on the test rows' absolute residuals."""
        budget, ceilings = Budget(delta, provenance), ceilings.copy()
        ceilings[budget.provenance.forfeited_test_rows] = np.inf
        empty = cls("test", len(ceilings), budget.delta, budget.divisor("test"))
        return empty._with_widths(ceilings, budget.share("test"))

    @classmethod
    def from_picks(cls, ceilings: HostArray, picked: HostArray, budget: Budget) -> Self:
        """Internal: compute the widths by sample compression, from the counted rows' residuals.

        The compression set is the picked rows, together with those that have the largest residuals.
        """
        empty = cls("train", len(ceilings), budget.delta, budget.divisor("picked"), len(picked))
        return empty._with_widths(np.delete(ceilings, picked), budget.share("picked"))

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
        """Find the rank of the width among the unpicked rows' residuals, from 0 for the largest."""
        arguments = self.rows if rows is None else rows, 1 - coverage, self.delta / self.divisor
        if self.rows_from == "test":
            return max_outside(*arguments)
        size = largest_compression_set(*arguments)
        return None if size is None or size <= self.picked else size - self.picked - 1

    def _with_widths(self, ceilings: HostArray, share: float | Withheld) -> Self:
        """Fill in the width at each coverage from these residuals, unless δ is withheld."""
        if isinstance(share, Withheld):
            return replace(self, withheld=share.reason)
        descending, ranks = np.sort(ceilings)[::-1], {c: self.rank(c) for c in COVERAGES}
        widths = {str(c): float(descending[rank]) for c, rank in ranks.items() if rank is not None}
        return replace(self, half_widths={c: w for c, w in widths.items() if math.isfinite(w)})

    def _why_not(self, coverage: float) -> str:
        """Explain why there is no width at this coverage, and what would give one."""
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
