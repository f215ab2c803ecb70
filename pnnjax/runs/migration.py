"""Bring what earlier formats stored up to date, as it is read. The files are never changed.

Formats 1 and 2 did not record what had seen which rows. Up to format 3, the counted and the test
rows could add categories and classes, and the checks missed some dates and some copies.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pnnjax.data import Encoding, is_named_dataset
from pnnjax.data.audit import audit_array
from pnnjax.data.datasets import has_own_test_rows
from pnnjax.data.input_map import InputMap, LazyInputs
from pnnjax.data.labels import why_classes_are_unknown
from pnnjax.data.partition import row_order
from pnnjax.data.provenance import NO_BOUNDS, Provenance
from pnnjax.data.repeats import KeyedRows, row_keys
from pnnjax.data.sources import read_dataset
from pnnjax.data.split import divide
from pnnjax.data.trends import are_dates
from pnnjax.data.wording import join_values
from pnnjax.errors import PnnjaxError
from pnnjax.runs import formats
from pnnjax.runs.description import ONCE_FREE_NAMES, Description
from pnnjax.training.problem import Problem
from pnnjax.training.records import Record, screened
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, by_blocks, taken

if TYPE_CHECKING:
    from pnnjax.runs.config import Config
    from pnnjax.runs.setup import Setup

ALWAYS_DECIDED = (
    *("task", "reserved", "degree", "features", "constant"),
    *("learning_rate", "weight_decay", "epochs", "batch_size"),
)
"""The earliest runs do not list the settings that were decided for them."""

_FAILED_COLUMN = re.compile("equals the target|may give the label away")
_REPEATS = re.compile(r"rows repeat an? (earlier|counted|training) row")
_UNKNOWN_ANCESTRY = "this run's format does not record which rows the weights of init had seen"
_UNKNOWN_ROWS = "this run's rows are not at hand, to compare the test rows with the others"
_UNCHECKED = "This run recorded no checks, and its rows.npz is gone; restore it from a copy."
_UNPAID = (
    "The stored bounds have not paid δ/{} for this sweep, and are withheld; `pnnjax certify` "
    "recomputes the certificates."
)
_CATEGORIES = (
    "this run has inputs for categories that only its {} rows show, which new rows will not get; "
    "train it again"
)
TEST_CLASS = "this run has an output for a class that only its test rows show; train it again"
_TIME_NAME = re.compile(
    r"(?i)date|time|stamp|period|^when$|(?<![a-z])(day|week|month|year|ds|dt)s?\b"
)
_UNCHECKED_DATES = (
    "Column {} may hold dates in order, which this run did not check, and its data file is gone or "
    "has changed; put it back."
)
_UNWATCHED = "a callback ended this run, and its format does not record whether by a test figure"
_RECOMPUTE = "the stored one {}; `pnnjax certify` recomputes it"


def upgrade_settings(table: dict[str, Any], decided: dict[str, Any], version: int) -> None:
    if version == 1 and "smoothing" not in table:
        # There was no such penalty, so these runs must resume and rerun without one.
        decided["smoothing"] = table["smoothing"] = 0.0
    # A run now stores its bias. A `Config` that was written before any run has nothing decided.
    if "bias" not in table and (version < 3 or decided):
        # A named dataset's own test rows were always used, and the default share was stored.
        if has_own_test_rows(table.get("data", "")):
            table.pop("test_fraction", None)
        elif table.get("test_fraction") == 0.2:
            decided["test_fraction"] = 0.2
        decided["bias"] = table["bias"] = False
    if not table.get("augment") and "pick_rows" not in table:
        decided["augment"] = table["augment"] = False  # It is what the default comes to here.


def upgrade_pickled_run(state: dict[str, Any]) -> dict[str, Any]:
    if "_stored_summary" not in state:
        state["_stored_history"], state["_stored_summary"] = map(state.pop, ("history", "summary"))
        state.setdefault("_model", state.pop("model", None))
        state["_params"] = {"scalars": state.pop("_scalars", {})}
    return state


def objective_then(name: str, version: int) -> str:
    """Name the objective that a run began with, and that its checkpoints hold."""
    return "isotropic-certificate" if (name, version) == ("certificate", 1) else name


def may_be_renamed(model: str, version: int) -> bool:
    """Tell whether a stored model could be a user's, under a name that is reserved today."""
    return version < 3 and model in ONCE_FREE_NAMES


def implied_network(record: Record) -> Description:
    """Gather what a record of format 1, which stored no description, says about its network."""
    keys = ("model", "degree", "parameters")
    network = {key: value for key, value in record.items() if key in keys and value}
    if "printed" in record["bounds"]:  # Only t^k has the tensor bound beside that one.
        network["polynomial"] = "tensor" in record["bounds"]
    return network


def with_provenance(
    setup: "Setup", config: "Config", folder: Path | None, rows: Callable[[], Problem]
) -> "Setup":
    """Complete an earlier format's provenance. `rows` may raise if they are gone."""
    if setup.format_version > 3:
        return setup
    rows = cache(rows)
    if setup.provenance is None:
        setup = _with_first_provenance(setup, config, folder, rows)
    found = setup.known_provenance
    if not is_named_dataset(config.data):
        found = found.joined(_missed_up_to_format_3(setup, config, rows))
    return replace(setup, format_version=formats.FORMAT_VERSION).with_provenance(found)


