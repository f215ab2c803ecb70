"""A trained network, multiplied out into a polynomial in named inputs.

`Polynomial` is what a user sees: the coefficients, the largest terms, and at degree 2 the
eigenvectors. `expand_network` finds the coefficients by passing one more kind of signal through the
network, whose entries are polynomials.
"""

import itertools
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pnnjax.analysis.predictor import Predictor
from pnnjax.bounds import checks
from pnnjax.data.features import PIXELWISE
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Network
from pnnjax.models.operators import BaseSignal, Operator
from pnnjax.utils.arrays import HostArray, Matrix
from pnnjax.utils.files import save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_CONSTANT = "constant"
_ENTRIES_IN_A_BLOCK = 2**23

MAX_MONOMIALS, MAX_NUMBERS, MAX_EXPANDED_DEGREE = 5_000_000, 50_000_000, 64
_PAIRS_IN_A_BLOCK = 2**22

_MAX_BARS = 8
_PLOT_TITLE = (
    "Matching a pattern, or its negative, raises\nthe output if λ > 0, and lowers it if λ < 0"
)


@dataclass(frozen=True, eq=False, repr=False)
class Polynomial:
    """A network's outputs as explicit polynomials, as `Run.polynomial` returns them.

    The variables are the network's inputs, which `Run.inputs` computes from raw rows.

    Attributes:
        names: The name of each variable.
        outputs: The class that each output speaks for, or "target".
        factors: (monomials, D): the variables whose product each monomial is.
        coefficients: (outputs, monomials).
    """

    names: tuple[str, ...]
    outputs: tuple[Any, ...]
    factors: HostArray
    coefficients: HostArray
    _pixels: HostArray | None = None
    # The variable at each (row, column, channel), if the variables are pixels.

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        """Internal: expand a predictor's network, and name its variables and outputs."""
        factors, coefficients = expand_network(predictor.network)
        outputs = (predictor.classes or ("target",))[-len(coefficients) :]
        names, pixels = _name_variables(predictor)
        return cls(names, outputs, factors, coefficients, pixels)

    def __repr__(self) -> str:
        monomials, degree = self.factors.shape
        return f"Polynomial(degree={degree}, variables={len(self.names)}, monomials={monomials})"

    def __call__(self, x: HostArray) -> HostArray:
        """Evaluate the polynomials on rows of the network's inputs, as (rows, outputs)."""
        x = np.asarray(x, float)
        if x.shape[1:] != (len(self.names),):
            raise PnnjaxError(
                f"x has shape {x.shape}; give run.inputs(raw), of {len(self.names)} columns"
            )
        parts = min(len(x), 1 + len(x) * self.factors.size // _ENTRIES_IN_A_BLOCK)
        monomials = (block[:, self.factors].prod(axis=2) for block in np.array_split(x, parts))
        return np.concatenate([each @ self.coefficients.T for each in monomials])

    def largest(self, count: int = 10) -> Any:
        """List the monomials whose coefficients are largest in magnitude.

        Args:
            count: How many for each output.

        Returns:
            A pandas frame with the columns `output`, `monomial` and `coefficient`.
        """
        import pandas

        rows = [
            (output, self._monomial(j), coefficients[j])
            for output, coefficients in zip(self.outputs, self.coefficients, strict=True)
            for j in np.argsort(-abs(coefficients), kind="stable")[: checks.count("count", count)]
        ]
        return pandas.DataFrame(rows, columns=["output", "monomial", "coefficient"])

    def eigenvectors(self, count: int | None = None) -> tuple[HostArray, HostArray]:
        """Write each output of a quadratic as Σ λ (v·x)², with the largest |λ| first.

        Args:
            count: How many to keep for each output; all by default.

        Returns:
            The λ, as (outputs, count), and the unit vectors v, as (outputs, count, variables).
        """
        if self.factors.shape[1] != 2:
            raise PnnjaxError(
                f"eigenvectors need degree 2, and this polynomial has degree "
                f"{self.factors.shape[1]}; train a cascade of depth 2, or a ccp of depth 3"
            )
        size = len(self.names)
        kept, found = checks.count("count", size if count is None else count), []
        for coefficients in self.coefficients:
            upper = np.zeros((size, size))
            upper[tuple(self.factors.T)] = coefficients / 2
            values, vectors = np.linalg.eigh(upper + upper.T)
            order = np.argsort(-abs(values))[:kept]
            found.append((values[order], vectors.T[order]))
        values, vectors = map(np.array, zip(*found, strict=True))
        return values, vectors

    def plot(self, path: str | os.PathLike[str] | None = None, count: int = 4) -> Any:
        """Draw each output's first `eigenvectors`: as images where the inputs are pixels.

        Args:
            path: A file to save the picture as, such as "eigenvectors.png".
            count: How many for each output.

        Returns:
            A Matplotlib figure.
        """
        from matplotlib.figure import Figure

        values, vectors = self.eigenvectors(count)
        columns, rows = values.shape  # Each output gets a column.
        width, height = (3.2, 2.0) if self._pixels is None else (1.25, 1.45)
        size = (max(width * columns, 5), height * rows + 0.6)
        figure = Figure(figsize=size, layout="constrained")
        figure.suptitle(_PLOT_TITLE, size=10)
        for (row, column), axes in np.ndenumerate(figure.subplots(rows, columns, squeeze=False)):
            heading = f"{_escape_label(self.outputs[column])}\n" if row == 0 else ""
            axes.set_title(f"{heading}λ = {values[column, row]:+.2g}", size=9)
            if self._pixels is None:
                _draw_bars(axes, vectors[column, row], self.names)
            else:
                _draw_image(axes, vectors[column, row][self._pixels])
        if path is not None:
            save_figure(figure, path)
        return figure

    def _monomial(self, number: int) -> str:
        """Write one monomial as text, such as "x1^2 * x3"."""
        powers = Counter(self.factors[number].tolist()).items()
        return " * ".join(self.names[j] + (f"^{k}" if k > 1 else "") for j, k in powers)


def _name_variables(predictor: Predictor) -> tuple[tuple[str, ...], HostArray | None]:
    """Name the network's inputs.

    Returns:
        The names and, if the inputs are pixels, the index of the variable at each (row, column,
        channel). Otherwise the second result is None.
    """
    encoding, input_map = predictor.encoding, predictor.input_map
    shape, constant = encoding.shape, (_CONSTANT,) if input_map.has_constant else ()
    if len(shape) == 1 or input_map.features not in PIXELWISE:
        stem = "x" if input_map.features in PIXELWISE else "feature "
        numbered = (f"{stem}{j + 1}" for j in range(len(input_map.centre)))
        return (*(numbered if input_map.is_own else encoding.names or numbered), *constant), None
    labels = _name_places("pixel", shape)
    numbers = np.arange(labels.size).reshape(shape)
    if input_map.channels_first:
        numbers = numbers.transpose(1, 2, 0)
    numbers = numbers.reshape(*numbers.shape[:2], -1)
    if input_map.pixels == 1:
        return (*labels, *constant), numbers
    if not constant:
        return tuple(labels[numbers].flat), np.arange(labels.size).reshape(numbers.shape)
    constants = _name_places(_CONSTANT, numbers.shape[:2])
    planes = np.dstack([labels[numbers], constants.reshape(numbers.shape[:2])])
    return tuple(planes.flat), np.arange(planes.size).reshape(planes.shape)[..., :-1]


def _name_places(stem: str, shape: tuple[int, ...]) -> HostArray:
    """List a name such as "pixel[0,1]" for each entry of an array of this shape."""
    names = [f"{stem}[{','.join(map(str, place))}]" for place in np.ndindex(shape)]
    return np.array(names, object)


def expand_network(model: Network) -> tuple[HostArray, HostArray]:
    """Multiply a network out into monomials of its degree D.

    Returns:
        The indices of the inputs in each monomial, as (monomials, D), and the coefficients, as
        (outputs, monomials).

    Raises:
        PnnjaxError: If the network is not a polynomial, or its expansion would be too large.
    """
    model = model.to_frozen("a list of coefficients", sums=True)
    circuit = model.circuit
    circuit.homogeneity.require_polynomial("a list of coefficients")
    inputs, degree = model.count_inputs(), circuit.homogeneity.degree
    if degree > MAX_EXPANDED_DEGREE:
        raise _too_large(f"has degree {degree:,}", MAX_EXPANDED_DEGREE)
    monomials = _Monomials(inputs, degree)
    if monomials.count > MAX_MONOMIALS:
        raise _too_large(f"has {monomials.count:.3g} monomials", MAX_MONOMIALS)
    _require_room(monomials.count * max(degree, len(model.matrices[-1])))
    with np.errstate(all="ignore"):
        found = circuit.run(_Expansion(_Monomials(inputs, 1)), model.matrices)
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
    product has units.
    """

    monomials: _Monomials
    given: HostArray | None = None
    product: tuple["_Expansion", "_Expansion"] | None = None

    @cached_property
    def coefficients(self) -> HostArray:
        """The coefficients as (units, monomials), with any pending product multiplied out."""
        if self.product is not None:
            return self._multiply(*self.product, None)
        if self.given is None:
            _require_room(self.monomials.count**2)
        return np.eye(self.monomials.count) if self.given is None else self.given

    def linear(self, w: Matrix) -> "_Expansion":
        w = np.asarray(w)
        _require_room(len(w) * self.monomials.count)
        if self.product is not None:
            return _Expansion(self.monomials, self._multiply(*self.product, w))
        return _Expansion(self.monomials, w if self.given is None else w @ self.given)

    def apply_operator(self, operator: Operator, w: HostArray) -> "_Expansion":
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


def _draw_image(axes: "Axes", image: HostArray) -> None:
    """Draw an eigenvector as an image, in colour if it has three channels."""
    image = image / (abs(image).max() or 1)
    if image.shape[2] == 3:
        axes.imshow((1 + image) / 2)
    else:
        axes.imshow(image.mean(axis=2), cmap="RdBu_r", vmin=-1, vmax=1)
    axes.set(xticks=[], yticks=[])


def _draw_bars(axes: "Axes", vector: HostArray, names: Sequence[str]) -> None:
    """Draw an eigenvector's largest entries as labelled bars."""
    largest = np.argsort(abs(vector))[-_MAX_BARS:]
    labels = [_escape_label(names[j]) for j in largest]
    axes.barh(range(len(largest)), vector[largest], tick_label=labels)
    axes.tick_params(labelsize=8)


def _escape_label(text: Any) -> str:
    """Shorten a label, and keep Matplotlib from reading dollar signs as mathematics."""
    return str(text)[:24].replace("$", r"\$")
