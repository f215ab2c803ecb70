"""Feature maps, which stand in front of the network: their interface, and the built-in ones.

A new built-in map is a function or a `FeatureMap`, and an entry in `FEATURES` at the end of this
module. Stored runs name their map, so a changed map needs a new name.

Gradients and scattering are fixed, and their constants were developed on Fashion-MNIST
(docs/allowance.md). Patches are learned on the reserved rows, without their labels.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from pnnjax.errors import PnnjaxError
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.plugins import report_user_errors, resolve_plugin

Fitted = Mapping[str, HostArray]
"""The arrays that a feature map has fitted on the reserved rows, by name."""

_COMPARED_ROWS = 16
_PROBES = 6

# `PatchFeatures` learns this many square filters from this many patches, in rounds of k-means.
_SIDE = 5
_FILTERS = 256
_SAMPLED = 100_000
_ROUNDS = 10
# Added to a patch's variance, and to the patches' eigenvalues, so that noise is not blown up.
_CONTRAST_FLOOR, _WHITENING_FLOOR = 10 / 255**2, 0.1
# Responses beyond this threshold are pooled over a grid with this many cells a side.
_THRESHOLD = 0.5
_CELLS = 3
MIN_PATCH_IMAGE_SIDE = _SIDE + _CELLS
# The responses of this many images fit the processor's cache.
_BLOCK = 4


class FeatureMap:
    """A map from rows to features, in front of the network. A function of the rows will do too.

    Rows are NumPy arrays in float64: a table's as (rows, columns), with its categories one-hot and
    its missing values filled, and images as (rows, height, width) with any channels last.
    """

    def fit(self, rows: HostArray) -> Mapping[str, ArrayLike]:
        """Compute arrays by name from the reserved rows. The run and its exports store them."""
        return {}

    def transform(self, rows: HostArray, fitted: Fitted) -> Array:
        """Compute (rows, features), each row's from that row and `fitted` alone."""
        raise NotImplementedError("define `transform`")


@dataclass(frozen=True)
class _FunctionFeatures(FeatureMap):
    """A feature map that is a plain function of the rows, with nothing to fit."""

    function: Callable[[HostArray], Array]

    def transform(self, rows: HostArray, fitted: Fitted) -> Array:
        return self.function(rows)


class _Patches(FeatureMap):
    """`PatchFeatures` behind the interface of a feature map."""

    def fit(self, rows: HostArray) -> Mapping[str, ArrayLike]:
        return vars(PatchFeatures.fit(rows))

    def transform(self, rows: HostArray, fitted: Fitted) -> Array:
        filters, offsets = (fitted[name].astype("f4") for name in ("filters", "offsets"))
        return PatchFeatures(filters, offsets, float(fitted["unit"]))(rows)


def flatten_pixels(images: Array) -> Array:
    """Flatten each row into floats. It takes NumPy and JAX arrays."""
    return images.reshape(len(images), -1).astype(float)


def flatten_root_pixels(images: Array) -> Array:
    """Flatten each row, and take the signed square root of each value."""
    if isinstance(images, np.ndarray) and images.dtype.kind == "u":
        return np.sqrt(images.reshape(len(images), -1), dtype=float)
    return _signed_sqrt(flatten_pixels(images))


