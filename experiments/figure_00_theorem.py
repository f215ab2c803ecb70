"""The measured gap against Theorem 4.3, over the sample size and over depth, for two classes."""

import matplotlib
import pandas as pd
from common import (
    BLACK,
    DATA,
    ORANGE,
    RED,
    counted_rows,
    curve,
    log_axes,
    name_of,
    panels,
    save,
    swept,
    up_to,
)

from pnnjax.data.datasets import has_own_test_rows

DEPTHS, SEEDS = (1, 2, 3, 4, 5), range(3)
data = (
    {"classes": "3,8"} if DATA["data"] == "digits" or has_own_test_rows(DATA["data"]) else {}
) | DATA
# MNIST's own test rows are easier than its training rows, which makes most gaps negative.
data["test_fraction"] = 0.2
data["reserved"] = min(100, counted_rows(data) // 4)
most = counted_rows(data)
sizes = up_to(most, (30, 100, 300, 1000, 3000, 10_000))

# Each network is trained to make the theorem's bound on its error as small as it can be.
settings = data | {"objective": "bound", "bound": "printed", "batch_size": 128, "steps": 1600}
deeper = [depth for depth in DEPTHS if depth > 2]
table = pd.concat(
    [
        swept(settings, depth=[1], subset=sizes[-1:], seed=SEEDS),
        swept(settings | {"width": 8}, depth=[2], subset=sizes, seed=SEEDS),
        swept(settings | {"width": 8}, depth=deeper, subset=sizes[-1:], seed=SEEDS),
    ],
    ignore_index=True,
)

matplotlib.rcParams.update({"font.size": 14, "axes.titlesize": 14, "legend.fontsize": 13})
matplotlib.rcParams.update({"lines.linewidth": 2.2, "lines.markersize": 6})
title = f"The gap against Theorem 4.3 ({name_of(data)}; mean and range of 3 seeds)"
figure, plots = panels(2, title)
figure.set_size_inches(12, 6.4)
for axes, part, x in (
    (plots[0], table[table.depth == 2], "rows"),
    (plots[1], table[table.rows == sizes[-1]], "depth"),
):
    curve(axes, part, x, "printed_gap_bound", "the gap that Theorem 4.3 allows", "bound", RED)
    label = "Theorem 4.3: on the complexity, not the gap"
    curve(axes, part, x, "printed_complexity", label, "bound", ORANGE)
    label = "the gap: mean and range over seeds"
    curve(axes, part, x, "printed_measured_gap", label, "measured", BLACK, bars=True)
plots[0].set(
    xlabel="training rows m",
    xscale="log",
    title="depth 2",
    ylabel="gap in ramp loss, or complexity",
)
plots[0].set_xticks(sizes, [f"{m:,}" for m in sizes])
plots[0].set_xticks([], minor=True)
plots[1].set(xlabel="depth d", xticks=DEPTHS, title=f"m = {sizes[-1]:,}")
log_axes(plots, shade_vacuous=True)
save(figure, "00_theorem", table)
