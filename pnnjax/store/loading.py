"""Open a stored run, or the record of a stored sweep.

Code that the files name is imported only if the caller names it too. A damaged summary is replaced
by the last record, and damaged weights by the last checkpoint, each with a warning.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pnnjax.errors import PnnjaxError, warn
from pnnjax.evaluation.records import Record, read_position
from pnnjax.models.network import Params
from pnnjax.store import formats, migrate
from pnnjax.store.config import Config
from pnnjax.store.folder import RunFolder, saved_epochs
from pnnjax.store.network import Description, StoredNetwork, restore_model
from pnnjax.store.run import PathLike, Run, RunContents
from pnnjax.store.spec import RunSpec, summarise
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.plugins import CUSTOM, Spec

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork
    from pnnjax.models.architecture import Architecture


def load(path: PathLike, model: object = None, features: object = None) -> Run:
    """Open a run folder. An unfinished run is opened at its last checkpoint.

    Args:
        path: The folder.
        model: For a run of your own architecture: its class, its file, or file.py:name.
        features: For a run with your own feature map, which predicting needs: it, or file.py:name.

    Returns:
        The run, once its weights have been checked against its settings.
    """
    run = open_run(path, model, features)
    run.model  # noqa: B018 - built now, so that a mismatch is refused here
    return run


def open_run(path: PathLike, model: object = None, features: object = None) -> Run:
    """Open a run as `load` does, but build its Flax model only when that is first used."""
    folder = RunFolder(Path(path).expanduser())
    config, epochs = folder.config(), saved_epochs(folder.checkpoints)
    if not (folder.finished or epochs):
        raise PnnjaxError(
            f"{path} has no weights yet; continue it with `pnnjax train --out {path} --resume`"
        )
    spec, history = folder.spec(config, features), folder.history()
    checkpoint = folder.checkpoints / str(epochs[-1]) if epochs else None
    summary = _read_summary(folder) if folder.finished else None
    if not folder.finished:
        history = [record for record in history if record["epoch"] <= epochs[-1]]
    record = summary or _find_last_record(folder, history, epochs[-1] if epochs else 0)
    if summary and not (history and read_position(history[-1]).final):
        history.append(summary)

    with formats.reading(folder.path):
        params, description = _read_weights(folder, spec, checkpoint, record)
        description = migrate.upgrade_network(description, record)
        build = partial(_build_run_model, folder.path, config, params, description, model)
        is_as_trained = (description, config.network_digest) == (spec.network, spec.network_digest)
        weights = StoredNetwork(params, description, build, is_as_trained and not model)
        if not summary:
            degree = description.get("degree") or build().degree
            described = replace(folder.audit(spec), network=description | {"degree": degree})
            summary = summarise(described, params, record)
        picked = _read_picked(folder, checkpoint) if spec.plan else None
    return Run(RunContents(spec, summary, history), weights, folder.path, picked)


def _read_summary(folder: RunFolder) -> Record | None:
    """Read the run's summary, or warn and return None if it is damaged."""
    try:
        return folder.summary()
    except PnnjaxError as error:
        if isinstance(error, formats.NewerFormatError):
            raise
        warn([f"{error}. The last line of the metrics stands in for it."])
        return None


def _find_last_record(folder: RunFolder, history: list[Record], epoch: int) -> Record:
    """Return the record of the weights that are being opened, or a placeholder if it is lost.

    The placeholder lets a classifier predict. It withholds the held-out bound, because it is no
    longer known whether the test rows chose where the run ended.
    """
    last = read_position(history[-1]) if history else None
    if last is not None and (last.final if folder.finished else last.epoch == epoch):
        return history[-1]
    remedy = "remove summary.json, and " if folder.finished else ""
    reason = (
        f"the figures of {folder.path} are not in its metrics.jsonl or summary.json; {remedy}"
        f"measure them again with `pnnjax train --out {folder.path} --resume`"
    )
    return dict.fromkeys(("train_error", "test_error", "gap", "certificate")) | {
        "epoch": epoch,
        "precision": "float64" if folder.finished else "float32",
        "bounds": {},
        "lost": reason,
        "no_held_out": "the record of how the run ended is lost",
    }


def _read_weights(
    folder: RunFolder, spec: RunSpec, checkpoint: Path | None, record: Record
) -> tuple[Params, Description]:
    """Read the parameters and their description, from weights.npz or else the last checkpoint."""
    if folder.finished:
        try:
            params, network = folder.read_params("weights.npz")
            _check_weights(folder.path / "weights.npz", params, network, spec, record)
            return params, network
        except PnnjaxError as error:
            has_copy = checkpoint is not None and checkpoint.name == str(record["epoch"])
            if not has_copy or isinstance(error, formats.NewerFormatError):
                raise
            warn([f"{error}. The copy in {checkpoint} stands in for it."])
    from pnnjax.store import checkpoints  # It imports JAX.

    stored = checkpoints.read(checkpoint or folder.checkpoints)
    # If the run ended there, its best parameters take precedence.
    has_ended = folder.finished or read_position(record).final
    prefix = "best." if has_ended and "best.weights.0" in stored else "params."
    return formats.gather_params(stored, prefix), spec.network


