"""Find out what became of each run of a sweep, and which runs a tuned sweep reports.

A sweep with a table `[tune]` trains every combination of the tuned values at each point of its
grid. Those runs are the point's *candidates*, and are numbered one after another. Tables and plots
show the candidate of least validation error.
"""

import ast
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.records import Record
from pnnjax.report.frames import flatten_record
from pnnjax.store import migrate
from pnnjax.store.folder import RunFolder
from pnnjax.store.loading import is_sweep, object_labels, open_run, read_grid
from pnnjax.store.run import Run

# A sweep holds the outcomes of thousands of runs, so it keeps only these keys of each summary.
_KEPT_KEYS = ("task", "bias", "delta", "warnings", "failed_checks")

Settings = dict[str, str | tuple[str, ...]]
Status = Literal["done", "diverged", "failed", "unfinished"]


@dataclass(frozen=True)
class Outcome:
    """What became of one run, for a table over several runs.

    Attributes:
        settings: The settings that were asked for and differ from their defaults, as text.
        status: How the run ended, if it has.
        figures: If it is done, its summary as the columns of results.csv.
        about: If it is done, the summary's task, bias, delta, warnings and failed checks.
        failure: Why it failed or diverged.
        is_reported: Whether tables and plots show it. Of a point's candidates only one is shown.
        range_ends: If tuning chose it, the tuned settings whose least or largest value it has.
    """

    settings: Settings
    status: Status
    figures: Mapping[str, Any] = field(default_factory=dict)
    about: Record = field(default_factory=dict)
    failure: str | None = None
    is_reported: bool = True
    range_ends: tuple[str, ...] = ()

    @classmethod
    def from_summary(cls, settings: Settings, summary: Record) -> "Outcome":
        """Return the outcome of a run that is done."""
        about = {key: summary[key] for key in _KEPT_KEYS if key in summary}
        return cls(settings, "done", flatten_record(summary), about)


def read_outcome(run: Run) -> Outcome:
    """Return the outcome of a run that has been opened."""
    chosen = run.config.non_defaults().items()
    asked = {name: _parse_setting(str(value)) for name, value in chosen if name not in run.decided}
    settings = asked | {"bias": str(bool(run.config.bias))} | object_labels(run)
    if run.unfinished_at is not None:
        return Outcome(settings, "unfinished")
    return Outcome.from_summary(settings, run.summary)


def name_run(number: int) -> str:
    """Name the folder of a sweep's run."""
    return f"run-{number:03d}"


class SweepReader:
    """Reads the outcomes of a stored sweep. A run that is done is read only once.

    Attributes:
        tuned: The values of each tuned setting.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._grid = folder, read_grid(folder)
        self.tuned: dict[str, list[Any]] = self._grid["tune"]
        self._done: dict[int, Outcome] = {}

    def remember(self, number: int, summary: Record) -> None:
        """Take the summary of a run that has just finished, so that it need not be read back."""
        self._done[number] = Outcome.from_summary(self._settings(number), summary)

    def read(self) -> list[Outcome]:
        """Return the outcome of every run in order, including those that left no weights."""
        outcomes = [self._read_run(number) for number in range(len(self._grid["runs"]))]
        # A sweep decides `bias` for all its runs. It is listed, as another may decide otherwise.
        is_biased = any(each.about.get("bias") for each in outcomes if "bias" not in each.settings)
        bias = {"bias": str(is_biased)}
        outcomes = [replace(each, settings=bias | each.settings) for each in outcomes]
        if not self.tuned:
            return outcomes
        size = math.prod(map(len, self.tuned.values()))
        points = (outcomes[start : start + size] for start in range(0, len(outcomes), size))
        return [each for candidates in points for each in choose_candidate(candidates, self.tuned)]

    def _settings(self, number: int) -> Settings:
        """Return a run's settings, without the tuned ones, which do not tell points apart."""
        stored = self._grid["runs"][number]
        settings = {name: _parse_setting(value) for name, value in stored.items()}
        settings |= self._grid["labels"].get(name_run(number), {})
        hidden = ("rows_sha256", *self.tuned)
        return {name: value for name, value in settings.items() if name not in hidden}

    def _read_run(self, number: int) -> Outcome:
        """Read one run's outcome, from its folder or from the note of its failure."""
        if number in self._done:
            return self._done[number]
        path, settings = self._folder / name_run(number), self._settings(number)
        if RunFolder(path).finished:
            try:
                run = open_run(path)
                run.require_figures()
                self.remember(number, run.summary)
            except PnnjaxError as error:
                return Outcome(settings, "failed", failure=str(error))
            return self._done[number]
        try:
            cause = path.with_suffix(".failed").read_text("utf-8")
        except FileNotFoundError:
            return Outcome(settings, "unfinished")
        diverged = path.with_suffix(".diverged").exists()
        diverged = diverged or migrate.failed_by_diverging(cause, self._grid["format_version"])
        return Outcome(settings, "diverged" if diverged else "failed", failure=cause)


