"""A model class together with the arguments that are not weights."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pnnjax.models.base import PolynomialNetwork
    from pnnjax.models.convolutional import Layout

_CURRENT: ContextVar["Architecture"] = ContextVar("architecture")


@dataclass(frozen=True)
class Architecture:
    """Stands in for a model class: call it to build a model, or use its class methods.

    While it does either, an `ImageNetwork` finds this layout as `cls.layout`.
    """

    kind: type["PolynomialNetwork"]
    layout: "Layout | None" = None
    keywords: Mapping[str, object] = field(default_factory=dict, hash=False)
    """Further arguments of the constructor."""

    @staticmethod
    def current(kind: type["PolynomialNetwork"]) -> "Architecture":
        """Return the architecture that is calling into this class, or else the bare class."""
        caller = _CURRENT.get(None)
        if caller is None:
            return Architecture(kind)
        return caller if caller.kind is kind else Architecture(kind, caller.layout)

    def __call__(self, *arguments: object, **keywords: object) -> "PolynomialNetwork":
        return self._calling(self.kind, *arguments, **{**self.keywords, **keywords})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Pickle asks for these before there is a `kind`.
            raise AttributeError(name)
        member = getattr(self.kind, name)
        return partial(self._calling, member) if callable(member) else member

    def _calling(self, function: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        token = _CURRENT.set(self)
        try:
            return function(*arguments, **keywords)
        finally:
            _CURRENT.reset(token)
