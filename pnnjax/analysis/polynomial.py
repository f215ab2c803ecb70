"""A trained network as a polynomial in named inputs."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pnnjax.analysis.expansion import expanded
from pnnjax.analysis.predictor import Predictor
from pnnjax.bounds import checks
from pnnjax.data.features import PIXELWISE
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.pictures import save_figure

_CONSTANT = "constant"
_ENTRIES_IN_A_BLOCK = 2**23


@dataclass(frozen=True, eq=False, repr=False)
class Polynomial:
    """What `Run.polynomial` returns. Its variables are the network's inputs, from `Run.inputs`.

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
        factors, coefficients = expanded(predictor.network)
        outputs = (predictor.classes or ("target",))[-len(coefficients) :]
        names, pixels = _variables(predictor)
        return cls(names, outputs, factors, coefficients, pixels)

    def __repr__(self) -> str:
        monomials, degree = self.factors.shape
        return f"Polynomial(degree={degree}, variables={len(self.names)}, monomials={monomials})"

    def __call__(self, x: HostArray) -> HostArray:
        """The sum of the monomials on rows of the network's inputs, as (rows, outputs)."""
        x = np.asarray(x, float)
        if x.shape[1:] != (len(self.names),):
            raise PnnjaxError(
                f"x has shape {x.shape}; give run.inputs(raw), of {len(self.names)} columns"
            )
        blocks = np.array_split(
            x, min(len(x), 1 + len(x) * self.factors.size // _ENTRIES_IN_A_BLOCK)
        )
        return np.concatenate(
            [b[:, self.factors].prod(axis=2) @ self.coefficients.T for b in blocks]
        )

    def largest(self, count: int = 10) -> Any:
        """The monomials with the largest coefficients in magnitude.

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
        """At degree 2, each output as Σ λ (v·x)², with the largest |λ| first.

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
        return np.array([values for values, _ in found]), np.array(
            [vectors for _, vectors in found]
        )

    def plot(self, path: str | os.PathLike[str] | None = None, count: int = 4) -> Any:
        """Draw each output's first `eigenvectors`: as images where the inputs are pixels.

        Args:
            path: A file to save the picture as, such as "eigenvectors.png".
            count: How many for each output.

        Returns:
            A Matplotlib figure.
        """
        from pnnjax.analysis.eigenimages import eigenvector_figure

        figure = eigenvector_figure(
            *self.eigenvectors(count), self.outputs, self.names, self._pixels
        )
        if path is not None:
            save_figure(figure, path)
        return figure

    def _monomial(self, number: int) -> str:
        powers = Counter(self.factors[number].tolist()).items()
        return " * ".join(self.names[j] + (f"^{k}" if k > 1 else "") for j, k in powers)


def _variables(predictor: Predictor) -> tuple[tuple[str, ...], HostArray | None]:
    encoding, input_map = predictor.encoding, predictor.input_map
    shape, constant = encoding.shape, (_CONSTANT,) if input_map.has_constant else ()
    if len(shape) == 1 or input_map.features not in PIXELWISE:
        stem = "x" if input_map.features in PIXELWISE else "feature "
        numbered = (f"{stem}{j + 1}" for j in range(len(input_map.centre)))
        return (*(numbered if input_map.is_own else encoding.names or numbered), *constant), None
    labels = np.array(
        [f"pixel[{','.join(map(str, place))}]" for place in np.ndindex(shape)], object
    )
    numbers = np.arange(labels.size).reshape(shape)
    if input_map.channels_first:
        numbers = numbers.transpose(1, 2, 0)
    numbers = numbers.reshape(*numbers.shape[:2], -1)
    if input_map.pixels == 1:
        return (*labels, *constant), numbers
    if not constant:
        return tuple(labels[numbers].flat), np.arange(labels.size).reshape(numbers.shape)
    constants = np.array(
        [f"{_CONSTANT}[{i},{j}]" for i, j in np.ndindex(numbers.shape[:2])], object
    )
    planes = np.dstack([labels[numbers], constants.reshape(numbers.shape[:2])])
    return tuple(planes.flat), np.arange(planes.size).reshape(planes.shape)[..., :-1]
