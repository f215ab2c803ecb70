"""What stored weights say about their network, so that they never drive another one."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models.circuit import Circuit
from pnnjax.models.network import FrozenNetwork
from pnnjax.utils.arrays import Matrix

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork

Description = dict[str, Any]
"""docs/formats.md lists its keys, under `network`."""

LAYOUT_KEYS = ("grid", "kernel", "pools")
# A user's model could take these names in formats 1 and 2, and has to be renamed now.
ONCE_FREE_NAMES = ("mlp", "conv", "conv-ccp")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def describe_network(model: "PolynomialNetwork") -> Description:
    """Write down all that decides the output, besides the weights."""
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
    if steps is None and _is_same_probe(probe := _probe(model), _probe(model)):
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


def _is_same_probe(stored: list[float], found: list[float] | None) -> bool:
    found = found or []
    return len(found) == len(stored) and np.allclose(found, stored, rtol=1e-3, atol=1e-3)


def is_same_entry(key: str, stored: Any, found: Any) -> bool:
    """Compare one entry of two descriptions. Another machine may round a probe differently."""
    return _is_same_probe(stored, found) if key == "probe" else bool(stored == found)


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
    stored = {key: found[key] for key in stated or ()} | dict(stored)
    found |= stated or {}
    if stored.get("model") in ONCE_FREE_NAMES and "circuit" not in stored:
        del stored["model"]
    for key, value in stored.items():
        if is_same_entry(key, value, found.get(key)):
            continue
        if key in ("operations", "circuit", "probe"):
            raise PnnjaxError(
                f"the weights in {source} were trained with other operations than the "
                f"{found['model']} model has now; restore its code and its settings"
            )
        if key == "polynomial":  # Format 1 tells no more of the activation than this.
            key, value = "activation", "power" if value else "abs or relu"
        raise PnnjaxError(
            f"the weights in {source} were trained with {key} = {value!r}, and the settings give "
            f"{found.get(key)!r}; undo the change to config.toml, or train a new run"
        )
