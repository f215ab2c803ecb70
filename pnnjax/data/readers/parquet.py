"""Parquet files, and the folders of parts that Spark writes."""

import base64
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pnnjax.data.frames import arrow_columns
from pnnjax.data.limits import check_size
from pnnjax.data.readers.streams import explained
from pnnjax.data.settings import DataSettings
from pnnjax.data.table import Dataset, Rows, Table
from pnnjax.data.wording import counted, listed
from pnnjax.errors import PnnjaxError

if TYPE_CHECKING:
    import pyarrow

_UNNAMED_INDEX = "__index_level_"


def is_parquet(start: bytes) -> bool:
    """Look for PAR1 and then binary data, as a text table's first name can begin with PAR1 too."""
    return start.startswith(b"PAR1") and any(byte < 9 for byte in start)


def holds_parquet(folder: Path) -> bool:
    return any(folder.glob("*.parquet")) or any(folder.glob("*=*/**/*.parquet"))


def read_parquet(path: Path, settings: DataSettings, needs_target: bool) -> Dataset:
    import pyarrow
    from pyarrow import parquet

    with explained(path, "Parquet file"):
        if path.is_dir():
            parts = parquet.ParquetDataset(path)
            schema, rows = parts.schema, sum(part.count_rows() for part in parts.fragments)
        else:  # Through Python's own file, as Arrow takes only names in UTF-8.
            parts = parquet.ParquetFile(path.open("rb"))
            schema, rows = parts.schema_arrow, parts.metadata.num_rows
        check_size(str(path), (rows, len(schema)))
        table = parts.read()
        stored = parts.fragments[0].metadata if path.is_dir() else parts.metadata
    if not rows:
        raise PnnjaxError(f"{path} is empty: give a file with rows.")
    in_names = table.column_names[len(stored.schema.to_arrow_schema()) :]
    if in_names and needs_target and settings.target is None:
        raise PnnjaxError(
            f"{path} keeps the column {listed(in_names)} in the names of its folders, so which "
            "column is last is not known: name the target with --target."
        )
    # Parquet has no categories of numbers. The schema that Arrow keeps beside its own has.
    as_written = (stored.metadata or {}).get(b"ARROW:schema")
    if as_written:
        schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(as_written)))
    categorical = [field.name for field in schema if pyarrow.types.is_dictionary(field.type)]
    columns = arrow_columns(_with_index_first(table, schema), categorical)
    unnamed = table.select([name for name in table.column_names if name.startswith(_UNNAMED_INDEX)])
    texts = (c for c in arrow_columns(unnamed) if c.values.dtype == object)
    index = tuple(replace(column, number=0, name="index") for column in texts)
    found = Table(str(path), columns, missing=settings.missing, from_file=True, index=index)
    note = f"Read {counted(rows, 'row')} of {len(columns):,} columns from {path}: Parquet."
    return Dataset(str(path), Rows(found), takes_target=True, notes=[note])


def _with_index_first(table: "pyarrow.Table", schema: "pyarrow.Schema") -> "pyarrow.Table":
    """Move the index that pandas stored last to the front, or drop it if it has no name."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = table.column_names
    stored = [name for name in index if name in names]
    named = [names.index(name) for name in stored if not name.startswith(_UNNAMED_INDEX)]
    return table.select([*named, *(j for j, name in enumerate(names) if name not in stored)])
