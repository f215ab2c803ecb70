"""A `Job` holds all that stays fixed while one run trains."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, cast

import jax
import numpy as np

from pnnjax.analysis.robustness import PGD_STEPS, Attack
from pnnjax.data.input_map import for_device
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation import compiled
from pnnjax.evaluation.budget import Budget
from pnnjax.evaluation.compiled import find_circuit, tree_shapes
from pnnjax.evaluation.measure import add_final_measures, measure
from pnnjax.evaluation.measurements import ClassifierMeasurements, Measurements
from pnnjax.evaluation.problem import Problem, Regression, select_rows
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models.circuit import Circuit
from pnnjax.models.network import HostOutputs, Params
from pnnjax.training.augmentation import ImagePipeline
from pnnjax.training.callbacks import Hooks, State
from pnnjax.training.learner import initial_carry, random_params, warm_params
from pnnjax.training.objectives import OBJECTIVES
from pnnjax.training.objectives.base import Batch, Context
from pnnjax.training.optimizers import Hyperparameters, step_sizes
from pnnjax.training.settings import Plan, TrainingSettings
from pnnjax.training.step import Learner
from pnnjax.utils.arrays import HostArray, Matrix
from pnnjax.utils.blocks import LazyRows
from pnnjax.utils.memory import require_memory

_MAX_STEPS = 2**31 - 1  # The step is counted in 32 bits.
_MAX_EVALUATIONS = 100_000
# A round of picking lays out all its batches at once, in a few arrays of 32-bit row indices.
_BYTES_PER_INDEX = 12
# In an ℓ1 ball, the steps grow with this power of the length of a matrix's rows.
_STEP_GROWTH = 0.75
# The test loss is measured on at most this many rows, as one batch.
_MAX_ROWS_FOR_LOSS = 1024


@dataclass(frozen=True, eq=False)
class Job:
    """One run, ready for its first step. `build_job` makes it.

    Attributes:
        settings: The settings, with every automatic choice made.
        learner: The compiled part: the architecture, constraints, objective and optimiser.
        hyper: The traced part: the learning rate, the schedule and the objective's constants.
        problem: All the rows.
        visible: The rows that may influence training, as from `visible_rows`.
        rows: Those rows as the compiled epoch takes them, with weights of mean 1.
        validation_weight: The weight of each validation row, if there are such rows.
        budget: The δ of the run's bounds.
        epochs: How many epochs the run has, or under `pick_rows` how many rounds.
        batch_size: The rows in a step.
        start: The state before the first step.
        init: The parameters of another run or model that this one starts from, if any.
        first_matrices: The matrices before the first step, if they are known.
        hooks: The certificates, metrics and callbacks.
        row_capacity: How many rows the compiled steps have room for. In a sweep that is as many as
            its largest such run has, so that all of them share one program.
        plan: Under `pick_rows`, how the run picks its rows.
        test_metrics_read: The keys from the test rows that the callbacks have read so far.
        token: Stands for this run in caches, which must not keep its rows alive.
    """

    settings: TrainingSettings
    learner: Learner
    hyper: Hyperparameters
    problem: Problem
    visible: Problem
    rows: Batch
    validation_weight: HostArray | None
    budget: Budget
    epochs: int
    batch_size: int
    start: State
    init: Params | None
    first_matrices: Sequence[Matrix] | None
    hooks: Hooks
    row_capacity: int
    plan: Plan | None = None
    test_metrics_read: set[str] = field(default_factory=set)
    token: Hashable = field(default_factory=object)

    @cached_property
    def milestones(self) -> list[int]:
        """The epochs at which the run is evaluated, from 0 to the last."""
        parts = min(self.settings.evaluations, self.epochs)
        return [self.epochs * j // parts for j in range(parts + 1)]

    def next_milestone(self, epoch: int) -> int:
        """Return the first epoch after this one at which the run is evaluated, if there is one."""
        return next((each for each in self.milestones if each > epoch), epoch)

    @property
    def signature(self) -> Hashable:
        """A value that is equal for jobs that can train together, in one compiled program."""
        if self.plan:
            return self  # Under `vmap` it would round otherwise than when it is retrained alone.
        x = self.rows.x
        one_row = jax.tree.map(lambda part: np.empty(part.shape[1:], bool), self.rows)
        shapes = (
            tree_shapes(self.start.carry, self.hyper, one_row),
            x.dtype,
            isinstance(x, LazyRows),
        )
        batch_size = min(self.batch_size, len(x))
        return self.learner.origin, self.learner.bias, shapes, batch_size, self.row_capacity

    def with_plan(self, plan: Plan, budget: Budget) -> Self:
        """Return this job with a plan for picking rows, and the budget that allows for it."""
        problem = replace(self.problem, candidates=budget.training_divisor)
        return replace(self, plan=plan, epochs=plan.rounds, budget=budget, problem=problem)

    def with_constant(self, name: str, value: float) -> Self:
        """Return this job with another value for one of its loss's constants."""
        constants = {**self.hyper.constants, name: np.float32(value)}
        return replace(self, hyper=self.hyper._replace(constants=constants))

    def evaluation(
        self, params: Params, *, final: bool, picked: HostArray | None = None
    ) -> Evaluation:
        """Put these parameters together with the rows. No output is computed yet."""
        learner, log_gain = self.learner, 0.0
        if isinstance(self.problem.task, Regression):
            exact, constants = jax.tree.map(np.float64, (params, self.hyper.constants))
            context = Context(exact["scalars"], constants, 1.0, learner.p)
            log_gain = float(learner.objective.log_gain(learner.build_model(exact), context))
        return Evaluation(
            network=learner.build_model(params),
            problem=self.problem,
            budget=self.budget if final else self.budget.while_training(self.settings.evaluations),
            final=final,
            p=learner.p,
            geometry=learner.geometry,
            log_gain=log_gain,
            picked=picked if self.plan else None,
            run_token=self.token,
            known_circuit=None if final else self._built_in_circuit,
            run_under_attack=partial(self._run_under_attack, params)
            if self.problem.threat
            else None,
        )

    def _run_under_attack(self, params: Params, x: HostArray, y: HostArray) -> HostOutputs:
        """Run the network on a block of inputs that the objective has attacked."""
        arguments = params, self.hyper._replace(images=None), x, y
        shapes, repeatable = tree_shapes(*arguments), bool(self.settings.pick_rows)
        run = compiled.jitted(Learner.attacked_outputs, (self.learner,), shapes, repeatable)
        direction, log_length = jax.device_get(run(*arguments))
        return direction.astype(float), log_length.astype(float)

    @cached_property
    def _built_in_circuit(self) -> Circuit | None:
        """The circuit of a built-in model. A user's code is checked anew at each evaluation."""
        model = self.learner.build_model(self.start.carry.params)
        return find_circuit(model) if type(model).__module__.startswith("pnnjax.") else None

    def measure(self, evaluation: Evaluation, params: Params) -> Measurements:
        """Take every measurement of these parameters, and at the end those that only it gets."""
        learner, hooks = self.learner, self.hooks
        certificates = hooks.certificates if evaluation.final or hooks.track_certificates else {}
        found = measure(evaluation, learner.constraints, learner.radii, certificates, hooks.metrics)
        found = replace(found, test_loss=self._measure_test_loss(params))
        if not evaluation.final:
            return found
        return _add_attacked_accuracy(
            add_final_measures(found, evaluation, self.first_matrices), evaluation
        )

    def _measure_test_loss(self, params: Params) -> float | None:
        """Compute the objective on the test rows, if its scale is fixed, so that it compares."""
        settings = self.settings
        is_fixed = "log_gamma" in self.hyper.constants or settings.objective == "fixed-scale"
        # A user's objective is never given the test rows.
        if not (is_fixed and settings.objective in OBJECTIVES and len(self.problem.y_test)):
            return None
        hyper = self.hyper._replace(images=None)
        shapes = tree_shapes(params, hyper)
        loss = compiled.jitted(Learner.loss, (self.learner,), shapes)
        value = float(loss(params, hyper, self._test_batch, np.float32(1)))
        return value if math.isfinite(value) else None

    @cached_property
    def _test_batch(self) -> Batch:
        """The first test rows, padded to a power of two so that runs share a compiled program."""
        count = min(len(self.problem.y_test), _MAX_ROWS_FOR_LOSS)
        rows = np.arange(2 ** math.ceil(math.log2(count)))
        x, y = self.problem.x_test[:count], self.problem.y_test[:count]
        return Batch(x[rows % count], y[rows % count], (rows < count) / np.float32(count))


