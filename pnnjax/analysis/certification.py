"""Bounds on the true error of one trained network, from its training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from pnnjax.analysis.decisions import baseline_error, float64_outputs, mistakes, predicted_classes
from pnnjax.analysis.geometry import Geometry
from pnnjax.analysis.score_bounds import held_out_bounds, score_bounds, verified_gaps
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.bounds import Result
from pnnjax.bounds.checks import count, probability
from pnnjax.bounds.from_scores import checked_classes
from pnnjax.bounds.sample import as_rows
from pnnjax.data.arrays import checked_inputs
from pnnjax.data.provenance import NO_BOUNDS, Provenance
from pnnjax.data.streamed import StreamedRows
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.models.network import Network
from pnnjax.models.signals import Array
from pnnjax.utils.blocks import LazyRows

ASSUMPTIONS = (
    "The rows are independent draws from the distribution that the network will meet.",
    "No preprocessing was fitted on the counted rows, and neither it nor the degree was chosen "
    "by them, except among the candidates that δ is divided by. If you compared N choices on "
    "this data, train with --candidates N.",
    "The list of classes, and the columns with their types and categories, were known in advance.",
    "For the held-out bound, the test rows played no part in choosing the network.",
)


@dataclass(frozen=True)
class Certification:
    """What `certify` found. Each bound holds with probability 1 - δ on its own.

    If the rows fail a check of what the bounds assume, every bound is None and `bounds` is empty.

    Attributes:
        certificate: The PAC-Bayes bound on the true error.
        tensor_margin: The margin bound from the measured tensor norm.
        held_out: The Clopper–Pearson bound, if there were test rows.
        train_error: The share of counted rows that are misclassified or tied.
        test_error: The same for the test rows, if any.
        delta: The failure probability.
        candidates: The N of δ/N, which the bounds from training rows have paid.
        mu: The length of the posterior's mean in the isotropic certificate.
        theta: The margin threshold in the isotropic certificate.
        log_tensor_norm: A ceiling on log ‖T‖_F, after centring the outputs.
        assumptions: What the bounds need that cannot be checked from the arrays.
        baseline_error: The error on the counted rows of always answering their commonest class.
            A bound above it says nothing for the network.
        warnings: Signs that an assumption fails.
        classes_predicted: How many different classes the network gives the counted rows.
        test_rows: How many test rows there were.
        bounds: Every bound on this network's error by name, the three above included.
        randomised_certificate: The bound for another predictor, which adds noise to the scores.
        isotropic_certificate: The simpler and looser PAC-Bayes bound, from `mu` and `theta`.
        choices: The numbers that "certificate" and "randomised" were computed with.
        log10_rows_needed: For a vacuous bound, about how many rows would bring it below 1.
        rows: How many counted rows there were.
        test_baseline_error: The error on the test rows of always answering their commonest class.
        failed_checks: Why there is no bound, if there is none.
        no_held_out: Why the test rows give no bound, if they do not.
        seen_test_rows: How many test rows the held-out bound counts as mistakes, because they
            equal a training or validation row.
    """

    certificate: Result | None
    tensor_margin: Result | None
    held_out: Result | None
    train_error: float
    test_error: float | None
    delta: float
    candidates: int
    mu: float
    theta: float
    log_tensor_norm: float
    assumptions: tuple[str, ...] = ASSUMPTIONS
    baseline_error: float = 1.0
    warnings: tuple[str, ...] = ()
    classes_predicted: int | None = None
    test_rows: int = 0
    bounds: Mapping[str, Result] = field(default_factory=dict, hash=False)
    randomised_certificate: Result | None = None
    isotropic_certificate: Result | None = None
    choices: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)
    log10_rows_needed: Mapping[str, float | None] = field(default_factory=dict, hash=False)
    rows: int = 0
    test_baseline_error: float | None = None
    failed_checks: tuple[str, ...] = ()
    no_held_out: str | None = None
    seen_test_rows: int = 0

    def __post_init__(self) -> None:
        named = {name: getattr(self, name) for name in ("tensor_margin", "certificate", "held_out")}
        merged = {name: bound for name, bound in {**self.bounds, **named}.items() if bound}
        object.__setattr__(self, "bounds", merged)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, with the bounds as plain numbers and in full under "bounds"."""
        record = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        results = {key: value for key, value in record.items() if isinstance(value, Result)}
        randomised = self.randomised_certificate
        return record | {
            **{key: float(result) for key, result in {**self.bounds, **results}.items()},
            "randomised": randomised and randomised.to_dict(),
            "bounds": {key: result.to_dict() for key, result in self.bounds.items()},
            "assumptions": list(self.assumptions),
            "warnings": list(self.warnings),
            "failed_checks": list(self.failed_checks),
            "no_certificate": NO_BOUNDS if self.failed_checks else None,
        }


NO_RANDOMISED = (
    "the columns in use were chosen by the training rows, which its noise does not allow for"
)


class Inputs(NamedTuple):
    """A network's inputs and their targets. There may be no test rows, and no reserved ones."""

    x: Array
    y: Array
    x_test: Array
    y_test: Array
    x_reserved: Array

    def provenance(self, *, classifies: bool, assume_independent: bool) -> Provenance:
        found = Provenance.of_inputs(
            self.x, self.y, self.x_test, self.x_reserved, classifies=classifies
        )
        return replace(found, assume_independent=assume_independent)


