"""Several runs against a setting: means over seeds, in bands from the least to the largest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype

from pnnjax.errors import PnnjaxError
from pnnjax.report.drawing import (
    COLOURS,
    CURVES,
    PICKED_ROWS,
    finish,
    gap_axis,
    panels,
    percent_axis,
)

Frame = Any

_SEEDS = ("seed", "split_seed")
# Where colour tells the settings apart, these tell the quantities apart.
_STYLES = (("-.", "o"), ("-", "s"), ("--", "^"), (":", "v"), ((0, (5, 1, 1, 1, 1, 1)), "D"))
_BOUNDS = ("tensor", "repaired", "peeling", "printed", "fourth_moment")


class _Quantity(NamedTuple):
    label: str
    colour: str | None
    values: Any
    measured: bool = False


def default_axis(frame: Frame, varied: Sequence[str]) -> str:
    """The varied setting with the most values, numbers first, or the epoch if only seeds vary."""

    def merit(name: str) -> tuple[bool, int]:
        return is_numeric_dtype(frame[name]), frame[name].nunique()

    return max((name for name in varied if name not in _SEEDS), key=merit, default="epoch")


def comparison_figure(
    frame: Frame, varied: Sequence[str], x: str, y: str | Sequence[str] | None = None
) -> Figure:
    """The columns `y` against `x`; by default the gap and the errors under their bounds."""
    if "train_error" not in frame:
        raise PnnjaxError("no run has finished; results.csv has each one's status and any failure")
    columns = [y] if isinstance(y, str) else list(y or ())
    for name in (x, *columns):
        if name not in frame or not (name == x or is_numeric_dtype(frame[name])):
            raise PnnjaxError(f"{name!r} is no column to plot; use one of {', '.join(frame)}")
    frame = frame[frame["train_error"].notna()]
    groups = [name for name in varied if name != x and name not in _SEEDS]
    if columns:
        figure, (axes,) = panels(1)
        quantities = [_Quantity(name, None, frame[name], True) for name in columns]
        _draw(axes, frame, x, groups, quantities)
        finish(axes, "", x, ", ".join(columns))
    else:
        figure, (left, right) = panels(2)
        _draw(left, frame, x, groups, _gaps(frame))
        gap_axis(left)
        finish(left, "Gap against its bounds", x, "gap in the bounded loss (log scale)")
        _draw(right, frame, x, groups, _errors(frame))
        percent_axis(right)
        measure = _measure(frame)
        finish(right, f"{measure.capitalize()}, under its bounds where below 100%", x, measure)
    return figure


def _measure(frame: Frame) -> str:
    return "error" if "log10_gamma" in frame else "clipped loss"


def _bounds_in(frame: Frame) -> list[str]:
    return [name for name in _BOUNDS if f"{name}_kind" in frame]


def _bound_label(frame: Frame, name: str) -> str:
    unproven = (frame[f"{name}_kind"].dropna() != "bound").any()
    return CURVES[name][0] + (" (not always a bound)" if unproven else "")


def _gaps(frame: Frame) -> list[_Quantity]:
    names, gap = _bounds_in(frame), frame["gap"]
    if names:
        gap = frame[f"{names[0]}_measured_gap"].fillna(gap)
    measured = _Quantity("|test − training|", "black", np.log10(gap.abs().where(gap != 0)), True)
    bounds = (
        _Quantity(_bound_label(frame, name), CURVES[name][1], frame[f"{name}_log10_gap_bound"])
        for name in names
    )
    return [measured, *bounds]


def _errors(frame: Frame) -> list[_Quantity]:
    error = "test_error" if frame["test_error"].notna().any() else "train_error"
    quantities = [_Quantity(f"{CURVES[error][0]} {_measure(frame)}", "black", frame[error], True)]
    bounds = []
    for name in _bounds_in(frame):
        # Null stands for a value beyond any float.
        values = frame[f"{name}_error_bound"].fillna(np.inf).where(frame[f"{name}_kind"].notna())
        bounds.append(_Quantity(_bound_label(frame, name), CURVES[name][1], values))
    name, colour = CURVES["certificate"]
    if "picked_rows" in frame:
        name = PICKED_ROWS if frame["picked_rows"].notna().all() else "certificate"
    bounds.append(_Quantity(name, colour, frame["certificate"]))
    quantities += [b._replace(values=b.values.mask(b.values >= 1, np.inf)) for b in bounds]
    if "baseline_error" in frame:
        quantities.append(_Quantity("baseline", "grey", frame["baseline_error"]))
    return quantities


def _draw(axes: Axes, frame: Frame, x: str, groups: list[str], quantities: list[_Quantity]) -> None:
    positions = _positions(axes, frame[x], x)
    # Numbered before any is dropped, so that a bound has the same line in both plots.
    drawn = [(j, each) for j, each in enumerate(quantities) if np.isfinite(each.values).any()]
    parts = frame.groupby(groups, dropna=False, sort=False) if groups else [((), frame)]
    for number, (values, part) in enumerate(parts):
        settings = ", ".join(f"{name} = {_text(v)}" for name, v in zip(groups, values, strict=True))
        for j, quantity in drawn:
            line, marker = _line(j, quantity)
            colour, label = COLOURS[number % len(COLOURS)], settings if j == drawn[0][0] else None
            if not groups:
                colour, label = quantity.colour or COLOURS[j % len(COLOURS)], quantity.label
            style = {"linestyle": line, "marker": marker, "color": colour, "label": label}
            # Past the palette, a colour comes round again with hollow markers.
            style["markerfacecolor"] = "white" if number // len(COLOURS) % 2 else colour
            _band(axes, positions[part.index], quantity.values[part.index], style)
    if x != "epoch" and drawn and (flagged := frame["flag"].fillna("") != "").any():
        place = positions[flagged], drawn[0][1].values[flagged]
        axes.plot(*place, "x", color="red", label="constant, or no better than the baseline")
    for j, quantity in drawn if groups and len(drawn) > 1 else ():
        line, marker = _line(j, quantity)
        axes.plot([], [], linestyle=line, marker=marker, color="grey", label=quantity.label)


def _line(number: int, quantity: _Quantity) -> tuple[Any, str]:
    return (":", "") if quantity.label == "baseline" else _STYLES[number % len(_STYLES)]


def _band(axes: Axes, positions: Any, values: Any, style: dict[str, Any]) -> None:
    """Where one seed's bound is vacuous, so is the mean: leaving that seed out would flatter it."""
    by_position = values.groupby(positions)
    mean, low, high = (
        by_position.agg(how).replace(np.inf, np.nan) for how in ("mean", "min", "max")
    )
    axes.plot(mean.index, mean, markersize=4, **style)
    axes.fill_between(mean.index, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _positions(axes: Axes, values: Any, name: str) -> Any:
    """Each row's place on the x axis, which this also scales and labels."""
    distinct = list(values.unique())
    if not (is_numeric_dtype(values) and values.dtype != bool and np.isfinite(values).all()):
        texts = list(dict.fromkeys(map(_text, distinct)))
        axes.set_xticks(range(len(texts)), texts)
        return values.map(lambda value: texts.index(_text(value)))
    if name != "epoch":
        if min(distinct) > 0 and max(distinct) >= 10 * min(distinct):
            axes.set_xscale("log")
        if len(distinct) <= 8:
            axes.set_xticks(distinct, list(map(_text, distinct)))
            axes.minorticks_off()
    return values


def _text(value: Any) -> str:
    if value is None or value != value:
        return "default"
    return f"{value:.6g}" if isinstance(value, float) else str(value).replace("$", r"\$")
