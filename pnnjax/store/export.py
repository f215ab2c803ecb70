"""Write and read an export, which is one NPZ file. docs/formats.md lists its keys.

An export has up to two parts. `load_predictor` reads the part that predicts, which holds no rows.
`certify_export` reads the part that certifies, which holds the rows. Anybody may write that second
part by hand, so nothing in it is taken on trust that can be checked.
"""

import json
import os
import re
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from pnnjax.analysis.certification import Certification, certify_network
from pnnjax.analysis.predictor import Predictor
from pnnjax.bounds import Result, Sample, printed_bound, theorem_radii
from pnnjax.bounds.checks import count, probability
from pnnjax.data import Encoding
from pnnjax.data.input_map import InputMap, LazyInputs
from pnnjax.data.provenance import Provenance
from pnnjax.data.streamed import read_archive
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.evaluation.budget import PICKING_ASSUMPTIONS, Budget, Withheld
from pnnjax.evaluation.guarantees import digest_weights, require_same_weights
from pnnjax.evaluation.intervals import Intervals, OutputScale
from pnnjax.evaluation.measurements import Measurements, RegressionMeasurements
from pnnjax.evaluation.outputs import Calibration
from pnnjax.evaluation.problem import (
    Classification,
    Problem,
    Regression,
    audit_rows,
    check_network_fits,
    check_rows,
    make_task,
)
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models.network import Network, Params, require_gram_budget
from pnnjax.store import migrate
from pnnjax.store.formats import (
    FORMAT_VERSION,
    check_version,
    gather_params,
    name_matrices,
    reading,
)
from pnnjax.store.network import LAYOUT_KEYS, Description, StoredNetwork, build_model
from pnnjax.store.spec import RunSpec
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import take_rows

_FOR_PREDICTING = re.compile(r"W\d+|extras\..*|predictor|format_version")

_DEFAULTS = {"model": "cascade", "activation": "power", "delta_divisor": 1}
# The keys that certifying knows, besides those of the parameters and of a convolution's layout.
_KNOWN_KEYS = {
    *_DEFAULTS,
    *("degrees", "x", "y", "x_test", "y_test", "delta", "task", "log_gain", "p", "radii"),
    *("format_version", "libraries", "operations", "x_reserved", "choices", "directions"),
    *("unused_columns", "lost_categories", "provenance", "predictor", "picked", "seal"),
    *("robust", "raw", "raw_test"),
}
_TRAINED_AS_STATED = (
    "The network was trained on the file's picked rows alone. `certify --retrain` checks that, on "
    "its run's folder."
)
_WEIGHT_NAME = re.compile(
    r"bias|weight|intercept|coef|kernel|offset|shift|(^|[^a-z])(w|b)_?\d*$", re.IGNORECASE
)
# These often have one entry for each output or input, and are plainly no weights.
_DESCRIPTION_NAME = re.compile(r"class|label|name|width|size|shape", re.IGNORECASE)


def predictor_arrays(predictor: Predictor, params: Params, network: Description) -> dict[str, Any]:
    """Gather the arrays of an export's predicting part: the weights, and the maps as JSON."""
    about = {
        "network": network,
        "steps": network["circuit"] and predictor.network.to_frozen(sums=True).circuit.operations,
        "encoding": predictor.encoding.to_dict(),
        "input_map": predictor.input_map.to_dict(),
        "target": predictor.target[:3],
        "prediction_limits": predictor.target.limits,
        "calibration": predictor.classes and predictor.calibration._asdict(),
    }
    if predictor.classes is None:
        about |= {"intervals": asdict(predictor.intervals), "seal": digest_weights(params, None)}
    extras = {f"extras.{name}": np.asarray(value) for name, value in params["extras"].items()}
    arrays = name_matrices(params["weights"]) | extras
    return arrays | {"predictor": json.dumps(about, allow_nan=False)}


