"""The map from an encoded row to a network input of ℓp norm at most 1.

The bounds need a limit B on the norm of every input, seen or not. The map guarantees B = 1 by its
last step, a division, and is fitted on the reserved rows alone.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pnnjax.data.encoding import Encoding
from pnnjax.data.features import (
    FEATURES,
    PIXELWISE,
    CheckedFeatures,
    FeatureMap,
    Fitted,
    are_alike,
    make_probe_rows,
)
from pnnjax.data.outliers import find_inlier_range, measure_spread, replace_outliers, varies
from pnnjax.data.split import Split
from pnnjax.errors import PnnjaxError
from pnnjax.norms import namespace, vector_norm
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.blocks import AnyRows, LazyRows, by_blocks, by_full_blocks, take_rows
from pnnjax.utils.plugins import CUSTOM

# Rows are mapped in blocks that are small enough for the processor's cache.
_BLOCK = 256
_BLOCK_ENTRIES = 2**18
# Where lengths matter, rows up to this many times the longest reserved row are not shortened.
_HEADROOM = 2.0
# The fields that are stored as lists.
_ARRAYS = ("centre", "scale", "limits", "signed")
# Standardising a rare category would let it drown every other column.
_INDICATOR_SCALE = 0.5
# Rounding to float32 lengthens a vector by at most 2^-24 of its length.
_JUST_INSIDE = 1 - 2.0**-23
# With fewer columns or reserved rows than this, no centre or scale is shared.
_MIN_POOLED = 10
_USUAL_CHANNELS = (1, 3)


@dataclass(frozen=True, eq=False)
class InputMap:
    """Features, centring, scaling, a constant coordinate, and division into the unit ℓp ball.

    A row x with features φ(x) becomes

        z = (√(1 - c²) (φ(x) - centre) / scale, c),    input = z / max(floor, ‖z‖_p).

    The map is fitted on the reserved rows alone, and the norm is at most 1 for unseen rows too.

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
            cell beyond them is an outlier, and is clipped.
        signed: Which features were constant in the reserved rows of a sparse table. As they have
            shown no unit, each gives only the sign of its distance from the centre.
        input_range: The least and the greatest value that an attack may give a raw number. It plays
            no part in the map. A run of an earlier release has none.

    >>> from pnnjax.data import DataSettings, load_split
    >>> split = load_split(DataSettings(data="teacher", teacher_rows=100))
    >>> inputs = InputMap.fit(split, p=2).apply(split.x_test)
    >>> inputs.shape, bool(np.linalg.norm(inputs, axis=1).max() <= 1)
    ((20, 9), True)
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
    input_range: tuple[float, float] | None = None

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
        affine: bool = False,
        input_range: tuple[float, float] | None = None,
    ) -> Self:
        """Fit the map on the reserved rows, `split.x[:split.reserved]`.

        `features` and `constant` default to what suits the data. `code` is a custom feature map
        that was given as an object, and not by name. With `affine`, images share one scale, and are
        not each given the length 1. The other arguments are as the attributes are.
        """
        features = features or default_features(split)
        if features in FEATURES and features not in ("none", "raw") and not split.image:
            raise PnnjaxError(
                f"features {features!r} needs images, and this data is a table; leave features "
                "out, or give x the shape (rows, height, width)"
            )
        custom = None if features in FEATURES else CheckedFeatures.resolve(code or features)
        constant = constant or (0.0 if features == "raw" else default_constant(split))
        # The rows are copied, so that not even a view's `base` leads to a counted row.
        reserved = np.array(split.x[: split.reserved])
        usual_range = _find_pixel_range(reserved) if split.image else (-math.inf, math.inf)
        unfitted = cls(
            features,
            centre=np.zeros(()),
            scale=None,
            constant=constant,
            p=p,
            pixels=pixels,
            channels_first=channels_first,
            has_constant=constant > 0,
            code=custom,
            input_range=input_range or usual_range,
        )
        return unfitted._fit_to(reserved, split.encoding, affine)

    def _fit_to(self, reserved: HostArray, encoding: Encoding, affine: bool) -> Self:
        """Fit the features, their centre and scale, and the floor. No other row is at hand here."""
        learned = self._feature_map.fit(np.asarray(self._orient(reserved)))
        fitted = replace(self, learned={name: np.asarray(a) for name, a in learned.items()} or None)
        if self.is_own:
            made_up = make_probe_rows(reserved)
            fitted = replace(
                fitted, probe=[made_up.tolist(), fitted._compute_features(made_up).tolist()]
            )
        values = np.asarray(fitted._compute_features(reserved), np.float64)
        if len(encoding.shape) > 1:
            fitted = fitted._fit_to_images(values, affine or encoding.classes is None)
        else:
            of_no_category = np.zeros(values.shape[1], bool)
            is_category = of_no_category if self.is_own else encoding.indicator
            limits = np.where(is_category, [[-1.0], [1.0]], find_inlier_range(values))
            values = replace_outliers(values, limits)
            is_code = of_no_category if self.is_own else encoding.code_signs
            fitted = fitted._fit_to_columns(values, limits, is_category, is_code)
        # A class does not depend on its input's length, and a real target does.
        if encoding.classes is not None and self.features != "raw":
            return fitted
        lifted = replace(fitted, features="none", code=None, channels_first=False).lift(values)
        return replace(fitted, floor=_HEADROOM * float(vector_norm(lifted, self.p).max()) or 1.0)

    def _fit_one_scale(self, values: HostArray) -> Self:
        """Give every feature one scale, the rows' root mean square length, and no centre."""
        length = float(vector_norm(values, 2, axis=None)) / math.sqrt(len(values))
        ones = np.ones(values.shape[1])
        return replace(self, centre=0 * ones, scale=(length or 1.0) * ones)

    def _fit_to_images(self, values: HostArray, keeps_lengths: bool) -> Self:
        """Fit the centre of images' features. They get a scale only where their length matters."""
        if self.features == "raw":
            return self._fit_one_scale(values)
        centre = (values / len(values)).sum(axis=0)
        if self.pixels > 1:
            # One centre for each channel, so that a shifted image gives shifted inputs.
            centre = np.tile(centre.reshape(self.pixels, -1).mean(axis=0), self.pixels)
        if not keeps_lengths:
            return replace(self, centre=centre)
        return replace(self._fit_one_scale(values - centre), centre=centre)

    def _fit_to_columns(
        self, values: HostArray, limits: HostArray, is_category: HostArray, is_code: HostArray
    ) -> Self:
        """Fit the centre and the scale of a table's columns, whose outliers have been replaced."""
        if self.features == "raw":
            return self._fit_one_scale(values)
        is_constant, is_varying = limits[0] == limits[1], varies(values)
        centre = np.where(is_constant, limits[0], (values / len(values)).sum(axis=0))
        # Each column's own estimate is noisy, so columns that look alike share one.
        is_number = is_varying & ~is_category & ~is_constant
        if _have_one_mean(values[:, is_number]):
            centre[is_number] = _mean_unless_noise(values[:, is_number])
        scale = np.where(is_category, _INDICATOR_SCALE, measure_spread(values, centre))
        if _have_one_mean(abs(values - centre)[:, is_number]):
            scale[is_number] = scale[is_number].mean()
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
        """Attach a custom feature map to a stored input map, if it is the one that was fitted."""
        if self.probe is None:
            raise PnnjaxError(
                f"this run's features are the built-in {self.features}; name no others"
            )
        named = replace(self, code=CheckedFeatures.resolve(given))
        rows, expected = map(np.array, self.probe)
        if not are_alike(expected, np.asarray(named._compute_features(rows))):
            raise PnnjaxError(
                f"this feature map does not give what {self.features} gave in training; name that "
                "one, or restore its code"
            )
        return named

    @property
    def is_own(self) -> bool:
        """Whether the feature map is a custom one."""
        return self.features not in FEATURES

    @property
    def is_pixelwise(self) -> bool:
        """Whether each feature is a function of one entry of the row."""
        return self.features in PIXELWISE

    @property
    def is_affine(self) -> bool:
        """Whether z is an affine function of the row, wherever no column is clipped or signed."""
        return self.features in ("none", "raw") and self.scale is not None

    @property
    def slopes(self) -> HostArray:
        """For an affine map: by how much each entry of z moves with its entry of the row."""
        assert self.scale is not None
        is_in_use = True if self.limits is None else self.limits[0] < self.limits[1]
        # All pixels have the same scale, so their order does not matter here.
        return is_in_use * math.sqrt(1 - self.constant**2) / self.scale

    def find_positions(self, row_shape: tuple[int, ...]) -> HostArray:
        """For a pixelwise map: find the index of each entry of a flat row among the inputs."""
        count = math.prod(row_shape)
        features = np.argsort(self._orient(np.arange(count).reshape(1, *row_shape)).ravel())
        # Each pixel's channels are followed by its constant.
        return features + self.has_constant * (features // (count // self.pixels))

    @property
    def size(self) -> int:
        """The number of the network's inputs."""
        return len(self.centre) + (self.pixels if self.has_constant else 0)

    def apply(self, x: AnyRows) -> HostArray:
        """Map rows that are shaped like `Split.x` to the network's inputs, in float32."""
        if not len(x):
            return np.empty((0, self.size), np.float32)

        def map_block(rows: HostArray) -> HostArray:
            return np.asarray(self.traced(rows), np.float32)

        block = max(1, min(_BLOCK, _BLOCK_ENTRIES // self.size))
        if self.is_pixelwise:
            return by_blocks(map_block, x, max_rows=block)
        return by_full_blocks(map_block, x, max_rows=block, threads=not self.is_own)

    def find_clipped(self, x: AnyRows, *, lengths_matter: bool) -> HostArray:
        """Mark the rows that have a clipped cell or, if lengths matter, that are shortened."""

        def check_block(rows: HostArray) -> HostArray:
            is_clipped = np.zeros(len(rows), bool)
            if self.limits is not None:
                values, (low, high) = self._compute_features(rows), self.limits
                # A column that was constant is left out, or gives a sign, for every row alike.
                is_clipped |= (((values < low) | (values > high)) & (low < high)).any(axis=1)
            if lengths_matter:
                is_clipped |= vector_norm(self.lift(rows), self.p) > self.floor
            return is_clipped

        if not len(x) or (self.limits is None and not lengths_matter):
            return np.zeros(len(x), bool)
        return by_blocks(check_block, x, max_rows=_BLOCK, threads=not self.is_own)

    def traced(self, x: Array) -> Array:
        """Do what `apply` does in the arithmetic of `x`. JAX can trace `PIXELWISE` features."""
        lifted = self.lift(x)
        norms = namespace(x).maximum(vector_norm(lifted, self.p, keepdims=True), self.floor)
        return lifted * (_JUST_INSIDE / norms)

    def centred(self, x: Array) -> Array:
        """Compute the features, clip them to their limits, and subtract the centre."""
        values = self._compute_features(x)
        if self.limits is None:
            return values - self.centre
        xp = namespace(values)
        clipped = xp.clip(values, *self.limits) - self.centre
        if self.signed is None:
            return clipped
        return xp.where(self.signed, xp.sign(values - self.centre), clipped)

    def scaled(self, centred: Array) -> Array:
        """Divide centred features by `scale`, and clip what would overflow later."""
        assert self.scale is not None
        xp = namespace(centred)
        most = 1e200 if xp is np else 1e30
        with np.errstate(over="ignore"):
            return xp.clip(centred / self.scale, -most, most)

    def _orient(self, x: Any) -> Any:
        """Put the channels last, unless the features are a flat list of pixels in any order."""
        keeps_order = self.is_pixelwise and self.pixels == 1
        return x.transpose(0, 2, 3, 1) if self.channels_first and not keeps_order else x

    @property
    def _feature_map(self) -> FeatureMap:
        """The feature map. A stored custom one must first be named again, with `with_code`."""
        if (found := self.code or FEATURES.get(self.features)) is None:
            example = "FILE.py:NAME" if self.features == CUSTOM else self.features
            raise PnnjaxError(
                "the features are your own, and code is never run unasked; if you trust it, name "
                f"it with --features {example!r} or features={example!r}"
            )
        return found

    def _compute_features(self, x: Any) -> Array:
        """Compute the features of these rows."""
        return self._feature_map.transform(self._orient(x), self.learned or {})

    def lift(self, x: Array) -> Array:
        """Compute z of the class's formula: the scaled features, with the constant coordinate."""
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
        """Convert the map to strict JSON, from which `from_dict` rebuilds it exactly."""
        learned = self.learned and {name: a.tolist() for name, a in self.learned.items()}
        stored = {key: value for key, value in vars(self).items() if key != "code"}
        arrays = {key: stored[key].tolist() for key in _ARRAYS if stored[key] is not None}
        # JSON has no infinity, so these numbers are stored as text.
        texts = {"p": str(self.p), "input_range": [*map(str, self.input_range or ())]}
        return stored | arrays | texts | {"learned": learned}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild the map from `to_dict`'s record."""
        arrays = {key: np.array(stored[key]) for key in _ARRAYS if stored.get(key) is not None}
        learned = {name: np.array(a) for name, a in (stored.get("learned") or {}).items()} or None
        input_range = tuple(map(float, stored.get("input_range", ()))) or None
        numbers = {"p": float(stored["p"]), "input_range": input_range}
        return cls(**{**stored, **arrays, **numbers, "learned": learned})


def _find_pixel_range(images: HostArray) -> tuple[float, float]:
    """Find the range of these images' pixels. An end that only one image reaches is left open."""
    flat = images.reshape(len(images), -1)
    lows, highs = np.sort(flat.min(axis=1))[:2], np.sort(flat.max(axis=1))[-2:]
    low = float(lows[0]) if len(flat) > 1 and lows[0] == lows[1] else -math.inf
    return low, float(highs[1]) if len(flat) > 1 and highs[0] == highs[1] else math.inf


def _have_one_mean(values: HostArray) -> bool:
    """Tell whether there are many columns, whose means differ by no more than chance explains."""
    rows, columns = values.shape
    if min(rows, columns) < _MIN_POOLED:
        return False
    values = values / abs(values).max()  # The squares below then cannot overflow.
    # This is the F test of an analysis of variance, at about four standard deviations.
    between, within = rows * values.mean(axis=0).var(), np.median(values.var(axis=0))
    return bool(between <= within * (1 + 4 * math.sqrt(2 / columns)))


def _mean_unless_noise(values: HostArray) -> float:
    """Return the mean of all the values, or 0 if it is within four standard errors of that."""
    unit = abs(values).max()
    mean, deviation = (values / unit).mean(), (values / unit).std()
    return float(mean * unit) if abs(mean) > 4 * deviation / math.sqrt(values.size) else 0.0


def _is_sparse(numbers: HostArray, is_varying: HostArray) -> bool:
    """Tell whether a column that is constant in the reserved rows is likely to vary in other rows.

    It is likely if one of the other columns, `numbers`, varies in only a row or two, or if no
    column varies at all.
    """
    unusual = np.count_nonzero(numbers != np.median(numbers, axis=0), axis=0)
    return bool(np.any(unusual <= 2) or not is_varying.any())


def default_features(split: Split) -> str:
    """Name the default feature map: square-rooted pixels for images, and none for tables."""
    return "sqrt" if split.image else "none"


def default_constant(split: Split) -> float:
    """Choose the default constant coordinate, as a share of a typical input's length."""
    return 0.5 if split.image else math.sqrt(0.5)


def constant_for_geometry(input_map: InputMap, reserved: AnyRows, p: float) -> float:
    """Lower a map's constant, until it has the share of the ℓp norm that it had of the ℓ2 norm.

    Among many inputs, each is far smaller than the usual constant. That would then set every row's
    ℓ∞ norm, and the margins would fall with the number of inputs, which that norm should avoid.
    """
    inputs = input_map.apply(reserved).astype(float).reshape(len(reserved), input_map.pixels, -1)
    features = inputs[..., :-1].reshape(len(inputs), -1)
    features = features[features.any(axis=1)]
    if not len(features):
        return input_map.constant
    shrinkage = np.median(vector_norm(features, p) / vector_norm(features, 2))
    shrinkage *= input_map.pixels ** (1 / 2 - 1 / p)  # The constant is spread over the pixels.
    ratio = min(shrinkage, 1) * input_map.constant / math.sqrt(1 - input_map.constant**2)
    return float(f"{ratio / math.hypot(1, ratio):.3g}") if ratio < 10 else input_map.constant


def kernel_constant(degree: int, decay: float) -> float:
    """Choose the constant coordinate c so that (x·x')^degree is exp(-decay) for unrelated rows.

    The features of unrelated rows are about orthogonal, so that x·x' is about c².
    """
    return min(math.exp(-decay / (2 * degree)), 1 - 1e-6)


def channels_are_first(row_shape: tuple[int, ...], stated: str | None) -> bool:
    """Decide whether an image's channels come first.

    Unless `stated` says so, they are at the end that has size 1 or 3, or else at the end whose size
    differs from the other two, or else at the shorter end.

    >>> channels_are_first((3, 32, 32), None), channels_are_first((28, 28, 5), None)
    (True, False)
    """
    if len(row_shape) < 3:
        if stated is not None:
            raise PnnjaxError(
                f"channel_order needs rows of three axes, and these have shape {row_shape}; "
                "leave it out"
            )
        return False
    if stated is not None:
        return stated == "first"
    first, middle, last = row_shape
    if (first in _USUAL_CHANNELS) != (last in _USUAL_CHANNELS):
        return first in _USUAL_CHANNELS
    if (first == middle) != (middle == last):
        return middle == last
    return first < last


def with_channels_last(row_shape: tuple[int, ...], channels_first: bool) -> tuple[int, ...]:
    """Give the shape of an image once its channels have been moved to the end."""
    return (*row_shape[1:], row_shape[0]) if channels_first else row_shape


@dataclass(frozen=True, eq=False)
class LazyInputs(LazyRows):
    """Network inputs, `input_map.apply(raw)`, that are computed only when rows are asked for."""

    raw: AnyRows
    input_map: InputMap
    on_device: bool = True
    """Whether compiled code takes the raw rows, usually images in bytes, and maps them itself."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.raw), self.input_map.size

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(np.float32)

    def read(self, rows: slice | HostArray) -> HostArray:
        return self.input_map.apply(self.raw[rows])

    def take(self, rows: slice | HostArray) -> Self:
        return replace(self, raw=take_rows(self.raw, rows))


def device_map(x: AnyRows) -> InputMap | None:
    """Return the map that compiled code must apply to `for_device(x)`, if any."""
    return x.input_map if isinstance(x, LazyInputs) and x.on_device else None


def for_device(x: AnyRows) -> AnyRows:
    """Return what compiled code takes: the raw rows if it maps them itself, else `x`."""
    return x.raw if isinstance(x, LazyInputs) and x.on_device else x
