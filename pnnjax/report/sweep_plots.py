"""Plot several runs against a setting, as means over seeds with a band for their range.

The input is a frame from `frames.build_frame`. Its columns are first read as `Quantity`s, which
know their names and kinds, and `_ComparisonPlots` then draws those.
"""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from pandas.api.types import is_numeric_dtype

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.certificates import CLASS_BOUNDS
from pnnjax.report.axes import (
    COLOURS,
    CURVES,
    LINES,
    PICKED_ROWS,
    PLAIN_TEXT,
    from_log10,
    label_plot,
    legend_label,
    mark_edge,
    mark_negative,
    set_log_axis,
    set_percent_axis,
)
from pnnjax.report.frames import SEEDS, Frame, built_in_part
from pnnjax.report.wording import TASK_TERMS, TaskTerms, name_class_bound

_AXIS_NAMES = {"subset": "training rows m", "rows": "training rows m", "depth": "depth d"}
_WIDE_RANGING = ("_error_bound", "_complexity")
_PLOT_HEIGHT = 3.6
_MARKERS = "osDPX*ph"
# Upright labels of more characters than this in all would run into each other.
_MAX_UPRIGHT_CHARACTERS = 52
# Beyond these decimal logarithms, Matplotlib cannot draw the values.
_MAX_LOG10 = 100
_CERTIFIED = re.compile("certificate|_bound|held_out|tensor_margin")
# What each column of a class bound is a bound on.
_BOUNDED = {
    "complexity": "complexity",
    "log10_complexity": "complexity",
    "log10_gap_bound": "gap",
    "error_bound": "error",
}


def choose_axis(frame: Frame, varied: Sequence[str]) -> str:
    """Choose the varied setting with the most values, numbers first; with none, the epoch."""

    def merit(name: str) -> tuple[bool, int]:
        return is_numeric_dtype(frame[name]), frame[name].nunique()

    return max((name for name in varied if name not in SEEDS), key=merit, default="epoch")


def draw_comparison(
    frame: Frame,
    varied: Sequence[str],
    x: str,
    y: str | Sequence[str] | None = None,
    notes: Sequence[str] = (),
) -> Figure:
    """Plot the columns `y` against `x`; by default the gap and the errors under their bounds.

    Each combination of the other `varied` settings, apart from the seeds, gets its own curves. The
    `notes` stand above the plots, as the figure's title.
    """
    if "train_error" not in frame:
        raise PnnjaxError("no run has finished; results.csv has each one's status and any failure")
    columns, x = [y] if isinstance(y, str) else list(y or ()), "rows" if x == "m" else x
    for name in (x, *columns):
        if name not in frame or not (name == x or is_numeric_dtype(frame[name])):
            raise PnnjaxError(f"{name!r} is no column to plot; use one of {', '.join(frame)}")
    on_axis = (x, "subset") if x == "rows" else (x,)
    groups = [name for name in varied if name not in (*on_axis, *SEEDS)]
    comparison = _ComparisonPlots(frame[frame["train_error"].notna()], x, groups)
    count = 1 if columns else 2
    figure = Figure(figsize=(5.5 * count, 5.2), layout="constrained")
    plots = figure.subplots(1, count, squeeze=False)[0]
    if columns:
        comparison.plot_columns(plots[0], columns)
    else:
        comparison.plot_gaps(plots[0])
        comparison.plot_errors(plots[1])
    if notes:
        figure.suptitle("\n".join(textwrap.fill(note, 80 * count) for note in notes), size=8)
    # The figure grows with its labels and legends, so that they do not squeeze the plots.
    below = max(axes.bbox.y0 - cast(Bbox, axes.get_tightbbox()).y0 for axes in plots)
    figure.set_figheight(_PLOT_HEIGHT + below / figure.dpi)
    return figure


