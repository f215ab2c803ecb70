"""Bounds on the true error of one trained network, from its training rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from pnnjax.analysis.verified import ScoreFunction
from pnnjax.bounds import Result, Sample, tensor_ball_bound
from pnnjax.bounds.checks import ROUNDING, count, log_or_minus_inf, probability
from pnnjax.bounds.held_out import held_out_bound
from pnnjax.bounds.independence import repeat_warnings
from pnnjax.bounds.levels import Margins, best_level
from pnnjax.bounds.pac_bayes import Posterior, best_posterior, pac_bayes_bound
from pnnjax.bounds.sample import as_rows
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array

ASSUMPTIONS = (
    "The rows are independent draws from the distribution that the network will meet.",
    "No preprocessing was fitted on the counted rows, and neither it nor the degree was chosen "
    "by them, except among the candidates that δ is divided by. If you compared N choices on "
    "this data, train with --candidates N.",
    "The list of classes, and the number and types of the columns, were known in advance.",
    "For the held-out bound, the test rows played no part in choosing the network.",
)
_CHUNK = 4096


@dataclass(frozen=True)
class Certification:
    """What `certify` found. Each bound holds with probability 1 - δ on its own.

    Attributes:
        certificate: The PAC-Bayes bound on the true error.
        tensor_margin: The margin bound from the measured tensor norm.
        held_out: The Clopper–Pearson bound, if there were test rows.
        train_error: The share of counted rows that are misclassified or tied.
        test_error: The same for the test rows, if any.
        delta: The failure probability.
        candidates: The N of δ/N, which the bounds from training rows have paid.
        mu: The length of the posterior's mean.
        theta: The margin threshold.
        log_tensor_norm: A ceiling on log ‖T‖_F, after centring the outputs.
        assumptions: What the bounds need that cannot be checked from the arrays.
        baseline_error: The error on the counted rows of always answering their commonest class.
            A bound above it says nothing for the network.
        warnings: Signs that an assumption fails.
        classes_predicted: How many different classes the network gives the counted rows.
        test_rows: How many test rows there were.
        bounds: Every bound by name, the three above included.
    """

    certificate: Result
    tensor_margin: Result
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

    def __post_init__(self) -> None:
        named = {name: getattr(self, name) for name in ("tensor_margin", "certificate", "held_out")}
        merged = {name: bound for name, bound in {**self.bounds, **named}.items() if bound}
        object.__setattr__(self, "bounds", merged)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, with the bounds as plain numbers and in full under "bounds"."""
        record = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return record | {
            **{key: float(result) for key, result in self.bounds.items()},
            "bounds": {key: result.to_dict() for key, result in self.bounds.items()},
            "assumptions": list(self.assumptions),
            "warnings": list(self.warnings),
        }


def certify(
    model: PolynomialNetwork,
    x: Array,
    y: Array,
    x_test: Array = None,
    y_test: Array = None,
    *,
    delta: float = 0.05,
    candidates: int = 1,
) -> Certification:
    """Certify a classifier in float64, with every rounding error counted against it.

    Args:
        model: The network, however it was trained. Its activation must be t^k.
        x: The network's inputs, (rows, features). Rows that any preprocessing was fitted on
            must be left out.
        y: Classes 0 … C-1. With one output, a positive value means class 1.
        x_test: Held-out inputs, if any.
        y_test: Their classes.
        delta: The probability with which each bound may fail.
        candidates: How many classes, listed in advance, this one was chosen from.

    >>> from pnnjax.models import Cascade
    >>> x = np.tile([[1.0, 0.2], [-1.0, 0.1]], (500, 1))
    >>> found = certify(Cascade([[[1.0, 0.0]]]), x, np.tile([1, 0], 500))
    >>> found.train_error, round(float(found.certificate), 2)
    (0.0, 0.02)
    """
    found = certify_quietly(model, x, y, x_test, y_test, delta=delta, candidates=candidates)
    warn(found.warnings, ReportedWarning)
    return found


def certify_quietly(
    model: PolynomialNetwork,
    x: Array,
    y: Array,
    x_test: Array,
    y_test: Array,
    *,
    delta: float,
    candidates: int,
) -> Certification:
    """`certify`, for callers that pass its warnings on themselves."""
    delta, candidates = probability("delta", delta), count("candidates", candidates)
    x, y = checked_rows(model, x, y, "")
    score = ScoreFunction(model)
    directions = float64_outputs(model, x)[0]
    train_error = float(np.mean(mistakes(directions, y)))
    bounds, posterior = score_bounds(verified_gaps(score, x, y), delta, candidates)
    require_above(train_error, *bounds.values())
    test_error = None
    if x_test is not None and np.size(x_test):
        x_test, y_test = checked_rows(model, x_test, y_test, "_test")
        test_error = float(np.mean(mistakes(float64_outputs(model, x_test)[0], y_test)))
        bounds["held_out"] = guarded_held_out(test_error, len(y_test), train_error, delta)
    return Certification(
        bounds["certificate"],
        bounds["tensor_margin"],
        bounds.get("held_out"),
        train_error,
        test_error,
        delta,
        candidates,
        *posterior,
        score.log_norm,
        baseline_error=baseline_error(y),
        warnings=repeat_warnings(x, None if test_error is None else x_test),
        classes_predicted=len(np.unique(predicted_classes(directions))),
        test_rows=0 if test_error is None else len(y_test),
        bounds=bounds,
    )


