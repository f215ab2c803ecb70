"""Monte Carlo estimates of the Rademacher complexity at p = 2, in NumPy.

At p = 2 with the activation t^k, a class of networks of any widths is exactly as complex as a
single neuron (u·x)^D of the same total degree; docs/proofs.md proves it. So the supremum for each
vector of signs is a search over one unit vector u.

The functions at the end, which draw sign vectors and average over them, also serve the estimates
for other p in `pnnjax.analysis`.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds import checks
from pnnjax.bounds.rademacher import require_euclidean_polynomial
from pnnjax.bounds.radii import checked_layers, log_reach
from pnnjax.bounds.result import Result, plain_value
from pnnjax.bounds.sample import Sample, as_rows
from pnnjax.errors import PnnjaxError
from pnnjax.norms import integer_power
from pnnjax.utils.arrays import HostArray

# Past this, the rounding in a unit vector's length shows in its power.
_MAX_NEURON_DEGREE = 2**30
_BATCH_ENTRIES = 2**20
_MAX_CANDIDATES = 1024
_MAX_FACTORED_ROWS = 4000
# A full step is the power method, which stalls between two optima of opposite sign.
MAX_STEP = 0.8


def neuron_complexity(
    x: ArrayLike,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float = 2.0,
    *,
    activation: str = "power",
    draws: int = 64,
    restarts: int = 8,
    steps: int = 50,
    seed: int = 0,
) -> Result:
    """Measure the complexity at p = 2, which is exactly (a_d/m) E max_u |Σ ε_i (u·x_i/B)^D|.

    Up to D = 2 the maximum over unit vectors is a norm or an eigenvalue, and is exact. Beyond, it
    is searched for, and can only fall short.

    Args:
        x: The inputs as (rows, features), with B their largest ℓ2 norm.
        radii: The largest Frobenius norm of each matrix, first layer first.
        degrees: The degree of each activation.
        p: Must be 2.
        activation: Must be "power".
        draws: Random sign vectors. If 2^(m-1) ≤ draws, all sign vectors are used instead.
        restarts: Starts of the search for each sign vector, most of them at rows of `x`.
        steps: Ascent steps from each start.
        seed: Of the signs and the starts.

    Returns:
        An estimate, whose standard error is 0 if all sign vectors were used.

    >>> round(float(neuron_complexity(np.eye(4), [0.5, 2.0, 2.0], [2, 2])), 6)
    0.125
    """
    restarts, steps = checks.count("restarts", restarts), checks.count("steps", steps, 0)
    unit, reach, degree = _checked_problem(
        "the one-neuron complexity", x, radii, degrees, p, activation
    )
    rng = np.random.default_rng(checks.count("seed", seed, 0))
    signs, exact = draw_signs(len(unit), checks.count("draws", draws, 2), rng)
    if len(unit) < unit.shape[1]:
        unit = np.linalg.qr(unit.T).R.T  # The same inner products, in m columns.
    if degree <= 2:
        sums = closed_form_suprema(unit, signs, degree)
        return mean_over_signs(
            "one-neuron complexity", "exact maxima", sums, len(unit), reach, exact
        )
    starts = _choose_starts(unit, signs, degree, restarts, rng)
    size = max(1, _BATCH_ENTRIES // (restarts * len(unit)))
    batches = (slice(first, first + size) for first in range(0, len(signs), size))
    sums = np.concatenate([_climb(unit, signs[b], starts[b], degree, steps) for b in batches])
    return mean_over_signs("lower estimate", "one neuron's ascent", sums, len(unit), reach, exact)


def operator_norm_estimate(
    x: ArrayLike,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float = 2.0,
    *,
    activation: str = "power",
    draws: int = 64,
    seed: int = 0,
) -> Result:
    """Estimate the complexity at p = 2 from above, by ‖S‖_op for S = Σ ε_i (x_i/B)^⊗D as a matrix.

    For each sign vector this is at least the best neuron's sum, and equal to it up to D = 2.

    Args:
        x: At most 4,000 inputs, as (rows, features).
        radii: The largest Frobenius norm of each matrix, first layer first.
        degrees: The degree of each activation.
        p: Must be 2.
        activation: Must be "power".
        draws: Random sign vectors. If 2^(m-1) ≤ draws, all sign vectors are used instead.
        seed: Of the signs, which are those of `neuron_complexity` at the same seed.

    Returns:
        An estimate, whose mean lies between the complexity and `fourth_moment_bound`.

    >>> round(float(operator_norm_estimate(np.eye(4), [0.5, 2.0], [2])), 6)
    0.125
    """
    unit, reach, degree = _checked_problem("the operator norm", x, radii, degrees, p, activation)
    if len(unit) > _MAX_FACTORED_ROWS:
        raise PnnjaxError(
            f"{len(unit):,} rows are too many to factor; pass at most {_MAX_FACTORED_ROWS:,}"
        )
    rng = np.random.default_rng(checks.count("seed", seed, 0))
    signs, exact = draw_signs(len(unit), checks.count("draws", draws, 2), rng)
    products = np.clip(unit @ unit.T, -1, 1)
    left = _factor_kernel(products ** (degree // 2))
    right = _factor_kernel(products ** (degree - degree // 2)) if degree % 2 else left
    sums = np.array([_largest_singular_value(left.T * draw, right) for draw in signs])
    return mean_over_signs("upper estimate", "operator norms", sums, len(unit), reach, exact)


def closed_form_suprema(unit: HostArray, signs: HostArray, degree: int) -> HostArray:
    """Return max_u |Σ ε_i (u·x_i)^D| for each sign vector, at D = 1 or 2."""
    if degree == 1:
        return np.linalg.norm(signs @ unit, axis=1)
    batches = np.array_split(signs, min(len(signs), 1 + len(signs) * unit.size // _BATCH_ENTRIES))
    spectra = (np.linalg.eigvalsh((unit.T * batch[:, None, :]) @ unit) for batch in batches)
    return np.concatenate([abs(spectrum).max(axis=-1) for spectrum in spectra])


def _checked_problem(
    purpose: str,
    x: ArrayLike,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    activation: str,
) -> tuple[HostArray, float, int]:
    """Validate the arguments, and return the rows x/B, ln a_d and the total degree D."""
    require_euclidean_polynomial(purpose, x, p, activation)
    radii, degrees = checked_layers(radii, degrees)
    if math.prod(degrees) > _MAX_NEURON_DEGREE:
        raise PnnjaxError(
            f"the polynomial's degree is above 2^30, too high for {purpose}; use a lower depth"
        )
    return *unit_problem(x, radii, degrees, 2.0), math.prod(degrees)


def _unit_vectors(vectors: HostArray) -> HostArray:
    """Scale each vector to length 1 without overflow. A zero vector stays zero."""
    peak = abs(vectors).max(axis=-1, keepdims=True)
    vectors = vectors / np.where(peak > 0, peak, 1)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1)


def _choose_starts(
    unit: HostArray, signs: HostArray, degree: int, restarts: int, rng: np.random.Generator
) -> HostArray:
    """Choose each draw's starting vectors: the rows that fit its signs best, and random ones.

    At a high degree a neuron responds only to rows near it, so random starts alone find nothing.
    """
    candidate_count = min(_MAX_CANDIDATES, max(restarts, 8 * _BATCH_ENTRIES // len(unit)))
    # Random tie-breaks, as normalised rows all have the same norm.
    lengths = np.linalg.norm(unit, axis=1) + 1e-5 * rng.random(len(unit))
    candidates = _unit_vectors(unit[np.argsort(-lengths)[:candidate_count]])
    fits = abs(signs @ integer_power(unit @ candidates.T, degree))
    chosen = np.argsort(-fits, axis=1)[:, : restarts - restarts // 4]
    starts = _unit_vectors(rng.normal(size=(len(signs), restarts, unit.shape[1])))
    starts[:, : chosen.shape[1]] = candidates[chosen]
    return starts


def _climb(
    unit: HostArray, signs: HostArray, starts: HostArray, degree: int, steps: int
) -> HostArray:
    """Maximise |Σ ε_i (u·x_i)^D| from every start, and return each draw's best value.

    A step is kept, and the next one lengthened, only if it raises the value.
    """
    signs = np.repeat(signs, starts.shape[1], axis=0).astype(np.float64)

    def measure(u: HostArray) -> tuple[HostArray, HostArray]:
        slope = (signs * integer_power(u @ unit.T, degree - 1)) @ unit
        value = np.sum(slope * u, axis=1, keepdims=True)
        return abs(value), _unit_vectors(np.where(value < 0, -slope, slope))

    u = starts.reshape(len(signs), -1)
    (value, uphill), length = measure(u), np.full((len(u), 1), 0.3)
    for _ in range(steps):
        trial = _unit_vectors((1 - length) * u + length * uphill)
        trial_value, trial_uphill = measure(trial)
        gained = trial_value > value
        u, uphill = np.where(gained, trial, u), np.where(gained, trial_uphill, uphill)
        value = np.maximum(value, trial_value)
        length = np.minimum(length * np.where(gained, 1.5, 0.3), MAX_STEP)
    return value.reshape(starts.shape[:2]).max(axis=1)


def _factor_kernel(kernel: HostArray) -> HostArray:
    """Return a matrix L with L Lᵀ equal to the kernel, dropping negligible eigenvalues."""
    spectrum, basis = np.linalg.eigh(kernel)
    kept = spectrum >= 1e-13 * spectrum[-1]
    return basis[:, kept] * np.sqrt(np.maximum(spectrum[kept], 0))


def _largest_singular_value(left: HostArray, right: HostArray) -> float:
    """Compute the spectral norm of `left @ right`, without forming a large product."""
    from scipy.sparse.linalg import aslinearoperator, svds

    # Lanczos's method needs room, and gains nothing on a small matrix.
    if min(len(left), right.shape[1]) < 100 or not left.any():
        return float(np.linalg.norm(left @ right, 2))
    product = aslinearoperator(left) @ aslinearoperator(right)
    start = np.random.default_rng(0).normal(size=min(product.shape))
    return float(svds(product, 1, tol=1e-5, v0=start, return_singular_vectors=False)[0])


def all_signs(rows: int) -> HostArray:
    """List the sign vectors that end in +1. They suffice for a class that is closed under -f."""
    bits = np.unpackbits(
        np.arange(2 ** (rows - 1), dtype="<u8")[:, None].view(np.uint8), axis=1, bitorder="little"
    )
    return 1 - 2 * bits[:, :rows].astype(np.int8)


def draw_signs(rows: int, draws: int, rng: np.random.Generator) -> tuple[HostArray, bool]:
    """Draw random sign vectors, or list all of them if that takes no more than `draws`.

    Returns:
        The signs as (vectors, rows), and whether they are all of them.
    """
    if rows <= draws.bit_length():
        return all_signs(rows), True
    return rng.choice([-1, 1], (draws, rows)), False


def unit_problem(
    x: ArrayLike, radii: Sequence[float], degrees: Sequence[int], p: float
) -> tuple[HostArray, float]:
    """Reduce a problem to unit radii and inputs of norm at most 1.

    Returns:
        The rows x/B, and ln a_d. The complexity is a_d times that of the unit balls on those rows.
    """
    rows = as_rows(x).astype(np.float64)
    bound = Sample.of(rows, p).input_bound
    return rows / (bound or 1.0), log_reach(radii, degrees, bound)[-1]


def mean_over_signs(
    name: str, method: str, sums: HostArray, rows: int, reach: float, exact: bool
) -> Result:
    """Turn the suprema of Σ ε_i f(x_i), one for each sign vector, into a complexity estimate.

    Args:
        name: The name of the result.
        method: How the suprema were found, for the result's source.
        sums: The suprema, in units of exp(reach).
        rows: The sample size m.
        reach: ln of that unit.
        exact: Whether all sign vectors were used, so that the standard error is 0.
    """
    log_unit = reach - math.log(rows)
    error = 0.0 if exact else float(np.std(sums, ddof=1)) / math.sqrt(len(sums))
    return Result(
        name,
        log_unit + checks.log_or_minus_inf(float(np.mean(sums))),
        "estimate",
        f"{method} on {'all ' if exact else ''}{len(sums)} sign vectors",
        standard_error=plain_value(log_unit + checks.log_or_minus_inf(error)),
        rows=rows,
    )
