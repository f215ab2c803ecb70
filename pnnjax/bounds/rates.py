"""Asymptotic rates from the paper and from earlier work, for comparison with the bounds.

These statements hold up to an unknown constant c. The caller supplies one, and gets a `Result` of
kind "rate", which is not a guarantee.

`x`, `radii`, `degrees` and `p` mean what they do in `rademacher_bound`. `floor` is the paper's Γ,
`margin` its γ (the loss is 1/γ-Lipschitz), and `constant` its c.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pnnjax.bounds import checks
from pnnjax.bounds.rademacher import ComplexityBound, rademacher_bound
from pnnjax.bounds.radii import (
    LN2,
    checked_layers,
    lipschitz_failures,
    log_product,
    radius_failures,
)
from pnnjax.bounds.result import Result
from pnnjax.bounds.sample import Sample, as_sample
from pnnjax.errors import PnnjaxError


def _make_rate(
    name: str, source: str, log_value: float, constant: float, rows: int, failed: tuple[str, ...]
) -> Result:
    """Multiply a rate by its constant, and wrap it as a `Result`."""
    constant = checks.positive("constant", constant)
    source = f"{source}, c = {constant:g}"
    return Result(name, math.log(constant) + log_value, "rate", source, failed, rows=rows)


def _log_scale(sample: Sample, radii: Sequence[float], margin: float = 1.0) -> float:
    """Return ln(B ∏M_j / γ)."""
    return log_product((*radii, sample.input_bound)) - math.log(checks.positive("margin", margin))


def _log_log_rows(rows: int) -> float:
    """Return ln(ln^{3/2} m)."""
    return 1.5 * checks.log_or_minus_inf(math.log(rows))


def _spread(radii: Sequence[float], floor: float) -> tuple[float, tuple[str, ...]]:
    """Return ln(∏M_j / Γ) and the conditions on Γ that fail."""
    spread = log_product(radii) - math.log(checks.positive("floor", floor))
    if spread < -1e-12:
        return 0.0, (f"Γ = {floor:g} is above the product of the radii, so the class is empty",)
    return max(spread, 0.0), () if floor >= 1 else (f"Γ = {floor:g} is below 1",)


def _best_split(
    rate: Result, log_heads: NDArray[np.float64], spread: float, sample: Sample
) -> Result:
    """Multiply `rate` by the least bracket of Theorems 3.3 and 4.9, and record its r."""
    r = np.arange(1, len(log_heads) + 1)
    with np.errstate(divide="ignore"):
        terms = [
            _log_log_rows(sample.rows) + log_heads,
            np.log((spread / r) ** (1 / sample.p)),
            np.log1p(np.sqrt(np.log(r))) - math.log(sample.rows) / 2,
        ]
    brackets = np.logaddexp.reduce(terms)
    failed = rate.failed + (() if sample.rows > 1 else ("it needs more than one row",))
    log_value, layer = rate.log_value + brackets.min(), int(brackets.argmin()) + 1
    return replace(rate, log_value=log_value, failed=failed, layer=layer)


def composition_rate(
    complexity: Result, *, lipschitz: float, output_bound: float, constant: float = 1.0
) -> Result:
    """Return Theorems 3.2 and 4.8: c L (R/√m + ln^{3/2}(m) × complexity).

    It is the complexity of a class with values in [-R, R], R = `output_bound`, followed by any
    L-Lipschitz function of one variable with a fixed value at 0.

    Args:
        complexity: That of the inner class, as from `rademacher_bound`.
        lipschitz: L.
        output_bound: R.
        constant: The unknown constant c.

    Returns:
        A result of kind "rate", which lists any condition that fails.
    """
    if not isinstance(complexity, Result) or not complexity.rows:
        raise PnnjaxError("complexity has no sample size; pass what rademacher_bound returns")
    rows = complexity.rows
    log_value = math.log(checks.positive("lipschitz", lipschitz)) + np.logaddexp(
        math.log(checks.positive("output_bound", output_bound)) - math.log(rows) / 2,
        _log_log_rows(rows) + complexity.log_value,
    )
    return _make_rate(
        "composition rate", "Theorem 4.8", log_value, constant, rows, complexity.failed
    )


def split_rate(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    floor: float = 1.0,
    margin: float = 1.0,
    constant: float = 1.0,
    activation: str = "power",
    bound: ComplexityBound = rademacher_bound,
) -> Result:
    """Return Theorem 4.9, with the minimising r as the result's `layer`.

    `bound` gives the complexity of the first r layers; the paper uses `printed_bound`.

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        floor: Γ, a lower limit on the product of the largest row norms.
        margin: γ, the inverse of the loss's Lipschitz constant.
        constant: The unknown constant c.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).
        bound: The complexity bound for the first r layers.

    Returns:
        A result of kind "rate", which lists any condition that fails.

    >>> split_rate(Sample.worst_case(10**6, 784, p=2), [0.5, 2, 2, 2], [2, 2, 2], p=2).layer
    4
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    heads = [
        bound(sample, radii[:r], degrees[: r - 1], p, activation=activation)
        for r in range(1, len(radii) + 1)
    ]
    log_scales = np.cumsum(np.log(radii)) + math.log(sample.input_bound or 1.0)
    log_heads = np.array([head.log_value for head in heads]) - log_scales
    spread, failed = _spread(radii, floor)
    failed += radius_failures(radii, degrees, sample.input_bound) + heads[-1].failed
    log_scale, failed = _log_scale(sample, radii, margin), tuple(dict.fromkeys(failed))
    rate = _make_rate("split rate", "Theorem 4.9", log_scale, constant, sample.rows, failed)
    return _best_split(rate, log_heads, spread, sample)


