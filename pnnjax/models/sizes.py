"""Signals that say how large things get on the way through a network."""

import math
from dataclasses import dataclass, replace

from pnnjax.models.image import Viewable
from pnnjax.models.operators import Convolution, Grid, Operator
from pnnjax.utils.arrays import Matrix

_FLAT = (1, 1)
# Added to each logarithm as it enters, since later powers multiply its rounding.
_ROUNDED_UP = 1e-12


@dataclass(frozen=True)
class Units(Viewable):
    """How many entries a signal has, and the most that any signal before it had."""

    count: int
    most: int = 0

    def linear(self, w: Matrix) -> "Units":
        return Units(len(w), max(self.most, len(w)))

    def mapped(self, operator: Operator, w: Matrix | None) -> "Units":
        count = operator.units(self.count, w)
        return Units(count, max(self.most, self.count, count))

    def power(self, k: int, activation: str = "power") -> "Units":
        return self

    def times(self, other: "Units") -> "Units":
        return Units(max(self.count, other.count), max(self.most, other.most))

    plus = times

    def scaled(self, factor: float) -> "Units":
        return self

    def activate(self, function: object) -> "Units":
        return self


@dataclass(frozen=True)
class TensorGain(Viewable):
    """A ceiling on the units' coefficient tensors, when every matrix has (q,p) norm 1.

    At each pixel of `grid`, the ℓp norm over channels of the tensors' ℓq norms is at most
    exp(log_norm). docs/proofs.md proves each rule.
    """

    p: float
    log_norm: float = 0.0
    grid: Grid = _FLAT
    is_input: bool = True
    """The input's entries have no coefficient in common, and nor have their disjoint means."""

    def linear(self, w: Matrix) -> "TensorGain":
        return TensorGain(self.p, self._on(_FLAT), _FLAT, False)

    def mapped(self, operator: Operator, w: Matrix | None) -> "TensorGain":
        log_norm = self._on(operator.grid)
        if not isinstance(operator, Convolution):
            log_norm += operator.log_unrolled_gain(self.p) + _ROUNDED_UP if self.is_input else 0
            return replace(self, log_norm=log_norm, grid=operator.output_grid)
        if not self.is_input:
            window = math.prod(min(operator.side, length) for length in operator.grid)
            log_norm += math.log(window) / self.p + _ROUNDED_UP
        return TensorGain(self.p, log_norm, operator.grid, False)

    def power(self, k: int, activation: str = "power") -> "TensorGain":
        return replace(self, log_norm=k * self.log_norm)

    def times(self, other: "TensorGain") -> "TensorGain":
        return replace(self, log_norm=self.log_norm + other._on(self.grid))

    def _on(self, grid: Grid) -> float:
        """Move the ceiling to another grid, where the norm over all pixels bounds that of one."""
        if self.is_input or grid == self.grid:
            return self.log_norm
        return self.log_norm + math.log(math.prod(self.grid)) / self.p + _ROUNDED_UP
