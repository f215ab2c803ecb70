"""What stored weights say about their network, so that they never drive another one."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork


def describe_network(model: PolynomialNetwork) -> dict[str, Any]:
    """All that decides the output, besides the weights."""
    try:
        steps = json.dumps(model.circuit().operations)
    except PnnjaxError:
        steps = "unbounded"
    return {
        "model": model.own_name(),
        "matrices": len(model.matrices),
        "widths": model.sizes_of([w.shape for w in model.matrices])[1:-1],
        "degrees": list(model.degrees),
        "activation": model.activation,
        "degree": model.degree,
        "operations": hashlib.sha256(steps.encode()).hexdigest()[:16],
    }


def check_network(
    source: object,
    stored: Mapping[str, Any],
    model: PolynomialNetwork,
    stated: Mapping[str, Any] | None = None,
) -> None:
    """Refuse a model, or `stated` settings, that differ from the stored description."""
    found = describe_network(model) | {"parameters": sum(w.size for w in model.matrices)}
    stored = {key: found[key] for key in stated or ()} | dict(stored)
    found |= stated or {}
    for key, value in stored.items():
        if found[key] == value:
            continue
        if key == "operations":
            raise PnnjaxError(
                f"the weights in {source} were trained with other operations than the "
                f"{found['model']} model has now; restore its code and its settings"
            )
        raise PnnjaxError(
            f"the weights in {source} were trained with {key} = {value!r}, and the settings give "
            f"{found[key]!r}; undo the change to config.toml, or train a new run"
        )
