"""Flatten runs into rows, for results.csv, data frames and the plots of several runs.

A row begins with the settings in which the runs differ, with paths cut down to their last names.
The rest comes from one record. Columns are named after a record's keys, so this module reads the
dictionaries that users see, and not `Measurements`.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import PurePath
from typing import Any

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.certificates import BUILT_IN_CERTIFICATES, CLASS_BOUNDS
from pnnjax.evaluation.measurements import ClassifierMeasurements, Measurements, PartErrors
from pnnjax.evaluation.norm_measures import MEASURES
from pnnjax.evaluation.records import Record
from pnnjax.store.config import Config
from pnnjax.store.loading import object_labels
from pnnjax.store.run import Run
from pnnjax.utils.settings import names_in

Frame = Any
"""A pandas frame. pandas is imported only by the functions that need it."""

SEEDS = ("seed", "split_seed")
# These settings only change how many rows a run has.
_SIZES = ("subset", "teacher_rows")
_MEASURED = (
    *("epoch", "rows", "train_error", "validation_error", "test_error", "baseline_error"),
    *("gap", "log10_gamma", "test_r2", "certificate", "randomised_certificate"),
    *("picked_rows", "compression_size", "loss", "test_loss", "test_auc", "test_rmse", "test_mae"),
)
_OF_A_CLASS = ("recall", "precision", "recall_bound", "precision_bound", "recall_certificate")
_UNDER_ATTACK = ("attacked", "certified", "certified_on_ball")
_MAX_CLASSES = 20

_OF_A_BOUND = (
    *("complexity", "log10_complexity", "log10_gap_bound"),
    *("kind", "measured_gap", "error_bound", "log10_complexity_over_margin"),
)
# Every column that pnnjax may write, whether or not a given run has it.
_BUILT_IN = frozenset(
    (
        *("run", "status", "failure", "warnings", "flag", "error_gap", "interval_half_width"),
        *("chosen", "range_ends"),
        *(field.name for field in fields(Config)),
        *_MEASURED,
        *(f"{key}_accuracy" for key in _UNDER_ATTACK),
        *BUILT_IN_CERTIFICATES,
        *(f"{name}_{part}" for name in CLASS_BOUNDS for part in _OF_A_BOUND),
        *(f"least_{key}" for key in _OF_A_CLASS),
        *(column for name in MEASURES for column in (f"log10_{name}", f"{name}_kind")),
    )
)

_FILE_SETTINGS = names_in(Config, "path", "code", "hooks")
_PATH_SETTINGS = names_in(Config, "path")
_ABSOLUTE = re.compile(r"(?:[^/=]*=)?(/.*/)[^/]+/?")
# This finds folders that no setting names, such as that of a parent run's data. It stops at a
# space, as there is no telling whether the path goes on.
_ANY_FOLDER = re.compile(r"""(?<![^\s'"(=])/(?:[^\s/'"]+/)+""")


def built_in_part(column: str) -> str:
    """Give the part of a column's name that pnnjax chose. The rest is the user's text.

    >>> [built_in_part(name) for name in ("test_error", "recall[not_sure]", "my_error")]
    ['test_error', 'recall', '']
    """
    stem, bracket, _ = column.partition("[")
    return stem if stem in ((*_OF_A_CLASS, "norm") if bracket else _BUILT_IN) else ""


def flatten_record(record: Record) -> dict[str, Any]:
    """Flatten a record to one value for each column.

    If a user's metric or certificate has a name that is taken, its column gets the prefix own_.
    """
    row = {key: record[key] for key in _MEASURED if key in record}
    row["flag"] = _read_flag(record) or ""
    if record["test_error"] is not None:
        row["error_gap"] = record["test_error"] - record["train_error"]
    for name, bound in record["bounds"].items():
        row |= {
            f"{name}_complexity": bound["complexity"]["value"],
            f"{name}_log10_complexity": bound["complexity"]["log10"],
            f"{name}_log10_gap_bound": bound["gap"]["log10"],
            f"{name}_kind": bound["gap"]["kind"],
            f"{name}_measured_gap": bound.get("measured_gap", record["gap"]),
            f"{name}_error_bound": bound["error"]["value"],
            f"{name}_log10_complexity_over_margin": bound.get("log10_complexity_over_margin"),
        }
    row |= {f"norm[W{j}]": layer["norm"] for j, layer in enumerate(record["layers"], start=1)}
    bounds = {name: stored["value"] for name, stored in record.get("certificates", {}).items()}
    row |= {
        name: bounds[name] for name in bounds if name in BUILT_IN_CERTIFICATES and name not in row
    }
    if "robustness" in record:
        row |= {f"{key}_accuracy": record["robustness"][key] for key in _UNDER_ATTACK}
    if "interval" in record:
        row["interval_half_width"] = (record["interval"] or {}).get("half_width")
    row |= _class_columns(record.get("per_class", []))
    own = [(name, value) for name, value in bounds.items() if name not in BUILT_IN_CERTIFICATES]
    for name, numbers in record.get("metrics", {}).items():
        own += [(f"{name}_{key}", value) for key, value in numbers.items()]
    for column, value in own:
        while built_in_part(column) or column in row:
            column = f"own_{column}"
        row[column] = value
    return row | dict(record.get("measures", {}))


def _read_flag(record: Record) -> str | None:
    """Give a record's `Measurements.flag`. Reading all its bounds would slow a large sweep down."""
    errors = {
        part: PartErrors(rows=0, error=record[f"{part}_error"], baseline=record.get(baseline))
        for part, baseline in (("train", "baseline_error"), ("test", "test_baseline_error"))
        if record[f"{part}_error"] is not None
    }
    task = ClassifierMeasurements(classes_predicted=record.get("classes_predicted"))
    return Measurements(final=True, errors=errors, task=task).flag


def _class_columns(entries: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """Give the least recall, precision and bounds over the classes; with few, each class's too."""
    columns = {}
    for key in (key for key in _OF_A_CLASS if entries and key in entries[0]):
        values = [entry[key] for entry in entries]
        # A class with no figure may be the worst one.
        columns[f"least_{key}"] = None if None in values else min(values)
        if len(entries) <= _MAX_CLASSES:
            columns |= {f"{key}[{entry['label']}]": entry[key] for entry in entries}
    return columns


def list_varied_settings(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """List each run's values of the settings that differ among the runs, with short paths.

    A setting that pnnjax decided for every run is left out, as it only follows from the others.
    """
    settings = [vars(run.config) | object_labels(run) for run in runs]
    differing = [f.name for f in fields(Config) if len({own[f.name] for own in settings}) > 1]

    def asked(run: Run, name: str) -> bool:
        return name in run.config.non_defaults() and name not in run.decided

    names = [name for name in differing if any(asked(run, name) for run in runs)]
    return shorten_paths([{name: own[name] for name in names} for own in settings])


def shorten_paths(settings: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Cut the paths in these runs' settings to their last names, numbering any that then clash."""
    shortened = [dict(run) for run in settings]
    for name in _FILE_SETTINGS:
        having = [run for run in shortened if run.get(name)]
        namesakes = defaultdict(set)
        for run in having:
            namesakes[_shorten(name, run[name])].add(str(run[name]))
        for run in having:
            short = _shorten(name, run[name])
            alike = sorted(namesakes[short])
            number = f"({alike.index(str(run[name])) + 1})"
            if len(alike) > 1:
                short = (*short, number) if isinstance(short, tuple) else f"{short} {number}"
            run[name] = short
    return shortened


def _shorten(name: str, value: Any) -> Any:
    """Drop the folders from a setting that is a path, or that has one in it like file.py:name."""
    if isinstance(value, tuple | list):
        return tuple(_shorten(name, entry) for entry in value)
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if name in _PATH_SETTINGS:
        return PurePath(text).name or text
    found = _ABSOLUTE.fullmatch(text)
    return text.replace(found[1], "", 1) if found else text


def strip_folders(text: str, config: Config) -> str:
    """Cut each absolute path in a text to its last name, so that the text can be sent on."""
    values = (getattr(config, name) for name in _FILE_SETTINGS)
    entries = (e for value in values for e in (value if isinstance(value, tuple) else [value]))
    folders = {found[1] for entry in entries if (found := _ABSOLUTE.fullmatch(entry or ""))}
    for folder in sorted(folders, key=len, reverse=True):
        text = text.replace(folder, "")
    return _ANY_FOLDER.sub("", text)


def build_frame(labels: Sequence[Mapping[str, Any]], records: Iterable[Sequence[Record]]) -> Frame:
    """Build a pandas frame with a row for each record, after the labels of its run."""
    return frame_from_rows(
        {**label, **figures}
        for label, own in zip(labels, records, strict=True)
        for figures in [flatten_record(record) for record in own] or [{}]
    )


def frame_from_rows(rows: Iterable[Mapping[str, Any]]) -> Frame:
    """Build a pandas frame from rows that are flat already."""
    import pandas

    frame = pandas.DataFrame([{key: as_cell(value) for key, value in row.items()} for row in rows])
    # A figure that is null in every run would otherwise be a column of objects.
    return frame.astype({name: float for name in frame if frame[name].isna().all()})


def as_cell(value: Any) -> Any:
    """Convert a value so that pandas can group by it."""
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else value


def find_rows_needed(
    frame: Frame, varied: Sequence[str], error: float, column: str, interpolate: bool
) -> Frame:
    """Compute `Sweep.rows_needed` from the sweep's `frame`."""
    import pandas

    sizes = [name for name in varied if name in _SIZES]
    if not sizes:
        raise PnnjaxError(
            "this sweep does not vary the number of rows; add subset = [100, 200, 400] to its grid"
        )
    _require_numbers(frame, column)
    # A run without a figure, such as one that diverged, has not reached the target.
    frame = frame.fillna({column: math.inf})
    others = [name for name in varied if name not in (*sizes, *SEEDS)]
    found = []
    for values, runs in (
        frame.groupby(others, dropna=False, sort=False) if others else [((), frame)]
    ):
        curve = runs.groupby(sizes, dropna=False)[["rows", column]].median().dropna()
        rows, errors = curve.sort_values("rows").to_numpy().T.reshape(2, -1)
        reached = np.flatnonzero(errors <= error)
        row = dict(zip(others, values, strict=True)) | {"rows_needed": math.nan, column: math.nan}
        if len(reached):
            j = reached[0]
            row |= {"rows_needed": rows[j], column: errors[j]}
            if interpolate and j > 0 and math.isfinite(errors[j - 1]):
                share = (errors[j - 1] - error) / (errors[j - 1] - errors[j])
                between = rows[j - 1] * (rows[j] / rows[j - 1]) ** share
                row |= {"rows_needed": between, column: error}
        found.append(row | {"most_rows_tried": rows.max(initial=0)})
    return pandas.DataFrame(found)


def rank_correlations(frame: Frame, varied: Sequence[str], gap: str) -> Frame:
    """Compute `Sweep.correlations` from the sweep's `frame`."""
    import pandas

    _require_numbers(frame, gap)
    frame = frame[frame[gap].notna()]
    if len(frame) < 2:
        raise PnnjaxError(
            f"fewer than two runs have {gap}; finish the sweep, and give it test rows"
        )
    names = [
        name
        for name in frame
        if name.startswith("log10_") or name.endswith(("_log10_gap_bound", "certificate"))
        if name != "log10_gamma" and frame[name].notna().any()
    ]
    table = {"overall": [_kendall_tau(frame, name, gap) for name in names]}
    for setting in varied:
        others = [name for name in varied if name != setting]
        groups = [part for _, part in frame.groupby(others, dropna=False)] if others else [frame]
        taus = pandas.DataFrame(
            [[_kendall_tau(part, name, gap) for name in names] for part in groups]
        )
        table[setting] = taus.mean().tolist()
    return pandas.DataFrame(table, index=pandas.Index(names, name="measure"))


def _require_numbers(frame: Frame, name: str) -> None:
    """Refuse a name that is not that of a column of numbers."""
    import pandas

    if name not in frame or not pandas.api.types.is_numeric_dtype(frame[name]):
        raise PnnjaxError(
            f"{name!r} is no column of numbers; finish the sweep, or use one of {', '.join(frame)}"
        )


def _kendall_tau(frame: Frame, name: str, gap: str) -> float:
    """Compute Kendall's τ-b. It is 0 if the measure is constant, and NaN if the gap is."""
    from scipy.stats import kendalltau

    pairs = frame[[name, gap]].dropna().astype(float)
    values, gaps = pairs.iloc[:, 0], pairs.iloc[:, 1]
    if gaps.nunique() < 2:
        return math.nan
    # A norm on its radius differs from run to run by rounding alone.
    values = values.round(4)
    return float(kendalltau(values, gaps).statistic) if values.nunique() > 1 else 0.0
