"""Tell a file's format from its contents, and call that format's reader.

To add a format, follow parquet.py, which is a short example:

1. Write a module with two functions. Each takes a `DataFile`, which has the path and the user's
   settings. One recognises the format. The other reads a `Dataset`, which has the raw columns.
2. Enter the pair in `FORMATS`, before "csv". Give a text format `is_text=True`.
3. Add its name to `FileFormat` in data/settings.py, so that `--file-format` accepts it.
4. If `_UNSUPPORTED` refuses such files today, remove that pattern.
5. Add the format to the list in the error message of `find_binary_format`.
"""

import codecs
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pnnjax.data.readers.arff import is_arff, read_arff
from pnnjax.data.readers.delimited import read_delimited
from pnnjax.data.readers.files import DataFile, detect_encoding
from pnnjax.data.readers.images import is_idx, read_idx_pair
from pnnjax.data.readers.libsvm import SparseRows, is_libsvm, read_libsvm
from pnnjax.data.readers.npz import is_numpy, read_numpy
from pnnjax.data.readers.parquet import is_parquet, read_parquet
from pnnjax.data.readers.workbook import is_workbook, read_workbook
from pnnjax.data.table import Dataset
from pnnjax.errors import PnnjaxError, one_line
from pnnjax.utils.messages import join_values


class Format(NamedTuple):
    """How to recognise and read one file format."""

    matches: Callable[[DataFile], bool]
    read: Callable[[DataFile], Dataset | SparseRows]
    extra_options: tuple[str, ...] = ()
    """The names of the settings that only this kind of reader uses, such as "sheet"."""
    is_text: bool = False
    """Whether the file must be decoded, which is then done before `matches` is asked."""

    @property
    def options(self) -> tuple[str, ...]:
        """The names of the settings for reading that have an effect on a file of this format."""
        text = ("text_encoding", "skip_lines") if self.is_text else ()
        return ("file_format", *text, *self.extra_options)


FORMATS = {
    "parquet": Format(is_parquet, read_parquet),
    "excel": Format(is_workbook, read_workbook, ("skip_lines", "header", "decimal", "sheet")),
    "npz": Format(is_numpy, read_numpy),
    "idx": Format(is_idx, read_idx_pair),
    "arff": Format(is_arff, read_arff, is_text=True),
    "libsvm": Format(is_libsvm, read_libsvm, is_text=True),
    "csv": Format(lambda _: True, read_delimited, ("header", "delimiter", "decimal"), is_text=True),
}
"""The formats by name. Binary ones are tried first, then text, in order. CSV matches any text."""

# Files that people mistake for data, by how they begin.
_UNSUPPORTED = {
    re.compile(rb"\x80[\x02-\x05]"): "a pickle, which is never loaded",
    re.compile(rb"\x89HDF"): "an HDF5 file",
    re.compile(
        rb"(?i)\s*<(!doctype\s|html[\s>]|\?xml\s)"
    ): "a web page or XML, perhaps a failed download",
    re.compile(rb'\s*(\[\s*[\[{]|\{\s*")'): "JSON",
    re.compile(rb"version https://git-lfs"): "a Git LFS pointer and not the data",
}


def read_file(file: DataFile) -> Dataset | SparseRows:
    """Read one file, or a folder of Parquet parts.

    LIBSVM rows stay sparse, since their index base and width depend on the test file too.
    """
    name = find_binary_format(file)
    return _read_text(file) if name is None else _read_as(name, file)


def find_binary_format(file: DataFile) -> str | None:
    """Name the file's format if that is a binary one, and return None for text."""
    if file.path.is_dir():
        return "parquet"
    named = file.settings.file_format
    if named is not None:
        return None if FORMATS[named].is_text else named
    for pattern, kind in _UNSUPPORTED.items():
        if pattern.match(file.first_bytes):
            raise PnnjaxError(
                f"{file.path} is {kind}: give CSV, Parquet, Excel, NPZ, LIBSVM, ARFF or IDX."
            )
    return next((name for name, f in FORMATS.items() if not f.is_text and f.matches(file)), None)


def _read_as(name: str, file: DataFile) -> Dataset | SparseRows:
    """Read the file in the named format, and record which settings that has used."""
    options = FORMATS[name].options
    if file.context.role == "test":
        options = tuple("test_skip_lines" if each == "skip_lines" else each for each in options)
    return replace(FORMATS[name].read(file), used_options=options)


def _read_text(file: DataFile) -> Dataset | SparseRows:
    """Read text in the encoding that was named, or else as Unicode.

    When predicting, a file that is not Unicode is read in the encoding of the training file.
    """
    named, known = file.settings.text_encoding, file.context.known_encoding
    decoded = replace(file, encoding=named or detect_encoding(file.path))
    try:
        matching = (name for name, f in FORMATS.items() if f.is_text and f.matches(decoded))
        found = _read_as(file.settings.file_format or next(matching), decoded)
    except UnicodeError as error:
        if known and not named and not codecs.lookup(known).name.startswith("utf"):
            return _read_text(replace(file, settings=replace(file.settings, text_encoding=known)))
        raise PnnjaxError(
            f"{file.path} is not {named or 'Unicode'} text ({one_line(error)}): name "
            "its encoding with --text-encoding, such as cp1252 for Western European Windows or "
            "cp1251 for Cyrillic, or save it as UTF-8."
        ) from None
    if isinstance(found, Dataset):
        if not decoded.encoding.startswith("utf-8"):
            found.notes.append(f"Decoded {file.path} as {decoded.encoding}.")
        if file.skip_lines:
            lines = join_values(file.skip_lines)
            found.notes.append(f"Skipped as asked in {file.path}: line {lines}.")
    return found
