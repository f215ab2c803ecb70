"""The commands that use a saved run or an export: `pnnjax predict`, `certify` and `export`.

None of them imports JAX, except to retrain or to run a user's own code. What only one of them needs
is imported where it is used, so that the others do not wait for it.
"""

import io
import json as json_text
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pnnjax.analysis.certification import Certification, RegressionCertification
from pnnjax.analysis.predictor import Predictor
from pnnjax.bounds.allowance import divisor_text
from pnnjax.bounds.checks import probability
from pnnjax.cli.flags import Command
from pnnjax.cli.process import hide_reported_warnings
from pnnjax.data import DataSettings
from pnnjax.data.settings import FileFormat
from pnnjax.errors import PnnjaxError, escape_controls
from pnnjax.evaluation.intervals import USUAL_COVERAGE, ErrorsInUnits
from pnnjax.store.config import Config
from pnnjax.store.export import certify_export, load_predictor
from pnnjax.store.formats import csv_text, refuse_names_in_use, stamp, write_text
from pnnjax.store.loading import open_run
from pnnjax.store.run import Run
from pnnjax.utils.arrays import HostArray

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


def predict(
    run: Path,
    data: str,
    *,
    out: Path | None = None,
    data_dir: str | None = None,
    file_format: FileFormat | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    text_encoding: str | None = None,
    missing: tuple[str, ...] | None = None,
    skip_lines: tuple[int, ...] = (),
    model: str | None = None,
    features: str | None = None,
    randomised: bool = False,
    seed: int | None = None,
    proba: bool = False,
    interval: tuple[float, ...] | None = None,
    sheet: str | None = None,
) -> None:
    """Print a CSV column with the prediction for each row, in the original labels or units.

    Args:
        run: A run's folder, or a file from `pnnjax export`.
        data: A file, with or without the target column, or a named dataset.
        out: Write to this new file instead of printing.
        data_dir: The folder that holds a named dataset's files.
        file_format: The file's format; detected by default.
        header: Whether a table's first row names the columns; detected by default.
        delimiter: What separates cells; detected by default.
        decimal: The decimal mark; detected by default.
        text_encoding: The encoding of a text file that is not Unicode.
        missing: The cells that mean "missing"; by default those of the run.
        skip_lines: Lines to leave out, by number from 1.
        model: Your own architecture's file, or file.py:name, if the run has no record of it.
        features: The run's feature map as file.py:name, if it was your own.
        randomised: Use the classifier of the randomised certificate, which adds noise.
        seed: Of that noise; by default it is fresh each time.
        proba: Add a column with the probability of each class.
        interval: In regression, add the ends of intervals that hold this share of new rows'
            targets; 0.9 if no share follows.
        sheet: The name of a workbook's sheet; by default the first visible one with a table.
    """
    run, out = run.expanduser(), out and out.expanduser()
    if out is not None:
        refuse_names_in_use(out)
        if out.exists():
            _refuse_existing(out)
    reader = DataSettings(
        data_dir=data_dir,
        file_format=file_format,
        sheet=sheet,
        header=header,
        delimiter=delimiter,
        decimal=decimal,
        text_encoding=text_encoding,
        missing=missing,
        skip_lines=skip_lines,
    )
    if (randomised or seed is not None) and (proba or run.is_file()):
        raise PnnjaxError("--randomised needs a run's folder, and has no --proba; leave one out")
    opened = None if run.is_file() else open_run(run, model, features)
    predictor = opened.predictor if opened else load_predictor(run, model, features)
    if interval is not None:
        if proba or randomised or len(interval) > 1:
            raise PnnjaxError(
                "--interval takes one share, and no --proba or --randomised; leave the rest out"
            )
        coverage = interval[0] if interval else USUAL_COVERAGE
        text = _predict_intervals(predictor, data, reader, coverage)
    elif proba:
        labels, probabilities = predictor.predict_with_proba(data, reader)
        text = _format_probabilities(labels, probabilities, predictor.classes or ())
    elif opened:
        predictions = opened.predict(data, reader, randomised=randomised, seed=seed)
        text = csv_text(["prediction"], zip(predictions.tolist()))
    else:
        text = csv_text(["prediction"], zip(predictor.predict(data, reader).tolist()))
    if opened:
        _warn_if_unfinished(opened, run)
    if out is None:
        print(escape_controls(text), end="")
    else:
        write_text(out, text, _refuse_existing)


