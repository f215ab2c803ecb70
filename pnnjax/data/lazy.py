"""Network inputs that stay as raw rows until some of them are asked for."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pnnjax.data.input_map import InputMap
from pnnjax.utils.blocks import Array, LazyRows, taken


@dataclass(frozen=True, eq=False)
class LazyInputs(LazyRows):
    """Stands for `input_map.apply(raw)`."""

    raw: Array
    input_map: InputMap
    on_device: bool = True
    """Whether compiled code takes the raw rows, usually images in bytes, and maps them itself."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.raw), self.input_map.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    def read(self, rows: slice | Array) -> Array:
        return self.input_map.apply(self.raw[rows])

    def take(self, rows: slice | Array) -> Self:
        return replace(self, raw=taken(self.raw, rows))


def device_map(x: Array) -> InputMap | None:
    """The map that compiled code must apply to `for_device(x)`, if any."""
    return x.input_map if isinstance(x, LazyInputs) and x.on_device else None


def for_device(x: Array) -> Array:
    """The rows that compiled code takes for these inputs."""
    return x if device_map(x) is None else x.raw
