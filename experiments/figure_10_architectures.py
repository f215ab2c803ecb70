"""The cascade, CCP and NCP at one parameter count: error, certificate and step time."""

import math
import time

import pandas as pd
from common import BLUE, DATA, GREEN, ORANGE, is_large, name_of, panels, save

import pnnjax
from pnnjax.bounds import format_log
from pnnjax.models import CCP, NCP, Cascade, PolynomialNetwork

DEPTH, LARGE = 3, is_large(DATA)
OUTPUTS, INPUTS = pnnjax.train(**DATA, depth=1, epochs=1).model.matrices[0].shape


def weights(kind: type[PolynomialNetwork], width: int) -> int:
    return sum(map(math.prod, kind.shapes([INPUTS, *[width] * (DEPTH - 1), OUTPUTS])))


def milliseconds_per_step(settings: dict) -> float:
    """The difference between a long run and a short one leaves out all but the steps."""
    timings = []
    for epochs in (1, 1, 9 if LARGE else 200):
        start = time.perf_counter()
        steps = pnnjax.train(**settings, epochs=epochs).summary["step"]
        timings.append((time.perf_counter() - start, steps))
    (short, few), (long, many) = timings[1:]
    return 1000 * (long - short) / (many - few)


rows = []
for kind in (Cascade, CCP, NCP):
    budget = weights(Cascade, 128 if LARGE else 64)
    width = min(range(1, 256), key=lambda w, kind=kind: abs(weights(kind, w) - budget))
    settings = DATA | {
        "bias": False,
        "model": kind.name,
        "depth": DEPTH,
        "width": width,
        "evaluations": 1,
    }
    rows.append(
        {
            "model": kind.name,
            "width": width,
            "weights": weights(kind, width),
            "test_error": pnnjax.train(**settings).summary["test_error"],
            "certificate": pnnjax.train(**settings, objective="certificate").summary["certificate"],
            "step_ms": milliseconds_per_step(settings),
        }
    )
table = pd.DataFrame(rows)

title = f"Three families at about {budget:,} weights ({name_of(DATA)}, depth {DEPTH})"
figure, plots = panels(3, title)
LABELS = {
    "test_error": "test error, objective accuracy (estimate)",
    "certificate": "certificate, objective certificate (bound)",
    "step_ms": "milliseconds per step (measured)",
}
for axes, (column, label) in zip(plots, LABELS.items(), strict=True):
    bars = axes.bar(table.model, table[column], color=(BLUE, ORANGE, GREEN))
    axes.bar_label(
        bars,
        [
            format_log(math.log(v), up=column == "certificate") if v > 0 else ""
            for v in table[column]
        ],
    )
    axes.set(xlabel="model", ylabel=label)
    axes.grid(False)
save(figure, "10_architectures", table)
