"""Take every measurement of a model. The trainer and `pnnjax.evaluate` both call `measure`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from pnnjax.bounds.checks import ROUNDING
from pnnjax.bounds.gap import (
    Margins,
    log10_rows_at_these_margins,
    log10_rows_needed,
    make_gap_result,
)
from pnnjax.bounds.result import Result
from pnnjax.constraints.base import Constraint, limited_norm
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import Withheld
from pnnjax.evaluation.certificates import SUITED, Certificate
from pnnjax.evaluation.gap import (
    BoundedGap,
    Losses,
    prepare_class_bounds,
    scale_margins,
    track_gap,
)
from pnnjax.evaluation.guarantees import digest_weights, measure_network, require_above
from pnnjax.evaluation.measurements import (
    ClassBound,
    ClassifierMeasurements,
    GapMeasurements,
    LayerNorm,
    MarginQuantile,
    MeasuredLosses,
    Measurements,
    RegressionMeasurements,
)
from pnnjax.evaluation.metrics import Metric, run_metrics
from pnnjax.evaluation.norm_measures import compute_measures
from pnnjax.evaluation.outputs import Calibration, log_softmax
from pnnjax.evaluation.per_class import mean_auc
from pnnjax.evaluation.problem import Classification, Problem, fit_calibration
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models.base import get_extras
from pnnjax.models.network import Params
from pnnjax.norms import vector_norm
from pnnjax.utils.arrays import HostArray, Matrix
from pnnjax.utils.blocks import by_blocks

_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)


def measure(
    evaluation: Evaluation,
    constraints: Sequence[Constraint],
    radii: Sequence[float],
    certificates: Mapping[str, Certificate],
    metrics: Mapping[str, Metric],
) -> Measurements:
    """Measure a model's errors, norms, gap, class bounds, certificates and metrics.

    Args:
        evaluation: The model and its rows.
        constraints: The constraint that each matrix was trained under.
        radii: The radius of each constraint.
        certificates: The certificates to run, by name.
        metrics: The user's own metrics, by name.
    """
    found = replace(
        measure_network(evaluation, certificates),
        gap=_measure_gap(evaluation),
        layers=_measure_layers(evaluation, constraints, radii),
    )
    has_intervals = isinstance(found.task, RegressionMeasurements) and evaluation.final
    if has_intervals or evaluation.picked is not None:
        model = evaluation.model
        params = Params(weights=model.matrices, scalars={}, extras=get_extras(model))
        found = replace(found, weights_digest=digest_weights(params, evaluation.picked))
    return run_metrics(evaluation, metrics, found) if metrics else found


def add_final_measures(
    found: Measurements, evaluation: Evaluation, start: Sequence[Matrix] | None
) -> Measurements:
    """Add what a finished run stores for later use: the measures, and the scale of its logits.

    `start` has the matrices before the first step, if they are known.
    """
    task = found.task
    if isinstance(task, ClassifierMeasurements):
        calibration = fit_calibration(evaluation.exact, evaluation.problem)
        task = replace(task, calibration=calibration, test_auc=_test_auc(evaluation, calibration))
    return replace(found, task=task, measures=compute_measures(evaluation, start))


def _measure_gap(evaluation: Evaluation) -> GapMeasurements:
    """Measure the gap and the class bounds at the run's p, and at the p that suits its constraint.

    A network in an ℓ1 ball may be far simpler than the bounds at p = 2 can show. So a classifier
    also gets the tensor bound at its constraint's geometry. That p was fixed without any row.
    """
    problem, geometry = evaluation.problem, evaluation.geometry
    found = _measure_at(evaluation)
    is_classifier = isinstance(problem.task, Classification)
    if geometry in (None, evaluation.p) or not (is_classifier and "tensor" in found.bounds):
        return found

    def rescale_rows() -> Problem:
        """Tell the problem each row's ℓp norm. Dividing a row by that changes no class."""
        lengths = partial(vector_norm, p=geometry)
        parts = problem.parts().items()
        with np.errstate(divide="ignore"):
            logs = {part: np.log(by_blocks(lengths, x)) + ROUNDING for part, (x, _) in parts}
        return replace(problem, log_input_norms=logs, _kept={})

    rescaled = problem.cached(("rows at", geometry), rescale_rows)
    # The copy shares the outputs that have been computed.
    other = replace(evaluation, problem=rescaled, p=geometry, known_circuit=evaluation.circuit)
    if suited := _measure_at(other).bounds.get("tensor"):
        complexity = replace(suited.complexity, name=f"tensor bound at p = {geometry:g}")
        return replace(
            found, bounds={**found.bounds, SUITED: replace(suited, complexity=complexity)}
        )
    return found


