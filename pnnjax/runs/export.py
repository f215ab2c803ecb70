"""The part of an export that certifies, which anybody may write. docs/formats.md lists its keys."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.analysis.certificates import with_own_certificates
from pnnjax.analysis.certificates.picked_rows import (
    PICKING_ASSUMPTIONS,
    PickedRows,
    require_seal,
    seal,
)
from pnnjax.analysis.certification import Inputs, certify_inputs, checked_parts
from pnnjax.analysis.predictor_certification import certify_predictor
from pnnjax.bounds import Result, Sample, printed_bound, theorem_radii
from pnnjax.bounds.checks import count
from pnnjax.data import Encoding
from pnnjax.data.audit import audit_array
from pnnjax.data.input_map import InputMap
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.models.network import Network, require_gram_budget
from pnnjax.runs.config import Config
from pnnjax.runs.description import LAYOUT_KEYS, Description, check_network, frozen_network
from pnnjax.runs.formats import numbered, params_of, reading
from pnnjax.runs.migration import TEST_CLASS, category_faults, columns_of
from pnnjax.runs.predictor_file import build_model, load_predictor, read_export, single_value
from pnnjax.runs.setup import Setup
from pnnjax.training.problem import Problem
from pnnjax.training.records import Record
from pnnjax.utils.blocks import taken

_DEFAULTS = {"model": "cascade", "activation": "power", "delta_divisor": 1}
_OTHER_KEYS = {
    *("degrees", "x", "y", "x_test", "y_test", "delta", "task", "log_gain", "p", "radii"),
    *("format_version", "libraries", "operations", "x_reserved", "choices", "directions"),
    *("unused_columns", "lost_categories", "provenance", "predictor", "picked", "seal"),
}
_UNRECORDED = (
    "The rows did not come in time order, and no run that this one started from saw its test rows. "
    "An export of format 1 or 2 cannot show either; its run's folder can."
)
_TRAINED_AS_STATED = (
    "The network was trained on the file's picked rows alone. `certify --retrain` checks that, on "
    "its run's folder."
)
_WEIGHT_NAME = re.compile(
    r"bias|weight|intercept|coef|kernel|offset|shift|(^|[^a-z])(w|b)_?\d*$", re.IGNORECASE
)
# These often have one entry for each output or input, and are plainly no weights.
_DESCRIPTION_NAME = re.compile(r"class|label|name|width|size|shape", re.IGNORECASE)


def arrays_to_certify(
    model: Network,
    network: Description,
    config: Config,
    summary: Record,
    setup: Setup,
    problem: Problem,
) -> dict[str, Any]:
    """Gather a run's rows and all else that rechecking it needs, besides its weights."""
    x, y = problem.counted
    # Whoever rechecks the file with NumPy would take any test rows in it for unseen ones.
    tested = slice(0 if setup.known_provenance.no_held_out else None)
    described = ("model", "activation", "operations", *LAYOUT_KEYS)
    arrays = {key: network[key] for key in described if key in network} | {
        "degrees": np.array(network["degrees"], np.int64),
        "p": config.p,
        "radii": [layer["radius"] for layer in summary["layers"]],
        "task": summary["task"],
        "delta": config.delta,
        # A float, as the divisor can be beyond int64; a power of two stays exact.
        "delta_divisor": float(setup.candidates),
        "provenance": json.dumps(setup.known_provenance.to_dict()),
        "x": x,
        "y": y,
        "x_reserved": problem.x[: problem.reserved],
        "x_test": taken(problem.x_test, tested),
        "y_test": problem.y_test[tested],
    }
    if "certificate" in summary.get("choices", {}) and setup.plan is None:
        arrays["choices"] = json.dumps(summary["choices"])
        geometry = problem.geometry(model.to_frozen().circuit.degree)
        arrays["directions"] = len(geometry.directions.spectrum)
    if problem.unused_columns:
        arrays["unused_columns"] = problem.unused_columns
    if setup.encoding.indicator.any():
        arrays["lost_categories"] = True
    if "log_gain" in summary:
        arrays["log_gain"] = summary["log_gain"]
    return arrays


