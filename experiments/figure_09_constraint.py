"""What the constraint does: raw against log-scale training, and projected against free."""

import pandas as pd
from common import BLUE, DATA, ORANGE, RED, curve, is_large, name_of, panels, save, swept

RECIPES = {
    "raw output, projected": ({"objective": "paper"}, RED),
    "log scale, projected": ({"margin": "none"}, BLUE),
    "log scale, unconstrained": ({"constraint": "none"}, ORANGE),
}
DEPTHS = (2, 3, 5, 8)
base = DATA | ({"width": 128, "epochs": 3} if is_large(DATA) else {"width": 64, "epochs": 20})
table = pd.concat(
    [
        swept(base | changes, depth=DEPTHS, seed=range(2)).assign(recipe=name)
        for name, (changes, _) in RECIPES.items()
    ],
    ignore_index=True,
)

title = f"What the constraint does ({name_of(DATA)}, k = 2; mean and range of 2 seeds)"
figure, plots = panels(2, title)
for axes, names in zip(plots, (list(RECIPES)[:2], list(RECIPES)[1:]), strict=True):
    for name in names:
        part = table[table.recipe == name]
        curve(axes, part, "depth", "test_error", name, "measured", RECIPES[name][1])
    axes.set(xlabel="depth d", ylabel="test error", xticks=DEPTHS)
    axes.set_ylim(bottom=0)
plots[0].set_title("raw against log-scale training")
plots[1].set_title("projected against unconstrained")
save(figure, "09_constraint", table)
