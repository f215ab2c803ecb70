"""Say in plain sentences what a result means, for the terminal and the page alike.

The sentences answer three questions: how good the network is, what is guaranteed, and what to try
next. The remarks then explain what the tables leave out, such as vacuous or withheld bounds.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, cast

from pnnjax.analysis.certification import Certification
from pnnjax.bounds import Result, format_log
from pnnjax.bounds.allowance import describe_divisors
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import FAILED_CHECK
from pnnjax.evaluation.certificates import BUILT_IN_CERTIFICATES
from pnnjax.evaluation.intervals import USUAL_COVERAGE, Intervals
from pnnjax.evaluation.measurements import (
    ClassifierMeasurements,
    Measurements,
    RegressionMeasurements,
)
from pnnjax.report.tables import (
    get_class_bounds,
    get_per_class,
    get_robustness,
    get_terms,
    list_error_bounds,
)
from pnnjax.report.wording import (
    BOUND_NAMES,
    format_amount,
    format_confidence,
    name_class_bound,
    percent_down,
    percent_up,
)
from pnnjax.store.spec import UNWEIGHTED
from pnnjax.utils.messages import join_values, pluralize

if TYPE_CHECKING:  # `pnnjax train --help` imports this module, and need not wait for that one.
    from pnnjax.store.config import Config
    from pnnjax.store.run import Run

_ENDINGS = {"patience": ", when it stopped improving", "callback": ", when a callback ended it"}
# A class counts as neglected if its recall is under the first, and its share of rows the second.
_LOW_RECALL, _RARE = 0.5, 0.2


@dataclass(frozen=True, kw_only=True)
class ReportData:
    """What the sentences need to know, whether it comes from a run or from `certify`.

    Attributes:
        found: The errors and the bounds.
        delta: The probability with which each of those bounds may fail.
        degree: The degree of the network, if it is known.
        warnings: Reasons to doubt the result.
        weighted: Whether training weighted the rows or the classes.
        config: The run's settings, if they are at hand.
        objective_choices: What the objective chose, such as its margin.
        unfinished_at: The epoch or round of the measurements, if their run has not ended.
    """

    found: Measurements
    delta: float
    degree: int | None
    warnings: Sequence[str]
    weighted: bool
    config: "Config | None" = None
    objective_choices: Mapping[str, Any] = field(default_factory=dict)
    unfinished_at: int | None = None

    @classmethod
    def from_run(cls, run: "Run") -> Self:
        """Describe a run's last evaluation."""
        return cls(
            found=run.measurements,
            # The stored bounds hold at the δ stored with them, even if config.toml is edited.
            delta=run.summary["delta"],
            degree=run.summary["degree"],
            warnings=run.summary.get("warnings", ()),
            weighted=_was_weighted(run),
            config=run.config,
            objective_choices=run.spec.objective_choices,
            unfinished_at=run.unfinished_at,
        )

    @classmethod
    def from_certification(cls, certification: Certification, run: "Run | None") -> Self:
        """Describe what `certify` found, for a run or else for an export."""
        found = cast(Measurements, certification.measurements)
        certificates = dict(found.certificates)
        if certification.randomised_certificate is None:
            certificates.pop("randomised", None)  # Any reason for that is among the warnings.
        return cls(
            found=replace(found, certificates=certificates),
            delta=certification.delta,
            degree=run.weights.description["degree"] if run else None,
            warnings=certification.warnings,
            weighted=run is not None and _was_weighted(run),
        )


def _was_weighted(run: "Run") -> bool:
    return run.spec.weighted or bool(run.config.class_weight)


# How good is it?


def describe_training(run: "Run") -> str:
    """Say which network was trained, for how long, and why training ended if that was early."""
    # The model and the epochs are taken from the summary, as config.toml may have been edited.
    found, position, plan, summary = run.measurements, run.position, run.spec.plan, run.summary
    kind, degree = "A ReLU" if summary["model"] == "mlp" else "A", ""
    if summary["degree"] is not None:
        kind, degree = "A polynomial", f"degree {summary['degree']:,}, "
    biases = " with biases" if run.config.bias else ""
    network = f"{summary['model']}{biases}, {degree}{summary['parameters']:,} weights"

    planned, length = plan.rounds if plan else summary["epochs"], f"{position.epoch:,}"
    if position.epoch < planned:
        length += f" of {planned:,}"
    length += f" {found.unit}" if length == "1" else f" {found.unit}s"
    if found.picked_rows is not None:
        length += f" on {pluralize(found.picked_rows, 'row')} that it picked"
    ending = _ENDINGS.get(position.ended_by or "", "")
    if position.final and position.best_epoch is not None:
        ending += f", and keeps the weights of {found.unit} {position.best_epoch:,}"
    return f"{kind} network ({network}) trained for {length}{ending}."


