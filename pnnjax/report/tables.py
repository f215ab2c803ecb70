"""The tables of one network's errors and bounds, as plain text for the terminal and the page."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pnnjax.bounds import Result, format_log
from pnnjax.evaluation.certificates import BUILT_IN_CERTIFICATES
from pnnjax.evaluation.guarantees import RAISED, was_raised
from pnnjax.evaluation.intervals import ErrorsInUnits
from pnnjax.evaluation.measurements import (
    ClassBound,
    ClassifierMeasurements,
    Measurements,
    PartErrors,
    Robustness,
)
from pnnjax.evaluation.per_class import PerClassResult
from pnnjax.report.wording import (
    TASK_TERMS,
    Table,
    TaskTerms,
    format_amount,
    format_cell,
    name_class_bound,
    percent_down,
    percent_up,
)

MAX_CLASSES_IN_TERMINAL, MAX_CLASSES_ON_PAGE = 5, 100


class ErrorBound(NamedTuple):
    """A class bound or a certificate, with the key that it is stored under and its printed name."""

    key: str
    name: str
    result: Result
    log10_rows_needed: float | None


def is_classifier(found: Measurements) -> bool:
    """Tell whether these are a classifier's measurements, and not a regression's."""
    return isinstance(found.task, ClassifierMeasurements)


def get_terms(found: Measurements) -> TaskTerms:
    """Return the words for the task that was measured."""
    return TASK_TERMS["classification" if is_classifier(found) else "regression"]


def get_class_bounds(found: Measurements) -> Mapping[str, ClassBound]:
    """Return the class bounds by name. A certification has none."""
    return found.gap.bounds if found.gap else {}


def get_per_class(found: Measurements) -> Sequence[PerClassResult]:
    """Return each class's recall and precision. A regression has none."""
    return found.task.per_class if isinstance(found.task, ClassifierMeasurements) else ()


def get_robustness(found: Measurements) -> Robustness | None:
    """Return the accuracies under attack, if the run has the setting `robust` and test rows."""
    return found.task.robustness if isinstance(found.task, ClassifierMeasurements) else None


def get_certificate(found: Measurements) -> float | None:
    """Return the value of the main certificate, from PAC-Bayes or picked rows, if there is one."""
    bound = found.certified.get("certificate")
    return None if bound is None else float(bound.result)


def list_error_bounds(found: Measurements) -> list[ErrorBound]:
    """List the class bounds on the error, and then every certificate but the randomised one."""
    bounds = [
        ErrorBound(key, name_class_bound(key, each.error.kind), each.error, each.log10_rows_needed)
        for key, each in get_class_bounds(found).items()
    ]
    for key, each in found.certified.items():
        if key != "randomised":
            name = each.result.name + ("" if key in BUILT_IN_CERTIFICATES else f" ({key})")
            bounds.append(ErrorBound(key, name, each.result, each.log10_rows_needed))
    return bounds


def tabulate_errors(found: Measurements) -> Table:
    """Tabulate the baseline, each bound that is not vacuous, and the measured errors."""
    terms, train = get_terms(found), found.errors["train"]
    counted, rows = f"{train.rows:,}", []
    if train.baseline is not None:
        remark = f"{terms.baseline}, on the training rows"
        rows.append(["Baseline", f"{train.baseline:.2%}", "measured", counted, remark])
    for key, name, result, _ in list_error_bounds(found):
        if result.log_value < 0:
            value, used = percent_up(float(result)), format_cell(result.rows or None, ",")
            rows.append([name, value, result.kind, used, _remark_on_bound(key, result, found)])
    randomised = found.certified.get("randomised")
    if randomised and randomised.result.log_value < 0:
        bound = float(randomised.result)
        remark = _compare_with_baseline(bound, train) or "not about the network itself"
        rows.append([randomised.result.name, percent_up(bound), "bound", counted, remark])

    for part, name in (("test", "Test"), ("validation", "Validation"), ("train", "Training")):
        if errors := found.errors.get(part):
            value, kind = f"{errors.error:.2%}", "measured"
            if part == "test" and is_classifier(found):
                value, kind = f"{value} ± {_standard_error(errors):.2%}", "estimate"
            r2 = "" if errors.r2 is None else f"R² {errors.r2:.3f}"
            remark = _compare_with_baseline(errors.error, errors) or r2
            rows.append([f"{name} {terms.measure}", value, kind, f"{errors.rows:,}", remark])
    title = f"Bounds on the true {terms.measure}, and measurements"
    header = ("", terms.measure, "kind", "rows", "")
    return Table("Measurements" if found.failed_checks else title, header, rows)


