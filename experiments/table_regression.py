"""Default regressions beside least squares, boosting and a tuned ReLU network, on the same splits.

Each argument is a file, whose last column is the target, or a dataset's name. The script prints the
mean RMSE over five splits, and then the half-widths of the 90% intervals at δ = 0.05. Each
interval is Wilks's limit on the same test rows, so that all make the same promise. Some tables
fail a check of independence. The script states that their rows are independent, so that the widths
can be compared.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pnnjax
from pnnjax.bounds.counting import max_outside
from pnnjax.data import load_split

SEEDS = range(5)
# The ReLU network takes about this many steps of 128 rows.
RELU_STEPS = 5000


def build_baselines(rows: int) -> dict:
    """Boosting and the ReLU network choose their settings on a fifth of the training rows."""
    fifth = {"cv": ShuffleSplit(1, test_size=0.2, random_state=0)}
    epochs = max(RELU_STEPS * 128 // rows, 20)
    length = {"batch_size": 128, "max_iter": epochs, "n_iter_no_change": epochs}
    relu = MLPRegressor(hidden_layer_sizes=(64, 64), random_state=0, **length)
    scaled = make_pipeline(
        StandardScaler(), GridSearchCV(relu, {"alpha": [0.001, 0.03, 0.3, 3]}, **fifth)
    )
    boosting = HistGradientBoostingRegressor(early_stopping=False, random_state=0)
    sizes = {"max_iter": [40, 150, 600], "min_samples_leaf": [5, 20]}
    return {
        "least squares": LinearRegression(),
        "boosting": GridSearchCV(boosting, sizes, **fifth),
        "ReLU": TransformedTargetRegressor(scaled, transformer=StandardScaler()),
    }


def measure(data: str, seed: int) -> list[dict]:
    """Train every method on one split."""
    settings = {"data": data, "task": "regression", "seed": seed, "evaluations": 1}
    settings["assume_independent"] = True
    began = time.perf_counter()
    runs = {"pnnjax": pnnjax.train(**settings)}
    about = {"seconds": time.perf_counter() - began, "depth": runs["pnnjax"].config.depth}
    runs["squared-error"] = pnnjax.train(**settings, objective="squared-error")
    if seed == 0:
        # The defaults were developed on some of the files, which pnnjax does not recognise.
        candidates = 256 if Path(data).is_file() else 1
        runs["picked rows"] = pnnjax.train(**settings, pick_rows="auto", candidates=candidates)
    found = []
    for method, run in runs.items():
        width = (run.summary["interval"] or {}).get("half_width")
        found.append({"method": method, "rmse": run.summary["test_rmse"], "width": width})
    split = load_split(runs["pnnjax"].config, seed=seed)
    assert split.fingerprint() == runs["pnnjax"].spec.fingerprint
    for method, model in build_baselines(len(split.y)).items():
        misses = np.sort(abs(model.fit(split.x, split.y).predict(split.x_test) - split.y_test))
        width = misses[-1 - max_outside(len(misses), 0.1, 0.05)]
        found.append({"method": method, "rmse": np.sqrt(np.mean(misses**2)), "width": width})
    return [each | about for each in found]


warnings.simplefilter("ignore")
for data in sys.argv[1:]:
    table = pd.DataFrame([each for seed in SEEDS for each in measure(data, seed)])
    own = table[table.method == "pnnjax"]
    print(f"\n{Path(data).stem}: depths {own.depth.tolist()}, at most {own.seconds.max():.0f} s")
    means = table.astype({"width": float}).groupby("method", sort=False)[["rmse", "width"]].mean()
    print(means.T.to_string(float_format="{:.4g}".format), flush=True)
