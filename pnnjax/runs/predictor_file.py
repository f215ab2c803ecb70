"""The part of an export that predicts. docs/formats.md lists its keys."""

import json
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.analysis.calibration import Calibration
from pnnjax.analysis.predictor import Predictor
from pnnjax.data import Encoding
from pnnjax.data.input_map import InputMap
from pnnjax.errors import PnnjaxError
from pnnjax.models.convolutional import PlainImageNetwork
from pnnjax.runs import formats
from pnnjax.runs.export import read_export, stored_architecture
from pnnjax.runs.identity import check_network, describe_network

_FOR_PREDICTING = re.compile(r"W\d+|extras\..*|predictor|format_version")


def predictor_arrays(predictor: Predictor) -> dict[str, Any]:
    model = predictor.model
    try:
        steps = model.circuit().operations
    except PnnjaxError:
        steps = None
    about = {
        "network": describe_network(model),
        "steps": steps,
        "encoding": predictor.encoding.to_dict(),
        "input_map": predictor.input_map.to_dict(),
        "target": predictor.target,
        "calibration": predictor.classes and predictor.calibration._asdict(),
    }
    extras = {f"extras.{name}": np.asarray(value) for name, value in model.extras().items()}
    arrays = formats.numbered(model.matrices) | extras
    return arrays | {"predictor": json.dumps(about, allow_nan=False)}


def load_predictor(path: str | os.PathLike[str], model: Any = None) -> Predictor:
    """Open a file that `Run.export` wrote.

    Args:
        path: The NPZ file.
        model: For your own architecture: its class, or file.py:name.

    Returns:
        An object with `predict`, `predict_proba`, `logits` and `inputs`, as a run has them.
    """
    return read_predictor(Path(path), model, plain=False)


def read_predictor(path: Path, model: Any, *, plain: bool) -> Predictor:
    """With `plain`, a built-in network is no Flax module, and needs no JAX."""
    arrays = read_export(path.expanduser(), _FOR_PREDICTING.fullmatch)
    if "predictor" not in arrays:
        raise PnnjaxError(f"{path} has no input map, so it cannot predict; export its run again")
    with formats.reading(path):
        about = json.loads(arrays["predictor"].item())
        network, params = about["network"], formats.params_of(arrays, "W{}", first=1)
        kind = stored_architecture(network["model"], model, plain=plain)
        if issubclass(kind, PlainImageNetwork):
            kind = kind.on(network["grid"], network["kernel"], network["pools"])
        built = kind(params["weights"], network["degrees"], network["activation"])
        check_network(path, network, built.with_extras(params["extras"]))
        maps = Encoding.from_dict(about["encoding"]), InputMap.from_dict(about["input_map"])
        calibrate = partial(Calibration, **about["calibration"] or {})
        return Predictor(built, *maps, tuple(about["target"]), calibrate)
