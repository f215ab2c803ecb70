"""Stored weights, and the description that ties them to the network that they were trained in."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models.circuit import Circuit
from pnnjax.models.network import FrozenNetwork, Network, Params
from pnnjax.store import migrate
from pnnjax.utils.arrays import Matrix
from pnnjax.utils.plugins import CUSTOM, Spec

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork
    from pnnjax.models.architecture import Architecture

Description = dict[str, Any]
"""docs/formats.md lists its keys, under `network`."""

LAYOUT_KEYS = ("grid", "kernel", "pools")


class StoredNetwork:
    """The weights of a run or an export, which become a Flax model only if that is asked for.

    Building the model imports JAX and needs the user's own class, and most commands need neither.
    Until then the stored circuit computes the outputs.

    Args:
        params: The parameters.
        description: What was stored about their network.
        build: Builds the model with those parameters.
        use_circuit: Whether the stored circuit is known to be that of the model.
    """

    def __init__(
        self,
        params: Params,
        description: Description,
        build: Callable[[], "PolynomialNetwork"] | None,
        use_circuit: bool = False,
    ) -> None:
        self._params, self._description, self._build = params, description, build
        self._frozen = frozen_network(description, params["weights"]) if use_circuit else None
        self._model: PolynomialNetwork | None = None

    @classmethod
    def from_model(cls, model: "PolynomialNetwork", params: Params) -> Self:
        """Hold a model that is built already. `params` supplies the objective's scalars."""
        weights = cls(params, {}, None)
        weights.model = model
        return weights

    @property
    def model(self) -> "PolynomialNetwork":
        """The Flax model. Whoever holds it may change it, so from then on it alone is used."""
        if self._model is None:
            assert self._build is not None
            self._model, self._frozen = self._build(), None
        return self._model

    @model.setter
    def model(self, model: "PolynomialNetwork") -> None:
        self._model, self._frozen = model, None

    @property
    def network(self) -> Network:
        """What computes the outputs: the stored circuit if it can, and otherwise the model."""
        return self._frozen or self.model

    @property
    def params(self) -> Params:
        """The present parameters of `network`."""
        if self._frozen:
            return self._params
        from pnnjax.models.base import get_extras

        return self._params | {"weights": self.model.matrices, "extras": get_extras(self.model)}

    @property
    def description(self) -> Description:
        """The present description of `network`."""
        return self._description if self._frozen else describe_network(self.model)

    def own_architecture(self, setting: str) -> dict[str, "Architecture"]:
        """Return {"model": its architecture} if the setting `model` names a user's own, else {}."""
        spec = Spec.parse(setting, "model")
        if not (spec.source or spec.text == CUSTOM):
            return {}
        from pnnjax.models.architecture import Architecture

        kind = type(self.model)  # It is at hand only if the user has imported it.
        keywords = spec.keywords if spec.name == kind.__name__ else {}
        return {"model": Architecture(kind, keywords=keywords)}


def build_model(
    source: Path,
    description: Description,
    params: Params,
    given: object = None,
    *,
    must_match: Description | None = None,
) -> "PolynomialNetwork":
    """Build the model of an export. Code that only the file names is never imported.

    Args:
        source: The file, for messages.
        description: It has the model's name, degrees and activation, and any layout of images.
        params: The parameters.
        given: The model's class or file.py:name, if the user named it.
        must_match: The entries that the result is checked against; by default `description`.
    """
    from pnnjax.models.registry import MODELS, resolve_model

    if given is None and description["model"] not in MODELS:
        raise PnnjaxError(
            f"model {description['model']!r} is unknown; use one of {', '.join(sorted(MODELS))}, "
            "or name the file that defines it, as in --model mine.py:MyNetwork"
        )
    architecture = resolve_model(given or description["model"])
    if architecture.is_convolutional:
        grid, kernel, pools = (np.ravel(description.get(key, ())).tolist() for key in LAYOUT_KEYS)
        if len(grid) != 2 or len(kernel) != 1 or not pools:
            raise PnnjaxError(
                f"{source} holds a convolutional network without its layout; store grid (the "
                "height and width), kernel (a filter's side) and pools (one side for each "
                "convolution)"
            )
        architecture = replace(architecture, layout=architecture.on(grid, kernel[0], pools).layout)
    model = architecture(params["weights"], description["degrees"], description["activation"])
    restore_model(source, model, params, description if must_match is None else must_match)
    return model


