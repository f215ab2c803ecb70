"""Bounds on the true error of one trained network, from its training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.analysis.certificates import CERTIFICATES, with_own_certificates
from pnnjax.analysis.certificates.base import Certificate
from pnnjax.analysis.certificates.findings import run_certificates
from pnnjax.analysis.certificates.picked_rows import PickedRows, with_picked_rows
from pnnjax.analysis.decisions import (
    baseline_error,
    exact_network,
    float64_outputs,
    mistakes,
    predicted_classes,
)
from pnnjax.analysis.geometry import Geometry
from pnnjax.analysis.per_class import ClassFigures, add_recall_certificates, class_figures
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.bounds import Result
from pnnjax.bounds.checks import count, probability
from pnnjax.bounds.from_scores import checked_classes
from pnnjax.bounds.sample import as_rows
from pnnjax.data.arrays import check_inputs
from pnnjax.data.provenance import Provenance
from pnnjax.data.streamed import StreamedRows
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.models.network import Network, require_gram_budget
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, LazyRows

ASSUMPTIONS = (
    "The rows are independent draws from the distribution that the network will meet.",
    "No preprocessing was fitted on the counted rows, and neither it nor the degree was chosen "
    "by them, except among the candidates that δ is divided by. If you compared N choices on "
    "this data, train with --candidates N.",
    "For a classifier's bounds from norms, the list of classes was known in advance.",
    "For the held-out bound, the test rows played no part in choosing the network.",
)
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
        candidates: The N of δ/N, which the bounds from training rows have paid.
        log_tensor_norm: A ceiling on log ‖T‖_F, after centring the outputs, if there is a T.
        assumptions: What the bounds need that cannot be checked from the arrays.
        baseline_error: The error on the counted rows of always answering their commonest class.
            A bound above it says nothing for the network.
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
    per_class: Sequence[ClassFigures] = field(default=(), hash=False)
    complexities: Mapping[str, Result] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        named = {name: getattr(self, name) for name in ("tensor_margin", "certificate", "held_out")}
        merged = {name: bound for name, bound in {**self.bounds, **named}.items() if bound}
        object.__setattr__(self, "bounds", merged)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, with the bounds as plain numbers and in full under "bounds"."""
        record = {entry.name: getattr(self, entry.name) for entry in fields(self)}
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


