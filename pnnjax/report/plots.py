"""Plots of a run's history."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pnnjax.report.drawing import (
    COLOURS,
    CURVES,
    finish,
    gap_axis,
    panels,
    percent_axis,
    power_axis,
)
from pnnjax.runs.frames import flat
from pnnjax.training.records import Record

_LINES = {"bound": "-", "as printed": "--"}
_MEASURED = {"marker": "o", "linestyle": "-."}


def _curve(axes: Axes, history: Sequence[Record], values: Iterable[Any], **style: Any) -> None:
    """Draw the values that there are, or nothing."""
    heights = [math.nan if value is None else value for value in values]
    if not all(map(math.isnan, heights)):
        # A bound that exists at one evaluation alone would be an invisible line.
        style.setdefault("marker", "s" if sum(map(math.isfinite, heights)) == 1 else None)
        axes.plot([record["epoch"] for record in history], heights, markersize=3, **style)


def _style(name: str, kind: str = "bound") -> dict[str, Any]:
    label, colour = CURVES.get(name, (name, None))
    return {"label": label, "color": colour, "linestyle": _LINES.get(kind, ":")}


def plot_gap(axes: Axes, history: Sequence[Record]) -> None:
    """The measured gap under each bound on it."""
    rows, bounds = [flat(record) for record in history], history[-1]["bounds"]
    for name, bound in bounds.items():
        heights = (row.get(f"{name}_log10_gap_bound") for row in rows)
        _curve(axes, history, heights, **_style(name, bound["gap"]["kind"]))
    least = min(bounds, key=lambda name: bounds[name]["error"]["log10"], default=None)
    gaps = (row.get(f"{least}_measured_gap", row["gap"]) for row in rows)
    heights = (math.log10(abs(gap)) if gap else None for gap in gaps)
    _curve(axes, history, heights, label="|test − training| (measured)", color="black", **_MEASURED)
    gap_axis(axes)
    loss = "ramp loss" if "train_ramp_loss" in history[-1] else "clipped loss"
    finish(axes, "Gap against its bounds", "epoch", f"gap in {loss} (log scale)")


def plot_errors(axes: Axes, history: Sequence[Record]) -> None:
    """Learning curves under the bounds, where those are below 100%."""
    rows, last = [flat(record) for record in history], history[-1]
    columns = {f"{n}_error_bound": _style(n, b["error"]["kind"]) for n, b in last["bounds"].items()}
    columns |= {name: _style(name) for name in last.get("certificates", {}) if name != "held_out"}
    for column, style in columns.items():
        values = (row.get(column) for row in rows)
        _curve(axes, history, (v if v is not None and v < 1 else None for v in values), **style)
    for column in ("test_error", "validation_error", "train_error"):
        _curve(axes, history, (row.get(column) for row in rows), **_style(column) | _MEASURED)
    if "baseline_error" in last:
        axes.axhline(last["baseline_error"], color="grey", linestyle=":", label="baseline")
    percent_axis(axes)
    measure = "error" if "train_ramp_loss" in last else "clipped loss"
    finish(axes, f"{measure.capitalize()}, under its bounds", "epoch", measure, 3)


def plot_margins(axes: Axes, history: Sequence[Record]) -> None:
    """Quantiles of the training margins."""
    for j, entry in enumerate(history[-1]["margin_quantiles"]):
        quantiles = (record["margin_quantiles"][j] for record in history)
        heights = (q["log10"] if q["sign"] > 0 else None for q in quantiles)
        _curve(axes, history, heights, label=f"{entry['q']:.0%}", color=COLOURS[j], marker="o")
    power_axis(axes)
    finish(axes, "Quantiles of training margins, where positive", "epoch", "margin (log scale)", 5)


def plot_norms(axes: Axes, history: Sequence[Record]) -> None:
    """Each matrix's (q,p) norm over its radius."""
    fullness = list(zip(*map(_fullness, history), strict=True))
    for j, shares in enumerate(fullness):
        style = {"color": COLOURS[j % 6], "marker": "osD^v<"[j // 6 % 6]}
        _curve(axes, history, shares, label=f"W{j + 1}" if len(fullness) <= 12 else None, **style)
    axes.set_ylim(bottom=0)
    finish(axes, "Norms against their radii", "epoch", "(q,p) norm / radius", 5)


def plot_metrics(axes: Axes, history: Sequence[Record]) -> None:
    """The user's own metrics."""
    for name, numbers in history[-1]["metrics"].items():
        for key in numbers:
            values = (flat(record).get(f"{name}_{key}") for record in history)
            _curve(axes, history, values, label=f"{name}, {key}".replace("$", r"\$"), marker="o")
    finish(axes, "Your metrics", "epoch", "value")


def _fullness(record: Record) -> list[float]:
    return [layer["norm"] / layer["radius"] for layer in record["layers"]]


def stays_on_the_surface(history: Sequence[Record]) -> bool:
    """Whether every norm was at its radius throughout, which a plot would not add to."""
    return all(abs(share - 1) < 0.02 for record in history for share in _fullness(record))


def history_figure(history: Sequence[Record]) -> Figure:
    """All the plots of one run that have something to show."""
    last = history[-1]
    wanted = {
        plot_errors: True,
        plot_gap: last["bounds"] or last["gap"] is not None,
        plot_margins: "margin_quantiles" in last,
        plot_norms: not stays_on_the_surface(history),
        plot_metrics: any(last.get("metrics", {}).values()),
    }
    plots = [plot for plot, shown in wanted.items() if shown]
    figure, grid = panels(len(plots))
    for plot, axes in zip(plots, grid, strict=True):
        plot(axes, history)
    return figure