def _remark_on_bound(key: str, bound: Result, found: Measurements) -> str:
    """Compare a built-in bound with the baseline, or say what a user's own bound is about."""
    if key in BUILT_IN_CERTIFICATES:
        part = "test" if key.endswith("held_out") else "train"
        return _compare_with_baseline(float(bound), found.errors[part])
    if key in get_class_bounds(found):
        return _compare_with_baseline(float(bound), found.errors["train"])
    if was_raised(bound, found.errors["train"].error):
        return f"your own, {RAISED}"
    if bound.quantity is None:  # It comes from a metric, which does not say what it bounds.
        return "your own"
    return f"your own, on the {bound.quantity} of the {bound.predictor}"


def _compare_with_baseline(value: float, errors: PartErrors) -> str:
    is_matched = errors.baseline is not None and value >= errors.baseline
    return "no better than the baseline" if is_matched else ""


def _standard_error(errors: PartErrors) -> float:
    """Compute Agresti and Coull's standard error, which is not 0 when no row is wrong."""
    centre = (errors.error * errors.rows + 2) / (errors.rows + 4)
    return math.sqrt(centre * (1 - centre) / (errors.rows + 4))


def tabulate_gap(found: Measurements) -> Table:
    """Tabulate the stages of each class bound, beside the gap that was measured at the same γ."""
    rows = []
    for key, bound in get_class_bounds(found).items():
        gap, losses = bound.gap, bound.losses
        row = [name_class_bound(key, gap.kind), gap.kind, bound.complexity.text]
        if losses.log10_gamma is not None:
            row.append(format_log(losses.log10_gamma * math.log(10)))
        rows.append([*row, f"{losses.train:.4f}", gap.text, format_cell(losses.gap, ".4f")])
    header = ["", "kind", "complexity", "training loss", "bound on the gap", "measured gap"]
    if is_classifier(found):
        header.insert(3, "margin γ")
    return Table("The gap, and the bounds from the radii alone", header, rows)


def tabulate_classes(found: Measurements, max_classes: int) -> Table:
    """Tabulate each class's recall and precision; of too many classes, those of lowest recall."""
    classes, title = get_per_class(found), "Each class"
    if len(classes) > max_classes:
        title = f"The {max_classes} classes of lowest recall, of {len(classes):,}"
        classes = sorted(classes, key=_known_recall)[:max_classes]
    header, rows = [""], [[str(each.label)] for each in classes]
    if "test" in found.errors:
        title += ", on the test rows"
        header += ["recall", "at least", "precision", "at least"]
        for row, each in zip(rows, classes, strict=True):
            recall = _share_of(format_cell(each.recall, ".1%"), each.rows)
            precision = _share_of(format_cell(each.precision, ".1%"), each.predicted_rows)
            row += [recall, percent_down(each.recall_bound)]
            row += [precision, percent_down(each.precision_bound)]
    if any(each.recall_certificate is not None for each in classes):
        header.append("least recall, from the training rows")
        for row, each in zip(rows, classes, strict=True):
            row.append(_share_of(percent_down(each.recall_certificate), each.counted_rows))
    return Table(title, header, rows if len(header) > 1 else [])


def _known_recall(result: PerClassResult) -> float:
    """Rank a class by its test recall, or else by its certified recall, or else last."""
    known = (result.recall, result.recall_certificate, math.inf)
    return next(value for value in known if value is not None)


def _share_of(share: str, rows: int | None) -> str:
    return share and f"{share} of {rows:,}"


def tabulate_regression(found: Measurements) -> Table:
    """Tabulate a regression's test errors in the target's units. For a classifier it is empty."""
    if isinstance(found.task, ClassifierMeasurements) or found.task.test_errors is None:
        return tabulate_in_units(ErrorsInUnits())
    return tabulate_in_units(found.task.test_errors, found.errors["test"].r2)


def tabulate_in_units(errors: ErrorsInUnits, r2: float | None = None) -> Table:
    """Tabulate the RMSE, the MAE and any R², beside those of predicting the mean."""
    pairs = {"RMSE": (errors.rmse, errors.baseline_rmse), "MAE": (errors.mae, errors.baseline_mae)}
    rows = [
        [name, format_amount(own), format_amount(baseline)]
        for name, (own, baseline) in pairs.items()
        if own is not None
    ]
    if r2 is not None and errors.baseline_r2 is not None:
        rows.append(["R²", f"{r2:z.3f}", f"{errors.baseline_r2:z.3f}"])
    return Table("On the test rows", ("", "network", "guessing the mean"), rows)


def tabulate_metrics(found: Measurements) -> Table:
    """Tabulate the user's own metrics, with the column for the training rows first."""
    metrics = found.metrics.values
    keys = dict.fromkeys(key for numbers in metrics.values() for key in numbers)
    columns = sorted(keys, key=lambda key: key != "train")
    rows = [
        [name, *(format_cell(numbers.get(key), ".4g") for key in columns)]
        for name, numbers in metrics.items()
    ]
    return Table("Your metrics", ("", *columns), rows)
