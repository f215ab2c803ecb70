"""How far a row can move before its class may change. docs/proofs.md has the proofs."""

import math
from contextlib import suppress

import numpy as np

from pnnjax.analysis.decisions import margins
from pnnjax.bounds.from_scores import own_and_rivals, rival_gaps
from pnnjax.data.encoding import Encoding
from pnnjax.data.input_map import InputMap
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.measures import largest_singular_value
from pnnjax.evaluation.outputs import float64_outputs
from pnnjax.evaluation.verified import ScoreFunction
from pnnjax.models.frozen import FrozenNetwork
from pnnjax.models.network import Network, most_units
from pnnjax.norms import frobenius_norm, vector_norm
from pnnjax.utils.arrays import HostArray

_EPS = float(np.finfo(np.float64).eps)
# Rounding to float32 turns an input by at most 2^-24, and both the row and its neighbour are.
_FLOAT32_TURN = 2.0**-22
_SLACK = 1e-9


def log_lipschitz(model: Network, p: float = 2.0) -> float:
    """Bound ln of the output's slope, from ℓ2 to ℓ2, for inputs in the unit ℓp ball."""
    model = model.to_frozen("a Lipschitz bound")
    norm = frobenius_norm if model.is_convolutional else largest_singular_value
    norms, degree = [float(norm(w)) for w in model.matrices], model.circuit.degree
    # Above p = 2 the ball reaches further in ℓ2, and the slope is homogeneous of degree D - 1.
    log_length = max(1 / 2 - 1 / p, 0) * math.log(model.count_inputs()) * (1 + _SLACK)
    return math.log(degree) + _log_reach(model, norms) + (degree - 1) * log_length


def _log_reach(model: FrozenNetwork, norms: list[float]) -> float:
    circuit = model.circuit
    pairs = zip(circuit.homogeneity.exponents, norms, strict=True)
    logs = (e * (math.log(norm) + _SLACK if norm else -math.inf) for e, norm in pairs if e)
    return math.fsum(logs) + circuit.log_gain(2.0)


def safe_angles(model: Network, x: HostArray, y: HostArray) -> HostArray:
    """For each input, an angle within which every other input is given the class y too."""
    model = model.to_frozen("a certified radius")
    angles = _from_the_lipschitz_bound(model, x, y)
    with suppress(PnnjaxError):  # It has no tensor, or none within the budget.
        angles = np.maximum(angles, _from_the_tensor(ScoreFunction(model), x, y))
    return np.maximum(angles * (1 - _SLACK) - _FLOAT32_TURN, 0)


def _from_the_tensor(score: ScoreFunction, x: HostArray, y: HostArray) -> HostArray:
    gaps, errors = score.gaps(x, y)
    if gaps.ndim == 1:
        sines = gaps - errors
    else:
        sines = margins((gaps - errors) / own_and_rivals(score.distances()[y], y)[1])
    with np.errstate(divide="ignore"):
        log_cosines = np.log1p(-(np.clip(sines * (1 - _SLACK), 0, 1) ** 2)) / (2 * score.degree)
    return 2 * np.arcsin(np.sqrt(-np.expm1(log_cosines) / 2))


def _from_the_lipschitz_bound(model: FrozenNetwork, x: HostArray, y: HostArray) -> HostArray:
    circuit, log_slope = model.circuit, log_lipschitz(model)
    if log_slope == -math.inf:
        return np.zeros(len(y))
    direction, log_length = float64_outputs(model, x / vector_norm(x, 2, keepdims=True))
    # Each operation errs by a share of the longest output that the weights' magnitudes allow.
    terms = max(model.count_inputs(), most_units(model), *(w.shape[1] for w in model.matrices))
    share = 4 * circuit.homogeneity.degree * len(circuit.operations) * (terms + 1000) * _EPS
    log_doubt = math.log(share) + _log_reach(
        model, [float(frobenius_norm(w)) for w in model.matrices]
    )
    margin = margins(rival_gaps(direction, y)) * np.exp(np.minimum(log_length - log_slope, 0))
    chords = margin * (1 - _SLACK) - math.exp(min(log_doubt - log_slope, 1))
    chords /= math.sqrt(2) if direction.shape[1] > 1 else 1
    return 2 * np.arcsin(np.clip(chords / 2, 0, 1))


def raw_radii(
    input_map: InputMap, raw: HostArray, angles: HostArray, free: HostArray
) -> dict[str, HostArray]:
    """The ℓ2 and ℓ∞ radii, in the data's units, inside which an input turns by less than `angles`.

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
    """How far each row can move, in either norm, before an input that is only a sign changes."""
    if input_map.signed is None:
        return np.full(len(raw), math.inf)
    return abs(raw - input_map.centre)[:, input_map.signed].min(axis=1) * (1 - _SLACK)


def distance_to_a_jump(encoding: Encoding, raw: HostArray) -> HostArray:
    """How far each encoded row can move, in either norm, before its encoding jumps.

    A number that marks a missing value is replaced by the column's fill. So a cell jumps on
    reaching a marker, and one that holds the fill may be a marker, which any move would leave.
    """
    fills, numbers = encoding.fills, ~encoding.indicator
    if not (encoding.markers and len(fills)):
        return np.full(len(raw), math.inf)
    cells = raw[:, numbers]
    nearest = np.min([abs(cells - marker).min(axis=1) for marker in encoding.markers], axis=0)
    return np.where((cells == fills).any(axis=1), 0.0, nearest * (1 - _SLACK))
