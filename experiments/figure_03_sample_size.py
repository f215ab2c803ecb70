"""The gap and its bounds against the sample size, for networks trained on those bounds."""

import numpy as np
import pandas as pd
from common import FULL, PLENTY, error_curves, gap_curves, panels, save, trained

SIZES = (30, 125, 500, 2000, 8000, 32_000) + (() if FULL else (128_000,))
settings = PLENTY | {"objective": "bound", "depth": 2, "width": 8, "reserved": 100}
runs = pd.DataFrame(
    trained(
        **settings,
        bound=bound,
        subset=m,
        seed=seed,
        batch_size=128,
        epochs=300_000 // (m + 200) + 1,
    )
    for m in SIZES
    for bound in ("tensor", "printed")
    for seed in range(3)
)
# Each bound is shown for the network that was trained for it, and the rest for the tensor bound's.
table = runs[runs.bound == "tensor"].reset_index(drop=True)
for column in ("log10_printed", "printed_error"):
    table[column] = runs[runs.bound == "printed"][column].to_numpy()

title = f"Sample size ({PLENTY['data']}, depth 2, objective bound; range of 3 seeds)"
figure, (gap, error) = panels(2, title)
gap_curves(gap, table, "subset")
table["gap_slope"] = slope = np.polyfit(np.log10(table.subset), table.log10_gap, 1)[0]
gap.set_title(f"the measured gap falls with slope {slope:.2f}")
error_curves(error, table, "subset", "m = {:,}")
for axes in (gap, error):
    axes.set(xlabel="counted rows m", xscale="log")
save(figure, "03_sample_size", table)