def verified_gaps(score: ScoreFunction, x: Array, y: Array) -> Array:
    """Each row's `rival_gaps`, lowered by all that rounding could have added."""
    scores, errors = score(x)
    own, rivals = _own_and_rivals(errors, y)
    return rival_gaps(scores, y) - (errors[:, 0] if errors.shape[1] == 1 else own + rivals)


def baseline_error(y: Array) -> float:
    """The error of always answering the commonest of these classes."""
    return int(len(y) - np.bincount(y).max()) / len(y)


def require_above(train_error: float, *bounds: Result) -> None:
    """The last guard. No theorem here gives less than the training error from training rows."""
    for bound in bounds:
        if bound.log_value < log_or_minus_inf(train_error) - ROUNDING:
            raise PnnjaxError(
                f"the {bound.name} came out as {bound.text}, below the training error of "
                f"{train_error:.4g}, so one of its conditions fails; check the model's code"
            )


def guarded_held_out(test_error: float, rows: int, train_error: float, delta: float) -> Result:
    """Lucky or easy test rows can undercut the training error. A larger bound still holds."""
    held_out = held_out_bound(round(test_error * rows), rows, delta)
    if float(held_out) >= train_error:
        return held_out
    source = f"{held_out.source}, raised to the training error"
    return replace(held_out, log_value=math.log(train_error) + ROUNDING, source=source)


def score_bounds(
    gaps: Array, delta: float, candidates: int, *, quick: bool = False
) -> tuple[dict[str, Result], Posterior]:
    """The bounds from training rows by name, and the posterior, from the scores' gaps."""
    share = delta / candidates
    posterior = best_posterior(gaps, share, quick=quick)
    bounds = {
        "tensor_margin": _tensor_margin_bound(gaps, share),
        "certificate": pac_bayes_bound(gaps, posterior, share, cells=40 if quick else 512),
    }
    return {name: replace(bound, delta=delta) for name, bound in bounds.items()}, posterior


def rival_gaps(outputs: Array, y: Array) -> Array:
    """f_y - f_c for each rival c, shaped (rows, C - 1); for one output ±f, shaped (rows,)."""
    if outputs.shape[1] == 1:
        return (2.0 * y - 1) * outputs[:, 0]
    own, rivals = _own_and_rivals(outputs, y)
    return own - rivals


def margins(gaps: Array) -> Array:
    """Each row's least gap."""
    return gaps if gaps.ndim == 1 else gaps.min(axis=1)


def float64_outputs(model: PolynomialNetwork, x: Array) -> tuple[Array, Array]:
    """`log_output` in float64 on the host, a block of rows at a time."""
    exact = model.in_float64()
    parts = [exact.log_output(x[start : start + _CHUNK]) for start in range(0, len(x), _CHUNK)]
    return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])


def _own_and_rivals(values: Array, y: Array) -> tuple[Array, Array]:
    shifted = (y[:, None] + np.arange(values.shape[1])) % values.shape[1]
    values = np.take_along_axis(values, shifted, axis=1)
    return values[:, :1], values[:, 1:]


def mistakes(directions: Array, y: Array) -> Array:
    """Whether each row is misclassified or tied."""
    return ~(margins(rival_gaps(directions, y)) > 0)


def predicted_classes(directions: Array) -> Array:
    """The index of each row's class."""
    return directions.argmax(axis=1) if directions.shape[1] > 1 else (directions[:, 0] > 0) * 1


def tensor_margin_problem(gaps: Array) -> tuple[Margins, Result, int]:
    """The scores' margins, the complexity of one score, and the number of outputs."""
    margin, outputs = margins(gaps), 1 if gaps.ndim == 1 else gaps.shape[1] + 1
    # Scores are linear functions of norm 1 on unit vectors; dimension and degree do not enter.
    complexity = tensor_ball_bound(Sample.worst_case(len(gaps), 1, 2.0), 1, 0.0)
    return (np.sign(margin), np.log(np.where(margin > 0, margin, 1))), complexity, outputs


def _tensor_margin_bound(gaps: Array, delta: float) -> Result:
    best = best_level(*tensor_margin_problem(gaps), delta).error.log_value
    source = "margins over the measured tensor norm (docs/certificates.md)"
    return Result("Tensor margin bound", best + 1e-10, "bound", source, delta=delta, rows=len(gaps))


def checked_rows(model: PolynomialNetwork, x: Array, y: Array, part: str) -> tuple[Array, Array]:
    try:
        x, y = as_rows(x), np.asarray(y)
    except PnnjaxError as error:
        raise PnnjaxError(str(error).replace("x ", f"x{part} ", 1)) from None
    inputs, classes = model.matrices[0].shape[1], max(model.matrices[-1].shape[0], 2)
    if x.shape[1] != inputs:
        raise PnnjaxError(
            f"x{part} has {x.shape[1]} columns but W1 takes {inputs}; "
            "give the network's own inputs, with any constant coordinate"
        )
    if y.shape != (len(x),):
        raise PnnjaxError(f"y{part} has shape {y.shape}; give one class for each of {len(x)} rows")
    wrong = y[~np.isin(y, np.arange(classes))] if y.dtype.kind in "biuf" else y
    if len(wrong):
        raise PnnjaxError(
            f"y{part} holds the label {wrong[0]}, which is out of range; "
            f"number the classes 0 to {classes - 1}"
        )
    return x, y.astype(np.int64)
