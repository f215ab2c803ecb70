"""Write pnnjax/data/landmarks.json, by which a benchmark's rows are known under any name.

Arguments of the form NAME=FOLDER say where a dataset's files are, as --data-dir does.
"""

import json
import sys
from pathlib import Path

import numpy as np

import pnnjax.data
from pnnjax.data import DataSettings
from pnnjax.data.audit import ROW_SIZES, compute_signatures
from pnnjax.data.datasets import load_named
from pnnjax.data.table import RawTable

folders = dict(argument.split("=", 1) for argument in sys.argv[1:])
landmarks = {}
for name in ROW_SIZES:
    dataset = load_named(name, DataSettings(data_dir=folders.get(name)))
    found: set[str] = set()
    for part in filter(None, (dataset.train, dataset.test)):
        # People often try the first few rows, and otherwise a random sample.
        rows = part.inputs
        if isinstance(rows, RawTable):
            rows = np.column_stack([column.values for column in rows.columns])
        stride = 8 if len(rows) < 2000 else 128
        found.update(compute_signatures(rows[:16]), compute_signatures(rows[::stride]))
    landmarks[name] = " ".join(sorted(found))
path = Path(pnnjax.data.__file__).with_name("landmarks.json")
path.write_text(json.dumps(landmarks, indent=1) + "\n")
