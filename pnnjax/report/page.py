"""Self-contained HTML pages for one run and for several."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import fields
from html import escape
from typing import Any

from pnnjax.report import sentences, tables
from pnnjax.report.tables import Table
from pnnjax.runs.config import Config
from pnnjax.runs.formats import FORMAT_VERSION
from pnnjax.runs.run import Run
from pnnjax.training.course import is_final

_OPENING = '<!doctype html><html lang="en"><head><meta charset="utf-8"><!-- pnnjax report -->'
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem;
       color: #1a1a1a; background: white }
h1 { font-size: 1.5rem; margin-bottom: 0 } h2 { font-size: 1.1rem; margin: 1.6rem 0 .4rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .2rem 1.4rem .2rem 0; text-align: left; border-bottom: 1px solid #ddd }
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


def _svg(figure: Any) -> str:
    import matplotlib

    drawn = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pnnjax"}):
        figure.savefig(
            drawn, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return drawn.getvalue()[drawn.getvalue().index("<svg") :]


def _page(title: str, parts: Iterable[str]) -> str:
    return (
        f'{_OPENING}<meta name="format_version" content="{FORMAT_VERSION}">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>"
        f"<h1>{escape(title)}</h1>\n" + "\n".join(parts) + "\n</body></html>\n"
    )


def is_report(content: bytes) -> bool:
    """Whether this module wrote the file."""
    return content.startswith(_OPENING.encode())


def run_page(run: Run) -> str:
    """The report of one run."""
    from pnnjax.report.plots import history_figure

    summary = run.summary
    return _page(
        f"pnnjax on {run.config.data}",
        [
            f"<p>{escape(' '.join(sentences.opening(summary)))}</p>",
            _table(tables.ladder(summary)),
            _table(tables.metrics_table(summary)),
            _table(tables.gap_table(summary)),
            *(f"<p>{escape(line)}</p>" for line in sentences.remarks(summary)),
            _svg(history_figure(run.history)),
            "<p>Margins and γ are those of the network with each matrix scaled to its default "
            "radius. The last evaluation is in float64 and the earlier ones in float32.</p>",
            _list("Assumed, not checked", summary["assumptions"]),
            _list("Data", summary["notes"]),
            f"<details><summary>Settings</summary><pre>{escape(run.config.to_toml())}</pre></details>",
        ],
    )


def comparison(runs: Sequence[Run]) -> Table:
    """One row for each run, with the settings in which they differ."""
    varying = [f.name for f in fields(Config) if len({getattr(r.config, f.name) for r in runs}) > 1]

    def row(number: int, run: Run) -> list[str]:
        summary, certificate = run.summary, run.summary["certificate"]
        unfinished = "" if is_final(summary) else f" (epoch {summary['epoch']})"
        values = {name: v for name in varying if (v := getattr(run.config, name)) is not None}
        errors = (summary.get(key) for key in ("baseline_error", "train_error", "test_error"))
        return [
            f"{number}. {run.folder.name if run.folder else ''}{unfinished}",
            *("" if error is None else f"{error:.2%}" for error in errors),
            "" if certificate is None else tables.certificate_text(certificate),
            " ".join(
                f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items()
            ),
        ]

    header = (
        "run",
        "baseline",
        "training error",
        "test error",
        "certificate",
        "settings that differ",
    )
    return Table("Runs", header, [row(number, run) for number, run in enumerate(runs, start=1)])


def selection_warnings(runs: Sequence[Run]) -> list[str]:
    """Why the least of several certificates is not yet a bound."""
    count = sum(run.summary["certificate"] is not None for run in runs)
    warning = (
        "Each certificate holds for its own run at its own δ. To report the least of them, "
        f"certify that run again at δ/{count}."
    )
    return [warning] if count > 1 else []


def comparison_page(runs: Sequence[Run]) -> str:
    """The report that compares runs."""
    from pnnjax.report.plots import comparison_figure

    parts = [_table(comparison(runs)), *(f"<p>{line}</p>" for line in selection_warnings(runs))]
    figure = _svg(comparison_figure([run.history for run in runs]))
    return _page(f"pnnjax: {len(runs)} runs", [*parts, figure])