@dataclass(frozen=True)
class CheckedFeatures(FeatureMap):
    """A custom feature map, which is handed float64 copies and whose results are checked."""

    custom: FeatureMap

    @staticmethod
    def resolve(given: object) -> "CheckedFeatures":
        """Wrap a `FeatureMap`, a function of the rows, or the text "file.py:name" of either."""
        if isinstance(given, str) and ":" not in given:
            raise PnnjaxError(
                f"features {given!r} is unknown; use one of {', '.join(FEATURES)}, or name your "
                "own as file.py:name"
            )
        found = resolve_plugin(given, "feature map", inputs=1)
        if not (isinstance(found, FeatureMap) or callable(found)):
            raise PnnjaxError(
                f"the feature map is of type {type(found).__name__}; give a function of the rows "
                "or a pnnjax.FeatureMap"
            )
        return CheckedFeatures(found if isinstance(found, FeatureMap) else _FunctionFeatures(found))

    def fit(self, rows: HostArray) -> Fitted:
        with report_user_errors(
            "Fitting the feature map", "make `fit` return arrays of numbers by name"
        ):
            found = self.custom.fit(np.array(rows, float))
            fitted = {str(name): np.array(np.asarray(a).tolist()) for name, a in found.items()}
            if not all(a.dtype.kind in "biuf" and np.isfinite(a).all() for a in fitted.values()):
                raise ValueError("an array holds something other than finite numbers")
        self._require_separate_rows(rows[:_COMPARED_ROWS], fitted)
        return fitted

    def transform(self, rows: HostArray, fitted: Fitted) -> HostArray:
        with report_user_errors("The feature map", "make it give an array of (rows, features)"):
            values = np.array(self.custom.transform(np.array(rows, float), fitted), float)
        if values.ndim != 2 or len(values) != len(rows) or not values.size:
            raise PnnjaxError(
                f"the feature map gave shape {values.shape} for {len(rows)} rows; return one row "
                "of features for each"
            )
        if not np.isfinite(values).all():
            raise PnnjaxError(
                "the feature map gave a value that is NaN or infinite; make it finite for any row"
            )
        return values

    def _require_separate_rows(self, rows: HostArray, fitted: Fitted) -> None:
        """Refuse a map whose result for one row depends on the other rows that come with it.

        Such a map would in effect be fitted on the counted rows.
        """
        together = self.transform(rows, fitted)
        alone = [self.transform(rows[[j] * len(rows)], fitted)[-1] for j in range(len(rows))]
        if not are_alike(together, alone):
            raise PnnjaxError(
                "the feature map's result for a row changes with the other rows, or at random; "
                "compute statistics and random numbers in `fit`, which gets the reserved rows"
            )


def are_alike(expected: HostArray, found: Sequence[HostArray] | HostArray) -> bool:
    """Tell whether two sets of features agree, each on its own scale, up to float32's rounding."""
    if any(np.shape(row) != expected.shape[1:] for row in found):
        return False
    allowed = 1e-4 * np.ptp(expected, axis=0) + 1e-6 * abs(expected)
    return bool(np.all(abs(np.array(found) - expected) <= allowed))


def make_probe_rows(rows: HostArray) -> HostArray:
    """Make up a few rows by which to recognise a custom map's code later.

    Each entry is drawn on its own from the middle of its column's values.
    """
    ranks = np.random.default_rng(0).uniform(0.1, 0.9, (_PROBES, *rows.shape[1:])) * len(rows)
    return np.take_along_axis(np.sort(rows, axis=0), ranks.astype(int), axis=0).astype(float)


def _signed_sqrt(values: Array) -> Array:
    """Compute sign(v) √|v| on a NumPy or JAX array."""
    xp = namespace(values)
    if xp is np:
        return np.sign(values) * np.sqrt(np.abs(values))
    # The slope at 0 is infinite, and is taken as 0.
    return xp.sign(values) * xp.sqrt(xp.where(values == 0, 1, abs(values)))


def compute_gradient_features(images: HostArray) -> HostArray:
    """Compute local histograms of the gradient's direction, in 16 bins, from Sobel's filter."""
    grey = np.pad(_to_grey(images), ((0, 0), (1, 1), (1, 1)))
    across, down = grey[:, :, 2:] - grey[:, :, :-2], grey[:, 2:] - grey[:, :-2]
    across = (across[:, 2:] + 2 * across[:, 1:-1] + across[:, :-2]) / 4
    down = (down[:, :, 2:] + 2 * down[:, :, 1:-1] + down[:, :, :-2]) / 4
    return _pool_channels(_bin_orientations(across, down, 16), images.shape[1:3])


def compute_scattering_features(images: HostArray) -> HostArray:
    """Compute first-order scattering, with Morlet wavelets at 2 scales and 8 angles."""
    from scipy import fft

    spectrum = fft.fft2(np.pad(_to_grey(images), ((0, 0), (2, 2), (2, 2))))
    moduli = (
        abs(fft.ifft2(spectrum * _build_morlet(spectrum.shape[1:], scale, np.pi * j / 8)))[
            :, 2:-2, 2:-2
        ]
        for scale in (1, 2)
        for j in range(8)
    )
    return _pool_channels(moduli, images.shape[1:3])


