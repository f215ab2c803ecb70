"""Several matrices that lie one below another in a single array, so that one program serves all.

On a CPU, XLA compiles each reduction, and each logarithm or quotient that is used twice, as a
function of its own. That takes about as long whatever the size of the array. So the time to compile
a solver depends on how many such operations it has, and a pile shares them among a network's layers.
"""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pnnjax.constraints._solvers.precision import relative_norms, sum_rows_together
from pnnjax.norms import fraction_of


def reduce_rows(values: Array, combine: Callable[[Array, Array], Array], start: float) -> Array:
    """Reduce each row to one number, in the same loop that computes the values."""
    # XLA stores the values of a lone reduction, and reduces them in stages. With a second, idle
    # operand it compiles one loop, provided that the second result is used.
    reduced, zeros = jax.lax.reduce(
        (values, jnp.zeros(values.shape, jnp.int32)),
        (jnp.asarray(start, values.dtype), jnp.int32(0)),
        lambda left, right: (combine(left[0], right[0]), left[1] + right[1]),
        (1,),
    )
    return (reduced + zeros)[:, None]


def _largest_magnitudes(w: Array) -> Array:
    """Return what `row_maxima` does, from a single loop."""
    # Magnitudes are in the same order as their bits, and XLA vectorises a maximum of integers.
    bits = jnp.abs(w).view(f"int{np.finfo(w.dtype).bits}")
    return jnp.maximum(reduce_rows(bits, jax.lax.max, 0).view(w.dtype), np.finfo(w.dtype).tiny)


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

    def _by_matrix(self, column: Array, fill: float = 0) -> Array:
        """Lay a column out with one row for each matrix, and `fill` in the others' places."""
        is_own = np.repeat(np.eye(len(self.heights), dtype=bool), self.heights, axis=1)
        return jnp.where(is_own, column.T, fill)

    def maximum(self, column: Array) -> Array:
        """Return the largest entry for each matrix."""
        return reduce_rows(self._by_matrix(column, -math.inf), jax.lax.max, -math.inf)

    def sums(self, *columns: Array) -> tuple[Array, ...]:
        """Sum each column over each matrix."""
        return sum_rows_together(*map(self._by_matrix, columns))

    def measure(self, w: Array, q: float, p: float) -> PileNorms:
        """Measure each matrix of the pile `w` in the (q,p) norm."""
        largest = _largest_magnitudes(w)
        unit = self.maximum(largest)
        norms = fraction_of(largest, self.to_rows(unit)) * relative_norms(w, largest, q)
        top = self.maximum(norms)
        return PileNorms(unit, top * relative_norms(self._by_matrix(norms), top, p), largest)
