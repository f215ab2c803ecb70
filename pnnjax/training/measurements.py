"""Turn an evaluation into a record: errors, norms, bounds, certificates and a user's metrics."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pnnjax.analysis.calibration import Calibration
from pnnjax.analysis.certificates.base import Certificate
from pnnjax.analysis.certificates.findings import run_certificates
from pnnjax.analysis.certificates.picked_rows import compression_set, seal, with_picked_rows
from pnnjax.analysis.decisions import float64_outputs, predicted_classes
from pnnjax.analysis.measures import log_margin, measures
from pnnjax.bounds import Sample
from pnnjax.constraints.base import limited_norm
from pnnjax.models import PolynomialNetwork
from pnnjax.models.base import get_extras
from pnnjax.models.network import HostOutputs, Network, Params
from pnnjax.training.class_bounds import margin_bounds, regression_bounds
from pnnjax.training.evaluation import Evaluation
from pnnjax.training.metrics import Metric, own_metrics
from pnnjax.training.problem import Problem
from pnnjax.training.records import Layer, Record, certificate_record, merged, screened
from pnnjax.training.task_records import auc_on_test_rows, class_record, regression_record
from pnnjax.training.tasks import Classification
from pnnjax.utils.arrays import Matrix


def start_record(evaluation: Evaluation) -> Record:
    """Measure all that needs the devices: the errors, the gap and the class bounds."""
    if not evaluation.record:
        classifies = isinstance(evaluation.problem.task, Classification)
        bounds = margin_bounds(evaluation) if classifies else regression_bounds(evaluation)
        evaluation.record.update(_errors(evaluation) | _layers(evaluation) | bounds)
    return evaluation.record


def measure(
    evaluation: Evaluation, certificates: Mapping[str, Certificate], metrics: Mapping[str, Metric]
) -> Record:
    """Complete the record. No metric sees a bound that is withheld."""
    if isinstance(evaluation.problem.task, Classification):
        more = _certificates(evaluation, certificates)
    else:
        more = regression_record(evaluation)
    if picks := evaluation.picks:
        more["picked_rows"] = len(picks.picked)
    if picks or "intervals" in more:
        model = evaluation.model
        params = Params(weights=model.matrices, scalars={}, extras=get_extras(model))
        more["seal"] = seal(params, picks.picked if picks else None)
    record = screened(merged(start_record(evaluation), more), evaluation.provenance)
    evaluation.record.update(record)
    return screened(merged(record, own_metrics(evaluation, metrics)), evaluation.provenance)


def _errors(evaluation: Evaluation) -> Record:
    problem, parts = evaluation.problem, evaluation.parts
    record: Record = {
        "precision": "float64" if evaluation.final else "float32",
        "rows": problem.rows,
        "test_rows": len(problem.y_test),
        "train_error": evaluation.error("train"),
        "test_error": evaluation.error("test") if "test" in parts else None,
        "baseline_error": problem.task.baseline(parts["train"][1]),
    }
    if "test" in parts:
        record["test_baseline_error"] = problem.task.baseline(problem.y_test)
    if problem.validation is not None:
        record["validation_error"] = evaluation.error("validation")
        record["validation_baseline_error"] = problem.task.baseline(problem.validation.y)
        record["validation_rows"] = len(problem.validation.y)
    return record


def _layers(evaluation: Evaluation) -> Record:
    """Measure each matrix in the norm that its radius limits, or else in the (q,p) norm."""
    layers: list[Layer] = []
    for j, constraint in enumerate(evaluation.constraints):
        w = evaluation.model.matrices[j]
        limited = limited_norm(constraint, np.asarray(w))
        norm = evaluation.norms[j] if limited is None else limited
        is_feasible = bool(constraint.contains(w))
        layers.append({"norm": norm, "radius": evaluation.radii[j], "feasible": is_feasible})
    return {"layers": layers}


def _certificates(evaluation: Evaluation, certificates: Mapping[str, Certificate]) -> Record:
    problem, provenance = evaluation.problem, evaluation.provenance
    found = run_certificates(
        with_picked_rows(certificates, evaluation.picks),
        evaluation.exact,
        {part: (*rows, evaluation.outputs(part)) for part, rows in evaluation.parts.items()},
        geometry=problem.geometry,
        provenance=provenance,
        delta=evaluation.delta,
        candidates=problem.candidates,
        final=evaluation.final,
    )
    record = certificate_record(found)
    record["classes_predicted"] = len(np.unique(predicted_classes(evaluation.outputs("train")[0])))
    if "held_out" in found.bounds:
        record["seen_test_rows"] = len(provenance.forfeited_test_rows)
    if picks := evaluation.picks:
        record["compression_size"] = len(compression_set(picks.picked, evaluation.losses("train")))
    if evaluation.final:
        record |= class_record(evaluation)
    return record


def final_record(evaluation: Evaluation, start: Sequence[Matrix] | None) -> Record:
    """Add what a finished run stores for later use: the measures, and the scale of its logits."""
    model, problem = evaluation.model, evaluation.problem
    outputs = evaluation.outputs("train")
    record: Record = {"measures": measures_of(model, outputs, problem, evaluation.p, start)}
    if isinstance(problem.task, Classification):
        calibration = calibration_of(evaluation.exact, problem)
        record["calibration"] = calibration._asdict()
        record["test_auc"] = auc_on_test_rows(evaluation, calibration)
    return record


def measures_of(
    model: PolynomialNetwork,
    outputs: HostOutputs,
    problem: Problem,
    p: float,
    start: Sequence[Matrix] | None,
) -> dict[str, float | str | None]:
    """Compute the norms, margins and rates. `start` has the matrices before the first step."""
    y = problem.counted[1]
    log_gamma = log_margin(outputs, y) if y.dtype.kind == "i" else math.nan
    longest = 1.0 if p == 2 else math.exp(problem.geometry(1).log_lengths.max())
    sample = Sample.worst_case(problem.rows, problem.x.shape[1], 2, longest)
    return measures(model, log_gamma, sample, p, start)


def calibration_of(network: Network, problem: Problem) -> Calibration:
    """Fit the scale of the logits on the problem's `calibration_rows`."""
    x, y, _ = problem.validation or (problem.x, problem.y, None)
    if not (rows := list(problem.calibration_rows)):
        return Calibration()
    return Calibration.fit(*float64_outputs(network, x[np.array(rows)]), y[rows])
