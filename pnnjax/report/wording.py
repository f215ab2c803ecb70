"""The names, number formats and explanations that all reports share.

A printed bound must still be true, so upper bounds are rounded up and lower bounds down.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pnnjax.bounds import format_log


class Table(NamedTuple):
    """A table of plain text, which the terminal, a page and a file each lay out differently."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class TaskTerms(NamedTuple):
    """The words that differ between a report on a classifier and one on a regression.

    Attributes:
        measure: The mean loss that is measured and bounded.
        baseline: The best constant answer.
        gap_loss: The loss in which the generalization gap is taken.
        gap_caption: The paragraph under the plots that explains the gap.
    """

    measure: str
    baseline: str
    gap_loss: str
    gap_caption: str


_CLASSIFICATION = TaskTerms(
    measure="error",
    baseline="commonest class",
    gap_loss="ramp loss",
    gap_caption=(
        "A sample's margin is how far the right class's output is ahead of the others, once each "
        "matrix is scaled to its default radius. The ramp loss is 1 for a mistake, and falls to 0 "
        "as the margin reaches γ. The generalization gap is that loss on new samples minus that on "
        "the training samples. The training loss plus a bound on the gap is a bound on the error. "
        "Each bound is computed at the γ that makes it least, or at the median margin if it is "
        "vacuous at every γ."
    ),
)
_REGRESSION = TaskTerms(
    measure="clipped loss",
    baseline="mean",
    gap_loss="clipped loss",
    gap_caption=(
        "The clipped loss is min(1, (error / 3 standard deviations)²). The generalization gap is "
        "that loss on new samples minus that on the training samples. The training loss plus a "
        "bound on the gap is a bound on the true loss."
    ),
)
TASK_TERMS = {"classification": _CLASSIFICATION, "regression": _REGRESSION}

BOUND_NAMES = {
    "printed": "Theorem 4.3",
    "repaired": "Repaired bound",
    "peeling": "Peeling bound",
    "tensor": "Tensor bound",
    "suited_tensor": "Tensor bound for the constraint",
    "fourth_moment": "Fourth-moment bound",
}
"""What reports call each built-in class bound."""

GLOSSARY = {
    "Baseline": "What a constant answer gets. A bound above this is of no use.",
    "Theorem 4.3": "Pan and Zhang's bound, from the radii of the norm balls.",
    "Theorem 4.3 as printed": "Pan and Zhang's formula, which is not known to hold here.",
    "Repaired bound": "Pan and Zhang's argument, made to hold for every norm.",
    "Peeling bound": "The usual bound for ReLU networks, from the radii of the norm balls.",
    "Tensor bound": "From the same radii, by reading the network as one linear function.",
    "Tensor bound for the constraint": "The same, in the norms that suit this run's constraint.",
    "Fourth-moment bound": "From the same radii, and from the angles between the samples.",
    "Tensor margin bound": "From the measured norm of this network's coefficients.",
    "PAC-Bayes certificate": "From how well the predictions withstand noise in the coefficients.",
    "Picked-rows certificate": "A sample compression bound, from the picks and the mistakes.",
    "Randomised classifier": "The bound for a classifier that adds noise to these coefficients.",
    "Held-out bound": "From the test samples alone, by the binomial distribution.",
    "Held-out bound under attack": "The same, with each sample that is not certified as a mistake.",
    "Picked-rows certificate under attack": "Likewise, from the training rows alone.",
    "Test": "On samples that training never saw.",
    "Validation": "On the samples that picked the best weights.",
    "Training": "On the training samples that the bounds count.",
}
"""What the rows of a page's tables mean, by a row's name or by the first word of it."""

KINDS_OF_NUMBER = (
    "A bound follows from a theorem whose conditions were checked, apart from the assumptions that "
    "are listed below. A number marked “as printed” is the paper's formula where it is not known "
    "to hold. An estimate is a measurement with its standard error. A vacuous bound is 100% or "
    "more, and so says nothing."
)


def name_class_bound(key: str, kind: str) -> str:
    """Name a class bound. The paper's is "as printed" only where it is not known to hold."""
    return BOUND_NAMES.get(key, key) + (" as printed" if kind == "as printed" else "")


def percent_up(value: float) -> str:
    """Write an upper bound as a percentage, rounded up.

    >>> percent_up(0.123401)
    '12.35%'
    """
    return f"{math.ceil(value * 10_000) / 100:.2f}%"


def percent_down(value: float | None) -> str:
    """Write a lower bound as a percentage, rounded down. None gives an empty cell."""
    return "" if value is None else f"{math.floor(value * 1000) / 10:.1f}%"


def format_certificate(value: float) -> str:
    """Write a bound on the error as a percentage, or as "vacuous" if it is 100% or more."""
    return percent_up(value) if value < 1 else "vacuous"


def format_confidence(delta: float) -> str:
    """Write 1 - δ as a percentage, with as many digits as it needs."""
    return f"{100 - 100 * delta:.12g}%"


def state_premise(delta: float) -> str:
    """Begin a guarantee with its confidence and its assumption."""
    return (
        f"With {format_confidence(delta)} confidence, if all samples are independent draws from "
        "one distribution"
    )


def format_gamma(log10_gamma: float | None) -> str:
    """Write the margin at which a gap is measured, as in "γ = 0.125"."""
    return f"γ = {format_log((log10_gamma or 0) * math.log(10))}"


def format_cell(value: float | None, spec: str) -> str:
    """Format a number that may be missing, which gives an empty cell."""
    return "" if value is None else format(value, spec)


def format_amount(value: float | None) -> str:
    """Write an amount in the target's units: to four digits, or in full if it is fairly large."""
    return format_cell(value, ",.0f" if value and 1e4 <= value < 1e12 else ".4g")
