"""Draw the README's picture: the first two plots in the report of configs/bound-tensor.toml."""

from pathlib import Path

import pnnjax
from pnnjax.report.drawing import panels
from pnnjax.report.plots import plot_errors, plot_gap
from pnnjax.utils.pictures import save_figure

ROOT = Path(__file__).parent.parent
history = pnnjax.train(config=ROOT / "configs/bound-tensor.toml").history
figure, (gap, errors) = panels(2)
plot_gap(gap, history)
plot_errors(errors, history)
save_figure(figure, ROOT / "docs/figures/run.png")
