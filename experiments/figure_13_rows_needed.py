"""How many rows a network needs, by depth and by degree, beside Theorem 4.3 and a ReLU network."""

import pandas as pd
from common import BLUE, DATA, ORANGE, RED, curve, is_large, name_of, panels, save, swept
from matplotlib.ticker import MultipleLocator, PercentFormatter

DEPTHS, DEGREES, SEEDS = range(1, 9), (2, 3, 4, 6), range(3)
PICKING = {"pick_rows": "auto", "pick_rule": "boundary" if is_large(DATA) else "worst"}

settings = DATA | PICKING
wide, models = settings | {"width": 64}, ["cascade", "mlp"]
table = pd.concat(
    [
        swept(settings, model=models, depth=[1], seed=SEEDS),
        swept(wide, model=models, depth=DEPTHS[1:], seed=SEEDS),
        swept(wide, model=["cascade"], depth=[3], degree=DEGREES[1:], seed=SEEDS),
    ],
    ignore_index=True,
)
table["degree"] = table.degree.fillna(2)
powers, relu = table[table.model == "cascade"], table[table.model == "mlp"]
flat_relu = pd.concat([relu[relu.depth == 3].assign(degree=degree) for degree in DEGREES])

title = f"The rows that a network needs ({name_of(DATA)}, width 64; mean and range of 3)"
figure, plots = panels(3, title, rows=2)
for (counts, errors, theorem), x, label, ours, theirs in (
    (plots[:3], "depth", "depth, at k = 2", powers[powers.degree == 2], relu),
    (plots[3:], "degree", "power k, at depth 3", powers[powers.depth == 3], flat_relu),
):
    for part, name, colour in ((ours, "polynomial", BLUE), (theirs, "ReLU", ORANGE)):
        curve(counts, part, x, "compression_size", name, "measured", colour)
        curve(errors, part, x, "certificate", f"{name}, certificate", "bound", colour)
        curve(errors, part, x, "test_error", name, "measured", colour)
    curve(theorem, ours, x, "log10_rows_for_theorem", "Theorem 4.3", "estimate", RED)
    counts.set(xlabel=label, ylabel="rows picked or misclassified", ylim=0)
    errors.set(xlabel=label, ylabel="certificate and test error", ylim=0)
    errors.yaxis.set_major_locator(MultipleLocator(0.05))
    errors.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    theorem.set(xlabel=label, ylabel="log₁₀ of the rows that Theorem 4.3\nneeds to fall below 100%")
    theorem.set_ylim(0)
    for axes in (counts, errors, theorem):
        axes.set_xticks(ours[x].unique())
save(figure, "13_rows_needed", table)
