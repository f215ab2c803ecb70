"""The self-contained HTML page of one run."""

from html import escape
from typing import Any, cast

from pnnjax.data import is_named_dataset
from pnnjax.evaluation.records import Record
from pnnjax.report import answers, glossary, sentences, tables
from pnnjax.report.advice import next_steps
from pnnjax.report.markup import html_list, html_page, html_table, paragraphs
from pnnjax.report.paths import without_folders
from pnnjax.report.run_pictures import picked_images, run_figure
from pnnjax.report.table import Table
from pnnjax.store.run import Run


def run_page(run: Run, *, rows: bool = False) -> str:
    """The report of one run. It shows images of a user's own only if `rows` asks for them."""
    from pnnjax.report.drawing import as_svg
    from pnnjax.report.plots import stays_on_the_surface

    summary = shareable(run)
    gap_terms = glossary.MARGIN_GAP if "log10_gamma" in summary else glossary.REGRESSION_GAP
    captions = ["The last evaluation is in float64, and the earlier ones in float32."]
    if stays_on_the_surface(run.history):
        captions.append("Every matrix's norm stayed at its radius.")
    settings = escape(without_folders(run.config.to_toml(), run.config))
    return html_page(
        without_folders(f"pnnjax on {run.config.data}", run.config),
        [
            _answers(summary, weights_classes=bool(run.config.class_weight)),
            html_table(answers.units_table(summary)),
            html_table(_explained(tables.ladder(summary))),
            paragraphs(sentences.remarks(summary)),
            paragraphs([glossary.KINDS], "note"),
            html_table(answers.class_table(summary, answers.CLASSES_ON_A_PAGE)),
            paragraphs([" ".join(answers.class_remarks(summary))], "note"),
            html_table(tables.metrics_table(summary)),
            as_svg(run_figure(run)),
            paragraphs([" ".join([gap_terms, *captions])], "note"),
            picked_images(run, rows or is_named_dataset(run.config.data)),
            html_table(_explained(tables.gap_table(summary))),
            paragraphs(sentences.conditions(summary, "the next section")),
            html_list("Assumed, not checked", summary["assumptions"]),
            html_list("Data", summary["notes"]),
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
    cells = (f"<td><h2>{title}</h2>{paragraphs(lines)}</td>" for title, lines in blocks.items())
    return f'<table class="answers"><tr>{"".join(cells)}</tr></table>'


def shareable(run: Run) -> Record:
    """The summary without the folders that its words name."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cleaned, value))
        return without_folders(value, run.config) if isinstance(value, str) else value

    return cast(Record, {key: cleaned(value) for key, value in run.summary.items()})


def _explained(table: Table) -> Table:
    rows = [[*row, glossary.meaning(row[0])] for row in table.rows]
    return Table(table.title, (*table.header, "what it is"), rows)
