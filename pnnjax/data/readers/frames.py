"""Parquet files and Excel workbooks, through pandas and the extra `tables`."""

import struct
import zipfile
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pnnjax.data.arrays import frame_table
from pnnjax.data.limits import check_size
from pnnjax.data.readers.delimited import read_delimited
from pnnjax.data.readers.dialect import Line
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Dataset, Rows
from pnnjax.data.wording import counted, listed, shown
from pnnjax.errors import PnnjaxError, one_line

_PARQUET, _OLD_EXCEL = b"PAR1", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


def is_parquet(path: Path, start: bytes) -> bool:
    """A table's first name can begin with PAR1 too, but no binary follows it."""
    if not start.startswith(_PARQUET):
        return False
    if any(byte < 9 for byte in start):
        return True
    with path.open("rb") as file:
        size = file.seek(0, 2)
        file.seek(max(size - 8, 0))
        end = file.read()
    return len(end) == 8 and end.endswith(_PARQUET) and struct.unpack("<I", end[:4])[0] < size


def is_workbook(path: Path, start: bytes) -> bool:
    if not start.startswith(b"PK"):
        return start.startswith(_OLD_EXCEL)
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def read_parquet(path: Path, settings: DataSettings) -> Dataset:
    with _explained(path, "Parquet file"), path.open("rb") as file:
        import pandas
        from pyarrow import parquet, types

        about = parquet.ParquetFile(file)
        check_size(str(path), (about.metadata.num_rows, about.metadata.num_columns))
        if nested := [field.name for field in about.schema_arrow if types.is_nested(field.type)]:
            raise PnnjaxError(
                f"{path} has lists or records in column {listed(nested)}: give one value to a cell."
            )
        frame = pandas.read_parquet(file)
    if frame.empty:
        raise PnnjaxError(f"{path} is empty: give a file with rows.")
    # An index without a name only numbers the rows.
    if named := [name for name in frame.index.names if name not in (None, *frame.columns)]:
        frame = frame.reset_index(named)
    table = replace(frame_table(frame, str(path)), missing=settings.missing, from_file=True)
    note = (
        f"Read {counted(len(table), 'row')} of {len(table.columns):,} columns from {path}: Parquet."
    )
    return Dataset(str(path), Rows(table), takes_target=True, notes=[note])


def read_workbook(path: Path, settings: DataSettings, known_names: Collection[str]) -> Dataset:
    """A sheet is read as the CSV file that it would be saved as, titles and blank rows included."""
    with _explained(path, "Excel workbook"), path.open("rb") as file:
        import pandas

        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(
                    f"{path}, once unpacked,", (sum(m.file_size for m in archive.filelist),), 4
                )
        with pandas.ExcelFile(file) as book:
            names = book.sheet_names
            if settings.sheet not in (None, *names):
                raise PnnjaxError(
                    f"{path} has no sheet {settings.sheet!r}: give --sheet one of {listed(names)}."
                )
            for name in [settings.sheet] if settings.sheet else names:
                frame = pandas.read_excel(book, name, header=None, dtype=object, na_filter=False)
                if not frame.empty:
                    break

    def lines() -> Generator[Line, None, None]:
        for number, row in enumerate(frame.itertuples(index=False), start=1):
            if number not in settings.skip_lines:
                yield number, ",".join(map(_cell, row))

    as_saved = replace(settings, delimiter=",", decimal=settings.decimal or "point")
    dataset = read_delimited(str(path), lines, as_saved, known_names, origin=f"sheet {shown(name)}")
    if len(names) > 1 and settings.sheet is None:
        dataset.notes.append(f"The workbook's sheets are {listed(names)}; --sheet picks another.")
    return dataset


def _cell(value: Any) -> str:
    # pandas gives NaN for a cell with an error, such as #DIV/0!.
    text = "" if value != value else " ".join(str(value).split())
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


@contextmanager
def _explained(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (PnnjaxError, MemoryError):
        raise
    except ImportError as error:
        raise PnnjaxError(
            f"the {kind} {path} needs a reader that is not installed: install pnnjax with its "
            'extra "tables" (pip install pyarrow openpyxl xlrd), or save it as CSV.'
        ) from error
    except Exception as error:
        raise PnnjaxError(
            f"{path} is not a whole {kind} ({one_line(error)}): save it again."
        ) from error
