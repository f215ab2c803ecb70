"""Our constraints against no constraint and tuned weight decay, on few rows and on noisy labels."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import pnnjax
from pnnjax.data import DataSettings, load_split

Settings = dict[str, Any]

REGIMES: dict[str, Settings] = {
    "500 rows": {"subset": 400, "epochs": 60},
    "2,000 noisy rows": {"subset": 1900, "epochs": 30, "label_noise": 0.4},
}
# The reserved rows are trained on too. A sixtieth of Fashion-MNIST is 1,000 rows.
SHARED = {"depth": 2, "width": 64, "bias": False, "reserved": 100, "validation_fraction": 1 / 60}
SHARED |= {"smoothing": 0.0, "evaluations": 1, "margin": "none"}
RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
FREE, FIXED = {"constraint": "none"}, {"objective": "fixed-scale"}
DECAYING = FREE | {"optimizer": "adamw"}


def varying(name: str, values: Any, **fixed: Any) -> list[Settings]:
    return [fixed | {name: value} for value in values]


# The ranges were set from the validation rows of seed 9, which the figure does not use.
METHODS = {
    "no constraint": varying("learning_rate", RATES, **FREE),
    "early stopping": varying("learning_rate", RATES[3:], **FREE, evaluations=30),
    "weight decay": varying("weight_decay", (0.03, 0.1, 0.3, 1, 3, 10), **DECAYING),
    "weight decay, fixed scale": varying(
        "weight_decay", (0.01, 0.03, 0.06, 0.1, 0.2, 0.3), **DECAYING, **FIXED, radius_scale=16
    ),
    "ball": varying("learning_rate", RATES),
    "ball, fixed scale": varying("radius_scale", (12, 16, 20, 24, 32, 48), **FIXED),
    "row-l1, fixed scale": varying("radius_scale", (16, 32, 64, 128), **FIXED, constraint="row-l1"),
    "spectral, fixed scale": varying("radius_scale", (4, 6, 8, 12), **FIXED, constraint="spectral"),
    "non-negative": varying("learning_rate", RATES, constraint="non-negative"),
    "sparse": varying("constraint", [f"sparse({k})" for k in (8, 16, 64, 256)]),
    "low-rank": varying("constraint", [f"low-rank({rank})" for rank in (6, 10, 20, 40)]),
    "orthogonal": varying("learning_rate", RATES, constraint="orthogonal"),
}


def comparison(data: Settings, seed: int) -> Iterator[Settings]:
    """Train each candidate. Validation labels are as noisy as the others, and test labels clean."""
    clean = load_split(DataSettings(**data), seed)
    for regime, rows in REGIMES.items():
        for method, candidates in METHODS.items():
            for number, candidate in enumerate(candidates):
                with warnings.catch_warnings(action="ignore", category=pnnjax.PnnjaxWarning):
                    run = pnnjax.train(**data, **SHARED | rows | candidate, seed=seed)
                truth = clean.encoding.decode(clean.y_test)
                yield {
                    "regime": regime,
                    "method": method,
                    "candidate": number,
                    "setting": "{} = {}".format(*list(candidate.items())[-1]),
                    "seed": seed,
                    "validation": 1 - run.summary["validation_error"],
                    "test": float(np.mean(run.predict(clean.x_test) == truth)),
                }
