"""Validation error without and with `--bias`, as the mean over ten splits. No test row is used.

Each argument is a file or a dataset's name, and may be followed by settings: "digits,model=conv".
"""

import sys
import tomllib
import warnings
from pathlib import Path

import numpy as np

import pnnjax

SEEDS = range(10)
warnings.simplefilter("ignore", pnnjax.PnnjaxWarning)


def validation_error(data: str, settings: dict, seed: int, *, bias: bool) -> float:
    options = {"validation_fraction": 0.2, "evaluations": 1, "margin": "none"} | settings
    return pnnjax.train(data=data, seed=seed, bias=bias, **options).summary["validation_error"]


def value_of(text: str) -> object:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


print("| Data | Without | With `--bias` | Difference |\n|---|---|---|---|")
for argument in sys.argv[1:]:
    data, *pairs = argument.split(",")
    settings = {key: value_of(text) for key, text in (pair.split("=") for pair in pairs)}
    without, biased = 100 * np.array(
        [[validation_error(data, settings, s, bias=bias) for s in SEEDS] for bias in (False, True)]
    )
    error = np.std(biased - without, ddof=1) / np.sqrt(len(SEEDS))
    cells = f"{without.mean():.2f} | {biased.mean():.2f} | {(biased - without).mean():+.2f}"
    print(f"| {Path(argument).name} | {cells} ± {error:.2f} |", flush=True)
