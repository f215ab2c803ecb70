"""`pnnjax certify`."""

import json as json_text
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from pnnjax.bounds.checks import probability
from pnnjax.cli.notices import printed_with_the_result
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.allowance import divisor_text
from pnnjax.evaluation.certification import Certification, RegressionCertification
from pnnjax.report import answers, sentences, tables
from pnnjax.report.record_keys import unit_of
from pnnjax.report.terminal import say, show
from pnnjax.store.config import Config
from pnnjax.store.export import certify_export
from pnnjax.store.formats import stamp
from pnnjax.store.loading import open_run
from pnnjax.store.objects import entries_of
from pnnjax.training.records import Record

if TYPE_CHECKING:
    from pnnjax.store.retraining import Retraining

_SAME = "Retrained on its compression set alone, the network is the same, bit for bit."
_OTHER_ARITHMETIC = (
    "Retraining neither confirms nor refutes this run. It gave another network, but this machine "
    "may round differently: {}. The bounds below are recounted from the stored network."
)
_NOT_THE_SAME = (
    "retrained on its compression set alone, the network is NOT the same, and other arithmetic "
    "does not explain it. The run's files or code have changed, or its code is not deterministic: "
    "do not quote the certificate"
)


def certify(
    source: Path,
    /,
    delta: float | None = None,
    coverage: float = 0.9,
    json: bool = False,
    model: str | None = None,
    features: str | None = None,
    assume_independent: bool = False,
    certificates: tuple[str, ...] = (),
    retrain: bool = False,
    objective: str | None = None,
    constraint: tuple[str, ...] = (),
) -> None:
    """Bound a network's true error, or a regression's misses, from its training or test rows.

    Args:
        source: A run's folder, or an NPZ file with W1 … Wd, degrees, x and y.
        delta: The probability with which each bound may fail; by default the source's, or 0.05.
        coverage: In regression, the share of new rows that the interval is to hold.
        json: Print one JSON object instead of the table.
        model: Your own architecture's file, or file.py:name, if the run has no record of it.
        features: Your own feature map as file.py:name, if the run's rows were streamed.
        assume_independent: Your word that the rows are honest draws, even if they failed a check.
        certificates: Your own certificates, each as file.py:name or LABEL=file.py:name.
        retrain: For a run that picked its rows: train again on its compression set alone. Fail
            if that gives another network, unless this machine's arithmetic may be the cause.
        objective: With retrain: the run's objective as file.py:name, if it was your own.
        constraint: With retrain: the run's constraints, if any was your own.
    """
    own = entries_of("certificates", Config(certificates=certificates), {})
    about: Record = {}
    code = {"objective": objective, "constraint": constraint}
    code = {name: spec for name, spec in code.items() if spec}
    if code and not retrain:
        raise PnnjaxError(f"--{next(iter(code))} applies only to --retrain; leave it out")
    if retrain and source.expanduser().is_file():
        raise PnnjaxError(f"{source} is an export, and --retrain needs its run; give that folder")
    retraining = None
    with printed_with_the_result():
        if source.expanduser().is_dir():
            run = open_run(source, model, features)
            retraining = run.retraining(code) if retrain else None
            if retraining and retraining.outcome == "not the same":
                if json:
                    print(json_text.dumps(stamp() | _as_record(retraining), indent=1))
                raise PnnjaxError(_NOT_THE_SAME)
            found = run.certify(delta, assume_independent=assume_independent, certificates=own)
            if (epoch := run.unfinished_at) is not None:
                print(
                    f"{source} is unfinished: used {unit_of(run.summary)} {epoch}.", file=sys.stderr
                )
            about = {"degree": run.description["degree"]}
        else:
            found = certify_export(
                source,
                delta=delta,
                model=model,
                assume_independent=assume_independent,
                certificates=own,
            )
    is_regression = isinstance(found, RegressionCertification)
    record = found.to_dict(probability("coverage", coverage)) if is_regression else found.to_dict()
    if json:
        retrained = _as_record(retraining) if retraining else {}
        print(json_text.dumps(stamp() | record | retrained, indent=1, allow_nan=False))
        return
    if retraining:
        differences = "; ".join(retraining.differences)
        say([_OTHER_ARITHMETIC.format(differences) if differences else _SAME, ""])
    if is_regression:
        say([answers.interval_sentence(record), ""])
        show(answers.units_table(record))
        say(f"Warning: {warning}" for warning in found.warnings)
    else:
        _show_bounds(found, tables.as_summary(found) | about)
    if record.get("interval") or record.get("bounds"):
        say(["", "Assumed, not checked:", *(f"- {line}" for line in found.assumptions)])


def _as_record(retraining: "Retraining") -> dict[str, object]:
    return {"retrains_alike": retraining.outcome == "the same", "retraining": retraining._asdict()}


def _show_bounds(found: Certification, summary: Record) -> None:
    say([sentences.guarantee(summary), ""])
    show(tables.ladder(summary))
    show(answers.class_table(summary, answers.CLASSES_IN_A_TERMINAL))
    say([*answers.class_remarks(summary), *sentences.remarks(summary)])
    say(sentences.complexity_sentence(found.complexities))
    if found.bounds:
        paid = f" Those from the training rows have it divided by {divisor_text(found.candidates)}."
        paid = paid if found.candidates > 1 else ""
        say([f"Each bound may fail with probability δ = {found.delta:g}.{paid}"])
