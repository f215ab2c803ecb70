"""What training minimises. Each objective is a loss and the scalars that it learns."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array, Gram, LogScale

Scalars = Mapping[str, Array]

_SHARPNESS = 5.0
_WARM_UP = 0.3
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


class Batch(NamedTuple):
    """Rows, and weights that sum to 1 and are 0 on padding."""

    x: Array
    y: Array
    weight: Array


class Constants(NamedTuple):
    """Numbers that a loss needs. They are traced, so runs that differ in them compile once."""

    rows: float
    complexity_weight: float
    confidence_cost: float
    log_unit: float
    """The logarithm of the output that counts as 1: γ, or a typical ‖x‖^D in regression."""


Loss = Callable[[PolynomialNetwork, Scalars, Batch, Constants, Array], Array]


class Objective(NamedTuple):
    """A loss of (model, scalars, batch, constants, progress in [0, 1]), and how to start it."""

    loss: Loss
    initial_scalars: Callable[[int], dict[str, float]] = lambda rows: {}
    anchored: bool = False


def _cross_entropy(logits: Array, y: Array) -> Array:
    if logits.shape[1] == 1:
        return jax.nn.softplus((1 - 2 * y) * logits[:, 0])
    return -jnp.sum(jax.nn.one_hot(y, logits.shape[1]) * jax.nn.log_softmax(logits), axis=1)


def _accuracy(
    model: PolynomialNetwork, scalars: Scalars, batch: Batch, constants: Constants, progress: Array
) -> Array:
    *inner, last = model.matrices
    if len(last) > 1:
        direction = model.log_output(batch.x)[0]
    else:
        # One output's direction is its sign, which has no gradient; this cosine shares that sign.
        direction = model.hidden(inner, LogScale(batch.x)).polar()[0] @ LogScale(last).polar()[0].T
    return batch.weight @ _cross_entropy(_SHARPNESS * direction, batch.y)


def _paper(
    model: PolynomialNetwork, scalars: Scalars, batch: Batch, constants: Constants, progress: Array
) -> Array:
    """The hinge max(0, 1 - margin/γ) on the raw output."""
    direction, log_length = model.log_output(batch.x)
    if direction.shape[1] == 1:
        margin = (2 * batch.y - 1) * direction[:, 0]
    else:
        own = jax.nn.one_hot(batch.y, direction.shape[1])
        margin = jnp.sum(own * direction, axis=1) - jnp.max(direction - 4 * own, axis=1)
    # The cap only keeps Adam's squared gradients inside float32.
    length = jnp.exp(jnp.minimum(log_length - constants.log_unit, 20))
    return batch.weight @ jax.nn.relu(1 - margin * length)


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


def _certificate(
    model: PolynomialNetwork, scalars: Scalars, batch: Batch, constants: Constants, progress: Array
) -> Array:
    *inner, last = model.matrices
    outputs = len(last)
    centred = model.with_matrices([*inner, last - last.mean(axis=0) if outputs > 1 else last])
    direction, log_length = centred.log_output(batch.x)
    log_input = model.degree * jnp.log(jnp.sum(batch.x**2, axis=1)) / 2
    log_score = log_length - centred.log_tensor_norm() - log_input
    # Without a floor, on few rows μ falls to 0 and the network stops learning.
    mu = 4 * math.sqrt(outputs) + jnp.exp(scalars["log_mu"])
    means = mu * direction * jnp.exp(log_score)[:, None]
    cost = mu**2 / 2 + constants.confidence_cost
    budget = constants.complexity_weight * cost / constants.rows

    # The Gaussian risk is flat on badly wrong rows, so training starts on a convex stand-in.
    own = 2 * batch.y[:, None] - 1 if outputs == 1 else jax.nn.one_hot(batch.y, outputs)
    entropy = batch.weight @ _cross_entropy(1.3 * (means - 1.25 * own), batch.y)
    warm_up = 0.5 * entropy + jnp.sqrt(0.4 * budget) + budget / 2

    # Its least value over λ is kl⁻¹(risk, budget), so this loss ends at the certificate itself.
    theta = 1.5 + jnp.tanh(scalars["theta"])
    risk = batch.weight @ _noisy_risk(means, batch.y, theta)
    rate = jnp.exp(scalars["log_lambda"])
    inverse_kl = jnp.expm1(-rate * risk - budget) / jnp.expm1(-rate)
    bound = inverse_kl / _phi(theta if outputs == 1 else theta / math.sqrt(2))
    return jnp.where(progress < _WARM_UP, warm_up, bound)


def log_gain(model: PolynomialNetwork, scalars: Scalars, constants: Constants) -> Array:
    """The logarithm of the factor that turns a regression network's output into a prediction."""
    return scalars["log_size"] - model.propagate(Gram()).log_norm() - constants.log_unit


def _regression(
    model: PolynomialNetwork, scalars: Scalars, batch: Batch, constants: Constants, progress: Array
) -> Array:
    """Kernel ridge regression with the noise level estimated as it goes.

    The logarithm makes the penalty on the tensor norm fade exactly when the data is noiseless.
    """
    direction, log_length = model.log_output(batch.x)
    length = jnp.exp(jnp.minimum(log_length + log_gain(model, scalars, constants), 15))
    error = batch.weight @ (direction[:, 0] * length - batch.y) ** 2
    penalty = constants.complexity_weight * jnp.exp(2 * scalars["log_size"]) / constants.rows
    return jnp.log(error + 1e-4) + penalty


OBJECTIVES = {
    "accuracy": Objective(_accuracy),
    "paper": Objective(_paper),
    "certificate": Objective(
        _certificate,
        lambda rows: {"log_mu": math.log(0.15 * math.sqrt(rows)), "theta": 0.0, "log_lambda": -0.5},
        anchored=True,
    ),
    "regression": Objective(_regression, lambda rows: {"log_size": 0.0}, anchored=True),
}
