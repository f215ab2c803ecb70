"""Adversarial robustness: accuracy under attack, and certified accuracy.

The robust accuracy at radius ε is the fraction of rows that stay correctly classified under every
change of size at most ε. It lies between two figures that can be computed:

- Gradient attacks (FGSM and PGD) look for a harmful change. The accuracy that survives them is an
  upper bound.
- A certified radius proves that a row has no harmful change. The fraction of rows whose radius
  exceeds ε is a lower bound.

The class depends only on the direction of the network's input. So `safe_angles` first certifies an
angle, and `raw_radii` converts it to a distance in the data's own units. docs/proofs.md has the
proofs.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.analysis.predictor import Predictor
from pnnjax.bounds.checks import count, real
from pnnjax.bounds.from_scores import own_and_rivals
from pnnjax.data.encoding import Encoding
from pnnjax.data.features import flatten_pixels, flatten_root_pixels
from pnnjax.data.input_map import InputMap
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.norm_measures import largest_singular_value
from pnnjax.evaluation.outputs import compute_margins, float64_outputs, mistakes
from pnnjax.evaluation.verified import ScoreFunction
from pnnjax.models.network import FrozenNetwork, Network, block_size, count_widest_signal
from pnnjax.norms import frobenius_norm, namespace, vector_norm
from pnnjax.utils.arrays import Array, HostArray

_MAX_BLOCK_ROWS = 1024

NORMS = {"l2": 2.0, "linf": math.inf}
# All the steps together are this many radii long, as in Madry et al. (2018).
_TOTAL_STEP = 2.5

_EPS = float(np.finfo(np.float64).eps)
# Rounding to float32 turns an input by at most 2^-24, and both the row and its neighbour are.
_FLOAT32_TURN = 2.0**-22
_SLACK = 1e-9


def robustness(
    predictor: Predictor, raw: HostArray, y: HostArray, epsilon: float, steps: int, seed: int
) -> dict[str, Any]:
    """Measure clean, attacked and certified accuracy, in the ℓ2 and ℓ∞ norms.

    Args:
        predictor: The trained classifier.
        raw: The encoded rows, before the input map.
        y: Their class indices.
        epsilon: The largest change, in the data's units.
        steps: The number of PGD steps.
        seed: The seed of PGD's random starts.

    Returns:
        The dictionary that `Run.robustness` documents.
    """
    if not 0 <= real("epsilon", epsilon) < math.inf:
        raise PnnjaxError(f"epsilon {epsilon} is not allowed; give 0 or more, in the data's units")
    steps, rng = count("steps", steps), np.random.default_rng(count("seed", seed, 0))
    predictor.require_differentiable("an attack")
    model, input_map = predictor.network, predictor.input_map
    free = ~predictor.encoding.indicator.ravel()
    if not free.any():
        raise PnnjaxError(
            "every column is a category, which no small change can move; no attack applies"
        )

    def is_right(rows: Array, y: HostArray) -> HostArray:
        return ~mistakes(float64_outputs(model, input_map.apply(np.asarray(rows)))[0], y)

    # Pixels stay in the range of those at hand.
    limits = (float(raw.min()), float(raw.max())) if raw.ndim > 2 else (-math.inf, math.inf)
    flat, block = raw.reshape(len(raw), -1), block_size(model, _MAX_BLOCK_ROWS)
    clean = is_right(raw, y)
    found: dict[str, Any] = {"epsilon": epsilon, "rows": len(y), "clean": float(clean.mean())}
    for name, p in NORMS.items():
        scale = predictor.calibration.scale
        attack = Attack(model, input_map, scale, raw.shape[1:], free, limits, epsilon, p)
        one_step, many_steps = clean.copy(), clean.copy()
        for part in (slice(j, j + block) for j in range(0, len(y), block)):
            rows, classes = flat[part].astype(float), y[part]
            one_step[part] &= is_right(attack.fgsm(rows, classes), classes)
            many_steps[part] &= is_right(attack.pgd(rows, classes, steps, rng), classes)
        found[f"fgsm_{name}"] = float(one_step.mean())
        found[f"pgd_{name}"] = float((one_step & many_steps).mean())
    return found | _certify_rows(predictor, raw, y, epsilon, free)


def _certify_rows(
    predictor: Predictor, raw: HostArray, y: HostArray, epsilon: float, free: HostArray
) -> dict[str, Any]:
    """Compute the certified radii and accuracies, or say why there are none."""
    input_map, has_output = predictor.input_map, y < len(predictor.classes or ())
    try:
        angles = safe_angles(predictor.network, input_map.apply(raw), np.where(has_output, y, 0))
    except PnnjaxError as refusal:
        absent = [f"{key}_{name}" for key in ("certified", "radii") for name in NORMS]
        return dict.fromkeys([*absent, "log10_lipschitz"]) | {"no_certificate": str(refusal)}
    smooth = raw_radii(input_map, raw, angles, free)
    jump = distance_to_a_jump(predictor.encoding, raw)
    jump = np.where(has_output, np.minimum(jump, distance_to_a_sign_change(input_map, raw)), 0)
    radii = {name: np.minimum(each, jump) for name, each in smooth.items()}
    return {
        **{f"certified_{name}": float(np.mean(each > epsilon)) for name, each in radii.items()},
        "log10_lipschitz": log_lipschitz(predictor.network, predictor.input_map.p) / math.log(10),
        **{f"radii_{name}": each for name, each in radii.items()},
    }


@dataclass(frozen=True)
class Attack:
    """Gradient attacks on a classifier, which change raw rows by at most `epsilon` in ℓp.

    Attributes:
        model: The network.
        input_map: The map from raw rows to the network's inputs.
        scale: The factor that turns an output's direction into logits.
        row_shape: The shape of one raw row. The methods take flattened rows.
        free: Which entries of a flattened row may change.
        limits: The least and the greatest value that an entry may take.
        epsilon: The largest norm of a change.
        p: 2 or inf.
    """

    model: Network
    input_map: InputMap
    scale: float
    row_shape: tuple[int, ...]
    free: Array
    limits: tuple[float, float]
    epsilon: float
    p: float

    def fgsm(self, rows: Array, y: Array) -> Array:
        """Attack the rows with a single gradient step of length `epsilon`."""
        return self._apply_change(rows, self._ascend(rows, y, np.zeros_like(rows), self.epsilon, 1))

    def pgd(self, rows: Array, y: Array, steps: int, rng: np.random.Generator) -> Array:
        """Attack the rows with projected gradient steps from a random start."""
        start = rng.uniform(-1, 1, rows.shape) * self._per_entry
        size = min(_TOTAL_STEP / steps, 1) * self.epsilon
        return self._apply_change(rows, self._ascend(rows, y, start, size, steps))

    @property
    def _per_entry(self) -> float:
        """The change in each free entry that, made in all of them, has norm `epsilon`."""
        return float(self.epsilon / np.count_nonzero(self.free) ** (1 / self.p))

    def _apply_change(self, rows: Array, change: Array) -> Array:
        """Add a change to the rows, projecting it again in float64 so that rounding cannot help."""
        change = self._project_change(rows, np.nan_to_num(np.asarray(change, float)))
        return (rows + change * (1 - 1e-12)).reshape(-1, *self.row_shape)

    def _project_change(self, rows: Array, change: Array) -> Array:
        """Limit a change to the free entries, to norm `epsilon`, and to the range `limits`."""
        xp, (low, high) = namespace(change), self.limits
        change = change * self.free
        if self.p == 2:
            norms = vector_norm(change, 2, keepdims=True)
            change = change * (self.epsilon / xp.maximum(norms, max(self.epsilon, 1e-30)))
        return xp.clip(xp.clip(change, -self.epsilon, self.epsilon), low - rows, high - rows)

    @cached_property
    def _ascend(self) -> Any:
        """The compiled ascent, which returns for each row the change with the highest loss."""

        def ascend(rows: Array, y: Array, start: Array, size: Array, steps: Array) -> Array:
            def step(number: Array, carry: tuple[Array, Array, Array]) -> Any:
                change, best, best_loss = carry
                loss, slopes = self._loss_and_slopes(rows + change, y)
                # The starting point does not count as an attack.
                better = (loss > best_loss) & (number > 0)
                best = jnp.where(better[:, None], change, best)
                best_loss = jnp.where(better, loss, best_loss)
                lengths = jnp.maximum(vector_norm(slopes, 2, keepdims=True), 1e-30)
                uphill = slopes / lengths if self.p == 2 else jnp.sign(slopes)
                return self._project_change(rows, change + size * uphill), best, best_loss

            start = self._project_change(rows, start)
            carry = (start, start, jnp.full(len(y), -jnp.inf))
            return jax.lax.fori_loop(0, steps + 1, step, carry)[1]

        return jax.jit(ascend)

    def _loss_and_slopes(self, rows: Array, y: Array) -> tuple[Array, Array]:
        """Compute each row's loss, and its gradient with respect to the free entries."""
        after_features = replace(self.input_map, features="none")

        def total(features: Array) -> tuple[Array, Array]:
            x = after_features.traced(features.reshape(-1, *self.row_shape))
            losses = _log_odds_against(*self.model.log_output(x), y, self.scale)
            return losses.sum(), losses

        flatten = flatten_root_pixels if self.input_map.features == "sqrt" else flatten_pixels
        slopes, losses = jax.grad(total, has_aux=True)(flatten(rows))
        if self.input_map.features == "sqrt":
            # Use the root's slope over one step, since its slope at a zero pixel is infinite.
            slopes = slopes / jnp.sqrt(jnp.abs(rows) + self._per_entry + 1e-30)
        return losses, slopes * self.free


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