def describe_performance(found: Measurements) -> str:
    """Compare the network with a constant answer, on the test rows if there are any."""
    terms, errors, where = get_terms(found), found.errors["train"], "its training rows"
    if "test" in found.errors:
        errors = found.errors["test"]
        where = f"{errors.rows:,} test rows"
    measure, own, baseline, write = terms.measure, errors.error, errors.baseline, _percent
    in_units = found.task.test_errors if isinstance(found.task, RegressionMeasurements) else None
    if in_units and in_units.rmse is not None and in_units.baseline_rmse is not None:
        measure, own, baseline, write = "RMSE", in_units.rmse, in_units.baseline_rmse, format_amount
    sentence = f"Its {measure} on {where} is {write(own)}"
    if baseline is None:
        return f"{sentence}."
    link = "no better than" if own >= baseline else "against"
    return f"{sentence}, {link} {write(baseline)} for guessing the {terms.baseline}."


def _percent(value: float) -> str:
    return f"{value:.1%}"


def describe_robustness(found: Measurements) -> list[str]:
    """Under `robust`, give the clean, attacked and certified accuracy on the test rows."""
    if (robust := get_robustness(found)) is None:
        return []
    parts = [f"{robust.clean:.1%} without an attack"]
    if robust.attacked is not None:
        parts.append(f"{robust.attacked:.1%} under a gradient attack")
    if robust.certified is not None:
        parts.append(f"provably at least {percent_down(robust.certified)} under any attack")
    lines = [
        f"When each test row may move by {robust.epsilon:g} in ℓ2, its accuracy is "
        f"{join_with(parts, 'and')}."
    ]
    if robust.certified != robust.certified_on_ball:
        lines.append(
            "Those attacks keep the numbers within their range. Without that limit, "
            f"{percent_down(robust.certified_on_ball)} is certified."
        )
    if robust.why_loose:
        lead = "Nothing is certified" if robust.certified is None else "That certificate is loose"
        lines.append(f"{lead}: {robust.why_loose}.")
    return lines


def count_flagged_runs(flags: Sequence[str | None]) -> list[str]:
    """Warn of the runs that have learned nothing, given the `Measurements.flag` of each run."""
    counts = Counter(filter(None, flags)).items()
    return [f"Warning: {count} of the {len(flags)} runs ended {flag}." for flag, count in counts]


# What is guaranteed?


def state_guarantee(data: ReportData) -> str:
    """State the main guarantee, or why there is none that is worth quoting.

    That is a regression's interval if it has one, and otherwise a bound from the training rows.
    """
    found, task = data.found, data.found.task
    measure, baseline = get_terms(found).measure, _training_baseline(found)
    if found.failed_checks:
        flag = f"It is {found.flag}. " if found.flag else ""
        return f"{flag}It has no bound, as {FAILED_CHECK}; the warning below says which."
    if isinstance(task, RegressionMeasurements) and task.intervals:
        return state_interval(task.intervals, USUAL_COVERAGE)
    if _predicts_one_class(found):
        return "It gives every training row the same class, so no bound on it is worth quoting."
    if found.errors["train"].error >= baseline:
        return "It is no better than the baseline, so no bound on its error is worth quoting."

    results = {bound.key: bound.result for bound in list_error_bounds(found)}
    # The order is fixed in advance, as taking the least of several bounds would cost δ for each.
    order = ["certificate", "tensor", "peeling"]
    if data.config and data.config.objective == "bound" and data.config.p > 2:
        order = ["tensor", *order]  # The certificate is in the geometry of p = 2.
    headline = next((results[key] for key in order if key in results), None)
    if headline is None:
        return "It has no certificate."
    if headline.log_value >= math.log(baseline):
        advice = f"; try {_ways_to_certify(data)}" if "certificate" in results else ""
        return f"The training rows alone guarantee no lower {measure} than the baseline's{advice}."
    doubt = " (but read the warning below)" if data.warnings else ""
    return (
        f"The training rows alone guarantee, with {format_confidence(headline.delta or 0)} "
        f"confidence, that its {measure} on new rows like them is at most "
        f"{percent_up(float(headline))}{doubt}."
    )


