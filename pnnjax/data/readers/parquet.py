"""Parquet files, and the folders of parts that Spark writes."""

import base64
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pnnjax.data.arrays import convert_arrow_columns
from pnnjax.data.readers.files import DataFile
from pnnjax.data.streamed import check_size
from pnnjax.data.table import Dataset, RawRows, RawTable
from pnnjax.errors import PnnjaxError
from pnnjax.utils.messages import explain_errors, join_values, pluralize

if TYPE_CHECKING:
    import pyarrow

# How pandas begins the name of an index that has none.
_UNNAMED_INDEX = "__index_level_"


def is_parquet(file: DataFile) -> bool:
    """Tell whether the file begins with PAR1 and then binary data, which no CSV header has."""
    start = file.first_bytes
    return start.startswith(b"PAR1") and any(byte < 9 for byte in start)


def holds_parquet(folder: Path) -> bool:
    """Tell whether a folder holds Parquet parts, directly or in folders named column=value."""
    return any(folder.glob("*.parquet")) or any(folder.glob("*=*/**/*.parquet"))


def read_parquet(file: DataFile) -> Dataset:
    """Read a Parquet file or folder, whose schema declares the columns' types."""
    import pyarrow
    from pyarrow import parquet

    path, settings = file.path, file.settings
    with explain_errors(f"{path} is not a whole Parquet file", "save it again"):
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
    needs_target = not (file.context.known_names or file.keeps_every_row)
    if in_names and needs_target and settings.target is None:
        raise PnnjaxError(
            f"{path} keeps the column {join_values(in_names)} in the names of its folders, so "
            "which column is last is not known: name the target with --target."
        )
    # Parquet's schema cannot mark numbers as categories, but the Arrow schema stored in it can.
    as_written = (stored.metadata or {}).get(b"ARROW:schema")
    if as_written:
        schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(as_written)))
    categorical = [field.name for field in schema if pyarrow.types.is_dictionary(field.type)]
    columns = convert_arrow_columns(_move_index_first(table, schema), categorical)
    unnamed = table.select([name for name in table.column_names if name.startswith(_UNNAMED_INDEX)])
    texts = (c for c in convert_arrow_columns(unnamed) if c.values.dtype == object)
    index = tuple(replace(column, number=0, name="index") for column in texts)
    found = RawTable(str(path), columns, missing=settings.missing, index=index)
    note = f"Read {pluralize(rows, 'row')} of {len(columns):,} columns from {path}: Parquet."
    return Dataset(str(path), RawRows(found), notes=[note])


def _move_index_first(table: "pyarrow.Table", schema: "pyarrow.Schema") -> "pyarrow.Table":
    """Move the index that pandas stored last to the front, or drop it if it has no name."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = table.column_names
    stored = [name for name in index if name in names]
    named = [names.index(name) for name in stored if not name.startswith(_UNNAMED_INDEX)]
    return table.select([*named, *(j for j, name in enumerate(names) if name not in stored)])
