"""Plots of a run's history."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pnnjax.report.tables import BOUND_NAMES
from pnnjax.training.metrics.base import Record

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINES = {"bound": "-", "as printed": "--"}
_BOUND_COLOURS = {"printed": COLOURS[1], "tensor": COLOURS[0], "repaired": COLOURS[0]}


def _curve(axes: Axes, history: Sequence[Record], read: Callable[..., Any], **style: Any) -> None:
    values = [read(record) for record in history]
    if any(value is not None for value in values):
        epochs = [record["epoch"] for record in history]
        axes.plot(epochs, [math.nan if v is None else v for v in values], markersize=3, **style)


def _finish(axes: Axes, title: str, ylabel: str, columns: int = 1) -> None:
    axes.set_title(title, loc="left", fontsize=11, y=1.0)
    axes.set(xlabel="epoch", ylabel=ylabel)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if axes.get_legend_handles_labels()[0]:
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.17)}
        axes.legend(fontsize=8.5, frameon=False, ncols=columns, **place)


def _power_axis(axes: Axes) -> None:
    """Label an axis of decimal logarithms, which can span more than a float can."""
    low, high = axes.get_ylim()
    axes.set_ylim(math.floor(low), math.ceil(high))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda v, _: f"1e{v:.6g}" if v else "1"))


def plot_gap(axes: Axes, history: Sequence[Record]) -> None:
    """The measured gap under each bound on it."""
    for key, bound in history[-1]["bounds"].items():
        kind = bound["gap"]["kind"]
        style = {"color": _BOUND_COLOURS.get(key), "linestyle": _LINES[kind]}
        label = f"{BOUND_NAMES.get(key, key)} ({kind}{', vacuous' * bound['vacuous']})"
        _curve(axes, history, lambda r, k=key: r["bounds"][k]["gap"]["log10"], label=label, **style)
    _curve(
        axes,
        history,
        lambda r: math.log10(abs(r["gap"])) if r["gap"] else None,
        label="|test − training| (measured)",
        color="black",
        marker="o",
        linestyle="-.",
    )
    axes.axhline(0, color="grey", linewidth=0.8)
    _power_axis(axes)
    loss = "ramp loss" if "train_ramp_loss" in history[-1] else "clipped loss"
    _finish(axes, "Gap against its bounds", f"gap in {loss} (log scale)")


def plot_errors(axes: Axes, history: Sequence[Record]) -> None:
    """Learning curves under the certificates."""
    for key, name, colour in (
        ("tensor_margin", "tensor margin bound", COLOURS[3]),
        ("certificate", "PAC-Bayes certificate", COLOURS[2]),
    ):
        _curve(
            axes,
            history,
            lambda r, k=key: min(r["certificates"][k]["value"], 1) if "certificates" in r else None,
            label=name,
            color=colour,
        )
    for key, name, colour in (("test", "test", "black"), ("train", "training", COLOURS[4])):
        style = {"color": colour, "marker": "o", "linestyle": "-."}
        _curve(axes, history, lambda r, k=key: r[f"{k}_error"], label=f"{name} (measured)", **style)
    is_error = "train_ramp_loss" in history[-1]
    axes.set_ylim(0, 1.03 if is_error else None)
    _finish(axes, "Learning curves", "error (bounds cut at 1)" if is_error else "clipped loss", 2)


def plot_margins(axes: Axes, history: Sequence[Record]) -> None:
    """Quantiles of the training margins, and the γ that the gap is tracked at."""
    for j, entry in enumerate(history[-1]["margin_quantiles"]):

        def read(record: Record, j: int = j) -> float | None:
            quantile = record["margin_quantiles"][j]
            return quantile["log10"] if quantile["sign"] > 0 else None

        _curve(axes, history, read, label=f"{entry['q']:.0%}", color=COLOURS[j], marker="o")
    _curve(axes, history, lambda r: r["log10_gamma"], label="γ", color="black", linestyle=":")
    _power_axis(axes)
    _finish(axes, "Quantiles of training margins, where positive", "margin (log scale)", 6)


def plot_norms(axes: Axes, history: Sequence[Record]) -> None:
    """Each matrix's (q,p) norm over its radius."""
    count = len(history[-1]["layers"])
    for j in range(count):
        _curve(
            axes,
            history,
            lambda r, j=j: r["layers"][j]["norm"] / r["layers"][j]["radius"],
            label=f"W{j + 1}" if count <= 12 else None,
            color=COLOURS[j % 6],
            marker="osD^v<"[j // 6 % 6],
        )
    axes.axhline(1, color="black", linewidth=0.8, linestyle=":", label="radius")
    axes.set_ylim(0, max(1.1, axes.get_ylim()[1]))
    _finish(axes, "Norms against their radii", "(q,p) norm / radius", 5)


def _grid(rows: int) -> tuple[Figure, list[Axes]]:
    # Fixed margins: a layout engine would draw the figure twice.
    figure = Figure(figsize=(11, 4.2 * rows))
    margins = {"left": 0.08, "right": 0.98, "top": 1 - 0.08 / rows, "bottom": 0.28 / rows}
    grid = figure.subplots(rows, 2, gridspec_kw=margins | {"hspace": 0.56, "wspace": 0.22})
    return figure, list(grid.flat)


def history_figure(history: Sequence[Record]) -> Figure:
    """All the plots of one run."""
    plots = [plot_gap, plot_errors, plot_norms]
    if "margin_quantiles" in history[-1]:
        plots.insert(2, plot_margins)
    figure, panels = _grid(2)
    for plot, axes in zip(plots, panels, strict=False):
        plot(axes, history)
    for axes in panels[len(plots) :]:
        axes.remove()
    return figure


def comparison_figure(histories: Sequence[Sequence[Record]]) -> Figure:
    """Test error and certificate over training, with runs numbered from 1."""
    figure, panels = _grid(1)
    for axes, key, title in zip(
        panels,
        ("test_error", "certificate"),
        ("Test error (measured)", "PAC-Bayes certificate (bound)"),
        strict=True,
    ):
        for j, history in enumerate(histories):
            style = {"color": COLOURS[j % 7], "marker": "osD^v<"[j // 7 % 6]}
            label = f"run {j + 1}" if len(histories) <= 18 else None
            _curve(axes, history, lambda r, key=key: r[key], label=label, **style)
        axes.set_ylim(bottom=0)
        _finish(axes, title, "error", 5)
    return figure
