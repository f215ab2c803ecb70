"""The automatic choices of a regression under objective smooth-fit.

Its depth and its penalty are chosen by cross-validation on the training rows. A deep polynomial can
still swing wildly on an unusual row, so its predictions are clipped a little beyond the targets.

The depth and the clipping limits define the function class. So where the counted rows choose them,
they come from fixed lists, and δ is divided by the number of combinations. A run that picks its
rows chooses everything on the reserved rows alone, which is free.
"""

import math
from dataclasses import replace

import numpy as np

from pnnjax.evaluation.budget import Budget
from pnnjax.evaluation.problem import Problem, Regression, select_rows
from pnnjax.experiment.request import Request
from pnnjax.store.config import Config
from pnnjax.store.spec import RunSpec
from pnnjax.training.cross_validation import (
    FOLDS,
    MAX_HELD_OUT,
    count_steps,
    cross_validate,
    pick_candidate,
)
from pnnjax.training.job import build_job, visible_rows
from pnnjax.training.learner import build_learner
from pnnjax.training.objectives import OBJECTIVES
from pnnjax.training.objectives.smooth_fit import DEPTHS, count_members, has_network_for_smooth_fit
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.settings import Usual, names_in

PENALTIES = np.array([0.5, 2, 8, 32])
# No depth can improve on this loss, which is an error of 1% of the targets' deviation.
_NEAR_ZERO = 1e-5
# With fewer rows the network would fit them exactly or not at all, and the ridge does better.
_MIN_ROWS_PER_INPUT = 10
_MAX_STEPS, _MAX_SEARCHED_ROWS = 3000, 100_000
# A limit is one of these numbers of standard deviations, beyond the farthest target times a factor.
_LIMITS = np.append(2 ** (np.arange(31) / 4), math.inf)
_HEADROOM, _HEADROOM_WHEN_PICKING = 1.1, 2.5


def suits_smooth_fit(request: Request, rows: int, row_shape: tuple[int, ...]) -> bool:
    """Tell whether a regression that names no objective is to have smooth-fit."""
    config, parent = request.config, request.parent
    if config.init and not (parent and parent.config.objective == "smooth-fit"):
        return False  # Other weights are not of the form that it trains.
    # Whoever sets one of these wants the constraints or the ridge penalty to regularise.
    own = {"p", "constraint", "radii", "radius_scale", "complexity_weight"}
    is_open = not own & config.non_defaults().keys() and config.margin in (None, "none")
    has_constant = config.features != "raw" or bool(config.constant)
    is_allowed = request.may_act and request.may_add_bias and has_network_for_smooth_fit(config)
    is_tall_table = len(row_shape) == 1 and rows >= _MIN_ROWS_PER_INPUT * row_shape[0]
    return is_tall_table and is_open and has_constant and is_allowed


def choose_fit(request: Request, spec: RunSpec, problem: Problem) -> RunSpec:
    """Choose the depth, the penalty and the limits of the predictions, and pay δ for them."""
    config, asked = spec.config, request.config
    visible = visible_rows(config, problem)
    targets = visible.y if visible.weight is None else visible.y[visible.weight > 0]
    limits = _find_limits(targets, _HEADROOM_WHEN_PICKING if config.pick_rows else _HEADROOM)
    is_open = isinstance(asked.depth, Usual) and not isinstance(asked.width, tuple)
    depths = tuple(DEPTHS) if is_open and not config.init else (config.depth,)
    if request.parent is not None:  # Its weights have seen the rows that a search would hold out.
        config = config.updated(penalty=config.penalty or request.parent.config.penalty or 1.0)
    elif len(depths) > 1 or config.penalty is None:
        config = _search(config, replace(visible, task=Regression(limits=limits)), depths)

    # A depth that is given may be one that an earlier run on these rows chose, so all runs pay.
    choices = len(DEPTHS) * len(_LIMITS) ** 2
    budget = spec.budget
    if not config.pick_rows:
        budget = replace(budget, allowance=budget.allowance * choices)
    limits = limits if config.depth > 2 else None  # A quadratic does not swing.
    return replace(spec, config=config, budget=budget, prediction_limits=limits)


def _search(config: Config, rows: Problem, depths: tuple[int, ...]) -> Config:
    """Cross-validate each depth with each penalty, and return the settings of the best."""
    penalties = PENALTIES if config.penalty is None else np.array([config.penalty])
    best, least_loss = config, math.inf
    for depth in depths:
        losses = _try_penalties(config.updated(depth=depth), rows, penalties)
        chosen = pick_candidate(losses)
        if losses[chosen] >= max((1 - DEPTHS.get(depth, 0)) * least_loss, _NEAR_ZERO):
            break
        best, least_loss = config.updated(depth=depth, penalty=penalties[chosen]), losses[chosen]
        if depth == 2 and least_loss < _NEAR_ZERO:
            break
    return best


def _try_penalties(config: Config, rows: Problem, penalties: HostArray) -> HostArray:
    """Find the held-out loss of each penalty, for a single member of the network."""
    plain: dict[str, object] = dict.fromkeys(names_in(Config, "hooks"), ())
    if config.pick_rows:  # Its settings for the length of training are about rounds.
        plain |= dict.fromkeys([*names_in(Config, "picking"), "epochs"])
    widths = tuple(width // count_members(config.widths) for width in config.widths)
    config = config.updated(**plain, width=widths or config.width, steps=None)
    if len(rows.y) > _MAX_SEARCHED_ROWS:
        rows = select_rows(rows, np.arange(_MAX_SEARCHED_ROWS))
    defaults = OBJECTIVES["smooth-fit"].defaults(config, rows, 2 ** (config.depth - 1))
    config = config.updated(**{n: getattr(config, n) or value for n, value in defaults.items()})
    learner = build_learner(config, {}, Regression)
    job = build_job(config, learner, rows, Budget(config.delta))
    steps = _MAX_STEPS if config.depth > 2 else _MAX_STEPS // 2
    epochs = min(job.epochs, max(steps // count_steps(job), 1))
    folds = min(math.ceil(MAX_HELD_OUT / 2 / (len(rows.y) / FOLDS)), FOLDS)
    return cross_validate(job, "penalty", penalties, epochs, folds)


def _find_limits(targets: HostArray, headroom: float) -> tuple[float, float] | None:
    """Find the listed limits that just contain these standardised targets, with some headroom."""
    below, above = _LIMITS[
        np.searchsorted(_LIMITS, headroom * np.array([-targets.min(), targets.max()]))
    ]
    return (-float(below), float(above)) if max(below, above) < math.inf else None
