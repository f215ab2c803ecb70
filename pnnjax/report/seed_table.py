"""Tabulate runs as means and standard deviations over seeds, in LaTeX, Markdown or CSV.

The table has a row for each combination of the other settings. It is meant for papers, so a mean of
bounds is rounded outward, and notes count the runs that failed or learned nothing.
"""

import math
import re
import statistics
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

from pnnjax.bounds import format_log
from pnnjax.errors import PnnjaxError, escape_controls
from pnnjax.report.frames import SEEDS, built_in_part, shorten_paths
from pnnjax.report.outcomes import Outcome
from pnnjax.report.wording import BOUND_NAMES, TASK_TERMS, Table
from pnnjax.store import formats
from pnnjax.store.config import Config
from pnnjax.store.formats import refuse_names_in_use

_USUAL = ("train_error", "test_error", "test_rmse", "certified_accuracy", "certificate")
_UPPER_BOUNDS = ("certificate", "error_bound", "held_out", "tensor_margin")
_LOWER_BOUNDS = ("recall_bound", "precision_bound", "recall_certificate")
_SHARES = (*_UPPER_BOUNDS, *_LOWER_BOUNDS, "error", "error_gap", "recall", "precision", "accuracy")
_DEFAULTS = {field.name: field.default for field in fields(Config)}

