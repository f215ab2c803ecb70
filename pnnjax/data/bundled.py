"""The small datasets that come with scikit-learn."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from pnnjax.data.settings import Task
from pnnjax.data.table import Dataset, Rows, table_of


def read_bundled(name: str, task: Task) -> Dataset:
    rows = _digits() if name == "digits" else _table(name, task)
    return Dataset(name, rows, task=task, notes=[f"Read {name} from scikit-learn."])


def _digits() -> Rows:
    """Load the default data, from scikit-learn's file if possible, as importing it is slow."""
    spec = find_spec("sklearn")
    with suppress(OSError, ValueError):
        folder = Path(spec.origin).parent if spec and spec.origin else Path()
        table = np.loadtxt(folder / "datasets/data/digits.csv.gz", np.uint8, delimiter=",")
        return Rows(table[:, :-1].reshape(1797, 8, 8), table[:, -1].astype(int))
    from sklearn.datasets import load_digits

    bunch = load_digits()
    return Rows(bunch.images.astype(np.uint8), bunch.target)


def _table(name: str, task: Task) -> Rows:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")(
        # The scaled version was standardised on every row, which would void the bounds.
        **({"scaled": False} if name == "diabetes" else {})
    )
    labels = bunch.target
    if task == "classification":
        labels = bunch.target_names.astype(object)[labels]
    return Rows(table_of(bunch.data, name, map(str, bunch.feature_names)), labels)
