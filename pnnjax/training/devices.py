"""The hardware: spread arrays over devices, join other processes, and record how they round.

With several processes, all of them train, and only the first writes files.
"""

import os
import platform
import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src.xla_bridge import backends_are_initialized
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import Array
from pnnjax.utils.blocks import usable_cores

# A CPU has no memory of its own, but rows that are put on it may be copied.
_MAX_COPIED_BYTES = 2**30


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
    """Return the bytes that one device may use, or None for a CPU, which shares the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


class Placement:
    """Moves the arrays of one or more runs onto the devices, and back.

    Runs that train together under `vmap` are called members. If their number is a multiple of the
    number of devices, each device gets some of them. Otherwise every device holds all members, and
    each batch is divided among the devices. If fewer runs are given than there are members, the
    first run fills the free places.
    """

    def __init__(self, members: int, devices: int | None) -> None:
        self.members = members
        self._mesh = Mesh(np.array(usable_devices(devices)), ("devices",))
        self._by_member = members > 1 and members % self._mesh.size == 0
        self._whole = self._sharding("devices") if self._by_member else self._sharding()

    def has_room(self, size: float) -> bool:
        """Tell whether the devices can keep this many bytes for each member."""
        limit = device_memory()
        each = self.members // self._mesh.size if self._by_member else self.members
        return bool(size * each <= (limit / 2 if limit else _MAX_COPIED_BYTES))

    def put(self, trees: Sequence[Any]) -> Any:
        """Stack the members' pytrees on the devices. A single member gets no leading axis."""
        return jax.tree.map(
            lambda *leaves: _put_array(self._stack_members(leaves), self._whole), *trees
        )

    def put_orders(self, orders: Sequence[Array]) -> Array:
        """Put each member's row indices, of shape (steps, batch), on the devices.

        If batches are divided among the devices, they are padded with -1 to a multiple of their
        number.
        """
        if self._by_member:
            return self.put(orders)
        padding = ((0, 0), (0, -orders[0].shape[1] % self._mesh.size))
        order = self._stack_members(
            [np.pad(order, padding, constant_values=-1) for order in orders]
        )
        return _put_array(order, self._sharding(*[None] * (order.ndim - 1), "devices"))

    def pin(self, tree: Any) -> Any:
        """Give a result the sharding that `put` gives, so that passing it back compiles nothing."""
        return tree if self._mesh.size == 1 else jax.device_put(tree, self._whole)

    def get(self, tree: Any) -> list[Any]:
        """Fetch a stacked pytree from the devices, as one tree of NumPy arrays for each member."""
        whole = tree if self._mesh.size == 1 else jax.device_put(tree, self._sharding())
        host = jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0)), whole)
        if self.members == 1:
            return [host]
        return [jax.tree.map(lambda a, j=j: a[j, ...], host) for j in range(self.members)]

    def _stack_members(self, leaves: Sequence[Array]) -> Array:
        if self.members == 1:
            return np.asarray(leaves[0])
        return np.stack([*leaves, *[leaves[0]] * (self.members - len(leaves))])

    def _sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(*axes))


def _put_array(array: Array, sharding: NamedSharding) -> Array:
    """Build a sharded array, of which each process supplies the parts on its own devices."""
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def connect(
    coordinator: str | None, processes: int | None, process_id: int | None, timeout: int
) -> None:
    """Join the other processes. With no addresses given, JAX reads them from Slurm or MPI.

    A process that is absent or silent for `timeout` seconds ends the others.
    """
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given) and not (all(given) and 0 <= (process_id or 0) < (processes or 0)):
        raise PnnjaxError(
            f"coordinator {coordinator}, processes {processes} and process-id {process_id} do not "
            "fit; give all three, as in --coordinator HOST:PORT --processes 2 --process-id 0"
        )
    # JAX's preemption service would take over SIGTERM, and pnnjax has no use for it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            coordinator_bind_address=_bind_address(coordinator),
            cluster_detection_method="deactivate" if coordinator else None,
            initialization_timeout=max(timeout, 60),
            heartbeat_timeout_seconds=timeout,
            shutdown_timeout_seconds=timeout,
        )
    except (ValueError, RuntimeError) as error:
        raise PnnjaxError(
            f"cannot join the other processes ({' '.join(str(error).split())[:160]}); launch "
            "under Slurm, or give --coordinator, --processes and --process-id"
        ) from error


def _bind_address(coordinator: str | None) -> str | None:
    """Choose the address that the coordinator listens on, or None to leave that to JAX.

    JAX uses JAX_COORDINATOR_BIND_ADDRESS, or else every interface. A host name may resolve to
    loopback, where no other machine could reach it, so only an explicit loopback address is bound.
    """
    host = (coordinator or "").rpartition(":")[0]
    is_local = host in ("localhost", "[::1]") or host.startswith("127.")
    return coordinator if is_local and "JAX_COORDINATOR_BIND_ADDRESS" not in os.environ else None


def is_writer() -> bool:
    """Tell whether this is the one process that writes logs and files."""
    return jax.process_index() == 0


def run_on_writer(action: Callable[[], None]) -> None:
    """Run an action on the writing process while the others wait. If it fails, all of them do."""
    if jax.process_count() == 1:
        return action()
    on_any_process(False)
    failed = True
    try:
        if is_writer():
            action()
        failed = False
    finally:
        anyone_failed = on_any_process(failed)
    if anyone_failed:
        raise PnnjaxError("process 0 could not use the run folder; its message says why")


def on_any_process(truth: bool) -> bool:
    """Tell whether a condition holds on any process, so that all take the same branch."""
    if jax.process_count() == 1:
        return truth
    from jax.experimental.multihost_utils import process_allgather

    return bool(process_allgather(np.int32(truth)).any())


PICKING_THREADS = 4


def fix_threads(threads: int = PICKING_THREADS) -> None:
    """Make XLA use a fixed number of CPU threads, because their number changes how sums round.

    A run that picks its rows needs this, as one differently rounded score can change a pick, and
    with it every later one. Nothing changes if the user has chosen a number, or if JAX has already
    computed something.
    """
    if not backends_are_initialized():
        os.environ.setdefault("PJRT_NPROC", str(threads))


def describe_hardware() -> dict[str, Any]:
    """List what decides how this process rounds: its devices, threads, flags and libraries."""
    threads = os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or ""
    flags = os.environ.get("XLA_FLAGS", "").split()
    return {
        "device": jax.local_devices()[0].device_kind,
        "processor": _name_processor(),
        "threads": int(threads) if threads.isdecimal() else usable_cores(),
        # A flag that names a folder is left out, as a run may be shared.
        "xla_flags": " ".join(flag for flag in flags if "/" not in flag),
        **{name: _version(name) for name in ("jaxlib", "flax", "optax", "numpy")},
    }


# Reading a package's metadata takes milliseconds, which a sweep would spend for each run.
_version = cache(version)


@cache
def _name_processor() -> str:
    """Name the processor. On Linux, `platform` knows only its architecture."""
    facts = Path("/proc/cpuinfo")
    first_core = facts.read_text().split("\n\n")[0] if facts.exists() else ""
    found = re.findall(r"^(?:model name|cpu family|model|CPU part)\s*: (.*)$", first_core, re.M)
    return ", ".join([platform.machine(), *(reversed(found) if found else [platform.processor()])])
