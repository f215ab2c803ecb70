"""What all plots share: their look, their axes and their files."""

import io
import math
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from pnnjax.report.tables import BOUND_NAMES

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
CURVES = {
    "printed": (BOUND_NAMES["printed"], COLOURS[1]),
    "repaired": (BOUND_NAMES["repaired"], COLOURS[0]),
    "peeling": (BOUND_NAMES["peeling"], COLOURS[3]),
    "tensor": (BOUND_NAMES["tensor"], COLOURS[0]),
    "fourth_moment": (BOUND_NAMES["fourth_moment"], COLOURS[5]),
    "tensor_margin": ("Tensor margin bound", COLOURS[3]),
    "certificate": ("PAC-Bayes certificate", COLOURS[2]),
    "test_error": ("test", "black"),
    "validation_error": ("validation", "grey"),
    "train_error": ("training", COLOURS[4]),
}
"""The name and the colour of each quantity."""
PICKED_ROWS = "Picked-rows certificate"


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """A figure with two plots to a row, and room for a legend under each."""
    rows, columns = math.ceil(count / 2), min(count, 2)
    # Fixed margins: a layout engine would draw the figure twice.
    figure = Figure(figsize=(5.5 * columns, 4.6 * rows))
    margins = {"left": 0.16 / columns, "right": 0.98, "top": 1 - 0.08 / rows, "bottom": 0.32 / rows}
    spacing = {"hspace": 0.62, "wspace": 0.22}
    grid = list(figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def finish(axes: Axes, title: str, xlabel: str, ylabel: str, columns: int = 2) -> None:
    """Label a plot, and put its legend under it."""
    axes.set_title(title, loc="left", fontsize=11, y=1.0)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if xlabel in ("epoch", "round"):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if axes.get_legend_handles_labels()[0]:
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.17)}
        axes.legend(fontsize=8.5, frameon=False, ncols=columns, handlelength=2.6, **place)


def power_axis(axes: Axes) -> None:
    """Label an axis of decimal logarithms, which can span more than a float can."""
    low, high = axes.get_ylim()
    axes.set_ylim(math.floor(low), math.ceil(high))
    axes.yaxis.set_major_locator(MaxNLocator(7, integer=True))
    axes.yaxis.set_major_formatter(
        FuncFormatter(lambda v, _: f"{10**v:g}" if abs(v) <= 3 else f"1e{v:.6g}")
    )


def gap_axis(axes: Axes) -> None:
    """A `power_axis` on which gaps of 1 or more, which no loss in [0, 1] can have, are shaded."""
    power_axis(axes)
    if (top := axes.get_ylim()[1]) > 0:
        axes.axhspan(0, top, color="grey", alpha=0.1, linewidth=0, label="above 1: says nothing")


def percent_axis(axes: Axes) -> None:
    """An axis of errors, from 0."""
    axes.set_ylim(0, min(axes.get_ylim()[1], 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def as_svg(figure: Figure) -> str:
    """The figure as an element of a page, the same at every drawing."""
    drawn = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pnnjax"}):
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(drawn, format="svg", metadata=blank, bbox_inches=_whole(figure))
    return drawn.getvalue()[drawn.getvalue().index("<svg") :]


def _whole(figure: Figure) -> Any:
    """Measuring the figure takes as long as drawing it, so only a long legend asks for it."""
    legends = (axes.get_legend() for axes in figure.axes)
    return "tight" if any(legend and len(legend.texts) > 10 for legend in legends) else None
