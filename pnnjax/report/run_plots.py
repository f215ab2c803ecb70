"""The plots of one run: its answers on the test samples, its history, and the images it picked."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from pnnjax.bounds import Result
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.certificates import BUILT_IN_CERTIFICATES
from pnnjax.evaluation.intervals import USUAL_COVERAGE
from pnnjax.evaluation.measurements import (
    ClassifierMeasurements,
    GapMeasurements,
    Measurements,
    Robustness,
)
from pnnjax.evaluation.outputs import float64_outputs
from pnnjax.evaluation.records import Record, read_measurements, read_position
from pnnjax.report.axes import (
    COLOURS,
    CURVES,
    LINES,
    PICKED_ROWS,
    PLAIN_TEXT,
    add_upper_axes,
    from_log10,
    label_plot,
    legend_label,
    make_panels,
    set_percent_axis,
)
from pnnjax.report.sentences import find_half_width
from pnnjax.report.tables import get_terms, is_classifier
from pnnjax.report.wording import format_gamma, name_class_bound
from pnnjax.store.run import Run
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import take_rows

Plotter = Callable[[Axes], None]

_MAX_CLASSES, _MAX_CLASSES_WITH_COUNTS = 30, 12
_MAX_ROWS, _BINS = 20_000, 40
_IMAGES_PER_ROW = 20
_MEASURED = {"marker": "o", "linestyle": LINES["measured"]}


def draw_run(run: Run) -> Figure:
    """Draw a run's gap and norms, the rest of its history, and its answers on the test samples."""
    found, plots = run.measurements, HistoryPlots(run.history).choose_plots()
    if isinstance(found.task, ClassifierMeasurements):
        if found.task.robustness and found.task.robustness.curve:
            plots.append(partial(_plot_robustness, found.task.robustness))
        if found.task.confusion:
            plots.append(partial(_plot_confusion, found.task.confusion, run.classes or ()))
    elif "test" in found.errors:
        with suppress(PnnjaxError):  # The rows may be gone.
            true, predicted = _predict_test_rows(run)
            half_width = find_half_width(found.task.intervals)
            plots.append(partial(_plot_predictions, true, predicted, half_width))
    figure, panels = make_panels(len(plots))
    for plot, axes in zip(plots, panels, strict=True):
        plot(axes)
    return figure


def _plot_robustness(found: Robustness, axes: Axes) -> None:
    """Plot the certified accuracy against ε, with the figures within the range at the run's ε."""
    distances = np.linspace(0, 2 * found.epsilon, len(found.curve))
    label = "certified, loosely" if found.why_loose else "exact, for any attack in the ball"
    axes.plot(distances, found.curve, color=COLOURS[0], label=label)
    points = {"under a PGD attack": found.attacked}
    if found.certified != found.certified_on_ball:
        points["certified within the input range"] = found.certified
    for (label, value), marker, colour in zip(points.items(), "vo", COLOURS[1:], strict=False):
        axes.plot(found.epsilon, value or 0, marker, color=colour, label=label)
    axes.axvline(found.epsilon, color="grey", linestyle=":", label="trained for this ε")
    set_percent_axis(axes)
    label_plot(axes, "Test accuracy under attack", "ε, the ℓ2 size of the attack", "accuracy")


