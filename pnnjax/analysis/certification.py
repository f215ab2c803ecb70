"""`certify`: recompute the guarantees of a trained network in float64, and report them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, cast

from numpy.typing import ArrayLike

from pnnjax.bounds.checks import count, probability
from pnnjax.bounds.result import Result
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.evaluation.budget import ASSUMPTIONS, Budget, Withheld
from pnnjax.evaluation.certificates import resolve_certificates
from pnnjax.evaluation.guarantees import find_intervals, measure_in_units, measure_network
from pnnjax.evaluation.intervals import ErrorsInUnits, Intervals
from pnnjax.evaluation.measurements import ClassifierMeasurements, Measurements
from pnnjax.evaluation.problem import Classification, audit_rows, check_network_fits, check_rows
from pnnjax.evaluation.records import Record, vacuous_certificates, write_interval, write_per_class
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models.network import Network, require_gram_budget

__all__ = ["Certification", "Intervals", "RegressionCertification", "certify", "certify_network"]

_PICKING_COUNTS = ("picked_rows", "compression_size")


@dataclass(frozen=True)
class Certification:
    """What `certify` found. Each bound holds with probability 1 - δ on its own.

    If the rows fail a check of what the bounds assume, every bound is None and `bounds` is empty.

    Attributes:
        certificate: The PAC-Bayes bound on the true error, or that from the picked rows.
        tensor_margin: The margin bound from the measured tensor norm.
        held_out: The Clopper–Pearson bound, if there were test rows.
        train_error: The share of counted rows that are misclassified or tied.
        test_error: The same for the test rows, if any.
        delta: The failure probability.
        candidates: The N of δ/N, at which the bounds from training rows were computed.
        log_tensor_norm: A ceiling on log ‖T‖_F, after centring the outputs, if there is a T.
        assumptions: What the bounds need that cannot be checked from the arrays.
        baseline_error: The error on the counted rows of always answering their commonest class.
            A bound above this is of no use.
        warnings: Signs that an assumption fails.
        classes_predicted: How many different classes the network gives the counted rows.
        test_rows: How many test rows there were.
        bounds: Every bound by name: the three above, and those of your own certificates.
        randomised_certificate: The bound for another predictor, which adds noise to the scores.
        choices: The numbers that "certificate" and "randomised" were computed with.
        log10_rows_needed: For a vacuous bound, about how many rows would bring it below 1.
        rows: How many counted rows there were.
        test_baseline_error: The error on the test rows of always answering their commonest class.
        failed_checks: Why there is no bound, if there is none.
        no_held_out: Why the test rows give no bound, if they do not.
        seen_test_rows: How many test rows the held-out bound counts as mistakes, because they
            equal a training or validation row.
        withheld: For each certificate that gave no bound, the reason.
        per_class: Each class's recall and precision with their lower bounds, as in a summary.
        complexities: For a run or an export, the bounds on the Rademacher complexity of its class
            at the default radii, whatever it was trained in. "printed" is Theorem 4.3's value.
    """

    certificate: Result | None
    tensor_margin: Result | None
    held_out: Result | None
    train_error: float
    test_error: float | None
    delta: float
    candidates: int
    log_tensor_norm: float | None
    assumptions: tuple[str, ...] = ASSUMPTIONS
    baseline_error: float = 1.0
    warnings: tuple[str, ...] = ()
    classes_predicted: int | None = None
    test_rows: int = 0
    bounds: Mapping[str, Result] = field(default_factory=dict, hash=False)
    randomised_certificate: Result | None = None
    choices: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)
    log10_rows_needed: Mapping[str, float | None] = field(default_factory=dict, hash=False)
    rows: int = 0
    test_baseline_error: float | None = None
    failed_checks: tuple[str, ...] = ()
    no_held_out: str | None = None
    seen_test_rows: int = 0
    withheld: Mapping[str, str] = field(default_factory=dict, hash=False)
    per_class: Sequence[Record] = field(default=(), hash=False)
    complexities: Mapping[str, Result] = field(default_factory=dict, hash=False)
    # The same findings in the form that reports take.
    measurements: Measurements | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        named = {name: getattr(self, name) for name in ("tensor_margin", "certificate", "held_out")}
        merged = {name: bound for name, bound in {**self.bounds, **named}.items() if bound}
        object.__setattr__(self, "bounds", merged)

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON, with the bounds as plain numbers and in full under "bounds"."""
        record = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        del record["measurements"]
        results = {key: value for key, value in record.items() if isinstance(value, Result)}
        randomised, counts = self.randomised_certificate, self.choices.get("certificate", {})
        return record | {
            **{key: float(result) for key, result in results.items()},
            "randomised": randomised and randomised.to_dict(),
            "bounds": {key: result.to_dict() for key, result in self.bounds.items()},
            "complexities": {key: each.to_dict() for key, each in self.complexities.items()},
            "assumptions": list(self.assumptions),
            "warnings": list(self.warnings),
            "failed_checks": list(self.failed_checks),
            **{key: size for key, size in counts.items() if key in _PICKING_COUNTS},
            "no_certificate": self.withheld.get("certificate"),
        }


@dataclass(frozen=True)
class RegressionCertification:
    """What `certify` found for a regression, in the target's own units.

    Attributes:
        intervals: Its `half_width(coverage)` is the guarantee, or raises with the reason.
        test_rmse: The root mean squared error on the test rows, if there are any.
        test_mae: The mean absolute error on them.
        test_baseline_rmse: The root mean squared error of predicting the mean of the counted rows.
        test_baseline_mae: The mean absolute error of doing so.
        assumptions: What the intervals need that cannot be checked from the arrays.
        warnings: Signs that an assumption fails.
    """

    intervals: Intervals
    test_rmse: float | None = None
    test_mae: float | None = None
    test_baseline_rmse: float | None = None
    test_baseline_mae: float | None = None
    assumptions: tuple[str, ...] = ASSUMPTIONS
    warnings: tuple[str, ...] = ()

    def to_dict(self, coverage: float = 0.9) -> dict[str, Any]:
        """Return strict JSON, with the `interval` at this coverage as in a summary."""
        lists = {"assumptions": list(self.assumptions), "warnings": list(self.warnings)}
        return write_interval(self.intervals, coverage) | asdict(self) | lists


