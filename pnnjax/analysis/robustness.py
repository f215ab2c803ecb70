"""Adversarial robustness: accuracy under attack, beside certified accuracy.

The robust accuracy at radius ε is the fraction of rows that stay correctly classified under every
change of size at most ε. It lies between two figures that can be computed:

- Gradient attacks (FGSM and PGD) look for a harmful change. The accuracy that survives them is an
  upper bound.
- A certificate, from evaluation/robustness.py, proves that a row has no harmful change. The
  fraction of such rows is a lower bound.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.analysis.predictor import Predictor
from pnnjax.bounds.checks import count
from pnnjax.data.features import flatten_pixels, flatten_root_pixels
from pnnjax.data.threat import Threat
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.outputs import float64_outputs, mistakes
from pnnjax.evaluation.robustness import Certifier
from pnnjax.evaluation.safe_angles import log_lipschitz
from pnnjax.models.network import Network, block_size
from pnnjax.norms import namespace, vector_norm
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.blocks import spans

NORMS = {"l2": 2.0, "linf": math.inf}
PGD_STEPS = 40
Box = tuple[Array | float, Array | float]
"""The least and the greatest change of each entry."""

_MAX_BLOCK_ROWS = 1024
# The first of n steps is this many radii long, over √n. The later ones shrink evenly to 0.
_FIRST_STEP = 6.0


def robustness(
    predictor: Predictor, threat: Threat, raw: HostArray, y: HostArray, steps: int, seed: int
) -> dict[str, Any]:
    """Measure clean, attacked and certified accuracy, in the ℓ2 and ℓ∞ norms.

    Args:
        predictor: The trained classifier.
        threat: How far a row may move, and within which range.
        raw: The encoded rows, before the input map.
        y: Their class indices.
        steps: The number of PGD steps.
        seed: The seed of PGD's random starts.

    Returns:
        The dictionary that `Run.robustness` documents.
    """
    steps, rng = count("steps", steps), np.random.default_rng(count("seed", seed, 0))
    predictor.require_differentiable("an attack")
    found = {"epsilon": threat.epsilon, "input_range": threat.input_range, "rows": len(y)}
    for name, p in NORMS.items():
        attack = Attack(predictor.network, threat, predictor.calibration.scale, p)
        clean, one_step, many_steps = attack.find_survivors(raw, y, steps, rng)
        found |= {"clean": float(clean.mean()), f"fgsm_{name}": float(one_step.mean())}
        found[f"pgd_{name}"] = float(many_steps.mean())
    return found | _certify_rows(Certifier(predictor.network, threat), raw, y)


def _certify_rows(certifier: Certifier, raw: HostArray, y: HostArray) -> dict[str, Any]:
    """Compute the certified radii and accuracies, or say why there are none."""
    network, threat = certifier.network, certifier.threat
    try:
        radii = certifier.find_loose_radii(raw, y)
        log10_lipschitz = log_lipschitz(network, threat.input_map.p) / math.log(10)
    except PnnjaxError as refusal:
        if certifier.why_loose:
            absent = [f"{key}_{name}" for key in ("certified", "radii") for name in NORMS]
            absent += ["certified_l2_on_ball", "log10_lipschitz"]
            return dict.fromkeys(absent) | {"exact": False, "no_certificate": str(refusal)}
        # A quadratic with sums has exact radii, but no bound on its slope.
        radii, log10_lipschitz = {"linf": np.zeros(len(y))}, None
    if not certifier.why_loose:
        radii["l2"] = certifier.find_radii(raw, y)
        within_l2 = radii["l2"] / math.sqrt(np.count_nonzero(threat.free))
        radii["linf"] = np.maximum(radii["linf"], within_l2)
    return {
        "exact": not certifier.why_loose,
        "certified_l2": float(certifier.certify(raw, y, radii["l2"]).mean()),
        "certified_l2_on_ball": float(np.mean(radii["l2"] > threat.epsilon)),
        "certified_linf": float(np.mean(radii["linf"] > threat.epsilon)),
        "log10_lipschitz": log10_lipschitz,
        **{f"radii_{name}": each for name, each in radii.items()},
    }


def step_uphill(
    change: Array, slopes: Array, size: Array | float, box: Box, p: float = 2.0
) -> Array:
    """Take one step of an attack, within the unit ℓp ball and a box around 0.

    An entry that is pressed against the box is left out, so that it wastes none of the step.
    """
    is_blocked = jnp.where(slopes < 0, change <= box[0], change >= box[1])
    slopes = jnp.where(is_blocked, 0, slopes)
    lengths = jnp.maximum(vector_norm(slopes, 2, keepdims=True), 1e-30)
    return _limit_change(change + size * (slopes / lengths if p == 2 else jnp.sign(slopes)), box, p)


def _limit_change(change: Array, box: Box, p: float) -> Array:
    """Bring a change into a box around 0, and then into the unit ℓp ball."""
    xp = namespace(change)
    change = xp.clip(change, *box)
    if p == 2:
        return change / xp.maximum(vector_norm(change, 2, keepdims=True), 1)
    return xp.clip(change, -1, 1)


@dataclass(frozen=True)
class Attack:
    """Gradient attacks on a classifier's raw rows.

    Attributes:
        model: The network.
        threat: The changes that are allowed. Inside this class they are in units of its ε.
        scale: The factor that turns an output's direction into logits.
        p: The norm of the changes, 2 or inf.
    """

    model: Network
    threat: Threat
    scale: float
    p: float = 2.0

    def find_survivors(
        self, raw: HostArray, y: HostArray, steps: int, rng: np.random.Generator
    ) -> tuple[HostArray, HostArray, HostArray]:
        """Mark the rows that are right as they are, after FGSM too, and after PGD as well."""
        clean = self._is_right(raw, y)
        one_step, many_steps = clean.copy(), clean.copy()
        for part in spans(raw, block_size(self.model, _MAX_BLOCK_ROWS)):
            rows, classes = raw[part], y[part]
            one_step[part] &= self._is_right(self.fgsm(rows, classes), classes)
            many_steps[part] &= self._is_right(self.pgd(rows, classes, steps, rng), classes)
        return clean, one_step, one_step & many_steps

    def fgsm(self, raw: HostArray, y: HostArray) -> HostArray:
        """Attack the rows with a single gradient step of length ε."""
        return self._attack(raw, y, np.zeros((len(raw), raw[0].size)), 1.0, 1)

    def pgd(self, raw: HostArray, y: HostArray, steps: int, rng: np.random.Generator) -> HostArray:
        """Attack the rows with projected gradient steps from a random start."""
        start = rng.uniform(-1, 1, (len(raw), raw[0].size)) * self._per_entry
        return self._attack(raw, y, start, min(_FIRST_STEP / math.sqrt(steps), 1), steps)

    def _is_right(self, raw: HostArray, y: HostArray) -> HostArray:
        return ~mistakes(float64_outputs(self.model, self.threat.input_map.apply(raw))[0], y)

    @property
    def _per_entry(self) -> float:
        """The change in each free entry that, made in all of them, has norm 1."""
        return float(np.count_nonzero(self.threat.free) ** (-1 / self.p))

    def _attack(
        self, raw: HostArray, y: HostArray, start: HostArray, size: float, steps: int
    ) -> HostArray:
        """Find a change in float32, and limit it again in float64 so that rounding cannot help."""
        flat, epsilon = raw.reshape(len(raw), -1).astype(float), self.threat.epsilon
        low, high = self.threat.find_range(raw)
        with np.errstate(over="ignore"):
            lower, upper = (((end - flat) / (epsilon or 1)).clip(-1, 1) for end in (low, high))
        found = self._ascend(flat, y, start, (lower, upper), size, steps)
        change = _limit_change(np.nan_to_num(np.asarray(found, float)), (lower, upper), self.p)
        return np.clip(flat + epsilon * (1 - 1e-12) * change, low, high).reshape(raw.shape)

    @cached_property
    def _ascend(self) -> Any:
        """The compiled ascent, which returns for each row the change with the highest loss."""

        def ascend(rows: Array, y: Array, start: Array, box: Any, size: Array, steps: Array) -> Any:
            def step(number: Array, carry: tuple[Array, Array, Array]) -> Any:
                change, best, best_loss = carry
                loss, slopes = self._loss_and_slopes(rows + self.threat.epsilon * change, y)
                # The starting point does not count as an attack.
                better = (loss > best_loss) & (number > 0)
                best = jnp.where(better[:, None], change, best)
                best_loss = jnp.where(better, loss, best_loss)
                length = size * (1 - number / steps)
                return step_uphill(change, slopes, length, box, self.p), best, best_loss

            start = _limit_change(start, box, self.p)
            carry = (start, start, jnp.full(len(y), -jnp.inf))
            return jax.lax.fori_loop(0, steps + 1, step, carry)[1]

        return jax.jit(ascend)

    def _loss_and_slopes(self, rows: Array, y: Array) -> tuple[Array, Array]:
        """Compute each row's loss, and its gradient with respect to the row's entries."""
        input_map = self.threat.input_map
        after_features = replace(input_map, features="none")

        def total(features: Array) -> tuple[Array, Array]:
            x = after_features.traced(features.reshape(-1, *self.threat.encoding.shape))
            losses = _log_odds_against(*self.model.log_output(x), y, self.scale)
            return losses.sum(), losses

        flatten = flatten_root_pixels if input_map.features == "sqrt" else flatten_pixels
        slopes, losses = jax.grad(total, has_aux=True)(flatten(rows))
        if input_map.features == "sqrt":
            # Use the root's slope over one step, since its slope at a zero pixel is infinite.
            slopes = slopes / jnp.sqrt(
                jnp.abs(rows) + self.threat.epsilon * self._per_entry + 1e-30
            )
        return losses, slopes


def _log_odds_against(direction: Array, log_length: Array, y: Array, scale: float) -> Array:
    """Compute the attack's loss, which ranks every wrong answer above every right one.

    Its gradient is the cross-entropy's up to a factor, but it never saturates.
    """
    if direction.shape[1] == 1:
        # Every wrong answer is put above every right one.
        is_wrong = (2 * y - 1) * direction[:, 0] <= 0
        return jnp.where(is_wrong, jnp.inf, -log_length)
    own = jax.nn.one_hot(y, direction.shape[1], dtype=bool)
    odds = jax.nn.logsumexp(scale * direction, axis=1, where=~own)
    is_wrong = direction.argmax(axis=1) != y
    return odds - scale * jnp.sum(own * direction, axis=1) + 4 * scale * is_wrong
