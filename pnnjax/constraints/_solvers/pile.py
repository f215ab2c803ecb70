"""Several matrices that lie one below another in a single array, so that one program serves all.

On a CPU, XLA compiles each reduction, and each logarithm or quotient that is used twice, as a
function of its own. Each takes about as long whatever the size of the array. So a solver compiles
slowly if it has many such operations, and a pile lets a network's layers share them.
"""

import math
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints._solvers.precision import relative_norms, sum_rows_together
from pnnjax.norms import fraction_of


def _reduce_by_maximum(values: Array, least: float) -> Array:
    """Return each row's maximum, from the same loop that computes the values."""
    # XLA stores the values of a lone reduction, and reduces them in stages. With a second, idle
    # operand it compiles one loop, provided that the second result is used.
    largest, zeros = jax.lax.reduce(
        (values, jnp.zeros(values.shape, jnp.int32)),
        (jnp.asarray(least, values.dtype), jnp.int32(0)),
        lambda left, right: (jnp.maximum(left[0], right[0]), left[1] + right[1]),
        (1,),
    )
    return (largest + zeros)[:, None]


def _largest_magnitudes(w: Array) -> Array:
    """Return what `row_maxima` does, from a single loop."""
    # Magnitudes are in the same order as their bits, and XLA vectorises a maximum of integers.
    bits = jnp.abs(w).view(f"int{np.finfo(w.dtype).bits}")
    return jnp.maximum(_reduce_by_maximum(bits, 0).view(w.dtype), np.finfo(w.dtype).tiny)


class PileNorms(NamedTuple):
    """The norm of each matrix as two factors, as from `precision.measure`, and the rows' maxima."""

    unit: Array
    rest: Array
    largest: Array


class Pile(NamedTuple):
    """The layout of a pile. Its methods take a column with an entry for each row, unless stated."""

    heights: tuple[int, ...]
    """The number of rows of each matrix."""

    def to_rows(self, values: Array) -> Array:
        """Turn a column with an entry for each matrix into one with an entry for each row."""
        # XLA folds these selections into their users, which it does not do with indexing.
        column, row = values[:1], np.arange(sum(self.heights))[:, None]
        for index, start in enumerate(accumulate(self.heights[:-1]), 1):
            column = jnp.where(row >= start, values[index : index + 1], column)
        return jnp.broadcast_to(column, row.shape)

    def by_matrix(self, column: Array, fill: float = 0) -> Array:
        """Lay a column out with one row for each matrix, and `fill` in the others' places."""
        is_own = np.repeat(np.eye(len(self.heights), dtype=bool), self.heights, axis=1)
        return jnp.where(is_own, column.T, fill)

    def maximum(self, column: Array) -> Array:
        """Return the largest entry for each matrix."""
        return _reduce_by_maximum(self.by_matrix(column, -math.inf), -math.inf)

    def sums(self, *columns: Array) -> tuple[Array, ...]:
        """Sum each column over each matrix."""
        return sum_rows_together(*map(self.by_matrix, columns))

    def measure(self, w: Array, q: float, p: float) -> PileNorms:
        """Measure each matrix of the pile `w` in the (q,p) norm."""
        largest = _largest_magnitudes(w)
        unit = self.maximum(largest)
        rest = self._norms(w, largest, fraction_of(largest, self.to_rows(unit)), q, p)
        return PileNorms(unit, rest, largest)

    def normalize(self, w: Array, q: float, p: float) -> Array:
        """Scale each matrix to norm 1. Its norm must be far from overflow and from underflow."""
        largest = _largest_magnitudes(w)
        return w * self.to_rows(1 / self._norms(w, largest, largest, q, p))

    def _norms(self, w: Array, largest: Array, scaled: Array, q: float, p: float) -> Array:
        """Return each matrix's norm, in the units in which the rows' maxima are `scaled`."""
        norms = scaled * relative_norms(w, largest, q)
        top = self.maximum(norms)
        return top * relative_norms(self.by_matrix(norms), top, p)
