"""The finer points of a result in plain sentences, for the page and for `--verbose`.

They explain what the tables leave out, such as vacuous or withheld bounds and the accounting of δ.
answers.py has the sentences that every run prints.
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
from pnnjax.evaluation.certificates import BUILT_IN_CERTIFICATES
from pnnjax.evaluation.intervals import USUAL_COVERAGE, Intervals
from pnnjax.evaluation.measurements import (
    ClassifierMeasurements,
    Measurements,
    RegressionMeasurements,
)
from pnnjax.report.tables import (
    get_class_bounds,
    list_error_bounds,
)
from pnnjax.report.wording import (
    BOUND_NAMES,
    format_confidence,
    format_gamma,
    name_class_bound,
    percent_up,
    state_premise,
)
from pnnjax.store.spec import UNWEIGHTED
from pnnjax.utils.messages import join_values, pluralize

if TYPE_CHECKING:  # `pnnjax train --help` imports this module, and need not wait for that one.
    from pnnjax.store.config import Config
    from pnnjax.store.run import Run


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


def count_flagged_runs(flags: Sequence[str | None]) -> list[str]:
    """Warn of the runs that have learned nothing, given the `Measurements.flag` of each run."""
    counts = Counter(filter(None, flags)).items()
    return [f"Warning: {count} of the {len(flags)} runs ended {flag}." for flag, count in counts]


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
    source = "test samples" if intervals.rows_from == "test" else "training samples alone"
    return (
        f"{state_premise(intervals.delta)}, at least {100 * coverage:g}% of new samples have their "
        f"target within {text} of the prediction. That rests on the {intervals.rows:,} {source}. "
        "It is an average over new samples, and no promise for each one."
    )


def find_half_width(intervals: Intervals | None, coverage: float = USUAL_COVERAGE) -> float | None:
    """Return the half-width of the interval at this coverage, or None if there is none."""
    with suppress(PnnjaxError):
        return intervals.half_width(coverage) if intervals else None
    return None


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
        mean = "mean one-against-the-rest " if len(classes) > 2 else ""
        lines.append(f"The {mean}AUC on the test rows is {task.test_auc:.4f}.")
    return lines


def list_remarks(data: ReportData) -> list[str]:
    """Explain the table of errors and what is missing from it."""
    found = data.found
    lines = [*_explain_bounds(found), *_describe_objective(data), *_explain_withheld(found)]
    repeats = found.task.seen_test_rows if isinstance(found.task, ClassifierMeasurements) else 0
    if repeats and "held_out" in found.certified:
        lines.append(
            f"The held-out bound counts {pluralize(repeats, 'test row')} as wrong, for repeating "
            "another row."
        )
    if data.weighted:
        lines.append(UNWEIGHTED)
    return lines


def list_own_bounds(found: Measurements) -> list[str]:
    """State the bounds from a user's own certificates and metrics, or why they were withheld."""
    own = (each for each in list_error_bounds(found) if each.key in found.certified)
    lines = [
        f"{state_premise(result.delta or 0)}, your {name} is {result.text}."
        for key, name, result, _ in own
        if key not in BUILT_IN_CERTIFICATES
    ]
    withheld = found.withheld.items() if not found.failed_checks else ()
    return lines + [
        f"No bound from {key}: {why}." for key, why in withheld if key not in BUILT_IN_CERTIFICATES
    ]


def list_warnings(data: ReportData) -> list[str]:
    """List the reasons to doubt a result, which are never left out."""
    found, lines = data.found, []
    if outside := [f"W{j + 1}" for j, layer in enumerate(found.layers) if not layer.feasible]:
        lines.append(f"These matrices violate their constraints: {', '.join(outside)}.")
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
    lines += state_complexities({key: bound.complexity for key, bound in class_bounds.items()})
    lines += _list_vacuous(found)
    for key, bound in class_bounds.items():
        if bound.error.log_value < 0 and bound.gap.kind == "bound" and bound.losses.gap is not None:
            log10_gamma = bound.losses.log10_gamma
            at = "" if log10_gamma is None else f", at {format_gamma(log10_gamma)}"
            lines.append(
                f"{BOUND_NAMES.get(key, key)}{at}: the true loss exceeds the training loss by at "
                f"most {percent_up(float(bound.gap))}; the measured gap is {bound.losses.gap:.2%}."
            )
    for _, name, result, _ in list_error_bounds(found):
        if result.failed:
            lines.append(f"{name} is no bound here: {'; '.join(result.failed)}.")
    return lines


def _list_vacuous(found: Measurements) -> list[str]:
    """Name the vacuous bounds, with how many rows each would need where that is known."""
    names = []
    for _, name, result, log10_rows in list_error_bounds(found):
        if result.log_value >= 0:
            names.append(name)
            if log10_rows is not None:
                names[-1] += f" (until {_format_rows(log10_rows)} samples)"
    lead = "At this network's margins, these bounds on the error are vacuous, at 100% or more"
    return [f"{lead}: {', '.join(names)}."] if names else []


def _format_rows(log10: float) -> str:
    """Write a rough number of rows, in full below ten million."""
    return f"{float(f'{10**log10:.2g}'):,.0f}" if log10 < 7 else format_log(log10 * math.log(10))


def state_complexities(complexities: Mapping[str, Result]) -> list[str]:
    """State each bound on the Rademacher complexity, which is what Theorem 4.3 itself is about."""
    parts = []
    for key, each in complexities.items():
        doubt = "" if each.kind == "bound" else ", which is no bound here"
        parts.append(f"{name_class_bound(key, each.kind)} gives {each.text}{doubt}")
    lead = "For the Rademacher complexity of all networks within the default radii"
    why = "A bound on the gap divides that by the margin γ, and has its own factor for the classes."
    return [f"{lead}, {'; '.join(parts)}. {why}"] if parts else []


def only_rescales(config: "Config") -> bool:
    """Tell whether the projection changed nothing but the scale of each matrix."""
    ignores_size = config.margin == "none" or config.objective in ("robust", "smooth-fit")
    is_rescaling = config.constraint == "rescale" or (config.constraint, config.p) == ("ball", 2)
    return ignores_size and is_rescaling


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
    if config.margin != "none" or config.constraint == "none" or config.penalty:
        return []
    advice = "" if config.pick_rows else " With --margin auto they do."
    return [f"The loss ignores the size of the output, so the radii do not regularise.{advice}"]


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
