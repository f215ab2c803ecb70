"""Signals: the values that flow through a network, and how to keep them from underflowing.

The degree of a polynomial network grows exponentially with its depth. Ten squaring layers give
degree 1024, and 0.9^1024 ≈ 1e-47 is already zero in float32. An ordinary forward pass would lose
the output, and with it the predicted class and the gradient.

So pnnjax computes each output as a direction and a logarithm:

    f(x) = direction · exp(log_length),    with ‖direction‖₂ = 1.

The direction decides the class. The logarithm gives the size of the margin, which the bounds need.
The split is exact, because every layer is homogeneous: a positive factor s passes through a matrix
unchanged, W(s·v) = s·(W v), and through a power as (s·v)^k = s^k · v^k. So the factor can be set
aside, as ln s, while the entries of v stay in range.

A model does not need to know this. Its code calls the methods of a `Signal`, and the kind of signal
that it is given decides what is computed. `Plain` does ordinary arithmetic, and `LogScale` keeps
the factor aside:

>>> import numpy as np
>>> def network(x):
...     for _ in range(12):
...         x = x.linear(np.array([[0.5]])).power(2)
...     return x
>>> network(Plain(np.array([1.0]))).values
array([0.])
>>> direction, log_length = network(LogScale(np.array([1.0]))).polar()
>>> direction, round(float(log_length))
(array([1.]), -5677)

The signals below `LogScale` run the same model code to measure the network itself: the norm of its
coefficient tensor (`Gram`), its degree (`Homogeneity`), its width (`Units`), and the factor that
its convolutions add to a bound (`TensorGain`).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

from pnnjax.errors import PnnjaxError
from pnnjax.models.operators import BaseSignal, Convolution, Grid, Image, Operator
from pnnjax.norms import constant, namespace
from pnnjax.utils.arrays import Array, Matrix, Scalar


class Signal(Protocol):
    """A layer's vector of values, with the operations that a model may apply to it.

    A network that is built from `linear`, `power` and `times`, and for images from `convolve` and
    `pool`, is homogeneous. It gets the bounds that follow from the norms of its weights.

    Signals can also be added, as in `h + other`, and multiplied by a number, as in `0.5 * h`. A
    network that does either, or uses `activate`, still trains. It gets no bound from norms, because
    the proofs cover only the operations above. If the two terms of a sum differ in degree, the
    lower one is first multiplied by a power of the input's last entry. Preprocessing appends a
    constant there, for this purpose and for biases.
    """

    def linear(self, w: Matrix) -> Self:
        """Multiply by a matrix `w` of shape (out, in)."""

    def power(self, k: int, activation: str = "power") -> Self:
        """Replace each entry t by t^k, or by |t|^k ("abs") or max(t, 0)^k ("relu")."""

    def times(self, other: Self) -> Self:
        """Multiply by another signal, entry by entry."""

    def __add__(self, other: Self) -> Self: ...

    def __mul__(self, factor: float) -> Self: ...

    def __rmul__(self, factor: float) -> Self: ...

    def activate(self, function: Callable[[Array], Array]) -> Self:
        """Apply a custom function, written with `jax.numpy`, to the entries."""

    def as_image(self, height: int, width: int) -> Image:
        """View the entries as an image with its channels last, to `convolve` and `pool` it."""


@dataclass(frozen=True)
class _NumericSignal(BaseSignal):
    """The base of `Plain` and `LogScale`: a signal that holds numbers for a batch of examples."""

    values: Array
    """A NumPy or JAX array of shape (examples, units), or (units,) for one example."""
    _origin: "_Origin | None" = field(default=None, kw_only=True)
    """Bookkeeping that only sums use. It can be ignored on a first reading."""

    @property
    def origin(self) -> "_Origin":
        """The signal's degree, and the input that it was computed from.

        A signal without a stored origin is itself the network's input, and has degree 1.
        """
        return self._origin or _Origin(1, self.values)

    def _origin_of_sum(self, other: "_NumericSignal") -> "_Origin":
        """Return the origin of `self + other`, and refuse terms of different widths."""
        own, others = self.values.shape[-1], other.values.shape[-1]
        if own != others:
            raise PnnjaxError(
                f"`hidden` adds signals of {own} and {others} entries; give them one width, or "
                "apply `linear` to one"
            )
        return self.origin.plus(other.origin)


@dataclass(frozen=True)
class Plain(_NumericSignal):
    """A signal of ordinary numbers. In a deep network they underflow to zero."""

    def linear(self, w: Matrix) -> "Plain":
        return Plain(self.values @ w.T, _origin=self.origin)

    def power(self, k: int, activation: str = "power") -> "Plain":
        return Plain(_activate(self.values, k, activation), _origin=self.origin.power(k))

    def times(self, other: "Plain") -> "Plain":
        return Plain(self.values * other.values, _origin=self.origin.times(other.origin))

    # The remaining methods serve convolutions, sums and custom activations.

    def apply_operator(self, operator: Operator, w: Matrix | None) -> "Plain":
        return Plain(operator(self.values, w), _origin=self.origin)

    def plus(self, other: "Plain") -> "Plain":
        total = self._origin_of_sum(other)
        left, right = (
            s.values * total.x[..., -1:] ** s.origin.missing_degree(total) for s in (self, other)
        )
        return Plain(left + right, _origin=total)

    def scale(self, factor: float) -> "Plain":
        return Plain(factor * self.values, _origin=self.origin)

    def activate(self, function: Callable[[Array], Array]) -> "Plain":
        return Plain(function(self.values), _origin=_Origin(None, self.origin.x))


@dataclass(frozen=True)
class LogScale(_NumericSignal):
    """A signal that stands for `values · exp(log_scale)`, with one scale for each example.

    Before each power or product, the largest magnitude in `values` is divided out, and its
    logarithm is added to `log_scale`. The largest entry is then ±1, so even a high power of the
    values neither overflows nor vanishes.
    """

    log_scale: Scalar = 0.0

    def linear(self, w: Matrix) -> "LogScale":
        """Multiply by a matrix. The scale is unchanged, since W(s·v) = s·(W v)."""
        return self._with_values(self.values @ w.T)

    def power(self, k: int, activation: str = "power") -> "LogScale":
        """Raise to a power. The log scale is multiplied by k, since (s·v)^k = s^k · v^k."""
        if activation == "relu":
            # A negative entry must not set the scale: it vanishes, and the rest could underflow.
            return self._with_values(_activate(self.values, 1, activation)).power(k)
        base = self._normalize()
        origin = self.origin.power(k)
        return LogScale(_activate(base.values, k, activation), k * base.log_scale, _origin=origin)

    def times(self, other: "LogScale") -> "LogScale":
        """Multiply by another signal, entry by entry. The log scales add."""
        left, right = self._normalize(), other._normalize()
        origin = self.origin.times(other.origin)
        return LogScale(
            left.values * right.values, left.log_scale + right.log_scale, _origin=origin
        )

    def polar(self) -> tuple[Array, Array]:
        """Return the signal as a unit direction and the logarithm of its length.

        Returns:
            The direction, of shape (examples, units), and ln of the ℓ2 length, of shape
            (examples,). A zero vector gives zeros and -inf.
        """
        base = self._normalize()
        xp = namespace(base.values)
        square = xp.sum(base.values**2, axis=-1)
        length = xp.sqrt(xp.where(square == 0, 1, square))
        log_length = xp.where(square == 0, -xp.inf, base.log_scale + xp.log(length))
        return base.values / length[..., None], log_length

    def _normalize(self) -> "LogScale":
        """Move each example's largest magnitude out of the values and into the scale."""
        peak = _peak(self.values, axis=-1)
        log_scale = self.log_scale + namespace(peak).log(peak)
        return LogScale(self.values / peak[..., None], log_scale, _origin=self.origin)

    def _with_values(self, values: Array) -> "LogScale":
        """Replace the values, and keep the scale."""
        return LogScale(values, self.log_scale, _origin=self.origin)

    # The remaining methods serve convolutions, sums and custom activations.

    def apply_operator(self, operator: Operator, w: Matrix | None) -> "LogScale":
        return self._with_values(operator(self.values, w))

    def plus(self, other: "LogScale") -> "LogScale":
        """Add another signal, after bringing both to one degree and to the larger scale."""
        total, xp = self._origin_of_sum(other), namespace(self.values, other.values)
        terms = [signal._normalize()._raise_to_degree(total) for signal in (self, other)]
        larger = constant(xp.maximum(terms[0].log_scale, terms[1].log_scale))
        left, right = (term.values * xp.exp(term.log_scale - larger)[..., None] for term in terms)
        return LogScale(left + right, larger, _origin=total)

    def scale(self, factor: float) -> "LogScale":
        """Multiply by a number: its sign goes to the values, and its size to the scale."""
        log_scale = self.log_scale + math.log(abs(factor) or 1)
        return LogScale(((factor > 0) - (factor < 0)) * self.values, log_scale, _origin=self.origin)

    def activate(self, function: Callable[[Array], Array]) -> "LogScale":
        """Apply a custom function. It needs the true values, which may underflow."""
        xp = namespace(self.values)
        values = self.values * xp.exp(xp.asarray(self.log_scale))[..., None]
        return LogScale(xp.asarray(function(values)), _origin=_Origin(None, self.origin.x))

    def _raise_to_degree(self, total: "_Origin") -> "LogScale":
        """Multiply by the power of the constant input that gives the degree of `total`."""
        lacking = self.origin.missing_degree(total)
        if not lacking:
            return self
        xp, last = namespace(total.x), total.x[..., -1]
        log_scale = self.log_scale + float(lacking) * xp.log(xp.where(last == 0, 1, abs(last)))
        return LogScale(self.values * xp.sign(last)[..., None] ** (2 - lacking % 2), log_scale)


