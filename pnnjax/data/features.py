"""Feature maps, which stand in front of the network: their interface, and the built-in ones.

A new built-in map is a function or a `FeatureMap`, and an entry in `FEATURES`. Stored runs name
their map, so a changed map needs a new name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.image_features import (
    PatchFeatures,
    compute_gradient_features,
    compute_scattering_features,
    signed_sqrt,
)
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.plugins import reported, resolved

Fitted = Mapping[str, HostArray]
"""The arrays that a feature map has fitted on the reserved rows, by name."""

_COMPARED_ROWS = 16
_PROBES = 6


class FeatureMap:
    """A map from rows to features, in front of the network. A function of the rows will do too.

    Rows are NumPy arrays in float64: a table's as (rows, columns), with its categories one-hot and
    its gaps filled, and images as (rows, height, width) with any channels last.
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
    return signed_sqrt(flatten_pixels(images))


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
"""The maps that keep an image's shape. They alone run in JAX as well as in NumPy."""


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
        found = resolved(given, "feature map", inputs=1)
        if not (isinstance(found, FeatureMap) or callable(found)):
            raise PnnjaxError(
                f"the feature map is of type {type(found).__name__}; give a function of the rows "
                "or a pnnjax.FeatureMap"
            )
        return CheckedFeatures(found if isinstance(found, FeatureMap) else _FunctionFeatures(found))

    def fit(self, rows: HostArray) -> Fitted:
        with reported("Fitting the feature map", "make `fit` return arrays of numbers by name"):
            found = self.custom.fit(np.array(rows, float))
            fitted = {str(name): np.array(np.asarray(a).tolist()) for name, a in found.items()}
            if not all(a.dtype.kind in "biuf" and np.isfinite(a).all() for a in fitted.values()):
                raise ValueError("an array holds something other than finite numbers")
        self._require_separate_rows(rows[:_COMPARED_ROWS], fitted)
        return fitted

    def transform(self, rows: HostArray, fitted: Fitted) -> HostArray:
        with reported("The feature map", "make it give an array of (rows, features)"):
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