# The first line of a file marks it as a table that pnnjax may replace.
_MARK = "pnnjax table"
# A CSV file has no comments, so the name of its last column marks it.
_NOTES = "pnnjax_notes"
_OWN_OPENING = re.compile(rf"(% |<!-- ){_MARK}|.*,{_NOTES}$")
_LATEX = {
    **{special: f"\\{special}" for special in "#$%&_{}"},
    # After the end of a row, LaTeX would take the first two for options.
    **{special: f"{{{special}}}" for special in "[*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r'\texttt{"}'},
    **{"`": r"\textasciigrave{}", "'": r"\textquotesingle{}", "±": r"$\pm$", "–": "--"},
}
_FONT_NOTE = (
    "% Some characters need a font that has them: use fontspec under XeLaTeX or LuaLaTeX,\n"
    "% or under pdfLaTeX their encoding, such as \\usepackage[T2A]{fontenc} for Cyrillic."
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


class Spread(NamedTuple):
    """One column's mean, sample standard deviation and maximum. One seed has no deviation."""

    mean: float
    deviation: float | None
    largest: float


class SeedRow(NamedTuple):
    """The runs that differ only in their seeds. `seeds` counts those that have finished."""

    settings: tuple[str, ...]
    seeds: int
    spreads: list[Spread | None]
    notes: str


@dataclass(frozen=True)
class SeedTable:
    """Means and standard deviations over seeds.

    Attributes:
        varied: The names of the settings that tell the rows apart.
        columns: The names of the columns of results.csv that are averaged.
        rows: A row for each combination of those settings.
        measure: What the columns of errors hold, which in regression is the clipped loss.
    """

    varied: Sequence[str]
    columns: Sequence[str]
    rows: Sequence[SeedRow]
    measure: str

    @classmethod
    def from_outcomes(
        cls, outcomes: Sequence[Outcome], columns: str | Sequence[str] | None
    ) -> Self:
        """Group the runs that differ in their seeds alone."""
        outcomes = [each for each in outcomes if each.is_reported]
        named = dict.fromkeys(name for each in outcomes for name in each.settings)
        defaults = {name: _format_default(name) for name in named}
        settings = shorten_paths([defaults | each.settings for each in outcomes])
        varied = [n for n in named if n not in SEEDS and len({own[n] for own in settings}) > 1]
        # In the grid's order: the setting that changes least often comes first.
        varied.sort(key=lambda name: sum(a[name] != b[name] for a, b in pairwise(settings)))
        groups: dict[tuple[str, ...], list[Outcome]] = defaultdict(list)
        for own, outcome in zip(settings, outcomes, strict=True):
            values = (own[name] for name in varied)
            groups[tuple(v if isinstance(v, str) else " ".join(v) for v in values)].append(outcome)
        done = [each for each in outcomes if each.figures]
        chosen = _choose_columns([each.figures for each in done], columns)
        rows = [_average_seeds(values, runs, chosen) for values, runs in groups.items()]
        measures = dict.fromkeys(TASK_TERMS[each.about["task"]].measure for each in done)
        return cls(varied, chosen, rows, " or ".join(measures))

    def as_text(self) -> Table:
        """Round the numbers for reading. A column of notes is there only if a row has one."""
        settings = [name.replace("_", " ") for name in self.varied]
        titles = [_name_column(name, self.measure) for name in self.columns]
        header, rows = [*settings, "seeds", *titles, "notes"], []
        for row in self.rows:
            cells = map(_format_spread, self.columns, row.spreads)
            rows.append([*row.settings, str(row.seeds), *cells, row.notes])
        if not any(row.notes for row in self.rows):
            header, rows = header[:-1], [row[:-1] for row in rows]
        return Table("Mean ± standard deviation over seeds", header, rows)

    def as_numbers(self) -> tuple[list[str], list[list[Any]]]:
        """Give a header and rows, with each mean and deviation unrounded in a cell of its own."""
        titles = [f"{name}_{part}" for name in self.columns for part in ("mean", "std")]
        rows = []
        for row in self.rows:
            numbers = [number for found in row.spreads for number in (found or (None, None))[:2]]
            rows.append([*row.settings, row.seeds, *numbers, row.notes])
        return [*self.varied, "seeds", *titles, "notes"], rows


def _name_column(column: str, measure: str) -> str:
    """Put a column's name into words, and leave the user's part of it as it is."""
    stem = built_in_part(column)
    words = stem.replace("printed_", f"{BOUND_NAMES['printed']} ").replace("error", measure)
    unit = " (%)" if _ends_with(column, _SHARES) else ""
    return words.replace("_", " ") + column.removeprefix(stem) + unit


def _format_default(name: str) -> str:
    return "default" if _DEFAULTS.get(name) in (None, ()) else str(_DEFAULTS[name])


def _choose_columns(
    finished: Sequence[Mapping[str, Any]], columns: str | Sequence[str] | None
) -> list[str]:
    """Check the columns that were asked for, or choose the usual ones that some run has."""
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


def _average_seeds(
    settings: tuple[str, ...], outcomes: Sequence[Outcome], columns: Sequence[str]
) -> SeedRow:
    """Average the finished runs of one row, and note what a reader should know about them."""
    seeds = [tuple(map(each.settings.get, SEEDS)) for each in outcomes]
    if len(set(seeds)) < len(seeds):
        raise PnnjaxError(
            "two runs have the same settings and seed, so they repeat each other, or differ in "
            "arrays or Python objects that no setting names; tabulate one sweep, or leave one out"
        )
    finished = [each.figures for each in outcomes if each.figures]
    marks: list[str] = [each.status for each in outcomes if each.status != "done"]
    marks += [run["flag"] for run in finished if run["flag"]]
    marks += ["on data that failed a check" for each in outcomes if each.about.get("failed_checks")]
    marks += [f"at an end of the range of {name}" for each in outcomes for name in each.range_ends]
    notes = [f"{count} {mark}" for mark, count in Counter(marks).items()]
    stems = map(built_in_part, columns)
    if any(stem.startswith("printed_") and "measured" not in stem for stem in stems) and any(
        run.get("printed_kind", "bound") != "bound" for run in finished
    ):
        notes.append("Theorem 4.3 as printed is no bound here")
    spreads = [_measure_spread([_read_cell(run, name) for run in finished]) for name in columns]
    return SeedRow(settings, len(finished), spreads, ", ".join(notes))


def _read_cell(run: Mapping[str, Any], name: str) -> float | None:
    # A class bound is stored as None if it is too large for a float.
    is_huge = _ends_with(name, ("_error_bound",)) and name in run and run[name] is None
    return math.inf if is_huge else run.get(name)


def _measure_spread(values: Sequence[Any]) -> Spread | None:
    """Summarise a column, unless a seed lacks it: the mean of the others could flatter."""
    if not values or None in values:
        return None
    has_deviation = len(values) > 1 and all(map(math.isfinite, values))
    deviation = float(statistics.stdev(values)) if has_deviation else None
    return Spread(statistics.fmean(values), deviation, max(values))


def _ends_with(name: str, endings: tuple[str, ...]) -> bool:
    return built_in_part(name).endswith(endings)


def _format_spread(name: str, found: Spread | None) -> str:
    """Write mean ± deviation, in percent for shares. One vacuous seed makes a bound vacuous."""
    if found is None:
        return "–"
    is_lower = _ends_with(name, _LOWER_BOUNDS)
    is_upper = _ends_with(name, _UPPER_BOUNDS) and not is_lower
    if is_upper and found.largest >= 1:
        return "vacuous"
    if _ends_with(name, ("_complexity",)) and "log10" not in name and not found.deviation:
        return format_log(math.log(found.mean), up=True)
    numbers = [found.mean, *([] if found.deviation is None else [found.deviation])]
    if _ends_with(name, _SHARES):
        # A mean of bounds is a bound on the mean, and stays one if it is rounded outward.
        rounded = math.ceil if is_upper else math.floor if is_lower else round
        numbers[0] = rounded(10_000 * found.mean) / 10_000
        return " ± ".join(f"{100 * number:.2f}" for number in numbers)
    return " ± ".join(
        f"{number:.{digits}g}" for number, digits in zip(numbers, (5, 2), strict=False)
    )


def _one_line(text: str) -> str:
    return " ".join(escape_controls(text).split())


def _latex_character(character: str) -> str:
    """Escape a character that LaTeX treats specially, or spell out a Latin letter's accent."""
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0] in string.ascii_letters and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return character


