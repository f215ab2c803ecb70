"""What every reader produces: inputs and labels, not yet divided or encoded."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.settings import Task
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.wording import listed, shown
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

if TYPE_CHECKING:
    from pandas import DataFrame
    from scipy.sparse import sparray


@dataclass(frozen=True)
class Column:
    """Cells as float64 with NaN for a gap, or as objects that still have to be interpreted."""

    values: HostArray
    number: int
    name: str | None = None
    declared_text: bool = False
    """Whether it is known to hold categories."""
    is_string: bool = False
    """Whether its source says that it holds text, which may also be identifiers."""
    is_tidy: bool = False
    """Whether its reader has dealt with stray spaces and quotes."""
    digits_are_text: bool = False
    """Whether it holds text if all its cells are strings of bare digits, as in a data frame."""
    declared_values: tuple[str, ...] = ()
    """The categories that its file lists ahead of the rows, which are thus known in advance."""

    @property
    def title(self) -> str:
        return f"column {shown(self.name or self.number)}"

    @property
    def key(self) -> str:
        """What to type after a flag to mean this column."""
        return shown(self.name or self.number)


@dataclass(frozen=True)
class Table:
    """Columns of one length, with what is needed to interpret a cell and to point at it."""

    source: str
    columns: tuple[Column, ...]
    lines: HostArray | None = None
    decimal: str | None = None
    missing: tuple[str, ...] | None = None
    from_file: bool = False
    taken: HostArray | None = None
    """If these are only some rows of a table: their places in it, from 0."""
    index: tuple[Column, ...] = ()
    """The levels of a data frame's index. They are no inputs, but may show a time series."""
    omits_zeros: bool = False
    """As for `Rows`. A column then exists only if a reserved row is not zero in it."""

    def __len__(self) -> int:
        return len(self.columns[0].values)

    @property
    def named(self) -> bool:
        return any(column.name for column in self.columns)

    @property
    def row_numbers(self) -> HostArray:
        """The place of each row in the whole table, from 0."""
        return np.arange(len(self)) if self.taken is None else self.taken

    def line(self, row: int) -> int:
        """Where a row stands in its file, or else in the table, counted from 1."""
        return int(self.row_numbers[row] + 1 if self.lines is None else self.lines[row])

    def place(self, row: int, column: Column) -> str:
        where = f"{'row' if self.lines is None else 'line'} {self.line(row)}"
        return f"{self.source}, {where}, {column.title}"

    def find(self, key: str, flag: str) -> Column:
        """The column with this name, or else with this number."""
        key = str(key).strip()
        for same in (str, str.casefold):
            for column in self.columns:
                if column.name is not None and same(column.name) == same(key):
                    return column
        if key == "-1":
            return self.columns[-1]
        for column in self.columns:
            if str(column.number) == key:
                return column
        known = listed(column.name or column.number for column in self.columns)
        raise PnnjaxError(f"{self.source} has no column {key!r}: give {flag} one of {known}.")

    def numbers_of(self, keys: Iterable[str], flag: str) -> set[int]:
        """Find the numbers of the columns that a setting such as --ignore names."""
        return {self.find(key, flag).number for key in keys}

    def take(self, rows: HostArray) -> "Table":
        """Copy these rows into a table that holds no other."""
        return replace(
            self,
            columns=tuple(replace(c, values=c.values[rows]) for c in self.columns),
            lines=None if self.lines is None else self.lines[rows],
            taken=self.row_numbers[rows],
            index=tuple(replace(c, values=c.values[rows]) for c in self.index),
        )

    def only(self, column: Column) -> "Table":
        return replace(self, columns=(column,), index=())

    def without(self, column: Column) -> "Table":
        return replace(self, columns=tuple(c for c in self.columns if c.number != column.number))


def build_columns(
    values: Iterable[HostArray], names: Iterable[str] | None = None
) -> tuple[Column, ...]:
    """Number the columns from 1, and tell apart those that share a name."""
    titles = None if names is None else list(names)
    seen: set[str] = set()
    columns = []
    for number, cells in enumerate(values, start=1):
        name = None if titles is None else " ".join(titles[number - 1].split())
        if name and name in seen:
            name = f"{name} ({number})"
        seen.add(name or "")
        columns.append(Column(cells, number, name))
    return tuple(columns)


def table_of(
    array: HostArray | StreamedRows, source: str, names: Iterable[str] | None = None
) -> Table:
    """View a two-dimensional array as a table."""
    array = np.asarray(array)
    cells = array.astype(np.float64 if array.dtype.kind in "biuf" else object, copy=False)
    return Table(source, build_columns(cells.T, names))


Inputs: TypeAlias = HostArray | StreamedRows | Table
"""Inputs that are checked, but not yet encoded."""
GivenInputs: TypeAlias = Union[ArrayLike, Inputs, "DataFrame", "sparray"]
"""What a user may pass as x. A frame may be of any library that Arrow can read."""


@dataclass(frozen=True)
class Rows:
    """Inputs with their labels. A table whose labels are None still holds its target column."""

    inputs: Inputs
    labels: HostArray | None = None
    weights: HostArray | None = None
    declared_labels: bool = False
    """Whether the labels were declared as categories, so that every spelling is meant."""
    head: Table | None = None
    """The first of streamed rows, which names their columns, if they are treated as a table."""
    omits_zeros: bool = False
    """Whether their file has no columns but those of the cells that are not zero, as in LIBSVM."""


@dataclass
class Dataset:
    """The rows of one source, with its own test part if it has one."""

    name: str
    train: Rows
    test: Rows | None = None
    task: Task | None = None
    index_base: int | None = None
    sparse_width: int | None = None
    """How many columns a sparse file has in all, if unused ones may be dropped."""
    benchmark: str | None = None
    """Its name, if it was asked for by that and pays an allowance."""
    from_file: bool = False
    takes_target: bool = False
    notes: list[str] = field(default_factory=list)
    settings_read: tuple[str, ...] = ()
    """Those that its reader looked at, among the settings that not every reader does."""
