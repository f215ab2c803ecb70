"""Convert typed results to the dictionaries that users see, and back.

A record is a line of metrics.jsonl, and is what callbacks and `run.history` are given. It is strict
JSON, and docs/formats.md explains each key. The code works on `Measurements` and `Position`.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from pnnjax.bounds.result import Result
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import Withheld
from pnnjax.evaluation.intervals import USUAL_COVERAGE, ErrorsInUnits, Intervals
from pnnjax.evaluation.measurements import (
    CertifiedBound,
    ClassBound,
    ClassifierMeasurements,
    GapMeasurements,
    LayerNorm,
    MarginQuantile,
    MeasuredLosses,
    Measurements,
    MetricResults,
    PartErrors,
    Position,
    RegressionMeasurements,
    Robustness,
)
from pnnjax.evaluation.outputs import Calibration
from pnnjax.evaluation.per_class import PerClassResult

Record = dict[str, Any]

_PARTS = ("train", "validation", "test")
# These certificates have keys of their own, besides their entries under "withheld".
_REASON_KEYS = {
    "certificate": "no_certificate",
    "randomised": "no_randomised",
    "held_out": "no_held_out",
}


def write_position(position: Position) -> Record:
    """Return the keys that say where a run stands."""
    record: Record = {"epoch": position.epoch, "step": position.step, "loss": position.loss}
    if position.best_epoch is not None:
        record |= {"best_epoch": position.best_epoch, "best_score": position.best_score}
    return record | _drop_empty(
        ended_by=position.ended_by,
        no_held_out=position.no_held_out,
        callback_read_test_figures=position.read_test_metrics,
    )


def read_position(record: Record) -> Position:
    """Read where a run stood from one of its records."""
    return Position(
        epoch=record["epoch"],
        step=record.get("step", 0),
        loss=record.get("loss"),
        final=record["precision"] == "float64",
        ended_by=record.get("ended_by"),
        best_epoch=record.get("best_epoch"),
        best_score=record.get("best_score", math.inf),
        read_test_metrics=record.get("callback_read_test_figures", False),
        no_held_out=record.get("no_held_out"),
    )


def write_measurements(found: Measurements) -> Record:
    """Return the keys for everything that an evaluation found."""
    record: Record = {"precision": "float64" if found.final else "float32"}
    record |= {"rows": 0, "test_rows": 0, "train_error": None, "test_error": None}
    for part, errors in found.errors.items():
        record[_part_key(part, "rows")] = errors.rows
        record[f"{part}_error"] = errors.error
        record[_part_key(part, "baseline_error")] = errors.baseline
    record["layers"] = [asdict(layer) for layer in found.layers]
    if found.test_loss is not None:
        record["test_loss"] = found.test_loss
    if found.gap is not None:
        record |= _write_gap(found.gap)
    if isinstance(found.task, ClassifierMeasurements):
        record |= _write_classifier(found, found.task)
    else:
        record |= _write_regression(found, found.task)
    if found.picked_rows is not None:
        record["picked_rows"] = found.picked_rows
    if found.compression_size is not None:
        record["compression_size"] = found.compression_size
    record |= _drop_empty(
        seal=found.weights_digest,
        metrics=found.metrics.values,
        metrics_from_test_rows=list(found.metrics.from_test_rows),
        measures=found.measures,
        failed_checks=list(found.failed_checks),
    )
    if found.metrics.withheld and not found.failed_checks:
        record["no_own_bounds"] = found.metrics.withheld.reason
    if rows_needed := _write_rows_needed(found):
        record["log10_rows_needed"] = rows_needed
    return record


def read_measurements(record: Record) -> Measurements:
    """Read what an evaluation found from its record."""
    errors = {
        part: PartErrors(
            rows=record[_part_key(part, "rows")],
            error=record[f"{part}_error"],
            baseline=record.get(_part_key(part, "baseline_error")),
            r2=record.get(f"{part}_r2"),
        )
        for part in _PARTS
        if record.get(f"{part}_error") is not None
    }
    return Measurements(
        final=record["precision"] == "float64",
        errors=errors,
        task=_read_regression(record) if "log_gain" in record else _read_classifier(record),
        certificates=_read_certificates(record),
        gap=_read_gap(record),
        layers=[LayerNorm(**layer) for layer in record["layers"]],
        test_loss=record.get("test_loss"),
        failed_checks=record.get("failed_checks", ()),
        picked_rows=record.get("picked_rows"),
        compression_size=record.get("compression_size"),
        weights_digest=record.get("seal"),
        metrics=MetricResults(
            values=record.get("metrics", {}),
            from_test_rows=record.get("metrics_from_test_rows", ()),
            withheld=_read_withheld(record.get("no_own_bounds")),
        ),
        measures=record.get("measures", {}),
    )


def write_interval(intervals: Intervals, coverage: float = USUAL_COVERAGE) -> Record:
    """Return the keys for the interval at one coverage, or the reason why there is none."""
    try:
        width = intervals.half_width(coverage)
    except PnnjaxError as refusal:
        return {"interval": None, "no_interval": str(refusal)}
    about = {"rows_from": intervals.rows_from, "rows": intervals.rows, "delta": intervals.delta}
    return {"interval": {"coverage": coverage, "half_width": width, **about}}


def _write_gap(gap: GapMeasurements) -> Record:
    """Return the keys for the measured gap and the class bounds."""
    record: Record = {"gap": gap.losses.gap, "level": gap.level, **_write_ramp_losses(gap.losses)}
    if gap.margin_quantiles:
        record["margin_quantiles"] = [asdict(quantile) for quantile in gap.margin_quantiles]
    record["bounds"] = {
        name: {
            "complexity": bound.complexity.to_dict(),
            "gap": bound.gap.to_dict(),
            "error": bound.error.to_dict(),
            "vacuous": bound.error.log_value >= 0,
            **_write_ramp_losses(bound.losses),
            "measured_gap": bound.losses.gap,
            "log10_complexity_over_margin": bound.log10_complexity_over_margin,
        }
        for name, bound in gap.bounds.items()
    }
    if gap.level is not None:
        record["log10_rows_needed"] = {}
    if gap.withheld:
        record["no_bounds"] = gap.withheld.reason
    return record


def _read_gap(record: Record) -> GapMeasurements:
    """Read the measured gap and the class bounds from a record."""
    rows_needed = record.get("log10_rows_needed", {})
    bounds = {
        name: ClassBound(
            complexity=Result.from_dict(stored["complexity"]),
            gap=Result.from_dict(stored["gap"]),
            error=Result.from_dict(stored["error"]),
            # A bound without losses of its own shares those of the record.
            losses=_read_losses(record | stored),
            log10_rows_needed=rows_needed.get(name),
            log10_complexity_over_margin=stored.get("log10_complexity_over_margin"),
        )
        for name, stored in record["bounds"].items()
    }
    return GapMeasurements(
        losses=_read_losses(record),
        level=record.get("level"),
        bounds=bounds,
        withheld=_read_withheld(record.get("no_bounds")),
        margin_quantiles=[MarginQuantile(**each) for each in record.get("margin_quantiles", ())],
    )


def _write_ramp_losses(losses: MeasuredLosses) -> Record:
    if losses.log10_gamma is None:  # A regression's losses are its errors, which have their keys.
        return {}
    return {
        "log10_gamma": losses.log10_gamma,
        "train_ramp_loss": losses.train,
        "test_ramp_loss": losses.test,
    }


def _read_losses(record: Record) -> MeasuredLosses:
    if "log10_gamma" not in record:
        return MeasuredLosses(record["train_error"], record["test_error"])
    train, test = record["train_ramp_loss"], record["test_ramp_loss"]
    return MeasuredLosses(train, test, record["log10_gamma"])


def _write_rows_needed(found: Measurements) -> dict[str, float | None]:
    """List the rows that each vacuous bound on the network's error would need."""
    class_bounds = found.gap.bounds if found.gap else {}
    needed = {
        name: bound.log10_rows_needed
        for name, bound in class_bounds.items()
        if bound.error.log_value >= 0
    }
    return needed | vacuous_certificates(found)


