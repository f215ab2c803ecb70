"""LIBSVM's sparse text. scikit-learn's reader names no lines and needs labels and plain bytes."""

import math
import re
from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pnnjax.data.arrays import checked_inputs
from pnnjax.data.limits import MAX_COLUMNS, check_size
from pnnjax.data.readers.streams import check_length, numbered_lines
from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import is_large
from pnnjax.data.table import Rows
from pnnjax.data.target import whole_if_possible
from pnnjax.data.wording import shown
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

# The first pair settles it: a time of day in a table is followed by a delimiter or a colon.
LIBSVM_LINE = re.compile(r"([+-]?[\d.][\d.,eE+-]*\s+)?(qid:\d+\s+)?\d+:[-+.\w]+(\s+\d+:|\s*$|\s+#)")


@dataclass(frozen=True)
class SparseRows:
    """A file's entries, before its index base and width are settled with the other file's."""

    path: Path
    labels: HostArray | None
    lines: HostArray
    counts: HostArray
    indices: HostArray
    values: HostArray

    @property
    def base(self) -> int:
        return int(self.indices.min(initial=1))

    @property
    def last(self) -> int:
        return int(self.indices.max(initial=0))

    def as_rows(self, base: int, width: int, columns: HostArray | None = None) -> Rows:
        """With all `width` columns, or only these, which are counted from 0."""
        columns = np.arange(width) if columns is None else columns
        rows = np.repeat(np.arange(len(self.counts)), self.counts)
        outside = (self.indices < base) | (self.indices >= base + width)
        if outside.any():
            first = np.argmax(outside)
            raise PnnjaxError(
                f"{self.path}, line {self.lines[rows[first]]}: index {self.indices[first]} is "
                f"outside the training file's {base} to {base + width - 1}; number the features "
                "as they were in training."
            )
        places = np.full(width, -1)
        places[columns] = np.arange(len(columns))
        places = places[self.indices - base]
        used, shape = places >= 0, (len(self.counts), len(columns))
        entries = rows[used], places[used]
        if is_large(shape, self.values.dtype):
            from scipy.sparse import csr_array

            matrix = csr_array((self.values[used], entries), shape=shape)
            return Rows(checked_inputs(matrix, str(self.path)), self.labels)
        check_size(f"{self.path}, once dense,", shape)
        x = np.zeros(shape)
        x[entries] = self.values[used]
        return Rows(x, self.labels)


def read_libsvm(path: Path, encoding: str, settings: DataSettings) -> SparseRows:
    check_length(path, 4)
    first_blank = math.inf
    labels, values = array("d"), array("d")
    lines, counts, indices = array("q"), array("q"), array("q")
    for number, line in numbered_lines(path, encoding, settings.skip_lines):
        tokens = line.partition("#")[0].split()
        if not tokens:
            first_blank = first_blank if line.strip() else min(first_blank, number)
            continue
        label, entries = _parse_line(path, number, tokens)
        labels.append(label)
        lines.append(number)
        counts.append(len(entries))
        indices.extend(entries)
        values.extend(entries.values())
        check_size(str(path), (len(values) + 2 * len(lines),), 16)
    if not values:
        raise PnnjaxError(f"{path} has no index:value pairs: check --file-format.")
    unlabelled = np.isnan(labels)
    if unlabelled.any() and not unlabelled.all():
        number = lines[int(np.argmax(unlabelled))]
        raise PnnjaxError(
            f"{path}, line {number}, column 1: the label is missing; add it, "
            f"or give --skip-lines {number}."
        )
    if unlabelled.all() and first_blank < lines[-1]:
        raise PnnjaxError(
            f"{path}, line {first_blank} is blank, which may be a row of zeros: start every "
            "row with a label, such as 0, or remove the line."
        )
    y = None if unlabelled.all() else whole_if_possible(np.array(labels))
    return SparseRows(path, y, *(np.asarray(part) for part in (lines, counts, indices, values)))


def _parse_line(path: Path, number: int, tokens: list[str]) -> tuple[float, dict[int, float]]:
    label = math.nan
    entries: dict[int, float] = {}
    for column, token in enumerate(tokens, start=1):
        name, colon, text = token.rpartition(":")
        if name == "qid":
            continue
        try:
            value = float(text)
            index = int(name) if colon or column > 1 else None
        except ValueError:
            fault = "is not index:value" if colon or column > 1 else "is not one numeric label"
        else:
            if "_" in token or not math.isfinite(value):
                fault = "is not a finite number"
            elif index is None:
                label = value
                continue
            elif not 0 <= index <= MAX_COLUMNS:
                fault = f"has an index outside 0 to {MAX_COLUMNS:,}, the limit on columns"
            elif index in entries:
                fault = "repeats an index"
            else:
                entries[index] = value
                continue
        raise PnnjaxError(
            f"{path}, line {number}, column {column}: {shown(token)} {fault}; correct it, "
            f"or give --skip-lines {number}."
        )
    return label, entries
