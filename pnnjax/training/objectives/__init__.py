"""The losses that training can minimise, and the names by which users choose them.

To add one, subclass `Objective` from base.py, and enter an instance in `OBJECTIVES`. The subclass
needs only `row_losses(model, x, y)`, which returns one loss for each row.

The ordinary losses are in simple.py. Those in certificate.py and class_bound.py minimise a bound,
and that in robust.py trains against an attack. The default for a regression on a table is in
smooth_fit.py. The file tuning.py chooses the settings `smoothing` and `constant` from the data.
"""

from dataclasses import fields
from typing import Any

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import Task
from pnnjax.training.objectives.base import FunctionObjective, Objective
from pnnjax.training.objectives.certificate import CertificateObjective, IsotropicCertificate
from pnnjax.training.objectives.class_bound import BoundObjective
from pnnjax.training.objectives.robust import Robust
from pnnjax.training.objectives.simple import (
    Accuracy,
    FixedScale,
    Paper,
    SquaredClasses,
    SquaredError,
)
from pnnjax.training.objectives.smooth_fit import SmoothFit
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.plugins import label, resolve_plugin

OBJECTIVES: dict[str, Objective] = {
    "accuracy": Accuracy(),
    "certificate": CertificateObjective(),
    "bound": BoundObjective(),
    "robust": Robust(),
    "fixed-scale": FixedScale(),
    "paper": Paper(),
    "squared-error": SquaredError(),
    "smooth-fit": SmoothFit(),
    "squared-classes": SquaredClasses(),
    "isotropic-certificate": IsotropicCertificate(),
}


def name_objective(name: str, settings: TrainingSettings, task: type[Task]) -> str:
    """Say which objective a name stands for. The default, accuracy, suits itself to the run."""
    if name == "accuracy" and settings.robust:
        return "robust"
    return task.aliases.get(name, name)


def resolve_objective(given: Any, settings: TrainingSettings, task: type[Task]) -> Objective:
    """Turn the setting `objective` into an `Objective`, and check it against the other settings.

    Args:
        given: A name in `OBJECTIVES`, `file.py:name`, a function or an `Objective`.
        settings: The run's settings. It is an error to set one that only other objectives use.
        task: The kind of task, which the objective has to accept.
    """
    name = name_objective(given, settings, task) if isinstance(given, str) else label(given)
    objective = (
        OBJECTIVES[name]
        if isinstance(given, str) and name in OBJECTIVES
        else _resolve_users_objective(given)
    )
    if task.name not in objective.tasks:
        raise PnnjaxError(
            f"objective {name} is for {' or '.join(objective.tasks)}, and the task is "
            f"{task.name}; leave the objective out, or set the task"
        )
    for field in fields(settings):
        readers = [key for key, other in OBJECTIVES.items() if field.name in other.reads]
        value = getattr(settings, field.name)
        if (
            readers
            and field.name not in objective.reads
            and value not in (field.default, 0, "none")
        ):
            raise PnnjaxError(
                f"{field.name} = {value} applies only to objective {' or '.join(readers)}; "
                "leave it out, or choose that"
            )
    objective.check(settings)
    return objective


def _resolve_users_objective(given: Any) -> Objective:
    """Import or take a user's own objective, and wrap it if it is a plain function."""
    if isinstance(given, str) and ":" not in given:
        raise PnnjaxError(
            f"objective {given!r} is unknown; use one of {', '.join(OBJECTIVES)}, "
            "or name your own as file.py:name"
        )
    found = resolve_plugin(given, "objective", inputs=3)
    if isinstance(found, Objective):
        return found
    if not callable(found):
        raise PnnjaxError(
            f"the objective is of type {type(found).__name__}; give a function of (model, x, y) "
            "or a pnnjax.Objective"
        )
    return FunctionObjective(found)
