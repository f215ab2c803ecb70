"""From settings to a network's shapes, constraints and schedule, before anything is compiled."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from pnnjax.constraints import Constraint, resolve_constraint
from pnnjax.constraints.protocol import require_constraint
from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.models.network import architecture
from pnnjax.training.settings import CUSTOM, TrainingSettings, one_for_each

Settings = TypeVar("Settings", bound=TrainingSettings)

# Logarithms of outputs grow with the degree, and have to fit float32.
_MAX_DEGREE = 10**30
_MAX_WEIGHTS = 10**9


@dataclass(frozen=True)
class Plan:
    """The architecture that settings describe, checked against each other."""

    architecture: type[PolynomialNetwork]
    degrees: tuple[int, ...]
    activation: str
    radii: tuple[float, ...]
    constraints: tuple[Constraint, ...]
    degree: int

    @classmethod
    def of(cls, settings: TrainingSettings, constraint: Any = None) -> Self:
        """Check the settings. `constraint` holds Python objects in place of the setting."""
        kind = architecture(settings.model)
        shapes = kind.shapes([1, *settings.widths, 1])
        if sum(map(math.prod, shapes)) > _MAX_WEIGHTS:
            raise PnnjaxError(f"width {settings.width} needs over 1e9 weights; use a smaller one")
        degrees = kind.checked_degrees(settings.degree, settings.activation, len(shapes))
        if math.prod(degrees) > _MAX_DEGREE or max(degrees, default=2) > 50:
            raise PnnjaxError(
                f"depth {settings.depth} with degree {max(degrees)} is beyond float32 training; "
                "keep each degree at 50 or less and their product below 1e30"
            )
        radii = kind.checked_radii(settings.radii, len(shapes), degrees)
        given = settings.constraint if constraint is None else constraint
        specs = one_for_each("constraint", given, len(shapes), "matrices")
        constraints = tuple(_built(s, settings.p, r) for s, r in zip(specs, radii, strict=True))
        thin = kind([[[1.0]]] * len(shapes), degrees, settings.activation)
        return cls(kind, degrees, settings.activation, radii, constraints, thin.degree)

    def build(self, matrices: Any) -> PolynomialNetwork:
        """The network with these weights."""
        return self.architecture(matrices, self.degrees, self.activation)


def _built(spec: Any, p: float, radius: float) -> Constraint:
    if isinstance(spec, str):
        if spec == CUSTOM:
            raise PnnjaxError(
                "this run's constraint was a Python object; pass it again as constraint=..., "
                "or name it as file.py:name"
            )
        return resolve_constraint(spec, p=p, radius=radius)
    is_factory = isinstance(spec, type) or (callable(spec) and not hasattr(spec, "project"))
    return require_constraint(spec(radius) if is_factory else spec, "constraint")


def with_schedule(settings: Settings, rows: int, degree: int, regression: bool) -> Settings:
    """Fill in the batch size, epochs and rates that were left to be decided."""
    if regression and settings.objective != "accuracy":
        raise PnnjaxError(
            f"objective {settings.objective} is for classification, and the task is regression; "
            "leave the objective out, or set task to classification"
        )
    if settings.complexity_weight != 1 and not (regression or settings.objective == "certificate"):
        raise PnnjaxError(
            f"complexity_weight = {settings.complexity_weight} applies only to objective "
            "certificate and to regression; leave it out, or choose that objective"
        )
    batch_size, steps, rate = (32 if rows < 5000 else 128), 2400, 0.05
    if settings.objective == "certificate":
        batch_size, steps, rate = 2 * batch_size, 3600, 0.3 / degree**1.25
    elif regression:
        batch_size, rate = 128, 0.1 / math.sqrt(degree)
    if settings.optimizer == "sgd":
        rate /= 50
    batch_size = settings.batch_size or batch_size
    most = 200 if regression else 60
    decay = 0.01 if settings.weight_decay is None else settings.weight_decay
    return replace(
        settings,
        batch_size=batch_size,
        epochs=settings.epochs or min(max(round(steps / math.ceil(rows / batch_size)), 5), most),
        learning_rate=None if settings.optimizer == CUSTOM else settings.learning_rate or rate,
        weight_decay=decay if settings.optimizer == "adamw" else None,
    )