def _activate(t: Array, k: int, activation: str) -> Array:
    """Compute t^k, |t|^k or max(t, 0)^k, as `activation` names."""
    if activation == "abs":
        t = namespace(t).abs(t)
    elif activation == "relu":
        t = namespace(t).maximum(t, 0)
    return t**k


def _peak(values: Array, axis: int | None) -> Array:
    """Return the largest magnitude along an axis, or 1 where all entries are zero.

    No gradient flows through it. Callers divide by it and multiply it back in, so it has no effect
    on the value that they represent.
    """
    xp = namespace(values)
    peak = xp.max(abs(constant(values)), axis=axis)
    return xp.where(peak == 0, 1, peak)


class _Origin(NamedTuple):
    """What is needed to add two signals of different degrees."""

    degree: int | None
    """The signal's degree in the input, or None after a custom activation."""
    x: Array
    """The network's input, whose last entry is the constant."""

    def power(self, k: int) -> "_Origin":
        return _Origin(self.degree and k * self.degree, self.x)

    def times(self, other: "_Origin") -> "_Origin":
        return _Origin(self.degree and other.degree and self.degree + other.degree, self.x)

    def plus(self, other: "_Origin") -> "_Origin":
        return _Origin(self.degree and other.degree and max(self.degree, other.degree), self.x)

    def missing_degree(self, total: "_Origin") -> int:
        """Count the factors of the constant that bring this signal up to the degree of a sum."""
        return total.degree - self.degree if total.degree and self.degree else 0


