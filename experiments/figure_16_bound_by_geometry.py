"""The proved bound and the gap on x₁x₂ among random signs, at p = 2 and at p = ∞."""

import math

import pandas as pd
from common import BLUE, GREEN, curve, log_axes, panels, require_no_data_flags, save, swept

require_no_data_flags()
SIZES, DIMENSIONS, SEEDS = (500, 2000, 8000, 32_000), (8, 16, 32, 128, 512), range(3)
FIXED_INPUTS, FIXED_ROWS = 16, 20_000
BALLS = {2.0: ("p = 2", GREEN), math.inf: ("p = ∞", BLUE)}
settings = {"data": "parity", "objective": "bound", "depth": 2, "width": 8, "p": 2}
settings |= {"label_noise": 0.1, "steps": 1500, "batch_size": 128, "reserved": 500}

by_rows = swept(
    settings | {"teacher_features": FIXED_INPUTS, "teacher_rows": 42_000},
    p=list(BALLS),
    subset=SIZES,
    seed=SEEDS,
)
by_inputs = swept(
    settings | {"subset": FIXED_ROWS, "teacher_rows": 26_000},
    teacher_features=DIMENSIONS,
    p=list(BALLS),
    seed=SEEDS,
)

title = "Training for the tensor bound, on a noisy parity of two signs (mean and range of 3 seeds)"
figure, plots = panels(2, title, rows=2, sharex="col", sharey="row")
figure.set_figwidth(9)
for (error, gap), table, x, name in (
    (plots[0::2], by_rows, "subset", f"{FIXED_INPUTS} inputs"),
    (plots[1::2], by_inputs, "teacher_features", f"{FIXED_ROWS:,} rows"),
):
    for p, (label, colour) in BALLS.items():
        part = table[table.p == p]
        curve(error, part, x, "tensor_error", label, "bound", colour)
        curve(error, part, x, "test_error", label, "measured", colour)
        curve(gap, part, x, "tensor_gap_bound", label, "bound", colour)
        curve(gap, part, x, "tensor_measured_gap", label, "measured", colour, bars=True)
    error.axhline(0.5, color="grey", linestyle=":", label="guessing")
    error.set(title=name, ylim=(-0.03, 1.03))
    gap.set(xlabel="training rows m" if x == "subset" else "inputs", xscale="log")
    gap.set_xticks(ticks := sorted(table[x].unique()), [f"{tick:,}" for tick in ticks])
    gap.set_xticks([], minor=True)
plots[0].set_ylabel("error")
plots[2].set_ylabel("gap in ramp loss")
log_axes(plots[2:], shade_vacuous=True)
save(figure, "16_bound_by_geometry", pd.concat([by_rows, by_inputs]))
