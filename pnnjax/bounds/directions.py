"""The directions in which the data lies, found from the reserved rows without their labels.

Along them the certificate's posterior has less noise, and its prior more.
docs/proofs.md derives each allowance for rounding.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pnnjax.bounds.noisy_margins import Floats
from pnnjax.errors import PnnjaxError

STRENGTHS = np.array([0.0, *(2.0 ** (np.arange(2, 37) / 2))])
"""The grid of λ. The posterior's variance along a direction is 1/(1 + λσ)."""

WIDTHS = np.array([0.0, *(2.0 ** (np.arange(4, 35) / 2))])
"""The grid of ω. The prior's variance along a direction is 1 + ωσ."""

MOST_RESERVED = 2000
_MOST_DIRECTIONS = 600
# Directions are dropped from the weak end until rounding leaves the rest this near orthonormal.
_LARGEST_DEFECT = 1e-5
_EPS = float(np.finfo(np.float64).eps)


def most_directions(reserved: int) -> int:
    """J. The other eigenvalues are left to tell how much a sample overstates these."""
    return min(_MOST_DIRECTIONS, 3 * reserved // 5)


@dataclass(frozen=True, eq=False)
class Directions:
    """J combinations of the reserved rows' features, which are orthonormal up to `defect`."""

    basis: Floats
    """(r, J): a row with kernel k to the reserved rows has the coordinates k @ basis."""
    spectrum: Floats
    """The data's variance σ along each, less what a sample overstates it by."""
    defect: float
    """A ceiling on the Frobenius distance of their Gram matrix from the identity."""
    coordinate_error: float
    """A ceiling on the length of the error in one row's computed coordinates."""

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros((0, 0)), np.zeros(0), 0.0, 0.0)

    @classmethod
    def of(cls, kernel: Floats, kernel_error: float) -> Self:
        """From the reserved rows' kernel matrix, whose entries are within `kernel_error`."""
        rows = len(kernel)
        count = most_directions(rows)
        if count == 0:
            return cls.none()
        values, vectors = (part[..., ::-1] for part in np.linalg.eigh(kernel))
        spectrum = (values[:count] - max(values[count:].mean(), 0)) / rows
        kept = spectrum > 1e-12
        basis = vectors[:, :count][:, kept] / np.sqrt(values[:count][kept])
        entry_error = kernel_error + (2 * rows + 8) * _EPS
        sizes = np.cumsum(abs(basis).sum(axis=0) ** 2)
        count = int(np.searchsorted(sizes * entry_error, _LARGEST_DEFECT))
        if count == 0:
            return cls.none()
        basis, size = basis[:, :count], float(sizes[count - 1])
        measured = float(np.linalg.norm(basis.T @ kernel @ basis - np.eye(count)))
        defect = 1.01 * (measured + size * entry_error)
        if not defect < 10 * _LARGEST_DEFECT:
            return cls.none()
        return cls(basis, spectrum[kept][:count], defect, 1.01 * size**0.5 * entry_error)

    @property
    def strengths(self) -> Floats:
        """The grid of λ, which is 0 alone where there is no direction."""
        return STRENGTHS if len(self.spectrum) else STRENGTHS[:1]

    @property
    def widths(self) -> Floats:
        """The grid of ω, likewise."""
        return WIDTHS if len(self.spectrum) else WIDTHS[:1]

    def shares(self, scales: Floats) -> Floats:
        """(J, len(scales)): 1 - 1/(1 + scale·σ), kept far enough below 1 for the defect."""
        shares = 1 - 1 / (1 + self.spectrum[:, None] * scales)
        return np.asarray(np.minimum(shares, 1 - 4 * self.defect - 1e-6))

    def variances(self, kernel: Floats) -> Floats:
        """(rows, strengths): the noise's variance v(x), from the kernel to the reserved rows."""
        return np.asarray(1 - (kernel @ self.basis) ** 2 @ self.shares(self.strengths))

    @property
    def variance_error(self) -> float:
        """A ceiling on the error in each of `variances`."""
        return 3 * self.coordinate_error + 4 * len(self.spectrum) * _EPS

    def covariance_costs(self) -> Floats:
        """(strengths, widths): a ceiling on what the covariances add to KL, for one contrast."""
        posterior, prior = self.shares(self.strengths), self.shares(self.widths)

        def own(shares: Floats) -> Floats:
            terms = -np.log1p(-(1 + self.defect) * shares) - (1 - self.defect) * shares
            return np.asarray(terms.sum(axis=0))

        overlap = (np.sqrt(posterior.T @ prior) + self.defect) ** 2
        return np.asarray((own(posterior)[:, None] + own(prior) + overlap) / 2 * (1 + 1e-9))

    def mean_costs(self, scores: Floats, errors: Floats) -> Floats:
        """For each width, a ceiling on the mean's part of KL over μ²/2.

        `scores` are the reserved rows', with the mean output taken off, and within `errors`.
        """
        if not len(self.spectrum):
            return np.ones(1)
        doubt = abs(self.basis).T @ (errors + (len(scores) + 8) * _EPS * abs(scores))
        along = np.sum(np.maximum(abs(self.basis.T @ scores) - 1.01 * doubt, 0) ** 2, axis=1)
        # Bessel's inequality. Without this check, scores that are too large would cost nothing.
        if along.sum() > 1 + self.defect + 1e-6:
            raise PnnjaxError(
                f"the reserved rows' scores need a function of norm {along.sum() ** 0.5:.4g} or "
                "more, and not 1; divide all the scores by the function's norm"
            )
        return np.asarray(np.clip(1 - along @ self.shares(self.widths) + 1e-12, 0, 1))
