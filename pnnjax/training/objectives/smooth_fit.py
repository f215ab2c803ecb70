"""The default objective for a regression on a table, which trains a deep cascade from a linear map.

A stack of squares is hard to train, because each layer magnifies what the one before has done. But
a cascade with biases can hold every square near 1, where it is almost linear:

    (1 + βa)² = 1 + β² + 2β h(a),    with h(a) = a + β (a² - 1) / 2.

So such a cascade is also an ordinary network with the activation h. `to_layers` and `to_matrices`
convert between the two. The run stores and projects the cascade's matrices, so that every bound
applies. The loss and the optimiser work on the ordinary layers, in which the steps are well scaled.

A wide network is divided into members that share no hidden weight. Each member fits the targets on
its own, and the output is their mean.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import Problem
from pnnjax.models.base import PolynomialNetwork
from pnnjax.models.network import Params
from pnnjax.norms import conjugate, mixed_norm, namespace
from pnnjax.training.objectives.base import FEW_ROWS, Batch, Context, Objective, choose_schedule
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array, Matrix, Scalar

DEPTHS = {2: 0.0, 6: 0.03, 3: 0.15}
"""The depths that are searched in turn, each with the share by which it must lower the loss.

A quadratic is the easiest to read. The search trains a single member for a short time, which
understates the deepest network most.
"""

# The prediction is this many times the last matrix's output, which leaves that room in its ball.
_GAIN = 32.0
_MEMBERS, _MIN_MEMBER_WIDTH = 4, 32
# The weight of the penalty on curvature, which beyond this many rows falls with their square root.
_CURVATURE, _CURVATURE_ROWS = 0.5, 1000
# Several members get their penalty gradually, over this share of the steps, so that all of them
# survive a penalty that a single one survived in the search. A longer head start would overfit.
_HEAD_START = 0.1
# Curvature is measured along this share of the difference between two other rows.
_STRIDE = 0.6
# No row's activation may pass this in training, so that a wild row cannot overflow float32.
_MAX_ACTIVATION = 1e6
# An error of over this many deviations counts only by its logarithm. Otherwise one row on which the
# polynomial has swung would drown out its batch.
_FAR = 5.0
_SAMPLE_ROWS = 1024


def _choose_beta(depth: int) -> float:
    """Choose β. The layers' curvatures add up, so in a very deep network each must have less."""
    return min(0.5, 15 / max(depth - 1, 1) ** 2)


def count_members(widths: Sequence[int]) -> int:
    """Count the members of a network whose hidden layers have these widths."""
    is_wide = all(w % _MEMBERS == 0 and w >= _MEMBERS * _MIN_MEMBER_WIDTH for w in widths)
    # One layer of squares is a linear model of its features, and gains nothing from averaging.
    return _MEMBERS if len(widths) > 1 and is_wide else 1


def to_layers(matrices: Sequence[Matrix], unit: Scalar) -> Sequence[Array]:
    """Convert a cascade with biases to the layers of ordinary networks, one for each member.

    Args:
        matrices: The cascade's. The scale of a hidden matrix is lost, as it changes no prediction.
        unit: The size of a typical input, as a share of the constant input.

    Returns:
        Each layer as (members, outputs, inputs + 1), with its biases in the last column.
    """
    members, layers = count_members([len(w) - 1 for w in matrices[:-1]]), []
    beta = _choose_beta(len(matrices))
    for j, w in enumerate(matrices):
        is_last = j == len(matrices) - 1
        if is_last:
            slopes = _GAIN * members * jnp.reshape(w[0, :-1], (members, 1, -1))
            offsets = _GAIN * jnp.broadcast_to(w[0, -1], (members, 1, 1))
        else:
            ratios = jnp.reshape(w[:-1], (members, -1, w.shape[1])) / w[-1, -1]
            slopes, offsets = ratios[..., :-1] / beta, (ratios[..., -1:] - 1) / beta
            if j > 0:
                slopes = jnp.stack([jnp.split(slopes[k], members, 1)[k] for k in range(members)])
        if j > 0:  # The inputs are the squares, 1 + β² + 2β h.
            sums = slopes.sum(axis=2, keepdims=True)
            offsets = offsets + (1 + beta**2) * (sums.mean(axis=0) if is_last else sums)
        layers.append(jnp.concatenate([slopes * (2 * beta if j else unit), offsets], axis=2))
    return layers


