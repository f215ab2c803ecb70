"""All that changes during a run."""

from dataclasses import dataclass, field

import numpy as np

from pnnjax.models.network import Params
from pnnjax.training.program import Carry
from pnnjax.training.records import Record, is_final
from pnnjax.utils.arrays import HostArray


@dataclass(frozen=True, eq=False)
class State:
    """A run between two epochs, in NumPy arrays on the host.

    Attributes:
        carry: Its `params`, the `optimizer`'s state and the `step`.
        epoch: How many epochs are done.
        loss: The objective's mean over the last one.
        history: The record of each evaluation so far.
        failure: Why the run cannot go on, if it cannot.
    """

    carry: Carry
    epoch: int = 0
    loss: float = 0.0
    history: tuple[Record, ...] = ()
    best: Params | None = None
    """The parameters that did best on the validation rows, if there are such rows."""
    picked: HostArray = field(default_factory=lambda: np.zeros(0, int))
    """Under `pick_rows`: the places among the counted rows of those picked so far, in order."""
    failure: str | None = None
    lost_records: bool = False
    """Whether it was restored from a checkpoint whose record is gone."""

    @property
    def is_measured(self) -> bool:
        return bool(self.history) and self.history[-1]["epoch"] == self.epoch

    @property
    def finished(self) -> bool:
        return bool(self.history) and is_final(self.history[-1])

    @property
    def params(self) -> Params:
        """The last record's "weights", "scalars" and "extras": at the end, the best ones."""
        return self.best if self.finished and self.best is not None else self.carry.params
