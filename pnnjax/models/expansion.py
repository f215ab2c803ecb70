"""Multiply a network out into monomials, with a signal whose entries are polynomials."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Network
from pnnjax.models.operators import BaseSignal, Operator, Pooling
from pnnjax.utils.arrays import HostArray, Matrix

MAX_MONOMIALS, MAX_NUMBERS, MAX_EXPANDED_DEGREE = 5_000_000, 50_000_000, 64
_PAIRS_IN_A_BLOCK = 2**22


def expand_network(
    model: Network, substitution: HostArray | None = None
) -> tuple[HostArray, HostArray]:
    """Multiply a network out into monomials of its degree D.

    Args:
        model: The network.
        substitution: A matrix that gives the network's inputs from other variables, in which the
            monomials are then written. Its last variable must be the constant input, if any.

    Returns:
        The indices of the inputs in each monomial, as (monomials, D), and the coefficients, as
        (outputs, monomials).

    Raises:
        PnnjaxError: If the network is not a polynomial, or its expansion would be too large.
    """
    model = model.to_frozen("a list of coefficients", sums=True)
    circuit = model.circuit
    circuit.homogeneity.require_polynomial("a list of coefficients")
    inputs = model.count_inputs() if substitution is None else substitution.shape[1]
    degree = circuit.homogeneity.degree
    if degree > MAX_EXPANDED_DEGREE:
        raise _too_large(f"has degree {degree:,}", MAX_EXPANDED_DEGREE)
    monomials = _Monomials(inputs, degree)
    if monomials.count > MAX_MONOMIALS:
        raise _too_large(f"has {monomials.count:.3g} monomials", MAX_MONOMIALS)
    _require_room(monomials.count * max(degree, len(model.matrices[-1])))
    with np.errstate(all="ignore"):
        found = circuit.run(_Expansion(_Monomials(inputs, 1), substitution), model.matrices)
    largest = abs(found.coefficients).max()
    if not (largest == 0 or 1e-250 < largest < 1e250):
        raise PnnjaxError("the coefficients are beyond float64; train with the default radii")
    return found.monomials.factors, found.coefficients


def _too_large(size: str, limit: int) -> PnnjaxError:
    """Build the error for a polynomial that exceeds one of the size limits."""
    return PnnjaxError(
        f"the polynomial {size}, past the limit of {limit:,}; use a lower depth or degree, or "
        "fewer inputs"
    )


def _require_room(numbers: int) -> None:
    """Refuse a step of the expansion that would hold more than `MAX_NUMBERS` numbers."""
    if numbers > MAX_NUMBERS:
        raise _too_large(f"takes {numbers:.3g} numbers in one step of multiplying out", MAX_NUMBERS)


@dataclass(frozen=True)
class _Monomials:
    """All monomials of one degree in `inputs` variables, in lexicographic order."""

    inputs: int
    degree: int

    @property
    def count(self) -> int:
        return math.comb(self.inputs + self.degree - 1, self.degree)

    @cached_property
    def factors(self) -> HostArray:
        """The indices of each monomial's variables, as (monomials, degree)."""
        chosen = itertools.combinations_with_replacement(range(self.inputs), self.degree)
        return np.fromiter(itertools.chain.from_iterable(chosen), np.int32).reshape(-1, self.degree)

    @cached_property
    def keys(self) -> HostArray:
        """A hash of each monomial, such that a product's key is the sum of its factors' keys."""
        own = np.random.default_rng(0).integers(2**64, size=self.inputs, dtype=np.uint64)
        return reduce(np.add, (own[column] for column in self.factors.T))

    @cached_property
    def _order(self) -> HostArray:
        """The permutation that sorts the keys, which must all differ."""
        order = np.argsort(self.keys)
        if not np.diff(self.keys[order]).all():
            raise PnnjaxError("two monomials share a key, by a rare chance; add or drop an input")
        return order

    def indices(self, keys: HostArray) -> HostArray:
        """Look up the monomials that have these keys."""
        return self._order[np.searchsorted(self.keys[self._order], keys)]


