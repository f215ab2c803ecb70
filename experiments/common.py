"""What the figure scripts share: their flags, their look and their files."""

import argparse
import json
import math
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import pnnjax
from pnnjax.data import DataSettings, load_split
from pnnjax.report.axes import from_log10, mark_negative, set_log_axis
from pnnjax.utils.files import PICTURES, save_figure

_parser = argparse.ArgumentParser(description="Draw one figure as PDF, SVG and PNG, with its CSV.")
_parser.add_argument("--data", help="a name from `pnnjax datasets`, or a file of your own")
_parser.add_argument("--data-dir", help="the folder that holds a named dataset's files")
_parser.add_argument("--target", help="the column to predict; the last by default")
_parser.add_argument("--ignore", nargs="+", help="columns to leave out")
_parser.add_argument("--classes", help='keep or merge classes, as in "3,8" or "0-4,5-9"')
_parser.add_argument("--assume-independent", action="store_true", help="as for `pnnjax train`")
_parser.add_argument("--full", action="store_true", help="use Fashion-MNIST, or train for longer")
_parser.add_argument("--no-titles", action="store_true", help="leave the title to a caption")
_parser.add_argument("--out", type=Path, default=Path("figures"), help="the folder to write to")
FLAGS = _parser.parse_args()

_GIVEN = {k: v for k, v in vars(FLAGS).items() if v and k in DataSettings.__dataclass_fields__}
DATA: dict[str, Any] = {"data": "fashion-mnist" if FLAGS.full else "digits"} | _GIVEN
# Digits is too small to vary the sample size on, or to certify well.
PLENTY = DATA
if not FLAGS.data:
    _TEACHER = {"data": "teacher", "teacher_rows": 200_000, "teacher_features": 2}
    PLENTY = {"classes": "0-4,5-9"} | DATA if FLAGS.full else _TEACHER | _GIVEN


def _one_line(kind: type, error: BaseException, trace: Any) -> None:
    if isinstance(error, pnnjax.PnnjaxError):
        print(f"error: {error}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)


sys.excepthook = _one_line

# Okabe and Ito's colour-blind-safe palette. A line's style gives the kind of its number.
BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK = COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
)
LINES = {"bound": "-", "as printed": "--", "rate": ":", "estimate": "-.", "measured": "-."}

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


def name_of(data: dict[str, Any]) -> str:
    """Name the data for a title."""
    classes = f", classes {data['classes']}" if "classes" in data else ""
    return (Path(data["data"]).name + classes).replace("$", r"\$")


def counted_rows(data: dict[str, Any], **more: Any) -> int:
    """How many rows the bounds can count."""
    split = load_split(DataSettings(**data | more))
    if split.task != "classification":
        raise pnnjax.PnnjaxError("the figures are for classes; give --target a column of classes")
    return len(split.y) - split.reserved


def is_large(data: dict[str, Any]) -> bool:
    return counted_rows(data) > 10_000


def up_to(most: int, sizes: Sequence[int]) -> list[int]:
    """Put the most rows that there are in place of the sizes beyond it."""
    return sorted({min(size, most) for size in sizes})