def to_matrices(layers: Sequence[Array], unit: Scalar, scales: Sequence[Scalar]) -> list[Array]:
    """Undo `to_layers`, and give the constant unit of each hidden matrix its weight in `scales`."""
    xp, members, matrices = namespace(*layers), len(layers[0]), []
    beta = _choose_beta(len(layers))
    for j, layer in enumerate(layers):
        slopes, offsets = layer[..., :-1] / (2 * beta if j else unit), layer[..., -1]
        if j > 0:
            offsets = offsets - (1 + beta**2) * slopes.sum(axis=2)
        if j == len(layers) - 1:
            matrices.append(xp.append(slopes / members, offsets.mean())[None] / _GAIN)
            continue
        if j > 0:  # Each member reads only its own units.
            slopes = slopes[:, :, None] * np.eye(members, dtype=np.float32)[:, None, :, None]
        slopes = beta * slopes.reshape(offsets.size, -1)
        ratios = xp.concatenate([slopes, 1 + beta * offsets.reshape(-1, 1)], axis=1)
        constant_unit = np.eye(1, ratios.shape[1], ratios.shape[1] - 1, dtype=np.float32)
        matrices.append(scales[j] * xp.concatenate([ratios, constant_unit]))
    return matrices


def _run_members(layers: Sequence[Array], inputs: Array) -> Array:
    """Compute each member's output, as (members, rows), from inputs of a typical size of 1."""
    h, beta = inputs[None], _choose_beta(len(layers))
    for layer in layers:
        a = h @ layer[..., :-1].mT + layer[:, None, :, -1]
        h = jnp.minimum(a + beta * (a**2 - 1) / 2, _MAX_ACTIVATION)
    return a[..., 0]


