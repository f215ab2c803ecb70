"""A logarithmic axis for gaps and bounds. Its lines hold the values, and not their logarithms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter
from numpy.typing import ArrayLike

from pnnjax.utils.arrays import HostArray

# A bound above this is no more telling than one at it, and would flatten every other curve.
CEILING = 1e4
_MARGIN = 1.6
NEGATIVE = "negative: its size is drawn"
OFF_SCALE = "off the scale"


def from_log10(log10: Any) -> Any:
    """Give the values. One beyond any float is infinite, and is drawn as off the scale."""
    with np.errstate(over="ignore"):
        return 10.0**log10


def mark_negative(axes: Axes, x: ArrayLike, values: ArrayLike, colour: Any, marker: str) -> None:
    """Hollow out the markers of the negative values, on a curve that shows their sizes."""
    x, values = np.asarray(x), np.asarray(values, float)
    if (negative := values < 0).any():
        look = {"marker": marker, "markersize": 6, "markerfacecolor": "white", "color": colour}
        axes.plot(x[negative], -values[negative], linestyle="", zorder=3, **look)
        _explain(axes, NEGATIVE, marker, "white")


def log_axis(
    axes: Axes, *, shade_vacuous: bool = False, like: Sequence[Axes] = (), ceiling: float = CEILING
) -> None:
    """Scale the axis to its curves and those of `like`, and mark the points that fall outside."""
    curves = [(line, np.asarray(line.get_ydata(), float)) for line in axes.lines]
    lines = (line for each in (axes, *like) for line in each.lines)
    heights = np.concatenate([[], *(np.asarray(line.get_ydata(), float) for line in lines)])
    low, high = _limits(heights[np.isfinite(heights) & (heights > 0)], ceiling)
    axes.set_ylim(low, high)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    if high > 10 * low:
        axes.yaxis.set_minor_formatter(NullFormatter())
    for line, y in curves:
        x = np.asarray(line.get_xdata())
        mark_edge(axes, x[y > high], line.get_color(), OFF_SCALE, top=True)
        mark_edge(axes, x[y < low], line.get_color(), f"0, or {OFF_SCALE}", top=False)
    if shade_vacuous and high > 1:
        axes.axhspan(1, high, color="grey", alpha=0.1, linewidth=0, label="above 1: says nothing")


def _limits(heights: HostArray, ceiling: float) -> tuple[float, float]:
    if not len(heights):
        return 0.1, 10.0
    low, high = max(heights.min(), 1e-100), min(heights.max(), 1e100)
    if low < 1 and high > ceiling:
        high = max(heights[heights <= ceiling].max(), 10)
    return min(low, high) / _MARGIN, high * _MARGIN


def mark_edge(axes: Axes, x: ArrayLike, colour: Any, label: str, *, top: bool) -> None:
    """Put a triangle on the edge of the plot at each of these places."""
    if count := np.size(x):
        marker = "^" if top else "v"
        place: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.scatter(x, [int(top)] * count, color=colour, marker=marker, zorder=3, **place)
        _explain(axes, label, marker, "grey")


def _explain(axes: Axes, label: str, marker: str, filling: str) -> None:
    if label not in axes.get_legend_handles_labels()[1]:
        axes.scatter([], [], marker=marker, facecolor=filling, edgecolor="grey", label=label)
