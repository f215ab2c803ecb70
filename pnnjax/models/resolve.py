"""Architectures named by a string, as in a TOML file or on the command line."""

from collections.abc import Mapping
from functools import partialmethod
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pnnjax.errors import PnnjaxError
from pnnjax.models.cascade import PlainCascade
from pnnjax.models.convolutional import PlainConv, PlainConvCCP
from pnnjax.models.mlp import PlainMLP
from pnnjax.models.network import ARCHITECTURES, Network
from pnnjax.models.product import PlainCCP, PlainNCP
from pnnjax.utils.plugins import Spec, label

if TYPE_CHECKING:
    from pnnjax.models.modules import PolynomialNetwork

_PLAIN = (PlainCascade, PlainCCP, PlainNCP, PlainMLP, PlainConv, PlainConvCCP)


def registered() -> Mapping[str, type["PolynomialNetwork"]]:
    """The built-in architectures, and the others that have been defined so far, by name."""
    import_module("pnnjax.models.modules")
    return ARCHITECTURES


def plain_architecture(name: str) -> type[Network] | None:
    """The built-in of this name without Flax, unless a user's class has taken the name."""
    if name in ARCHITECTURES and not ARCHITECTURES[name].is_built_in():
        return None
    return next((kind for kind in _PLAIN if kind.name == name), None)


def is_plain(given: Any) -> bool:
    return any(given is kind for kind in _PLAIN)


def architecture(given: Any) -> type["PolynomialNetwork"]:
    """The class that is given, or that a name or an import path leads to."""
    if not isinstance(given, str):
        return _checked(given, label(given))
    if given in registered():
        return registered()[given]
    spec = Spec.parse(given, "model")
    if spec.source is None:
        raise PnnjaxError(
            f"model {given!r} is unknown; use one of {', '.join(sorted(registered()))}, "
            "or name the file that defines it, as in --model mine.py:MyNetwork"
        )
    found = spec.imported()
    if not isinstance(found, type):
        return _checked(spec.call(found), given)
    return _with_keywords(_checked(found, given), spec) if spec.called else _checked(found, given)


def _checked(kind: Any, text: str) -> type["PolynomialNetwork"]:
    from pnnjax.models.modules import PolynomialNetwork

    if not (isinstance(kind, type) and issubclass(kind, PolynomialNetwork)):
        raise PnnjaxError(
            f"the model {text!r} is no architecture; give a subclass of "
            "pnnjax.models.PolynomialNetwork, and not an instance of it"
        )
    return kind


def _with_keywords(kind: type["PolynomialNetwork"], spec: Spec) -> type["PolynomialNetwork"]:
    """A subclass whose constructor is given the text's keywords."""
    if spec.arguments:
        raise PnnjaxError(
            f"the model {spec.text!r} has arguments without names; name each, as in (factors=3)"
        )
    configured: type[PolynomialNetwork] = _configured(kind, dict(spec.keywords))
    return configured


def _configured(kind: type["PolynomialNetwork"], keywords: dict[str, Any]) -> Any:
    constructor = partialmethod(kind.__init__, **keywords)
    return kind.variant({"__init__": constructor}, _configured, keywords)
