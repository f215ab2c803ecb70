"""A model class together with the arguments of its constructor that are not weights.

A convolutional model needs its image layout before it has any weights: its class methods, such as
`shapes`, read `cls.layout`. The layout cannot be stored on the class, because two runs may use one
class with different images. So an `Architecture` sets a `ContextVar` to itself for the duration of
each call into the class, and `ImageNetwork.layout` is a descriptor that reads that variable. A
`ContextVar`, unlike a global, is private to each thread, and is restored after a nested call. Once
a model is built, it holds its layout as an ordinary attribute.

This module does not import the models, so it can be used without JAX.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pnnjax.models.operators import ImageLayout

_CURRENT_ARCHITECTURE: ContextVar["Architecture"] = ContextVar("architecture")


@dataclass(frozen=True)
class Architecture:
    """A stand-in for a model class: call it to build a model, or use its class methods.

    During either, an `ImageNetwork` finds this architecture's layout as `cls.layout`.
    """

    kind: type[Any]
    """The subclass of `PolynomialNetwork`."""
    layout: ImageLayout | None = None
    """The image size, kernel and poolings of a convolutional model; None for a dense one."""
    keywords: Mapping[str, object] = field(default_factory=dict, hash=False)
    """Further arguments of the constructor."""

    @staticmethod
    def current(kind: type[Any]) -> "Architecture":
        """Return the architecture that is calling into the class `kind`.

        If another class's architecture is calling, `kind` gets its layout but not its keywords. If
        none is, the result is the bare class.
        """
        caller = _CURRENT_ARCHITECTURE.get(None)
        if caller is None:
            return Architecture(kind)
        return caller if caller.kind is kind else Architecture(kind, caller.layout)

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        """Build a model, passing the stored keywords to its constructor as well."""
        return self._call_as_current(self.kind, *arguments, **{**self.keywords, **keywords})

    def __getattr__(self, name: str) -> Any:
        """Look up an attribute of the class. A method is bound to run under this layout."""
        if name.startswith("_"):  # Pickle asks for these before there is a `kind`.
            raise AttributeError(name)
        member = getattr(self.kind, name)
        return partial(self._call_as_current, member) if callable(member) else member

    def _call_as_current(
        self, function: Callable[..., Any], *arguments: object, **keywords: object
    ) -> Any:
        """Call `function` while this is the current architecture."""
        token = _CURRENT_ARCHITECTURE.set(self)
        try:
            return function(*arguments, **keywords)
        finally:
            _CURRENT_ARCHITECTURE.reset(token)
