"""Architectures named by a string, as in a TOML file or on the command line."""

from functools import partialmethod
from typing import Any

from pnnjax.errors import PnnjaxError
from pnnjax.models.network import PolynomialNetwork, registered
from pnnjax.plugins import Spec, label


def architecture(given: Any) -> type[PolynomialNetwork]:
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


def _checked(kind: Any, text: str) -> type[PolynomialNetwork]:
    if not (isinstance(kind, type) and issubclass(kind, PolynomialNetwork)):
        raise PnnjaxError(
            f"the model {text!r} is no architecture; give a subclass of "
            "pnnjax.models.PolynomialNetwork, and not an instance of it"
        )
    return kind


def _with_keywords(kind: type[PolynomialNetwork], spec: Spec) -> type[PolynomialNetwork]:
    """A subclass whose constructor is given the text's keywords."""
    if spec.arguments:
        raise PnnjaxError(
            f"the model {spec.text!r} has arguments without names; name each, as in (factors=3)"
        )
    constructor = partialmethod(kind.__init__, **spec.keywords)
    return type(kind.own_name(), (kind,), {"__init__": constructor, "__module__": kind.__module__})
