"""Names that a package imports on first use, so that work in NumPy does not wait for JAX."""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any


def deferred(package: str, homes: Mapping[str, str], name: str) -> Any:
    """For a package's `__getattr__`. `homes` gives the module of each name, within the package."""
    if name not in homes:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return getattr(imported(f"{package}.{homes[name]}"), name)


def imported(module: str) -> ModuleType:
    """Import for a `__getattr__`, whose AttributeError Python would take for an absent name."""
    try:
        return import_module(module)
    except AttributeError as error:
        raise ImportError(
            f"{module} cannot be imported ({error}); if that is from JAX or Flax, install pnnjax "
            "again, to get releases of the two that work together"
        ) from error
