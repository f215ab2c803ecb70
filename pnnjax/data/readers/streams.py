"""Open a user's file whatever its compression and text encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from pnnjax.data import limits
from pnnjax.errors import PnnjaxError, one_line

# "BZh" alone could begin a column's name, so the mark of the first block is asked for too.
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked if it starts like a gzip, bzip2 or xz file."""
    try:
        with path.open("rb") as raw:
            start = raw.read(10)
            raw.seek(0)
            opener = next((f for magic, f in _OPENERS.items() if re.match(magic, start)), None)
            with opener(raw) if opener else raw as stream:
                yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise PnnjaxError(
            f"{path} cannot be read ({one_line(error)}): check that it is whole and readable."
        ) from error


def first_bytes(path: Path, size: int = 4096) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(size)


def detect_encoding(path: Path) -> str:
    """Follow a byte-order mark; else tell UTF-16 by its zero bytes, or assume UTF-8."""
    start = first_bytes(path)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 > 10 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    if sum(byte < 9 for byte in start) > len(start) / 100:
        raise PnnjaxError(
            f"{path} is a binary file of an unknown kind: save it as CSV, NPZ, LIBSVM, ARFF or IDX."
        )
    return "utf-8"


def numbered_lines(
    path: Path, encoding: str, skip: Collection[int] = ()
) -> Generator[tuple[int, str], None, None]:
    """Each line with its number, whatever ends it. Raises UnicodeError on a wrong encoding."""
    skipped = frozenset(skip)
    size, longest, largest = 0, limits.MAX_LINE, 4 * limits.MAX_BYTES
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding) as text:
        for number, line in enumerate(iter(partial(text.readline, longest), ""), start=1):
            size += len(line)
            if len(line) == longest or size > largest:
                raise PnnjaxError(
                    f"{path}, line {number}: past the limit of {longest:,} characters a "
                    f"line or {largest / 2**30:g} GiB of text; give a smaller table."
                )
            if number not in skipped:
                yield number, line.lstrip("\ufeff").rstrip("\n\x1a")
