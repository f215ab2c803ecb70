"""Stage 4's result: the `Encoding`, which maps raw rows to x and class indices back to labels.

For a table it holds a `ColumnRule` for each column, which `fitting` has chosen. The same code then
applies those rules to training rows, test rows and new rows.
"""

import hashlib
import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.arrays import check_inputs
from pnnjax.data.infer import (
    TypedColumn,
    TypedTable,
    fold_spelling,
    is_iso_date,
    match_spellings,
    parse_markers,
    spell_datetime,
    spell_value,
)
from pnnjax.data.labels import Label
from pnnjax.data.readers.files import ReadContext
from pnnjax.data.readers.libsvm import SparseRows
from pnnjax.data.settings import DataSettings
from pnnjax.data.sources import read_inputs
from pnnjax.data.streamed import StreamedRows, check_size, select_columns
from pnnjax.data.table import GivenInputs, RawInputs, RawTable, array_to_table
from pnnjax.errors import PnnjaxError, warn
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.blocks import AnyRows, spans
from pnnjax.utils.messages import explain_errors, join_values, pluralize, quote

_ColumnWriter = Callable[[HostArray, HostArray], None]
"""A function that writes a column's inputs for some row indices into a block of zeros."""


class SchemaError(PnnjaxError):
    """The columns, categories or classes are not those that existing weights know."""


