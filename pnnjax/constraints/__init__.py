"""Norm balls, exact projections onto them, and the optax transformation that applies them."""

from pnnjax.constraints.balls import MixedNormBall, Rescaling, SchattenBall, SpectralBall
from pnnjax.constraints.contract import check_constraint
from pnnjax.constraints.protocol import Constraint, Unconstrained
from pnnjax.constraints.resolve import resolve_constraint
from pnnjax.constraints.transform import projection

__all__ = [
    "Constraint",
    "MixedNormBall",
    "Rescaling",
    "SchattenBall",
    "SpectralBall",
    "Unconstrained",
    "check_constraint",
    "projection",
    "resolve_constraint",
]
