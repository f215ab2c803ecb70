"""Margin bounds: from a Rademacher complexity to the generalization gap and the true error.

A row's margin is how far its own class's output exceeds every other. The ramp loss at scale γ is 1
for a margin of at most 0, is 0 from γ on, and is linear in between. With probability 1 - δ, for all
networks of a class with complexity R,

    true error ≤ training ramp loss + 2κR/γ + 3 √(ln(2/(π δ)) / (2m)).

The last two terms are the gap bound. κ accounts for the number of classes. γ is chosen after
training from a grid γ_j = 2^(-j/s), whose index j is called the level. A union bound gives level j
the fraction π = 1/(j(j+1)) of δ. If R holds for every sample, the last term is smaller.

`Margins` and `GapTerms` hold the arithmetic, for NumPy and JAX arrays alike. So compiled code and
the final float64 figures use the same formulas. `best_steps` searches the grid with s = 4.

The rows must be independent and identically distributed, and the class (radii, degrees and input
map) must be fixed without them. No function here can check either.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds import checks
from pnnjax.bounds.rademacher import PROOFS, ComplexityBound, rademacher_bound
from pnnjax.bounds.radii import LN2
from pnnjax.bounds.result import Result, format_log
from pnnjax.bounds.sample import Sample
from pnnjax.errors import PnnjaxError
from pnnjax.norms import constant, namespace
from pnnjax.utils.arrays import Array, PerRow, Scalar

# The search for a sample size gives up at 2 to this power.
_MAX_BITS = 2**21

PER_HALVING = 4
"""The number of levels for each halving of γ, in the grid that `best_steps` searches."""
LOG_STEP = LN2 / PER_HALVING
"""ln of the ratio between neighbouring γ."""

# At 2^20 times the γ where a bound drops below 1, its complexity term has long stopped mattering.
_SEARCHED_LEVELS = 20 * PER_HALVING


class Margins(NamedTuple):
    """The margins of some rows, as logarithms in a NumPy or JAX array.

    >>> margins = Margins.of(sign=[1, 1, -1], log_margin=np.log([0.5, 0.125, 0.4]))
    >>> round(float(margins.ramp_loss(math.log(4))), 6)  # At γ = 1/4, the mean of 0, 1/2 and 1.
    0.5
    """

    logs: PerRow
    """ln of each positive margin, and -inf for a mistake, a tie or padding."""
    rows: Scalar
    """The number of rows, not counting padding."""

    @classmethod
    def of(cls, sign: ArrayLike, log_margin: ArrayLike) -> Self:
        """Validate and combine each margin's sign and the logarithm of its absolute value."""
        signs, logs = np.asarray(sign, np.float64), np.asarray(log_margin, np.float64)
        if signs.shape != logs.shape or signs.size == 0:
            raise PnnjaxError(
                f"sign has shape {signs.shape} and log_margin {logs.shape}; "
                "pass one of each per row"
            )
        logs = np.where(signs > 0, logs, -np.inf)
        if np.isnan(signs).any() or not (logs < np.inf).all():
            raise PnnjaxError("a margin is NaN or infinite; check that the weights are finite")
        return cls(logs.ravel(), logs.size)

    def ramp_loss(self, log_inverse_gamma: Array | float) -> Array:
        """Compute the mean ramp loss, given ln(1/γ) or an array of such values."""
        xp = namespace(self.logs)
        log_ratios = self.logs + xp.asarray(log_inverse_gamma)[..., None]
        return 1 - xp.exp(xp.minimum(log_ratios, 0)).sum(axis=-1) / self.rows

    def log_median(self) -> Scalar:
        """Find ln of the median of the positive margins, or -inf if there is none."""
        xp, logs = namespace(self.logs), constant(self.logs)
        positive = (logs > -np.inf).sum()
        return _select_by_rank(logs, xp.stack([positive // 2, (positive - 1) // 2]).clip(0)).mean()


def nearest_level(log_margin: Scalar, per_halving: int = 1) -> Scalar:
    """Find the j ≥ 1 whose γ = 2^(-j / per_halving) is nearest a margin. For -inf, γ is 1/2."""
    xp = namespace(log_margin)
    level = xp.maximum(1, xp.round(-log_margin / LN2 * per_halving))
    return xp.where(log_margin > -np.inf, level, per_halving)


def _select_by_rank(values: Array, ranks: Array) -> Array:
    """Pick the values at these ranks, where rank 0 is the largest."""
    if namespace(values) is np:
        return np.sort(values)[len(values) - 1 - ranks]
    from jax import lax
    from jax import numpy as jnp

    # XLA's sort would cost more than a small network, so bisect on the floats' bits instead.
    def in_order(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits)

    keys = in_order(lax.bitcast_convert_type(values.astype(np.float32), np.int32))

    def with_bit(j: int, low: Array) -> Array:
        higher = low + (1 << (31 - j))  # The first sum wraps round from the least integer to 0.
        return jnp.where((keys >= higher[:, None]).sum(axis=1) > ranks, higher, low)

    found = lax.fori_loop(jnp.int32(0), jnp.int32(32), with_bit, jnp.full(2, -(2**31), np.int32))
    return lax.bitcast_convert_type(in_order(found), np.float32)


class GapTerms(NamedTuple):
    """The parts of a gap bound that depend on neither the weights nor γ."""

    log_price: Scalar
    """ln(2κR). The complexity term is 2κR/γ."""
    confidence: Scalar
    """ln(1/δ), or ln(2/δ) if R was measured on the training rows."""
    log_width: Scalar
    """ln of the sampling term's coefficient: the term is exp(log_width) √(confidence - ln π)."""

    @classmethod
    def of(cls, complexity: Result, delta: float, *, outputs: int = 1, cap: float = 1.0) -> Self:
        """Compute the terms from a bound on one output's complexity, for a loss in [0, cap]."""
        if not (isinstance(complexity, Result) and complexity.delta is None and complexity.rows):
            raise PnnjaxError(
                "complexity is not a Rademacher complexity with a sample size; "
                "pass what rademacher_bound returns"
            )
        confidence = -math.log(checks.probability("delta", delta))
        if not complexity.every_sample:
            # R was measured on the rows, so it needs its own concentration bound and half of δ.
            confidence, cap = confidence + LN2, 3 * cap
        log_price = LN2 + log_kappa(complexity, outputs) + complexity.log_value
        return cls(log_price, confidence, math.log(cap) - math.log(2 * complexity.rows) / 2)

    def log_gap(self, log_lipschitz: Scalar, log_weight: Scalar) -> Array:
        """Compute ln of the gap bound.

        Args:
            log_lipschitz: ln of the loss's Lipschitz constant, which is 1/γ for the ramp loss.
            log_weight: ln π, where π is this loss's fraction of δ in the union bound.
        """
        xp = namespace(self.log_price, log_lipschitz)
        log_sampling = self.log_width + xp.log(self.confidence - log_weight) / 2
        return xp.logaddexp(self.log_price + log_lipschitz, log_sampling)


def _log_inverse_margin(level: int, per_halving: int) -> float:
    """Return ln(1/γ) for γ = 2^(-level / per_halving)."""
    if checks.count("level", level) > 10**308:
        raise PnnjaxError("level is beyond float64; use one below 1e308")
    return int(level) / checks.count("per_halving", per_halving) * LN2


def log_kappa(complexity: Result, outputs: int) -> float:
    """Return ln κ, where the margins' complexity is at most κ times that of one output."""
    if outputs == 1:
        return 0.0
    if isinstance(complexity, Result) and complexity.hilbert_ball:
        return math.log(min(math.sqrt(2 * (outputs - 1)), 1 + math.sqrt(outputs - 1)))
    return math.log(2 * outputs)


def margin_level(sign: ArrayLike, log_margin: ArrayLike) -> int:
    """Return the level j ≥ 1 whose γ = 2^-j is nearest, in ratio, the median positive margin.

    Args:
        sign: The sign of each row's margin: -1, 0 or 1. With none positive the level is 1.
        log_margin: The logarithm of each margin's absolute value.

    Returns:
        The level, for `ramp_loss` and `gap_bound`.

    >>> margin_level([1, 1, -1], np.log([0.1, 0.15, 0.4]))
    3
    """
    return int(nearest_level(Margins.of(sign, log_margin).log_median()))


def ramp_loss(sign: ArrayLike, log_margin: ArrayLike, level: int, *, per_halving: int = 1) -> float:
    """Return the mean of a loss that falls linearly from 1 at margin 0 to 0 at margin γ.

    Args:
        sign: The sign of each row's margin: -1, 0 or 1.
        log_margin: The logarithm of each margin's absolute value.
        level: j ≥ 1, for γ = 2^(-j / per_halving).
        per_halving: How many levels the grid of γ has for each factor of 2.

    Returns:
        A number in [0, 1], which is at least the error.

    >>> round(ramp_loss([1, -1], np.log([0.125, 0.4]), level=2), 6)
    0.75
    """
    return float(Margins.of(sign, log_margin).ramp_loss(_log_inverse_margin(level, per_halving)))


def make_gap_result(name: str, complexity: Result, log_gap: Scalar, delta: float) -> Result:
    """Wrap a gap as a `Result` with the kind and the failed conditions of its complexity."""
    return Result(
        name,
        float(log_gap),
        complexity.kind,
        f"{PROOFS}, with the {complexity.name}",
        complexity.failed,
        delta=delta,
        rows=complexity.rows,
    )


def gap_bound(
    complexity: Result, *, level: int, outputs: int, delta: float, per_halving: int = 1
) -> Result:
    """Bound true ramp loss minus training ramp loss, for all networks and all levels at once.

    The value is 2κR/γ plus a sampling term, which is smaller when R came from
    `Sample.worst_case`. Kind and failed conditions are those of `complexity`.

    Args:
        complexity: R, for the one-output class on the training rows.
        level: j ≥ 1, for the margin γ = 2^(-j / per_halving). It may depend on the data.
        outputs: 1 for a sign classifier, otherwise the number of classes.
        delta: The probability with which the statement may fail.
        per_halving: How many levels the grid has for each factor of 2. Fix it in advance.

    Returns:
        The bound on the gap.

    >>> complexity = rademacher_bound(Sample.worst_case(10**6, 784, p=2), [0.5, 2.0], [2], p=2)
    >>> round(float(gap_bound(complexity, level=5, outputs=1, delta=0.05)), 4)
    0.0338
    """
    level, outputs = checks.count("level", level), checks.count("outputs", outputs)
    log_gap = GapTerms.of(complexity, delta, outputs=outputs).log_gap(
        _log_inverse_margin(level, per_halving), -math.log(level * (level + 1))
    )
    return make_gap_result("gap bound", complexity, log_gap, delta)


def error_bound(train_ramp_loss: float, gap: Result) -> Result:
    """Bound the true error by the training ramp loss plus `gap_bound` at the same level.

    The value is not capped: at 1 or more it is vacuous, and shows by how much.

    Args:
        train_ramp_loss: From `ramp_loss`.
        gap: From `gap_bound`.

    Returns:
        The sum, with the kind and the δ of `gap`.

    >>> complexity = rademacher_bound(Sample.worst_case(10**6, 784, p=2), [0.5, 2.0], [2], p=2)
    >>> round(float(error_bound(0.1, gap_bound(complexity, level=5, outputs=1, delta=0.05))), 4)
    0.1338
    """
    loss = checks.real("train_ramp_loss", train_ramp_loss)
    if not 0 <= loss <= 1:
        raise PnnjaxError(f"train_ramp_loss is {loss}, outside [0, 1]; compute it with ramp_loss")
    if not isinstance(gap, Result) or gap.delta is None:
        raise PnnjaxError("gap carries no delta, so it is no gap; pass what gap_bound returns")
    log_value = np.logaddexp(checks.log_or_minus_inf(loss), gap.log_value)
    return replace(gap, name="error bound", log_value=log_value)


def regression_gap_bound(
    complexity: Result, *, log_lipschitz: float, loss_cap: float, weight: float, delta: float
) -> Result:
    """Bound true loss minus training loss, for one output and a bounded Lipschitz loss.

    Args:
        complexity: R, for the class on the training rows.
        log_lipschitz: ln of the loss's Lipschitz constant in the network's output, so
            including any gain that multiplies the output.
        loss_cap: The loss lies in [0, loss_cap].
        weight: This loss's share of delta in a list fixed in advance; 1 if it is the only one.
        delta: The probability with which the statement may fail.

    Returns:
        The bound on the gap.
    """
    if checks.positive("weight", weight) > 1:
        raise PnnjaxError(f"weight is {weight}, but the weights sum to at most 1; use (0, 1]")
    terms = GapTerms.of(complexity, delta, cap=checks.positive("loss_cap", loss_cap))
    log_gap = terms.log_gap(checks.real("log_lipschitz", log_lipschitz), math.log(weight))
    return make_gap_result("regression gap bound", complexity, log_gap, delta)


def sample_complexity(
    epsilon: float,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    features: int,
    level: int,
    outputs: int = 1,
    delta: float = 0.05,
    input_bound: float = 1.0,
    activation: str = "power",
    bound: ComplexityBound = rademacher_bound,
) -> Result:
    """Return the fewest rows that bring `gap_bound` to `epsilon`, for any inputs in the ball.

    `bound` is the complexity bound to invert, such as `printed_bound`. The count is the
    result's value, and exactly its `rows` while it is below 2^40.

    Args:
        epsilon: The gap to reach.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        features: The input dimension n.
        level: j, for the margin γ = 2^-j.
        outputs: 1 for a sign classifier, otherwise the number of classes.
        delta: The probability with which the statement may fail.
        input_bound: B, the largest norm of an input.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).
        bound: The complexity bound to invert.

    Returns:
        The number of rows, with the kind of that bound.

    >>> sample_complexity(0.1, [0.5, 2.0], [2], p=2, features=784, level=3).rows
    9323
    """
    log_epsilon = math.log(checks.positive("epsilon", epsilon))

    def gap(rows: int) -> Result:
        sample = Sample.worst_case(rows, features, p, input_bound)
        complexity = bound(sample, radii, degrees, p, activation=activation)
        return gap_bound(complexity, level=level, outputs=outputs, delta=delta)

    too_few, enough = 0, 1
    while (reached := gap(enough)).log_value > log_epsilon:
        if enough.bit_length() > _MAX_BITS:
            raise PnnjaxError(
                f"the gap is still {format_log(reached.log_value)} at 2^{_MAX_BITS} rows, above "
                f"epsilon = {epsilon}; use another bound, a lower level or smaller radii"
            )
        too_few, enough = enough, 1 << max(1, 2 * (enough.bit_length() - 1))
    while enough - too_few > max(1, enough >> 40):
        low, high = too_few.bit_length(), enough.bit_length()
        middle = 1 << ((low + high) // 2 - 1) if high - low > 1 else (too_few + enough) // 2
        if gap(middle).log_value > log_epsilon:
            too_few = middle
        else:
            enough = middle
    rows = enough if enough < 2**40 else None
    return replace(gap(enough), name="sample complexity", log_value=math.log(enough), rows=rows)


def log_level_weight(level: Scalar) -> Array:
    """Compute ln π for level j, whose fraction of δ is π = 1/(j(j+1))."""
    xp = namespace(level)
    return -xp.log(level) - xp.log1p(level)


def best_steps(margins: Margins, bounds: Sequence[GapTerms], log_median: Scalar) -> Array:
    """Find, for each bound, the level j at which ramp loss plus gap is least.

    Args:
        margins: The training margins.
        bounds: The terms of each gap bound.
        log_median: `margins.log_median()`. A bound that is vacuous at every level gets the γ that
            is nearest to it.

    Returns:
        One j for each bound, where γ = 2^(-j / PER_HALVING).
    """
    xp = namespace(margins.logs)
    terms = GapTerms(*xp.array(bounds).T[..., None])  # Each is (bounds, 1).
    # The complexity term alone is 1 at this level.
    last = xp.maximum(xp.floor(-xp.maximum(terms.log_price, -1e30) / LOG_STEP), 1)
    first = xp.maximum(last - _SEARCHED_LEVELS, 1)
    steps = first + np.arange(_SEARCHED_LEVELS + 1)
    log_gaps = terms.log_gap(steps * LOG_STEP, log_level_weight(steps))
    errors = _ramp_losses(margins, first) + xp.exp(xp.minimum(log_gaps, 1))
    least = errors.min(axis=1, keepdims=True)
    best = xp.where(errors == least, steps, np.inf).min(axis=1)
    return xp.where(least[:, 0] < 1, best, nearest_level(log_median, PER_HALVING))


def _ramp_losses(margins: Margins, first: Array) -> Array:
    """Compute the ramp loss at every searched level, in one pass over the rows.

    `first` is each bound's first level, of shape (bounds, 1). A row's loss is 0 from the level at
    which γ falls to its margin, and 1 - margin/γ before that. So the rows are binned by that level,
    and the bins are added up.
    """
    xp, bins = namespace(margins.logs), _SEARCHED_LEVELS + 2
    log_ratios = xp.minimum(constant(margins.logs) + first * LOG_STEP, 0)
    reached_at = xp.minimum(xp.ceil(-log_ratios / LOG_STEP), bins - 1).astype(int)
    indices = (reached_at + bins * np.arange(len(first))[:, None]).ravel()
    size = {"minlength" if xp is np else "length": bins * len(first)}
    counts = xp.bincount(indices, **size).reshape(-1, bins)
    ratios = xp.bincount(indices, xp.exp(log_ratios).ravel(), **size).reshape(-1, bins)
    is_reached = np.arange(bins)[:, None] <= np.arange(bins - 1)
    growth = np.exp(np.arange(bins - 1) * LOG_STEP)
    return 1 - (counts @ (1.0 * is_reached) + ratios @ (growth * ~is_reached)) / margins.rows


def at_level(
    margins: Margins, complexity: Result, step: int, outputs: int, delta: float
) -> tuple[float, Result]:
    """Compute the training ramp loss and the gap bound at γ = 2^(-step / PER_HALVING)."""
    gap = gap_bound(complexity, level=step, outputs=outputs, delta=delta, per_halving=PER_HALVING)
    return float(margins.ramp_loss(step * LOG_STEP)), gap


def best_error_bound(margins: Margins, complexity: Result, outputs: int, delta: float) -> Result:
    """Bound the true error at the level that `best_steps` chooses."""
    terms = GapTerms.of(complexity, delta, outputs=outputs)
    # A vacuous bound is shown at a whole power of two, as in the certificates of stored runs.
    step = int(best_steps(margins, [terms], -LN2 * nearest_level(margins.log_median()))[0])
    return error_bound(*at_level(margins, complexity, step, outputs, delta))


def log10_rows_needed(train_loss: float, gap: Result, p: float) -> float | None:
    """Estimate log10 of the sample size at which loss plus gap would be 1; None if there is none.

    Each term of a gap bound falls at least as fast as m^(1/min(p, 2) - 1), and at p = 2 exactly so.
    """
    decay = 1 - 1 / min(p, 2.0)
    if train_loss >= 1 or decay == 0 or not gap.rows:
        return None
    return math.log10(gap.rows) + (gap.log10 - math.log10(1 - train_loss)) / decay


def log10_rows_at_these_margins(
    margins: Margins, complexity: Result, outputs: int, delta: float, p: float
) -> float | None:
    """Return the least `log10_rows_needed`, trying γ at quantiles of the positive margins."""
    positive = margins.logs[margins.logs > -np.inf]
    if not len(positive):
        return None
    quantiles = np.quantile(positive, [0.25, 0.5, 0.75, 0.9, 0.99, 1], method="nearest")
    steps = {max(1, round(-float(q) / LN2 * PER_HALVING)) for q in quantiles}
    levels = (at_level(margins, complexity, step, outputs, delta) for step in steps)
    needed = (log10_rows_needed(train_loss, gap, p) for train_loss, gap in levels)
    return min((rows for rows in needed if rows is not None), default=None)
