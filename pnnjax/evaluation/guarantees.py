"""Measure the errors of one network, and the guarantees that hold for it.

For a classifier these are the certificates and the bounds for each class. For a regression they are
the prediction intervals. Nothing here imports JAX, so `pnnjax certify` starts at once.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pnnjax.bounds.checks import ROUNDING, log_or_minus_inf
from pnnjax.bounds.result import Result
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import Budget, RowKind, Withheld
from pnnjax.evaluation.certificates import (
    Certificate,
    Evidence,
    PickedRows,
    RobustPickedRows,
    compression_set,
)
from pnnjax.evaluation.intervals import (
    USUAL_COVERAGE,
    ErrorsInUnits,
    Intervals,
    errors_in_units,
    r_squared,
)
from pnnjax.evaluation.measurements import (
    CertifiedBound,
    ClassifierMeasurements,
    Measurements,
    PartErrors,
    RegressionMeasurements,
    Robustness,
)
from pnnjax.evaluation.outputs import in_float64, predicted_classes
from pnnjax.evaluation.per_class import add_recall_certificates, confusion_counts, measure_per_class
from pnnjax.evaluation.problem import Classification
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models.network import Params
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.plugins import report_user_errors

RAISED = "raised to the training error"
_CURVE_POINTS = 41


def measure_network(
    evaluation: Evaluation, certificates: Mapping[str, Certificate]
) -> Measurements:
    """Measure the errors on every part of the rows, and all that depends on the task."""
    if isinstance(evaluation.problem.task, Classification):
        return _measure_classifier(evaluation, certificates)
    return _measure_regression(evaluation)


def _measure_classifier(
    evaluation: Evaluation, certificates: Mapping[str, Certificate]
) -> Measurements:
    """Measure a classifier's errors and certificates, and at the end each class's metrics."""
    problem, budget, picked = evaluation.problem, evaluation.budget, evaluation.picked
    errors = {part: _measure_errors(evaluation, part) for part in evaluation.parts}
    directions = evaluation.outputs("train")[0]
    task = ClassifierMeasurements(
        classes_predicted=len(np.unique(predicted_classes(directions))),
        seen_test_rows=len(budget.provenance.forfeited_test_rows),
    )
    kept = None if picked is None else compression_set(picked, evaluation.losses("train"))
    if evaluation.final:
        labels = cast(Classification, problem.task).labels
        tested = evaluation.outputs("test")[0] if "test" in evaluation.parts else directions[:0]
        per_class = measure_per_class(labels, tested, problem.y_test, budget)
        if kept is not None:
            per_class = add_recall_certificates(per_class, kept, problem.counted[1], budget)
        confusion, robustness = confusion_counts(tested, problem.y_test), None
        if problem.threat and len(tested):
            robustness = _measure_robustness(evaluation)
        task = replace(task, per_class=per_class, confusion=confusion, robustness=robustness)
    return Measurements(
        final=evaluation.final,
        errors=errors,
        task=task,
        certificates=run_certificates(evaluation, certificates),
        failed_checks=budget.failed_checks,
        picked_rows=None if picked is None else len(picked),
        compression_size=None if kept is None else len(kept),
    )


def _measure_robustness(evaluation: Evaluation) -> Robustness:
    """Certify the test rows at the run's ε, and on the ball alone at distances from 0 to 2ε."""
    certifier, clean = evaluation.certifier, 1 - evaluation.error("test")
    ends: dict[str, Any] = {key: certifier.threat.describe()[key] for key in ("lowest", "highest")}
    found = Robustness(certifier.threat.epsilon, clean, why_loose=certifier.why_loose, **ends)
    try:
        radii, is_certified = evaluation.test_radii, evaluation.certified("test")
    except PnnjaxError as refusal:
        return replace(found, why_loose=str(refusal))
    distances = found.epsilon * np.linspace(0, 2, _CURVE_POINTS)
    return replace(
        found,
        certified=float(is_certified.mean()),
        certified_on_ball=float(np.mean(radii > found.epsilon)),
        curve=np.mean(radii > distances[:, None], axis=1).tolist(),
    )


