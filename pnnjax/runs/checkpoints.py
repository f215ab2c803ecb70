"""Orbax checkpoints of a session, in folders named by their epoch."""

import errno
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.runs.formats import FORMAT_VERSION, check_version, reading, stamp
from pnnjax.training.session import Session

_KEPT = 2


def saved_epochs(directory: Path) -> list[int]:
    """The epochs that have a whole checkpoint; Orbax names a folder only once it is whole."""
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())


def save(directory: Path, session: Session) -> None:
    """Write the session's state, then drop old checkpoints. Every process must call this."""
    from orbax.checkpoint import v1 as orbax

    leaves = _named_leaves(session.state) | {
        "loss": np.asarray(session.loss),
        "format_version": np.asarray(FORMAT_VERSION),
    }
    path = directory.absolute() / str(session.epoch)
    # When a write fails, Orbax's threads print tracebacks that would bury the message.
    needed = 2 * sum(leaf.nbytes for leaf in leaves.values()) + 2**18
    if shutil.disk_usage(directory.parent).free < needed:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
    try:
        with _quiet():
            orbax.save(path, {k: v for k, v in leaves.items() if v.size}, custom_metadata=stamp())
    except ValueError as error:
        # TensorStore reports a failed write, such as on a full disk, as a ValueError.
        full = "RESOURCE_EXHAUSTED" in str(error) or "No space" in str(error)
        cause = os.strerror(errno.ENOSPC) if full else " ".join(str(error).split())[:160]
        raise OSError(errno.ENOSPC if full else errno.EIO, cause, str(path)) from error
    if jax.process_index() == 0:
        for epoch in saved_epochs(directory)[:-_KEPT]:
            shutil.rmtree(directory / str(epoch))


def read(path: Path) -> dict[str, Any]:
    """A checkpoint's arrays by name."""
    from orbax.checkpoint import v1 as orbax

    with reading(path), _quiet():
        leaves: dict[str, Any] = orbax.load(path.absolute())
        check_version(int(leaves["format_version"]), path)
    return leaves


def restore(directory: Path, session: Session) -> None:
    """Put the session at the latest checkpoint, if there is one."""
    if not (epochs := saved_epochs(directory)):
        return
    path = directory / str(epochs[-1])
    try:
        stored = read(path)
    except PnnjaxError as error:
        raise PnnjaxError(f"{error}, or delete it to resume from the one before") from error
    leaves = []
    for name, fresh in _named_leaves(session.state).items():
        leaf = np.asarray(stored.get(name, ())) if fresh.size else fresh
        if leaf.shape != fresh.shape:
            raise PnnjaxError(
                f"{path} has no {name} of shape {fresh.shape}; resume with the optimiser and "
                "constraints that wrote it"
            )
        leaves.append(leaf)
    session.state = jax.tree.unflatten(jax.tree.structure(session.state), leaves)
    session.epoch, session.loss = epochs[-1], float(stored["loss"])


def _named_leaves(state: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "-"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(state)
    }


@contextmanager
def _quiet() -> Iterator[None]:
    """Orbax logs a traceback of each failure that it also raises."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