def restore_model(
    source: Path,
    model: "PolynomialNetwork",
    params: Params,
    stored: Description,
    stated: Mapping[str, Any] | None = None,
) -> None:
    """Give a newly built model its stored extra parameters, and check it with `check_network`."""
    from pnnjax.models.base import extra_params, set_extras

    if set(extra_params(model)) != set(params["extras"]):
        raise PnnjaxError(
            f"{source} stores the parameters {sorted(params['extras'])} besides its matrices, and "
            f"the model has {sorted(extra_params(model))}; restore the model's code"
        )
    set_extras(model, params["extras"])
    if stored or stated:
        check_network(source, stored, model, stated)


def digest(text: str) -> str:
    """Return a short hash of some text."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def describe_network(model: "PolynomialNetwork") -> Description:
    """Describe everything but the weights that determines a model's output, as JSON."""
    from pnnjax.models.base import get_architecture, model_name

    try:
        circuit = model.circuit(sums=True)
        steps, is_polynomial = circuit.to_json(), not circuit.homogeneity.other_activations
    except PnnjaxError:
        steps, is_polynomial = None, False
    architecture = get_architecture(model)
    description: Description = {"model": model_name(type(model))}
    if layout := architecture.layout:
        description |= {"grid": [*layout.grid], "kernel": layout.kernel, "pools": [*layout.pools]}
    if steps is None:
        probe = _probe(model)
        if is_same_entry("probe", probe, _probe(model)):  # Not so for a model that draws noise.
            description["probe"] = probe
    return description | {
        "matrices": len(model.matrices),
        "widths": architecture.sizes_of([w.shape for w in model.matrices])[1:-1],
        "degrees": list(model.degrees),
        "activation": model.activation,
        "degree": model.degree,
        "operations": digest(steps or "unbounded"),
        "polynomial": is_polynomial,
        "circuit": steps,
    }


def _probe(model: "PolynomialNetwork") -> list[float]:
    """Run a model on made-up weights and rows, to recognise code that has no circuit."""
    from pnnjax.models.base import get_extras, set_extras

    rng = np.random.default_rng(0)
    matrices = [rng.normal(size=w.shape) / math.sqrt(w.shape[1]) for w in model.matrices]
    twin = model.with_matrices(matrices)
    set_extras(twin, {name: rng.random(np.shape(w)) for name, w in get_extras(model).items()})
    with np.errstate(all="ignore"):
        direction, log_length = twin.log_output(rng.random((4, model.count_inputs())))
    return np.nan_to_num(np.c_[direction[:, :4], log_length].ravel().astype(float)).tolist()


def is_same_entry(key: str, stored: Any, found: Any) -> bool:
    """Compare one entry of two descriptions. Another machine may round a probe differently."""
    if key != "probe":
        return bool(stored == found)
    found = found or []
    return len(found) == len(stored) and np.allclose(found, stored, rtol=1e-3, atol=1e-3)


def frozen_network(description: Description, matrices: Sequence[Matrix]) -> FrozenNetwork | None:
    """Rebuild the network from its stored circuit, with no model code and no JAX.

    None means that there is no circuit, or that it does not fit. Building the model then says why.
    """
    steps = description.get("circuit")
    if not isinstance(steps, str) or digest(steps) != description.get("operations"):
        return None
    try:
        network = FrozenNetwork.of(Circuit.from_json(steps, [w.shape for w in matrices]), matrices)
        network.log_output(np.zeros((1, network.count_inputs())))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None
    return network if len(matrices) == description.get("matrices") else None


def check_network(
    source: object,
    stored: Mapping[str, Any],
    model: "PolynomialNetwork",
    stated: Mapping[str, Any] | None = None,
) -> None:
    """Refuse a model, or `stated` settings, that differ from the stored description."""
    found = describe_network(model) | {"parameters": sum(w.size for w in model.matrices)}
    stored = {key: found[key] for key in stated or ()} | migrate.comparable_entries(stored)
    found |= stated or {}
    for key, value in stored.items():
        if is_same_entry(key, value, found.get(key)):
            continue
        if key in ("operations", "circuit", "probe"):
            raise PnnjaxError(
                f"the weights in {source} were trained with other operations than the "
                f"{found['model']} model has now; restore its code and its settings"
            )
        if key == "polynomial":  # This may be all that a description says of the activation.
            key, value = "activation", "power" if value else "abs or relu"
        raise PnnjaxError(
            f"the weights in {source} were trained with {key} = {value!r}, and the settings give "
            f"{found.get(key)!r}; undo the change to config.toml, or train a new run"
        )
