"""The gap, and the bounds on it that follow from the radii alone."""

import math
from functools import partial

import numpy as np

from pnnjax.analysis.decisions import margins_of
from pnnjax.analysis.score_bounds import require_above
from pnnjax.bounds import (
    Result,
    Sample,
    error_bound,
    margin_level,
    ramp_loss,
    regression_gap_bound,
)
from pnnjax.bounds.fourth_moment import fourth_moment_ball_bound
from pnnjax.bounds.levels import (
    PER_HALVING,
    Margins,
    best_level,
    log10_rows_at_these_margins,
    log10_rows_needed,
)
from pnnjax.errors import PnnjaxError
from pnnjax.models.signals import Array
from pnnjax.training.metrics.base import Evaluation, Metric
from pnnjax.training.records import Record
from pnnjax.training.tasks import CLIP

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
# The fourth-moment bound takes time of order m²n, once; up to here that is under half a second.
_MOST_ROWS, _MOST_PRODUCTS = 2500, 5 * 10**9


class MarginBounds(Metric):
    """Margins, the gap in ramp loss, and each class bound on that gap and on the error."""

    tasks = ("classification",)

    def measure(self, evaluation: Evaluation) -> Record:
        problem = evaluation.problem
        # Every input has norm 1, so the worst case costs nothing and sharpens the sampling term.
        features = problem.x.shape[1] + problem.unused_columns
        sample = Sample.worst_case(problem.rows, features, evaluation.p)
        try:
            complexities = _complexities(evaluation, sample)
            found = {part: _margins(evaluation, part, rescaled=True) for part in evaluation.parts}
            record, needed = _at_the_median(found), {}
            for name, complexity in complexities.items():
                bound = record["bounds"][name] = _at_its_best_level(evaluation, complexity, found)
                if bound["vacuous"]:
                    needed[name] = log10_rows_at_these_margins(
                        found["train"],
                        complexity,
                        problem.task.outputs,
                        evaluation.shared_delta,
                        evaluation.p,
                    )
        except PnnjaxError as refusal:
            found = {part: _margins(evaluation, part, rescaled=False) for part in evaluation.parts}
            return _at_the_median(found) | {"no_bounds": str(refusal)}
        return record | {"log10_rows_needed": needed}


class RegressionBounds(Metric):
    """The gap in clipped loss, and each class bound on it."""

    tasks = ("regression",)

    def measure(self, evaluation: Evaluation) -> Record:
        train, test = (evaluation.record[f"{part}_error"] for part in ("train", "test"))
        record: Record = {"certificate": None, "gap": None if test is None else test - train}
        try:
            sample = Sample.of(evaluation.parts["train"][0], evaluation.p, input_bound=1.0)
            complexities = _complexities(evaluation, sample)
            # The prediction is 2^level times a network of the class, shrunk by the rest.
            doublings = (evaluation.log_gain - evaluation.log_rescale) / math.log(2)
            level, bounds, needed = max(1, math.ceil(doublings + 1e-9)), {}, {}
            for name, complexity in complexities.items():
                gap = regression_gap_bound(
                    complexity,
                    log_lipschitz=level * math.log(2) + math.log(2 / CLIP),
                    loss_cap=1.0,
                    weight=1 / (level * (level + 1)),
                    delta=evaluation.shared_delta,
                )
                bounds[name] = _ladder(evaluation, complexity, gap, train)
                bounds[name]["measured_gap"] = record["gap"]
                if bounds[name]["vacuous"]:
                    needed[name] = log10_rows_needed(train, gap, evaluation.p)
        except PnnjaxError as refusal:
            return record | {"level": None, "bounds": {}, "no_bounds": str(refusal)}
        return record | {"level": level, "bounds": bounds, "log10_rows_needed": needed}


def _complexities(evaluation: Evaluation, sample: Sample) -> dict[str, Result]:
    # First, as a subclass's own `class_bounds` need not check anything.
    degree = evaluation.homogeneity.degree
    complexities = evaluation.model.class_bounds(sample)
    rows, features = evaluation.parts["train"][0].shape
    is_cheap = rows <= _MOST_ROWS and rows**2 * features <= _MOST_PRODUCTS
    if "tensor" in complexities and evaluation.p == 2 and degree > 1 and is_cheap:
        return complexities | {"fourth_moment": _fourth_moment(evaluation)}
    return complexities


def _fourth_moment(evaluation: Evaluation) -> Result:
    key = evaluation.homogeneity.degree, evaluation.model.log_reach(2.0)
    x = np.asarray(evaluation.parts["train"][0])
    if evaluation.log_input_norms is not None:
        x = x / np.exp(evaluation.log_input_norms["train"])[:, None]
    compute = partial(fourth_moment_ball_bound, x, *key, bound=1.0)
    return evaluation.problem.kept(("fourth moment", *key), compute)


def _at_its_best_level(
    evaluation: Evaluation, complexity: Result, found: dict[str, Margins]
) -> Record:
    outputs = evaluation.problem.task.outputs
    level = best_level(found["train"], complexity, outputs, evaluation.shared_delta)
    test = (
        ramp_loss(*found["test"], level.step, per_halving=PER_HALVING) if "test" in found else None
    )
    return _ladder(evaluation, complexity, level.gap, level.train_loss) | {
        "log10_gamma": level.log10_gamma,
        "train_ramp_loss": level.train_loss,
        "test_ramp_loss": test,
        "measured_gap": None if test is None else test - level.train_loss,
    }


def _margins(evaluation: Evaluation, part: str, *, rescaled: bool) -> Margins:
    direction, log_length = evaluation.outputs(part)
    if rescaled:
        log_length = log_length + evaluation.log_rescale
        if evaluation.log_input_norms is not None:
            log_length -= evaluation.homogeneity.degree * evaluation.log_input_norms[part]
    margin = margins_of(direction, evaluation.parts[part][1])
    with np.errstate(divide="ignore"):
        return np.sign(margin), np.log(abs(margin)) + log_length


def _at_the_median(found: dict[str, Margins]) -> Record:
    level = margin_level(*found["train"])
    train = ramp_loss(*found["train"], level)
    test = ramp_loss(*found["test"], level) if "test" in found else None
    return {
        "train_ramp_loss": train,
        "test_ramp_loss": test,
        "gap": None if test is None else test - train,
        "level": level,
        "log10_gamma": -level * math.log10(2),
        "margin_quantiles": _quantiles(*found["train"]),
        "bounds": {},
    }


def _ladder(evaluation: Evaluation, complexity: Result, gap: Result, train_loss: float) -> Record:
    error = error_bound(train_loss, gap)
    require_above(evaluation.record["train_error"], error)
    results = {"complexity": complexity, "gap": gap, "error": error}
    stored = {key: evaluation.stored(result) for key, result in results.items()}
    return stored | {"vacuous": error.log_value >= 0}


def _quantiles(sign: Array, log_margin: Array) -> list[Record]:
    order = np.lexsort((sign * np.where(sign == 0, 0, log_margin), sign))
    rows = (order[round(share * (len(order) - 1))] for share in QUANTILES)
    log10 = log_margin / math.log(10)
    return [
        {"q": q, "sign": int(sign[i]), "log10": float(log10[i]) if sign[i] else None}
        for q, i in zip(QUANTILES, rows, strict=True)
    ]
