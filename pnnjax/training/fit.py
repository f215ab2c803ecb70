"""The one training loop, behind `train`, sweeps and the estimators."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.training.callbacks import Callback, WatchedRecord, asks_to_stop
from pnnjax.training.compiled import make_room
from pnnjax.training.course import Course, State
from pnnjax.training.distributed import on_any_process
from pnnjax.training.epochs import Epochs
from pnnjax.training.metrics import measure
from pnnjax.training.metrics.base import Evaluation
from pnnjax.training.records import Record
from pnnjax.training.sharding import Placement
from pnnjax.training.validation import validation_score
from pnnjax.utils.memory import advising
from pnnjax.utils.threads import serial_blas

_READ = "callback_read_test_figures"
_CHOSEN_BY_TEST_ROWS = "a callback that had read test figures chose where the run ended"


@dataclass(frozen=True, eq=False)
class Member:
    """One of the runs that train together."""

    course: Course
    callbacks: Sequence[Callback] = ()
    test_figures_read: set[str] = field(default_factory=set)


@advising("training", "use a smaller network or --batch-size, or fewer rows (--subset)")
def fit(members: Sequence[Member], states: Sequence[State], devices: int | None) -> list[State]:
    """Train runs of one `Course.signature`, under `vmap` if several, until each ends or fails."""
    evaluate = _evaluate if len(members) == 1 else _evaluate_among_others
    first = members[0].course
    make_room((id(first.program), first.compilation(states[0]), len(members), devices))
    placement = Placement(len(members), devices)
    trainer = Epochs([member.course for member in members], placement)
    states = list(states)
    milestones = first.milestones
    for milestone, following in zip(milestones, [*milestones[1:], milestones[-1]], strict=True):
        going = [j for j, state in enumerate(states) if not (state.finished or state.failure)]
        if not going:
            break
        epochs = range(states[going[0]].epoch, milestone)
        if epochs:
            trained = _train(members, states, epochs, placement, trainer)
            states = [trained[j] if j in going else state for j, state in enumerate(states)]
        # A resumed run has been measured where it stands, unless that record was lost.
        due = [j for j in going if not states[j].is_measured]
        latest: dict[int, Evaluation] = {}
        overlaps = bool(due) and following > states[due[0]].epoch == milestone
        if overlaps := overlaps and _may_overlap(members):
            # The devices work in order, so the metrics get what they need from them first.
            latest = {j: _with_outputs(members[j].course, states[j]) for j in due if epochs}
            carry = placement.put([state.carry for state in states])
            trainer.start(carry, range(milestone, following))
        with serial_blas() if overlaps else nullcontext():
            for j in due:
                states[j] = evaluate(members[j], states[j], latest.pop(j, None))
    return states


def _may_overlap(members: Sequence[Member]) -> bool:
    """Whether training can go on during an evaluation, as no code of a user's could tell."""
    return all(
        member.course.program.is_built_in and all(each.only_records for each in member.callbacks)
        for member in members
    )


def _with_outputs(course: Course, state: State) -> Evaluation:
    evaluation = course.evaluation(state.carry.params, final=False)
    for part in evaluation.parts:
        evaluation.outputs(part)
    return evaluation


def _train(
    members: Sequence[Member],
    states: Sequence[State],
    epochs: range,
    placement: Placement,
    trainer: Epochs,
) -> list[State]:
    """Run these epochs on the devices, or fewer if no loss stays finite."""
    carry = placement.put([state.carry for state in states])
    for epoch in epochs:
        carry, losses = trainer.run(carry, epoch)
        for member in members:
            for callback in member.callbacks:
                callback.epoch_ended()
        if not np.isfinite(losses).any():
            break
    return [
        replace(state, carry=own, epoch=epoch + 1, loss=float(loss))
        for state, own, loss in zip(states, placement.get(carry), losses, strict=True)
    ]


def _evaluate_among_others(member: Member, state: State, latest: Evaluation | None) -> State:
    """A metric or callback that raises fails its own run alone."""
    try:
        return _evaluate(member, state, latest)
    except Exception as error:
        if is_shared_failure(error):
            raise
        return replace(state, failure=failure_text(error))


def is_shared_failure(error: Exception) -> bool:
    """Whether no other run could go on either: the disk or another process has failed."""
    unexpected = not isinstance(error, PnnjaxError)
    return isinstance(error, OSError) or (jax.process_count() > 1 and unexpected)


