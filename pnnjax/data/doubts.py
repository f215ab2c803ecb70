"""What to warn of in data that can be trained on, but may not be what was meant."""

import numpy as np

from pnnjax.blocks import blocks
from pnnjax.data.cells import as_categories, as_numbers, looks_numeric
from pnnjax.data.encoding import Encoding
from pnnjax.data.row_numbers import suspicion
from pnnjax.data.settings import DataSettings
from pnnjax.data.spelling import twice_spelt
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.table import Array, Rows, Table
from pnnjax.data.target import holds_labels
from pnnjax.data.wording import listed, shown
from pnnjax.errors import PnnjaxError

# Sums over rows and columns of anything larger would leave float64.
_LARGEST = 1e305
_ROWS_EXAMINED = 1000


def doubts(train: Rows, encoding: Encoding, settings: DataSettings, from_file: bool) -> list[str]:
    labels, inputs = np.asarray(train.labels), train.inputs
    warnings = twice_spelt(encoding.classes or (), "labels")
    if encoding.classes is None and labels.min() == labels.max():
        warnings.append(
            f"The target is constant, {labels[0]:g} in every row, so there is nothing to learn; "
            "check --target."
        )
    suspects: dict[str | None, list[str | int]] = {}
    if train.head is not None:
        inputs, labels = train.head, labels[: len(train.head)]
    if isinstance(inputs, Table):
        kept = {inputs.find(key, "--keep").number for key in settings.keep}
        for column, rule in zip(inputs.columns, encoding.columns, strict=True):
            if rule.width and holds_labels(column, labels):
                warnings.append(
                    f"The input {column.title} equals the target, so the errors mean nothing; "
                    "leave it out with --ignore."
                )
            if rule.kind == "number" and column.number not in kept:
                how = suspicion(as_numbers(inputs, column))
                suspects.setdefault(how, []).append(column.name or column.number)
            elif rule.kind != "number" and not _is_ignored(inputs, column.number, settings):
                warnings += _about_text(as_categories(inputs, column)[1], column.title, rule.width)
    elif from_file and inputs.ndim == 2:
        numbers = encoding.sparse_columns or range(inputs.shape[1])
        for j, values in zip(numbers, inputs[:_ROWS_EXAMINED].T, strict=False):
            suspects.setdefault(suspicion(values.astype(float)), []).append(j + 1)
    return warnings + [
        f"Column {listed(keys, 6)} {how}. If it is an identifier or a time it may give the label "
        "away: leave it out with --ignore, or confirm it with --keep."
        for how, keys in suspects.items()
        if how
    ]


def _is_ignored(table: Table, number: int, settings: DataSettings) -> bool:
    return any(table.find(key, "--ignore").number == number for key in settings.ignore)


def _about_text(names: list[str], title: str, is_used: int) -> list[str]:
    parts = [name.replace(",", " ").replace(";", " ").split() for name in names[:_ROWS_EXAMINED]]
    several = sum(sum(map(looks_numeric, words)) >= max(2, len(words) / 2) for words in parts)
    if several > 0.9 * len(parts):
        return [
            f"The cells of {title} hold several numbers each, as in {shown(names[0])}, and were "
            "read as text; if they are columns, check --delimiter."
        ]
    return twice_spelt(names, f"categories of {title}") if is_used else []


def require_moderate(values: Array | StreamedRows, names: list[str]) -> None:
    """Refuse numbers that centring and scaling would overflow on."""
    if isinstance(values, StreamedRows):
        if values.source.dtype.itemsize >= 8:
            for block in blocks(values):
                require_moderate(block, names)
        return
    if (
        values.dtype != np.float64
        or not values.size
        or max(values.max(), -values.min()) <= _LARGEST
    ):
        return
    column = int(np.argmax((abs(values.reshape(len(values), -1)) > _LARGEST).any(axis=0)))
    name = shown(names[column]) if names else column + 1
    raise PnnjaxError(
        f"column {name} has values beyond {_LARGEST:g}, which overflow when they are centred: "
        "rescale it, or give them as --missing."
    )
