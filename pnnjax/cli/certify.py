"""`pnnjax certify`."""

import json as json_text
from pathlib import Path

from pnnjax.bounds.allowance import divisor_text
from pnnjax.cli.notices import printed_with_the_result
from pnnjax.report import sentences, tables
from pnnjax.report.terminal import say, show
from pnnjax.runs.export import certify_export
from pnnjax.runs.formats import stamp
from pnnjax.runs.loading import load_plain


def certify(
    source: Path, /, delta: float | None = None, json: bool = False, model: str | None = None
) -> None:
    """Bound a network's true error from its training rows.

    Args:
        source: A run's folder, or an NPZ file with W1 … Wd, degrees, x and y.
        delta: The probability with which each bound may fail; by default the source's, or 0.05.
        json: Print one JSON object instead of the table.
        model: For a run of your own architecture: its file, or file.py:name.
    """
    with printed_with_the_result():
        if source.is_dir():
            found = load_plain(source, model).certify(delta)
        else:
            found = certify_export(source, delta=delta, model=model)
    if json:
        print(json_text.dumps(stamp() | found.to_dict(), indent=1, allow_nan=False))
        return
    summary = tables.as_summary(found)
    say([sentences.guarantee(summary), ""])
    show(tables.ladder(summary))
    say(sentences.remarks(summary))
    divided = f", divided by {divisor_text(found.candidates)}" if found.candidates > 1 else ""
    say([f"Each bound may fail with probability δ = {found.delta:g}{divided}.", ""])
    say(["Assumed, not checked:", *(f"- {assumption}" for assumption in found.assumptions)])
