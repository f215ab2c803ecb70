"""The certificate from a loss with two levels, and the randomised classifier's beside it.

Any choice from the grids gives a valid bound, so the search may be as rough as it likes.
docs/proofs.md has the proof.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from pnnjax.bounds.directions import Directions
from pnnjax.bounds.noisy_margins import SLACK, Floats, mean_risks, risk_above, risk_below
from pnnjax.bounds.pac_bayes import THRESHOLDS, kl_inverse
from pnnjax.bounds.result import Result
from pnnjax.utils.blocks import spans
from pnnjax.utils.threads import all_cores, prefetched

ALPHAS = np.array([-math.inf, *(np.arange(-12, 3) / 4)])
THETAS = np.array(THRESHOLDS)
HEIGHTS = -np.expm1(-(2.0 ** (np.arange(-20, 13) / 4)))
"""The grid of h. The loss on the upper level is -ln(1 - h)."""

SOURCE = "PAC-Bayes on the coefficient tensor (docs/certificates.md)"


class Choice(NamedTuple):
    """The posterior's length μ and strength λ, the prior's width ω, and the loss's α, θ and h."""

    mu: float
    strength: float
    width: float
    alpha: float = -math.inf
    theta: float = 0.0
    height: float = 0.0

    def to_dict(self) -> dict[str, float | None]:
        """Strict JSON: an α of -inf is null."""
        return {
            key: value if math.isfinite(value) else None for key, value in self._asdict().items()
        }


def tail_ratio(alpha: Any, theta: Any, outputs: int) -> Any:
    """ρ: on an error, the most that the noisy margin's chance above θ is of that above α."""
    from scipy.special import ndtr

    spread = 1.0 if outputs == 1 else math.sqrt(2)
    return ndtr(-theta / spread) / ndtr(-alpha / spread)


def two_level_loss(low_risk: Any, high_risk: Any, ratio: Any, height: Any) -> tuple[Any, Any]:
    """The mean loss L and the scale c, from G(α), G(θ), ρ and h."""
    scale = height * (1 - ratio)
    return -np.log1p(-scale) * low_risk - np.log1p(-height) * (high_risk - low_risk), scale


def two_level_bound(low_risk: Any, high_risk: Any, ratio: Any, height: Any, budget: Any) -> Any:
    """(1 - exp(-L - budget)) / c, where the budget is (KL + ln(1/(πδ))) / m."""
    loss, scale = two_level_loss(low_risk, high_risk, ratio, height)
    return -np.expm1(-loss - budget) / scale


@cache
def _loss_grid(outputs: int) -> tuple[Any, Any, Floats]:
    """Indices into ALPHAS and THETAS of each pair with α < θ, and its ρ."""
    low, high = np.nonzero(ALPHAS[:, None] < THETAS)
    return low, high, tail_ratio(ALPHAS[low], THETAS[high], outputs)[:, None]


def grid_cost(directions: Directions) -> float:
    """ln(1/π), with equal weights on the whole grid."""
    sizes = map(len, (directions.strengths, directions.widths, ALPHAS, THETAS, HEIGHTS))
    return math.log(math.prod(sizes))


@dataclass(frozen=True, eq=False)
class NoisyScores:
    """What the counted rows and the reserved rows say about one score function."""

    gaps: Floats
    """Each row's s_y - s_c for each rival, or y·s for one output."""
    gap_errors: Floats | float
    directions: Directions
    variances: Callable[[int], Floats]
    """`Directions.variances` for `search_rows(m, n)`; n = m gives all the rows."""
    mean_costs: Floats
    delta: float

    @property
    def rows(self) -> int:
        return len(self.gaps)

    @property
    def outputs(self) -> int:
        return 1 if self.gaps.ndim == 1 else self.gaps.shape[1] + 1

    @cached_property
    def _covariance_costs(self) -> Floats:
        return max(self.outputs - 1, 1) * self.directions.covariance_costs()

    def divergence(self, mu: float, strength: int) -> tuple[float, int]:
        """A ceiling on KL under the best prior, and the index of that prior's width."""
        costs = mu**2 / 2 * self.mean_costs + self._covariance_costs[strength]
        return float(costs.min()), int(costs.argmin())

    def mean(self, of: Callable[[Floats], Floats], mu: float, strength: int, side: int) -> Any:
        """The mean over all rows, given `of`, the mean over a block of their μ·gap/√v.

        That is taken as the most that it can be for side 1, and the least for -1.
        """

        def total(span: slice) -> Any:
            gaps = self._in_noise_units(span, mu, strength, side)
            return len(gaps) * of(gaps)

        first, *others = spans(self.gaps)
        # The first block also computes, once, what the others share.
        head = total(first)
        if not others:
            return head / self.rows
        with all_cores() as count:
            return sum(prefetched(total, others, count), head) / self.rows

    def _in_noise_units(self, span: slice, mu: float, strength: int, side: int) -> Floats:
        errors = np.broadcast_to(self.gap_errors, self.gaps.shape)
        gaps = mu * (self.gaps[span] + side * errors[span])
        if strength == 0:
            return np.asarray(gaps)
        kept = self.variances(self.rows)[span, strength].reshape(-1, *[1] * (gaps.ndim - 1))
        variance = kept.astype(np.float64)
        error = self.directions.variance_error + float(np.finfo(kept.dtype).eps) * abs(variance)
        # A smaller variance takes a gap further from 0.
        enclosed = np.where(side * gaps > 0, np.maximum(variance - error, 1e-300), variance + error)
        return np.asarray(gaps / np.sqrt(enclosed))


