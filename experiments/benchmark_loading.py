"""Time and peak memory of loading a large CSV, against one a tenth its size."""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pnnjax.data import DataSettings, load_split


def write_table(path: Path, rows: int, columns: int) -> None:
    """Six-digit numbers with a few gaps, one text column and a text label."""
    rng = np.random.default_rng(0)
    template = "%.6g," * (columns - 2) + "%s,%s\n"
    with path.open("w") as file:
        file.write(",".join([*(f"x{i}" for i in range(columns - 2)), "site", "label"]) + "\n")
        for _ in range(rows):
            x = rng.normal(size=columns - 2).tolist()
            line = template % (*x, "ABC"[rng.integers(3)], "yes" if x[1] > 0 else "no")
            file.write("NA" + line[line.index(",") :] if x[0] > 2.5 else line)


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(warm_up: Path, path: Path) -> tuple[float, float, float]:
    """Seconds, peak memory above that of the imports, and the size of the result."""
    load_split(DataSettings(data=str(warm_up)))
    before, start = peak_megabytes(), time.perf_counter()
    split = load_split(DataSettings(data=str(path)))
    seconds = time.perf_counter() - start
    return seconds, peak_megabytes() - before, (split.x.nbytes + split.x_test.nbytes) / 1e6


def main(rows: int, columns: int) -> None:
    """Print a Markdown table. Each file is loaded once, in a fresh process."""
    print("| rows | columns | file (MB) | load (s) | peak above imports (MB) | arrays (MB) |")
    print("|---:|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        warm_up, path = Path(folder, "small.csv"), Path(folder, "table.csv")
        write_table(warm_up, 100, columns)
        for size in (rows // 10, rows):
            write_table(path, size, columns)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, peak, arrays = pool.apply(measure, (warm_up, path))
            print(
                f"| {size:,} | {columns} | {path.stat().st_size / 1e6:.0f} | {seconds:.2f} "
                f"| {peak:.0f} | {arrays:.0f} |"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=600_000)
    parser.add_argument("--columns", type=int, default=50)
    main(**vars(parser.parse_args()))
