"""The PAC-Bayes certificates for any kernel classifier, given its scores as plain arrays."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds import checks, pac_bayes
from pnnjax.bounds.pac_bayes import NoisyScores, search_rows
from pnnjax.bounds.posterior import MAX_RESERVED, Directions, Floats
from pnnjax.bounds.result import Result
from pnnjax.bounds.sample import as_rows
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

# How far past its limit of 1 a length may be from rounding alone.
_TOLERANCE = 1e-6


class ScoreCertificate(NamedTuple):
    """The result of `score_certificate`. Each bound holds with probability 1 - δ on its own.

    Attributes:
        certificate: The bound on the true error of the classifier that takes the largest score.
        randomised: The bound for the classifier that adds the posterior's noise first.
        choices: For "certificate" and "randomised": μ, λ and the other numbers that were chosen.
    """

    certificate: Result
    randomised: Result
    choices: dict[str, dict[str, float | None]]


def score_certificate(
    scores: ArrayLike,
    y: ArrayLike,
    *,
    kernel: ArrayLike | None = None,
    reserved_kernel: ArrayLike | None = None,
    reserved_scores: ArrayLike | None = None,
    delta: float = 0.05,
    candidates: int = 1,
    tolerance: float = 1e-12,
) -> ScoreCertificate:
    """Certify a classifier s(x) = T φ(x), where ‖T‖_F ≤ 1 and ‖φ(x)‖ = 1 for every x.

    For a kernel model Σ_j a_j k(x_j, x) with k(x, x) = 1, divide the scores by √tr(aᵀKa). That
    norm is yours to get right: only some wrong ones show in the scores. The kernel must have
    been fixed without the counted rows.

    Args:
        scores: (m, C) on the counted rows, or (m,) for a classifier by sign.
        y: Their classes, from 0. With one score, a positive value means class 1.
        kernel: (m, r), between the counted rows and at most 2,000 other rows that count in no
            bound. With it the certificate is much tighter.
        reserved_kernel: (r, r), among those other rows.
        reserved_scores: The scores of those other rows, which tighten it further.
        delta: The probability with which each bound may fail.
        candidates: How many kernels, listed in advance, this one was chosen from.
        tolerance: How far each score and kernel entry may be from its exact value. It is at least
            eight roundings of the arrays' own type.

    Returns:
        The two bounds, and the numbers that they were computed with.

    >>> found = score_certificate(np.tile([0.6, -0.6], 500), np.tile([1, 0], 500))
    >>> round(float(found.certificate), 2)
    0.05
    """
    share = checks.probability("delta", delta) / checks.count("candidates", candidates)
    given = (scores, kernel, reserved_kernel, reserved_scores)
    kinds = (np.asarray(array).dtype for array in given if array is not None)
    roundings = (8 * float(np.finfo(kind).eps) for kind in kinds if kind.kind == "f")
    error = max([checks.positive("tolerance", tolerance), *roundings])
    scores = _checked_scores(scores, "scores")
    rows, outputs = scores.shape
    y = checked_classes(y, rows, outputs, "y")
    directions, variances = _find_directions(kernel, reserved_kernel, rows, error)
    mean_costs = np.ones(len(directions.widths))
    if reserved_scores is not None:
        anchored = _checked_scores(reserved_scores, "reserved_scores")
        if reserved_kernel is None or anchored.shape != (len(np.asarray(reserved_kernel)), outputs):
            raise PnnjaxError(
                f"reserved_scores has shape {anchored.shape}; give a row for each row of "
                "reserved_kernel, with as many columns as scores"
            )
        centred = anchored - anchored.mean(axis=1, keepdims=True) * (outputs > 1)
        mean_costs = directions.mean_costs(centred, np.full(centred.shape, 3 * error))
    noisy = NoisyScores(
        rival_gaps(scores, y),
        3 * error,
        directions,
        lambda count: variances[search_rows(rows, count)],
        mean_costs,
        share,
    )
    certificate, choice = pac_bayes.certificate(noisy)
    randomised, randomised_choice = pac_bayes.randomised_certificate(noisy)
    choices = {"certificate": choice.to_dict(), "randomised": randomised_choice.to_dict()}
    return ScoreCertificate(
        replace(certificate, delta=delta), replace(randomised, delta=delta), choices
    )


def rival_gaps(outputs: Any, y: Any) -> Any:
    """Compute by how much each row's own class beats each other class.

    Returns:
        f_y - f_c for each rival c, of shape (rows, C - 1). For one output it is f where y = 1 and
        -f where y = 0, of shape (rows,).

    >>> rival_gaps(np.array([[5.0, 1.0, 2.0]]), np.array([0]))
    array([[4., 3.]])
    """
    if outputs.shape[1] == 1:
        return (2.0 * y - 1) * outputs[:, 0]
    own, rivals = own_and_rivals(outputs, y)
    return own - rivals


def own_and_rivals(values: Any, y: Any) -> tuple[Any, Any]:
    """Split each row into its own class's entry, (rows, 1), and the others, (rows, C - 1)."""
    shifted = (y[:, None] + np.arange(values.shape[1])) % values.shape[1]
    values = np.take_along_axis(values, shifted, axis=1)
    return values[:, :1], values[:, 1:]


