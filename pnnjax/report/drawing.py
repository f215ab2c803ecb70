"""What all plots share: their look, their axes and their files."""

import io
import math
from typing import Any, cast

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import offset_copy

from pnnjax.report.tables import BOUND_NAMES

# About how many characters fit across a plot.
_LEGEND_WIDTH = 72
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
LINES = {"bound": "-", "as printed": "--", "measured": "-.", "baseline": ":"}
"""The style of a line, by the kind of its number."""
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
"""The style of text that may be the user's, in which no character is markup."""


def legend_label(text: str) -> str:
    """Keep a name in the legend, which would drop one that begins with an underscore."""
    return f" {text}" if text.startswith("_") else text


def panels(count: int, *, fitted: bool = False) -> tuple[Figure, list[Axes]]:
    """A figure with two plots to a row, and room for a legend under each.

    A `fitted` one has a single row, and makes room for labels and legends of any size.
    """
    if fitted:
        figure = Figure(figsize=(5.5 * count, 5.2), layout="constrained")
        return figure, list(figure.subplots(1, count, squeeze=False).flat)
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
    axes.set_xlabel(xlabel, **AS_TYPED)
    axes.set_ylabel(ylabel, **AS_TYPED)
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
            text.set(**AS_TYPED)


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
