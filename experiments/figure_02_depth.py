"""Rademacher complexity against depth: the bounds, the related rates, and two estimates."""

import numpy as np
import pandas as pd
from common import BLACK, BLUE, GREEN, IMAGES, ORANGE, PINK, RED, SKY, curve, panels, save

from pnnjax import bounds
from pnnjax.data import DataSettings, load_split

split = load_split(DataSettings(data=IMAGES, subset=1000))
x = split.x.reshape(len(split.x), -1).astype(float)
x = x[split.reserved :] - x[: split.reserved].mean(axis=0)
x /= np.linalg.norm(x, axis=1, keepdims=True)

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

figure, (axes,) = panels(1, f"Complexity against depth (1,000 {IMAGES} rows, k = 2, p = 2)")
for name, (_, colour) in FORMULAS.items():
    part = table[table.name == name]
    curve(axes, part, "depth", "value", name, part.kind.iloc[-1], colour)
axes.set(xlabel="depth d", ylabel="complexity (rates with constant 1)", yscale="log")
save(figure, "02_depth", table)
