"""Grokking: addition modulo a prime is fitted long before it is learned."""

import pandas as pd
from common import BLACK, BLUE, ORANGE, panels, require_no_data_flags, save, sweeping

require_no_data_flags()
MODULUS, ROWS, RESERVED, SEEDS = 31, 620, 40, range(3)
settings = {"data": "modular-addition", "teacher_modulus": MODULUS, "teacher_rows": 3000}
settings |= {"subset": ROWS - RESERVED, "reserved": RESERVED, "constant": 0.1}
settings |= {"depth": 2, "width": 128, "objective": "squared-error", "margin": 1e-4}
settings |= {"schedule": "constant", "learning_rate": 0.02, "batch_size": ROWS}
settings |= {"epochs": 1200, "evaluations": 60}
COLUMNS = ["train_error", "test_error", "loss", "test_loss", "norm[W1]", "norm[W2]"]
COLUMNS += ["tensor_log10_complexity_over_margin", "tensor_error_bound"]
RUNS = {"ball": ("in the (2,2) balls", BLUE), "none": ("with no regulariser", ORANGE)}

with sweeping(settings, constraint=list(RUNS), seed=SEEDS) as sweep:
    table: pd.DataFrame = sweep.frame(history=True)[["constraint", "seed", "epoch", *COLUMNS]]
table = table[table.epoch > 0].assign(
    over_margin=lambda t: 10**t.tensor_log10_complexity_over_margin,
    # The output is of degree 2 in the first matrix.
    norms=lambda t: (t["norm[W1]"] / 0.5) ** 2 * t["norm[W2]"] / 2,
)

title = f"Addition modulo {MODULUS}, from {ROWS} random pairs (mean of {len(SEEDS)} seeds)"
figure, (error, loss, norm, bound) = panels(2, title, rows=2, sharex=True)
figure.set_figwidth(9)
for constraint, (label, colour) in RUNS.items():
    mean = table[table.constraint == constraint].groupby("epoch").mean(numeric_only=True)
    for axes, column, line in (
        (error, "test_error", "-"),
        (error, "train_error", "--"),
        (loss, "test_loss", "-"),
        (loss, "loss", "--"),
        (norm, "norms", "-"),
        (bound, "tensor_error_bound", "-"),
        (bound, "over_margin", ":"),
    ):
        axes.plot(mean[column], line, color=colour, label=label if column == "norms" else None)
error.plot([], [], "--", color=BLACK, label="on the training rows")
bound.plot([], [], ":", color=BLACK, label="complexity over the median margin")
error.set(title="error", xscale="log")
loss.set(title="squared loss", yscale="log")
norm.set(title="‖W₁‖² ‖W₂‖, as a multiple of the radii's", xlabel="step")
bound.set(title="the tensor bound on the error", xlabel="step", yscale="log")
save(figure, "18_grokking", table)