def certify_export(
    path: str | os.PathLike[str],
    *,
    delta: float | None = None,
    model: Any = None,
    assume_independent: bool = False,
    certificates: Mapping[str, object] | None = None,
) -> Any:
    """Certify an export, which needs only W1 … Wd, `degrees`, `x` and `y`.

    What was assumed for absent keys is added to the result's assumptions. A key that is not
    known is named in its warnings, or refused if it could hold weights.

    Args:
        path: The NPZ file.
        delta: The failure probability; by default the file's, or 0.05.
        model: For your own architecture: its class, or file.py:name. The file's own word for it
            is never imported.
        assume_independent: Your word that the rows are honest draws, as for `Config`.
        certificates: Your own `Certificate`s by name, to run beside the built-in ones.

    Returns:
        A `Certification`, or for a regression a `RegressionCertification`.
    """
    path = Path(path).expanduser()
    arrays = read_export(path, _is_used)
    if "predictor" in arrays and "x" not in arrays:
        raise PnnjaxError(f"{path} holds no rows to certify on; export its run with --with-rows")
    if missing := [key for key in ("W1", "degrees", "x", "y") if key not in arrays]:
        raise PnnjaxError(f"{path} lacks {', '.join(missing)}; store W1 … Wd, degrees, x and y")
    assumed = {key: value for key, value in _DEFAULTS.items() if key not in arrays}
    given = {key: single_value(arrays, key, value) for key, value in _DEFAULTS.items()}
    if ("x_test" in arrays) != ("y_test" in arrays):
        raise PnnjaxError(f"{path} has only one of x_test and y_test; store both or neither")
    classifies = single_value(arrays, "task", "classification") == "classification"
    matrices = [_exact(arrays, f"W{j}") for j in range(1, _depth(arrays) + 1)]
    # Picks and intervals speak of the very function that predicts, whatever it is.
    predictor = load_predictor(path, model) if "picked" in arrays or not classifies else None
    network = predictor.network if predictor else _network(arrays, matrices, given, model, path)
    if predictor is None:
        require_gram_budget(network, "a certificate")
    unknown = _unknown_keys(arrays, matrices, network.is_convolutional, path)
    optional = map(arrays.get, ("x_test", "y_test", "x_reserved"))
    inputs = checked_parts(
        network,
        arrays["x"],
        arrays["y"],
        *optional,
        classifies=classifies,
        from_a_run="predictor" in arrays,
    )
    provenance = _provenance(arrays, inputs, path, assume_independent, classifies)
    provenance = provenance.joined(_category_faults(arrays, inputs, path))
    unused = count("unused_columns", _whole(single_value(arrays, "unused_columns", 0)), 0)
    options = {
        "delta": single_value(arrays, "delta", 0.05) if delta is None else delta,
        "candidates": _whole(given["delta_divisor"]),
        "unused_columns": unused,
    }
    if predictor:
        picks = _picks(arrays, path)
        found: Any = certify_predictor(
            predictor, inputs, provenance, certificates, picks, **options
        )
    else:
        chosen, labels = with_own_certificates(certificates), _labels(arrays, path)
        found = certify_inputs(network, inputs, provenance, chosen, labels=labels, **options)
    if classifies and not provenance.why_no_bound("train"):
        p = single_value(arrays, "p", 2.0)
        found = replace(found, complexities=_theorem_value(network, inputs, p))
    notes = [f"The file has no {key}: {value} was assumed." for key, value in assumed.items()]
    if "libraries" in arrays and "provenance" not in arrays:
        notes.append(_UNRECORDED)
    if "picked" in arrays:
        notes += [*PICKING_ASSUMPTIONS, _TRAINED_AS_STATED]
    warnings = (*found.warnings, *unknown)
    warn(warnings, ReportedWarning)
    return replace(found, assumptions=(*found.assumptions, *notes), warnings=warnings)


def _theorem_value(network: Network, inputs: Inputs, p: float) -> dict[str, Result]:
    """Give Theorem 4.3 on these many rows, if the network is the paper's own dense chain."""
    try:
        degrees = network.to_frozen().circuit.chain_degrees
    except PnnjaxError:
        return {}
    if degrees is None or 1 in degrees:
        return {}
    # With the first radius at 1/(2B), the value is the same for every B.
    sample = Sample.worst_case(len(inputs.x), inputs.x.shape[1], p)
    return {"printed": printed_bound(sample, theorem_radii(degrees), degrees, p)}


def _picks(arrays: dict[str, Any], path: Path) -> PickedRows | None:
    if "picked" not in arrays:
        return None
    with reading(path):
        found = seal(params_of(arrays, "W{}", first=1), arrays["picked"])
    require_seal(single_value(arrays, "seal", ""), found)
    return PickedRows(arrays["picked"])


def _labels(arrays: dict[str, Any], path: Path) -> list[Any] | None:
    with reading(path):
        about = json.loads(single_value(arrays, "predictor", "{}"))
    return about.get("encoding", {}).get("classes")


def _provenance(
    arrays: dict[str, Any], inputs: Inputs, path: Path, word: bool, classifies: bool
) -> Provenance:
    """Check the file's rows, and add what its run knew that they do not show."""
    found = inputs.provenance(classifies=classifies, assume_independent=word)
    if "provenance" in arrays:
        with reading(path):
            stored = Provenance.from_dict(json.loads(single_value(arrays, "provenance", "")))
        seen = tuple(row for row in stored.seen_test_rows if row < len(inputs.y_test))
        word = word or stored.assume_independent
        # Rows that differ may have equal inputs, and only the raw columns show what chance gives.
        if "lost_categories" in arrays or "unused_columns" in arrays or stored.repeats_by_chance:
            found = Provenance()
        return replace(stored, seen_test_rows=seen, assume_independent=word).joined(found)
    if "libraries" in arrays and np.all(inputs.x[:1, -1] > 0):  # Of format 1 or 2.
        return found.joined(Provenance(tuple(audit_array(columns_of(inputs.x), inputs.y, True))))
    return found


