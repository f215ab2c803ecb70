"""Choose two settings of an objective for a table, by fitting small kernel models.

Both fits are in closed form, on at most 600 rows, and need no JAX.
"""

import math
from collections.abc import Iterator

import numpy as np

from pnnjax.evaluation.problem import Problem
from pnnjax.norms import integer_power
from pnnjax.utils.arrays import Array, HostArray

_MAX_FITTED_ROWS = 600
# The grid of Gaussian processes: the curved kernel's share of the signal, and the noise variance.
_CURVED_SHARES = np.array([0, 0.03, 0.1, 0.3, 0.6, 0.9, 1])
_NOISES = np.geomspace(1e-3, 30, 19)
# The penalty where the curved part is as large as the noise.
_SCALE = 0.2
# Even a small penalty costs accuracy on a clean curve, and at the largest the network is linear.
_MIN_SMOOTHING, _MAX_SMOOTHING = 0.1, 3.0
# Where bending gains less than this much accuracy, a mild penalty is safe and cuts variance.
_SMALL_GAIN, _MILD = 0.03, 0.2
# The linear part must explain the labels e^3 times better than noise alone. Otherwise there is no
# linear classifier to pull toward, and the labels may follow a rule that neither part can see.
_CLEAR_EVIDENCE = 3.0
# Once the evidence has fallen this far below its peak, larger shares of curvature are not fitted.
_HOPELESS = 20.0


def choose_smoothing(problem: Problem) -> float:
    """Choose the setting `smoothing`, which pulls a classifier toward a linear one.

    Gaussian processes with a linear part, a curved part and noise are fitted to the training
    labels. The less the curved part stands out from the noise, the larger the penalty on curvature.
    """
    used = slice(None) if problem.weight is None else problem.weight > 0
    # A repeated row predicts its own copy perfectly, which would pass for a lack of noise.
    rows = np.unique(np.c_[problem.x[used], problem.y[used]].astype(float), axis=0)
    sample = rows[np.random.default_rng(0).permutation(len(rows))[:_MAX_FITTED_ROWS]]
    if not len(sample) or np.ptp(sample[:, -1]) == 0:
        return 0.0
    fits = _fit_shares(sample[:, :-1], sample[:, -1])
    linear = next(fits)
    if linear[0].max() < _CLEAR_EVIDENCE:
        return 0.0
    log_evidence, accuracy = map(np.array, zip(linear, *fits, strict=True))
    posterior = np.exp(log_evidence - log_evidence.max())
    shares = _CURVED_SHARES[: len(posterior), None]
    curve_over_noise = np.average(shares / _NOISES, weights=posterior)
    smoothing = _SCALE * len(sample) / len(rows) / max(curve_over_noise, 1e-9) ** 2
    linear_accuracy = accuracy[0, log_evidence[0].argmax()]
    if np.average(accuracy, weights=posterior) - linear_accuracy < _SMALL_GAIN:
        smoothing = max(smoothing, _MILD)
    return float(f"{min(smoothing, _MAX_SMOOTHING):.2g}") if smoothing >= _MIN_SMOOTHING else 0.0


