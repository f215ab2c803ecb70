"""Float64 evaluation that carries bounds on its own rounding error.

Scales are powers of two, which is exact. docs/proofs.md derives each allowance.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from pnnjax.bounds.from_scores import own_and_rivals, rival_gaps
from pnnjax.bounds.pac_bayes import search_rows
from pnnjax.bounds.posterior import MAX_RESERVED, Directions
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Network, block_size, count_widest_signal, require_gram_budget
from pnnjax.models.operators import BaseSignal, Operator
from pnnjax.norms import integer_power
from pnnjax.utils.arrays import HostArray, Matrix
from pnnjax.utils.blocks import AnyRows, by_blocks, take_rows
from pnnjax.utils.memory import require_memory

_EPS = float(np.finfo(np.float64).eps)
# Covers underflow, as every array here has been scaled to a largest entry near 1.
_TINY = 1e-290
# Up to this degree the powers of two are whole numbers that float64 holds exactly.
_MAX_DEGREE = 2**36
_BLOCK_ROWS = 512
# How many Gram matrices the recursion holds at its peak.
_GRAM_COPIES = 5


class _Powers(BaseSignal):
    """Powers by repeated squaring, so that the allowances of `times` cover them."""

    def times(self, other: Self) -> Self:
        raise NotImplementedError

    def power(self, k: int, activation: str = "power") -> Self:
        if k == 1:
            return self
        square = self.times(self).power(k // 2)
        return square.times(self) if k % 2 else square


@dataclass(frozen=True)
class _GramCeiling(_Powers):
    """A matrix that, times 2^exponent, exceeds the true Gram matrix in the Loewner order.

    With `allowance` 0 it is the plain recursion.
    """

    allowance: float
    matrix: Any = None
    """None stands for the input's own, which is the identity."""
    exponent: int = 0
    inputs: int = 0

    def linear(self, w: Matrix) -> "_GramCeiling":
        w = np.asarray(w)
        if self.matrix is None:
            product, sizes = w @ w.T, np.sum(w * w, axis=1)
        else:
            product, sizes = w @ self.matrix @ w.T, (abs(w) @ self._lengths()) ** 2
        return self._pad((product + product.T) / 2, (2 * w.shape[1] + 8) * sizes, self.exponent)

    def apply_operator(self, operator: Operator, w: HostArray) -> "_GramCeiling":
        if self.matrix is None:
            return _GramCeiling(self.allowance, np.eye(self.inputs)).apply_operator(operator, w)
        product = _apply_in_blocks(operator, _apply_in_blocks(operator, self.matrix, w).T, w)
        sizes = (2 * operator.terms(w) + 8) * operator(self._lengths(), _magnitudes(w)) ** 2
        return self._pad((product + product.T) / 2, sizes, self.exponent)

    def times(self, other: "_GramCeiling") -> "_GramCeiling":
        sizes = (self._lengths() * other._lengths()) ** 2
        return self._pad(self.matrix * other.matrix, 4 * sizes, self.exponent + other.exponent)

    def _lengths(self) -> HostArray:
        return np.sqrt(abs(np.diag(self.matrix)))

    def _pad(self, matrix: HostArray, sizes: HostArray, exponent: int) -> "_GramCeiling":
        matrix = matrix + np.diag(self.allowance * len(matrix) * (_EPS * sizes + _TINY))
        shift = math.frexp(abs(matrix).max())[1]
        return _GramCeiling(self.allowance, np.ldexp(matrix, -shift), exponent + shift)


