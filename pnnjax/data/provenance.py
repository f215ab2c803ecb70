"""The one record of what has seen which rows. Every bound consults it before it is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from pnnjax.data.column_checks import array_checks
from pnnjax.data.repeats import are_among, are_many, repeat_checks, row_keys
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows

NO_BOUNDS = "the data failed a check of what the bounds assume"
_REMEDY = (
    "No bound is given, unless you state with --assume-independent that the rows are honest "
    "independent draws."
)
_INHERITED = "In the data of the run that init names: "
_OTHER_TEST_ROWS = "the test rows or labels are not those of init, whose weights may have seen them"


@dataclass(frozen=True)
class Provenance:
    """What is known of a network's rows, through all the runs that it descends from."""

    failed_checks: tuple[str, ...] = ()
    """A sentence for each sign that the rows are not independent draws like the new ones."""
    assume_independent: bool = False
    """The user's word that they are. It overrules `failed_checks` and `seen_test_rows`."""
    seen_test_rows: tuple[int, ...] = ()
    """The places of the test rows that equal a training or validation row, or are copies."""
    no_held_out: str | None = None
    """Why the test rows may have had a part in the network, in a way that cannot be counted."""
    sweep_runs: int = 1
    """How many runs the network can have been picked from. Every bound divides δ by it."""

    @classmethod
    def of_keys(
        cls,
        counted: HostArray,
        reserved: HostArray,
        validation: HostArray,
        test: HostArray,
        failed_columns: Sequence[str],
    ) -> Self:
        """Compare the parts of a split, each given by its `row_keys`."""
        is_seen = are_among(test, np.concatenate([counted, reserved, validation]))
        is_copy = np.ones(len(test), bool)
        is_copy[np.unique(test, return_index=True)[1]] = False
        if are_many(int(is_copy.sum()), len(test)):  # They would pass for further evidence.
            is_seen |= is_copy
        return cls(
            failed_checks=(*failed_columns, *repeat_checks(counted, reserved)),
            seen_test_rows=tuple(np.flatnonzero(is_seen).tolist()),
        )

    @classmethod
    def of_inputs(
        cls, x: AnyRows, y: HostArray, x_test: AnyRows, x_reserved: AnyRows, *, classifies: bool
    ) -> Self:
        """Check the rows that come with a network that was trained elsewhere."""
        counted, reserved, test = map(row_keys, (x, x_reserved, x_test))
        return cls.of_keys(counted, reserved, counted[:0], test, array_checks(x, y, classifies))

    def joined(self, other: "Provenance") -> Self:
        """Add what another record knows about the same test rows. The user's word stays ours."""
        return replace(
            self,
            failed_checks=self.failed_checks or other.failed_checks,
            seen_test_rows=tuple(sorted({*self.seen_test_rows, *other.seen_test_rows})),
            no_held_out=self.no_held_out or other.no_held_out,
            sweep_runs=self.sweep_runs * other.sweep_runs,
        )

    def after(self, parent: "Provenance", *, same_test_rows: bool) -> Self:
        """Add the history of the weights that training starts from."""
        failed = () if parent.allows_bounds else parent.failed_checks
        inherited = tuple(_INHERITED + check.removeprefix(_INHERITED) for check in failed)
        parent = replace(parent, failed_checks=inherited)
        if not same_test_rows:
            reason = parent.no_held_out or _OTHER_TEST_ROWS
            parent = replace(parent, seen_test_rows=(), no_held_out=reason)
        return self.joined(parent)

    @property
    def allows_bounds(self) -> bool:
        return self.assume_independent or not self.failed_checks

    @property
    def forfeited_test_rows(self) -> list[int]:
        """The places of the test rows that the held-out bound must count as mistakes."""
        return [] if self.assume_independent else list(self.seen_test_rows)

    def warnings(self, test_rows: int) -> list[str]:
        lines = [] if self.allows_bounds else list(self.failed_checks)
        if lines:
            lines[-1] += f" {_REMEDY}"
        if are_many(seen := len(self.forfeited_test_rows), test_rows):
            lines.append(
                f"{seen:,} of the {test_rows:,} test rows repeat a training row, a validation row "
                "or each other, so the test error may mislead. A held-out bound counts them as "
                "mistakes, unless --assume-independent is given."
            )
        return lines

    def assumptions(self) -> list[str]:
        lines = []
        if self.assume_independent:
            findings = "".join(f" Found, and overruled: {check}" for check in self.failed_checks)
            lines.append(
                "You stated with --assume-independent that the rows are honest independent draws, "
                f"even where they repeat or seem to give the label away.{findings}"
            )
        if self.sweep_runs > 1:
            lines.append(
                f"Every bound has paid δ/{self.sweep_runs:,} for the choice among the runs of a "
                "sweep, and nothing for any other sweep."
            )
        return lines

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        lists = {key: tuple(stored[key]) for key in ("failed_checks", "seen_test_rows")}
        return cls(**{**stored, **lists})
