"""What every feature map provides, and their names. The built-in ones use nothing else."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data import features
from pnnjax.data.patches import PatchFeatures
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.plugins import report_user_errors, resolve_plugin

Fitted = Mapping[str, HostArray]
_COMPARED_ROWS, _PROBES = 16, 6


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
class _FromFunction(FeatureMap):
    function: Callable[[HostArray], Array]

    def transform(self, rows: HostArray, fitted: Fitted) -> Array:
        return self.function(rows)


class _Patches(FeatureMap):
    def fit(self, rows: HostArray) -> Mapping[str, ArrayLike]:
        return vars(PatchFeatures.fit(rows))

    def transform(self, rows: HostArray, fitted: Fitted) -> Array:
        filters, offsets = (fitted[name].astype("f4") for name in ("filters", "offsets"))
        return PatchFeatures(filters, offsets, float(fitted["unit"]))(rows)


FEATURES: dict[str, FeatureMap] = {
    "none": _FromFunction(features.pixels),
    "raw": _FromFunction(features.pixels),
    "sqrt": _FromFunction(features.root_pixels),
    "gradients": _FromFunction(features.gradients),
    "scattering": _FromFunction(features.scattering),
    "patches": _Patches(),
}
PIXELWISE = ("none", "raw", "sqrt")
"""The maps that keep an image's shape. They alone run in JAX as well as in NumPy."""


@dataclass(frozen=True)
class CheckedFeatures(FeatureMap):
    """A user's map, with what it is given and what it returns put in order."""

    own: FeatureMap

    @staticmethod
    def of(given: object) -> "CheckedFeatures":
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
        return CheckedFeatures(found if isinstance(found, FeatureMap) else _FromFunction(found))

    def fit(self, rows: HostArray) -> Fitted:
        with report_user_errors(
            "Fitting the feature map", "make `fit` return arrays of numbers by name"
        ):
            found = self.own.fit(np.array(rows, float))
            fitted = {str(name): np.array(np.asarray(a).tolist()) for name, a in found.items()}
            if not all(a.dtype.kind in "biuf" and np.isfinite(a).all() for a in fitted.values()):
                raise ValueError("an array holds something other than finite numbers")
        self._require_separate_rows(rows[:_COMPARED_ROWS], fitted)
        return fitted

    def transform(self, rows: HostArray, fitted: Fitted) -> HostArray:
        with report_user_errors("The feature map", "make it give an array of (rows, features)"):
            values = np.array(self.own.transform(np.array(rows, float), fitted), float)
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
        """A map that looked at the other rows of a block would be fitted on the counted ones."""
        together = self.transform(rows, fitted)
        alone = [self.transform(rows[[j] * len(rows)], fitted)[-1] for j in range(len(rows))]
        if not are_alike(together, alone):
            raise PnnjaxError(
                "the feature map's result for a row changes with the other rows, or at random; "
                "compute statistics and random numbers in `fit`, which gets the reserved rows"
            )


def are_alike(expected: HostArray, found: Sequence[HostArray] | HostArray) -> bool:
    """Compare each feature on its own scale, allowing for a map that computes in float32."""
    if any(np.shape(row) != expected.shape[1:] for row in found):
        return False
    allowed = 1e-4 * np.ptp(expected, axis=0) + 1e-6 * abs(expected)
    return bool(np.all(abs(np.array(found) - expected) <= allowed))


def probe_rows(rows: HostArray) -> HostArray:
    """Make up a few rows, with each entry drawn from the middle of its own column's values."""
    ranks = np.random.default_rng(0).uniform(0.1, 0.9, (_PROBES, *rows.shape[1:])) * len(rows)
    return np.take_along_axis(np.sort(rows, axis=0), ranks.astype(int), axis=0).astype(float)