@dataclass(frozen=True)
class _Enclosure(_Powers):
    """The true values lie within (values ± error) · 2^exponent, with one exponent to a row."""

    values: HostArray
    error: HostArray
    exponent: HostArray

    def linear(self, w: Matrix) -> "_Enclosure":
        w = np.asarray(w)
        return self._apply_map(lambda values, w: values @ w.T, w, w.shape[1])

    def apply_operator(self, operator: Operator, w: HostArray) -> "_Enclosure":
        return self._apply_map(operator.__call__, w, operator.terms(w))

    def _apply_map(self, apply: Callable[..., HostArray], w: HostArray, terms: int) -> "_Enclosure":
        rounding = (terms + 4) * _EPS
        error = apply(self.error + rounding * abs(self.values), _magnitudes(w))
        return self._rescale(apply(self.values, w), error * (1 + rounding), self.exponent)

    def times(self, other: "_Enclosure") -> "_Enclosure":
        values = self.values * other.values
        error = self.error * (abs(other.values) + other.error) + other.error * abs(self.values)
        error = (error + _EPS * abs(values)) * (1 + 4 * _EPS)
        return self._rescale(values, error, self.exponent + other.exponent)

    @staticmethod
    def _rescale(values: HostArray, error: HostArray, exponent: HostArray) -> "_Enclosure":
        error = error + _TINY
        shift = np.frexp((abs(values) + error).max(axis=1, keepdims=True))[1]
        factor = np.ldexp(1.0, -shift)
        return _Enclosure(values * factor, error * factor, exponent + shift)


class _Exact(_Enclosure):
    """The input, which has no error. So a product of lengths can stand in for a second product."""

    def linear(self, w: Matrix) -> _Enclosure:
        w = np.asarray(w)
        rows, units = (np.sqrt(np.einsum("ij,ij->i", m, m) + _TINY) for m in (self.values, w))
        rounding = (w.shape[1] + 4) * _EPS
        error = np.outer(rows * (rounding * (1 + 2 * rounding)), units)
        return self._rescale(self.values @ w.T, error, self.exponent)


def near_one(x: HostArray) -> HostArray:
    """The rows in float64, each times the power of two that puts its largest entry in [1/2, 1)."""
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    peaks = np.maximum(x.max(axis=1, keepdims=True), -x.min(axis=1, keepdims=True))
    shift = -np.frexp(peaks.astype(np.float64))[1]
    # A product is much faster than `ldexp`, where its factor is a normal number.
    if abs(shift).max(initial=0) < 1000:
        return np.multiply(x, np.ldexp(1.0, shift), dtype=np.float64)
    return np.ldexp(x.astype(np.float64), shift)


def _magnitudes(w: HostArray | None) -> HostArray | None:
    """A pooling has no matrix, and its weights are positive."""
    return None if w is None else abs(w)


def _apply_in_blocks(operator: Operator, rows: HostArray, w: HostArray) -> HostArray:
    """A convolution copies its input once for each pixel of a filter."""
    return np.concatenate([operator(rows[j : j + 64], w) for j in range(0, len(rows), 64)])


def require_gram_memory(model: Network, purpose: str) -> None:
    require_gram_budget(model, purpose)
    units = count_widest_signal(model)
    needed = _GRAM_COPIES * 8 * units**2
    remedy = "use fewer channels" if model.is_convolutional else "use a smaller width"
    require_memory(needed, f"{purpose} from the Gram matrix of {units:,} units", remedy)


