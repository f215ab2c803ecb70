"""The tables of a result, as plain text for the terminal and the page alike."""

import math
from collections.abc import Iterator
from typing import Any

from pnnjax.analysis.certification import Certification
from pnnjax.bounds import Result, format_log
from pnnjax.evaluation.certificates import CERTIFICATES
from pnnjax.evaluation.guarantees import RAISED
from pnnjax.evaluation.problem import TASKS, Classification
from pnnjax.evaluation.records import Record
from pnnjax.report.record_keys import figure
from pnnjax.report.table import Table

BOUND_NAMES = {
    "printed": "Theorem 4.3",
    "repaired": "Repaired bound",
    "peeling": "Peeling bound",
    "tensor": "Tensor bound",
    "fourth_moment": "Fourth-moment bound",
}


def bound_name(key: str, kind: str) -> str:
    """Name a class bound. The paper's is "as printed" only where it is not known to hold."""
    return BOUND_NAMES.get(key, key) + (" as printed" if kind == "as printed" else "")


def percent_up(value: float) -> str:
    """A bound as a percentage, rounded up so that what is printed still holds."""
    return f"{math.ceil(value * 10_000) / 100:.2f}%"


def confidence(delta: float) -> str:
    return f"{100 - 100 * delta:.12g}%"


def certificate_text(value: float) -> str:
    """A certificate in a word."""
    return percent_up(value) if value < 1 else "vacuous"


def as_summary(found: Certification) -> Record:
    """A certification under the keys of a run's summary, so that both are shown alike."""
    return found.to_dict() | {
        "task": Classification.name,
        "bounds": {},
        "certificates": {key: bound.to_dict() for key, bound in found.bounds.items()},
    }


def error_bounds(summary: Record) -> Iterator[tuple[str, str, Result]]:
    """The key, the name and the result of every bound on the error."""
    for key, bound in summary["bounds"].items():
        yield key, bound_name(key, bound["error"]["kind"]), Result.from_dict(bound["error"])
    for key, stored in summary.get("certificates", {}).items():
        name = stored["name"] if key in CERTIFICATES else f"{stored['name']} ({key})"
        yield key, name, Result.from_dict(stored)


def _remark(key: str, bound: Result, summary: Record) -> str:
    """Say what a bound speaks of if that is not the network's error, or else how it compares."""
    about = CERTIFICATES.get(key)
    if about is None and bound.source.endswith(RAISED):
        return f"your own, {RAISED}"
    if about or key in summary["bounds"]:
        return against_baseline(float(bound), summary, about.rows if about else "train")
    if bound.quantity is None:
        return "your own"  # It is a metric's.
    return f"your own, on the {bound.quantity} of the {bound.predictor}"


def baseline_on(part: str, summary: Record) -> float | None:
    """The error of a constant answer on the rows of "train", "validation" or "test", if known."""
    return figure(summary, "baseline_error" if part == "train" else f"{part}_baseline_error")


def against_baseline(value: float, summary: Record, part: str = "train") -> str:
    """A remark for a figure that a constant answer matches on the same rows."""
    baseline = baseline_on(part, summary)
    return "no better than the baseline" if baseline is not None and value >= baseline else ""


def ladder(summary: Record) -> Table:
    """The baseline, each bound that is not vacuous, and the measured errors, all in percent."""
    task, counted = TASKS[summary["task"]], f"{summary['rows']:,}"
    rows = []
    if "baseline_error" in summary:
        rows.append(
            [
                "Baseline",
                f"{summary['baseline_error']:.2%}",
                "measured",
                counted,
                task.baseline_rule.removeprefix("guessing the "),
            ]
        )
    for key, name, result in error_bounds(summary):
        if result.log_value < 0:
            value, used = float(result), f"{result.rows:,}" if result.rows else ""
            rows.append([name, percent_up(value), result.kind, used, _remark(key, result, summary)])
    if (stored := summary.get("randomised")) and stored["value"] < 1:
        remark = against_baseline(stored["value"], summary) or "another predictor"
        rows.append([stored["name"], percent_up(stored["value"]), "bound", counted, remark])
    for part, name in (("test", "Test"), ("validation", "Validation"), ("train", "Training")):
        if summary.get(f"{part}_error") is not None:
            rows.append(_measured(summary, part, f"{name} {task.measure}"))
    title = f"Bounds on the true {task.measure}, and measurements"
    title = "Measurements" if summary.get("failed_checks") else title
    return Table(title, ("", task.measure, "kind", "rows", ""), rows)


def _measured(summary: Record, part: str, name: str) -> list[str]:
    error = figure(summary, f"{part}_error")
    rows = figure(summary, "rows" if part == "train" else f"{part}_rows")
    value, kind, remark = f"{error:.2%}", "measured", against_baseline(error, summary, part)
    if f"{part}_r2" in summary:
        r2 = figure(summary, f"{part}_r2")
        remark = remark or ("" if r2 is None else f"R² {r2:.3f}")
    elif part == "test":
        # Agresti and Coull's standard error, which is not 0 when no row is wrong.
        middle = (error * rows + 2) / (rows + 4)
        value, kind = f"{value} ± {math.sqrt(middle * (1 - middle) / (rows + 4)):.2%}", "estimate"
    return [name, value, kind, f"{rows:,}", remark]


def gap_table(summary: Record) -> Table:
    """Each class bound taken apart, beside the gap that was measured at the same γ."""
    has_margins, rows = "log10_gamma" in summary, []
    for key, bound in summary["bounds"].items():
        # Runs of format 1 have one γ for all bounds.
        own: dict[str, Any] = {"measured_gap": summary["gap"], **summary, **bound}
        gap, complexity = (Result.from_dict(bound[part]) for part in ("gap", "complexity"))
        rows.append(
            [
                bound_name(key, gap.kind),
                gap.kind,
                complexity.text,
                *([format_log(own["log10_gamma"] * math.log(10))] if has_margins else []),
                f"{own['train_ramp_loss' if has_margins else 'train_error']:.4f}",
                gap.text,
                "" if own["measured_gap"] is None else f"{own['measured_gap']:.4f}",
            ]
        )
    header = ["", "kind", "complexity", "training loss", "bound on the gap", "measured gap"]
    if has_margins:
        header.insert(3, "margin γ")
    return Table("The gap, and the bounds from the radii alone", header, rows)


def metrics_table(summary: Record) -> Table:
    """The user's own metrics."""
    metrics = summary.get("metrics", {})
    keys = sorted(
        {key for numbers in metrics.values() for key in numbers}, key=lambda k: k != "train"
    )
    rows = [
        [name, *("" if numbers.get(key) is None else f"{numbers[key]:.4g}" for key in keys)]
        for name, numbers in metrics.items()
    ]
    return Table("Your metrics", ("", *keys), rows)