def _add_attacked_accuracy(found: Measurements, evaluation: Evaluation) -> Measurements:
    """Under `robust`, attack the test rows by PGD. Those that are certified need no attack."""
    task = found.task
    if not (isinstance(task, ClassifierMeasurements) and task.robustness and task.calibration):
        return found
    (raw, y), survives = evaluation.raw_rows("test"), ~evaluation.losses("test")
    is_open = survives & ~evaluation.certified("test") if task.robustness.curve else survives.copy()
    if is_open.any():
        attack = Attack(evaluation.exact, evaluation.certifier.threat, task.calibration.scale)
        rng = np.random.default_rng(0)
        survives[is_open] = attack.find_survivors(raw[is_open], y[is_open], PGD_STEPS, rng)[-1]
    robustness = replace(task.robustness, attacked=float(survives.mean()))
    return replace(found, task=replace(task, robustness=robustness))


def build_job(
    settings: TrainingSettings,
    learner: Learner,
    problem: Problem,
    budget: Budget,
    hooks: Hooks | None = None,
    init: Params | None = None,
    row_capacity: int = 0,
) -> Job:
    """Set a run up for its first step, from the parameters `init` or from random ones.

    The loss and the user's own metrics and certificates are tried here, so that a faulty one is
    refused before anything is written.
    """
    epochs, batch_size = settings.epochs, settings.batch_size
    if not (epochs and batch_size):
        raise PnnjaxError("the objective's defaults lack epochs or batch_size; add to super()'s")
    check_schedule(settings, len(problem.x))

    objective, visible = learner.objective, visible_rows(settings, problem)
    fresh = random_params(settings, learner, visible, batch_size)
    if init is None:
        scaled = tuple(w * np.float32(settings.initial_scale) for w in fresh["weights"])
        params = fresh | {"weights": scaled}
    else:
        params = warm_params(init, fresh, learner)
    model = learner.build_model(params)
    growth = _step_growth(settings, learner)
    pairs = zip(objective.rate_factors(model), model.matrices, strict=True)
    factors = [factor * w.shape[1] ** growth for factor, w in pairs]
    # With long steps, a loss that pays for the norm would prune units before they had learned.
    # So at first the output matrix takes steps that are shorter than the usual ones.
    prunes = growth > 0 and objective.pays_for_norm and len(factors) > 1
    sizes = step_sizes(settings.optimizer, fresh, factors)
    hyper = Hyperparameters(
        constants=objective.constants(settings, visible, model),
        total_steps=epochs * math.ceil(len(problem.x) / batch_size),
        # Both are None where the optimiser has no use for them.
        learning_rate=settings.learning_rate or 0.0,
        weight_decay=settings.weight_decay or 0.0,
        step_sizes=sizes if objective.has_relative_steps else jax.tree.map(lambda _: 1.0, sizes),
        radii=learner.radii,
        anneals=settings.schedule == "cosine",
        early_output_rate=model.matrices[-1].shape[1] ** (-1.5 * growth) if prunes else None,
    )
    images = ImagePipeline.for_rows(problem.x, settings)
    hyper = jax.tree.map(np.float32, hyper)._replace(first_step=np.int32(0), images=images)

    weight = row_weights(settings, visible, visible.y, visible.weight)
    validation = problem.validation
    validation_weight = validation and row_weights(
        settings, visible, validation.y, validation.weight
    )
    extra = objective.row_data(visible, learner.template.degree)
    # Streamed rows stand in for an array here, until the trainer gathers some of them.
    rows = Batch(cast(HostArray, for_device(visible.x)), visible.y, weight, extra)
    carry = initial_carry(learner, params, hyper, jax.tree.map(lambda a: a[:batch_size], rows))

    job = Job(
        settings=settings,
        learner=learner,
        hyper=hyper,
        problem=problem,
        visible=visible,
        rows=rows,
        validation_weight=validation_weight,
        budget=budget,
        epochs=epochs,
        batch_size=batch_size,
        start=State(carry),
        init=init,
        first_matrices=carry.params["weights"],
        hooks=hooks or Hooks(),
        row_capacity=max(row_capacity, len(rows.x)),
    )
    if settings.metrics or settings.certificates:
        job.measure(job.evaluation(carry.params, final=False), carry.params)
    return job


