"""Look into a record."""

from collections.abc import Mapping
from typing import Any

from pnnjax.evaluation.records import Record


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


def figure(record: Mapping[str, Any], key: str) -> Any:
    """Look up a key that is put together at run time, such as f"{part}_error"; None if absent."""
    return record.get(key)


ClassFigures = Record
