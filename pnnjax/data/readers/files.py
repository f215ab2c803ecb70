"""Tell a file's format from its contents, and hand it to that format's reader."""

import codecs
import re
from dataclasses import replace
from pathlib import Path

from pnnjax.data.readers.arff import read_arff
from pnnjax.data.readers.delimited import read_delimited
from pnnjax.data.readers.idx import is_idx, read_idx_rows
from pnnjax.data.readers.layout import Purpose
from pnnjax.data.readers.libsvm import LIBSVM_LINE, SparseRows, read_libsvm
from pnnjax.data.readers.npz import NPY_MAGIC, read_npz
from pnnjax.data.readers.parquet import is_parquet, read_parquet
from pnnjax.data.readers.streams import detect_encoding, first_bytes
from pnnjax.data.readers.workbook import is_workbook, read_workbook
from pnnjax.data.settings import DataSettings, FileFormat
from pnnjax.data.table import Dataset
from pnnjax.data.unused import READ_BY
from pnnjax.data.wording import listed
from pnnjax.errors import PnnjaxError, one_line

_FOREIGN = {
    re.compile(rb"\x80[\x02-\x05]"): "a pickle, which is never loaded",
    re.compile(rb"\x89HDF"): "an HDF5 file",
    re.compile(
        rb"(?i)\s*<(!doctype\s|html[\s>]|\?xml\s)"
    ): "a web page or XML, perhaps a failed download",
    re.compile(rb'\s*(\[\s*[\[{]|\{\s*")'): "JSON",
    re.compile(rb"version https://git-lfs"): "a Git LFS pointer and not the data",
}


def read_file(path: Path, settings: DataSettings, purpose: Purpose) -> Dataset | SparseRows:
    """Read one file. LIBSVM rows stay sparse until their base and width are settled."""
    file_format = "parquet" if path.is_dir() else settings.file_format or binary_format(path)
    if file_format == "npz":
        dataset = read_npz(path, settings)
    elif file_format == "parquet":
        is_for_training = not (purpose.known_names or purpose.every_row)
        dataset = read_parquet(path, settings, needs_target=is_for_training)
    elif file_format == "excel":
        dataset = read_workbook(path, settings, purpose)
    elif file_format == "idx":
        dataset = Dataset(str(path), read_idx_rows(path), notes=[f"Read {path} and its labels."])
    else:
        return _decode(path, settings, purpose)
    return replace(dataset, settings_read=READ_BY[file_format])


def binary_format(path: Path) -> FileFormat | None:
    start = first_bytes(path)
    for pattern, kind in _FOREIGN.items():
        if pattern.match(start):
            raise PnnjaxError(
                f"{path} is {kind}: give CSV, Parquet, Excel, NPZ, LIBSVM, ARFF or IDX."
            )
    if is_parquet(start):
        return "parquet"
    if is_workbook(path, start):
        return "excel"
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06", NPY_MAGIC)):
        return "npz"
    return "idx" if is_idx(start) else None


def _decode(path: Path, settings: DataSettings, purpose: Purpose) -> Dataset | SparseRows:
    """Read text in the encoding that was named, or else as Unicode or as training read its own."""
    encoding = settings.text_encoding or detect_encoding(path)
    try:
        return _read_text(path, encoding, settings, purpose)
    except UnicodeError as error:
        known = purpose.known_encoding
        if known and not settings.text_encoding and not _is_unicode(known):
            return _decode(path, replace(settings, text_encoding=known), purpose)
        raise PnnjaxError(
            f"{path} is not {settings.text_encoding or 'Unicode'} text ({one_line(error)}): name "
            "its encoding with --text-encoding, such as cp1252 for Western European Windows or "
            "cp1251 for Cyrillic, or save it as UTF-8."
        ) from None


def _is_unicode(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith("utf")


def _read_text(
    path: Path, encoding: str, settings: DataSettings, purpose: Purpose
) -> Dataset | SparseRows:
    file_format = settings.file_format or _text_format(path, encoding)
    if file_format == "libsvm":
        return read_libsvm(path, encoding, settings)
    if file_format == "arff":
        dataset = read_arff(path, encoding, settings)
    else:
        dataset = read_delimited(path, encoding, settings, purpose)
    dataset.settings_read = READ_BY[file_format]
    if not encoding.startswith("utf-8"):
        dataset.notes.append(f"Decoded {path} as {encoding}.")
    if settings.skip_lines:
        dataset.notes.append(f"Skipped as asked in {path}: line {listed(settings.skip_lines)}.")
    return dataset


def _text_format(path: Path, encoding: str) -> FileFormat:
    text = first_bytes(path, 2**18).decode(encoding, errors="replace").lstrip("\ufeff")
    lines = [line for line in map(str.strip, text.splitlines()) if line[:1] not in "%#"][:20]
    if any(line.lower().startswith(("@relation", "@attribute")) for line in lines):
        return "arff"
    # A row of zeros is a label alone, which tells nothing.
    telling = [line for line in lines if ":" in line or len(re.split(r"[\s,;|]", line)) > 1]
    matches = sum(bool(LIBSVM_LINE.match(line)) for line in telling)
    return "libsvm" if matches > len(telling) / 2 else "csv"