def load_predictor(
    path: str | os.PathLike[str], model: object = None, features: object = None
) -> Predictor:
    """Open a file that `Run.export` wrote.

    Args:
        path: The NPZ file.
        model: For your own architecture: its class, or file.py:name. Predicting needs it only if
            the model goes beyond `Signal`'s operations, or uses `activate`.
        features: If the run had a feature map of your own: it, or file.py:name.

    Returns:
        An object with `predict`, `predict_proba`, `logits` and `inputs`, as a run has them.
    """
    path = Path(path).expanduser()
    arrays = read_export(path, _FOR_PREDICTING.fullmatch)
    if "predictor" not in arrays:
        raise PnnjaxError(f"{path} has no input map, so it cannot predict; export its run again")
    with reading(path):
        about = json.loads(arrays["predictor"].item())
        description, params = about["network"], gather_params(arrays)
        build = partial(build_model, path, description, params, model)
        weights = StoredNetwork(params, description, build, use_circuit=not model)
        encoding = Encoding.from_dict(about["encoding"])
        input_map = InputMap.from_dict(about["input_map"])
        version = single_value(arrays, "format_version", 1)
        about = migrate.upgrade_predictor(about, version, encoding, input_map)
        return Predictor(
            network=weights.network,
            load_model=partial(getattr, weights, "model"),
            encoding=encoding,
            input_map=input_map if features is None else input_map.with_code(features),
            target=OutputScale(*about["target"])._replace(limits=about.get("prediction_limits")),
            calibrate=partial(Calibration, **about["calibration"] or {}),
            load_intervals=partial(_read_intervals, path, about, params),
        )


def _read_intervals(path: Path, about: dict[str, Any], params: Params) -> Intervals:
    """Read an export's intervals, and refuse them unless they belong to its weights."""
    if "intervals" not in about:
        raise PnnjaxError(f"{path} was written before there were intervals; export its run again")
    require_same_weights(about["seal"], params, None)
    return Intervals(**about["intervals"])


def read_export(path: Path, is_wanted: Callable[[str], object]) -> dict[str, Any]:
    """Read an export's arrays. One whose name fails `is_wanted` is read as zeros of its shape."""
    if path.is_file() and not zipfile.is_zipfile(path):
        raise PnnjaxError(f"{path} is damaged or not an NPZ file; export it again")
    with reading(path):
        try:
            arrays = read_archive(path, is_wanted)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise PnnjaxError(
                f"{path} holds pickled objects, which are never loaded; store plain arrays"
            ) from None
    check_version(single_value(arrays, "format_version", FORMAT_VERSION), path)
    return arrays


