"""The ordinary objectives: accuracy, squared-error, paper and fixed-scale.

In the formulas f is the network, and the sums run over a batch whose row i has the weight w_i.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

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
    has_margin,
    log_root_mean_square,
    margin_constants,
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
    """The default for classification: cross-entropy on the output over γ, with a soft limit.

        loss = Σ w_i · cross_entropy(z(x_i), y_i),    z(x) = f(x) / √(γ² + ‖f(x)‖² / sharpness²).

    While the output is small, z is f(x)/γ. Fitting a row then uses up room in the constraints, so
    they regularise. The length of z never passes the sharpness, which keeps the loss stable at any
    depth. With the setting `margin` at none, γ is 0 and z is the output's direction. Scaling a
    layer then changes nothing, and a ball only rescales the network.

    The setting `smoothing` adds a penalty on curvature, which pulls the network toward a linear
    classifier. For neighbouring rows a and b of the batch, it is ‖z((a + b)/2) - (z(a) + z(b))/2‖².
    """

    stateless = True
    tasks = ("classification",)
    reads = ("smoothing", "margin")
    gains_from_bias = True
    usual_margin = ("auto", "none")

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        usual = _CONVOLUTIONAL_SHARPNESS if model.is_convolutional else _SHARPNESS
        sharpness = context.constants.get("sharpness", usual)
        log_gamma = context.constants.get("log_gamma")
        if "smoothing" not in context.constants:
            logits = compute_logits(model, batch.x, sharpness, log_gamma)
            return batch.weight @ cross_entropy(logits, batch.y)
        # With the constant coordinate at 1, the mean of two inputs is that of their raw rows.
        constant = jnp.maximum(batch.x[:, -1:], 1e-6)
        rows = batch.x / constant
        midpoints = (rows + jnp.roll(rows, 1, axis=0)) / 2
        if log_gamma is not None:  # The inputs' lengths then matter, so they are restored.
            rows, midpoints = batch.x, midpoints * 2 / (1 / constant + jnp.roll(1 / constant, 1))
        both = compute_logits(model, jnp.concatenate([rows, midpoints]), sharpness, log_gamma)
        logits, between = jnp.split(both, 2)
        bend = jnp.sum((between - (logits + jnp.roll(logits, 1, axis=0)) / 2) ** 2, axis=1)
        pairs = jnp.sqrt(batch.weight * jnp.roll(batch.weight, 1))
        penalty = context.constants["smoothing"] * (pairs @ bend)
        return batch.weight @ cross_entropy(logits, batch.y) + penalty

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return not isinstance(settings.margin, float)

    def follows_geometry(self, settings: TrainingSettings) -> bool:
        return has_margin(settings)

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
        sharpness = {"sharpness": _PICKING_SHARPNESS} if settings.pick_rows else {}
        return smoothing | sharpness | margin_constants(settings)


def compute_logits(
    model: PolynomialNetwork, x: Array, sharpness: Scalar, log_gamma: Scalar | None
) -> Array:
    """Compute the z of `Accuracy`, in a form that has a gradient for two classes too."""
    *inner, last = model.matrices
    if len(last) > 1:
        direction, log_size = model.log_output(x)
        logits = sharpness * direction
    else:
        # A single output's direction is its sign, which has no gradient. So ‖f(x)‖ gives way to the
        # product of the lengths of the last hidden layer and of the output weights.
        hidden, log_hidden = model.hidden(inner, LogScale(x)).flat.polar()
        weights, log_weights = LogScale(last).polar()
        logits, log_size = sharpness * hidden @ weights.T, log_hidden + log_weights
        if replaced_methods(model):
            sign, log_length = model.log_output(x)
            logits = sharpness * sign * jnp.exp(jnp.minimum(log_length - log_size, 10))[:, None]
    if log_gamma is None:
        return logits
    # This factor is 1 / √(1 + (sharpness · γ / ‖f(x)‖)²).
    log_ratio = jnp.minimum(log_gamma + jnp.log(sharpness) - log_size, 60)
    return logits * jnp.exp(-jax.nn.softplus(2 * log_ratio) / 2)[:, None]


@dataclass(frozen=True)
class SquaredError(Objective):
    """Ridge regression for any model, which estimates the noise level as it goes.

        loss = ln(Σ w_i (g f(x_i) - y_i)² + 0.0001) + complexity_weight · s² / m.

    Here m counts the rows, and s is learned beside the weights. The gain g is s divided by the
    network's size, which as a rule is its tensor norm times the D-th power of a typical input's
    length. So s² plays the part of the squared norm in kernel ridge regression.

    With a `margin` γ the constraints take the place of that penalty. The gain is then kept below
    1/γ, so that they limit the prediction.
    """

    stateless = True
    tasks = ("regression",)
    reads = ("complexity_weight", "margin")
    usual_margin = ("auto", "none")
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
            log_gain = context.scalars["log_size"] - log_root_mean_square(log_lengths)
        else:
            log_gain = (
                context.scalars["log_size"] - _log_norm(model) - context.constants["log_unit"]
            )
        if "log_gamma" not in context.constants:
            return log_gain
        # This is a smooth minimum of the gain and 1/γ.
        log_gamma = context.constants["log_gamma"]
        return -namespace(log_gain).logaddexp(-4 * log_gain, 4 * log_gamma) / 4

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return not isinstance(settings.margin, float)

    def check(self, settings: TrainingSettings) -> None:
        if has_margin(settings) and settings.complexity_weight != 1:
            raise PnnjaxError(
                "complexity_weight sets the ridge penalty, which a margin replaces; give only one"
            )

    def follows_geometry(self, settings: TrainingSettings) -> bool:
        return has_margin(settings)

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
        return (
            reference
            | margin_constants(settings)
            | {
                "rows": problem.rows,
                "complexity_weight": 0.0 if has_margin(settings) else settings.complexity_weight,
                "log_unit": start.degree * math.log(typical_length),
            }
        )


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
        return not isinstance(settings.margin, float)

    def check(self, settings: TrainingSettings) -> None:
        if settings.margin == "none":
            raise PnnjaxError(
                f"objective {settings.objective} needs a margin; give a number or auto, or leave "
                "it out"
            )

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, float]:
        if settings.margin:
            return margin_constants(settings)
        return {"log_gamma": float(np.median(float64_outputs(start, problem.x[:256])[1]))}


@dataclass(frozen=True)
class SquaredClasses(Paper):
    """What squared-error means for classes: the squared distance from the output over γ to a code.

        loss = Σ w_i ‖f(x_i)/γ - t_i‖²,

    where t_i is 1 at the row's class and 0 elsewhere, or with a single output ±1. Where the setting
    `margin` stays open, γ is as for `Paper`.
    """

    stateless = True
    usual_margin = ("auto", None)

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        scaled = _divide_output(model, batch.x, context.constants["log_gamma"])
        outputs = scaled.shape[1]
        codes = 2 * batch.y[:, None] - 1 if outputs == 1 else jax.nn.one_hot(batch.y, outputs)
        return batch.weight @ jnp.sum((scaled - codes) ** 2, axis=1)

    def follows_geometry(self, settings: TrainingSettings) -> bool:
        return True


def _divide_output(model: PolynomialNetwork, x: Array, log_gamma: Scalar) -> Array:
    """Compute f(x)/γ, although f(x) and γ may each be far below the smallest float."""
    direction, log_length = model.log_output(x)
    return direction * jnp.exp(jnp.minimum(log_length - log_gamma, _MAX_LOG_LENGTH))[:, None]


@dataclass(frozen=True)
class FixedScale(Objective):
    """Cross-entropy, or in regression the squared error, on the raw output f(x).

    Nothing rescales the output, so small radii regularise the network.
    """

    stateless = True

    def row_losses(self, model: PolynomialNetwork, x: Array, y: Array) -> Array:
        output = _divide_output(model, x, 0.0)
        if jnp.issubdtype(y.dtype, jnp.integer):
            return cross_entropy(output, y)
        return (output[:, 0] - y) ** 2
