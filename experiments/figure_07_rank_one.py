"""Theorem 4.7: what truncating one layer to rank one changes, against its bounds."""

import pandas as pd
from common import BLACK, BLUE, GREEN, IMAGES, RED, curve, panels, powers_of_ten, save

import pnnjax
from pnnjax.analysis import reduce_layer

run = pnnjax.train(data=IMAGES, depth=4, width=32, epochs=10, evaluations=1)
x = run.inputs(IMAGES)[:2000]
rows = []
for layer in range(1, 5):
    reduction = reduce_layer(run.model, x, layer, input_bound=1.0)
    for name, result in (reduction.bounds | {"measured": reduction.deviation}).items():
        rows.append((layer, name, result.kind, result.log10))
table = pd.DataFrame(rows, columns=["layer", "name", "kind", "log10"])

figure, (axes,) = panels(1, f"Truncating one layer of a trained network ({IMAGES}, depth 4)")
for name, label, colour in (
    ("lemma", "Lemma 4.5", GREEN),
    ("theorem", "Theorem 4.7", RED),
    ("sharper", "sharper form", BLUE),
    ("measured", "largest over the rows", BLACK),
):
    part = table[table.name == name]
    curve(axes, part, "layer", "log10", label, part.kind.iloc[-1], colour)
axes.set(xlabel="truncated layer r", xticks=range(1, 5))
powers_of_ten(axes, "change in the output")
save(figure, "07_rank_one", table)
