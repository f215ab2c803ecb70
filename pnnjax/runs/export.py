"""Certify an NPZ file of anybody's weights and rows. docs/formats.md lists its keys."""

import os
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.analysis.certification import Certification, certify
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import architecture
from pnnjax.runs.formats import FORMAT_VERSION, check_version, reading

_DEFAULTS = {"model": "cascade", "activation": "power", "delta_divisor": 1}


def certify_export(path: str | os.PathLike[str], *, delta: float | None = None) -> Certification:
    """Certify an export, which needs only W1 … Wd, `degrees`, `x` and `y`.

    What was assumed for absent keys is added to the result's assumptions. `delta` defaults to
    the file's, or to 0.05.
    """
    path = Path(path)
    arrays = _read(path)
    assumed = {key: value for key, value in _DEFAULTS.items() if key not in arrays}
    given = {key: _scalar(arrays, key, value) for key, value in _DEFAULTS.items()}
    if _scalar(arrays, "task", "classification") != "classification":
        raise PnnjaxError(f"{path} holds a regression; its gap bound is in the run's summary")
    if ("x_test" in arrays) != ("y_test" in arrays):
        raise PnnjaxError(f"{path} has only one of x_test and y_test; store both or neither")
    matrices = [_exact(arrays, f"W{j}") for j in range(1, _depth(arrays, path) + 1)]
    degrees = [_whole(k) for k in arrays["degrees"].ravel().tolist()]
    found = certify(
        architecture(given["model"])(matrices, degrees, given["activation"]),
        *(arrays.get(key) for key in ("x", "y", "x_test", "y_test")),
        delta=_scalar(arrays, "delta", 0.05) if delta is None else delta,
        candidates=_whole(given["delta_divisor"]),
    )
    notes = [f"The file has no {key}: {value} was assumed." for key, value in assumed.items()]
    return replace(found, assumptions=(*found.assumptions, *notes))


def _read(path: Path) -> dict[str, Any]:
    if path.is_file() and not zipfile.is_zipfile(path):
        raise PnnjaxError(f"{path} is damaged or not an NPZ file; export it again")
    with reading(path), np.load(path, allow_pickle=False) as stored:
        try:
            arrays = {key: np.asarray(stored[key]) for key in stored}
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise PnnjaxError(
                f"{path} holds pickled objects, which are never loaded; store plain arrays"
            ) from None
    check_version(_scalar(arrays, "format_version", FORMAT_VERSION), path)
    if missing := [key for key in ("W1", "degrees", "x", "y") if key not in arrays]:
        raise PnnjaxError(f"{path} lacks {', '.join(missing)}; store W1 … Wd, degrees, x and y")
    return arrays


def _depth(arrays: dict[str, Any], path: Path) -> int:
    depth = 1
    while f"W{depth + 1}" in arrays:
        depth += 1
    # Ignoring a stray layer or a bias would certify some other network.
    used = {f"W{j}" for j in range(1, depth + 1)}
    layers = (key for key in arrays if re.fullmatch(r"(w|b|bias)_?\d+|bias(es)?", key, re.I))
    if stray := [key for key in layers if key not in used]:
        raise PnnjaxError(
            f"{path} holds {stray[0]}, which is no part of W1 … W{depth}; number the matrices "
            "from 1 without gaps, and fold biases into a constant input"
        )
    return depth


def _scalar(arrays: dict[str, Any], key: str, default: Any) -> Any:
    if key not in arrays:
        return default
    if arrays[key].size != 1:
        raise PnnjaxError(f"{key} has shape {arrays[key].shape}; store a single value")
    value = arrays[key].item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _exact(arrays: dict[str, Any], key: str) -> Any:
    if arrays[key].dtype.kind not in "fiu":
        raise PnnjaxError(f"{key} holds {arrays[key].dtype} values; store real numbers")
    return arrays[key].astype(np.float64)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
