"""The `State` of a run between epochs, and the callbacks that the loop hands it to.

Storage, the progress bar and TensorBoard are callbacks too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.certificates import CERTIFICATES, Certificate
from pnnjax.evaluation.measurements import Position
from pnnjax.evaluation.metrics import Metric
from pnnjax.evaluation.records import Record
from pnnjax.models.base import PolynomialNetwork
from pnnjax.models.network import Params
from pnnjax.training.step import Carry
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.plugins import resolve_plugin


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
    """Under `pick_rows`: the indices among the counted rows of those picked so far, in order."""
    failure: str | None = None
    # Whether that failure is that the loss or the weights stopped being finite.
    diverged: bool = False
    lost_records: bool = False
    """Whether the state was restored from a checkpoint whose record is gone."""

    # What the last record says about the run's progress, in typed form.
    position: Position | None = None

    @property
    def finished(self) -> bool:
        """Internal: whether the run's last evaluation has been made."""
        return self.position is not None and self.position.final

    @property
    def is_active(self) -> bool:
        """Internal: whether the run has neither finished nor failed."""
        return not (self.finished or self.failure)

    @property
    def needs_evaluation(self) -> bool:
        """Internal: whether the run is active, and has no record for its present epoch."""
        return self.is_active and (self.position is None or self.position.epoch != self.epoch)

    @property
    def params(self) -> Params:
        """The last record's "weights", "scalars" and "extras": at the end, the best ones."""
        return self.best if self.finished and self.best is not None else self.carry.params


class Callback:
    """Follows a run. A function of (record, model) will do in place of a subclass.

    Attributes:
        only_records: Set it to vouch that `settled` only passes figures on, and decides nothing.
            The test figures that it reads then cost no held-out bound.
    """

    only_records: ClassVar[bool] = False

    def __call__(self, record: Record, model: PolynomialNetwork) -> bool | None:
        """Look at an evaluation. Return True to end the run there, as finished."""
        return None

    def epoch_ended(self) -> None:
        """Hear that an epoch has ended. The weights are still on the devices."""

    def settled(self, state: State) -> None:
        """Receive the state after each evaluation, once it is known whether it was the last."""

    def interrupted(self, state: State) -> None:
        """Receive the state again after `settled`, if a callback has raised an exception."""


class Progress(Callback):
    """Moves a bar on at each epoch."""

    only_records = True

    def __init__(self, tick: Callable[[int], None]) -> None:
        self._tick = tick

    def epoch_ended(self) -> None:
        self._tick(1)


@dataclass(frozen=True)
class _FunctionCallback(Callback):
    """A callback that is a plain function of (record, model)."""

    function: Callable[[Record, PolynomialNetwork], Any]

    def __call__(self, record: Record, model: PolynomialNetwork) -> Any:
        return self.function(record, model)


@dataclass(frozen=True)
class Hooks:
    """The code that is run at each evaluation, of which any may be the user's own.

    Unless `track_certificates` is set, the certificates are run only at the last evaluation.
    """

    certificates: Mapping[str, Certificate] = field(default_factory=CERTIFICATES.copy)
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    callbacks: Sequence[Callback] = ()
    track_certificates: bool = True


def resolve_callback(given: Any) -> Callback:
    """Turn a `Callback`, a function or `file.py:name` into a `Callback`."""
    found = resolve_plugin(given, "callback", inputs=2)
    if not callable(found):
        raise PnnjaxError(
            f"a callback is of type {type(found).__name__}; give a function of (record, model)"
        )
    return found if isinstance(found, Callback) else _FunctionCallback(found)


def asks_to_stop(answer: Any) -> bool:
    """Tell whether a callback returned True, and not just the count from a `file.write`."""
    is_truth = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_
    return bool(is_truth and answer)
