"""PAC-Bayes certificates for a classifier that is linear in a unit feature vector.

A polynomial network is such a classifier, with its coefficient tensor as the weights. The posterior
is that tensor, scaled to length μ, plus Gaussian noise (see posterior.py). Let G(t) be the mean
probability, over m rows, that the noisy margin is at most t. For thresholds α < θ and a height 0 <
h < 1, with probability 1 - δ the network itself has

    true error ≤ (1 - exp(-L - (KL + ln(1/(πδ))) / m)) / c,

where L = -ln(1 - c) G(α) - ln(1 - h) (G(θ) - G(α)) is a loss with two levels, c = h (1 - ρ), ρ is
`tail_ratio`, and π is the weight of one point of the grids in a union bound.

`certificate` minimises this bound. `randomised_certificate` instead bounds the error of the
classifier that adds the noise before it predicts. Every point of the grids gives a valid bound, so
the search may be approximate; only the final evaluation has to round upward. docs/proofs.md has the
proofs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from pnnjax.bounds.posterior import SLACK, Directions, Floats, mean_risks, risk_above, risk_below
from pnnjax.bounds.result import Result
from pnnjax.errors import PnnjaxError
from pnnjax.utils.blocks import all_cores, map_ahead, spans

THRESHOLDS = tuple(j / 4 for j in range(13))
"""The grid of the margin threshold θ."""

ALPHAS = np.array([-math.inf, *(np.arange(-12, 3) / 4)])
"""The grid of the lower threshold α."""
THETAS = np.array(THRESHOLDS)
HEIGHTS = -np.expm1(-(2.0 ** (np.arange(-20, 13) / 4)))
"""The grid of h. The loss on the upper level is -ln(1 - h)."""

SOURCE = "PAC-Bayes on the coefficient tensor (docs/certificates.md)"
_NAME = "PAC-Bayes certificate"

# The search uses at most this many rows, and the final integral has this many cells.
_QUICK, _THOROUGH = (512, 40), (4096, 512)
# A quick search on few rows takes one in eight of them, but at least this many.
_MIN_SEARCHED_ROWS = 64


def kl_inverse(q: float, budget: float) -> float:
    """Invert the binary KL divergence: return the largest r with kl(q‖r) ≤ budget, rounded up.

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
    """Return ln(2√m / (π δ)), with π = 1/len(THRESHOLDS), which the isotropic bound adds to KL."""
    return math.log(2 * math.sqrt(rows) * len(THRESHOLDS)) - math.log(delta)


class Choice(NamedTuple):
    """The parameters at which a certificate was evaluated.

    They are the posterior's length μ and strength λ, the prior's width ω, and the loss's α, θ and
    h.
    """

    mu: float
    strength: float
    width: float
    alpha: float = -math.inf
    theta: float = 0.0
    height: float = 0.0

    def to_dict(self) -> dict[str, float | None]:
        """Return the fields as strict JSON, in which an α of -inf is None."""
        return {k: float(v) if math.isfinite(v) else None for k, v in self._asdict().items()}


def tail_ratio(alpha: Any, theta: Any, outputs: int) -> Any:
    """Compute ρ, which bounds P(noisy margin > θ) / P(noisy margin > α) on a misclassified row."""
    from scipy.special import ndtr

    spread = 1.0 if outputs == 1 else math.sqrt(2)
    return ndtr(-theta / spread) / ndtr(-alpha / spread)


def two_level_loss(low_risk: Any, high_risk: Any, ratio: Any, height: Any) -> tuple[Any, Any]:
    """Compute the mean loss L and the scale c, from G(α), G(θ), ρ and h."""
    scale = height * (1 - ratio)
    return -np.log1p(-scale) * low_risk - np.log1p(-height) * (high_risk - low_risk), scale


def two_level_bound(low_risk: Any, high_risk: Any, ratio: Any, height: Any, budget: Any) -> Any:
    """Compute the certificate (1 - exp(-L - budget)) / c, for budget = (KL + ln(1/(πδ))) / m."""
    loss, scale = two_level_loss(low_risk, high_risk, ratio, height)
    return -np.expm1(-loss - budget) / scale


