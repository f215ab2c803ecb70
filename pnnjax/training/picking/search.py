"""Choose a run's `Plan`. With `pick_rows` auto, that takes trial runs on the counted rows.

The trials need not be blind. They only choose from a list of plans that was fixed without those
rows, and δ is divided by the length of the list.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from pnnjax.bounds.counting import largest_compression_set
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.intervals import USUAL_COVERAGE
from pnnjax.evaluation.outputs import float64_outputs
from pnnjax.evaluation.problem import Problem
from pnnjax.evaluation.tasks import Classification
from pnnjax.training.callbacks import State
from pnnjax.training.job import Job
from pnnjax.training.objectives.base import FEW_ROWS
from pnnjax.training.picking.rounds import Rounds
from pnnjax.training.settings import PICK_RULES, PickRule, Plan

# A trial counts its mistakes on about this many rows.
_JUDGED_ROWS = 20_000
_COMPARED_ROWS = 8
# A costly network gets one short trial, on this many rows, and a budget that follows its error.
_PILOT_ROWS, _PILOT_STEPS = 1000, 600
# About as many as a search tries, for judging how wide an interval will be.
_MOST_PLANS = 1000
_BUDGET_SCALE, _BUDGET_POWER = 0.25, 0.9
_BUDGET_SHARES = 2.0 ** (-np.arange(8, 40) / 4)


class _Trial(NamedTuple):
    size: float
    """An estimate of the size of its compression set, or of a regression's interval."""
    plan: Plan
    before_last_round: State


def is_costly(reserved: Problem, rows: int) -> bool:
    """Tell whether a run takes minutes, so that there is no time to try several."""
    return reserved.convolutional and rows >= FEW_ROWS


def check_budget(budget: int | str | None, counted: int) -> None:
    """Refuse to pick more rows than there are."""
    if isinstance(budget, int) and budget > counted:
        raise PnnjaxError(
            f"pick_rows = {budget:,} is more than the {counted:,} counted rows; give fewer, or auto"
        )


def require_blindness(has_init: bool) -> None:
    """Refuse the settings under which a row that is never picked could affect the network."""
    if has_init:
        raise PnnjaxError(
            "pick_rows cannot start from init, whose weights may owe something to rows that would "
            "never be picked and counted; leave one of them out"
        )
    if jax.process_count() > 1:
        raise PnnjaxError(
            "pick_rows runs in one process, as several could round differently and pick different "
            "rows; leave out --distributed and --coordinator"
        )


def _require_separate_rows(job: Job) -> None:
    """Try the model on some reserved rows, together and alone. One with a circuit always passes."""
    model, x = job.learner.build_model(job.start.carry.params), job.visible.x[:_COMPARED_ROWS]
    together, alone = float64_outputs(model, x), float64_outputs(model, x[-1:])
    pairs = zip(together, alone, strict=True)
    if not all(np.allclose(a[-1:], b, rtol=1e-6, atol=1e-9, equal_nan=True) for a, b in pairs):
        raise PnnjaxError(
            "pick_rows needs a model whose output for a row depends on that row alone, and this "
            "one's changes with the other rows or at random; take out any batch statistics or noise"
        )


def choose_plan(job: Job) -> Plan:
    """Choose how a run picks its rows, and count the ways in which that could have gone."""
    _require_separate_rows(job)
    plan = _lay_out_rounds(job)
    # The first picks have room for a row of each class, even beyond the number asked for. The list
    # of classes then follows from the compression set and the rows that no bound counts.
    task = job.problem.task
    classes = len(task.labels) if isinstance(task, Classification) else 0
    # A callback sees figures from the counted rows, and may end the run at any evaluation.
    stops = len(job.milestones) if job.hooks.callbacks else 1
    return replace(
        plan,
        totals=tuple(max(total, classes) for total in plan.totals),
        candidates=plan.candidates * stops,
        may_be_stopped=stops > 1,
    )


