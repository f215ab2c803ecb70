"""The gap and the error against their bounds during training, under three objectives."""

import pandas as pd
from common import PLENTY, error_curves, gap_curves, outcome, panels, save

import pnnjax

OBJECTIVES = {
    "accuracy": {"objective": "accuracy"},
    "the tensor bound": {"objective": "bound"},
    "Theorem 4.3": {"objective": "bound", "bound": "printed"},
}
settings = PLENTY | {"depth": 2, "width": 32, "subset": 50_000, "epochs": 20, "batch_size": 1024}
table = pd.DataFrame(
    {"objective": name, "epoch": record["epoch"]} | outcome(record)
    for name, changes in OBJECTIVES.items()
    for record in pnnjax.train(**settings, **changes).history
)

title = f"During training ({PLENTY['data']}, 50,000 rows, depth 2)"
figure, plots = panels(3, title, rows=2, sharey="row", sharex=True)
for gap, error, name in zip(plots[:3], plots[3:], OBJECTIVES, strict=True):
    part = table[table.objective == name]
    gap_curves(gap, part, "epoch")
    error_curves(error, part, "epoch", "epoch {}")
    gap.set_title(f"trained for {name}")
    error.set(xlabel="epoch", xticks=range(0, 21, 5))
    gap.label_outer()
    error.label_outer()
save(figure, "05_objectives", table)
