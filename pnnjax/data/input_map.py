"""The map from a row of data to a network input of ℓp norm at most 1."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pnnjax.data.encoding import Encoding
from pnnjax.data.feature_maps import (
    FEATURES,
    PIXELWISE,
    CheckedFeatures,
    FeatureMap,
    Fitted,
    are_alike,
    probe_rows,
)
from pnnjax.data.split import Split
from pnnjax.data.wild_cells import tame_range, varies, without_wild_cells
from pnnjax.errors import PnnjaxError
from pnnjax.norms import namespace, vector_norm
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.blocks import AnyRows, by_blocks, by_full_blocks
from pnnjax.utils.plugins import CUSTOM

# Small enough for the processor's cache.
_BLOCK, _BLOCK_ENTRIES = 256, 2**18
_HEADROOM = 2.0
_ARRAYS = ("centre", "scale", "limits", "signed")
# Standardising a rare category would let it drown every other column.
_INDICATOR_SCALE = 0.5
# Rounding to float32 lengthens a vector by at most 2^-24 of its length.
_JUST_INSIDE = 1 - 2.0**-23


def default_features(split: Split) -> str:
    """Square-rooted pixels for images, and the columns as they are for tables."""
    return "sqrt" if split.image else "none"


def default_constant(split: Split) -> float:
    """The constant coordinate, as a share of a typical input's length."""
    return 0.5 if split.image else math.sqrt(0.5)


def kernel_constant(degree: int, decay: float) -> float:
    """Choose the constant so that (x·x')^D is exp(-decay) for two unrelated rows."""
    return min(math.exp(-decay / (2 * degree)), 1 - 1e-6)


def spread(values: HostArray, centre: HostArray) -> HostArray:
    """Each column's root mean square distance from its centre, or 1 if it lies at the centre."""
    deviation = vector_norm(values - centre, 2, axis=0) / math.sqrt(len(values))
    return np.where(varies(values) | (deviation > 1e-12 * abs(centre)), deviation, 1.0)


