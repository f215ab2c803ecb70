"""Plots of a run's history."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pnnjax.evaluation.certificates import CERTIFICATES
from pnnjax.evaluation.records import Record
from pnnjax.report.drawing import (
    AS_TYPED,
    COLOURS,
    CURVES,
    LINES,
    PICKED_ROWS,
    finish,
    legend_label,
    panels,
    percent_axis,
)
from pnnjax.report.frames import flat
from pnnjax.report.log_axis import from_log10, log_axis, mark_negative
from pnnjax.report.record_keys import figure, unit_of
from pnnjax.report.tables import bound_name
from pnnjax.utils.arrays import HostArray

_IMAGES_IN_A_ROW = 20
_MEASURED = {"marker": "o", "linestyle": LINES["measured"]}


def _curve(axes: Axes, history: Sequence[Record], values: Iterable[Any], **style: Any) -> None:
    """Draw the values that there are, or nothing."""
    heights = [math.nan if value is None else value for value in values]
    if not all(map(math.isnan, heights)):
        # A bound that exists at one evaluation alone would be an invisible line.
        style.setdefault("marker", "s" if sum(map(math.isfinite, heights)) == 1 else None)
        axes.plot([record["epoch"] for record in history], heights, markersize=3, **style)


def _style(name: str, kind: str = "bound") -> dict[str, Any]:
    label, colour = CURVES.get(name, (name, None))
    label = label if kind == "bound" else bound_name(name, kind)
    return {"label": label, "color": colour, "linestyle": LINES.get(kind, ":")}


def plot_gap(axes: Axes, history: Sequence[Record]) -> None:
    """The measured gap under each bound on it."""
    rows, bounds = [flat(record) for record in history], history[-1]["bounds"]
    for name, bound in bounds.items():
        logs = np.array([row.get(f"{name}_log10_gap_bound") for row in rows], float)
        _curve(axes, history, from_log10(logs), **_style(name, bound["gap"]["kind"]))
    least = min(bounds, key=lambda name: bounds[name]["error"]["log10"], default=None)
    gaps = np.array([row.get(f"{least}_measured_gap", row["gap"]) for row in rows], float)
    _curve(axes, history, abs(gaps), label="test − training", color="black", **_MEASURED)
    mark_negative(axes, [record["epoch"] for record in history], gaps, "black", "o")
    log_axis(axes, shade_vacuous=True)
    loss = "ramp loss" if "train_ramp_loss" in history[-1] else "clipped loss"
    finish(axes, "Gap against its bounds", unit_of(history[-1]), f"gap in {loss}")


def plot_errors(axes: Axes, history: Sequence[Record]) -> None:
    """Learning curves under the bounds, where those are below 100%."""
    rows, last = [flat(record) for record in history], history[-1]
    curves = [
        ([row.get(f"{name}_error_bound") for row in rows], _style(name, bound["error"]["kind"]))
        for name, bound in last["bounds"].items()
    ]
    for name in (name for name in last.get("certificates", {}) if name != "held_out"):
        stored = (record.get("certificates", {}).get(name, {}) for record in history)
        style = _style(name) if name in CERTIFICATES else {"label": legend_label(name)}
        if name == "certificate" and "picked_rows" in last:
            style["label"] = PICKED_ROWS
        curves.append(([each.get("value") for each in stored], style))
    for values, style in curves:
        _curve(axes, history, (v if v is not None and v < 1 else None for v in values), **style)
    for column in ("test_error", "validation_error", "train_error"):
        _curve(axes, history, (row.get(column) for row in rows), **_style(column) | _MEASURED)
    if "baseline_error" in last:
        axes.axhline(last["baseline_error"], color="grey", linestyle=":", label="baseline")
    percent_axis(axes)
    measure = "error" if "train_ramp_loss" in last else "clipped loss"
    finish(axes, f"{measure.capitalize()}, under its bounds", unit_of(last), measure, 3)


def plot_rounds(axes: Axes, history: Sequence[Record]) -> None:
    """The certificate and the test error once training has begun, with what the former counts."""
    trained = [record for record in history if record["epoch"]] or history
    style = _style("certificate") | {"label": PICKED_ROWS}
    _curve(axes, trained, (record["certificate"] for record in trained), **style)
    for key, label, colour in (
        ("compression_size", "picked or misclassified", COLOURS[0]),
        ("picked_rows", "picked", COLOURS[3]),
    ):
        shares = (figure(record, key) / record["rows"] for record in trained)
        _curve(axes, trained, shares, label=label, color=colour, **_MEASURED)
    errors = (record["test_error"] for record in trained)
    _curve(axes, trained, errors, **_style("test_error") | _MEASURED | {"label": "test error"})
    percent_axis(axes)
    finish(axes, "Certificate and test error by round", "round", "share of rows")


def plot_loss(axes: Axes, history: Sequence[Record]) -> None:
    """The objective's mean over the epoch or the round before each evaluation."""
    _curve(axes, history, (record.get("loss") for record in history), color=COLOURS[0], **_MEASURED)
    finish(axes, "Training loss", unit_of(history[-1]), "the objective's mean")


