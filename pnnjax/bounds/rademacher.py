"""Bounds on the empirical Rademacher complexity of one-output networks of any width.

The class is x -> W_d σ(… σ(W_1 x)) with ‖W_j‖_{q,p} ≤ radii[j - 1] and 1/p + 1/q = 1.
docs/proofs.md proves each formula.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds import checks
from pnnjax.bounds.radii import (
    LN2,
    checked_layers,
    lipschitz_failures,
    log_excess,
    log_product,
    log_reach,
    radius_failures,
)
from pnnjax.bounds.result import Result
from pnnjax.bounds.sample import Sample, as_sample, log_column_norm, log_row_norm
from pnnjax.errors import PnnjaxError

PROOFS = "docs/proofs.md"

# How far above 1/(2B) a radius worked out in float32 may lie, relatively.
_SINGLE_ROUNDING = 1e-6


class ComplexityBound(Protocol):
    """The signature that the bounds of this module share."""

    def __call__(
        self,
        x: Sample,
        radii: Sequence[float],
        degrees: Sequence[int],
        p: float,
        *,
        activation: str = ...,
    ) -> Result: ...


def _log_khintchine(p: float) -> float:
    """Return ln K_p, the L^p norm of a standard Gaussian, or 0 for p ≤ 2."""
    if p <= 2:
        return 0.0
    if p > 1e300:  # lgamma would overflow, and K_p ≤ √p.
        return math.log(p) / 2
    return LN2 / 2 + (math.lgamma((p + 1) / 2) - math.log(math.pi) / 2) / p


def _log_monomials(features: int, degree: int) -> float:
    """Return ln binom(features + degree - 1, degree), for a degree of any size."""
    few, many = sorted((features - 1, degree))
    if few > 10**6:  # binom(a, b) ≤ (e a / b)^b
        return few * (1 + math.log(few + many) - math.log(few))
    steps = np.arange(1, few + 1) * (1 / many)
    return few * math.log(many) + float(np.log1p(steps).sum()) - math.lgamma(few + 1)


def _log_sum_factor(sample: Sample, degree: int) -> float:
    """Return ln of the factor by which E‖Σ ε_i x_i^⊗degree‖_p can exceed its columns' norm."""
    if sample.p < math.inf:
        return _log_khintchine(sample.p)
    return math.log(2 * (LN2 + _log_monomials(sample.features, degree))) / 2


def _log_deviation(sample: Sample, peels: int) -> float:
    """Return ln(√(2 peels ln 2 Σ‖x_i‖²) / B), the price of that many factors of 2."""
    return checks.log_or_minus_inf(2 * peels * LN2) / 2 + log_row_norm(sample, 2.0)


def _average(name: str, log_sum: float, source: str, sample: Sample) -> Result:
    log_mean = log_sum - math.log(sample.rows)
    return Result(
        name, log_mean, "bound", source, rows=sample.rows, every_sample=sample.every_sample
    )


def printed_bound(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    activation: str = "power",
) -> Result:
    """Return the formula of Lemma 4.2 and Theorem 4.3, as the paper prints it.

    (∏M_j / m) [√(2 d ln 2 Σ‖x_i‖_p²) + (Σ‖x_i‖_p^p)^(1/p)] is a bound when p ≤ 2 and Lemma 4.1's
    condition holds at every layer, as it does within Theorem 4.3's radii. Otherwise its kind is
    "as printed".

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).

    Returns:
        The formula's value, of kind "bound" or "as printed".

    >>> print(printed_bound(np.eye(100), [0.5, 2.0], [2], p=2))
    printed formula: 0.2666 [bound; Theorem 4.3]
    >>> printed_bound(np.eye(100), [0.5, 2.0], [2], p=math.inf).kind
    'as printed'
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    checks.known_activation(activation)
    bracket = np.logaddexp(_log_deviation(sample, len(radii)), log_row_norm(sample, sample.p))
    log_sum = log_product((*radii, sample.input_bound)) + bracket
    result = _average("printed formula", log_sum, "Theorem 4.3", sample)

    failed = lipschitz_failures(radii, degrees, sample.input_bound)
    outside = radius_failures(radii, degrees, sample.input_bound)
    excess = max(log_excess(radii, degrees, sample.input_bound))
    rounded = failed and excess < _SINGLE_ROUNDING and math.prod(degrees) < 1 / _SINGLE_ROUNDING
    # Peeling holds for the radii exactly as given, so it vouches for any larger number.
    if rounded and peeling_bound(sample, radii, degrees, p).log_value <= result.log_value:
        failed = outside = ()
    if failed:
        failed = outside + failed
    elif outside:
        result = replace(result, source="Lemma 4.2")
    if sample.p > 2:
        failed = (f"the proof needs p ≤ 2, and p = {sample.p:g}", *failed)
    return replace(result, kind="as printed", failed=failed) if failed else result


def peeling_bound(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    activation: str = "power",
) -> Result:
    """Return the paper's argument, repaired to hold for every p and any radii.

    (D a_d / (B m)) [√(2 (d-1) ln 2 Σ‖x_i‖_p²) + E_p], where E_p bounds E‖Σ ε_i x_i‖_p.
    At p = inf this is the supplement's (1, inf) case.

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).

    Returns:
        A bound on the empirical Rademacher complexity of one output.
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    checks.known_activation(activation)
    log_mean_norm = _log_sum_factor(sample, 1) + log_column_norm(sample)
    bracket = np.logaddexp(_log_deviation(sample, len(degrees)), log_mean_norm)
    log_gain = math.log(math.prod(degrees)) + log_reach(radii, degrees, sample.input_bound)[-1]
    lemma = "6.1" if sample.p == math.inf else "4.1"
    return _average("peeling bound", log_gain + bracket, f"Lemma {lemma} and {PROOFS}", sample)


