"""Train on rows that the network picks for itself, which gives a sample compression bound.

Each round scores the counted rows, picks some that the network gets wrong, and trains on all the
picks so far. The network is then a function of the picked rows alone, and the bound counts those
and its remaining mistakes. docs/picking.md has the argument.

- `Pool` is the only way from training to the counted rows. A row that is never picked must affect
  nothing but its own score, so whatever happens to a row follows from its contents, and never from
  its index or its neighbours.
- `Rounds` is the schedule that the training loop follows.
- `choose_plan` decides how many rows each round picks. Its trial runs may look at every counted
  row, because they only choose from a list of plans that was fixed in advance, and δ is divided by
  the length of that list.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from pnnjax.bounds.counting import largest_compression_set
from pnnjax.data.input_map import for_device
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.compiled import block_length, compiled_outputs
from pnnjax.evaluation.intervals import USUAL_COVERAGE
from pnnjax.evaluation.outputs import compute_margins, float64_outputs
from pnnjax.evaluation.problem import Classification, Problem, select_rows
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models.network import HostOutputs
from pnnjax.training.callbacks import State
from pnnjax.training.epochs import Trainer
from pnnjax.training.job import Job, row_weights
from pnnjax.training.objectives.base import FEW_ROWS, Batch
from pnnjax.training.settings import PICK_RULES, PickRule, Plan
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, blocks, take_rows

_BLOCK = 64
# Under the rule "boundary", one pick in this many follows the order of the hashes instead.
_PICKS_PER_HASHED = 20

# A trial counts its mistakes on about this many rows.
_JUDGED_ROWS = 20_000
_COMPARED_ROWS = 8
# A costly network gets one short trial, of this many rows and steps.
_PILOT_ROWS, _PILOT_STEPS = 1000, 600
# Roughly how many plans a search tries. It serves only to estimate an interval's width.
_MAX_PLANS = 1000
# After that trial, the share of rows to pick is the listed one nearest to scale × error^power.
_PICK_SCALE, _PICK_POWER = 0.25, 0.9
_PICK_SHARES = 2.0 ** (-np.arange(8, 40) / 4)

# A round scores about this many rows, or enough to have a choice of the rows that it picks.
_SCORED_ROWS, _SCORED_PER_PICK = 6000, 40


class PoolScores(NamedTuple):
    """How a network does on some of the counted rows, listed in the order of their hashes.

    Attributes:
        indices: The rows' indices among the counted ones.
        is_right: Whether each is classified correctly, or in regression has an ordinary residual.
        distance: A number that grows with the distance from the decision boundary, on either side.
            It is infinite where the output is NaN.
        misses: In regression, the absolute residuals.
    """

    indices: HostArray
    is_right: HostArray
    distance: HostArray
    misses: HostArray | None = None

    def best(self, rule: PickRule, before: int, total: int) -> HostArray:
        """Choose the rows that raise the number of picks from `before` to `total`.

        Mistakes come first, in the order that `rule` gives. Then come the other rows, starting with
        those nearest to the boundary.
        """
        count = total - before
        if rule != "boundary":
            return self._rank(-self.distance if rule == "worst" else 0.0)[:count]
        # A region with no picked row yet may lie far from the boundary, and would never get one.
        anywhere = self._rank(0.0)[: total // _PICKS_PER_HASHED - before // _PICKS_PER_HASHED]
        near = self._rank(self.distance)
        return np.concatenate([anywhere, near[~np.isin(near, anywhere)]])[:count]

    def _rank(self, among_mistakes: HostArray | float) -> HostArray:
        """List the mistakes by this key, and after them the other rows by their distance."""
        keys = np.where(self.is_right, self.distance, among_mistakes)
        return self.indices[np.lexsort((keys, self.is_right))]  # Ties keep their order.


class Pool:
    """Orders the counted rows by a seeded hash, scores them, and hands out the picked ones."""

    def __init__(self, problem: Problem, seed: int, repeatable: bool = True) -> None:
        self._problem, (self._x, self._y) = problem, problem.counted
        self._classifies = isinstance(problem.task, Classification)
        self._repeatable = repeatable
        hashes = _hash_rows(problem, seed)
        self._order = np.argsort(hashes, kind="stable")
        # Each hash also decides the row's part, and its slot within a block of `outputs`.
        self._part_hashes, self._slot_hashes = hashes.view("<u8").reshape(-1, 4)[:, 2:].T

    def first(self, count: int) -> HostArray:
        """Pick the first rows in hash order: one of each class, then a second, and so on."""
        if not self._classifies:
            return self._order[:count]
        ranks = _ranks_among_equals(self._y[self._order])
        return self._order[np.argsort(ranks, kind="stable")[:count]]

    def scores(
        self, evaluation: Evaluation, picked: HostArray, part: int, parts: int
    ) -> PoolScores:
        """Score the rows that fall in part number `part` of `parts`, and are not picked yet."""
        is_scored = self._part_hashes % parts == part
        is_scored[picked] = False
        indices = self._order[is_scored[self._order]]
        if not len(indices):
            return PoolScores(indices, indices > 0, np.zeros(0))
        direction, log_length = self.outputs(evaluation, indices)
        if not self._classifies:
            predicted = evaluation.output_scale.standardised((direction, log_length))
            misses = abs(predicted - self._y[indices])
            excess = np.nan_to_num(misses - self._find_residual_threshold(evaluation), nan=np.inf)
            return PoolScores(indices, excess <= 0, abs(excess), misses)
        margin = np.asarray(compute_margins(direction, self._y[indices]))
        # Two classes share one output, whose direction is only its sign.
        distance = log_length if direction.shape[1] == 1 else abs(margin)
        return PoolScores(indices, margin > 0, np.nan_to_num(distance, nan=np.inf))

    def _find_residual_threshold(self, evaluation: Evaluation) -> float:
        """Find the residual above which a row is a mistake: the reserved rows' 90% quantile."""
        reserved = slice(self._problem.reserved)
        outputs = self._compiled_outputs(evaluation, take_rows(self._problem.x, reserved))
        predicted = evaluation.output_scale.standardised(outputs)
        return float(np.quantile(np.abs(predicted - self._problem.y[reserved]), USUAL_COVERAGE))

    def outputs(self, evaluation: Evaluation, indices: HostArray) -> HostOutputs:
        """Run the model on these rows, each in the slot of a block that its hash gives it.

        XLA rounds a row's output differently at different positions in a block, so the other rows
        must not decide where it goes. Empty slots are filled with any row, and their results are
        dropped. Under `robust`, each row is attacked first.
        """
        length = block_length(evaluation.model, self._x, _BLOCK)
        slots = (self._slot_hashes[indices] % length).astype(int)
        positions = _ranks_among_equals(slots) * length + slots
        padded = np.full(positions.max() + 1, indices[0])
        padded[positions] = indices
        x = take_rows(self._x, padded)
        if self._problem.threat:
            direction, log_length = evaluation.attacked_outputs(x, self._y[padded], length)
        else:
            direction, log_length = self._compiled_outputs(evaluation, x)
        return direction[positions], log_length[positions]

    def _compiled_outputs(self, evaluation: Evaluation, x: AnyRows) -> HostOutputs:
        return compiled_outputs(
            evaluation.model, evaluation.circuit, x, _BLOCK, evaluation.run_token, self._repeatable
        )

    def rows(self, picked: HostArray, with_reserved: bool = False) -> Problem:
        """Return a problem with only the picked rows, in their order, after any reserved ones."""
        reserved = self._problem.reserved
        first = np.arange(reserved if with_reserved else 0)
        return select_rows(self._problem, np.concatenate([first, reserved + picked]))