def plot_margins(axes: Axes, history: Sequence[Record]) -> None:
    """Quantiles of the training margins."""
    for j, entry in enumerate(history[-1]["margin_quantiles"]):
        quantiles = (record["margin_quantiles"][j] for record in history)
        heights = (q["log10"] if q["sign"] > 0 else None for q in quantiles)
        _curve(axes, history, heights, label=f"{entry['q']:.0%}", color=COLOURS[j], **_MEASURED)
    finish(
        axes,
        "Quantiles of training margins, where positive",
        unit_of(history[-1]),
        "decimal logarithm of the margin",
        5,
    )


def plot_norms(axes: Axes, history: Sequence[Record]) -> None:
    """Each matrix's norm over its radius."""
    fullness = list(zip(*map(_fullness, history), strict=True))
    for j, shares in enumerate(fullness):
        style = _MEASURED | {"color": COLOURS[j % 6], "marker": "osD^v<"[j // 6 % 6]}
        _curve(axes, history, shares, label=f"W{j + 1}" if len(fullness) <= 12 else None, **style)
    axes.set_ylim(0, 1.05 * max(1, *map(max, fullness)))
    finish(axes, "Norms against their radii", unit_of(history[-1]), "norm / radius", 5)


def plot_metrics(axes: Axes, history: Sequence[Record]) -> None:
    """The user's own metrics."""
    for name, numbers in history[-1]["metrics"].items():
        for key in numbers:
            values = (record.get("metrics", {}).get(name, {}).get(key) for record in history)
            _curve(axes, history, values, label=legend_label(f"{name}, {key}"), **_MEASURED)
    finish(axes, "Your metrics", unit_of(history[-1]), "value")


def _fullness(record: Record) -> list[float]:
    return [layer["norm"] / layer["radius"] for layer in record["layers"]]


def stays_on_the_surface(history: Sequence[Record]) -> bool:
    """Whether every norm was at its radius throughout, which a plot would not add to."""
    return all(abs(share - 1) < 0.02 for record in history for share in _fullness(record))


def history_figure(
    history: Sequence[Record], first: Callable[[Axes], None] | None = None
) -> Figure:
    """All the plots of one run's history that have something to show, after any `first` one."""
    last = history[-1]
    wanted = {
        plot_rounds: "picked_rows" in last and "log_gain" not in last,
        plot_errors: True,
        plot_loss: last.get("loss") is not None,
        plot_gap: last["bounds"] or last["gap"] is not None,
        plot_margins: "margin_quantiles" in last,
        plot_norms: not stays_on_the_surface(history),
        plot_metrics: any(last.get("metrics", {}).values()),
    }
    plots: list[Callable[[Axes], None]] = [
        partial(plot, history=history) for plot, shown in wanted.items() if shown
    ]
    plots = [first, *plots] if first else plots
    drawn, grid = panels(len(plots))
    for plot, axes in zip(plots, grid, strict=True):
        plot(axes)
    return drawn


def images_figure(images: HostArray, labels: Sequence[object]) -> Figure:
    """Images of (count, height, width) or with three channels last, each under its label."""
    rows = math.ceil(len(images) / _IMAGES_IN_A_ROW)
    drawn = Figure(figsize=(11, 0.72 * rows))
    _, height, width, *_ = images.shape
    shades = (images - images.min()) / (np.ptp(images) or 1)
    axes = drawn.add_axes((0, 0, 1, 1), xlim=(0, _IMAGES_IN_A_ROW), ylim=(rows, 0))
    axes.set_axis_off()
    across, down = (side / max(height, width) for side in (0.92 * width, 0.72 * height))
    for j, (image, label) in enumerate(zip(shades, labels, strict=True)):
        top, left = divmod(j, _IMAGES_IN_A_ROW)
        extent = (left, left + across, top + 0.24 + down, top + 0.24)
        axes.imshow(
            image, "gray_r", vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="none"
        )
        axes.text(left, top + 0.2, str(label)[:10], fontsize=7, **AS_TYPED)
    return drawn
