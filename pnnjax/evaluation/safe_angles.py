"""A certified radius for a network of any degree. It is sound, but loose.

The class depends only on the direction of the network's input. So `safe_angles` first certifies an
angle, and `raw_radii` converts it to a distance in the data's own units. docs/proofs.md has the
proofs.
"""

import math
from contextlib import suppress

import numpy as np

from pnnjax.bounds.from_scores import own_and_rivals
from pnnjax.data.input_map import InputMap
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.outputs import compute_margins, float64_outputs
from pnnjax.evaluation.verified import ScoreFunction
from pnnjax.models.network import FrozenNetwork, Network, count_widest_signal
from pnnjax.norms import frobenius_norm, largest_singular_value, vector_norm
from pnnjax.utils.arrays import HostArray

_EPS = float(np.finfo(np.float64).eps)
# Rounding to float32 turns an input by at most 2^-24, and both the row and its neighbour are.
_FLOAT32_TURN = 2.0**-22
_SLACK = 1e-9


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
    log_slope = log_lipschitz(model)
    if log_slope == -math.inf:
        return np.zeros(len(y))
    direction, log_length = float64_outputs(model, x / vector_norm(x, 2, keepdims=True))
    norms = [float(frobenius_norm(w)) for w in model.matrices]
    log_rounding = math.log(rounding_share(model)) + _log_reach(model, norms)
    margin = compute_margins(direction, y) * np.exp(np.minimum(log_length - log_slope, 0))
    chords = margin * (1 - _SLACK) - math.exp(min(log_rounding - log_slope, 1))
    chords /= math.sqrt(2) if direction.shape[1] > 1 else 1
    return 2 * np.arcsin(np.clip(chords / 2, 0, 1))


def rounding_share(model: FrozenNetwork) -> float:
    """Bound a float64 pass's error, as a share of the output that the weights' magnitudes give."""
    circuit, widths = model.circuit, (w.shape[1] for w in model.matrices)
    terms = max(model.count_inputs(), count_widest_signal(model), *widths)
    return 4 * circuit.homogeneity.degree * len(circuit.operations) * (terms + 1000) * _EPS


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
