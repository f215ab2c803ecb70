"""The one training loop, behind `train`, sweeps and the estimators."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import jax
import numpy as np

from pnnjax.analysis.certificates.picked_rows import PickedRows
from pnnjax.errors import PnnjaxError
from pnnjax.training.callbacks import Callback, asks_to_stop
from pnnjax.training.distributed import on_any_process
from pnnjax.training.evaluation import Evaluation
from pnnjax.training.job import Job
from pnnjax.training.measurements import final_record, measure, start_record
from pnnjax.training.picking.rounds import Rounds
from pnnjax.training.records import DIVERGED, Record
from pnnjax.training.state import State
from pnnjax.training.trainer import Trainer
from pnnjax.training.validation import validation_score
from pnnjax.training.watching import watched
from pnnjax.utils.blocks import serial_blas
from pnnjax.utils.memory import explain_memory_errors

_CHOSEN_BY_TEST_ROWS = "a callback that had read test figures chose where the run ended"


@explain_memory_errors(
    "training", "use a smaller network or --batch-size, or fewer rows (--subset)"
)
def fit(jobs: Sequence[Job], starts: Sequence[State], devices: int | None) -> list[State]:
    """Train jobs of one `Job.signature`, under `vmap` if several, until each ends or fails."""
    states, milestones = list(starts), jobs[0].milestones
    # A run that picks must round alike whenever it is resumed or retrained.
    trainer = Trainer(jobs, 1 if jobs[0].plan else devices)
    rounds = Rounds(jobs[0], trainer) if jobs[0].plan else None

    @contextmanager
    def failing_alone(j: int) -> Iterator[None]:
        """Let a metric or a callback that raises end its own run, and not the others."""
        try:
            yield
        except Exception as error:
            if len(jobs) == 1 or is_shared_failure(error):
                raise
            states[j] = replace(states[j], failure=failure_text(error))

    for milestone, following in zip(milestones, [*milestones[1:], milestones[-1]], strict=True):
        going = [j for j, state in enumerate(states) if not (state.finished or state.failure)]
        if not going:
            break
        if epochs := range(states[going[0]].epoch, milestone):
            if rounds:
                trained = [_pick(jobs[0], states[0], milestone, rounds)]
            else:
                trained = _train(jobs, states, epochs, trainer)
            states = [trained[j] if j in going else state for j, state in enumerate(states)]
        # A resumed run has been measured where it stands, unless that record was lost.
        unmeasured = [j for j in going if not states[j].is_measured]
        for j in unmeasured:
            states[j] = replace(states[j], failure=_failure(states[j]))
        due = [j for j in unmeasured if not states[j].failure]
        latest: dict[int, Evaluation] = {}
        # The next epochs run during this evaluation; the first time, they compile during it.
        if overlaps := bool(due) and not rounds and following > states[due[0]].epoch == milestone:
            for j in due if epochs else ():
                with failing_alone(j):
                    latest[j] = jobs[j].evaluation(states[j].carry.params, final=False)
                    start_record(latest[j])  # The devices work in order, so this goes first.
            carry = trainer.placement.put([state.carry for state in states])
            trainer.prefetch(carry, range(milestone, following))
        with serial_blas() if overlaps else nullcontext():
            for j in (j for j in due if not states[j].failure):
                with failing_alone(j):
                    states[j] = _evaluate(jobs[j], states[j], latest.pop(j, None))
    return states


def _train(
    jobs: Sequence[Job], states: Sequence[State], epochs: range, trainer: Trainer
) -> list[State]:
    """Run these epochs on the devices, or fewer if no loss stays finite."""
    carry = trainer.placement.put([state.carry for state in states])
    for epoch in epochs:
        carry, losses = trainer.epoch(carry, epoch)
        for job in jobs:
            for callback in job.callbacks:
                callback.epoch_ended()
        if not np.isfinite(losses).any():
            break
    return [
        replace(state, carry=own, epoch=epoch + 1, loss=float(loss))
        for state, own, loss in zip(states, trainer.placement.get(carry), losses, strict=True)
    ]


def _pick(job: Job, start: State, end: int, rounds: Rounds) -> State:
    """Run the rounds of picking up to `end`, or fewer if the loss does not stay finite."""
    assert job.plan is not None
    state = start
    for state in rounds.train(start, job.plan, end):  # noqa: B007 - the last one is returned
        for callback in job.callbacks:
            callback.epoch_ended()
    return state


def is_shared_failure(error: Exception) -> bool:
    """Tell whether no other run could go on either: the disk or another process has failed."""
    unexpected = not isinstance(error, PnnjaxError)
    return isinstance(error, OSError) or (jax.process_count() > 1 and unexpected)


def failure_text(error: Exception) -> str:
    """Put the cause of a run's failure on one line."""
    cause = str(error) if isinstance(error, PnnjaxError) else f"{type(error).__name__}: {error}"
    return " ".join(cause.split())