@dataclass(frozen=True)
class Gram(BaseSignal):
    """A signal that computes the Frobenius norm of the network's coefficient tensor.

    Each unit computes ⟨T_a, x^{⊗D}⟩ for some tensor T_a, which is far too large to store. The Gram
    matrix G_ab = ⟨T_a, T_b⟩ is small, and follows simple rules: a matrix W turns G into W G Wᵀ, and
    a power or a product acts on G entry by entry. At the output, ‖T‖_F² is the trace of G.

    The signal stands for `matrix · exp(log_scale)`. The input's Gram matrix is the identity, which
    is stored as None. Its size, `inputs`, is needed only to convolve or pool the input.

    >>> import numpy as np
    >>> square = Gram().linear(np.array([[3.0, 4.0]])).power(2)
    >>> round(math.exp(square.log_norm()), 6)
    25.0
    """

    matrix: Any = None
    log_scale: Scalar = 0.0
    inputs: int = 0

    def linear(self, w: Matrix) -> "Gram":
        peak = _peak(w, axis=None)
        w = w / peak
        return self._normalize((w if self.matrix is None else w @ self.matrix) @ w.T, peak)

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

    def apply_operator(self, operator: Operator, w: Matrix | None) -> "Gram":
        peak = 1.0 if w is None else _peak(w, axis=None)
        w = None if w is None else w / peak
        matrix = namespace(w).eye(self.inputs) if self.matrix is None else self.matrix
        return self._normalize(operator(operator(matrix, w).T, w), peak)

    def _normalize(self, matrix: Array, peak: Scalar) -> "Gram":
        """Scale a new Gram matrix into range. Its weights had been divided by `peak`."""
        size = _peak(matrix, axis=None)
        xp = namespace(size)
        return Gram(matrix / size, self.log_scale + 2 * xp.log(peak) + xp.log(size))


_CUSTOM_ACTIVATION = "its own"


