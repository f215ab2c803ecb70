"""Early stopping: keep the weights that do best on the validation rows, and decide when to end."""

import math
from dataclasses import replace

import numpy as np

from pnnjax.evaluation.measurements import Position
from pnnjax.evaluation.outputs import mistakes
from pnnjax.evaluation.per_class import mean_auc
from pnnjax.evaluation.problem import Classification
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.training.callbacks import State
from pnnjax.training.job import Job
from pnnjax.utils.arrays import Array

# Below this error of a constant answer, one class outweighs all the others twice over.
_UNBALANCED = 1 / 3


def keep_best(job: Job, state: State, latest: Evaluation) -> tuple[State, Position]:
    """Store the latest parameters as `state.best`, if they do best on the validation rows.

    Returns:
        The state, and the run's position with the best epoch and score so far.
    """
    position = Position(
        epoch=state.epoch, step=int(state.carry.step), loss=state.loss if state.epoch else None
    )
    weight = job.validation_weight
    if weight is None:
        return state, position
    known = state.position or position
    best_epoch, best_score = known.best_epoch, known.best_score
    if state.best is not None and state.lost_records:
        # The checkpoint has the best weights, but their score and their epoch were in the records.
        score = validation_score(job.evaluation(state.best, final=False), weight, state.epoch)
        if score < best_score:
            best_epoch, best_score = state.epoch, score
    score = validation_score(latest, weight, state.epoch)
    if best_epoch is not None and score >= best_score:
        return state, replace(position, best_epoch=best_epoch, best_score=best_score)
    position = replace(position, best_epoch=state.epoch, best_score=score)
    return replace(state, best=state.carry.params), position


def reason_to_end(job: Job, position: Position) -> str | None:
    """Return "epochs" or "patience" if the run ends here for that reason, and otherwise None."""
    if position.epoch == job.epochs:
        return "epochs"
    if position.best_epoch is None or not job.settings.patience:
        return None
    waited = sum(position.best_epoch < epoch <= position.epoch for epoch in job.milestones)
    return "patience" if waited >= job.settings.patience else None


def find_divergence(state: State) -> str | None:
    """Return a message for the user if the loss or a parameter is no longer finite."""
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


def validation_score(evaluation: Evaluation, weight: Array, epoch: int) -> float:
    """Score the weights by their weighted validation error, where lower is better.

    With a rare class hardly any network beats a constant answer, and the error would favour one
    that has learned nothing. So weights that do not beat it score its error plus 1 - AUC instead.
    Under `robust`, the score is the error under the objective's attack.
    """
    if evaluation.problem.threat:
        x, y = evaluation.parts["validation"]
        return float(np.average(mistakes(evaluation.attacked_outputs(x, y)[0], y), weights=weight))
    error = float(np.average(evaluation.losses("validation"), weights=weight))
    if not isinstance(evaluation.problem.task, Classification):
        return error
    y = evaluation.parts["validation"][1]
    shares = np.bincount(y, weight) / np.sum(weight, dtype=float)
    baseline = float(1 - shares.max())
    if error < baseline - 1e-6 or baseline > _UNBALANCED:
        return error
    if np.count_nonzero(shares) < 2:
        return 1 / (epoch + 1)  # Rows of one class cannot choose, so the latest weights win.
    return baseline + 1 - mean_auc(*evaluation.outputs("validation"), y, np.flatnonzero(shares))