def _measure_regression(evaluation: Evaluation) -> Measurements:
    """Measure a regression's errors, and at the end its intervals."""
    errors = {}
    for part, (_, y) in evaluation.parts.items():
        predicted = evaluation.output_scale.standardised(evaluation.outputs(part))
        errors[part] = replace(_measure_errors(evaluation, part), r2=r_squared(predicted, y))
    intervals = find_intervals(evaluation) if evaluation.final else None
    picked, compression_size = evaluation.picked, None
    if picked is not None and intervals is not None:
        rank = intervals.rank(USUAL_COVERAGE)
        compression_size = len(picked) + (0 if rank is None else rank + 1)
    return Measurements(
        final=evaluation.final,
        errors=errors,
        task=RegressionMeasurements(evaluation.log_gain, measure_in_units(evaluation), intervals),
        failed_checks=evaluation.budget.failed_checks,
        picked_rows=None if picked is None else len(picked),
        compression_size=compression_size,
    )


def _measure_errors(evaluation: Evaluation, part: str) -> PartErrors:
    y = evaluation.parts[part][1]
    return PartErrors(len(y), evaluation.error(part), evaluation.problem.task.baseline(y))


def measure_in_units(evaluation: Evaluation) -> ErrorsInUnits | None:
    """Measure a regression's errors on its test rows, if it has any, in the target's units."""
    if "test" not in evaluation.parts:
        return None
    scale, y = evaluation.output_scale, evaluation.problem.y_test
    misses = scale.residuals(evaluation.outputs("test"), y)
    return errors_in_units(misses, y, scale.scale, evaluation.parts["train"][1].mean(dtype=float))


def find_intervals(evaluation: Evaluation) -> Intervals:
    """Find a regression's intervals from its test rows, or under `pick_rows` its counted rows."""
    part = "test" if evaluation.picked is None else "train"
    ceilings = np.zeros(0)
    if part in evaluation.parts:
        y = evaluation.parts[part][1]
        ceilings = evaluation.output_scale.ceilings(evaluation.outputs(part), y)
    if evaluation.picked is None:
        return Intervals.held_out(ceilings, evaluation.budget.provenance, evaluation.delta)
    return Intervals.from_picks(ceilings, evaluation.picked, evaluation.budget)


def run_certificates(
    evaluation: Evaluation, certificates: Mapping[str, Certificate]
) -> dict[str, CertifiedBound | Withheld]:
    """Give each certificate its rows and its share of δ, and check what it returns."""
    budget, train_error = evaluation.budget, evaluation.error("train")
    if evaluation.picked is not None:
        # Compression takes the place of the bounds from the tensor norm, which suit other training.
        unsuited = ("tensor_margin", "randomised")
        certificates = {name: each for name, each in certificates.items() if name not in unsuited}
        certificates["certificate"] = PickedRows(evaluation.picked, budget.stops)
        certificates["robust_certificate"] = RobustPickedRows(evaluation.picked, budget.stops)
    if not (evaluation.problem.threat and evaluation.final):
        certificates = {name: each for name, each in certificates.items() if not each.under_attack}

    evidence: dict[RowKind, Evidence] = {}
    found: dict[str, CertifiedBound | Withheld] = {}
    for name, certificate in certificates.items():
        rows: RowKind = "picked" if isinstance(certificate, PickedRows) else certificate.rows
        delta = budget.share_for_certificate(rows, certificate.mistakes_only)
        if isinstance(delta, Withheld):
            found[name] = delta
            continue
        # The test rows are used once, at the end, because each use would need its own δ.
        if rows == "test" and not (evaluation.final and "test" in evaluation.parts):
            continue
        if rows not in evidence:
            evidence[rows] = _gather_evidence(evaluation, certificate.rows, delta)
        own = evidence[rows]
        if certificate.under_attack:
            try:
                own = replace(own, mistakes=own.mistakes | ~evaluation.certified(certificate.rows))
            except PnnjaxError as refusal:
                found[name] = Withheld(str(refusal))
                continue
        with (
            report_user_errors(f"The certificate {name!r}", "check its `bound`"),
            in_float64(evaluation.exact),
        ):
            if outcome := _run_certificate(certificate, own, train_error, budget):
                found[name] = outcome
        if certificate.under_attack and isinstance(outcome, CertifiedBound):
            threat = evaluation.certifier.threat.describe()
            found[name] = replace(outcome, choices={**outcome.choices, **threat})

    try:
        for name, outcome in found.items():
            if isinstance(outcome, CertifiedBound) and _bounds_own_rows(certificates[name]):
                require_above(train_error, outcome.result)
    except PnnjaxError as refusal:
        # The other certificates from the training rows may rest on the same broken condition.
        spoilt = [name for name, each in certificates.items() if each.rows == "train"]
        found |= dict.fromkeys(spoilt, Withheld(str(refusal)))
    return found


