"""Answer three questions about a run: how well it did, what is guaranteed, and what to try next.

The terminal and the page both begin with these answers, so they use only the field's own words.
sentences.py has the finer points, which go under the tables.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pnnjax.evaluation.intervals import USUAL_COVERAGE
from pnnjax.evaluation.measurements import (
    ClassBound,
    ClassifierMeasurements,
    Measurements,
    RegressionMeasurements,
)
from pnnjax.norms import conjugate
from pnnjax.report.sentences import ReportData, find_half_width, only_rescales, state_interval
from pnnjax.report.tables import (
    get_class_bounds,
    get_per_class,
    get_robustness,
    get_terms,
    is_classifier,
    list_error_bounds,
)
from pnnjax.report.wording import (
    format_amount,
    format_gamma,
    percent_down,
    percent_up,
    state_premise,
)
from pnnjax.utils.messages import pluralize

if TYPE_CHECKING:  # `pnnjax train --help` imports this module, and need not wait for that one.
    from pnnjax.store.config import Config
    from pnnjax.store.run import Run

_ENDINGS = {"patience": ", when it stopped improving", "callback": ", when a callback ended it"}
# The bound that is quoted from the training samples is the first of these that the run has. The
# order is fixed in advance, as taking the least of several bounds would cost δ for each.
_HEADLINES = {
    "certificate": "a PAC-Bayes bound",
    "tensor": "pnnjax's tensor bound on the Rademacher complexity",
    "repaired": "Theorem 4.3, with its proof repaired",
    "peeling": "the peeling bound",
}
# A class counts as neglected if its recall is under the first, and its share of samples the second.
_LOW_RECALL, _RARE = 0.5, 0.2
# A network underfits if its training error is over this share of a constant answer's.
_UNDERFIT = 0.3


def answer_questions(run: "Run") -> dict[str, list[str]]:
    """Give each of the three questions with the sentences that answer it."""
    data = ReportData.from_run(run)
    quality = [describe_training(run), *describe_constraints(run), describe_performance(data.found)]
    return {
        "How well did it do?": [*quality, *describe_gap(data), *describe_robustness(data.found)],
        "What is guaranteed?": state_guarantees(data),
        "What to try next?": suggest_next_steps(data.found, run.config),
    }


def _join(parts: Sequence[str], word: str = "and") -> str:
    """Join some phrases as "a, b and c"."""
    *others, last = parts
    return f"{', '.join(others)} {word} {last}" if others else last


# How well did it do?


def describe_training(run: "Run") -> str:
    """Say which network was trained, for how long, and why training ended if that was early."""
    # The model and the epochs are taken from the summary, as config.toml may have been edited.
    found, position, plan, summary = run.measurements, run.position, run.spec.plan, run.summary
    kind, degree = "A ReLU" if summary["model"] == "mlp" else "A", ""
    if summary["degree"] is not None:
        kind, degree = "A polynomial", f"total degree {summary['degree']:,}, "
    biases = " with biases" if run.config.bias else ""
    matrices = "1 matrix" if len(found.layers) == 1 else f"{len(found.layers)} matrices"
    network = f"{summary['model']}{biases}, {matrices}, {degree}{summary['parameters']:,} weights"

    planned, length = plan.rounds if plan else summary["epochs"], f"{position.epoch:,}"
    if position.epoch < planned:
        length += f" of {planned:,}"
    length += f" {found.unit}" if length == "1" else f" {found.unit}s"
    if found.picked_rows is not None:
        picked = pluralize(found.picked_rows, "sample")
        length += f" on {picked} that it picked from {found.errors['train'].rows:,}"
    ending = _ENDINGS.get(position.ended_by or "", "")
    if position.final and position.best_epoch is not None:
        ending += f", and keeps the weights of {found.unit} {position.best_epoch:,}"
    return f"{kind} network ({network}) trained for {length}{ending}."


def describe_constraints(run: "Run") -> list[str]:
    """Say what the weights were projected onto."""
    config, radii = run.config, [f"{layer.radius:.3g}" for layer in run.measurements.layers]
    if config.constraint == "none":
        return ["Its weights were not constrained."]
    if config.constraint != "ball":
        given = [config.constraint] if isinstance(config.constraint, str) else config.constraint
        names = [name.rpartition(":")[2] for name in given]
        sets = f"the constraint {names[0]}"
        if len(set(names)) > 1:
            sets = _join([f"{name} for W{j + 1}" for j, name in enumerate(names)])
        return [f"After each step, its weights were projected onto {sets}."]
    q, p = (f"{each:.3g}".replace("inf", "∞") for each in (conjugate(config.p), config.p))
    is_papers = config.model == "cascade" and config.radii is None and config.radius_scale == 1
    balls = ("Theorem 4.3's " if is_papers else "") + f"({q},{p})-norm balls"
    sizes = f", of radii {_join(radii)}" if 1 < len(radii) <= 5 else ""
    effect = " In this run they do not limit what it can fit." if only_rescales(config) else ""
    return [f"After each step, its weights were projected onto {balls}{sizes}.{effect}"]


def describe_performance(found: Measurements) -> str:
    """Compare the network with a constant answer, on the test samples if there are any."""
    terms, errors, where = get_terms(found), found.errors["train"], "its training samples"
    if "test" in found.errors:
        errors = found.errors["test"]
        where = f"{errors.rows:,} test samples"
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


def describe_gap(data: ReportData) -> list[str]:
    """Give one gap: that which the quoted bound is about, or else the gap in error."""
    found, bound = data.found, _quoted_class_bound(data)
    if "test" not in found.errors or not is_classifier(found):
        return []
    if bound is not None:
        return [
            f"Its measured generalization gap is {bound.losses.gap:z.2%}: test loss minus training "
            f"loss, for the ramp loss with the margin {format_gamma(bound.losses.log10_gamma)}."
        ]
    train, test = found.errors["train"].error, found.errors["test"].error
    return [
        f"Its training error is {train:.1%}, so its measured generalization gap in error is "
        f"{100 * (test - train):z.1f} percentage points."
    ]


def describe_robustness(found: Measurements) -> list[str]:
    """Under `robust`, give the clean, attacked and certified accuracy on the test samples."""
    if (robust := get_robustness(found)) is None:
        return []
    parts = [f"{robust.clean:.1%} without an attack"]
    if robust.attacked is not None:
        parts.append(f"{robust.attacked:.1%} under a gradient attack")
    if robust.certified is not None:
        parts.append(f"provably at least {percent_down(robust.certified)} under any attack")
    lines = [
        f"Its test accuracy is {_join(parts)}. An attack moves the numeric features by at most "
        f"{robust.epsilon:g} in ℓ2{_describe_range(robust.lowest, robust.highest)}."
    ]
    if robust.certified is not None and (robust.lowest, robust.highest) != (None, None):
        lines.append(f"Without that range, {percent_down(robust.certified_on_ball)} is certified.")
    if robust.why_loose:
        lead = "Nothing is certified" if robust.certified is None else "That certificate is loose"
        lines.append(f"{lead}: {robust.why_loose}.")
    return lines


def _describe_range(lowest: float | None, highest: float | None) -> str:
    """Say which range an attack keeps to, as the end of a sentence."""
    if lowest is None and highest is None:
        return ""
    low, high = (
        "−∞" if lowest is None else f"{lowest:g}",
        "∞" if highest is None else f"{highest:g}",
    )
    return f", within the range from {low} to {high}"


# What is guaranteed?


def state_guarantees(data: ReportData) -> list[str]:
    """State each guarantee that is worth quoting, under the confidence and the assumption."""
    found, task = data.found, data.found.task
    if found.failed_checks:
        flag = f"The network is {found.flag}. " if found.flag else ""
        return [f"{flag}Nothing is guaranteed, as the data failed a check. The warning says which."]
    if isinstance(task, RegressionMeasurements) and task.intervals:
        return [state_interval(task.intervals, USUAL_COVERAGE)]

    claims, remarks = [], []
    if why_not := _explain_no_headline(data):
        remarks.append(why_not)
    else:
        claims.append(_state_headline(data))
    if bound := found.certified.get("held_out"):
        value = percent_up(float(bound.result))
        claims.append(f"From the test samples: its error on new samples is at most {value}.")
    elif (reason := found.withheld.get("held_out")) and "test" in found.errors:
        remarks.append(f"The test samples guarantee nothing, as {reason}.")
    for key, source in (("robust_certificate", "training"), ("robust_held_out", "test")):
        if (bound := found.certified.get(key)) and bound.result.log_value < 0:
            attack = bound.choices
            claims.append(
                f"From the {source} samples: its error on new samples is at most "
                f"{percent_up(float(bound.result))} under any attack that moves the numeric "
                f"features by up to {attack['epsilon']:g} in ℓ2"
                f"{_describe_range(attack['lowest'], attack['highest'])}."
            )
    claims, remarks = _add_theorem(data, claims, remarks)
    if not claims:
        return remarks
    doubt = " (but read the warning)" if data.warnings else ""
    each = ", each of these holds on its own" if len(claims) > 1 else ""
    return [f"{state_premise(data.delta)}{doubt}{each}:", *(f"- {c}" for c in claims), *remarks]


def _headline(data: ReportData) -> str | None:
    """Name the bound from the training samples that is quoted, if the run has one."""
    keys = {bound.key for bound in list_error_bounds(data.found)}
    config, order = data.config, list(_HEADLINES)
    if config and config.objective == "bound" and not config.pick_rows:
        order.remove("certificate")  # It was trained for the bound from its radii.
        order.append("certificate")
    return next((key for key in order if key in keys), None)


def _baseline(found: Measurements) -> float:
    """Return the training error of a constant answer, or the worst possible if it is unknown."""
    baseline = found.errors["train"].baseline
    return 1.0 if baseline is None else baseline


def _is_constant(found: Measurements) -> bool:
    return isinstance(found.task, ClassifierMeasurements) and found.task.classes_predicted == 1


def _explain_no_headline(data: ReportData) -> str | None:
    """Say why the training samples give no bound that is worth quoting, if they do not."""
    found, key = data.found, _headline(data)
    if _is_constant(found):
        return "It gives every training sample the same class, so no bound from them is of use."
    if found.errors["train"].error >= _baseline(found):
        return (
            "It is no better than guessing on its training samples, so they give no useful bound."
        )
    if key is None:
        reason = found.withheld.get("certificate")
        return "The training samples give no bound" + (f": {reason}." if reason else ".")
    result = next(bound.result for bound in list_error_bounds(found) if bound.key == key)
    if result.log_value >= math.log(_baseline(found)):
        return "From the training samples alone, its bound is no better than guessing."
    return None


def _quoted_class_bound(data: ReportData) -> ClassBound | None:
    """Return the bound from the radii that the answers quote, if they quote one."""
    if _explain_no_headline(data):
        return None
    return get_class_bounds(data.found).get(_headline(data) or "")


def _state_headline(data: ReportData) -> str:
    found, key = data.found, _headline(data) or ""
    samples, measure = f"{found.errors['train'].rows:,} training samples", get_terms(found).measure
    if bound := _quoted_class_bound(data):
        return (
            f"From the radii and {samples} ({_HEADLINES[key]}): its true gap is at most "
            f"{percent_up(float(bound.gap))}. With the training loss added, its {measure} on "
            f"new samples is at most {percent_up(float(bound.error))}."
        )
    method = _HEADLINES[key] if found.picked_rows is None else "a sample compression bound"
    return (
        f"From {samples} ({method}): its {measure} on new samples is at most "
        f"{percent_up(float(found.certified[key].result))}."
    )


def _add_theorem(
    data: ReportData, claims: list[str], remarks: list[str]
) -> tuple[list[str], list[str]]:
    """Add Theorem 4.3's figure and its standing, if the run was trained in the paper's setting."""
    bound = get_class_bounds(data.found).get("printed")
    if bound is None or not (data.config and data.config.objective in ("bound", "paper")):
        return claims, remarks
    gives = f"gives {bound.complexity.text} for the Rademacher complexity"
    is_vacuous = bound.error.log_value >= 0
    error = "" if is_vacuous else f"an error of at most {percent_up(float(bound.error))}"
    if bound.error.kind != "bound":
        lead = f"Theorem 4.3 guarantees nothing for this run: {'; '.join(bound.error.failed)}."
        outcome = "be too large anyway" if is_vacuous else f"mean {error}"
        return claims, [*remarks, f"{lead} Its formula {gives}, which would {outcome}."]
    if is_vacuous:
        outcome = "but this network's margins are too small for that to guarantee anything"
        return claims, [*remarks, f"Theorem 4.3 {gives}, {outcome}."]
    is_weak = float(bound.error) >= _baseline(data.found)
    doubt = " Guessing does as well as that." if is_weak else ""
    return [*claims, f"Theorem 4.3 itself {gives}, and so {error}.{doubt}"], remarks


# What to try next?


def suggest_next_steps(found: Measurements, config: "Config") -> list[str]:
    """List up to two things to try, the more pressing first."""
    steps, train, test = [], found.errors["train"].error, found.errors.get("test")
    baseline, robustness = _baseline(found), get_robustness(found)
    if found.failed_checks:
        steps.append("Mend the data as the warning says. Until then there is no bound.")
    neglected = [
        each.label
        for each in get_per_class(found)
        if test and (each.recall or 0) < _LOW_RECALL and 0 < each.rows < _RARE * test.rows
    ]
    # Weights on a rare class raise the error on purpose.
    underfits = _is_constant(found) or (train > _UNDERFIT * baseline and not config.class_weight)
    if neglected and not config.class_weight and baseline < 0.5:
        steps.append(f"It misses most of the class {neglected[0]}. Try --class-weight balanced.")
    elif test and test.error - train > max(0.5 * train + 0.05, 0.15 * baseline * underfits):
        steps.append(f"It overfits. Try {_join(_list_regularisers(config), 'or')}.")
    elif underfits:
        steps.append(_advise_on_underfitting(config, has_learned=train < baseline))
    if robustness and robustness.why_loose:
        steps.append("For an exact certificate under attack, train a network of degree 2.")
    if test is None:
        steps.append("Hold some samples out with --test-fraction, to see how it does on new ones.")
    if not (found.failed_checks or (underfits and is_classifier(found))):
        steps.append(_suggest_an_experiment(found, config))
    return steps[:2]


def _list_regularisers(config: "Config") -> list[str]:
    """List what could narrow the gap, leaving out what has been done already."""
    if config.pick_rows:
        return ["picking more samples", "training on all of them without --pick-rows"]
    ways = ["more samples"]
    if config.margin == "none" and config.objective == "accuracy":
        ways.append("--margin auto")
    if not config.validation_fraction:
        ways.append("early stopping with --validation-fraction 0.2")
    return [*ways, *(["less depth"] if config.depth > 2 else [])]


def _advise_on_underfitting(config: "Config", *, has_learned: bool) -> str:
    """Name the likeliest remedy for a high training error."""
    lead = "Its training error is high." if has_learned else "It has learned nothing."
    if config.objective in ("bound", "certificate", "isotropic-certificate"):
        return f"{lead} Training for a bound costs accuracy, so compare --objective accuracy."
    if config.objective in ("paper", "fixed-scale"):
        return f"{lead} This loss learns poorly from small outputs, so try --objective accuracy."
    if config.robust:
        return f"{lead} The attack may be too strong for this data, so try a smaller --robust."
    if not has_learned:
        return f"{lead} Check the target, and try more --epochs or another --learning-rate."
    return f"{lead} Try more --epochs or --width. If neither helps, the targets may be noisy."


def _suggest_an_experiment(found: Measurements, config: "Config") -> str:
    """Suggest what to do with a run that has gone well."""
    if isinstance(found.task, RegressionMeasurements):
        if config.objective == "smooth-fit" and config.depth <= 2 and config.features == "none":
            return "To read the fit as a formula, print run.polynomial(raw=True) in Python."
        if find_half_width(found.task.intervals) is not None:
            return "To get the intervals, use `pnnjax predict RUN FILE --interval`."
        return "To use it on new samples, run `pnnjax predict RUN FILE`."
    if config.pick_rows:
        return "Try another --depth or --constraint, to see which picks the fewest samples."
    if config.objective == "bound" and config.depth > 2:
        return "Margins shrink quickly with the depth, so try --depth 2 for a smaller bound."
    if config.objective == "bound":
        other = "inf" if config.p == 2 else "2"
        return f"Train again with --p {other}, to see how the shape of the ball changes the bound."
    return "For a guarantee from the training samples, try sample compression: --pick-rows auto."