@dataclass(frozen=True)
class ColumnRule:
    """How one column enters x: as a number, as a category, or not at all.

    A category has one input for each named value. If the column has hashed codes, one more input
    marks any other value, and that value's code follows. A missing category gives zeros.
    """

    name: str | None
    kind: Literal["number", "category", "ignored"]
    fill: float = 0.0
    """The number that stands in for a missing one."""
    categories: tuple[str, ...] = ()
    """The values that have an input of their own."""
    by_value: bool = True
    """Whether the categories were numbers, so that the text "2.0" is the category "2"."""
    currency: str | None = None
    """The currency sign that the reserved cells had, if any. Other currencies are refused."""
    code_length: int = 0
    """The number of signs in the hashed code of an unnamed value. With 0 it counts as missing."""
    keeps_spellings: bool = False
    """Whether the reserved rows spell a value in two ways, so that spelling tells values apart."""
    iso_dates: bool = False
    """Whether the categories were dates like 2022-01-31."""

    @property
    def width(self) -> int:
        """The number of inputs that the column gives."""
        if self.kind == "number":
            return 1
        return len(self.categories) + (1 + self.code_length if self.code_length else 0)

    def input_names(self, name: str) -> list[str]:
        """Name the column's inputs, given the name of the column."""
        if self.kind == "number":
            return [name]
        signs = [f"{name}#{j + 1}" for j in range(self.code_length)]
        other = [f"{name}=(other)"] if signs else []
        return [*(f"{name}={category}" for category in self.categories), *other, *signs]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a rule from its stored form, which may be that of an earlier release."""
        names = stored["categories"]
        if "by_value" not in stored:  # Formats 1 and 2 spelt bytes and dates as Python does.
            names = [spell_datetime(re.sub(r"^b'(.*)'$", r"\1", name)) for name in names]
        implied: dict[str, Any] = {"iso_dates": bool(names) and all(map(is_iso_date, names))}
        fields = {key: value for key, value in stored.items() if key != "is_complete"}
        return cls(**{**implied, **fields, "categories": tuple(names)})


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """Maps new data to x as the training rows were mapped, and class indices back to labels."""

    shape: tuple[int, ...]
    """The shape of one row of x."""
    classes: tuple[Label, ...] | None
    """The original label of each class, or None for regression."""
    columns: tuple[ColumnRule, ...] = ()
    """One rule for each input column of a table; empty for plain arrays and images."""
    target_number: int | None = None
    """Where the training table had its target, counted from 1."""
    missing: tuple[str, ...] | None = None
    """The markers of a missing value, where they were set."""
    index_base: int | None = None
    """The first feature index of the LIBSVM training file."""
    sparse_columns: tuple[int, ...] = ()
    """If that file was very sparse: the columns in use, counted from 0, which alone are in x."""
    sparse_width: int | None = None
    """The number of columns that such a file had in all."""
    text_encoding: str | None = None
    """The training file's encoding, if it was named. A new file that is not Unicode uses it."""

    @property
    def indicator(self) -> HostArray:
        """Which columns of x encode categories: a boolean array of the shape of one row."""
        if not self.columns:
            return np.zeros(self.shape, dtype=bool)
        kinds = [rule.kind == "category" for rule in self.columns]
        return np.repeat(kinds, [rule.width for rule in self.columns])

    @property
    def code_signs(self) -> HostArray:
        """Internal: Which columns of x are the signs of hashed codes, shaped like `indicator`."""
        flags = [j >= r.width - r.code_length for r in self.columns for j in range(r.width)]
        return np.array(flags) if flags else np.zeros(self.shape, dtype=bool)

    @property
    def unused_columns(self) -> int:
        """Internal: The number of a LIBSVM file's columns that were dropped."""
        return (self.sparse_width or 0) - len(self.sparse_columns)

    @property
    def fills(self) -> HostArray:
        """Internal: The number that stands in for a missing one, for each column of numbers."""
        return np.array([rule.fill for rule in self.columns if rule.kind == "number"])

    @property
    def markers(self) -> list[float]:
        """Internal: The markers of a missing value that are numbers under either decimal mark."""
        return sorted({n for mark in (None, ".", ",") for n in parse_markers(self.missing, mark)})

    @property
    def names(self) -> list[str]:
        """Internal: The names of the columns of x. It is empty for plain arrays and images."""
        names = [f"x{j + (self.index_base or 0)}" for j in self.sparse_columns]
        for number, rule in enumerate(self.columns, start=1):
            names += rule.input_names(rule.name or f"x{number}")
        return names

    @property
    def _accepted_shapes(self) -> list[tuple[int, ...]]:
        """The shapes that a new row may have: that of training, flat, or with one channel."""
        return [self.shape, (math.prod(self.shape),), (*self.shape, 1)]

    def traced(self, x: Array) -> Array:
        """Internal: Do what `encode` does, on a JAX array.

        Such an array cannot hold text, so any categories must be one-hot encoded already.
        """
        numbers = [j for j, rule in enumerate(self.columns) if rule.kind == "number"]
        if self.columns and not self.indicator.any() and x.shape[1:] == (len(self.columns),):
            x, xp = x[:, np.array(numbers)], namespace(x)
            markers = xp.asarray(parse_markers(self.missing, None), x.dtype)
            return xp.where((x != x) | xp.isin(x, markers), self.fills, x)
        if x.shape[1:] not in self._accepted_shapes:
            raise PnnjaxError(
                f"the JAX array has shape {x.shape}, and each row must have shape {self.shape}: "
                "give x[None] for one row, and run.encoded(raw) for a table with categories."
            )
        return x.reshape(len(x), *self.shape)

    def encode(self, data: GivenInputs) -> HostArray:
        """Map an array or a data frame to x. Columns are matched by name where both have names."""
        return np.asarray(self.encode_lazily(data))

    def encode_lazily(
        self, data: GivenInputs | TypedTable, report: Callable[[list[str]], None] = warn
    ) -> AnyRows:
        """Internal: Do what `encode` does, but leave streamed rows so, and `report` warnings."""
        inputs = data if isinstance(data, TypedTable) else check_inputs(data, "x")
        if not self.columns:
            return self._encode_without_rules(inputs)
        if isinstance(inputs, StreamedRows):
            selected = apply_rules_lazily(self.columns, inputs)
            if selected is not None:
                return selected
        if not isinstance(inputs, RawTable | TypedTable):
            inputs = array_to_table(np.asarray(inputs).reshape(len(inputs), -1), "x")
        if isinstance(inputs, RawTable):
            missing = self.missing if inputs.missing is None else inputs.missing
            inputs = TypedTable(replace(inputs, missing=missing))
        warnings: list[str] = []
        (x,) = apply_rules(self.columns, inputs, [np.arange(len(inputs))], warnings)
        report(warnings)
        return x

    def read(self, path: str | os.PathLike[str], settings: DataSettings | None = None) -> HostArray:
        """Read a file's rows as x, with or without its target column.

        `settings` says how this file is written (delimiter, header and so on) where that cannot
        be detected. A named dataset or a folder gives its test part if it has one.
        """
        return np.asarray(self.read_lazily(path, settings))

    def read_lazily(self, path: str | os.PathLike[str], settings: DataSettings | None) -> AnyRows:
        """Internal: Do what `read` does, but leave streamed rows streamed."""
        settings = settings or DataSettings()
        if settings.missing is None:
            settings = replace(settings, missing=self.missing)
        width = self.sparse_width or len(self.columns) or math.prod(self.shape)
        names = tuple(rule.name for rule in self.columns if rule.name)
        # Categories must be read as text, to keep their spelling. In a file without names, a target
        # column may have moved each of them one place to the right.
        categories = [(j, r) for j, r in enumerate(self.columns, start=1) if r.kind == "category"]
        keys = (key for j, rule in categories for key in (rule.name or "", str(j), str(j + 1)))
        settings = replace(settings, categorical=tuple(filter(None, keys)))
        source = os.fspath(path)
        inputs = read_inputs(source, settings, ReadContext("predict", names, self.text_encoding))
        if isinstance(inputs, SparseRows):
            base = inputs.base if self.index_base is None else self.index_base
            inputs = inputs.to_inputs(base, width, self.sparse_columns)
        return self.encode_lazily(self._drop_target(inputs, width, source))

    def decode(self, indices: ArrayLike) -> HostArray:
        """The original labels of these class indices; for regression, the values unchanged."""
        indices = np.asarray(indices)
        if self.classes is None:
            return np.asarray(indices)
        if not np.isin(indices, range(len(self.classes))).all():
            raise PnnjaxError(f"class indices must be whole, from 0 to {len(self.classes) - 1}.")
        return np.asarray(np.array(self.classes)[indices.astype(np.intp)])

    def replace_numbers(self, data: Any, x: HostArray) -> Any:
        """Internal: Copy the rows `data`, and give them the numbers of the encoded rows `x`."""
        is_file = isinstance(data, str | os.PathLike)
        if all(rule.kind == "number" for rule in self.columns) and not hasattr(data, "columns"):
            return x if is_file or self.sparse_columns else x.reshape(np.shape(data))
        if is_file:
            raise PnnjaxError(
                "changed rows of this table need its other columns too; give it as a data frame"
            )
        import pandas

        frame, inputs = pandas.DataFrame(data, copy=True), check_inputs(data, "x")
        positions: Sequence[int] = range(x[0].size)
        if self.columns:
            table = (
                inputs if isinstance(inputs, RawTable) else array_to_table(np.asarray(inputs), "x")
            )
            pairs = pair_used_columns(self.columns, TypedTable(table))
            positions = [column.number - 1 for rule, column in pairs if rule.kind == "number"]
        for position, numbers in zip(positions, x[:, ~self.indicator].T, strict=True):
            frame.isetitem(position, numbers)
        return frame if hasattr(data, "columns") else frame.to_numpy()

    def require_meaning_of(self, other: "Encoding") -> None:
        """Internal: Refuse weights whose encoding had other classes or other sparse columns."""
        old, new = ([str(label) for label in each.classes or ()] for each in (other, self))
        if old != new:
            order = f'give --classes "{",".join(old)}"' if set(old) == set(new) else "use those"
            raise SchemaError(
                f"init has learned to predict {join_values(old) or 'a number'}, and its "
                f"architecture cannot take {join_values(new) or 'a number'} instead: {order}, or "
                "train without init."
            )
        bases = {self.index_base, other.index_base} - {None}
        if self.sparse_columns != other.sparse_columns or len(bases) > 1:
            raise SchemaError(
                "init reads other columns of a sparse file than these rows use: keep the rows and "
                "their split, or train without init."
            )

    def to_dict(self) -> dict[str, Any]:
        """A strict-JSON form, which `from_dict` reads back."""
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Encoding":
        """Rebuild an encoding from `to_dict`."""
        problem, kinds = "the stored encoding is damaged", (AttributeError, KeyError, TypeError)
        with explain_errors(problem, "train the run again", *kinds):
            fields: dict[str, Any] = {
                key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()
            }
            fields["columns"] = tuple(map(ColumnRule.from_dict, fields["columns"]))
            return cls(**fields)

    def _drop_target(self, inputs: RawInputs, width: int, source: str) -> RawInputs:
        """Drop the target from a file that has one column more than the `width` of the inputs.

        Columns that are matched by name need no such help.
        """
        if isinstance(inputs, StreamedRows):
            if self.target_number and inputs.shape[1:] == (width + 1,):
                return inputs.with_columns(np.delete(np.arange(width + 1), self.target_number - 1))
            return inputs
        if not isinstance(inputs, RawTable):
            if not self.target_number or inputs.ndim != 2:
                return inputs
            inputs = array_to_table(inputs, source)
        by_name = inputs.has_names and any(rule.name for rule in self.columns)
        if by_name or len(inputs.columns) != width + 1:
            return inputs
        return inputs.drop(inputs.columns[self.target_number - 1 if self.target_number else -1])

    def _encode_without_rules(self, inputs: RawInputs | TypedTable) -> AnyRows:
        """Encode rows for a network that was trained on a plain array, images or LIBSVM."""
        if isinstance(inputs, RawTable):
            inputs = TypedTable(inputs)
        x = _stack_numbers(inputs) if isinstance(inputs, TypedTable) else inputs
        if x.shape[1:] == (self.sparse_width,):
            x = select_columns(x, np.array(self.sparse_columns, int))
        if isinstance(x, StreamedRows) and x.shape[1:] == self.shape:
            return x
        if x.shape[1:] not in self._accepted_shapes:
            raise PnnjaxError(
                f"each row has shape {x.shape[1:]} where training had {self.shape}: "
                "give the same features in the same order."
            )
        x = np.asarray(x).reshape(len(x), *self.shape)
        return x.astype(np.float64, copy=False) if x.ndim == 2 else x