@dataclass(frozen=True)
class _Expansion(BaseSignal):
    """A signal whose entries are polynomials, held as coefficients of `monomials`.

    The coefficients are `given`, or are those of a pending `product`. With neither, the signal is
    the input. A product is put off until the next matrix, which usually has far fewer rows than the
    product has units. So is a `pooling` of that product.
    """

    monomials: _Monomials
    given: HostArray | None = None
    product: tuple["_Expansion", "_Expansion"] | None = None
    pooling: Pooling | None = None

    @cached_property
    def coefficients(self) -> HostArray:
        """The coefficients as (units, monomials), with any pending product multiplied out."""
        if self.product is not None:
            units = self._multiply(*self.product, None)
            return units if self.pooling is None else self.pooling(units.T).T
        if self.given is None:
            _require_room(self.monomials.count**2)
        return np.eye(self.monomials.count) if self.given is None else self.given

    def linear(self, w: Matrix) -> "_Expansion":
        w = np.asarray(w)
        _require_room(len(w) * self.monomials.count)
        if self.product is not None:
            w = w if self.pooling is None else self.pooling.fold_into(w)
            return _Expansion(self.monomials, self._multiply(*self.product, w))
        return _Expansion(self.monomials, w if self.given is None else w @ self.given)

    def apply_operator(self, operator: Operator, w: HostArray) -> "_Expansion":
        if self.product is not None and self.pooling is None and isinstance(operator, Pooling):
            return replace(self, pooling=operator)
        _require_room(operator.units(len(self.coefficients), w) * self.monomials.count)
        blocks = np.array_split(self.coefficients.T, -(-self.monomials.count // 256))
        return _Expansion(self.monomials, np.concatenate([operator(b, w) for b in blocks]).T)

    def power(self, k: int, activation: str = "power") -> "_Expansion":
        if k == 1:
            return self
        half = self.power(k // 2)
        return half.times(half).times(self) if k % 2 else half.times(half)

    def times(self, other: "_Expansion") -> "_Expansion":
        _require_room(self.monomials.count * other.monomials.count)
        degree = self.monomials.degree + other.monomials.degree
        return _Expansion(_Monomials(self.monomials.inputs, degree), product=(self, other))

    def plus(self, other: "_Expansion") -> "_Expansion":
        lower, higher = sorted((self, other), key=lambda signal: signal.monomials.degree)
        lacking = higher.monomials.degree - lower.monomials.degree
        constant = _Monomials(self.monomials.inputs, 1).keys[[-1] * lacking].sum(dtype=np.uint64)
        total = higher.coefficients.copy()
        total[:, higher.monomials.indices(lower.monomials.keys + constant)] += lower.coefficients
        return _Expansion(higher.monomials, total)

    def scale(self, factor: float) -> "_Expansion":
        return _Expansion(self.monomials, factor * self.coefficients)

    def _multiply(self, left: "_Expansion", right: "_Expansion", w: HostArray | None) -> HostArray:
        """Multiply two signals unit by unit, apply `w` if it is given, and collect like terms."""
        units, count = max(len(left.coefficients), len(right.coefficients)), self.monomials.count
        a, b = (np.broadcast_to(f.coefficients, (units, f.monomials.count)) for f in (left, right))
        _require_room((units if w is None else len(w)) * count)
        result = np.zeros((units if w is None else len(w), count))
        block = _PAIRS_IN_A_BLOCK // b.shape[1] + 1
        for part in (slice(j, j + block) for j in range(0, a.shape[1], block)):
            indices = self.monomials.indices(left.monomials.keys[part, None] + right.monomials.keys)
            for row, sums in enumerate(result):
                pairs = np.outer(a[row, part], b[row]) if w is None else (a[:, part].T * w[row]) @ b
                sums += np.bincount(indices.ravel(), pairs.ravel(), count)
        return result