def _latex_cell(cell: str) -> str:
    text = unicodedata.normalize("NFC", _one_line(cell))
    # LaTeX would join hyphens into a dash.
    pieces = ("".join(map(_latex_character, piece)) for piece in re.split("(?<=-)(?=-)", text))
    return re.sub(r"^-(?=\d)", "$-$", "{}".join(pieces))


def _render_latex(table: SeedTable) -> str:
    """Write a `tabular` that needs no package, unless for the font of another script."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(_latex_cell, cells)) + r" \\"

    title, header, rows = table.as_text()
    sides = ("l" * len(table.varied) + "r" * (1 + len(table.columns))).ljust(len(header), "l")
    opening = f"% {_MARK}: {title.replace('±', '+-').lower()}"
    body = [r"\hline", line(header), r"\hline", *map(line, rows), r"\hline"]
    if not all(map(str.isascii, body)):
        opening += f"\n{_FONT_NOTE}"
    return "\n".join([opening, rf"\begin{{tabular}}{{{sides}}}", *body, r"\end{tabular}", ""])


def _render_markdown(table: SeedTable) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (re.sub(r"[\\`*_\[\]<>|$~&]", r"\\\g<0>", _one_line(cell)) for cell in cells)
        return f"| {' | '.join(texts)} |"

    title, header, rows = table.as_text()
    opening = f"<!-- {_MARK}: {title.lower()} -->\n"
    return "\n".join([opening, line(header), "|---" * len(header) + "|", *map(line, rows), ""])


def _render_csv(table: SeedTable) -> str:
    header, rows = table.as_numbers()
    return formats.csv_text([*header[:-1], _NOTES], rows)


TABLE_FORMATS = {".tex": _render_latex, ".md": _render_markdown, ".csv": _render_csv}


def write_table(table: SeedTable, path: Path) -> None:
    """Write a table in the format of the file's suffix. Only an earlier table is replaced."""
    if path.suffix.lower() not in TABLE_FORMATS:
        raise PnnjaxError(
            f"{path} names no kind of table; end it in one of {', '.join(TABLE_FORMATS)}"
        )
    refuse_names_in_use(path)
    formats.write_text(path, TABLE_FORMATS[path.suffix.lower()](table), _require_own_table)


def _require_own_table(path: Path) -> None:
    with path.open(encoding="utf-8", errors="replace") as file:
        if not _OWN_OPENING.match(file.readline()):
            raise PnnjaxError(f"{path} exists and is not a pnnjax table; choose another name")