def _stack_numbers(table: TypedTable) -> HostArray:
    """Stack a table's columns into an array. Missing values are refused, as no fill was fitted."""
    x = np.column_stack([column.numbers for column in table.columns])
    if np.isnan(x).any():
        row, index = np.argwhere(np.isnan(x))[0]
        raise PnnjaxError(
            f"{table.raw.locate(row, table.raw.columns[index])}: the value is missing (NaN), and "
            "training on a plain array fitted nothing to impute it with; fill it in."
        )
    return x


def normalise_category(name: str) -> str:
    """Reduce a category's name to the form that all its spellings share."""
    return str(fold_spelling(spell_value(name)))


def hash_categories(names: Sequence[str], length: int) -> HostArray:
    """Give each name `length` signs, from the bits of its SHAKE-128 hash, as (names, length).

    A code depends on the value alone. So a network can learn a value that no reserved row has, a
    new row is treated as a counted one was, and no export need list the value. Stored runs depend
    on this function, so it must never change.
    """
    texts = (name.encode(errors="backslashreplace") for name in names)
    digests = b"".join(hashlib.shake_128(text).digest(length // 8) for text in texts)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(len(names), length)
    return 2 * bits.astype(np.int8) - 1


def apply_rules(
    rules: Sequence[ColumnRule],
    table: TypedTable,
    parts: Sequence[HostArray],
    warnings: list[str] | None = None,
) -> list[HostArray]:
    """Encode the table's rows as float64, in one array for each list of indices in `parts`.

    `warnings` gets a sentence for each column with categories that the rules have no input for.
    """
    width = sum(rule.width for rule in rules)
    check_size(f"{table.source}, once encoded,", (sum(map(len, parts)), width))
    writers = [
        (rule.width, _build_writer(rule, column, warnings))
        for rule, column in pair_used_columns(rules, table)
    ]
    encoded = [np.zeros((len(rows), width)) for rows in parts]
    for x, rows in zip(encoded, parts, strict=True):
        # Writing a whole column of x at once would miss the processor's cache at every row.
        for span in spans(x):
            block, block_rows, start = x[span], rows[span], 0
            for inputs, write in writers:
                write(block_rows, block[:, start : start + inputs])
                start += inputs
    return encoded


def apply_rules_lazily(rules: Sequence[ColumnRule], x: StreamedRows) -> StreamedRows | None:
    """Select the used columns of streamed rows. Return None if the rules do more than select."""
    if x.shape[1:] != (len(rules),) or any(rule.kind == "category" for rule in rules):
        return None
    return x.with_columns(np.flatnonzero([rule.width for rule in rules]))


def match_columns(rules: Sequence[ColumnRule], table: TypedTable) -> list[TypedColumn | None]:
    """Find each rule's column: by name if both sides have names, and otherwise by position.

    Only a rule that gives no inputs may lack its column, and then gets None.
    """
    if not (table.raw.has_names and any(rule.name for rule in rules)):
        if len(table.columns) != len(rules):
            raise PnnjaxError(
                f"{table.source} has {pluralize(len(table.columns), 'input column')} where "
                f"training had {len(rules)}: give the same columns in the same order."
            )
        return list(table.columns)
    exact = {column.name: column for column in table.columns}
    caseless = {(column.name or "").casefold(): column for column in table.columns}
    unnamed = (column for column in table.columns if not column.name)
    columns = []
    for rule in rules:
        if rule.name:
            columns.append(exact.get(rule.name, caseless.get(rule.name.casefold())))
        else:
            columns.append(next(unnamed, None))
    pairs = zip(rules, columns, strict=True)
    absent = [rule.name for rule, column in pairs if rule.width and column is None]
    if absent:
        raise PnnjaxError(
            f"{table.source} lacks columns that training used ({join_values(absent)}): "
            "add them under those names."
        )
    return columns


def pair_used_columns(
    rules: Sequence[ColumnRule], table: TypedTable
) -> list[tuple[ColumnRule, TypedColumn]]:
    """Pair each rule that gives inputs with its column."""
    pairs = zip(rules, match_columns(rules, table), strict=True)
    return [(rule, column) for rule, column in pairs if rule.width and column is not None]


def match_categories(rule: ColumnRule, column: TypedColumn) -> list[int]:
    """Find the index of each of the column's categories among the rule's, or -1 if it has none.

    Another spelling of a named value counts as that value, unless the rule keeps spellings apart.
    """
    names = column.categories.names
    indices = {name: j for j, name in enumerate(rule.categories)}
    spellings = {} if rule.keeps_spellings else match_spellings(names, indices)
    may_be_numbers = names if rule.by_value else column.numeric_names
    spellings |= match_spellings(may_be_numbers, indices, spell_value)
    return [indices.get(spellings.get(name, name), -1) for name in names]


def _build_writer(
    rule: ColumnRule, column: TypedColumn, warnings: list[str] | None
) -> _ColumnWriter:
    """Check a column against its rule, and build the function that writes its inputs."""
    if rule.kind == "number":
        _require_one_currency(rule, column)
        return partial(_write_numbers, column.numbers, rule.fill)
    codes, names = column.categories
    matches = match_categories(rule, column)
    _require_same_dates(rule, column, matches)
    hot = np.array([*matches, -1], np.int16)[codes]
    is_unnamed = (hot < 0) & (codes >= 0)
    if rule.code_length:
        spellings = names if rule.keeps_spellings else list(map(normalise_category, names))
        hot[is_unnamed] = len(rule.categories)
        signs = hash_categories(spellings, rule.code_length)
        return partial(_write_hashed, hot, np.where(is_unnamed, codes, -1), signs)
    if warnings is not None and is_unnamed.any():
        unknown = codes[is_unnamed]
        warnings.append(
            f"{column.location}: {unknown.size:,} of {len(codes):,} values are "
            "categories that the network has no input for, and count as missing "
            f"({join_values((names[code] for code in np.unique(unknown)), 5)})."
        )
    return partial(_write_one_hot, hot)


def _write_numbers(values: HostArray, fill: float, rows: HostArray, block: HostArray) -> None:
    """Write these rows' numbers into the block's one column, with `fill` for missing ones."""
    cells = values[rows]
    block[:, 0] = np.where(np.isnan(cells), fill, cells)


def _write_one_hot(hot: HostArray, rows: HostArray, block: HostArray) -> None:
    """Set the input whose index `hot` gives for each row, or none where that is -1."""
    cells = hot[rows]
    known = np.flatnonzero(cells >= 0)
    block[known, cells[known]] = 1.0


def _write_hashed(
    hot: HostArray, codes: HostArray, signs: HostArray, rows: HostArray, block: HostArray
) -> None:
    """Write the one-hot inputs, and then `signs[code]` for each row whose code is not -1."""
    _write_one_hot(hot, rows, block)
    cells, length = codes[rows], signs.shape[1]
    # The signs are scaled to length 1, which a one-hot vector has too.
    block[cells >= 0, -length:] = signs[cells[cells >= 0]] / math.sqrt(length)


def _require_one_currency(rule: ColumnRule, column: TypedColumn) -> None:
    """Refuse amounts in two currencies, or in another one than the reserved rows had."""
    signs = sorted(column.units - {"%"})
    first = rule.currency or min(signs, default=None)
    others = [sign for sign in signs if sign != first]
    if others:
        raise PnnjaxError(
            f"{column.location} has amounts in {' and '.join(others)}, where "
            f"others are in {first}: convert them to one currency."
        )


def _require_same_dates(rule: ColumnRule, column: TypedColumn, matches: list[int]) -> None:
    """Refuse dates that are spelt otherwise than in training, as day and month could be swapped."""
    names = column.categories.names
    if names and max(matches) < 0 and all(is_iso_date(name) != rule.iso_dates for name in names):
        spelling = "dates" if rule.iso_dates else "no dates"
        raise PnnjaxError(
            f"{column.location} has {quote(names[0])} where training had {spelling} "
            "like '2022-01-31': write them the same way."
        )
