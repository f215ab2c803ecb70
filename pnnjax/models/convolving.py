"""Convolution and pooling as JAX compiles them, with the convolution as matrix products.

Images are (count, height, width, channels), and filters (out, side, side, in). XLA's own
convolution is not used: on a CPU its gradient is many times slower inside a compiled loop.
"""

from functools import reduce
from operator import add

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.models import winograd
from pnnjax.utils.arrays import Array


def convolved(images: Array, filters: Array) -> Array:
    """Stride 1 and zero padding."""
    dtype = jnp.result_type(images, filters, float)
    method = winograd.convolved if winograd.suits(filters) else _by_pairs
    return method(jnp.asarray(images, dtype), jnp.asarray(filters, dtype))


def _by_pairs(images: Array, filters: Array) -> Array:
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
