"""Record what the checks of the data found, and what has seen which rows.

These are only the facts. `pnnjax.evaluation.budget` decides from them which bounds are allowed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from pnnjax.data.audit import audit_array
from pnnjax.data.repeats import KeyedRows, Repeats, are_among, are_many, row_keys
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows
from pnnjax.utils.messages import quote

_REMEDY = (
    "No bound is given, unless you state with --assume-independent that the rows are honest "
    "independent draws."
)
_COPIES = (
    "Rows that were copied or oversampled are not independent: train on the rows as they were "
    "collected, and weight a rare class with --class-weight. Keep any repeats that arose by "
    "themselves, as without them the bounds would speak of another population."
)
_INHERITED = "In the data of the run that init names: "
_OTHER_TEST_ROWS = "the test rows or labels are not those of init, whose weights may have seen them"


@dataclass(frozen=True)
class Provenance:
    """What is known about a network's rows, including through the runs that it started from."""

    failed_checks: tuple[str, ...] = ()
    """A sentence for each sign that the rows are not independent draws like the new ones."""
    assume_independent: bool = False
    """Set by the user to vouch for the rows. It overrules `failed_checks` and `seen_test_rows`."""
    seen_test_rows: tuple[int, ...] = ()
    """The indices of the test rows that equal a training or validation row, or are copies."""
    no_held_out: str | None = None
    """Why the test rows may have influenced the network, in a way that cannot be counted."""
    sweep_runs: int = 1
    """How many runs the network can have been picked from. Every bound divides δ by it."""
    no_training_bounds: str | None = None
    """Why the counted rows may have influenced the map from a raw row to the inputs."""
    no_norm_bounds: str | None = None
    """Why the counted rows may have influenced the list of classes."""
    repeats_by_chance: bool = False
    """Whether rows repeat that count as independent, because their columns have few values."""

    @classmethod
    def of_parts(
        cls,
        parts: Sequence[KeyedRows],
        failed_columns: Sequence[str],
        labels: Sequence[object] = (),
        widths: Sequence[int] = (),
    ) -> Self:
        """Compare the reserved, counted, validation and test rows, which `parts` has in that order.

        `labels` names the classes, and `widths` is as for `Repeats`.
        """
        training = Repeats(parts[:2], widths)
        copies = _copies_in(training, len(parts[0].keys), labels)
        seen, unexplained = _seen_test_rows(parts, widths)
        are_common = training.are_common(np.arange(len(training.classes)))
        return cls(
            failed_checks=(*failed_columns, *copies),
            seen_test_rows=tuple(unexplained.tolist()),
            repeats_by_chance=not copies and (are_common or len(unexplained) < len(seen)),
        )

    @classmethod
    def from_inputs(
        cls, x: AnyRows, y: HostArray, x_test: AnyRows, x_reserved: AnyRows, *, classifies: bool
    ) -> Self:
        """Check the rows that come with a network that was trained elsewhere."""
        given = (x_reserved, None), (x, y if classifies else None), (x[:0], None), (x_test, None)
        parts = [KeyedRows.of(row_keys(rows), classes, rows) for rows, classes in given]
        return cls.of_parts(parts, audit_array(x, y, classifies))

    def merge(self, other: "Provenance") -> Self:
        """Combine two provenances that refer to the same test rows.

        The seen test rows are united, and the sizes of the sweeps multiplied. `assume_independent`
        comes from `self` alone, because the user states it for one data set.
        """
        return replace(
            self,
            failed_checks=self.failed_checks or other.failed_checks,
            seen_test_rows=tuple(sorted({*self.seen_test_rows, *other.seen_test_rows})),
            no_held_out=self.no_held_out or other.no_held_out,
            sweep_runs=self.sweep_runs * other.sweep_runs,
            no_training_bounds=self.no_training_bounds or other.no_training_bounds,
            no_norm_bounds=self.no_norm_bounds or other.no_norm_bounds,
        )

    def inherit(self, parent: "Provenance", *, same_test_rows: bool) -> Self:
        """Add the provenance of the run whose weights training starts from."""
        failed = () if parent.allows_bounds else parent.failed_checks
        inherited = tuple(_INHERITED + check.removeprefix(_INHERITED) for check in failed)
        # Bounds from training rows hold for all weights, so only the run's own map matters to them.
        parent = replace(
            parent, failed_checks=inherited, no_training_bounds=None, no_norm_bounds=None
        )
        if not same_test_rows:
            reason = parent.no_held_out or _OTHER_TEST_ROWS
            parent = replace(parent, seen_test_rows=(), no_held_out=reason)
        return self.merge(parent)

    @property
    def allows_bounds(self) -> bool:
        """Whether the rows passed every check, or the user has overruled the checks."""
        return self.assume_independent or not self.failed_checks

    @property
    def forfeited_test_rows(self) -> list[int]:
        """The indices of the test rows that the held-out bound must count as mistakes."""
        return [] if self.assume_independent else list(self.seen_test_rows)

    def warnings(self, test_rows: int) -> list[str]:
        """List a warning for each failed check, and one if many of the test rows are repeats."""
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
        """List what the bounds assume about these rows, beyond what every bound assumes."""
        lines = []
        if self.assume_independent:
            findings = "".join(f" Found, and overruled: {check}" for check in self.failed_checks)
            lines.append(
                "You stated with --assume-independent that the rows are honest independent draws, "
                f"even where they repeat or seem to give the label away.{findings}"
            )
        if self.repeats_by_chance and not self.assume_independent:
            lines.append(
                "The rows that repeat are no copies. There are about as many as chance gives when "
                "the columns have so few values."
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


def _copies_in(training: Repeats, reserved: int, labels: Sequence[object]) -> list[str]:
    """Say so if the training rows hold copies: as a whole, in one class, or among the reserved."""
    rows = np.arange(len(training.classes))
    if found := training.find_copies(rows):
        label, group = found
        name = labels[label] if labels and label is not None else label
        where = "" if label is None else f"In the class {quote(name)}, "
        return [
            f"{where}{round(training.count(group)):,} of the {len(group):,} training rows repeat "
            f"an earlier row, which is more than chance explains. {_COPIES}"
        ]
    if (found := training.find_copies(rows[:reserved])) and found[0] is None:
        return [f"Many of the {reserved:,} reserved rows repeat a counted row. {_COPIES}"]
    return []


def _seen_test_rows(
    parts: Sequence[KeyedRows], widths: Sequence[int]
) -> tuple[HostArray, HostArray]:
    """Find the test rows that repeat another row, and those of them that chance cannot explain."""
    *others, test = parts
    is_seen = are_among(test.keys, np.concatenate([part.keys for part in others]))
    is_copy = np.ones(len(test.keys), bool)
    is_copy[np.unique(test.keys, return_index=True)[1]] = False
    for label in (None, *np.unique(test.classes[is_copy])):
        in_group = np.ones(len(is_copy), bool) if label is None else test.classes == label
        if are_many(is_copy[in_group].sum(), in_group.sum()):  # They would pass for more evidence.
            is_seen |= is_copy & in_group
    if not len(seen := np.flatnonzero(is_seen)):
        return seen, seen
    everything = Repeats(parts, widths)
    rows = np.arange(len(everything.classes))[-len(is_seen) :]
    if everything.find_copies(rows):
        return seen, seen
    return seen, seen[~everything.could_be_chance(rows[seen])]
