"""How a delimited file separates its cells and writes its numbers."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pnnjax.data.cells import looks_numeric, parse_number, tidy
from pnnjax.data.wording import shown
from pnnjax.errors import PnnjaxError

Line = tuple[int, str]
_CANDIDATES = "\t;|,"
_ANY_CANDIDATE = re.compile(r"[\t;|,]")
_UNTIDY = re.compile(r"[^!-&(-~]")  # spaces, apostrophes, and anything but printable ASCII
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " "}


class Record(NamedTuple):
    """One row: the line it starts on, its text, and its cells without stray spaces."""

    line: int
    text: str
    cells: list[str]


def split_record(
    source: str, line: Line, rest: Iterator[Line], delimiter: str
) -> tuple[str, list[str]]:
    """A row's text and cells, drawing on further lines while a quote is open."""
    number, text = line
    if '"' not in text:
        return text, text.split(delimiter)
    used = [text]

    def pieces() -> Iterator[str]:
        yield text + "\n"
        for _, more in rest:
            used.append(more)
            yield more + "\n"
        raise csv.Error

    try:
        cells = next(csv.reader(pieces(), delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = []
    # Two stray quotes would otherwise swallow the rows between them.
    whole_rows = sum(piece.count(delimiter) >= len(cells) - 1 for piece in used)
    if not cells or (len(used) > 1 and whole_rows == len(used) and delimiter != " "):
        column = text[: text.rfind('"')].count(delimiter) + 1
        raise PnnjaxError(
            f"{source}, line {number}, column {column}: a quote opens and is not closed in its "
            f"row; close it, or give --skip-lines {number}."
        )
    return "\n".join(used), cells


def spaced(lines: Iterable[Line], delimiter: str) -> Iterator[Line]:
    """Collapse each run of blanks to one, if blanks are the delimiter."""
    return ((n, " ".join(text.split())) for n, text in lines) if delimiter == " " else iter(lines)


def sample_records(source: str, lines: Sequence[Line], delimiter: str) -> list[Record]:
    """The rows of a file's first lines that are not blank, up to any broken quote."""
    records = []
    rest = spaced(lines, delimiter)
    for line in rest:
        try:
            text, cells = split_record(source, line, rest, delimiter)
        except PnnjaxError:
            # The full pass reports it, unless the sample merely ended inside a quoted cell.
            break
        if _UNTIDY.search(text if '"' in text else text.replace(delimiter, ",")):
            cells = [tidy(cell) for cell in cells]
        if any(cells):
            records.append(Record(line[0], text, cells))
    return records


def common_width(records: Sequence[Record]) -> tuple[int, float]:
    """The commonest number of cells, the largest of equals, and the share of rows that have it."""
    counts = Counter(len(record.cells) for record in records)
    width = max(counts, key=lambda n: (counts[n], n))
    return width, counts[width] / len(records)


def choose_delimiter(source: str, lines: Sequence[Line], setting: str | None) -> str:
    """The delimiter that gives rows of one width whose cells hold no other delimiter."""
    if setting is not None:
        return _SPELLED_OUT.get(setting, setting)
    filled = [line for line in lines if line[1].strip()]
    if declared := re.fullmatch(r'"?sep=(.)"?\W*', filled[0][1]):
        return declared[1]
    scores = {d: _score(sample_records(source, filled[:60], d)) for d in _CANDIDATES + " "}
    best = max(_CANDIDATES, key=scores.__getitem__)
    if scores[best] < 0.3 < scores[" "] or scores[" "] > max(scores[best] + 0.15, 0.8):
        return " "
    if (
        best == "\t"
        and scores[" "] >= max(scores[best], 0.95)
        and _mixes_blanks(source, filled[:60])
    ):
        return " "
    return best if scores[best] else ","


def _mixes_blanks(source: str, lines: Sequence[Line]) -> bool:
    """Whether tabs alone leave ragged rows, or cells that spaces go on to separate."""
    records = sample_records(source, lines, "\t")

    def holds_several(cell: str) -> bool:
        numbers = sum(map(looks_numeric, cell.split()))
        is_one = cell.strip().startswith('"') or looks_numeric(cell.strip())
        return not is_one and (numbers > 1 or "  " in cell.strip())

    mixed = sum(any(map(holds_several, record.text.split("\t"))) for record in records)
    return mixed > len(records) / 2 or common_width(records)[1] < 1


def _score(records: Sequence[Record]) -> float:
    # Single cells at the top are a title, and say nothing about the delimiter.
    records = list(itertools.dropwhile(lambda record: len(record.cells) == 1, records))
    if not records or (width := common_width(records))[0] < 2:
        return 0.0
    clean = [_is_one_value(cell, record.text) for record in records for cell in record.cells[:50]]
    return width[1] * sum(clean) / len(clean)


def _is_one_value(cell: str, line: str) -> bool:
    if looks_numeric(cell) or f'"{cell}"' in line:
        return True
    numbers = sum(looks_numeric(word.strip('"')) for word in cell.split())
    return not _ANY_CANDIDATE.search(cell) and numbers < 2 and '" "' not in cell


def choose_decimal(
    source: str, records: Sequence[Record], delimiter: str, setting: str | None
) -> str | None:
    """The mark that most telling cells use, or None if no cell has one. "1,234" does not tell."""
    if setting is not None:
        return "," if setting == "comma" else "."
    votes = {".": 0, ",": 0}
    doubtful = None
    cells = ((r.line, i, cell) for r in records for i, cell in enumerate(r.cells, start=1))
    for line, column, cell in (item for item in cells if "." in item[2] or "," in item[2]):
        marks = [mark for mark in votes if parse_number(cell, mark) is not None]
        # "1.234" is in doubt only beside semicolons, where points often group thousands.
        if len(marks) == 2 and ("," in cell or delimiter == ";"):
            doubtful = doubtful or f"line {line}, column {column}: {shown(cell)}"
        elif marks:
            votes[marks[0]] += 1
            if votes[marks[0]] > 200:
                break
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if doubtful:
        raise PnnjaxError(
            f"{source}, {doubtful} has either a decimal mark or a thousands separator: "
            "name the file's decimal mark with --decimal comma or --decimal point."
        )
    return None
