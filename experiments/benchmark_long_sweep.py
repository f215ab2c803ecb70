"""The memory of a sweep of 200 shapes, on Linux, and the time to check a grid of 5,000."""

import tempfile
import time
from pathlib import Path

import pnnjax
from pnnjax.runs.grid import grid_points

SHAPES = 200
held: list[tuple[float, int]] = []


def note_memory(record: dict, model: object) -> None:
    if record["epoch"]:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        held.append((pages * 4096 / 1e6, len(Path("/proc/self/maps").read_text().splitlines())))


grid = {"seed": range(50), "width": range(8, 28), "learning_rate": [0.01, 0.02, 0.05, 0.1, 0.2]}
began = time.perf_counter()
points = grid_points({}, grid, None)
print(f"Checking {len(points):,} points takes {time.perf_counter() - began:.1f} s.\n")

with tempfile.TemporaryDirectory() as folder:
    settings = {"epochs": 1, "callbacks": [note_memory], "grid": {"width": range(8, 8 + SHAPES)}}
    done = sum(row["status"] == "done" for row in pnnjax.sweep(settings, folder).rows)
print(f"{done} runs are done.\n\n| shapes | MB | mappings |\n|---|---|---|")
for name, (megabytes, mappings) in {
    "after 10": held[9],
    "after 100": held[99],
    f"after {SHAPES}": held[-1],
    "the most": map(max, zip(*held, strict=True)),
}.items():
    print(f"| {name} | {megabytes:,.0f} | {mappings:,} |")
