"""Read what earlier releases stored. This is the only module that knows their formats.

The functions here upgrade plain dictionaries as they are read, and the files are never changed.
`upgrade_record` also serves today's format, where a later event can withhold a stored bound.

- Format 1 stored no description of its network.
- Formats 1 and 2 did not record what had seen which rows, nor divide δ among a sweep's runs.
- Up to format 3, the counted and the test rows could add categories and classes to the encoding,
  and the checks of the data missed some dates and some copies.

So an old run's bounds may not hold. `upgrade_setup` therefore withholds them all, and `audit_setup`
works out from the run's rows which of them can be given. That is slow, and predicting skips it.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

import numpy as np

from pnnjax.data.audit import audit_array
from pnnjax.data.datasets import has_own_test_rows, is_named_dataset
from pnnjax.data.encoding import Encoding
from pnnjax.data.input_map import InputMap, LazyInputs
from pnnjax.data.labels import why_classes_are_unknown
from pnnjax.data.partition import row_order
from pnnjax.data.provenance import Provenance
from pnnjax.data.repeats import KeyedRows, row_keys
from pnnjax.data.settings import DataSettings
from pnnjax.data.sources import read_dataset
from pnnjax.data.split import divide
from pnnjax.data.trends import are_dates
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import FAILED_CHECK, Budget, RowKind, Withheld
from pnnjax.evaluation.intervals import Intervals
from pnnjax.evaluation.problem import Classification, Problem
from pnnjax.evaluation.records import Record, write_interval
from pnnjax.store import formats
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, by_blocks, take_rows
from pnnjax.utils.messages import join_values

ALWAYS_DECIDED = (
    *("task", "reserved", "degree", "features", "constant"),
    *("learning_rate", "weight_decay", "epochs", "batch_size"),
)
"""The earliest runs do not list the settings that were decided for them, which were these."""

# A user's model could take these names in formats 1 and 2, and has to be renamed now.
_ONCE_FREE_NAMES = ("mlp", "conv", "conv-ccp")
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
_TEST_CLASS = "this run has an output for a class that only its test rows show; train it again"
_TIME_NAME = re.compile(
    r"(?i)date|time|stamp|period|^when$|(?<![a-z])(day|week|month|year|ds|dt)s?\b"
)
_UNCHECKED_DATES = (
    "Column {} may hold dates in order, which this run did not check, and its data file is gone or "
    "has changed; put it back."
)
_UNWATCHED = "a callback ended this run, and its format does not record whether by a test figure"
_RECOMPUTE = "the stored one {}; `pnnjax certify` recomputes it"
_NOT_AUDITED = "this run is of an earlier format, and its rows have not been checked yet"
_UNRECORDED = (
    "The rows did not come in time order, and no run that this one started from saw its test rows. "
    "An export of format 1 or 2 cannot show either; its run's folder can."
)


def is_earlier(version: int) -> bool:
    """Tell whether a file of this format version was written by an earlier release."""
    return version < formats.FORMAT_VERSION


# Settings.


def upgrade_config(table: dict[str, Any], decided: dict[str, Any], version: int) -> None:
    """Add to a stored config.toml the settings that did not exist when it was written."""
    if version == 1 and "smoothing" not in table:
        # There was no such penalty, so these runs must resume and rerun without one.
        decided["smoothing"] = table["smoothing"] = 0.0
    # Old runs had no biases. A file with no decided settings was never run, and keeps the default.
    if "bias" not in table and (version < 3 or decided):
        # A named dataset's own test rows were always used, and the default share was stored.
        if has_own_test_rows(table.get("data", "")):
            table.pop("test_fraction", None)
        elif table.get("test_fraction") == 0.2:
            decided["test_fraction"] = 0.2
        decided["bias"] = table["bias"] = False
    ignored_scale = table.get("objective", "accuracy") in ("accuracy", "squared-error")
    if is_earlier(version) and ignored_scale and "margin" not in table and (version < 3 or decided):
        decided["margin"] = table["margin"] = "none"
    if not table.get("augment") and "pick_rows" not in table:
        decided["augment"] = table["augment"] = False  # These runs did not augment.


def objective_to_resume(name: str, version: int) -> str:
    """Name the objective that a run began with, and whose scalars its checkpoints hold."""
    return "isotropic-certificate" if (name, version) == ("certificate", 1) else name


def may_be_renamed(model: str, version: int) -> bool:
    """Tell whether a stored model could be a user's, under a name that is reserved today."""
    return version < 3 and model in _ONCE_FREE_NAMES


# Networks.


