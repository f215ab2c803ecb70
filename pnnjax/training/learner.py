"""Build a run's `Learner` from its settings, and draw the parameters that it starts from.

A network that is too large to train is refused here, before anything is compiled.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from pnnjax.constraints.base import Constraint
from pnnjax.constraints.geometry import find_geometry
from pnnjax.constraints.registry import build_constraint, is_built_in
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation import compiled
from pnnjax.evaluation.compiled import find_circuit
from pnnjax.evaluation.problem import Problem, Task
from pnnjax.models.architecture import Architecture
from pnnjax.models.base import PolynomialNetwork, get_extras, model_name
from pnnjax.models.biases import initialize_constant_units, require_chain
from pnnjax.models.network import Params
from pnnjax.models.operators import Grid
from pnnjax.models.registry import resolve_model
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.training.objectives import resolve_objective
from pnnjax.training.objectives.base import Batch, FunctionObjective
from pnnjax.training.optimizers import Hyperparameters
from pnnjax.training.settings import TrainingSettings
from pnnjax.training.step import Carry, Learner, is_stateless
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.memory import require_memory
from pnnjax.utils.messages import join_values
from pnnjax.utils.plugins import report_user_errors
from pnnjax.utils.settings import one_for_each

# Logarithms of outputs grow with the degree, and have to fit float32.
_MAX_DEGREE = 10**30
_MAX_WEIGHTS = 10**9
_MAX_LAYERS = 256

# Float32 weights, gradients, moments and their checkpoints, and the float64 copies for bounds.
_BYTES_PER_WEIGHT = 48
_BYTES_PER_ACTIVATION = 16
# XLA copies the gradient of a chain of products into each of its factors, and aborts without room.
_COMPILING_BYTES_PER_PAIR = 150_000
_SIZING_ROWS = 64


def build_learner(
    settings: TrainingSettings,
    objects: Mapping[str, Any],
    task: type[Task],
    grid: Grid | None = None,
    sweep: Hashable = None,
) -> Learner:
    """Resolve the model, constraints, objective and optimiser that the settings name.

    Args:
        settings: For a convolutional model, they must have `channels`, `kernel` and `pool`.
        objects: Python objects that take the place of the settings of the same names.
        task: The kind of task, which the objective has to accept.
        grid: The height and width of the images, or None for a table.
        sweep: As the attribute of a `Learner`.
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
    # A user's constraint may need its radius as a number. A run that picks its rows must round as
    # it did in the release that stored it, and XLA rounds a constant radius otherwise.
    constraint_names = tuple(
        spec if is_built_in(spec) and not settings.pick_rows else None for spec in specs
    )
    fixed_radii = None if all(constraint_names) else radii
    parts = [id(objects[name]) if name in objects else given[name] for name in names[1:]]
    if not (is_stateless(objective) or isinstance(objective, FunctionObjective)):
        parts.append(object())  # It may note facts of its own run's rows, so it trains alone.
    return Learner(
        architecture=architecture,
        template=template,
        p=p,
        radii=radii,
        constraints=constraints,
        constraint_names=constraint_names,
        geometry=p if specs[0] == "ball" else find_geometry(constraints[0], p),
        objective=objective,
        optimizer=given["optimizer"],
        bias=bool(settings.bias),
        sweep=sweep,
        origin=(architecture, *parts, count, degrees, settings.activation, p, fixed_radii, task),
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
    """Refuse `bias` unless the model is a chain of layers whose constraints keep zeros at zero."""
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


def random_params(
    settings: TrainingSettings, learner: Learner, problem: Problem, batch_size: int
) -> Params:
    """Draw starting parameters, once it is clear that training them fits in memory."""
    hidden = hidden_sizes(learner.architecture, settings)
    sizes = [problem.x.shape[1], *hidden, problem.task.outputs]
    _require_room(learner.architecture, sizes, min(batch_size, len(problem.x)))
    start = learner.architecture.random(
        sizes,
        learner.template.degrees,
        p=learner.p,
        radii=learner.radii,
        activation=learner.template.activation,
        anchors=problem.x if learner.objective.anchored else None,
        rngs=nnx.Rngs(settings.seed),
    )
    _require_room_to_compile(start)
    if learner.bias:
        start = start.with_matrices(_add_constant_units(start, learner, problem.x[:_SIZING_ROWS]))
    scalars = learner.objective.initial_scalars(problem)
    weights = tuple(learner.objective.initial_matrices(settings, problem, start))
    params = {"weights": weights, "scalars": scalars, "extras": get_extras(start)}
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), params)


def _add_constant_units(
    start: PolynomialNetwork, learner: Learner, x: HostArray
) -> list[HostArray]:
    """Turn one unit of each hidden layer into a constant, and keep each matrix's norm."""
    q, p = conjugate(learner.p), learner.p
    drawn = [np.asarray(w, np.float64) for w in start.matrices]
    # At the default radii, so that other radii change nothing but the scale.
    factors = np.divide(start.radii_for(p), learner.radii)
    found = initialize_constant_units(start.circuit(), list(map(np.multiply, drawn, factors)), x)
    pairs = zip(found, drawn, strict=True)
    return [w * (mixed_norm(like, q, p) / mixed_norm(w, q, p)) for w, like in pairs]


