"""Several processes that train one run, of which the first writes the files."""

import os
from collections.abc import Callable

import jax
import numpy as np

from pnnjax.errors import PnnjaxError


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
    # That service would take SIGTERM over, and pnnjax never asks it.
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
    """Choose what to listen on. None leaves it to JAX: its variable, or else every interface.

    A machine's own name may resolve to loopback, where no other machine could reach it. So only
    an address that is plainly meant for one machine is bound as it is.
    """
    host = (coordinator or "").rpartition(":")[0]
    is_local = host in ("localhost", "[::1]") or host.startswith("127.")
    return coordinator if is_local and "JAX_COORDINATOR_BIND_ADDRESS" not in os.environ else None


def is_writer() -> bool:
    """Tell whether this process writes logs and files."""
    return jax.process_index() == 0


def by_the_writer(action: Callable[[], None]) -> None:
    """Have the writer act while the others wait, and have all of them fail if it does."""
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
    """Tell whether this holds on any process, so that all of them decide alike."""
    if jax.process_count() == 1:
        return truth
    from jax.experimental.multihost_utils import process_allgather

    return bool(process_allgather(np.int32(truth)).any())
