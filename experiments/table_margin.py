"""Validation error with `--margin none` and with auto, as the mean over splits.

Each argument is a file or a dataset's name. With --noise, that share of the labels is drawn at
random, in the validation rows too.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import pandas as pd

import pnnjax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="+")
parser.add_argument("--depth", type=int, default=3)
parser.add_argument("--noise", type=float, default=0.0)
parser.add_argument("--seeds", type=int, default=6)
flags = parser.parse_args()
warnings.simplefilter("ignore", pnnjax.PnnjaxWarning)


def validation_errors(data: str) -> pd.DataFrame:
    settings = {"data": data, "depth": flags.depth, "label_noise": flags.noise}
    settings |= {"validation_fraction": 0.25, "evaluations": 1}
    grid = {"margin": ["none", "auto"], "seed": range(flags.seeds)}
    with tempfile.TemporaryDirectory() as folder:
        frame = pnnjax.sweep(settings | {"grid": grid}, folder).frame()
    return 100 * frame.pivot(index="seed", columns="margin", values="validation_error")


def print_row(name: str, errors: pd.DataFrame) -> None:
    change = errors["auto"] - errors["none"]
    means = f"{errors['none'].mean():.1f} | {errors['auto'].mean():.1f}"
    print(f"| {name} | {means} | {change.mean():+.1f} ± {change.sem():.1f} |", flush=True)


print("| Data | none | auto | Difference |\n|---|---|---|---|")
found = []
for data in flags.data:
    found.append(validation_errors(data))
    print_row(Path(data).name, found[-1])
print_row("Mean", pd.concat(found))
