"""Measurements on a class of networks or on one trained network."""

from typing import TYPE_CHECKING, Any

from pnnjax.deferred import deferred

if TYPE_CHECKING:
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

_HOMES = {
    **dict.fromkeys(("Certification", "certify"), "certification"),
    **dict.fromkeys(("estimate_rademacher", "exact_rademacher"), "complexity"),
    "Polynomial": "polynomial",
    **dict.fromkeys(
        ("RankOneReduction", "rank_one", "reduce_layer", "thinnest_layer"), "reduction"
    ),
}


def __getattr__(name: str) -> Any:
    return deferred(__name__, _HOMES, name)


def __dir__() -> list[str]:
    return __all__
