"""Plots of how a network's answers compare with the truth on its test rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from pnnjax.report.drawing import AS_TYPED, COLOURS, finish
from pnnjax.utils.arrays import HostArray

_MOST_CLASSES, _MOST_WITH_COUNTS = 30, 12
_BINS = 40


def plot_confusion(pairs: Sequence[Sequence[int]], labels: Sequence[Any], axes: Axes) -> None:
    """Counts by true and predicted class; of many classes, those with the most mistakes."""
    true, predicted, counts = np.array(pairs).T
    wrong = np.bincount(true, counts * (true != predicted), len(labels))
    shown = np.sort(np.argsort(-wrong, kind="stable")[:_MOST_CLASSES])
    table = ((true == shown[:, None]) * counts) @ (predicted[:, None] == shown)
    shares = table / np.maximum(np.bincount(true, counts, len(labels))[shown], 1)[:, None]
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(table) if len(shown) <= _MOST_WITH_COUNTS else ():
        style: dict[str, Any] = {
            "color": "white" if shares[row, column] > 0.6 else "black",
            "size": 8,
        }
        axes.text(
            column + 0.5, row + 0.5, str(table[row, column]), ha="center", va="center", **style
        )
    names, middles = [str(labels[j])[:10] for j in shown], np.arange(len(shown)) + 0.5
    style = AS_TYPED | {"size": 8 if len(shown) <= _MOST_WITH_COUNTS else 6}
    is_crowded = len(shown) * max(map(len, names)) > 50
    axes.set_xticks(middles, names, rotation=90 * is_crowded, **style)
    axes.set_yticks(middles, names, **style)
    axes.invert_yaxis()
    some = f", for {len(shown)} of {len(labels):,} classes" if len(shown) < len(labels) else ""
    finish(axes, f"Confusion on the test rows{some}", "predicted class", "true class")
    axes.grid(False)


def plot_predictions(
    true: HostArray, predicted: HostArray, interval: dict[str, Any] | None, axes: Axes
) -> None:
    """Predicted against true, counted in cells so that no row's own target is in the report."""
    limits = np.array([true.min(), true.max()])
    limits = limits + np.array([-0.05, 0.05]) * (np.ptp(limits) or abs(limits[0]) or 1)
    edges = np.linspace(limits[0], limits[1], _BINS + 1)
    counts = np.histogram2d(np.nan_to_num(predicted).clip(*limits), true, edges)[0]
    shades = LogNorm(0.3, max(counts.max(), 2))
    axes.imshow(
        counts,
        "Blues",
        shades,
        aspect="auto",
        interpolation="none",
        origin="lower",
        extent=(*limits, *limits),
    )
    axes.plot(limits, limits, color="black", linewidth=1, label="exact")
    if interval:
        width, label = interval["half_width"], f"{interval['coverage']:.0%} interval"
        axes.plot(limits, limits + width, "--", color=COLOURS[1], label=label)
        axes.plot(limits, limits - width, "--", color=COLOURS[1])
    axes.set(xlim=limits, ylim=limits)
    finish(axes, "Predicted against true, on the test rows", "true", "predicted")
