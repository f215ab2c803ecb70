"""The class's bound on the error as a loss: the ramp loss at a learned γ, plus 2κR/γ."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from pnnjax.bounds import Sample
from pnnjax.bounds.gap import log_kappa
from pnnjax.data.input_map import kernel_constant
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.gap import compute_log_rescale
from pnnjax.evaluation.outputs import compute_margins
from pnnjax.evaluation.problem import Problem
from pnnjax.models.base import PolynomialNetwork, model_name
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.training.objectives.base import (
    Batch,
    Context,
    Objective,
    choose_schedule,
    class_balance,
    cross_entropy,
    default_batch_size,
    slow_middle_layers,
)
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array, Scalar

# Below the first share of a guess's error the bound has its full weight, above the second a tenth.
_TRUSTED_ERROR, _DISTRUSTED_ERROR, _MIN_WEIGHT = 0.5, 0.8, 0.1
_FULL_TRUST_FROM = 0.4
# The slope of the complexity term in ln γ is the term itself. It is capped, as a steeper one would
# give up whole classes for margin, and lowered further where the bound is vacuous in any case.
_MAX_SLOPE, _VACUOUS_SLOPE = 0.35, 0.1
# Cross-entropy on this many times f/γ is small from a margin of γ on, as the ramp loss is.
_SHARPNESS = 3.0


@dataclass(frozen=True)
class BoundObjective(Objective):
    stateless = True
    tasks = ("classification",)
    reads = ("bound", "complexity_weight")
    anchored = True
    pays_for_norm = True

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        constants = context.constants
        direction, log_length = model.log_output(batch.x)
        # Rescaled, the gradient is tangent to the balls. Otherwise a step and its projection grow
        # all units alike, and the network never prunes itself.
        norms = [mixed_norm(w, conjugate(context.p), context.p) for w in model.matrices]
        log_length += compute_log_rescale(norms, model.circuit(), model.radii_for(context.p))
        # γ is learned as a share of the typical output, which grows by orders as units are pruned.
        log_typical = jax.nn.logsumexp(2 * log_length, b=1 / len(log_length)) / 2
        log_gamma = log_typical + context.scalars["log_share"]
        length = jnp.exp(jnp.minimum(log_length - log_gamma, 10))
        margin = compute_margins(direction, batch.y) * length
        term = _complexity_term(constants["log_price"] - log_gamma)
        bound = batch.weight @ jnp.clip(1 - margin, 0, 1) + term

        # A constant has the widest margins of all, and the ramp has no slope to lead back from it.
        balanced = batch.weight * constants["balance"][batch.y]
        entropy = cross_entropy(_SHARPNESS * direction * length[:, None], batch.y)
        cautious = balanced @ entropy + _MIN_WEIGHT * term
        error = balanced @ (margin <= 0) / jnp.maximum(balanced.sum(), 1e-30)
        trust = _weigh_bound(error / (1 - 1 / len(constants["balance"])), context.progress)
        return trust * bound + (1 - trust) * cautious

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return True

    def input_map(self, row_shape: tuple[int, ...], degree: int) -> dict[str, Any]:
        return {"constant": kernel_constant(degree, 2 * math.log(2))}

    def defaults(self, settings: TrainingSettings, problem: Problem, degree: int) -> dict[str, Any]:
        rate = 0.5 / degree
        return choose_schedule(
            settings, problem, 2 * default_batch_size(len(problem.x)), steps=2400, rate=rate
        )

    def rate_factors(self, start: PolynomialNetwork) -> list[float]:
        return slow_middle_layers(start)

    def initial_scalars(self, problem: Problem) -> dict[str, float]:
        return {"log_share": 0.0}

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, Any]:
        start.circuit("objective bound")
        bounds = start.class_bounds(Sample.worst_case(problem.rows, problem.x.shape[1], settings.p))
        complexity, outputs = bounds[_choose_bound(settings, start, bounds)], problem.task.outputs
        log_price = math.log(2 * settings.complexity_weight) + log_kappa(complexity, outputs)
        return {"log_price": log_price + complexity.log_value, "balance": class_balance(problem)}

    def choices(
        self, settings: TrainingSettings, start: PolynomialNetwork, constants: Mapping[str, Any]
    ) -> dict[str, Any]:
        bounds = start.class_bounds(Sample.worst_case(1, start.count_inputs(), settings.p))
        return {"bound": _choose_bound(settings, start, bounds)}


def _choose_bound(
    settings: TrainingSettings, start: PolynomialNetwork, bounds: Collection[str]
) -> str:
    name: str = settings.bound
    if name == "tensor":
        # Without t^k, the one bound that is not the printed one stands in for it.
        name = next(key for key in ("tensor", *bounds) if key in bounds and key != "printed")
    if name not in bounds:
        raise PnnjaxError(
            f"the {model_name(type(start))} model has no bound {name!r} here, only "
            f"{' and '.join(bounds)}; leave bound out"
        )
    return name


def _weigh_bound(error_share: Array, progress: Scalar) -> Array:
    """Weigh the bound in the loss: not at all early on, or while the network is near a guess."""
    earned = (_DISTRUSTED_ERROR - error_share) / (_DISTRUSTED_ERROR - _TRUSTED_ERROR)
    return jnp.clip(earned, 0, 1) * jnp.minimum(progress / _FULL_TRUST_FROM, 1)


def _complexity_term(log_term: Array) -> Array:
    """2κR/γ, with the slope that training can bear."""
    fixed = jax.lax.stop_gradient(log_term)
    term = jnp.exp(jnp.minimum(fixed, 30))
    cap = jnp.maximum(_MAX_SLOPE / jnp.maximum(term, 1), _VACUOUS_SLOPE)
    return term + jnp.minimum(term, cap) * (log_term - fixed)
