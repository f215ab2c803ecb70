"""Stage 4: the rule by which a table's column becomes inputs, and how such rules are applied.

`fitting` chooses the rules. The same code here then encodes training rows, test rows and new rows.
"""

import hashlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from pnnjax.data.cells import (
    fold_spelling,
    is_iso_date,
    match_spellings,
    spell_datetime,
    spell_value,
)
from pnnjax.data.infer import TypedColumn, TypedTable
from pnnjax.data.limits import check_size
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.wording import join_values, pluralize, quote
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import spans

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
