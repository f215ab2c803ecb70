"""Convolution and pooling on arrays, with the convolution as matrix products.

Images are (count, height, width, channels), and filters (out, side, side, in). XLA's own
convolution is not used: on a CPU its gradient is many times slower inside a compiled loop.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pnnjax.models import winograd
from pnnjax.norms import namespace

Array = Any


def convolved(images: Array, filters: Array) -> Array:
    """Stride 1 and zero padding. NumPy gets plain sums of products, as the allowances assume."""
    out, side = filters.shape[:2]
    if namespace(images, filters) is np:
        edge = (side // 2, side // 2)
        padded = np.pad(images, ((0, 0), edge, edge, (0, 0)))
        windows = sliding_window_view(padded, (side, side), axis=(1, 2))
        patches = np.moveaxis(windows, 3, 5).reshape(-1, filters[0].size)
        return (patches @ filters.reshape(out, -1).T).reshape(*images.shape[:3], out)
    dtype = jnp.result_type(images, filters, float)
    method = winograd.convolved if winograd.suits(filters) else _by_pairs
    return method(jnp.asarray(images, dtype), jnp.asarray(filters, dtype))


def _by_pairs(images: Array, filters: Array) -> Array:
    """Two neighbouring pixels at once, as one product with a banded matrix.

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


def pooled(images: Array, side: int) -> Array:
    """Means over disjoint squares. Pixels beyond the last whole square are dropped."""
    count, height, width, channels = images.shape
    down, across = height // side, width // side
    squares = images[:, : down * side, : across * side].reshape(
        count, down, side, across, side, channels
    )
    if namespace(images) is np or side != 2:
        return squares.sum(axis=(2, 4)) / side**2
    return _sum_of_four(squares) / 4


@jax.custom_vjp
def _sum_of_four(squares: Array) -> Array:
    """XLA fuses this with the power before it, which it does not do for `sum`."""
    return sum(squares[:, :, i, :, j] for i, j in np.ndindex(2, 2))


def _spread(_: None, slopes: Array) -> tuple[Array]:
    count, down, across, channels = slopes.shape
    return (jnp.broadcast_to(slopes[:, :, None, :, None], (count, down, 2, across, 2, channels)),)


_sum_of_four.defvjp(lambda squares: (_sum_of_four(squares), None), _spread)
