"""Upper bounds on the empirical Rademacher complexity of polynomial networks of any width.

The class F holds the one-output networks x -> W_d σ(… σ(W_1 x)) with ‖W_j‖_{q,p} ≤ M_j, where M_j
is `radii[j - 1]` and 1/p + 1/q = 1. Its complexity on m rows is

    R = (1/m) E sup_{f in F} Σ_i ε_i f(x_i),

with independent uniform signs ε_i. gap.py turns a bound on R into one on the generalization gap.

`rademacher_bound` picks the least of the tensor, peeling and range bounds. `printed_bound` is the
paper's own formula, and `fourth_moment_bound` also uses the angles between the rows.

In the formulas, D is the network's degree, B the largest norm of an input, and a_d the largest
possible output (see radii.py). docs/proofs.md proves each formula.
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
from pnnjax.bounds.sample import (
    MAX_DEGREE,
    Sample,
    as_rows,
    as_sample,
    log_column_norm,
    log_row_norm,
)
from pnnjax.errors import PnnjaxError

PROOFS = "docs/proofs.md"

# How far above 1/(2B) a radius worked out in float32 may lie, relatively.
_SINGLE_ROUNDING = 1e-6

# Inner products held at a time.
_BLOCK_ENTRIES = 2**21


class ComplexityBound(Protocol):
    """A function that bounds the complexity of a class, such as `rademacher_bound`."""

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
    """Return ln(√(2 · peels · ln 2 · Σ‖x_i‖²) / B), the term that peeling off layers adds."""
    return checks.log_or_minus_inf(2 * peels * LN2) / 2 + log_row_norm(sample, 2.0)


def _make_complexity_result(name: str, log_sum: float, source: str, sample: Sample) -> Result:
    """Divide a bound on E sup Σ ε_i f(x_i), given as a logarithm, by the number of rows."""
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
    result = _make_complexity_result("printed formula", log_sum, "Theorem 4.3", sample)

    failed = lipschitz_failures(radii, degrees, sample.input_bound)
    outside = radius_failures(radii, degrees, sample.input_bound)
    excess = max(log_excess(radii, degrees, sample.input_bound))
    rounded = failed and excess < _SINGLE_ROUNDING and math.prod(degrees) < 1 / _SINGLE_ROUNDING
    # The peeling bound holds for the radii exactly as given, so any larger number is a bound too.
    if rounded and peeling_bound(sample, radii, degrees, p).log_value <= result.log_value:
        failed = outside = ()
    if failed:
        failed = outside + failed
    elif outside:
        result = replace(result, source="Lemma 4.2")
    if sample.p > 2:
        failed = (f"the proof needs p ≤ 2, but here p = {sample.p:g}".replace("inf", "∞"), *failed)
    return replace(result, kind="as printed", failed=failed) if failed else result


def peeling_bound(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    activation: str = "power",
) -> Result:
    """Bound the complexity by the paper's argument, repaired to hold for every p and any radii.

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

    >>> round(float(peeling_bound(np.eye(100), [0.5, 2.0], [2], p=2)), 4)
    0.2177
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    checks.known_activation(activation)
    log_mean_norm = _log_sum_factor(sample, 1) + log_column_norm(sample)
    bracket = np.logaddexp(_log_deviation(sample, len(degrees)), log_mean_norm)
    log_gain = math.log(math.prod(degrees)) + log_reach(radii, degrees, sample.input_bound)[-1]
    lemma = "6.1" if sample.p == math.inf else "4.1"
    return _make_complexity_result(
        "peeling bound", log_gain + bracket, f"Lemma {lemma} and {PROOFS}", sample
    )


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
    result = _make_complexity_result("tensor bound", log_reach + log_norm, PROOFS, sample)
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

    >>> round(float(tensor_bound(np.eye(100), [0.5, 2.0], [2], p=2)), 4)
    0.05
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
    """Bound the complexity by the size of the outputs alone: a_d · mean((‖x_i‖_p / B)^D).

    This is the trivial bound, so any larger one says nothing.

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).

    Returns:
        A bound on the empirical Rademacher complexity of one output.

    >>> round(float(range_bound(np.eye(100), [0.5, 2.0], [2], p=2)), 4)
    0.5
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    checks.known_activation(activation)
    reach = log_reach(radii, degrees, sample.input_bound)[-1]
    log_sum = reach + log_row_norm(sample, 1.0, math.prod(degrees))
    return _make_complexity_result("range bound", log_sum, PROOFS, sample)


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
        # The tensor bound is never above the others here. It must win ties too, because it
        # gives `gap_bound` a smaller κ.
        return results[0]
    for bound in (peeling_bound, range_bound):
        results.append(bound(sample, radii, degrees, p, activation=activation))
    return min(results, key=lambda result: result.log_value)


def fourth_moment_bound(
    x: ArrayLike,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float = 2.0,
    *,
    activation: str = "power",
    input_bound: float | None = None,
) -> Result:
    """Bound the complexity at p = 2 by the fourth moment of Σ ε_i x_i^⊗D, flattened to a matrix.

    Unlike the tensor bound it falls with the degree, as the complexity does. It is never better
    at depth 1, and on identical rows it is 1.31 times worse. It takes time of order m²n.

    Args:
        x: The inputs as (rows, features).
        radii: The largest Frobenius norm of each matrix, first layer first.
        degrees: The degree of each activation.
        p: Must be 2.
        activation: Must be "power".
        input_bound: B; by default the largest ℓ2 norm of a row.

    Returns:
        A bound on the empirical Rademacher complexity of one output, on these rows.

    >>> print(fourth_moment_bound(np.eye(10_000, 50), [0.5, 2.0], [2]))
    fourth-moment bound: 0.000133 [bound; docs/proofs.md]
    """
    require_euclidean_polynomial("the fourth-moment bound", x, p, activation)
    radii, degrees = checked_layers(radii, degrees)
    bound = Sample.of(x, 2.0, input_bound).input_bound
    reach = log_reach(radii, degrees, bound)[-1]
    return fourth_moment_ball_bound(x, math.prod(degrees), reach, bound)


def fourth_moment_ball_bound(x: ArrayLike, degree: int, log_reach: float, bound: float) -> Result:
    """Compute `fourth_moment_bound` for any polynomial architecture, not only a cascade.

    Args:
        x: The inputs as (rows, features).
        degree: The network's degree D.
        log_reach: ln of the bound a_d on the outputs.
        bound: B, which no row's ℓ2 norm may exceed.
    """
    rows = as_rows(x).astype(np.float64)
    longest = Sample.of(rows, 2.0, None).input_bound
    log_value = -math.inf
    if longest:
        # Rounded up, because the degree multiplies any error in a norm.
        log_shrink = min(0.0, math.log(longest / bound) + checks.ROUNDING)
        capped = min(degree, MAX_DEGREE)
        log_value = log_reach + capped * log_shrink + _log_moment(rows / longest, capped) / 4
    name = "fourth-moment bound"
    return Result(name, log_value - math.log(len(rows)), "bound", PROOFS, rows=len(rows))


def require_euclidean_polynomial(purpose: str, x: object, p: float, activation: str) -> None:
    """Refuse `purpose` unless p = 2, the activation is t^k, and `x` holds the rows themselves."""
    if checks.exponent(p) != 2 or checks.known_activation(activation) != "power":
        raise PnnjaxError(
            f"{purpose} needs p = 2 and the activation t^k, not p = {p:g} and {activation!r}; "
            "use rademacher_bound or analysis.estimate_rademacher"
        )
    if isinstance(x, Sample):
        raise PnnjaxError(f"{purpose} needs the rows' inner products; pass the rows, not a Sample")


def _log_moment(unit: np.ndarray, degree: int) -> float:
    """Bound ln E tr (SSᵀ)², where S is Σ ε_i x_i^⊗D as a matrix, for rows of norm at most 1.

    All terms are non-negative, so nothing cancels, and each inner product is rounded up.
    """
    short, long = float(degree // 2), float(degree - degree // 2)
    rounding = (unit.shape[1] + 8) * 2.0**-52 + 2 * checks.ROUNDING
    squares = np.minimum(np.einsum("ij,ij->i", unit, unit) + rounding, 1)
    total = float(np.sum(squares ** (2 * (short + long))))
    size = max(1, _BLOCK_ENTRIES // len(unit))
    for start in range(0, len(unit), size):
        block = np.arange(start, min(start + size, len(unit)))
        products = np.minimum(abs(unit[block] @ unit.T) + rounding, 1)
        low = products ** (2 * short)
        high = low if short == long else low * products**2
        low[block - start, block] = high[block - start, block] = 0
        total += squares[block] ** long @ low @ squares**long
        total += squares[block] ** short @ high @ squares**short + np.sum(low * high)
    return math.log(total) + 1e-10
