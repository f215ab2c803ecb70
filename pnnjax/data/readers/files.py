"""Open a user's file, whatever its compression and encoding. Every reader gets a `DataFile`."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import check_size
from pnnjax.errors import PnnjaxError
from pnnjax.utils.messages import explain_errors, quote

NumberedLine = tuple[int, str]
"""A line's number, counted from 1, and its text without the line break."""

MAX_LINE = 2**24  # characters
MAX_TEXT = 16 * 2**30  # bytes, once unpacked

# The contents tell the compression, whatever the name. "BZh" alone could begin a column's name, so
# the mark of bzip2's first block is required too.
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
# No code page is among these, as a few labels cannot tell which one is meant.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_BLOCK = 2**22


class ReadContext(NamedTuple):
    """Why a file is read, and what is already known from the training file."""

    role: Literal["train", "test", "predict"] = "train"
    known_names: tuple[str, ...] = ()
    """The names of the training file's columns, which help to recognise a header."""
    known_encoding: str | None = None
    """The text encoding that was named for the training file."""


@dataclass(frozen=True)
class DataFile:
    """A file to read, with the settings that say how."""

    path: Path
    settings: DataSettings
    context: ReadContext = field(default_factory=ReadContext)
    encoding: str = "utf-8"
    """The text encoding. `read_file` settles it before a reader of text is called."""

    @property
    def keeps_every_row(self) -> bool:
        """Whether each row is owed a prediction, even one whose cells are all missing."""
        return self.context.role == "predict"

    @property
    def skip_lines(self) -> tuple[int, ...]:
        """The numbers of the lines to leave out of this file."""
        is_test = self.context.role == "test"
        return self.settings.test_skip_lines if is_test else self.settings.skip_lines

    @property
    def skip_flag(self) -> str:
        """The flag that sets `skip_lines`, for messages."""
        return "--test-skip-lines" if self.context.role == "test" else "--skip-lines"

    def line_error(
        self, line: int, column: int | str | None, problem: str, remedy: str = "correct it"
    ) -> PnnjaxError:
        """Build the error for a bad line, which the user can either mend or skip."""
        place = f"line {line}" if column is None else f"line {line}, column {quote(column)}"
        return PnnjaxError(
            f"{self.path}, {place}: {problem}; {remedy}, or give {self.skip_flag} {line}."
        )

    @cached_property
    def first_bytes(self) -> bytes:
        """The first 4 KiB after unpacking, by which binary formats are recognised."""
        return _read_start(self.path, 4096)

    @cached_property
    def first_lines(self) -> list[str]:
        """The first 20 lines without blanks and comments, by which text formats are recognised."""
        # The bytes may end inside a character. A wrong encoding is reported by the reader.
        text = _read_start(self.path, 2**18).decode(self.encoding, errors="replace")
        lines = map(str.strip, text.lstrip("\ufeff").splitlines())
        return [line for line in lines if line and line[0] not in "%#"][:20]

    def read_lines(self) -> Generator[NumberedLine, None, None]:
        """Yield the lines that are not skipped. A wrong encoding raises `UnicodeError`."""
        skipped = frozenset(self.skip_lines)
        with open_bytes(self.path) as stream, io.TextIOWrapper(stream, self.encoding) as text:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE), ""), start=1):
                if len(line) == MAX_LINE:
                    raise PnnjaxError(
                        f"{self.path}, line {number}: past the limit of {MAX_LINE:,} characters a "
                        "line; give a smaller table."
                    )
                if number not in skipped:
                    # Files that were joined have a byte-order mark each, and DOS ends with Ctrl-Z.
                    yield number, line.lstrip("\ufeff").rstrip("\n\x1a")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file's bytes, unpacked if it starts like a gzip, bzip2 or xz file."""
    remedy = "check that it is whole and readable"
    with explain_errors(f"{path} cannot be read", remedy, *_READ_ERRORS), path.open("rb") as raw:
        start = raw.read(10)
        raw.seek(0)
        opener = next((f for magic, f in _OPENERS.items() if re.match(magic, start)), None)
        with opener(raw) if opener else raw as stream:
            yield stream


def _read_start(path: Path, size: int) -> bytes:
    """Read the first bytes of a file, after unpacking."""
    with open_bytes(path) as stream:
        return stream.read(size)


def detect_encoding(path: Path) -> str:
    """Detect a file's form of Unicode. Any other text is taken for UTF-8, and fails later."""
    import chardet

    start = _read_start(path, _BLOCK)
    found = chardet.detect(start, include_encodings=_UNICODE, no_match_encoding="utf-8")
    if found["encoding"] is None:
        raise PnnjaxError(
            f"{path} is a binary file of an unknown kind: save it as CSV, NPZ, LIBSVM, ARFF or "
            "IDX, or if it is text, name its encoding with --text-encoding."
        )
    return found["encoding"].lower()


def check_length(path: Path, values_in_a_line: int) -> None:
    """Refuse a text file with too many lines or bytes, before the slow work of parsing it."""
    lines = size = 0
    with open_bytes(path) as stream:
        for block in iter(partial(stream.read, _BLOCK), b""):
            codes = np.frombuffer(block, np.uint8)
            ends = np.flatnonzero(codes == ord("\n" if b"\n" in block else "\r"))
            # A very short line may be blank, as every other one is in some files.
            lines += max(int(np.count_nonzero(np.diff(ends) > 2)), len(ends) // 2)
            check_size(f"{path}, at the least,", (lines, values_in_a_line))
            size += len(block)
            if size > MAX_TEXT:
                raise PnnjaxError(
                    f"{path} is past the limit of {MAX_TEXT / 2**30:g} GiB of text: give a "
                    "smaller table."
                )
