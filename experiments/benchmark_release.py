"""Time steps and commands beside those of an earlier commit, which is the one argument.

Contestants take turns. It takes about twelve minutes.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from processes import command
from timing import median_seconds

ROUNDS = 5
CHECKOUT = Path(__file__).resolve().parent.parent
# Only the public API is used, so this runs on any release. It prints the seconds of an epoch.
EPOCHS = """
import ast, sys, time, numpy as np, pnnjax

class Clock(pnnjax.Callback):
    times = []
    def epoch_ended(self):
        self.times.append(time.perf_counter())

pnnjax.train(**ast.literal_eval(sys.argv[1]), evaluations=1, callbacks=[Clock()])
print(np.median(np.diff(Clock.times)))
"""
COPY = """
from pnnjax.models import Cascade, PolynomialNetwork

class Copy(PolynomialNetwork):
    has_activations = True
    shapes, initial_matrices = Cascade.shapes, Cascade.initial_matrices
    default_radii = Cascade.default_radii

    def hidden(self, matrices, x):
        for w, k in zip(matrices, self.degrees):
            x = x.linear(w).power(k)
        return x
"""
FASHION = {"data": "fashion-mnist", "subset": 10_000, "epochs": 12}
STEPS = {
    "dense, (2,2)": FASHION,
    "dense, (1,∞)": FASHION | {"p": "inf"},
    "the certificate objective": FASHION | {"objective": "certificate", "depth": 2},
    "`conv`": FASHION | {"model": "conv", "subset": 1000, "epochs": 6},
}

scratch = tempfile.TemporaryDirectory()
root = Path(scratch.name)
os.chdir(root)
SOURCES = {"then": root / "then", "now": CHECKOUT}
SOURCES["then"].mkdir()
archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", sys.argv[1], "pnnjax"])
subprocess.run(["tar", "-x", "-C", SOURCES["then"]], input=archive, check=True)
subprocess.run([sys.executable, "-m", "compileall", "-q", SOURCES["then"]], check=True)
Path("copy_of_cascade.py").write_text(COPY)
table = np.random.default_rng(0).normal(size=(200_000, 21))
table[:, -1] = table[:, :10].argmax(axis=1)
for name, rows in (("few.csv", table[:2000]), ("many.csv", table)):
    np.savetxt(name, rows, "%.5g", ",", header=",".join("abcdefghijklmnopqrstu"), comments="")
folders = (f"run-{number}" for number in itertools.count())


def pnnjax(version: str, *arguments: str, cached: bool = True) -> None:
    os.environ["PYTHONPATH"] = str(SOURCES[version])
    words = [word.format(version=version, new=next(folders)) for word in arguments]
    command(*words, cache=root / "cache" if cached else "off")


def epoch_seconds(version: str, settings: dict[str, object]) -> float:
    os.environ["PYTHONPATH"] = str(SOURCES[version])
    return float(subprocess.check_output([sys.executable, "-c", EPOCHS, repr(settings)]))


def in_turn(measure: Callable[[str], float]) -> list[float]:
    """Take the best of several processes, as some run at two thirds of the speed throughout."""
    rounds = [[measure(version) for version in SOURCES] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


print(f"| | {sys.argv[1]}, s | now, s | ratio |\n|---|---|---|---|")
for name, settings in STEPS.items():
    then, now = in_turn(partial(epoch_seconds, settings=settings))
    print(f"| An epoch: {name} | {then:.3f} | {now:.3f} | {now / then:.2f}× |", flush=True)

for version in SOURCES:
    pnnjax(version, "train", "--out", "digits-{version}")
    pnnjax(version, "train", "--data", "few.csv", "--epochs", "2", "--out", "table-{version}")
TRAIN = ("train", "--out", "{new}")
ARGUMENTS = {
    "`train`": TRAIN,
    "`train`, uncached": TRAIN,
    "`train --data fashion-mnist`": (*TRAIN, "--data", "fashion-mnist"),
    "`predict`": ("predict", "digits-{version}", "digits"),
    "`certify`": ("certify", "digits-{version}"),
    "`bound`": ("bound",),
    "`predict` on 200,000 rows": ("predict", "table-{version}", "many.csv"),
    "The same with `--proba`": ("predict", "table-{version}", "many.csv", "--proba"),
}
for name, arguments in ARGUMENTS.items():
    run = partial(pnnjax, cached="uncached" not in name)
    then, now = median_seconds({v: partial(run, v, *arguments) for v in SOURCES}, ROUNDS).values()
    print(f"| {name} | {then:.2f} | {now:.2f} | {now / then:.2f}× |", flush=True)

for data in ("digits", "fashion-mnist"):
    models = {
        model: partial(pnnjax, "now", *TRAIN, "--data", data, "--model", model)
        for model in ("cascade", "copy_of_cascade.py:Copy")
    }
    built_in, own = median_seconds(models, 3).values()
    print(f"\nOn {data}, a user's copy of Cascade takes {own / built_in:.2f}× the built-in's time.")
