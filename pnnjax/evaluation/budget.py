"""Decide whether some rows may give a bound, and with which failure probability.

A bound holds with probability 1 - δ only if the network was fixed in the way that its theorem
assumes. If the network was chosen among N alternatives by looking at the same rows, a union bound
repairs that, and the bound must be computed at δ/N. If the rows had an influence that cannot be
counted, or do not look like independent draws, there is no bound at all.

The *counted* rows are the training rows that a bound counts. The other training rows are
*reserved* for fitting the *input map*, which is the preprocessing from a raw row to the network's
input. Under the setting `pick_rows`, a network trains only on counted rows that it has *picked*.

Every bound on a trained network gets its δ from `Budget.share`, and is not computed if the answer
is `Withheld`. These are the rules:

| Rows     | Used by                         | δ is divided by |
|----------|---------------------------------|-----------------|
| "train"  | Class bounds, most certificates | N               |
| "picked" | The sample compression bound    | N × stops       |
| "test"   | Held-out bounds                 | sweep runs      |

- "train" is withheld if the counted rows influenced the input map or the set of labels.
- "picked" is withheld if the counted rows influenced the input map.
- "test" is withheld if the test rows influenced the network, other than by choosing among the runs
  of a sweep.

Here N = candidates × allowance × sweep runs × plans, and `Budget` explains each factor. The test
rows have the smaller divisor because, by assumption, only a sweep compares networks on them. All
three kinds are withheld if the data has failed a check of independence, unless the user has set
`assume_independent`.

Each bound holds with probability 1 - δ on its own. The least of several bounds need not.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from pnnjax.bounds.result import Result
from pnnjax.data.provenance import Provenance

RowKind = Literal["train", "picked", "test"]

# No check can confirm these, so they are listed with every result.
ASSUMPTIONS = (
    "The rows are independent draws from the distribution that the network will meet.",
    "You did not use the counted rows to fit any preprocessing, or to choose the preprocessing or "
    "the degree. If you compared N such choices on this data, train with --candidates N.",
    "For a classifier's bounds from norms, the list of classes was known in advance.",
    "For the held-out bound, the test rows played no part in choosing the network.",
)
PICKING_ASSUMPTIONS = (
    "In a run that picks its rows, you did not use the counted rows to choose any setting at all. "
    "So N includes each learning rate, width, seed and number of picks that you compared.",
    "The certificate is about what `predict` computes in float64. A noisy label counts as it is.",
)

FAILED_CHECK = "the data failed a check of what the bounds assume"
_SEEN_TEST_ROWS = "some test rows repeat rows that the network may have seen"
_METRIC_MAY_USE_TEST_ROWS = (
    "they may rest on the test rows, some of which the network may have seen"
)


@dataclass(frozen=True)
class Withheld:
    """Takes the place of a bound whose conditions fail.

    Attributes:
        reason: A clause that tells the user why.
    """

    reason: str


@dataclass(frozen=True)
class Budget:
    """The failure probability δ of a run's bounds, and the choices that have to share it.

    Attributes:
        delta: The probability with which each bound may fail.
        provenance: What the checks of the data found, what has seen which rows, and how many runs
            the network's sweep has.
        candidates: How many input maps or degrees the user compared.
        allowance: The number of alternatives that is charged because pnnjax's defaults were tuned
            on this data set, or 1 for any other data set. The number is doubled if the task,
            classification or regression, was inferred from the counted rows. It is multiplied by
            the number of depths and clipping limits that they chose among, in a regression.
        plans: Under `pick_rows`, how many ways of picking the run chose among.
        stops: The number of evaluations at which an unfinished run could be stopped. It matters
            only for picked rows, whose bound holds for one network and not for a whole class.

    >>> budget = Budget(0.05, Provenance(sweep_runs=5), candidates=2)
    >>> budget.share("train"), budget.share("test")
    (0.005, 0.01)
    >>> Budget(0.05, Provenance(no_held_out="the test rows chose the weights")).share("test")
    Withheld(reason='the test rows chose the weights')
    """

    delta: float
    provenance: Provenance = field(default_factory=Provenance)
    candidates: int = 1
    allowance: int = 1
    plans: int = 1
    stops: int = 1

    def share(self, rows: RowKind, classes: int = 1) -> float | Withheld:
        """Return the δ at which a bound from these rows must be computed, or why there is none.

        Args:
            rows: Which rows the bound rests on, as in the table at the top of this file.
            classes: The number of labels, if one bound for each label must hold simultaneously.

        Returns:
            A share of δ. By the union bound, a bound that is computed at this share fails for the
            chosen network with probability at most δ.
        """
        provenance = self.provenance
        if self.failed_checks:
            return Withheld(FAILED_CHECK)
        if rows == "test":
            reason = provenance.no_held_out
            share = self.delta / provenance.sweep_runs
        elif rows == "picked":
            reason = provenance.no_training_bounds
            share = self.training_delta / self.stops
        else:
            reason = provenance.no_training_bounds or provenance.no_norm_bounds
            share = self.training_delta
        return Withheld(reason) if reason else share / classes

    def share_for_certificate(self, rows: RowKind, mistakes_only: bool) -> float | Withheld:
        """Return `share(rows)`, unless the certificate cannot allow for repeated test rows.

        A test row that repeats any other row is no fresh draw. A certificate that only counts
        mistakes stays valid if such a row is counted as a mistake. Any other is withheld.
        """
        share = self.share(rows)
        has_repeats = rows == "test" and self.provenance.forfeited_test_rows
        if has_repeats and not mistakes_only and not isinstance(share, Withheld):
            return Withheld(_SEEN_TEST_ROWS)
        return share

    def share_for_metric(self) -> float | Withheld:
        """Return the share for a bound from a user's metric, which could have used any rows."""
        if self.provenance.no_held_out or self.provenance.forfeited_test_rows:
            return Withheld(_METRIC_MAY_USE_TEST_ROWS)
        return self.share("train")

    def restate(self, bound: Result) -> Result:
        """Label a bound that was computed at a share of δ with the run's overall δ."""
        return replace(bound, delta=self.delta)

    @property
    def failed_checks(self) -> tuple[str, ...]:
        """The signs that the rows are not independent, unless the user has overruled them."""
        return () if self.provenance.allows_bounds else self.provenance.failed_checks

    @property
    def training_divisor(self) -> int:
        """The N of δ/N, for bounds from the training rows."""
        return self.candidates * self.allowance * self.provenance.sweep_runs * self.plans

    @property
    def training_delta(self) -> float:
        """The value δ/N, whether or not a bound is allowed. Bounds must call `share` instead."""
        return self.delta / self.training_divisor

    def divisor(self, rows: RowKind) -> int:
        """Return the number by which `share(rows)` divides δ, for storing beside a bound."""
        if rows == "test":
            return self.provenance.sweep_runs
        return self.training_divisor * (self.stops if rows == "picked" else 1)

    def merge(self, provenance: Provenance) -> Self:
        """Return this budget with more that is known about the same rows."""
        return replace(self, provenance=self.provenance.merge(provenance))

    def while_training(self, evaluations: int) -> Self:
        """Return the budget of an unfinished run, which could be stopped at any evaluation."""
        return replace(self, stops=evaluations + 1)

    @classmethod
    def from_divisor(
        cls,
        delta: float,
        provenance: Provenance,
        divisor: int,
        *,
        candidates: int = 1,
        plans: int = 1,
    ) -> Self:
        """Rebuild a stored budget from N, which is `divisor`, and the factors that are known.

        The allowance is the factor that remains. If the stored N is no multiple of sweep runs ×
        plans, as in an edited file, it is rounded up.
        """
        remaining = -(-divisor // (provenance.sweep_runs * plans))
        candidates = math.gcd(candidates, remaining)
        return cls(delta, provenance, candidates, remaining // candidates, plans)
