import gzip
import struct

import numpy as np
import pytest

from pnnjax.data import DataSettings, load_split
from pnnjax.errors import PnnjaxError


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file and give its path."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def load(write):
    def load(content, **settings):
        return load_split(DataSettings(data=write(content), **settings), 0)

    return load


@pytest.fixture
def refusal():
    """The one-line message that a call is refused with."""

    def refusal(call, *args, **kwargs):
        with pytest.raises(PnnjaxError) as caught:
            call(*args, **kwargs)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal


@pytest.fixture
def idx_files():
    """The four files of a tiny MNIST by name, with image i filled with i and labelled i mod 10."""

    def encode(array):
        header = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
        return gzip.compress(header + array.astype(np.uint8).tobytes())

    files = {}
    for part, rows in (("train", 60), ("t10k", 12)):
        numbers = np.arange(rows)
        files[f"{part}-images-idx3-ubyte.gz"] = encode(numbers[:, None, None] * np.ones((4, 5)))
        files[f"{part}-labels-idx1-ubyte.gz"] = encode(numbers % 10)
    return files
