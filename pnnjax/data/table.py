"""What stage 1 produces: a `Dataset` whose cells are not yet interpreted, divided or encoded."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.settings import TaskName
from pnnjax.data.streamed import StreamedRows
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import join_values, quote

if TYPE_CHECKING:
    from pandas import DataFrame
    from scipy.sparse import sparray


@dataclass(frozen=True)
class RawColumn:
    """One column's cells, with what its source says about their type."""

    values: HostArray
    """The cells: float64 with NaN where one is missing, or objects yet to be interpreted."""
    number: int
    """The column's position in its source, counted from 1. It is 0 for a data frame's index."""
    name: str | None = None
    is_categorical: bool = False
    """Whether the source, or `--categorical`, declares that the column holds categories."""
    is_string: bool = False
    """Whether the source declares it as text, which may be categories or identifiers."""
    is_clean: bool = False
    """Whether the reader has already removed stray spaces and quotes."""
    digits_are_text: bool = False
    """Whether strings of bare digits are text here, as they are in a data frame."""
    declared_values: tuple[str, ...] = ()
    """The categories that an ARFF file lists above its rows, which are thus known in advance."""

    @property
    def key(self) -> str | int:
        """The name by which settings and messages refer to the column, or else its number."""
        return self.name or self.number

    @property
    def title(self) -> str:
        """The column as a message calls it, such as "column 'age'"."""
        return f"column {quote(self.key)}"


@dataclass(frozen=True)
class RawTable:
    """Columns of one length, with what is needed to interpret a cell and to point at it."""

    source: str
    """The file or the argument that the table came from, as messages call it."""
    columns: tuple[RawColumn, ...]
    lines: HostArray | None = None
    """The line of the file on which each row starts, for formats that have lines."""
    decimal: str | None = None
    """The decimal mark of cells that are text, if it is known."""
    missing: tuple[str, ...] | None = None
    """The markers of a missing value, or None for the default ones."""
    from_file: bool = False
    """As in `Dataset`."""
    taken_from: HostArray | None = None
    """For a table made by `take`: the indices of its rows in the whole table."""
    index: tuple[RawColumn, ...] = ()
    """The levels of a data frame's index. They are not inputs, but may reveal a time series."""
    omits_zeros: bool = False
    """As in `Dataset`. A column is then used only if it is nonzero in a reserved row."""
    skip_flag: str = "--skip-lines"
    """The flag that leaves out a line of this table's file, for messages."""

    def __len__(self) -> int:
        return len(self.columns[0].values)

    @property
    def has_names(self) -> bool:
        """Whether any column has a name."""
        return any(column.name for column in self.columns)

    @property
    def row_indices(self) -> HostArray:
        """The index of each row in the whole table."""
        return np.arange(len(self)) if self.taken_from is None else self.taken_from

    def find_line(self, row: int) -> int:
        """Find a row's line in its file, or else its position in the whole table, from 1."""
        return int(self.row_indices[row] + 1 if self.lines is None else self.lines[row])

    def locate(self, row: int, column: RawColumn) -> str:
        """Describe where a cell is, as in "plants.csv, line 7, column 'height'"."""
        unit = "row" if self.lines is None else "line"
        return f"{self.source}, {unit} {self.find_line(row)}, {column.title}"

    def find(self, key: str, flag: str) -> RawColumn:
        """Find the column with this name, or else this number. `flag` is the setting that asks."""
        key = key.strip()
        for normalise in (str, str.casefold):
            for column in self.columns:
                if column.name is not None and normalise(column.name) == normalise(key):
                    return column
        if key == "-1":
            return self.columns[-1]
        for column in self.columns:
            if str(column.number) == key:
                return column
        known = join_values(column.key for column in self.columns)
        raise PnnjaxError(f"{self.source} has no column {key!r}: give {flag} one of {known}.")

    def find_numbers(self, keys: Iterable[str], flag: str) -> set[int]:
        """Find the numbers of the columns that a setting such as --ignore names."""
        return {self.find(key, flag).number for key in keys}

    def take(self, rows: HostArray) -> "RawTable":
        """Copy these rows into a new table, from which no other row can be reached."""
        return replace(
            self,
            columns=tuple(replace(c, values=c.values[rows]) for c in self.columns),
            lines=None if self.lines is None else self.lines[rows],
            taken_from=self.row_indices[rows],
            index=tuple(replace(c, values=c.values[rows]) for c in self.index),
        )

    def drop(self, column: RawColumn) -> "RawTable":
        """Return the table without this column. The others keep their numbers."""
        return replace(self, columns=tuple(c for c in self.columns if c.number != column.number))


def build_columns(
    values: Iterable[HostArray], names: Iterable[str] | None = None
) -> tuple[RawColumn, ...]:
    """Number the columns from 1. A name that is repeated gets its column's number appended."""
    titles = None if names is None else list(names)
    seen: set[str] = set()
    columns = []
    for number, cells in enumerate(values, start=1):
        name = None if titles is None else " ".join(titles[number - 1].split())
        if name and name in seen:
            name = f"{name} ({number})"
        seen.add(name or "")
        columns.append(RawColumn(cells, number, name))
    return tuple(columns)


def array_to_table(
    array: HostArray | StreamedRows, source: str, names: Iterable[str] | None = None
) -> RawTable:
    """View a two-dimensional array as a table."""
    array = np.asarray(array)
    cells = array.astype(np.float64 if array.dtype.kind in "biuf" else object, copy=False)
    return RawTable(source, build_columns(cells.T, names))


RawInputs: TypeAlias = HostArray | StreamedRows | RawTable
"""Inputs that have been checked, but not yet encoded."""
GivenInputs: TypeAlias = Union[ArrayLike, RawInputs, "DataFrame", "sparray"]
"""What a user may pass as x. A data frame may be of any library that Arrow can read."""


@dataclass(frozen=True)
class RawRows:
    """The training part or the test part of a dataset, as it was read."""

    inputs: RawInputs
    labels: HostArray | None = None
    """The labels, or None if the target is still one of the columns of `inputs`."""
    weights: HostArray | None = None


@dataclass
class Dataset:
    """All that was read from one source, including its test part if it has one."""

    name: str
    train: RawRows
    test: RawRows | None = None
    task: TaskName | None = None
    """The task, if the source declares it."""
    index_base: int | None = None
    """For LIBSVM: the index of the first feature, 0 or 1."""
    sparse_width: int | None = None
    """For LIBSVM: the number of columns, if the unused ones may be dropped."""
    benchmark: str | None = None
    """The name of a named dataset on which pnnjax's defaults were developed."""
    from_file: bool = False
    """Whether the training rows come from a user's file, in which a column may number the rows."""
    target_names_labels: bool = False
    """Whether the `target` setting names labels that are already apart, as in an NPZ file."""
    notes: list[str] = field(default_factory=list)
    """What was read, a sentence each."""
    used_options: tuple[str, ...] = ()
    """The `SOURCE_SETTINGS` that the reader used. Any other that was set gets a warning."""

    @property
    def omits_zeros(self) -> bool:
        """Whether the file lists only nonzero cells and does not declare its columns, as LIBSVM."""
        return self.index_base is not None

    @property
    def has_unnamed_labels(self) -> bool:
        """Whether the labels are apart from the inputs, and `target` cannot be their name."""
        return self.train.labels is not None and not self.target_names_labels