def vacuous_certificates(found: Measurements) -> dict[str, float | None]:
    """Map the name of each vacuous certificate for the network to its `log10_rows_needed`."""
    return {
        name: bound.log10_rows_needed
        for name, bound in found.certified.items()
        if bound.result.log_value >= 0 and bound.result.predictor == "network"
    }


def _write_classifier(found: Measurements, task: ClassifierMeasurements) -> Record:
    """Return a classifier's keys. The built-in certificates also get keys of their own."""
    bounds = {name: each.result for name, each in found.certified.items()}
    withheld = found.withheld
    record: Record = {"certificate": None}
    if "certificate" in bounds:
        record["certificate"] = float(bounds["certificate"])
    if randomised := bounds.pop("randomised", None):
        record |= {"randomised": randomised.to_dict(), "randomised_certificate": float(randomised)}
    elif "randomised" in withheld:
        record["randomised_certificate"] = None
    record["certificates"] = {name: bound.to_dict() for name, bound in bounds.items()}
    record |= _drop_empty(
        choices=found.choices,
        withheld=withheld,
        no_certificate=withheld.get("certificate"),
        # A reason is not repeated where a more general one has been given.
        no_randomised=None if "certificate" in withheld else withheld.get("randomised"),
        no_held_out=None if found.failed_checks else withheld.get("held_out"),
    )
    record["classes_predicted"] = task.classes_predicted
    if "held_out" in bounds:
        record["seen_test_rows"] = task.seen_test_rows
    if task.per_class:
        record |= {"per_class": write_per_class(task.per_class), "confusion": task.confusion}
    if task.calibration is not None:
        record |= {"calibration": task.calibration._asdict(), "test_auc": task.test_auc}
    if task.robustness is not None:
        record["robustness"] = asdict(task.robustness)
    return record