def _category_faults(arrays: dict[str, Any], inputs: Inputs, path: Path) -> Provenance:
    """Find the bounds of an earlier format that rest on rows which added a category or class."""
    if "predictor" not in arrays or single_value(arrays, "format_version", 1) > 3:
        return Provenance()
    with reading(path):
        about = json.loads(single_value(arrays, "predictor", ""))
        maps = Encoding.from_dict(about["encoding"]), InputMap.from_dict(about["input_map"])
    found = category_faults(*maps, (inputs.x_reserved, inputs.x, inputs.x_test))
    if maps[0].classes and not np.isin(inputs.y_test, inputs.y).all():
        return found.joined(Provenance(no_held_out=TEST_CLASS))
    return found


def _network(
    arrays: dict[str, Any], matrices: list[Any], keys: dict[str, Any], model: object, path: Path
) -> Network:
    """Take the file's circuit if it is of the network that the plain keys describe."""
    if extras := [key.removeprefix("extras.") for key in arrays if key.startswith("extras.")]:
        raise PnnjaxError(
            f"{path} holds the parameter {', '.join(extras)}, which is outside the matrices, so "
            "there is no certificate; fold it into them, or a bias into the constant input"
        )
    stated = {key: keys[key] for key in ("model", "activation")}
    stated["degrees"] = [_whole(k) for k in arrays["degrees"].ravel().tolist()]
    stated |= {key: arrays[key].tolist() for key in ("operations", *LAYOUT_KEYS) if key in arrays}
    with reading(path):
        stored = json.loads(single_value(arrays, "predictor", "{}")).get("network", {})
    is_as_exported = model is None and stated.items() <= stored.items()
    if is_as_exported and (frozen := frozen_network(stored, matrices)):
        return frozen
    built = build_model(stated, matrices, lambda: _layout(arrays, path), model)
    if "operations" in arrays:
        check_network(path, {"operations": single_value(arrays, "operations", "")}, built)
    return built


def _is_used(key: str) -> bool:
    known = (*_DEFAULTS, *_OTHER_KEYS, *LAYOUT_KEYS)
    return key in known or bool(re.fullmatch(r"W\d+|extras\..*", key))


def _layout(arrays: dict[str, Any], path: Path) -> tuple[list[int], int, list[int]]:
    grid, kernel, pools = (np.ravel(arrays.get(key, ())).tolist() for key in LAYOUT_KEYS)
    if len(grid) != 2 or len(kernel) != 1 or not pools:
        raise PnnjaxError(
            f"{path} holds a convolutional network without its layout; store grid (the height "
            "and width), kernel (a filter's side) and pools (one side for each convolution)"
        )
    return list(map(_whole, grid)), _whole(kernel[0]), list(map(_whole, pools))


def _depth(arrays: dict[str, Any]) -> int:
    depth = 1
    while f"W{depth + 1}" in arrays:
        depth += 1
    return depth


def _unknown_keys(
    arrays: dict[str, Any], matrices: list[Any], has_layout: bool, path: Path
) -> list[str]:
    """Warn of unknown keys, and refuse any that could be a stray layer or a bias."""
    known = {*numbered(matrices), *_DEFAULTS, *_OTHER_KEYS, *(LAYOUT_KEYS if has_layout else ())}
    unknown = [key for key in arrays if key not in known and not key.startswith("extras.")]
    sizes = {1, *(side for w in matrices for side in w.shape)}
    if stray := [key for key in unknown if _could_be_weights(key, arrays[key], sizes)]:
        others = [key for key in unknown if key not in stray]
        also = f" (and the unknown {', '.join(others)})" if others else ""
        raise PnnjaxError(
            f"{path} holds {', '.join(stray)}{also}, which could be weights outside "
            f"W1 … W{len(matrices)}; number the matrices from 1 without gaps, fold biases into "
            "a constant input, and remove what is no part of the network"
        )
    if not unknown:
        return []
    return [f"These keys of the file are unknown, and were ignored: {', '.join(unknown)}."]


def _could_be_weights(key: str, array: Any, sizes: set[int]) -> bool:
    if array.dtype.kind not in "fiuc":
        return False
    if _WEIGHT_NAME.search(key):
        return True
    return array.ndim > 0 and set(array.shape) <= sizes and not _DESCRIPTION_NAME.search(key)


def _exact(arrays: dict[str, Any], key: str) -> Any:
    if arrays[key].dtype.kind not in "fiu":
        raise PnnjaxError(f"{key} holds {arrays[key].dtype} values; store real numbers")
    return arrays[key].astype(np.float64)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
