"""Write reports on request."""

from collections.abc import Sequence
from pathlib import Path

from pnnjax.errors import PnnjaxError
from pnnjax.report.comparison_page import comparison_page, runs_figure
from pnnjax.report.page import run_page
from pnnjax.report.run_pictures import run_figure
from pnnjax.runs.formats import write_text
from pnnjax.runs.ownership import require_report
from pnnjax.runs.run import PathLike, Run
from pnnjax.utils.pictures import PICTURES, save_figure

_PAGES = (".html", ".htm", "")


def write_report(
    runs: Run | Sequence[Run], path: PathLike, *, x: str | None = None, rows: bool = False
) -> None:
    """Write a self-contained HTML page for one run, or one that compares several.

    It replaces an earlier report, but no other file.

    Args:
        runs: One run, or several to compare.
        path: The file. One that ends in .pdf, .png or .svg gets the plots alone.
        x: In a comparison, the setting on the axis, or "epoch"; by default the most varied.
        rows: Show the images that a run picked even if they are your own, and no named data set.

    Returns:
        Nothing.
    """
    runs, path = [runs] if isinstance(runs, Run) else runs, Path(path).expanduser()
    if not runs:
        raise PnnjaxError("there is no run to report on; give one or more")
    for run in runs:
        run.require_figures()
    if len(runs) == 1 and x not in (None, "epoch"):
        raise PnnjaxError(f"x = {x!r} needs several runs to compare; give more, or leave it out")
    is_picture = path.suffix.lower() in PICTURES
    if not (is_picture or path.suffix.lower() in _PAGES):
        raise PnnjaxError(
            f"{path} names no kind of report; end it in .html, or in one of {', '.join(PICTURES)} "
            "for the plots alone"
        )
    if is_picture:
        figure = run_figure(runs[0]) if len(runs) == 1 else runs_figure(runs, x)
        save_figure(figure, path)
    elif len(runs) == 1:
        write_text(path, run_page(runs[0], rows=rows), require_report)
    else:
        write_text(path, comparison_page(runs, runs_figure(runs, x)), require_report)
