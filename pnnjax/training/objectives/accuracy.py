"""Cross-entropy on the output's direction, which no layer's scale affects."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import Problem
from pnnjax.models.base import PolynomialNetwork, replaced_methods
from pnnjax.models.signals import LogScale
from pnnjax.training.objectives.base import (
    FEW_ROWS,
    Batch,
    Context,
    Objective,
    cross_entropy,
    default_batch_size,
    schedule,
)
from pnnjax.training.objectives.smoothing import chosen_smoothing
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array, Scalar

# Logits are this times a unit vector. Larger values overfit sooner, and smaller ones underfit.
_SHARPNESS, _CONVOLUTIONAL_SHARPNESS = 5.0, 6.5
# Picked rows are the hard and the mislabelled ones, which a sharp loss would learn by heart.
_PICKING_SHARPNESS = 3.5


@dataclass(frozen=True)
class Accuracy(Objective):
    stateless = True
    tasks = ("classification",)
    reads = ("smoothing",)
    gains_from_bias = True

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        usual = _CONVOLUTIONAL_SHARPNESS if model.is_convolutional else _SHARPNESS
        sharpness = context.constants.get("sharpness", usual)
        if "smoothing" not in context.constants:
            return batch.weight @ cross_entropy(_logits(model, batch.x, sharpness), batch.y)
        # With the constant coordinate at 1, the mean of two inputs is that of their raw rows.
        rows = batch.x / jnp.maximum(batch.x[:, -1:], 1e-6)
        midpoints = (rows + jnp.roll(rows, 1, axis=0)) / 2
        both = _logits(model, jnp.concatenate([rows, midpoints]), sharpness)
        logits, between = jnp.split(both, 2)
        bend = jnp.sum((between - (logits + jnp.roll(logits, 1, axis=0)) / 2) ** 2, axis=1)
        pairs = jnp.sqrt(batch.weight * jnp.roll(batch.weight, 1))
        penalty = context.constants["smoothing"] * (pairs @ bend)
        return batch.weight @ cross_entropy(logits, batch.y) + penalty

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return True

    def defaults(self, settings: TrainingSettings, problem: Problem, degree: int) -> dict[str, Any]:
        suits = not problem.image and len(problem.x) < FEW_ROWS and settings.depth > 1
        suits = suits and problem.has_constant and not settings.pick_rows
        smoothing = chosen_smoothing(problem) if suits and settings.smoothing is None else 0.0
        usual = super().defaults(settings, problem, degree)
        if problem.convolutional:
            usual = schedule(
                settings,
                problem,
                min(default_batch_size(len(problem.x)), 64),
                steps=2400,
                rate=0.07,
            )
        return usual | {"smoothing": smoothing}

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, float]:
        if settings.smoothing and not problem.has_constant:
            raise PnnjaxError("smoothing needs a constant input; give --constant, or leave it out")
        smoothing = {"smoothing": settings.smoothing} if settings.smoothing else {}
        return smoothing | ({"sharpness": _PICKING_SHARPNESS} if settings.pick_rows else {})


def _logits(model: PolynomialNetwork, x: Array, sharpness: Scalar) -> Array:
    *inner, last = model.matrices
    if len(last) > 1:
        return sharpness * model.log_output(x)[0]
    # One output's direction is its sign, which has no gradient; this cosine shares that sign.
    hidden = model.hidden(inner, LogScale(x)).flat
    if not replaced_methods(model):
        return sharpness * hidden.polar()[0] @ LogScale(last).polar()[0].T
    sign, log_length = model.log_output(x)
    log_reference = hidden.polar()[1] + LogScale(last).polar()[1]
    return sharpness * sign * jnp.exp(jnp.minimum(log_length - log_reference, 10))[:, None]