def upgrade_network(description: dict[str, Any], record: Record) -> dict[str, Any]:
    """Return a stored description of a network, or else what a record of format 1 says about it."""
    if description:
        return description
    network = {key: record[key] for key in ("model", "degree", "parameters") if record.get(key)}
    if "printed" in record["bounds"]:  # Only t^k has the tensor bound beside that one.
        network["polynomial"] = "tensor" in record["bounds"]
    return network


def comparable_entries(description: Mapping[str, Any]) -> dict[str, Any]:
    """Return a network's description without a model's name that the user has had to change."""
    is_renamed = description.get("model") in _ONCE_FREE_NAMES and "circuit" not in description
    return {key: v for key, v in description.items() if not (is_renamed and key == "model")}


def add_input_range(input_map: InputMap, raw: HostArray) -> InputMap:
    """Give an input map of images that stored no range that of these rows, as its release did."""
    if input_map.input_range or raw.ndim <= 2:
        return input_map
    return replace(input_map, input_range=(float(raw.min()), float(raw.max())))


# setup.json.


def upgrade_setup(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Give a stored setup all of today's keys. One of an earlier format then allows no bound."""
    notes, warnings = stored["notes"], stored.get("warnings", [])
    setup = {
        **dict.fromkeys(("benchmark", "test_fingerprint", "network_digest", "calibration_rows")),
        **dict.fromkeys(("plan", "target_range", "prediction_limits", "hardware")),
        **{"warnings": [], "weighted": False, "objective_choices": {}, "network": {}, "shapes": []},
        # These facts were once stored only as sentences.
        "weightless_rows": any(note.endswith("of weight zero.") for note in notes),
        "overconfident": any("probabilities may be overconfident" in line for line in warnings),
        **stored,
    }
    was_guessed = any(re.match(r"Decoded .* as windows-1252", note) for note in notes)
    setup["encoding"] = {"text_encoding": "cp1252" if was_guessed else None, **stored["encoding"]}
    setup["plan"] = setup["plan"] and {"is_repeatable": False, **setup["plan"]}
    if is_earlier(stored["format_version"]):
        setup["provenance"] = Provenance(failed_checks=(_NOT_AUDITED,)).to_dict()
    return setup


@dataclass(frozen=True, kw_only=True)
class OldRun:
    """What `audit_setup` needs to know about a run of an earlier format.

    Attributes:
        setup: Its setup.json, as it was stored.
        settings: Its settings for the data.
        row_seed: The seed that divided its rows.
        had_init: Whether it started from another run.
        load_rows: Reads its rows, or raises `PnnjaxError` if they are gone.
    """

    folder: Path
    setup: Mapping[str, Any]
    settings: DataSettings
    row_seed: int
    had_init: bool
    encoding: Encoding
    input_map: InputMap
    load_rows: Callable[[], Problem]


def audit_setup(run: OldRun) -> dict[str, Any]:
    """Upgrade a setup of an earlier format, with the provenance that its rows turn out to have."""
    run, setup = replace(run, load_rows=cache(run.load_rows)), upgrade_setup(run.setup)
    if "provenance" in run.setup:
        found = Provenance.from_dict(run.setup["provenance"])
    else:
        # The only trace of a failed check was its warning.
        failed = tuple(filter(_FAILED_COLUMN.search, setup["warnings"]))
        setup["warnings"] = [line for line in setup["warnings"] if line not in failed]
        found = _first_provenance(run, failed)
        setup["candidates"] *= found.sweep_runs
    if not is_named_dataset(run.settings.data):
        found = found.merge(_missed_up_to_format_3(run))
    return setup | {"provenance": found.to_dict()}


def _first_provenance(run: OldRun, failed_checks: tuple[str, ...]) -> Provenance:
    """Work out the provenance of a run of format 1 or 2 from its rows and its folder."""
    found = Provenance(failed_checks, no_held_out=_UNKNOWN_ANCESTRY if run.had_init else None)
    is_named = is_named_dataset(run.settings.data)
    # The named data sets pass every check, and reading one could mean a download.
    if run.settings.test_data or not is_named:
        try:
            found = found.merge(_check_stored_rows(run, run.load_rows()))
        except PnnjaxError:
            failed = () if is_named else (_UNCHECKED,)
            found = found.merge(Provenance(failed, no_held_out=_UNKNOWN_ROWS))
    return replace(found, sweep_runs=_count_sweep_runs(run.folder))


def _check_stored_rows(run: OldRun, problem: Problem) -> Provenance:
    """Make today's checks of the columns and of repeats, on rows that are mapped already."""
    failed, classes = [], run.encoding.classes
    if not problem.image:
        order = np.argsort(_indices_in_the_file(run, problem))
        x = problem.x.raw if isinstance(problem.x, LazyInputs) else _undo_input_map(problem.x)
        y = problem.y[order]
        failed = audit_array(take_rows(x, order), y, classes is not None, run.encoding.names)
    return Provenance.of_parts(_key_rows(problem), failed, classes or ())


def _undo_input_map(inputs: AnyRows) -> HostArray:
    """Undo the input map's division by each row's length, which left the columns entangled.

    What remains is each raw column, centred and scaled. Rounding hides float32's noise.
    """
    return by_blocks(lambda x: np.round(x[:, :-1] / x[:, -1:].astype(float), 4), inputs)


def _key_rows(problem: Problem) -> list[KeyedRows]:
    """Key the stored rows. Their raw columns are gone, so every repeat counts as a copy."""
    reserved = take_rows(problem.x, slice(problem.reserved)), problem.y[: problem.reserved]
    validation = problem.validation or (problem.x[:0], problem.y[:0])
    parts = reserved, problem.counted, validation[:2], (problem.x_test, problem.y_test)
    classifies = isinstance(problem.task, Classification)
    return [
        KeyedRows.of(row_keys(x.raw if isinstance(x, LazyInputs) else x), y if classifies else None)
        for x, y in parts
    ]


def _indices_in_the_file(run: OldRun, problem: Problem) -> HostArray:
    """Find where each training row stood in the file, whose length only the notes tell."""
    notes = run.setup["notes"]
    held_out = 0 if any("(given apart)" in note for note in notes) else len(problem.y_test)
    validating = len(problem.validation.y) if problem.validation else 0
    total = held_out + len(problem.y) + validating
    if run.settings.subset and (read := re.match(r"Read ([\d,]+) rows", notes[0])):
        total = max(total, int(read[1].replace(",", "")))
    return row_order(total, run.row_seed)[held_out : held_out + len(problem.y)]


def _count_sweep_runs(folder: Path) -> int:
    """Count the runs of the sweep that the folder lies in."""
    folder = folder.resolve()
    grid = folder.parent / "grid.json"
    is_member = re.fullmatch(r"run-\d+", folder.name) and grid.exists()
    return len(formats.read_json(grid)["runs"]) if is_member else 1


def _missed_up_to_format_3(run: OldRun) -> Provenance:
    """Find what the checks of formats 1 to 3 missed in the categories, classes and dates."""
    try:
        problem = run.load_rows()
    except PnnjaxError:
        return _category_faults(run.encoding, run.input_map)
    inputs = problem.x_reserved, problem.counted[0], problem.x_test
    found = _category_faults(run.encoding, run.input_map, inputs)
    if run.encoding.classes:
        found = found.merge(_class_faults(run, problem, run.encoding.classes))
    return found.merge(_check_the_file(run))


def _category_faults(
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
        indices = np.flatnonzero(encoding.indicator)
        reserved, counted, test = (np.any(np.asarray(x)[:, indices] > 0, axis=0) for x in inputs)
        reserved |= input_map.centre[indices] > 0
        by_counted = bool(np.any(counted & ~reserved))
        by_test = bool(np.any(test & ~reserved & ~counted))
    return Provenance(
        no_training_bounds=_CATEGORIES.format("counted") if by_counted else None,
        no_held_out=_CATEGORIES.format("test") if by_test else None,
    )


def _class_faults(run: OldRun, problem: Problem, classes: Sequence[Any]) -> Provenance:
    """Look for copies within a class, and for classes that only counted or test rows brought."""
    found = Provenance(Provenance.of_parts(_key_rows(problem), (), classes).failed_checks)
    if run.settings.classes is not None:
        return found
    reserved, counted = np.split(problem.y, [problem.reserved])
    unknown = why_classes_are_unknown(classes, counted, reserved)
    # The first round picked a row of each class, unless it picked fewer rows than classes.
    plan = run.setup.get("plan")
    missed_a_class = plan and plan["totals"][0] < len(classes)
    return replace(
        found,
        no_norm_bounds=unknown,
        no_training_bounds=unknown if missed_a_class else None,
        no_held_out=None if np.isin(problem.y_test, problem.y).all() else _TEST_CLASS,
    )


def _check_the_file(run: OldRun) -> Provenance:
    """Check the data file again, as the stored rows do not show the order of its dates."""
    others = [rule for rule in run.encoding.columns if rule.kind != "number"]
    if not others:
        return Provenance()
    with suppress(PnnjaxError, OSError):
        split = divide(read_dataset(run.settings), run.settings, run.row_seed, run.encoding)
        if split.fingerprint() == run.setup["fingerprint"]:
            return Provenance(split.provenance.failed_checks)
    dates = [
        rule.name or ""
        for rule in others
        if (rule.width or rule.name not in run.settings.ignore)
        if (are_dates(rule.categories) if rule.width else _TIME_NAME.search(rule.name or ""))
    ]
    return Provenance((_UNCHECKED_DATES.format(join_values(dates)),) if dates else ())


# Records.


def audit_ending(summary: Record) -> Provenance:
    """Withhold the held-out bound if a callback may have ended the run by a test metric."""
    is_unwatched = is_earlier(summary.get("format_version", 1)) and "metrics" in summary
    by_callback = summary.get("ended_by") == "callback"
    return Provenance(no_held_out=_UNWATCHED if is_unwatched and by_callback else None)


def upgrade_record(record: Record, budget: Budget, has_sparse_columns: bool) -> Record:
    """Take out of a stored record each bound that would not be given today, and say why.

    A record of the present format needs this too, because the budget can shrink after the record
    was written, as when a callback later ends the run by a test metric.
    """
    if record.get("format_version", 1) < 3:
        record = _upgrade_to_format_3(record, budget, has_sparse_columns)
    elif "warnings" in record and budget.failed_checks and "failed_checks" not in record:
        found = replace(budget.provenance, seen_test_rows=()).warnings(0)
        record = record | {"warnings": [*record["warnings"], *found]}
    return _remove_withheld(record, budget)


def _upgrade_to_format_3(record: Record, budget: Budget, has_sparse_columns: bool) -> Record:
    """Take out the bounds that formats 1 and 2 computed wrongly, and rewrite their warnings."""
    provenance = budget.provenance
    reason = provenance.no_held_out
    if provenance.seen_test_rows and not reason:
        reason = _RECOMPUTE.format("counts test rows that repeat other rows as new")
    if reason and "held_out" in record.get("certificates", {}):
        record = _without(record, "held_out") | {"no_held_out": reason}
    if has_sparse_columns and record["certificate"] is not None:
        reason = _RECOMPUTE.format("has a prior that the counted rows had a say in")
        record = _without_pac_bayes(record) | {"no_certificate": reason}
    if "task" in record:
        record = record | {"warnings": _rewrite_warnings(record, provenance)}
        if "tensor" not in record["bounds"]:  # Only a polynomial has that bound, or a degree.
            record["degree"] = None
    if provenance.sweep_runs > 1:
        reason = _RECOMPUTE.format(f"has not paid δ/{provenance.sweep_runs} for its sweep")
        record = record | {"bounds": {}, "log10_rows_needed": {}}
        record["no_bounds"] = "the stored ones have not paid for their sweep; run it again"
        if "log_gain" not in record:
            record = _without_pac_bayes(record) | {"certificates": {}, "no_certificate": reason}
            record["no_held_out"] = provenance.no_held_out or reason
    if budget.failed_checks and "log_gain" not in record:
        record = _without_pac_bayes(record) | {"certificates": {}, "no_certificate": FAILED_CHECK}
    return record


def _without(record: Record, name: str) -> Record:
    """Return a record without the certificate of this name."""
    others = {key: bound for key, bound in record.get("certificates", {}).items() if key != name}
    return record | {"certificates": others}


def _without_pac_bayes(record: Record) -> Record:
    """Take out the PAC-Bayes certificate, in all the places that hold a form of it."""
    numbers = ("certificate", "randomised_certificate", "isotropic_certificate")
    kept = {k: None if k in numbers else v for k, v in record.items() if k != "randomised"}
    return _without(kept, "certificate")


def _rewrite_warnings(summary: Record, provenance: Provenance) -> list[str]:
    """Replace the old warnings by today's, where they are about the same things."""
    today = provenance.warnings(summary.get("test_rows", 0))
    unpaid = [_UNPAID.format(provenance.sweep_runs)] if provenance.sweep_runs > 1 else []
    stored = summary.get("warnings", ())
    kept = [w for w in stored if not (_FAILED_COLUMN.search(w) or (today and _REPEATS.search(w)))]
    return list(dict.fromkeys([*kept, *today, *unpaid]))


def _remove_withheld(record: Record, budget: Budget) -> Record:
    """Remove each bound that the budget withholds from a record, and put the reason there."""
    shares = {rows: budget.share(rows) for rows in get_args(RowKind)}
    reasons = {rows: each.reason for rows, each in shares.items() if isinstance(each, Withheld)}
    if not reasons:
        return record
    record = _remove_certificates(record, reasons, bool(budget.failed_checks))
    if "train" in reasons:
        record |= {"bounds": {}, "log10_rows_needed": {}, "no_bounds": reasons["train"]}
    if "per_class" in record:
        gone = ["recall_bound", "precision_bound"] if "test" in reasons else []
        gone += ["recall_certificate"] if "picked" in reasons else []
        record["per_class"] = [
            {key: None if key in gone else value for key, value in entry.items()}
            for entry in record["per_class"]
        ]
    if "intervals" in record:
        intervals = Intervals(**record["intervals"])
        if reason := reasons.get("test" if intervals.rows_from == "test" else "picked"):
            intervals = replace(intervals, withheld=reason, half_widths={})
            record |= write_interval(intervals) | {"intervals": asdict(intervals)}
    if budget.failed_checks:
        record["failed_checks"] = list(budget.failed_checks)
    return record


def _remove_certificates(record: Record, reasons: Mapping[str, str], failed_check: bool) -> Record:
    """Remove the certificates that rest on rows for which there is a reason."""
    main_rows = "picked" if "picked_rows" in record else "train"
    built_in = {"certificate": main_rows, "tensor_margin": "train", "held_out": "test"}
    built_in["robust_certificate"] = "picked"
    kept, record = {}, record.copy()
    for name, stored in record.get("certificates", {}).items():
        rows = built_in.get(name) or stored.get("rows_from")
        # A metric's bound does not say which rows it rests on.
        if not (reasons.get(rows) if rows else reasons):
            kept[name] = stored
        elif name == "held_out" and not failed_check:
            record["no_held_out"] = reasons["test"]
    if "certificates" in record:
        record["certificates"] = kept
    if main_rows in reasons and record.get("certificate") is not None:
        record |= {"certificate": None, "no_certificate": reasons[main_rows]}
    if "train" in reasons:
        record.pop("randomised", None)
        record |= dict.fromkeys(record.keys() & {"randomised_certificate", "isotropic_certificate"})
    return record


# Exports.


def upgrade_predictor(
    about: dict[str, Any], version: int, encoding: Encoding, input_map: InputMap
) -> dict[str, Any]:
    """Withhold an export's intervals if the rows behind them may have added a category."""
    if not (is_earlier(version) and "intervals" in about):
        return about
    reason = _category_faults(encoding, input_map).no_training_bounds
    withheld = {"withheld": reason, "half_widths": {}} if reason else {}
    return about | {"intervals": about["intervals"] | withheld}


def audit_export(arrays: Mapping[str, Any], problem: Problem) -> tuple[Provenance, list[str]]:
    """Find what the release that wrote an export missed in its rows, and what cannot be checked."""
    found, assumptions = Provenance(), []
    if "libraries" in arrays and "provenance" not in arrays:  # It is of format 1 or 2.
        assumptions.append(_UNRECORDED)
        if np.all(problem.x[:1, -1] > 0):
            found = Provenance(tuple(audit_array(_undo_input_map(problem.x), problem.y, True)))
    if "predictor" in arrays and is_earlier(np.asarray(arrays.get("format_version", 1)).item()):
        about = json.loads(arrays["predictor"].item())
        encoding = Encoding.from_dict(about["encoding"])
        inputs = problem.x_reserved, problem.x, problem.x_test
        found = found.merge(
            _category_faults(encoding, InputMap.from_dict(about["input_map"]), inputs)
        )
        if encoding.classes and not np.isin(problem.y_test, problem.y).all():
            found = found.merge(Provenance(no_held_out=_TEST_CLASS))
    return found, assumptions


# Sweeps.


def upgrade_grid(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a stored grid.json, and add what is needed to go on with its sweep.

    "may_add_bias" says whether its runs could get biases by default, and "may_act" a margin.
    "unchecked" lists the keys of its runs that may differ today without making it another sweep.
    """
    return {
        "labels": {},
        "tune": {},
        **stored,
        "may_add_bias": "labels" in stored,  # The two came in the same release.
        "may_act": not is_earlier(stored["format_version"]),
        # An earlier release encoded the same file otherwise. Each run still checks its own rows.
        "unchecked": ["rows_sha256"] if is_earlier(stored["format_version"]) else [],
    }


def lacks_sweep_certificate(version: int) -> bool:
    """Tell whether a run in a sweep stored a certificate whose δ was not divided among the runs."""
    return version < 3


def failed_by_diverging(note: str, version: int) -> bool:
    """Tell from its message whether a run diverged, in a sweep that did not mark such runs."""
    return is_earlier(version) and "stopped being finite" in note
