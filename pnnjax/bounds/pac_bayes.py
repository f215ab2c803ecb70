"""The PAC-Bayes certificate for a deterministic network. docs/certificates.md has the proof.

Everything here takes `gaps`, the scores' margins over each rival: s_y - s_c in an array of
shape (m, C - 1), or y·s in an array of shape (m,) for one output.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pnnjax.bounds.checks import probability
from pnnjax.bounds.result import Result
from pnnjax.errors import PnnjaxError

Floats = NDArray[np.float64]

THRESHOLDS = tuple(j / 4 for j in range(13))

# Far above the float64 rounding in one risk or one divergence, and far below any printed digit.
_SLACK = 1e-10
_SHIFTS = np.linspace(-12.0, 9.0, 21 * 128 + 1)
_CHUNK = 4096


class Posterior(NamedTuple):
    """The length μ of the posterior's mean, and the margin threshold θ."""

    mu: float
    theta: float


def kl_inverse(q: float, budget: float) -> float:
    """The largest r with kl(q‖r) ≤ budget, rounded up.

    >>> round(kl_inverse(0.1, 0.05), 6)
    0.220079
    """
    if not (0 <= q <= 1 and budget >= 0):
        raise PnnjaxError(f"kl_inverse({q}, {budget}) is undefined; give q in [0, 1], budget >= 0")
    low, high = q, 1.0
    while high - low > _SLACK:
        r = (low + high) / 2
        divergence = (q * math.log(q / r) if q else 0) + (1 - q) * math.log((1 - q) / (1 - r))
        low, high = (low, r) if divergence > budget + 1e-14 else (r, high)
    return high


def confidence_cost(rows: int, delta: float) -> float:
    """The term ln(2√m / (π_θ δ)) that is added to the divergence μ²/2."""
    return math.log(2 * math.sqrt(rows) * len(THRESHOLDS)) - math.log(delta)


@cache
def _cells(count: int) -> tuple[Floats, Floats]:
    """Gaussian masses of `count` cells, and a lower bound on each one's mean of log Φ(z + shift).

    log Φ is concave, so it lies above its chord. The last cell runs to infinity.
    """
    from scipy.special import log_ndtr, ndtr

    edges = np.linspace(-1, 1, count) * (4 if count < 100 else 6)
    mass = np.diff(ndtr(edges), append=1.0)
    centroid = -np.diff(np.exp(-(edges**2) / 2)) / math.sqrt(2 * math.pi) / mass[:-1]
    along = np.clip((centroid - edges[:-1]) / np.diff(edges), 0, 1)
    table = log_ndtr(_SHIFTS[:, None] + edges)
    table[:, :-1] += along * np.diff(table, axis=1)
    return mass, table


def noisy_risk(gaps: Floats, posterior: Posterior, cells: int = 512) -> Floats:
    """For each row, an upper bound on the chance that its noisy margin is at most θ."""
    from scipy.sparse import csr_array
    from scipy.special import ndtr

    mass, table = _cells(cells)
    risks = []
    for start in range(0, len(gaps), _CHUNK):
        shifts = posterior.mu * gaps[start : start + _CHUNK] - posterior.theta
        if gaps.ndim == 1:
            risks.append(ndtr(-shifts))
            continue
        # The table is concave in the shift as well, so interpolating it also errs downward.
        step = _SHIFTS[1] - _SHIFTS[0]
        position = (np.clip(shifts, _SHIFTS[0], _SHIFTS[-1]) - _SHIFTS[0]) / step
        below = np.minimum(position.astype(np.int32), len(_SHIFTS) - 2)
        weights = np.hstack([1 - (position - below), position - below])
        pointers = np.arange(0, weights.size + 1, weights.shape[1])
        interpolate = csr_array(
            (weights.ravel(), np.hstack([below, below + 1]).ravel(), pointers),
            shape=(len(shifts), len(_SHIFTS)),
        )
        risks.append(1 - np.exp(interpolate @ table) @ mass)
    return np.asarray(np.minimum(np.concatenate(risks) + _SLACK, 1.0))


def _uncapped(gaps: Floats, posterior: Posterior, rows: int, delta: float, cells: int) -> float:
    risk = float(noisy_risk(gaps, posterior, cells).mean())
    budget = (posterior.mu**2 / 2 + confidence_cost(rows, delta)) / rows
    floor = math.erfc(-posterior.theta / (math.sqrt(2) if gaps.ndim == 1 else 2)) / 2
    return kl_inverse(risk, budget) / floor + _SLACK


def best_posterior(gaps: Floats, delta: float, *, quick: bool = False) -> Posterior:
    """Search for the μ and θ of the least certificate. Any answer gives a valid one."""
    from scipy.optimize import minimize_scalar

    rows = len(gaps)
    sample = np.ascontiguousarray(gaps[:: math.ceil(rows / (512 if quick else 8192))])

    def value(log_mu: float, theta: float) -> float:
        return _uncapped(sample, Posterior(math.exp(log_mu), theta), rows, delta, 24)

    def refined(log_mu: float, theta: float) -> tuple[float, float, float]:
        found = minimize_scalar(
            value,
            args=(theta,),
            bounds=(log_mu - 0.8, log_mu + 0.8),
            options={"xatol": 0.1 if quick else 0.01},
        )
        return found.fun, found.x, theta

    # Vacuous posteriors form a plateau, so a local search needs a scan to start from.
    scan = np.log(math.sqrt(rows) * np.geomspace(0.01, 2, 6 if quick else 12))
    best = refined(min(scan, key=lambda log_mu: value(log_mu, 1.25)), 1.25)
    for onward in (THRESHOLDS[6:], THRESHOLDS[4::-1]):
        latest = best
        for theta in onward:
            latest = refined(latest[1], theta)
            if quick and latest >= best:
                break
            best = min(best, latest)
    return Posterior(math.exp(best[1]), best[2])


def pac_bayes_bound(gaps: Floats, posterior: Posterior, delta: float, cells: int = 512) -> Result:
    """Bound the true error of the deterministic network, with probability 1 - δ."""
    probability("delta", delta)
    if posterior.theta not in THRESHOLDS or not 0 < posterior.mu < math.inf:
        raise PnnjaxError(f"{posterior} is not allowed; use mu > 0 and theta in {THRESHOLDS}")
    return Result(
        "PAC-Bayes certificate",
        math.log(min(_uncapped(gaps, posterior, len(gaps), delta, cells), 1.0)),
        "bound",
        "Gaussian PAC-Bayes on the coefficient tensor (docs/certificates.md)",
        delta=delta,
        rows=len(gaps),
    )
