"""What is measured at one evaluation, as strict JSON. docs/formats.md explains each key."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, NotRequired, TypedDict, cast

from pnnjax.analysis.certificates.findings import Findings
from pnnjax.analysis.intervals import Intervals, interval_record
from pnnjax.analysis.per_class import ClassFigures
from pnnjax.data.provenance import NO_BOUNDS, Provenance

StoredResult = dict[str, Any]
"""What `Result.to_dict` gives."""


_SHORTCUTS = ("certificate", "randomised")
_BUILT_IN_ROWS = {"certificate": "train", "tensor_margin": "train", "held_out": "test"}
_FROM_TEST_ROWS = ("recall_bound", "precision_bound")


class ClassBound(TypedDict):
    complexity: StoredResult
    gap: StoredResult
    error: StoredResult
    vacuous: bool
    measured_gap: NotRequired[float | None]
    log10_gamma: NotRequired[float]
    train_ramp_loss: NotRequired[float]
    test_ramp_loss: NotRequired[float | None]


class Layer(TypedDict):
    norm: float
    radius: float
    feasible: bool


class Quantile(TypedDict):
    q: float
    sign: int
    log10: float | None


class Record(TypedDict, total=False):
    """A line of metrics.jsonl. A run's summary is its last record with the last group of keys."""

    # Where the run stands.
    format_version: int
    epoch: int
    step: int
    loss: float | None
    precision: Literal["float32", "float64"]
    ended_by: str
    best_epoch: int
    best_score: float
    callback_read_test_figures: bool
    lost: str

    # Measurements.
    rows: int
    test_rows: int
    validation_rows: int
    train_error: float
    test_error: float | None
    validation_error: float
    baseline_error: float
    test_baseline_error: float | None
    validation_baseline_error: float
    train_r2: float | None
    test_r2: float | None
    validation_r2: float | None
    test_baseline_r2: float | None
    test_rmse: float
    test_mae: float
    test_baseline_rmse: float
    test_baseline_mae: float
    test_auc: float | None
    per_class: list[ClassFigures]
    confusion: list[list[int]]
    log_gain: float
    classes_predicted: int | None
    layers: list[Layer]
    metrics: dict[str, dict[str, float | None]]
    metrics_from_test_rows: list[str]
    measures: dict[str, float | str | None]
    calibration: dict[str, float]

    # The gap and the class bounds.
    gap: float | None
    level: int | None
    log10_gamma: float
    train_ramp_loss: float
    test_ramp_loss: float | None
    margin_quantiles: list[Quantile]
    bounds: dict[str, ClassBound]
    log10_rows_needed: dict[str, float | None]

    # Certificates, and why any bound is absent.
    certificates: dict[str, StoredResult]
    certificate: float | None
    randomised: StoredResult | None
    randomised_certificate: float | None
    choices: dict[str, dict[str, Any]]
    picked_rows: int
    compression_size: int
    seal: str
    interval: dict[str, Any] | None
    intervals: dict[str, Any]
    no_interval: str
    seen_test_rows: int
    failed_checks: list[str]
    withheld: dict[str, str]
    no_bounds: str
    no_certificate: str | None
    no_randomised: str
    no_held_out: str | None
    no_own_bounds: str

    # Only in a summary.
    libraries: dict[str, str]
    hardware: dict[str, Any]
    task: str
    model: str
    degree: int | None
    bias: bool
    objective: str
    objective_choices: dict[str, Any]
    parameters: int
    epochs: int
    delta: float
    candidates: int
    sweep_runs: int
    picking: dict[str, Any]
    benchmark: str | None
    reserved_rows: int | None
    assumptions: list[str]
    notes: list[str]
    warnings: list[str]


DIVERGED = "stopped being finite"
"""How the failure of a run that diverged is worded, here and in stored sweeps."""


def is_final(record: Record) -> bool:
    """Tell whether this is the last record of a finished run."""
    return record["precision"] == "float64"


def flag_of(record: Record) -> str | None:
    """Say so if the network gives one class, or a constant answer does as well as it does."""
    if record.get("classes_predicted") == 1:
        return "constant"
    for own, constant in (("train_error", "baseline_error"), ("test_error", "test_baseline_error")):
        error, baseline = figure(record, own), figure(record, constant)
        if error is not None and baseline is not None and error >= baseline:
            return "no better than the baseline"
    return None


