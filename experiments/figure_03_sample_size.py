"""The gap and its bounds against the sample size, with fitted slopes."""

import numpy as np
import pandas as pd
from common import GREEN, PINK, PLENTY, curve, gap_curves, panels, save, trained

settings = PLENTY | {"objective": "certificate", "depth": 2, "width": 32}
table = pd.DataFrame(
    trained(**settings, subset=m, seed=seed)
    for m in (125, 500, 2000, 8000, 32_000)
    for seed in range(5)
)

figure, (gap, error) = panels(2, f"Sample size ({PLENTY['data']}, depth 2; range of 5 seeds)")
gap_curves(gap, table, "subset")
for line, column in zip(gap.lines, ("log10_printed", "log10_tensor", "log10_gap"), strict=True):
    measured = table.dropna(subset=column)
    slope = np.polyfit(np.log10(measured.subset), measured[column], 1)[0]
    table[f"slope_{column}"] = slope
    line.set_label(f"{line.get_label()}, slope {slope:.2f}")
curve(error, table, "subset", "certificate", "PAC-Bayes certificate", "bound", GREEN)
curve(error, table, "subset", "test_error", "test error", "estimate", PINK)
error.set(ylabel="error", ylim=(0, 1))
for axes in (gap, error):
    axes.set(xlabel="counted rows m", xscale="log")
save(figure, "03_sample_size", table)