def single_value(arrays: dict[str, Any], key: str, default: Any) -> Any:
    """Return the one value that is stored under a key, or `default` if the key is absent."""
    if key not in arrays:
        return default
    if arrays[key].size != 1:
        raise PnnjaxError(f"{key} has shape {arrays[key].shape}; store a single value")
    value = arrays[key].item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def arrays_to_certify(
    weights: StoredNetwork,
    spec: RunSpec,
    problem: Problem,
    found: Measurements,
    choices: Mapping[str, Any],
) -> dict[str, Any]:
    """Gather a run's rows and all else that rechecking it needs, besides its weights.

    `choices` has the numbers that its certificates were computed with.
    """
    network, budget = weights.description, spec.budget
    x, y = problem.counted
    # Whoever rechecks the file with NumPy would take any test rows in it for unseen ones.
    tested = slice(0 if budget.provenance.no_held_out else None)
    described = ("model", "activation", "operations", *LAYOUT_KEYS)
    arrays = {key: network[key] for key in described if key in network} | {
        "degrees": np.array(network["degrees"], np.int64),
        "p": spec.config.p,
        "radii": [layer.radius for layer in found.layers],
        "task": problem.task.name,
        "delta": budget.delta,
        # A float, as the divisor can be beyond int64; a power of two stays exact.
        "delta_divisor": float(budget.divisor("picked" if spec.plan else "train")),
        "provenance": json.dumps(budget.provenance.to_dict()),
        "x": x,
        "y": y,
        "x_reserved": problem.x_reserved,
        "x_test": take_rows(problem.x_test, tested),
        "y_test": problem.y_test[tested],
    }
    if "certificate" in choices and spec.plan is None:
        arrays["choices"] = json.dumps(choices)
        geometry = problem.geometry(weights.network.to_frozen().circuit.degree)
        arrays["directions"] = len(geometry.directions.spectrum)
    if problem.threat:
        raws = {"raw": x, "raw_test": arrays["x_test"]}
        arrays |= {key: cast(LazyInputs, rows).raw for key, rows in raws.items()}
        arrays["robust"] = problem.threat.epsilon
    if problem.unused_columns:
        arrays["unused_columns"] = problem.unused_columns
    if spec.encoding.indicator.any():
        arrays["lost_categories"] = True
    if isinstance(found.task, RegressionMeasurements):
        arrays["log_gain"] = found.task.log_gain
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
        model: For your own architecture: its class, or file.py:name. What the file itself
            names is never imported.
        assume_independent: State that the rows are independent draws, as for `Config`.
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
    if ("x_test" in arrays) != ("y_test" in arrays):
        raise PnnjaxError(f"{path} has only one of x_test and y_test; store both or neither")
    classifies = single_value(arrays, "task", "classification") == "classification"
    depth = len(gather_params(arrays)["weights"])
    matrices = [_read_matrix(arrays, f"W{j}") for j in range(1, depth + 1)]
    # Picks, attacks and intervals are about the very function that predicts, whatever it is.
    needs_predictor = "picked" in arrays or "robust" in arrays or not classifies
    predictor = load_predictor(path, model) if needs_predictor else None
    network = predictor.network if predictor else _read_network(arrays, matrices, model, path)
    if predictor is None:
        require_gram_budget(network, "a certificate")
    unknown = _check_unknown_keys(arrays, matrices, network.is_convolutional, path)

    problem = _read_problem(arrays, network, predictor, path)
    with reading(path):
        missed, notes = migrate.audit_export(arrays, problem)
    budget = Budget.from_divisor(
        probability("delta", single_value(arrays, "delta", 0.05) if delta is None else delta),
        _read_provenance(arrays, problem, assume_independent, path).merge(missed),
        count("candidates", _to_integer(single_value(arrays, "delta_divisor", 1))),
    )
    evaluation = Evaluation(
        network=network,
        problem=problem,
        budget=budget,
        log_gain=predictor.target.log_gain if predictor else 0.0,
        picked=_read_picks(arrays, path),
    )
    found = certify_network(evaluation, certificates)
    if isinstance(found, Certification) and not isinstance(budget.share("train"), Withheld):
        p = single_value(arrays, "p", 2.0)
        found = replace(found, complexities=_compute_printed_bound(network, problem, p))

    absent = [(key, value) for key, value in _DEFAULTS.items() if key not in arrays]
    notes = [*(f"The file has no {key}: {value} was assumed." for key, value in absent), *notes]
    if "picked" in arrays:
        notes += [*PICKING_ASSUMPTIONS, _TRAINED_AS_STATED]
    warnings = (*found.warnings, *unknown)
    warn(warnings, ReportedWarning)
    return replace(found, assumptions=(*found.assumptions, *notes), warnings=warnings)


def _compute_printed_bound(network: Network, problem: Problem, p: float) -> dict[str, Result]:
    """Evaluate Theorem 4.3 for these rows, if the network is a dense chain as in the paper."""
    try:
        degrees = network.to_frozen().circuit.chain_degrees
    except PnnjaxError:
        return {}
    if degrees is None or 1 in degrees:
        return {}
    # With the first radius at 1/(2B), the value is the same for every B.
    sample = Sample.worst_case(problem.rows, problem.x.shape[1], p)
    return {"printed": printed_bound(sample, theorem_radii(degrees), degrees, p)}


def _read_problem(
    arrays: dict[str, Any], network: Network, predictor: Predictor | None, path: Path
) -> Problem:
    """Check the file's rows against its network, and give them their labels or their scale."""
    is_regression = predictor is not None and predictor.classes is None
    rows = [arrays.get(key) for key in ("x_test", "y_test", "x_reserved")]
    task = Regression.name if is_regression else Classification.name
    problem = check_rows(arrays["x"], arrays["y"], *rows, task=task)
    for key, checked in (("y", problem.y), ("y_test", problem.y_test)):
        if len(checked) and arrays[key].shape != checked.shape:
            raise PnnjaxError(f"{key} has shape {arrays[key].shape}; give {len(checked)} targets")
    problem = check_network_fits(problem, network, allow_unknown_test_class="predictor" in arrays)
    if predictor is not None:
        centre, scale, _, limits = predictor.target
        problem = replace(problem, task=make_task(predictor.classes, centre, scale, limits))
    elif labels := _read_json(arrays, "predictor", path).get("encoding", {}).get("classes"):
        problem = replace(problem, task=Classification(tuple(labels)))
    if predictor is not None and "robust" in arrays:
        with reading(path):
            x, x_test = (
                LazyInputs(arrays[key], predictor.input_map) for key in ("raw", "raw_test")
            )
        if (len(x), len(x_test)) != (len(problem.y), len(problem.y_test)):
            raise PnnjaxError(f"{path} has other raw rows than labels; export its run again")
        threat = predictor.threat(single_value(arrays, "robust", 0.0))
        problem = replace(problem, x=x, x_test=x_test, threat=threat)
    unused = count("unused_columns", _to_integer(single_value(arrays, "unused_columns", 0)), 0)
    return replace(problem, unused_columns=unused)


