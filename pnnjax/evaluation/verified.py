"""The two ingredients of a certificate, computed in float64 with bounds on the rounding error.

- `ScoreFunction` divides a network by an upper bound on its tensor norm. It runs the network's
  circuit on two kinds of signal that carry their own error: `_GramCeiling` for the norm, and
  `_Enclosure` for the outputs. Both rescale by powers of two, which is exact.
- `Geometry` describes the rows under the kernel cos^D, from which the PAC-Bayes prior is built.

docs/proofs.md derives each allowance for rounding.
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
    """A signal that takes powers by repeated squaring, so that `times` bounds their rounding."""

    def times(self, other: Self) -> Self:
        raise NotImplementedError

    def power(self, k: int, activation: str = "power") -> Self:
        if k == 1:
            return self
        square = self.times(self).power(k // 2)
        return square.times(self) if k % 2 else square


@dataclass(frozen=True)
class _GramCeiling(_Powers):
    """An upper bound, in the Loewner order, on the Gram matrix of a layer's coefficient tensors.

    Attributes:
        allowance: 1 to allow for rounding, or 0 for the plain recursion.
        matrix: The bound, divided by 2^exponent. None stands for the input's, which is the
            identity.
        exponent: The power of two that has been taken out.
        inputs: The number of the network's inputs.
    """

    allowance: float
    matrix: Any = None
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
        """Return the norm of each unit's tensor, which is the root of the diagonal."""
        return np.sqrt(abs(np.diag(self.matrix)))

    def _pad(self, matrix: HostArray, sizes: HostArray, exponent: int) -> "_GramCeiling":
        """Add to the diagonal enough to cover the rounding, and rescale the entries to below 1."""
        matrix = matrix + np.diag(self.allowance * len(matrix) * (_EPS * sizes + _TINY))
        shift = math.frexp(abs(matrix).max())[1]
        return _GramCeiling(self.allowance, np.ldexp(matrix, -shift), exponent + shift)


@dataclass(frozen=True)
class _Enclosure(_Powers):
    """A layer's values in interval arithmetic: they lie in (values ± error) · 2^exponent.

    Each row has an exponent of its own.
    """

    values: HostArray
    error: HostArray
    exponent: HostArray

    def linear(self, w: Matrix) -> "_Enclosure":
        w = np.asarray(w)
        return self._apply_map(lambda values, w: values @ w.T, w, w.shape[1])

    def apply_operator(self, operator: Operator, w: HostArray) -> "_Enclosure":
        return self._apply_map(operator.__call__, w, operator.terms(w))

    def _apply_map(self, apply: Callable[..., HostArray], w: HostArray, terms: int) -> "_Enclosure":
        """Apply a linear map whose outputs each sum `terms` products, and bound the new error."""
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
        """Move a power of two into each row's exponent, so that its entries are below 1."""
        error = error + _TINY
        shift = np.frexp((abs(values) + error).max(axis=1, keepdims=True))[1]
        factor = np.ldexp(1.0, -shift)
        return _Enclosure(values * factor, error * factor, exponent + shift)


class _Exact(_Enclosure):
    """The network's input, which has no error yet.

    The first layer's rounding is then bounded by Cauchy–Schwarz, which saves a matrix product.
    """

    def linear(self, w: Matrix) -> _Enclosure:
        w = np.asarray(w)
        rows, units = (np.sqrt(np.einsum("ij,ij->i", m, m) + _TINY) for m in (self.values, w))
        rounding = (w.shape[1] + 4) * _EPS
        error = np.outer(rows * (rounding * (1 + 2 * rounding)), units)
        return self._rescale(self.values @ w.T, error, self.exponent)


def near_one(x: HostArray) -> HostArray:
    """Convert rows to float64, and scale each by a power of two to a peak in [1/2, 1)."""
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    peaks = np.maximum(x.max(axis=1, keepdims=True), -x.min(axis=1, keepdims=True))
    shift = -np.frexp(peaks.astype(np.float64))[1]
    # A product is much faster than `ldexp`, where its factor is a normal number.
    if abs(shift).max(initial=0) < 1000:
        return np.multiply(x, np.ldexp(1.0, shift), dtype=np.float64)
    return np.ldexp(x.astype(np.float64), shift)


