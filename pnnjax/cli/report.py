"""`pnnjax report`."""

from pathlib import Path

from pnnjax.api.report import write_report
from pnnjax.errors import PnnjaxError
from pnnjax.report.comparison_page import comparison, selection_warnings
from pnnjax.report.terminal import say, show
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.loading import open_run


def report(
    runs: tuple[Path, ...],
    /,
    out: Path | None = None,
    x: str | None = None,
    with_rows: bool = False,
) -> None:
    """Write the report of one run again, or a page that compares several.

    Args:
        runs: Run folders, or the folder of a sweep.
        out: The HTML file to write; by default the run's report.html, or comparison.html.
            A name that ends in .pdf, .png or .svg gets the plots alone.
        x: In a comparison, the setting on the axis, or epoch; by default the one that varies most.
        with_rows: Show the images that a run picked even if they are your own.
    """
    opened, left_out = [], []
    runs = tuple(path.expanduser() for path in runs)
    for path in runs:
        members = sorted(config.parent for config in path.glob("run-*/config.toml"))
        if not members and not (path / "grid.json").exists():
            opened.append(open_run(path))
        for member in members:
            try:
                (run := open_run(member)).require_figures()
                opened.append(run)
            except PnnjaxError as error:
                left_out.append(f"Left out {member.name}: {error}.")
    if not opened:
        raise PnnjaxError("no run has weights yet; give run folders, or continue the sweep")
    alone = opened[0].folder if len(opened) == 1 else None
    out = out or (alone / "report.html" if alone else Path("comparison.html"))
    write_report(opened, out, x=x, rows=with_rows)
    show(comparison(opened))
    failures = [
        f"{note.stem} failed: {note.read_text('utf-8')}"
        for path in runs
        for note in sorted(path.glob("run-*.failed"))
        if not RunFolder(note.with_suffix("")).finished
    ]
    say([*left_out, *failures, *selection_warnings(opened), f"Report: {out}"])
