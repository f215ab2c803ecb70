"""Test error on real tables with many useless columns: the balls, ℓ1 logistic regression, boosting.

Each argument is a file. With FILE+N, N shuffled copies of its columns are added, which say nothing
about the target. All methods get the same splits, and choose their settings on the training rows.
"""

import math
import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import l1_min_c

import pnnjax
from pnnjax.data import DataSettings, load_split

SEEDS = range(5)
warnings.simplefilter("ignore")


def read(argument: str) -> tuple[np.ndarray, np.ndarray]:
    path, _, added = argument.partition("+")
    split = load_split(DataSettings(data=path, test_fraction=0))
    rng = np.random.default_rng(0)
    copies = split.x[:, rng.integers(split.x.shape[1], size=int(added or 0))]
    return np.c_[split.x, rng.permuted(copies, axis=0)], split.y


def test_errors(x: np.ndarray, y: np.ndarray, seed: int) -> list[float]:
    train, test = train_test_split(np.arange(len(y)), test_size=0.25, random_state=seed)
    rows = {"x": x[train], "y": y[train], "x_test": x[test], "y_test": y[test]}
    settings = {"depth": 2, "width": 16, "evaluations": 1, "seed": seed}
    errors = [pnnjax.train(**rows, **settings, p=p).summary["test_error"] for p in (math.inf, 2)]

    least = l1_min_c(StandardScaler().fit_transform(rows["x"]), rows["y"], loss="log")
    lasso = GridSearchCV(
        make_pipeline(StandardScaler(), LogisticRegression(l1_ratio=1, solver="liblinear")),
        {"logisticregression__C": least * np.geomspace(1.5, 300, 7)},
        cv=4,
    )
    boosting = GridSearchCV(
        HistGradientBoostingClassifier(max_bins=32, min_samples_leaf=10, random_state=seed),
        {"max_depth": [2, 4, 6]},
        cv=2,
    )
    rivals = (each.fit(rows["x"], rows["y"]) for each in (lasso, boosting))
    return errors + [1 - each.score(rows["x_test"], rows["y_test"]) for each in rivals]


print("| Data | Rows × columns | p = ∞ | p = 2 | ℓ1 logistic | Boosting |\n" + "|---" * 6 + "|")
for argument in sys.argv[1:]:
    x, y = read(argument)
    found = 100 * np.array([test_errors(x, y, seed) for seed in SEEDS])
    means, spreads = found.mean(axis=0), found.std(axis=0, ddof=1) / math.sqrt(len(SEEDS))
    cells = (f"{mean:.1f} ± {spread:.1f}" for mean, spread in zip(means, spreads, strict=True))
    size = f"{len(x):,} × {x.shape[1]:,}"
    print(f"| {Path(argument).name} | {size} | {' | '.join(cells)} |", flush=True)