def _predict_intervals(
    predictor: Predictor, data: str, reader: DataSettings, coverage: float
) -> str:
    """Return a CSV table of predictions and their intervals, and say on stderr what those hold."""
    from pnnjax.report.sentences import state_interval

    half_width = predictor.intervals.half_width(coverage)
    predictions = predictor.predict(data, reader)
    print(state_interval(predictor.intervals, coverage), file=sys.stderr)
    rows = ((middle, middle - half_width, middle + half_width) for middle in predictions.tolist())
    return csv_text(["prediction", "low", "high"], rows)


def _format_probabilities(
    labels: HostArray, probabilities: HostArray, classes: Sequence[object]
) -> str:
    """Return a CSV table of predicted labels and the probability of each class."""
    # Arrow writes the numbers, which would take most of the command's time in Python.
    import pyarrow
    from pyarrow import csv

    numbers = io.BytesIO()
    table = pyarrow.table({str(j): column for j, column in enumerate(probabilities.T)})
    csv.write_csv(table, numbers, csv.WriteOptions(include_header=False))
    cells = {label: csv_text([label], ()).removesuffix("\n") for label in set(labels.tolist())}
    lines = zip(labels.tolist(), numbers.getvalue().decode().splitlines(), strict=True)
    header = csv_text(["prediction", *(f"P({label})" for label in classes)], ())
    return header + "".join(f"{cells[label]},{line}\n" for label, line in lines)


def _refuse_existing(out: Path) -> None:
    raise PnnjaxError(f"{out} exists; choose another --out")


def _warn_if_unfinished(run: Run, folder: Path) -> None:
    """Say on stderr which checkpoint was used, if the run has not finished training."""
    if run.unfinished_at is not None:
        unit = "round" if run.config.pick_rows else "epoch"
        print(f"{folder} is unfinished: used {unit} {run.unfinished_at}.", file=sys.stderr)


