"""How far a quadratic stays positive: the mathematics of exact robustness at degree 2.

When a row moves by d, the lead of its class over one rival is

    m(d) = g + 2 sᵀd + dᵀA d.

The matrix A depends only on the two classes, so one eigendecomposition serves every row. For any
μ ≥ 0 that makes A + μI positive definite, and for all ‖d‖ ≤ ε,

    m(d) ≥ g - μ ε² - sᵀ(A + μI)⁻¹ s.

At the best μ the right side equals the least value of m in the ball. This is the trust-region
problem of Moré and Sorensen (1983). Every μ gives a true bound, so a search that stops early can
lose tightness but never soundness. docs/proofs.md has the proofs and the allowance for rounding.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.norms import frobenius_norm
from pnnjax.utils.arrays import HostArray

# An eigendecomposition must reproduce its matrix this closely, and each sum is then rounded
# against us by ten times as much.
_TOLERANCE = 1e-10
_SLACK = 10 * _TOLERANCE
_TINY = 1e-100

_NEWTON_STEPS = 8
# The search for a radius halves an interval of ln μ that has this length.
_BISECTIONS, _LOG_SPAN = 30, 60.0
# The search within a range checks its rows this often, and drops those that are settled.
_ROUNDS, _STEPS_PER_ROUND = 6, 5
_PENALTY = 1.0


@dataclass(frozen=True, eq=False)
class Curvature:
    """A symmetric matrix A as V diag(values) Vᵀ, and the questions about m that it answers.

    The methods take g as (rows,) and s as (rows, entries).

    This m(d) = 1 - d₁² + d₂² is positive up to the distance 1:

    >>> curvature = Curvature.of(np.diag([-1.0, 1.0]))
    >>> curvature.find_radii(np.ones(1), np.zeros((1, 2))).round(6)
    array([1.])
    """

    values: HostArray
    vectors: HostArray

    @classmethod
    def of(cls, matrix: HostArray) -> Self:
        """Decompose a symmetric matrix, and check the result, on which the certificates rest."""
        values, vectors = np.linalg.eigh(matrix)
        misfit = frobenius_norm((vectors * values) @ vectors.T - matrix)
        skew = frobenius_norm(vectors.T @ vectors - np.eye(len(matrix)))
        if not (misfit <= _TOLERANCE * frobenius_norm(matrix) and skew <= _TOLERANCE):
            raise PnnjaxError("an eigendecomposition came out inexact; try another build of NumPy")
        return cls(values, vectors)

    def times_plus(self, sign: int, shift: float) -> Self:
        """Return the curvature of sign · A + shift · I."""
        return replace(self, values=sign * self.values + shift)

    @property
    def _least_multiplier(self) -> float:
        """The least μ ≥ 0 that makes A + μI positive semidefinite."""
        return max(0.0, -float(self.values.min()))

    def find_radii(self, g: HostArray, s: HostArray) -> HostArray:
        """Find for each row the distance within which m is positive. It is 0 unless g > 0."""
        return self._find_roots(g, s @ self.vectors)[0]

    def find_nearest_roots(self, g: HostArray, s: HostArray) -> HostArray:
        """Find for each row the shortest d with m(d) = 0. It is NaN where there is none."""
        radii, steps = self._find_roots(g, s @ self.vectors)
        if self._least_multiplier > 0:
            # In the hard case s has no part along the lowest eigenvector, so these steps fall short
            # of the radius. That direction makes up the rest. In any other case nothing changes.
            lowest = self.values.argmin()
            others = _squared_lengths(np.delete(steps, lowest, axis=1))
            rest = np.sqrt(np.maximum(radii**2 - others, 0))
            steps[:, lowest] = np.copysign(rest, steps[:, lowest])
        return np.where(np.isfinite(radii)[:, None], steps @ self.vectors.T, np.nan)

    def _find_roots(self, g: HostArray, t: HostArray) -> tuple[HostArray, HostArray]:
        """Find the radii, and the steps -(A + μI)⁻¹s at the best μ. Both use the eigenbasis."""
        least, squares = self._least_multiplier, t**2
        gaps = self.values + least
        # The best μ is where m vanishes at the step, and m grows with μ. It is sought as its
        # excess over the least μ, which in the hard case tends to 0.
        log_excess = np.log(3 * squares.sum(axis=1) / abs(g) + least + _TINY) - _LOG_SPAN / 2
        for j in range(_BISECTIONS):
            excess = np.exp(log_excess)
            inverse = 1 / (gaps + excess[:, None])
            terms = squares * inverse
            drop = terms.sum(axis=1) + (least + excess) * np.einsum("ij,ij->i", terms, inverse)
            log_excess += np.where(drop > g, 1, -1) * _LOG_SPAN / 2 ** (j + 2)
        room = np.fmax(g - (1 + _SLACK) * terms.sum(axis=1), 0)
        radii = np.sqrt(room / (least + excess)) * (1 - _SLACK)
        if self.values.min() > 0:
            radii[g > (1 + _SLACK) * (squares / self.values).sum(axis=1)] = np.inf
        return np.where(room > 0, radii, 0.0), -t * inverse

    def search_range(
        self, g: HostArray, s: HostArray, lower: HostArray, upper: HostArray, epsilon: float
    ) -> tuple[HostArray, HostArray]:
        """Try to prove m(d) > 0 for all d with ‖d‖ ≤ ε and lower ≤ d ≤ upper, a box around 0.

        For any prices ν, with h(ν) = Σ max(ν_i lower_i, ν_i upper_i), all such d have

            m(d) ≥ g - μ ε² - 2 h(ν) - (s + ν)ᵀ(A + μI)⁻¹(s + ν).

        The prices start at 0, which gives the exact answer for the ball alone. They are then
        improved by the alternating direction method of multipliers (ADMM). It also yields allowed
        changes d, so a row is dropped as soon as it is either proved or broken.

        Returns:
            Whether each row was proved, and the last allowed change that was tried on it.
        """
        lower, upper = np.maximum(lower, -epsilon), np.minimum(upper, epsilon)
        proved, changes, prices = np.zeros(len(g), bool), np.zeros_like(s), np.zeros_like(s)
        gaps = self.values + self._least_multiplier
        rows = np.flatnonzero(g > 0)
        for round_ in range(_ROUNDS + 1):
            box = lower[rows], upper[rows]
            if round_:
                changes[rows], prices[rows] = self._improve_prices(
                    s[rows], changes[rows], prices[rows], box, epsilon
                )
            t = (s[rows] + prices[rows]) @ self.vectors
            excess = _find_excess(gaps, t, epsilon)
            steps = -t / (gaps + excess[:, None])
            charges = np.maximum(prices[rows] * box[0], prices[rows] * box[1]).sum(axis=1)
            drop = (self._least_multiplier + excess) * epsilon**2 - (t * steps).sum(axis=1)
            rounding = 2 * _SLACK * epsilon * abs(prices[rows]).sum(axis=1)
            proved[rows] = g[rows] > (1 + _SLACK) * (drop + 2 * charges) + rounding

            tried = changes[rows] if round_ else steps @ self.vectors.T
            tried = tried / np.maximum(np.sqrt(_squared_lengths(tried)) / epsilon, 1)[:, None]
            changes[rows] = tried = tried.clip(*box)
            bends = (tried @ self.vectors) ** 2 @ self.values
            is_broken = g[rows] + 2 * (s[rows] * tried).sum(axis=1) + bends <= 0
            rows = rows[~(proved[rows] | is_broken)]
            if not len(rows):
                break
        return proved, changes

    def _improve_prices(
        self,
        s: HostArray,
        change: HostArray,
        prices: HostArray,
        box: tuple[HostArray, HostArray],
        epsilon: float,
    ) -> tuple[HostArray, HostArray]:
        """Take ADMM steps, which draw a point in the ball and a point in the box together."""
        penalty = _PENALTY * np.sqrt(_squared_lengths(s))[:, None] / epsilon + _TINY
        penalty = np.maximum(penalty, _PENALTY * self._least_multiplier)
        gaps = self.values + self._least_multiplier + penalty
        for _ in range(_STEPS_PER_ROUND):
            t = (s + prices - penalty * change) @ self.vectors
            in_ball = (-t / (gaps + _find_excess(gaps, t, epsilon)[:, None])) @ self.vectors.T
            change = np.clip(in_ball + prices / penalty, *box)
            prices = prices + penalty * (in_ball - change)
        return change, prices


def _find_excess(gaps: HostArray, t: HostArray, epsilon: float) -> HostArray:
    """Find for each row the least σ > 0 at which t / (gaps + σ) is no longer than ε.

    One over that length is concave in σ and nearly linear, so Newton's method rises quickly to it.
    """
    excess, squares = np.maximum((abs(t) / epsilon - gaps).max(axis=1), _TINY), t**2
    for _ in range(_NEWTON_STEPS):
        inverse = 1 / (gaps + excess[:, None])
        terms = squares * inverse**2
        total, slope = terms.sum(axis=1), np.einsum("ij,ij->i", terms, inverse)
        rise = (np.sqrt(total) / epsilon - 1) * total / np.maximum(slope, _TINY)
        excess += np.maximum(rise, 0)
        if not np.any(rise > 1e-6 * excess):
            break
    return excess


def _squared_lengths(rows: HostArray) -> HostArray:
    return np.einsum("ij,ij->i", rows, rows)
