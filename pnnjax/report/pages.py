"""Write reports: a self-contained HTML page for one run or several, a picture, or a table.

A page is made to be sent on, so all its text is escaped, and it names no folder of this machine.
The plotting modules are imported where they are used, as a table has no need of Matplotlib.
"""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.data import is_named_dataset
from pnnjax.errors import PnnjaxError, one_line
from pnnjax.evaluation.measurements import Measurements
from pnnjax.report import sentences, tables
from pnnjax.report.answers import answer_questions
from pnnjax.report.frames import build_frame, list_varied_settings, strip_folders
from pnnjax.report.outcomes import describe_range_ends, read_outcome, read_tuning
from pnnjax.report.seed_table import TABLE_FORMATS, SeedTable, write_table
from pnnjax.report.wording import (
    GLOSSARY,
    KINDS_OF_NUMBER,
    TASK_TERMS,
    Table,
    format_cell,
    format_certificate,
    format_gamma,
)
from pnnjax.store.formats import FORMAT_VERSION, REPORT_OPENING, require_report, write_text
from pnnjax.store.run import PathLike, Run
from pnnjax.store.spec import recover_images
from pnnjax.utils.blocks import take_rows
from pnnjax.utils.files import PICTURES, remove_titles, save_figure

_PAGE_SUFFIXES = (".html", ".htm", "")
_MAX_IMAGES = 100
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem;
       color: #1a1a1a; background: white }
