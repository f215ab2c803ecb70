"""The one training loop: train to a milestone, evaluate, tell the callbacks, and perhaps stop.

A milestone is an epoch at which the run is evaluated. `pnnjax.train`, sweeps and the scikit-learn
estimators all end up in `fit`.

A callback that stops a run after reading a test metric lets the test rows choose the network, which
voids the held-out bound. So the loop notes each such read, in `job.test_metrics_read`.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Protocol

import jax

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.measurements import STOPPED_BY_TEST_ROWS, Position
from pnnjax.evaluation.metrics import watch_record
from pnnjax.evaluation.records import Record, write_measurements, write_position
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models.base import PolynomialNetwork
from pnnjax.training.callbacks import Callback, State, asks_to_stop
from pnnjax.training.devices import on_any_process
from pnnjax.training.job import Job
from pnnjax.training.stopping import find_divergence, keep_best, reason_to_end
from pnnjax.utils.memory import explain_memory_errors


class Schedule(Protocol):
    """Takes runs from one milestone to the next.

    The usual schedule is `Epochs`. Under `pick_rows` it is `Rounds`, in each of which the network
    picks more rows to train on.
    """

    def advance(self, states: Sequence[State]) -> list[State]:
        """Train each active run up to its next milestone."""
        ...

    def run_ahead(
        self, states: Sequence[State], evaluations: Mapping[int, Evaluation]
    ) -> AbstractContextManager[None]:
        """Return a context in which the devices may go on training while the host evaluates."""
        ...


@explain_memory_errors(
    "training", "use a smaller network or --batch-size, or fewer rows (--subset)"
)
def fit(jobs: Sequence[Job], starts: Sequence[State], schedule: Schedule) -> list[State]:
    """Train some runs side by side, until each has finished or failed.

    Args:
        jobs: What stays fixed in each run. There are several only in a sweep.
        starts: The state that each run starts or resumes from.
        schedule: What trains the runs between evaluations.

    Returns:
        The last state of each run. Its `history` has a record of each evaluation.
    """
    states = list(starts)
    while True:
        states = [_fail_if_diverged(state) for state in states]
        # A resumed run has the record of its present milestone already.
        due = {
            j: jobs[j].evaluation(state.carry.params, final=False, picked=state.picked)
            for j, state in enumerate(states)
            if state.needs_evaluation
        }
        with schedule.run_ahead(states, due):
            for j in list(due):
                try:
                    states[j] = evaluate_milestone(jobs[j], states[j], due.pop(j))
                except Exception as error:
                    # In a sweep, a metric or callback that raises ends only its own run.
                    if len(jobs) == 1 or is_shared_failure(error):
                        raise
                    states[j] = replace(states[j], failure=failure_text(error))
        pairs = zip(jobs, states, strict=True)
        if not any(state.is_active and state.epoch < job.epochs for job, state in pairs):
            return states
        states = schedule.advance(states)


def evaluate_milestone(job: Job, state: State, latest: Evaluation) -> State:
    """Measure a run, decide whether it ends here, and tell its callbacks.

    Args:
        job: The run.
        state: Its state at the milestone.
        latest: The float32 evaluation of its present weights.

    Returns:
        The state with one more record. If the run ends, that record is computed in float64.
    """
    if state.lost_records or (state.position and state.position.read_test_metrics):
        # A callback read a test metric before the run was resumed. If the records are lost, we
        # must assume so. Only whether the set is empty matters, so any entry will do.
        job.test_metrics_read.add("before resuming")

    state, position = keep_best(job, state, latest)
    ended_by = reason_to_end(job, position)
    kept = state.carry.params if state.best is None else state.best
    evaluation = job.evaluation(kept, final=True, picked=state.picked) if ended_by else latest
    position = replace(position, ended_by=ended_by, final=evaluation.final)
    measured = write_measurements(job.measure(evaluation, kept if ended_by else state.carry.params))

    should_stop = _ask_callbacks(job, state, position, measured, evaluation.model)
    if should_stop and not ended_by:
        read_test_metrics = on_any_process(bool(job.test_metrics_read))
        position = replace(
            position, ended_by="callback", final=True, read_test_metrics=read_test_metrics
        )
        # Stopping on a test metric lets the test rows choose the weights, and the budget must know.
        evaluation = job.evaluation(kept, final=True, picked=state.picked)
        evaluation = replace(evaluation, budget=job.budget.merge(position.provenance))
        measured = write_measurements(job.measure(evaluation, kept))
    return _commit_record(job, state, position, measured)


def _ask_callbacks(
    job: Job, state: State, position: Position, measured: Record, model: PolynomialNetwork
) -> bool:
    """Show the new record to each callback, and return whether any of them asks to stop.

    If a callback raises in a run with one process, the run is first stored as it stands.
    """
    # Copying the record takes a while, so it is skipped if no callback would look at it.
    asked = [each for each in job.hooks.callbacks if type(each).__call__ is not Callback.__call__]
    if not asked:
        return on_any_process(False)
    record = watch_record(write_position(position) | measured, job.test_metrics_read)
    try:
        answers = [callback(record, model) for callback in asked]
    except BaseException:
        # Writing a checkpoint takes all processes, and the others know nothing of this error.
        if jax.process_count() == 1:
            if job.test_metrics_read and not position.final:
                position = replace(position, no_held_out=STOPPED_BY_TEST_ROWS)
            state = _commit_record(job, state, position, measured)
            for callback in job.hooks.callbacks:
                callback.interrupted(state)
        raise
    return on_any_process(any(map(asks_to_stop, answers)))


def _commit_record(job: Job, state: State, position: Position, measured: Record) -> State:
    """Append an evaluation to the run's history, and pass the new state to each callback.

    The record also says whether a callback has read a test metric, so that this is still known
    after the run has been resumed.
    """
    if job.test_metrics_read:
        position = replace(position, read_test_metrics=True)
    history = (*state.history, write_position(position) | measured)
    state = replace(state, history=history, position=position, lost_records=False)
    for callback in job.hooks.callbacks:
        # To notice a read of a test metric, we wrap a copy of every record. That cost is skipped
        # for callbacks that only store or show the state, or that do not define `settled`.
        if callback.only_records or type(callback).settled is Callback.settled:
            callback.settled(state)
        else:
            watched = tuple(watch_record(record, job.test_metrics_read) for record in history)
            callback.settled(replace(state, history=watched))
    return state


def _fail_if_diverged(state: State) -> State:
    """Mark a run as failed if its loss or its weights are no longer finite."""
    message = find_divergence(state) if state.needs_evaluation else None
    return replace(state, failure=message, diverged=True) if message else state


def is_shared_failure(error: Exception) -> bool:
    """Tell whether no other run could go on either, because the disk or a process has failed."""
    is_unexpected = not isinstance(error, PnnjaxError)
    return isinstance(error, OSError) or (jax.process_count() > 1 and is_unexpected)


def failure_text(error: Exception) -> str:
    """Put the cause of a run's failure on one line."""
    cause = str(error) if isinstance(error, PnnjaxError) else f"{type(error).__name__}: {error}"
    return " ".join(cause.split())
