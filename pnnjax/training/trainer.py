"""Run the compiled steps on the devices, over rows that stay there or are streamed to them."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from pnnjax.training import compiled
from pnnjax.training.job import Job
from pnnjax.training.objectives.base import Batch
from pnnjax.training.optimizers import Hyperparameters
from pnnjax.training.program import Carry, Program, epoch_order
from pnnjax.training.sharding import Placement
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import LazyRows, map_ahead
from pnnjax.utils.memory import release_freed_memory

_CHUNK_BYTES = 2**25
# As many are wasted if the run ends first.
_MOST_AHEAD = 4


class Trainer:
    """Trains jobs of one `Job.signature`, under `vmap` if they are several.

    A `Carry` here is on the devices: `placement.put` takes one there, and `get` brings it back.
    """

    def __init__(self, jobs: Sequence[Job], devices: int | None = None) -> None:
        self._jobs, first = jobs, jobs[0]
        self.placement = placement = Placement(len(jobs), devices)
        steps = Program.steps if len(jobs) == 1 else Program.ensemble_steps
        # A run that picks has no plan yet during its trials.
        self.is_repeatable = (
            first.plan.is_repeatable if first.plan else bool(first.settings.pick_rows)
        )
        shapes = first.shapes, len(jobs)
        self._steps = compiled.jitted(steps, (first.program,), shapes, self.is_repeatable)
        self._hyper = placement.put([job.hyper for job in jobs])
        x = first.rows.x
        is_held = not isinstance(x, LazyRows) and placement.has_room(x.nbytes)
        self._rows = placement.put([job.rows for job in jobs]) if is_held else None
        self._compiled: Future[Any] | None = None
        self._ahead: dict[int, tuple[Carry, jax.Array]] = {}

    def epoch(self, carry: Carry, epoch: int) -> tuple[Carry, list[float]]:
        """Pass over all the rows once, and return each job's mean loss too."""
        if self._rows is None:
            rows, orders = [job.rows for job in self._jobs], self._orders(epoch)
            step_bytes = rows[0].x.nbytes / len(rows[0].x) * orders[0].shape[1] * len(orders)
            length = max(1, int(_CHUNK_BYTES / step_bytes))
            return self._chunks(carry, self._hyper, rows, orders, orders, length)
        is_ahead = epoch in self._ahead
        carry, losses = self._ahead.pop(epoch) if is_ahead else self._dispatch(carry, epoch)
        return carry, self.placement.get(losses)

    def stage(
        self, carry: Carry, rows: Sequence[Batch], orders: Sequence[HostArray], steps_per_call: int
    ) -> tuple[Carry, list[float]]:
        """Train on any rows, under a warm-up and a decay that span this stage alone.

        `orders` has places in each job's `rows`, as (steps, batch). The optimiser's state carries
        over. Stages whose steps are multiples of `steps_per_call` share one compilation.
        """
        steps = np.array(len(orders[0]), np.float32)
        pairs = zip(self._jobs, self.placement.get(carry.step), strict=True)
        hyper = [job.hyper._replace(first_step=step, total_steps=steps) for job, step in pairs]
        # Each place in a batch gets its own augmentation, as a few rows may fill several.
        slots = [np.indices(order.shape, np.int32)[1] for order in orders]
        return self._chunks(carry, self.placement.put(hyper), rows, orders, slots, steps_per_call)

    def prefetch(self, carry: Carry, epochs: range) -> None:
        """Begin on these epochs and return at once; the first time, begin to compile them."""
        if self._rows is None or jax.process_count() > 1:
            return
        if self._compiled is None:
            order = self.placement.put_orders(self._orders(0))
            lowered = self._steps.lower(carry, self._hyper, self._rows, order)
            worker = ThreadPoolExecutor(1)
            self._compiled = worker.submit(lowered.compile)
            worker.shutdown(wait=False)
            return
        for epoch in epochs[:_MOST_AHEAD]:
            carry, _ = self._ahead[epoch] = self._dispatch(carry, epoch)

    def _orders(self, epoch: int) -> list[HostArray]:
        first = self._jobs[0]
        sizes = len(first.rows.x), first.settings.batch_size or 1
        return [epoch_order(*sizes, job.settings.seed, epoch) for job in self._jobs]

    def _dispatch(self, carry: Carry, epoch: int) -> tuple[Carry, jax.Array]:
        steps = self._steps if self._compiled is None else self._compiled.result()
        order = self.placement.put_orders(self._orders(epoch))
        carry, losses = steps(carry, self._hyper, self._rows, order)
        return self.placement.pin(carry), losses

    def _chunks(
        self,
        carry: Carry,
        hyper: Hyperparameters,
        rows: Sequence[Batch],
        orders: Sequence[HostArray],
        numbers: Sequence[HostArray],
        length: int,
    ) -> tuple[Carry, list[float]]:
        """Send the rows of `length` steps at a time. A thread reads the next while these train.

        `numbers` are shaped like `orders`, and seed each row's augmentation.
        """
        placement, steps = self.placement, len(orders[0])
        chunks = [slice(start, start + length) for start in range(0, steps, length)]

        def gathered(chunk: slice) -> list[Batch]:
            return [_gather(own, order[chunk]) for own, order in zip(rows, orders, strict=True)]

        total = np.zeros(len(orders))
        for chunk, batches in zip(chunks, map_ahead(gathered, chunks), strict=True):
            places = placement.put_orders([_renumbered(order[chunk]) for order in orders])
            seeds = placement.put_orders([own[chunk] for own in numbers])
            carry, loss = self._steps(carry, hyper, placement.put(batches), places, seeds)
            carry = placement.pin(carry)
            total += np.array(placement.get(loss), float) * len(orders[0][chunk])
        release_freed_memory()
        return carry, (total / steps).tolist()


def _gather(rows: Batch, order: HostArray) -> Batch:
    return jax.tree.map(lambda part: part[np.maximum(order.ravel(), 0)], rows)


def _renumbered(order: HostArray) -> HostArray:
    """Give the places that the rows have once they are gathered, and keep -1 for padding."""
    return np.where(order < 0, -1, np.arange(order.size, dtype=np.int32).reshape(order.shape))
