"""Network inputs that stay as raw images, usually bytes, until some of them are asked for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pnnjax.data.features import Array
from pnnjax.data.input_map import InputMap


@dataclass(frozen=True, eq=False)
class LazyInputs:
    """Stands for `input_map.apply(raw)`. Indexing its rows, or `numpy.asarray`, gives an array."""

    raw: Array
    input_map: InputMap

    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.raw), self.input_map.size

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, rows: Any) -> Array:
        if isinstance(rows, int | np.integer):
            return self.input_map.apply(self.raw[rows][None])[0]
        if isinstance(rows, tuple):
            return self[rows[0]][..., rows[1]]
        return self.input_map.apply(self.raw[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


def rows_from(x: Array, start: int) -> Array:
    """`x[start:]`, which stays lazy if `x` is."""
    return replace(x, raw=x.raw[start:]) if isinstance(x, LazyInputs) else x[start:]


def held(x: Array) -> Array:
    """The array that is kept in memory for these inputs."""
    return x.raw if isinstance(x, LazyInputs) else x
