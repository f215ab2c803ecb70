"""The objectives that minimise the PAC-Bayes certificate. docs/proofs.md defines the symbols.

The posterior adds Gaussian noise to μ times the normalised scores. With G the chance that a noisy
margin is at most θ, and m the number of counted rows, the loss is a smooth form of

    kl⁻¹(G, complexity_weight · (KL + confidence cost) / m) / Φ(θ),

where Φ(θ) becomes Φ(θ/√2) for more than two classes. μ and θ are learned beside the weights. The
certificate that is reported uses a sharper, two-level loss, which is not trained on.

Two things get training started. The first 30% of the steps use a convex cross-entropy in place of
G. And the first layer starts at training rows, because from a Gaussian start a deep network's
scores are too small to have a gradient.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.bounds.pac_bayes import confidence_cost
from pnnjax.bounds.posterior import STRENGTHS, max_directions
from pnnjax.data.features import MIN_PATCH_IMAGE_SIDE
from pnnjax.data.input_map import kernel_constant
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import Problem
from pnnjax.evaluation.verified import Geometry, require_gram_memory
from pnnjax.models import PolynomialNetwork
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
from pnnjax.utils.arrays import Array, HostArray

# The share of the steps that are spent on the warm-up loss.
_WARM_UP = 0.3
# On few rows, the smallest certificate may come from never predicting some classes. So the loss
# keeps a cross-entropy term, of weight _GUARD_ROWS × classes / rows within these limits.
_GUARD_ROWS, _GUARD_LIMITS = 3, (0.02, 0.1)
# The strengths λ and ω start at this multiple of the number of rows.
_INITIAL_SHARE = 1 / 50
# Gauss–Hermite quadrature, for averaging over the noise on the true class's score.
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


@dataclass(frozen=True)
class IsotropicCertificate(Objective):
    """Minimises the certificate whose noise is the same in every direction.

    It is looser than `CertificateObjective`, but needs no pass over the rows before training.
    """

    stateless = True
    tasks = ("classification",)
    reads = ("complexity_weight",)
    anchored = True
    pays_for_norm = True

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        scalars, constants = context.scalars, context.constants
        outputs = len(model.matrices[-1])
        # Without a floor, on few rows μ falls to 0 and the network stops learning.
        mu = 4 * math.sqrt(outputs) + jnp.exp(scalars["log_mu"])
        means, divergence = self.posterior(model, mu, batch, context)
        cost = divergence + constants["confidence_cost"]
        budget = constants["complexity_weight"] * cost / constants["rows"]

        # The Gaussian risk is flat on badly wrong rows, so training starts on a convex stand-in.
        own = 2 * batch.y[:, None] - 1 if outputs == 1 else jax.nn.one_hot(batch.y, outputs)
        balanced = batch.weight * constants["balance"][batch.y]
        entropy = balanced @ cross_entropy(1.3 * (means - 1.25 * own), batch.y)
        warm_up = 0.5 * entropy + jnp.sqrt(0.4 * budget) + budget / 2

        # Minimised over `rate`, this form of the bound equals kl⁻¹(risk, budget).
        theta = 1.5 + jnp.tanh(scalars["theta"])
        risk = batch.weight @ _noisy_risk(means, batch.y, theta)
        rate = jnp.exp(scalars["log_lambda"])
        inverse_kl = jnp.expm1(-rate * risk - budget) / jnp.expm1(-rate)
        bound = inverse_kl / _normal_cdf(theta if outputs == 1 else theta / math.sqrt(2))
        return jnp.where(context.progress < _WARM_UP, warm_up, bound + constants["guard"] * entropy)

    def posterior(
        self, model: PolynomialNetwork, mu: Array, batch: Batch, context: Context
    ) -> tuple[Array, Array]:
        """Return the batch's mean scores in units of their noise, and the KL from the prior."""
        return mu * _normalise_scores(model, batch.x), mu**2 / 2

    def check(self, settings: TrainingSettings) -> None:
        if settings.activation != "power":
            raise PnnjaxError(
                f"objective certificate needs the activation t^k, not {settings.activation!r}; "
                "use activation power"
            )

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        return True

    def input_map(self, row_shape: tuple[int, ...], degree: int) -> dict[str, Any]:
        return {"constant": kernel_constant(degree, 3.2)}

    def defaults(self, settings: TrainingSettings, problem: Problem, degree: int) -> dict[str, Any]:
        batch_size = 2 * default_batch_size(len(problem.x))
        return choose_schedule(settings, problem, batch_size, steps=3600, rate=self.rate(degree))

    def rate(self, degree: int) -> float:
        """Return the peak learning rate for a polynomial of this degree."""
        return float(0.3 / degree**1.25)

    def initial_scalars(self, problem: Problem) -> dict[str, float]:
        log_mu = math.log(0.15 * math.sqrt(problem.rows))
        return {"log_mu": log_mu, "theta": 0.0, "log_lambda": -0.5}

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, Any]:
        if start.has_sums:
            start.circuit("objective certificate")
        start.require_polynomial("objective certificate")
        require_gram_memory(start, "objective certificate")
        return {
            "rows": problem.rows,
            "complexity_weight": settings.complexity_weight,
            "confidence_cost": confidence_cost(problem.rows, settings.delta),
            "balance": np.ones(max(problem.task.outputs, 2)),
            "guard": 0.0,
        }


