"""Run the compiled steps on the devices, over rows that stay there or are streamed to them.

`Trainer` runs any sequence of batches. `Epochs` uses it for the usual schedule, in which each epoch
is one shuffled pass over all the rows.
"""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from pnnjax.evaluation import compiled
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.training.callbacks import State
from pnnjax.training.devices import Placement
from pnnjax.training.job import Job
from pnnjax.training.objectives.base import Batch
from pnnjax.training.optimizers import Hyperparameters
from pnnjax.training.step import Carry, Learner
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import LazyRows, map_ahead, serial_blas
from pnnjax.utils.memory import release_freed_memory

_CHUNK_BYTES = 2**25
# So many epochs are begun during an evaluation. They are wasted if the run ends there.
_MAX_EPOCHS_AHEAD = 4


class Trainer:
    """Holds the compiled steps of jobs with one `Job.signature`, under `vmap` if they are several.

    `steps` and `stream` need a `Carry` on the devices. `placement` takes one there and back.
    """

    def __init__(self, jobs: Sequence[Job], devices: int | None = None) -> None:
        self._jobs, first = jobs, jobs[0]
        self.placement = Placement(len(jobs), devices)
        # A run that picks has no plan yet during its trials.
        self.is_repeatable = (
            first.plan.is_repeatable if first.plan else bool(first.settings.pick_rows)
        )
        steps = Learner.steps if len(jobs) == 1 else Learner.ensemble_steps
        shapes = first.shapes, len(jobs)
        self.steps = compiled.jitted(steps, (first.learner,), shapes, self.is_repeatable)

    def stage(
        self, carry: Carry, rows: Batch, order: HostArray, steps_per_call: int
    ) -> tuple[Carry, float]:
        """Train a single job on any rows, under a warm-up and a decay that span this stage alone.

        The `Carry` is taken and returned on the host, and the optimiser's state carries over.
        `order` has indices in `rows`, as (steps, batch). Stages whose steps are multiples of
        `steps_per_call` share one compilation.
        """
        (job,), put = self._jobs, self.placement.put
        steps = np.array(len(order), np.float32)
        hyper = job.hyper._replace(first_step=carry.step, total_steps=steps)
        # Each slot of a batch gets its own augmentation, as a few rows may fill several.
        slots = np.indices(order.shape, np.int32)[1]
        carry, (loss,) = self.stream(
            put([carry]), put([hyper]), [rows], [order], [slots], steps_per_call
        )
        return self.placement.get(carry)[0], loss

    def stream(
        self,
        carry: Carry,
        hyper: Hyperparameters,
        rows: Sequence[Batch],
        orders: Sequence[HostArray],
        seeds: Sequence[HostArray],
        length: int,
    ) -> tuple[Carry, list[float]]:
        """Send the rows of `length` steps at a time. A thread reads the next while these train.

        `seeds` are shaped like `orders`, and seed each row's augmentation.
        """
        placement, steps = self.placement, len(orders[0])
        chunks = [slice(start, start + length) for start in range(0, steps, length)]

        def gather_chunk(chunk: slice) -> list[Batch]:
            return [_gather(own, order[chunk]) for own, order in zip(rows, orders, strict=True)]

        total = np.zeros(len(orders))
        for chunk, batches in zip(chunks, map_ahead(gather_chunk, chunks), strict=True):
            indices = placement.put_orders([_renumber(order[chunk]) for order in orders])
            row_seeds = placement.put_orders([own[chunk] for own in seeds])
            carry, loss = self.steps(carry, hyper, placement.put(batches), indices, row_seeds)
            carry = placement.pin(carry)
            total += np.array(placement.get(loss), float) * len(orders[0][chunk])
        release_freed_memory()
        return carry, (total / steps).tolist()


