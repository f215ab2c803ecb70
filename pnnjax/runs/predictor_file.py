"""The part of an export that predicts. docs/formats.md lists its keys."""

import json
import os
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pnnjax.analysis.calibration import Calibration
from pnnjax.analysis.certificates.picked_rows import require_seal, seal
from pnnjax.analysis.intervals import Intervals
from pnnjax.analysis.predictor import Predictor
from pnnjax.data import Encoding
from pnnjax.data.input_map import InputMap
from pnnjax.data.streamed import read_archive
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Params
from pnnjax.runs import formats
from pnnjax.runs.description import LAYOUT_KEYS, Description, check_network, frozen_network
from pnnjax.runs.migration import category_faults
from pnnjax.utils.arrays import Matrix

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork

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
        about |= {"intervals": predictor.intervals.to_dict(), "seal": seal(params, None)}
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
        network, params = about["network"], formats.params_of(arrays, "W{}", first=1)
        load_model = partial(_model, path, network, params, model)
        frozen = None if model else frozen_network(network, params["weights"])
        input_map = InputMap.from_dict(about["input_map"])
        input_map = input_map if features is None else input_map.with_code(features)
        maps = Encoding.from_dict(about["encoding"]), input_map
        calibrate = partial(Calibration, **about["calibration"] or {})
        is_earlier = single_value(arrays, "format_version", 1) < 4
        withheld = category_faults(*maps).no_training_bounds if is_earlier else None
        target, intervals = (
            tuple(about["target"]),
            partial(_intervals, path, about, params, withheld),
        )
        return Predictor(frozen or load_model(), load_model, *maps, target, calibrate, intervals)


def _intervals(
    path: Path, about: dict[str, Any], params: Params, withheld: str | None
) -> Intervals:
    if "intervals" not in about:
        raise PnnjaxError(f"{path} was written before there were intervals; export its run again")
    require_seal(about["seal"], seal(params, None))
    intervals = Intervals(**about["intervals"])
    return replace(intervals, withheld=withheld, half_widths={}) if withheld else intervals


def _model(path: Path, network: Description, params: Params, given: object) -> "PolynomialNetwork":
    from pnnjax.models.base import set_extras

    def layout() -> list[Any]:
        return [network[key] for key in LAYOUT_KEYS]

    model = build_model(network, params["weights"], layout, given)
    set_extras(model, params["extras"])
    check_network(path, network, model)
    return model


def build_model(
    stated: Description, matrices: Sequence[Matrix], layout: Callable[[], Any], given: object
) -> "PolynomialNetwork":
    """Build the model that the caller names, or a known one. A file's word is never imported."""
    from pnnjax.models.modules import MODELS, resolve_model

    if given is None and stated["model"] not in MODELS:
        raise PnnjaxError(
            f"model {stated['model']!r} is unknown; use one of {', '.join(sorted(MODELS))}, "
            "or name the file that defines it, as in --model mine.py:MyNetwork"
        )
    architecture = resolve_model(given or stated["model"])
    if architecture.is_convolutional:
        architecture = replace(architecture, layout=architecture.on(*layout()).layout)
    return architecture(matrices, stated["degrees"], stated["activation"])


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
