"""When a quadratic of low rank is recovered, against rows / d², beside the published thresholds."""

import numpy as np
import pandas as pd
from common import BLACK, GREEN, ORANGE, curve, panels, require_no_data_flags, save, sweeping

require_no_data_flags()
INPUTS, RANK, RESERVED, SEEDS = 30, 3, 30, range(3)
SHARES = (0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6)
settings = {"data": "low-rank-quadratic", "teacher_features": INPUTS, "teacher_rank": RANK}
settings |= {"teacher_rows": 3000, "reserved": RESERVED, "validation_fraction": 0.2}
settings |= {"depth": 2, "width": 32, "constant": 0.6, "steps": 8000, "batch_size": 64}
free = {"constraint": "none", "objective": "fixed-scale", "radius_scale": 12, "learning_rate": 0.1}
decays = {"optimizer": "adamw", "tune": {"weight_decay": [0.01, 0.03, 0.1, 0.3]}}
METHODS = {
    "(2,2) ball": ({"learning_rate": 0.1, "tune": {"margin": [5e-5, 1e-4, 2e-4, 4e-4]}}, GREEN),
    "no ball, tuned weight decay": (free | decays, BLACK),
    "no regulariser": (free, ORANGE),
}

parts = []
for name, (changes, _) in METHODS.items():
    sizes = [round(share * INPUTS**2) - RESERVED for share in SHARES]
    with sweeping(settings | changes, subset=sizes, seed=SEEDS) as sweep:
        parts.append(sweep.frame()[["subset", "seed", "test_r2"]].assign(method=name))
table = pd.concat(parts, ignore_index=True)
table["share"], table["unexplained"] = (table.subset + RESERVED) / INPUTS**2, 1 - table.test_r2

# The thresholds are limits for many inputs, for a student whose output weights are positive.
kappa = RANK / INPUTS
least = kappa - kappa**2 / 2
# The least trace among the fitting matrices recovers the teacher from as many rows as the
# statistical dimension of its descent cone. That is an integral over the semicircle law.
x, shifts = np.linspace(-2, 2, 2001), np.linspace(0, 2, 201)[:, None]
excess = np.maximum(x - shifts / np.sqrt(1 - kappa), 0) ** 2
mean_excess = np.trapezoid(excess * np.sqrt(4 - x**2) / (2 * np.pi), x)
by_trace = least + np.min(kappa * shifts[:, 0] ** 2 + (1 - kappa) ** 2 * mean_excess) / 2
THRESHOLDS = {
    "any method": least,
    "least trace": by_trace,
    "no decay": least + (1 - kappa) ** 2 / 4,
}
print({name: round(float(share), 3) for name, share in THRESHOLDS.items()})

title = f"A teacher of rank {RANK} in d = {INPUTS} inputs (mean and range of {len(SEEDS)} seeds)"
figure, (axes,) = panels(1, title)
for name, (_, colour) in METHODS.items():
    curve(axes, table[table.method == name], "share", "unexplained", name, "measured", colour)
for name, share in THRESHOLDS.items():
    axes.axvline(share, color="grey", linestyle=":", label="predicted threshold")
    axes.annotate(name, (share - 0.002, 1.38), rotation=90, ha="right", va="top", size=9)
axes.set(xlabel="training rows / d²", ylabel="1 − R² on the test rows")
axes.set(xlim=(0.06, None), ylim=(-0.03, 1.4))
save(figure, "17_low_rank", table)