def _fit_shares(x: Array, y: Array) -> Iterator[tuple[Array, Array]]:
    """Fit Gaussian processes at each share of curvature in turn, from 0 until they are hopeless.

    Yields:
        For each level of noise, the log evidence relative to pure noise, and the leave-one-out
        accuracy.
    """
    raw = x / np.maximum(x[:, -1:], 1e-6)
    linear = raw / math.sqrt(np.mean(np.sum(raw**2, axis=1)))
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    curved = integer_power(unit @ unit.T, 4)
    one_hot = y[:, None] == np.unique(y)
    targets = one_hot - one_hot.mean(axis=0)
    noise_misfit = np.mean(np.sum(targets**2, axis=1))
    peak = -math.inf
    for share in _CURVED_SHARES:
        if share:
            spectrum, basis = np.linalg.eigh((1 - share) * linear @ linear.T + share * curved)
        else:  # With few columns this is far quicker, and often it is the only fit that is needed.
            basis, singular_values, _ = np.linalg.svd(linear, full_matrices=False)
            spectrum = singular_values**2
        along, variances = basis.T @ targets, np.maximum(spectrum, 0)[:, None] + _NOISES
        # Outside the basis there is only noise. These arrays are (rows, noise levels, classes).
        weights = np.tensordot(basis, along[:, None] / variances[..., None], 1)
        weights += (targets - basis @ along)[:, None] / _NOISES[:, None]
        outside = 1 - np.sum(basis**2, axis=1, keepdims=True)
        residuals = weights / (basis**2 @ (1 / variances) + outside / _NOISES)[..., None]
        # The marginal likelihood is maximised over the overall scale, in closed form.
        misfit = np.einsum("rc,rnc->n", targets, weights) / len(x)
        log_volume = np.log(variances).sum(axis=0) + (len(x) - len(spectrum)) * np.log(_NOISES)
        cost = len(x) * np.log(misfit / noise_misfit) + log_volume
        log_evidence = -cost * (targets.shape[1] - 1) / 2
        guesses = (one_hot[:, None] - residuals).argmax(axis=2)
        yield log_evidence, np.mean(guesses == one_hot.argmax(axis=1)[:, None], axis=0)
        peak = max(peak, log_evidence.max())
        if log_evidence.max() < peak - _HOPELESS:
            return


# The powers of the objective's own constant that are tried.
_NARROWINGS = (1, 2, 4, 8, 16)
_MIN_CONSTANT = 0.5
# A unit of squared norm costs a certificate about as much as this many mistakes.
_MISTAKES_PER_NORM = 6.0
# The objective's own constant is kept unless another does better by this factor.
_CLEARLY_BETTER = 0.8


def choose_constant(x: HostArray, y: HostArray, constant: float, degree: int, rows: int) -> float:
    """Lower the input constant, if kernel ridge regression on the reserved rows gains by it.

    A network of degree D is linear in the features of the kernel (x·x')^D, and the constant sets
    the width of that kernel. If it is too wide, any network that separates the classes has so large
    a norm that a constant answer gets a better bound, and training for a bound ends there.

    Args:
        x: The inputs of the reserved rows, under `constant`. No bound counts these rows.
        y: Their classes.
        constant: The objective's own default.
        degree: The network's degree D.
        rows: The number of counted rows.
    """
    x, y = x[:_MAX_FITTED_ROWS].astype(float), y[:_MAX_FITTED_ROWS]
    scaled = x[:, :-1] / x[:, -1:] * constant / math.sqrt(1 - constant**2)
    # The logarithm of the constant is proportional to the kernel's rate of decay.
    tried = [constant, *(max(constant**n, _MIN_CONSTANT) for n in _NARROWINGS[1:])]
    tried = [c for c in dict.fromkeys(tried) if c <= constant]
    costs = [_estimate_cost(scaled, y, c, degree, rows) for c in tried]
    return tried[int(np.argmin(costs))] if min(costs) < _CLEARLY_BETTER * costs[0] else constant


def _estimate_cost(
    scaled: HostArray, y: HostArray, constant: float, degree: int, rows: int
) -> float:
    """Estimate a certificate under this constant, as a leave-one-out error plus a norm's cost."""
    lifted = np.c_[scaled * math.sqrt(1 - constant**2), np.full(len(y), constant)]
    unit = lifted / np.linalg.norm(lifted, axis=1, keepdims=True)
    kernel = np.clip(unit @ unit.T, -1, 1) ** float(degree)
    one_hot, price = y[:, None] == np.unique(y), _MISTAKES_PER_NORM / rows
    targets = math.sqrt(2) * (one_hot - one_hot.mean(axis=1, keepdims=True))
    inverse = np.linalg.inv(kernel + price * len(y) * np.eye(len(y)))
    weights = inverse @ targets
    left_out = targets - weights / np.diag(inverse)[:, None]
    error = np.mean(left_out.argmax(axis=1) != one_hot.argmax(axis=1))
    # The last term keeps one or two mistakes on few rows from deciding the ratio of two costs.
    return float(error + price * np.sum(weights * (kernel @ weights)) + 2 / len(y))
