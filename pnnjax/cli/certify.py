"""`pnnjax certify`."""

import json as json_text
from pathlib import Path

from pnnjax.report import tables
from pnnjax.report.terminal import say, show
from pnnjax.runs.export import certify_export
from pnnjax.runs.formats import stamp
from pnnjax.runs.run import load


def certify(source: Path, /, delta: float | None = None, json: bool = False) -> None:
    """Bound a network's true error from its training rows.

    Args:
        source: A run's folder, or an NPZ file with W1 … Wd, degrees, x and y.
        delta: The probability with which each bound may fail; by default the source's, or 0.05.
        json: Print one JSON object instead of the table.
    """
    found = load(source).certify(delta) if source.is_dir() else certify_export(source, delta=delta)
    if json:
        print(json_text.dumps(stamp() | found.to_dict(), indent=1, allow_nan=False))
        return
    show(tables.certification_ladder(found))
    say([tables.guarantee(found.certificate, found.candidates), "", "Assumed, not checked:"])
    say(f"- {assumption}" for assumption in found.assumptions)