def _training_baseline(found: Measurements) -> float:
    """Return the training error of a constant answer, or the worst possible if it is unknown."""
    baseline = found.errors["train"].baseline
    return 1.0 if baseline is None else baseline


def _predicts_one_class(found: Measurements) -> bool:
    return isinstance(found.task, ClassifierMeasurements) and found.task.classes_predicted == 1


def _ways_to_certify(data: ReportData) -> str:
    """List what could lower the certificate, leaving out what has been done already."""
    ways = ["more rows"]
    if data.found.picked_rows is None:
        ways.insert(0, "--pick-rows auto")
    if (data.degree or 1) > 1:
        ways.append("less depth")
    return join_with(ways, "or")


def join_with(parts: Sequence[str], word: str) -> str:
    """Join some phrases as "a, b and c", or with another word in place of "and"."""
    *others, last = parts
    return f"{', '.join(others)} {word} {last}" if others else last


def state_robust_guarantees(found: Measurements) -> list[str]:
    """Under `robust`, state what the test rows and any picked rows guarantee under attack."""
    sources = {"robust_held_out": "test rows", "robust_certificate": "training rows alone"}
    return [
        f"The {sources[key]} guarantee, with {format_confidence(each.result.delta or 0)} "
        f"confidence, that under any attack of size {each.choices['epsilon']:g} its error on new "
        f"rows like them is at most {percent_up(float(each.result))}."
        for key, each in found.certified.items()
        if key in sources and each.result.log_value < 0
    ]


def state_interval(intervals: Intervals, coverage: float) -> str:
    """State a regression's interval with its rows and its confidence, or why there is none."""
    try:
        width = intervals.half_width(coverage)
    except PnnjaxError as refusal:
        reason = str(refusal)
        return f"{reason[0].upper()}{reason[1:]}."
    text = format_log(math.log(width), up=True) if width else "0"
    if 1e4 <= width < 1e12:
        text = f"{float(text):,.0f}"
    rows = "test rows" if intervals.rows_from == "test" else "training rows alone"
    return (
        f"The {intervals.rows:,} {rows} guarantee, with {format_confidence(intervals.delta)} "
        f"confidence, that at least {100 * coverage:g}% of new rows like them have their target "
        f"within {text} of the prediction. That share is an average over new rows, and no promise "
        "for each row or kind of row."
    )


def find_half_width(intervals: Intervals | None, coverage: float = USUAL_COVERAGE) -> float | None:
    """Return the half-width of the interval at this coverage, or None if there is none."""
    with suppress(PnnjaxError):
        return intervals.half_width(coverage) if intervals else None
    return None


def state_held_out_bounds(found: Measurements) -> list[str]:
    """State what the test rows guarantee for a classifier: overall, and for its worst class."""
    if "held_out" not in found.certified:
        return []
    bound = found.certified["held_out"].result
    lines = [
        f"The {bound.rows:,} test rows guarantee, with {format_confidence(bound.delta or 0)} "
        f"confidence, an error of at most {percent_up(float(bound))}."
    ]
    recalls = [each.recall_bound for each in get_per_class(found)]
    if recalls and None not in recalls:
        least = percent_down(min(recall or 0 for recall in recalls))
        lines.append(
            f"With the same confidence, they guarantee each class a recall of at least {least}."
        )
    return lines


def state_conditions(run: "Run", where: str) -> list[str]:
    """State δ, what it was divided by, and `where` the assumptions are, if the run has a bound."""
    data, spec, budget = ReportData.from_run(run), run.spec, run.spec.budget
    task = data.found.task
    intervals = task.intervals if isinstance(task, RegressionMeasurements) else None
    if not list_error_bounds(data.found) and find_half_width(intervals) is None:
        return []
    return [
        f"Each bound may fail with probability δ = {data.delta:g}, and assumes that the rows "
        f"are independent draws; {where} lists all the assumptions.",
        describe_divisors(
            spec.benchmark,
            settings=budget.candidates * budget.allowance,
            sweep_runs=budget.provenance.sweep_runs,
            plans=budget.plans if spec.plan else None,
        ),
    ]


