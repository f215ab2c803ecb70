"""A run's summary: its last record, with its settings' gist and all that its bounds assume."""

from typing import cast

from pnnjax.analysis.certificates.picked_rows import PICKING_ASSUMPTIONS
from pnnjax.analysis.certification import ASSUMPTIONS
from pnnjax.bounds.allowance import allowance_note
from pnnjax.models.network import Params
from pnnjax.runs import formats
from pnnjax.runs.config import Config
from pnnjax.runs.description import Description
from pnnjax.runs.setup import Setup
from pnnjax.training.records import Record
from pnnjax.utils.plugins import CUSTOM

UNWEIGHTED = "Training weighted the rows, but every error and bound is about the unweighted error."
_WEIGHTLESS = (
    "Rows of weight zero are left out, so errors and bounds say nothing of rows like them."
)


def summarise(
    config: Config, setup: Setup, network: Description, params: Params, record: Record
) -> Record:
    """Add to a record what is needed to read it on its own."""
    about: Record = {
        "task": setup.task.name,
        "model": network["model"] if config.model == CUSTOM else config.model,
        "degree": network["degree"] if network.get("polynomial", True) else None,
        "bias": bool(config.bias),
        "objective": config.objective,
        "parameters": sum(w.size for w in (*params["weights"], *params["extras"].values())),
        "epochs": config.epochs or 0,
        "delta": config.delta,
        "candidates": setup.candidates,
        "sweep_runs": setup.known_provenance.sweep_runs,
        "benchmark": setup.benchmark,
        "reserved_rows": config.reserved,
        "assumptions": assumptions_of(config, setup),
        "notes": list(setup.notes),
    }
    if setup.hardware:
        about["hardware"] = {key: setup.hardware[key] for key in ("device", "processor")}
    if setup.objective_choices:
        about["objective_choices"] = dict(setup.objective_choices)
    if plan := setup.plan:
        about["picking"] = {"rule": plan.rule, "rounds": plan.rounds, "plans": plan.candidates}
    warnings = [*setup.warnings, *setup.known_provenance.warnings(record.get("test_rows", 0))]
    return cast(Record, formats.stamp()) | about | record | {"warnings": warnings}


def assumptions_of(config: Config, setup: Setup) -> list[str]:
    weighted = [UNWEIGHTED] if setup.weighted or config.class_weight else []
    weighted += (
        [_WEIGHTLESS] if any(note.endswith("of weight zero.") for note in setup.notes) else []
    )
    provenance = setup.known_provenance
    own_divisor = setup.candidates // provenance.sweep_runs
    plans = setup.plans if setup.plan else None
    paid = [allowance_note(setup.benchmark, own_divisor, plans=plans)] if setup.benchmark else []
    picking = PICKING_ASSUMPTIONS if setup.plan else ()
    return [*ASSUMPTIONS, *picking, *provenance.assumptions(), *paid, *weighted]
