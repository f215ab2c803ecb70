"""From a complexity to the gap between training loss and true loss, and back to a sample size.

The rows must be independent and identically distributed, and the class (radii, degrees and
input map) must be fixed without them. No function here can check either.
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
_MOST_BITS = 2**21


class Margins(NamedTuple):
    """The margins of some rows, in NumPy or JAX arrays. Compiled and float64 code share these."""

    logs: PerRow
    """ln of each positive margin, and -inf for a mistake, a tie or padding."""
    rows: Scalar

    @classmethod
    def of(cls, sign: ArrayLike, log_margin: ArrayLike) -> Self:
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
        """Compute the mean loss at one γ, or at each of an array of them."""
        xp = namespace(self.logs)
        log_ratios = self.logs + xp.asarray(log_inverse_gamma)[..., None]
        return 1 - xp.exp(xp.minimum(log_ratios, 0)).sum(axis=-1) / self.rows

    def median_level(self) -> Scalar:
        """Find the j ≥ 1 whose 2^-j is nearest the median positive margin; 1 if there is none."""
        xp, logs = namespace(self.logs), constant(self.logs)
        positive = (logs > -np.inf).sum()
        middle = _largest(logs, xp.stack([positive // 2, (positive - 1) // 2]).clip(0)).mean()
        return xp.where(positive > 0, xp.maximum(1, xp.round(-middle / LN2)), 1)


def _largest(values: Array, ranks: Array) -> Array:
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
    """The parts of a gap bound that do not depend on the weights."""

    log_price: Scalar
    """ln(2κR)."""
    confidence: Scalar
    log_width: Scalar
    """The sampling term is exp(log_width) times the root of the confidence."""

    @classmethod
    def of(cls, complexity: Result, delta: float, *, outputs: int = 1, cap: float = 1.0) -> Self:
        """Gather the terms for a loss in [0, cap]."""
        is_complexity = isinstance(complexity, Result) and complexity.delta is None
        if not (is_complexity and complexity.rows):
            raise PnnjaxError(
                "complexity is not a Rademacher complexity with a sample size; "
                "pass what rademacher_bound returns"
            )
        confidence = -math.log(checks.probability("delta", delta))
        if not complexity.every_sample:
            # R was measured on the rows, so it needs a deviation of its own.
            confidence, cap = confidence + LN2, 3 * cap
        log_price = LN2 + log_kappa(complexity, outputs) + complexity.log_value
        return cls(log_price, confidence, math.log(cap) - math.log(2 * complexity.rows) / 2)

    def log_gap(self, log_lipschitz: Scalar, log_weight: Scalar) -> Array:
        """Compute ln of the bound, for a loss with this Lipschitz constant and this share of δ."""
        xp = namespace(self.log_price, log_lipschitz)
        log_sampling = self.log_width + xp.log(self.confidence - log_weight) / 2
        return xp.logaddexp(self.log_price + log_lipschitz, log_sampling)


def _log_inverse_margin(level: int, per_halving: int) -> float:
    """Return ln(1/γ) for γ = 2^(-level / per_halving)."""
    if checks.count("level", level) > 10**308:
        raise PnnjaxError("level is beyond float64; use one below 1e308")
    return int(level) / checks.count("per_halving", per_halving) * LN2


def log_kappa(complexity: Result, outputs: int) -> float:
    """Return ln of the factor from one output's complexity to that of the margins."""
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
    return int(Margins.of(sign, log_margin).median_level())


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


def gap_result(name: str, complexity: Result, log_gap: Scalar, delta: float) -> Result:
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
    return gap_result("gap bound", complexity, log_gap, delta)


def error_bound(train_ramp_loss: float, gap: Result) -> Result:
    """Bound the true error by the training ramp loss plus `gap_bound` at the same level.

    The value is not capped: at 1 or more it is vacuous, and shows by how much.

    Args:
        train_ramp_loss: From `ramp_loss`.
        gap: From `gap_bound`.

    Returns:
        The sum, with the kind and the δ of `gap`.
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
    return gap_result("regression gap bound", complexity, log_gap, delta)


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
        if enough.bit_length() > _MOST_BITS:
            raise PnnjaxError(
                f"the gap is still {format_log(reached.log_value)} at 2^{_MOST_BITS} rows, above "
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
