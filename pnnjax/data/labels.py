"""From a target's values to a task and to class indices."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pnnjax.data.cells import parse_number
from pnnjax.data.limits import MAX_CLASSES
from pnnjax.data.settings import Task
from pnnjax.data.spelling import respelt, spelt_alike
from pnnjax.data.wording import listed, shown
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

Label = bool | int | float | str
_FEW_VALUES, _MIN_ROWS_OF_A_CLASS = 20, 3


def infer_task(labels: HostArray, *, image: bool) -> tuple[Task, str]:
    """The task that these targets suggest, and the reason in a few words."""
    if labels.dtype == object:
        return "classification", "the target is text"
    values, counts = np.unique(labels, return_counts=True)
    if len(values) <= 2:
        return "classification", f"the target has {len(values)} values"
    if np.any(values != np.round(values)):
        return "regression", "the target has fractions"
    reason = f"the target has {len(values):,} whole values"
    consecutive = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    # A measured count has thin tails, which a long list of classes seldom has.
    common = counts.min() >= 5
    few = len(values) <= (_FEW_VALUES if consecutive or common else _FEW_VALUES // 2)
    many = consecutive and (image or (common and counts.min() >= counts.max() / 4))
    if len(values) <= min(MAX_CLASSES, len(labels) / 2) and (few or many):
        return "classification", reason
    return "regression", reason


def task_from_few_rows(labels: HostArray, image: bool) -> Task | None:
    """Foresee from the reserved rows what `infer_task` will say, or give None if they cannot."""
    if labels.dtype == object:
        return "classification"
    values, counts = np.unique(labels, return_counts=True)
    # A measurement keeps giving new values, and classes recur.
    if len(values) <= _FEW_VALUES // 2 and counts.min() > 1 and len(values) <= len(labels) / 3:
        return "classification" if len(values) <= 2 or np.all(values % 1 == 0) else "regression"
    if np.any(values % 1):
        return "regression" if len(values) > 2 else None
    if values[0] >= -1 and values[-1] <= (MAX_CLASSES if image else _FEW_VALUES // 2):
        return "classification"
    could_be_classes = len(values) <= _FEW_VALUES or (values[0] >= 0 and values[-1] <= MAX_CLASSES)
    return None if could_be_classes else "regression"


@dataclass(frozen=True)
class Classes:
    """The classes' names, and the class of each original label (-1 where it is left out)."""

    names: tuple[Label, ...]
    index: dict[Label, int]

    @classmethod
    def of(cls, labels: HostArray, grouping: str | None, keeps_spellings: bool) -> "Classes":
        found = sorted(set(labels.tolist()))
        if grouping is None and len(found) > min(MAX_CLASSES, max(_FEW_VALUES, len(labels) / 2)):
            raise PnnjaxError(
                f"the target has {len(found):,} different values in {len(labels):,} rows, too "
                f"many for classes (at most {MAX_CLASSES:,}, and half the rows): name another "
                "column with --target, or give --task regression if it is continuous."
            )
        if len(found) < 2:
            raise PnnjaxError(
                f"every row has the label {shown(found[0])}, and one class is nothing to learn: "
                "add rows of another class, or name another column with --target."
            )
        if grouping is None and not keeps_spellings and (alike := spelt_alike(found)):
            raise PnnjaxError(
                f"the labels {listed(alike[0])} differ only in case, accents or punctuation: spell "
                'them alike, or list the classes, as in --classes "no+No,yes+Yes" to merge them '
                'or "a,A" to keep them apart.'
            )
        if grouping is None:
            return cls(tuple(found), {label: i for i, label in enumerate(found)})
        return cls._grouped(found, grouping)

    @classmethod
    def _grouped(cls, found: list[Label], grouping: str) -> "Classes":
        parts = [part.strip() for part in grouping.split(",")]
        groups = [_members(part, found) for part in parts]
        if len(groups) < 2:
            raise PnnjaxError(
                f'classes = {grouping!r} makes one class: separate two or more by commas, as "3,8".'
            )
        index = dict.fromkeys(found, -1)
        for number, group in enumerate(groups):
            for label in group:
                if index[label] not in (-1, number):
                    raise PnnjaxError(
                        f"classes = {grouping!r} has the label {shown(label)} in two groups: "
                        "keep it in one."
                    )
                index[label] = number
        if all(len(group) == 1 for group in groups):
            return cls(tuple(group[0] for group in groups), index)
        return cls(tuple(parts), index)

    def only(self, known: Collection[Label]) -> "Classes":
        """Keep the classes with these names. Any other label gets the index after the last."""
        names = tuple(name for name in self.names if name in known)
        if len(names) < 2:
            raise PnnjaxError(
                f"every training row has the label {shown(names[0])}, as the others fell among the "
                "test rows: add rows of another class, or give a smaller --test-fraction."
            )
        places = {name: j for j, name in enumerate(names)}
        return Classes(names, {label: places.get(label, len(names)) for label in self.index})

    def encode(self, labels: HostArray, notes: list[str]) -> HostArray:
        values = labels.tolist()
        if known := respelt(sorted(set(values)), self.index):
            notes.append(f"Read the test labels {listed(known)} as {listed(known.values())}.")
            values = [known.get(value, value) for value in values]
        if unknown := set(values) - set(self.index):
            raise PnnjaxError(
                f"the test rows have labels that no training row has ({listed(sorted(unknown))}): "
                f"remove those rows, or spell them as in training ({listed(self.index)})."
            )
        return np.array([self.index[value] for value in values], dtype=np.int32)


def _members(part: str, found: list[Label]) -> list[Label]:
    """The labels that one comma-separated part names. A label's own spelling always wins."""
    if exact := [label for label in found if str(label) == part]:
        return exact
    if len(pieces := re.split(r"(?<=.)\+(?=.)", part)) > 1:
        return [label for piece in pieces for label in _members(piece.strip(), found)]
    ends = re.fullmatch(r"([+-]?[\d.]+) *(?:- *([+-]?[\d.]+))?", part)
    low, high = (parse_number(end, None) for end in ends.groups(ends[1])) if ends else (None, None)
    if low is not None and high is not None:
        numbers = ((label, parse_number(str(label), None)) for label in found)
        if inside := [label for label, n in numbers if n is not None and low <= n <= high]:
            return inside
    raise PnnjaxError(f"classes names {part!r}, which no row has: choose among {listed(found)}.")


def why_classes_are_unknown(
    names: Sequence[Label], counted: HostArray, others: HostArray
) -> str | None:
    """Say so if a class is so rare that another sample could well have had other classes.

    `counted` has the class of each counted row, and `others` those of the other training rows.
    """
    counts = np.bincount(counted, minlength=len(names))
    rare = np.setdiff1d(np.flatnonzero((counts > 0) & (counts < _MIN_ROWS_OF_A_CLASS)), others)
    if not len(rare):
        return None
    return (
        f"it needs the classes to be known in advance, and only one or two counted rows show "
        f"{listed((names[j] for j in rare), 5)}; list them all with --classes, or use --pick-rows"
    )


def with_noise(y: HostArray, chance: float, classes: int, rng: np.random.Generator) -> HostArray:
    """Replace each label, independently and with this chance, by a uniformly random class."""
    replaced = rng.random(len(y)) < chance
    return np.where(replaced, rng.integers(classes, size=len(y)), y).astype(np.int32)
