"""One run as two plain values: its course, which is fixed, and its state, which changes."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx

from pnnjax.data.lazy import for_device
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError
from pnnjax.models import ImageNetwork, PolynomialNetwork
from pnnjax.models.network import Params
from pnnjax.models.signals import Array
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.training.architectures import hidden_sizes
from pnnjax.training.feed import Feed
from pnnjax.training.metrics import BUILT_IN
from pnnjax.training.metrics.base import Evaluation, Metric
from pnnjax.training.metrics.measures import LogitScale, Measures
from pnnjax.training.metrics.own import OwnMetrics
from pnnjax.training.objectives.base import Batch, Context
from pnnjax.training.optimizers import Tuning, step_sizes
from pnnjax.training.problem import Problem
from pnnjax.training.program import Carry, Program
from pnnjax.training.records import Record, is_final
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.memory import require_memory
from pnnjax.utils.plugins import CUSTOM

Settings = TypeVar("Settings", bound=TrainingSettings)

_MOST_STEPS = 2**31 - 1  # The step is counted in 32 bits.
_MOST_EVALUATIONS = 100_000
# Float32 weights, gradients, moments and their checkpoints, and the float64 copies for bounds.
_BYTES_PER_WEIGHT = 48
_BYTES_PER_ACTIVATION = 16
# XLA copies the gradient of a chain of products into each of its factors, and aborts without room.
_COMPILING_BYTES_PER_PAIR = 150_000


@dataclass(frozen=True, eq=False)
class State:
    """All that a checkpoint and the metrics hold, in NumPy arrays on the host."""

    carry: Carry
    epoch: int = 0
    loss: float = 0.0
    history: tuple[Record, ...] = ()
    best: Params | None = None
    """The parameters that did best on the validation rows, if there are such rows."""
    failure: str | None = None
    lost_records: bool = False
    """Whether it was restored from a checkpoint whose record is gone."""

    @property
    def is_measured(self) -> bool:
        return bool(self.history) and self.history[-1]["epoch"] == self.epoch

    @property
    def finished(self) -> bool:
        return bool(self.history) and is_final(self.history[-1])

    @property
    def params(self) -> Params:
        """Those of the last record: the latest ones, or the best ones once the run is over."""
        return self.best if self.finished and self.best is not None else self.carry.params


@dataclass(frozen=True, eq=False)
class Course:
    """What stays the same throughout a run. `settings` have been through `with_defaults`."""

    settings: TrainingSettings
    program: Program
    problem: Problem
    tuning: Tuning
    rows: Batch
    """All the training rows, with weights of mean 1."""
    validation_weight: Array
    metrics: tuple[Metric, ...]
    provenance: Provenance

    @property
    def milestones(self) -> list[int]:
        """The epochs at which the run is measured."""
        epochs = self.settings.epochs or 1
        parts = min(self.settings.evaluations, epochs)
        return [epochs * j // parts for j in range(parts + 1)]

    def signature(self, state: State) -> Hashable:
        """Equal for runs that can train together from these states."""
        return self.compilation(state), *self.milestones, state.epoch

    def compilation(self, state: State) -> Hashable:
        """Equal for runs that compile the same epoch."""
        leaves, structure = jax.tree.flatten((state.carry, self.tuning, self.rows))
        return self.program.key, structure, tuple(map(np.shape, leaves)), self.settings.batch_size

    def evaluation(self, params: Params, *, final: bool) -> Evaluation:
        """What the metrics need to measure these parameters."""
        program = self.program
        exact, constants = jax.tree.map(np.float64, (params, self.tuning.constants))
        context = Context(exact["scalars"], constants, 1.0, program.p)
        return Evaluation(
            model=program.build(params),
            problem=self.problem,
            final=final,
            p=program.p,
            delta=self.settings.delta,
            radii=program.radii,
            constraints=program.constraints,
            log_gain=float(program.objective.log_gain(program.build(exact), context)),
            provenance=self.provenance,
        )


def with_defaults(settings: Settings, program: Program, problem: Problem) -> Settings:
    """The settings with the objective's defaults in place of those that were left open."""
    defaults = program.objective.defaults(settings, _to_learn_from(problem), program.degree)
    if settings.optimizer == CUSTOM:
        defaults["learning_rate"] = None
    if settings.optimizer == "adamw":
        defaults.setdefault("weight_decay", 0.01)
    if unknown := [key for key in defaults if not hasattr(settings, key)]:
        raise PnnjaxError(f"the objective's default {unknown[0]!r} is not a setting; remove it")
    settings = replace(
        settings, **{k: v for k, v in defaults.items() if getattr(settings, k) is None}
    )
    if not (settings.epochs and settings.batch_size):
        raise PnnjaxError("the objective's defaults lack epochs or batch_size; add to super()'s")
    if (steps := settings.epochs * -(-len(problem.x) // settings.batch_size)) > _MOST_STEPS:
        raise PnnjaxError(
            f"{settings.epochs:,} epochs are {steps:,} steps, past the limit of {_MOST_STEPS:,}; "
            "give fewer epochs"
        )
    if min(settings.evaluations, settings.epochs) > _MOST_EVALUATIONS:
        raise PnnjaxError(
            f"evaluations = {settings.evaluations:,} is past the limit of {_MOST_EVALUATIONS:,}, "
            "as every record is kept in memory; give fewer"
        )
    return settings


def begin(
    settings: TrainingSettings,
    program: Program,
    problem: Problem,
    provenance: Provenance,
    *,
    metrics: Mapping[str, Any] | None = None,
    init: Params | None = None,
) -> tuple[Course, State]:
    """A run before its first step, from `init` or at random. A user's code is tried here."""
    objective, blind = program.objective, _to_learn_from(problem)
    fresh = _random_params(settings, program, blind)
    params = fresh if init is None else _warm_params(init, fresh, program)
    start = program.build(params)
    tuning = Tuning(
        objective.constants(settings, blind, start),
        (settings.epochs or 1) * math.ceil(len(problem.x) / (settings.batch_size or 1)),
        settings.learning_rate or 0.0,
        settings.weight_decay or 0.0,
        step_sizes(settings.optimizer, fresh, objective.rate_factors(start)),
    )
    tuning = jax.tree.map(np.float32, tuning)._replace(feed=Feed.of(problem.x, settings))
    weight, validation_weight = _row_weights(settings, blind)
    rows = Batch(
        for_device(problem.x), problem.y, weight, objective.row_data(blind, program.degree)
    )
    program.check_loss(params, tuning, jax.tree.map(lambda part: part[: settings.batch_size], rows))
    carry = program.initial_carry(params, tuning)
    measured = (
        *BUILT_IN,
        Measures(carry.params["weights"]),
        LogitScale(),
        OwnMetrics(metrics or {}),
    )
    course = Course(
        settings, program, problem, tuning, rows, validation_weight, measured, provenance
    )
    return course, State(carry)


def _to_learn_from(problem: Problem) -> Problem:
    """The problem without its test rows, and with weight zero on the rows that are held back."""
    weight = problem.weight
    if problem.held_back:
        weight = np.ones(len(problem.y)) if weight is None else weight.copy()
        weight[list(problem.held_back)] = 0
    no_test_rows = {"x_test": problem.x_test[:0], "y_test": problem.y_test[:0], "raw_test": None}
    return replace(problem, weight=weight, **no_test_rows)


def _random_params(settings: TrainingSettings, program: Program, problem: Problem) -> Params:
    sizes = [
        problem.x.shape[1],
        *hidden_sizes(program.architecture, settings),
        problem.task.outputs,
    ]
    _require_room(program.architecture, sizes, min(settings.batch_size or 1, len(problem.x)))
    start = program.architecture.random(
        sizes,
        program.degrees,
        p=program.p,
        radii=program.radii,
        activation=program.activation,
        anchors=problem.x if program.objective.anchored else None,
        rngs=nnx.Rngs(settings.seed),
    )
    _require_room_to_compile(start)
    scalars = program.objective.initial_scalars(problem)
    params = {"weights": start.matrices, "scalars": scalars, "extras": start.extras()}
    converted: Params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), params)
    return converted