def _step_growth(settings: TrainingSettings, learner: Learner) -> float:
    """Give the power of a row's length by which the constraints' geometry lengthens the steps.

    Steps are sized for the starting weights, which are dense. The best matrices in an ℓ1 ball have
    a few entries instead, which are up to as many times larger as a row is long.
    """
    if learner.has_plain_steps or not learner.objective.follows_geometry(settings):
        return 0.0
    return _STEP_GROWTH * max(1 - 2 / learner.geometry, 0)


def check_schedule(settings: TrainingSettings, rows: int) -> None:
    """Refuse too many steps or evaluations. Settings that are None count as their least."""
    epochs = settings.epochs or 1
    if settings.pick_rows:
        steps = (epochs - 1) * (settings.round_steps or 1) + (settings.final_steps or 1)
        # A search may take any round for the last, at either length.
        steps = max(steps, epochs * (settings.round_steps or 1))
        unit, remedy = "rounds", "give fewer epochs, round_steps or final_steps"
    else:
        steps = max(epochs * -(-rows // (settings.batch_size or rows)), settings.steps or 1)
        unit, remedy = "epochs", "give fewer epochs or steps"
    if steps > _MAX_STEPS:
        raise PnnjaxError(
            f"{epochs:,} {unit} are {steps:,} steps, past the limit of {_MAX_STEPS:,}; {remedy}"
        )
    if min(settings.evaluations, epochs) > _MAX_EVALUATIONS:
        raise PnnjaxError(
            f"evaluations = {settings.evaluations:,} is past the limit of {_MAX_EVALUATIONS:,}, "
            "as every record is kept in memory; give fewer"
        )
    if longest := max(settings.round_steps or 0, settings.final_steps or 0):
        needed = _BYTES_PER_INDEX * longest * (settings.batch_size or 1)
        require_memory(needed, f"a round of {longest:,} steps", remedy)


def visible_rows(settings: TrainingSettings, problem: Problem) -> Problem:
    """Keep only what may influence training: no test rows, and weight zero on calibration rows.

    A run that picks may read no counted row before it has picked it, so it gets the reserved ones.
    """
    if settings.pick_rows:
        return select_rows(problem, np.arange(problem.reserved))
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
    """Multiply the sample weights by the class weights, and scale the result to a mean of 1.

    Args:
        settings: They have the setting `class_weight`.
        visible: The rows from which balanced class weights are computed.
        y: The classes or targets of the rows to be weighted.
        sample_weight: Their sample weights, if any.
        unit: Other rows, on which the mean is to be 1 instead. A run that picks passes its reserved
            rows, so that no counted row's weight depends on another counted row.
    """

    def combine(y: HostArray, sample_weight: HostArray | None) -> HostArray:
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        if not settings.class_weight:
            return weight
        by_class = visible.task.class_weights(visible.y, visible.weight, settings.class_weight)
        return weight * by_class[y]

    weight = combine(y, sample_weight)
    reference = weight if unit is None else combine(unit.y, unit.weight)
    largest = reference.max()
    if not largest > 0:
        raise PnnjaxError(
            "every training or every validation row has weight zero; give some a positive "
            "sample_weight and class_weight"
        )
    return (weight / largest / (reference / largest).mean()).astype("f4")