def _to_grey(images: HostArray) -> HostArray:
    """Average the channels, scale each image's brightest pixel to 1, and take square roots."""
    grey = images.astype(np.float64) if images.ndim == 3 else images.mean(axis=3, dtype=np.float64)
    peak = abs(grey).max(axis=(1, 2), keepdims=True)
    return np.asarray(_signed_sqrt((grey / np.where(peak == 0, 1, peak)).astype(np.float32)))


def _build_windows(side: int) -> HostArray:
    """Build Gaussian windows along an image's side. For 28 pixels the stride is 3, and σ is 2."""
    stride = max(3 * side / 28, 1.0)
    cells = math.ceil(side / stride)
    centres = (np.arange(cells) - (cells - 1) / 2) * stride + (side - 1) / 2
    windows = np.exp(-(((np.arange(side) - centres[:, None]) / (2 * stride / 3)) ** 2) / 2)
    return (windows / windows.sum(axis=1, keepdims=True)).astype(np.float32)


def _build_neighbour_mean(cells: int) -> HostArray:
    """Build the matrix that averages each cell with its neighbours along one side."""
    near = abs(np.arange(cells) - np.arange(cells)[:, None]) <= 1
    return (near / near.sum(axis=1, keepdims=True)).astype(np.float32)


def _apply_to_both_sides(planes: HostArray, down: HostArray, across: HostArray) -> HostArray:
    """Compute `down @ plane @ across.T` for each plane in the last two axes."""
    narrowed = planes.reshape(-1, planes.shape[-1]) @ across.T
    return down @ narrowed.reshape(*planes.shape[:-1], -1)


def _pool_channels(channels: Iterator[HostArray], shape: tuple[int, ...]) -> HostArray:
    """Pool non-negative channels over cells, normalise each cell, and flatten to length 1."""
    down, across = (_build_windows(side) for side in shape)
    cells = np.sqrt(np.stack([_apply_to_both_sides(c, down, across) for c in channels], axis=1))
    cells /= np.linalg.norm(cells, axis=1, keepdims=True) + 0.3
    # The bounds grow with the norm of the features, so half of the local mean is subtracted.
    cells -= 0.5 * _apply_to_both_sides(cells, *map(_build_neighbour_mean, cells.shape[2:]))
    flat = cells.reshape(len(cells), -1)
    return flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-9)


def _bin_orientations(across: HostArray, down: HostArray, bins: int) -> Iterator[HostArray]:
    """Share each vector's length between the two bins nearest its angle."""
    position = (np.arctan2(down, across) * np.float32(bins / (2 * np.pi))) % bins
    length = np.hypot(across, down)
    for centre in range(bins):
        distance = abs(position - centre)
        yield length * np.maximum(1 - np.minimum(distance, bins - distance), 0)


def _build_morlet(shape: tuple[int, ...], scale: int, angle: float) -> HostArray:
    """Build the Fourier transform of a Morlet wavelet of mean 0, for images of this shape."""
    down, across = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij")
    along = (across * math.cos(angle) + down * math.sin(angle)) / scale
    beside = (down * math.cos(angle) - across * math.sin(angle)) / scale
    envelope = np.exp(-(along**2 + (beside / 2) ** 2) / (2 * 0.8**2))
    envelope /= envelope.sum()
    wave = np.exp(0.75j * np.pi * along)
    return np.fft.fft2(envelope * (wave - (envelope * wave).sum())).astype(np.complex64)


