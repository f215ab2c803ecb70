"""Self-contained HTML pages for one run and for several."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from html import escape
from typing import Any, cast

import numpy as np

from pnnjax.analysis.decisions import float64_outputs, regression_outputs
from pnnjax.data import is_named_dataset
from pnnjax.errors import PnnjaxError
from pnnjax.report import answers, glossary, sentences, tables
from pnnjax.report.advice import next_steps
from pnnjax.report.paths import with_short_paths, without_folders
from pnnjax.report.tables import Table
from pnnjax.runs.formats import FORMAT_VERSION
from pnnjax.runs.frames import frame_of, varied_settings
from pnnjax.runs.ownership import REPORT_OPENING
from pnnjax.runs.run import Run
from pnnjax.runs.setup import Setup
from pnnjax.runs.stored_rows import images_of
from pnnjax.training.records import Record, flag_of, is_final
from pnnjax.training.tasks import TASKS
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import taken

_MOST_IMAGES, _MOST_DRAWN_ROWS = 100, 20_000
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


def _page(title: str, parts: Iterable[str]) -> str:
    return (
        f'{REPORT_OPENING}<meta name="format_version" content="{FORMAT_VERSION}">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>"
        f"<h1>{escape(title)}</h1>\n" + "\n".join(parts) + "\n</body></html>\n"
    )


def run_page(run: Run, *, rows: bool = False) -> str:
    """The report of one run. It shows images of a user's own only if `rows` asks for them."""
    from pnnjax.report.drawing import as_svg
    from pnnjax.report.plots import stays_on_the_surface

    summary = _shareable(run)
    gap_terms = glossary.MARGIN_GAP if "log10_gamma" in summary else glossary.REGRESSION_GAP
    captions = ["The last evaluation is in float64, and the earlier ones in float32."]
    if stays_on_the_surface(run.history):
        captions.append("Every matrix's norm stayed at its radius.")
    settings = escape(without_folders(run.config.to_toml(), run.config))
    return _page(
        without_folders(f"pnnjax on {run.config.data}", run.config),
        [
            _answers(summary, weights_classes=bool(run.config.class_weight)),
            _table(answers.units_table(summary)),
            _table(_explained(tables.ladder(summary))),
            _paragraphs(sentences.remarks(summary)),
            _paragraphs([glossary.KINDS], "note"),
            _table(answers.class_table(summary, answers.CLASSES_ON_A_PAGE)),
            _paragraphs([" ".join(answers.class_remarks(summary))], "note"),
            _table(tables.metrics_table(summary)),
            as_svg(run_figure(run)),
            _paragraphs([" ".join([gap_terms, *captions])], "note"),
            _picked_images(run, rows or is_named_dataset(run.config.data)),
            _table(_explained(tables.gap_table(summary))),
            _paragraphs(sentences.conditions(summary, "the next section")),
            _list("Assumed, not checked", summary["assumptions"]),
            _list("Data", summary["notes"]),
            f"<details><summary>Settings</summary><pre>{settings}</pre></details>",
        ],
    )


def _answers(summary: Record, *, weights_classes: bool) -> str:
    """The first screen: three questions, each with a few sentences."""
    guaranteed = [*sentences.guarantees(summary), *answers.held_out_sentences(summary)]
    blocks = {
        "How good is it?": sentences.quality(summary),
        "What is guaranteed?": guaranteed,
        "What to try next": next_steps(summary, weights_classes=weights_classes),
    }
    cells = (f"<td><h2>{title}</h2>{_paragraphs(lines)}</td>" for title, lines in blocks.items())
    return f'<table class="answers"><tr>{"".join(cells)}</tr></table>'


def run_figure(run: Run) -> Any:
    """The plots of one run: its answers on the test rows, if they are at hand, and its history."""
    from pnnjax.report.fit_plots import plot_confusion, plot_predictions
    from pnnjax.report.plots import history_figure

    first, summary = None, run.summary
    if summary.get("confusion"):
        first = partial(plot_confusion, summary["confusion"], run.classes or ())
    elif run.classes is None and summary["test_rows"]:
        with suppress(PnnjaxError):
            first = partial(plot_predictions, *_true_and_predicted(run), summary.get("interval"))
    return history_figure(run.history, first)


def _true_and_predicted(run: Run) -> tuple[HostArray, HostArray]:
    problem, (centre, scale, log_gain) = run.setup_and_rows()[1], run.predictor.target
    outputs = float64_outputs(run.network, taken(problem.x_test, slice(_MOST_DRAWN_ROWS)))
    true, predicted = problem.y_test[:_MOST_DRAWN_ROWS], regression_outputs(*outputs, log_gain)
    return centre + scale * true.astype(float), centre + scale * np.asarray(predicted)


