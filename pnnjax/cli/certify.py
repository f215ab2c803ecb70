"""`pnnjax certify`."""

import json as json_text
import sys
from pathlib import Path

from pnnjax.bounds.allowance import divisor_text
from pnnjax.cli.notices import printed_with_the_result
from pnnjax.report import sentences, tables
from pnnjax.report.terminal import say, show
from pnnjax.runs.config import Config
from pnnjax.runs.export import certify_export
from pnnjax.runs.formats import stamp
from pnnjax.runs.loading import open_run
from pnnjax.runs.objects import entries_of
from pnnjax.training.records import Record


def certify(
    source: Path,
    /,
    delta: float | None = None,
    json: bool = False,
    model: str | None = None,
    assume_independent: bool = False,
    certificates: tuple[str, ...] = (),
) -> None:
    """Bound a network's true error from its training rows, and from any test rows.

    Args:
        source: A run's folder, or an NPZ file with W1 … Wd, degrees, x and y.
        delta: The probability with which each bound may fail; by default the source's, or 0.05.
        json: Print one JSON object instead of the table.
        model: Your own architecture's file, or file.py:name, if the run has no record of it.
        assume_independent: Your word that the rows are honest draws, even if they failed a check.
        certificates: Your own certificates, each as file.py:name or LABEL=file.py:name.
    """
    own = entries_of("certificates", Config(certificates=certificates), {})
    about: Record = {}
    with printed_with_the_result():
        if source.expanduser().is_dir():
            run = open_run(source, model)
            found = run.certify(delta, assume_independent=assume_independent, certificates=own)
            if (epoch := run.unfinished_at) is not None:
                print(f"{source} is unfinished: used epoch {epoch}.", file=sys.stderr)
            about = {"objective": run.config.objective, "degree": run.description["degree"]}
        else:
            found = certify_export(
                source,
                delta=delta,
                model=model,
                assume_independent=assume_independent,
                certificates=own,
            )
    if json:
        print(json_text.dumps(stamp() | found.to_dict(), indent=1, allow_nan=False))
        return
    summary = tables.as_summary(found) | about
    say([sentences.guarantee(summary), ""])
    show(tables.ladder(summary))
    say(sentences.remarks(summary))
    if not found.bounds:
        return
    paid = f" Those from the training rows have it divided by {divisor_text(found.candidates)}."
    paid = paid if found.candidates > 1 else ""
    say([f"Each bound may fail with probability δ = {found.delta:g}.{paid}", ""])
    say(["Assumed, not checked:", *(f"- {assumption}" for assumption in found.assumptions)])