class Epochs:
    """The schedule that trains jobs of one `Job.signature` in epochs over all the rows."""

    def __init__(self, jobs: Sequence[Job], devices: int | None = None) -> None:
        self._jobs, self.milestones = jobs, jobs[0].milestones
        self._trainer = Trainer(jobs, devices)
        self._placement = placement = self._trainer.placement
        self._hyper = placement.put([job.hyper for job in jobs])
        x = jobs[0].rows.x
        fits = not isinstance(x, LazyRows) and placement.has_room(x.nbytes)
        # None means that the rows are streamed to the devices.
        self._rows = placement.put([job.rows for job in jobs]) if fits else None
        self._compiled: Future[Any] | None = None
        self._begun: dict[int, tuple[Carry, jax.Array]] = {}

    def advance(self, states: Sequence[State], milestone: int) -> list[State]:
        """Train up to this epoch, or less far if no job's loss stays finite."""
        epochs = range(next(state.epoch for state in states if state.is_active), milestone)
        if not epochs:
            return list(states)
        carry = self._placement.put([state.carry for state in states])
        for epoch in epochs:
            carry, losses = self.run_epoch(carry, epoch)
            for job in self._jobs:
                for callback in job.hooks.callbacks:
                    callback.epoch_ended()
            if not np.isfinite(losses).any():
                break
        # Under `vmap` a run that has ended is trained along with the others, and that is discarded.
        return [
            replace(state, carry=own, epoch=epoch + 1, loss=float(loss))
            if state.is_active
            else state
            for state, own, loss in zip(states, self._placement.get(carry), losses, strict=True)
        ]

    def run_epoch(self, carry: Carry, epoch: int) -> tuple[Carry, list[float]]:
        """Pass over all the rows once, and return the new state with each job's mean loss."""
        if self._rows is None:
            rows, orders = [job.rows for job in self._jobs], self._orders(epoch)
            step_bytes = rows[0].x.nbytes / len(rows[0].x) * orders[0].shape[1] * len(orders)
            length = max(1, int(_CHUNK_BYTES / step_bytes))
            return self._trainer.stream(carry, self._hyper, rows, orders, orders, length)
        # `run_ahead` may have begun this epoch already, from the same state.
        is_begun = epoch in self._begun
        carry, losses = self._begun.pop(epoch) if is_begun else self._begin_epoch(carry, epoch)
        return carry, self._placement.get(losses)

    @contextmanager
    def run_ahead(
        self, states: Sequence[State], evaluations: Collection[Evaluation]
    ) -> Iterator[None]:
        """Keep the devices busy while the host evaluates these states.

        JAX dispatches asynchronously, so the next epochs can run in the meantime. During the first
        evaluation, the epoch is compiled instead.
        """
        epoch = max(state.epoch for state in states)
        following = next((each for each in self.milestones if each > epoch), None)
        if following is None or not evaluations:
            yield
            return
        if self._rows is not None and jax.process_count() == 1:
            carry = self._placement.put([state.carry for state in states])
            if self._compiled is None:
                self._compile_in_background(carry)
            else:
                # The devices work in order, so the evaluations' forward passes must go first.
                for evaluation in evaluations:
                    with suppress(Exception):  # The loop meets the same error, and reports it.
                        for part in evaluation.parts:
                            evaluation.outputs(part)
                for ahead in range(epoch, following)[:_MAX_EPOCHS_AHEAD]:
                    carry, _ = self._begun[ahead] = self._begin_epoch(carry, ahead)
        with serial_blas():
            yield

    def _compile_in_background(self, carry: Carry) -> None:
        """Start compiling the epoch in a thread, which `_begin_epoch` later waits for."""
        order = self._placement.put_orders(self._orders(0))
        lowered = self._trainer.steps.lower(carry, self._hyper, self._rows, order)
        worker = ThreadPoolExecutor(1)
        self._compiled = worker.submit(lowered.compile)
        worker.shutdown(wait=False)

    def _begin_epoch(self, carry: Carry, epoch: int) -> tuple[Carry, jax.Array]:
        """Dispatch one epoch, and return its results before they have been computed."""
        steps = self._trainer.steps if self._compiled is None else self._compiled.result()
        order = self._placement.put_orders(self._orders(epoch))
        carry, losses = steps(carry, self._hyper, self._rows, order)
        return self._placement.pin(carry), losses

    def _orders(self, epoch: int) -> list[HostArray]:
        """Return each job's batches for this epoch, as row indices."""
        return [
            epoch_order(len(job.rows.x), job.batch_size, job.settings.seed, epoch)
            for job in self._jobs
        ]


def epoch_order(rows: int, batch_size: int, seed: int, epoch: int) -> HostArray:
    """Shuffle the rows into (steps, batch), with -1 for padding, which is spread over the steps."""
    steps = -(-rows // batch_size)
    order = np.full(steps * min(batch_size, rows), -1, np.int32)
    order[:rows] = np.random.default_rng([seed, epoch]).permutation(rows)
    return order.reshape(-1, steps).T


def _gather(rows: Batch, order: HostArray) -> Batch:
    """Copy the rows that `order` names into one array. Padding gets the first row."""
    return jax.tree.map(lambda part: part[np.maximum(order.ravel(), 0)], rows)


def _renumber(order: HostArray) -> HostArray:
    """Give the indices that the rows have once they are gathered, and keep -1 for padding."""
    return np.where(order < 0, -1, np.arange(order.size, dtype=np.int32).reshape(order.shape))
