"""The objective of the setting `robust`: train on each row at the end of an attack on it."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.analysis.robustness import step_uphill
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import Problem
from pnnjax.models.base import PolynomialNetwork
from pnnjax.training.objectives.base import (
    FEW_ROWS,
    Batch,
    Context,
    Objective,
    choose_schedule,
    cross_entropy,
    default_batch_size,
)
from pnnjax.training.objectives.simple import compute_logits
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array

# The lengths of the attack's steps, in radii. More steps trained no better.
_ATTACK_STEPS = (1.3, 1.0)
# The length of the logit vector during the attack, and at the start of training.
_SHARPNESS = 10.0
_POWER = 0.5


@dataclass(frozen=True)
class Robust(Objective):
    """Adversarial training (Madry et al. 2018), with a loss that no row can raise without limit.

        loss = Σ w_i (1 - P(y_i | x_i + d_i)^q) / q,    with q = 0.5.

    Here d_i is the change that a short gradient attack finds, and P is the softmax of the output's
    direction times a learned number. As q tends to 0 this is the cross-entropy (Zhang and Sabuncu
    2018). A positive q spends less of the network on rows that no network could defend.

    The attack ignores the input range. That trained better networks, even within the range.
    """

    stateless = True
    tasks = ("classification",)
    reads = ("robust",)

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        x = jax.lax.stop_gradient(self.perturb(model, batch.x, batch.y, context))
        sharpness = jnp.exp(context.scalars["log_sharpness"])
        losses = cross_entropy(compute_logits(model, x, sharpness, None), batch.y)
        return batch.weight @ -jnp.expm1(-_POWER * losses) / _POWER

    def perturb(self, model: PolynomialNetwork, x: Array, y: Array, context: Context) -> Array:
        # The input map ends by dividing each row by a number, which its constant input reveals.
        reach = x[:, -1:] * context.constants["reach"]

        def total_loss(change: Array) -> Array:
            logits = compute_logits(model, x + reach * change, _SHARPNESS, None)
            return cross_entropy(logits, y).sum()

        change: Array = jnp.zeros_like(x)
        for size in _ATTACK_STEPS:
            change = step_uphill(change, jax.grad(total_loss)(change), size, (-1, 1))
        return x + reach * change

    def check(self, settings: TrainingSettings) -> None:
        if not settings.robust:
            raise PnnjaxError(
                "objective robust needs the size of the attack; give --robust EPSILON"
            )

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return True

    def input_map(self, row_shape: tuple[int, ...], degree: int) -> dict[str, Any]:
        return {"features": "none"}

    def defaults(self, settings: TrainingSettings, problem: Problem, degree: int) -> dict[str, Any]:
        rows = len(problem.x)
        steps = 2400 if rows < FEW_ROWS else 14_000
        rate = 0.15 if degree <= 2 and not problem.convolutional else 0.05
        return choose_schedule(settings, problem, default_batch_size(rows), steps=steps, rate=rate)

    def initial_scalars(self, problem: Problem) -> dict[str, float]:
        return {"log_sharpness": math.log(_SHARPNESS)}

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, Any]:
        threat = problem.threat
        assert threat is not None
        input_map = threat.input_map
        if not (input_map.is_affine and input_map.has_constant):
            raise PnnjaxError(
                f"robust needs an affine input map with a constant, and features is "
                f"{input_map.features}; leave features out, or with raw give --constant"
            )
        reach = np.zeros(input_map.size)
        reach[threat.positions] = threat.epsilon * threat.slopes
        constant = input_map.constant / math.sqrt(input_map.pixels)
        return {"reach": (reach / constant).clip(max=1e30)}