class _LossGrid:
    """The two-level losses on a grid: each pair of thresholds α < θ, with each height h.

    Attributes:
        thresholds: All the α and then all the θ. The first α is -inf.
        low: Each pair's α, as an index into `thresholds`.
        high: Each pair's θ, likewise.
        ratios: Each pair's ρ.
        heights: The values of h.
    """

    def __init__(self, alphas: Floats, thetas: Floats, heights: Floats, outputs: int) -> None:
        self.thresholds, self.heights = np.append(alphas, thetas), heights
        self.low, high = np.nonzero(alphas[:, None] < thetas)
        self.high = len(alphas) + high
        self.ratios = tail_ratio(alphas[self.low], thetas[high], outputs)
        self._scales = heights * (1 - self.ratios[:, None])
        self._low_levels, self._high_levels = -np.log1p(-self._scales), -np.log1p(-heights)

    def risks(self, gaps: Floats) -> Floats:
        """Approximate G at each threshold. The first axis of `gaps` runs over posteriors."""
        found = np.zeros((len(gaps), len(self.thresholds)))
        found[:, 1:] = mean_risks(gaps, self.thresholds[1:])
        return found

    def losses(self, risks: Floats) -> Floats:
        """Compute the L of `two_level_loss` from `risks`, as (posteriors, pairs, heights)."""
        low, high = risks[:, self.low, None], risks[:, self.high, None]
        return self._low_levels * low + self._high_levels * (high - low)

    def bounds(self, risks: Floats, budgets: Floats) -> Floats:
        """Compute `two_level_bound` for each of `losses`, with one budget for each posterior."""
        return -np.expm1(-self.losses(risks) - budgets[:, None, None]) / self._scales

    def largest_budgets(self, risks: Floats) -> Floats:
        """Find, for each posterior, the budget up to which some loss gives a bound below 1."""
        return np.max(self._low_levels - self.losses(risks), axis=(1, 2))


@cache
def _loss_grid(outputs: int, coarse: bool = False) -> _LossGrid:
    """Return the whole grid of losses, or about a thirtieth of it for a quick search."""
    if coarse:
        return _LossGrid(ALPHAS[[0, 5, 9, 13]], THETAS[2::2], HEIGHTS[::4], outputs)
    return _LossGrid(ALPHAS, THETAS, HEIGHTS, outputs)


def grid_cost(directions: Directions) -> float:
    """Return ln(1/π) for a union bound with equal weights on all points of the grids."""
    sizes = map(len, (directions.strengths, directions.widths, ALPHAS, THETAS, HEIGHTS))
    return math.log(math.prod(sizes))


@dataclass(frozen=True, eq=False)
class NoisyScores:
    """All that the certificates need to know about one classifier and its rows."""

    gaps: Floats
    """Each row's s_y - s_c for each rival, or y·s for one output."""
    gap_errors: Floats | float
    """An upper bound on the rounding error in each gap."""
    directions: Directions
    variances: Callable[[int], Floats]
    """A function of n that gives `Directions.variances` on the rows `search_rows(m, n)`."""
    mean_costs: Floats
    """The result of `Directions.mean_costs`."""
    delta: float

    @property
    def rows(self) -> int:
        return len(self.gaps)

    @property
    def outputs(self) -> int:
        return 1 if self.gaps.ndim == 1 else self.gaps.shape[1] + 1

    @cached_property
    def _covariance_costs(self) -> Floats:
        return max(self.outputs - 1, 1) * self.directions.covariance_costs

    def divergences(self, mus: Floats, strengths: Sequence[int]) -> Floats:
        """Bound KL for posteriors of these lengths μ and indices of λ, as (posteriors, widths)."""
        return mus[:, None] ** 2 / 2 * self.mean_costs + self._covariance_costs[list(strengths)]

    def divergence(self, mu: float, strength: int) -> tuple[float, float]:
        """Bound KL for length μ and the λ of index `strength`, under the best prior.

        Returns:
            The bound, and that prior's width ω.
        """
        (costs,) = self.divergences(np.array([mu]), [strength])
        return float(costs.min()), float(self.directions.widths[costs.argmin()])

    def mean(
        self, block_mean: Callable[[Floats], Floats], mu: float, strength: int, side: int
    ) -> Any:
        """Average a function of the gaps over all rows, a block at a time.

        Args:
            block_mean: Takes a block's gaps in units of the noise, μ·gap/√v, and returns a mean.
            mu: The posterior's length.
            strength: The index of λ.
            side: 1 to use the largest gaps that rounding allows, or -1 to use the smallest.
        """

        def total(span: slice) -> Any:
            gaps = self._in_noise_units(span, mu, strength, side)
            return len(gaps) * block_mean(gaps)

        first, *others = spans(self.gaps)
        # The first block also computes, once, what the others share.
        head = total(first)
        if not others:
            return head / self.rows
        with all_cores() as count:
            return sum(map_ahead(total, others, count), head) / self.rows

    def _in_noise_units(self, span: slice, mu: float, strength: int, side: int) -> Floats:
        """Compute μ·gap/√v on a block of rows, with all rounding errors pushed toward `side`."""
        errors = np.broadcast_to(self.gap_errors, self.gaps.shape)
        gaps = mu * (self.gaps[span] + side * errors[span])
        if strength == 0:
            return gaps
        kept = self.variances(self.rows)[span, strength].reshape(-1, *[1] * (gaps.ndim - 1))
        variance = kept.astype(np.float64)
        error = self.directions.variance_error + float(np.finfo(kept.dtype).eps) * abs(variance)
        # A smaller variance takes a gap further from 0.
        enclosed = np.where(side * gaps > 0, np.maximum(variance - error, 1e-300), variance + error)
        return gaps / np.sqrt(enclosed)