def why_no_held_out(summary: Record) -> str | None:
    """Say whether the way in which a run ended has cost it the held-out bound."""
    is_unwatched = summary.get("format_version", 1) < 4 and summary.get("ended_by") == "callback"
    return summary.get("no_held_out") or (
        _UNWATCHED if is_unwatched and "metrics" in summary else None
    )


def category_faults(
    encoding: Encoding, input_map: InputMap, inputs: Sequence[AnyRows] | None = None
) -> Provenance:
    """Find the bounds that are void because rows which they count added a category to the map.

    `inputs` has the network's reserved, counted and test inputs. Without them, assume the worst.
    """
    if not encoding.indicator.any():
        return Provenance()
    if input_map.is_own:
        by_counted = by_test = True  # Its features no longer show the categories.
    elif inputs is None:
        # A category's centre is its share of the reserved rows.
        by_counted = by_test = bool(np.any(input_map.centre[encoding.indicator] == 0))
    else:
        places = np.flatnonzero(encoding.indicator)
        reserved, counted, test = (np.any(np.asarray(x)[:, places] > 0, axis=0) for x in inputs)
        reserved |= input_map.centre[places] > 0
        by_counted = bool(np.any(counted & ~reserved))
        by_test = bool(np.any(test & ~reserved & ~counted))
    return Provenance(
        no_training_bounds=_CATEGORIES.format("counted") if by_counted else None,
        no_held_out=_CATEGORIES.format("test") if by_test else None,
    )


def _missed_up_to_format_3(
    setup: "Setup", config: "Config", rows: Callable[[], Problem]
) -> Provenance:
    try:
        problem = rows()
    except PnnjaxError:
        return category_faults(setup.encoding, setup.input_map)
    inputs = problem.x[: problem.reserved], problem.counted[0], problem.x_test
    found = category_faults(setup.encoding, setup.input_map, inputs)
    if classes := setup.encoding.classes:
        found = found.joined(_class_faults(problem, classes, setup, config))
    return found.joined(_checks_of_the_file(setup, config))


def _checks_of_the_file(setup: "Setup", config: "Config") -> Provenance:
    """Check the data file again, as the stored rows do not show the order of its dates."""
    others = [rule for rule in setup.encoding.columns if rule.kind != "number"]
    if not others:
        return Provenance()
    with suppress(PnnjaxError, OSError):
        split = divide(read_dataset(config), config, config.row_seed, setup.encoding)
        if split.fingerprint() == setup.fingerprint:
            return Provenance(split.provenance.failed_checks)
    dates = [
        rule.name or ""
        for rule in others
        if (rule.width or rule.name not in config.ignore)
        if (are_dates(rule.categories) if rule.width else _TIME_NAME.search(rule.name or ""))
    ]
    return Provenance((_UNCHECKED_DATES.format(join_values(dates)),) if dates else ())


def _class_faults(
    problem: Problem, classes: Sequence[Any], setup: "Setup", config: "Config"
) -> Provenance:
    """Look for copies within a class, and for classes that only counted or test rows brought."""
    found = Provenance(Provenance.of_parts(_keyed_parts(problem, setup), (), classes).failed_checks)
    if config.classes is not None:
        return found
    reserved, counted = np.split(problem.y, [problem.reserved])
    unknown = why_classes_are_unknown(classes, counted, reserved)
    # The first picks stood for every class, unless there were fewer of them than classes.
    missed_a_class = setup.plan and setup.plan.totals[0] < len(classes)
    return replace(
        found,
        no_norm_bounds=unknown,
        no_training_bounds=unknown if missed_a_class else None,
        no_held_out=None if np.isin(problem.y_test, problem.y).all() else TEST_CLASS,
    )


def _with_first_provenance(
    setup: "Setup", config: "Config", folder: Path | None, rows: Callable[[], Problem]
) -> "Setup":
    """Work out the provenance of a run of format 1 or 2 from its rows and its warnings."""
    warned = tuple(filter(_FAILED_COLUMN.search, setup.warnings))
    found = Provenance(warned, no_held_out=_UNKNOWN_ANCESTRY if config.init else None)
    # The named data sets pass every check, and reading one could mean a download.
    if config.test_data or not is_named_dataset(config.data):
        try:
            found = found.joined(_examined(rows(), setup, config))
        except PnnjaxError:
            failed = () if is_named_dataset(config.data) else (_UNCHECKED,)
            found = found.joined(Provenance(failed, no_held_out=_UNKNOWN_ROWS))
    others = tuple(warning for warning in setup.warnings if warning not in warned)
    return replace(setup, warnings=others).with_provenance(
        replace(found, sweep_runs=_sweep_runs(folder))
    )


