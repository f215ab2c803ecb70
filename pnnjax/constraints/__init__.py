"""Sets of matrices, such as norm balls, and the optax transformation that projects onto them."""

from pnnjax.constraints.balls import MixedNormBall, Rescaling, SchattenBall, SpectralBall
from pnnjax.constraints.base import Constraint, Unconstrained
from pnnjax.constraints.check import check_constraint
from pnnjax.constraints.intersection import Intersection
from pnnjax.constraints.registry import resolve_constraint
from pnnjax.constraints.structures import LowRank, Masked, NonNegative, Orthogonal, Sparse
from pnnjax.constraints.transform import projection

__all__ = [
    "Constraint",
    "Intersection",
    "LowRank",
    "Masked",
    "MixedNormBall",
    "NonNegative",
    "Orthogonal",
    "Rescaling",
    "SchattenBall",
    "Sparse",
    "SpectralBall",
    "Unconstrained",
    "check_constraint",
    "projection",
    "resolve_constraint",
]
