"""Open a run's folder. Nothing that its files name is imported unless the caller names it too."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.errors import PnnjaxError, warn
from pnnjax.models.network import Network, Params
from pnnjax.models.resolve import architecture, is_plain, plain_architecture, registered
from pnnjax.runs import formats
from pnnjax.runs.config import Config
from pnnjax.runs.folder import RunFolder, saved_epochs
from pnnjax.runs.identity import check_network
from pnnjax.runs.migration import with_provenance
from pnnjax.runs.records import lost_record
from pnnjax.runs.run import PathLike, Run, summarise
from pnnjax.runs.setup import Setup
from pnnjax.training.architectures import hidden_sizes, laid_out
from pnnjax.training.records import Record, is_final
from pnnjax.utils.plugins import CUSTOM, Spec


def load(path: PathLike, model: Any = None) -> Run:
    """Open a run folder. An unfinished run is opened at its last checkpoint.

    Args:
        path: The folder.
        model: For a run of your own architecture: its class, its file, or file.py:name.

    Returns:
        The run, once its weights have been checked against its settings.
    """
    return _built(open_run(path, model))


def load_plain(path: PathLike, model: Any = None) -> Run:
    """`load`, for work in NumPy: a built-in network is no Flax module, and needs no JAX."""
    return _built(open_run(path, model, plain=True))


def _built(run: Run) -> Run:
    run.model  # noqa: B018 - built now, so that a mismatch is refused here
    return run


def open_run(path: PathLike, model: Any = None, *, plain: bool = False) -> Run:
    """The run with its figures. Its network is built only when it is first used."""
    folder = RunFolder(Path(path).expanduser())
    config, decided = folder.config(), folder.decided()
    epochs = saved_epochs(folder.checkpoints)
    if not (folder.finished or epochs):
        raise PnnjaxError(
            f"{path} has no weights yet; continue it with `pnnjax train --out {path} --resume`"
        )
    setup, history = folder.setup(), folder.history()
    last = folder.checkpoints / str(epochs[-1]) if epochs else None
    summary = _stored_summary(folder) if folder.finished else None
    if not folder.finished:
        history = [record for record in history if record["epoch"] <= epochs[-1]]
    record = summary or _last_record(folder, history, epochs[-1] if epochs else 0)
    if summary and not (history and is_final(history[-1])):
        history.append(summary)
    with formats.reading(folder.path):
        params, network = _weights(folder, setup, last, record)
        network = network or _implied_network(record)
        if plain and model is None:
            model = plain_architecture(config.model)
        build = partial(_network, folder.path, config, params, network, history, model)
        if not summary:
            sizes = {"degree": network.get("degree") or build().degree}
            rows = partial(folder.problem, config, setup)
            reviewed = with_provenance(setup, config, folder.path, rows)
            summary = summarise(config, reviewed, network | sizes, params, record)
    return Run(
        config, build, history, summary, setup, None, folder.path, params["scalars"], decided
    )


def _stored_summary(folder: RunFolder) -> Record | None:
    try:
        return folder.summary()
    except PnnjaxError as error:
        if isinstance(error, formats.NewerFormatError):
            raise
        warn([f"{error}. The last line of the metrics stands in for it."])
        return None


def _last_record(folder: RunFolder, history: list[Record], epoch: int) -> Record:
    if history and (is_final(history[-1]) if folder.finished else history[-1]["epoch"] == epoch):
        return history[-1]
    remedy = "remove summary.json, and " if folder.finished else ""
    reason = (
        f"the figures of {folder.path} are not in its metrics.jsonl or summary.json; {remedy}"
        f"measure them again with `pnnjax train --out {folder.path} --resume`"
    )
    return lost_record(epoch, folder.finished, reason)


def _weights(
    folder: RunFolder, setup: Setup, last: Path | None, record: Record
) -> tuple[Params, Record]:
    """The parameters and their description. The last checkpoint is a copy of weights.npz."""
    if not folder.finished and last is not None:
        return _checkpointed(last, is_final(record)), setup.network
    try:
        params, network = folder.read_params("weights.npz")
        _check_weights(folder.path / "weights.npz", params, network, setup, record)
    except PnnjaxError as error:
        if (
            last is None
            or last.name != str(record["epoch"])
            or isinstance(error, formats.NewerFormatError)
        ):
            raise
        warn([f"{error}. The copy in {last} stands in for it."])
        return _checkpointed(last, True), setup.network
    return params, network


def _checkpointed(path: Path, final: bool) -> Params:
    from pnnjax.runs.checkpoints import read_params

    return read_params(path, final)


def _check_weights(
    path: Path, params: Params, network: Record, setup: Setup, record: Record
) -> None:
    arrays = params["weights"]
    if not arrays or any(
        w.ndim != 2 or w.dtype.kind != "f" or not np.isfinite(w).all() for w in arrays
    ):
        raise PnnjaxError(f"{path} does not hold finite matrices W1 … Wd; restore it from a copy")
    count = sum(w.size for w in (*arrays, *params["extras"].values()))
    fits_inputs = "grid" in network or arrays[0].shape[1] == setup.input_map.size
    fits_outputs = len(arrays[-1]) == setup.task.outputs
    shapes = tuple(w.shape for w in arrays)
    as_trained = count == record.get("parameters", count) and setup.shapes in ((), shapes)
    if not (fits_inputs and fits_outputs and as_trained):
        raise PnnjaxError(
            f"{path} holds matrices of shapes {list(shapes)}, which are not this "
            "run's; restore it from a copy"
        )


def _implied_network(summary: Record) -> Record:
    """What a run of format 1, which has no description of its network, says about it."""
    return {key: summary[key] for key in ("model", "degree", "parameters") if summary.get(key)}


def _network(
    path: Path, config: Config, params: Params, network: Record, history: list[Record], given: Any
) -> Network:
    kind = _architecture(path, config.model, network.get("model"), given)
    try:
        kind = laid_out(kind, config, network.get("grid"))
        stated = {"widths": list(hidden_sizes(kind, config))}
        model = kind(params["weights"], config.degree, config.activation)
    except PnnjaxError as error:
        raise PnnjaxError(
            f"the weights in {path} do not fit its settings ({error}); undo the change to "
            "config.toml, or name the model that it was trained with"
        ) from error
    if set(model.extras()) != set(params["extras"]):
        raise PnnjaxError(
            f"{path} stores the parameters {sorted(params['extras'])} besides its matrices, and "
            f"the model has {sorted(model.extras())}; restore the model's code"
        )
    model = model.with_extras(params["extras"])
    check_network(path, network, model, stated)
    if history and "activation" not in network and "printed" in history[-1]["bounds"]:
        # In format 1, the bounds tell whether the activation was t^k.
        was_power = "tensor" in history[-1]["bounds"]
        if was_power != (model.activation == "power"):
            check_network(path, {"activation": "power" if was_power else "abs or relu"}, model)
    return model


def _architecture(path: Path, setting: str, name: str | None, given: Any) -> type[Network]:
    spec = Spec.parse(setting, "model")
    if isinstance(given, str | Path) and str(given).endswith(".py"):
        return _from_file(str(given), spec, name or setting)
    if given is not None:
        return given if is_plain(given) else architecture(given)
    is_own = spec.source is not None or setting == CUSTOM
    known = registered().get(str(name) if is_own else setting)
    if known is not None and not spec.called:
        return known
    example = setting if spec.source else "FILE.py:NAME"
    raise PnnjaxError(
        f"{path} is a run of the model {name or setting!r}, which is never imported unasked; "
        f"if you trust its code, name it with --model {example!r} or model={example!r}"
    )


def _from_file(file: str, spec: Spec, name: str) -> type[Network]:
    """The stored model, from a file that may have moved."""
    if spec.source is not None:
        return architecture(file + spec.text.strip().removeprefix(spec.source))
    found = vars(Spec(file, "model", name, file).module()).values()
    kinds = (kind for kind in found if isinstance(kind, type) and issubclass(kind, Network))
    return architecture(next((kind for kind in kinds if kind.own_name() == name), f"{file}:{name}"))