def reviewed(record: Record, setup: "Setup") -> Record:
    """Take out of a stored record each bound that would not be given today."""
    provenance = setup.known_provenance
    if record.get("format_version", 1) > 2:
        if "warnings" in record and not (provenance.allows_bounds or "failed_checks" in record):
            found = replace(provenance, seen_test_rows=()).warnings(0)
            record = record | {"warnings": [*record["warnings"], *found]}
        return screened(record, provenance)
    reason = provenance.no_held_out
    if provenance.seen_test_rows and not reason:
        reason = _RECOMPUTE.format("counts test rows that repeat other rows as new")
    if reason and "held_out" in record.get("certificates", {}):
        record = _without(record, "held_out") | {"no_held_out": reason}
    if setup.encoding.sparse_columns and record["certificate"] is not None:
        reason = _RECOMPUTE.format("has a prior that the counted rows had a say in")
        record = _without_pac_bayes(record) | {"no_certificate": reason}
    if "task" in record:
        record = record | {"warnings": _warnings(record, provenance)}
        if "tensor" not in record["bounds"]:  # Only a polynomial has that bound, or a degree.
            record["degree"] = None
    if provenance.sweep_runs > 1:
        reason = _RECOMPUTE.format(f"has not paid δ/{provenance.sweep_runs} for its sweep")
        record = record | {"bounds": {}, "log10_rows_needed": {}}
        record["no_bounds"] = "the stored ones have not paid for their sweep; run it again"
        if "log_gain" not in record:
            record = _without_pac_bayes(record) | {"certificates": {}, "no_certificate": reason}
            record["no_held_out"] = provenance.no_held_out or reason
    if not provenance.allows_bounds and "log_gain" not in record:
        record = _without_pac_bayes(record) | {"certificates": {}, "no_certificate": NO_BOUNDS}
    return screened(record, provenance)


def _without(record: Record, name: str) -> Record:
    others = {key: bound for key, bound in record.get("certificates", {}).items() if key != name}
    return record | {"certificates": others}


def _without_pac_bayes(record: Record) -> Record:
    """Take out the PAC-Bayes certificate, in all the places that hold a form of it."""
    numbers = ("certificate", "randomised_certificate", "isotropic_certificate")
    kept = {k: None if k in numbers else v for k, v in record.items() if k != "randomised"}
    return _without(cast(Record, kept), "certificate")


def _warnings(summary: Record, provenance: Provenance) -> list[str]:
    """Replace the old warnings by today's, where they are about the same things."""
    today = provenance.warnings(summary.get("test_rows", 0))
    unpaid = [_UNPAID.format(provenance.sweep_runs)] if provenance.sweep_runs > 1 else []
    stored = summary.get("warnings", ())
    kept = [w for w in stored if not (_FAILED_COLUMN.search(w) or (today and _REPEATS.search(w)))]
    return list(dict.fromkeys([*kept, *today, *unpaid]))


def columns_of(inputs: AnyRows) -> HostArray:
    """Undo the input map's division by each row's length, which left the columns entangled.

    What remains is each raw column, centred and scaled. Rounding hides float32's noise.
    """
    return by_blocks(lambda x: np.round(x[:, :-1] / x[:, -1:].astype(float), 4), inputs)


def _examined(problem: Problem, setup: "Setup", config: "Config") -> Provenance:
    failed = []
    if not problem.image:
        order = np.argsort(_places_in_the_file(problem, setup, config))
        x = problem.x.raw if isinstance(problem.x, LazyInputs) else columns_of(problem.x)
        classifies = setup.encoding.classes is not None
        failed = audit_array(taken(x, order), problem.y[order], classifies, setup.encoding.names)
    return Provenance.of_parts(_keyed_parts(problem, setup), failed, setup.encoding.classes or ())


def _keyed_parts(problem: Problem, setup: "Setup") -> list[KeyedRows]:
    """Key the stored rows. They are mapped already, so chance is taken to explain no repeat."""
    reserved = taken(problem.x, slice(problem.reserved)), problem.y[: problem.reserved]
    validation = problem.validation or (problem.x[:0], problem.y[:0])
    parts = reserved, problem.counted, validation[:2], (problem.x_test, problem.y_test)
    return [
        KeyedRows.of(
            row_keys(x.raw if isinstance(x, LazyInputs) else x),
            None if setup.encoding.classes is None else y,
        )
        for x, y in parts
    ]


def _places_in_the_file(problem: Problem, setup: "Setup", config: "Config") -> HostArray:
    """Where each training row stood, if the number of rows in the file can be told."""
    is_apart = any("(given apart)" in note for note in setup.notes)
    held_out = 0 if is_apart else len(problem.y_test)
    validating = len(problem.validation.y) if problem.validation else 0
    total = held_out + len(problem.y) + validating
    if config.subset and (read := re.match(r"Read ([\d,]+) rows", setup.notes[0])):
        total = max(total, int(read[1].replace(",", "")))
    order = row_order(total, config.row_seed)
    return order[held_out : held_out + len(problem.y)]


def _sweep_runs(folder: Path | None) -> int:
    """Count the runs of the sweep that the folder lies in."""
    if folder is None or not re.fullmatch(r"run-\d+", (folder := folder.resolve()).name):
        return 1
    grid = folder.parent / "grid.json"
    return len(formats.read_json(grid)["runs"]) if grid.exists() else 1
