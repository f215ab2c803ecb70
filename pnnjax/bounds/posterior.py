"""The Gaussian posterior of the PAC-Bayes certificates: its covariance, and its risk on a row.

The posterior is the network's coefficient tensor plus Gaussian noise. `Directions` gives it less
noise, and the prior more variance, along the principal directions of the data. Those are found from
the reserved rows, without their labels.

On one row, the noise adds an independent Gaussian to each class's score. The row's risk at a
threshold t is the probability that its margin is then at most t. `risk_above` and `risk_below`
enclose that probability, and `mean_risks` approximates it quickly. All three take `gaps` in units
of the noise: s_y - s_c for each rival class, of shape (m, C - 1), or y·s of shape (m,) for one
output.

docs/proofs.md has the proofs, and derives each allowance for rounding.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pnnjax.errors import PnnjaxError

Floats = NDArray[np.float64]

# Far above the float64 rounding in one risk or one divergence, and far below any printed digit.
SLACK = 1e-10

STRENGTHS = np.array([0.0, *(2.0 ** (np.arange(2, 37) / 2))])
"""The grid of λ. Where the data has variance σ, the posterior has variance 1/(1 + λσ)."""

WIDTHS = np.array([0.0, *(2.0 ** (np.arange(4, 35) / 2))])
"""The grid of ω. Where the data has variance σ, the prior has variance 1 + ωσ."""

MAX_RESERVED = 2000
"""The largest number of reserved rows from which directions are found."""
_MAX_DIRECTIONS = 600
# Directions are dropped from the weak end until rounding leaves the rest this near orthonormal.
_MAX_DEFECT = 1e-5
_EPS = float(np.finfo(np.float64).eps)

# The risks interpolate log Φ from tables, whose rows are at these shifts.
_SHIFTS = np.linspace(-12.0, 9.0, 21 * 128 + 1)
_STEP = _SHIFTS[1] - _SHIFTS[0]
# The trapezoid rule converges fast on a smooth integrand: these are good to about 1e-5.
_NODES = np.arange(-7.0, 7.5, 0.5)
# The number of rows that are interpolated at a time.
_CHUNK = 4096


def max_directions(reserved: int) -> int:
    """Return the largest number J of directions to take from this many reserved rows.

    The remaining eigenvalues are used to estimate how much the sample overstates the top J.
    """
    return min(_MAX_DIRECTIONS, 3 * reserved // 5)


@dataclass(frozen=True, eq=False)
class Directions:
    """The top J principal directions of r reserved rows, in the kernel's feature space.

    Each is a linear combination of those rows' features. They are orthonormal up to `defect`.
    """

    basis: Floats
    """The coefficients, (r, J). A row with kernel k to the reserved rows lies at k @ basis."""
    spectrum: Floats
    """The data's variance σ along each direction, corrected for the sample's upward bias."""
    defect: float
    """An upper bound on the Frobenius distance of their Gram matrix from the identity."""
    coordinate_error: float
    """An upper bound on the length of the error in one row's computed coordinates."""

    @classmethod
    def none(cls) -> Self:
        """Return no directions, which makes the prior and the posterior isotropic."""
        return cls(np.zeros((0, 0)), np.zeros(0), 0.0, 0.0)

    @classmethod
    def of(cls, kernel: Floats, kernel_error: float) -> Self:
        """Find the directions from the reserved rows' kernel matrix.

        Each entry of `kernel` must be within `kernel_error` of its exact value.
        """
        rows = len(kernel)
        count = max_directions(rows)
        if count == 0:
            return cls.none()
        values, vectors = (part[..., ::-1] for part in np.linalg.eigh(kernel))
        spectrum = (values[:count] - max(values[count:].mean(), 0)) / rows
        kept = spectrum > 1e-12
        basis = vectors[:, :count][:, kept] / np.sqrt(values[:count][kept])
        entry_error = kernel_error + (2 * rows + 8) * _EPS
        sizes = np.cumsum(abs(basis).sum(axis=0) ** 2)
        count = int(np.searchsorted(sizes * entry_error, _MAX_DEFECT))
        if count == 0:
            return cls.none()
        basis, size = basis[:, :count], float(sizes[count - 1])
        measured = float(np.linalg.norm(basis.T @ kernel @ basis - np.eye(count)))
        defect = 1.01 * (measured + size * entry_error)
        if not defect < 10 * _MAX_DEFECT:
            return cls.none()
        return cls(basis, spectrum[kept][:count], defect, 1.01 * size**0.5 * entry_error)

    @property
    def strengths(self) -> Floats:
        """The grid of λ, or only 0 if there is no direction."""
        return STRENGTHS if len(self.spectrum) else STRENGTHS[:1]

    @property
    def widths(self) -> Floats:
        """The grid of ω, or only 0 if there is no direction."""
        return WIDTHS if len(self.spectrum) else WIDTHS[:1]

    def shares(self, scales: Floats) -> Floats:
        """Compute 1 - 1/(1 + scale·σ) for each direction and scale, as (J, len(scales)).

        The values are kept far enough below 1 to allow for the defect.
        """
        shares = 1 - 1 / (1 + self.spectrum[:, None] * scales)
        return np.minimum(shares, 1 - 4 * self.defect - 1e-6)

    def variances(self, kernel: Floats) -> Floats:
        """Compute the noise variance v(x) for each row and each λ, as (rows, strengths).

        `kernel` is (rows, r), between those rows and the reserved ones.
        """
        return 1 - (kernel @ self.basis) ** 2 @ self.shares(self.strengths)

    @property
    def variance_error(self) -> float:
        """An upper bound on the error in each entry of `variances`."""
        return 3 * self.coordinate_error + 4 * len(self.spectrum) * _EPS

    @cached_property
    def covariance_costs(self) -> Floats:
        """Bound the covariances' part of the KL divergence, as (strengths, widths).

        This is for one contrast between classes. C classes have C - 1 of them.
        """
        posterior, prior = self.shares(self.strengths), self.shares(self.widths)

        def variance_cost(shares: Floats) -> Floats:
            terms = -np.log1p(-(1 + self.defect) * shares) - (1 - self.defect) * shares
            return terms.sum(axis=0)

        overlap = (np.sqrt(posterior.T @ prior) + self.defect) ** 2
        return (variance_cost(posterior)[:, None] + variance_cost(prior) + overlap) / 2 * (1 + 1e-9)

    def mean_costs(self, scores: Floats, errors: Floats) -> Floats:
        """Bound the mean's part of the KL divergence, divided by μ²/2, for each ω.

        `scores` are those of the reserved rows, centred over the classes, and accurate to `errors`.
        """
        if not len(self.spectrum):
            return np.ones(1)
        rounding = abs(self.basis).T @ (errors + (len(scores) + 8) * _EPS * abs(scores))
        along = np.sum(np.maximum(abs(self.basis.T @ scores) - 1.01 * rounding, 0) ** 2, axis=1)
        # Check Bessel's inequality. Scores that are too large would otherwise lower the KL term.
        if along.sum() > 1 + self.defect + 1e-6:
            raise PnnjaxError(
                f"the reserved rows' scores need a function of norm {along.sum() ** 0.5:.4g} or "
                "more, and not 1; divide all the scores by the function's norm"
            )
        return np.clip(1 - along @ self.shares(self.widths) + 1e-12, 0, 1)