def _picked_images(run: Run, may_show: bool) -> str:
    """Draw an even sample of the picked images, if the rows are images."""
    from pnnjax.report.drawing import as_svg
    from pnnjax.report.plots import images_figure

    if run.picked is None or not len(run.picked) or len(run.encoding.shape) < 2:
        return ""
    if not may_show:
        return _paragraphs(["`pnnjax report RUN --with-rows` adds the picked images."], "note")
    count = min(len(run.picked), _MOST_IMAGES)
    shown = run.picked[np.linspace(0, len(run.picked) - 1, count).astype(int)]
    try:
        setup, problem = run.setup_and_rows()
    except PnnjaxError:
        return _paragraphs(["The picked images are left out, as the rows are not at hand."], "note")
    x, y = problem.counted
    if (images := images_of(taken(x, shown), setup)) is None:
        return ""
    caption = f"{count} of the {len(run.picked):,}, in the order of picking, under their labels."
    drawn = as_svg(images_figure(images, _labels_of(y[shown], setup)))
    return f"<h2>Picked images</h2>{drawn}{_paragraphs([caption], 'note')}"


def _labels_of(y: HostArray, setup: Setup) -> list[Any]:
    if setup.encoding.classes is not None:
        return setup.encoding.decode(y).tolist()
    return [f"{setup.target_centre + setup.target_scale * value:.3g}" for value in y.tolist()]


def _shareable(run: Run) -> Record:
    """The summary without the folders that its words name."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cleaned, value))
        return without_folders(value, run.config) if isinstance(value, str) else value

    return cast(Record, {key: cleaned(value) for key, value in run.summary.items()})


def _explained(table: Table) -> Table:
    rows = [[*row, glossary.meaning(row[0])] for row in table.rows]
    return Table(table.title, (*table.header, "what it is"), rows)


def comparison(runs: Sequence[Run]) -> Table:
    """One row for each run, with the settings in which they differ."""

    def row(run: Run, settings: dict[str, Any]) -> list[str]:
        summary, certificate = run.summary, run.summary["certificate"]
        unfinished = "" if is_final(summary) else f" (epoch {summary['epoch']})"
        shares = (summary.get(k) for k in ("baseline_error", "train_error", "test_error", "gap"))
        return [
            f"{run.folder.name if run.folder else ''}{unfinished}",
            " ".join(f"{name}={_text(value)}" for name, value in settings.items()),
            *("" if share is None else f"{share:.2%}" for share in shares),
            "" if certificate is None else tables.certificate_text(certificate),
            flag_of(summary) or "",
        ]

    measure = " or ".join(dict.fromkeys(TASKS[run.summary["task"]].measure for run in runs))
    gap = "gap in ramp loss" if all("log10_gamma" in run.summary for run in runs) else "gap"
    errors = (f"training {measure}", f"test {measure}")
    header = ("run", "settings", "baseline", *errors, gap, "certificate", "")
    return Table("Runs", header, list(map(row, runs, with_short_paths(varied_settings(runs)))))


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def selection_warnings(runs: Sequence[Run]) -> list[str]:
    """Why the least of several certificates is not yet a bound, and the runs' own warnings."""
    certified = [run for run in runs if run.summary["certificate"] is not None]
    count, parents = len(certified), {run.folder and run.folder.parent for run in certified}
    has_paid = len(parents) == 1 and all(
        run.summary.get("sweep_runs", 1) >= count and run.config.init is None for run in certified
    )
    warning = (
        "Each certificate holds for its own run at its own δ. To report the least of them, "
        f"certify that run again at δ/{count}."
    )
    own = dict.fromkeys(line for run in runs for line in _shareable(run).get("warnings", ()))
    flagged = sentences.flagged_runs([flag_of(run.summary) for run in runs])
    return [
        *flagged,
        *([warning] if count > 1 and not has_paid else []),
        *(f"Warning: {line}" for line in own),
    ]


def runs_figure(runs: Sequence[Run], x: str | None) -> Any:
    """The gap and the errors of several runs against a setting, or against the epoch."""
    from pnnjax.report.comparison import comparison_figure, default_axis

    settings = with_short_paths(varied_settings(runs))
    varied, finals = list(settings[0]), frame_of(settings, [[run.summary] for run in runs])
    x = x or default_axis(finals, varied)
    frame = frame_of(settings, [run.history for run in runs]) if x == "epoch" else finals
    return comparison_figure(frame, varied, x)


def comparison_page(runs: Sequence[Run], figure: Any) -> str:
    """The report that compares runs, around their `runs_figure`."""
    from pnnjax.report.drawing import as_svg

    has_margins = any("log10_gamma" in run.summary for run in runs)
    captions = [
        "Curves are means over seeds, geometric on the left, in bands of their range.",
        glossary.MARGIN_GAP if has_margins else glossary.REGRESSION_GAP,
        "The baseline is what a constant answer gets, and the certificate a bound on the error "
        "from the training rows alone. Each run's own report lists what its bounds assume.",
    ]
    parts = [as_svg(figure), _paragraphs(captions, "note"), _table(comparison(runs))]
    return _page(f"pnnjax: {len(runs)} runs", [*parts, _paragraphs(selection_warnings(runs))])
