"""`pnnjax report`."""

from pathlib import Path

from pnnjax.api.report import write_report
from pnnjax.errors import PnnjaxError
from pnnjax.report.page import comparison, selection_warnings
from pnnjax.report.terminal import say, show
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.loading import open_run


def report(runs: tuple[Path, ...], /, out: Path | None = None, x: str | None = None) -> None:
    """Write the report of one run again, or a page that compares several.

    Args:
        runs: Run folders, or the folder of a sweep.
        out: The HTML file to write; by default the run's report.html, or comparison.html.
            A name that ends in .pdf gets the plots alone.
        x: In a comparison, the setting on the axis, or epoch; by default the one that varies most.
    """
    members = [sorted(path.glob("run-*/checkpoints")) for path in runs]
    folders = [
        folder
        for path, found in zip(runs, members, strict=True)
        for folder in [checkpoints.parent for checkpoints in found] or [path]
    ]
    if not folders:
        raise PnnjaxError("no run was named; give one or more run folders")
    opened = [open_run(folder) for folder in folders]
    out = out or (folders[0] / "report.html" if len(folders) == 1 else Path("comparison.html"))
    write_report(opened, out, x=x)
    show(comparison(opened))
    failures = [
        f"{note.stem} failed: {note.read_text('utf-8')}"
        for path in runs
        for note in sorted(path.glob("run-*.failed"))
        if not RunFolder(note.with_suffix("")).finished
    ]
    say([*failures, *selection_warnings(opened), f"Report: {out}"])
