"""Where Theorem 4.3 as printed fails: the exact complexity against p, at depth 1."""

import itertools

import numpy as np
import pandas as pd
from common import BLACK, BLUE, RED, curve, panels, save

from pnnjax import analysis, bounds

FORMULAS = {
    "exact": analysis.exact_rademacher,
    "printed": bounds.printed_bound,
    "repaired": bounds.rademacher_bound,
}
rows = []
for m, p in itertools.product((4, 10), 2 ** np.linspace(0, 7, 43)):
    # The columns are all the sign vectors that start with +1.
    x = np.array(list(itertools.product([1, -1], repeat=m)))[: 2 ** (m - 1)].T
    radii = [1 / (2 * np.linalg.norm(x[0], p))]
    rows.append({"m": m, "p": p} | {k: float(f(x, radii, [], p)) for k, f in FORMULAS.items()})
table = pd.DataFrame(rows)

figure, plots = panels(2, "Theorem 4.3 against the exact complexity (depth 1)", sharey=True)
for axes, (m, part) in zip(plots, table.groupby("m"), strict=True):
    curve(axes, part[part.p <= 2], "p", "printed", "Theorem 4.3", "bound", RED)
    curve(axes, part[part.p >= 2], "p", "printed", "Theorem 4.3", "as printed", RED)
    curve(axes, part, "p", "repaired", "tightest valid", "bound", BLUE)
    axes.plot(part.p, part.exact, "o", markersize=3, color=BLACK, label="enumerated (exact)")
    wrong = part.exact > part.printed
    style = {"color": RED, "alpha": 0.15, "lw": 0, "label": "the printed formula is too small"}
    axes.fill_between(part.p, part.printed, part.exact, wrong, **style)
    axes.set(xlabel="p", xscale="log", ylabel="Rademacher complexity", title=f"m = {m} rows")
    axes.set_xticks([1, 2, 8, 32, 128], ["1", "2", "8", "32", "128"])
    axes.minorticks_off()
    axes.label_outer()
save(figure, "08_counterexample", table)
