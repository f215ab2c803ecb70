"""A zero-padded convolution of stride 1, as matrix products.

Images are (count, height, width, channels), and filters (out, side, side, in). XLA's own
convolution is not used: on a CPU its gradient is many times slower inside a compiled loop.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pnnjax.norms import namespace

Array = Any

# With fewer channels, Winograd's transforms cost more than the multiplications that they save.
_FEWEST_FOR_WINOGRAD = 8


def _along_both_sides(*rows: list[float]) -> Array:
    return np.kron(rows, rows).astype("f4")


# F(2×2, 3×3) of Lavin and Gray (2016): a tile of four outputs from 16 products in place of 36.
_FROM_WINDOW = _along_both_sides([1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1])
_FROM_FILTER = _along_both_sides([1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1])
_TO_TILE = _along_both_sides([1, 1, 1, 0], [0, 1, -1, -1])


def convolved(images: Array, filters: Array) -> Array:
    """NumPy arrays get plain sums of products, which is what the rounding allowances assume."""
    if namespace(images, filters) is not np:
        dtype = jnp.result_type(images, filters, float)
        return _traced(jnp.asarray(images, dtype), jnp.asarray(filters, dtype))
    out, side = filters.shape[:2]
    windows = sliding_window_view(_padded(images, side), (side, side), axis=(1, 2))
    patches = np.moveaxis(windows, 3, 5).reshape(-1, filters[0].size)
    return (patches @ filters.reshape(out, -1).T).reshape(*images.shape[:3], out)


def _padded(images: Array, side: int) -> Array:
    edge = (side // 2, side // 2)
    return namespace(images).pad(images, ((0, 0), edge, edge, (0, 0)))


def _forward(images: Array, filters: Array) -> tuple[Array, tuple[Array, Array]]:
    count, height, width, _ = images.shape
    out = len(filters)
    if not _suits_winograd(filters):
        patches = _patches(images, filters.shape[1])
        values = patches.T @ filters.reshape(out, -1).T
        return values.reshape(count, height, width, out), (patches, filters)
    windows = _transformed_windows(images)
    products = windows @ jnp.einsum("ak,okc->aco", _FROM_FILTER, filters.reshape(out, 9, -1))
    down, across = _tiles(images)
    tiles = (_TO_TILE @ products.reshape(16, -1)).reshape(2, 2, count, down, across, out)
    values = tiles.transpose(2, 3, 0, 4, 1, 5).reshape(count, 2 * down, 2 * across, out)
    return values[:, :height, :width], (windows, filters)


def _backward(kept: tuple[Array, Array], slopes: Array) -> tuple[Array, Array]:
    windows, filters = kept
    count, height, width, out = slopes.shape
    # A convolution's transpose is the one with its filters turned round.
    to_images = _traced(slopes, filters[:, ::-1, ::-1].transpose(3, 1, 2, 0))
    if not _suits_winograd(filters):
        return to_images, (windows @ slopes.reshape(-1, out)).T.reshape(filters.shape)
    down, across = _tiles(slopes)
    whole = jnp.pad(slopes, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)))
    tiles = whole.reshape(count, down, 2, across, 2, out).transpose(2, 4, 0, 1, 3, 5)
    products = (_TO_TILE.T @ tiles.reshape(4, -1)).reshape(16, -1, out)
    transformed = jnp.einsum("atc,ato->aco", windows, products)
    return to_images, jnp.einsum("ak,aco->okc", _FROM_FILTER, transformed).reshape(filters.shape)


@jax.custom_vjp
def _traced(images: Array, filters: Array) -> Array:
    return _forward(images, filters)[0]


_traced.defvjp(_forward, _backward)


def _suits_winograd(filters: Array) -> bool:
    return bool(filters.shape[1] == 3 and filters.shape[3] >= _FEWEST_FOR_WINOGRAD)


def _tiles(images: Array) -> tuple[int, int]:
    return (images.shape[1] + 1) // 2, (images.shape[2] + 1) // 2


def _patches(images: Array, side: int) -> Array:
    """(side² · channels, positions). With the channels first, whole lines of pixels are copied."""
    _, height, width, channels = images.shape
    planes = jax.lax.optimization_barrier(_padded(images, side).transpose(3, 0, 1, 2))
    shifted = [planes[:, :, i : i + height, j : j + width] for i, j in np.ndindex(side, side)]
    return jnp.concatenate(shifted).reshape(side**2 * channels, -1)


def _transformed_windows(images: Array) -> Array:
    """(16, tiles, channels), from the 4×4 window around each tile."""
    count, height, width, channels = images.shape
    down, across = _tiles(images)
    padded = jnp.pad(images, ((0, 0), (1, 1 + height % 2), (1, 1 + width % 2), (0, 0)))
    cells = jax.lax.optimization_barrier(padded.reshape(count, down + 1, 2, across + 1, 2, -1))
    windows = jnp.stack(
        [
            cells[:, i // 2 : i // 2 + down, i % 2, j // 2 : j // 2 + across, j % 2]
            for i, j in np.ndindex(4, 4)
        ]
    )
    return (_FROM_WINDOW @ windows.reshape(16, -1)).reshape(16, -1, channels)