@dataclass(frozen=True)
class SmoothFit(Objective):
    """Least squares with penalties on the ordinary layers' weights V, and on curvature.

        loss = ln Σ w_i (g(x_i) - y_i)² + penalty · ‖V‖² / m + c · mean ln(1 + bend_i²),

    for m rows, with a mean over the members g inside each term. The logarithm makes both penalties
    fade when the data has little noise. The bend is g(x + d) - 2 g(x) + g(x - d), for a step d
    between two rows. It keeps a deep polynomial tame between and beside the rows, and a quadratic
    does without it.
    """

    stateless = True
    tasks = ("regression",)
    reads = ("penalty",)
    gains_from_bias = True
    has_relative_steps = False

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        constants, constant = context.constants, batch.x[:, -1]
        layers = to_layers(model.matrices, constants["unit"])
        inputs = batch.x[:, :-1] / (constant[:, None] * constants["unit"])
        rows, probes = len(inputs), len(inputs) // 4 if model.degree > 2 else 0
        steps = _STRIDE * (jnp.roll(inputs, 1, axis=0) - jnp.roll(inputs, 2, axis=0))[:probes]
        beside = [inputs[:probes] + steps, inputs[:probes] - steps]
        outputs = _run_members(layers, jnp.concatenate([inputs, *beside]))
        values, ahead, behind = jnp.split(outputs, [rows, rows + probes], axis=1)

        # The input map shortens a very long row, which shrinks its prediction by this factor.
        shrinkage = (constant / constants["constant"]) ** model.degree
        squares = (shrinkage * values - batch.y) ** 2
        excess = _FAR**2 * jnp.log(jnp.maximum(squares / _FAR**2, 1))
        # The members share one logarithm. With one each, a member that learned slowly would feel
        # little but the penalty, and would shrink to zero.
        fit = jnp.log((jnp.minimum(squares, _FAR**2) + excess).mean(axis=0) @ batch.weight + 1e-6)
        size = sum(jnp.sum(layer[..., :-1] ** 2) for layer in layers) / len(values)
        if len(values) > 1:
            size *= jnp.minimum(context.progress / _HEAD_START, 1) ** 2
        bends = jnp.log1p((ahead + behind - 2 * values[:, :probes]) ** 2)
        curvature = constants["curvature"] * bends.mean() if probes else 0.0
        return fit + constants["penalty"] * size / constants["rows"] + curvature

    def log_gain(self, model: PolynomialNetwork, context: Context) -> Scalar:
        # The last hidden layer's constant unit is a power of the constant input, which this undoes.
        log_unit = math.log(context.constants["constant"])
        for w in model.matrices[:-1]:
            log_unit = 2 * (log_unit + math.log(abs(w[-1, -1])))
        return math.log(_GAIN) - log_unit

    def initial_matrices(
        self, settings: TrainingSettings, problem: Problem, drawn: PolynomialNetwork
    ) -> Sequence[Matrix]:
        rng, unit, layers = np.random.default_rng(settings.seed), _measure_inputs(problem)[1], []
        for like in jax.eval_shape(to_layers, drawn.matrices, unit):
            layer = rng.normal(size=like.shape) / math.sqrt(like.shape[2] - 1)
            layer[..., -1] = 0
            layers.append(layer)
        layers[-1] *= 0.01  # The first prediction is then about the mean target.
        *hidden, last = to_matrices(layers, unit, [1.0] * len(layers))
        q, p = conjugate(settings.p), settings.p
        pairs = zip(hidden, map(np.asarray, drawn.matrices), strict=False)
        return [*(w * (mixed_norm(like, q, p) / mixed_norm(w, q, p)) for w, like in pairs), last]

    def wrap_optimizer(
        self, optimizer: optax.GradientTransformation, constants: Mapping[str, Any]
    ) -> optax.GradientTransformation:
        inner = optax.chain(optax.clip_by_global_norm(1.0), optimizer)

        def in_layers(params: Params) -> Any:
            return params | {"weights": tuple(to_layers(params["weights"], constants["unit"]))}

        def update(grads: Params, state: Any, params: Params, **extra: Any) -> tuple[Params, Any]:
            def in_matrices(plain: Any) -> Any:
                scales = [w[-1, -1] for w in params["weights"]]
                matrices = to_matrices(plain["weights"], constants["unit"], scales)
                return plain | {"weights": tuple(matrices)}

            plain = in_layers(params)
            (plain_grads,) = jax.vjp(in_matrices, plain)[1](grads)
            steps, state = inner.update(plain_grads, state, plain)
            return jax.jvp(in_matrices, (plain,), (steps,))[1], state

        return optax.GradientTransformationExtraArgs(lambda p: inner.init(in_layers(p)), update)

    def check(self, settings: TrainingSettings) -> None:
        if not has_network_for_smooth_fit(settings):
            raise PnnjaxError(
                "objective smooth-fit needs a cascade of squares with biases, and optimizer adam; "
                "leave those settings out, or use objective squared-error"
            )

    def defaults(self, settings: TrainingSettings, problem: Problem, degree: int) -> dict[str, Any]:
        steps = 6000 if len(problem.x) < FEW_ROWS else 10_000
        batch_size = 128 if len(problem.x) < 40 * FEW_ROWS else 512
        return choose_schedule(
            settings, problem, batch_size, steps=steps, rate=0.02, max_epochs=1000
        )

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, float]:
        if not settings.bias:
            raise PnnjaxError("objective smooth-fit needs biases; give --bias")
        constant, unit = _measure_inputs(problem)
        return {
            "constant": constant,
            "unit": unit,
            "rows": len(problem.x),
            "penalty": settings.penalty or 1.0,  # While it is open, the search replaces this.
            "curvature": _CURVATURE * min(math.sqrt(_CURVATURE_ROWS / len(problem.x)), 1),
        }


def has_network_for_smooth_fit(settings: TrainingSettings) -> bool:
    """Tell whether these settings allow a cascade of squares with biases, trained by Adam."""
    network = settings.model, settings.activation, settings.degree or 2, settings.optimizer
    return network == ("cascade", "power", 2, "adam") and settings.bias is not False


def _measure_inputs(problem: Problem) -> tuple[float, float]:
    """Find the constant input of a row that was not shortened, and the others' size over it."""
    # These are reserved rows, and the input map shortens few of them if any.
    x = np.asarray(problem.x[: min(problem.reserved or _SAMPLE_ROWS, _SAMPLE_ROWS)], float)
    constant = float(x[:, -1].max())
    return constant, float(np.sqrt(np.mean(x[:, :-1] ** 2))) / constant or 1.0