def _plot_confusion(pairs: Sequence[Sequence[int]], labels: Sequence[Any], axes: Axes) -> None:
    """Plot the confusion matrix; of many classes, only those with the most mistakes."""
    true, predicted, counts = np.array(pairs).T
    wrong = np.bincount(true, counts * (true != predicted), len(labels))
    shown = np.sort(np.argsort(-wrong, kind="stable")[:_MAX_CLASSES])
    table = ((true == shown[:, None]) * counts) @ (predicted[:, None] == shown)
    shares = table / np.maximum(np.bincount(true, counts, len(labels))[shown], 1)[:, None]
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    has_room = len(shown) <= _MAX_CLASSES_WITH_COUNTS
    for row, column in np.argwhere(table) if has_room else ():
        count, colour = str(table[row, column]), "white" if shares[row, column] > 0.6 else "black"
        axes.text(column + 0.5, row + 0.5, count, ha="center", va="center", color=colour, size=8)
    names, middles = [str(labels[j])[:10] for j in shown], np.arange(len(shown)) + 0.5
    style: dict[str, Any] = PLAIN_TEXT | {"size": 8 if has_room else 6}
    is_crowded = len(shown) * max(map(len, names)) > 50
    axes.set_xticks(middles, names, rotation=90 * is_crowded, **style)
    axes.set_yticks(middles, names, **style)
    axes.invert_yaxis()
    some = f", for {len(shown)} of {len(labels):,} classes" if len(shown) < len(labels) else ""
    label_plot(axes, f"Confusion on the test samples{some}", "predicted class", "true class")
    axes.grid(False)


def _predict_test_rows(run: Run) -> tuple[HostArray, HostArray]:
    """Return the true and the predicted targets of a regression's test rows, in their units."""
    problem, target = run.problem, run.predictor.target
    outputs = float64_outputs(run.network, take_rows(problem.x_test, slice(_MAX_ROWS)))
    true = target.centre + target.scale * problem.y_test[:_MAX_ROWS].astype(float)
    return true, target.predictions(outputs)


def _plot_predictions(
    true: HostArray, predicted: HostArray, half_width: float | None, axes: Axes
) -> None:
    """Plot predicted against true targets as a histogram, so that no row's target is revealed."""
    limits = np.array([true.min(), true.max()])
    limits = limits + np.array([-0.05, 0.05]) * (np.ptp(limits) or abs(limits[0]) or 1)
    edges = np.linspace(limits[0], limits[1], _BINS + 1)
    counts = np.histogram2d(np.nan_to_num(predicted).clip(*limits), true, edges)[0]
    shades, extent = LogNorm(0.3, max(counts.max(), 2)), (*limits, *limits)
    axes.imshow(
        counts, "Blues", shades, aspect="auto", interpolation="none", origin="lower", extent=extent
    )
    axes.plot(limits, limits, color="black", linewidth=1, label="exact")
    if half_width is not None:
        label = f"{USUAL_COVERAGE:.0%} interval"
        axes.plot(limits, limits + half_width, "--", color=COLOURS[1], label=label)
        axes.plot(limits, limits - half_width, "--", color=COLOURS[1])
    axes.set(xlim=limits, ylim=limits)
    label_plot(axes, "Predicted against true, on the test samples", "true", "predicted")


