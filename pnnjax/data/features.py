"""Fixed maps from images to vectors. None of them looks at any other image.

Their constants were developed on Fashion-MNIST (docs/allowance.md). Stored runs name their map,
so a changed map needs a new name.
"""

import math
from collections.abc import Iterator

import numpy as np

from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, HostArray


def pixels(images: Array) -> Array:
    # JAX reads `float` as its own default precision.
    return images.reshape(len(images), -1).astype(float)


def root_pixels(images: Array) -> Array:
    if isinstance(images, np.ndarray) and images.dtype.kind == "u":
        return np.sqrt(images.reshape(len(images), -1), dtype=float)
    return _root(pixels(images))


def _root(values: Array) -> Array:
    xp = namespace(values)
    if xp is np:
        return np.sign(values) * np.sqrt(np.abs(values))
    # The slope at 0 is infinite, and is taken as 0.
    return xp.sign(values) * xp.sqrt(xp.where(values == 0, 1, abs(values)))


def _grey(images: HostArray) -> HostArray:
    """Average the channels, scale each image's brightest pixel to 1, and take square roots."""
    grey = images.astype(np.float64) if images.ndim == 3 else images.mean(axis=3, dtype=np.float64)
    peak = abs(grey).max(axis=(1, 2), keepdims=True)
    return np.asarray(_root((grey / np.where(peak == 0, 1, peak)).astype(np.float32)))


def _windows(side: int) -> HostArray:
    """Gaussian windows along an image's side: for 28 pixels, 3 apart and 2 wide."""
    stride = max(3 * side / 28, 1.0)
    cells = math.ceil(side / stride)
    centres = (np.arange(cells) - (cells - 1) / 2) * stride + (side - 1) / 2
    windows = np.exp(-(((np.arange(side) - centres[:, None]) / (2 * stride / 3)) ** 2) / 2)
    return (windows / windows.sum(axis=1, keepdims=True)).astype(np.float32)


def _neighbour_mean(cells: int) -> HostArray:
    near = abs(np.arange(cells) - np.arange(cells)[:, None]) <= 1
    return (near / near.sum(axis=1, keepdims=True)).astype(np.float32)


def _along_both_sides(planes: HostArray, down: HostArray, across: HostArray) -> HostArray:
    narrowed = planes.reshape(-1, planes.shape[-1]) @ across.T
    return down @ narrowed.reshape(*planes.shape[:-1], -1)


def _describe(channels: Iterator[HostArray], shape: tuple[int, ...]) -> HostArray:
    """Pool non-negative channels over cells, and keep what sets each cell apart."""
    down, across = (_windows(side) for side in shape)
    cells = np.sqrt(np.stack([_along_both_sides(c, down, across) for c in channels], axis=1))
    cells /= np.linalg.norm(cells, axis=1, keepdims=True) + 0.3
    # A bound pays for a vector's whole length, so what neighbouring cells share is waste.
    cells -= 0.5 * _along_both_sides(cells, *map(_neighbour_mean, cells.shape[2:]))
    flat = cells.reshape(len(cells), -1)
    return flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-9)


def _orientations(across: HostArray, down: HostArray, bins: int) -> Iterator[HostArray]:
    """Share each vector's length between the two bins nearest its angle."""
    position = (np.arctan2(down, across) * np.float32(bins / (2 * np.pi))) % bins
    length = np.hypot(across, down)
    for centre in range(bins):
        distance = abs(position - centre)
        yield length * np.maximum(1 - np.minimum(distance, bins - distance), 0)


def gradients(images: HostArray) -> HostArray:
    grey = np.pad(_grey(images), ((0, 0), (1, 1), (1, 1)))
    across, down = grey[:, :, 2:] - grey[:, :, :-2], grey[:, 2:] - grey[:, :-2]
    across = (across[:, 2:] + 2 * across[:, 1:-1] + across[:, :-2]) / 4
    down = (down[:, :, 2:] + 2 * down[:, :, 1:-1] + down[:, :, :-2]) / 4
    return _describe(_orientations(across, down, 16), images.shape[1:3])


def _morlet(shape: tuple[int, ...], scale: int, angle: float) -> HostArray:
    down, across = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij")
    along = (across * math.cos(angle) + down * math.sin(angle)) / scale
    beside = (down * math.cos(angle) - across * math.sin(angle)) / scale
    envelope = np.exp(-(along**2 + (beside / 2) ** 2) / (2 * 0.8**2))
    envelope /= envelope.sum()
    wave = np.exp(0.75j * np.pi * along)
    return np.fft.fft2(envelope * (wave - (envelope * wave).sum())).astype(np.complex64)


def scattering(images: HostArray) -> HostArray:
    from scipy import fft

    spectrum = fft.fft2(np.pad(_grey(images), ((0, 0), (2, 2), (2, 2))))
    moduli = (
        abs(fft.ifft2(spectrum * _morlet(spectrum.shape[1:], scale, np.pi * j / 8)))[:, 2:-2, 2:-2]
        for scale in (1, 2)
        for j in range(8)
    )
    return _describe(moduli, images.shape[1:3])
