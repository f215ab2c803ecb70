"""LIBSVM's sparse text: a label and then index:value pairs on each line.

scikit-learn's reader is not used, as its errors name no line, and it needs labels and plain bytes.
"""

import math
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pnnjax.data.arrays import cast_whole_labels, check_inputs
from pnnjax.data.readers.files import DataFile, check_length
from pnnjax.data.settings import DataSettings
from pnnjax.data.streamed import MAX_COLUMNS, check_size, is_large
from pnnjax.data.table import Dataset, RawInputs, RawRows
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import pluralize, quote

# The first pair settles it: a time of day in a table is followed by a delimiter or a colon.
_PAIRS = re.compile(r"([+-]?[\d.][\d.,eE+-]*\s+)?(qid:\d+\s+)?\d+:[-+.\w]+(\s+\d+:|\s*$|\s+#)")


@dataclass(frozen=True)
class SparseRows:
    """A LIBSVM file's entries, before its index base and its width are settled."""

    path: Path
    labels: HostArray | None
    lines: HostArray
    """The line of each row."""
    counts: HostArray
    """The number of entries in each row. `indices` and `values` have them, row after row."""
    indices: HostArray
    values: HostArray
    used_options: tuple[str, ...] = ()
    """As in `Dataset`."""

    @property
    def base(self) -> int:
        """The index of the first feature by this file alone: 0 if it occurs, and else 1."""
        return int(self.indices.min(initial=1))

    @property
    def last(self) -> int:
        """The largest index in the file."""
        return int(self.indices.max(initial=0))

    def to_inputs(self, base: int, width: int, kept: Sequence[int] = ()) -> RawInputs:
        """Build rows with all `width` columns, or only with the `kept` ones, counted from 0.

        The rows are dense, unless they are large enough to be streamed.
        """
        columns = np.array(kept) if kept else np.arange(width)
        rows = np.repeat(np.arange(len(self.counts)), self.counts)
        outside = (self.indices < base) | (self.indices >= base + width)
        if outside.any():
            first = np.argmax(outside)
            raise PnnjaxError(
                f"{self.path}, line {self.lines[rows[first]]}: index {self.indices[first]} is "
                f"outside the training file's {base} to {base + width - 1}; number the features "
                "as they were in training."
            )
        positions = np.full(width, -1)
        positions[columns] = np.arange(len(columns))
        positions = positions[self.indices - base]
        used, shape = positions >= 0, (len(self.counts), len(columns))
        entries = rows[used], positions[used]
        if is_large(shape, self.values.dtype):
            from scipy.sparse import csr_array

            matrix = csr_array((self.values[used], entries), shape=shape)
            return check_inputs(matrix, str(self.path))
        check_size(f"{self.path}, once dense,", shape)
        x = np.zeros(shape)
        x[entries] = self.values[used]
        return x


def is_libsvm(file: DataFile) -> bool:
    """Tell whether most of a text file's first lines hold index:value pairs."""
    # A row of zeros is a label alone, which tells nothing.
    telling = [line for line in file.first_lines if re.search(r"[:\s,;|]", line)]
    return sum(bool(_PAIRS.match(line)) for line in telling) > len(telling) / 2


def read_libsvm(file: DataFile) -> SparseRows:
    """Read a LIBSVM file. Either every row has a label, or none has."""
    path = file.path
    check_length(path, 4)
    first_blank = math.inf
    labels, values = array("d"), array("d")
    lines, counts, indices = array("q"), array("q"), array("q")
    for number, line in file.read_lines():
        tokens = line.partition("#")[0].split()
        if not tokens:
            first_blank = first_blank if line.strip() else min(first_blank, number)
            continue
        label, entries = _parse_line(file, number, tokens)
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
        raise file.line_error(number, 1, "the label is missing", "add it")
    if unlabelled.all() and first_blank < lines[-1]:
        raise PnnjaxError(
            f"{path}, line {first_blank} is blank, which may be a row of zeros: start every "
            "row with a label, such as 0, or remove the line."
        )
    y = None if unlabelled.all() else cast_whole_labels(np.array(labels))
    return SparseRows(
        path,
        labels=y,
        lines=np.asarray(lines),
        counts=np.asarray(counts),
        indices=np.asarray(indices),
        values=np.asarray(values),
    )


def join_libsvm(files: Sequence[SparseRows], settings: DataSettings) -> Dataset:
    """Give a training file and any test file one index base and one width.

    Either file may omit any index, so neither tells these alone.
    """
    base, last = min(file.base for file in files), max(file.last for file in files)
    width = last - base + 1
    parts, notes = [], []
    for file in files:
        if file.labels is None:
            raise PnnjaxError(f"{file.path} has no labels: start each line with one.")
        parts.append(RawRows(file.to_inputs(base, width), file.labels))
        rows = pluralize(len(file.labels), "row")
        notes.append(f"Read {rows} from {file.path}: LIBSVM, indices {base} to {last}.")
    return Dataset(
        str(files[0].path),
        parts[0],
        parts[1] if len(parts) > 1 else None,
        index_base=base,
        sparse_width=None if settings.acts_on_columns else width,
        notes=notes,
        used_options=tuple(option for file in files for option in file.used_options),
    )


def _parse_line(file: DataFile, number: int, tokens: list[str]) -> tuple[float, dict[int, float]]:
    """Parse a line's tokens into its label, which is NaN if absent, and its values by index."""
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
        raise file.line_error(number, column, f"{quote(token)} {fault}")
    return label, entries