def tensor_ball_bound(sample: Sample, degree: int, log_reach: float) -> Result:
    """Bound the complexity of all x -> T x^⊗degree with ‖T‖_{q,p} B^degree ≤ exp(log_reach).

    Any network made of linear maps, elementwise powers and elementwise products is such a map.

    Args:
        sample: The inputs' summary, which sets p and B.
        degree: D.
        log_reach: ln of the longest output.

    Returns:
        A bound on the empirical Rademacher complexity of one output.

    >>> print(tensor_ball_bound(Sample.worst_case(10_000, 784, p=2), degree=8, log_reach=0.0))
    tensor bound: 0.01 [bound; docs/proofs.md]
    """
    if not isinstance(sample, Sample):
        raise PnnjaxError(f"sample is a {type(sample).__name__}; pass Sample.of(x, p)")
    degree, log_reach = checks.count("degree", degree), checks.real("log_reach", log_reach)
    log_norm = _log_sum_factor(sample, degree) + log_row_norm(sample, min(sample.p, 2.0), degree)
    result = _average("tensor bound", log_reach + log_norm, PROOFS, sample)
    return replace(result, hilbert_ball=sample.p == 2)


def tensor_bound(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    activation: str = "power",
) -> Result:
    """Bound the class by the ball of linear functions of x^⊗D that contains it.

    With Theorem 4.3's radii at p = 2 this is at most 1/(2√m), at every depth and degree.
    It needs the activation t^k.

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).

    Returns:
        A bound on the empirical Rademacher complexity of one output.
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    if checks.known_activation(activation) != "power":
        raise PnnjaxError(
            f"activation {activation!r} gives no polynomial, so the tensor bound does not apply; "
            "use rademacher_bound"
        )
    reach = log_reach(radii, degrees, sample.input_bound)[-1]
    return tensor_ball_bound(sample, math.prod(degrees), reach)


def range_bound(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    activation: str = "power",
) -> Result:
    """Return the mean over the rows of the largest output that each can give.

    A bound above this one says nothing.

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).

    Returns:
        A bound on the empirical Rademacher complexity of one output.
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    checks.known_activation(activation)
    reach = log_reach(radii, degrees, sample.input_bound)[-1]
    log_sum = reach + log_row_norm(sample, 1.0, math.prod(degrees))
    return _average("range bound", log_sum, PROOFS, sample)


def rademacher_bound(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    activation: str = "power",
) -> Result:
    """Return the least of the tensor, peeling and range bounds that apply; its name says which.

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest ‖W_j‖_{q,p} of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The inputs' norm, from 1 to inf; q is its conjugate.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).

    Returns:
        A bound on the empirical Rademacher complexity of one output.

    >>> print(rademacher_bound(np.eye(100), [0.5, 2.0, 2.0], [2, 2], p=2))
    tensor bound: 0.05 [bound; docs/proofs.md]
    """
    sample = as_sample(x, p)
    results = [tensor_bound(sample, radii, degrees, p)] if activation == "power" else []
    if results and sample.p == 2:
        return results[0]  # Never above the others, and a tie must not lose its better κ.
    for bound in (peeling_bound, range_bound):
        results.append(bound(sample, radii, degrees, p, activation=activation))
    return min(results, key=lambda result: result.log_value)