def choose_candidate(
    candidates: Sequence[Outcome], tuned: Mapping[str, Sequence[Any]]
) -> list[Outcome]:
    """Mark the one of a point's candidates that tables and plots report.

    That is the run of least validation error. A few validation rows often give a tie, and then the
    run that is at the fewest ends of ranges wins, and among those the first. Until every candidate
    has ended, or if none is done, the point is represented by one that has no figures.

    Args:
        candidates: The outcomes, in the order of all combinations of the tuned values.
        tuned: The values of each tuned setting.
    """
    ends = [
        tuple(
            name for name, value in zip(tuned, values, strict=True) if _is_end(value, tuned[name])
        )
        for values in itertools.product(*tuned.values())
    ]
    statuses = [each.status for each in candidates]
    errors = {
        j: each.figures["validation_error"] for j, each in enumerate(candidates) if each.figures
    }
    if "unfinished" in statuses:
        chosen = statuses.index("unfinished")
    else:
        chosen = min(errors, key=lambda j: (errors[j], len(ends[j])), default=0)
    marked = [replace(each, is_reported=False) for each in candidates]
    marked[chosen] = replace(
        candidates[chosen], range_ends=ends[chosen] if chosen in errors else ()
    )
    return marked


def _is_end(value: Any, values: Sequence[Any]) -> bool:
    """Tell whether a number is the least or largest of several. Nothing lies beyond 0 or inf."""
    numbers = [each for each in values if type(each) in (int, float)]
    is_extreme = len(numbers) > 1 and value in (min(numbers), max(numbers))
    return is_extreme and value != 0


def describe_range_ends(outcomes: Sequence[Outcome]) -> list[str]:
    """Warn of each tuned setting whose chosen value lay at an end of its range."""
    chosen = [each for each in outcomes if each.is_reported and each.figures]
    counts = Counter(name for each in chosen for name in each.range_ends)
    return [
        f"In {count} of the {len(chosen)} chosen runs, {name} lay at an end of its range in "
        "[tune], so a wider range may do better."
        for name, count in counts.items()
    ]


def read_tuning(runs: Sequence[Run]) -> tuple[set[str], list[Outcome]]:
    """Find the tuned settings of these runs' sweeps, and the outcomes of the runs that have any.

    Both are empty if a run is one that tuning did not choose. Its settings then tell it apart.
    """
    folders = [run.folder for run in runs if run.folder]
    names: set[str] = set()
    outcomes = []
    for sweep in filter(is_sweep, {folder.parent for folder in folders}):
        reader = SweepReader(sweep)
        if reader.tuned:
            names |= reader.tuned.keys()
            by_folder = {sweep / name_run(j): each for j, each in enumerate(reader.read())}
            outcomes += [by_folder[folder] for folder in folders if folder in by_folder]
    return (names, outcomes) if all(each.is_reported for each in outcomes) else (set(), [])


def _parse_setting(stored: str) -> str | tuple[str, ...]:
    """Split a setting that grid.json stores as a printed tuple. Other text stays as it is."""
    try:
        return tuple(map(str, ast.literal_eval(stored))) if stored.startswith("(") else stored
    except (ValueError, SyntaxError, TypeError):
        return stored
