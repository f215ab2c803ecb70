"""What flows through a network.

An architecture is written once, against `Signal`. Passing different signals through it gives
its output, its output in log scale, its tensor norm and its degree.
"""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from pnnjax.errors import PnnjaxError
from pnnjax.models.image import Image, Viewable
from pnnjax.models.operators import Operator
from pnnjax.norms import constant, namespace
from pnnjax.utils.arrays import Array, Matrix, Scalar


class Signal(Protocol):
    """A vector of homogeneous polynomials in the input, under the operations on it."""

    def linear(self, w: Matrix) -> Self:
        """Apply a matrix of shape (out, in)."""

    def power(self, k: int, activation: str = "power") -> Self:
        """Raise each entry t to t^k, or to |t|^k ("abs") or relu(t)^k ("relu")."""

    def times(self, other: Self) -> Self:
        """Multiply entry by entry."""

    def as_image(self, height: int, width: int) -> Image:
        """See the entries as pixels with their channels last, to `convolve` and `pool` them."""


def _activate(t: Array, k: int, activation: str) -> Array:
    if activation == "abs":
        t = namespace(t).abs(t)
    elif activation == "relu":
        t = namespace(t).maximum(t, 0)
    return t**k


def _peak(values: Array, axis: int | None) -> Array:
    """Take the largest magnitude, with no gradient: it is divided out and put back."""
    xp = namespace(values)
    peak = xp.max(abs(constant(values)), axis=axis)
    return xp.where(peak == 0, 1, peak)


@dataclass(frozen=True)
class Plain(Viewable):
    """Ordinary values, one example to a row."""

    values: Array

    def linear(self, w: Matrix) -> "Plain":
        return Plain(self.values @ w.T)

    def mapped(self, operator: Operator, w: Matrix | None) -> "Plain":
        return Plain(operator(self.values, w))

    def power(self, k: int, activation: str = "power") -> "Plain":
        return Plain(_activate(self.values, k, activation))

    def times(self, other: "Plain") -> "Plain":
        return Plain(self.values * other.values)


@dataclass(frozen=True)
class LogScale(Viewable):
    """Values times exp(log_scale), with one scale for each example."""

    values: Array
    log_scale: Scalar = 0.0

    def linear(self, w: Matrix) -> "LogScale":
        return LogScale(self.values @ w.T, self.log_scale)

    def mapped(self, operator: Operator, w: Matrix | None) -> "LogScale":
        return LogScale(operator(self.values, w), self.log_scale)

    def power(self, k: int, activation: str = "power") -> "LogScale":
        if activation == "relu":
            # A negative entry must not set the scale: it vanishes, and the rest could underflow.
            return LogScale(_activate(self.values, 1, activation), self.log_scale).power(k)
        base = self._rescaled()
        return LogScale(_activate(base.values, k, activation), k * base.log_scale)

    def times(self, other: "LogScale") -> "LogScale":
        left, right = self._rescaled(), other._rescaled()
        return LogScale(left.values * right.values, left.log_scale + right.log_scale)

    def polar(self) -> tuple[Array, Array]:
        """Split into a unit direction and ln of the length; a zero vector gets zeros and -inf."""
        base = self._rescaled()
        xp = namespace(base.values)
        square = xp.sum(base.values**2, axis=-1)
        length = xp.sqrt(xp.where(square == 0, 1, square))
        log_length = xp.where(square == 0, -xp.inf, base.log_scale + xp.log(length))
        return base.values / length[..., None], log_length

    def _rescaled(self) -> "LogScale":
        peak = _peak(self.values, axis=-1)
        return LogScale(self.values / peak[..., None], self.log_scale + namespace(peak).log(peak))


@dataclass(frozen=True)
class Gram(Viewable):
    """Inner products of the entries' coefficient tensors, times exp(log_scale).

    The input's own Gram matrix is the identity, which None stands for. Only a convolution or a
    pooling of the input needs its size, `inputs`.
    """

    matrix: Any = None
    log_scale: Scalar = 0.0
    inputs: int = 0

    def linear(self, w: Matrix) -> "Gram":
        peak = _peak(w, axis=None)
        w = w / peak
        return self._rescaled((w if self.matrix is None else w @ self.matrix) @ w.T, peak)

    def mapped(self, operator: Operator, w: Matrix | None) -> "Gram":
        peak = 1.0 if w is None else _peak(w, axis=None)
        w = None if w is None else w / peak
        matrix = namespace(w).eye(self.inputs) if self.matrix is None else self.matrix
        return self._rescaled(operator(operator(matrix, w).T, w), peak)

    def _rescaled(self, matrix: Array, peak: Scalar) -> "Gram":
        size = _peak(matrix, axis=None)
        xp = namespace(size)
        return Gram(matrix / size, self.log_scale + 2 * xp.log(peak) + xp.log(size))

    def power(self, k: int, activation: str = "power") -> "Gram":
        return Gram(self.matrix**k, k * self.log_scale)

    def times(self, other: "Gram") -> "Gram":
        return Gram(self.matrix * other.matrix, self.log_scale + other.log_scale)

    def log_norm(self) -> Scalar:
        """Compute the logarithm of the tensor's Frobenius norm."""
        xp = namespace(self.matrix)
        trace = xp.trace(self.matrix)
        log_trace = xp.where(trace <= 0, -xp.inf, xp.log(xp.where(trace <= 0, 1, trace)))
        return (self.log_scale + log_trace) / 2


@dataclass(frozen=True)
class Homogeneity(Viewable):
    """The degree in the input and in each matrix. A matrix is given by its index.

    With no exponents to count, it may be anything.
    """

    degree: int
    exponents: tuple[int, ...]
    other_activations: frozenset[str] = frozenset()
    """Those met on the way that are not t^k."""

    def linear(self, w: object) -> "Homogeneity":
        return replace(self, exponents=tuple(e + (j == w) for j, e in enumerate(self.exponents)))

    def mapped(self, operator: Operator, w: object) -> "Homogeneity":
        return self.linear(w)

    def power(self, k: int, activation: str = "power") -> "Homogeneity":
        others = self.other_activations | {activation} - {"power"}
        return Homogeneity(k * self.degree, tuple(k * e for e in self.exponents), others)

    def times(self, other: "Homogeneity") -> "Homogeneity":
        exponents = tuple(a + b for a, b in zip(self.exponents, other.exponents, strict=True))
        others = self.other_activations | other.other_activations
        return Homogeneity(self.degree + other.degree, exponents, others)

    def require_polynomial(self, purpose: str) -> None:
        if self.other_activations:
            raise PnnjaxError(
                f"{purpose} needs the activation t^k, not {min(self.other_activations)!r}; "
                "use a polynomial model with activation 'power'"
            )