class Quantity(NamedTuple):
    """One thing to draw for each row of a frame.

    Attributes:
        label: Its name in the legend.
        values: A pandas series, in which infinity stands for a vacuous or overflowing bound.
        kind: "measured", "bound", "as printed" or "baseline", which sets the style of the line.
        colour: Its own colour, if it has one in every plot.
    """

    label: str
    values: Any
    kind: str = "measured"
    colour: str | None = None


def _get_terms(frame: Frame) -> TaskTerms:
    """Return the words for the task. Only classifiers have a margin γ, and so that column."""
    return TASK_TERMS["classification" if "log10_gamma" in frame else "regression"]


def _read_gaps(frame: Frame) -> list[Quantity]:
    """Read the measured gap, at the first class bound's γ, and each bound on it."""
    names, gap = _list_class_bounds(frame), frame["gap"]
    if names:
        gap = frame[f"{names[0]}_measured_gap"].fillna(gap)
    measured = Quantity("test − training", gap, colour="black")
    return [measured, *_read_class_bounds(frame, names, "log10_gap_bound")]


def _read_errors(frame: Frame) -> list[Quantity]:
    """Read the measured error, each bound on it, and the baseline."""
    error = "test_error" if frame["test_error"].notna().any() else "train_error"
    label = f"{CURVES[error][0]} {_get_terms(frame).measure}"
    found = [Quantity(label, frame[error], colour="black")]
    bounds = _read_class_bounds(frame, _list_class_bounds(frame), "error_bound")
    found += map(_mark_vacuous, [*bounds, _read_certificate(frame)])
    if "baseline_error" in frame:
        found.append(Quantity("baseline", frame["baseline_error"], "baseline", "grey"))
    return found


def _read_column(frame: Frame, column: str) -> list[Quantity]:
    """Read a column that the user asked for. Logarithms are turned into their values."""
    for name in _list_class_bounds(frame):
        if (part := column.removeprefix(f"{name}_")) != column and part in _BOUNDED:
            found = _read_class_bounds(frame, [name], part)
            return [q._replace(label=f"{q.label}, on the {_BOUNDED[part]}") for q in found]
    if column == "certificate":
        return [_mark_vacuous(_read_certificate(frame))]
    stem = built_in_part(column)
    kind = "bound" if _CERTIFIED.search(stem) else "measured"
    values = from_log10(frame[column]) if _is_logarithm(column) else frame[column]
    words = {"gap": "measured gap"}.get(stem, stem.replace("log10_", "").replace("_", " "))
    label = words + column.removeprefix(stem)
    return [Quantity(label, values, kind, "black" if stem.endswith("gap") else None)]


def _is_logarithm(column: str) -> bool:
    return "log10_" in built_in_part(column)


def _mark_vacuous(bound: Quantity) -> Quantity:
    return bound._replace(values=bound.values.mask(bound.values >= 1, np.inf))


def _list_class_bounds(frame: Frame) -> list[str]:
    return [name for name in CLASS_BOUNDS if f"{name}_kind" in frame]


def _read_class_bounds(frame: Frame, names: Sequence[str], part: str) -> Iterator[Quantity]:
    """Read one column of each class bound. Runs where it is "as printed" get their own curve."""
    for name in names:
        column, kinds = frame[f"{name}_{part}"], frame[f"{name}_kind"]
        # A missing value here was too large for a float.
        values = from_log10(column) if "log10_" in part else column.fillna(np.inf)
        for kind in kinds.dropna().unique():
            label = name_class_bound(name, kind)
            yield Quantity(label, values.where(kinds == kind), kind, CURVES[name][1])


def _read_certificate(frame: Frame) -> Quantity:
    """Read the main certificate, under a name that fits all the runs."""
    name, colour = CURVES["certificate"]
    if "picked_rows" in frame:
        name = PICKED_ROWS if frame["picked_rows"].notna().all() else "certificate"
    return Quantity(name, frame["certificate"], "bound", colour)


