"""`pnnjax report`: find the runs under some folders, and write their report or comparison."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pnnjax.cli.flags import Command
from pnnjax.errors import PnnjaxError
from pnnjax.report.outcomes import Outcome, SweepReader, name_run, read_outcome
from pnnjax.report.pages import list_comparison_warnings, tabulate_runs, write_report
from pnnjax.report.seed_table import TABLE_FORMATS, SeedTable, write_table
from pnnjax.report.terminal import say, show
from pnnjax.store.folder import RunFolder
from pnnjax.store.loading import is_sweep, open_run
from pnnjax.store.run import Run


class _Contents(NamedTuple):
    """The runs and sweeps that were found under one of the command's paths."""

    path: Path
    runs: list[Path]
    """The run folders strictly under the path, including those that belong to sweeps."""
    sweeps: list[Path]
    """The sweep folders at or under the path."""


def report(
    runs: tuple[Path, ...],
    *,
    out: Path | None = None,
    x: str | None = None,
    columns: tuple[str, ...] = (),
    titles: bool = True,
    with_rows: bool = False,
) -> None:
    """Write the report of one run again, or a page, a plot or a table that compares several.

    Args:
        runs: Runs, sweeps, or folders that hold any of those, at any depth.
        out: The file to write; by default the run's report.html, or comparison.html. A name that
            ends in .pdf, .png or .svg gets the plots alone, and .tex, .md or .csv a table of the
            mean and the standard deviation over seeds.
        x: In a comparison, the setting on the axis, or epoch; by default the one that varies most.
        columns: In a comparison, the columns of results.csv to plot or tabulate.
        titles: Put a title over each plot.
        with_rows: Show the images that a run picked even if they are your own.
    """
    table_file = out if out is not None and out.suffix.lower() in TABLE_FORMATS else None
    if table_file and x is not None:
        raise PnnjaxError("--x applies only to a plot, and a table has no axis; leave it out")
    found = [_find_contents(path.expanduser()) for path in runs]
    if table_file:
        _write_seed_table(found, table_file.expanduser(), columns)
        return

    left_out: list[str] = []
    opened = [run for each in found for run in _open_runs(_keep_chosen(each), left_out)]
    if not opened:
        raise PnnjaxError("no run has weights yet; give run folders, or continue the sweep")
    alone = opened[0].folder if len(opened) == 1 else None
    out = out or (alone / "report.html" if alone else Path("comparison.html"))
    write_report(opened, out, x=x, columns=columns, titles=titles, rows=with_rows)
    show(tabulate_runs(opened))
    failures = [line for each in found for sweep in each.sweeps for line in _list_failures(sweep)]
    say([*left_out, *failures, *list_comparison_warnings(opened), f"Report: {out}"])


def _write_seed_table(found: Sequence[_Contents], out: Path, columns: tuple[str, ...]) -> None:
    """Write and print the table of means and standard deviations over seeds."""
    outcomes: list[Outcome] = []
    left_out: list[str] = []
    for contents in found:
        # A sweep knows all its runs, including those that failed or have not started.
        for sweep in contents.sweeps:
            outcomes += SweepReader(sweep).read()
        others = [folder for folder in contents.runs if not _belongs_to_sweep(folder)]
        outcomes += map(read_outcome, _open_runs(contents._replace(runs=others), left_out))
    table = SeedTable.from_outcomes(outcomes, columns)
    write_table(table, out)
    show(table.as_text())
    warnings = (line for each in outcomes for line in each.about.get("warnings", ()))
    say([*left_out, *(f"Warning: {line}" for line in dict.fromkeys(warnings)), f"Table: {out}"])


def _find_contents(path: Path) -> _Contents:
    """Search a path for runs and sweeps. A path that is itself a run is not searched further."""
    folders = [path] if _is_run(path) or not path.is_dir() else _walk_folders(path)
    runs = [folder for folder in folders if folder != path and _is_run(folder)]
    return _Contents(path, runs, sweeps=list(filter(is_sweep, folders)))


def _walk_folders(root: Path) -> list[Path]:
    """List a folder and all those under it, depth first. Links are followed, but never twice."""
    found: dict[Path, Path] = {}  # From the real path to the path by which it was first reached.
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        real_path = folder.resolve()
        if real_path not in found:
            found[real_path] = folder
            inner = (child for child in folder.glob("*") if child.is_dir())
            # Links come last, so that a folder is listed under its own name and not a sibling's.
            waiting += sorted(inner, key=lambda child: (child.is_symlink(), child), reverse=True)
    return list(found.values())


def _is_run(folder: Path) -> bool:
    """Tell whether a folder is a run. A config.toml alone may be the user's, beside their runs."""
    run = RunFolder(folder)
    return run.is_set_up or (run.started and run.finished)


def _belongs_to_sweep(folder: Path) -> bool:
    return is_sweep(folder.parent) and bool(re.fullmatch(r"run-\d+", folder.name))


def _keep_chosen(contents: _Contents) -> _Contents:
    """Leave out the runs of tuned sweeps that their tuning did not choose."""
    passed_over = set()
    for sweep in contents.sweeps:
        reader = SweepReader(sweep)
        for number, outcome in enumerate(reader.read() if reader.tuned else ()):
            if not (outcome.is_reported and outcome.figures):
                passed_over.add(sweep / name_run(number))
    return contents._replace(runs=[run for run in contents.runs if run not in passed_over])


def _open_runs(contents: _Contents, left_out: list[str]) -> list[Run]:
    """Open the runs that have metrics, and add the reason for skipping any other to `left_out`."""
    if not contents.runs and not contents.sweeps:
        # The path is a run itself, or else opening it raises the error that says why it is not.
        return [open_run(contents.path)]
    opened = []
    for folder in contents.runs:
        try:
            run = open_run(folder)
            run.require_figures()
            opened.append(run)
        except PnnjaxError as error:
            left_out.append(f"Left out {folder.relative_to(contents.path)}: {error}.")
    return opened


def _list_failures(sweep: Path) -> list[str]:
    """Say why each of a sweep's runs failed, unless it has finished since."""
    return [
        f"{note.stem} failed: {note.read_text('utf-8')}"
        for note in sorted(sweep.glob("run-*.failed"))
        if not RunFolder(note.with_suffix("")).finished
    ]


REPORT = Command(report)