def certify(
    model: Network,
    x: Array,
    y: Array,
    x_test: Array = None,
    y_test: Array = None,
    *,
    x_reserved: Array = None,
    delta: float = 0.05,
    candidates: int = 1,
    assume_independent: bool = False,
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

    Returns:
        The bounds and the measured errors.

    >>> from pnnjax.models import Cascade
    >>> x = np.tile([[1.0, 0.2], [-1.0, 0.1]], (500, 1))
    >>> model, y = Cascade([[[1.0, 0.0]]]), np.tile([1, 0], 500)
    >>> found = certify(model, x, y, assume_independent=True)
    >>> found.train_error, round(float(found.certificate), 2)
    (0.0, 0.03)
    """
    inputs = checked_parts(model, x, y, x_test, y_test, x_reserved)
    provenance = inputs.provenance(classifies=True, assume_independent=assume_independent)
    found = certify_inputs(model, inputs, provenance, delta=delta, candidates=candidates)
    warn(found.warnings, ReportedWarning)
    return found


def certify_inputs(
    model: Network,
    inputs: Inputs,
    provenance: Provenance,
    *,
    delta: float,
    candidates: int,
    unused_columns: int = 0,
) -> Certification:
    """Compute the bounds that `provenance` allows, and leave the warnings to the caller."""
    delta, candidates = probability("delta", delta), count("candidates", candidates)
    x, y, x_test, y_test, x_reserved = inputs
    score = ScoreFunction(model)
    directions = float64_outputs(model, x)[0]
    train_error = float(np.mean(mistakes(directions, y)))
    found = score_bounds(
        score,
        *verified_gaps(score, x, y),
        Geometry(x, x_reserved, score.degree, unused_columns),
        train_error=train_error,
        delta=delta,
        candidates=candidates,
    )
    is_mistake = mistakes(float64_outputs(model, x_test)[0], y_test) if len(y_test) else y_test
    bounds = found.bounds | held_out_bounds(provenance, is_mistake, train_error, delta)
    warnings = provenance.warnings(len(y_test))
    if not provenance.allows_bounds:
        bounds, found = {}, replace(found, randomised=None, isotropic=None, log10_rows_needed={})
    elif unused_columns:  # docs/proofs.md says why.
        found = replace(found, randomised=None)
        warnings.append(f"No randomised certificate: {NO_RANDOMISED}.")
    return Certification(
        bounds.get("certificate"),
        bounds.get("tensor_margin"),
        bounds.get("held_out"),
        train_error,
        float(np.mean(is_mistake)) if len(y_test) else None,
        delta,
        candidates,
        *found.posterior,
        score.log_norm,
        assumptions=(*ASSUMPTIONS, *provenance.assumptions()),
        baseline_error=baseline_error(y),
        warnings=tuple(warnings),
        classes_predicted=len(np.unique(predicted_classes(directions))),
        test_rows=len(y_test),
        bounds=bounds,
        randomised_certificate=found.randomised,
        isotropic_certificate=found.isotropic,
        choices=found.choices,
        log10_rows_needed=found.log10_rows_needed,
        rows=len(y),
        test_baseline_error=baseline_error(y_test) if len(y_test) else None,
        failed_checks=() if provenance.allows_bounds else provenance.failed_checks,
        no_held_out=provenance.no_held_out,
        seen_test_rows=len(provenance.forfeited_test_rows),
    )


def checked_parts(
    model: Network, x: Array, y: Array, x_test: Array, y_test: Array, x_reserved: Array
) -> Inputs:
    """Check a classifier's rows, and put empty arrays in place of the parts that are absent."""
    model.require_gram_budget("a certificate")
    x, y = checked_rows(model, x, y, "")
    has_test_rows = x_test is not None and np.size(x_test)
    test = checked_rows(model, x_test, y_test, "_test") if has_test_rows else (x[:0], y[:0])
    return Inputs(x, y, *test, checked_reserved(model, x, x_reserved))


def checked_rows(model: Network, x: Array, y: Array, part: str) -> tuple[Array, Array]:
    """The network's inputs and their classes. `part` ends their names in messages."""
    x = _checked_inputs(model, x, f"x{part}")
    return x, checked_classes(y, len(x), len(model.matrices[-1]), f"y{part}")


def checked_reserved(model: Network, x: Array, x_reserved: Array) -> Array:
    """The reserved inputs, of which there may be none."""
    if x_reserved is None or not np.size(x_reserved):
        return x[:0]
    return _checked_inputs(model, x_reserved, "x_reserved")


def _checked_inputs(model: Network, x: Array, name: str) -> Array:
    if StreamedRows.of(x) is not None:
        x = checked_inputs(x, name)
    x = x if isinstance(x, LazyRows) and x.ndim == 2 else as_rows(x, name)
    inputs = model.count_inputs()
    if x.shape[1] != inputs:
        raise PnnjaxError(
            f"{name} has {x.shape[1]} columns but W1 takes {inputs}; "
            "give the network's own inputs, with any constant coordinate"
        )
    return x