def _require_room(kind: type[PolynomialNetwork], sizes: list[int], batch_size: int) -> None:
    weights = sum(map(math.prod, kind.shapes(sizes)))
    remedy = "use fewer inputs or classes"
    if issubclass(kind, ImageNetwork):
        remedy = "use fewer channels or more pooling, or a smaller width in any dense layer"
    elif len(sizes) > 2:
        remedy = "use a smaller width or depth, or fewer inputs"
    require_memory(_BYTES_PER_WEIGHT * weights, f"training {weights:,} weights", remedy)
    # The first convolution has its channels at every pixel.
    units = max(kind.smallest_input() * sizes[1], sum(sizes))
    require_memory(
        _BYTES_PER_ACTIVATION * batch_size * units,
        f"a batch of {batch_size:,} rows",
        "use a smaller batch_size",
    )


def _require_room_to_compile(model: PolynomialNetwork) -> None:
    try:
        length = model.circuit().longest_product
    except PnnjaxError:
        return
    require_memory(
        _COMPILING_BYTES_PER_PAIR * length**2,
        f"compiling {length} products in a row",
        "use a smaller depth, or --model ncp",
    )


def _warm_params(init: Params, fresh: Params, program: Program) -> Params:
    old, new = (jax.tree.map(np.shape, (p["weights"], p["extras"])) for p in (init, fresh))
    if old != new:
        raise PnnjaxError(
            f"init has weights of shapes {old[0]}, and this run needs {new[0]}; start from a run "
            "of the same architecture, on the same columns and classes"
        )
    weights = []
    for w, like, constraint in zip(
        init["weights"], fresh["weights"], program.constraints, strict=True
    ):
        # Under a new p or radius, rescaling keeps every predicted class and projecting would not.
        wanted, norm = (mixed_norm(m, conjugate(program.p), program.p) for m in (like, w))
        keeps = constraint.contains(w) or norm <= wanted
        weights.append(w if keeps else (w * (wanted / norm)).astype("f4"))
    same_objective = set(init["scalars"]) == set(fresh["scalars"])
    return init | {
        "weights": tuple(weights),
        "scalars": (init if same_objective else fresh)["scalars"],
    }


def _row_weights(settings: TrainingSettings, problem: Problem) -> tuple[Array, Array]:
    """For the training rows and the validation rows: sample times class weights, of mean 1."""

    def combined(y: Array, sample_weight: Array) -> Array:
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        if settings.class_weight:
            by_class = problem.task.class_weights(problem.y, problem.weight, settings.class_weight)
            weight = weight * by_class[y]
        if not weight.max() > 0:
            raise PnnjaxError(
                "every training or every validation row has weight zero; give some a positive "
                "sample_weight and class_weight"
            )
        weight = weight / weight.max()
        return (weight / weight.mean()).astype("f4")

    part = problem.validation
    return combined(problem.y, problem.weight), part and combined(part.y, part.weight)
