"""The settings that say which rows to use, and how to read and divide them."""

import codecs
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Literal

from pnnjax.utils.settings import (
    Chance,
    Count,
    NonNegative,
    Share,
    convert_settings,
    refuse_setting,
    setting,
)

TaskName = Literal["classification", "regression"]
FileFormat = Literal["csv", "arff", "libsvm", "npz", "idx", "parquet", "excel"]
"""The formats that `file_format` can force. Each is a key of `readers.FORMATS`."""

SOURCE_SETTINGS = {
    "data_dir",
    "decimal",
    "delimiter",
    "file_format",
    "header",
    "sheet",
    "skip_lines",
    "teacher_features",
    "teacher_modulus",
    "teacher_noise",
    "teacher_rank",
    "teacher_rotated",
    "teacher_rows",
    "teacher_sparsity",
    "test_skip_lines",
    "text_encoding",
}
"""The settings that only some sources use. One that is set but not used gets a warning."""


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """The data of a run. A field left at None is decided from the data, and the notes say how.

    >>> DataSettings(data="digits", classes="3,8").test_share
    0.2
    """

    data: str = setting("digits", "path")
    """A name from `pnnjax datasets`, a file, or a folder of IDX or Parquet files."""
    data_dir: str | None = setting(None, "path")
    """The folder that holds a named dataset's files; nothing is then downloaded."""
    test_data: str | None = setting(None, "path")
    """A separate file of test rows; no training row is then taken for testing."""
    target: str | None = None
    """The column to predict, by name or by number from 1; the last column by default."""
    task: TaskName | None = None
    """What to learn; inferred from the target by default."""
    test_fraction: Share | None = None
    """The share of rows held out for testing; 0.2 by default. A named dataset with test rows of its
    own uses those, unless this is above 0."""
    validation_fraction: Share = 0.0
    """The share of training rows set aside to pick the best weights, and to stop early."""
    reserved: Count | None = None
    """Training rows that preprocessing is fitted on and bounds do not count; by default a tenth, or
    more if a column shows no spread in so few."""
    subset: Count | None = None
    """Keep this many counted rows (m), on top of the reserved ones."""
    classes: str | None = None
    """Keep or merge classes: "3,8" is a pair, "0-4,5-9" and "cat+dog,bird" are groups."""
    label_noise: Chance = 0.0
    """The chance that a row's label is replaced by a random class; 1 gives random labels."""
    ignore: tuple[str, ...] = setting((), "cells")
    """Columns to leave out, by name or number."""
    keep: tuple[str, ...] = setting((), "cells")
    """Columns to use as inputs even if they look like identifiers, by name or number."""
    categorical: tuple[str, ...] = setting((), "cells")
    """Columns to read as categories even where they hold numbers, by name or number."""
    missing: tuple[str, ...] | None = setting(None, "cells")
    """The cells that mean "missing" besides empty ones; by default ?, NA, NaN and the like."""
    drop_unlabelled: bool = False
    """Leave out rows whose target is missing instead of stopping at them."""
    assume_independent: bool | None = None
    """State that the rows are independent draws, even if they repeat, come in order or
    hold the target. Without it such data gets no bound."""
    file_format: FileFormat | None = None
    """The file's format; detected from its contents by default."""
    sheet: str | None = None
    """The name of a workbook's sheet; by default the first visible one with a table."""
    header: bool | None = None
    """Whether a table's first row names the columns; detected by default."""
    delimiter: str | None = None
    """What separates cells: one character, "tab" or "space"; detected by default."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark; detected by default."""
    text_encoding: str | None = None
    """The encoding of a text file that is not Unicode, such as cp1252."""
    skip_lines: tuple[Count, ...] = ()
    """Lines of the data file to leave out, by number from 1."""
    test_skip_lines: tuple[Count, ...] = ()
    """Lines of the test file to leave out, by number from 1."""
    teacher_rows: Count = 5000
    """How many rows a synthetic teacher draws."""
    teacher_features: Count = 8
    """How many inputs a teacher has."""
    teacher_sparsity: Count | None = None
    """How many inputs matter: by default 4 for sparse-polynomial, and 2 for parity."""
    teacher_rotated: bool = False
    """Rotate the function of sparse-polynomial at random, so that it depends on every input."""
    teacher_rank: Count | None = None
    """The rank of low-rank-quadratic; 2 by default."""
    teacher_modulus: Count | None = None
    """The modulus of modular-addition; 23 by default."""
    teacher_noise: NonNegative = 0.0
    """The deviation of Gaussian noise that is added to a teacher's value, before any sign is taken.
    To replace classes at random, use label_noise."""

    @property
    def test_share(self) -> float:
        """Internal: The share of rows to hold out from data that has no test part of its own."""
        return 0.2 if self.test_fraction is None else self.test_fraction

    @property
    def acts_on_columns(self) -> bool:
        """Internal: Whether a setting refers to columns, so that an array must become a table."""
        return bool(self.ignore or self.keep or self.categorical or self.missing)

    def __post_init__(self) -> None:
        """Convert each field to its annotated type, and refuse a value that cannot be used."""
        convert_settings(self)
        if self.delimiter not in (None, "tab", "space", "\\t") and (
            len(self.delimiter) != 1 or self.delimiter in '"\r\n'
        ):
            refuse_setting("delimiter", self.delimiter, 'one character, "tab" or "space"')
        try:
            codecs.lookup(self.text_encoding or "utf-8")
        except LookupError:
            refuse_setting(
                "text_encoding", self.text_encoding, "an encoding such as utf-8 or cp1251"
            )


def describe_unread(settings: DataSettings, read: Collection[str], source: str) -> list[str]:
    """Write a warning for each of `SOURCE_SETTINGS` that was set but is not among those `read`."""
    reason = f"it does not apply to {source}"
    return describe_no_effect(settings, SOURCE_SETTINGS - set(read), reason)


def describe_no_effect(settings: DataSettings, names: Collection[str], reason: str) -> list[str]:
    """Write a "has no effect" warning for each of the named settings that is not at its default.

    >>> describe_no_effect(DataSettings(sheet="a"), ["sheet", "header"], "it is no workbook")
    ["sheet = 'a' (--sheet) has no effect, as it is no workbook."]
    """
    warnings = []
    for field in fields(settings):
        value, flag = getattr(settings, field.name), field.name.replace("_", "-")
        if field.name in names and value != field.default:
            warnings.append(f"{field.name} = {value!r} (--{flag}) has no effect, as {reason}.")
    return warnings