def unit_of(record: Record) -> str:
    """Name what a record's `epoch` counts."""
    return "round" if "picked_rows" in record else "epoch"


def merged(record: Record, more: Record) -> Record:
    """Add keys to a record, joining the two tables that several measurements write to."""
    joined = record | more
    if "certificates" in record:
        joined["certificates"] = record["certificates"] | more.get("certificates", {})
    if "log10_rows_needed" in record:
        needed = record["log10_rows_needed"] | more.get("log10_rows_needed", {})
        joined["log10_rows_needed"] = needed
    return joined


def figure(record: Mapping[str, Any], key: str) -> Any:
    """Look up a key that is put together at run time, such as f"{part}_error"; None if absent."""
    return record.get(key)


def certificate_record(found: Findings) -> Record:
    """Store what the certificates gave. The built-in ones have keys of their own as well."""
    stored = {name: bound.to_dict() for name, bound in found.bounds.items()}
    values = {name: float(bound) for name, bound in found.bounds.items() if name in _SHORTCUTS}
    record: Record = {"certificate": values.get("certificate")}
    if "randomised" in stored:
        record["randomised"] = stored.pop("randomised")
    if "randomised" in values or "randomised" in found.withheld:
        record["randomised_certificate"] = values.get("randomised")
    record |= {"certificates": stored, "log10_rows_needed": found.log10_rows_needed}
    if found.choices:
        record["choices"] = found.choices
    if found.withheld:
        record["withheld"] = found.withheld
    if reason := found.withheld.get("certificate"):
        record["no_certificate"] = reason
    elif reason := found.withheld.get("randomised"):
        record["no_randomised"] = reason
    if (reason := found.withheld.get("held_out", NO_BOUNDS)) != NO_BOUNDS:
        record["no_held_out"] = reason
    return record


def screened(record: Record, provenance: Provenance) -> Record:
    """Take each bound that the provenance rules out from the record, and say why it is gone.

    This also serves records that were stored before the reason was known.
    """
    train, test = provenance.why_no_bound("train"), provenance.why_no_bound("test")
    picked = provenance.why_no_bound("picked")
    if not (train or test):
        return record
    record = _without_certificates(
        record, train, picked if "picked_rows" in record else train, test
    )
    if train:
        record |= {"bounds": {}, "log10_rows_needed": {}, "no_bounds": train}
    if "per_class" in record:
        gone = [*(_FROM_TEST_ROWS if test else ()), *(["recall_certificate"] if picked else [])]
        record["per_class"] = [
            cast(ClassFigures, {key: None if key in gone else v for key, v in entry.items()})
            for entry in record["per_class"]
        ]
    if "intervals" in record:
        intervals = Intervals(**record["intervals"])
        if reason := (test if intervals.rows_from == "test" else picked):
            intervals = replace(intervals, withheld=reason, half_widths={})
            record |= cast(Record, interval_record(intervals)) | {"intervals": intervals.to_dict()}
    if not provenance.allows_bounds:
        record["failed_checks"] = list(provenance.failed_checks)
    return record


def _without_certificates(
    record: Record, train: str | None, headline: str | None, test: str | None
) -> Record:
    """Drop the certificates that have a reason: that of their rows, or for the main one its own."""
    kept, record = {}, record.copy()
    for name, stored in record.get("certificates", {}).items():
        rows = stored.get("rows_from") or _BUILT_IN_ROWS.get(name)
        # A metric's bound does not say which rows it rests on.
        reason = {"train": train, "test": test, None: train or test}[rows]
        if not (headline if name == "certificate" else reason):
            kept[name] = stored
        elif name == "held_out" and test != NO_BOUNDS:
            record["no_held_out"] = test
    if "certificates" in record:
        record["certificates"] = kept
    if headline and record.get("certificate") is not None:
        record |= {"certificate": None, "no_certificate": headline}
    if train:
        record.pop("randomised", None)
        for key in record.keys() & {"randomised_certificate", "isotropic_certificate"}:
            cast(dict[str, Any], record)[key] = None
    return record