def _read_picks(arrays: dict[str, Any], path: Path) -> HostArray | None:
    """Read the picked rows, if there are any, and check that they belong to these weights."""
    if "picked" not in arrays:
        return None
    with reading(path):
        params = gather_params(arrays)
        require_same_weights(single_value(arrays, "seal", ""), params, arrays["picked"])
    return arrays["picked"]


def _read_json(arrays: dict[str, Any], key: str, path: Path) -> dict[str, Any]:
    """Parse the JSON that is stored under a key. An absent key gives an empty mapping."""
    with reading(path):
        return json.loads(single_value(arrays, key, "{}"))


def _read_provenance(
    arrays: dict[str, Any], problem: Problem, assume_independent: bool, path: Path
) -> Provenance:
    """Check the file's rows, and add what its run knew that they do not show."""
    found = audit_rows(problem, assume_independent)
    if "provenance" not in arrays:
        return found
    with reading(path):
        stored = Provenance.from_dict(_read_json(arrays, "provenance", path))
    # Rows that differ may have equal inputs, and only the raw columns show what chance gives.
    if "lost_categories" in arrays or "unused_columns" in arrays or stored.repeats_by_chance:
        found = Provenance()
    return replace(
        stored,
        seen_test_rows=tuple(row for row in stored.seen_test_rows if row < len(problem.y_test)),
        assume_independent=assume_independent or stored.assume_independent,
    ).merge(found)


def _read_network(
    arrays: dict[str, Any], matrices: list[Any], model: object, path: Path
) -> Network:
    """Use the file's stored circuit if it agrees with the plain keys, or else build the model."""
    if extras := [key.removeprefix("extras.") for key in arrays if key.startswith("extras.")]:
        raise PnnjaxError(
            f"{path} holds the parameter {', '.join(extras)}, which is outside the matrices, so "
            "there is no certificate; fold it into them, or a bias into the constant input"
        )
    stated = {key: single_value(arrays, key, _DEFAULTS[key]) for key in ("model", "activation")}
    stated["degrees"] = _to_integer(arrays["degrees"].ravel().tolist())
    stated |= {key: _to_integer(arrays[key].tolist()) for key in LAYOUT_KEYS if key in arrays}
    operations = {key: single_value(arrays, key, "") for key in arrays.keys() & {"operations"}}
    stored = _read_json(arrays, "predictor", path).get("network", {})
    params = Params(weights=tuple(matrices), scalars={}, extras={})
    build = partial(build_model, path, stated, params, model, must_match=operations)
    is_as_exported = model is None and (stated | operations).items() <= stored.items()
    return StoredNetwork(params, stored, build, use_circuit=is_as_exported).network


def _is_used(key: str) -> bool:
    """Tell whether certifying uses the array of this name."""
    return key in (*_KNOWN_KEYS, *LAYOUT_KEYS) or bool(_FOR_PREDICTING.fullmatch(key))


def _check_unknown_keys(
    arrays: dict[str, Any], matrices: list[Any], has_layout: bool, path: Path
) -> list[str]:
    """Return a warning about unknown keys, and refuse any that could be a layer or a bias."""
    known = {*name_matrices(matrices), *_KNOWN_KEYS, *(LAYOUT_KEYS if has_layout else ())}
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
    """Guess from its name and its shape whether an unknown array is part of the network."""
    if array.dtype.kind not in "fiuc":
        return False
    if _WEIGHT_NAME.search(key):
        return True
    return array.ndim > 0 and set(array.shape) <= sizes and not _DESCRIPTION_NAME.search(key)


def _read_matrix(arrays: dict[str, Any], key: str) -> Any:
    """Convert a stored matrix to float64, and refuse one that is not of real numbers."""
    if arrays[key].dtype.kind not in "fiu":
        raise PnnjaxError(f"{key} holds {arrays[key].dtype} values; store real numbers")
    return arrays[key].astype(np.float64)


def _to_integer(value: Any) -> Any:
    """Turn a float that is a whole number into an integer, also within a list."""
    if isinstance(value, list):
        return [_to_integer(entry) for entry in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