class HistoryPlots:
    """Plots of a run's evaluations against the epoch, or under `pick_rows` against the round.

    The last evaluation decides which curves there are. An earlier one that lacks a value leaves a
    break in its curve.
    """

    def __init__(self, history: Sequence[Record]) -> None:
        self.positions = [read_position(record) for record in history]
        self.epochs = [position.epoch for position in self.positions]
        self.found = [read_measurements(record) for record in history]
        self.gaps = [cast(GapMeasurements, each.gap) for each in self.found]
        self.last = self.found[-1]

    def choose_plots(self) -> list[Plotter]:
        """List the plots that have something to show. No two of them have the same curves."""
        last, gap = self.last, self.gaps[-1]
        wanted = {
            self._plot_gap: gap.bounds or gap.losses.gap is not None,
            self._plot_norms: True,
            self._plot_errors: True,
            self._plot_picks: last.picked_rows is not None and is_classifier(last),
            self._plot_loss: self.positions[-1].loss is not None,
            self._plot_margins: gap.margin_quantiles,
            self._plot_metrics: any(last.metrics.values.values()),
        }
        return [plot for plot, is_wanted in wanted.items() if is_wanted]

    def _curve(self, axes: Axes, values: Iterable[float | None], **style: Any) -> None:
        """Draw the values of the latest evaluations, unless all of them are missing."""
        heights = [math.nan if value is None else value for value in values]
        if not all(map(math.isnan, heights)):
            # A bound that exists at one evaluation alone would be an invisible line.
            style.setdefault("marker", "s" if sum(map(math.isfinite, heights)) == 1 else None)
            axes.plot(self.epochs[-len(heights) :], heights, markersize=3, **style)

    def _plot_picks(self, axes: Axes) -> None:
        """Plot the size of the compression set, and how much of it was picked."""
        # The untrained network's values would flatten all the others.
        trained = self.found[1:] if self.epochs[0] == 0 and len(self.found) > 1 else self.found
        kept = (each.compression_size for each in trained)
        self._curve(axes, kept, label="picked or misclassified", color=COLOURS[0], **_MEASURED)
        picked = (each.picked_rows for each in trained)
        self._curve(axes, picked, label="picked", color=COLOURS[3], **_MEASURED)
        axes.set_ylim(0)
        label_plot(axes, "Size of the compression set", "round", "samples")

    def _plot_errors(self, axes: Axes) -> None:
        """Plot the learning curves under the certificates, where those are below 100%."""
        for name in self.last.certified:
            if name in ("held_out", "randomised", "robust_held_out", "robust_certificate"):
                continue
            style = _style(name) if name in BUILT_IN_CERTIFICATES else {"label": legend_label(name)}
            if name == "certificate" and self.last.picked_rows is not None:
                style["label"] = PICKED_ROWS
            certified = (each.certified.get(name) for each in self.found)
            values = (_unless_vacuous(each.result) if each else None for each in certified)
            self._curve(axes, values, **style)
        for part in ("test", "validation", "train"):
            self._curve(axes, _list_errors(self.found, part), **_style(f"{part}_error") | _MEASURED)
        if (baseline := self.last.errors["train"].baseline) is not None:
            axes.axhline(baseline, color="grey", linestyle=":", label="baseline")
        set_percent_axis(axes)
        measure = get_terms(self.last).measure
        label_plot(axes, f"Training and test {measure}", self.last.unit, measure, 3)

    def _plot_loss(self, axes: Axes) -> None:
        """Plot the objective's mean over the epoch or the round before each evaluation."""
        self._curve(
            axes, (each.loss for each in self.positions), **_style("train_error") | _MEASURED
        )
        self._curve(
            axes, (each.test_loss for each in self.found), **_style("test_error") | _MEASURED
        )
        label_plot(axes, "Loss", self.last.unit, "the objective's mean")

    def _plot_gap(self, axes: Axes) -> None:
        """Plot the measured gap under its bounds. Those that end above 1 get their own axis."""
        final = self.gaps[-1].bounds
        is_far = {name: bound.gap.log10 > 0 for name, bound in final.items()}
        upper = add_upper_axes(axes) if any(is_far.values()) else axes
        for name, bound in final.items():
            logs = [g.bounds[name].gap.log10 if name in g.bounds else np.nan for g in self.gaps]
            style = _style(name, bound.gap.kind)
            if is_far[name]:
                self._curve(upper, logs, **style)
                axes.plot([], [], **style)  # The two plots share one legend.
            else:
                self._curve(axes, from_log10(np.array(logs)), **style)

        # The gap depends on γ, so it is measured at that of the least bound.
        best = min(final, key=lambda name: final[name].error.log_value, default="")
        losses = [
            gap.bounds[best].losses if best in gap.bounds else gap.losses for gap in self.gaps
        ]
        gamma = losses[-1].log10_gamma
        label = "measured" + ("" if gamma is None else f" (final {format_gamma(gamma)})")
        self._curve(axes, (each.gap for each in losses), label=label, color="black", **_MEASURED)
        low, high = axes.get_ylim()
        axes.set_ylim(*((low, high) if high < 1 else (max(low, -0.05), 1)))
        label_plot(axes, "", self.last.unit, f"gap in {get_terms(self.last).gap_loss}")
        upper.set_title("The generalization gap and its bounds", loc="left", fontsize=11, y=1.0)

    def _plot_margins(self, axes: Axes) -> None:
        """Plot the quantiles of the training margins, as logarithms."""
        curves = zip(*(gap.margin_quantiles for gap in self.gaps), strict=True)
        for j, curve in enumerate(curves):
            heights = (each.log10 if each.sign > 0 else None for each in curve)
            self._curve(axes, heights, label=f"{curve[-1].q:.0%}", color=COLOURS[j], **_MEASURED)
        title = "Quantiles of training margins, where positive"
        label_plot(axes, title, self.last.unit, "decimal logarithm of the margin", 5)

    def _plot_norms(self, axes: Axes) -> None:
        """Plot each matrix's norm, with a line at its radius."""
        layers = self.last.layers
        for radius in {layer.radius for layer in layers}:
            label = "radius" if radius == layers[0].radius else None
            axes.axhline(radius, color="grey", linewidth=5, alpha=0.3, label=label)
        for j in range(len(layers)):
            # The markers take turns, so that matrices of equal norms do not hide each other.
            turns = min(len(layers), 4)
            style = _MEASURED | {"color": COLOURS[j % 6], "markevery": (j % turns, turns)}
            norms = (each.layers[j].norm for each in self.found)
            self._curve(axes, norms, label=f"W{j + 1}" if len(layers) <= 12 else None, **style)
        high = axes.get_ylim()[1]
        if high > 30 * min(layer.radius for layer in layers):
            axes.set_yscale("log")
        else:
            axes.set_ylim(0, 1.05 * high)
        label_plot(axes, "Each matrix's norm, against its radius", self.last.unit, "norm", 5)

    def _plot_metrics(self, axes: Axes) -> None:
        """Plot the user's own metrics."""
        for name, numbers in self.last.metrics.values.items():
            for key in numbers:
                values = (each.metrics.values.get(name, {}).get(key) for each in self.found)
                self._curve(axes, values, label=legend_label(f"{name}, {key}"), **_MEASURED)
        label_plot(axes, "Your metrics", self.last.unit, "value")


