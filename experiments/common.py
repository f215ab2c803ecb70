"""What the figure scripts share: their flags, their look and their files."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import pnnjax

_parser = argparse.ArgumentParser(description="Draw one figure as PNG and PDF, with its CSV.")
_parser.add_argument("--full", action="store_true", help="use Fashion-MNIST")
_parser.add_argument("--out", type=Path, default=Path("figures"), help="the folder to write to")
_flags = _parser.parse_args()

FULL: bool = _flags.full
IMAGES = "fashion-mnist" if FULL else "digits"
# Digits is too small to vary the sample size on, or to certify well.
PLENTY: dict[str, Any] = (
    {"data": "fashion-mnist", "classes": "0-4,5-9"}
    if FULL
    else {"data": "teacher", "teacher_rows": 200_000, "teacher_features": 2}
)

# Okabe and Ito's colour-blind-safe palette. A line's style gives the kind of its number.
BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK = COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
)
LINES = {"bound": "-", "as printed": "--", "rate": ":", "estimate": "-.", "exact": "-"}

matplotlib.rcParams.update(
    {
        "axes.grid": True,
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 11,
        "grid.alpha": 0.25,
        "legend.fontsize": 9,
        "legend.frameon": False,
        "legend.handlelength": 3,
        "lines.markersize": 4,
    }
)


def panels(count: int, title: str, rows: int = 1, **options: Any) -> tuple[Figure, Sequence[Axes]]:
    """A figure with `count` plots side by side in each row."""
    figure = Figure(figsize=(max(6.5, 4 * count), 1.4 + 3 * rows), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(rows, count, squeeze=False, **options).ravel()


def curve(
    axes: Axes, table: pd.DataFrame, x: str, y: str, label: str, kind: str, colour: str
) -> None:
    """The median of y at each x, in a band from the least value to the largest."""
    groups = table.groupby(x)[y]
    marker = "o" if kind == "estimate" else None
    axes.plot(groups.median(), LINES[kind], marker=marker, color=colour, label=f"{label} ({kind})")
    axes.fill_between(
        groups.min().index, groups.min(), groups.max(), color=colour, alpha=0.15, lw=0
    )


def powers_of_ten(axes: Axes, label: str) -> None:
    """Label a y axis that holds decimal logarithms."""
    axes.yaxis.get_major_locator().set_params(integer=True)
    axes.yaxis.set_major_formatter(lambda value, _: f"$10^{{{value:g}}}$")
    axes.set_ylabel(label)


def outcome(record: dict[str, Any]) -> dict[str, Any]:
    """The columns that the figures use, from a summary or a line of metrics."""
    bounds = record["bounds"]
    gap = bounds["tensor"]["measured_gap"]
    return {
        **{key: record[key] for key in ("train_error", "test_error", "certificate")},
        "gap": gap,
        "log10_gap": math.log10(abs(gap)) if gap else math.nan,
        **{f"log10_{key}": bound["gap"]["log10"] for key, bound in bounds.items()},
        **{f"{key}_error": bound["error"]["value"] for key, bound in bounds.items()},
        **{f"{key}_kind": bound["gap"]["kind"] for key, bound in bounds.items()},
    }


def trained(**settings: Any) -> dict[str, Any]:
    """Train once, and return the settings with the outcome."""
    return settings | outcome(pnnjax.train(evaluations=1, **settings).summary)


def gap_curves(axes: Axes, table: pd.DataFrame, x: str) -> None:
    """The measured gap under the two bounds on it."""
    edge = table[table.printed_kind == "bound"][x].max()
    curve(axes, table[table[x] <= edge], x, "log10_printed", "Theorem 4.3", "bound", RED)
    if (table.printed_kind != "bound").any():
        curve(axes, table[table[x] >= edge], x, "log10_printed", "Theorem 4.3", "as printed", RED)
    curve(axes, table, x, "log10_tensor", "tensor", "bound", BLUE)
    curve(axes, table, x, "log10_gap", "|test − training|", "estimate", BLACK)
    powers_of_ten(axes, "gap in ramp loss")


def error_curves(axes: Axes, table: pd.DataFrame, x: str, place: str) -> None:
    """The test error under the two bounds on it, with a mark from where each stays below 1."""
    for key, name, colour, offset in (
        ("printed", "Theorem 4.3", RED, 14),
        ("tensor", "tensor", BLUE, -30),
    ):
        curve(axes, table, x, f"{key}_error", name, "bound", colour)
        medians = table.groupby(x)[f"{key}_error"].median()
        below = medians[medians[::-1].cummax()[::-1] < 1]
        if len(below):
            point = below.index[0], below.iloc[0]
            axes.plot(*point, "v", color=colour, markersize=7)
            text = f"below 1 from {place.format(point[0])}"
            look = {"color": colour, "size": 8, "arrowprops": {"arrowstyle": "-", "color": colour}}
            axes.annotate(text, point, (-8, offset), textcoords="offset points", **look)
    curve(axes, table, x, "test_error", "test error", "estimate", GREEN)
    axes.axhspan(1, 1e3, color="grey", alpha=0.1, lw=0, label="vacuous")
    axes.set(ylabel="error", yscale="log", ylim=(3e-3, 30))


def save(figure: Figure, name: str, table: pd.DataFrame, *, legend: bool = True) -> None:
    """Write the figure, with one legend under it, and its data."""
    entries = {}
    for axes in figure.axes if legend else ():
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        columns = max(2, len(figure.axes))
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
    _flags.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(_flags.out / f"{name}.png", dpi=110)
    figure.savefig(_flags.out / f"{name}.pdf")
    table.to_csv(_flags.out / f"{name}.csv", index=False)
    print(f"Wrote {_flags.out / name}.png, .pdf and .csv")
