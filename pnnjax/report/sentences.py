"""What a result means, in plain sentences for the terminal and the page alike."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from pnnjax.bounds import Result, format_log
from pnnjax.bounds.allowance import describe_divisors
from pnnjax.evaluation.budget import FAILED_CHECK
from pnnjax.evaluation.certificates import CERTIFICATES
from pnnjax.evaluation.problem import TASKS
from pnnjax.evaluation.records import Record
from pnnjax.report.answers import interval_sentence, number
from pnnjax.report.record_keys import figure, flag_of, is_final, unit_of
from pnnjax.report.tables import (
    BOUND_NAMES,
    baseline_on,
    bound_name,
    confidence,
    error_bounds,
    percent_up,
)
from pnnjax.store.spec import UNWEIGHTED
from pnnjax.utils.messages import pluralize

_ENDINGS = {"patience": ", when it stopped improving", "callback": ", when a callback ended it"}


def opening(summary: Record) -> list[str]:
    """What was trained, how well it does, and what is guaranteed."""
    return [*quality(summary), *guarantees(summary)]


def quality(summary: Record) -> list[str]:
    return [_trained(summary), _performance(summary)]


def guarantees(summary: Record) -> list[str]:
    if "interval" in summary and not summary.get("failed_checks"):
        return [interval_sentence(summary)]
    return [guarantee(summary)]


def _trained(summary: Record) -> str:
    unit, epochs = unit_of(summary), f"{summary['epoch']:,}"
    planned, rows = summary["epochs"], ""
    if "picking" in summary:
        planned = summary["picking"]["rounds"]
        rows = f" on {pluralize(summary['picked_rows'], 'row')} that it picked"
    if summary["epoch"] < planned:
        epochs += f" of {planned:,}"
    ending = _ENDINGS.get(summary.get("ended_by", ""), "")
    if is_final(summary) and "best_epoch" in summary:
        ending += f", and keeps the weights of {unit} {summary['best_epoch']:,}"
    kind, degree = "A ReLU" if summary["model"] == "mlp" else "A", ""
    if summary["degree"] is not None:
        kind, degree = "A polynomial", f"degree {summary['degree']:,}, "
    biases = " with biases" if summary.get("bias") else ""
    return (
        f"{kind} network ({summary['model']}{biases}, {degree}{summary['parameters']:,} weights) "
        f"trained for {epochs} {unit}{'' if epochs == '1' else 's'}{rows}{ending}."
    )


def _performance(summary: Record) -> str:
    task, part, where = TASKS[summary["task"]], "train", "its training rows"
    if summary["test_error"] is not None:
        part, where = "test", f"{summary['test_rows']:,} test rows"
    if "test_rmse" in summary and "test_baseline_rmse" in summary:
        own, means = summary["test_rmse"], summary["test_baseline_rmse"]
        link = "no better than" if own >= means else "against"
        return (
            f"Its RMSE on {where} is {number(own)}, {link} {number(means)} for guessing the mean."
        )
    error, baseline = figure(summary, f"{part}_error"), baseline_on(part, summary)
    sentence = f"Its {task.measure} on {where} is {error:.1%}"
    if baseline is None:
        return f"{sentence}."
    link = "no better than" if error >= baseline else "against"
    return f"{sentence}, {link} {baseline:.1%} for {task.baseline_rule}."


def guarantee(summary: Record) -> str:
    """What the training rows alone guarantee, or why that is worth nothing here."""
    measure, baseline = TASKS[summary["task"]].measure, summary.get("baseline_error", 1.0)
    if summary.get("failed_checks"):
        flag = f"It is {flag_of(summary)}. " if flag_of(summary) else ""
        return f"{flag}It has no bound, as {FAILED_CHECK}; the warning below says which."
    if summary.get("classes_predicted") == 1:
        return "It gives every training row the same class, so no bound on it is worth quoting."
    if summary["train_error"] >= baseline:
        return "It is no better than the baseline, so no bound on its error is worth quoting."
    results = {key: result for key, _, result in error_bounds(summary)}
    # Named in advance: the least of several bounds would cost δ for each.
    headline = results.get("certificate") or results.get("tensor") or results.get("peeling")
    if headline is None:
        return "It has no certificate."
    if headline.log_value >= math.log(baseline):
        advice = f"; try {_advice(summary)}" if "certificate" in results else ""
        return f"The training rows alone guarantee no lower {measure} than the baseline's{advice}."
    doubt = " (but read the warning below)" if summary.get("warnings") else ""
    return (
        f"The training rows alone guarantee, with {confidence(headline.delta or 0)} confidence, "
        f"that its {measure} on new rows like them is at most {percent_up(float(headline))}{doubt}."
    )


def flagged_runs(flags: Sequence[str | None]) -> list[str]:
    """Count the runs that have learned nothing, from the `flag_of` each."""
    counts = Counter(filter(None, flags)).items()
    return [f"Warning: {count} of the {len(flags)} runs ended {flag}." for flag, count in counts]


def _advice(summary: Record) -> str:
    """What could lower the certificate, leaving out what was done or is not known not to be."""
    ways = ["more rows"]
    if "picked_rows" not in summary:
        ways.insert(0, "--pick-rows auto")
    if (summary.get("degree") or 1) > 1:
        ways.append("less depth")
    return " or ".join(filter(None, [", ".join(ways[:-1]), ways[-1]]))


def remarks(summary: Record) -> list[str]:
    """The sentences that go under the table."""
    lines = [*_compression(summary), *_vacuous(summary), *_complexities(summary), *_gap(summary)]
    for _, name, result in error_bounds(summary):
        if result.failed:
            lines.append(f"{name} is no bound here: {'; '.join(result.failed)}.")
    lines += [*_objective_choices(summary), *_withheld(summary)]
    if (seen := summary.get("seen_test_rows")) and "held_out" in summary["certificates"]:
        lines.append(
            f"The held-out bound counts {pluralize(seen, 'test row')} as wrong, for repeating "
            "another row."
        )
    layers = enumerate(summary.get("layers", ()), start=1)
    if outside := [f"W{j}" for j, layer in layers if not layer["feasible"]]:
        lines.append(f"These matrices violate their constraints: {', '.join(outside)}.")
    if UNWEIGHTED in summary["assumptions"]:
        lines.append(UNWEIGHTED)
    if "precision" in summary and not is_final(summary):
        lines.append(
            f"Unfinished: these are float32 figures at {unit_of(summary)} {summary['epoch']}."
        )
    return lines + [f"Warning: {warning}" for warning in summary.get("warnings", ())]


def conditions(summary: Record, where: str) -> list[str]:
    """The confidence, the main assumptions, and where to find them all."""
    if not (any(error_bounds(summary)) or summary.get("interval")):
        return []
    return [
        f"Each bound may fail with probability δ = {summary['delta']:g}, and assumes that the rows "
        f"are independent draws; {where} lists all the assumptions.",
        describe_divisors(
            summary.get("benchmark"),
            summary["candidates"]
            // summary.get("sweep_runs", 1)
            // summary.get("picking", {}).get("plans", 1),
            summary.get("sweep_runs", 1),
            summary.get("picking", {}).get("plans"),
        ),
    ]


def _compression(summary: Record) -> list[str]:
    if "picked_rows" not in summary or "certificate" not in summary.get("certificates", {}):
        return []
    picked, size = summary["picked_rows"], summary["compression_size"]
    return [
        f"The certificate counts {pluralize(size, 'row')} of {summary['rows']:,}: the {picked:,} "
        f"that were picked, and {size - picked:,} more that the network gets wrong."
    ]


def _vacuous(summary: Record) -> list[str]:
    names, counts = [], summary.get("log10_rows_needed", {})
    for key, name, result in error_bounds(summary):
        if result.log_value >= 0:
            needed = counts.get(key)
            names.append(name if needed is None else f"{name} ({_rows_text(needed)})")
    if not names:
        return []
    has_counts = any(needed is not None for needed in counts.values())
    legend = (
        ", each with the rows that would bring it under 100% at these margins" if has_counts else ""
    )
    return [f"Left out as vacuous{legend}: {', '.join(names)}."]


def _rows_text(log10: float) -> str:
    if log10 < 7:
        return f"{float(f'{10**log10:.2g}'):,.0f}"
    return format_log(log10 * math.log(10))


def _complexities(summary: Record) -> list[str]:
    stored = {key: bound["complexity"] for key, bound in summary["bounds"].items()}
    return complexity_sentence({key: Result.from_dict(each) for key, each in stored.items()})


def complexity_sentence(found: Mapping[str, Result]) -> list[str]:
    """State each bound on the Rademacher complexity, which is what Theorem 4.3 itself is about."""
    parts = []
    for key, each in found.items():
        doubt = "" if each.kind == "bound" else ", which is no bound here"
        parts.append(f"{bound_name(key, each.kind)} gives {each.text}{doubt}")
    lead = "Rademacher complexity of the class at the default radii, to which the network is scaled"
    return [f"{lead}: {'; '.join(parts)}."] if parts else []


def _objective_choices(summary: Record) -> list[str]:
    choices = summary.get("objective_choices", {})
    if "log10_margin" in choices:
        gamma = format_log(choices["log10_margin"] * math.log(10))
        return [f"It was trained on the hinge loss at γ = {gamma}."]
    if name := choices.get("bound"):
        return [f"It was trained to minimise this bound: {BOUND_NAMES.get(name, name)}."]
    return []


def _gap(summary: Record) -> list[str]:
    return [
        f"{BOUND_NAMES.get(key, key)}: the true loss exceeds the training loss by at most "
        f"{percent_up(bound['gap']['value'])}; the measured gap is {bound['measured_gap']:.2%}."
        for key, bound in summary["bounds"].items()
        if not bound["vacuous"] and bound["gap"]["kind"] == "bound"
        if bound.get("measured_gap") is not None
    ]


def _withheld(summary: Record) -> list[str]:
    if summary.get("failed_checks"):
        return []  # The warnings give the reason.
    reasons = {
        "No bound from the radii": summary.get("no_bounds"),
        "No certificate": summary.get("no_certificate"),
        "No randomised certificate": summary.get("no_randomised"),
        "No held-out bound": summary.get("no_held_out"),
        "No bounds from your metrics": summary.get("no_own_bounds"),
    }
    for key, reason in summary.get("withheld", {}).items():
        if key not in CERTIFICATES and reason != summary.get("no_certificate"):
            reasons[f"No bound from {key}"] = reason
    return [f"{lead}: {reason}." for lead, reason in reasons.items() if reason]