def _style(name: str, kind: str = "bound") -> dict[str, Any]:
    """Return the label, the colour and the line style of a bound or an error."""
    label, colour = CURVES.get(name, (name, None))
    label = label if kind == "bound" else name_class_bound(name, kind)
    return {"label": label, "color": colour, "linestyle": LINES.get(kind, ":")}


def _list_errors(history: Sequence[Measurements], part: str) -> list[float | None]:
    return [each.errors[part].error if part in each.errors else None for each in history]


def _unless_vacuous(bound: Result) -> float | None:
    return float(bound) if bound.log_value < 0 else None


def draw_images(images: HostArray, labels: Sequence[object]) -> Figure:
    """Draw images of (count, height, width), or with three channels last, under their labels."""
    rows = math.ceil(len(images) / _IMAGES_PER_ROW)
    figure = Figure(figsize=(11, 0.72 * rows))
    _, height, width, *_ = images.shape
    shades = (images - images.min()) / (np.ptp(images) or 1)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, _IMAGES_PER_ROW), ylim=(rows, 0))
    axes.set_axis_off()
    across, down = (side / max(height, width) for side in (0.92 * width, 0.72 * height))
    for j, (image, label) in enumerate(zip(shades, labels, strict=True)):
        top, left = divmod(j, _IMAGES_PER_ROW)
        extent = (left, left + across, top + 0.24 + down, top + 0.24)
        axes.imshow(
            image, "gray_r", vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="none"
        )
        axes.text(left, top + 0.2, str(label)[:10], fontsize=7, **PLAIN_TEXT)
    return figure