def risk_above(gaps: Floats, threshold: float, cells: int = 512) -> Floats:
    """Bound from above each row's probability of a noisy margin of at most `threshold`.

    With several classes that is an integral, which is bounded on each of `cells` intervals.
    """
    from scipy.special import ndtr

    if gaps.ndim == 1:
        return np.minimum(ndtr(threshold - gaps) + SLACK, 1.0)
    weights, table = _chords(cells)
    wins = np.concatenate([products @ weights for products in _products(gaps - threshold, table)])
    return np.minimum(1 - wins + SLACK, 1.0)


def risk_below(gaps: Floats, threshold: float, cells: int = 512) -> Floats:
    """Bound from below each row's probability of a noisy margin of at most `threshold`."""
    from scipy.special import ndtr

    if gaps.ndim == 1 or threshold == -math.inf:
        first = gaps.reshape(len(gaps), -1)[:, 0]
        return np.maximum(ndtr(threshold - first) - SLACK, 0.0)
    weights, table, tails = _ceilings(cells)
    wins = np.concatenate([products @ weights for products in _products(gaps - threshold, table)])
    return np.maximum(1 - wins - tails - SLACK, 0.0)


def mean_risks(gaps: Floats, thresholds: Floats) -> Floats:
    """Approximate the mean risk at each of the thresholds, which must lie within ±3.

    `gaps` has a further first axis, with an entry for each posterior, and so has the result. It may
    err in either direction, so it serves searches, and not a final bound.
    """
    if gaps.ndim == 2:
        # Each row is shared between its two nearest shifts, at which the risks are tabulated.
        position = (np.clip(gaps, _SHIFTS[0], _SHIFTS[-2]) - _SHIFTS[0]) / _STEP
        cells = position.astype(int) + len(_SHIFTS) * np.arange(len(gaps))[:, None]
        above, size = (position % 1).ravel(), len(gaps) * len(_SHIFTS)
        counts = np.bincount(cells.ravel(), 1 - above, size)
        counts += np.bincount(cells.ravel() + 1, above, size)
        return counts.reshape(len(gaps), -1) @ _risk_table(tuple(thresholds)) / gaps.shape[1]
    blocks = _products(gaps.reshape(-1, gaps.shape[2]), _at_nodes())
    means = np.concatenate(list(blocks)).reshape(*gaps.shape[:2], -1).mean(axis=1)
    weights = np.exp(-((_NODES + thresholds[:, None]) ** 2) / 2)
    return np.clip(1 - means @ weights.T / weights.sum(axis=1), 0, 1)