def log_lipschitz(model: Network, p: float = 2.0) -> float:
    """Bound ln of the network's ℓ2 Lipschitz constant, for inputs in the unit ℓp ball."""
    model = model.to_frozen("a Lipschitz bound")
    norm = frobenius_norm if model.is_convolutional else largest_singular_value
    norms, degree = [float(norm(w)) for w in model.matrices], model.circuit.degree
    # Above p = 2 the ball reaches further in ℓ2, and the slope is homogeneous of degree D - 1.
    log_length = max(1 / 2 - 1 / p, 0) * math.log(model.count_inputs()) * (1 + _SLACK)
    return math.log(degree) + _log_reach(model, norms) + (degree - 1) * log_length


def _log_reach(model: FrozenNetwork, norms: list[float]) -> float:
    """Bound ln of the output's length on the unit ℓ2 ball, given a norm for each matrix."""
    circuit = model.circuit
    pairs = zip(circuit.homogeneity.exponents, norms, strict=True)
    logs = (e * (math.log(norm) + _SLACK if norm else -math.inf) for e, norm in pairs if e)
    return math.fsum(logs) + circuit.log_gain(2.0)


def safe_angles(model: Network, x: HostArray, y: HostArray) -> HostArray:
    """Return for each input an angle within which every other input is also given the class y.

    It is the larger of two certified angles, and is 0 for a misclassified row.
    """
    model = model.to_frozen("a certified radius")
    angles = _angles_from_lipschitz(model, x, y)
    with suppress(PnnjaxError):  # It has no tensor, or none within the budget.
        angles = np.maximum(angles, _angles_from_tensor(ScoreFunction(model), x, y))
    return np.maximum(angles * (1 - _SLACK) - _FLOAT32_TURN, 0)


