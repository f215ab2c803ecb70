"""`pnnjax report`."""

from pathlib import Path

from pnnjax.api.report import write_report
from pnnjax.errors import PnnjaxError
from pnnjax.report.comparison_page import comparison, selection_warnings
from pnnjax.report.seed_table import SeedTable
from pnnjax.report.table_files import TABLES, write_table
from pnnjax.report.terminal import say, show
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.loading import open_run
from pnnjax.runs.outcomes import Outcome, is_sweep, outcome_of, outcomes_in
from pnnjax.runs.run import Run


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
        runs: Run folders, or the folder of a sweep.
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
    alone = opened[0].folder if len(opened) == 1 else None
    out = out or (alone / "report.html" if alone else Path("comparison.html"))
    write_report(opened, out, x=x, columns=columns, titles=titles, rows=with_rows)
    show(comparison(opened))
    failures = [
        f"{note.stem} failed: {note.read_text('utf-8')}"
        for path in runs
        for note in sorted(path.glob("run-*.failed"))
        if not RunFolder(note.with_suffix("")).finished
    ]
    say([*left_out, *failures, *selection_warnings(opened), f"Report: {out}"])


def _opened(paths: tuple[Path, ...]) -> tuple[list[Run], list[str]]:
    """Open each run, and each member of a sweep that has figures. Say why any other has none."""
    opened, left_out = [], []
    for path in paths:
        members = sorted(config.parent for config in path.glob("run-*/config.toml"))
        if not members and not is_sweep(path):
            opened.append(open_run(path))
        for member in members:
            try:
                (run := open_run(member)).require_figures()
                opened.append(run)
            except PnnjaxError as error:
                left_out.append(f"Left out {member.name}: {error}.")
    if not opened:
        raise PnnjaxError("no run has weights yet; give run folders, or continue the sweep")
    return opened, left_out


def _tabulate(paths: tuple[Path, ...], out: Path, columns: tuple[str, ...]) -> None:
    outcomes: list[Outcome] = []
    for path in paths:
        outcomes += outcomes_in(path) if is_sweep(path) else map(outcome_of, _opened((path,))[0])
    table = SeedTable.of(outcomes, columns)
    write_table(table, out)
    show(table.as_text())
    warnings = (line for each in outcomes for line in (each.summary or {}).get("warnings", ()))
    say([*(f"Warning: {line}" for line in dict.fromkeys(warnings)), f"Table: {out}"])
