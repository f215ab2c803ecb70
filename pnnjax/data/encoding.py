"""Everything fitted or decided between a user's data and the arrays x and y."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.arrays import checked_inputs
from pnnjax.data.cells import as_numbers, marker_numbers
from pnnjax.data.labels import Label
from pnnjax.data.readers.layout import Purpose
from pnnjax.data.rules import ColumnRule, SchemaError, apply_rules
from pnnjax.data.settings import DataSettings
from pnnjax.data.sources import read_inputs
from pnnjax.data.streamed import StreamedRows, with_columns
from pnnjax.data.streamed_table import under_rules
from pnnjax.data.table import GivenInputs, Table, table_of
from pnnjax.data.wording import listed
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
    """How many columns it had in all."""
    text_encoding: str | None = None
    """That of the training file, if it was named. A new file that is not Unicode is read in it."""

    @property
    def indicator(self) -> HostArray:
        """Which columns of x encode categories: a boolean array of the shape of one row."""
        if not self.columns:
            return np.zeros(self.shape, dtype=bool)
        kinds = [rule.kind == "category" for rule in self.columns]
        return np.repeat(kinds, [rule.width for rule in self.columns])

    @property
    def code_signs(self) -> HostArray:
        # Which of those are the signs of hashed codes.
        flags = [j >= r.width - r.code_length for r in self.columns for j in range(r.width)]
        return np.array(flags) if flags else np.zeros(self.shape, dtype=bool)

    @property
    def unused_columns(self) -> int:
        # How many of a sparse file's were dropped.
        return (self.sparse_width or 0) - len(self.sparse_columns)

    @property
    def fills(self) -> HostArray:
        # What stands in for a gap, in each column of numbers.
        return np.array([rule.fill for rule in self.columns if rule.kind == "number"])

    @property
    def markers(self) -> list[float]:
        # The numbers that mean "missing", under either decimal mark.
        return sorted({n for mark in (None, ".", ",") for n in marker_numbers(self.missing, mark)})

    @property
    def names(self) -> list[str]:
        # Those of the columns of x, for a table.
        names = [f"x{j + (self.index_base or 0)}" for j in self.sparse_columns]
        for number, rule in enumerate(self.columns, start=1):
            names += rule.input_names(rule.name or f"x{number}")
        return names

    def traced(self, x: Array) -> Array:
        # `encode` for a JAX array. It cannot hold text, so categories come one-hot already.
        numbers = [j for j, rule in enumerate(self.columns) if rule.kind == "number"]
        if self.columns and not self.indicator.any() and x.shape[1:] == (len(self.columns),):
            x, xp = x[:, np.array(numbers)], namespace(x)
            markers = xp.asarray(marker_numbers(self.missing, None), x.dtype)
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
        # Rows that are streamed stay so.
        x, unseen = self.encode_quietly(data)
        warn(unseen)
        return x

    def encode_quietly(self, data: GivenInputs) -> tuple[AnyRows, list[str]]:
        # With the warnings about unseen categories.
        inputs, unseen = checked_inputs(data, "x"), list[str]()
        if not self.columns:
            x = _complete(inputs) if isinstance(inputs, Table) else inputs
            is_whole = x.shape[1:] == (self.sparse_width,)
            return self._reshaped(
                with_columns(x, np.array(self.sparse_columns, int)) if is_whole else x
            ), unseen
        if isinstance(inputs, StreamedRows) and (chosen := under_rules(self.columns, inputs)):
            return chosen, unseen
        if not isinstance(inputs, Table):
            inputs = table_of(np.asarray(inputs).reshape(len(inputs), -1), "x")
        if inputs.missing is None:
            inputs = replace(inputs, missing=self.missing)
        return apply_rules(self.columns, inputs, [np.arange(len(inputs))], unseen)[0], unseen

    def read(self, path: str | os.PathLike[str], settings: DataSettings | None = None) -> HostArray:
        """Read a file's rows as x, with or without its target column.

        `settings` says how this file is written (delimiter, header and so on) where that cannot
        be detected. A named dataset or a folder gives its test part if it has one.
        """
        return np.asarray(self.read_lazily(path, settings))

    def read_lazily(self, path: str | os.PathLike[str], settings: DataSettings | None) -> AnyRows:
        settings = settings or DataSettings()
        if settings.missing is None:
            settings = replace(settings, missing=self.missing)
        width = self.sparse_width or len(self.columns) or math.prod(self.shape)
        names = tuple(rule.name for rule in self.columns if rule.name)
        # Categories keep their spelling. Without names, the target may have moved them up by one.
        categories = [(j, r) for j, r in enumerate(self.columns, start=1) if r.kind == "category"]
        keys = (key for j, rule in categories for key in (rule.name or "", str(j), str(j + 1)))
        settings = replace(settings, categorical=tuple(filter(None, keys)))
        purpose = Purpose(names, every_row=True, known_encoding=self.text_encoding)
        inputs = read_inputs(
            os.fspath(path), settings, purpose, width, self.index_base, self.sparse_columns
        )
        if isinstance(inputs, StreamedRows):
            if self.target_number and inputs.shape[1:] == (width + 1,):
                inputs = inputs.with_columns(
                    np.delete(np.arange(width + 1), self.target_number - 1)
                )
        elif not isinstance(inputs, Table) and self.target_number and inputs.ndim == 2:
            inputs = table_of(inputs, os.fspath(path))
        if isinstance(inputs, Table):
            by_position = not (names and inputs.named)
            if by_position and len(inputs.columns) == width + 1:
                target = inputs.columns[self.target_number - 1 if self.target_number else -1]
                inputs = inputs.without(target)
        return self.encode_lazily(inputs)

    def decode(self, indices: ArrayLike) -> HostArray:
        """The original labels of these class indices; for regression, the values unchanged."""
        indices = np.asarray(indices)
        if self.classes is None:
            return np.asarray(indices)
        if not np.isin(indices, range(len(self.classes))).all():
            raise PnnjaxError(f"class indices must be whole, from 0 to {len(self.classes) - 1}.")
        return np.asarray(np.array(self.classes)[indices.astype(np.intp)])

    def require_meaning_of(self, other: "Encoding") -> None:
        # Refuse to go on from weights whose inputs or outputs would mean something else.
        old, new = ([str(label) for label in each.classes or ()] for each in (other, self))
        if old != new:
            order = f'give --classes "{",".join(old)}"' if set(old) == set(new) else "use those"
            raise SchemaError(
                f"init has learned to predict {listed(old) or 'a number'}, and its architecture "
                f"cannot take {listed(new) or 'a number'} instead: {order}, or train without init."
            )
        bases = {self.index_base, other.index_base} - {None}
        if self.sparse_columns != other.sparse_columns or len(bases) > 1:
            raise SchemaError(
                "init reads other columns of a sparse file than these rows use: keep the rows and "
                "their split, or train without init."
            )

    def to_dict(self) -> dict[str, Any]:
        """A strict-JSON form, which `from_dict` reads back."""
        return asdict(self, dict_factory=lambda items: {k: _swap(v, tuple, list) for k, v in items})

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Encoding":
        """Rebuild an encoding from `to_dict`."""
        try:
            fields = {key: _swap(value, list, tuple) for key, value in stored.items()}
            fields["columns"] = tuple(map(ColumnRule.from_dict, fields["columns"]))
            return cls(**fields)
        except (AttributeError, KeyError, TypeError) as error:
            raise PnnjaxError(
                f"the stored encoding is damaged ({one_line(error)}): train the run again."
            ) from error

    def _reshaped(self, x: AnyRows) -> AnyRows:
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


def _swap(value: Any, old: type, new: type) -> Any:
    return new(value) if isinstance(value, old) else value


def _complete(table: Table) -> HostArray:
    """Stack the columns into an array, for a model that was trained without rules for gaps."""
    x = np.column_stack([as_numbers(table, column) for column in table.columns])
    if np.isnan(x).any():
        row, index = np.argwhere(np.isnan(x))[0]
        raise PnnjaxError(
            f"{table.place(row, table.columns[index])}: the value is missing (NaN), and training "
            "on a plain array fitted nothing to impute it with; fill it in."
        )
    return x
