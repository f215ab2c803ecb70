"""What a run needs before it may pick its rows, and the share of δ that its choices cost."""

from dataclasses import replace

import jax
import numpy as np

from pnnjax.analysis.decisions import float64_outputs
from pnnjax.errors import PnnjaxError
from pnnjax.runs.config import Config
from pnnjax.runs.setup import Setup
from pnnjax.training.job import Job
from pnnjax.training.picking.plan import Plan
from pnnjax.training.picking.search import choose_plan

_COMPARED_ROWS = 8


def require_blindness(config: Config) -> None:
    """Refuse the settings under which a row that is never picked could affect the network."""
    if config.init:
        raise PnnjaxError(
            "pick_rows cannot start from init, whose weights may owe something to rows that would "
            "never be picked and counted; leave one of them out"
        )
    if jax.process_count() > 1:
        raise PnnjaxError(
            "pick_rows runs in one process, as several could round differently and pick different "
            "rows; leave out --distributed and --coordinator"
        )


def with_plan(setup: Setup, job: Job) -> tuple[Setup, Job]:
    """Choose how a new run picks, and divide δ by the number of ways that it could have gone."""
    if setup.plan is None:
        _require_separate_rows(job)
        plan = _with_a_row_of_each_class(choose_plan(job), setup)
        # A callback sees figures from the counted rows, and may end the run at any evaluation.
        stops = len(replace(job, plan=None).milestones) if job.callbacks else 1
        plan = replace(plan, candidates=plan.candidates * stops, may_be_stopped=stops > 1)
        setup = replace(setup, plan=plan, candidates=setup.candidates * plan.candidates)
    elif job.callbacks and not setup.plan.may_be_stopped:
        raise PnnjaxError(
            "this run began without callbacks, so δ has not paid for one that could end it; resume "
            "without them"
        )
    problem = replace(job.problem, candidates=setup.candidates)
    return setup, replace(job, plan=setup.plan, problem=problem)


def _with_a_row_of_each_class(plan: Plan, setup: Setup) -> Plan:
    """Make room for the first row of each class among the first picks, even beyond the budget.

    The list of classes then follows from the compression set and the rows that no bound counts.
    """
    classes = len(setup.encoding.classes or ())
    return replace(plan, totals=tuple(max(total, classes) for total in plan.totals))


def _require_separate_rows(job: Job) -> None:
    """Try the model on some reserved rows, together and alone. One with a circuit always passes."""
    model, x = job.program.build(job.start.carry.params), job.visible.x[:_COMPARED_ROWS]
    together, alone = float64_outputs(model, x), float64_outputs(model, x[-1:])
    pairs = zip(together, alone, strict=True)
    if not all(np.allclose(a[-1:], b, rtol=1e-6, atol=1e-9, equal_nan=True) for a, b in pairs):
        raise PnnjaxError(
            "pick_rows needs a model whose output for a row depends on that row alone, and this "
            "one's changes with the other rows or at random; take out any batch statistics or noise"
        )