def certify(
    model: Network,
    x: ArrayLike,
    y: ArrayLike,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    x_reserved: ArrayLike | None = None,
    delta: float = 0.05,
    candidates: int = 1,
    assume_independent: bool = False,
    certificates: Mapping[str, object] | None = None,
) -> Certification:
    """Certify a classifier in float64, with every rounding error counted against it.

    Args:
        model: A `PolynomialNetwork`, however it was trained. Its activation must be t^k.
        x: The network's inputs, (rows, features). Rows that any preprocessing was fitted on
            must be left out.
        y: Classes 0 … C-1. With one output, a positive value means class 1.
        x_test: Held-out inputs, if any.
        y_test: Their classes.
        x_reserved: Further inputs that are none of `x`, such as those left out. They need no
            labels, and make the certificate much tighter.
        delta: The probability with which each bound may fail.
        candidates: How many classes, listed in advance, this one was chosen from.
        assume_independent: State that the rows are independent draws, even if they repeat, come
            in order or hold the target. Without it such rows get no bound.
        certificates: Your own `Certificate`s by name, to run beside the built-in ones.

    Returns:
        The bounds and the measured errors.

    >>> import numpy as np
    >>> from pnnjax.models import Cascade
    >>> x = np.tile([[1.0, 0.2], [-1.0, 0.1]], (500, 1))
    >>> model, y = Cascade([[[1.0, 0.0]]]), np.tile([1, 0], 500)
    >>> found = certify(model, x, y, assume_independent=True)
    >>> found.train_error, round(float(found.certificate), 2)
    (0.0, 0.03)
    """
    require_gram_budget(model, "a certificate")
    problem = check_network_fits(check_rows(x, y, x_test, y_test, x_reserved), model)
    provenance = audit_rows(problem, assume_independent)
    budget = Budget(probability("delta", delta), provenance, count("candidates", candidates))
    found = certify_classifier(
        Evaluation(network=model, problem=problem, budget=budget), certificates
    )
    warn(found.warnings, ReportedWarning)
    return found


def certify_network(
    evaluation: Evaluation, certificates: Mapping[str, object] | None
) -> Certification | RegressionCertification:
    """Certify a classifier or a regression, whichever this is. The caller shows the warnings."""
    if isinstance(evaluation.problem.task, Classification):
        return certify_classifier(evaluation, certificates)
    if certificates:
        raise PnnjaxError("certificates are for classification; leave them out")
    provenance = evaluation.budget.provenance
    errors = measure_in_units(evaluation) or ErrorsInUnits()
    return RegressionCertification(
        intervals=find_intervals(evaluation),
        test_rmse=errors.rmse,
        test_mae=errors.mae,
        test_baseline_rmse=errors.baseline_rmse,
        test_baseline_mae=errors.baseline_mae,
        assumptions=(*ASSUMPTIONS, *provenance.assumptions()),
        warnings=tuple(provenance.warnings(len(evaluation.problem.y_test))),
    )


def certify_classifier(
    evaluation: Evaluation, certificates: Mapping[str, object] | None
) -> Certification:
    """Run the built-in certificates and the user's own, or say why the network can have none."""
    budget, has_picks = evaluation.budget, evaluation.picked is not None
    all_certificates = resolve_certificates(certificates)
    try:
        log_tensor_norm = evaluation.score_function.log_norm
    except PnnjaxError:
        if not (certificates or has_picks):  # Only those two may do without a tensor norm.
            raise
        log_tensor_norm = None

    found = measure_network(evaluation, all_certificates)
    bounds = {name: each.result for name, each in found.certified.items()}
    is_allowed = not isinstance(budget.share("picked" if has_picks else "train"), Withheld)
    if is_allowed and bounds.keys() <= {"held_out"}:
        raise PnnjaxError(found.withheld["certificate"])  # The training rows certify nothing.

    task = cast(ClassifierMeasurements, found.task)
    train, test = found.errors["train"], found.errors.get("test")
    warnings = budget.provenance.warnings(test.rows if test else 0)
    if "certificate" in bounds and "randomised" in found.withheld:
        warnings.append(f"No randomised certificate: {found.withheld['randomised']}.")
    return Certification(
        certificate=bounds.get("certificate"),
        tensor_margin=bounds.get("tensor_margin"),
        held_out=bounds.get("held_out"),
        train_error=train.error,
        test_error=test.error if test else None,
        delta=budget.delta,
        candidates=budget.training_divisor,
        log_tensor_norm=log_tensor_norm,
        assumptions=(*ASSUMPTIONS, *budget.provenance.assumptions()),
        baseline_error=cast(float, train.baseline),
        warnings=tuple(warnings),
        classes_predicted=task.classes_predicted,
        test_rows=test.rows if test else 0,
        bounds={name: bound for name, bound in bounds.items() if name != "randomised"},
        randomised_certificate=bounds.get("randomised"),
        choices=found.choices,
        log10_rows_needed=vacuous_certificates(found),
        rows=train.rows,
        test_baseline_error=test.baseline if test else None,
        failed_checks=budget.failed_checks,
        no_held_out=budget.provenance.no_held_out,
        seen_test_rows=task.seen_test_rows,
        withheld=found.withheld,
        per_class=write_per_class(task.per_class),
        measurements=found,
    )
