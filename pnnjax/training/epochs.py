"""Run the compiled steps on the devices, over rows that stay there or are streamed to them.

`Trainer` runs any sequence of batches. `Epochs` uses it for the usual schedule, in which each epoch
is one shuffled pass over all the rows.

The compiled program has room for a fixed number of batches, and is told how many of them to use.
So the batches between two evaluations are cut into calls of that length, wherever the epochs end,
and runs with different numbers of rows and steps can share each call.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import jax
import numpy as np

from pnnjax.evaluation import compiled
from pnnjax.evaluation.group import GroupOutputs
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.training.callbacks import Callback, State
from pnnjax.training.devices import Placement
from pnnjax.training.job import Job
from pnnjax.training.objectives.base import Batch
from pnnjax.training.optimizers import Hyperparameters
from pnnjax.training.step import Carry, Learner
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.blocks import LazyRows, map_ahead, serial_blas
from pnnjax.utils.memory import release_freed_memory

# One call takes at most this many steps, row indices, and bytes of streamed rows.
_MAX_STEPS_PER_CALL, _MAX_INDICES_PER_CALL, _CHUNK_BYTES = 512, 2**16, 2**25
# So many calls are begun during an evaluation. They are wasted if the run ends there.
_MAX_CALLS_AHEAD = 4

Orders = Sequence[HostArray]
"""For each job, the row indices of its batches in one call, as (steps, batch size)."""


class Call(NamedTuple):
    """The result of one call of the compiled steps, which the devices may still be computing.

    Attributes:
        carry: The jobs' states after it.
        losses: The loss at each step.
        counts: How many steps each job took.
    """

    carry: Carry
    losses: jax.Array
    counts: list[int]


class Trainer:
    """Holds the compiled steps of jobs with one `Job.signature`, under `vmap` if they are several.

    `run` and `stream` need a `Carry` on the devices. `placement` takes one there and back.

    Args:
        jobs: The runs.
        devices: How many devices to use; by default all.
        places: How many runs the program has room for; by default as many as there are jobs.
    """

    def __init__(
        self, jobs: Sequence[Job], devices: int | None = None, places: int | None = None
    ) -> None:
        self._jobs, first = jobs, jobs[0]
        places = places or len(jobs)
        self.placement = Placement(places, devices)
        # A run that picks has no plan yet during its trials.
        self.is_repeatable = (
            first.plan.is_repeatable if first.plan else bool(first.settings.pick_rows)
        )
        steps: Callable[..., Any] = Learner.steps if places == 1 else Learner.ensemble_steps
        if first.hyper.candidates is not None:
            steps = Learner.candidate_steps
        shapes = compiled.tree_shapes(first.start.carry, first.hyper), first.row_capacity, places
        self._steps = compiled.jitted(steps, (first.learner,), shapes, self.is_repeatable)
        self._compiled: Future[Any] | None = None

    def stage(
        self, carry: Carry, rows: Batch, order: HostArray, steps_per_call: int
    ) -> tuple[Carry, float]:
        """Train a single job on any rows, under a warm-up and a decay that span this stage alone.

        The `Carry` is taken and returned on the host, and the optimiser's state carries over.
        `order` has indices in `rows`, as (steps, batch). The second result is the mean loss.
        """
        (job,), put = self._jobs, self.placement.put
        steps = np.array(len(order), np.float32)
        hyper = job.hyper._replace(first_step=carry.step, total_steps=steps)
        orders = ([part] for part in _cut_into_calls([order], steps_per_call))
        losses = []
        for call in self.stream(put([carry]), put([hyper]), [rows], orders, steps_per_call, True):
            losses += self.read_losses(call)
        return self.placement.get(call.carry)[0], float(np.concatenate(losses).mean(dtype=float))

    def run(
        self,
        carry: Carry,
        hyper: Hyperparameters,
        rows: Batch,
        orders: Iterable[Orders],
        length: int,
    ) -> Iterator[Call]:
        """Make a call of at most `length` steps for each of `orders`, on rows on the devices."""
        for each in orders:
            indices = self.placement.put_orders([_fill_up(order, length) for order in each])
            call = self._call(carry, hyper, rows, indices, indices, list(map(len, each)))
            carry = call.carry
            yield call

    def stream(
        self,
        carry: Carry,
        hyper: Hyperparameters,
        rows: Sequence[Batch],
        orders: Iterable[Orders],
        length: int,
        seed_by_slot: bool = False,
    ) -> Iterator[Call]:
        """Work like `run`, but send each call's rows. A thread reads the next while these train.

        A row's augmentation is seeded by its index, or with `seed_by_slot` by its place in the
        batch. That suits rows so few that one may fill several places.
        """
        placement = self.placement

        def gather(each: Orders) -> tuple[list[int], Orders, list[Batch]]:
            full = [_fill_up(order, length) for order in each]
            return list(map(len, each)), full, list(map(_gather, rows, full))

        for counts, full, batches in map_ahead(gather, orders):
            indices = placement.put_orders(list(map(_renumber, full)))
            slots = [np.indices(order.shape, np.int32)[1] for order in full]
            seeds = placement.put_orders(slots if seed_by_slot else full)
            call = self._call(carry, hyper, placement.put(batches), indices, seeds, counts)
            carry = call.carry
            yield call
        release_freed_memory()

    def read_losses(self, call: Call) -> list[HostArray]:
        """Wait for a call, and return each job's loss at each of its steps."""
        losses = self.placement.get(call.losses)
        return [own[:count] for own, count in zip(losses, call.counts, strict=False)]

    def compile_in_background(
        self, carry: Carry, hyper: Hyperparameters, rows: Batch, shape: tuple[int, int]
    ) -> None:
        """Compile `run` for orders of this shape, in a thread that its first call waits for."""
        indices = self.placement.put_orders([np.zeros(shape, np.int32)])
        count = self.placement.put([np.int32(0)])
        lowered = self._steps.lower(carry, hyper, rows, indices, indices, count)
        worker = ThreadPoolExecutor(1)
        self._compiled = worker.submit(lowered.compile)
        worker.shutdown(wait=False)

    def _call(
        self,
        carry: Carry,
        hyper: Hyperparameters,
        rows: Batch,
        indices: Array,
        seeds: Array,
        counts: list[int],
    ) -> Call:
        """Dispatch the compiled steps, and return their results before they have been computed."""
        steps = self._steps if self._compiled is None else self._compiled.result()
        count = self.placement.put(list(map(np.int32, counts)))
        carry, losses = steps(carry, hyper, rows, indices, seeds, count)
        return Call(self.placement.pin(carry), losses, counts)


