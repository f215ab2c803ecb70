"""The counted rows of a run that picks. Training reaches them through this class alone.

The certificate holds because a row that is never picked affects nothing but its own score. So all
that happens to a row here follows from its contents, and never from its place or its neighbours.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from pnnjax.data.input_map import for_device
from pnnjax.evaluation.compiled import block_length, compiled_outputs
from pnnjax.evaluation.intervals import USUAL_COVERAGE
from pnnjax.evaluation.outputs import compute_margins, regression_outputs
from pnnjax.evaluation.problem import Problem, select_rows
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.evaluation.tasks import Classification
from pnnjax.models.network import HostOutputs
from pnnjax.training.settings import PickRule
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, blocks, take_rows

_BLOCK = 64
_PICKS_PER_HASHED = 20


class PoolScores(NamedTuple):
    """How a network does on some rows, which are in the order of their hashes."""

    places: HostArray
    is_right: HostArray
    distance: HostArray
    """It grows with the distance from the boundary, on either side; inf where it is not finite."""
    misses: HostArray | None = None
    """In regression, the absolute residuals."""

    def best(self, rule: PickRule, before: int, total: int) -> HostArray:
        """Bring the picks from `before` to `total`: mistakes by the rule, then least margins."""
        count = total - before
        if rule != "boundary":
            return self._ranked(-self.distance if rule == "worst" else 0.0)[:count]
        # A region with no picked row yet may lie far from the boundary, and would never get one.
        anywhere = self._ranked(0.0)[: total // _PICKS_PER_HASHED - before // _PICKS_PER_HASHED]
        near = self._ranked(self.distance)
        return np.concatenate([anywhere, near[~np.isin(near, anywhere)]])[:count]

    def _ranked(self, among_mistakes: HostArray | float) -> HostArray:
        keys = np.where(self.is_right, self.distance, among_mistakes)
        return self.places[np.lexsort((keys, self.is_right))]  # Ties keep their order.


class Pool:
    """Orders the counted rows by a seeded hash, scores them, and hands out the picked ones."""

    def __init__(self, problem: Problem, seed: int, repeatable: bool = True) -> None:
        self._problem, (self._x, self._y) = problem, problem.counted
        self._classifies = isinstance(problem.task, Classification)
        self._repeatable = repeatable
        hashes = _hashes(problem, seed)
        self._order = np.argsort(hashes, kind="stable")
        # Two further numbers from each hash: for the row's part, and for its seat in a block.
        self._tickets, self._seats = hashes.view("<u8").reshape(-1, 4)[:, 2:].T

    def first(self, count: int) -> HostArray:
        """Pick the rows that training starts from: the first of each class, then the second, …"""
        if not self._classifies:
            return self._order[:count]
        ranks = _ranks_among_equals(self._y[self._order])
        return self._order[np.argsort(ranks, kind="stable")[:count]]

    def scores(self, now: Evaluation, picked: HostArray, part: int, parts: int) -> PoolScores:
        """Score the rows in one of `parts` parts, without those that are picked already."""
        is_scored = self._tickets % parts == part
        is_scored[picked] = False
        places = self._order[is_scored[self._order]]
        if not len(places):
            return PoolScores(places, places > 0, np.zeros(0))
        direction, log_length = self.outputs(now, places)
        if not self._classifies:
            misses = abs(regression_outputs(direction, log_length, now.log_gain) - self._y[places])
            excess = np.nan_to_num(misses - self._usual_miss(now), nan=np.inf)
            return PoolScores(places, excess <= 0, abs(excess), misses)
        margin = np.asarray(compute_margins(direction, self._y[places]))
        # Two classes share one output, whose direction is only its sign.
        distance = log_length if direction.shape[1] == 1 else abs(margin)
        return PoolScores(places, margin > 0, np.nan_to_num(distance, nan=np.inf))

    def _usual_miss(self, now: Evaluation) -> float:
        """Find the miss beyond which a regression's row is a mistake, from the reserved rows."""
        reserved = slice(self._problem.reserved)
        outputs = self._compiled_outputs(now, take_rows(self._problem.x, reserved))
        predicted = regression_outputs(*outputs, now.log_gain)
        return float(np.quantile(np.abs(predicted - self._problem.y[reserved]), USUAL_COVERAGE))

    def outputs(self, now: Evaluation, places: HostArray) -> HostOutputs:
        """Run the model on these rows, each at its own seat in a block of fixed shape.

        XLA rounds a row's output differently at different seats, so its neighbours must have no
        say in where it sits. Empty seats are filled with any row, and their results dropped.
        """
        length = block_length(now.model, self._x, _BLOCK)
        seats = (self._seats[places] % length).astype(int)
        spots = _ranks_among_equals(seats) * length + seats
        seated = np.full(spots.max() + 1, places[0])
        seated[spots] = places
        direction, log_length = self._compiled_outputs(now, take_rows(self._x, seated))
        return direction[spots], log_length[spots]

    def _compiled_outputs(self, now: Evaluation, x: AnyRows) -> HostOutputs:
        return compiled_outputs(now.model, now.circuit, x, _BLOCK, now.run_token, self._repeatable)

    def rows(self, picked: HostArray) -> Problem:
        """Give the picked rows, in the order of picking, as a problem that has no others."""
        return select_rows(self._problem, self._problem.reserved + picked)


def _ranks_among_equals(values: HostArray) -> HostArray:
    """Count for each entry the equal ones before it."""
    order = np.argsort(values, kind="stable")
    ranks = np.empty(len(values), int)
    ranks[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return ranks


def _hashes(problem: Problem, seed: int) -> HostArray:
    """Take SHA-256 of each counted row's inputs, label and weight, so only equal rows are tied."""
    x, y = problem.counted
    weight = np.ones(len(y)) if problem.weight is None else problem.weight[problem.reserved :]
    rest = np.stack([np.full(len(y), seed), y, weight], axis=1).astype("<f8")
    rows = (row for block in blocks(for_device(x)) for row in block)
    pairs = zip(rows, rest, strict=True)
    return np.array([hashlib.sha256(a.tobytes() + b.tobytes()).digest() for a, b in pairs], "S32")
