"""Fast convolution and pooling for JAX arrays, written as matrix products and slices.

XLA's own convolution is not used: on a CPU, its gradient is many times slower inside a compiled
loop. Images are (count, height, width, channels), and filters are (out, side, side, in).
"""

import itertools
from functools import partial, reduce
from operator import add

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.utils.arrays import Array


def convolve(images: Array, filters: Array) -> Array:
    """Convolve with stride 1 and zero padding, by the method that suits the filters."""
    dtype = jnp.result_type(images, filters, float)
    method = convolve_winograd if _suits_winograd(filters) else _convolve_by_pairs
    return method(jnp.asarray(images, dtype), jnp.asarray(filters, dtype))


def _convolve_by_pairs(images: Array, filters: Array) -> Array:
    """Convolve two neighbouring pixels at once, as one product with a banded matrix.

    With few channels that copies far less than a patch for each pixel would, in longer pieces.
    """
    (count, height, width, channels), (out, side) = images.shape, filters.shape[:2]
    pairs, half = (width + 1) // 2, side // 2
    padded = jnp.pad(images, ((0, 0), (half, half), (half, half + width % 2), (0, 0)))
    cells = padded.reshape(count, height + side - 1, -1, 2 * channels)
    lines = jnp.concatenate([cells[:, :, j : j + pairs] for j in range(half + 1)], axis=3)
    lines = jax.lax.optimization_barrier(lines)
    windows = jnp.concatenate([lines[:, i : i + height] for i in range(side)], axis=3)
    bands = jnp.stack([jnp.pad(filters, ((0, 0), (0, 0), (j, 1 - j), (0, 0))) for j in range(2)])
    values = windows.reshape(-1, windows.shape[3]) @ bands.reshape(2 * out, -1).T
    return values.reshape(count, height, 2 * pairs, out)[:, :, :width]


@jax.custom_jvp
def sum_of_four(squares: Array) -> Array:
    """Add up each 2×2 square. XLA fuses this with the power before it, but would not fuse `sum`."""
    return reduce(add, (squares[:, :, i, :, j] for i, j in np.ndindex(2, 2)))


# The transpose of `sum` is one broadcast, where that of the four slices would be four paddings.
sum_of_four.defjvps(lambda tangent, *_: tangent.sum(axis=(2, 4)))

# With fewer channels, the transforms cost more than the multiplications that they save.
_MIN_WINOGRAD_CHANNELS = 8
# The transforms are sums whose terms cancel, and a GPU would round each term to TF32's ten bits.
_EXACT = jax.lax.Precision.HIGHEST
_exact_product = partial(jnp.matmul, precision=_EXACT)


def _along_both_sides(*rows: list[float]) -> Array:
    """Turn a one-dimensional transform into the same transform along both image axes."""
    return np.kron(rows, rows).astype("f4")


_FROM_WINDOW = _along_both_sides([1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1])
_FROM_FILTER = _along_both_sides([1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1])
_TO_TILE = _along_both_sides([1, 1, 1, 0], [0, 1, -1, -1])


def _suits_winograd(filters: Array) -> bool:
    """Say whether the filters are 3×3, and have enough channels for Winograd's method to pay."""
    return bool(filters.shape[1] == 3 and filters.shape[3] >= _MIN_WINOGRAD_CHANNELS)


def convolve_winograd(images: Array, filters: Array) -> Array:
    """Convolve with 3×3 filters by Winograd's F(2×2, 3×3), as in Lavin and Gray (2016).

    Each tile of 2×2 output pixels takes 16 products for a pair of channels, instead of 36.
    """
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
    """Gather the 4×4 window around each 2×2 tile, as (4, 4, count, down, across, channels)."""
    count, height, width, channels = images.shape
    down, across = height // 2, width // 2
    padded = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    cells = jax.lax.optimization_barrier(padded.reshape(count, down + 1, 2, across + 1, 2, -1))
    slices = [
        cells[:, i // 2 : i // 2 + down, i % 2, j // 2 : j // 2 + across, j % 2]
        for i, j in np.ndindex(4, 4)
    ]
    return jnp.stack(slices).reshape(4, 4, count, down, across, channels)


def _add_overlaps(windows: Array) -> Array:
    """Add windows back into an image: the transpose of `_windows`.

    Written by hand, it adds four numbers for each pixel, where JAX's own transpose would add 16.
    """
    count, down, across, channels = windows.shape[2:]

    def pixels(row: int, column: int) -> Array:
        """Add up one pixel of each tile, from its own window and the rims of three others."""
        rows, columns = (((k + 1, 0), (3 - 3 * k, 1 - 2 * k)) for k in (row, column))
        pairs = itertools.product(rows, columns)
        return reduce(
            add, (_shift_tiles(windows[i, j], down, right) for (i, down), (j, right) in pairs)
        )

    lines = [jnp.concatenate([pixels(row, 0), pixels(row, 1)], axis=3) for row in range(2)]
    return jnp.stack(lines, axis=2).reshape(count, 2 * down, 2 * across, channels)


def _shift_tiles(tiles: Array, lower: int, right: int) -> Array:
    """Move the tiles down and to the right, by amounts that may be negative, filling with 0."""
    zero = jnp.zeros((), tiles.dtype)
    return jax.lax.pad(tiles, zero, [(0, 0, 0), (lower, -lower, 0), (right, -right, 0), (0, 0, 0)])


# Forward mode is the transpose of `_add_overlaps`, so that reverse mode comes back to that.
_windows.defjvps(
    lambda tangent, windows, _: jax.linear_transpose(_add_overlaps, windows)(tangent)[0]
)
