"""The map from a row of data to a network input of ℓp norm at most 1."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pnnjax.data.features import FEATURES, Array
from pnnjax.data.patches import PatchFeatures
from pnnjax.data.split import Split
from pnnjax.errors import PnnjaxError
from pnnjax.norms import vector_norm

PATCHES = "patches"

_BLOCK = 256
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
    """The constant at which (x·x')^D is exp(-decay) for two unrelated rows, at any degree."""
    return min(math.exp(-decay / (2 * degree)), 1 - 1e-6)


def spread(values: Array, centre: Array) -> Array:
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
    """

    features: str
    centre: Array
    scale: Array | None
    constant: float
    p: float
    floor: float = 0.0
    learned: PatchFeatures | None = None

    @classmethod
    def fit(
        cls, split: Split, *, p: float, features: str | None = None, constant: float | None = None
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
        learned = PatchFeatures.fit(rows) if features == PATCHES else None
        values = (learned or FEATURES[features])(rows).astype(np.float64)
        centre = (values / len(values)).sum(axis=0)
        if not split.image:
            # Standardising a rare category would let it drown every other column.
            scale = np.where(split.encoding.indicator, 0.5, spread(values, centre))
            # A sparse file's width depends on all its rows, so only columns that vary here count.
            scale = scale * math.sqrt(np.count_nonzero(np.ptp(values, axis=0)) or 1)
        elif keeps_length:
            scale = np.full(len(centre), vector_norm(spread(values, centre), 2))
        else:
            scale = None
        fitted = cls(
            features, centre, scale, constant or default_constant(split), p, learned=learned
        )
        if not keeps_length:
            return fitted
        return replace(fitted, floor=_HEADROOM * float(vector_norm(fitted._lifted(rows), p).max()))

    def apply(self, x: Array) -> Array:
        """The network's float32 inputs for rows shaped like `Split.x`."""
        mapped = np.empty((len(x), len(self.centre) + 1), np.float32)
        for start in range(0, len(x), _BLOCK):
            lifted = self._lifted(x[start : start + _BLOCK])
            norms = np.maximum(vector_norm(lifted, self.p, keepdims=True), self.floor)
            mapped[start : start + _BLOCK] = lifted * (_JUST_INSIDE / norms)
        return mapped

    def _lifted(self, x: Array) -> Array:
        with np.errstate(over="ignore"):
            values = (self.learned or FEATURES[self.features])(x) - self.centre
            if self.scale is None:
                values /= np.maximum(vector_norm(values, 2, keepdims=True), 1e-300)
            else:
                values = np.clip(values / self.scale, -1e200, 1e200)
        values *= math.sqrt(1 - self.constant**2)
        return np.hstack([values, np.full((len(x), 1), self.constant)])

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
        return cls(
            stored["features"], centre, scale, stored["constant"], p, stored["floor"], learned
        )
