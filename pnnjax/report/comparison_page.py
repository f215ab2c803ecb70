"""The table, the plots and the page that compare several runs."""

from collections.abc import Sequence
from typing import Any

from pnnjax.evaluation.problem import TASKS
from pnnjax.report import glossary, sentences, tables
from pnnjax.report.frames import frame_of, varied_settings
from pnnjax.report.markup import html_page, html_table, paragraphs
from pnnjax.report.page import shareable
from pnnjax.report.paths import with_short_paths
from pnnjax.report.record_keys import flag_of, is_final
from pnnjax.report.table import Table
from pnnjax.store.run import Run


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
    own = dict.fromkeys(line for run in runs for line in shareable(run).get("warnings", ()))
    flagged = sentences.flagged_runs([flag_of(run.summary) for run in runs])
    return [
        *flagged,
        *([warning] if count > 1 and not has_paid else []),
        *(f"Warning: {line}" for line in own),
    ]


def runs_figure(runs: Sequence[Run], x: str | None, columns: Sequence[str] = ()) -> Any:
    """The gap and the errors of several runs, or these columns, against a setting or the epoch."""
    from pnnjax.report.comparison import comparison_figure, default_axis

    settings = with_short_paths(varied_settings(runs))
    # A run that stopped early or diverged has no final figures to average, unless none has.
    ended = [[run.summary] if run.unfinished_at is None else [] for run in runs]
    varied = list(settings[0])
    finals = frame_of(settings, ended if any(ended) else [[run.summary] for run in runs])
    x = x or default_axis(finals, varied)
    frame = frame_of(settings, [run.history for run in runs]) if x == "epoch" else finals
    return comparison_figure(frame, varied, x, columns)


def comparison_page(runs: Sequence[Run], figure: Any) -> str:
    """The report that compares runs, around their `runs_figure`."""
    from pnnjax.report.drawing import as_svg

    has_margins = any("log10_gamma" in run.summary for run in runs)
    captions = [
        "Each point is the mean over the seeds that finished, shown with their range.",
        glossary.MARGIN_GAP if has_margins else glossary.REGRESSION_GAP,
        "The baseline is what a constant answer gets, and the certificate a bound on the error "
        "from the training rows alone. Each run's own report lists what its bounds assume.",
    ]
    parts = [as_svg(figure), paragraphs(captions, "note"), html_table(comparison(runs))]
    return html_page(f"pnnjax: {len(runs)} runs", [*parts, paragraphs(selection_warnings(runs))])