def depth_independent_rate(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    floor: float = 1.0,
    margin: float = 1.0,
    constant: float = 1.0,
) -> Result:
    """Return Corollary 4.10: (c B ∏M_j / γ) min{ln^{3/4}(m) √ln(∏M_j / Γ) / m^{1/4}, √(d/m)}.

    Both logarithms are raised to at least 1. The corollary is false for p < 2 and p = inf,
    which the result then lists as failed.

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        floor: Γ, a lower limit on the product of the largest row norms.
        margin: γ, the inverse of the loss's Lipschitz constant.
        constant: The unknown constant c.

    Returns:
        A result of kind "rate", which lists any condition that fails.
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    spread, failed = _spread(radii, floor)
    failed += radius_failures(radii, degrees, sample.input_bound)
    if not 2 <= sample.p < math.inf:
        failed += (f"it needs 2 ≤ p < inf, and p = {sample.p:g}",)
    log_rows = math.log(sample.rows)
    log_least = min(
        0.75 * math.log(max(log_rows, 1)) + math.log(max(spread, 1)) / 2 - log_rows / 4,
        (math.log(len(radii)) - log_rows) / 2,
    )
    log_value = _log_scale(sample, radii, margin) + log_least
    name = "depth-independent rate"
    return _make_rate(name, "Corollary 4.10", log_value, constant, sample.rows, failed)


def _comparison_failures(
    sample: Sample, radii: Sequence[float], degrees: Sequence[int]
) -> tuple[str, ...]:
    """List the failed conditions of section 3's results: p = 2, and 1-Lipschitz activations."""
    euclidean = () if sample.p == 2 else (f"it is stated for p = 2, and p = {sample.p:g}",)
    return euclidean + lipschitz_failures(radii, degrees, sample.input_bound)


def neyshabur_rate(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    constant: float = 1.0,
) -> Result:
    """Return c B 2^d ∏M_j / √m for Frobenius radii, as the paper quotes Neyshabur et al. (2015).

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        constant: The unknown constant c.

    Returns:
        A result of kind "rate", which lists any condition that fails.
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    log_value = _log_scale(sample, radii) + len(radii) * LN2 - math.log(sample.rows) / 2
    failed = _comparison_failures(sample, radii, degrees)
    return _make_rate("Neyshabur rate", "Section 3", log_value, constant, sample.rows, failed)


def bartlett_rate(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    constant: float = 1.0,
) -> Result:
    """Return c B ∏M_j √(d³/m) for spectral radii, as the paper quotes Bartlett et al. (2017).

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        constant: The unknown constant c.

    Returns:
        A result of kind "rate", which lists any condition that fails.
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    log_value = _log_scale(sample, radii) + (3 * math.log(len(radii)) - math.log(sample.rows)) / 2
    failed = _comparison_failures(sample, radii, degrees)
    return _make_rate("Bartlett rate", "Section 3", log_value, constant, sample.rows, failed)


def golowich_rate(
    x: ArrayLike | Sample,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    spectral_radii: Sequence[float] | None = None,
    floor: float = 1.0,
    margin: float = 1.0,
    constant: float = 1.0,
) -> Result:
    """Return Theorem 3.3 for Frobenius (Schatten-2) radii, with the minimising r as `layer`.

    The spectral radii default to `radii`. The first r layers' complexity is taken from
    Lemma 4.2, as B ∏M_j (√(2 r ln 2) + 1) / √m.

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm, or a `Sample`.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        spectral_radii: The largest spectral norm of each matrix.
        floor: Γ, a lower limit on the product of the spectral norms.
        margin: γ, the inverse of the loss's Lipschitz constant.
        constant: The unknown constant c.

    Returns:
        A result of kind "rate", which lists any condition that fails.
    """
    sample, (radii, degrees) = as_sample(x, p), checked_layers(radii, degrees)
    spectral, _ = checked_layers(radii if spectral_radii is None else spectral_radii, degrees)
    r = np.arange(1, len(radii) + 1)
    log_heads = np.cumsum(np.log(radii) - np.log(spectral)) + np.log1p(np.sqrt(2 * r * LN2))
    log_heads = np.maximum.accumulate(log_heads) - math.log(sample.rows) / 2
    spread, failed = _spread(radii, floor)
    failed += _comparison_failures(sample, spectral, degrees)
    log_scale = _log_scale(sample, spectral, margin)
    rate = _make_rate("Golowich rate", "Theorem 3.3", log_scale, constant, sample.rows, failed)
    return _best_split(rate, log_heads, spread, sample)


def parameter_count_rate(rows: int, sizes: Sequence[int], *, constant: float = 1.0) -> Result:
    """Return c √(weights / m) for layer sizes (inputs, hidden…, outputs), as VC arguments give.

    Args:
        rows: The sample size m.
        sizes: The number of inputs, the hidden widths, and the number of outputs.
        constant: The unknown constant c.

    Returns:
        A result of kind "rate", which lists any condition that fails.

    >>> print(parameter_count_rate(10_000, [9, 10, 1]))
    parameter-count rate: 0.1 [rate; Section 3, c = 1]
    """
    rows, sizes = checks.count("rows", rows), [checks.count("a size", size) for size in sizes]
    if len(sizes) < 2:
        raise PnnjaxError(f"sizes is {sizes}, which has no layer; give inputs and outputs at least")
    weights = sum(before * after for before, after in itertools.pairwise(sizes))
    log_value = (math.log(weights) - math.log(rows)) / 2
    return _make_rate("parameter-count rate", "Section 3", log_value, constant, rows, ())
