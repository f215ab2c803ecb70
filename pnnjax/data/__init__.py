"""Named datasets and the user's own files, divided so that the bounds stay valid."""

from pnnjax.data.encoding import Encoding
from pnnjax.data.named import describe_datasets, is_named_dataset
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
