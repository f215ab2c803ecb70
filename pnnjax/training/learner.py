"""Build a `Learner` from the settings, and check the settings against each other."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pnnjax.constraints.base import Constraint
from pnnjax.constraints.registry import build_constraint
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.tasks import Task
from pnnjax.models.architecture import Architecture
from pnnjax.models.base import PolynomialNetwork, model_name
from pnnjax.models.biases import require_chain
from pnnjax.models.operators import Grid
from pnnjax.models.registry import resolve_model
from pnnjax.training.objectives import resolve_objective
from pnnjax.training.settings import TrainingSettings
from pnnjax.training.step import Learner
from pnnjax.utils.messages import join_values
from pnnjax.utils.plugins import report_user_errors
from pnnjax.utils.settings import one_for_each

# Logarithms of outputs grow with the degree, and have to fit float32.
_MAX_DEGREE = 10**30
_MAX_WEIGHTS = 10**9
_MAX_LAYERS = 256


def build_learner(
    settings: TrainingSettings,
    objects: Mapping[str, Any],
    task: type[Task],
    grid: Grid | None = None,
) -> Learner:
    """Resolve the model, constraints, objective and optimiser that the settings name.

    Args:
        settings: For a convolutional model, they must have `channels`, `kernel` and `pool`.
        objects: Python objects that take the place of the settings of the same names.
        task: The kind of task, which the objective has to accept.
        grid: The height and width of the images, or None for a table.
    """
    names = ("model", "constraint", "objective", "optimizer")
    given = {name: objects.get(name, getattr(settings, name)) for name in names}
    architecture = fit_to_images(resolve_model(given["model"]), settings, grid)
    template = _build_template(architecture, settings)
    count, degrees, p = len(template.matrices), template.degrees, settings.p
    radii = template.radii_for(p) if settings.radii is None else settings.radii
    radii = template.checked_radii(radii, count, degrees)
    radii = template.checked_radii([settings.radius_scale * r for r in radii], count, degrees)
    specs = one_for_each("constraint", given["constraint"], count, "matrices")
    constraints = tuple(
        build_constraint(spec, p=p, radius=r) for spec, r in zip(specs, radii, strict=True)
    )
    objective = resolve_objective(given["objective"], settings, task)
    if settings.bias:
        _require_room_for_bias(template, constraints)
    parts = (id(objects[name]) if name in objects else given[name] for name in names[1:])
    return Learner(
        architecture=architecture,
        template=template,
        p=p,
        radii=radii,
        constraints=constraints,
        objective=objective,
        optimizer=given["optimizer"],
        bias=bool(settings.bias),
        origin=(architecture, *parts, count, degrees, settings.activation, p, radii, task.name),
    )


def fit_to_images(
    architecture: Architecture, settings: TrainingSettings, grid: Grid | None
) -> Architecture:
    """Give a convolutional architecture its layout on images of this size.

    `grid` is None for a table.
    """
    model = model_name(architecture.kind)
    if not architecture.is_convolutional:
        for name in ("channels", "kernel", "pool"):
            if getattr(settings, name):
                raise PnnjaxError(
                    f"{name} applies only to a convolutional model, and the model is {model}; "
                    "leave it out, or give --model conv"
                )
        return architecture
    if grid is None:
        raise PnnjaxError(
            f"model {model} needs images, and this data is a table; use --model cascade, or give x "
            "the shape (rows, height, width)"
        )
    pools = one_for_each("pool", settings.pool, len(settings.channels or ()), "channels entries")
    return replace(architecture, layout=architecture.on(grid, settings.kernel, pools).layout)


def hidden_sizes(architecture: Architecture, settings: TrainingSettings) -> tuple[int, ...]:
    """List the hidden layers' widths or channels, with the constant unit of `bias`."""
    sizes = settings.widths
    if architecture.is_convolutional:
        sizes = architecture.hidden_sizes(settings.channels, sizes)
    return tuple(size + bool(settings.bias) for size in sizes)


def count_pixels(architecture: Architecture) -> int:
    """Count the pixels of an image; a dense network has one."""
    return 1 if architecture.layout is None else math.prod(architecture.layout.grid)


def has_room_for_bias(learner: Learner) -> bool:
    """Tell whether each hidden layer can grow by a constant unit, and lose none of its own."""
    try:
        _require_room_for_bias(learner.template, learner.constraints)
    except PnnjaxError:
        return False
    # The template has width 1, so a taller matrix is of a size that the model fixes.
    return all(len(w) == 1 for w in learner.template.matrices)


def _require_room_for_bias(template: PolynomialNetwork, constraints: Sequence[Constraint]) -> None:
    require_chain(template.circuit("bias"), model_name(type(template)))
    for constraint in constraints[:-1]:
        if not getattr(constraint, "keeps_zeros", False):
            raise PnnjaxError(
                f"bias needs constraints that leave an entry of 0 at 0, and "
                f"{type(constraint).__name__} may not; leave bias out, or if yours does, give it "
                "the attribute keeps_zeros = True"
            )


def _build_template(architecture: Architecture, settings: TrainingSettings) -> PolynomialNetwork:
    """Check the network's size against the limits, and build it at width 1."""
    if (layers := settings.depth + len(settings.channels or ())) > _MAX_LAYERS:
        raise PnnjaxError(
            f"{layers:,} layers are past the limit of {_MAX_LAYERS}, as each one is compiled "
            "on its own; use a smaller depth"
        )
    hidden, inputs = hidden_sizes(architecture, settings), count_pixels(architecture)
    if sum(map(math.prod, architecture.shapes([inputs, *hidden, 1]))) > _MAX_WEIGHTS:
        raise PnnjaxError(
            f"layers of {join_values(hidden, 4)} need over 1e9 weights; use smaller ones"
        )
    shapes = architecture.shapes([inputs, *[1] * len(hidden), 1])
    degrees = architecture.checked_degrees(settings.degree, settings.activation, len(shapes))
    if math.prod(degrees) > _MAX_DEGREE or max(degrees, default=2) > 50:
        raise PnnjaxError(
            f"depth {settings.depth} with degree {max(degrees)} is beyond float32 training; "
            "keep each degree at 50 or less and their product below 1e30"
        )
    with report_user_errors(
        f"Building the model {model_name(architecture.kind)}", "check its arguments"
    ):
        return architecture([np.ones(shape) for shape in shapes], degrees, settings.activation)
