"""What all plots share: their colours, their layout, and their scales.

Bounds span many orders of magnitude, and a measured gap may be negative. The logarithmic axis here
shows both without hiding a point: it marks what falls outside, and draws a negative value's size.
"""

import io
import math
from collections.abc import Sequence
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter
from matplotlib.transforms import offset_copy
from numpy.typing import ArrayLike

from pnnjax.report.wording import BOUND_NAMES
from pnnjax.utils.arrays import HostArray

# About how many characters fit across a plot.
_LEGEND_WIDTH = 72
# A bound above this says no more than one at it, and would flatten every other curve.
_LOG_CEILING = 1e4
# The logarithmic axis reaches this factor beyond its curves.
_LOG_MARGIN = 1.6

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
CURVES = {
    "printed": (BOUND_NAMES["printed"], COLOURS[1]),
    "repaired": (BOUND_NAMES["repaired"], COLOURS[0]),
    "peeling": (BOUND_NAMES["peeling"], COLOURS[3]),
    "tensor": (BOUND_NAMES["tensor"], COLOURS[0]),
    "suited_tensor": (BOUND_NAMES["suited_tensor"], "#6A3D9A"),
    "fourth_moment": (BOUND_NAMES["fourth_moment"], COLOURS[5]),
    "tensor_margin": ("Tensor margin bound", COLOURS[3]),
    "certificate": ("PAC-Bayes certificate", COLOURS[2]),
    "test_error": ("test", "black"),
    "validation_error": ("validation", "grey"),
    "train_error": ("training", COLOURS[4]),
}
"""The name and the colour of each quantity."""
PICKED_ROWS = "Picked-rows certificate"
LINES = {"bound": "-", "as printed": "--", "measured": "-.", "baseline": ":"}
"""The style of a line, by the kind of its number."""
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""The style of text that may be the user's, in which no character is markup."""


def legend_label(text: str) -> str:
    """Keep a name in the legend, which would drop one that begins with an underscore."""
    return f" {text}" if text.startswith("_") else text


def make_panels(count: int) -> tuple[Figure, list[Axes]]:
    """Make a figure with two plots to a row, and room for a legend under each."""
    rows, columns = math.ceil(count / 2), min(count, 2)
    # Fixed margins: a layout engine would draw the figure twice.
    figure = Figure(figsize=(5.5 * columns, 4.6 * rows))
    margins = {"left": 0.16 / columns, "right": 0.98, "top": 1 - 0.08 / rows, "bottom": 0.32 / rows}
    spacing = {"hspace": 0.62, "wspace": 0.22}
    grid = list(figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def label_plot(axes: Axes, title: str, xlabel: str, ylabel: str, columns: int = 2) -> None:
    """Label a plot, and put its legend under it in at most this many `columns`."""
    axes.set_title(title, loc="left", fontsize=11, y=1.0)
    axes.set_xlabel(xlabel, **PLAIN_TEXT)
    axes.set_ylabel(ylabel, **PLAIN_TEXT)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if xlabel in ("epoch", "round"):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if labels := axes.get_legend_handles_labels()[1]:
        slanted = (tick for tick in axes.get_xticklabels() if tick.get_rotation())
        pixels = max((tick.get_window_extent().height for tick in slanted), default=0)
        figure = cast(Figure, axes.figure)
        under = offset_copy(axes.transAxes, figure, y=-max(0.5, 0.35 + pixels / figure.dpi))
        place: dict[str, Any] = {"bbox_to_anchor": (0.5, 0), "bbox_transform": under}
        place["ncols"] = max(1, min(columns, _LEGEND_WIDTH // max(map(len, labels))))
        look: dict[str, Any] = {"fontsize": 8.5, "frameon": False, "handlelength": 2.6}
        for text in axes.legend(loc="upper center", **look, **place).get_texts():
            text.set(**PLAIN_TEXT)


def add_upper_axes(axes: Axes) -> Axes:
    """Give the top of a plot to a second one, whose heights are powers of ten of any size."""
    place = axes.get_position()
    axes.set_position((place.x0, place.y0, place.width, 0.52 * place.height))
    upper = axes.inset_axes((0, 1.1, 1, 0.82), sharex=axes, facecolor="#f2f2f2")
    upper.tick_params(labelbottom=False)
    upper.yaxis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5, 10)))
    upper.yaxis.set_major_formatter(FuncFormatter(lambda power, _: f"$10^{{{power:g}}}$"))
    upper.set_ylabel("vacuous bounds")
    upper.spines[["top", "right"]].set_visible(False)
    upper.grid(alpha=0.25)
    return upper


