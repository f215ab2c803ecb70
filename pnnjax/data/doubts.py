"""What to warn of in data that can be trained on, but may not be what was meant."""

import numpy as np

from pnnjax.data.cells import as_categories, looks_numeric
from pnnjax.data.dates import are_dates
from pnnjax.data.encoding import Encoding
from pnnjax.data.rules import ColumnRule, matched
from pnnjax.data.settings import DataSettings
from pnnjax.data.spelling import spelt_alike
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.table import Rows, Table
from pnnjax.data.wording import listed, shown
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import blocks

# Sums over rows and columns of anything larger would leave float64.
_LARGEST = 1e305
_NAMES_EXAMINED = 1000


def doubts(train: Rows, encoding: Encoding, settings: DataSettings) -> list[str]:
    labels, table = np.asarray(train.labels), train.inputs
    warnings = []
    if encoding.classes is None and labels.min() == labels.max():
        warnings.append(
            f"The target is constant, {labels[0]:g} in every row, so there is nothing to learn; "
            "check --target."
        )
    if isinstance(table, Table):
        ignored = table.numbers_of(settings.ignore, "--ignore")
        for column, rule in zip(matched(encoding.columns, table), encoding.columns, strict=True):
            if column and rule.kind != "number" and column.number not in ignored:
                warnings += _about_text(as_categories(table, column)[1], column.title, rule)
    return warnings


def _about_text(names: list[str], title: str, rule: ColumnRule) -> list[str]:
    parts = [name.replace(",", " ").replace(";", " ").split() for name in names[:_NAMES_EXAMINED]]
    several = sum(sum(map(looks_numeric, words)) >= max(2, len(words) / 2) for words in parts)
    if several > 0.9 * len(parts) and not are_dates(names[:_NAMES_EXAMINED]):
        return [
            f"The cells of {title} hold several numbers each, as in {shown(names[0])}, and were "
            "read as text; if they are columns, check --delimiter."
        ]
    outcome = "count as one; if they mean different things, spell them differently"
    if rule.keeps_spellings:
        outcome = "stay apart; if they mean the same, spell them alike"
    return [
        f"The categories {listed(group)} of {title} differ only in case, accents or punctuation, "
        f"and {outcome}."
        for group in spelt_alike(names if rule.width else ())[:1]
    ]


def require_moderate(values: HostArray | StreamedRows, names: list[str]) -> None:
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
