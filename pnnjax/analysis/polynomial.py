"""A trained network, multiplied out into a polynomial in named inputs.

`Polynomial` is what a user sees: the coefficients, the largest terms, and at degree 2 the
eigenvectors.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pnnjax.analysis.formula import RawUnits, expand_in_raw_units, with_ones, write_sum
from pnnjax.analysis.predictor import Predictor
from pnnjax.bounds import checks
from pnnjax.errors import PnnjaxError
from pnnjax.models.expansion import expand_network
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.files import save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_CONSTANT = "constant"
_PLAIN_NAME = re.compile(r"[^\W\d][\w.=#,\[\]]*")
_ENTRIES_IN_A_BLOCK = 2**23

_MAX_BARS = 8
_PLOT_TITLE = (
    "Matching a pattern, or its negative, raises\nthe output if λ > 0, and lowers it if λ < 0"
)


@dataclass(frozen=True, eq=False, repr=False)
class Polynomial:
    """A network's outputs as explicit polynomials, as `Run.polynomial` returns them.

    The variables are the network's inputs, which `Run.inputs` computes from raw rows. With
    `raw=True` they are the data's own columns, and then a last one that is always 1.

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
    _raw: RawUnits | None = None

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        """Internal: expand a predictor's network, and name its variables and outputs."""
        factors, coefficients = expand_network(predictor.network)
        outputs = (predictor.classes or ("target",))[-len(coefficients) :]
        names, pixels = _name_variables(predictor)
        return cls(names, outputs, factors, coefficients, pixels)

    @classmethod
    def in_raw_units(cls, predictor: Predictor) -> Self:
        """Internal: do what `of` does, in the columns and the units of the data."""
        factors, coefficients, units = expand_in_raw_units(predictor)
        outputs = (predictor.classes or ("target",))[-len(coefficients) :]
        shape = predictor.encoding.shape
        names = (
            _name_places("pixel", shape).tolist() if len(shape) > 1 else predictor.encoding.names
        )
        names = names or [f"x{j + 1}" for j in range(shape[0])]
        found = cls((*names, _CONSTANT), outputs, factors, coefficients, None, units)
        units.require_agreement(found._evaluate(with_ones(units.probes)))
        return found

    def __repr__(self) -> str:
        if self._raw is not None:
            return self.formula()
        monomials, degree = self.factors.shape
        return f"Polynomial(degree={degree}, variables={len(self.names)}, monomials={monomials})"

    def formula(self, tolerance: float = 0.01, max_terms: int = 30) -> str:
        """Write a polynomial in raw units as text, without its negligible terms.

        Args:
            tolerance: On typical rows, the terms that are left out come to at most about this share
                of the output's spread. The rounding of each coefficient is a tenth of that.
            max_terms: The most terms to write for each output. The text counts any further ones.

        Returns:
            A line for each output.
        """
        if self._raw is None:
            raise PnnjaxError("a formula is in the data's units; use polynomial(raw=True)")
        allowed = checks.positive("tolerance", tolerance) * self._raw.spread
        sizes = self._raw.sizes[self.factors].prod(axis=1)
        limit = checks.count("max_terms", max_terms)
        sums = [write_sum(c, sizes, self._monomial, allowed, limit) for c in self.coefficients]
        if not self._raw.classes:
            return f"target = {sums[0]}"
        if len(sums) == 1:
            return f"{self.outputs[0]} if {sums[0]} > 0, else {self._raw.classes[0]}"
        lines = (f"{label}: {text}" for label, text in zip(self.outputs, sums, strict=True))
        return "\n".join(["The class of the largest score is predicted.", *lines])

    def __call__(self, x: Any) -> HostArray:
        """Evaluate the polynomials, as (rows, outputs).

        `x` holds the network's inputs or, with `raw=True`, rows as `Run.predict` takes them.
        """
        if self._raw is not None:
            return self._evaluate(with_ones(self._raw.encode(x)))
        x = np.asarray(x, float)
        if x.shape[1:] != (len(self.names),):
            raise PnnjaxError(
                f"x has shape {x.shape}; give run.inputs(raw), of {len(self.names)} columns"
            )
        return self._evaluate(x)

    def _evaluate(self, x: HostArray) -> HostArray:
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
        powers = Counter(self.factors[number].tolist())
        if self._raw is not None:
            del powers[len(self.names) - 1]
        parts = (self._variable(j) + (f"^{k}" if k > 1 else "") for j, k in powers.items())
        return " * ".join(parts) or "1"

    def _variable(self, index: int) -> str:
        """Write a variable's name. In a formula, one that could be misread gets backticks."""
        name = self.names[index]
        return name if self._raw is None or _PLAIN_NAME.fullmatch(name) else f"`{name}`"


def _name_variables(predictor: Predictor) -> tuple[tuple[str, ...], HostArray | None]:
    """Name the network's inputs.

    Returns:
        The names and, if the inputs are pixels, the index of the variable at each (row, column,
        channel). Otherwise the second result is None.
    """
    encoding, input_map = predictor.encoding, predictor.input_map
    shape, constant = encoding.shape, (_CONSTANT,) if input_map.has_constant else ()
    if len(shape) == 1 or not input_map.is_pixelwise:
        stem = "x" if input_map.is_pixelwise else "feature "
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