def certify(
    source: Path,
    *,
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
        assume_independent: State that the rows are independent draws, even if they failed a check.
        certificates: Your own certificates, each as file.py:name or LABEL=file.py:name.
        retrain: For a run that picked its rows: train again on its compression set alone. Fail
            if that gives another network, unless this machine's arithmetic may be the cause.
        objective: With retrain: the run's objective as file.py:name, if it was your own.
        constraint: With retrain: the run's constraints, if any was your own.
    """
    from pnnjax.store.objects import list_hooks

    custom = list_hooks("certificates", Config(certificates=certificates), {})
    code = {"objective": objective, "constraint": constraint}
    code = {name: spec for name, spec in code.items() if spec}
    if code and not retrain:
        raise PnnjaxError(f"--{next(iter(code))} applies only to --retrain; leave it out")
    if retrain and source.expanduser().is_file():
        raise PnnjaxError(f"{source} is an export, and --retrain needs its run; give that folder")

    run, retraining = None, None
    with hide_reported_warnings():
        if source.expanduser().is_dir():
            run = open_run(source, model, features)
            retraining = run.retraining(code) if retrain else None
            if retraining and retraining.outcome == "not the same":
                if json:
                    _print_json({}, retraining)
                raise PnnjaxError(_NOT_THE_SAME)
            found = run.certify(delta, assume_independent=assume_independent, certificates=custom)
            _warn_if_unfinished(run, source)
        else:
            found = certify_export(
                source,
                delta=delta,
                model=model,
                assume_independent=assume_independent,
                certificates=custom,
            )
    is_regression = isinstance(found, RegressionCertification)
    record = found.to_dict(probability("coverage", coverage)) if is_regression else found.to_dict()
    if json:
        _print_json(record, retraining)
    else:
        _print_certification(found, coverage, run, retraining)


def _print_json(record: Mapping[str, Any], retraining: "Retraining | None") -> None:
    """Print a certification as JSON, with the stamp of the format and any retraining's outcome."""
    fields = stamp() | dict(record)
    if retraining:
        fields["retrains_alike"] = retraining.outcome == "the same"
        fields["retraining"] = retraining._asdict()
    print(json_text.dumps(fields, indent=1, allow_nan=False))


def _print_certification(
    found: Certification | RegressionCertification,
    coverage: float,
    run: Run | None,
    retraining: "Retraining | None",
) -> None:
    """Print a classifier's bounds or a regression's interval, and what they assume.

    Args:
        found: The certification.
        coverage: In regression, the share of new rows that the interval is to hold.
        run: The run that was certified, or None for an export.
        retraining: The outcome of --retrain, if it was given.
    """
    from pnnjax.report import answers, sentences, tables
    from pnnjax.report.terminal import say, show

    if retraining:
        differences = "; ".join(retraining.differences)
        say([_OTHER_ARITHMETIC.format(differences) if differences else _SAME, ""])
    if isinstance(found, RegressionCertification):
        errors = ErrorsInUnits(
            rmse=found.test_rmse,
            mae=found.test_mae,
            baseline_rmse=found.test_baseline_rmse,
            baseline_mae=found.test_baseline_mae,
        )
        say([sentences.state_interval(found.intervals, coverage), ""])
        show(tables.tabulate_in_units(errors))
        say(f"Warning: {warning}" for warning in found.warnings)
        has_guarantee = sentences.find_half_width(found.intervals, coverage) is not None
    else:
        data = sentences.ReportData.from_certification(found, run)
        say([*answers.describe_robustness(data.found), *answers.state_guarantees(data), ""])
        show(tables.tabulate_errors(data.found))
        show(tables.tabulate_classes(data.found, tables.MAX_CLASSES_IN_TERMINAL))
        say([*sentences.list_class_remarks(data), *sentences.list_remarks(data)])
        say(sentences.list_warnings(data))
        say(sentences.state_complexities(found.complexities))
        has_guarantee = bool(found.bounds)
        if has_guarantee:
            line = f"Each bound may fail with probability δ = {found.delta:g}."
            if found.candidates > 1:
                divisor = divisor_text(found.candidates)
                line += f" Those from the training rows use δ/{divisor}, to cover the choices made."
            say([line])
    if has_guarantee:
        say(["", "Assumed, not checked:", *(f"- {line}" for line in found.assumptions)])


def export(
    run: Path,
    file: Path,
    *,
    overwrite: bool = False,
    model: str | None = None,
    features: str | None = None,
    with_rows: bool = False,
) -> None:
    """Write a run's network to one file that predicts, and holds none of your rows.

    Args:
        run: A run's folder.
        file: The NPZ file to write.
        overwrite: Replace an earlier export of that name.
        model: Your own architecture's file, or file.py:name, if the run has no record of it.
        features: Your own feature map as file.py:name, if the run's rows were streamed.
        with_rows: Add all of the run's rows, which `pnnjax certify` needs.
    """
    from pnnjax.report.terminal import say

    opened = open_run(run, model, features)
    opened.export(file, overwrite=overwrite, rows=with_rows)
    epoch = opened.unfinished_at
    weights = "the final weights" if epoch is None else f"the weights after epoch {epoch}"
    rows = "all of the run's rows" if with_rows else "no rows; --with-rows adds them for certify"
    say([f"Wrote {file}, with {weights} and {rows}."])


PREDICT = Command(predict)
CERTIFY = Command(certify)
EXPORT = Command(export)
