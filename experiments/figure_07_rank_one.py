"""Theorem 4.7: what truncating one layer to rank one changes, against its bounds."""

import pandas as pd
from common import BLACK, BLUE, DATA, GREEN, RED, curve, name_of, panels, save

import pnnjax
from pnnjax.analysis import reduce_layer

run = pnnjax.train(**DATA, depth=4, width=32, bias=False, epochs=10, evaluations=1)
x = run.problem.x[:2000]
rows = []
for layer in range(1, 5):
    reduction = reduce_layer(run.model, x, layer, input_bound=1.0)
    for name, result in (reduction.bounds | {"measured": reduction.deviation}).items():
        rows.append((layer, name, result.kind, 10**result.log10))
table = pd.DataFrame(rows, columns=["layer", "name", "kind", "value"])

figure, (axes,) = panels(1, f"Truncating one layer of a trained network ({name_of(DATA)}, depth 4)")
for name, label, colour in (
    ("lemma", "Lemma 4.5", GREEN),
    ("theorem", "Theorem 4.7", RED),
    ("sharper", "sharper form", BLUE),
    ("measured", "largest over the rows", BLACK),
):
    part = table[table.name == name]
    curve(axes, part, "layer", "value", label, part.kind.iloc[-1], colour)
axes.set(
    xlabel="truncated layer r", xticks=range(1, 5), ylabel="change in the output", yscale="log"
)
save(figure, "07_rank_one", table)