def search_rows(rows: int, count: int) -> slice:
    """Select at most `count` evenly spaced rows. The first ones would not do in a sorted file."""
    return slice(None, None, math.ceil(rows / count))


def certificate(scores: NoisyScores, *, quick: bool = False) -> tuple[Result, Choice]:
    """Bound the true error of the classifier, at the best parameters that a search finds.

    Args:
        scores: The classifier's gaps on the counted rows, with δ.
        quick: Use a shorter search and a coarser integral, as during training.

    Returns:
        The bound, and the parameters at which it was evaluated.
    """
    count, cells = _QUICK if quick else _THOROUGH
    count = min(count, max(scores.rows // 8, _MIN_SEARCHED_ROWS)) if quick else count
    grid = _loss_grid(scores.outputs, coarse=quick)

    def rough(gaps: Floats, divergences: Floats) -> Floats:
        """Approximate each posterior's least bound over α, θ and h."""
        return grid.bounds(grid.risks(gaps), _budget(scores, divergences)).min(axis=(1, 2))

    mu, strength, rough_value = _search_posterior(scores, rough, count, quick)
    # λ > 0 needs every row's variance, which is too slow to compute for a vacuous certificate.
    strength = strength if rough_value < 1 else 0
    divergence, width = scores.divergence(mu, strength)
    if quick and rough_value >= 1:
        return _make_certificate(_NAME, 1.0, scores), Choice(mu, 0.0, width)

    # Choose α, θ and h for this posterior, from approximate risks on all rows.
    grid = _loss_grid(scores.outputs)
    risks = scores.mean(lambda gaps: grid.risks(gaps[None]), mu, strength, -1)
    (values,) = grid.bounds(risks, _budget(scores, np.array([divergence])))
    pair, level = np.unravel_index(values.argmin(), values.shape)
    alpha, theta = grid.thresholds[[grid.low[pair], grid.high[pair]]]
    height = float(grid.heights[level])

    # Evaluate the bound there, with safe rounding.
    value = 1.0
    if values.min() < 1:
        # G(α) has a negative coefficient in the loss, so it is bounded from below.
        below = scores.mean(lambda g: risk_below(g, alpha, cells).mean(), mu, strength, 1)
        above = scores.mean(lambda g: risk_above(g, theta, cells).mean(), mu, strength, -1)
        value = two_level_bound(
            below, above, grid.ratios[pair], height, _budget(scores, divergence)
        )
    choice = Choice(mu, scores.directions.strengths[strength], width, alpha, theta, height)
    return _make_certificate(_NAME, value, scores), choice


def randomised_certificate(scores: NoisyScores) -> tuple[Result, Choice]:
    """Bound the true error of the classifier that draws its weights from the posterior.

    Returns:
        The bound, and the parameters of the posterior, which a search chose to minimise it.
    """
    count, cells = _THOROUGH
    # λ affects only the posterior here, so the union bound is over the prior's widths alone.
    confidence_term = 2 * math.sqrt(scores.rows) * len(scores.directions.widths)

    def bound(risk: float, divergence: float, delta: float) -> float:
        """Apply Maurer's PAC-Bayes theorem to the randomised classifier's training error."""
        budget = (divergence + math.log(confidence_term) - math.log(delta)) / scores.rows
        return kl_inverse(risk, budget)

    def rough(gaps: Floats, divergences: Floats) -> Floats:
        # Chosen as if δ were 1, so that one and the same classifier is certified at every δ.
        pairs = zip(mean_risks(gaps, np.zeros(1))[:, 0].tolist(), divergences.tolist(), strict=True)
        return np.array([bound(risk, divergence, delta=1.0) for risk, divergence in pairs])

    mu, strength, rough_value = _search_posterior(scores, rough, count)
    beats_a_guess = rough_value < 1 - 1 / max(scores.outputs, 2)
    # Every row's variance and the fine integral are too slow for a bound that says nothing.
    strength, cells = (strength, cells) if beats_a_guess else (0, _QUICK[1])
    divergence, width = scores.divergence(mu, strength)

    risk = float(scores.mean(lambda g: risk_above(g, 0.0, cells).mean(), mu, strength, -1))
    value = bound(risk, divergence, scores.delta)
    choice = Choice(mu, scores.directions.strengths[strength], width)
    return _make_certificate("Randomised classifier", value, scores), choice


def log10_rows_for_certificate(scores: NoisyScores) -> float | None:
    """Estimate log10 of the sample size at which such scores would give a certificate below 1.

    The estimate takes λ = 0. It is None if no sample size would do.
    """
    gaps = scores.gaps[search_rows(scores.rows, 512)]
    least = gaps.reshape(len(gaps), -1).min(axis=1)
    if not np.any(least > 0):
        return None
    log_mus = np.arange(-1, 5) * math.log(2) - math.log(np.median(least[least > 0]))
    mus = np.exp(np.minimum(log_mus, 700)).reshape(-1, *[1] * gaps.ndim)
    grid = _loss_grid(scores.outputs)
    budgets = grid.largest_budgets(grid.risks(np.clip(mus * gaps, -50, 50)))
    if not np.any(budgets > 0):
        return None
    confidence_term = grid_cost(scores.directions) - math.log(scores.delta)
    log_costs = np.logaddexp(2 * log_mus - math.log(2), math.log(confidence_term))
    log_needed = np.min(log_costs[budgets > 0] - np.log(budgets[budgets > 0]))
    return max(float(log_needed) / math.log(10), math.log10(scores.rows))


def _budget(scores: NoisyScores, divergence: Any) -> Any:
    """Compute (KL + ln(1/(πδ))) / m."""
    return (divergence + grid_cost(scores.directions) - math.log(scores.delta)) / scores.rows


def _make_certificate(name: str, value: float, scores: NoisyScores) -> Result:
    """Round a bound up, cap it at 1, and wrap it as a `Result`."""
    log_value = math.log(min(value + SLACK, 1.0))
    return Result(name, log_value, "bound", SOURCE, delta=scores.delta, rows=scores.rows)


def _search_posterior(
    scores: NoisyScores,
    rough: Callable[[Floats, Floats], Floats],
    count: int,
    quick: bool = False,
) -> tuple[float, int, float]:
    """Minimise `rough` over μ and λ, by a pattern search on at most `count` rows.

    Args:
        scores: The classifier's gaps.
        rough: Approximates the bounds of several posteriors, from their gaps and divergences.
        count: The most rows to use.
        quick: Try all neighbours in one call, leave out the finest steps, and give up early on a
            vacuous bound.

    Returns:
        μ, the index of λ, and the approximate bound there.
    """
    gaps = np.ascontiguousarray(scores.gaps[search_rows(scores.rows, count)])
    variances, strengths = scores.variances(count), len(scores.directions.strengths)
    values: dict[tuple[int, int], float] = {}

    def mu_at(step: int) -> float:
        return math.sqrt(scores.rows) * 2 ** (step / 32)

    def evaluate(points: Sequence[tuple[int, int]]) -> None:
        """Enter these points, each a step of μ and an index of λ, in `values`."""
        if new := [point for point in points if point not in values]:
            mus, columns = np.array([mu_at(step) for step, _ in new]), [j for _, j in new]
            factors = mus[:, None] / np.sqrt(np.maximum(variances[:, columns].T, 1e-9))
            scaled = factors.reshape(*factors.shape, *[1] * (gaps.ndim - 1)) * gaps
            found = rough(scaled, scores.divergences(mus, columns).min(axis=1))
            values.update(zip(new, found.tolist(), strict=True))

    def find_better(best: tuple[int, int], stride: int) -> tuple[int, int] | None:
        """Return the first neighbour that is better than this point, if there is one."""
        along, across = max(4 * stride, 1), max(stride, 1)
        moves = [(1, 0), (-1, 0), (0, 1), (0, -1), (-1, 1), (1, -1)]
        near = ((best[0] + a * along, best[1] + b * across) for a, b in moves)
        allowed = [(a, b) for a, b in near if -320 <= a <= 64 and 0 <= b < strengths]
        for point in allowed:
            evaluate(allowed if quick else [point])
            if values[point] < values[best] - (1e-3 if quick else 1e-7):
                return point
        return None

    # Vacuous posteriors form a plateau, so the search needs a scan to start from.
    typical = int(np.searchsorted(scores.directions.strengths, scores.rows / 40))
    starts = [(step, j) for step in range(-192, 1, 32) for j in {0, min(typical, strengths - 1)}]
    evaluate(starts)
    best = min(starts, key=values.__getitem__)
    for stride in (4, 2) if quick else (4, 2, 1, 0):
        while better := find_better(best, stride):
            best = better
        if quick and values[best] >= 1:
            break
    return mu_at(best[0]), best[1], values[best]
