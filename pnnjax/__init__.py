"""Norm-constrained polynomial neural networks, with bounds and certificates."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pnnjax.deferred import deferred, imported
from pnnjax.errors import PnnjaxError, PnnjaxWarning

if TYPE_CHECKING:
    from pnnjax.api.evaluate import evaluate
    from pnnjax.api.report import write_report
    from pnnjax.api.sweep import sweep
    from pnnjax.api.sweep_result import Sweep
    from pnnjax.api.train import train
    from pnnjax.runs.config import Config
    from pnnjax.runs.export import certify_export
    from pnnjax.runs.loading import load
    from pnnjax.runs.predictor_file import load_predictor
    from pnnjax.runs.run import Run
    from pnnjax.training.callbacks import Callback
    from pnnjax.training.metrics.base import Evaluation, Metric
    from pnnjax.training.objectives.base import Batch, Context, Objective

__all__ = [
    "Batch",
    "Callback",
    "Config",
    "Context",
    "Evaluation",
    "Metric",
    "Objective",
    "PnnjaxError",
    "PnnjaxWarning",
    "Run",
    "Sweep",
    "certify_export",
    "evaluate",
    "load",
    "load_predictor",
    "sweep",
    "train",
    "write_report",
]

_HOMES = {
    "Batch": "training.objectives.base",
    "Callback": "training.callbacks",
    "Config": "runs.config",
    "Context": "training.objectives.base",
    "Evaluation": "training.metrics.base",
    "Metric": "training.metrics.base",
    "Objective": "training.objectives.base",
    "Run": "runs.run",
    "Sweep": "api.sweep_result",
    "certify_export": "runs.export",
    "evaluate": "api.evaluate",
    "load": "runs.loading",
    "load_predictor": "runs.predictor_file",
    "sweep": "api.sweep",
    "train": "api.train",
    "write_report": "api.report",
}
_PACKAGES = ("analysis", "bounds", "constraints", "data", "estimators", "models", "norms")


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return imported(f"pnnjax.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("pnnjax")
    return deferred(__name__, _HOMES, name)


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