def _angles_from_tensor(score: ScoreFunction, x: HostArray, y: HostArray) -> HostArray:
    """Certify angles from the distance of x^{⊗D} to the nearest decision boundary."""
    gaps, errors = score.gaps(x, y)
    if gaps.ndim == 1:
        sines = gaps - errors
    else:
        sines = ((gaps - errors) / own_and_rivals(score.distances()[y], y)[1]).min(axis=1)
    with np.errstate(divide="ignore"):
        log_cosines = np.log1p(-(np.clip(sines * (1 - _SLACK), 0, 1) ** 2)) / (2 * score.degree)
    return 2 * np.arcsin(np.sqrt(-np.expm1(log_cosines) / 2))


def _angles_from_lipschitz(model: FrozenNetwork, x: HostArray, y: HostArray) -> HostArray:
    """Certify angles from the margin divided by the Lipschitz bound."""
    circuit, log_slope = model.circuit, log_lipschitz(model)
    if log_slope == -math.inf:
        return np.zeros(len(y))
    direction, log_length = float64_outputs(model, x / vector_norm(x, 2, keepdims=True))
    # Each operation errs by a share of the longest output that the weights' magnitudes allow.
    widths = (w.shape[1] for w in model.matrices)
    terms = max(model.count_inputs(), count_widest_signal(model), *widths)
    share = 4 * circuit.homogeneity.degree * len(circuit.operations) * (terms + 1000) * _EPS
    norms = [float(frobenius_norm(w)) for w in model.matrices]
    log_rounding = math.log(share) + _log_reach(model, norms)
    margin = compute_margins(direction, y) * np.exp(np.minimum(log_length - log_slope, 0))
    chords = margin * (1 - _SLACK) - math.exp(min(log_rounding - log_slope, 1))
    chords /= math.sqrt(2) if direction.shape[1] > 1 else 1
    return 2 * np.arcsin(np.clip(chords / 2, 0, 1))


