"""Convert a run's rows to the arrays of rows.npz, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pnnjax.data.features import PIXELWISE
from pnnjax.data.input_map import LazyInputs
from pnnjax.data.split import RowSet
from pnnjax.data.streamed import StreamedRows
from pnnjax.evaluation.problem import Problem
from pnnjax.store.spec import RunSpec
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows

_INPUT_KEYS = ("x", "x_test", "x_validation")
_VALIDATION_KEYS = ("x_validation", "y_validation", "weight_validation")
_SPARSE_PARTS = ("data", "indices", "indptr")


def rows_to_arrays(problem: Problem) -> dict[str, Any]:
    """Name the arrays. Lazy inputs are stored raw, and sparse ones as the parts of a CSR matrix."""
    rows = {name: getattr(problem, name) for name in ("x", "y", "reserved", "x_test", "y_test")}
    rows |= dict(zip(_VALIDATION_KEYS, problem.validation or (), strict=False))
    rows["weight"] = problem.weight
    if not isinstance(problem.x, LazyInputs):
        rows["raw_test"] = problem.raw_test
    else:
        rows["raw" if problem.x.on_device else "streamed"] = True
        for name in [name for name in _INPUT_KEYS if name in rows]:
            raw = rows[name] = rows[name].raw
            if isinstance(raw, StreamedRows) and raw.is_sparse:
                matrix = rows.pop(name).as_sparse()
                rows |= {f"{name}.{part}": getattr(matrix, part) for part in _SPARSE_PARTS}
                rows[f"{name}.shape"] = matrix.shape
    return {name: array for name, array in rows.items() if array is not None}


def rows_from_arrays(arrays: Mapping[str, Any], spec: RunSpec) -> Problem:
    """Rebuild the problem from the result of `rows_to_arrays`."""
    rows = dict(arrays)
    if rows.get("raw") or rows.get("streamed"):
        for name in _INPUT_KEYS:
            if f"{name}.shape" in rows or name in rows:
                rows[name] = LazyInputs(
                    _raw_rows(rows, name), spec.input_map, bool(rows.get("raw"))
                )
        rows["raw_test"] = rows["x_test"].raw
    has_validation = "x_validation" in rows
    return spec.make_problem(
        train=RowSet(rows["x"], rows["y"], rows.get("weight")),
        reserved=int(rows["reserved"]),
        validation=RowSet._make(map(rows.get, _VALIDATION_KEYS)) if has_validation else None,
        test=RowSet(rows["x_test"], rows["y_test"]),
        raw_test=rows.get("raw_test"),
    )


def _raw_rows(arrays: Mapping[str, Any], name: str) -> AnyRows:
    """Read unmapped rows, which stay sparse or on disk if they were."""
    if name in arrays:
        return StreamedRows.of(arrays[name]) or arrays[name]
    from scipy.sparse import csr_array

    parts = tuple(arrays[f"{name}.{part}"] for part in _SPARSE_PARTS)
    matrix = csr_array(parts, shape=tuple(arrays[f"{name}.shape"]))
    return StreamedRows(matrix, np.arange(matrix.shape[0]))


def recover_images(x: AnyRows, spec: RunSpec) -> HostArray | None:
    """Recover some rows' images, in grey or with three channels last, if their pixels are kept."""
    if isinstance(x, LazyInputs):
        images = np.asarray(x.raw, float)
    elif spec.input_map.features in PIXELWISE:  # These have had the mean image taken off.
        images = x[:, : len(spec.input_map.centre)].reshape(-1, *spec.encoding.shape)
    else:
        return None
    if images.ndim == 3:
        return images
    images = np.moveaxis(images, 1, 3) if spec.input_map.channels_first else images
    return images if images.shape[3] == 3 else images.mean(axis=3)
