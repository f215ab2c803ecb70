"""The hinge max(0, 1 - margin/γ) on the raw output, which is the setting of the paper."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.bounds.result import plain_value
from pnnjax.evaluation.outputs import compute_margins, float64_outputs
from pnnjax.evaluation.problem import Problem
from pnnjax.models import PolynomialNetwork
from pnnjax.training.objectives.base import Batch, Context, Objective
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array


@dataclass(frozen=True)
class Paper(Objective):
    stateless = True
    tasks = ("classification",)
    reads = ("margin",)

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        direction, log_length = model.log_output(batch.x)
        # The cap only keeps Adam's squared gradients inside float32.
        length = jnp.exp(jnp.minimum(log_length - context.constants["log_gamma"], 20))
        return batch.weight @ jax.nn.relu(1 - compute_margins(direction, batch.y) * length)

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return settings.margin is None

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, float]:
        if settings.margin:
            return {"log_gamma": math.log(settings.margin)}
        return {"log_gamma": float(np.median(float64_outputs(start, problem.x[:256])[1]))}

    def choices(
        self, settings: TrainingSettings, start: PolynomialNetwork, constants: Mapping[str, Any]
    ) -> dict[str, Any]:
        log_gamma = float(constants["log_gamma"])
        # In a deep network γ is below any float.
        margin = settings.margin or plain_value(log_gamma)
        return {"margin": margin, "log10_margin": log_gamma / math.log(10)}
