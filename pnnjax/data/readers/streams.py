"""Open a user's file whatever its compression and text encoding."""

import bz2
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

import numpy as np

from pnnjax.data import limits
from pnnjax.errors import PnnjaxError, one_line

# "BZh" alone could begin a column's name, so the mark of the first block is asked for too.
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# No code page is among these, as a few labels cannot tell which one is meant.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_BLOCK = 2**22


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


@contextmanager
def explained(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one line."""
    try:
        yield
    except (PnnjaxError, MemoryError):
        raise
    except ImportError as error:
        raise PnnjaxError(
            f"the {kind} {path} needs a reader that is not installed: install pnnjax with its "
            'extra "tables" (pip install openpyxl xlrd), or save it as CSV.'
        ) from error
    except Exception as error:
        raise PnnjaxError(
            f"{path} is not a whole {kind} ({one_line(error)}): save it again."
        ) from error


def detect_encoding(path: Path) -> str:
    """Tell which form of Unicode the file is in. Any other text is tried as UTF-8, and fails."""
    import chardet

    start = first_bytes(path, _BLOCK)
    found = chardet.detect(start, include_encodings=_UNICODE, no_match_encoding="utf-8")
    if found["encoding"] is None:
        raise PnnjaxError(
            f"{path} is a binary file of an unknown kind: save it as CSV, NPZ, LIBSVM, ARFF or "
            "IDX, or if it is text, name its encoding with --text-encoding."
        )
    return found["encoding"].lower()


def check_length(path: Path, values_in_a_line: int) -> None:
    """Refuse too many lines or too much text now, as counting is far quicker than reading."""
    lines = size = 0
    with open_bytes(path) as stream:
        for block in iter(partial(stream.read, _BLOCK), b""):
            codes = np.frombuffer(block, np.uint8)
            ends = np.flatnonzero(codes == ord("\n" if b"\n" in block else "\r"))
            # A very short line may be blank, as every other one is in some files.
            lines += max(int(np.count_nonzero(np.diff(ends) > 2)), len(ends) // 2)
            limits.check_size(f"{path}, at the least,", (lines, values_in_a_line))
            if (size := size + len(block)) > limits.MAX_TEXT:
                raise PnnjaxError(
                    f"{path} is past the limit of {limits.MAX_TEXT / 2**30:g} GiB of text: give a "
                    "smaller table."
                )


def numbered_lines(
    path: Path, encoding: str, skip: Collection[int] = ()
) -> Generator[tuple[int, str], None, None]:
    """Each line with its number, whatever ends it. Raises UnicodeError on a wrong encoding."""
    skipped = frozenset(skip)
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding) as text:
        longest = limits.MAX_LINE
        for number, line in enumerate(iter(partial(text.readline, longest), ""), start=1):
            if len(line) == longest:
                raise PnnjaxError(
                    f"{path}, line {number}: past the limit of {longest:,} characters a line; "
                    "give a smaller table."
                )
            if number not in skipped:
                yield number, line.lstrip("\ufeff").rstrip("\n\x1a")
