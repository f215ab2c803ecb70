"""Names that a package imports on first use, so that work in NumPy does not wait for JAX."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def deferred(package: str, homes: Mapping[str, str], name: str) -> Any:
    """For a package's `__getattr__`. `homes` gives the module of each name, within the package."""
    if name not in homes:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return getattr(import_module(f"{package}.{homes[name]}"), name)
