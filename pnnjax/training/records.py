"""What is measured at one evaluation, as strict JSON. docs/formats.md lists its keys."""

from typing import Any

Record = dict[str, Any]


def is_final(record: Record) -> bool:
    """Whether this is the last record of a finished run."""
    return bool(record["precision"] == "float64")
