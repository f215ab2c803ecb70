"""Open a run's folder. Nothing that its files name is imported unless the caller names it too."""

from functools import partial
from pathlib import Path
from typing import Any

from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.models.network import registered
from pnnjax.models.resolve import architecture
from pnnjax.plugins import CUSTOM, Spec
from pnnjax.runs import checkpoints, formats
from pnnjax.runs.config import Config
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.identity import check_network
from pnnjax.runs.run import PathLike, Run, summarise
from pnnjax.training.architectures import hidden_sizes, laid_out
from pnnjax.training.metrics.base import Record
from pnnjax.training.optimizers import Params


def load(path: PathLike, model: Any = None) -> Run:
    """Open a run folder. An unfinished run is opened at its last checkpoint.

    Args:
        path: The folder.
        model: For a run of your own architecture: its class, its file, or file.py:name.

    Returns:
        The run, once its weights have been checked against its settings.
    """
    run = open_run(path, model)
    run.model  # noqa: B018 - built now, so that a mismatch is refused here
    return run


def open_run(path: PathLike, model: Any = None) -> Run:
    """The run with its figures. Its network is built only when it is first used."""
    folder = RunFolder(Path(path))
    config, decided = folder.config(), folder.decided()
    epochs = checkpoints.saved_epochs(folder.checkpoints)
    if not (folder.finished or epochs):
        raise PnnjaxError(f"{path} has no weights yet; continue it with `pnnjax train --resume`")
    setup, history = folder.setup(), folder.history()
    with formats.reading(folder.path):
        if folder.finished:
            params, network = folder.read_params("weights.npz")
            summary = formats.read_json(folder.path / "summary.json")
        else:
            history = [record for record in history if record["epoch"] <= epochs[-1]]
            params = checkpoints.read_params(folder.checkpoints / str(epochs[-1]), history[-1])
            network, summary = setup.network, {}
        network = network or _implied_network(summary)
        build = partial(_network, folder.path, config, params, network, history, model)
        if not summary:
            sizes = {"degree": network.get("degree") or build().degree}
            summary = summarise(config, setup, network | sizes, params, history[-1])
    return Run(
        config, build, history, summary, setup, None, folder.path, params["scalars"], decided
    )


def _implied_network(summary: Record) -> Record:
    """What a run of format 1, which has no description of its network, says about it."""
    return {key: summary[key] for key in ("model", "degree", "parameters") if key in summary}


def _network(
    path: Path, config: Config, params: Params, network: Record, history: list[Record], given: Any
) -> PolynomialNetwork:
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


def _architecture(
    path: Path, setting: str, name: str | None, given: Any
) -> type[PolynomialNetwork]:
    spec = Spec.parse(setting, "model")
    if isinstance(given, str | Path) and str(given).endswith(".py"):
        return _from_file(str(given), spec, name or setting)
    if given is not None:
        return architecture(given)
    is_own = spec.source is not None or setting == CUSTOM
    known = registered().get(str(name) if is_own else setting)
    if known is not None and not spec.called:
        return known
    example = setting if spec.source else "FILE.py:NAME"
    raise PnnjaxError(
        f"{path} is a run of the model {name or setting!r}, which is never imported unasked; "
        f"if you trust its code, name it with --model {example!r} or model={example!r}"
    )


def _from_file(file: str, spec: Spec, name: str) -> type[PolynomialNetwork]:
    """The stored model, from a file that may have moved."""
    if spec.source is not None:
        return architecture(file + spec.text.strip().removeprefix(spec.source))
    found = vars(Spec(file, "model", name, file).module()).values()
    kinds = (
        kind for kind in found if isinstance(kind, type) and issubclass(kind, PolynomialNetwork)
    )
    return architecture(next((kind for kind in kinds if kind.own_name() == name), f"{file}:{name}"))
