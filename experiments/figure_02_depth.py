"""Rademacher complexity against depth: the bounds, the related rates, and two estimates."""

import pandas as pd
from common import (
    BLACK,
    BLUE,
    DATA,
    GREEN,
    ORANGE,
    PINK,
    RED,
    SKY,
    counted_rows,
    curve,
    name_of,
    panels,
    save,
)

from pnnjax import bounds
from pnnjax.data import DataSettings, load_split
from pnnjax.data.input_map import InputMap

# The inputs that `pnnjax train` and `pnnjax bound` make of these rows.
split = load_split(DataSettings(**DATA, subset=min(1000, counted_rows(DATA))))
x = InputMap.fit(split, p=2).apply(split.x[split.reserved :])

FORMULAS = {
    "Theorem 4.3": (bounds.printed_bound, RED),
    "repaired peeling": (bounds.peeling_bound, GREEN),
    "tensor": (bounds.tensor_bound, BLUE),
    "Neyshabur et al.": (bounds.neyshabur_rate, PINK),
    "Bartlett et al.": (bounds.bartlett_rate, ORANGE),
    "Corollary 4.10": (bounds.depth_independent_rate, SKY),
    "fourth moment": (bounds.fourth_moment_bound, "#6A3D9A"),
    r"$\|S\|_{op}$, from above": (bounds.operator_norm_estimate, "grey"),
    "best neuron, from below": (bounds.neuron_complexity, BLACK),
}
rows = []
for depth in range(1, 7):
    degrees = [2] * (depth - 1)
    for name, (formula, _) in FORMULAS.items():
        result = formula(x, bounds.theorem_radii(degrees), degrees, 2)
        rows.append((depth, name, result.kind, float(result), result.standard_error))
table = pd.DataFrame(rows, columns=["depth", "name", "kind", "value", "standard_error"])

title = f"Complexity against depth ({len(x):,} rows of {name_of(DATA)}, k = 2, p = 2)"
figure, (axes,) = panels(1, title)
for name, (_, colour) in FORMULAS.items():
    part = table[table.name == name]
    curve(axes, part, "depth", "value", name, part.kind.iloc[-1], colour)
axes.set(xlabel="depth d", ylabel="complexity (rates with constant 1)", yscale="log")
save(figure, "02_depth", table)