def failure_text(error: Exception) -> str:
    """The cause of a run's failure, on one line."""
    cause = str(error) if isinstance(error, PnnjaxError) else f"{type(error).__name__}: {error}"
    return " ".join(cause.split())


def _evaluate(member: Member, state: State, latest: Evaluation | None) -> State:
    """Measure a run, decide whether it ends here, and tell its callbacks."""
    if failure := _failure(state):
        return replace(state, failure=failure)
    course, seen = member.course, member.test_figures_read
    # Where the record is lost, a callback may have read them.
    if state.lost_records or (state.history and state.history[-1].get(_READ)):
        seen.add(_READ)
    latest = latest or course.evaluation(state.carry.params, final=False)
    state, choice = _with_best(course, state, latest)
    ended_by = "epochs" if state.epoch == course.settings.epochs else None
    ended_by = ended_by or ("patience" if _out_of_patience(course, state, choice) else None)
    evaluation = _final_evaluation(course, state) if ended_by else latest
    measured = _with_record(course, state, evaluation, choice, ended_by)
    try:
        record = WatchedRecord(measured.history[-1], seen)
        answers = [callback(record, evaluation.model) for callback in member.callbacks]
    except BaseException:
        # Other processes would never join a checkpoint that only this one wants.
        if jax.process_count() == 1:
            ending = {"no_held_out": _CHOSEN_BY_TEST_ROWS} if seen and not ended_by else {}
            interrupted = _settle(member, measured, ending)
            for callback in member.callbacks:
                callback.interrupted(interrupted)
        raise
    if on_any_process(any(map(asks_to_stop, answers))) and not ended_by:
        evaluation = _final_evaluation(course, state)
        if on_any_process(bool(seen)):
            provenance = replace(course.provenance, no_held_out=_CHOSEN_BY_TEST_ROWS)
            evaluation = replace(evaluation, provenance=provenance)
        measured = _with_record(course, state, evaluation, choice, "callback")
    return _settle(member, measured, {})


def _settle(member: Member, state: State, more: Record) -> State:
    """Complete the last record, so that a resumed run knows what was read, and pass it on."""
    seen = member.test_figures_read
    record = state.history[-1] | more | ({_READ: True} if seen else {})
    state = replace(state, history=(*state.history[:-1], record))
    for callback in member.callbacks:
        if callback.only_records or type(callback).settled is Callback.settled:
            callback.settled(state)
        else:
            watched = tuple(WatchedRecord(record, seen) for record in state.history)
            callback.settled(replace(state, history=watched))
    return state


def _with_best(course: Course, state: State, latest: Evaluation) -> tuple[State, Record]:
    """Keep the latest parameters if they do best on the validation rows, and say which do."""
    if course.validation_weight is None:
        return state, {}

    def score_of(evaluation: Evaluation) -> float:
        return validation_score(evaluation, course.validation_weight, state.epoch)

    score, known = score_of(latest), state.history[-1] if state.history else {}
    if state.best is not None and state.lost_records:
        # The checkpoint has the best weights, but not their score or their epoch.
        best_score = score_of(course.evaluation(state.best, final=False))
        if best_score < known.get("best_score", math.inf):
            known = {"best_epoch": state.epoch, "best_score": best_score}
    if "best_score" in known and score >= known["best_score"]:
        return state, {key: known[key] for key in ("best_epoch", "best_score")}
    return replace(state, best=state.carry.params), {"best_epoch": state.epoch, "best_score": score}


def _out_of_patience(course: Course, state: State, choice: Record) -> bool:
    if not (choice and course.settings.patience):
        return False
    waited = sum(choice["best_epoch"] < epoch <= state.epoch for epoch in course.milestones)
    return bool(waited >= course.settings.patience)


def _final_evaluation(course: Course, state: State) -> Evaluation:
    return course.evaluation(state.carry.params if state.best is None else state.best, final=True)


def _with_record(
    course: Course, state: State, evaluation: Evaluation, choice: Record, ended_by: str | None
) -> State:
    place = {
        "epoch": state.epoch,
        "step": int(state.carry.step),
        "loss": state.loss if state.epoch else None,
    }
    ending = {"ended_by": ended_by} if ended_by else {}
    record = place | measure(evaluation, course.metrics) | choice | ending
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
        f"{what} stopped being finite by epoch {state.epoch}, as a step overflowed or a layer "
        "collapsed to zero; lower the learning rate, or check a custom objective, optimiser or "
        f"constraint{hint}"
    )
