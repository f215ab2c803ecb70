"""Time sweeps and single commands against their yardsticks, with no compilation cache.

The quick contestants take turns, and each one's median is reported. It takes about ten minutes.
"""

import itertools
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tomli_w
from processes import Cost, command, python
from timing import median_seconds, trainers_epoch

from pnnjax.experiment.launch import set_up
from pnnjax.experiment.request import make_request

ROUNDS = 3
NETWORK = {"depth": 2, "width": 16}
CONSTRAINTS = ["ball", "row-l1"]
DIGITS_SIZES, SPARSE_SIZES = [50, 100, 200, 400, 800], [200, 400, 800, 1600, 3200]

scratch = tempfile.TemporaryDirectory()
root = Path(scratch.name)
folders = (root / str(number) for number in itertools.count())
x = np.random.default_rng(0).normal(size=(5000, 100))
np.savez(root / "sparse.npz", x=x, y=(x[:, 0] * x[:, 1] + x[:, 2] * x[:, 3] > 0) * 1)
# The hand-written loop trains one network for each run, so these runs search for no margin.
NO_SEARCH = {"margin": "none"}
SPARSE = {"data": str(root / "sparse.npz"), "reserved": 100} | NO_SEARCH


def train(*flags: object) -> Cost:
    return command("train", *flags, "--out", next(folders))


def sweep(data: dict, sizes: list[int], seeds: int) -> Cost:
    grid = {"subset": sizes, "constraint": CONSTRAINTS, "seed": list(range(seeds))}
    (root / "grid.toml").write_text(tomli_w.dumps(data | NETWORK | {"grid": grid}))
    return command("sweep", root / "grid.toml", "--out", next(folders))


by_hand = Path(__file__).with_name("hand_written_sweep.py")
small_run = ("--depth", 2, "--width", 16, "--subset", 200)
contestants: dict[str, Callable[[], Cost]] = {
    "one": partial(train, *small_run),
    "60": partial(sweep, {}, DIGITS_SIZES, 6),
    "one without search": partial(train, *small_run, "--margin", "none"),
    "60 without search": partial(sweep, NO_SEARCH, DIGITS_SIZES, 6),
    "imports": partial(python, "-c", "import jax, optax, flax"),
    "fashion": partial(train, "--data", "fashion-mnist"),
    "p = 2": train,
    "p = 4.5": partial(train, "--p", 4.5),
}
costs = defaultdict(list)
for _ in range(ROUNDS):
    for name, contestant in contestants.items():
        costs[name].append(contestant())
seconds = {name: statistics.median(cost.seconds for cost in own) for name, own in costs.items()}
seconds["by hand"] = python(by_hand, root / "sparse.npz", 30, *SPARSE_SIZES).seconds
seconds["300"] = sweep(SPARSE | {"evaluations": 1}, SPARSE_SIZES, 30).seconds
seconds["300 tracked"] = sweep(SPARSE, SPARSE_SIZES, 30).seconds

_, job = set_up(make_request(None, {"data": "fashion-mnist"}), None)
steps = job.epochs * median_seconds({"epoch": trainers_epoch(job)}, 10)["epoch"]
seconds["imports and steps"] = seconds["imports"] + steps

print("| | seconds | the yardstick's | ratio |\n|---|---|---|---|")
for title, ours, yardstick in (
    ("60 small runs, against one such command", "60", "one"),
    ("The same, both with `--margin none`", "60 without search", "one without search"),
    ("300 runs with their bounds, against a hand-written loop without", "300", "by hand"),
    ("The same, with the default 20 evaluations during training", "300 tracked", "by hand"),
    ("`train --data fashion-mnist`, against its imports and steps", "fashion", "imports and steps"),
    ("`train --p 4.5`, against p = 2", "p = 4.5", "p = 2"),
):
    ours, yardstick = seconds[ours], seconds[yardstick]
    print(f"| {title} | {ours:.1f} | {yardstick:.1f} | {ours / yardstick:.2f}× |")

for seeds in (10, 100):
    cost = sweep(NO_SEARCH | {"evaluations": 1}, DIGITS_SIZES, seeds)
    print(f"\n{10 * seeds} small runs: {cost.seconds:.0f} s, and {cost.peak_megabytes:.0f} MB.")