def panels(count: int, title: str, rows: int = 1, **options: Any) -> tuple[Figure, Sequence[Axes]]:
    """A figure with `count` plots side by side in each row."""
    figure = Figure(figsize=(max(6.5, 4 * count), 1.4 + 3 * rows), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(rows, count, squeeze=False, **options).ravel()


def curve(
    axes: Axes,
    table: pd.DataFrame,
    x: str,
    y: str,
    label: str,
    kind: str,
    colour: str,
    *,
    bars: bool = False,
) -> None:
    """The mean of y at each x, with a band or bars from the least value to the largest.

    A mean below 0 is drawn by its size, under a hollow marker.
    """
    groups = table.groupby(x)[y]
    low, mean, high = groups.min(), groups.mean().mask(groups.max() == np.inf, np.inf), groups.max()
    marker = "o" if kind in ("estimate", "measured") else None
    axes.plot(mean.abs(), LINES[kind], marker=marker, color=colour, label=f"{label} ({kind})")
    sizes = np.maximum(np.maximum(low, -high), 0), np.maximum(high, -low)
    if bars:
        axes.vlines(mean.index, *sizes, color=colour, alpha=0.4)
    else:
        axes.fill_between(mean.index, *sizes, color=colour, alpha=0.15, lw=0)
    mark_negative(axes, mean.index, mean, colour, "o")


def outcome(record: dict[str, Any]) -> dict[str, Any]:
    """The columns that the figures use, from a summary or a line of metrics."""
    if not (bounds := record["bounds"]):
        raise pnnjax.PnnjaxError(" ".join(record.get("warnings") or [record["no_bounds"]]))
    found = {key: record[key] for key in ("rows", "train_error", "test_error", "certificate")}
    found |= {key: record[key] for key in ("picked_rows", "compression_size") if key in record}
    found["log10_rows_for_theorem"] = record["log10_rows_needed"].get("printed")
    for key, bound in bounds.items():
        found |= {
            f"{key}_complexity": bound["complexity"]["value"],
            f"{key}_measured_gap": bound["measured_gap"],
            f"{key}_log10_gap_bound": bound["gap"]["log10"],
            f"{key}_gap_bound": from_log10(np.float64(bound["gap"]["log10"])),
            f"{key}_error": bound["error"]["value"] or math.inf,
            f"{key}_kind": bound["gap"]["kind"],
        }
    return found


@contextmanager
def sweeping(settings: dict[str, Any], **grid: Any) -> Iterator[pnnjax.Sweep]:
    """Train at each point of a grid, in a folder that lasts as long as this context.

    The runs are one sweep, so they train together, and every bound has paid for all of them.
    """
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # Runs that learn nothing are a part of many figures.
        warnings.filterwarnings("ignore", "The trained network is", pnnjax.PnnjaxWarning)
        sweep = pnnjax.sweep({"evaluations": 1} | settings | {"grid": grid}, folder)
        if failures := [row["failure"] for row in sweep.rows if "failure" in row]:
            raise pnnjax.PnnjaxError(failures[0])
        yield sweep


def swept(settings: dict[str, Any], **grid: Any) -> pd.DataFrame:
    """Sweep the paper's network, which has no biases, and give each run's settings and outcome."""
    with sweeping({"bias": False} | settings, **grid) as sweep:
        return pd.DataFrame(
            {name: row[name] for name in grid} | outcome(read_summary(sweep, row["run"]))
            for row in sweep.rows
        )


def read_summary(sweep: pnnjax.Sweep, run: str) -> dict[str, Any]:
    return json.loads((sweep.folder / run / "summary.json").read_bytes())


def require_no_data_flags() -> None:
    """Refuse the flags for data, in a figure that is about one of the teachers."""
    if _GIVEN:
        raise pnnjax.PnnjaxError("this figure is about a synthetic teacher; give no flag for data")


def gap_curves(axes: Axes, table: pd.DataFrame, x: str) -> None:
    """The measured gap under the two bounds on it."""
    edge, column = table[table.printed_kind == "bound"][x].max(), "printed_gap_bound"
    curve(axes, table[table[x] <= edge], x, column, "Theorem 4.3", "bound", RED)
    if (table.printed_kind != "bound").any():
        curve(axes, table[table[x] >= edge], x, column, "Theorem 4.3", "as printed", RED)
    curve(axes, table, x, "tensor_gap_bound", "tensor", "bound", BLUE)
    curve(axes, table, x, "tensor_measured_gap", "test − training", "measured", BLACK)
    axes.set_ylabel("gap in ramp loss")


def log_axes(plots: Sequence[Axes], **options: Any) -> None:
    """Give the plots one logarithmic scale, once their curves are drawn."""
    for axes in plots:
        set_log_axis(axes, like=plots, **options)


def error_curves(axes: Axes, table: pd.DataFrame, x: str, place: str) -> None:
    """The test error under the two bounds on it, with a mark from where each stays below 1."""
    for key, name, colour, offset in (
        ("printed", "Theorem 4.3", RED, 14),
        ("tensor", "tensor", BLUE, -30),
    ):
        curve(axes, table, x, f"{key}_error", name, "bound", colour)
        means = table.groupby(x)[f"{key}_error"].mean()
        below = means[means[::-1].cummax()[::-1] < 1]
        if len(below):
            point = below.index[0], below.iloc[0]
            axes.plot(*point, "D", color=colour, markersize=5)
            text = f"below 1 from {place.format(point[0])}"
            look = {"color": colour, "size": 8, "arrowprops": {"arrowstyle": "-", "color": colour}}
            axes.annotate(text, point, (-8, offset), textcoords="offset points", **look)
    curve(axes, table, x, "test_error", "test error", "measured", GREEN)
    axes.set_ylabel("error")


def save(figure: Figure, name: str, table: pd.DataFrame, *, legend: bool = True) -> None:
    """Write the figure, with one legend under it, and its data."""
    entries = {}
    for axes in figure.axes if legend else ():
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        columns = max(2, len(figure.axes))
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
    if FLAGS.no_titles:
        figure.suptitle("")
    FLAGS.out.mkdir(parents=True, exist_ok=True)
    for kind in PICTURES:
        save_figure(figure, FLAGS.out / f"{name}{kind}")
    table.to_csv(FLAGS.out / f"{name}.csv", index=False)
    print(f"Wrote {FLAGS.out / name}{', '.join(PICTURES)} and .csv")