@dataclass(frozen=True, eq=False)
class InputMap:
    """Features, centring, scaling, a constant coordinate, and division into the unit ℓp ball.

    It is fitted on the reserved rows alone, so B = 1 holds for unseen rows too.

    Attributes:
        features: The name of the feature map.
        centre: What is taken off each feature.
        scale: What each is then divided by; None gives every row length 1 instead.
        constant: The constant coordinate c. The other coordinates are multiplied by √(1 - c²).
        p: The exponent of the ball.
        floor: Rows are divided by max(floor, their norm). It is 0 where lengths do not matter.
        learned: What the feature map has fitted on the reserved rows, if anything.
        pixels: With more than 1, the inputs stay images with their channels last, and the constant
            is a further channel with c/√pixels at each pixel.
        channels_first: Whether raw images have their channels first.
        has_constant: Whether the inputs have the constant coordinate. Raw features may not.
        probe: For a user's map: made-up rows and their features, by which its code is known.
        code: That map, once the user has named it. It is never stored.
        limits: For a table, the least and the largest value of each feature, as (2, features). A
            cell beyond them is wild, and is clipped.
        signed: Which features were constant in the reserved rows of a sparse table. As they have
            shown no unit, each gives only the sign of its distance from the centre.
    """

    features: str
    centre: HostArray
    scale: HostArray | None
    constant: float
    p: float
    floor: float = 0.0
    learned: Fitted | None = None
    pixels: int = 1
    channels_first: bool = False
    has_constant: bool = True
    probe: list[Any] | None = None
    code: FeatureMap | None = None
    limits: HostArray | None = None
    signed: HostArray | None = None

    @classmethod
    def fit(
        cls,
        split: Split,
        *,
        p: float,
        features: str | None = None,
        constant: float | None = None,
        pixels: int = 1,
        channels_first: bool = False,
        code: object = None,
    ) -> Self:
        """Fit on `split.x[:split.reserved]`. `code` is a user's map that no text names."""
        features = features or default_features(split)
        if features in FEATURES and features not in ("none", "raw") and not split.image:
            raise PnnjaxError(
                f"features {features!r} needs images, and this data is a table; leave features "
                "out, or give x the shape (rows, height, width)"
            )
        own = None if features in FEATURES else CheckedFeatures.of(code or features)
        constant = constant or (0.0 if features == "raw" else default_constant(split))
        unfitted = cls(
            features,
            centre=np.zeros(()),
            scale=None,
            constant=constant,
            p=p,
            pixels=pixels,
            channels_first=channels_first,
            has_constant=constant > 0,
            code=own,
        )
        # A copy, so that not even a view's `base` leads to another row.
        return unfitted._fitted(np.array(split.x[: split.reserved]), split.encoding)

    def _fitted(self, reserved: HostArray, encoding: Encoding) -> Self:
        """Fit the features, their centre and scale, and the floor. No other row is at hand here."""
        learned = self._feature_map.fit(np.asarray(self._oriented(reserved)))
        fitted = replace(self, learned={name: np.asarray(a) for name, a in learned.items()} or None)
        if self.is_own:
            made_up = probe_rows(reserved)
            fitted = replace(fitted, probe=[made_up.tolist(), fitted._features(made_up).tolist()])
        values = np.asarray(fitted._features(reserved), np.float64)
        if len(encoding.shape) > 1:
            fitted = fitted._scaled_to_images(values, encoding)
        else:
            of_no_category = np.zeros(values.shape[1], bool)
            is_category = of_no_category if self.is_own else encoding.indicator
            limits = np.where(is_category, [[-1.0], [1.0]], tame_range(values))
            values = without_wild_cells(values, limits)
            is_code = of_no_category if self.is_own else encoding.code_signs
            fitted = fitted._scaled_to_columns(values, limits, is_category, is_code)
        # A class does not depend on its input's length, and a real target does.
        if encoding.classes is not None and self.features != "raw":
            return fitted
        lifted = replace(fitted, features="none", code=None, channels_first=False)._lifted(values)
        return replace(fitted, floor=_HEADROOM * float(vector_norm(lifted, self.p).max()) or 1.0)

    def _scaled_as_a_whole(self, values: HostArray) -> Self:
        """Give every feature one scale, the rows' root mean square length, and no centre."""
        length = float(vector_norm(values, 2, axis=None)) / math.sqrt(len(values))
        ones = np.ones(values.shape[1])
        return replace(self, centre=0 * ones, scale=(length or 1.0) * ones)

    def _scaled_to_images(self, values: HostArray, encoding: Encoding) -> Self:
        if self.features == "raw":
            return self._scaled_as_a_whole(values)
        centre = (values / len(values)).sum(axis=0)
        if self.pixels > 1:
            # One centre for each channel, so that a shifted image gives shifted inputs.
            centre = np.tile(centre.reshape(self.pixels, -1).mean(axis=0), self.pixels)
        if encoding.classes is not None:
            return replace(self, centre=centre)
        return replace(self._scaled_as_a_whole(values - centre), centre=centre)

    def _scaled_to_columns(
        self, values: HostArray, limits: HostArray, is_category: HostArray, is_code: HostArray
    ) -> Self:
        """Standardise a table's columns, from which the wild cells have been taken."""
        if self.features == "raw":
            return self._scaled_as_a_whole(values)
        is_constant, is_varying = limits[0] == limits[1], varies(values)
        centre = np.where(is_constant, limits[0], (values / len(values)).sum(axis=0))
        scale = np.where(is_category, _INDICATOR_SCALE, spread(values, centre))
        # A constant column has shown no unit. Its limits switch it off, unless the table is sparse.
        if is_constant.any() and _is_sparse(values[:, ~is_category & ~is_constant], is_varying):
            signed, scale = is_constant, np.where(is_constant, _INDICATOR_SCALE, scale)
        else:
            signed, scale = None, np.where(is_constant, scale[~is_constant].max(initial=0), scale)
        # Rows get a length of about 1. A code has the length of one category, over all its signs.
        variance_of_codes = float(np.sum(values[:, is_code].var(axis=0))) / _INDICATOR_SCALE**2
        columns = np.count_nonzero(is_varying & ~is_code) + variance_of_codes
        scale = scale * math.sqrt(columns or 1)
        return replace(self, centre=centre, scale=scale, limits=limits, signed=signed)

    def with_code(self, given: object) -> Self:
        """Attach the user's feature map to a stored input map, if it is the one that was fitted."""
        if self.probe is None:
            raise PnnjaxError(
                f"this run's features are the built-in {self.features}; name no others"
            )
        named = replace(self, code=CheckedFeatures.of(given))
        rows, expected = map(np.array, self.probe)
        if not are_alike(expected, np.asarray(named._features(rows))):
            raise PnnjaxError(
                f"this feature map does not give what {self.features} gave in training; name that "
                "one, or restore its code"
            )
        return named

    @property
    def is_own(self) -> bool:
        """Whether the feature map is a user's."""
        return self.features not in FEATURES

    @property
    def size(self) -> int:
        """The number of the network's inputs."""
        return len(self.centre) + (self.pixels if self.has_constant else 0)

    def apply(self, x: AnyRows) -> HostArray:
        """The network's float32 inputs for rows shaped like `Split.x`."""
        if not len(x):
            return np.empty((0, self.size), np.float32)

        def mapped(rows: HostArray) -> HostArray:
            return np.asarray(self.traced(rows), np.float32)

        block = max(1, min(_BLOCK, _BLOCK_ENTRIES // self.size))
        if self.features in PIXELWISE:
            return by_blocks(mapped, x, max_rows=block)
        return by_full_blocks(mapped, x, max_rows=block, threads=not self.is_own)

    def traced(self, x: Array) -> Array:
        """`apply` in the arithmetic of `x`. JAX can trace it if the features are `PIXELWISE`."""
        lifted = self._lifted(x)
        norms = namespace(x).maximum(vector_norm(lifted, self.p, keepdims=True), self.floor)
        return lifted * (_JUST_INSIDE / norms)

    def centred(self, x: Array) -> Array:
        """The features, clipped to their limits, with the centre taken off."""
        values = self._features(x)
        if self.limits is None:
            return values - self.centre
        xp = namespace(values)
        clipped = xp.clip(values, *self.limits) - self.centre
        if self.signed is None:
            return clipped
        return xp.where(self.signed, xp.sign(values - self.centre), clipped)

    def scaled(self, centred: Array) -> Array:
        """Divide by `scale`, and clip what would overflow later."""
        assert self.scale is not None
        xp = namespace(centred)
        most = 1e200 if xp is np else 1e30
        with np.errstate(over="ignore"):
            return xp.clip(centred / self.scale, -most, most)

    def _oriented(self, x: Any) -> Any:
        keeps_order = self.features in PIXELWISE and self.pixels == 1
        return x.transpose(0, 2, 3, 1) if self.channels_first and not keeps_order else x

    @property
    def _feature_map(self) -> FeatureMap:
        if (found := self.code or FEATURES.get(self.features)) is None:
            example = "FILE.py:NAME" if self.features == CUSTOM else self.features
            raise PnnjaxError(
                "the features are your own, and code is never run unasked; if you trust it, name "
                f"it with --features {example!r} or features={example!r}"
            )
        return found

    def _features(self, x: Any) -> Array:
        return self._feature_map.transform(self._oriented(x), self.learned or {})

    def _lifted(self, x: Array) -> Array:
        xp = namespace(x)
        least = 1e-300 if xp is np else 1e-30
        with np.errstate(over="ignore"):
            values = self.centred(x)
            if self.scale is None:
                values /= xp.maximum(vector_norm(values, 2, keepdims=True), least)
            else:
                values = self.scaled(values)
        if not self.has_constant:
            return values
        values *= xp.sqrt(1 - self.constant**2)
        constants = xp.full((len(x), self.pixels, 1), self.constant / math.sqrt(self.pixels))
        channels = values.reshape(len(x), self.pixels, -1)
        return xp.concatenate([channels, constants], axis=2).reshape(len(x), -1)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, from which `from_dict` rebuilds the map exactly."""
        learned = self.learned and {name: a.tolist() for name, a in self.learned.items()}
        stored = {key: value for key, value in vars(self).items() if key != "code"}
        arrays = {key: stored[key].tolist() for key in _ARRAYS if stored[key] is not None}
        return stored | arrays | {"learned": learned, "p": str(self.p)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild the map from `to_dict`'s record."""
        arrays = {key: np.array(stored[key]) for key in _ARRAYS if stored.get(key) is not None}
        learned = {name: np.array(a) for name, a in (stored.get("learned") or {}).items()} or None
        return cls(**{**stored, **arrays, "p": float(stored["p"]), "learned": learned})


def _is_sparse(numbers: HostArray, is_varying: HostArray) -> bool:
    """Tell whether a column that is constant in the reserved rows is likely to vary in others.

    It is if one of the other columns of `numbers` varies in only a row or two, or if none varies.
    """
    unusual = np.count_nonzero(numbers != np.median(numbers, axis=0), axis=0)
    return bool(np.any(unusual <= 2) or not is_varying.any())
