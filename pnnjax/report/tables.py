"""The tables and sentences of a result, as plain text for the terminal and the page alike."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pnnjax.analysis.certification import Certification
from pnnjax.bounds import Result, format_log
from pnnjax.training.tracker import CLIP, Record

BOUND_NAMES = {
    "printed": "Theorem 4.3 as printed",
    "repaired": "Repaired bound",
    "tensor": "Tensor bound",
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def percent_up(value: float) -> str:
    """A bound as a percentage, rounded up so that what is printed still holds."""
    return f"{math.ceil(value * 10_000) / 100:.2f}%"


def certificate_text(value: float) -> str:
    """A certificate in a word."""
    return percent_up(value) if value < 1 else "vacuous"


def _estimate(name: str, error: float, rows: int) -> list[str]:
    # Agresti and Coull's standard error, which is not 0 when no row is wrong.
    middle = (error * rows + 2) / (rows + 4)
    spread = math.sqrt(middle * (1 - middle) / (rows + 4))
    return [name, f"{error:.2%} ± {spread:.2%}", "estimate", "", f"{rows:,}", ""]


def _bound(name: str, result: Result) -> list[str]:
    vacuous = result.log_value >= 0
    value = result.text if result.log_value > 0 else percent_up(float(result))
    return [name, value, result.kind, f"{result.delta:g}", f"{result.rows:,}", "vacuous" * vacuous]


def _ladder(title: str, rows: Sequence[Sequence[str]]) -> Table:
    return Table(title, ("", "value", "kind", "δ", "rows", ""), rows)


def ladder(summary: Record) -> Table:
    """From the printed bound down to the measured error."""
    rows = [
        _bound(BOUND_NAMES.get(key, key), Result.from_dict(bound["error"]))
        for key, bound in summary["bounds"].items()
    ]
    certificates = map(Result.from_dict, summary.get("certificates", {}).values())
    rows += [_bound(result.name, result) for result in certificates]
    if summary["task"] == "regression":
        for part, name, key in (("test", "Test", "test_rows"), ("train", "Training", "rows")):
            if (loss := summary[f"{part}_error"]) is not None:
                r2 = summary[f"{part}_r2"]
                note = "" if r2 is None else f"R² {r2:.3f}"
                rows.append(
                    [f"{name} loss", f"{loss:.2%}", "measured", "", f"{summary[key]:,}", note]
                )
        return _ladder(f"Clipped loss, min(1, (error / {CLIP:g} sd)²)", rows)
    return _ladder("Bounds on the true error, and measurements", rows + _measured(summary))


def _measured(record: Record) -> list[list[str]]:
    rows = [
        [
            "Training error",
            f"{record['train_error']:.2%}",
            "measured",
            "",
            f"{record['rows']:,}",
            "",
        ]
    ]
    if record["test_error"] is not None:
        rows.insert(0, _estimate("Test error", record["test_error"], record["test_rows"]))
    return rows


def certification_ladder(found: Certification) -> Table:
    """The same ladder for one certified network."""
    results = (found.tensor_margin, found.certificate, found.held_out)
    counts = {"rows": found.certificate.rows, "test_rows": found.held_out and found.held_out.rows}
    rows = [_bound(result.name, result) for result in results if result is not None]
    return _ladder(
        "Bounds on the true error, and measurements", rows + _measured(vars(found) | counts)
    )


def gap_table(summary: Record) -> Table:
    """The measured gap beside each bound on it."""
    rows = [
        [
            BOUND_NAMES.get(key, key),
            Result.from_dict(bound["gap"]).text,
            bound["gap"]["kind"],
            Result.from_dict(bound["complexity"]).text,
            "vacuous" * bound["vacuous"],
        ]
        for key, bound in summary["bounds"].items()
    ]
    if summary["gap"] is not None:
        rows.append(["Test minus training", f"{summary['gap']:.4f}", "measured", "", ""])
    title = "Gap in the clipped loss"
    if summary["task"] != "regression":
        title = f"Gap in ramp loss at margin γ = {format_log(-summary['level'] * math.log(2))}"
    return Table(title, ("", "gap", "kind", "complexity", ""), rows)


def guarantee(certificate: Result, candidates: int) -> str:
    """What the PAC-Bayes certificate says, in a sentence."""
    if certificate.log_value >= 0:
        return (
            "The PAC-Bayes certificate is vacuous: it guarantees nothing here. "
            "It needs --objective certificate, and gains from more rows and less depth."
        )
    power = candidates.bit_length() - 1
    count = f"2^{power}" if candidates == 2**power > 1024 else f"{candidates:,}"
    paid = f" It has paid for a choice among {count} candidate classes." * (candidates > 1)
    return (
        f"With probability at least {1 - (certificate.delta or 0):.12g} over the draw of the "
        f"{certificate.rows:,} counted training rows, this network's error on new rows from the "
        f"same distribution is at most {percent_up(float(certificate))}.{paid}"
    )


def remarks(summary: Record) -> list[str]:
    """The sentences that go under the tables."""
    layers = summary["layers"]
    outside = [f"W{j}" for j, layer in enumerate(layers, start=1) if not layer["feasible"]]
    state = f"{', '.join(outside)} violate" if outside else "The weights satisfy"
    lines = [
        f"{state} their constraints. Vacuous means that the bound on error is 1 (100%) or more."
    ]
    for key, bound in summary["bounds"].items():
        if failed := bound["error"]["failed"]:
            lines.append(f"{BOUND_NAMES.get(key, key)} is no bound here: {'; '.join(failed)}.")
    if "certificates" in summary:
        certificate = Result.from_dict(summary["certificates"]["certificate"])
        lines.append(guarantee(certificate, summary["candidates"]))
    elif "no_certificate" in summary:
        lines.append(f"No certificate: {summary['no_certificate']}.")
    if summary["epoch"] < summary["epochs"]:
        lines.append(f"Unfinished: these are float32 figures at epoch {summary['epoch']}.")
    return lines


def headline(summary: Record) -> str:
    """What was trained."""
    return (
        f"{summary['model']} of degree {summary['degree']:,} with {summary['parameters']:,} "
        f"weights, after {summary['epoch']} of {summary['epochs']} epochs"
    )
