"""What each term on a page means, for a reader who has not opened the manual."""

MEANINGS = {
    "Baseline": "What a constant answer gets. A bound above it says nothing for the network.",
    "Theorem 4.3": "Pan and Zhang's bound, from the limits on the weights' norms.",
    "Theorem 4.3 as printed": "Pan and Zhang's formula, which is not known to hold here.",
    "Repaired bound": "Pan and Zhang's argument, made to hold for every norm.",
    "Peeling bound": "The usual bound for ReLU networks, from the limits on the weights' norms.",
    "Tensor bound": "From the same limits, by reading the network as one linear function.",
    "Fourth-moment bound": "From the same limits, and from how the rows lie to one another.",
    "Tensor margin bound": "From the measured size of this network's polynomial.",
    "PAC-Bayes certificate": "From how well the answers withstand noise in the polynomial.",
    "Picked-rows certificate": "From how few rows the network was trained on, or gets wrong.",
    "Randomised classifier": "The certificate of a classifier that adds that noise.",
    "Held-out bound": "From the test rows alone, by the binomial distribution.",
    "Test": "On rows that training never saw.",
    "Validation": "On the rows that picked the best weights.",
    "Training": "On the training rows that the bounds count.",
}

KINDS = (
    "A bound is a theorem whose conditions were checked. A figure marked “as printed” is the "
    "paper's formula where it is not known to hold. An estimate is a measurement with its standard "
    "error. A vacuous bound is one of 100% or more, which is true of any network."
)
MARGIN_GAP = (
    "A row's margin is how far the right class's output is ahead of the others, once each matrix "
    "is scaled to its default radius, the limit on its norm. The ramp loss is 1 for a mistake, and "
    "falls to 0 as the margin reaches γ. The gap is that loss on new rows minus that on the "
    "training rows. The complexity says how well the class of networks can fit random labels. "
    "Training loss plus the bound on the gap bounds the error. Each bound is shown at its best γ, "
    "or at the median margin if it is vacuous at every γ."
)
REGRESSION_GAP = (
    "The clipped loss is min(1, (error / 3 standard deviations)²). The gap is that loss on new "
    "rows minus that on the training rows. The complexity says how well the class of networks can "
    "fit random targets. Training loss plus the bound on the gap bounds the true loss."
)


def meaning(name: str) -> str:
    """The explanation of a row of the table of errors."""
    return MEANINGS.get(name) or MEANINGS.get(name.split()[0], "")
