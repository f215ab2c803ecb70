"""Find a model by its name, its import path or its class.

Importing this module defines the built-in models, which enters them in `MODELS`.
"""

from pnnjax.errors import PnnjaxError
from pnnjax.models.architecture import Architecture
from pnnjax.models.base import MODELS, PolynomialNetwork
from pnnjax.models.conv import Conv, ConvCCP, ImageNetwork
from pnnjax.models.dense import CCP, MLP, NCP, Cascade
from pnnjax.utils.plugins import Spec, label

__all__ = [
    "CCP",
    "MLP",
    "MODELS",
    "NCP",
    "Cascade",
    "Conv",
    "ConvCCP",
    "ImageNetwork",
    "PolynomialNetwork",
    "resolve_model",
]


def resolve_model(given: object) -> Architecture:
    """Turn the value of the `model` setting into an `Architecture`.

    Args:
        given: A name in `MODELS`, an import path such as "mine.py:Net(factors=3)", a subclass of
            `PolynomialNetwork`, or an `Architecture`. Importing runs the file's code.

    Returns:
        The architecture.

    >>> resolve_model("cascade").kind.__name__
    'Cascade'
    """
    if not isinstance(given, str):
        return _checked(given, label(given))
    if given in MODELS:
        return Architecture(MODELS[given])
    spec = Spec.parse(given, "model")
    if spec.source is None:
        raise PnnjaxError(
            f"model {given!r} is unknown; use one of {', '.join(sorted(MODELS))}, "
            "or name the file that defines it, as in --model mine.py:MyNetwork"
        )
    found = spec.imported()
    if not isinstance(found, type):
        return _checked(spec.call(found), given)
    if spec.arguments:
        raise PnnjaxError(
            f"the model {spec.text!r} has arguments without names; name each, as in (factors=3)"
        )
    return Architecture(_checked(found, given).kind, keywords=spec.keywords)


def _checked(kind: object, text: str) -> Architecture:
    """Wrap a model class as an `Architecture`, and refuse anything else."""
    if isinstance(kind, Architecture):
        return kind
    if not (isinstance(kind, type) and issubclass(kind, PolynomialNetwork)):
        raise PnnjaxError(
            f"the model {text!r} is no architecture; give a subclass of "
            "pnnjax.models.PolynomialNetwork, and not an instance of it"
        )
    return Architecture(kind)