def _magnitudes(w: HostArray | None) -> HostArray | None:
    """Return the absolute weights, or None for a pooling, whose fixed weights are positive."""
    return None if w is None else abs(w)


def _apply_in_blocks(operator: Operator, rows: HostArray, w: HostArray) -> HostArray:
    """Apply an operator to 64 rows at a time, as a convolution makes many copies of its input."""
    return np.concatenate([operator(rows[j : j + 64], w) for j in range(0, len(rows), 64)])


def require_gram_memory(model: Network, purpose: str) -> None:
    """Refuse a network whose Gram recursion is too large. `purpose` is for the message."""
    require_gram_budget(model, purpose)
    units = count_widest_signal(model)
    needed = _GRAM_COPIES * 8 * units**2
    remedy = "use fewer channels" if model.is_convolutional else "use a smaller width"
    require_memory(needed, f"{purpose} from the Gram matrix of {units:,} units", remedy)


class ScoreFunction:
    """Computes the scores s(x) = f(x) / (U ‖x‖^D), where U is at least the tensor norm of f.

    D is the network's degree, so a score has length at most 1. With several outputs their mean is
    subtracted first, which changes no margin. The constructor raises `PnnjaxError` if the network
    is no homogeneous polynomial, or if float64 cannot bound its norm well.

    Attributes:
        degree: The degree D.
        log_norm: The natural logarithm of U.
        is_zero: Whether the computed tensor is zero.
        block: How many rows are scored at a time.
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
        """Bound ‖T_a - T_b‖ / U from above, for the tensors of each pair of outputs a and b."""
        gram = self._output_gram
        sums = np.add.outer(np.diag(gram), np.diag(gram))
        return np.sqrt(np.maximum(sums - 2 * gram, 0) + 16 * _EPS * sums + _TINY)

    def __call__(self, x: AnyRows) -> tuple[HostArray, HostArray]:
        """Compute each row's scores, and a bound on the rounding error of each score."""
        return by_blocks(self._score_block, x, max_rows=self.block)

    def gaps(self, x: AnyRows, y: HostArray) -> tuple[HostArray, HostArray]:
        """Compute each row's `rival_gaps`, and one bound on the rounding errors of all of them."""

        def block_gaps(rows: HostArray, classes: HostArray) -> tuple[HostArray, HostArray]:
            scores, errors = self(rows)
            if errors.shape[1] == 1:
                return rival_gaps(scores, classes), errors[:, 0]
            own, rivals = own_and_rivals(errors, classes)
            return rival_gaps(scores, classes), own + rivals.max(axis=1, keepdims=True)

        return by_blocks(block_gaps, x, y, max_rows=self.block)

    def _score_block(self, x: HostArray) -> tuple[HostArray, HostArray]:
        """Run the circuit on intervals, and divide the result by U ‖x‖^D in logarithms.

        The network is refused if a score is provably longer than 1.
        """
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
        # A true score has length at most 1. Where the scale is this large, report 0 with error 1.
        lost = sum(terms) > 100
        scale = np.exp(np.where(lost, 0, sum(terms))) * (length > 0)
        scores = np.where(lost, 0, out.values * scale)
        errors = out.error * scale * np.exp(log_error) + abs(scores) * np.expm1(log_error) + _TINY
        errors = np.where(lost, 1, errors)
        if not np.all(np.linalg.norm(np.maximum(abs(scores) - errors, 0), axis=1) <= 1):
            raise PnnjaxError(
                "a score is longer than 1, which the tensor norm rules out, so there is no "
                "certificate; check that the model's `hidden` uses Signal operations alone"
            )
        return scores, errors


