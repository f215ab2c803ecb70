"""What a stored record must hold before anything reads it."""

from numbers import Real
from typing import Any, cast

from pnnjax.training.records import Record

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
    """Raise ValueError unless it has the keys that every format has."""
    if not isinstance(record, dict):
        raise ValueError("it is no JSON object")
    wanted = _EVERY_RECORD | (_SUMMARY if is_summary else {})
    if "train_r2" in record or record.get("task") == "regression":
        wanted["log_gain"] = Real
    if lacking := [
        key for key, kind in wanted.items() if not isinstance(record.get(key, ...), kind)
    ]:
        raise ValueError(f"it lacks {', '.join(lacking[:4])}")
    return cast(Record, record)


def lost_record(epoch: int, finished: bool, reason: str) -> Record:
    """Stands in where weights are intact and their figures are not."""
    figures = cast(Record, dict.fromkeys(("train_error", "test_error", "gap", "certificate")))
    return figures | {
        "epoch": epoch,
        "precision": "float64" if finished else "float32",
        "bounds": {},
        "lost": reason,
        "no_held_out": "the record of how the run ended is lost",
    }