def _gather_evidence(evaluation: Evaluation, part: str, delta: float) -> Evidence:
    """Collect what certificates need of one part. A repeated test row counts as a mistake."""
    x, y = evaluation.parts[part]
    wrong = evaluation.losses(part)
    if part == "test":
        wrong[evaluation.budget.provenance.forfeited_test_rows] = True
    return Evidence(
        network=evaluation.exact,
        x=x,
        y=y,
        outputs=evaluation.outputs(part),
        mistakes=wrong,
        delta=delta,
        final=evaluation.final,
        geometry=evaluation.problem.geometry,
        score_function=lambda: evaluation.score_function,
    )


def _run_certificate(
    certificate: Certificate, evidence: Evidence, train_error: float, budget: Budget
) -> CertifiedBound | Withheld | None:
    """Call one certificate, and label its result. None means that it skipped this evaluation."""
    try:
        bound = certificate.bound(evidence)
    except PnnjaxError as refusal:
        return Withheld(str(refusal))
    if bound is None:
        return None
    if not (isinstance(bound, Result) and bound.kind == "bound" and bound.delta):
        raise TypeError('it must return a Result of kind "bound", with its delta')
    if bound.delta > evidence.delta:
        raise ValueError(f"it used δ = {bound.delta:g}, and evidence.delta is {evidence.delta:g}")

    # A bound from other rows, or for another predictor, may well be below the training error.
    # That would mislead a reader, and raising an upper bound keeps it true.
    may_be_lower = certificate.quantity == "error" and not _bounds_own_rows(certificate)
    if may_be_lower and bound.log_value < log_or_minus_inf(train_error):
        bound = replace(
            bound, log_value=_log_floor(train_error), source=f"{bound.source}, {RAISED}"
        )
    result = replace(
        budget.restate(bound),
        rows=bound.rows or len(evidence.y),
        rows_from=certificate.rows,
        predictor=certificate.predictor,
        quantity=certificate.quantity,
    )
    is_vacuous = bound.log_value >= 0 and certificate.predictor == "network"
    rows_needed = certificate.log10_rows_needed(evidence) if is_vacuous and evidence.final else None
    return CertifiedBound(result, dict(certificate.choices(evidence)), rows_needed)


def _bounds_own_rows(certificate: Certificate) -> bool:
    """Tell whether a certificate bounds the network's error from the rows that it trained on."""
    about = certificate.rows, certificate.predictor, certificate.quantity
    return about == ("train", "network", "error")


def _log_floor(train_error: float) -> float:
    """Return ln of the value to which a bound below the training error is raised."""
    return log_or_minus_inf(train_error) + ROUNDING


def was_raised(bound: Result, train_error: float) -> bool:
    """Tell whether a certificate's result was raised to the training error."""
    return train_error > 0 and bound.log_value == _log_floor(train_error)


def require_above(train_error: float, bound: Result) -> None:
    """Refuse a bound from the training rows that is below their error, as no theorem gives one."""
    if bound.log_value < log_or_minus_inf(train_error) - ROUNDING:
        raise PnnjaxError(
            f"the {bound.name} came out as {bound.text}, below the training error of "
            f"{train_error:.4g}, so one of its conditions fails; check the code of the "
            "model, and of any certificate of your own"
        )


def digest_weights(params: Params, picked: HostArray | None) -> str:
    """Hash a network's parameters together with any picked rows. Files store this as `seal`.

    A bound from norms holds for any weights. A compression bound or a stored interval holds only
    for the weights that training gave, and this hash ties it to them.
    """
    digest = hashlib.sha256()
    extras = (value for _, value in sorted(params["extras"].items()))
    for array in (*params["weights"], *extras, () if picked is None else picked):
        digest.update(np.ascontiguousarray(array, np.float64).tobytes())
    return digest.hexdigest()[:32]


def require_same_weights(stored: object, params: Params, picked: HostArray | None) -> None:
    """Refuse weights or picked rows that do not have the `stored` digest."""
    if stored != digest_weights(params, picked):
        raise PnnjaxError(
            "the weights or the picked rows are not those that training ended with, and this "
            "guarantee holds for no others; restore them, or use pnnjax.evaluate for the bounds "
            "that hold for any weights"
        )
