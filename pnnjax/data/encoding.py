"""Stage 4's result: the `Encoding`, which maps raw rows to x and class indices back to labels."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.arrays import check_inputs
from pnnjax.data.cells import parse_markers
from pnnjax.data.infer import TypedTable
from pnnjax.data.labels import Label
from pnnjax.data.readers.files import ReadContext
from pnnjax.data.rules import ColumnRule, SchemaError, apply_rules, apply_rules_lazily
from pnnjax.data.settings import DataSettings
from pnnjax.data.sources import read_inputs
from pnnjax.data.streamed import StreamedRows, select_columns
from pnnjax.data.table import GivenInputs, RawInputs, RawTable, array_to_table
from pnnjax.data.wording import join_values
from pnnjax.errors import PnnjaxError, one_line, warn
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.blocks import AnyRows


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

    def traced(self, x: Array) -> Array:
        """Internal: Do what `encode` does, on a JAX array.

        Such an array cannot hold text, so any categories must be one-hot encoded already.
        """
        numbers = [j for j, rule in enumerate(self.columns) if rule.kind == "number"]
        if self.columns and not self.indicator.any() and x.shape[1:] == (len(self.columns),):
            x, xp = x[:, np.array(numbers)], namespace(x)
            markers = xp.asarray(parse_markers(self.missing, None), x.dtype)
            return xp.where((x != x) | xp.isin(x, markers), self.fills, x)
        if x.shape[1:] not in (self.shape, (math.prod(self.shape),), (*self.shape, 1)):
            raise PnnjaxError(
                f"the JAX array has shape {x.shape}, and each row must have shape {self.shape}: "
                "give x[None] for one row, and run.encoded(raw) for a table with categories."
            )
        return x.reshape(len(x), *self.shape)

    def encode(self, data: GivenInputs) -> HostArray:
        """Map an array or a data frame to x. Columns are matched by name where both have names."""
        return np.asarray(self.encode_lazily(data))

    def encode_lazily(self, data: GivenInputs) -> AnyRows:
        """Internal: Do what `encode` does, but leave streamed rows streamed."""
        x, warnings = self.encode_quietly(data)
        warn(warnings)
        return x

    def encode_quietly(self, data: GivenInputs | TypedTable) -> tuple[AnyRows, list[str]]:
        """Internal: Do what `encode_lazily` does, but return its warnings with the rows."""
        inputs = data if isinstance(data, TypedTable) else check_inputs(data, "x")
        if not self.columns:
            return self._encode_without_rules(inputs), []
        if isinstance(inputs, StreamedRows):
            selected = apply_rules_lazily(self.columns, inputs)
            if selected is not None:
                return selected, []
        if not isinstance(inputs, RawTable | TypedTable):
            inputs = array_to_table(np.asarray(inputs).reshape(len(inputs), -1), "x")
        if isinstance(inputs, RawTable):
            missing = self.missing if inputs.missing is None else inputs.missing
            inputs = TypedTable(replace(inputs, missing=missing))
        warnings: list[str] = []
        (x,) = apply_rules(self.columns, inputs, [np.arange(len(inputs))], warnings)
        return x, warnings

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
        context = ReadContext("predict", names, self.text_encoding)
        inputs = read_inputs(
            os.fspath(path), settings, context, width, self.index_base, self.sparse_columns
        )
        return self.encode_lazily(self._drop_target(inputs, width, os.fspath(path)))

    def decode(self, indices: ArrayLike) -> HostArray:
        """The original labels of these class indices; for regression, the values unchanged."""
        indices = np.asarray(indices)
        if self.classes is None:
            return np.asarray(indices)
        if not np.isin(indices, range(len(self.classes))).all():
            raise PnnjaxError(f"class indices must be whole, from 0 to {len(self.classes) - 1}.")
        return np.asarray(np.array(self.classes)[indices.astype(np.intp)])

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
        return asdict(
            self,
            dict_factory=lambda items: {k: _convert_container(v, tuple, list) for k, v in items},
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Encoding":
        """Rebuild an encoding from `to_dict`."""
        try:
            fields = {key: _convert_container(value, list, tuple) for key, value in stored.items()}
            fields["columns"] = tuple(map(ColumnRule.from_dict, fields["columns"]))
            return cls(**fields)
        except (AttributeError, KeyError, TypeError) as error:
            raise PnnjaxError(
                f"the stored encoding is damaged ({one_line(error)}): train the run again."
            ) from error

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
        return self._reshape_rows(x)

    def _reshape_rows(self, x: AnyRows) -> AnyRows:
        """Give each row the shape that it had in training. Images may come flat."""
        if isinstance(x, StreamedRows) and x.shape[1:] == self.shape:
            return x
        flat_images = x.shape[1:] == (math.prod(self.shape),)
        if x.shape[1:] != self.shape and not flat_images and x.shape[1:] != (*self.shape, 1):
            raise PnnjaxError(
                f"each row has shape {x.shape[1:]} where training had {self.shape}: "
                "give the same features in the same order."
            )
        x = np.asarray(x).reshape(len(x), *self.shape)
        return x.astype(np.float64, copy=False) if x.ndim == 2 else x


def _convert_container(value: Any, old: type, new: type) -> Any:
    """Convert a value of the type `old` to the type `new`, as between tuples and JSON's lists."""
    return new(value) if isinstance(value, old) else value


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
