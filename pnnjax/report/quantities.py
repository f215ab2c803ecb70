"""The columns of a sweep's frame as things to draw, each with its name, its kind and its values."""

import re
from typing import Any, NamedTuple

import numpy as np

from pnnjax.evaluation.certificates import CLASS_BOUNDS
from pnnjax.report.drawing import CURVES, PICKED_ROWS
from pnnjax.report.frames import built_in_part
from pnnjax.report.log_axis import from_log10
from pnnjax.report.tables import bound_name

Frame = Any

_CERTIFIED = re.compile("certificate|_bound|held_out|tensor_margin")
_OF_A_BOUND = {
    "complexity": "complexity",
    "log10_complexity": "complexity",
    "log10_gap_bound": "gap",
    "error_bound": "error",
}


class Quantity(NamedTuple):
    label: str
    values: Any
    kind: str = "measured"
    """Or "bound", "as printed" or "baseline". It sets the style of the line."""
    colour: str | None = None


def measure_of(frame: Frame) -> str:
    return "error" if "log10_gamma" in frame else "clipped loss"


def gaps(frame: Frame) -> list[Quantity]:
    """The measured gap, at the first bound's γ, and each bound on it."""
    names, gap = _bounds_in(frame), frame["gap"]
    if names:
        gap = frame[f"{names[0]}_measured_gap"].fillna(gap)
    bounds = (each for name in names for each in _of_a_bound(frame, name, "log10_gap_bound"))
    return [Quantity("test − training", gap, colour="black"), *bounds]


def errors(frame: Frame) -> list[Quantity]:
    """The measured error, the baseline, and each bound where it is below 100%."""
    error = "test_error" if frame["test_error"].notna().any() else "train_error"
    measured = Quantity(f"{CURVES[error][0]} {measure_of(frame)}", frame[error], colour="black")
    bounds = [
        each for name in _bounds_in(frame) for each in _of_a_bound(frame, name, "error_bound")
    ]
    bounds.append(_certificate(frame))
    found = [measured, *map(_without_vacuous, bounds)]
    if "baseline_error" in frame:
        found.append(Quantity("baseline", frame["baseline_error"], "baseline", "grey"))
    return found


def from_column(frame: Frame, column: str) -> list[Quantity]:
    """Read one column. One of logarithms gives the values, and a class bound one for each kind."""
    for name in _bounds_in(frame):
        if (part := column.removeprefix(f"{name}_")) != column and part in _OF_A_BOUND:
            found = _of_a_bound(frame, name, part)
            return [q._replace(label=f"{q.label}, on the {_OF_A_BOUND[part]}") for q in found]
    if column == "certificate":
        return [_without_vacuous(_certificate(frame))]
    stem = built_in_part(column)
    kind = "bound" if _CERTIFIED.search(stem) else "measured"
    values = from_log10(frame[column]) if is_logarithm(column) else frame[column]
    words = {"gap": "measured gap"}.get(stem, stem.replace("log10_", "").replace("_", " "))
    label = words + column.removeprefix(stem)
    return [Quantity(label, values, kind, "black" if is_signed(column) else None)]


def is_logarithm(column: str) -> bool:
    return "log10_" in built_in_part(column)


def is_signed(column: str) -> bool:
    return built_in_part(column).endswith("gap")


def _without_vacuous(bound: Quantity) -> Quantity:
    return bound._replace(values=bound.values.mask(bound.values >= 1, np.inf))


def _bounds_in(frame: Frame) -> list[str]:
    return [name for name in CLASS_BOUNDS if f"{name}_kind" in frame]


def _of_a_bound(frame: Frame, name: str, part: str) -> list[Quantity]:
    column, kinds = frame[f"{name}_{part}"], frame[f"{name}_kind"]
    # Null stands for a value beyond any float.
    values = from_log10(column) if "log10_" in part else column.fillna(np.inf)
    return [
        Quantity(bound_name(name, kind), values.where(kinds == kind), kind, CURVES[name][1])
        for kind in kinds.dropna().unique()
    ]


def _certificate(frame: Frame) -> Quantity:
    name, colour = CURVES["certificate"]
    if "picked_rows" in frame:
        name = PICKED_ROWS if frame["picked_rows"].notna().all() else "certificate"
    return Quantity(name, frame["certificate"], "bound", colour)