class Epochs:
    """The schedule that trains jobs of one `Job.signature` in epochs over all their rows.

    The arguments are those of `Trainer`.
    """

    def __init__(
        self, jobs: Sequence[Job], devices: int | None = None, places: int | None = None
    ) -> None:
        self._jobs, first = jobs, jobs[0]
        self._trainer = Trainer(jobs, devices, places)
        self._placement = placement = self._trainer.placement
        self._hyper = placement.put([job.hyper for job in jobs])
        self._outputs = GroupOutputs([job.problem for job in jobs], placement.members)

        x = first.rows.x
        row_bytes, self._batch_size = x.nbytes / len(x), min(first.batch_size, len(x))
        length = min(_MAX_STEPS_PER_CALL, _MAX_INDICES_PER_CALL // self._batch_size)
        # None means that the rows are streamed to the devices.
        self._rows = None
        if not isinstance(x, LazyRows) and placement.has_room(row_bytes * first.row_capacity):
            self._rows = placement.put([_pad_rows(job.rows, job.row_capacity) for job in jobs])
        else:
            step_bytes = row_bytes * self._batch_size * placement.members
            length = min(length, int(_CHUNK_BYTES / step_bytes))
        self._steps_per_call = max(1, length)
        self._has_trained = False
        # The calls that `run_ahead` has begun, followed by the others up to the next milestones.
        self._begun: Iterator[Call] | None = None

    def advance(self, states: Sequence[State]) -> list[State]:
        """Train each active run to its next milestone, or until no run's loss is finite."""
        calls, self._begun = self._begun or self._plan_calls(states), None
        self._has_trained = True
        logs = [_EpochLog(job, state) for job, state in zip(self._jobs, states, strict=True)]
        for call in calls:
            for log, losses in zip(logs, self._trainer.read_losses(call), strict=True):
                log.add(losses)
            if not any(log.state.is_active and np.isfinite(log.loss) for log in logs):
                break
        carries = self._placement.get(call.carry)
        # A run that ended after `run_ahead` had begun its next steps discards them.
        return [
            replace(log.state, carry=carry, epoch=log.epoch, loss=log.loss)
            if log.state.is_active
            else log.state
            for log, carry in zip(logs, carries, strict=False)
        ]

    @contextmanager
    def run_ahead(
        self, states: Sequence[State], evaluations: Mapping[int, Evaluation]
    ) -> Iterator[None]:
        """Keep the devices busy while the host makes these evaluations, given by job number.

        JAX dispatches asynchronously, so the next steps can run in the meantime. During the first
        evaluation, they are compiled instead.
        """
        ahead = self._epochs_ahead(states)
        if not (any(ahead) and evaluations):
            yield
            return
        if self._rows is not None and jax.process_count() == 1 and not self._has_trained:
            carry = self._placement.put([state.carry for state in states])
            shape = self._steps_per_call, self._batch_size
            self._trainer.compile_in_background(carry, self._hyper, self._rows, shape)
        # The devices work in order, so the evaluations' forward passes must go before any steps.
        with suppress(Exception):  # The loop meets the same error, and reports it.
            # A run's last evaluation is made in float64, on the host.
            self._outputs.compute({j: each for j, each in evaluations.items() if ahead[j]})
        begun: list[Call] = []
        if self._rows is not None and jax.process_count() == 1 and self._has_trained:
            calls = self._plan_calls(states)
            begun = list(islice(calls, _MAX_CALLS_AHEAD))
            self._begun = chain(begun, calls)
        with serial_blas():
            yield
        # The run may end here, and Python can crash if it exits while XLA is still computing.
        jax.block_until_ready([call.losses for call in begun])

    def _epochs_ahead(self, states: Sequence[State]) -> list[range]:
        """List the epochs that each run has to train before its next evaluation."""
        return [
            range(state.epoch, job.next_milestone(state.epoch) if state.is_active else 0)
            for job, state in zip(self._jobs, states, strict=True)
        ]

    def _plan_calls(self, states: Sequence[State]) -> Iterator[Call]:
        """Return the calls up to the next milestones. Each is dispatched when it is asked for."""
        length = self._steps_per_call
        each_job = map(partial(_list_calls, length=length), self._jobs, self._epochs_ahead(states))
        orders = zip_longest(*each_job, fillvalue=np.zeros((0, self._batch_size), np.int32))
        carry = self._placement.put([state.carry for state in states])
        if self._rows is None:
            rows = [job.rows for job in self._jobs]
            return self._trainer.stream(carry, self._hyper, rows, orders, length)
        return self._trainer.run(carry, self._hyper, self._rows, orders, length)


class _EpochLog:
    """Follows one run's losses as they arrive, and tells its callbacks of each epoch that ends.

    Attributes:
        state: The state before the first of these steps.
        epoch: How many epochs are done. It stops at the first whose loss is not finite.
        loss: That epoch's mean loss.
    """

    def __init__(self, job: Job, state: State) -> None:
        self.state, self.epoch, self.loss = state, state.epoch, state.loss
        self._job, self._losses = job, np.zeros(0)

    def add(self, losses: HostArray) -> None:
        """Take the losses of the next steps."""
        steps = -(-len(self._job.rows.x) // self._job.batch_size)
        self._losses = np.append(self._losses, losses)
        while len(self._losses) >= steps and self.state.is_active and np.isfinite(self.loss):
            self.epoch, self.loss = self.epoch + 1, float(self._losses[:steps].mean())
            self._losses = self._losses[steps:]
            for callback in self._job.hooks.callbacks:
                callback.epoch_ended()


def _list_calls(job: Job, epochs: range, length: int) -> Iterator[HostArray]:
    """Yield the batches of these epochs as row indices, with at most `length` batches at a time."""
    orders = (epoch_order(len(job.rows.x), job.batch_size, job.settings.seed, e) for e in epochs)
    # A user's callback may time the epochs, so it must hear of each one as it ends.
    listeners = (each for each in job.hooks.callbacks if not each.only_records)
    if any(type(each).epoch_ended is not Callback.epoch_ended for each in listeners):
        return chain.from_iterable(_cut_into_calls([order], length) for order in orders)
    return _cut_into_calls(orders, length)


def epoch_order(rows: int, batch_size: int, seed: int, epoch: int) -> HostArray:
    """Shuffle the rows into (steps, batch), with -1 for padding, which is spread over the steps."""
    steps = -(-rows // batch_size)
    order = np.full(steps * min(batch_size, rows), -1, np.int32)
    order[:rows] = np.random.default_rng([seed, epoch]).permutation(rows)
    return order.reshape(-1, steps).T


def _cut_into_calls(orders: Iterable[HostArray], length: int) -> Iterator[HostArray]:
    """Join arrays of batches, and cut them into pieces of `length`. The last may be shorter."""
    waiting: list[HostArray] = []
    for order in orders:
        while len(order):
            room = length - sum(map(len, waiting))
            waiting.append(order[:room])
            if len(order) >= room:
                yield np.concatenate(waiting)
                waiting = []
            order = order[room:]
    if waiting:
        yield np.concatenate(waiting)


def _fill_up(order: HostArray, length: int) -> HostArray:
    """Lengthen an order with batches of the first row.

    Under `vmap`, a run that waits for the others computes such a step and discards it. Its batch
    has real rows, because a projection may be slow on the NaN that an empty batch would give.
    """
    full = np.zeros((length, order.shape[1]), np.int32)
    full[: len(order)] = order
    return full


def _pad_rows(rows: Batch, capacity: int) -> Batch:
    """Add rows of zeros, which no batch uses, until there are `capacity` rows."""

    def pad(part: HostArray) -> HostArray:
        return np.pad(part, [(0, capacity - len(part))] + [(0, 0)] * (part.ndim - 1))

    return rows if len(rows.x) == capacity else jax.tree.map(pad, rows)


def _gather(rows: Batch, order: HostArray) -> Batch:
    """Copy the rows that `order` names into one array. Padding gets the first row."""
    return jax.tree.map(lambda part: part[np.maximum(order.ravel(), 0)], rows)


def _renumber(order: HostArray) -> HostArray:
    """Give the indices that the rows have once they are gathered, and keep -1 for padding."""
    return np.where(order < 0, -1, np.arange(order.size, dtype=np.int32).reshape(order.shape))
