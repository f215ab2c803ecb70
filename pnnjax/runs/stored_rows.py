"""A run's rows as the arrays of rows.npz, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pnnjax.data.features import PIXELWISE
from pnnjax.data.input_map import LazyInputs
from pnnjax.data.streamed import StreamedRows
from pnnjax.runs.setup import INPUT_KEYS, VALIDATION_KEYS, Setup
from pnnjax.training.problem import Problem
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows

_SPARSE_PARTS = ("data", "indices", "indptr")


def to_arrays(problem: Problem) -> dict[str, Any]:
    """Lazy inputs are stored raw, and sparse ones as the parts of a CSR matrix."""
    rows = {name: getattr(problem, name) for name in ("x", "y", "reserved", "x_test", "y_test")}
    rows |= dict(zip(VALIDATION_KEYS, problem.validation or (), strict=False))
    rows["weight"] = problem.weight
    if not isinstance(problem.x, LazyInputs):
        rows["raw_test"] = problem.raw_test
    else:
        rows["raw" if problem.x.on_device else "streamed"] = True
        for name in [name for name in INPUT_KEYS if name in rows]:
            raw = rows[name] = rows[name].raw
            if isinstance(raw, StreamedRows) and raw.is_sparse:
                matrix = rows.pop(name).as_sparse()
                rows |= {f"{name}.{part}": getattr(matrix, part) for part in _SPARSE_PARTS}
                rows[f"{name}.shape"] = matrix.shape
    return {name: array for name, array in rows.items() if array is not None}


def images_of(x: AnyRows, setup: Setup) -> HostArray | None:
    """Recover some rows' images, in grey or with three channels last, if their pixels are kept."""
    if isinstance(x, LazyInputs):
        images = np.asarray(x.raw, float)
    elif setup.input_map.features in PIXELWISE:  # These have had the mean image taken off.
        images = x[:, : len(setup.input_map.centre)].reshape(-1, *setup.encoding.shape)
    else:
        return None
    if images.ndim == 3:
        return images
    images = np.moveaxis(images, 1, 3) if setup.input_map.channels_first else images
    return images if images.shape[3] == 3 else images.mean(axis=3)


def from_arrays(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the stored arrays into the rows that `Setup.problem_of` takes."""
    rows = dict(arrays)
    for name in INPUT_KEYS:
        if f"{name}.shape" in rows:
            from scipy.sparse import csr_array

            parts = tuple(rows.pop(f"{name}.{part}") for part in _SPARSE_PARTS)
            matrix = csr_array(parts, shape=tuple(rows.pop(f"{name}.shape")))
            rows[name] = StreamedRows(matrix, np.arange(matrix.shape[0]))
        elif name in rows and (rows.get("raw") or rows.get("streamed")):
            rows[name] = StreamedRows.of(rows[name]) or rows[name]
    return rows
