"""What flows through a network.

An architecture is written once, against `Signal`. Passing different signals through it gives
its output, its output in log scale, its tensor norm and its degree.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

from pnnjax.errors import PnnjaxError
from pnnjax.models.image import Image, Viewable
from pnnjax.models.operators import Operator
from pnnjax.norms import constant, namespace
from pnnjax.utils.arrays import Array, Matrix, Scalar

_OWN = "its own"


class Signal(Protocol):
    """A vector of homogeneous polynomials in the input, under the operations on it.

    Signals can also be added, `h + other`, and multiplied by a number, `0.5 * h`. In a sum, the one
    of lower degree is first multiplied by a power of the input's last entry, which is its constant.
    A network that does either, or uses `activate`, gets no bound from norms.
    """

    def linear(self, w: Matrix) -> Self:
        """Apply a matrix of shape (out, in)."""

    def power(self, k: int, activation: str = "power") -> Self:
        """Raise each entry t to t^k, or to |t|^k ("abs") or relu(t)^k ("relu")."""

    def times(self, other: Self) -> Self:
        """Multiply entry by entry."""

    def __add__(self, other: Self) -> Self: ...

    def __mul__(self, factor: float) -> Self: ...

    def __rmul__(self, factor: float) -> Self: ...

    def activate(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function of your own, written with `jax.numpy`, to the entries."""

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


class _Origin(NamedTuple):
    """What a sum needs to know of a signal: its degree, if it has one, and the network's input."""

    degree: int | None
    x: Array

    def raised(self, k: int) -> "_Origin":
        return _Origin(self.degree and k * self.degree, self.x)

    def times(self, other: "_Origin") -> "_Origin":
        return _Origin(self.degree and other.degree and self.degree + other.degree, self.x)

    def plus(self, other: "_Origin") -> "_Origin":
        return _Origin(self.degree and other.degree and max(self.degree, other.degree), self.x)

    def lacking(self, total: "_Origin") -> int:
        """Count the factors of the constant that bring this signal up to the degree of a sum."""
        return total.degree - self.degree if total.degree and self.degree else 0


@dataclass(frozen=True)
class _Values(Viewable):
    values: Array
    _origin: _Origin | None = field(default=None, kw_only=True)

    @property
    def origin(self) -> _Origin:
        return self._origin or _Origin(1, self.values)

    def _origin_of_sum(self, other: "_Values") -> _Origin:
        if (own := self.values.shape[-1]) != (others := other.values.shape[-1]):
            raise PnnjaxError(
                f"`hidden` adds signals of {own} and {others} entries; give them one width, or "
                "apply `linear` to one"
            )
        return self.origin.plus(other.origin)


@dataclass(frozen=True)
class Plain(_Values):
    """Ordinary values, one example to a row."""

    def linear(self, w: Matrix) -> "Plain":
        return Plain(self.values @ w.T, _origin=self.origin)

    def mapped(self, operator: Operator, w: Matrix | None) -> "Plain":
        return Plain(operator(self.values, w), _origin=self.origin)

    def power(self, k: int, activation: str = "power") -> "Plain":
        return Plain(_activate(self.values, k, activation), _origin=self.origin.raised(k))

    def times(self, other: "Plain") -> "Plain":
        return Plain(self.values * other.values, _origin=self.origin.times(other.origin))

    def plus(self, other: "Plain") -> "Plain":
        total = self._origin_of_sum(other)
        left, right = (
            s.values * total.x[..., -1:] ** s.origin.lacking(total) for s in (self, other)
        )
        return Plain(left + right, _origin=total)

    def scaled(self, factor: float) -> "Plain":
        return Plain(factor * self.values, _origin=self.origin)

    def activate(self, function: Callable[[Array], Array]) -> "Plain":
        return Plain(function(self.values), _origin=_Origin(None, self.origin.x))