def _normalise_matrices(
    matrices: Sequence[HostArray], exponents: Sequence[int]
) -> tuple[list[HostArray], float]:
    """Scale each matrix by a power of two to entries below 1, and then centre the last one.

    Returns:
        The new matrices, and ln of the factor by which the scaling has divided the output.
    """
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
    """The rows under the kernel cos^D, which shapes the noise of the PAC-Bayes certificate.

    The reserved rows give the kernel's principal directions. The posterior has less noise along
    these, so each row x gets its own noise variance v(x), which depends on a strength λ. None of
    this depends on the weights, so a run computes it once.

    Attributes:
        x: The counted inputs.
        x_reserved: The reserved inputs.
        degree: The network's degree D.
        unused_columns: How many columns of a sparse file were dropped. The counted rows chose them,
            so the allowance for rounding treats them as present.
    """

    x: AnyRows
    x_reserved: AnyRows
    degree: int
    unused_columns: int = 0
    _variances: dict[int, HostArray] = field(default_factory=dict)

    @cached_property
    def anchors(self) -> HostArray:
        """The first reserved rows, except any of zeros. The directions are built from these."""
        rows = self.x_reserved[:MAX_RESERVED]
        return rows[np.any(rows != 0, axis=1)]

    @cached_property
    def directions(self) -> Directions:
        """The kernel's principal directions; none if rounding would make them unreliable."""
        # A cosine errs by at most (2n + 8)ε, and its power by D times as much, and Dε.
        columns = self.x.shape[1] + self.unused_columns
        error = 1.01 * min(self.degree, 2**60) * (2 * columns + 10) * _EPS
        if error > 1e-6 or not len(self.anchors):
            return Directions.none()
        # Drop the columns of zeros. The counted rows may have chosen how many there are, and that
        # must not affect the prior, even through rounding.
        unit = _normalise_rows(self.anchors[:, np.any(self.anchors != 0, axis=0)])
        kernel = self._powers(unit @ unit.T)
        return Directions.of((kernel + kernel.T) / 2, error)

    @cached_property
    def log_lengths(self) -> HostArray:
        """The natural logarithm of each counted row's ℓ2 norm."""
        squares = by_blocks(lambda rows: np.einsum("ij,ij->i", rows, rows), self.x)
        return np.log(squares, dtype=float) / 2

    def compute_variances(self, x: AnyRows) -> HostArray:
        """Compute v(x) at each λ, as (rows, strengths). The result is float32, to save memory."""
        if not len(self.directions.spectrum):
            return np.ones((len(x), 1))
        variances, anchors = self.directions.variances, _normalise_rows(self.anchors)

        def on_block(rows: HostArray) -> HostArray:
            return variances(self._powers(_normalise_rows(rows) @ anchors.T)).astype(np.float32)

        return by_blocks(on_block, x, max_rows=512)

    def variances(self, count: int) -> HostArray:
        """Return the variances of the counted rows that `search_rows` selects, and cache them."""
        rows = search_rows(len(self.x), count)
        if 1 in self._variances:
            return self._variances[1][rows]
        if rows.step not in self._variances:
            self._variances[rows.step] = self.compute_variances(take_rows(self.x, rows))
        return self._variances[rows.step]

    def all_variances(self) -> HostArray:
        """Return the variances of the reserved rows followed by the counted rows.

        The cache then keeps a view of the result, so that the largest array is held only once.
        """
        whole = np.concatenate(
            [self.compute_variances(self.x_reserved), self.variances(len(self.x))]
        )
        self._variances[1] = whole[len(self.x_reserved) :]
        return whole

    def _powers(self, cosines: HostArray) -> HostArray:
        """Raise cosines to the power D, after clipping them to [-1, 1] in place."""
        return np.asarray(integer_power(np.clip(cosines, -1, 1, out=cosines), self.degree))


def _normalise_rows(x: HostArray) -> HostArray:
    """Scale each row to ℓ2 norm 1, without overflow. A row of zeros stays as it is."""
    x = near_one(x)
    return x / np.maximum(np.sqrt(np.einsum("ij,ij->i", x, x)), 1e-300)[:, None]
