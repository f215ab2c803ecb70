"""The part of an export that predicts. docs/formats.md lists its keys."""

import json
import os
import re
import zipfile
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.analysis.predictor import Predictor
from pnnjax.data import Encoding
from pnnjax.data.input_map import InputMap
from pnnjax.data.streamed import read_archive
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.calibration import Calibration
from pnnjax.evaluation.guarantees import digest_weights, require_same_weights
from pnnjax.evaluation.intervals import Intervals, OutputScale
from pnnjax.models.network import Params
from pnnjax.store import formats, migrate
from pnnjax.store.network import (
    Description,
    StoredNetwork,
    build_model,
)

_FOR_PREDICTING = re.compile(r"W\d+|extras\..*|predictor|format_version")


def predictor_arrays(predictor: Predictor, params: Params, network: Description) -> dict[str, Any]:
    about = {
        "network": network,
        "steps": network["circuit"] and predictor.network.to_frozen(sums=True).circuit.operations,
        "encoding": predictor.encoding.to_dict(),
        "input_map": predictor.input_map.to_dict(),
        "target": predictor.target,
        "calibration": predictor.classes and predictor.calibration._asdict(),
    }
    if predictor.classes is None:
        about |= {"intervals": asdict(predictor.intervals), "seal": digest_weights(params, None)}
    extras = {f"extras.{name}": np.asarray(value) for name, value in params["extras"].items()}
    arrays = formats.numbered(params["weights"]) | extras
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
    with formats.reading(path):
        about = json.loads(arrays["predictor"].item())
        description, params = about["network"], formats.params_of(arrays, "W{}", first=1)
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
            target=OutputScale(*about["target"]),
            calibrate=partial(Calibration, **about["calibration"] or {}),
            load_intervals=partial(_read_intervals, path, about, params),
        )


def _read_intervals(path: Path, about: dict[str, Any], params: Params) -> Intervals:
    if "intervals" not in about:
        raise PnnjaxError(f"{path} was written before there were intervals; export its run again")
    require_same_weights(about["seal"], params, None)
    return Intervals(**about["intervals"])


def read_export(path: Path, is_wanted: Callable[[str], object]) -> dict[str, Any]:
    if path.is_file() and not zipfile.is_zipfile(path):
        raise PnnjaxError(f"{path} is damaged or not an NPZ file; export it again")
    with formats.reading(path):
        try:
            arrays = read_archive(path, is_wanted)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise PnnjaxError(
                f"{path} holds pickled objects, which are never loaded; store plain arrays"
            ) from None
    formats.check_version(single_value(arrays, "format_version", formats.FORMAT_VERSION), path)
    return arrays


def single_value(arrays: dict[str, Any], key: str, default: Any) -> Any:
    if key not in arrays:
        return default
    if arrays[key].size != 1:
        raise PnnjaxError(f"{key} has shape {arrays[key].shape}; store a single value")
    value = arrays[key].item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value