@dataclass(frozen=True, eq=False)
class PatchFeatures:
    """Features for colour images from filters that are learned without labels.

    This follows Coates, Lee and Ng (2011): whiten small patches, cluster them, and pool the
    responses to the centroids. Both signs of each response are thresholded, squared, pooled and
    raised to the power 1/4.
    """

    filters: HostArray
    """The filters as (patch size, filters), with the whitening folded in."""
    offsets: HostArray
    """Each filter's response to the mean patch, which is subtracted."""
    unit: float
    """The range of the reserved rows' pixels."""

    @classmethod
    def fit(cls, images: HostArray) -> Self:
        """Learn the filters from random patches of these images."""
        if min(images.shape[1:3]) < MIN_PATCH_IMAGE_SIDE:
            raise PnnjaxError(
                f"features 'patches' needs images of at least {MIN_PATCH_IMAGE_SIDE} pixels a "
                f"side, and these have shape {images.shape[1:]}; put the channels last, or use "
                "features sqrt"
            )
        rng = np.random.default_rng(0)
        unit = float(images.max()) - float(images.min()) or 1.0
        windows = _view_patches(images)
        positions = tuple(rng.integers(size, size=_SAMPLED) for size in windows.shape[:3])
        patches = _normalise_patches(windows[positions].reshape(_SAMPLED, -1), unit)
        mean = patches.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(patches, rowvar=False))
        whitening = (axes / np.sqrt(np.maximum(variances, 0) + _WHITENING_FLOOR)) @ axes.T
        filters = whitening @ _cluster_patches(((patches - mean) @ whitening).astype("f4"), rng).T
        return cls(filters.astype("f4"), (mean @ filters).astype("f4"), unit)

    def __call__(self, images: HostArray) -> HostArray:
        """Compute the features of these images, as (images, features)."""
        blocks = range(0, len(images), _BLOCK)
        return np.concatenate([self._transform_block(images[j : j + _BLOCK]) for j in blocks])

    def _transform_block(self, images: HostArray) -> HostArray:
        """Compute the features of a block of images."""
        windows = _view_patches(images)
        count, down, across = windows.shape[:3]
        patches = _normalise_patches(windows.reshape(count * down * across, -1), self.unit)
        responses = patches @ self.filters
        responses -= self.offsets
        pooling, pooled = np.kron(_build_pooling(down), _build_pooling(across)), []
        for signed in (responses - _THRESHOLD, -_THRESHOLD - responses):
            np.square(np.maximum(signed, 0, out=signed), out=signed)
            pooled.append(pooling @ signed.reshape(count, down * across, -1))
        return np.sqrt(np.sqrt(np.concatenate(pooled, axis=1))).reshape(count, -1)


def _view_patches(images: HostArray) -> HostArray:
    """View every patch of every image, as (images, down, across, side, side, channels)."""
    planes = images.reshape(*images.shape[:3], -1)
    return np.moveaxis(sliding_window_view(planes, (_SIDE, _SIDE), axis=(1, 2)), 3, 5)


def _normalise_patches(patches: HostArray, unit: float) -> HostArray:
    """Take the brightness and the contrast out of each patch."""
    patches = np.divide(patches, unit, dtype=np.float32 if patches.itemsize < 8 else float)
    patches = patches.astype("f4", copy=False)
    patches -= patches.mean(axis=1, keepdims=True)
    variances = np.einsum("ij,ij->i", patches, patches) / patches.shape[1]
    patches /= np.sqrt(variances + _CONTRAST_FLOOR)[:, None]
    return patches


def _cluster_patches(patches: HostArray, rng: np.random.Generator) -> HostArray:
    """Find centroids by spherical k-means, in which a patch and its negative belong together."""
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


def _build_pooling(length: int) -> HostArray:
    """Build the (cells, length) matrix that averages over windows that overlap by half."""
    size = 2 * length / (_CELLS + 1)
    starts = np.arange(_CELLS)[:, None] * size / 2
    inside = (starts <= np.arange(length) + 0.5) & (np.arange(length) + 0.5 < starts + size)
    return (inside / inside.sum(axis=1, keepdims=True)).astype("f4")


FEATURES: dict[str, FeatureMap] = {
    "none": _FunctionFeatures(flatten_pixels),
    "raw": _FunctionFeatures(flatten_pixels),
    "sqrt": _FunctionFeatures(flatten_root_pixels),
    "gradients": _FunctionFeatures(compute_gradient_features),
    "scattering": _FunctionFeatures(compute_scattering_features),
    "patches": _Patches(),
}
"""The built-in feature maps, by the name that the `features` setting takes."""
PIXELWISE = ("none", "raw", "sqrt")
"""The maps that give one feature for each pixel. They alone run in JAX as well as in NumPy."""
