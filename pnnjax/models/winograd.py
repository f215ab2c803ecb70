"""A 3×3 convolution by F(2×2, 3×3) of Lavin and Gray (2016): 16 products for a tile, and not 36."""

import itertools
from functools import partial, reduce
from operator import add

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.utils.arrays import Array

# With fewer channels, the transforms cost more than the multiplications that they save.
_FEWEST_CHANNELS = 8
# The transforms are sums whose terms cancel, and a GPU would round each term to TF32's ten bits.
_EXACT = jax.lax.Precision.HIGHEST
_exact_product = partial(jnp.matmul, precision=_EXACT)


def _along_both_sides(*rows: list[float]) -> Array:
    return np.kron(rows, rows).astype("f4")


_FROM_WINDOW = _along_both_sides([1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1])
_FROM_FILTER = _along_both_sides([1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1])
_TO_TILE = _along_both_sides([1, 1, 1, 0], [0, 1, -1, -1])


def suits(filters: Array) -> bool:
    return bool(filters.shape[1] == 3 and filters.shape[3] >= _FEWEST_CHANNELS)


def convolved(images: Array, filters: Array) -> Array:
    """Images are (count, height, width, in), and filters (out, 3, 3, in)."""
    (count, height, width, channels), out = images.shape, len(filters)
    windows = _windows(jnp.pad(images, ((0, 0), (0, height % 2), (0, width % 2), (0, 0))))
    down, across = windows.shape[3:5]
    transformed = _exact_product(_FROM_WINDOW, windows.reshape(16, -1)).reshape(16, -1, channels)
    taps = filters.reshape(out, 9, -1)
    products = transformed @ jnp.einsum("ak,okc->aco", _FROM_FILTER, taps, precision=_EXACT)
    tiles = _exact_product(_TO_TILE, products.reshape(16, -1)).reshape(
        2, 2, count, down, across, out
    )
    values = tiles.transpose(2, 3, 0, 4, 1, 5).reshape(count, 2 * down, 2 * across, out)
    return values[:, :height, :width]


@jax.custom_jvp
def _windows(images: Array) -> Array:
    """(4, 4, count, down, across, channels): the window around each tile of 2×2 pixels."""
    count, height, width, channels = images.shape
    down, across = height // 2, width // 2
    padded = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    cells = jax.lax.optimization_barrier(padded.reshape(count, down + 1, 2, across + 1, 2, -1))
    places = [
        cells[:, i // 2 : i // 2 + down, i % 2, j // 2 : j // 2 + across, j % 2]
        for i, j in np.ndindex(4, 4)
    ]
    return jnp.stack(places).reshape(4, 4, count, down, across, channels)


def _overlapped(windows: Array) -> Array:
    """Transpose `_windows`. Written so, each pixel adds four numbers, and not 16."""
    count, down, across, channels = windows.shape[2:]

    def pixels(row: int, column: int) -> Array:
        """Add up one pixel of each tile, from its own window and the rims of three others."""
        rows, columns = (((k + 1, 0), (3 - 3 * k, 1 - 2 * k)) for k in (row, column))
        pairs = itertools.product(rows, columns)
        return reduce(
            add, (_shifted(windows[i, j], down, right) for (i, down), (j, right) in pairs)
        )

    lines = [jnp.concatenate([pixels(row, 0), pixels(row, 1)], axis=3) for row in range(2)]
    return jnp.stack(lines, axis=2).reshape(count, 2 * down, 2 * across, channels)


def _shifted(tiles: Array, lower: int, right: int) -> Array:
    zero = jnp.zeros((), tiles.dtype)
    return jax.lax.pad(tiles, zero, [(0, 0, 0), (lower, -lower, 0), (right, -right, 0), (0, 0, 0)])


# Forward mode is the transpose of `_overlapped`, so that reverse mode comes back to that.
_windows.defjvps(lambda tangent, windows, _: jax.linear_transpose(_overlapped, windows)(tangent)[0])