def write_per_class(results: Sequence[PerClassResult]) -> list[Record]:
    """Return an entry for each class. Two of the keys exist only under `pick_rows`."""
    entries = [dict(vars(result)) for result in results]
    for entry in entries:
        if entry["counted_rows"] is None:
            del entry["counted_rows"], entry["recall_certificate"]
    return entries


def _read_classifier(record: Record) -> ClassifierMeasurements:
    calibration = record.get("calibration")
    return ClassifierMeasurements(
        classes_predicted=record.get("classes_predicted"),
        seen_test_rows=record.get("seen_test_rows", 0),
        per_class=[PerClassResult(**entry) for entry in record.get("per_class", ())],
        confusion=record.get("confusion", ()),
        calibration=None if calibration is None else Calibration(**calibration),
        test_auc=record.get("test_auc"),
        robustness=Robustness(**record["robustness"]) if "robustness" in record else None,
    )


def _read_certificates(record: Record) -> dict[str, CertifiedBound | Withheld]:
    """Read each certificate's bound from a record, or the reason why it has none."""
    stored = record.get("certificates", {}) | _drop_empty(randomised=record.get("randomised"))
    choices, rows_needed = record.get("choices", {}), record.get("log10_rows_needed", {})
    found: dict[str, CertifiedBound | Withheld] = {
        name: CertifiedBound(Result.from_dict(each), choices.get(name, {}), rows_needed.get(name))
        for name, each in stored.items()
    }
    reasons = record.get("withheld", {}) | {
        name: record[key] for name, key in _REASON_KEYS.items() if record.get(key)
    }
    return found | {name: Withheld(why) for name, why in reasons.items() if name not in found}


def _write_regression(found: Measurements, task: RegressionMeasurements) -> Record:
    """Return a regression's keys: its errors, its intervals, and any bounds from metrics."""
    record: Record = {"log_gain": task.log_gain, "certificate": None, "test_r2": None}
    record |= {f"{part}_r2": errors.r2 for part, errors in found.errors.items()}
    if task.test_errors is not None:
        in_units = asdict(task.test_errors).items()
        record |= {f"test_{key}": value for key, value in in_units if value is not None}
        record["test_baseline_r2"] = task.test_errors.baseline_r2
    if task.intervals is not None:
        record |= write_interval(task.intervals) | {"intervals": asdict(task.intervals)}
    bounds = {name: each.result.to_dict() for name, each in found.certified.items()}
    return record | _drop_empty(certificates=bounds)


def _read_regression(record: Record) -> RegressionMeasurements:
    in_units = {entry.name: record.get(f"test_{entry.name}") for entry in fields(ErrorsInUnits)}
    has_errors = any(value is not None for value in in_units.values())
    return RegressionMeasurements(
        log_gain=record["log_gain"],
        test_errors=ErrorsInUnits(**in_units) if has_errors else None,
        intervals=Intervals(**record["intervals"]) if "intervals" in record else None,
    )


def _read_withheld(reason: str | None) -> Withheld | None:
    return Withheld(reason) if reason else None


def _part_key(part: str, key: str) -> str:
    """Name a part's key. That of the training rows has no prefix."""
    return key if part == "train" else f"{part}_{key}"


def _drop_empty(**entries: Any) -> Record:
    """Return the entries whose values are not None, False or empty."""
    return {key: value for key, value in entries.items() if value}
