"""The state that a run starts from: random weights or another run's, inside the constraints."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation import compiled
from pnnjax.evaluation.compiled import find_circuit
from pnnjax.evaluation.problem import Problem
from pnnjax.models.architecture import Architecture
from pnnjax.models.base import PolynomialNetwork, get_extras
from pnnjax.models.biases import initialize_constant_units
from pnnjax.models.network import Params
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.training.learner import count_pixels, hidden_sizes
from pnnjax.training.objectives.base import Batch
from pnnjax.training.optimizers import Hyperparameters
from pnnjax.training.settings import TrainingSettings
from pnnjax.training.step import Carry, Learner
from pnnjax.utils.arrays import Array, HostArray
from pnnjax.utils.memory import require_memory
from pnnjax.utils.plugins import report_user_errors

# Float32 weights, gradients, moments and their checkpoints, and the float64 copies for bounds.
_BYTES_PER_WEIGHT = 48
_BYTES_PER_ACTIVATION = 16
# XLA copies the gradient of a chain of products into each of its factors, and aborts without room.
_COMPILING_BYTES_PER_PAIR = 150_000
_SIZING_ROWS = 64


def random_params(
    settings: TrainingSettings, learner: Learner, problem: Problem, batch_size: int
) -> Params:
    """Draw starting parameters, once it is clear that training them fits in memory."""
    sizes = [
        problem.x.shape[1],
        *hidden_sizes(learner.architecture, settings),
        problem.task.outputs,
    ]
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
        start = start.with_matrices(_with_biases(start, learner, problem.x[:_SIZING_ROWS]))
    scalars = learner.objective.initial_scalars(problem)
    params = {"weights": start.matrices, "scalars": scalars, "extras": get_extras(start)}
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), params)


def _with_biases(start: PolynomialNetwork, learner: Learner, x: HostArray) -> list[HostArray]:
    """Put in the constant units, and keep each matrix's norm."""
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
    """Adapt another run's parameters to this run, whose random start would be `fresh`."""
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
    return init | {
        "weights": tuple(weights),
        "scalars": (init if same_objective else fresh)["scalars"],
    }


def initial_carry(learner: Learner, params: Params, hyper: Hyperparameters, batch: Batch) -> Carry:
    """Check that the loss can be traced on a batch, and project the weights to start from."""
    shapes = compiled.tree_shapes(params, hyper, batch)
    with report_user_errors("Tracing the objective", "write it and the model with jax.numpy"):
        loss = compiled.jitted(_first_loss, (learner,), shapes).eval_shape(params, hyper, batch)
    shape = getattr(loss, "shape", type(loss).__name__)
    if shape != () or not jnp.issubdtype(loss.dtype, jnp.floating):
        raise PnnjaxError(f"the objective's `loss` gave shape {shape}; return a single float")

    start = compiled.jitted(_project_and_init, (learner,), shapes)
    pairs = list(zip(learner.constraints, params["weights"], strict=True))
    if isinstance(learner.optimizer, str) and all(each.contains(w) for each, w in pairs):
        # The named optimisers start from zeros, so there is nothing to compile.
        zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), start.eval_shape(params, hyper))
        return zeros._replace(params=params)
    carry: Carry = jax.device_get(start(params, hyper))
    for (constraint, w), projected in zip(pairs, carry.params["weights"], strict=True):
        if not np.isfinite(projected).all():
            constraint.project(jnp.asarray(w))  # Only outside `jit` can it say why it failed.
    return carry


def _first_loss(learner: Learner, params: Params, hyper: Hyperparameters, batch: Batch) -> Array:
    if hyper.images is not None:
        batch = batch._replace(x=hyper.images.input_map.traced(batch.x))
    return learner.loss(params, hyper, batch, jnp.float32(0.5))


def _project_and_init(learner: Learner, params: Params, hyper: Hyperparameters) -> Carry:
    pairs = zip(learner.constraints, params["weights"], strict=True)
    params = {**params, "weights": tuple(each.project(jnp.asarray(w)) for each, w in pairs)}
    return Carry(params, learner.transformation(hyper, 0.0).init(params), jnp.int32(0))
