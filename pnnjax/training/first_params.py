"""The parameters that a run starts from: random ones, or another run's."""

import math

import jax
import numpy as np
from flax import nnx

from pnnjax.errors import PnnjaxError
from pnnjax.models.architecture import Architecture
from pnnjax.models.base import PolynomialNetwork, get_extras
from pnnjax.models.biases import initialize_constant_units
from pnnjax.models.network import Params
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.training.architectures import hidden_sizes, pixels_of
from pnnjax.training.problem import Problem
from pnnjax.training.program import Program
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.memory import require_memory

# Float32 weights, gradients, moments and their checkpoints, and the float64 copies for bounds.
_BYTES_PER_WEIGHT = 48
_BYTES_PER_ACTIVATION = 16
# XLA copies the gradient of a chain of products into each of its factors, and aborts without room.
_COMPILING_BYTES_PER_PAIR = 150_000
_SIZING_ROWS = 64


def random_params(settings: TrainingSettings, program: Program, problem: Problem) -> Params:
    sizes = [
        problem.x.shape[1],
        *hidden_sizes(program.architecture, settings),
        problem.task.outputs,
    ]
    _require_room(program.architecture, sizes, min(settings.batch_size or 1, len(problem.x)))
    start = program.architecture.random(
        sizes,
        program.template.degrees,
        p=program.p,
        radii=program.radii,
        activation=program.template.activation,
        anchors=problem.x if program.objective.anchored else None,
        rngs=nnx.Rngs(settings.seed),
    )
    _require_room_to_compile(start)
    if program.bias:
        start = start.with_matrices(_with_biases(start, program, problem.x[:_SIZING_ROWS]))
    scalars = program.objective.initial_scalars(problem)
    params = {"weights": start.matrices, "scalars": scalars, "extras": get_extras(start)}
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), params)


def _with_biases(start: PolynomialNetwork, program: Program, x: HostArray) -> list[HostArray]:
    """Put in the constant units, and keep each matrix's norm."""
    q, p = conjugate(program.p), program.p
    drawn = [np.asarray(w, np.float64) for w in start.matrices]
    # At the default radii, so that other radii change nothing but the scale.
    factors = np.divide(start.radii_for(p), program.radii)
    found = initialize_constant_units(start.circuit(), list(map(np.multiply, drawn, factors)), x)
    pairs = zip(found, drawn, strict=True)
    return [w * (mixed_norm(like, q, p) / mixed_norm(w, q, p)) for w, like in pairs]


def _require_room(kind: Architecture, sizes: list[int], batch_size: int) -> None:
    weights = sum(map(math.prod, kind.shapes(sizes)))
    remedy = "use fewer inputs or classes"
    if kind.is_convolutional:
        remedy = "use fewer channels or more pooling, or a smaller width in any dense layer"
    elif len(sizes) > 2:
        remedy = "use a smaller width or depth, or fewer inputs"
    require_memory(_BYTES_PER_WEIGHT * weights, f"training {weights:,} weights", remedy)
    # The first convolution has its channels at every pixel.
    units = max(pixels_of(kind) * sizes[1], sum(sizes))
    require_memory(
        _BYTES_PER_ACTIVATION * batch_size * units,
        f"a batch of {batch_size:,} rows",
        "use a smaller batch_size",
    )


def _require_room_to_compile(model: PolynomialNetwork) -> None:
    try:
        length = model.circuit(sums=True).longest_product
    except PnnjaxError:
        return
    require_memory(
        _COMPILING_BYTES_PER_PAIR * length**2,
        f"compiling {length} products in a row",
        "use a smaller depth, or --model ncp",
    )


def warm_params(init: Params, fresh: Params, program: Program) -> Params:
    old, new = (jax.tree.map(np.shape, (p["weights"], p["extras"])) for p in (init, fresh))
    if old != new:
        raise PnnjaxError(
            f"init has weights of shapes {old[0]}, and this run needs {new[0]}; start from the "
            "same architecture, for the same columns, constant input and classes"
        )
    weights, is_homogeneous = [], program.build(fresh).is_homogeneous
    for w, like, constraint in zip(
        init["weights"], fresh["weights"], program.constraints, strict=True
    ):
        # Under a new p or radius, rescaling a homogeneous network keeps every predicted class. Any
        # other is left to be projected.
        wanted, norm = (mixed_norm(m, conjugate(program.p), program.p) for m in (like, w))
        keeps = constraint.contains(w) or norm <= wanted or not is_homogeneous
        weights.append(w if keeps else (w * (wanted / norm)).astype("f4"))
    same_objective = set(init["scalars"]) == set(fresh["scalars"])
    return init | {
        "weights": tuple(weights),
        "scalars": (init if same_objective else fresh)["scalars"],
    }
