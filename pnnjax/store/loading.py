"""Open a run's folder. Nothing that its files name is imported unless the caller names it too."""

import ast
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from pnnjax.errors import PnnjaxError, warn
from pnnjax.evaluation.records import Record, read_position
from pnnjax.models.network import Params
from pnnjax.store import formats, migrate
from pnnjax.store.config import Config
from pnnjax.store.folder import RunFolder, saved_epochs
from pnnjax.store.network import (
    Description,
    StoredNetwork,
    restore_model,
)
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
    """Read a run's figures and weights. Its Flax model is built only when it is first used."""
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
    try:
        return folder.summary()
    except PnnjaxError as error:
        if isinstance(error, formats.NewerFormatError):
            raise
        warn([f"{error}. The last line of the metrics stands in for it."])
        return None


def _find_last_record(folder: RunFolder, history: list[Record], epoch: int) -> Record:
    if history and (
        read_position(history[-1]).final if folder.finished else history[-1]["epoch"] == epoch
    ):
        return history[-1]
    remedy = "remove summary.json, and " if folder.finished else ""
    reason = (
        f"the figures of {folder.path} are not in its metrics.jsonl or summary.json; {remedy}"
        f"measure them again with `pnnjax train --out {folder.path} --resume`"
    )
    return lost_record(epoch, folder.finished, reason)


def _read_weights(
    folder: RunFolder, spec: RunSpec, checkpoint: Path | None, record: Record
) -> tuple[Params, Description]:
    """Read the parameters and their description. The last checkpoint is a spare copy."""
    if not folder.finished and checkpoint is not None:
        return _checkpointed(checkpoint, read_position(record).final), spec.network
    try:
        params, network = folder.read_params("weights.npz")
        _check_weights(folder.path / "weights.npz", params, network, spec, record)
    except PnnjaxError as error:
        if (
            checkpoint is None
            or checkpoint.name != str(record["epoch"])
            or isinstance(error, formats.NewerFormatError)
        ):
            raise
        warn([f"{error}. The copy in {checkpoint} stands in for it."])
        return _checkpointed(checkpoint, True), spec.network
    return params, network


def _read_picked(folder: RunFolder, checkpoint: Path | None) -> HostArray:
    """Read the picked rows from where the weights were read. The summary's seal checks them."""
    if folder.finished:
        with suppress(PnnjaxError):
            return folder.read_arrays("weights.npz")["picked"]
    from pnnjax.store import checkpoints

    return checkpoints.read(checkpoint or folder.checkpoints).get("picked", np.zeros(0, int))


def _checkpointed(path: Path, final: bool) -> Params:
    from pnnjax.store.checkpoints import read_params

    return read_params(path, final)


def _check_weights(
    path: Path, params: Params, network: Description, spec: RunSpec, record: Record
) -> None:
    arrays = params["weights"]
    if not arrays or any(
        w.ndim != 2 or w.dtype.kind != "f" or not np.isfinite(w).all() for w in arrays
    ):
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
    """Find the stored model in a file that may have moved."""
    from pnnjax.models.base import PolynomialNetwork, model_name

    if spec.source is not None:
        return file + spec.text.strip().removeprefix(spec.source)
    found = vars(Spec(file, "model", name, file).module()).values()
    kinds = (k for k in found if isinstance(k, type) and issubclass(k, PolynomialNetwork))
    return next((kind for kind in kinds if model_name(kind) == name), f"{file}:{name}")


def lost_record(epoch: int, finished: bool, reason: str) -> Record:
    """Make a record to stand in where the weights are intact and their figures are lost."""
    figures = dict.fromkeys(("train_error", "test_error", "gap", "certificate"))
    return figures | {
        "epoch": epoch,
        "precision": "float64" if finished else "float32",
        "bounds": {},
        "lost": reason,
        "no_held_out": "the record of how the run ended is lost",
    }


class Outcome(NamedTuple):
    settings: dict[str, str | tuple[str, ...]]
    """Those that were asked for and differ from their defaults, as text."""
    status: Literal["done", "diverged", "failed", "unfinished"]
    summary: Record | None = None


def is_sweep(folder: Path) -> bool:
    return (folder / "grid.json").exists()


def read_grid(sweep: Path) -> dict[str, Any]:
    """Read a sweep's grid.json."""
    return migrate.upgrade_grid(formats.read_json(sweep / "grid.json"))


def read_outcomes(sweep: Path) -> list[Outcome]:
    """List every point of the grid, including those that left no weights."""
    grid, outcomes = read_grid(sweep), []
    for number, stored in enumerate(grid["runs"]):
        member = sweep / f"run-{number:03d}"
        asked = {
            name: _parse_setting(value) for name, value in stored.items() if name != "rows_sha256"
        }
        settings = asked | grid["labels"].get(member.name, {})
        outcomes.append(_read_member(member, settings, grid["format_version"]))
    # A default that a sweep decides for all its runs, and another sweep may decide otherwise.
    is_biased = any(
        o.summary.get("bias") for o in outcomes if o.summary and "bias" not in o.settings
    )
    return [each._replace(settings={"bias": str(is_biased), **each.settings}) for each in outcomes]


def read_outcome(run: Run) -> Outcome:
    chosen = run.config.non_defaults().items()
    asked = {name: _parse_setting(str(value)) for name, value in chosen if name not in run.decided}
    asked["bias"] = str(bool(run.config.bias))
    if run.unfinished_at is not None:
        return Outcome(asked | object_labels(run), "unfinished")
    return Outcome(asked | object_labels(run), "done", run.summary)


def object_labels(run: Run) -> dict[str, Any]:
    """Give the sweep's names for the Python objects that the run's settings all call "custom"."""
    has_objects = CUSTOM in str(run.config.non_defaults())  # A large grid takes a while to read.
    if not (has_objects and run.folder and is_sweep(run.folder.parent)):
        return {}
    labels = read_grid(run.folder.parent)["labels"]
    return dict(labels.get(run.folder.name, {}))


def _read_member(member: Path, settings: dict[str, Any], version: int) -> Outcome:
    if RunFolder(member).finished:
        try:
            (run := open_run(member)).require_figures()
        except PnnjaxError:
            return Outcome(settings, "failed")
        return Outcome(settings, "done", run.summary)
    if not (note := member.with_suffix(".failed")).exists():
        return Outcome(settings, "unfinished")
    is_marked = member.with_suffix(".diverged").exists()
    diverged = is_marked or migrate.failed_by_diverging(note.read_text("utf-8"), version)
    return Outcome(settings, "diverged" if diverged else "failed")


def _parse_setting(stored: str) -> str | tuple[str, ...]:
    """Take apart a list of settings, which was stored as Python prints it."""
    try:
        return tuple(map(str, ast.literal_eval(stored))) if stored.startswith("(") else stored
    except (ValueError, SyntaxError, TypeError):
        return stored