def _lay_out_rounds(job: Job) -> Plan:
    """Lay out the rounds for the number of rows that was asked for, or search for a number."""
    budget = job.settings.pick_rows
    check_budget(budget, job.problem.rows)
    if isinstance(budget, int):
        return _plan_for(job, budget)
    rounds = Rounds(job)
    if not is_costly(job.visible, job.problem.rows):
        return _searched(job, rounds)
    return _plan_for(job, max(1, _room(job) // 2)) if _is_regression(job) else _piloted(job, rounds)


def _plan(job: Job, rule: PickRule | None, totals: tuple[int, ...]) -> Plan:
    settings = job.settings
    assert rule and settings.round_steps and settings.final_steps
    parts = scored_parts(job.problem.rows, totals)
    return Plan(rule, totals, parts, settings.round_steps, settings.final_steps)


def _fewest_rows(job: Job) -> int:
    return 2 * max(job.problem.task.outputs, 2)


def _plan_for(job: Job, budget: int) -> Plan:
    """Start from more rows where more are to be picked, as those early picks matter little."""
    share = math.sqrt(budget / job.problem.rows) * 0.7
    first = min(budget, max(_fewest_rows(job), round(share * budget)))
    return _plan(job, job.settings.pick_rule, even_totals(first, budget, job.epochs))


def _estimated_size(job: Job, rounds: Rounds, state: State) -> float:
    rows, picked = job.problem.rows, len(state.picked)
    scores = rounds.scores(state, 0, max(1, rows // _JUDGED_ROWS))
    if scores.misses is not None:
        outside = max(_room(job) - picked, 0) / (rows - picked)
        return float(np.quantile(np.nan_to_num(scores.misses, nan=1e300), 1 - outside))
    error = 1 - scores.is_right.mean() if len(scores.places) else 1.0
    return picked + error * (rows - picked)


def _room(job: Job) -> int:
    """Count the rows that a regression's compression set may have, at the usual coverage."""
    delta = job.budget.training_delta / _MOST_PLANS
    return largest_compression_set(job.problem.rows, 1 - USUAL_COVERAGE, delta) or 0


def _is_regression(job: Job) -> bool:
    return job.problem.task.name == "regression"


def _piloted(job: Job, rounds: Rounds) -> Plan:
    """Give a larger budget to data on which a short training errs more."""
    rows = job.problem.rows
    first = min(_PILOT_ROWS, rows // 2)
    pilot = _plan(job, job.settings.pick_rule, (first,))
    steps = math.ceil(min(_PILOT_STEPS, pilot.final_steps) / pilot.steps_per_call)
    (state,) = rounds.train(job.start, replace(pilot, final_steps=steps * pilot.steps_per_call), 1)
    error = (_estimated_size(job, rounds, state) - first) / (rows - first)
    share = _BUDGET_SHARES[np.argmin(abs(_BUDGET_SHARES - _BUDGET_SCALE * error**_BUDGET_POWER))]
    budget = min(rows, max(_fewest_rows(job), round(share * rows)))
    return replace(_plan_for(job, budget), candidates=len(_BUDGET_SHARES))


def _searched(job: Job, rounds: Rounds) -> Plan:
    """Try each rule, and end at the best round, with or without a long last training."""
    settings = job.settings
    most = max(1, _room(job) - 1 if _is_regression(job) else job.problem.rows // 2)
    totals = growing_totals(min(_fewest_rows(job), most), most, job.epochs)
    rules = [settings.pick_rule] if settings.pick_rule else PICK_RULES
    best = None
    for rule in rules:
        plan = _plan(job, rule, totals)
        trial = _best_round(job, rounds, replace(plan, final_steps=plan.round_steps), best)
        best = trial if best is None or trial.size < best.size else best
    assert best is not None
    longer = replace(best.plan, final_steps=plan.final_steps)
    (state,) = rounds.train(best.before_last_round, longer, longer.rounds)
    chosen = longer if _estimated_size(job, rounds, state) < best.size else best.plan
    return replace(chosen, candidates=2 * len(rules) * len(totals))


def _best_round(job: Job, rounds: Rounds, plan: Plan, rival: _Trial | None) -> _Trial:
    """Run the plan for as long as it could still win, and cut it off at its best round."""
    best, before = _Trial(math.inf, plan, job.start), job.start
    for state in rounds.train(job.start, plan, plan.rounds):
        if (size := _estimated_size(job, rounds, state)) < best.size:
            best = _Trial(size, replace(plan, totals=plan.totals[: state.epoch]), before)
        # The size may rise and fall again, as a small network first memorises its picks. So a
        # trial ends only once the picks alone outnumber the best compression set.
        if not _is_regression(job) and len(state.picked) >= min(best.size, (rival or best).size):
            break
        before = state
    return best


# A round scores about this many rows, or enough to have a choice of the rows that it picks.
_SCORED_ROWS, _SCORED_PER_PICK = 6000, 40


def even_totals(first: int, last: int, rounds: int) -> tuple[int, ...]:
    """Go from `first` to `last` by equal numbers of rows."""
    return tuple(np.rint(np.linspace(last, first, rounds))[::-1].astype(int).tolist())


def growing_totals(first: int, last: int, rounds: int) -> tuple[int, ...]:
    """Go from `first` to `last` by equal factors, but by at least one row while any are left."""
    least = first + np.arange(rounds)
    totals = np.maximum(np.rint(np.geomspace(first, last, rounds)), least).clip(max=last)
    return (*totals[:-1].astype(int).tolist(), last)


def scored_parts(rows: int, totals: tuple[int, ...]) -> int:
    """Choose into how many parts the rows are dealt, so that a round need not score them all."""
    most_picks = max(np.diff(totals), default=0)
    return max(1, rows // max(_SCORED_ROWS, _SCORED_PER_PICK * int(most_picks)))
