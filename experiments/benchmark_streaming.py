"""Train and certify from a file of 2 million rows of 785 float32 columns, and from a tenth of it.

It needs 14 GB of temporary disk space, and about ten minutes.
"""

import tempfile
from pathlib import Path

import numpy as np
from processes import command, python

ROWS, COLUMNS, CLASSES, BLOCK = 2_000_000, 785, 10, 10_000


def write_clusters(path: Path, rows: int) -> None:
    """One NPY file with the class in its last column. Rows lie near 20 dimensions, as images do."""
    rng = np.random.default_rng(0)
    centres, mixing = rng.normal(size=(CLASSES, 20)), rng.normal(size=(20, COLUMNS))
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, COLUMNS + 1)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(rows // BLOCK):
            y = rng.integers(CLASSES, size=BLOCK)
            x = (centres[y] + rng.normal(size=(BLOCK, 20))) @ mixing + rng.random((BLOCK, COLUMNS))
            file.write(np.c_[x, y].astype("<f4").tobytes())


print(f"Importing JAX alone takes {python('-c', 'import jax').peak_megabytes:.0f} MB.\n")
print("| rows | train, s | peak, MB | certify, s | peak, MB |\n|---|---|---|---|---|")
for rows in (ROWS // 10, ROWS):
    with tempfile.TemporaryDirectory() as name:
        data, run = Path(name, "rows.npy"), Path(name, "run")
        write_clusters(data, rows)
        settings = ("--objective", "certificate", "--depth", 2, "--epochs", 2)
        costs = command("train", "--data", data, *settings, "--out", run), command("certify", run)
        print(f"| {rows:,} | {' | '.join(f'{value:,.0f}' for cost in costs for value in cost)} |")
