"""Write a run's summary, and check that a stored record or summary is whole."""

from numbers import Real
from typing import Any

from pnnjax.bounds.allowance import describe_divisors
from pnnjax.evaluation.budget import ASSUMPTIONS, PICKING_ASSUMPTIONS
from pnnjax.evaluation.records import Record
from pnnjax.models.network import Params
from pnnjax.store import formats
from pnnjax.store.spec import RunSpec
from pnnjax.utils.plugins import CUSTOM

UNWEIGHTED = "Training weighted the rows, but every error and bound is about the unweighted error."
_WEIGHTLESS = (
    "Rows of weight zero are left out, so errors and bounds say nothing of rows like them."
)


def summarise(spec: RunSpec, params: Params, record: Record) -> Record:
    """Add to a run's last record all that is needed to read it on its own."""
    config, network, provenance = spec.config, spec.network, spec.budget.provenance
    about: Record = {
        "task": spec.task.name,
        "model": network["model"] if config.model == CUSTOM else config.model,
        "degree": network["degree"] if network.get("polynomial", True) else None,
        "bias": bool(config.bias),
        "objective": config.objective,
        "parameters": sum(w.size for w in (*params["weights"], *params["extras"].values())),
        "epochs": config.epochs,
        "delta": config.delta,
        "candidates": spec.budget.training_divisor,
        "sweep_runs": provenance.sweep_runs,
        "benchmark": spec.benchmark,
        "reserved_rows": config.reserved,
        "assumptions": list_assumptions(spec),
        "notes": list(spec.notes),
    }
    if spec.hardware:
        about["hardware"] = {key: spec.hardware[key] for key in ("device", "processor")}
    if spec.objective_choices:
        about["objective_choices"] = dict(spec.objective_choices)
    if plan := spec.plan:
        about["picking"] = {"rule": plan.rule, "rounds": plan.rounds, "plans": plan.candidates}
    warnings = [*spec.warnings, *provenance.warnings(record.get("test_rows", 0))]
    return formats.stamp() | about | record | {"warnings": warnings}


def list_assumptions(spec: RunSpec) -> list[str]:
    """List all that the bounds of a run assume, and that no check can confirm."""
    budget = spec.budget
    lines = [*ASSUMPTIONS, *(PICKING_ASSUMPTIONS if spec.plan else ())]
    lines += budget.provenance.assumptions()
    if spec.benchmark:
        settings, plans = budget.candidates * budget.allowance, budget.plans if spec.plan else None
        lines.append(describe_divisors(spec.benchmark, settings, plans=plans))
    if spec.weighted or spec.config.class_weight:
        lines.append(UNWEIGHTED)
    if spec.weightless_rows:
        lines.append(_WEIGHTLESS)
    return lines


_EVERY_RECORD: dict[str, Any] = {
    **dict.fromkeys(("epoch", "rows", "test_rows"), int),
    **dict.fromkeys(("test_error", "gap", "certificate"), Real | None),
    "precision": str,
    "train_error": Real,
    "bounds": dict,
    "layers": list,
}
_SUMMARY: dict[str, Any] = {
    **dict.fromkeys(("task", "model"), str),
    **dict.fromkeys(("parameters", "epochs", "candidates"), int),
    "degree": int | None,
    **dict.fromkeys(("assumptions", "notes"), list),
    "delta": Real,
}


def check_record(record: Any, *, is_summary: bool = False) -> Record:
    """Raise ValueError unless a stored record has the keys that every record has."""
    if not isinstance(record, dict):
        raise ValueError("it is no JSON object")
    wanted = _EVERY_RECORD | (_SUMMARY if is_summary else {})
    if "train_r2" in record or record.get("task") == "regression":
        wanted["log_gain"] = Real
    if lacking := [
        key for key, kind in wanted.items() if not isinstance(record.get(key, ...), kind)
    ]:
        raise ValueError(f"it lacks {', '.join(lacking[:4])}")
    return record


def lost_record(epoch: int, finished: bool, reason: str) -> Record:
    """Make a record to stand in where the weights are intact and their figures are lost."""
    figures = dict.fromkeys(("train_error", "test_error", "gap", "certificate"))
    return figures | {
        "epoch": epoch,
        "precision": "float64" if finished else "float32",
        "bounds": {},
        "lost": reason,
        "no_held_out": "the record of how the run ended is lost",
    }