def checked_classes(given: ArrayLike, rows: int, outputs: int | None, name: str) -> HostArray:
    """Validate class indices, one for each row, and return them as integers.

    They must be below the number of classes that `outputs` implies, unless that is None.
    """
    y, classes = np.asarray(given), 2**31 if outputs is None else max(outputs, 2)
    if y.shape != (rows,):
        raise PnnjaxError(f"{name} has shape {y.shape}; give one class for each of {rows} rows")
    wrong = y[~((y >= 0) & (y < classes) & (y == np.floor(y)))] if y.dtype.kind in "biuf" else y
    if len(wrong):
        span = "from 0" if outputs is None else f"0 to {classes - 1}"
        raise PnnjaxError(
            f"{name} holds the label {wrong[0]}, which is out of range; number the classes {span}"
        )
    return y.astype(np.int64)


def _checked_scores(given: ArrayLike, name: str) -> Floats:
    """Return scores as a float64 matrix, and refuse a row that is longer than 1."""
    column = np.reshape(given, (-1, 1)) if np.ndim(given) == 1 else given
    scores = as_rows(column, name, "(rows, classes)").astype(np.float64)
    if (longest := np.linalg.norm(scores, axis=1).max()) > 1 + _TOLERANCE:
        raise PnnjaxError(
            f"{name} has a row of length {longest:.6g}, which a function of norm 1 cannot give; "
            "divide by the function's norm, and use a kernel with k(x, x) = 1"
        )
    return scores


def _find_directions(
    kernel: ArrayLike | None, reserved_kernel: ArrayLike | None, rows: int, error: float
) -> tuple[Directions, Floats]:
    """Validate the kernels, and return the posterior's directions and each row's variances."""
    if kernel is None and reserved_kernel is None:
        return Directions.none(), np.ones((rows, 1))
    if kernel is None or reserved_kernel is None:
        raise PnnjaxError("only one of kernel and reserved_kernel was given; give both or neither")
    across = as_rows(kernel, "kernel", "(m, r)").astype(np.float64)
    among = as_rows(reserved_kernel, "reserved_kernel", "(r, r)").astype(np.float64)
    reserved = len(among)
    if across.shape != (rows, reserved) or among.shape[1] != reserved or reserved > MAX_RESERVED:
        raise PnnjaxError(
            f"kernel has shape {across.shape} and reserved_kernel {among.shape}; give ({rows}, r) "
            f"and (r, r), with r at most {MAX_RESERVED}"
        )
    flaws = (abs(np.diag(among) - 1), abs(among - among.T), abs(among) - 1, abs(across) - 1)
    directions = Directions.of((among + among.T) / 2, error)
    variances = directions.variances(across) if len(directions.spectrum) else np.ones((rows, 1))
    if max(flaw.max() for flaw in flaws) > _TOLERANCE or variances.min() <= 0:
        raise PnnjaxError(
            "kernel and reserved_kernel are not inner products of unit vectors; use one "
            "positive semi-definite kernel with k(x, x) = 1 for both"
        )
    return directions, variances