@dataclass(frozen=True)
class Homogeneity(BaseSignal):
    """A signal that counts the network's degree in the input, and in each matrix.

    To count `exponents`, start with a zero for each matrix, and pass each matrix's index in place
    of the matrix. To count only the degree, start with no exponents; the matrices are then ignored.

    >>> found = Homogeneity(1, (0, 0)).linear(0).power(3).linear(1)
    >>> found.degree, found.exponents
    (3, (3, 1))
    """

    degree: int
    exponents: tuple[int, ...]
    """The powers D_j: multiplying matrix j by c > 0 multiplies the signal by c^D_j."""
    other_activations: frozenset[str] = frozenset()
    """The names of the activations, other than t^k, that the signal has passed through."""
    has_sums: bool = False
    """Whether signals were added, or multiplied by a number. `exponents` then mean nothing."""
    needs_constant: bool = False
    """Whether signals of different degrees were added."""

    def linear(self, w: object) -> "Homogeneity":
        return replace(self, exponents=tuple(e + (j == w) for j, e in enumerate(self.exponents)))

    def apply_operator(self, operator: Operator, w: object) -> "Homogeneity":
        return self.linear(w)

    def power(self, k: int, activation: str = "power") -> "Homogeneity":
        others = self.other_activations | {activation} - {"power"}
        exponents = tuple(k * e for e in self.exponents)
        return replace(self, degree=k * self.degree, exponents=exponents, other_activations=others)

    def times(self, other: "Homogeneity") -> "Homogeneity":
        exponents = tuple(a + b for a, b in zip(self.exponents, other.exponents, strict=True))
        return replace(
            self._merge_flags(other), degree=self.degree + other.degree, exponents=exponents
        )

    def plus(self, other: "Homogeneity") -> "Homogeneity":
        joined = self._merge_flags(other)
        is_padded = (
            self.degree != other.degree and _CUSTOM_ACTIVATION not in joined.other_activations
        )
        return replace(
            joined,
            degree=max(self.degree, other.degree),
            has_sums=True,
            needs_constant=joined.needs_constant or is_padded,
        )

    def scale(self, factor: float) -> "Homogeneity":
        return replace(self, has_sums=True)

    def activate(self, function: Callable[[Array], Array]) -> "Homogeneity":
        return replace(self, other_activations=self.other_activations | {_CUSTOM_ACTIVATION})

    def _merge_flags(self, other: "Homogeneity") -> "Homogeneity":
        """Return this signal with the activations and sums of `other` recorded too."""
        return replace(
            self,
            other_activations=self.other_activations | other.other_activations,
            has_sums=self.has_sums or other.has_sums,
            needs_constant=self.needs_constant or other.needs_constant,
        )

    def require_polynomial(self, purpose: str) -> None:
        """Refuse `purpose` if any activation was not t^k."""
        if self.other_activations:
            raise PnnjaxError(
                f"{purpose} needs the activation t^k, not {min(self.other_activations)!r}; "
                "use a polynomial model with activation 'power'"
            )


_FLAT = (1, 1)
# Added to each logarithm as it enters, since later powers multiply its rounding.
_ROUNDED_UP = 1e-12


@dataclass(frozen=True)
class Units(BaseSignal):
    """A signal that counts its entries, and those of the widest layer so far."""

    count: int
    widest: int = 0

    def linear(self, w: Matrix) -> "Units":
        return Units(len(w), max(self.widest, len(w)))

    def apply_operator(self, operator: Operator, w: Matrix | None) -> "Units":
        count = operator.units(self.count, w)
        return Units(count, max(self.widest, self.count, count))

    def power(self, k: int, activation: str = "power") -> "Units":
        return self

    def times(self, other: "Units") -> "Units":
        return Units(max(self.count, other.count), max(self.widest, other.widest))

    plus = times

    def scale(self, factor: float) -> "Units":
        return self

    def activate(self, function: object) -> "Units":
        return self


@dataclass(frozen=True)
class TensorGain(BaseSignal):
    """A signal that bounds the coefficient tensor's norm when every matrix has (q,p) norm 1.

    The bound is 1 for a dense network. Convolutions raise it, as they reuse a filter at every
    pixel.

    At each pixel of `grid`, the ℓp norm over the channels of the tensors' ℓq norms is at most
    exp(log_norm). docs/proofs.md proves each rule, under "Convolutions".
    """

    p: float
    log_norm: float = 0.0
    grid: Grid = _FLAT
    is_input: bool = True
    """Whether no matrix has been applied yet, so that no two entries share a coefficient."""

    def linear(self, w: Matrix) -> "TensorGain":
        return TensorGain(self.p, self._log_norm_on(_FLAT), _FLAT, False)

    def apply_operator(self, operator: Operator, w: Matrix | None) -> "TensorGain":
        log_norm = self._log_norm_on(operator.grid)
        if not isinstance(operator, Convolution):
            log_norm += operator.log_unrolled_gain(self.p) + _ROUNDED_UP if self.is_input else 0
            return replace(self, log_norm=log_norm, grid=operator.output_grid)
        if not self.is_input:
            window = math.prod(min(operator.side, length) for length in operator.grid)
            log_norm += math.log(window) / self.p + _ROUNDED_UP
        return TensorGain(self.p, log_norm, operator.grid, False)

    def power(self, k: int, activation: str = "power") -> "TensorGain":
        return replace(self, log_norm=k * self.log_norm)

    def times(self, other: "TensorGain") -> "TensorGain":
        return replace(self, log_norm=self.log_norm + other._log_norm_on(self.grid))

    def _log_norm_on(self, grid: Grid) -> float:
        """Restate the bound for another grid, by taking the norm over all pixels."""
        if self.is_input or grid == self.grid:
            return self.log_norm
        return self.log_norm + math.log(math.prod(self.grid)) / self.p + _ROUNDED_UP
