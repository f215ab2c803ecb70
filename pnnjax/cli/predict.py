"""`pnnjax predict`."""

import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

from pnnjax.analysis.predictor import Predictor
from pnnjax.data import DataSettings
from pnnjax.data.settings import FileFormat
from pnnjax.errors import PnnjaxError, visible
from pnnjax.evaluation.intervals import USUAL_COVERAGE
from pnnjax.evaluation.records import write_interval
from pnnjax.report.answers import interval_sentence
from pnnjax.store.formats import csv_text, write_text
from pnnjax.store.loading import open_run
from pnnjax.store.ownership import refuse_names_in_use
from pnnjax.store.predictor_file import load_predictor
from pnnjax.utils.arrays import HostArray


def predict(
    run: Path,
    data: str,
    /,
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
    interval: Annotated[tuple[float, ...] | None, arg(metavar="[SHARE]")] = None,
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
    folder = None if run.is_file() else open_run(run, model, features)
    predictor = folder.predictor if folder else load_predictor(run, model, features)
    if interval is not None:
        if proba or randomised or len(interval) > 1:
            raise PnnjaxError(
                "--interval takes one share, and no --proba or --randomised; leave the rest out"
            )
        text = _with_intervals(predictor, data, reader, *interval)
    elif proba:
        text = _with_probabilities(
            *predictor.predict_with_proba(data, reader), predictor.classes or ()
        )
    elif folder:
        predictions = folder.predict(data, reader, randomised=randomised, seed=seed)
        text = csv_text(["prediction"], zip(predictions.tolist()))
    else:
        text = csv_text(["prediction"], zip(predictor.predict(data, reader).tolist()))
    if folder and (epoch := folder.unfinished_at) is not None:
        print(f"{run} is unfinished: used epoch {epoch}.", file=sys.stderr)
    if out is None:
        _print_exactly(visible(text))
    else:
        write_text(out, text, _refuse_existing)


def _with_intervals(
    predictor: Predictor, data: str, reader: DataSettings, coverage: float = USUAL_COVERAGE
) -> str:
    width, middles = predictor.intervals.half_width(coverage), predictor.predict(data, reader)
    print(interval_sentence(write_interval(predictor.intervals, coverage)), file=sys.stderr)
    rows = ((middle, middle - width, middle + width) for middle in middles.tolist())
    return csv_text(["prediction", "low", "high"], rows)


def _with_probabilities(labels: HostArray, chances: HostArray, classes: Sequence[object]) -> str:
    """Format the table. Arrow writes the numbers, which Python would take most of the time for."""
    import pyarrow
    from pyarrow import csv

    numbers = io.BytesIO()
    table = pyarrow.table({str(j): column for j, column in enumerate(chances.T)})
    csv.write_csv(table, numbers, csv.WriteOptions(include_header=False))
    cells = {label: csv_text([label], ()).removesuffix("\n") for label in set(labels.tolist())}
    lines = zip(labels.tolist(), numbers.getvalue().decode().splitlines(), strict=True)
    header = csv_text(["prediction", *(f"P({label})" for label in classes)], ())
    return header + "".join(f"{cells[label]},{line}\n" for label, line in lines)


def _refuse_existing(out: Path) -> None:
    raise PnnjaxError(f"{out} exists; choose another --out")


def _print_exactly(text: str) -> None:
    """Labels are data, so they go out as UTF-8 where the stream's own encoding would alter them."""
    encoding = sys.stdout.encoding or "utf-8"
    if text.encode(encoding, "backslashreplace").decode(encoding) == text:
        print(text, end="")
    else:
        print("The labels were written as UTF-8.", file=sys.stderr)
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
