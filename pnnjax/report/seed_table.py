"""Figures as the mean and standard deviation over seeds, with a row for each other setting."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, NamedTuple

from pnnjax.bounds import format_log
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import TASKS
from pnnjax.report.frames import SEEDS, built_in_part, flat
from pnnjax.report.paths import with_short_paths
from pnnjax.report.table import Table
from pnnjax.report.tables import BOUND_NAMES
from pnnjax.store.config import Config
from pnnjax.store.loading import Outcome

_USUAL = ("train_error", "test_error", "test_rmse", "certificate")
_UPPER_BOUNDS = ("certificate", "error_bound", "held_out", "tensor_margin")
_LOWER_BOUNDS = ("recall_bound", "precision_bound", "recall_certificate")
_SHARES = (*_UPPER_BOUNDS, *_LOWER_BOUNDS, "error", "error_gap", "recall", "precision")
_SUSPECT = "on data that failed a check"
_DEFAULTS = {field.name: field.default for field in fields(Config)}


class Spread(NamedTuple):
    mean: float
    deviation: float | None
    """The sample standard deviation, which one seed does not give."""
    largest: float


class Row(NamedTuple):
    settings: tuple[str, ...]
    seeds: int
    """How many runs finished, and so are averaged."""
    figures: list[Spread | None]
    notes: str


@dataclass(frozen=True)
class SeedTable:
    varied: Sequence[str]
    columns: Sequence[str]
    rows: Sequence[Row]
    measure: str
    """What the columns of errors hold: in regression, the clipped loss."""

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], columns: str | Sequence[str] | None) -> "SeedTable":
        """Group the runs that differ in their seeds alone."""
        named = dict.fromkeys(name for each in outcomes for name in each.settings)
        settings = with_short_paths(
            [{name: each.settings.get(name, _default(name)) for name in named} for each in outcomes]
        )
        varied = [n for n in named if n not in SEEDS and len({own[n] for own in settings}) > 1]
        # In the grid's order: the setting that changes least often comes first.
        varied.sort(key=lambda name: sum(a[name] != b[name] for a, b in pairwise(settings)))
        groups: dict[tuple[str, ...], list[Outcome]] = defaultdict(list)
        for own, outcome in zip(settings, outcomes, strict=True):
            values = (own[name] for name in varied)
            groups[tuple(v if isinstance(v, str) else " ".join(v) for v in values)].append(outcome)
        summaries = [each.summary for each in outcomes if each.summary]
        chosen = _chosen(list(map(flat, summaries)), columns)
        measure = " or ".join(dict.fromkeys(TASKS[each["task"]].measure for each in summaries))
        return cls(varied, chosen, [_row(*group, chosen) for group in groups.items()], measure)

    def as_text(self) -> Table:
        """Round the figures for reading. A column of notes is there only if a row has one."""
        settings = [name.replace("_", " ") for name in self.varied]
        titles = [_title(name, self.measure) for name in self.columns]
        has_notes = any(row.notes for row in self.rows)
        header = [*settings, "seeds", *titles, *["notes"] * has_notes]
        rows = [
            [
                *row.settings,
                str(row.seeds),
                *map(_cell, self.columns, row.figures),
                *[row.notes] * has_notes,
            ]
            for row in self.rows
        ]
        return Table("Mean ± standard deviation over seeds", header, rows)

    def as_numbers(self) -> tuple[list[str], list[list[Any]]]:
        """Give a header and rows, with each mean and deviation unrounded in a cell of its own."""
        titles = [f"{name}_{part}" for name in self.columns for part in ("mean", "std")]
        rows = []
        for row in self.rows:
            numbers = [number for found in row.figures for number in (found or (None, None))[:2]]
            rows.append([*row.settings, row.seeds, *numbers, row.notes])
        return [*self.varied, "seeds", *titles, "notes"], rows


def _title(column: str, measure: str) -> str:
    """Put a column's name into words, and leave the user's part of it as it is."""
    stem = built_in_part(column)
    words = stem.replace("printed_", f"{BOUND_NAMES['printed']} ").replace("error", measure)
    unit = " (%)" if _is(column, _SHARES) else ""
    return words.replace("_", " ") + column.removeprefix(stem) + unit


def _default(name: str) -> str:
    return "default" if _DEFAULTS.get(name) in (None, ()) else str(_DEFAULTS[name])


def _chosen(finished: Sequence[dict[str, Any]], columns: str | Sequence[str] | None) -> list[str]:
    if not finished:
        raise PnnjaxError("no run has finished; results.csv has each one's status and any failure")
    cells = (cell for run in finished for cell in run.items())
    known = dict.fromkeys(name for name, value in cells if not isinstance(value, str))
    if not columns:
        return [name for name in _USUAL if any(run.get(name) is not None for run in finished)]
    columns = [columns] if isinstance(columns, str) else list(columns)
    for name in columns:
        if name not in known:
            raise PnnjaxError(f"{name!r} is no column of numbers; use one of {', '.join(known)}")
    return columns


def _row(settings: tuple[str, ...], outcomes: Sequence[Outcome], columns: Sequence[str]) -> Row:
    seeds = [tuple(map(each.settings.get, SEEDS)) for each in outcomes]
    if len(set(seeds)) < len(seeds):
        raise PnnjaxError(
            "two runs have the same settings and seed, so they repeat each other, or differ in "
            "arrays or Python objects that no setting names; tabulate one sweep, or leave one out"
        )
    finished = [flat(each.summary) for each in outcomes if each.summary]
    marks: list[str] = [each.status for each in outcomes if each.status != "done"]
    marks += [run["flag"] for run in finished if run["flag"]]
    marks += [_SUSPECT for each in outcomes if each.summary and each.summary.get("failed_checks")]
    notes = [f"{count} {mark}" for mark, count in Counter(marks).items()]
    stems = map(built_in_part, columns)
    if any(stem.startswith("printed_") and "measured" not in stem for stem in stems) and any(
        run.get("printed_kind", "bound") != "bound" for run in finished
    ):
        notes.append("Theorem 4.3 as printed is no bound here")
    figures = [_spread([_value(run, name) for run in finished]) for name in columns]
    return Row(settings, len(finished), figures, ", ".join(notes))


def _value(run: dict[str, Any], name: str) -> float | None:
    # Null stands there for a bound beyond any float.
    is_huge = _is(name, ("_error_bound",)) and name in run and run[name] is None
    return math.inf if is_huge else run.get(name)


def _spread(values: Sequence[Any]) -> Spread | None:
    """Give nothing unless every seed has the figure, as a mean of the others could flatter."""
    if not values or None in values:
        return None
    has_deviation = len(values) > 1 and all(map(math.isfinite, values))
    deviation = float(statistics.stdev(values)) if has_deviation else None
    return Spread(statistics.fmean(values), deviation, max(values))


def _is(name: str, endings: tuple[str, ...]) -> bool:
    return built_in_part(name).endswith(endings)


def _cell(name: str, found: Spread | None) -> str:
    if found is None:
        return "–"
    is_lower = _is(name, _LOWER_BOUNDS)
    is_upper = _is(name, _UPPER_BOUNDS) and not is_lower
    if is_upper and found.largest >= 1:
        return "vacuous"
    if _is(name, ("_complexity",)) and "log10" not in name and not found.deviation:
        return format_log(math.log(found.mean), up=True)
    numbers = [found.mean, *([] if found.deviation is None else [found.deviation])]
    if _is(name, _SHARES):
        # A mean of bounds is a bound on the mean, and stays one if it is rounded outward.
        rounded = math.ceil if is_upper else math.floor if is_lower else round
        numbers[0] = rounded(10_000 * found.mean) / 10_000
        return " ± ".join(f"{100 * number:.2f}" for number in numbers)
    return " ± ".join(
        f"{number:.{digits}g}" for number, digits in zip(numbers, (5, 2), strict=False)
    )
