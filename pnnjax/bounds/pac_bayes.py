"""The isotropic certificate, with a 0-1 loss. docs/certificates.md has the proof.

Everything here takes `gaps`, the scores' margins over each rival: s_y - s_c in an array of
shape (m, C - 1), or y·s in an array of shape (m,) for one output.
"""

import math
from typing import NamedTuple

import numpy as np

from pnnjax.bounds.checks import probability
from pnnjax.bounds.noisy_margins import SLACK, Floats, risk_above
from pnnjax.bounds.result import Result
from pnnjax.errors import PnnjaxError
from pnnjax.utils.blocks import by_blocks

THRESHOLDS = tuple(j / 4 for j in range(13))
_USUAL_THRESHOLD = 1.25
# Where the best bound on the noisy risk at that threshold is above this, no other is tried.
_HOPELESS = 0.98
# The risk on few cells is too high by far less than this share.
_COARSE_CELLS, _COARSE_ERROR = 24, 0.1


class Posterior(NamedTuple):
    """The length μ of the posterior's mean, and the margin threshold θ."""

    mu: float
    theta: float


def kl_inverse(q: float, budget: float) -> float:
    """The largest r with kl(q‖r) ≤ budget, rounded up.

    Args:
        q: A measured rate, from 0 to 1.
        budget: The largest divergence between two coins, in nats.

    Returns:
        A number from q to 1.

    >>> round(kl_inverse(0.1, 0.05), 6)
    0.220079
    """
    if not (0 <= q <= 1 and budget >= 0):
        raise PnnjaxError(f"kl_inverse({q}, {budget}) is undefined; give q in [0, 1], budget >= 0")
    low, high = q, 1.0
    while high - low > SLACK:
        r = (low + high) / 2
        divergence = (q * math.log(q / r) if q else 0) + (1 - q) * math.log((1 - q) / (1 - r))
        low, high = (low, r) if divergence > budget + 1e-14 else (r, high)
    return high


def confidence_cost(rows: int, delta: float) -> float:
    """The term ln(2√m / (π_θ δ)) that is added to the divergence μ²/2."""
    return math.log(2 * math.sqrt(rows) * len(THRESHOLDS)) - math.log(delta)


def noisy_risk(gaps: Floats, posterior: Posterior, cells: int = 512) -> Floats:
    """For each row, an upper bound on the chance that its noisy margin is at most θ."""
    risks: Floats = by_blocks(lambda g: risk_above(posterior.mu * g, posterior.theta, cells), gaps)
    return risks


def _uncapped(gaps: Floats, posterior: Posterior, rows: int, delta: float, cells: int) -> float:
    risk = float(noisy_risk(gaps, posterior, cells).mean())
    budget = (posterior.mu**2 / 2 + confidence_cost(rows, delta)) / rows
    return kl_inverse(risk, budget) / _floor(gaps, posterior.theta) + SLACK


def _floor(gaps: Floats, theta: float) -> float:
    """The least chance of a noisy margin of at most θ, on a row that the network gets wrong."""
    return math.erfc(-theta / (math.sqrt(2) if gaps.ndim == 1 else 2)) / 2


def best_posterior(gaps: Floats, delta: float, *, quick: bool = False) -> Posterior:
    """Search for the μ and θ of the least certificate. Any answer gives a valid one."""
    rows = len(gaps)
    sample = np.ascontiguousarray(gaps[:: math.ceil(rows / (256 if quick else 8192))])

    def value(log_mu: float, theta: float) -> float:
        return _uncapped(sample, Posterior(math.exp(log_mu), theta), rows, delta, _COARSE_CELLS)

    # Vacuous posteriors form a plateau, so a local search needs a scan to start from.
    scan = np.log(math.sqrt(rows) * np.geomspace(0.01, 2, 12))
    start = min(scan, key=lambda log_mu: value(log_mu, _USUAL_THRESHOLD))
    if quick or value(start, _USUAL_THRESHOLD) * _floor(gaps, _USUAL_THRESHOLD) > _HOPELESS:
        return Posterior(math.exp(start), _USUAL_THRESHOLD)
    from scipy.optimize import minimize_scalar

    def refined(log_mu: float, theta: float) -> tuple[float, float, float]:
        span = (log_mu - 0.8, log_mu + 0.8)
        found = minimize_scalar(value, args=(theta,), bounds=span, options={"xatol": 0.01})
        return found.fun, found.x, theta

    best, usual = refined(start, _USUAL_THRESHOLD), THRESHOLDS.index(_USUAL_THRESHOLD)
    for onward in (THRESHOLDS[usual + 1 :], THRESHOLDS[usual - 1 :: -1]):
        latest = best
        for theta in onward:
            latest = refined(latest[1], theta)
            best = min(best, latest)
    return Posterior(math.exp(best[1]), best[2])


def pac_bayes_bound(gaps: Floats, posterior: Posterior, delta: float, cells: int = 512) -> Result:
    """Bound the true error of the deterministic network, with probability 1 - δ."""
    probability("delta", delta)
    if posterior.theta not in THRESHOLDS or not 0 < posterior.mu < math.inf:
        raise PnnjaxError(f"{posterior} is not allowed; use mu > 0 and theta in {THRESHOLDS}")
    value = _uncapped(gaps, posterior, len(gaps), delta, _COARSE_CELLS)
    if value < 1 + _COARSE_ERROR:
        value = _uncapped(gaps, posterior, len(gaps), delta, cells)
    return Result(
        "Isotropic certificate",
        math.log(min(value, 1.0)),
        "bound",
        "Gaussian PAC-Bayes on the coefficient tensor (docs/certificates.md)",
        delta=delta,
        rows=len(gaps),
    )
