"""The gap and its bounds against width, degree and p."""

import pandas as pd
from common import DATA, gap_curves, is_large, log_axes, name_of, panels, save, swept

GRIDS = {"width": (8, 32, 128, 512), "degree": (2, 3, 4, 5), "p": (1, 1.5, 2, 4)}
base = DATA | {"depth": 2, "width": 32, "degree": 2, "p": 2, "margin": "none"}
base["epochs"] = 2 if is_large(DATA) else 20
table = pd.concat(
    [
        swept(base, **{name: values}, seed=range(3)).assign(varied=name)
        for name, values in GRIDS.items()
    ],
    ignore_index=True,
)

title = (
    f"Width, degree and p ({name_of(DATA)}, depth 2, from width 32, k = p = 2; mean and range of 3)"
)
figure, plots = panels(3, title, sharey=True)
for axes, (name, values) in zip(plots, GRIDS.items(), strict=True):
    gap_curves(axes, table[table.varied == name], name)
    axes.set(xlabel=name, xscale="log" if name == "width" else "linear")
    axes.set_xticks(values, map(str, values))
    axes.set_xticks([], minor=True)
    axes.label_outer()
log_axes(plots, shade_vacuous=True, ceiling=1e15)
save(figure, "04_width_degree_p", table)