def _require_room(kind: Architecture, sizes: list[int], batch_size: int) -> None:
    """Refuse weights or batches that would not fit in memory."""
    weights = sum(map(math.prod, kind.shapes(sizes)))
    remedy = "use fewer inputs or classes"
    if kind.is_convolutional:
        remedy = "use fewer channels or more pooling, or a smaller width in any dense layer"
    elif len(sizes) > 2:
        remedy = "use a smaller width or depth, or fewer inputs"
    require_memory(_BYTES_PER_WEIGHT * weights, f"training {weights:,} weights", remedy)
    # The first convolution has its channels at every pixel.
    units = max(count_pixels(kind) * sizes[1], sum(sizes))
    require_memory(
        _BYTES_PER_ACTIVATION * batch_size * units,
        f"a batch of {batch_size:,} rows",
        "use a smaller batch_size",
    )


def _require_room_to_compile(model: PolynomialNetwork) -> None:
    """Refuse a chain of products so long that XLA would run out of memory compiling it."""
    circuit = find_circuit(model)
    length = 0 if circuit is None else circuit.longest_product
    require_memory(
        _COMPILING_BYTES_PER_PAIR * length**2,
        f"compiling {length} products in a row",
        "use a smaller depth, or --model ncp",
    )


def warm_params(init: Params, fresh: Params, learner: Learner) -> Params:
    """Adapt the parameters `init` of another run to this run's constraints and objective.

    `fresh` is the random start that this run would otherwise have. It gives the shapes and the
    norms that are wanted, and the objective's scalars if the objective has changed.
    """
    old, new = (jax.tree.map(np.shape, (p["weights"], p["extras"])) for p in (init, fresh))
    if old != new:
        raise PnnjaxError(
            f"init has weights of shapes {old[0]}, and this run needs {new[0]}; start from the "
            "same architecture, for the same columns, constant input and classes"
        )
    weights, is_homogeneous = [], learner.build_model(fresh).is_homogeneous
    for w, like, constraint in zip(
        init["weights"], fresh["weights"], learner.constraints, strict=True
    ):
        # Under a new p or radius, rescaling a homogeneous network keeps every predicted class. Any
        # other is left to be projected.
        wanted, norm = (mixed_norm(m, conjugate(learner.p), learner.p) for m in (like, w))
        keeps = constraint.contains(w) or norm <= wanted or not is_homogeneous
        weights.append(w if keeps else (w * (wanted / norm)).astype("f4"))
    same_objective = set(init["scalars"]) == set(fresh["scalars"])
    scalars = (init if same_objective else fresh)["scalars"]
    return init | {"weights": tuple(weights), "scalars": scalars}


def initial_carry(learner: Learner, params: Params, hyper: Hyperparameters, batch: Batch) -> Carry:
    """Make the state before the first step, with the weights inside their constraints.

    The loss is first traced on `batch`, so that a faulty objective is refused with a clear message.
    """
    shapes = compiled.tree_shapes(params, hyper, batch)
    with report_user_errors("Tracing the objective", "write it and the model with jax.numpy"):
        loss = compiled.jitted(_first_loss, (learner,), shapes).eval_shape(params, hyper, batch)
    shape = getattr(loss, "shape", type(loss).__name__)
    if shape != () or not jnp.issubdtype(loss.dtype, jnp.floating):
        raise PnnjaxError(f"the objective's `loss` gave shape {shape}; return a single float")

    pairs = list(zip(learner.constraints, params["weights"], strict=True))
    if isinstance(learner.optimizer, str) and all(each.contains(w) for each, w in pairs):
        # The named optimisers start from zeros, so there is nothing to compile.
        carry: Carry = compiled.jitted(_init, (learner,), shapes).eval_shape(params, hyper)
        zeros: Carry = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), carry)
        return zeros._replace(params=params)
    carry = jax.device_get(compiled.jitted(_project_and_init, (learner,), shapes)(params, hyper))
    for (constraint, w), projected in zip(pairs, carry.params["weights"], strict=True):
        if not np.isfinite(projected).all():
            constraint.project(jnp.asarray(w))  # Only outside `jit` can it say why it failed.
    return carry


def _first_loss(learner: Learner, params: Params, hyper: Hyperparameters, batch: Batch) -> Array:
    """Compute the loss on a batch without augmentation. It is only ever traced."""
    if hyper.images is not None:
        batch = batch._replace(x=hyper.images.input_map.traced(batch.x))
    return learner.loss(params, hyper, batch, jnp.float32(0.5))


def _project_and_init(learner: Learner, params: Params, hyper: Hyperparameters) -> Carry:
    """Project each matrix onto its constraint, and initialise the optimiser."""
    pairs = zip(learner.traced_constraints(hyper), params["weights"], strict=True)
    weights = tuple(each.project(jnp.asarray(w)) for each, w in pairs)
    return _init(learner, {**params, "weights": weights}, hyper)


def _init(learner: Learner, params: Params, hyper: Hyperparameters) -> Carry:
    """Initialise the optimiser."""
    return Carry(params, learner.transformation(hyper, 0.0).init(params), jnp.int32(0))