@dataclass(frozen=True)
class _ComparisonPlots:
    """Draws the quantities of a frame against its column `x`.

    Each combination of the settings in `groups` gets a colour.
    """

    frame: Frame
    x: str
    groups: list[str]

    def plot_gaps(self, axes: Axes) -> None:
        """Plot the size of the measured gap under its bounds, on a logarithmic axis."""
        self._draw(axes, _read_gaps(self.frame), as_sizes=True)
        set_log_axis(axes, shade_vacuous=True)
        self._finish(axes, "Gap against its bounds", f"gap in {_get_terms(self.frame).gap_loss}")

    def plot_errors(self, axes: Axes) -> None:
        """Plot the measured error under the bounds that are below 100%."""
        # A bound that is always vacuous keeps its place, and so its marker, but is not drawn.
        found = [
            each if np.isfinite(each.values).any() else each._replace(values=each.values.iloc[:0])
            for each in _read_errors(self.frame)
        ]
        self._draw(axes, found, as_sizes=False)
        set_percent_axis(axes)
        measure = _get_terms(self.frame).measure
        self._finish(axes, f"{measure.capitalize()}, under its bounds where below 100%", measure)

    def plot_columns(self, axes: Axes, names: Sequence[str]) -> None:
        """Plot these columns, on a logarithmic axis if any holds logarithms or a class bound."""
        found = [each for name in names for each in _read_column(self.frame, name)]
        are_logs = list(map(_is_logarithm, names))
        ranges_widely = any(built_in_part(name).endswith(_WIDE_RANGING) for name in names)
        is_logarithmic = any(are_logs) or ranges_widely
        label = found[0].label if len(found) == 1 else "value"
        if all(are_logs) and (self.frame[list(names)].abs() > _MAX_LOG10).any(axis=None):
            found = [Quantity(name, self.frame[name]) for name in names]
            is_logarithmic, label = False, "decimal logarithm"
        self._draw(axes, found, as_sizes=is_logarithmic)
        if is_logarithmic:
            set_log_axis(axes)
        self._finish(axes, "", label)

    def _finish(self, axes: Axes, title: str, label: str) -> None:
        is_mean = self.frame.duplicated([self.x, *self.groups]).any()
        label += ", mean over seeds" if is_mean else ""
        label_plot(axes, title, _AXIS_NAMES.get(self.x, self.x), label)

    @property
    def _is_categorical(self) -> bool:
        values = self.frame[self.x]
        return not (is_numeric_dtype(values) and values.dtype != bool and np.isfinite(values).all())

    def _draw(self, axes: Axes, found: list[Quantity], *, as_sizes: bool) -> None:
        """Draw a curve for each quantity and group, and a cross on runs that learned nothing.

        Colour tells the groups apart, the marker the quantities, and the line style their kinds.
        With `as_sizes` the absolute values are drawn, as a logarithmic axis needs.
        """
        frame, positions = self.frame, self._place_on_axis(axes)
        # Numbered before any is dropped, so that a bound has the same marker in both plots.
        drawn = [(j, each) for j, each in enumerate(found) if each.values.notna().any()]
        parts = list(frame.groupby(self.groups, dropna=False, sort=False)) if self.groups else []
        colours, curves = _choose_group_colours(len(parts)), []
        for number, (values, part) in enumerate(parts or [((), frame)]):
            for j, quantity in drawn:
                style = self._style(j, quantity)
                if parts:
                    name = self._group_name(values) if len(drawn) == 1 else None
                    style |= {"color": colours[number], "label": name}
                curves.append((positions[part.index], quantity.values[part.index], style))
        # On a categorical axis the curves stand side by side, so that none hides another.
        spread = min(0.3, 0.07 * (len(curves) - 1)) * self._is_categorical
        shifts = np.linspace(-spread, spread, len(curves))
        means = [
            self._curve(axes, x + shift, values, style, as_sizes)
            for (x, values, style), shift in zip(curves, shifts, strict=True)
        ]
        if len(drawn) > 1 and parts:
            for colour, (values, _) in zip(colours, parts, strict=True):
                axes.fill([], [], color=colour, label=self._group_name(values))
            for j, quantity in drawn:
                axes.plot([], [], **self._style(j, quantity._replace(colour="grey")))
        for mean, (*_, style) in zip(means, curves, strict=True):
            if as_sizes:
                mark_negative(axes, mean.index, mean, style["color"], style["marker"])
            else:
                mark_edge(axes, mean.index[mean == np.inf], style["color"], "vacuous", top=True)
        if self.x != "epoch" and drawn and (flagged := frame["flag"].fillna("") != "").any():
            heights = drawn[0][1].values[flagged]
            place = positions[flagged] + shifts[0], heights.abs() if as_sizes else heights
            label = "constant, or no better than the baseline"
            axes.scatter(*place, color="red", marker="x", label=label)

    def _style(self, number: int, quantity: Quantity) -> dict[str, Any]:
        is_baseline = quantity.kind == "baseline"
        marker = "_" if is_baseline else _MARKERS[number % len(_MARKERS)]
        return {
            "linestyle": "" if self._is_categorical else LINES[quantity.kind],
            "marker": "" if is_baseline and not self._is_categorical else marker,
            "markersize": 6 if self._is_categorical else 4,
            "color": quantity.colour or COLOURS[number % len(COLOURS)],
            "label": legend_label(quantity.label),
        }

    def _curve(self, axes: Axes, x: Any, values: Any, style: dict[str, Any], as_sizes: bool) -> Any:
        """Draw the mean and the range. Where one seed's bound is vacuous, so is the mean."""
        groups = values.groupby(x)
        low, high = groups.min(), groups.max()
        mean = groups.mean().mask(high == np.inf, np.inf)
        if as_sizes:  # Values of both signs reach down to a size of 0.
            low, high = np.maximum(np.maximum(low, -high), 0), np.maximum(high, -low)
        axes.plot(mean.index, mean.abs() if as_sizes else mean, **style)
        if self._is_categorical:
            axes.vlines(mean.index, low, high, color=style["color"], alpha=0.5)
        else:
            axes.fill_between(mean.index, low, high, color=style["color"], alpha=0.15, linewidth=0)
        return mean

    def _group_name(self, values: Sequence[Any]) -> str:
        pairs = zip(self.groups, values, strict=True)
        return ", ".join(
            f"{'m' if name == 'subset' else name} = {_format_setting(v)}" for name, v in pairs
        )

    def _place_on_axis(self, axes: Axes) -> Any:
        """Scale and label the x axis, and return each row's place on it."""
        values = self.frame[self.x]
        distinct = list(values.unique())
        if self._is_categorical:
            texts = list(dict.fromkeys(map(_format_setting, distinct)))
            is_crowded = len(texts) * (1 + max(map(len, texts))) > _MAX_UPRIGHT_CHARACTERS
            axes.set_xticks(range(len(texts)), texts, **PLAIN_TEXT)
            for tick in axes.get_xticklabels() if is_crowded else ():
                tick.set(rotation=35 if len(texts) < 15 else 80, rotation_mode="anchor", ha="right")
            axes.set_xlim(-0.5, len(texts) - 0.5)
            return values.map(lambda value: texts.index(_format_setting(value)))
        if self.x != "epoch":
            if min(distinct) > 0 and max(distinct) >= 10 * min(distinct):
                axes.set_xscale("log")
            if len(distinct) <= 8:
                axes.set_xticks(distinct, list(map(_format_setting, distinct)))
                axes.set_xticks([], minor=True)
        return values


def _choose_group_colours(count: int) -> Sequence[Any]:
    if count <= len(COLOURS):
        return COLOURS[:count]
    return [matplotlib.colormaps["turbo"](number / (count - 1)) for number in range(count)]


def _format_setting(value: Any) -> str:
    if value is None or value != value:
        return "default"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