class ScoreFunction:
    """The scores s(x) = f(x) / (U ‖x‖^D), where U is a proven ceiling on the tensor norm.

    With several outputs the mean output is taken off first, which keeps every margin.
    """

    def __init__(self, model: Network) -> None:
        model = model.to_frozen("a certificate")
        self._circuit = circuit = model.circuit
        circuit.homogeneity.require_polynomial("a certificate")
        require_gram_memory(model, "a certificate")
        self.block = block_size(model, _BLOCK_ROWS)
        self.degree = circuit.homogeneity.degree
        if self.degree > _MAX_DEGREE:
            raise PnnjaxError(
                "the polynomial's degree is above 2^36, where float64 cannot vouch for a "
                "certificate; use a lower depth or degree"
            )
        self._matrices, log_shrink = _normalise_matrices(
            model.matrices, circuit.homogeneity.exponents
        )
        ceiling = circuit.run(_GramCeiling(1.0, inputs=model.count_inputs()), self._matrices)
        plain = circuit.run(_GramCeiling(0.0, inputs=model.count_inputs()), self._matrices)
        trace, plain_trace = np.trace(ceiling.matrix), np.trace(plain.matrix)
        self._log_parts = (ceiling.exponent * math.log(2) / 2, math.log(trace) / 2)
        self.is_zero = bool(plain_trace == 0)
        excess = ceiling.exponent - plain.exponent
        if not self.is_zero and (plain_trace < 0 or excess + math.log2(trace / plain_trace) > 1):
            raise PnnjaxError(
                "the Gram recursion cancels: rounding could exceed the tensor norm itself, so "
                "there is no certificate; merge near-duplicate units or use a lower depth"
            )
        self.log_norm = sum(self._log_parts) + log_shrink
        self._output_gram = ceiling.matrix / trace

    def distances(self) -> HostArray:
        """Ceilings on ‖T_a - T_b‖ / U, for each pair of outputs."""
        gram = self._output_gram
        sums = np.add.outer(np.diag(gram), np.diag(gram))
        return np.sqrt(np.maximum(sums - 2 * gram, 0) + 16 * _EPS * sums + _TINY)

    def __call__(self, x: AnyRows) -> tuple[HostArray, HostArray]:
        """Each row's scores, and a bound on the rounding error of each."""
        found: tuple[HostArray, HostArray] = by_blocks(
            self._score_and_check, x, max_rows=self.block
        )
        return found

    def gaps(self, x: AnyRows, y: HostArray) -> tuple[HostArray, HostArray]:
        """Compute each row's `rival_gaps`, and one bound on the rounding errors of all of them."""

        def block_gaps(rows: HostArray, classes: HostArray) -> tuple[HostArray, HostArray]:
            scores, errors = self(rows)
            if errors.shape[1] == 1:
                return rival_gaps(scores, classes), errors[:, 0]
            own, rivals = own_and_rivals(errors, classes)
            return rival_gaps(scores, classes), own + rivals.max(axis=1, keepdims=True)

        return by_blocks(block_gaps, x, y, max_rows=self.block)

    def _score_and_check(self, x: HostArray) -> tuple[HostArray, HostArray]:
        scores, errors = self._score_block(x)
        if not np.all(np.linalg.norm(np.maximum(abs(scores) - errors, 0), axis=1) <= 1):
            raise PnnjaxError(
                "a score is longer than 1, which the tensor norm rules out, so there is no "
                "certificate; check that the model's `hidden` uses Signal operations alone"
            )
        return scores, errors

    def _score_block(self, x: HostArray) -> tuple[HostArray, HostArray]:
        x = near_one(x)
        length = np.sqrt(np.einsum("ij,ij->i", x, x))[:, None]
        start: _Enclosure = _Exact(x, np.zeros(()), np.zeros((len(x), 1)))
        out = self._circuit.run(start, self._matrices)
        degree = self.degree
        terms: list[Any] = [
            out.exponent * math.log(2),
            -degree * np.log(np.where(length == 0, 1, length)),
            *(-part for part in self._log_parts),
        ]
        log_error = _EPS * (
            degree * (x.shape[1] + 4) + out.values.shape[1] + 8 + 8 * sum(map(abs, terms))
        )
        # A true score is at most 1 long, so past this scale the error says all there is to say.
        lost = sum(terms) > 100
        scale = np.exp(np.where(lost, 0, sum(terms))) * (length > 0)
        scores = np.where(lost, 0, out.values * scale)
        errors = out.error * scale * np.exp(log_error) + abs(scores) * np.expm1(log_error) + _TINY
        return scores, np.where(lost, 1, errors)


