"""The gap and the error against their bounds during training, under three objectives."""

import pandas as pd
from common import (
    PLENTY,
    counted_rows,
    error_curves,
    gap_curves,
    log_axes,
    name_of,
    outcome,
    panels,
    save,
)

import pnnjax

OBJECTIVES = {
    "accuracy": {"objective": "accuracy"},
    "the tensor bound": {"objective": "bound"},
    "Theorem 4.3": {"objective": "bound", "bound": "printed"},
}
rows = min(50_000, counted_rows(PLENTY))
settings = PLENTY | {"depth": 2, "width": 32, "bias": False, "subset": rows, "epochs": 20}
settings["batch_size"] = 1024 if rows > 10_000 else 32
table = pd.DataFrame(
    {"objective": name, "epoch": record["epoch"]} | outcome(record)
    for name, changes in OBJECTIVES.items()
    for record in pnnjax.train(**settings, **changes).history
)

title = f"During training ({name_of(PLENTY)}, {rows:,} rows, depth 2)"
figure, plots = panels(3, title, rows=2, sharey="row", sharex=True)
for gap, error, name in zip(plots[:3], plots[3:], OBJECTIVES, strict=True):
    part = table[table.objective == name]
    gap_curves(gap, part, "epoch")
    error_curves(error, part, "epoch", "epoch {}")
    gap.set_title(f"trained for {name}")
    error.set(xlabel="epoch", xticks=range(0, 21, 5))
    gap.label_outer()
    error.label_outer()
log_axes(plots[:3], shade_vacuous=True)
log_axes(plots[3:], shade_vacuous=True)
save(figure, "05_objectives", table)
