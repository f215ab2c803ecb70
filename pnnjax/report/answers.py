"""What is said about each class, and about a regression's errors and intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pnnjax.bounds import format_log
from pnnjax.evaluation.records import Record
from pnnjax.report.record_keys import ClassFigures, figure
from pnnjax.report.table import Table
from pnnjax.report.tables import confidence, percent_up
from pnnjax.utils.messages import join_values

CLASSES_IN_A_TERMINAL, CLASSES_ON_A_PAGE = 5, 100
ON_AVERAGE = "That share is an average over new rows, and no promise for each row or kind of row."


def class_table(summary: Record, most: int) -> Table:
    """Each class's figures, or with more than `most` classes, those of the lowest recall."""
    entries = summary.get("per_class", [])
    title = "Each class"
    if len(entries) > most:
        title = f"The {most} classes of lowest recall, of {len(entries):,}"
        entries = sorted(entries, key=_known_recall)[:most]
    title += ", on the test rows" if summary.get("test_rows") else ""
    tested = ["", "recall", "at least", "precision", "at least"]
    header = tested if summary.get("test_rows") else [""]
    rows = [
        [
            str(entry["label"]),
            _of(_percent(entry["recall"]), entry["rows"]),
            _percent_down(entry["recall_bound"]),
            _of(_percent(entry["precision"]), entry["predicted_rows"]),
            _percent_down(entry["precision_bound"]),
        ][: len(header)]
        for entry in entries
    ]
    if any(entry.get("recall_certificate") is not None for entry in entries):
        header = [*header, "recall at least, by training rows"]
        for row, entry in zip(rows, entries, strict=True):
            row.append(_of(_percent_down(entry["recall_certificate"]), entry["counted_rows"]))
    return Table(title, header, rows if len(header) > 1 else [])


def class_remarks(summary: Record) -> list[str]:
    entries, lines = summary.get("per_class", []), []
    kinds = ("recall_bound", "precision_bound", "recall_certificate")
    if any(entry.get(kind) is not None for entry in entries for kind in kinds):
        classes = "both" if len(entries) == 2 else f"all {len(entries):,}"
        lines.append(
            f"Each column of “at least” holds for {classes} classes at once, with "
            f"{confidence(summary['delta'])} confidence."
        )
    if summary.get("test_rows"):
        lines += _lacking(entries, "rows", "A recall needs at least 1 test row of its class")
        lines += _lacking(
            entries, "predicted_rows", "A precision needs at least 1 test row given it"
        )
    if (area := summary.get("test_auc")) is not None:
        mean = ", as the mean of each class against the rest" if len(entries) > 2 else ""
        lines.append(f"The AUC on the test rows is {area:.4f}{mean}.")
    return lines


def held_out_sentences(summary: Record) -> list[str]:
    """State what the test rows guarantee for a classifier: overall, and for its worst class."""
    if (bound := summary.get("certificates", {}).get("held_out")) is None:
        return []
    lines = [
        f"The {bound['rows']:,} test rows guarantee, with {confidence(bound['delta'])} confidence, "
        f"an error of at most {percent_up(bound['value'])}."
    ]
    recalls = [entry["recall_bound"] for entry in summary.get("per_class", ())]
    if recalls and None not in recalls:
        least = _percent_down(min(recall or 0 for recall in recalls))
        lines.append(
            f"With the same confidence, they guarantee each class a recall of at least {least}."
        )
    return lines


def units_table(summary: Record) -> Table:
    """A regression's errors in its target's own units, beside predicting the mean."""
    rows = [
        [name, *(number(figure(summary, f"test_{part}{key}")) for part in ("", "baseline_"))]
        for name, key in (("RMSE", "rmse"), ("MAE", "mae"))
        if figure(summary, f"test_{key}") is not None
    ]
    if (r2 := summary.get("test_r2")) is not None and "test_baseline_r2" in summary:
        rows.append(["R²", f"{r2:z.3f}", f"{summary['test_baseline_r2']:z.3f}"])
    return Table("On the test rows", ("", "network", "guessing the mean"), rows)


def interval_sentence(record: Mapping[str, Any]) -> str:
    """State the interval with its rows and its confidence, or why there is none."""
    if (interval := record["interval"]) is None:
        return f"T{record['no_interval'][1:]}."
    width = interval["half_width"]
    text = format_log(math.log(width), up=True) if width else "0"
    rows = "test rows" if interval["rows_from"] == "test" else "training rows alone"
    return (
        f"The {interval['rows']:,} {rows} guarantee, with {confidence(interval['delta'])} "
        f"confidence, that at least {100 * interval['coverage']:g}% of new rows like them have "
        f"their target within {f'{float(text):,.0f}' if 1e4 <= width < 1e12 else text} of the "
        f"prediction. {ON_AVERAGE}"
    )


def _known_recall(entry: ClassFigures) -> float:
    known = (entry["recall"], entry.get("recall_certificate"), math.inf)
    return next(value for value in known if value is not None)


def _lacking(entries: Sequence[ClassFigures], key: str, need: str) -> list[str]:
    labels = [entry["label"] for entry in entries if not entry.get(key)]
    return [f"{need}, and there is none for {join_values(labels)}."] if labels else []


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if 1e4 <= value < 1e12 else f"{value:.4g}"


def _of(share: str, rows: int) -> str:
    return share and f"{share} of {rows:,}"


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def _percent_down(value: float | None) -> str:
    """A lower bound as a percentage, rounded down so that what is printed still holds."""
    return "" if value is None else f"{math.floor(value * 1000) / 10:.1f}%"