def _read_picked(folder: RunFolder, checkpoint: Path | None) -> HostArray:
    """Read the indices of the picked rows. The summary's `seal` later checks them."""
    if folder.finished:
        with suppress(PnnjaxError):
            return folder.read_arrays("weights.npz")["picked"]
    from pnnjax.store import checkpoints

    return checkpoints.read(checkpoint or folder.checkpoints).get("picked", np.zeros(0, int))


def _check_weights(
    path: Path, params: Params, network: Description, spec: RunSpec, record: Record
) -> None:
    """Refuse matrices that are not finite, or do not have the shapes that the run trained."""
    arrays = params["weights"]
    are_finite = all(w.ndim == 2 and w.dtype.kind == "f" and np.isfinite(w).all() for w in arrays)
    if not (arrays and are_finite):
        raise PnnjaxError(f"{path} does not hold finite matrices W1 … Wd; restore it from a copy")
    count = sum(w.size for w in (*arrays, *params["extras"].values()))
    fits_inputs = "grid" in network or arrays[0].shape[1] == spec.input_map.size
    fits_outputs = len(arrays[-1]) == spec.task.outputs
    shapes = tuple(w.shape for w in arrays)
    as_trained = count == record.get("parameters", count) and spec.shapes in ((), shapes)
    if not (fits_inputs and fits_outputs and as_trained):
        raise PnnjaxError(
            f"{path} holds matrices of shapes {list(shapes)}, which are not this "
            "run's; restore it from a copy"
        )


def _build_run_model(
    path: Path, config: Config, params: Params, network: Description, given: object
) -> "PolynomialNetwork":
    """Build a run's model from its settings, and check it against the stored description."""
    from pnnjax.training.learner import fit_to_images, hidden_sizes

    architecture = _find_architecture(path, config.model, network.get("model"), given)
    try:
        architecture = fit_to_images(architecture, config, network.get("grid"))
        stated = {"widths": list(hidden_sizes(architecture, config))}
        model = architecture(params["weights"], config.degree, config.activation)
    except PnnjaxError as error:
        raise PnnjaxError(
            f"the weights in {path} do not fit its settings ({error}); undo the change to "
            "config.toml, or name the model that it was trained with"
        ) from error
    restore_model(path, model, params, network, stated)
    return model


def _find_architecture(path: Path, setting: str, name: str | None, given: object) -> "Architecture":
    """Find a run's architecture. Code that only its files name is never imported."""
    from pnnjax.models.architecture import Architecture
    from pnnjax.models.registry import MODELS, resolve_model

    spec = Spec.parse(setting, "model")
    if isinstance(given, str | Path) and str(given).endswith(".py"):
        given = _find_in_file(str(given), spec, name or setting)
    if given is not None:
        return resolve_model(given)
    is_own = spec.source is not None or setting == CUSTOM
    known = MODELS.get(str(name) if is_own else setting)
    if known is not None and not spec.called:
        return Architecture(known)
    example = setting if spec.source else "FILE.py:NAME"
    raise PnnjaxError(
        f"{path} is a run of the model {name or setting!r}, which is never imported unasked; "
        f"if you trust its code, name it with --model {example!r} or model={example!r}"
    )


def _find_in_file(file: str, spec: Spec, name: str) -> object:
    """Find the run's model in a file that the user has named, which may have moved."""
    from pnnjax.models.base import PolynomialNetwork, model_name

    if spec.source is not None:
        return file + spec.text.strip().removeprefix(spec.source)
    found = vars(Spec(file, "model", name, file).module()).values()
    kinds = (k for k in found if isinstance(k, type) and issubclass(k, PolynomialNetwork))
    return next((kind for kind in kinds if model_name(kind) == name), f"{file}:{name}")


def is_sweep(folder: Path) -> bool:
    """Tell whether a folder holds a sweep."""
    return (folder / "grid.json").exists()


def read_grid(sweep: Path) -> dict[str, Any]:
    """Read a sweep's grid.json."""
    return migrate.upgrade_grid(formats.read_json(sweep / "grid.json"))


def object_labels(run: Run) -> dict[str, Any]:
    """Return the labels that a run's sweep gave to the Python objects among its settings."""
    has_objects = CUSTOM in str(run.config.non_defaults())  # A large grid takes a while to read.
    if not (has_objects and run.folder and is_sweep(run.folder.parent)):
        return {}
    labels = read_grid(run.folder.parent)["labels"]
    return dict(labels.get(run.folder.name, {}))
