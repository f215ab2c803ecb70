"""Save and restore the state of a run with Orbax, in folders that are named by their epoch.

A checkpoint is a flat mapping of arrays, named by their paths in the `Carry`. `Storage` is the
callback that writes records and checkpoints during training.
"""

import errno
import logging
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.records import Record, read_position
from pnnjax.store.folder import RunFolder, saved_epochs
from pnnjax.store.formats import FORMAT_VERSION, check_version, reading, stamp
from pnnjax.training.callbacks import Callback, State
from pnnjax.training.devices import is_writer, on_any_process

_KEPT_CHECKPOINTS = 2
# Orbax takes a path for a glob pattern. TensorStore takes only UTF-8, turns a backslash into a
# slash, and keeps the ending .__lock for itself.
_MISREAD = re.compile(r"[\[\\\ud800-\udfff]|\*\*|\.__lock")
# The index of a checkpoint's arrays, which Orbax writes last, and the first process's arrays.
_INDEX, _ARRAYS = "state/manifest.ocdbt", "state/ocdbt.process_0"

# A checkpoint takes about a tenth of a second, which is more than a small run's epoch.
_SECONDS_BETWEEN_CHECKPOINTS = 1.0
# It is also more than the whole of a small run in a sweep, which is better trained again.
_SECONDS_BETWEEN_CHECKPOINTS_IN_A_SWEEP = 30.0


def check_path(directory: Path) -> None:
    """Refuse a path that Orbax misreads, if there are several processes.

    A single process works around such a path with a temporary link, which several cannot share.
    """
    if jax.process_count() > 1 and (found := _MISREAD.search(_absolute(directory).as_posix())):
        raise PnnjaxError(
            f"several processes cannot write checkpoints to {_absolute(directory)}, as Orbax "
            f"misreads the {found[0]!r}; give --out another folder, or a link with a plain path"
        )


def save(directory: Path, state: State) -> None:
    """Write a checkpoint, and delete all but the last two. Every process must call this."""
    from orbax.checkpoint import v1 as orbax

    others = {"best": state.best, "loss": state.loss, "picked": state.picked}
    leaves = _name_leaves(state.carry) | _name_leaves(others | {"format_version": FORMAT_VERSION})
    path = _absolute(directory) / str(state.epoch)
    # When a write fails, Orbax's threads print tracebacks that would bury the message.
    needed = 2 * sum(leaf.nbytes for leaf in leaves.values()) + 2**18
    if shutil.disk_usage(directory.parent).free < needed:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
    try:
        with _silence_errors(), _link_safe_path(path) as safe_path:
            orbax.save(
                safe_path, {k: v for k, v in leaves.items() if v.size}, custom_metadata=stamp()
            )
    except ValueError as error:
        # TensorStore reports a failed write, such as on a full disk, as a ValueError.
        full = "RESOURCE_EXHAUSTED" in str(error) or "No space" in str(error)
        cause = os.strerror(errno.ENOSPC) if full else " ".join(str(error).split())[:160]
        raise OSError(errno.ENOSPC if full else errno.EIO, cause, str(path)) from error
    if jax.process_index() == 0:
        if not (path / _INDEX).exists():  # Orbax only logs this.
            shutil.rmtree(path)
            raise OSError(errno.EIO, "Orbax left the checkpoint unreadable", str(path))
        for epoch in saved_epochs(directory)[:-_KEPT_CHECKPOINTS]:
            shutil.rmtree(directory / str(epoch))


def read(path: Path) -> dict[str, Any]:
    """Read a checkpoint's arrays by name."""
    from orbax.checkpoint import v1 as orbax

    with (
        reading(path),
        _silence_errors(),
        _repair_index(path) as whole,
        _link_safe_path(whole) as safe_path,
    ):
        leaves: dict[str, Any] = orbax.load(safe_path)
        check_version(int(leaves["format_version"]), path)
    return leaves


def restore(directory: Path, start: State, history: Sequence[Record]) -> State:
    """Restore the state of the latest checkpoint, or return `start` if there is none.

    Args:
        directory: The folder of the checkpoints.
        start: The state before the first step, which gives the structure and the shapes.
        history: The stored records. Those after the checkpoint are dropped.
    """
    if not (epochs := saved_epochs(directory)):
        return start
    path = directory / str(epochs[-1])
    try:
        stored = read(path)
    except PnnjaxError as error:
        raise PnnjaxError(f"{error}, or delete it to resume from the one before") from error
    has_best = "best.weights.0" in stored
    # A record is written before its checkpoint, and later ones will be measured again.
    kept = tuple(record for record in history if record["epoch"] <= epochs[-1])
    return replace(
        start,
        carry=_fill_tree(start.carry, stored, path),
        best=_fill_tree({"best": start.carry.params}, stored, path)["best"] if has_best else None,
        epoch=epochs[-1],
        loss=float(stored["loss"]),
        picked=np.asarray(stored.get("picked", start.picked), int),
        history=kept,
        position=read_position(kept[-1]) if kept else None,
        lost_records=all(record["epoch"] != epochs[-1] for record in history),
    )


