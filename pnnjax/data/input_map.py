"""The map from a row of data to a network input of ℓp norm at most 1."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pnnjax.data.features import FEATURES, PIXELWISE
from pnnjax.data.patches import PatchFeatures
from pnnjax.data.split import Split
from pnnjax.errors import PnnjaxError
from pnnjax.norms import namespace, vector_norm
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.blocks import AnyRows, by_blocks, by_full_blocks

PATCHES = "patches"

# Small enough for the processor's cache.
_BLOCK, _BLOCK_ENTRIES = 256, 2**18
_HEADROOM = 2.0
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
    """Each column's standard deviation, or its size where it does not vary."""
    deviation = vector_norm(values - centre, 2, axis=0) / math.sqrt(len(values))
    return np.where(deviation > 1e-12 * abs(centre), deviation, np.maximum(abs(centre), 1.0))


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
        floor: Rows are divided by max(floor, their norm). It is 0 for classification.
        learned: The feature map, if it is one that was learned from the reserved rows.
        pixels: With more than 1, the inputs stay images with their channels last, and the constant
            is a further channel with c/√pixels at each pixel.
        channels_first: Whether raw images have their channels first.
    """

    features: str
    centre: HostArray
    scale: HostArray | None
    constant: float
    p: float
    floor: float = 0.0
    learned: PatchFeatures | None = None
    pixels: int = 1
    channels_first: bool = False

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
    ) -> Self:
        """Fit on `split.x[:split.reserved]`."""
        features = features or default_features(split)
        if features not in (known := [*FEATURES, PATCHES]):
            raise PnnjaxError(f"features {features!r} is unknown; use one of {', '.join(known)}")
        if features != "none" and not split.image:
            raise PnnjaxError(
                f"features {features!r} needs images, and this data is a table; leave features "
                "out, or give x the shape (rows, height, width)"
            )
        # A class does not depend on its input's length, and a real target does.
        keeps_length = split.encoding.classes is None
        rows = split.x[: split.reserved]
        bare = cls(
            features, np.zeros(()), None, 0.0, p, pixels=pixels, channels_first=channels_first
        )
        if features == PATCHES:
            bare = replace(bare, learned=PatchFeatures.fit(np.asarray(bare._oriented(rows))))
        values = np.asarray(bare._features(rows), np.float64)
        centre = (values / len(values)).sum(axis=0)
        if pixels > 1:
            # One centre for each channel, so that a shifted image gives shifted inputs.
            centre = np.tile(centre.reshape(pixels, -1).mean(axis=0), pixels)
        if not split.image:
            # Standardising a rare category would let it drown every other column.
            scale = np.where(split.encoding.indicator, 0.5, spread(values, centre))
            # A sparse file's width depends on all its rows, so only columns that vary here count.
            scale = scale * math.sqrt(np.count_nonzero(np.ptp(values, axis=0)) or 1)
        elif keeps_length:
            scale = np.full(len(centre), vector_norm(spread(values, centre), 2))
        else:
            scale = None
        constant = constant or default_constant(split)
        fitted = replace(bare, centre=centre, scale=scale, constant=constant)
        if not keeps_length:
            return fitted
        return replace(fitted, floor=_HEADROOM * float(vector_norm(fitted._lifted(rows), p).max()))

    @property
    def size(self) -> int:
        """The number of the network's inputs."""
        return len(self.centre) + self.pixels

    def apply(self, x: AnyRows) -> HostArray:
        """The network's float32 inputs for rows shaped like `Split.x`."""
        if not len(x):
            return np.empty((0, self.size), np.float32)
        block = max(1, min(_BLOCK, _BLOCK_ENTRIES // self.size))
        in_blocks = by_blocks if self.features in PIXELWISE else by_full_blocks
        return in_blocks(lambda rows: np.asarray(self.traced(rows), np.float32), x, most=block)

    def traced(self, x: Array) -> Array:
        """`apply` in the arithmetic of `x`. JAX can trace it if the features are `PIXELWISE`."""
        lifted = self._lifted(x)
        norms = namespace(x).maximum(vector_norm(lifted, self.p, keepdims=True), self.floor)
        return lifted * (_JUST_INSIDE / norms)

    def centred(self, x: Array) -> Array:
        """The features with the centre taken off."""
        return self._features(x) - self.centre

    def scaled(self, centred: Array) -> Array:
        """Divide by `scale`, and clip what would overflow later."""
        assert self.scale is not None
        xp = namespace(centred)
        most = 1e200 if xp is np else 1e30
        with np.errstate(over="ignore"):
            return xp.clip(centred / self.scale, -most, most)

    def _oriented(self, x: Array) -> Array:
        keeps_order = self.features in PIXELWISE and self.pixels == 1
        return x.transpose(0, 2, 3, 1) if self.channels_first and not keeps_order else x

    def _features(self, x: Array) -> Array:
        extract: Callable[..., Array] = self.learned or FEATURES[self.features]
        return extract(self._oriented(x))

    def _lifted(self, x: Array) -> Array:
        xp = namespace(x)
        least = 1e-300 if xp is np else 1e-30
        with np.errstate(over="ignore"):
            values = self.centred(x)
            if self.scale is None:
                values /= xp.maximum(vector_norm(values, 2, keepdims=True), least)
            else:
                values = self.scaled(values)
        values *= xp.sqrt(1 - self.constant**2)
        constants = xp.full((len(x), self.pixels, 1), self.constant / math.sqrt(self.pixels))
        channels = values.reshape(len(x), self.pixels, -1)
        return xp.concatenate([channels, constants], axis=2).reshape(len(x), -1)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, from which `from_dict` rebuilds the map exactly."""
        scale = None if self.scale is None else self.scale.tolist()
        arrays = {"centre": self.centre.tolist(), "scale": scale}
        return (
            vars(self)
            | arrays
            | {"p": str(self.p), "learned": self.learned and self.learned.to_dict()}
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild the map from `to_dict`'s record."""
        scale = None if stored["scale"] is None else np.array(stored["scale"])
        centre, p = np.array(stored["centre"]), float(stored["p"])
        learned = PatchFeatures.from_dict(stored["learned"]) if stored.get("learned") else None
        rebuilt = {"centre": centre, "scale": scale, "p": p, "learned": learned}
        return cls(**{**stored, **rebuilt})