def _measure_at(evaluation: Evaluation) -> GapMeasurements:
    """Call `track_gap` at the evaluation's p, and label its numbers with what they are."""
    problem, budget = evaluation.problem, evaluation.budget
    prepare = partial(prepare_class_bounds, evaluation.model, problem, evaluation.p, budget)
    # The built-in `class_bounds` read no weights, so once for a run is enough. A user's might.
    is_built_in = type(evaluation.model).class_bounds.__module__.startswith("pnnjax.")
    key = "class bounds", evaluation.run_token, evaluation.circuit, budget.share("train")
    class_bounds = problem.cached(key, prepare) if is_built_in else prepare()
    scores = {part: evaluation.scores(part) for part in evaluation.parts if part != "validation"}
    tracked = track_gap(
        scores,
        evaluation.norms,
        class_bounds,
        log_input_norms=problem.log_input_norms,
        log_gain=evaluation.log_gain,
    )
    withheld, signed = class_bounds.withheld, scores["train"].margins
    margins = None if signed is None else scale_margins(signed, tracked.log_lengths)
    try:
        bounds = {
            name: _label_bound(evaluation, complexity, tracked.bounds[name], margins)
            for name, complexity in class_bounds.complexities.items()
        }
    except PnnjaxError as refusal:
        bounds, withheld = {}, Withheld(str(refusal))

    losses = _as_floats(tracked.losses)
    if signed is None:
        level = None if class_bounds.circuit is None else int(tracked.level)
        return GapMeasurements(losses, level, bounds, withheld)
    quantiles = _margin_quantiles(np.asarray(signed), np.asarray(tracked.log_lengths))
    return GapMeasurements(losses, int(tracked.level), bounds, withheld, quantiles)


def _label_bound(
    evaluation: Evaluation, complexity: Result, bound: BoundedGap, margins: Margins | None
) -> ClassBound:
    """Turn one class bound into `Result`s, and check it against the training error.

    `margins` are those of the counted rows, within the class. A regression has none.
    """
    budget, p = evaluation.budget, evaluation.p
    name = "regression gap bound" if margins is None else "gap bound"
    gap = make_gap_result(name, complexity, bound.log_gap, budget.delta)
    error = replace(gap, name="error bound", log_value=float(bound.log_error))
    require_above(evaluation.error("train"), error)
    rows_needed = over_margin = None
    is_wanted = evaluation.final and error.log_value >= 0
    if margins is None:
        rows_needed = log10_rows_needed(float(bound.losses.train), gap, p) if is_wanted else None
    else:
        if is_wanted:
            outputs, delta = evaluation.problem.task.outputs, budget.training_delta
            rows_needed = log10_rows_at_these_margins(margins, complexity, outputs, delta, p)
        if math.isfinite(log_ratio := complexity.log_value - float(margins.log_median())):
            over_margin = log_ratio / math.log(10)
    return ClassBound(complexity, gap, error, _as_floats(bound.losses), rows_needed, over_margin)


def _as_floats(losses: Losses) -> MeasuredLosses:
    test = None if losses.test is None else float(losses.test)
    log10_gamma = None if losses.log10_gamma is None else float(losses.log10_gamma)
    return MeasuredLosses(float(losses.train), test, log10_gamma)


def _margin_quantiles(margins: HostArray, log_lengths: HostArray) -> list[MarginQuantile]:
    """Find quantiles of the signed margins, which are known only by sign and logarithm."""
    with np.errstate(divide="ignore"):
        sign, logs = np.sign(margins), np.log(abs(margins)) + log_lengths
    order = np.lexsort((sign * np.where(sign == 0, 0, logs), sign))
    quantiles = []
    for share in _QUANTILES:
        row = order[round(share * (len(order) - 1))]
        log10 = float(logs[row] / math.log(10)) if sign[row] else None
        quantiles.append(MarginQuantile(share, int(sign[row]), log10))
    return quantiles


def _measure_layers(
    evaluation: Evaluation, constraints: Sequence[Constraint], radii: Sequence[float]
) -> list[LayerNorm]:
    """Measure each matrix in the norm that its constraint limits, or else in the (q,p) norm."""
    layers = []
    for j, w in enumerate(evaluation.model.matrices):
        limited = limited_norm(constraints[j], np.asarray(w))
        norm = evaluation.norms[j] if limited is None else limited
        layers.append(LayerNorm(norm, radii[j], bool(constraints[j].contains(w))))
    return layers


def _test_auc(evaluation: Evaluation, calibration: Calibration) -> float | None:
    """Compute the AUC of the probabilities; with more classes, each one's against the rest."""
    y = evaluation.problem.y_test
    classes = len(cast(Classification, evaluation.problem.task).labels)
    present = np.unique(y[y < classes])
    if len(present) < 2:
        return None
    scores, log_length = evaluation.outputs("test")
    if scores.shape[1] > 1:
        scores = np.asarray(log_softmax(calibration.logits(scores, log_length)))
    return mean_auc(scores, log_length, y, present)
