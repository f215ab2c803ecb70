"""An epoch on the devices: over rows that stay there, or over rows that are streamed to them."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from pnnjax.models.signals import Array
from pnnjax.training.course import Course
from pnnjax.training.objectives.base import Batch
from pnnjax.training.program import Carry, epoch_order
from pnnjax.training.sharding import Placement
from pnnjax.utils.blocks import LazyRows
from pnnjax.utils.memory import release_freed_memory
from pnnjax.utils.threads import prefetched

_CHUNK_BYTES = 2**25
# As many are wasted if the run ends first.
_MOST_AHEAD = 4

Losses = Any
"""Each run's mean loss, still on the devices."""


class Epochs:
    """Trains runs of one `Course.signature`, under `vmap` if they are several."""

    def __init__(self, courses: Sequence[Course], placement: Placement) -> None:
        self._courses, self._placement = courses, placement
        program, x = courses[0].program, courses[0].rows.x
        self._run: Any = program.epoch if len(courses) == 1 else program.epoch_together
        self._tuning = placement.put([course.tuning for course in courses])
        is_held = not isinstance(x, LazyRows) and placement.has_room(x.nbytes)
        self._rows = placement.put([course.rows for course in courses]) if is_held else None
        self._compiled: Future[Any] | None = None
        self._ahead: dict[int, tuple[Carry, Losses]] = {}

    def start(self, carry: Carry, epochs: range) -> None:
        """Begin on these epochs and return at once: the first time by compiling them."""
        if self._rows is None or jax.process_count() > 1:
            return
        if self._compiled is None:
            order = self._placement.put_orders(self._orders(0))
            lowered = self._run.lower(carry, self._tuning, self._rows, order)
            worker = ThreadPoolExecutor(1)
            self._compiled = worker.submit(lowered.compile)
            worker.shutdown(wait=False)
            return
        for epoch in epochs[:_MOST_AHEAD]:
            carry, _ = self._ahead[epoch] = self._dispatched(carry, epoch)

    def run(self, carry: Carry, epoch: int) -> tuple[Carry, list[float]]:
        """The carry after this epoch, and each run's mean loss."""
        if self._rows is None:
            streamed = self._streamed(carry, self._orders(epoch))
            release_freed_memory()
            return streamed
        is_ahead = epoch in self._ahead
        carry, losses = self._ahead.pop(epoch) if is_ahead else self._dispatched(carry, epoch)
        return carry, self._placement.get(losses)

    def _orders(self, epoch: int) -> list[Array]:
        first = self._courses[0]
        sizes = len(first.rows.x), first.settings.batch_size or 1
        return [epoch_order(*sizes, course.settings.seed, epoch) for course in self._courses]

    def _dispatched(self, carry: Carry, epoch: int) -> tuple[Carry, Losses]:
        run = self._run if self._compiled is None else self._compiled.result()
        order = self._placement.put_orders(self._orders(epoch))
        carry, losses = run(carry, self._tuning, self._rows, order)
        return self._placement.pin(carry), losses

    def _streamed(self, carry: Carry, orders: list[Array]) -> tuple[Carry, list[float]]:
        """The same steps, some at a time. A thread reads the next chunk while one trains."""
        x, (steps, batch), placement = self._courses[0].rows.x, orders[0].shape, self._placement
        length = max(1, _CHUNK_BYTES * len(x) // (x.nbytes * batch * len(orders)))
        chunks = [[order[j : j + length] for order in orders] for j in range(0, steps, length)]
        total: Any = 0.0
        for numbers, rows in zip(chunks, prefetched(self._gathered, chunks), strict=True):
            places = [np.where(n < 0, -1, np.arange(n.size).reshape(n.shape)) for n in numbers]
            order = placement.put_orders([each.astype(np.int32) for each in places])
            inputs = self._tuning, placement.put(rows), order, placement.put_orders(numbers)
            carry, loss = self._run(carry, *inputs)
            carry = placement.pin(carry)
            total = total + np.array(placement.get(loss), float) * len(numbers[0])
        return carry, (total / steps).tolist()

    def _gathered(self, numbers: list[Array]) -> list[Batch]:
        return [
            _rows_at(course.rows, np.maximum(own.ravel(), 0))
            for course, own in zip(self._courses, numbers, strict=True)
        ]


def _rows_at(rows: Batch, numbers: Array) -> Batch:
    chosen: Batch = jax.tree.map(lambda part: part[numbers], rows)
    return chosen
