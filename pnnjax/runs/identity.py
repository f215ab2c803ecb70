"""What stored weights say about their network, so that they never drive another one."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pnnjax.errors import PnnjaxError
from pnnjax.models.convolutional import PlainImageNetwork
from pnnjax.models.network import Network


def describe_network(model: Network) -> dict[str, Any]:
    """All that decides the output, besides the weights."""
    try:
        # A dense operation is written without its empty last field, as stored hashes have it.
        circuit = model.circuit()
        operations = circuit.operations
        steps = json.dumps([step if step.operator else step[:-1] for step in operations])
        is_polynomial = not circuit.homogeneity.other_activations
    except PnnjaxError:
        steps, is_polynomial = "unbounded", False
    return {
        "model": model.own_name(),
        **layout_of(model),
        "matrices": len(model.matrices),
        "widths": model.sizes_of([w.shape for w in model.matrices])[1:-1],
        "degrees": list(model.degrees),
        "activation": model.activation,
        "degree": model.degree,
        "operations": hashlib.sha256(steps.encode()).hexdigest()[:16],
        "polynomial": is_polynomial,
    }


def layout_of(model: Network) -> dict[str, Any]:
    """The arguments of `ImageNetwork.on` by name, or nothing for a dense network."""
    if not isinstance(model, PlainImageNetwork):
        return {}
    layout = model.layout
    return {"grid": list(layout.grid), "kernel": layout.kernel, "pools": list(layout.pools)}


def check_network(
    source: object,
    stored: Mapping[str, Any],
    model: Network,
    stated: Mapping[str, Any] | None = None,
) -> None:
    """Refuse a model, or `stated` settings, that differ from the stored description."""
    found = describe_network(model) | {"parameters": sum(w.size for w in model.matrices)}
    stored = {key: found[key] for key in stated or ()} | dict(stored)
    found |= stated or {}
    for key, value in stored.items():
        if found.get(key) == value:
            continue
        if key == "operations":
            raise PnnjaxError(
                f"the weights in {source} were trained with other operations than the "
                f"{found['model']} model has now; restore its code and its settings"
            )
        raise PnnjaxError(
            f"the weights in {source} were trained with {key} = {value!r}, and the settings give "
            f"{found.get(key)!r}; undo the change to config.toml, or train a new run"
        )
