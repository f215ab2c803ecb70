"""Compare every bound and interval that a run shows with the truth on 20,000 fresh rows.

Each run starts from a CSV file, drawn from one of `known_tables`. The script fails if a kind of
bound is false more often than δ explains, or if honest tables are too often given none.

    python experiments/coverage_study.py [--draws 20] [--jobs 2] [--tables prices ...]
"""

import argparse
import itertools
import multiprocessing
import sys
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from known_tables import TABLES
from scipy.stats import binom

import pnnjax

DELTA, FRESH_ROWS = 0.05, 20_000
TRAININGS: dict[str, dict[str, Any]] = {"defaults": {}, "picking": {"pick_rows": "auto"}}
# A kind of bound fails the study if chance would give so many false ones less often than this.
SIGNIFICANCE = 1e-3
LEAST_SHARE_WITH_BOUNDS = 0.8


def trial(table: str, seed: int, settings: dict[str, Any]) -> dict[str, bool]:
    """Train on one file, and say for each kind of bound that is shown whether it is false."""
    known, rng = TABLES[table], np.random.default_rng([zlib.crc32(table.encode()), seed])
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        file, new = Path(folder, "table.csv"), Path(folder, "new.csv")
        known.in_the_file(known.rows, rng).to_csv(file, index=False)
        (fresh := known.to_come(FRESH_ROWS, rng)).to_csv(new, index=False)
        run = pnnjax.train(data=file, seed=seed, delta=DELTA, evaluations=1, **settings)
        claims = _about_values if run.classes is None else _about_classes
        return {kind: bool(is_false) for kind, is_false in claims(run, new, fresh.y.to_numpy())}


def _error_bounds(run: pnnjax.Run) -> Iterator[tuple[str, float]]:
    """Yield each bound on the network's error, or its clipped loss, that is not vacuous."""
    summary = run.summary
    results = [bound["error"] for bound in summary["bounds"].values()]
    for result in (*results, *summary.get("certificates", {}).values()):
        if result["kind"] == "bound" and result["log10"] < 0:
            yield result["name"], result["value"]


def _about_classes(run: pnnjax.Run, new: Path, y: np.ndarray) -> Iterator[tuple[str, bool]]:
    predicted = run.predict(new)
    for name, bound in _error_bounds(run):
        yield name, bound < np.mean(predicted != y)
    if (bound := run.summary.get("randomised_certificate") or 1) < 1:
        yield "Randomised certificate", bound < np.mean(run.predict(new, randomised=True) != y)
    for name, key, given in (
        ("Recall, from test rows", "recall_bound", y),
        ("Precision, from test rows", "precision_bound", predicted),
        ("Recall, from picked rows", "recall_certificate", y),
    ):
        # Each of these holds for all classes at once, so one false class makes it false.
        shown = [entry for entry in run.summary["per_class"] if entry.get(key)]
        if shown:
            rows = [(predicted == y)[given == entry["label"]] for entry in shown]
            pairs = zip(shown, rows, strict=True)
            yield name, any(len(right) and entry[key] > right.mean() for entry, right in pairs)


def _about_values(run: pnnjax.Run, new: Path, y: np.ndarray) -> Iterator[tuple[str, bool]]:
    misses = abs(run.predict(new) - y)
    scale = run.predictor.target[1]
    for name, bound in _error_bounds(run):
        yield name, bound < np.minimum((misses / (3 * scale)) ** 2, 1).mean()
    if interval := run.summary["interval"]:
        rows = "test" if interval["rows_from"] == "test" else "picked"
        yield f"90% interval, from {rows} rows", np.mean(misses <= interval["half_width"]) < 0.9


def faults(found: pd.DataFrame) -> list[str]:
    """Judge a frame with a row for each run, and a column for each kind of bound."""
    lines = []
    for (table, training), runs in found.groupby(level=["table", "training"], sort=False):
        for kind, count in runs.sum().items():
            if binom.sf(count - 1, len(runs), DELTA) < SIGNIFICANCE:
                lines.append(f"{table}, {training}: {kind} is false in {count:g} of {len(runs)}.")
        given = runs.notna().any(axis=1)
        if TABLES[table].is_honest and given.mean() < LEAST_SHARE_WITH_BOUNDS:
            lines.append(f"{table}, {training}: only {given.sum()} of {len(runs)} got a bound.")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=20, help="files for each table and training")
    parser.add_argument("--jobs", type=int, default=2, help="processes")
    parser.add_argument(
        "--tables", nargs="+", choices=TABLES, default=TABLES, help="all by default"
    )
    options = parser.parse_args()
    cases = list(itertools.product(options.tables, TRAININGS, range(options.draws)))
    trials = [(table, seed, TRAININGS[training]) for table, training, seed in cases]
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        results = pool.starmap(trial, trials, chunksize=5)
    index = pd.MultiIndex.from_tuples(cases, names=["table", "training", "seed"])
    found = pd.DataFrame(results, index, dtype=float)

    by_kind = pd.DataFrame({"shown": found.count(), "false": found.sum().astype(int)})
    by_kind["false, % of shown"] = (100 * by_kind["false"] / by_kind["shown"]).round(1)
    by_run = pd.DataFrame({"runs": 1, "with bounds": found.count(axis=1) > 0})
    by_run["with a false one"] = found.sum(axis=1) > 0
    print(by_kind.to_string(), by_run.groupby(level=[0, 1], sort=False).sum(), sep="\n\n")
    print(f"\nEach bound may be false in {DELTA:.0%} of the runs.")
    sys.exit("\n".join(faults(found)) or None)


if __name__ == "__main__":
    main()