def _ranks_among_equals(values: HostArray) -> HostArray:
    """Count, for each entry, the equal entries that come before it.

    >>> _ranks_among_equals(np.array([7, 3, 7, 7, 3])).tolist()
    [0, 0, 1, 2, 1]
    """
    order = np.argsort(values, kind="stable")
    ranks = np.empty(len(values), int)
    ranks[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return ranks


def _hash_rows(problem: Problem, seed: int) -> HostArray:
    """Hash each counted row's inputs, label and weight with the seed. Only equal rows tie."""
    x, y = problem.counted
    weight = np.ones(len(y)) if problem.weight is None else problem.weight[problem.reserved :]
    rest = np.stack([np.full(len(y), seed), y, weight], axis=1).astype("<f8")
    rows = (row for block in blocks(for_device(x)) for row in block)
    pairs = zip(rows, rest, strict=True)
    return np.array([hashlib.sha256(a.tobytes() + b.tobytes()).digest() for a, b in pairs], "S32")


class Rounds:
    """The schedule that trains one job on rows that it picks. A `State`'s epoch counts rounds."""

    def __init__(self, job: Job) -> None:
        self._job = job
        # One device, because the run must round alike whenever it is resumed or retrained.
        self._trainer = Trainer([job], devices=1)
        self._pool = Pool(job.problem, job.settings.seed, self._trainer.is_repeatable)

    def advance(self, states: Sequence[State]) -> list[State]:
        """Follow the job's plan to its next milestone, or until the loss is not finite."""
        assert self._job.plan is not None
        (latest,) = states
        for state in self.train(latest, self._job.plan, self._job.next_milestone(latest.epoch)):
            latest = state
            for callback in self._job.hooks.callbacks:
                callback.epoch_ended()
        return [latest]

    def run_ahead(
        self, states: Sequence[State], evaluations: Mapping[int, Evaluation]
    ) -> AbstractContextManager[None]:
        """Do nothing, because a round needs the host to pick its rows."""
        return nullcontext()

    def train(self, state: State, plan: Plan, end: int) -> Iterator[State]:
        """Yield the state after each round up to `end`, or until the loss is not finite."""
        while state.epoch < end and math.isfinite(state.loss):
            picked = np.concatenate([state.picked, self._next_picks(state, plan)])
            rows = self._batch(picked, plan.trains_on_reserved)
            order = self._order(len(rows.y), plan.steps(state.epoch), state.epoch)
            carry, loss = self._trainer.stage(state.carry, rows, order, plan.steps_per_call)
            state = replace(state, carry=carry, epoch=state.epoch + 1, loss=loss, picked=picked)
            yield state

    def scores(self, state: State, part: int, parts: int) -> PoolScores:
        """Score the rows in one of `parts` parts that have not been picked."""
        evaluation = self._job.evaluation(state.carry.params, final=False)
        return self._pool.scores(evaluation, state.picked, part, parts)

    def _next_picks(self, state: State, plan: Plan) -> HostArray:
        """Choose the rows that the coming round adds."""
        before, total = len(state.picked), plan.totals[state.epoch]
        if state.epoch == 0 or total == before:
            return self._pool.first(total - before)
        scores = self.scores(state, state.epoch % plan.parts, plan.parts)
        return scores.best(plan.rule, before, total)

    def _order(self, rows: int, steps: int, round_: int) -> HostArray:
        """Lay out a round's batches as (steps, batch), from successive shuffles of the picks."""
        size = steps * self._job.batch_size
        rng = np.random.default_rng([self._job.settings.seed, round_])
        passes = np.tile(np.arange(rows, dtype=np.int32), (-(-size // rows), 1))
        return rng.permuted(passes, axis=1).ravel()[:size].reshape(steps, -1)

    def _batch(self, picked: HostArray, with_reserved: bool) -> Batch:
        """Gather the picked rows, with weights that are normalised on the reserved rows."""
        job, rows = self._job, self._pool.rows(picked, with_reserved)
        weight = row_weights(job.settings, job.visible, rows.y, rows.weight, job.visible)
        extra = job.learner.objective.row_data(rows, job.learner.template.degree)
        return Batch(np.asarray(for_device(rows.x)), rows.y, weight, extra)


class _Trial(NamedTuple):
    """A plan that has been tried.

    Attributes:
        size: An estimate of its compression set's size, or in regression of its interval's width.
        plan: The plan.
        before_last_round: The state from which another last round can be tried.
    """

    size: float
    plan: Plan
    before_last_round: State


def is_costly(reserved: Problem, rows: int) -> bool:
    """Tell whether a run takes minutes, so that trying several plans would take too long."""
    return bool(reserved.convolutional or reserved.threat) and rows >= FEW_ROWS


def check_pick_count(wanted: int | str | None, counted: int) -> None:
    """Refuse to pick more rows than there are."""
    if isinstance(wanted, int) and wanted > counted:
        raise PnnjaxError(
            f"pick_rows = {wanted:,} is more than the {counted:,} counted rows; give fewer, or auto"
        )


def require_blindness(has_init: bool) -> None:
    """Refuse the settings under which a row that is never picked could affect the network."""
    if has_init:
        raise PnnjaxError(
            "pick_rows cannot start from init, whose weights may owe something to rows that would "
            "never be picked and counted; leave one of them out"
        )
    if jax.process_count() > 1:
        raise PnnjaxError(
            "pick_rows runs in one process, as several could round differently and pick different "
            "rows; leave out --distributed and --coordinator"
        )


def _require_separate_rows(job: Job) -> None:
    """Refuse a model whose output for a row depends on the rest of the batch.

    It is tried on some reserved rows, together and alone. A model with a circuit always passes.
    """
    model, x = job.learner.build_model(job.start.carry.params), job.visible.x[:_COMPARED_ROWS]
    together, alone = float64_outputs(model, x), float64_outputs(model, x[-1:])
    pairs = zip(together, alone, strict=True)
    if not all(np.allclose(a[-1:], b, rtol=1e-6, atol=1e-9, equal_nan=True) for a, b in pairs):
        raise PnnjaxError(
            "pick_rows needs a model whose output for a row depends on that row alone, and this "
            "one's changes with the other rows or at random; take out any batch statistics or noise"
        )


def choose_plan(job: Job) -> Plan:
    """Choose how a run picks its rows, and count the plans that δ must be divided among."""
    _require_separate_rows(job)
    plan = _lay_out_rounds(job)
    # The first picks have room for a row of each class, even beyond the number asked for. The list
    # of classes then follows from the compression set and the rows that no bound counts.
    task = job.problem.task
    classes = len(task.labels) if isinstance(task, Classification) else 0
    # A callback sees figures from the counted rows, and may end the run at any evaluation.
    stops = len(job.milestones) if job.hooks.callbacks else 1
    return replace(
        plan,
        totals=tuple(max(total, classes) for total in plan.totals),
        candidates=plan.candidates * stops,
        may_be_stopped=stops > 1,
    )


def _lay_out_rounds(job: Job) -> Plan:
    """Lay out the rounds for the number of rows that was asked for, or search for a number."""
    pick_count = job.settings.pick_rows
    check_pick_count(pick_count, job.problem.rows)
    if isinstance(pick_count, int):
        return _plan_for_count(job, pick_count)
    rounds = Rounds(job)
    if not (is_costly(job.visible, job.problem.rows) or job.settings.objective == "smooth-fit"):
        return _search_plans(job, rounds)
    if _is_regression(job):
        return _plan_for_count(job, max(1, _max_compression_size(job) // 2))
    return _plan_from_pilot(job, rounds)


def _make_plan(job: Job, rule: PickRule | None, totals: tuple[int, ...]) -> Plan:
    """Make a plan with these totals, and with the lengths of rounds that the settings give."""
    settings = job.settings
    assert rule and settings.round_steps and settings.final_steps
    # The rows are dealt into parts, so that a round need not score them all.
    max_picks = int(max(np.diff(totals), default=0))
    parts = max(1, job.problem.rows // max(_SCORED_ROWS, _SCORED_PER_PICK * max_picks))
    plan = Plan(rule, totals, parts, settings.round_steps, settings.final_steps)
    return replace(plan, trains_on_reserved=settings.objective == "smooth-fit")


def _min_picks(job: Job) -> int:
    """Return the smallest first round, which is two rows for each class."""
    return 2 * max(job.problem.task.outputs, 2)


def _plan_for_count(job: Job, pick_count: int) -> Plan:
    """Plan to pick this many rows. The more there are, the larger the first round's share."""
    share = math.sqrt(pick_count / job.problem.rows) * 0.7
    first = min(pick_count, max(_min_picks(job), round(share * pick_count)))
    return _make_plan(job, job.settings.pick_rule, even_totals(first, pick_count, job.epochs))


def _estimate_size(job: Job, rounds: Rounds, state: State) -> float:
    """Estimate the size of a state's compression set, or in regression its interval's width."""
    rows, picked = job.problem.rows, len(state.picked)
    scores = rounds.scores(state, 0, max(1, rows // _JUDGED_ROWS))
    if scores.misses is not None:
        outside = max(_max_compression_size(job) - picked, 0) / (rows - picked)
        return float(np.quantile(np.nan_to_num(scores.misses, nan=1e300), 1 - outside))
    error = 1 - scores.is_right.mean() if len(scores.indices) else 1.0
    return picked + error * (rows - picked)


def _max_compression_size(job: Job) -> int:
    """Find the largest compression set that still gives a regression the usual coverage."""
    delta = job.budget.training_delta / _MAX_PLANS
    return largest_compression_set(job.problem.rows, 1 - USUAL_COVERAGE, delta) or 0


def _is_regression(job: Job) -> bool:
    return job.problem.task.name == "regression"


def _plan_from_pilot(job: Job, rounds: Rounds) -> Plan:
    """Train once, briefly, and plan more picks the higher the error of that training is."""
    rows = job.problem.rows
    first = min(_PILOT_ROWS, rows // 2)
    pilot = _make_plan(job, job.settings.pick_rule, (first,))
    steps = math.ceil(min(_PILOT_STEPS, pilot.final_steps) / pilot.steps_per_call)
    (state,) = rounds.train(job.start, replace(pilot, final_steps=steps * pilot.steps_per_call), 1)
    error = (_estimate_size(job, rounds, state) - first) / (rows - first)
    share = _PICK_SHARES[np.argmin(abs(_PICK_SHARES - _PICK_SCALE * error**_PICK_POWER))]
    pick_count = min(rows, max(_min_picks(job), round(share * rows)))
    return replace(_plan_for_count(job, pick_count), candidates=len(_PICK_SHARES))


def _search_plans(job: Job, rounds: Rounds) -> Plan:
    """Try each rule, cut the best off at its best round, and try a longer last round for it."""
    settings = job.settings
    max_picks = max(
        1, _max_compression_size(job) - 1 if _is_regression(job) else job.problem.rows // 2
    )
    totals = growing_totals(min(_min_picks(job), max_picks), max_picks, job.epochs)
    rules = [settings.pick_rule] if settings.pick_rule else PICK_RULES
    best = None
    for rule in rules:
        plan = _make_plan(job, rule, totals)
        trial = _find_best_round(job, rounds, replace(plan, final_steps=plan.round_steps), best)
        best = trial if best is None or trial.size < best.size else best
    assert best is not None
    longer = replace(best.plan, final_steps=plan.final_steps)
    (state,) = rounds.train(best.before_last_round, longer, longer.rounds)
    chosen = longer if _estimate_size(job, rounds, state) < best.size else best.plan
    return replace(chosen, candidates=2 * len(rules) * len(totals))


def _find_best_round(job: Job, rounds: Rounds, plan: Plan, rival: _Trial | None) -> _Trial:
    """Follow a plan while it could still beat its `rival`, and cut it off at its best round."""
    best, before = _Trial(math.inf, plan, job.start), job.start
    for state in rounds.train(job.start, plan, plan.rounds):
        if (size := _estimate_size(job, rounds, state)) < best.size:
            best = _Trial(size, replace(plan, totals=plan.totals[: state.epoch]), before)
        # The size may rise and fall again, as a small network first memorises its picks. So a
        # trial ends only once the picks alone outnumber the best compression set.
        if not _is_regression(job) and len(state.picked) >= min(best.size, (rival or best).size):
            break
        before = state
    return best


def even_totals(first: int, last: int, rounds: int) -> tuple[int, ...]:
    """List the picks after each round, growing from `first` to `last` in equal steps.

    >>> even_totals(10, 40, 4)
    (10, 20, 30, 40)
    """
    return tuple(np.rint(np.linspace(last, first, rounds))[::-1].astype(int).tolist())


def growing_totals(first: int, last: int, rounds: int) -> tuple[int, ...]:
    """List the picks after each round, growing by equal factors but by at least one row.

    >>> growing_totals(10, 80, 4)
    (10, 20, 40, 80)
    """
    least = first + np.arange(rounds)
    totals = np.maximum(np.rint(np.geomspace(first, last, rounds)), least).clip(max=last)
    return (*totals[:-1].astype(int).tolist(), last)
