"""A network multiplied out into monomials."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models.image import Viewable
from pnnjax.models.network import Network
from pnnjax.models.operators import Operator
from pnnjax.utils.arrays import HostArray, Matrix

MOST_MONOMIALS, MOST_NUMBERS, MOST_DEGREE = 5_000_000, 50_000_000, 64
_PAIRS_IN_A_BLOCK = 2**22


def expanded(model: Network) -> tuple[HostArray, HostArray]:
    """Each monomial's inputs, (monomials, D), and its coefficients, (outputs, monomials)."""
    model = model.to_frozen("a list of coefficients", sums=True)
    circuit = model.circuit
    circuit.homogeneity.require_polynomial("a list of coefficients")
    inputs, degree = model.count_inputs(), circuit.homogeneity.degree
    if degree > MOST_DEGREE:
        raise _too_large(f"has degree {degree:,}", MOST_DEGREE)
    monomials = _Monomials(inputs, degree)
    if monomials.count > MOST_MONOMIALS:
        raise _too_large(f"has {monomials.count:.3g} monomials", MOST_MONOMIALS)
    _require_room(monomials.count * max(degree, len(model.matrices[-1])))
    with np.errstate(all="ignore"):
        found = circuit.run(_Expansion(_Monomials(inputs, 1)), model.matrices)
    largest = abs(found.coefficients).max()
    if not (largest == 0 or 1e-250 < largest < 1e250):
        raise PnnjaxError("the coefficients are beyond float64; train with the default radii")
    return found.monomials.factors, found.coefficients


def _too_large(size: str, limit: int) -> PnnjaxError:
    return PnnjaxError(
        f"the polynomial {size}, past the limit of {limit:,}; use a lower depth or degree, or "
        "fewer inputs"
    )


def _require_room(numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise _too_large(
            f"takes {numbers:.3g} numbers in one step of multiplying out", MOST_NUMBERS
        )


@dataclass(frozen=True)
class _Monomials:
    """All of one degree, in lexicographic order."""

    inputs: int
    degree: int

    @property
    def count(self) -> int:
        return math.comb(self.inputs + self.degree - 1, self.degree)

    @cached_property
    def factors(self) -> HostArray:
        chosen = itertools.combinations_with_replacement(range(self.inputs), self.degree)
        return np.fromiter(itertools.chain.from_iterable(chosen), np.int32).reshape(-1, self.degree)

    @cached_property
    def keys(self) -> HostArray:
        """Sums of one random number for each factor, so that a product's key is a sum of keys."""
        own = np.random.default_rng(0).integers(2**64, size=self.inputs, dtype=np.uint64)
        return reduce(np.add, (own[column] for column in self.factors.T))

    @cached_property
    def _order(self) -> HostArray:
        order = np.argsort(self.keys)
        if not np.diff(self.keys[order]).all():
            raise PnnjaxError("two monomials share a key, by a rare chance; add or drop an input")
        return order

    def places(self, keys: HostArray) -> HostArray:
        return self._order[np.searchsorted(self.keys[self._order], keys)]


@dataclass(frozen=True)
class _Expansion(Viewable):
    """Each unit's coefficients: those `given`, those of a product, or else the input's own.

    A product waits for the matrix after it, which usually has far fewer rows than it has units.
    """

    monomials: _Monomials
    given: HostArray | None = None
    product: tuple["_Expansion", "_Expansion"] | None = None

    @cached_property
    def coefficients(self) -> HostArray:
        if self.product is not None:
            return self._multiplied(*self.product, None)
        if self.given is None:
            _require_room(self.monomials.count**2)
        return np.eye(self.monomials.count) if self.given is None else self.given

    def linear(self, w: Matrix) -> "_Expansion":
        w = np.asarray(w)
        _require_room(len(w) * self.monomials.count)
        if self.product is not None:
            return _Expansion(self.monomials, self._multiplied(*self.product, w))
        return _Expansion(self.monomials, w if self.given is None else w @ self.given)

    def mapped(self, operator: Operator, w: HostArray) -> "_Expansion":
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
        total[:, higher.monomials.places(lower.monomials.keys + constant)] += lower.coefficients
        return _Expansion(higher.monomials, total)

    def scaled(self, factor: float) -> "_Expansion":
        return _Expansion(self.monomials, factor * self.coefficients)

    def _multiplied(
        self, left: "_Expansion", right: "_Expansion", w: HostArray | None
    ) -> HostArray:
        units, count = max(len(left.coefficients), len(right.coefficients)), self.monomials.count
        a, b = (np.broadcast_to(f.coefficients, (units, f.monomials.count)) for f in (left, right))
        _require_room((units if w is None else len(w)) * count)
        result, block = (
            np.zeros((units if w is None else len(w), count)),
            _PAIRS_IN_A_BLOCK // b.shape[1] + 1,
        )
        for part in (slice(j, j + block) for j in range(0, a.shape[1], block)):
            places = self.monomials.places(left.monomials.keys[part, None] + right.monomials.keys)
            for row, sums in enumerate(result):
                pairs = np.outer(a[row, part], b[row]) if w is None else (a[:, part].T * w[row]) @ b
                sums += np.bincount(places.ravel(), pairs.ravel(), count)
        return result