def _evaluate(job: Job, state: State, latest: Evaluation | None) -> State:
    """Measure a run, decide whether it ends here, and tell its callbacks."""
    seen = job.test_figures_read
    # Where the record is lost, a callback may have read them.
    if state.lost_records or (
        state.history and state.history[-1].get("callback_read_test_figures")
    ):
        seen.add("earlier ones")
    latest = latest or job.evaluation(state.carry.params, final=False)
    state, choice = _with_best(job, state, latest)
    ended_by = "epochs" if state.epoch == job.epochs else None
    ended_by = ended_by or ("patience" if _out_of_patience(job, state, choice) else None)
    evaluation = _final_evaluation(job, state) if ended_by else latest
    measured = _with_record(job, state, evaluation, choice, ended_by)
    try:
        record = watched(measured.history[-1], seen)
        answers = [callback(record, evaluation.model) for callback in job.callbacks]
    except BaseException:
        # Other processes would never join a checkpoint that only this one wants.
        if jax.process_count() == 1:
            ending: Record = {"no_held_out": _CHOSEN_BY_TEST_ROWS} if seen and not ended_by else {}
            interrupted = _settle(job, measured, ending)
            for callback in job.callbacks:
                callback.interrupted(interrupted)
        raise
    if on_any_process(any(map(asks_to_stop, answers))) and not ended_by:
        evaluation = _final_evaluation(job, state)
        if on_any_process(bool(seen)):
            provenance = replace(job.provenance, no_held_out=_CHOSEN_BY_TEST_ROWS)
            evaluation = replace(evaluation, provenance=provenance)
        measured = _with_record(job, state, evaluation, choice, "callback")
    return _settle(job, measured, {})


def _settle(job: Job, state: State, more: Record) -> State:
    """Complete the last record, so that a resumed run knows what was read, and pass it on."""
    seen = job.test_figures_read
    record = state.history[-1] | more
    if seen:
        record["callback_read_test_figures"] = True
    state = replace(state, history=(*state.history[:-1], record))
    for callback in job.callbacks:
        if callback.only_records or type(callback).settled is Callback.settled:
            callback.settled(state)
        else:
            history = tuple(watched(record, seen) for record in state.history)
            callback.settled(replace(state, history=history))
    return state


def _with_best(job: Job, state: State, latest: Evaluation) -> tuple[State, Record]:
    """Keep the latest parameters if they do best on the validation rows, and say which do."""
    if (weight := job.validation_weight) is None:
        return state, {}

    def score_of(evaluation: Evaluation) -> float:
        return validation_score(evaluation, weight, state.epoch)

    score, known = score_of(latest), state.history[-1] if state.history else Record()
    if state.best is not None and state.lost_records:
        # The checkpoint has the best weights, but not their score or their epoch.
        best_score = score_of(job.evaluation(state.best, final=False))
        if best_score < known.get("best_score", math.inf):
            known = {"best_epoch": state.epoch, "best_score": best_score}
    if "best_score" in known and score >= known["best_score"]:
        return state, {"best_epoch": known["best_epoch"], "best_score": known["best_score"]}
    return replace(state, best=state.carry.params), {"best_epoch": state.epoch, "best_score": score}


def _out_of_patience(job: Job, state: State, choice: Record) -> bool:
    if not (choice and job.settings.patience):
        return False
    waited = sum(choice["best_epoch"] < epoch <= state.epoch for epoch in job.milestones)
    return bool(waited >= job.settings.patience)


def _final_evaluation(job: Job, state: State) -> Evaluation:
    return job.evaluation(state.carry.params if state.best is None else state.best, final=True)


def _with_record(
    job: Job, state: State, evaluation: Evaluation, choice: Record, ended_by: str | None
) -> State:
    record: Record = {
        "epoch": state.epoch,
        "step": int(state.carry.step),
        "loss": state.loss if state.epoch else None,
    }
    if job.plan:
        # Whoever stops a run early, and quotes the figures at that round, has chosen the round.
        stops = 1 if ended_by else job.settings.evaluations + 1
        evaluation = replace(evaluation, picks=PickedRows(state.picked, stops))
    record |= measure(evaluation, job.certificates, job.metrics) | choice
    if ended_by:
        record |= final_record(evaluation, job.first_matrices) | {"ended_by": ended_by}
    return replace(state, history=(*state.history, record), lost_records=False)


def _failure(state: State) -> str | None:
    """Why training cannot go on, if it cannot."""
    params = state.carry.params
    named = {f"W{j}": w for j, w in enumerate(params["weights"], start=1)} | params["extras"]
    broken = [name for name, w in named.items() if not np.isfinite(w).all()]
    if math.isfinite(state.loss) and not broken:
        return None
    what = broken[0] if math.isfinite(state.loss) else f"the loss ({state.loss})"
    one_output = len(params["weights"][-1]) == 1
    hint = " (the network has a single output, which two classes share)" if one_output else ""
    return (
        f"{what} {DIVERGED} by epoch {state.epoch}, as a step overflowed or a layer "
        "collapsed to zero; lower the learning rate, or check a custom objective, optimiser or "
        f"constraint{hint}"
    )
