"""Start a run from a model that the user built, and that no run's settings describe."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Params
from pnnjax.runs.description import describe_network
from pnnjax.runs.run import Run

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork
    from pnnjax.training.program import Program


def with_models_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """If `init` is a model, add the settings of its architecture that are not given."""
    model = settings.get("init")
    if isinstance(model, str | os.PathLike | Run | None):
        return dict(settings)
    from pnnjax.models import PolynomialNetwork

    if not isinstance(model, PolynomialNetwork):
        raise PnnjaxError(f"init is a {type(model).__name__}; give a run or its folder, or a model")
    found = describe_network(model)
    sizes, implied = found["widths"], {"model": type(model), "activation": model.activation}
    if model.is_convolutional:
        count = len(found["pools"])
        implied |= {"channels": sizes[:count], "kernel": found["kernel"], "pool": found["pools"]}
        # The factors of a product network are its depth, and all have the same channels.
        sizes = sizes[count:] if model.has_activations else sizes
    implied |= {"depth": len(sizes) + 1, "degree": _one_if_equal(model.degrees), "bias": False}
    if sizes and (model.has_activations or not model.is_convolutional):
        implied["width"] = _one_if_equal(sizes)
    return implied | dict(settings)


def _one_if_equal(values: Any) -> Any:
    return values[0] if len(set(values)) == 1 else tuple(values) or None


def params_of_model(model: "PolynomialNetwork", program: "Program") -> Params:
    """Take the model's parameters, if the run would compute the same function with them."""
    from pnnjax.models.base import get_extras

    if program.bias:
        raise PnnjaxError("bias cannot be added to a model given as init; leave one of them out")
    weights = tuple(np.asarray(w, np.float32) for w in model.matrices)
    if not all(np.isfinite(w).all() and w.any() for w in weights):
        raise PnnjaxError(
            "a matrix of init is zero or not finite in float32, so training could not move it; "
            "give weights of an ordinary size"
        )
    given, wanted = describe_network(model), describe_network(program.template)
    for key in ("model", "matrices", "degrees", "activation", "operations"):
        if given[key] != wanted[key]:
            raise PnnjaxError(
                f"init has another architecture: its {key} is {given[key]!r}, and this run's is "
                f"{wanted[key]!r}; leave that setting out, or give its class and keywords as model"
            )
    extras = get_extras(model).items()
    return {
        "weights": weights,
        "scalars": {},
        "extras": {name: np.asarray(value, np.float32) for name, value in extras},
    }