h1 { font-size: 1.5rem; margin-bottom: 0 } h2 { font-size: 1.1rem; margin: 1.6rem 0 .4rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .2rem 1.4rem .2rem 0; text-align: left; border-bottom: 1px solid #ddd }
.note { color: #555; font-size: .9rem }
td:first-child, td:nth-child(2) { white-space: nowrap }
.answers { width: 100%; table-layout: fixed } .answers p { margin: .4rem 0 }
.answers td { white-space: normal; vertical-align: top; padding-bottom: .8rem }
svg { width: 100%; height: auto; margin-top: 1rem } pre { background: #f5f5f5; padding: 1rem }
"""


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
    if path.suffix.lower() in TABLE_FORMATS:
        write_table(SeedTable.from_outcomes(list(map(read_outcome, runs)), columns), path)
        return
    if len(runs) == 1 and x not in (None, "epoch"):
        raise PnnjaxError(f"x = {x!r} needs several runs to compare; give more, or leave it out")
    if path.suffix.lower() not in (*PICTURES, *_PAGE_SUFFIXES):
        raise PnnjaxError(
            f"{path} names no kind of report; end it in .html, in one of {', '.join(PICTURES)} "
            f"for the plots alone, or in one of {', '.join(TABLE_FORMATS)} for a table"
        )

    from pnnjax.report.run_plots import draw_run

    is_one = len(runs) == 1 and not columns
    try:
        if path.suffix.lower() in PICTURES:
            figure = draw_run(runs[0]) if is_one else _draw_runs(runs, x, columns)
            if not titles:
                remove_titles(figure)
            save_figure(figure, path)
        elif is_one:
            write_text(path, render_run_page(runs[0], rows=rows), require_report)
        else:
            write_text(path, _render_comparison_page(runs, x, columns), require_report)
    except RuntimeError as error:  # That is how Matplotlib says that LaTeX or a font has failed.
        raise PnnjaxError(
            f"{path} could not be drawn ({one_line(error)}); check Matplotlib's settings, such as "
            "text.usetex in your matplotlibrc"
        ) from error


# The page of one run.


def render_run_page(run: Run, *, rows: bool = False) -> str:
    """Return the HTML report of one run. It shows a user's own images only if `rows` is set."""
    from pnnjax.report.axes import render_svg
    from pnnjax.report.run_plots import draw_run

    def shareable(*lines: str) -> list[str]:
        return [strip_folders(line, run.config) for line in lines]

    data = sentences.ReportData.from_run(run)
    found, config = data.found, run.config
    answers = answer_questions(run).items()
    cells = (
        f"<td><h2>{title}</h2>{_paragraphs(shareable(*lines))}</td>" for title, lines in answers
    )
    caption = tables.get_terms(found).gap_caption
    caption += " The last evaluation is in float64, and the earlier ones in float32."
    settings = escape(strip_folders(config.to_toml(), config))
    return _page(
        strip_folders(f"pnnjax on {config.data}", config),
        f'<table class="answers"><tr>{"".join(cells)}</tr></table>',
        _paragraphs(shareable(*sentences.list_warnings(data))),
        render_svg(draw_run(run)),
        _note(caption),
        _table(tables.tabulate_regression(found)),
        _table(_add_glossary(tables.tabulate_errors(found))),
        _paragraphs(shareable(*sentences.list_remarks(data))),
        _note(KINDS_OF_NUMBER),
        _table(tables.tabulate_classes(found, tables.MAX_CLASSES_ON_PAGE)),
        _note(" ".join(sentences.list_class_remarks(data))),
        _table(tables.tabulate_metrics(found)),
        _render_picked_images(run, may_show=rows or is_named_dataset(config.data)),
        _table(_add_glossary(tables.tabulate_gap(found))),
        _paragraphs(sentences.state_conditions(run, "the next section")),
        _list("Assumed, not checked", shareable(*run.summary["assumptions"])),
        _list("Data", shareable(*run.summary["notes"])),
        f"<details><summary>Settings</summary><pre>{settings}</pre></details>",
    )


def _add_glossary(table: Table) -> Table:
    """Add a column that explains each row, for a reader who has not opened the manual."""
    rows = [
        [name, *cells, GLOSSARY.get(name) or GLOSSARY.get(name.split()[0], "")]
        for name, *cells in table.rows
    ]
    return Table(table.title, (*table.header, "what it is"), rows)


def _render_picked_images(run: Run, *, may_show: bool) -> str:
    """Show an evenly spaced sample of the picked rows, if they are images."""
    from pnnjax.report.axes import render_svg
    from pnnjax.report.run_plots import draw_images

    if run.picked is None or not len(run.picked) or len(run.encoding.shape) < 2:
        return ""
    if not may_show:
        return _note("`pnnjax report RUN --with-rows` adds the picked images.")
    count = min(len(run.picked), _MAX_IMAGES)
    shown = run.picked[np.linspace(0, len(run.picked) - 1, count).astype(int)]
    try:
        spec, (x, y) = run.spec, run.problem.counted
    except PnnjaxError:
        return _note("The picked images are left out, as the rows are not at hand.")
    images = recover_images(take_rows(x, shown), spec)
    if images is None:
        return ""
    if run.classes is None:
        labels = [f"{spec.target_centre + spec.target_scale * v:.3g}" for v in y[shown].tolist()]
    else:
        labels = run.encoding.decode(y[shown]).tolist()
    caption = f"{count} of the {len(run.picked):,}, in the order of picking, under their labels."
    return f"<h2>Picked images</h2>{render_svg(draw_images(images, labels))}{_note(caption)}"


# The page that compares several runs.


def _render_comparison_page(runs: Sequence[Run], x: str | None, columns: Sequence[str]) -> str:
    from pnnjax.report.axes import render_svg

    has_classifier = any(run.classes is not None for run in runs)
    captions = [
        "Each point is the mean over the seeds that finished, shown with their range.",
        TASK_TERMS["classification" if has_classifier else "regression"].gap_caption,
        "The baseline is what a constant answer gets, and the certificate a bound on the error "
        "from the training rows alone. Each run's own report lists what its bounds assume.",
    ]
    return _page(
        f"pnnjax: {len(runs)} runs",
        render_svg(_draw_runs(runs, x, columns)),
        _paragraphs(captions, "note"),
        _table(tabulate_runs(runs)),
        _paragraphs(list_comparison_warnings(runs)),
    )


def _draw_runs(runs: Sequence[Run], x: str | None, columns: Sequence[str]) -> Any:
    """Plot these columns, or else the gap and the errors, against a setting or the epoch."""
    from pnnjax.report.sweep_plots import choose_axis, draw_comparison

    tuned, outcomes = read_tuning(runs)
    settings = [
        {name: value for name, value in own.items() if name not in tuned}
        for own in list_varied_settings(runs)
    ]
    varied = list(settings[0])
    # An unfinished run has no final values to average, so it is left out unless all are unfinished.
    finals = [[run.summary] if run.position.final else [] for run in runs]
    frame = build_frame(settings, finals if any(finals) else [[run.summary] for run in runs])
    x = x or choose_axis(frame, varied)
    if x == "epoch":
        frame = build_frame(settings, [run.history for run in runs])
    return draw_comparison(frame, varied, x, columns, describe_range_ends(outcomes))


def tabulate_runs(runs: Sequence[Run]) -> Table:
    """Tabulate each run's errors and certificate, with the settings in which the runs differ."""
    measured = [run.measurements for run in runs]
    measure = " or ".join(dict.fromkeys(tables.get_terms(found).measure for found in measured))
    errors = (f"training {measure}", f"test {measure}")
    header = ("run", "settings", "baseline", *errors, "gap", "certificate", "")
    return Table("Runs", header, list(map(_run_row, runs, measured, list_varied_settings(runs))))


def _run_row(run: Run, found: Measurements, settings: dict[str, Any]) -> list[str]:
    train, test = found.errors["train"], found.errors.get("test")
    losses = found.gap.losses if found.gap else None
    gap = format_cell(losses.gap if losses else None, "z.2%")
    if gap and losses and losses.log10_gamma is not None:
        gap += f" at {format_gamma(losses.log10_gamma)}"
    shares = (train.baseline, train.error, test.error if test else None)
    unfinished = "" if found.final else f" (epoch {run.position.epoch})"
    certificate = tables.get_certificate(found)
    return [
        f"{run.folder.name if run.folder else ''}{unfinished}",
        " ".join(
            f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in settings.items()
        ),
        *(format_cell(share, ".2%") for share in shares),
        gap,
        "" if certificate is None else format_certificate(certificate),
        found.flag or "",
    ]


def list_comparison_warnings(runs: Sequence[Run]) -> list[str]:
    """List the runs' own warnings, and warn if the least of their certificates is no bound.

    Choosing the least of N certificates needs a union bound. Only the runs of one sweep have had
    their δ divided for that.
    """
    lines = sentences.count_flagged_runs([run.measurements.flag for run in runs])
    lines += describe_range_ends(read_tuning(runs)[1])
    certified = [run for run in runs if "certificate" in run.measurements.certified]
    count, parents = len(certified), {run.folder and run.folder.parent for run in certified}
    is_one_sweep = len(parents) == 1 and all(
        run.spec.budget.provenance.sweep_runs >= count and run.config.init is None
        for run in certified
    )
    if count > 1 and not is_one_sweep:
        lines.append(
            "Each certificate holds for its own run at its own δ. To report the least of them, "
            f"certify that run again at δ/{count}."
        )
    own = (strip_folders(w, run.config) for run in runs for w in run.summary.get("warnings", ()))
    return lines + [f"Warning: {warning}" for warning in dict.fromkeys(own)]


# HTML elements.


def _page(title: str, *parts: str) -> str:
    return (
        f'{REPORT_OPENING}<meta name="format_version" content="{FORMAT_VERSION}">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>"
        f"<h1>{escape(title)}</h1>\n" + "\n".join(parts) + "\n</body></html>\n"
    )


def _table(table: Table) -> str:
    def row(cells: Iterable[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    if not table.rows:
        return ""
    body = row(table.header, "th") + "\n".join(row(cells, "td") for cells in table.rows)
    return f"<h2>{escape(table.title)}</h2><table>{body}</table>"


def _list(title: str, lines: Iterable[str]) -> str:
    return f"<h2>{title}</h2><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"


def _paragraphs(lines: Iterable[str], style: str = "") -> str:
    return "".join(f'<p class="{style}">{escape(line)}</p>' for line in lines)


def _note(text: str) -> str:
    return _paragraphs([text], "note")
