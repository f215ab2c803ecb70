"""The ordinary objectives: accuracy, squared-error, paper and fixed-scale.

In the formulas f is the network, and the sums run over a batch whose row i has the weight w_i.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.bounds.result import plain_value
from pnnjax.data.input_map import kernel_constant
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.outputs import compute_margins, float64_outputs
from pnnjax.evaluation.problem import Problem
from pnnjax.evaluation.verified import require_gram_memory
from pnnjax.models.base import PolynomialNetwork, replaced_methods
from pnnjax.models.signals import Gram, LogScale
from pnnjax.norms import frobenius_norm, namespace
from pnnjax.training.objectives.base import (
    FEW_ROWS,
    Batch,
    Context,
    Objective,
    choose_schedule,
    cross_entropy,
    default_batch_size,
    log_root_mean_square,
)
from pnnjax.training.objectives.tuning import choose_smoothing
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array, Scalar

# The length of the logit vector. Larger values overfit sooner, and smaller ones underfit.
_SHARPNESS, _CONVOLUTIONAL_SHARPNESS = 5.0, 6.5
# Picked rows are the hard and the mislabelled ones, which a sharp loss would learn by heart.
_PICKING_SHARPNESS = 3.5

# How many rows set the scale of a regression that has no tensor norm.
_REFERENCE_ROWS = 32

# This cap on ln ‖f(x)‖ only keeps Adam's squared gradients inside float32.
_MAX_LOG_LENGTH = 15.0


@dataclass(frozen=True)
class Accuracy(Objective):
    """The default for classification: cross-entropy on the direction of the output.

        loss = Σ w_i · cross_entropy(z(x_i), y_i),    z(x) = sharpness · f(x) / ‖f(x)‖.

    Scaling a layer does not change z, so the radii do not affect what is learned. The setting
    `smoothing` adds a penalty on curvature, which pulls the network toward a linear classifier. For
    neighbouring rows a and b of the batch, it is ‖z((a + b)/2) - (z(a) + z(b))/2‖².
    """

    stateless = True
    tasks = ("classification",)
    reads = ("smoothing",)
    gains_from_bias = True

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        usual = _CONVOLUTIONAL_SHARPNESS if model.is_convolutional else _SHARPNESS
        sharpness = context.constants.get("sharpness", usual)
        if "smoothing" not in context.constants:
            return batch.weight @ cross_entropy(_compute_logits(model, batch.x, sharpness), batch.y)
        # With the constant coordinate at 1, the mean of two inputs is that of their raw rows.
        rows = batch.x / jnp.maximum(batch.x[:, -1:], 1e-6)
        midpoints = (rows + jnp.roll(rows, 1, axis=0)) / 2
        both = _compute_logits(model, jnp.concatenate([rows, midpoints]), sharpness)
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
        smoothing = 0.0
        if suits and settings.smoothing is None:
            smoothing = problem.cached("smoothing", partial(choose_smoothing, problem))
        usual = super().defaults(settings, problem, degree)
        if problem.convolutional:
            batch_size = min(default_batch_size(len(problem.x)), 64)
            usual = choose_schedule(settings, problem, batch_size, steps=2400, rate=0.07)
        return usual | {"smoothing": smoothing}

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, float]:
        if settings.smoothing and not problem.has_constant:
            raise PnnjaxError("smoothing needs a constant input; give --constant, or leave it out")
        smoothing = {"smoothing": settings.smoothing} if settings.smoothing else {}
        return smoothing | ({"sharpness": _PICKING_SHARPNESS} if settings.pick_rows else {})


def _compute_logits(model: PolynomialNetwork, x: Array, sharpness: Scalar) -> Array:
    """Compute the z of `Accuracy`, in a form that has a gradient for two classes too."""
    *inner, last = model.matrices
    if len(last) > 1:
        return sharpness * model.log_output(x)[0]
    # A single output's direction is its sign, which has no gradient. So use the cosine between the
    # last hidden layer and the output weights, which has the same sign.
    hidden = model.hidden(inner, LogScale(x)).flat
    if not replaced_methods(model):
        return sharpness * hidden.polar()[0] @ LogScale(last).polar()[0].T
    sign, log_length = model.log_output(x)
    log_reference = hidden.polar()[1] + LogScale(last).polar()[1]
    return sharpness * sign * jnp.exp(jnp.minimum(log_length - log_reference, 10))[:, None]


@dataclass(frozen=True)
class SquaredError(Objective):
    """The default for regression: ridge regression that estimates the noise level as it goes.

        loss = ln(Σ w_i (g f(x_i) - y_i)² + 0.0001) + complexity_weight · s² / m.

    Here m counts the rows, and s is learned beside the weights. The gain g is s divided by the
    network's size, which as a rule is its tensor norm times the D-th power of a typical input's
    length. So s² plays the part of the squared norm in kernel ridge regression.
    """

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
            return context.scalars["log_size"] - log_root_mean_square(log_lengths)
        return context.scalars["log_size"] - _log_norm(model) - context.constants["log_unit"]

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return True

    def input_map(self, row_shape: tuple[int, ...], degree: int) -> dict[str, Any]:
        # A wide kernel, under which the ridge penalty favours the terms of low degree.
        return {"constant": kernel_constant(degree, 0.4)}

    def defaults(self, settings: TrainingSettings, problem: Problem, degree: int) -> dict[str, Any]:
        rate = 0.1 / math.sqrt(degree)
        return choose_schedule(settings, problem, 128, steps=2400, rate=rate, max_epochs=200)

    def initial_scalars(self, problem: Problem) -> dict[str, float]:
        return {"log_size": 0.0}

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, Any]:
        # A convolution's tensor norm costs too much for each step, and a network with sums has
        # none. These are normalised by their outputs on some reference rows instead.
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
    """Tell whether the network has degree 1 and a kink in its activation, as with ReLU."""
    try:
        found = model.circuit().homogeneity
    except PnnjaxError:
        return False
    return found.degree == 1 and bool(found.other_activations)


def _log_norm(model: PolynomialNetwork) -> Scalar:
    """Return ln of the norm that the ridge penalty acts on, which as a rule is the tensor norm."""
    if _is_piecewise_linear(model):
        # A ReLU network has no tensor. A penalty on this product is weight decay.
        norms = [frobenius_norm(w) for w in model.matrices]
        return sum(namespace(norm).log(norm) for norm in norms)
    try:
        return model.propagate(Gram()).log_norm()
    except (AttributeError, TypeError):
        return 0.0  # A model that reads its signals' values has no tensor.


@dataclass(frozen=True)
class Paper(Objective):
    """The paper's setting: the hinge loss on the raw output, at a fixed margin γ.

        loss = Σ w_i · max(0, 1 - margin(f(x_i), y_i) / γ).

    γ is the setting `margin`, or else the median length of the starting network's outputs.
    """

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


@dataclass(frozen=True)
class FixedScale(Objective):
    """Cross-entropy, or in regression the squared error, on the raw output f(x).

    Nothing rescales the output, so small radii regularise the network.
    """

    stateless = True

    def row_losses(self, model: PolynomialNetwork, x: Array, y: Array) -> Array:
        direction, log_length = model.log_output(x)
        output = direction * jnp.exp(jnp.minimum(log_length, _MAX_LOG_LENGTH))[:, None]
        if jnp.issubdtype(y.dtype, jnp.integer):
            return cross_entropy(output, y)
        return (output[:, 0] - y) ** 2
