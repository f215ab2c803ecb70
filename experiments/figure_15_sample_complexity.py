"""How many rows each ball needs to learn sign(x₁x₂ + x₃x₄), against the number of inputs."""

import math

import pandas as pd
from baselines import RELU, WEIGHT_DECAY
from common import (
    BLACK,
    BLUE,
    FLAGS,
    GREEN,
    ORANGE,
    PINK,
    RED,
    panels,
    read_summary,
    require_no_data_flags,
    save,
    sweeping,
)

require_no_data_flags()
ERROR, RESERVED, SEEDS = 0.1, 25, range(3)
DIMENSIONS = (12, 25, 50, 100, 200) if FLAGS.full else (12, 25, 50, 100)
TEACHER = {"data": "sparse-polynomial", "reserved": RESERVED}
NETWORK = {"depth": 2, "width": 16, "steps": 800, "batch_size": 64}
BALLS = {"(1,∞) ball": math.inf, "(4/3,4) ball": 4, "(2,2) ball": 2}
METHODS = {name: {"p": p, "margin": "auto", "smoothing": 0.0} for name, p in BALLS.items()}
METHODS |= {"no ball, tuned weight decay": WEIGHT_DECAY, "ReLU network, tuned": RELU}
COLOURS = dict(zip(METHODS, (BLUE, PINK, GREEN, BLACK, ORANGE), strict=True))


def list_sizes(method: str, inputs: int) -> list[int]:
    """List the training rows to try, in a range that holds each method's answer."""
    if method == "ReLU network, tuned":
        return [inputs * factor for factor in (16, 32, 64, 128)]
    factors = (8, 16, 32, 64) if METHODS[method].get("p", 2) == 2 else (2, 4, 8, 16, 32, 64)
    return [inputs * factor for factor in factors if inputs * factor >= 64]


def measure(method: str, inputs: int) -> pd.DataFrame:
    """Find the rows needed on both teachers, and for a ball those that its bounds ask for."""
    sizes = list_sizes(method, inputs)
    # About 2,000 rows are held out for testing, and 1,000 for a rival's validation.
    total = max(sizes) + 3100
    data = {"teacher_features": inputs, "teacher_rows": total, "test_fraction": 2000 / total}
    if "tune" in METHODS[method]:
        data["validation_fraction"] = 1000 / (total - 2000)
    grid = {"teacher_rotated": [False, True], "subset": [size - RESERVED for size in sizes]}
    with sweeping(TEACHER | NETWORK | data | METHODS[method], **grid, seed=SEEDS) as sweep:
        found = sweep.rows_needed(ERROR, interpolate=True)
        frame = sweep.frame().query("not teacher_rotated and subset == subset.max()")
        asked = pd.DataFrame(read_summary(sweep, run)["log10_rows_needed"] for run in frame.run)
    found[["rows_needed", "most_rows_tried"]] += RESERVED
    if method in BALLS:
        # Theorem 4.3 is proved only for p ≤ 2.
        names = ["tensor", "printed"] if BALLS[method] <= 2 else ["tensor"]
        found = found.assign(**10 ** asked[names].astype(float).median())
    print(f"{method}, {inputs} inputs: {found.rows_needed.round().tolist()}", flush=True)
    return found.assign(method=method, inputs=inputs)


table = pd.concat([measure(name, d) for name in METHODS for d in DIMENSIONS], ignore_index=True)

title = f"Samples needed for {ERROR:.0%} test error (depth 2; median of {len(SEEDS)} seeds)"
figure, (sparse, rotated, bounds) = panels(3, title)
rotated.sharey(sparse)
for method, runs in table.groupby("method", sort=False):
    style = {"color": COLOURS[method], "marker": "o"}
    for axes, part in (
        (sparse, runs[~runs.teacher_rotated]),
        (rotated, runs[runs.teacher_rotated]),
    ):
        axes.plot(part.inputs, part.rows_needed, label=method, **style)
        missed = part[part.rows_needed.isna()]
        axes.plot(missed.inputs, missed.most_rows_tried, "^", color=style["color"], markersize=7)
    part = runs[~runs.teacher_rotated]
    if method in ("(1,∞) ball", "(2,2) ball"):
        bounds.plot(part.inputs, part.rows_needed, **style)
        bounds.plot(
            part.inputs, part.tensor, ":", color=style["color"], label=f"tensor bound, {method}"
        )
    if method == "(2,2) ball":
        bounds.plot(part.inputs, part.printed, ":", color=RED, label="Theorem 4.3, (2,2) ball")
if table.rows_needed.isna().any():
    bounds.plot([], [], "^", color="grey", label="not reached with this many samples")
for axes, name in (
    (sparse, "4 of the features matter"),
    (rotated, "rotated, so that all matter"),
    (bounds, "dotted: until a bound is below 100%"),
):
    axes.set(title=name, xlabel="features", xscale="log", yscale="log")
    axes.set_xticks(DIMENSIONS, map(str, DIMENSIONS))
    axes.set_xticks([], minor=True)
sparse.set_ylabel("training samples")
sparse.set_yticks(ticks := [100, 300, 1000, 3000, 10_000], [f"{tick:,}" for tick in ticks])
sparse.set_yticks([], minor=True)
save(figure, "15_sample_complexity", table)