def raw_radii(
    input_map: InputMap, raw: HostArray, angles: HostArray, free: HostArray
) -> dict[str, HostArray]:
    """Convert certified angles to ℓ2 and ℓ∞ radii in the data's units.

    A raw row that moves by less than its radius turns the network's input by less than its angle.
    `free` says which entries of a flattened row may move.
    """
    share = math.sqrt(1 - input_map.constant**2)
    values, count = input_map.centred(raw), np.count_nonzero(free)
    if input_map.scale is None:
        # The direction is scaled by `share`, and so is half of each chord.
        turns = 2 * np.arcsin(np.minimum(np.sin(angles / 2) / share, math.sqrt(0.5)))
        room, slopes = vector_norm(values, 2) * np.sin(turns), np.ones(count)
    else:
        lengths = np.hypot(vector_norm(input_map.scaled(values), 2), input_map.constant / share)
        room, slopes = lengths * np.sin(np.minimum(angles, math.pi / 2)), 1 / input_map.scale[free]
    room = room * (1 - _SLACK)
    if input_map.features == "sqrt":
        # Signed square roots of a and b differ by at most √(2|a - b|).
        return {"l2": room**2 / (2 * math.sqrt(count)), "linf": room**2 / (2 * count)}
    return {"l2": room / slopes.max(), "linf": room / vector_norm(slopes, 2)}


def distance_to_a_sign_change(input_map: InputMap, raw: HostArray) -> HostArray:
    """Find how far each row can move, in either norm, before a sign-only input flips."""
    if input_map.signed is None:
        return np.full(len(raw), math.inf)
    return abs(raw - input_map.centre)[:, input_map.signed].min(axis=1) * (1 - _SLACK)


def distance_to_a_jump(encoding: Encoding, raw: HostArray) -> HostArray:
    """Find how far each encoded row can move, in either norm, before its encoding jumps.

    A number that marks a missing value is replaced by the column's fill. So a cell jumps on
    reaching a marker, and one that holds the fill may be a marker, which any move would leave.
    """
    fills, numbers = encoding.fills, ~encoding.indicator
    if not (encoding.markers and len(fills)):
        return np.full(len(raw), math.inf)
    cells = raw[:, numbers]
    nearest = np.min([abs(cells - marker).min(axis=1) for marker in encoding.markers], axis=0)
    return np.where((cells == fills).any(axis=1), 0.0, nearest * (1 - _SLACK))
