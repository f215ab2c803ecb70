"""One run in memory, and the loop that advances several of them."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from pnnjax.analysis.certification import float64_outputs
from pnnjax.bounds.pac_bayes import confidence_cost
from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.training.objectives import OBJECTIVES, Constants, log_gain
from pnnjax.training.plan import Plan
from pnnjax.training.problem import Problem
from pnnjax.training.settings import CUSTOM, TrainingSettings
from pnnjax.training.sharding import Placement
from pnnjax.training.step import Program, Tuning, epoch_order, step_sizes
from pnnjax.training.tracker import Record, Tracker


@lru_cache(maxsize=64)
def _shared_program(plan: Plan, objective: str, optimizer: str) -> Program:
    return Program(plan.build, OBJECTIVES[objective], optimizer, plan.constraints)


class Session:
    """The state of one run, held on the host between stretches of training.

    `settings` must have been through `with_schedule`.
    """

    def __init__(
        self,
        problem: Problem,
        settings: TrainingSettings,
        plan: Plan,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        if settings.optimizer == CUSTOM and optimizer is None:
            raise PnnjaxError(
                "this run's optimiser was a Python object; pass it again as optimizer=..., "
                "or choose adam, adamw or sgd"
            )
        self.problem, self.settings, self.plan = problem, settings, plan
        self.epochs, self.batch_size = settings.epochs or 1, settings.batch_size or 1
        self.tracker = Tracker(problem, plan, settings.p, settings.delta)
        name = "regression" if problem.classes is None else settings.objective
        objective = OBJECTIVES[name]
        if optimizer is None and all(map(_is_built_in, plan.constraints)):
            self.program = _shared_program(plan, name, settings.optimizer)
        else:
            # A user's object may be unhashable, or may have changed since it was last compiled.
            chosen = settings.optimizer if optimizer is None else optimizer
            self.program = Program(plan.build, objective, chosen, plan.constraints)
        start = plan.architecture.random(
            [problem.x.shape[1], *settings.widths, problem.outputs],
            plan.degrees,
            p=settings.p,
            radii=plan.radii,
            activation=plan.activation,
            anchors=problem.x if objective.anchored else None,
            rngs=nnx.Rngs(settings.seed),
        )
        constants = Constants(
            problem.rows,
            settings.complexity_weight,
            confidence_cost(problem.rows, settings.delta),
            self._log_unit(start),
        )
        tuning = Tuning(
            constants,
            self.epochs * math.ceil(len(problem.x) / self.batch_size),
            settings.learning_rate or 0.0,
            settings.weight_decay or 0.0,
            step_sizes(settings.optimizer, start.matrices),
        )
        self.tuning = jax.tree.map(np.float32, tuning)
        scalars = jax.tree.map(np.float32, objective.initial_scalars(problem.rows))
        params = {"weights": start.matrices, "scalars": scalars}
        self.state = self.program.initial_state(params, self.tuning)
        self.epoch, self.loss = 0, 0.0

    @property
    def model(self) -> PolynomialNetwork:
        """The network as it stands."""
        return self.plan.build(self.state.params["weights"])

    @property
    def log_gain(self) -> float | None:
        """In regression, the logarithm of the factor from output to standardised prediction."""
        if self.problem.classes is not None:
            return None
        params, constants = jax.tree.map(np.float64, (self.state.params, self.tuning.constants))
        return float(log_gain(self.plan.build(params["weights"]), params["scalars"], constants))

    @property
    def milestones(self) -> list[int]:
        """The epochs at which the run is measured."""
        parts = min(self.settings.evaluations, self.epochs)
        return [self.epochs * j // parts for j in range(parts + 1)]

    def failure(self) -> str | None:
        """Why training cannot go on, if it cannot."""
        weights = self.state.params["weights"]
        broken = [j for j, w in enumerate(weights, start=1) if not np.isfinite(w).all()]
        if math.isfinite(self.loss) and not broken:
            return None
        what = f"W{broken[0]}" if math.isfinite(self.loss) else f"the loss ({self.loss})"
        return (
            f"{what} stopped being finite by epoch {self.epoch}, as a step overflowed or a "
            "layer collapsed to zero; lower the learning rate, or check a custom optimiser or "
            "constraint"
        )

    def measure(self) -> Record:
        """The metrics at this epoch."""
        record = self.tracker.measure(self.model, self.log_gain, final=self.epoch == self.epochs)
        loss = self.loss if self.epoch else None
        return {"epoch": self.epoch, "step": int(self.state.step), "loss": loss} | record

    def _log_unit(self, start: PolynomialNetwork) -> float:
        rows = self.problem.x[:256]
        if self.problem.classes is None:
            return start.degree * math.log(np.median(np.linalg.norm(rows, axis=1)))
        if self.settings.objective != "paper":
            return 0.0
        if self.settings.margin:
            return math.log(self.settings.margin)
        return float(np.median(float64_outputs(start, rows)[1]))


def _is_built_in(constraint: object) -> bool:
    return type(constraint).__module__.startswith("pnnjax.constraints")


class Ensemble:
    """Sessions of one program, shape and epoch, which train under `vmap` if there are several."""

    def __init__(self, sessions: Sequence[Session], devices: int | None = None) -> None:
        self.sessions = sessions
        self._placement = Placement(len(sessions), devices)
        self._inputs = self._placement.put([(s.tuning, s.problem.x, s.problem.y) for s in sessions])

    def advance(self, until: int, on_epoch: Callable[[], None] = lambda: None) -> None:
        """Train to epoch `until`, or until no session's loss is finite."""
        first, placement = self.sessions[0], self._placement
        if first.epoch >= until:
            return
        run_epoch = first.program.epoch if len(self.sessions) == 1 else first.program.ensemble_epoch
        state = placement.put([session.state for session in self.sessions])
        rows = len(first.problem.x)
        for epoch in range(first.epoch, until):
            seeds = (session.settings.seed for session in self.sessions)
            orders = [epoch_order(rows, first.batch_size, seed, epoch) for seed in seeds]
            state, loss = run_epoch(state, *self._inputs, placement.put_orders(orders))
            state, losses = placement.pin(state), placement.get(loss)
            for session, value in zip(self.sessions, losses, strict=True):
                session.epoch, session.loss = epoch + 1, float(value)
            on_epoch()
            if not np.isfinite(losses).any():
                break
        parts: list[Any] = placement.get(state)
        for session, part in zip(self.sessions, parts, strict=True):
            session.state = part
