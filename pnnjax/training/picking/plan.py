"""How many rows each round picks, by which rule, and how long it trains."""

import math
from dataclasses import dataclass

import numpy as np

from pnnjax.training.settings import PickRule

# A round scores about this many rows, or enough to have a choice of the rows that it picks.
_SCORED_ROWS, _SCORED_PER_PICK = 6000, 40
# XLA compiles this many steps as one call, or a divisor of it.
_STEPS_PER_CALL = 50


@dataclass(frozen=True)
class Plan:
    """One picking scheme. Once it is fixed, nothing in a run depends on the number of rows."""

    rule: PickRule
    totals: tuple[int, ...]
    """How many rows have been picked when each round begins to train."""
    parts: int
    """The rows' hashes deal them into this many parts, of which a round scores one."""
    round_steps: int
    final_steps: int
    candidates: int = 1
    """How many schemes, listed without the counted rows, this one may have been chosen from."""
    may_be_stopped: bool = False
    """Whether those count each evaluation at which a callback could end the run."""
    is_repeatable: bool = True
    """Whether it is compiled to round alike on other machines."""

    @property
    def rounds(self) -> int:
        return len(self.totals)

    @property
    def steps_per_call(self) -> int:
        return math.gcd(self.round_steps, self.final_steps, _STEPS_PER_CALL)

    def steps(self, round_: int) -> int:
        return self.final_steps if round_ == self.rounds - 1 else self.round_steps


def even_totals(first: int, last: int, rounds: int) -> tuple[int, ...]:
    """Go from `first` to `last` by equal numbers of rows."""
    return tuple(np.rint(np.linspace(last, first, rounds))[::-1].astype(int).tolist())


def growing_totals(first: int, last: int, rounds: int) -> tuple[int, ...]:
    """Go from `first` to `last` by equal factors, but by at least one row while any are left."""
    least = first + np.arange(rounds)
    totals = np.maximum(np.rint(np.geomspace(first, last, rounds)), least).clip(max=last)
    return (*totals[:-1].astype(int).tolist(), last)


def scored_parts(rows: int, totals: tuple[int, ...]) -> int:
    """Choose into how many parts the rows are dealt, so that a round need not score them all."""
    most_picks = max(np.diff(totals), default=0)
    return max(1, rows // max(_SCORED_ROWS, _SCORED_PER_PICK * int(most_picks)))
