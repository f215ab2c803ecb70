"""Time whole commands beside importing JAX, and a Fashion-MNIST run beside its steps.

Contestants take turns, and each one's median is reported. It takes about ten minutes.
"""

import itertools
import tempfile
from functools import partial
from pathlib import Path

from processes import command, python
from timing import median_seconds, trainers_epoch

from pnnjax.experiment.launch import set_up
from pnnjax.experiment.request import make_request

ROUNDS = 3
DATA, FASHION = ("digits", "fashion-mnist"), "fashion-mnist"
EXPONENTS = ("1", "1.2", "4", "30", "inf")

scratch = tempfile.TemporaryDirectory()
root = Path(scratch.name)
folders = (root / str(number) for number in itertools.count())


def train(data: str, p: str, cache: object = root / "cache") -> None:
    command("train", "--data", data, "--p", p, "--out", next(folders), cache=cache)


def steps_alone() -> object:
    return [epoch() for _ in range(job.epochs)]


command("train", "--out", root / "run")
_, job = set_up(make_request(None, {"data": FASHION}), None)
epoch = trainers_epoch(job)
contestants = {
    "imports": partial(python, "-c", "import jax, optax, flax"),
    "steps": steps_alone,
    "train --help": partial(command, "train", "--help"),
    "predict": partial(command, "predict", root / "run", "digits"),
    "certify": partial(command, "certify", root / "run"),
}
for data in DATA:
    contestants |= {f"{data} {p}": partial(train, data, p) for p in ("2", *EXPONENTS)}
    contestants |= {f"{data} {p} uncached": partial(train, data, p, "off") for p in ("2", "4")}
seconds = median_seconds(contestants, ROUNDS)

print("| command | seconds | against the imports |\n|---|---|---|")
for name in ("imports", "digits 2", "digits 2 uncached", "train --help", "predict", "certify"):
    print(f"| {name} | {seconds[name]:.2f} | {seconds[name] / seconds['imports']:.2f}× |")
print(f"\nThe steps of a Fashion-MNIST run take {seconds['steps']:.2f} s.")
for name in (f"{FASHION} 2", f"{FASHION} 2 uncached"):
    ratio = (seconds[name] - seconds["imports"]) / seconds["steps"]
    print(f"{name}: {seconds[name]:.1f} s, which beyond the imports is {ratio:.1f}× its steps.")
print(f"\n| against p = 2 | {' | '.join(EXPONENTS)} | 4, uncached |\n|---{'|---' * 6}|")
for data in DATA:
    ratios = [seconds[f"{data} {p}"] / seconds[f"{data} 2"] for p in EXPONENTS]
    ratios.append(seconds[f"{data} 4 uncached"] / seconds[f"{data} 2 uncached"])
    print(f"| {data} | {' | '.join(f'{ratio:.2f}×' for ratio in ratios)} |")