@dataclass(frozen=True)
class LogScale(_Values):
    """Values times exp(log_scale), with one scale for each example."""

    log_scale: Scalar = 0.0

    def linear(self, w: Matrix) -> "LogScale":
        return self._with(self.values @ w.T)

    def mapped(self, operator: Operator, w: Matrix | None) -> "LogScale":
        return self._with(operator(self.values, w))

    def power(self, k: int, activation: str = "power") -> "LogScale":
        if activation == "relu":
            # A negative entry must not set the scale: it vanishes, and the rest could underflow.
            return self._with(_activate(self.values, 1, activation)).power(k)
        base, origin = self._rescaled(), self.origin.raised(k)
        return LogScale(_activate(base.values, k, activation), k * base.log_scale, _origin=origin)

    def times(self, other: "LogScale") -> "LogScale":
        left, right, origin = self._rescaled(), other._rescaled(), self.origin.times(other.origin)
        return LogScale(
            left.values * right.values, left.log_scale + right.log_scale, _origin=origin
        )

    def plus(self, other: "LogScale") -> "LogScale":
        total, xp = self._origin_of_sum(other), namespace(self.values, other.values)
        terms = [signal._rescaled()._brought_up_to(total) for signal in (self, other)]
        larger = constant(xp.maximum(terms[0].log_scale, terms[1].log_scale))
        left, right = (term.values * xp.exp(term.log_scale - larger)[..., None] for term in terms)
        return LogScale(left + right, larger, _origin=total)

    def scaled(self, factor: float) -> "LogScale":
        log_scale = self.log_scale + math.log(abs(factor) or 1)
        return LogScale(((factor > 0) - (factor < 0)) * self.values, log_scale, _origin=self.origin)

    def activate(self, function: Callable[[Array], Array]) -> "LogScale":
        xp = namespace(self.values)
        values = self.values * xp.exp(xp.asarray(self.log_scale))[..., None]
        return LogScale(xp.asarray(function(values)), _origin=_Origin(None, self.origin.x))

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
        log_scale = self.log_scale + namespace(peak).log(peak)
        return LogScale(self.values / peak[..., None], log_scale, _origin=self.origin)

    def _with(self, values: Array) -> "LogScale":
        return LogScale(values, self.log_scale, _origin=self.origin)

    def _brought_up_to(self, total: _Origin) -> "LogScale":
        if not (lacking := self.origin.lacking(total)):
            return self
        xp, last = namespace(total.x), total.x[..., -1]
        log_scale = self.log_scale + float(lacking) * xp.log(xp.where(last == 0, 1, abs(last)))
        return LogScale(self.values * xp.sign(last)[..., None] ** (2 - lacking % 2), log_scale)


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
    has_sums: bool = False
    """Whether signals were added, or multiplied by a number. `exponents` then mean nothing."""
    needs_constant: bool = False
    """Whether signals of different degrees were added."""

    def linear(self, w: object) -> "Homogeneity":
        return replace(self, exponents=tuple(e + (j == w) for j, e in enumerate(self.exponents)))

    def mapped(self, operator: Operator, w: object) -> "Homogeneity":
        return self.linear(w)

    def power(self, k: int, activation: str = "power") -> "Homogeneity":
        others = self.other_activations | {activation} - {"power"}
        exponents = tuple(k * e for e in self.exponents)
        return replace(self, degree=k * self.degree, exponents=exponents, other_activations=others)

    def times(self, other: "Homogeneity") -> "Homogeneity":
        exponents = tuple(a + b for a, b in zip(self.exponents, other.exponents, strict=True))
        return replace(self._joined(other), degree=self.degree + other.degree, exponents=exponents)

    def plus(self, other: "Homogeneity") -> "Homogeneity":
        joined = self._joined(other)
        is_padded = self.degree != other.degree and _OWN not in joined.other_activations
        return replace(
            joined,
            degree=max(self.degree, other.degree),
            has_sums=True,
            needs_constant=joined.needs_constant or is_padded,
        )

    def scaled(self, factor: float) -> "Homogeneity":
        return replace(self, has_sums=True)

    def activate(self, function: Callable[[Array], Array]) -> "Homogeneity":
        return replace(self, other_activations=self.other_activations | {_OWN})

    def _joined(self, other: "Homogeneity") -> "Homogeneity":
        return replace(
            self,
            other_activations=self.other_activations | other.other_activations,
            has_sums=self.has_sums or other.has_sums,
            needs_constant=self.needs_constant or other.needs_constant,
        )

    def require_polynomial(self, purpose: str) -> None:
        if self.other_activations:
            raise PnnjaxError(
                f"{purpose} needs the activation t^k, not {min(self.other_activations)!r}; "
                "use a polynomial model with activation 'power'"
            )
