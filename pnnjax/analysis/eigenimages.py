"""A picture of a quadratic's eigenvectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pnnjax.utils.arrays import HostArray

_MOST_BARS = 8


def eigenvector_figure(
    values: HostArray,
    vectors: HostArray,
    outputs: Sequence[Any],
    names: Sequence[str],
    pixels: HostArray | None,
) -> Figure:
    """A column for each output and a row for each eigenvector."""
    columns, rows = values.shape
    width, height = (3.2, 2.0) if pixels is None else (1.25, 1.45)
    figure = Figure(figsize=(max(width * columns, 5), height * rows + 0.6), layout="constrained")
    figure.suptitle(
        "Matching a pattern, or its negative, raises\nthe output if λ > 0, and lowers it if λ < 0",
        size=10,
    )
    for (row, column), axes in np.ndenumerate(figure.subplots(rows, columns, squeeze=False)):
        heading = f"{_plain(outputs[column])}\n" if row == 0 else ""
        axes.set_title(f"{heading}λ = {values[column, row]:+.2g}", size=9)
        if pixels is None:
            _bars(axes, vectors[column, row], names)
        else:
            _image(axes, vectors[column, row][pixels])
    return figure


def _image(axes: Axes, image: HostArray) -> None:
    image = image / (abs(image).max() or 1)
    if image.shape[2] == 3:
        axes.imshow((1 + image) / 2)
    else:
        axes.imshow(image.mean(axis=2), cmap="RdBu_r", vmin=-1, vmax=1)
    axes.set(xticks=[], yticks=[])


def _bars(axes: Axes, vector: HostArray, names: Sequence[str]) -> None:
    largest = np.argsort(abs(vector))[-_MOST_BARS:]
    axes.barh(range(len(largest)), vector[largest], tick_label=[_plain(names[j]) for j in largest])
    axes.tick_params(labelsize=8)


def _plain(text: Any) -> str:
    return str(text)[:24].replace("$", r"\$")
