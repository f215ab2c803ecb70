"""Test accuracy with default settings beside logistic regression, as the mean over five splits.

Each argument is a file or a dataset's name.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pnnjax
from pnnjax.data import DataSettings, load_split


def accuracies(data: str, seed: int) -> list[float]:
    split = load_split(DataSettings(data=data), seed)
    x, x_test = (part.reshape(len(part), -1) for part in (split.x, split.x_test))
    rival = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000)).fit(x, split.y)
    runs = (pnnjax.train(data=data, seed=seed, evaluations=1, smoothing=s) for s in (None, 0))
    return [*(1 - run.summary["test_error"] for run in runs), rival.score(x_test, split.y_test)]


print("| Data | pnnjax | with `--smoothing 0` | Logistic regression |\n|---|---|---|---|")
for data in sys.argv[1:]:
    means = np.mean([accuracies(data, seed) for seed in range(5)], axis=0)
    print(f"| {Path(data).name} | {' | '.join(f'{100 * mean:.1f}' for mean in means)} |")
