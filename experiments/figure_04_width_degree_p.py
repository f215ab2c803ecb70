"""The gap and its bounds against width, degree and p."""

import pandas as pd
from common import IMAGES, gap_curves, panels, save, trained

GRIDS = {"width": (8, 32, 128, 512), "degree": (2, 3, 4, 5), "p": (1, 1.5, 2, 4)}
base = {"data": IMAGES, "depth": 2, "width": 32, "degree": 2, "p": 2}
base["epochs"] = 20 if IMAGES == "digits" else 2
table = pd.DataFrame(
    {"varied": name} | trained(**base | {name: value}, seed=seed)
    for name, values in GRIDS.items()
    for value in values
    for seed in range(3)
)

title = f"Width, degree and p ({IMAGES}, depth 2; around width 32, k = 2, p = 2; range of 3 seeds)"
figure, plots = panels(3, title, sharey=True)
for axes, (name, values) in zip(plots, GRIDS.items(), strict=True):
    gap_curves(axes, table[table.varied == name], name)
    axes.set(xlabel=name, xscale="log" if name == "width" else "linear")
    axes.set_xticks(values, map(str, values))
    axes.minorticks_off()
    axes.label_outer()
save(figure, "04_width_degree_p", table)