# What to try next?


def suggest_next_steps(found: Measurements, *, weights_classes: bool) -> list[str]:
    """List up to three things to try, the most pressing first."""
    steps, has_picks = [], found.picked_rows is not None
    train, test = found.errors["train"].error, found.errors.get("test")
    baseline = _training_baseline(found)
    if found.failed_checks:
        steps.append("Mend the data as the warning below says: until then there is no bound.")
    # Weights on a rare class raise the error on purpose.
    if _predicts_one_class(found) or (train >= baseline and not weights_classes):
        steps.append("It has learned nothing. Check the target, and try a lower --learning-rate.")
    neglected = [
        each.label
        for each in get_per_class(found)
        if test and (each.recall or 0) < _LOW_RECALL and 0 < each.rows < _RARE * test.rows
    ]
    if neglected and not weights_classes:
        steps.append(f"It misses most of the class {neglected[0]}. Try --class-weight balanced.")
    if test is None:
        steps.append("Hold some rows out with --test-fraction, to see how it does on new ones.")
    elif not has_picks and test.error > 1.5 * train + 0.02:
        steps.append("It overfits. Try --validation-fraction 0.2, less depth, or more rows.")
    elif not found.flag and train > 0.1 * baseline:
        steps.append("It may have room to fit better. Try more depth or width, or longer training.")
    if has_picks:
        steps.append("Sweep over depth or constraint, to see which network needs the fewest rows.")
    else:
        steps.append("For the best guarantee from the training rows alone, try --pick-rows auto.")
    return steps[:3]


# The remarks under the tables.


def list_class_remarks(data: ReportData) -> list[str]:
    """Explain the table of classes: the confidence of its bounds, its empty cells, and the AUC."""
    task, lines = data.found.task, []
    if not isinstance(task, ClassifierMeasurements):
        return []
    classes = task.per_class
    bounds = ((c.recall_bound, c.precision_bound, c.recall_certificate) for c in classes)
    if any(bound is not None for of_a_class in bounds for bound in of_a_class):
        which = "both" if len(classes) == 2 else f"all {len(classes):,}"
        lines.append(
            f"Each column of “at least” holds for {which} classes at once, with "
            f"{format_confidence(data.delta)} confidence."
        )
    untested = [each.label for each in classes if not each.rows]
    unpredicted = [each.label for each in classes if not each.predicted_rows]
    for need, labels in (
        ("A recall needs at least 1 test row of its class", untested),
        ("A precision needs at least 1 test row given it", unpredicted),
    ):
        if labels and "test" in data.found.errors:
            lines.append(f"{need}, and there is none for {join_values(labels)}.")
    if task.test_auc is not None:
        mean = ", as the mean of each class against the rest" if len(classes) > 2 else ""
        lines.append(f"The AUC on the test rows is {task.test_auc:.4f}{mean}.")
    return lines


def list_remarks(data: ReportData) -> list[str]:
    """Explain the table of errors and what is missing from it. The warnings come last."""
    found = data.found
    lines = [*_explain_bounds(found), *_describe_objective(data), *_explain_withheld(found)]
    repeats = found.task.seen_test_rows if isinstance(found.task, ClassifierMeasurements) else 0
    if repeats and "held_out" in found.certified:
        lines.append(
            f"The held-out bound counts {pluralize(repeats, 'test row')} as wrong, for repeating "
            "another row."
        )
    if outside := [f"W{j + 1}" for j, layer in enumerate(found.layers) if not layer.feasible]:
        lines.append(f"These matrices violate their constraints: {', '.join(outside)}.")
    if data.weighted:
        lines.append(UNWEIGHTED)
    if data.unfinished_at is not None:
        lines.append(f"Unfinished: these are float32 figures at {found.unit} {data.unfinished_at}.")
    return lines + [f"Warning: {warning}" for warning in data.warnings]


