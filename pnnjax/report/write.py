"""Write reports on request."""

from collections.abc import Sequence
from pathlib import Path

from pnnjax.errors import PnnjaxError, one_line
from pnnjax.report.comparison_page import comparison_page, runs_figure
from pnnjax.report.page import run_page
from pnnjax.report.run_pictures import run_figure
from pnnjax.report.seed_table import SeedTable
from pnnjax.report.table_files import TABLES, write_table
from pnnjax.store.formats import require_report, write_text
from pnnjax.store.loading import read_outcome
from pnnjax.store.run import PathLike, Run
from pnnjax.utils.files import PICTURES, remove_titles, save_figure

_PAGES = (".html", ".htm", "")


def write_report(
    runs: Run | Sequence[Run],
    path: PathLike,
    *,
    x: str | None = None,
    columns: Sequence[str] = (),
    titles: bool = True,
    rows: bool = False,
) -> None:
    """Write a self-contained HTML page for one run, or one that compares several.

    It replaces an earlier report, but no other file.

    Args:
        runs: One run, or several to compare.
        path: The file. One that ends in .pdf, .png or .svg gets the plots alone, and one in .tex,
            .md or .csv a table of the mean and the standard deviation over seeds.
        x: In a comparison, the setting on the axis, or "epoch"; by default the most varied.
        columns: In a comparison, the columns of `Sweep.frame` to plot or tabulate.
        titles: Put a title over each plot of a picture.
        rows: Show the images that a run picked even if they are your own, and no named data set.

    Returns:
        Nothing.
    """
    runs, path = [runs] if isinstance(runs, Run) else runs, Path(path).expanduser()
    if not runs:
        raise PnnjaxError("there is no run to report on; give one or more")
    for run in runs:
        run.require_figures()
    if path.suffix.lower() in TABLES:
        write_table(SeedTable.of(list(map(read_outcome, runs)), columns), path)
        return
    if len(runs) == 1 and x not in (None, "epoch"):
        raise PnnjaxError(f"x = {x!r} needs several runs to compare; give more, or leave it out")
    if path.suffix.lower() not in (*PICTURES, *_PAGES):
        raise PnnjaxError(
            f"{path} names no kind of report; end it in .html, in one of {', '.join(PICTURES)} "
            f"for the plots alone, or in one of {', '.join(TABLES)} for a table"
        )
    try:
        _draw(runs, path, x, columns, titles=titles, rows=rows)
    except RuntimeError as error:  # That is how Matplotlib says that LaTeX or a font has failed.
        raise PnnjaxError(
            f"{path} could not be drawn ({one_line(error)}); check Matplotlib's settings, such as "
            "text.usetex in your matplotlibrc"
        ) from error


def _draw(
    runs: Sequence[Run],
    path: Path,
    x: str | None,
    columns: Sequence[str],
    *,
    titles: bool,
    rows: bool,
) -> None:
    is_one = len(runs) == 1 and not columns
    if path.suffix.lower() in PICTURES:
        figure = run_figure(runs[0]) if is_one else runs_figure(runs, x, columns)
        if not titles:
            remove_titles(figure)
        save_figure(figure, path)
    elif is_one:
        write_text(path, run_page(runs[0], rows=rows), require_report)
    else:
        write_text(path, comparison_page(runs, runs_figure(runs, x, columns)), require_report)
