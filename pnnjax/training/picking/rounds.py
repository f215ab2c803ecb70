"""The rounds of a run that picks: score, pick, and train on all that has been picked."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from pnnjax.data.input_map import for_device
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.training.callbacks import State
from pnnjax.training.epochs import Trainer
from pnnjax.training.job import Job, row_weights
from pnnjax.training.objectives.base import Batch
from pnnjax.training.picking.pool import Pool, PoolScores
from pnnjax.training.settings import Plan
from pnnjax.utils.arrays import HostArray


class Rounds:
    """The schedule that trains one job on rows that it picks. A `State`'s epoch counts rounds."""

    def __init__(self, job: Job) -> None:
        self._job, self.milestones = job, job.milestones
        # One device, because the run must round alike whenever it is resumed or retrained.
        self._trainer = Trainer([job], devices=1)
        self._pool = Pool(job.problem, job.settings.seed, self._trainer.is_repeatable)

    def advance(self, states: Sequence[State], milestone: int) -> list[State]:
        """Follow the job's plan up to this round, or less far if the loss does not stay finite."""
        assert self._job.plan is not None
        (latest,) = states
        for state in self.train(states[0], self._job.plan, milestone):
            latest = state
            for callback in self._job.hooks.callbacks:
                callback.epoch_ended()
        return [latest]

    def run_ahead(
        self, states: Sequence[State], evaluations: Collection[Evaluation]
    ) -> AbstractContextManager[None]:
        """Do nothing, because a round needs the host to pick its rows."""
        return nullcontext()

    def train(self, state: State, plan: Plan, end: int) -> Iterator[State]:
        """Yield the state after each round up to `end`, or until the loss is not finite."""
        while state.epoch < end and math.isfinite(state.loss):
            picked = np.concatenate([state.picked, self._next_picks(state, plan)])
            steps, placement = plan.steps(state.epoch), self._trainer.placement
            order = self._order(len(picked), steps, state.epoch)
            carry, (loss,) = self._trainer.stage(
                placement.put([state.carry]), [self._batch(picked)], [order], plan.steps_per_call
            )
            (carry,) = placement.get(carry)
            state = replace(state, carry=carry, epoch=state.epoch + 1, loss=loss, picked=picked)
            yield state

    def scores(self, state: State, part: int, parts: int) -> PoolScores:
        """Score the rows in one of `parts` parts that have not been picked."""
        now = self._job.evaluation(state.carry.params, final=False)
        return self._pool.scores(now, state.picked, part, parts)

    def _next_picks(self, state: State, plan: Plan) -> HostArray:
        before, total = len(state.picked), plan.totals[state.epoch]
        if state.epoch == 0 or total == before:
            return self._pool.first(total - before)
        scores = self.scores(state, state.epoch % plan.parts, plan.parts)
        return scores.best(plan.rule, before, total)

    def _order(self, rows: int, steps: int, round_: int) -> HostArray:
        """Fill (steps, batch) with one shuffle of the picked rows after another."""
        size = steps * self._job.batch_size
        rng = np.random.default_rng([self._job.settings.seed, round_])
        passes = np.tile(np.arange(rows, dtype=np.int32), (-(-size // rows), 1))
        return rng.permuted(passes, axis=1).ravel()[:size].reshape(steps, -1)

    def _batch(self, picked: HostArray) -> Batch:
        job, rows = self._job, self._pool.rows(picked)
        weight = row_weights(job.settings, job.visible, rows.y, rows.weight, job.visible)
        extra = job.learner.objective.row_data(rows, job.learner.template.degree)
        return Batch(np.asarray(for_device(rows.x)), rows.y, weight, extra)
