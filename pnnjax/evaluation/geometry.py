"""Where the rows lie under the kernel cos^D. It does not depend on the weights, so it is kept."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pnnjax.bounds.pac_bayes import search_rows
from pnnjax.bounds.posterior import MAX_RESERVED, Directions
from pnnjax.evaluation.verified import near_one
from pnnjax.norms import integer_power
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, by_blocks, take_rows

_EPS = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Geometry:
    """The directions of the reserved rows, and the noise that they leave on the counted rows."""

    x: AnyRows
    x_reserved: AnyRows
    degree: int
    unused_columns: int = 0
    """Those dropped from a sparse file. The counted rows chose them, so they count as present."""
    _variances: dict[int, HostArray] = field(default_factory=dict)

    @cached_property
    def anchors(self) -> HostArray:
        """The reserved rows that are used. A row of zeros has no direction."""
        rows = self.x_reserved[:MAX_RESERVED]
        return rows[np.any(rows != 0, axis=1)]

    @cached_property
    def directions(self) -> Directions:
        # A cosine errs by at most (2n + 8)ε, and its power by D times as much, and Dε.
        columns = self.x.shape[1] + self.unused_columns
        error = 1.01 * min(self.degree, 2**60) * (2 * columns + 10) * _EPS
        if error > 1e-6 or not len(self.anchors):
            return Directions.none()
        # Without their columns of zeros, whose number must not so much as change the rounding.
        unit = _unit(self.anchors[:, np.any(self.anchors != 0, axis=0)])
        kernel = self._powers(unit @ unit.T)
        return Directions.of((kernel + kernel.T) / 2, error)

    @cached_property
    def log_lengths(self) -> HostArray:
        """ln of each counted row's ℓ2 norm."""
        squares = by_blocks(lambda rows: np.einsum("ij,ij->i", rows, rows), self.x)
        return np.log(squares, dtype=float) / 2

    def variances_of(self, x: AnyRows) -> HostArray:
        """(rows, strengths): v(x) at each λ, in float32 as every row's is kept."""
        if not len(self.directions.spectrum):
            return np.ones((len(x), 1))
        variances, kernel = self.directions.variances, self._kernel
        return by_blocks(lambda rows: variances(kernel(rows)).astype(np.float32), x, max_rows=512)

    def variances(self, count: int) -> HostArray:
        """Those of `search_rows` of the counted rows."""
        rows = search_rows(len(self.x), count)
        if 1 in self._variances:
            return self._variances[1][rows]
        if rows.step not in self._variances:
            self._variances[rows.step] = self.variances_of(take_rows(self.x, rows))
        return self._variances[rows.step]

    def all_variances(self) -> HostArray:
        """Those of the reserved rows and then the counted rows, which keep no copy of their own."""
        whole = np.concatenate([self.variances_of(self.x_reserved), self.variances(len(self.x))])
        self._variances[1] = whole[len(self.x_reserved) :]
        return whole

    @cached_property
    def _unit_anchors(self) -> HostArray:
        return _unit(self.anchors)

    def _kernel(self, x: HostArray) -> HostArray:
        return self._powers(_unit(x) @ self._unit_anchors.T)

    def _powers(self, cosines: HostArray) -> HostArray:
        return np.asarray(integer_power(np.clip(cosines, -1, 1, out=cosines), self.degree))


def _unit(x: HostArray) -> HostArray:
    x = near_one(x)
    return x / np.maximum(np.sqrt(np.einsum("ij,ij->i", x, x)), 1e-300)[:, None]
