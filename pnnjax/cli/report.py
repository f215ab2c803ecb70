"""`pnnjax report`."""

import re
from pathlib import Path

from pnnjax.errors import PnnjaxError
from pnnjax.report.comparison_page import comparison, selection_warnings
from pnnjax.report.seed_table import SeedTable
from pnnjax.report.table_files import TABLES, write_table
from pnnjax.report.terminal import say, show
from pnnjax.report.write import write_report
from pnnjax.store.folder import RunFolder
from pnnjax.store.loading import open_run
from pnnjax.store.outcomes import Outcome, is_sweep, outcome_of, outcomes_in
from pnnjax.store.run import Run


def report(
    runs: tuple[Path, ...],
    /,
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
    runs = tuple(path.expanduser() for path in runs)
    if out is not None and out.suffix.lower() in TABLES:
        if x is not None:
            raise PnnjaxError("--x applies only to a plot, and a table has no axis; leave it out")
        _tabulate(runs, out.expanduser(), columns)
        return
    opened, left_out = _opened(runs)
    if not opened:
        raise PnnjaxError("no run has weights yet; give run folders, or continue the sweep")
    alone = opened[0].folder if len(opened) == 1 else None
    out = out or (alone / "report.html" if alone else Path("comparison.html"))
    write_report(opened, out, x=x, columns=columns, titles=titles, rows=with_rows)
    show(comparison(opened))
    failures = [
        f"{note.stem} failed: {note.read_text('utf-8')}"
        for path in runs
        for sweep in filter(is_sweep, _folders_in(path))
        for note in sorted(sweep.glob("run-*.failed"))
        if not RunFolder(note.with_suffix("")).finished
    ]
    say([*left_out, *failures, *selection_warnings(opened), f"Report: {out}"])


def _is_run(folder: Path) -> bool:
    """A config.toml alone may be the user's own, beside their runs."""
    run = RunFolder(folder)
    return run.is_set_up or (run.started and run.finished)


def _is_in_a_grid(folder: Path) -> bool:
    return is_sweep(folder.parent) and bool(re.fullmatch(r"run-\d+", folder.name))


def _folders_in(path: Path) -> list[Path]:
    """List a run alone, or any other folder with all those under it, each once despite links."""
    if _is_run(path) or not path.is_dir():
        return [path]
    found: dict[Path, Path] = {}
    waiting = [path]
    while waiting:
        folder = waiting.pop()
        if found.setdefault(folder.resolve(), folder) is folder:
            inner = (child for child in folder.glob("*") if child.is_dir())
            waiting += sorted(inner, key=lambda child: (child.is_symlink(), child), reverse=True)
    return list(found.values())


def _opened(paths: tuple[Path, ...], *, grids: bool = True) -> tuple[list[Run], list[str]]:
    """Open each run that has figures, and say why any other has none.

    Without `grids`, the runs that belong to a sweep under these paths are passed over.
    """
    opened, left_out = [], []
    for path in paths:
        folders = _folders_in(path)
        members = [folder for folder in folders if _is_run(folder) and folder != path]
        if not members and not any(map(is_sweep, folders)):
            opened.append(open_run(path))
        for member in (each for each in members if grids or not _is_in_a_grid(each)):
            try:
                (run := open_run(member)).require_figures()
                opened.append(run)
            except PnnjaxError as error:
                left_out.append(f"Left out {member.relative_to(path)}: {error}.")
    return opened, left_out


def _tabulate(paths: tuple[Path, ...], out: Path, columns: tuple[str, ...]) -> None:
    outcomes: list[Outcome] = []
    remarks = []
    for path in paths:
        for sweep in filter(is_sweep, _folders_in(path)):
            outcomes += outcomes_in(sweep)
        others, left_out = _opened((path,), grids=False)
        outcomes += map(outcome_of, others)
        remarks += left_out
    table = SeedTable.of(outcomes, columns)
    write_table(table, out)
    show(table.as_text())
    warnings = (line for each in outcomes for line in (each.summary or {}).get("warnings", ()))
    say([*remarks, *(f"Warning: {line}" for line in dict.fromkeys(warnings)), f"Table: {out}"])