def set_percent_axis(axes: Axes) -> None:
    """Show the y axis in percent, from 0 to at most 100."""
    axes.set_ylim(0, min(axes.get_ylim()[1], 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def render_svg(figure: Figure) -> str:
    """Render a figure as an HTML element, with no date or random names that would vary."""
    drawn = io.StringIO()
    # Cropping takes as long as drawing, so it is done only where a long legend may not fit.
    legends = (axes.get_legend() for axes in figure.axes)
    crop = "tight" if any(legend and len(legend.texts) > 10 for legend in legends) else None
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pnnjax"}):
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(drawn, format="svg", metadata=blank, bbox_inches=crop)
    return drawn.getvalue()[drawn.getvalue().index("<svg") :]


def from_log10(log10: Any) -> Any:
    """Raise 10 to these powers. An overflow gives infinity, which is drawn as off the scale."""
    with np.errstate(over="ignore"):
        return 10.0**log10


def mark_negative(axes: Axes, x: ArrayLike, values: ArrayLike, colour: Any, marker: str) -> None:
    """Hollow out the markers of the negative values, on a curve that shows their sizes."""
    x, values = np.asarray(x), np.asarray(values, float)
    if (negative := values < 0).any():
        look = {"marker": marker, "markersize": 6, "markerfacecolor": "white", "color": colour}
        axes.plot(x[negative], -values[negative], linestyle="", zorder=3, **look)
        _add_to_legend(axes, "negative: its size is drawn", marker, "white")


def set_log_axis(
    axes: Axes,
    *,
    shade_vacuous: bool = False,
    like: Sequence[Axes] = (),
    ceiling: float = _LOG_CEILING,
) -> None:
    """Make the y axis logarithmic, and mark the points that fall outside it.

    Args:
        axes: A plot whose curves have been drawn. They hold values, and not their logarithms.
        shade_vacuous: Shade the part above 1, where a bound says nothing.
        like: Other plots whose curves the axis must cover too.
        ceiling: Values above this are off the scale, provided that some value is below 1.
    """
    curves = [(line, np.asarray(line.get_ydata(), float)) for line in axes.lines]
    lines = (line for each in (axes, *like) for line in each.lines)
    heights = np.concatenate([[], *(np.asarray(line.get_ydata(), float) for line in lines)])
    low, high = _log_limits(heights[np.isfinite(heights) & (heights > 0)], ceiling)
    axes.set_ylim(low, high)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    if high > 10 * low:
        axes.yaxis.set_minor_formatter(NullFormatter())
    for line, y in curves:
        x = np.asarray(line.get_xdata())
        mark_edge(axes, x[y > high], line.get_color(), "off the scale", top=True)
        mark_edge(axes, x[y < low], line.get_color(), "0, or off the scale", top=False)
    if shade_vacuous and high > 1:
        axes.axhspan(1, high, color="grey", alpha=0.1, linewidth=0, label="above 1: says nothing")


def _log_limits(heights: HostArray, ceiling: float) -> tuple[float, float]:
    if not len(heights):
        return 0.1, 10.0
    low, high = max(heights.min(), 1e-100), min(heights.max(), 1e100)
    if low < 1 and high > ceiling:
        high = max(heights[heights <= ceiling].max(), 10)
    return min(low, high) / _LOG_MARGIN, high * _LOG_MARGIN


def mark_edge(axes: Axes, x: ArrayLike, colour: Any, label: str, *, top: bool) -> None:
    """Put a triangle on the edge of the plot at each of these places."""
    if count := np.size(x):
        marker = "^" if top else "v"
        place: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.scatter(x, [int(top)] * count, color=colour, marker=marker, zorder=3, **place)
        _add_to_legend(axes, label, marker, "grey")


def _add_to_legend(axes: Axes, label: str, marker: str, filling: str) -> None:
    """Explain a marker in the legend, once."""
    if label not in axes.get_legend_handles_labels()[1]:
        axes.scatter([], [], marker=marker, facecolor=filling, edgecolor="grey", label=label)
