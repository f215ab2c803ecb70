"""Where arrays live: batches or ensemble members spread over devices and processes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import Array

# A CPU has no memory of its own, but rows that are put on it may be copied.
_MOST_COPIED_BYTES = 2**30


def usable_devices(count: int | None) -> list[Any]:
    """Return the first `count` devices of all processes, or all of them."""
    devices = jax.devices()
    least = len(devices) if jax.process_count() > 1 else 1
    if count is not None and count not in range(least, len(devices) + 1):
        raise PnnjaxError(
            f"devices = {count!r} cannot be used; give from {least} to {len(devices)}, "
            "or leave it out to use all"
        )
    return list(devices[:count])


def device_memory() -> int | None:
    """Return the bytes that one device may use, or None for a CPU, which has none of its own."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


class Placement:
    """Moves one pytree for each of `members` runs onto the devices, and back.

    Members are spread over the devices if they divide evenly. Otherwise every device holds all
    of them, and each batch is spread.
    """

    def __init__(self, members: int, devices: int | None) -> None:
        self._members = members
        self._mesh = Mesh(np.array(usable_devices(devices)), ("devices",))
        self._by_member = members > 1 and members % self._mesh.size == 0
        self._whole = self._sharding("devices") if self._by_member else self._sharding()

    def has_room(self, size: int) -> bool:
        """Tell whether the devices can keep this many bytes for each member."""
        limit = device_memory()
        each = self._members // self._mesh.size if self._by_member else self._members
        return bool(size * each <= (limit / 2 if limit else _MOST_COPIED_BYTES))

    def put(self, trees: Sequence[Any]) -> Any:
        """Put one tree on the devices, with a leading axis of members if there are several."""
        return jax.tree.map(lambda *leaves: _placed(self._stacked(leaves), self._whole), *trees)

    def put_orders(self, orders: Sequence[Array]) -> Array:
        """Put each member's (steps, batch) row numbers there, padded so that a batch divides."""
        if self._by_member:
            return self.put(orders)
        padding = ((0, 0), (0, -orders[0].shape[1] % self._mesh.size))
        order = self._stacked([np.pad(order, padding, constant_values=-1) for order in orders])
        return _placed(order, self._sharding(*[None] * (order.ndim - 1), "devices"))

    def pin(self, tree: Any) -> Any:
        """Lay the tree out as `put` does, so that the next call compiles nothing new."""
        return tree if self._mesh.size == 1 else jax.device_put(tree, self._whole)

    def get(self, tree: Any) -> list[Any]:
        """Bring each member's tree back, in NumPy arrays on this process."""
        whole = tree if self._mesh.size == 1 else jax.device_put(tree, self._sharding())
        host = jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0)), whole)
        if self._members == 1:
            return [host]
        return [jax.tree.map(lambda a, j=j: a[j, ...], host) for j in range(self._members)]

    def _stacked(self, leaves: Sequence[Array]) -> Array:
        return np.asarray(leaves[0]) if self._members == 1 else np.stack(leaves)

    def _sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(*axes))


def _placed(array: Array, sharding: NamedSharding) -> Array:
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])
