"""Network inputs that stay as raw rows until some of them are asked for."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pnnjax.data.input_map import InputMap
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, LazyRows, take_rows


@dataclass(frozen=True, eq=False)
class LazyInputs(LazyRows):
    """Stands for `input_map.apply(raw)`."""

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