class Inputs(NamedTuple):
    """A network's inputs and their targets. There may be no test rows, and no reserved ones."""

    x: AnyRows
    y: HostArray
    x_test: AnyRows
    y_test: HostArray
    x_reserved: AnyRows

    def provenance(self, *, classifies: bool, assume_independent: bool) -> Provenance:
        found = Provenance.of_inputs(
            self.x, self.y, self.x_test, self.x_reserved, classifies=classifies
        )
        return replace(found, assume_independent=assume_independent)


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
        assume_independent: Your word that the rows are honest draws, even if they repeat, come
            in order or hold the target. Without it such rows get no bound.
        certificates: Your own `Certificate`s by name, to run beside the built-in ones.

    Returns:
        The bounds and the measured errors.

    >>> from pnnjax.models import Cascade
    >>> x = np.tile([[1.0, 0.2], [-1.0, 0.1]], (500, 1))
    >>> model, y = Cascade([[[1.0, 0.0]]]), np.tile([1, 0], 500)
    >>> found = certify(model, x, y, assume_independent=True)
    >>> found.train_error, round(float(found.certificate), 2)
    (0.0, 0.03)
    """
    require_gram_budget(model, "a certificate")
    inputs = checked_parts(model, x, y, x_test, y_test, x_reserved)
    provenance = inputs.provenance(classifies=True, assume_independent=assume_independent)
    found = certify_inputs(
        model,
        inputs,
        provenance,
        with_own_certificates(certificates),
        delta=delta,
        candidates=candidates,
    )
    warn(found.warnings, ReportedWarning)
    return found


def certify_inputs(
    model: Network,
    inputs: Inputs,
    provenance: Provenance,
    certificates: Mapping[str, Certificate],
    *,
    delta: float,
    candidates: int,
    unused_columns: int = 0,
    picks: PickedRows | None = None,
    labels: Sequence[Any] | None = None,
) -> Certification:
    """Compute the bounds that `provenance` allows, and leave the warnings to the caller."""
    delta, candidates = probability("delta", delta), count("candidates", candidates)
    x, y, x_test, y_test, x_reserved = inputs
    network, certificates = exact_network(model), with_picked_rows(certificates, picks)
    try:
        log_tensor_norm = ScoreFunction(network).log_norm
    except PnnjaxError:
        if certificates.keys() == CERTIFICATES.keys():  # One of a user's own may need no tensor.
            raise
        log_tensor_norm = None
    labelled = {"train": (x, y)} | ({"test": (x_test, y_test)} if len(y_test) else {})
    parts = {part: (*rows, float64_outputs(network, rows[0])) for part, rows in labelled.items()}
    errors = {part: float(np.mean(mistakes(out[0], y))) for part, (_, y, out) in parts.items()}
    found = run_certificates(
        certificates,
        network,
        parts,
        geometry=cache(lambda degree: Geometry(x, x_reserved, degree, unused_columns)),
        provenance=provenance,
        delta=delta,
        candidates=candidates,
        final=True,
    )
    is_withheld = provenance.why_no_bound("picked" if picks else "train")
    if not is_withheld and found.bounds.keys() <= {"held_out"}:
        raise PnnjaxError(found.withheld["certificate"])  # The training rows certify nothing.
    bounds = {name: bound for name, bound in found.bounds.items() if name != "randomised"}
    warnings = provenance.warnings(len(y_test))
    if "certificate" in bounds and "randomised" in found.withheld:
        warnings.append(f"No randomised certificate: {found.withheld['randomised']}.")
    direction = parts["train"][2][0]
    labels = labels or range(max(direction.shape[1], 2))
    tested = parts["test"][2][0] if len(y_test) else direction[:0]
    per_class = class_figures(labels, tested, y_test, provenance, delta)
    if picks:
        wrong = mistakes(direction, y)
        add_recall_certificates(per_class, picks, wrong, y, provenance, delta / candidates)
    return Certification(
        bounds.get("certificate"),
        bounds.get("tensor_margin"),
        bounds.get("held_out"),
        errors["train"],
        errors.get("test"),
        delta,
        candidates,
        log_tensor_norm,
        assumptions=(*ASSUMPTIONS, *provenance.assumptions()),
        baseline_error=baseline_error(y),
        warnings=tuple(warnings),
        classes_predicted=len(np.unique(predicted_classes(direction))),
        test_rows=len(y_test),
        bounds=bounds,
        randomised_certificate=found.bounds.get("randomised"),
        choices=found.choices,
        log10_rows_needed=found.log10_rows_needed,
        rows=len(y),
        test_baseline_error=baseline_error(y_test) if len(y_test) else None,
        failed_checks=() if provenance.allows_bounds else provenance.failed_checks,
        no_held_out=provenance.no_held_out,
        seen_test_rows=len(provenance.forfeited_test_rows),
        withheld=found.withheld,
        per_class=per_class,
    )


def checked_parts(
    model: Network,
    x: ArrayLike,
    y: ArrayLike,
    x_test: ArrayLike | None,
    y_test: ArrayLike | None,
    x_reserved: ArrayLike | None,
    *,
    classifies: bool = True,
    from_a_run: bool = False,
) -> Inputs:
    """Check a network's rows, and put empty arrays in place of the parts that are absent."""

    def targets(given: Any, rows: int, name: str) -> HostArray:
        if classifies:
            outputs = len(model.matrices[-1])
            # A run gives the index after the last to a class that only its test rows have.
            outputs = max(outputs, 2) + 1 if name == "y_test" and from_a_run else outputs
            return checked_classes(np.asarray(given), rows, outputs, name)
        if np.shape(given) != (rows,):
            raise PnnjaxError(f"{name} has shape {np.shape(given)}; give {rows} targets")
        return as_rows(np.reshape(given, (rows, 1)), name)[:, 0]

    rows = _checked_inputs(model, x, "x")
    labels = targets(y, len(rows), "y")
    found = Inputs(rows, labels, rows[:0], labels[:0], rows[:0])
    if x_test is not None and np.size(x_test):
        rows = _checked_inputs(model, x_test, "x_test")
        found = found._replace(x_test=rows, y_test=targets(y_test, len(rows), "y_test"))
    if x_reserved is not None and np.size(x_reserved):
        found = found._replace(x_reserved=_checked_inputs(model, x_reserved, "x_reserved"))
    return found


def _checked_inputs(model: Network, x: Any, name: str) -> AnyRows:
    if StreamedRows.of(x) is not None:
        x = check_inputs(x, name)
    x = x if isinstance(x, LazyRows) and x.ndim == 2 else as_rows(x, name)
    require_columns(model, x, name)
    return x


def require_columns(model: Network, x: AnyRows, name: str) -> None:
    if x.shape[1] != (inputs := model.count_inputs()):
        raise PnnjaxError(
            f"{name} has {x.shape[1]} columns but W1 takes {inputs}; "
            "give the network's own inputs, with any constant coordinate"
        )