def _fill_tree(tree: Any, stored: dict[str, Any], path: Path) -> Any:
    """Replace each array of the tree by the stored one of its name."""
    leaves = []
    for name, fresh in _name_leaves(tree).items():
        leaf = np.asarray(stored.get(name, ())) if fresh.size else fresh
        if leaf.shape != fresh.shape:
            raise PnnjaxError(
                f"{path} has no {name} of shape {fresh.shape}; resume with the model, objective, "
                "optimiser and constraints that wrote it"
            )
        leaves.append(leaf)
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def _name_leaves(state: Any) -> dict[str, Any]:
    """Flatten a pytree into NumPy arrays, named by their paths, as in "params.weights.0"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "-"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _absolute(path: Path) -> Path:
    """Make a path absolute and free of "..", which TensorStore misreads after a link."""
    return path.resolve() if ".." in path.parts else path.absolute()


@contextmanager
def _repair_index(path: Path) -> Iterator[Path]:
    """Yield the checkpoint's path, or that of a repaired copy if it lacks its index."""
    if (path / _INDEX).exists() or not path.exists():
        yield _absolute(path)
        return
    # Under a backslash or link/../, the arrays went to the folder that TensorStore understood.
    astray = os.path.normpath(f"{path.absolute()}.orbax-checkpoint-tmp".replace("\\", "/"))
    arrays = path / _ARRAYS if (path / _ARRAYS).exists() else Path(astray, _ARRAYS)
    if not arrays.exists():
        raise PnnjaxError(
            f"{path} lacks its arrays; if the run's path had a backslash or link/../, find the "
            f"folder {path.name}.orbax-checkpoint-tmp and copy its contents in"
        )
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(path, Path(scratch, path.name))
        shutil.copytree(arrays, (copy / _INDEX).parent, dirs_exist_ok=True)
        yield copy


@contextmanager
def _link_safe_path(path: Path) -> Iterator[Path]:
    """Yield a path to the same folder that Orbax reads correctly, through a link if need be."""
    if not _MISREAD.search(path.as_posix()):
        yield path
        return
    path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "checkpoints")
        link.symlink_to(path.parent)
        yield link / path.name


@contextmanager
def _silence_errors() -> Iterator[None]:
    """Suppress Orbax's logged tracebacks, as it raises the same errors. Warnings still pass."""

    def is_no_error(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    logger = logging.getLogger("absl")
    logger.addFilter(is_no_error)
    try:
        yield
    finally:
        logger.removeFilter(is_no_error)


class Storage(Callback):
    """The callback that stores each record, and writes a checkpoint at most once a second.

    The last state is always saved, and so is one at which a callback has raised an exception.

    A run `in_sweep` waits half a minute for each checkpoint. If it finishes before its first, it
    writes none, as weights.npz then holds its result.
    """

    only_records = True

    def __init__(self, folder: RunFolder, in_sweep: bool = False) -> None:
        self._folder, self._in_sweep = folder, in_sweep
        self._due_at = -math.inf
        if in_sweep:
            self._postpone()

    def settled(self, state: State) -> None:
        is_due = time.monotonic() > self._due_at
        if state.finished and (not self._in_sweep or saved_epochs(self._folder.checkpoints)):
            is_due = True
        if is_writer():
            self._folder.append(state.history[-1])
        # Processes checkpoint together, so their own clocks cannot decide when.
        if is_due or jax.process_count() > 1:
            self._save(state)
            self._postpone()

    def interrupted(self, state: State) -> None:
        self._save(state)

    def _postpone(self) -> None:
        wait = (
            _SECONDS_BETWEEN_CHECKPOINTS_IN_A_SWEEP
            if self._in_sweep
            else _SECONDS_BETWEEN_CHECKPOINTS
        )
        self._due_at = time.monotonic() + wait

    def _save(self, state: State) -> None:
        if is_writer():
            self._folder.flush_history()
        # The checkpoint exists already if a resumed run had to repeat its last evaluation.
        if not on_any_process(state.epoch in saved_epochs(self._folder.checkpoints)):
            save(self._folder.checkpoints, state)
