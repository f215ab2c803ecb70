"""Read a dataset, and divide it so that the bounds stay valid.

A bound speaks of one function from a raw row to a prediction, and the rows that it counts must have
had no part in choosing that function. So a few training rows are *reserved*: all preprocessing is
fitted on them alone, and the bounds *count* only the others.

Data passes through five stages. `sources.read_dataset` is the first, and `split.divide` calls the
other four in order.

| stage | modules | result |
|---|---|---|
| 1. Read | `sources`, `readers/`, `datasets`, `arrays` | A `Dataset` of raw cells |
| 2. Infer types | `targets`, `infer` | The labels, and each column as numbers or categories |
| 3. Split | `partition`, `labels` | The indices of each part, the task and the classes |
| 4. Encode | `fitting`, `encoding` | An `Encoding`, and the arrays x and y |
| 5. Audit | `audit`, `repeats`, `trends` | A `Provenance`, which bounds consult |

The result is a `Split`. `input_map` then maps its rows into the unit ball, as a network's inputs.
"""

from pnnjax.data.datasets import describe_datasets, is_named_dataset
from pnnjax.data.encoding import Encoding
from pnnjax.data.settings import DataSettings
from pnnjax.data.split import Split, load_split, split_arrays

__all__ = [
    "DataSettings",
    "Encoding",
    "Split",
    "describe_datasets",
    "is_named_dataset",
    "load_split",
    "split_arrays",
]
