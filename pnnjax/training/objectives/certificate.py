"""The PAC-Bayes certificate as a loss. docs/certificates.md says how it trains."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.bounds.pac_bayes import confidence_cost
from pnnjax.data.input_map import kernel_constant
from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array
from pnnjax.training.objectives.base import (
    Batch,
    Context,
    Objective,
    cross_entropy,
    schedule,
    small_batch,
)
from pnnjax.training.problem import Problem
from pnnjax.training.settings import TrainingSettings

_WARM_UP = 0.3
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


@dataclass(frozen=True)
class Certificate(Objective):
    tasks = ("classification",)
    reads = ("complexity_weight",)
    anchored = True

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        scalars, constants = context.scalars, context.constants
        outputs = len(model.matrices[-1])
        # Without a floor, on few rows μ falls to 0 and the network stops learning.
        mu = 4 * math.sqrt(outputs) + jnp.exp(scalars["log_mu"])
        means = mu * _scores(model, batch.x)
        cost = mu**2 / 2 + constants["confidence_cost"]
        budget = constants["complexity_weight"] * cost / constants["rows"]

        # The Gaussian risk is flat on badly wrong rows, so training starts on a convex stand-in.
        own = 2 * batch.y[:, None] - 1 if outputs == 1 else jax.nn.one_hot(batch.y, outputs)
        entropy = batch.weight @ cross_entropy(1.3 * (means - 1.25 * own), batch.y)
        warm_up = 0.5 * entropy + jnp.sqrt(0.4 * budget) + budget / 2

        # Its least value over λ is kl⁻¹(risk, budget), so this loss ends at the certificate itself.
        theta = 1.5 + jnp.tanh(scalars["theta"])
        risk = batch.weight @ _noisy_risk(means, batch.y, theta)
        rate = jnp.exp(scalars["log_lambda"])
        inverse_kl = jnp.expm1(-rate * risk - budget) / jnp.expm1(-rate)
        bound = inverse_kl / _phi(theta if outputs == 1 else theta / math.sqrt(2))
        return jnp.where(context.progress < _WARM_UP, warm_up, bound)

    def check(self, settings: TrainingSettings) -> None:
        if settings.activation != "power":
            raise PnnjaxError(
                f"objective certificate needs the activation t^k, not {settings.activation!r}; "
                "use activation power"
            )

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return True

    def input_constant(self, degree: int) -> float:
        return kernel_constant(degree, 3.2)

    def defaults(self, settings: TrainingSettings, problem: Problem, degree: int) -> dict[str, Any]:
        # At higher rates a deep network drops whole classes.
        rate = 0.3 / degree**1.25
        return schedule(settings, problem, 2 * small_batch(problem), steps=3600, rate=rate)

    def initial_scalars(self, problem: Problem) -> dict[str, float]:
        log_mu = math.log(0.15 * math.sqrt(problem.rows))
        return {"log_mu": log_mu, "theta": 0.0, "log_lambda": -0.5}

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, float]:
        return {
            "rows": problem.rows,
            "complexity_weight": settings.complexity_weight,
            "confidence_cost": confidence_cost(problem.rows, settings.delta),
        }


def _scores(model: PolynomialNetwork, x: Array) -> Array:
    """The outputs over the tensor norm and ‖x‖^D, with the mean output taken off."""
    *inner, last = model.matrices
    centred = model.with_matrices([*inner, last - last.mean(axis=0) if len(last) > 1 else last])
    direction, log_length = centred.log_output(x)
    log_input = model.degree * jnp.log(jnp.sum(x**2, axis=1)) / 2
    return direction * jnp.exp(log_length - centred.log_tensor_norm() - log_input)[:, None]


def _phi(t: Array) -> Array:
    return (1 + jax.lax.erf(t / math.sqrt(2))) / 2


def _noisy_risk(means: Array, y: Array, theta: Array) -> Array:
    """The chance that the margin is at most θ when each mean gets unit Gaussian noise."""
    if means.shape[1] == 1:
        return _phi(theta - (2 * y - 1) * means[:, 0])
    own = jax.nn.one_hot(y, means.shape[1])
    shifts = jnp.sum(own * means, axis=1, keepdims=True) - means - theta + 20 * own
    log_wins = jnp.log(_phi(shifts.T[:, None] + _NODES[:, None].astype("f4")) + 1e-6).sum(axis=0)
    return 1 - (_NODE_WEIGHTS / _NODE_WEIGHTS.sum()).astype("f4") @ jnp.exp(log_wins)
