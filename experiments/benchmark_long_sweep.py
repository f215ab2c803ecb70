"""The memory of a sweep of 200 shapes, and the time to check a grid of 5,000."""

import tempfile
import time

import psutil

import pnnjax
from pnnjax.experiment.grid import SplitCache, grid_points

SHAPES = 200
held: list[float] = []


def note_memory(record: dict, model: object) -> None:
    if record["epoch"]:
        held.append(psutil.Process().memory_info().rss / 1e6)


grid = {"seed": range(50), "width": range(8, 28), "learning_rate": [0.01, 0.02, 0.05, 0.1, 0.2]}
began = time.perf_counter()
points = grid_points({}, grid, None, SplitCache())
print(f"Checking {len(points):,} points takes {time.perf_counter() - began:.1f} s.\n")

with tempfile.TemporaryDirectory() as folder:
    settings = {"epochs": 1, "callbacks": [note_memory], "grid": {"width": range(8, 8 + SHAPES)}}
    done = sum(row["status"] == "done" for row in pnnjax.sweep(settings, folder).rows)
print(f"{done} runs are done.\n\n| shapes | MB |\n|---|---|")
for name, megabytes in {
    "after 10": held[9],
    "after 100": held[99],
    f"after {SHAPES}": held[-1],
    "the most": max(held),
}.items():
    print(f"| {name} | {megabytes:,.0f} |")
