"""A synthetic target that a network of degree 2 can match exactly."""

import numpy as np

from pnnjax.data.limits import check_size
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Dataset, Rows


def teacher(settings: DataSettings) -> Dataset:
    """Gaussian inputs and a fixed noiseless quadratic of mean 0: its value, or its sign."""
    rows, features = settings.teacher_rows, settings.teacher_features
    check_size("the teacher", (max(rows, features), features))
    # Seeds of their own keep the function and the rows the same in every run.
    weights_rng, rows_rng = np.random.default_rng(2).spawn(2)
    quadratic = weights_rng.normal(size=(features, features)) / features
    linear = weights_rng.normal(size=features) / np.sqrt(features)
    x = rows_rng.normal(size=(rows, features))
    values = np.sum((x @ quadratic + linear) * x, axis=1) - np.trace(quadratic)
    labels = values if settings.task == "regression" else (values > 0).astype(np.int64)
    note = f"Drew {rows:,} rows from a noiseless quadratic teacher."
    return Dataset("teacher", Rows(x, labels), task="classification", notes=[note])