@dataclass(frozen=True)
class CertificateObjective(IsotropicCertificate):
    """Minimises the certificate whose noise and prior follow the data.

    Along the principal directions of the reserved rows, the posterior has less noise, by a strength
    λ, and the prior is wider, by a strength ω. Both are learned.
    """

    stateless = True

    def posterior(
        self, model: PolynomialNetwork, mu: Array, batch: Batch, context: Context
    ) -> tuple[Array, Array]:
        if batch.extra is None:
            return super().posterior(model, mu, batch, context)
        constants = context.constants
        scores = _normalise_scores(model, jnp.concatenate([batch.x, constants["anchors"]]))
        scores, anchored = jnp.split(scores, [len(batch.x)])
        strength, width = (
            _INITIAL_SHARE * constants["rows"] * jnp.exp(context.scalars[name])
            for name in ("log_strength", "log_width")
        )
        log_variance = jnp.log(batch.extra[:, 1:]) @ _interpolate_strengths(jnp.log(strength))

        prior = 1 + width * constants["spectrum"]
        ratio = 1 / (1 + strength * constants["spectrum"]) / prior
        along = jnp.sum((constants["basis"].T @ anchored) ** 2, axis=1)
        mean_cost = mu**2 / 2 * jax.nn.relu(1 - along @ (1 - 1 / prior))
        covariance_cost = max(scores.shape[1] - 1, 1) * jnp.sum(ratio - 1 - jnp.log(ratio)) / 2
        return mu * scores * jnp.exp(-log_variance / 2)[:, None], mean_cost + covariance_cost

    def input_map(self, row_shape: tuple[int, ...], degree: int) -> dict[str, Any]:
        # Images gain from a wide, nearly linear kernel. A table's classes may need its curvature.
        is_image = len(row_shape) > 1
        constant = kernel_constant(degree, 0.6 if is_image else 1.4)
        suits_patches = row_shape[2:] == (3,) and min(row_shape[:2]) >= MIN_PATCH_IMAGE_SIDE
        return {"constant": constant} | ({"features": "patches"} if suits_patches else {})

    def rate(self, degree: int) -> float:
        return 0.18 / math.sqrt(degree)

    def rate_factors(self, start: PolynomialNetwork) -> list[float]:
        # The output is linear in the last matrix, and of a high degree in the others.
        *hidden, last = slow_middle_layers(start)
        return [*(factor * (2 / start.degree) ** 0.75 for factor in hidden), last]

    def initial_scalars(self, problem: Problem) -> dict[str, float]:
        return super().initial_scalars(problem) | {"log_strength": 0.0, "log_width": 0.0}

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, Any]:
        balance = class_balance(problem)
        guard = np.clip(_GUARD_ROWS * len(balance) / problem.rows, *_GUARD_LIMITS)
        constants = super().constants(settings, problem, start)
        constants |= {"balance": balance, "guard": guard}
        geometry = _find_geometry(problem, start.degree)
        if geometry is None:
            return constants
        # Padded with directions of no weight, so that runs of one size compile once.
        directions = geometry.directions
        padding = (0, max_directions(len(geometry.anchors)) - len(directions.spectrum))
        return constants | {
            "anchors": geometry.anchors,
            "basis": np.pad(directions.basis, ((0, 0), padding)),
            "spectrum": np.pad(directions.spectrum, padding),
        }

    def row_data(self, problem: Problem, degree: int) -> HostArray | None:
        """Compute each row's noise variance v(x), at each λ of a fixed grid."""
        geometry = _find_geometry(problem, degree)
        return None if geometry is None else geometry.all_variances()


def _find_geometry(problem: Problem, degree: int) -> Geometry | None:
    """Return the rows' kernel geometry, or None if the reserved rows give no directions."""
    geometry = problem.geometry(degree)
    return geometry if len(geometry.directions.spectrum) else None


def _interpolate_strengths(log_strength: Array) -> Array:
    """Return weights on the grid of strengths that interpolate linearly in ln λ."""
    grid = np.log(STRENGTHS[1:]).astype("f4")
    distance = abs(jnp.clip(log_strength, grid[0], grid[-1]) - grid) / (grid[1] - grid[0])
    return jax.nn.relu(1 - distance)


def _normalise_scores(model: PolynomialNetwork, x: Array) -> Array:
    """Compute f(x) / (‖T‖ ‖x‖^D), where T is the tensor of f with its outputs centred."""
    *inner, last = model.matrices
    centred = model.with_matrices([*inner, last - last.mean(axis=0) if len(last) > 1 else last])
    direction, log_length = centred.log_output(x)
    log_input = model.degree * jnp.log(jnp.maximum(jnp.sum(x**2, axis=1), 1e-30)) / 2
    return direction * jnp.exp(log_length - centred.log_tensor_norm() - log_input)[:, None]


def _normal_cdf(t: Array) -> Array:
    """Compute Φ(t), the distribution function of a standard normal variable."""
    return (1 + jax.lax.erf(t / math.sqrt(2))) / 2


def _noisy_risk(means: Array, y: Array, theta: Array) -> Array:
    """Compute the chance that the margin is at most θ when each mean gets unit Gaussian noise."""
    if means.shape[1] == 1:
        return _normal_cdf(theta - (2 * y - 1) * means[:, 0])
    own = jax.nn.one_hot(y, means.shape[1])
    shifts = jnp.sum(own * means, axis=1, keepdims=True) - means - theta + 20 * own
    log_wins = jnp.log(_normal_cdf(shifts.T[:, None] + _NODES[:, None].astype("f4")) + 1e-6).sum(
        axis=0
    )
    return 1 - (_NODE_WEIGHTS / _NODE_WEIGHTS.sum()).astype("f4") @ jnp.exp(log_wins)