def _normalise_matrices(
    matrices: Sequence[HostArray], exponents: Sequence[int]
) -> tuple[list[HostArray], float]:
    """The matrices with entries below 1 and the last one centred, and log of the output lost."""
    scaled, shifts = [], 0
    for j, (w, exponent) in enumerate(zip(matrices, exponents, strict=True), start=1):
        w = np.asarray(w, np.float64)
        if not np.isfinite(w).all():
            raise PnnjaxError(f"W{j} holds NaN or infinity; certify a network with finite weights")
        shift = math.frexp(abs(w).max())[1]
        scaled.append(np.ldexp(w, -shift))
        shifts += shift * exponent
    if len(scaled[-1]) > 1:
        scaled[-1] = scaled[-1] - scaled[-1].mean(axis=0)
    return scaled, shifts * math.log(2)


@dataclass(frozen=True, eq=False)
class Geometry:
    """The directions of the reserved rows, and the noise that they leave on the counted rows."""

    x: AnyRows
    x_reserved: AnyRows
    degree: int
    unused_columns: int = 0
    """Those dropped from a sparse file. The counted rows chose them, so they count as present."""
    _variances: dict[int, HostArray] = field(default_factory=dict)

    @cached_property
    def anchors(self) -> HostArray:
        """The reserved rows that are used. A row of zeros has no direction."""
        rows = self.x_reserved[:MAX_RESERVED]
        return rows[np.any(rows != 0, axis=1)]

    @cached_property
    def directions(self) -> Directions:
        # A cosine errs by at most (2n + 8)ε, and its power by D times as much, and Dε.
        columns = self.x.shape[1] + self.unused_columns
        error = 1.01 * min(self.degree, 2**60) * (2 * columns + 10) * _EPS
        if error > 1e-6 or not len(self.anchors):
            return Directions.none()
        # Without their columns of zeros, whose number must not so much as change the rounding.
        unit = _normalise_rows(self.anchors[:, np.any(self.anchors != 0, axis=0)])
        kernel = self._powers(unit @ unit.T)
        return Directions.of((kernel + kernel.T) / 2, error)

    @cached_property
    def log_lengths(self) -> HostArray:
        """ln of each counted row's ℓ2 norm."""
        squares = by_blocks(lambda rows: np.einsum("ij,ij->i", rows, rows), self.x)
        return np.log(squares, dtype=float) / 2

    def compute_variances(self, x: AnyRows) -> HostArray:
        """(rows, strengths): v(x) at each λ, in float32 as every row's is kept."""
        if not len(self.directions.spectrum):
            return np.ones((len(x), 1))
        variances, kernel = self.directions.variances, self._kernel
        return by_blocks(lambda rows: variances(kernel(rows)).astype(np.float32), x, max_rows=512)

    def variances(self, count: int) -> HostArray:
        """Those of `search_rows` of the counted rows."""
        rows = search_rows(len(self.x), count)
        if 1 in self._variances:
            return self._variances[1][rows]
        if rows.step not in self._variances:
            self._variances[rows.step] = self.compute_variances(take_rows(self.x, rows))
        return self._variances[rows.step]

    def all_variances(self) -> HostArray:
        """Those of the reserved rows and then the counted rows, which keep no copy of their own."""
        whole = np.concatenate(
            [self.compute_variances(self.x_reserved), self.variances(len(self.x))]
        )
        self._variances[1] = whole[len(self.x_reserved) :]
        return whole

    @cached_property
    def _unit_anchors(self) -> HostArray:
        return _normalise_rows(self.anchors)

    def _kernel(self, x: HostArray) -> HostArray:
        return self._powers(_normalise_rows(x) @ self._unit_anchors.T)

    def _powers(self, cosines: HostArray) -> HostArray:
        return np.asarray(integer_power(np.clip(cosines, -1, 1, out=cosines), self.degree))


def _normalise_rows(x: HostArray) -> HostArray:
    x = near_one(x)
    return x / np.maximum(np.sqrt(np.einsum("ij,ij->i", x, x)), 1e-300)[:, None]
