"""Several runs against a setting: means over seeds, with the range from least to largest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from pandas.api.types import is_numeric_dtype

from pnnjax.errors import PnnjaxError
from pnnjax.report import quantities
from pnnjax.report.drawing import (
    AS_TYPED,
    COLOURS,
    LINES,
    finish,
    legend_label,
    panels,
    percent_axis,
)
from pnnjax.report.frames import SEEDS, built_in_part
from pnnjax.report.log_axis import log_axis, mark_edge, mark_negative
from pnnjax.report.quantities import Frame, Quantity

_AXIS_NAMES = {"subset": "training rows m", "rows": "training rows m", "depth": "depth d"}
_WIDE_RANGING = ("_error_bound", "_complexity")
_PLOT_HEIGHT = 3.6
_MARKERS = "osDPX*ph"
# Upright labels of more characters than this in all would run into each other.
_ROOM_FOR_LABELS = 52
# Beyond these decimal logarithms, Matplotlib cannot draw the values.
_LARGEST_LOG10 = 100


def default_axis(frame: Frame, varied: Sequence[str]) -> str:
    """The varied setting with the most values, numbers first, or the epoch if only seeds vary."""

    def merit(name: str) -> tuple[bool, int]:
        return is_numeric_dtype(frame[name]), frame[name].nunique()

    return max((name for name in varied if name not in SEEDS), key=merit, default="epoch")


def comparison_figure(
    frame: Frame, varied: Sequence[str], x: str, y: str | Sequence[str] | None = None
) -> Figure:
    """The columns `y` against `x`; by default the gap and the errors under their bounds."""
    if "train_error" not in frame:
        raise PnnjaxError("no run has finished; results.csv has each one's status and any failure")
    columns, x = [y] if isinstance(y, str) else list(y or ()), "rows" if x == "m" else x
    for name in (x, *columns):
        if name not in frame or not (name == x or is_numeric_dtype(frame[name])):
            raise PnnjaxError(f"{name!r} is no column to plot; use one of {', '.join(frame)}")
    on_axis = (x, "subset") if x == "rows" else (x,)
    groups = [name for name in varied if name not in (*on_axis, *SEEDS)]
    plot = _Plot(frame[frame["train_error"].notna()], x, groups)
    figure, plots = panels(1 if columns else 2, fitted=True)
    if columns:
        plot.columns(plots[0], columns)
    else:
        plot.gaps(plots[0])
        plot.errors(plots[1])
    # The figure grows with its labels and legends, so that they do not squeeze the plots.
    below = max(axes.bbox.y0 - cast(Bbox, axes.get_tightbbox()).y0 for axes in plots)
    figure.set_figheight(_PLOT_HEIGHT + below / figure.dpi)
    return figure


@dataclass(frozen=True)
class _Plot:
    frame: Frame
    x: str
    groups: list[str]
    """The other settings that vary. Each combination of them has a colour."""

    def gaps(self, axes: Axes) -> None:
        self._draw(axes, quantities.gaps(self.frame), as_sizes=True)
        log_axis(axes, shade_vacuous=True)
        loss = "ramp loss" if "log10_gamma" in self.frame else "clipped loss"
        self._finish(axes, "Gap against its bounds", f"gap in {loss}")

    def errors(self, axes: Axes) -> None:
        # One that is vacuous throughout keeps its place, and so its marker, but is not drawn.
        found = [
            each if np.isfinite(each.values).any() else each._replace(values=each.values.iloc[:0])
            for each in quantities.errors(self.frame)
        ]
        self._draw(axes, found, as_sizes=False)
        percent_axis(axes)
        measure = quantities.measure_of(self.frame)
        self._finish(axes, f"{measure.capitalize()}, under its bounds where below 100%", measure)

    def columns(self, axes: Axes, names: Sequence[str]) -> None:
        """Draw values. If any column holds logarithms or a class bound, the axis is logarithmic."""
        found = [each for name in names for each in quantities.from_column(self.frame, name)]
        are_logs = list(map(quantities.is_logarithm, names))
        ranges_widely = any(built_in_part(name).endswith(_WIDE_RANGING) for name in names)
        is_logarithmic = any(are_logs) or ranges_widely
        label = found[0].label if len(found) == 1 else "value"
        if all(are_logs) and (self.frame[list(names)].abs() > _LARGEST_LOG10).any(axis=None):
            found = [Quantity(name, self.frame[name]) for name in names]
            is_logarithmic, label = False, "decimal logarithm"
        self._draw(axes, found, as_sizes=is_logarithmic)
        if is_logarithmic:
            log_axis(axes)
        self._finish(axes, "", label)

    def _finish(self, axes: Axes, title: str, label: str) -> None:
        is_mean = self.frame.duplicated([self.x, *self.groups]).any()
        label += ", mean over seeds" if is_mean else ""
        finish(axes, title, _AXIS_NAMES.get(self.x, self.x), label)

    @property
    def _is_categorical(self) -> bool:
        values = self.frame[self.x]
        return not (is_numeric_dtype(values) and values.dtype != bool and np.isfinite(values).all())

    def _draw(self, axes: Axes, found: list[Quantity], *, as_sizes: bool) -> None:
        """Colour tells the groups apart, a marker the quantities, and a line's style their kind."""
        frame, positions = self.frame, self._positions(axes)
        # Numbered before any is dropped, so that a bound has the same marker in both plots.
        drawn = [(j, each) for j, each in enumerate(found) if each.values.notna().any()]
        parts = list(frame.groupby(self.groups, dropna=False, sort=False)) if self.groups else []
        curves = []
        for number, (values, part) in enumerate(parts or [((), frame)]):
            for j, quantity in drawn:
                style = self._style(j, quantity)
                if parts:
                    name = self._group_name(values) if len(drawn) == 1 else None
                    style |= {"color": _colour(number, len(parts)), "label": name}
                curves.append((positions[part.index], quantity.values[part.index], style))
        # On a categorical axis the curves stand side by side, so that none hides another.
        spread = min(0.3, 0.07 * (len(curves) - 1)) * self._is_categorical
        shifts = np.linspace(-spread, spread, len(curves))
        means = [
            self._curve(axes, x + shift, values, style, as_sizes)
            for (x, values, style), shift in zip(curves, shifts, strict=True)
        ]
        if len(drawn) > 1 and parts:
            for number, (values, _) in enumerate(parts):
                axes.fill([], [], color=_colour(number, len(parts)), label=self._group_name(values))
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
        return ", ".join(f"{'m' if name == 'subset' else name} = {_text(v)}" for name, v in pairs)

    def _positions(self, axes: Axes) -> Any:
        """Each row's place on the x axis, which this also scales and labels."""
        values = self.frame[self.x]
        distinct = list(values.unique())
        if self._is_categorical:
            texts = list(dict.fromkeys(map(_text, distinct)))
            is_crowded = len(texts) * (1 + max(map(len, texts))) > _ROOM_FOR_LABELS
            axes.set_xticks(range(len(texts)), texts, **AS_TYPED)
            for tick in axes.get_xticklabels() if is_crowded else ():
                tick.set(rotation=35 if len(texts) < 15 else 80, rotation_mode="anchor", ha="right")
            axes.set_xlim(-0.5, len(texts) - 0.5)
            return values.map(lambda value: texts.index(_text(value)))
        if self.x != "epoch":
            if min(distinct) > 0 and max(distinct) >= 10 * min(distinct):
                axes.set_xscale("log")
            if len(distinct) <= 8:
                axes.set_xticks(distinct, list(map(_text, distinct)))
                axes.set_xticks([], minor=True)
        return values


def _colour(number: int, count: int) -> Any:
    if count <= len(COLOURS):
        return COLOURS[number]
    return matplotlib.colormaps["turbo"](number / (count - 1))


def _text(value: Any) -> str:
    if value is None or value != value:
        return "default"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
