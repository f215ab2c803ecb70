"""All that stays fixed during a run."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

import jax
import numpy as np

from pnnjax.analysis.certificates import CERTIFICATES
from pnnjax.analysis.certificates.base import Certificate
from pnnjax.data.input_map import for_device
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Params
from pnnjax.training.callbacks import Callback
from pnnjax.training.compiled import shapes_of
from pnnjax.training.evaluation import Evaluation
from pnnjax.training.first_params import random_params, warm_params
from pnnjax.training.images import ImagePipeline
from pnnjax.training.metrics import Metric
from pnnjax.training.objectives.base import Batch, Context
from pnnjax.training.optimizers import Hyperparameters, step_sizes
from pnnjax.training.picking.defaults import picking_defaults
from pnnjax.training.picking.plan import Plan
from pnnjax.training.picking.pool import only_rows
from pnnjax.training.problem import Problem
from pnnjax.training.program import Program
from pnnjax.training.settings import TrainingSettings
from pnnjax.training.state import State
from pnnjax.utils.arrays import HostArray, Matrix
from pnnjax.utils.memory import require_memory
from pnnjax.utils.plugins import CUSTOM

Settings = TypeVar("Settings", bound=TrainingSettings)

_MOST_STEPS = 2**31 - 1  # The step is counted in 32 bits.
_MOST_EVALUATIONS = 100_000
# A round of picking lays out all its batches at once, in a few arrays of 32-bit row numbers.
_BYTES_FOR_A_PLACE = 12


@dataclass(frozen=True, eq=False)
class Job:
    """One run's program, rows and hooks. `settings` have been through `with_defaults`."""

    settings: TrainingSettings
    program: Program
    problem: Problem
    provenance: Provenance
    hyper: Hyperparameters
    visible: Problem
    """The rows that the start, the defaults and the objective's hooks may read."""
    rows: Batch
    """Those rows as an epoch takes them, with weights of mean 1."""
    validation_weight: HostArray | None
    start: State
    first_matrices: Sequence[Matrix] | None
    """Those before the first step. A resumed run has the stored ones here, if there are any."""
    plan: Plan | None = None
    """Under `pick_rows`: how the run picks among the counted rows."""
    certificates: Mapping[str, Certificate] = field(default_factory=CERTIFICATES.copy)
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    callbacks: Sequence[Callback] = ()
    test_figures_read: set[str] = field(default_factory=set)
    """The keys from the test rows that its callbacks have read so far."""

    @staticmethod
    def of(
        settings: TrainingSettings,
        program: Program,
        problem: Problem,
        provenance: Provenance,
        init: Params | None = None,
    ) -> "Job":
        """Set a run up for its first step, from `init` or at random. The loss is tried here."""
        objective, blind = program.objective, _visible(settings, problem)
        fresh = random_params(settings, program, blind)
        params = fresh if init is None else warm_params(init, fresh, program)
        model = program.build(params)
        hyper = Hyperparameters(
            objective.constants(settings, blind, model),
            (settings.epochs or 1) * math.ceil(len(problem.x) / (settings.batch_size or 1)),
            settings.learning_rate or 0.0,
            settings.weight_decay or 0.0,
            step_sizes(settings.optimizer, fresh, objective.rate_factors(model)),
        )
        images = ImagePipeline.of(problem.x, settings)
        hyper = jax.tree.map(np.float32, hyper)._replace(first_step=np.int32(0), images=images)
        weight, part = row_weights(settings, blind, blind.y, blind.weight), problem.validation
        validation_weight = part and row_weights(settings, blind, part.y, part.weight)
        extra = objective.row_data(blind, program.template.degree)
        # Streamed rows stand in for an array here, until the trainer gathers some of them.
        rows = Batch(cast(HostArray, for_device(blind.x)), blind.y, weight, extra)
        batch = jax.tree.map(lambda part: part[: settings.batch_size], rows)
        carry = program.initial_carry(params, hyper, batch)
        started = State(carry), carry.params["weights"]
        parts = settings, program, problem, provenance, hyper, blind
        return Job(*parts, rows, validation_weight, *started)

    @property
    def epochs(self) -> int:
        """How many epochs, or rounds of picking, the run has."""
        return self.plan.rounds if self.plan else self.settings.epochs or 1

    @property
    def milestones(self) -> list[int]:
        """The epochs at which the run is measured."""
        parts = min(self.settings.evaluations, self.epochs)
        return [self.epochs * j // parts for j in range(parts + 1)]

    @property
    def shapes(self) -> Hashable:
        """Equal for jobs of one program that compile the same epoch."""
        return shapes_of(self.start.carry, self.hyper, self.rows), self.settings.batch_size

    def signature(self, state: State) -> Hashable:
        """Return a value that is equal for jobs that can train together from these states."""
        if self.plan:
            return self  # Under `vmap` it would round otherwise than when it is trained again.
        return self.program.origin, self.shapes, *self.milestones, state.epoch

    def evaluation(self, params: Params, *, final: bool) -> Evaluation:
        """Gather what measuring these parameters needs."""
        program = self.program
        exact, constants = jax.tree.map(np.float64, (params, self.hyper.constants))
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
    """Put the objective's defaults in place of the settings that were left open."""
    visible = _visible(settings, problem)
    defaults = program.objective.defaults(settings, visible, program.template.degree)
    if settings.pick_rows:
        defaults |= picking_defaults(settings, visible, problem.rows)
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
    check_schedule(settings, len(problem.x))
    return settings


def check_schedule(settings: TrainingSettings, rows: int) -> None:
    """Refuse too many steps or evaluations. Settings that are still open count as the fewest."""
    epochs = settings.epochs or 1
    if settings.pick_rows:
        steps = (epochs - 1) * (settings.round_steps or 1) + (settings.final_steps or 1)
        # A search may take any round for the last, at either length.
        steps = max(steps, epochs * (settings.round_steps or 1))
        unit, remedy = "rounds", "give fewer epochs, round_steps or final_steps"
    else:
        steps = epochs * -(-rows // (settings.batch_size or rows))
        unit, remedy = "epochs", "give fewer epochs"
    if steps > _MOST_STEPS:
        raise PnnjaxError(
            f"{epochs:,} {unit} are {steps:,} steps, past the limit of {_MOST_STEPS:,}; {remedy}"
        )
    if min(settings.evaluations, epochs) > _MOST_EVALUATIONS:
        raise PnnjaxError(
            f"evaluations = {settings.evaluations:,} is past the limit of {_MOST_EVALUATIONS:,}, "
            "as every record is kept in memory; give fewer"
        )
    if longest := max(settings.round_steps or 0, settings.final_steps or 0):
        needed = _BYTES_FOR_A_PLACE * longest * (settings.batch_size or 1)
        require_memory(needed, f"a round of {longest:,} steps", remedy)


def _visible(settings: TrainingSettings, problem: Problem) -> Problem:
    """Take the test rows out, and put weight zero on the rows that are held back.

    A run that picks may read no counted row before it has picked it, so it gets the reserved ones.
    """
    if settings.pick_rows:
        return only_rows(problem, np.arange(problem.reserved))
    weight = problem.weight
    if problem.held_back:
        weight = np.ones(len(problem.y)) if weight is None else weight.copy()
        weight[list(problem.held_back)] = 0
    x_test, y_test = problem.x_test[:0], problem.y_test[:0]
    return replace(problem, weight=weight, x_test=x_test, y_test=y_test, raw_test=None)


def row_weights(
    settings: TrainingSettings,
    visible: Problem,
    y: HostArray,
    sample_weight: HostArray | None,
    unit: Problem | None = None,
) -> HostArray:
    """Multiply sample and class weights, to a mean of 1 on these rows or on those of `unit`."""

    def combined(y: HostArray, sample_weight: HostArray | None) -> HostArray:
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        if not settings.class_weight:
            return weight
        by_class = visible.task.class_weights(visible.y, visible.weight, settings.class_weight)
        return weight * by_class[y]

    weight = combined(y, sample_weight)
    reference = weight if unit is None else combined(unit.y, unit.weight)
    if not (largest := reference.max()) > 0:
        raise PnnjaxError(
            "every training or every validation row has weight zero; give some a positive "
            "sample_weight and class_weight"
        )
    return (weight / largest / (reference / largest).mean()).astype("f4")
