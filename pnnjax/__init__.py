"""Norm-constrained polynomial neural networks, with bounds and certificates."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pnnjax.errors import PnnjaxError, PnnjaxWarning

if TYPE_CHECKING:
    from pnnjax.api.report import write_report
    from pnnjax.api.sweep import sweep
    from pnnjax.api.train import train
    from pnnjax.runs.config import Config
    from pnnjax.runs.export import certify_export
    from pnnjax.runs.run import Run, load
    from pnnjax.runs.sweep_folder import Sweep

__all__ = [
    "Config",
    "PnnjaxError",
    "PnnjaxWarning",
    "Run",
    "Sweep",
    "certify_export",
    "load",
    "sweep",
    "train",
    "write_report",
]

# Imported on first use, so that formulas and `pnnjax bound` do not wait for JAX.
_HOMES = {
    "Config": "runs.config",
    "Run": "runs.run",
    "Sweep": "runs.sweep_folder",
    "certify_export": "runs.export",
    "load": "runs.run",
    "sweep": "api.sweep",
    "train": "api.train",
    "write_report": "api.report",
}
_PACKAGES = ("analysis", "bounds", "constraints", "data", "estimators", "models", "norms")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"pnnjax.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"pnnjax.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("pnnjax")
    raise AttributeError(f"module 'pnnjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
