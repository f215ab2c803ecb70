"""The gap against its bounds during training, under each objective."""

import pandas as pd
from common import PLENTY, gap_curves, outcome, panels, save

import pnnjax

OBJECTIVES = ("accuracy", "paper", "certificate")
settings = PLENTY | {"depth": 2, "width": 32, "epochs": 10}
table = pd.DataFrame(
    {"objective": objective, "epoch": record["epoch"]} | outcome(record)
    for objective in OBJECTIVES
    for record in pnnjax.train(**settings, objective=objective).history
)

figure, plots = panels(3, f"The gap during training ({PLENTY['data']}, depth 2)", sharey=True)
for axes, objective in zip(plots, OBJECTIVES, strict=True):
    part = table[table.objective == objective]
    gap_curves(axes, part, "epoch")
    axes.set(xlabel="epoch", title=f"{objective}: test error {part.test_error.iloc[-1]:.1%}")
    axes.label_outer()
save(figure, "05_objectives", table)
