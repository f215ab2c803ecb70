"""The objective that minimises a class bound, such as the one from Theorem 4.3."""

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
    log_root_mean_square,
    slow_middle_layers,
)
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array, Scalar

# These two errors are shares of the error of random guessing. Below the first the complexity term
# has its full weight, and above the second it has the minimum.
_TRUSTED_ERROR, _DISTRUSTED_ERROR, _MIN_WEIGHT = 0.5, 0.8, 0.1
# Above p = 2 the term also makes each unit read fewer inputs, so that it may miss the right ones.
_MIN_WEIGHT_IF_SPARSE = 0.02
_FULL_TRUST_FROM = 0.4
# The complexity term's slope in ln γ is as large as the term. A steep slope would sacrifice whole
# classes for margin, so it is capped, and the cap is lower where the bound is vacuous anyway.
_MAX_SLOPE, _VACUOUS_SLOPE = 0.35, 0.1
# Cross-entropy on this many times f/γ is small from a margin of γ on, as the ramp loss is.
_SHARPNESS = 3.0


@dataclass(frozen=True)
class BoundObjective(Objective):
    """Minimises the bound on the error from `pnnjax.evaluation.gap`, with a learned margin γ.

        loss = ramp loss at γ + complexity_weight · 2κR/γ.

    R is the Rademacher bound that the setting `bound` names. Minimising this from the start tends
    to end in a constant classifier. So early on, and whenever the network does little better than
    guessing, the loss is blended with a cross-entropy that has little of the complexity term.
    """

    stateless = True
    tasks = ("classification",)
    reads = ("bound", "complexity_weight")
    anchored = True
    pays_for_norm = True

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        constants = context.constants
        direction, log_length = model.log_output(batch.x)
        # Rescaling to the radii makes the gradient tangent to the balls. Without it, a step and its
        # projection would grow all units alike, and the network would never become sparse.
        norms = [mixed_norm(w, conjugate(context.p), context.p) for w in model.matrices]
        log_length += compute_log_rescale(norms, model.circuit(), model.radii_for(context.p))
        # γ is learned as a share of the typical output, which grows by orders as units are pruned.
        log_typical = log_root_mean_square(log_length)
        log_gamma = log_typical + context.scalars["log_share"]
        length = jnp.exp(jnp.minimum(log_length - log_gamma, 10))
        margin = compute_margins(direction, batch.y) * length
        term = _complexity_term(constants["log_price"] - log_gamma)
        bound = batch.weight @ jnp.clip(1 - margin, 0, 1) + term

        # A constant classifier has the widest margins, and the ramp loss has no gradient that leads
        # away from it. A class-balanced cross-entropy does.
        balanced = batch.weight * constants["balance"][batch.y]
        entropy = cross_entropy(_SHARPNESS * direction * length[:, None], batch.y)
        cautious = balanced @ entropy + constants.get("min_weight", _MIN_WEIGHT) * term
        error = balanced @ (margin <= 0) / jnp.maximum(balanced.sum(), 1e-30)
        trust = _weigh_bound(error / (1 - 1 / len(constants["balance"])), context.progress)
        return trust * bound + (1 - trust) * cautious

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return True

    def follows_geometry(self, settings: TrainingSettings) -> bool:
        return True

    def input_map(self, row_shape: tuple[int, ...], degree: int) -> dict[str, Any]:
        return {"constant": kernel_constant(degree, 2 * math.log(2))}

    def defaults(self, settings: TrainingSettings, problem: Problem, degree: int) -> dict[str, Any]:
        batch_size = 2 * default_batch_size(len(problem.x))
        return choose_schedule(settings, problem, batch_size, steps=2400, rate=0.5 / degree)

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
        found = {"log_price": log_price + complexity.log_value, "balance": class_balance(problem)}
        is_sparse = settings.p > 2 and not settings.pick_rows
        return found | ({"min_weight": _MIN_WEIGHT_IF_SPARSE} if is_sparse else {})

    def choices(
        self, settings: TrainingSettings, start: PolynomialNetwork, constants: Mapping[str, Any]
    ) -> dict[str, Any]:
        bounds = start.class_bounds(Sample.worst_case(1, start.count_inputs(), settings.p))
        return {"bound": _choose_bound(settings, start, bounds)}


def _choose_bound(
    settings: TrainingSettings, start: PolynomialNetwork, bounds: Collection[str]
) -> str:
    """Return the name of the bound to minimise, among the `bounds` that the model has."""
    name: str = settings.bound
    if name == "tensor":
        # An activation other than t^k has no tensor bound, so use the model's other proven bound.
        name = next(key for key in ("tensor", *bounds) if key in bounds and key != "printed")
    if name not in bounds:
        raise PnnjaxError(
            f"the {model_name(type(start))} model has no bound {name!r} here, only "
            f"{' and '.join(bounds)}; leave bound out"
        )
    return name


def _weigh_bound(error_share: Array, progress: Scalar) -> Array:
    """Return the bound's weight in the blend, from 0 to 1.

    It grows with the run's `progress`, and falls as the error nears that of random guessing.
    `error_share` is the ratio of those two errors.
    """
    earned = (_DISTRUSTED_ERROR - error_share) / (_DISTRUSTED_ERROR - _TRUSTED_ERROR)
    return jnp.clip(earned, 0, 1) * jnp.minimum(progress / _FULL_TRUST_FROM, 1)


def _complexity_term(log_term: Array) -> Array:
    """Return the value of 2κR/γ from its logarithm, with a gradient that is capped."""
    fixed = jax.lax.stop_gradient(log_term)
    term = jnp.exp(jnp.minimum(fixed, 30))
    cap = jnp.maximum(_MAX_SLOPE / jnp.maximum(term, 1), _VACUOUS_SLOPE)
    return term + jnp.minimum(term, cap) * (log_term - fixed)
