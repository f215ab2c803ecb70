"""The callback that stores a run as it goes."""

import math
import time

import jax

from pnnjax.runs import checkpoints
from pnnjax.runs.folder import RunFolder, saved_epochs
from pnnjax.training.callbacks import Callback
from pnnjax.training.distributed import is_writer, on_any_process
from pnnjax.training.state import State

# A checkpoint takes about a tenth of a second, which is more than a small run's epoch.
_SECONDS_BETWEEN_CHECKPOINTS = 1.0


class Storage(Callback):
    """Appends each record, and then writes a checkpoint if one is due."""

    only_records = True

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._saved_at = -math.inf

    def settled(self, state: State) -> None:
        if is_writer():
            self._folder.append(state.history[-1])
        # Processes checkpoint together, so their own clocks cannot decide when.
        due = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS
        if due or state.finished or jax.process_count() > 1:
            self._save(state)
            self._saved_at = time.monotonic()

    def interrupted(self, state: State) -> None:
        self._save(state)

    def _save(self, state: State) -> None:
        # It is there already if a resumed run had to measure it again.
        if not on_any_process(state.epoch in saved_epochs(self._folder.checkpoints)):
            checkpoints.save(self._folder.checkpoints, state)
