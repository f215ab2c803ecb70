"""Kernel ridge regression with the noise level estimated as it goes."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.data.input_map import kernel_constant
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import Problem
from pnnjax.evaluation.verified import require_gram_memory
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Gram
from pnnjax.norms import frobenius_norm, namespace
from pnnjax.training.objectives.base import Batch, Context, Objective, schedule
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array, Scalar

_REFERENCE_ROWS = 32


@dataclass(frozen=True)
class SquaredError(Objective):
    stateless = True
    tasks = ("regression",)
    reads = ("complexity_weight",)
    anchored = True

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        direction, log_length = model.log_output(batch.x)
        length = jnp.exp(jnp.minimum(log_length + self.log_gain(model, context), 15))
        error = batch.weight @ (direction[:, 0] * length - batch.y) ** 2
        size, constants = jnp.exp(2 * context.scalars["log_size"]), context.constants
        # The logarithm makes the penalty on the tensor norm fade when the data is noiseless.
        return jnp.log(error + 1e-4) + constants["complexity_weight"] * size / constants["rows"]

    def log_gain(self, model: PolynomialNetwork, context: Context) -> Scalar:
        if "reference" in context.constants:
            log_lengths = model.log_output(context.constants["reference"])[1]
            return context.scalars["log_size"] - _log_root_mean_square(log_lengths)
        return context.scalars["log_size"] - _log_norm(model) - context.constants["log_unit"]

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return True

    def input_map(self, row_shape: tuple[int, ...], degree: int) -> dict[str, Any]:
        # A wide kernel, under which the ridge penalty favours the terms of low degree.
        return {"constant": kernel_constant(degree, 0.4)}

    def defaults(self, settings: TrainingSettings, problem: Problem, degree: int) -> dict[str, Any]:
        rate = 0.1 / math.sqrt(degree)
        return schedule(settings, problem, 128, steps=2400, rate=rate, most_epochs=200)

    def initial_scalars(self, problem: Problem) -> dict[str, float]:
        return {"log_size": 0.0}

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, Any]:
        # A Gram matrix of all pixels costs too much for each step, and a network with sums has
        # none. Some outputs then set the scale.
        has_no_norm = start.is_convolutional or not start.is_homogeneous
        if not (has_no_norm or _is_piecewise_linear(start)):
            require_gram_memory(start, "the ridge penalty")
        typical_length = np.median(np.linalg.norm(problem.x[:256], axis=1)) or 1.0
        reference = {"reference": problem.x[:_REFERENCE_ROWS]} if has_no_norm else {}
        return reference | {
            "rows": problem.rows,
            "complexity_weight": settings.complexity_weight,
            "log_unit": start.degree * math.log(typical_length),
        }


def _is_piecewise_linear(model: PolynomialNetwork) -> bool:
    try:
        found = model.circuit().homogeneity
    except PnnjaxError:
        return False
    return found.degree == 1 and bool(found.other_activations)


def _log_norm(model: PolynomialNetwork) -> Scalar:
    if _is_piecewise_linear(model):
        # A ReLU network has no tensor. A penalty on this product is weight decay.
        norms = [frobenius_norm(w) for w in model.matrices]
        return sum(namespace(norm).log(norm) for norm in norms)
    try:
        return model.propagate(Gram()).log_norm()
    except (AttributeError, TypeError):
        return 0.0  # A model that reads its signals' values has no tensor.


def _log_root_mean_square(logs: Array) -> Array:
    return jax.nn.logsumexp(2 * logs, b=1 / len(logs)) / 2
