"""What an attacker may do to a raw row, and how that reaches the network's inputs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pnnjax.data.encoding import Encoding
from pnnjax.data.input_map import InputMap
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

_SLACK = 1e-9
_UNLIMITED = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Threat:
    """The attacker moves a row's numbers by at most `epsilon`, in the data's own units.

    Categories stay as they are, and a missing number moves from the value that fills it. A row that
    lies within the input range stays within it. Any other row may move wherever it likes.

    All of this is fixed by the settings and the reserved rows, so it treats a new row as it treats
    a counted one. The methods take encoded rows, and give a flat list of entries for each.
    """

    encoding: Encoding
    input_map: InputMap
    epsilon: float = 0.0

    def __post_init__(self) -> None:
        if not self.free.any():
            raise PnnjaxError(
                "every column is a category, which no small change can move; no attack applies"
            )

    @cached_property
    def free(self) -> HostArray:
        """Which entries of a row may move."""
        return ~self.encoding.indicator.ravel()

    @property
    def input_range(self) -> tuple[float, float]:
        """The least and the greatest value that an attack may give a number."""
        return self.input_map.input_range or _UNLIMITED

    def describe(self) -> dict[str, float | None]:
        """Give ε and the ends of the range as plain numbers, with None for an open end."""
        low, high = (end if math.isfinite(end) else None for end in self.input_range)
        return {"epsilon": self.epsilon, "lowest": low, "highest": high}

    def find_range(self, raw: HostArray) -> tuple[HostArray, HostArray]:
        """Give the least and the greatest value that each entry of each row may take."""
        flat, (low, high) = raw.reshape(len(raw), -1).astype(float), self.input_range
        numbers = flat[:, self.free]
        is_inside = ((low <= numbers) & (numbers <= high)).all(axis=1, keepdims=True)
        ends = np.where(is_inside, low, -math.inf), np.where(is_inside, high, math.inf)
        return np.where(self.free, ends[0], flat), np.where(self.free, ends[1], flat)

    def clip(self, flat: HostArray) -> HostArray:
        """Clip a table's entries as the input map does. That brings no two rows further apart."""
        limits = self.input_map.limits
        return flat if limits is None else flat.clip(*limits)

    @cached_property
    def slopes(self) -> HostArray:
        """For an affine map: by how much each entry moves its input, before the last division."""
        return self.input_map.slopes * self.free

    @cached_property
    def positions(self) -> HostArray:
        """The index of each entry among the network's inputs."""
        return self.input_map.find_positions(self.encoding.shape)

    def find_distance_to_a_jump(self, raw: HostArray) -> HostArray:
        """Find how far each row can move, in any norm, before an input jumps.

        An input that is only a sign jumps at its centre. A number that marks a missing value is
        replaced by the column's fill. So a cell jumps on reaching a marker, and one that holds the
        fill may be a marker, which any move would leave.
        """
        encoding, input_map, distances = self.encoding, self.input_map, np.full(len(raw), math.inf)
        if input_map.signed is not None:
            distances = abs(raw - input_map.centre)[:, input_map.signed].min(axis=1)
        if encoding.markers and len(encoding.fills):
            cells = raw[:, self.free]
            nearest = np.min([abs(cells - marker).min(axis=1) for marker in encoding.markers], 0)
            may_be_missing = (cells == encoding.fills).any(axis=1)
            distances = np.minimum(distances, np.where(may_be_missing, 0.0, nearest))
        return distances * (1 - _SLACK)
