"""Features for colour images from filters that are learned on the reserved rows, without labels.

This follows Coates, Lee and Ng (2011): whiten small patches, cluster them, and pool the
rectified responses. Stored runs hold the filters, so a changed response needs a new name.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

_SIDE = 5
_FILTERS = 256
_SAMPLED = 100_000
_ROUNDS = 10
# Added to a patch's variance, and to the patches' eigenvalues, so that noise is not blown up.
_CONTRAST_FLOOR, _WHITENING_FLOOR = 10 / 255**2, 0.1
_THRESHOLD = 0.5
_CELLS = 3
SMALLEST_SIDE = _SIDE + _CELLS
# Responses of this many images fit the processor's cache.
_BLOCK = 4


@dataclass(frozen=True, eq=False)
class PatchFeatures:
    """Both signs of each filter's response, thresholded, squared, pooled and raised to 1/4."""

    filters: HostArray
    """(patch size, filters), with the whitening folded in."""
    offsets: HostArray
    unit: float
    """The range of the reserved rows' pixels."""

    @classmethod
    def fit(cls, images: HostArray) -> Self:
        if min(images.shape[1:3]) < SMALLEST_SIDE:
            raise PnnjaxError(
                f"features 'patches' needs images of at least {SMALLEST_SIDE} pixels a side, and "
                f"these have shape {images.shape[1:]}; put the channels last, or use features sqrt"
            )
        rng = np.random.default_rng(0)
        unit = float(images.max()) - float(images.min()) or 1.0
        windows = _windows(images)
        places = tuple(rng.integers(size, size=_SAMPLED) for size in windows.shape[:3])
        patches = _normalised(windows[places].reshape(_SAMPLED, -1), unit)
        mean = patches.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(patches, rowvar=False))
        whitening = (axes / np.sqrt(np.maximum(variances, 0) + _WHITENING_FLOOR)) @ axes.T
        filters = whitening @ _centroids(((patches - mean) @ whitening).astype("f4"), rng).T
        return cls(filters.astype("f4"), (mean @ filters).astype("f4"), unit)

    def __call__(self, images: HostArray) -> HostArray:
        blocks = range(0, len(images), _BLOCK)
        return np.concatenate([self._describe(images[j : j + _BLOCK]) for j in blocks])

    def _describe(self, images: HostArray) -> HostArray:
        windows = _windows(images)
        count, down, across = windows.shape[:3]
        patches = _normalised(windows.reshape(count * down * across, -1), self.unit)
        responses = patches @ self.filters
        responses -= self.offsets
        pooling, pooled = np.kron(_cells(down), _cells(across)), []
        for signed in (responses - _THRESHOLD, -_THRESHOLD - responses):
            np.square(np.maximum(signed, 0, out=signed), out=signed)
            pooled.append(pooling @ signed.reshape(count, down * across, -1))
        return np.sqrt(np.sqrt(np.concatenate(pooled, axis=1))).reshape(count, -1)


def _windows(images: HostArray) -> HostArray:
    """(images, down, across, side, side, channels), as a view."""
    planes = images.reshape(*images.shape[:3], -1)
    return np.moveaxis(sliding_window_view(planes, (_SIDE, _SIDE), axis=(1, 2)), 3, 5)


def _normalised(patches: HostArray, unit: float) -> HostArray:
    """Each patch with its brightness and its contrast taken out."""
    patches = np.divide(patches, unit, dtype=np.float32 if patches.itemsize < 8 else float)
    patches = patches.astype("f4", copy=False)
    patches -= patches.mean(axis=1, keepdims=True)
    variances = np.einsum("ij,ij->i", patches, patches) / patches.shape[1]
    patches /= np.sqrt(variances + _CONTRAST_FLOOR)[:, None]
    return patches


def _centroids(patches: HostArray, rng: np.random.Generator) -> HostArray:
    """Spherical k-means, in which a patch and its negative belong together."""
    from scipy.sparse import csr_array

    centroids = rng.normal(size=(_FILTERS, patches.shape[1])).astype("f4")
    rows = np.arange(len(patches))
    for _ in range(_ROUNDS):
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
        fits = patches @ centroids.T
        nearest = abs(fits).argmax(axis=1)
        # Adding to the old centroid keeps one that no patch chose.
        centroids += csr_array((fits[rows, nearest], (nearest, rows)), fits.T.shape) @ patches
    return centroids / np.linalg.norm(centroids, axis=1, keepdims=True)


def _cells(length: int) -> HostArray:
    """(cells, length): averages over windows that each overlap the next by half."""
    size = 2 * length / (_CELLS + 1)
    starts = np.arange(_CELLS)[:, None] * size / 2
    inside = (starts <= np.arange(length) + 0.5) & (np.arange(length) + 0.5 < starts + size)
    return (inside / inside.sum(axis=1, keepdims=True)).astype("f4")