def _products(shifts: Floats, table: Floats) -> Iterator[Floats]:
    """Yield exp Σ_c table(shift_c) for one block of rows at a time, interpolating the table."""
    from scipy.sparse import csr_array

    for start in range(0, len(shifts), _CHUNK):
        block = np.clip(shifts[start : start + _CHUNK], _SHIFTS[0], _SHIFTS[-1])
        position = (block - _SHIFTS[0]) / _STEP
        below = np.minimum(position.astype(np.int32), len(_SHIFTS) - 2)
        weights = np.hstack([1 - (position - below), position - below])
        pointers = np.arange(0, weights.size + 1, weights.shape[1])
        interpolate = csr_array(
            (weights.ravel(), np.hstack([below, below + 1]).ravel(), pointers),
            shape=(len(block), len(_SHIFTS)),
        )
        yield np.exp(interpolate @ table)


def _cells(count: int) -> tuple[Floats, Floats, Floats]:
    """Divide the line into cells with `count` edges.

    Returns:
        The edges, each cell's Gaussian mass, and the position of its centroid from 0 to 1.
    """
    from scipy.special import ndtr

    edges = np.linspace(-1, 1, count) * (4 if count < 100 else 6)
    mass = np.diff(ndtr(edges))
    centroid = -np.diff(np.exp(-(edges**2) / 2)) / math.sqrt(2 * math.pi) / mass
    return edges, mass, np.clip((centroid - edges[:-1]) / np.diff(edges), 0, 1)


@cache
def _chords(count: int) -> tuple[Floats, Floats]:
    """Tabulate for `risk_above` each cell's mass, and a lower bound on its mean log Φ(z + shift).

    log Φ is concave, so it lies above its chords, in z and in the shift alike. The last cell
    extends to infinity.
    """
    from scipy.special import log_ndtr, ndtr

    edges, mass, along = _cells(count)
    table = log_ndtr(_SHIFTS[:, None] + edges)
    table[:, :-1] += along * np.diff(table, axis=1)
    return np.append(mass, ndtr(-edges[-1])), table


@cache
def _ceilings(count: int) -> tuple[Floats, Floats, float]:
    """Tabulate the quadrature rule of `risk_below`.

    Returns:
        Each edge's weight, values at the edges whose chords lie above log Φ, and the Gaussian mass
        outside all the cells.
    """
    from scipy.special import log_ndtr, ndtr

    edges, mass, along = _cells(count)
    width = edges[1] - edges[0]
    # -(log Φ)'' decreases, so one cell to the left it is larger than anywhere near.
    left = _SHIFTS[:, None] + edges - width - _STEP
    slope = np.exp(-(left**2) / 2 - log_ndtr(left)) / math.sqrt(2 * math.pi)
    table = log_ndtr(_SHIFTS[:, None] + edges) + (width**2 + _STEP**2) / 8 * slope * (left + slope)
    # This row also stands for all larger shifts.
    table[-1] = np.maximum(table[-1], 0)
    weights = np.append(mass * (1 - along), 0) + np.append(0, mass * along)
    return weights, table, 2 * float(ndtr(edges[0]))


@cache
def _risk_table(thresholds: tuple[float, ...]) -> Floats:
    """Tabulate for `mean_risks` the risk of one output, at each shift and threshold."""
    from scipy.special import ndtr

    return ndtr(np.array(thresholds) - _SHIFTS[:, None])


@cache
def _at_nodes() -> Floats:
    """Tabulate log Φ(node + shift) for `mean_risks`."""
    from scipy.special import log_ndtr

    return log_ndtr(_SHIFTS[:, None] + _NODES)