def search_rows(rows: int, count: int) -> slice:
    """At most `count` rows spread over all, as a file may be sorted."""
    return slice(None, None, math.ceil(rows / count))


# How many rows the search uses, and how many cells the final integral has.
_QUICK, _THOROUGH = (512, 40), (4096, 512)


def certificate(scores: NoisyScores, *, quick: bool = False) -> tuple[Result, Choice]:
    """Search for the network's least certificate; `quick` is coarser, for use during training."""
    count, cells = _QUICK if quick else _THOROUGH
    bound = _Deterministic(scores)
    mu, strength, value = _search(scores, bound.rough, count)
    # All the rows' variances are dear, and would be wasted on a certificate that says nothing.
    return bound.final(mu, strength if value < 1 else 0, cells)


def randomised_certificate(scores: NoisyScores) -> tuple[Result, Choice]:
    """Search for the randomised classifier with the least certificate."""
    count, cells = _THOROUGH
    # Chosen as if δ were 1, so that one and the same classifier is certified at every δ.
    chooser = replace(scores, delta=1.0)
    mu, strength, value = _search(chooser, _Randomised(chooser).rough, count)
    beats_a_guess = value < 1 - 1 / max(scores.outputs, 2)
    return _Randomised(scores).final(mu, strength if beats_a_guess else 0, cells)


def log10_rows_needed(scores: NoisyScores) -> float | None:
    """About how many rows with these scores would bring the certificate below 1, at λ = 0."""
    gaps = scores.gaps[search_rows(scores.rows, 512)]
    least = gaps.reshape(len(gaps), -1).min(axis=1)
    if not np.any(least > 0):
        return None
    needed = math.inf
    for size in 2.0 ** np.arange(-1, 5):
        log_mu = math.log(size) - math.log(np.median(least[least > 0]))
        risks = _level_risks(np.clip(gaps * math.exp(min(log_mu, 700)), -50, 50))
        low_risk, high_risk, ratio = _paired(risks, scores.outputs)
        loss, scale = two_level_loss(low_risk, high_risk, ratio, HEIGHTS)
        if (room := np.max(-np.log1p(-scale) - loss)) > 0:
            price = grid_cost(scores.directions) - math.log(scores.delta)
            log_cost = np.logaddexp(2 * log_mu - math.log(2), math.log(price))
            needed = min(needed, float(log_cost - math.log(room)) / math.log(10))
    return max(needed, math.log10(scores.rows)) if needed < math.inf else None


def _level_risks(gaps: Floats) -> Floats:
    """G at each α, and then at each θ."""
    return np.append(0, mean_risks(gaps, np.append(ALPHAS[1:], THETAS)))


def _paired(risks: Floats, outputs: int) -> tuple[Floats, Floats, Floats]:
    """G(α), G(θ) and ρ for each pair of the grid, as columns."""
    low, high, ratio = _loss_grid(min(outputs, 2))
    return risks[low, None], risks[len(ALPHAS) + high, None], ratio


