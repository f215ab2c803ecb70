"""The built-in models, and how a name in a TOML file or on the command line leads to any model."""

from pnnjax.errors import PnnjaxError
from pnnjax.models.architecture import Architecture
from pnnjax.models.base import MODELS, PolynomialNetwork
from pnnjax.models.cascade import Cascade
from pnnjax.models.convolutional import Conv, ConvCCP, ImageNetwork
from pnnjax.models.mlp import MLP
from pnnjax.models.product import CCP, NCP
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
    """Find the architecture for a class, a name or an import path."""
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
    if isinstance(kind, Architecture):
        return kind
    if not (isinstance(kind, type) and issubclass(kind, PolynomialNetwork)):
        raise PnnjaxError(
            f"the model {text!r} is no architecture; give a subclass of "
            "pnnjax.models.PolynomialNetwork, and not an instance of it"
        )
    return Architecture(kind)
