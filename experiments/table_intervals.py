"""90% intervals at δ = 0.05, beside a conformal one around gradient boosting on the same split.

Each argument is a file or a dataset's name. The conformal width is Wilks's limit too, so that both
make the same promise.
"""

import math
import sys
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

import pnnjax
from pnnjax.bounds import format_log
from pnnjax.bounds.counting import max_outside
from pnnjax.data import load_split


def rounded_up(width: float) -> str:
    return f"{float(format_log(math.log(width), up=True)):,g}"


def cells(summary: dict) -> str:
    width = rounded_up(summary["interval"]["half_width"]) if summary["interval"] else "none"
    return f"{summary['test_rmse']:,.5g} | {width}"


print("| Data | RMSE | ± | With `--pick-rows auto`: RMSE | ± | Gradient boosting: RMSE | ± |")
print("|---" * 7 + "|")
for data in sys.argv[1:]:
    settings = {"data": data, "task": "regression", "evaluations": 1}
    run, picking = pnnjax.train(**settings), pnnjax.train(**settings, pick_rows="auto")
    split = load_split(run.config)
    boosted = HistGradientBoostingRegressor(max_iter=2000, early_stopping=True, random_state=0)
    misses = np.sort(abs(boosted.fit(split.x, split.y).predict(split.x_test) - split.y_test))
    width = misses[-1 - max_outside(len(misses), 0.1, 0.05)]
    theirs = f"{np.sqrt(np.mean(misses**2)):,.5g} | {rounded_up(width)}"
    print(
        f"| {Path(data).stem} | {cells(run.summary)} | {cells(picking.summary)} | {theirs} |",
        flush=True,
    )
