"""What the loop tells about a run as it goes. Storage, progress and TensorBoard listen here too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.training.records import Record
from pnnjax.training.state import State
from pnnjax.utils.plugins import resolve_plugin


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

    def __init__(self, tick: Callable[[], None]) -> None:
        self._tick = tick

    def epoch_ended(self) -> None:
        self._tick()


@dataclass(frozen=True)
class _FromFunction(Callback):
    function: Callable[[Record, PolynomialNetwork], Any]

    def __call__(self, record: Record, model: PolynomialNetwork) -> Any:
        return self.function(record, model)


def as_callback(given: Any) -> Callback:
    """Resolve a callback that is named or given."""
    found = resolve_plugin(given, "callback", inputs=2)
    if not callable(found):
        raise PnnjaxError(
            f"a callback is of type {type(found).__name__}; give a function of (record, model)"
        )
    return found if isinstance(found, Callback) else _FromFunction(found)


def asks_to_stop(answer: Any) -> bool:
    """Accept only True, and not the count that a call such as `file.write` returns."""
    is_truth = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_
    return bool(is_truth and answer)