@dataclass(frozen=True)
class _Deterministic:
    scores: NoisyScores

    def budget(self, divergence: float) -> float:
        scores = self.scores
        return (divergence + grid_cost(scores.directions) - math.log(scores.delta)) / scores.rows

    def rough(self, gaps: Floats, divergence: float) -> float:
        return float(self.on_the_grid(_level_risks(gaps), divergence).min())

    def on_the_grid(self, risks: Floats, divergence: float) -> Any:
        pairs = _paired(risks, self.scores.outputs)
        return two_level_bound(*pairs, HEIGHTS, self.budget(divergence))

    def final(self, mu: float, strength: int, cells: int) -> tuple[Result, Choice]:
        scores = self.scores
        divergence, width = scores.divergence(mu, strength)
        values = self.on_the_grid(scores.mean(_level_risks, mu, strength, -1), divergence)
        pair, level = np.unravel_index(values.argmin(), values.shape)
        low, high, ratios = _loss_grid(min(scores.outputs, 2))
        alpha, theta, height = ALPHAS[low[pair]], THETAS[high[pair]], HEIGHTS[level]
        value = 1.0
        if values.min() < 1:
            # G(α) counts against the loss, so it is taken from below.
            below = scores.mean(lambda g: risk_below(g, alpha, cells).mean(), mu, strength, 1)
            above = scores.mean(lambda g: risk_above(g, theta, cells).mean(), mu, strength, -1)
            value = two_level_bound(below, above, ratios[pair, 0], height, self.budget(divergence))
        grids = scores.directions.strengths[strength], scores.directions.widths[width]
        choice = Choice(*map(float, (mu, *grids, alpha, theta, height)))
        return _result("PAC-Bayes certificate", value, scores), choice


@dataclass(frozen=True)
class _Randomised:
    scores: NoisyScores

    def bound(self, risk: float, divergence: float) -> float:
        scores = self.scores
        # λ belongs to the posterior alone here, so only the prior's width is paid for.
        price = 2 * math.sqrt(scores.rows) * len(scores.directions.widths)
        budget = (divergence + math.log(price) - math.log(scores.delta)) / scores.rows
        return kl_inverse(risk, budget)

    def rough(self, gaps: Floats, divergence: float) -> float:
        return self.bound(float(mean_risks(gaps, np.zeros(1))[0]), divergence)

    def final(self, mu: float, strength: int, cells: int) -> tuple[Result, Choice]:
        scores = self.scores
        divergence, width = scores.divergence(mu, strength)
        risk = float(scores.mean(lambda g: risk_above(g, 0.0, cells).mean(), mu, strength, -1))
        grids = scores.directions.strengths[strength], scores.directions.widths[width]
        name = "Randomised classifier"
        return _result(name, self.bound(risk, divergence), scores), Choice(
            *map(float, (mu, *grids))
        )


def _result(name: str, value: float, scores: NoisyScores) -> Result:
    log_value = math.log(min(value + SLACK, 1.0))
    return Result(name, log_value, "bound", SOURCE, delta=scores.delta, rows=scores.rows)


def _search(
    scores: NoisyScores, rough: Callable[[Floats, float], float], count: int
) -> tuple[float, int, float]:
    """μ, the index of λ, and about the bound that they give, by a pattern search on some rows."""
    gaps = np.ascontiguousarray(scores.gaps[search_rows(scores.rows, count)])
    variances, strengths = scores.variances(count), len(scores.directions.strengths)
    spreads = np.sqrt(np.maximum(variances, 1e-9)).reshape(len(gaps), -1, *[1] * (gaps.ndim - 1))

    def mu_at(step: int) -> float:
        return math.sqrt(scores.rows) * 2 ** (step / 32)

    @cache
    def value(step: int, strength: int) -> float:
        divergence, _ = scores.divergence(mu_at(step), strength)
        return rough(mu_at(step) * gaps / spreads[:, strength], divergence)

    # Vacuous posteriors form a plateau, so the search needs a scan to start from.
    typical = int(np.searchsorted(scores.directions.strengths, scores.rows / 40))
    starts = [(step, j) for step in range(-192, 1, 32) for j in {0, min(typical, strengths - 1)}]
    best = min(starts, key=lambda point: value(*point))
    for stride in (4, 2, 1) if count < 1000 else (4, 2, 1, 0):
        along, across = max(4 * stride, 1), max(stride, 1)
        moves = (
            (along, 0),
            (-along, 0),
            (0, across),
            (0, -across),
            (-along, across),
            (along, -across),
        )
        while True:
            near = ((best[0] + a, best[1] + b) for a, b in moves)
            allowed = [(a, b) for a, b in near if -320 <= a <= 64 and 0 <= b < strengths]
            step = next((point for point in allowed if value(*point) < value(*best) - 1e-7), None)
            if step is None:
                break
            best = step
    return mu_at(best[0]), best[1], value(*best)
