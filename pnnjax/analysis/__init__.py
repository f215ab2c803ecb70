"""Measurements on a class of networks or on one trained network."""

from pnnjax.analysis.certification import Certification, certify
from pnnjax.analysis.complexity import estimate_rademacher, exact_rademacher
from pnnjax.analysis.polynomial import Polynomial
from pnnjax.analysis.reduction import RankOneReduction, rank_one, reduce_layer, thinnest_layer

__all__ = [
    "Certification",
    "Polynomial",
    "RankOneReduction",
    "certify",
    "estimate_rademacher",
    "exact_rademacher",
    "rank_one",
    "reduce_layer",
    "thinnest_layer",
]