def _explain_bounds(found: Measurements) -> list[str]:
    """Say what went into the bounds, and which of them are vacuous or not known to hold."""
    lines, class_bounds = [], get_class_bounds(found)
    picked, size = found.picked_rows, found.compression_size
    if picked is not None and size is not None and "certificate" in found.certified:
        lines.append(
            f"The certificate counts {pluralize(size, 'row')} of {found.errors['train'].rows:,}: "
            f"the {picked:,} that were picked, and {size - picked:,} more that the network gets "
            "wrong."
        )
    lines += _list_vacuous(found)
    lines += state_complexities({key: bound.complexity for key, bound in class_bounds.items()})
    for key, bound in class_bounds.items():
        if bound.error.log_value < 0 and bound.gap.kind == "bound" and bound.losses.gap is not None:
            lines.append(
                f"{BOUND_NAMES.get(key, key)}: the true loss exceeds the training loss by at most "
                f"{percent_up(float(bound.gap))}; the measured gap is {bound.losses.gap:.2%}."
            )
    for _, name, result, _ in list_error_bounds(found):
        if result.failed:
            lines.append(f"{name} is no bound here: {'; '.join(result.failed)}.")
    return lines


def _list_vacuous(found: Measurements) -> list[str]:
    """Name the vacuous bounds, with how many rows each would need where that is known."""
    names, legend = [], ""
    for _, name, result, log10_rows in list_error_bounds(found):
        if result.log_value >= 0:
            names.append(name)
            if log10_rows is not None:
                names[-1] += f" ({_format_rows(log10_rows)})"
                legend = ", each with the rows that would bring it under 100% at these margins"
    return [f"Left out as vacuous{legend}: {', '.join(names)}."] if names else []


def _format_rows(log10: float) -> str:
    """Write a rough number of rows, in full below ten million."""
    return f"{float(f'{10**log10:.2g}'):,.0f}" if log10 < 7 else format_log(log10 * math.log(10))


def state_complexities(complexities: Mapping[str, Result]) -> list[str]:
    """State each bound on the Rademacher complexity, which is what Theorem 4.3 itself is about."""
    parts = []
    for key, each in complexities.items():
        doubt = "" if each.kind == "bound" else ", which is no bound here"
        parts.append(f"{name_class_bound(key, each.kind)} gives {each.text}{doubt}")
    lead = "Rademacher complexity of the class at the default radii, to which the network is scaled"
    return [f"{lead}: {'; '.join(parts)}."] if parts else []


def _describe_objective(data: ReportData) -> list[str]:
    """Say what the loss made of the output's size, and so whether the constraints regularised."""
    choices, config = data.objective_choices, data.config
    if name := choices.get("bound"):
        return [f"It was trained to minimise this bound: {BOUND_NAMES.get(name, name)}."]
    if config is None:
        return []
    if "log10_margin" in choices:
        gamma = format_log(choices["log10_margin"] * math.log(10))
        tightness = choices.get("margin_tightness")
        how = "" if tightness is None else ", which cross-validation on the training rows chose"
        if config.objective == "paper":
            return [f"It was trained on the hinge loss at γ = {gamma}{how}."]
        effect = "hardly act at so small a γ" if tightness == 0 else "limit what it can fit"
        return [f"Its loss divides the output by γ = {gamma}{how}. The constraints {effect}."]
    if config.margin != "none" or config.constraint == "none":
        return []
    is_rescaling = config.constraint == "rescale" or (config.constraint, config.p) == ("ball", 2)
    effect = "the projection only rescales it" if is_rescaling else "the radii do not regularise it"
    advice = "" if config.pick_rows else " With --margin auto the constraints act."
    return [f"Its loss ignores the size of the output, so {effect}.{advice}"]


def _explain_withheld(found: Measurements) -> list[str]:
    """Give the reason for each missing bound, unless a more general reason has been given."""
    if found.failed_checks:
        return []  # The warnings give the reason.
    withheld, class_bounds = found.withheld, found.gap.withheld if found.gap else None
    reasons = {
        "No bound from the radii": class_bounds.reason if class_bounds else None,
        "No certificate": withheld.get("certificate"),
        "No randomised certificate": "certificate" not in withheld and withheld.get("randomised"),
        "No held-out bound": withheld.get("held_out"),
        "No held-out bound under attack": "held_out" not in withheld
        and withheld.get("robust_held_out"),
        "No certificate under attack": "certificate" not in withheld
        and withheld.get("robust_certificate"),
        "No bounds from your metrics": found.metrics.withheld and found.metrics.withheld.reason,
    }
    for key, reason in withheld.items():
        if key not in BUILT_IN_CERTIFICATES and reason != withheld.get("certificate"):
            reasons[f"No bound from {key}"] = reason
    return [f"{lead}: {reason}." for lead, reason in reasons.items() if reason]
