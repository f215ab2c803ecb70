"""Stage 3: decide the task and the classes, and encode the labels as y.

The test rows have no say in either decision. Where the counted rows had one, the split's
`Provenance` records it, and the bounds that this would void are withheld.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pnnjax.data.infer import group_spellings, match_spellings, parse_number
from pnnjax.data.partition import RowIndices
from pnnjax.data.settings import DataSettings, TaskName
from pnnjax.data.targets import (
    FEW_VALUES,
    MAX_CLASSES,
    LabelledData,
    LabelledRows,
    foresee_task,
    infer_task,
)
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.messages import join_values, pluralize, quote

Label = bool | int | float | str
_MIN_ROWS_OF_A_CLASS = 3


@dataclass(frozen=True)
class ClassMap:
    """The names of the classes, and the class of each original label."""

    names: tuple[Label, ...]
    index: dict[Label, int]
    """Each label's index into `names`. It is -1 for a label that `--classes` leaves out."""

    @classmethod
    def fit(cls, labels: HostArray, grouping: str | None, keeps_spellings: bool) -> "ClassMap":
        """Find the classes among the labels, or form those that `grouping` (`--classes`) lists.

        Labels such as "yes" and "Yes" are refused, unless `keeps_spellings` or `grouping` settles
        them.
        """
        found = sorted(set(labels.tolist()))
        if grouping is None and len(found) > min(MAX_CLASSES, max(FEW_VALUES, len(labels) / 2)):
            raise PnnjaxError(
                f"the target has {len(found):,} different values in {len(labels):,} rows, too "
                f"many for classes (at most {MAX_CLASSES:,}, and half the rows): name another "
                "column with --target, or give --task regression if it is continuous."
            )
        if len(found) < 2:
            raise PnnjaxError(
                f"every row has the label {quote(found[0])}, and one class is nothing to learn: "
                "add rows of another class, or name another column with --target."
            )
        alike = group_spellings(found) if grouping is None and not keeps_spellings else []
        if alike:
            raise PnnjaxError(
                f"the labels {join_values(alike[0])} differ only in case, accents or punctuation: "
                'spell them alike, or list the classes, as in --classes "no+No,yes+Yes" to merge '
                'them or "a,A" to keep them apart.'
            )
        if grouping is None:
            return cls(tuple(found), {label: i for i, label in enumerate(found)})
        return cls._from_groups(found, grouping)

    @classmethod
    def _from_groups(cls, found: list[Label], grouping: str) -> "ClassMap":
        """Form one class for each comma-separated group of labels, in the order given."""
        parts = [part.strip() for part in grouping.split(",")]
        groups = [_find_group_members(part, found) for part in parts]
        if len(groups) < 2:
            raise PnnjaxError(
                f'classes = {grouping!r} makes one class: separate two or more by commas, as "3,8".'
            )
        index = dict.fromkeys(found, -1)
        for number, group in enumerate(groups):
            for label in group:
                if index[label] not in (-1, number):
                    raise PnnjaxError(
                        f"classes = {grouping!r} has the label {quote(label)} in two groups: "
                        "keep it in one."
                    )
                index[label] = number
        if all(len(group) == 1 for group in groups):
            return cls(tuple(group[0] for group in groups), index)
        return cls(tuple(parts), index)

    def restrict(self, known: Collection[Label]) -> "ClassMap":
        """Keep the classes with these names. Any other label gets the index after the last."""
        names = tuple(name for name in self.names if name in known)
        if len(names) < 2:
            raise PnnjaxError(
                f"every training row has the label {quote(names[0])}, as the others fell among the "
                "test rows: add rows of another class, or give a smaller --test-fraction."
            )
        indices = {name: j for j, name in enumerate(names)}
        return ClassMap(names, {label: indices.get(label, len(names)) for label in self.index})

    def encode(self, labels: HostArray, notes: list[str]) -> HostArray:
        """Map labels to class indices, and add a note if test labels had to be respelt."""
        values = labels.tolist()
        if known := match_spellings(sorted(set(values)), self.index):
            notes.append(
                f"Read the test labels {join_values(known)} as {join_values(known.values())}."
            )
            values = [known.get(value, value) for value in values]
        if unknown := set(values) - set(self.index):
            raise PnnjaxError(
                "the test rows have labels that no training row has "
                f"({join_values(sorted(unknown))}): remove those rows, or spell them as in "
                f"training ({join_values(self.index)})."
            )
        return np.array([self.index[value] for value in values], dtype=np.int32)


class EncodedLabels(NamedTuple):
    """The class index of every row, with the classes and any notes on the labels' spelling."""

    classes: ClassMap
    values: list[HostArray]
    """The indices for the training part, and for the test part if there is one."""
    notes: list[str]


class Targets(NamedTuple):
    """The task, and what the network is trained toward."""

    task: TaskName
    classes: tuple[Label, ...] | None
    values: list[HostArray]
    """Each row's class index or real target, for the training part and any test part."""
    tasks_open: int
    """How many tasks the reserved rows left for the counted rows to choose from."""
    no_training_bounds: str | None
    """As in `Provenance`: why the counted rows may have shaped the task or the label noise."""
    no_norm_bounds: str | None = None
    """As in `Provenance`: why they may have shaped the list of classes."""


def select_classes(
    data: LabelledData, task: TaskName | None, settings: DataSettings
) -> EncodedLabels | None:
    """Encode the labels as `--classes` says, or return None if it does not apply.

    This comes before the rows are divided, since the rows of other classes, which get the index -1,
    take no part in that.
    """
    if settings.classes is None or task != "classification":
        return None
    classes = ClassMap.fit(data.train.labels, settings.classes, keeps_spellings=True)
    return _encode_labels(classes, data)


def encode_targets(
    data: LabelledData,
    rows: RowIndices,
    task: TaskName | None,
    selected: EncodedLabels | None,
    settings: DataSettings,
    seed: int,
    known_classes: tuple[Label, ...] | None,
    notes: list[str],
) -> Targets:
    """Decide the task and the classes, and encode every row's label.

    Args:
        data: The labelled rows.
        rows: How the training rows are divided.
        task: The task, or None unless it was declared.
        selected: The result of `select_classes`.
        settings: The source of `classes` and `label_noise`.
        seed: The seed of the label noise.
        known_classes: The classes of the weights that training starts from, if there are any such
            weights. They are kept even if only test rows have them.
        notes: A list to which the decisions are appended.
    """
    task, tasks_open, why_task_is_open = _decide_task(data.train, rows, task, notes)
    if task == "regression":
        values = _encode_real_targets(data.labels, settings)
        return Targets(task, None, values, tasks_open, no_training_bounds=why_task_is_open)

    if selected is None:
        keeps_spellings = data.train.has_declared_labels or known_classes is not None
        classes = ClassMap.fit(data.train.labels, settings.classes, keeps_spellings)
        # A class that only held-out rows have gets no output, unless the weights know it.
        in_training = np.delete(data.train.labels, rows.test).tolist()
        selected = _encode_labels(classes.restrict({*in_training, *(known_classes or ())}), data)
    names, values = selected.classes.names, selected.values
    notes += selected.notes + _describe_classes(selected.classes, values, rows)
    why_classes_are_open = None
    if settings.classes is None:
        y = values[0]
        why_classes_are_open = why_classes_are_unknown(names, y[rows.counted], y[rows.uncounted])
    no_training_bounds = why_task_is_open
    if settings.label_noise:
        chance = settings.label_noise
        notes.append(f"Each label was replaced by a random class with chance {chance:g}.")
        _, *rngs = np.random.default_rng(seed).spawn(3)  # The first belongs to `row_order`.
        values = [_add_label_noise(y, chance, len(names), rngs[j]) for j, y in enumerate(values)]
        # The noise draws from the list of classes, so that list matters to picked rows too.
        no_training_bounds = why_task_is_open or why_classes_are_open
    return Targets(task, names, values, tasks_open, no_training_bounds, why_classes_are_open)


def _decide_task(
    train: LabelledRows, rows: RowIndices, declared: TaskName | None, notes: list[str]
) -> tuple[TaskName, int, str | None]:
    """Infer the task from all training rows, unless it is declared.

    Returns:
        The task; the number of tasks that the reserved rows left open, by which δ is divided; and a
        sentence if the reserved rows pointed to the other task, which voids the bounds.
    """
    if declared is not None:
        notes.append(f"The task is {declared}.")
        return declared, 1, None
    task, reason = infer_task(np.delete(train.labels, rows.test), image=train.is_image)
    notes.append(f"The task is {task}, as {reason}; --task changes that.")
    foreseen = foresee_task(train.labels[rows.reserved], train.is_image)
    if foreseen is None:
        notes.append("The reserved rows suit either task, so without --task δ is halved.")
        return task, 2, None
    if foreseen == task:
        return task, 1, None
    why = (
        f"the reserved rows do not show that the task is {task}, so the counted rows "
        f"decided it; give --task {task} if that is what you meant"
    )
    return task, 1, why


def _encode_labels(classes: ClassMap, data: LabelledData) -> EncodedLabels:
    """Encode the labels of the training part and of any test part."""
    notes: list[str] = []
    return EncodedLabels(classes, [classes.encode(labels, notes) for labels in data.labels], notes)


def _find_group_members(part: str, found: list[Label]) -> list[Label]:
    """Find the labels that one group of `--classes` names, such as "3", "0-4" or "cat+dog".

    A label that is spelt exactly like the group wins over any other reading.
    """
    if exact := [label for label in found if str(label) == part]:
        return exact
    pieces = re.split(r"(?<=.)\+(?=.)", part)
    if len(pieces) > 1:
        return [label for piece in pieces for label in _find_group_members(piece.strip(), found)]
    ends = re.fullmatch(r"([+-]?[\d.]+) *(?:- *([+-]?[\d.]+))?", part)
    low, high = (parse_number(end, None) for end in ends.groups(ends[1])) if ends else (None, None)
    if low is not None and high is not None:
        numbers = ((label, parse_number(str(label), None)) for label in found)
        if inside := [label for label, n in numbers if n is not None and low <= n <= high]:
            return inside
    raise PnnjaxError(
        f"classes names {part!r}, which no row has: choose among {join_values(found)}."
    )


def why_classes_are_unknown(
    names: Sequence[Label], counted: HostArray, others: HostArray
) -> str | None:
    """Explain why the classes cannot count as known in advance, or return None if they can.

    They cannot if a class is so rare that another sample could well have lacked it. `counted` has
    the class of each counted row, and `others` those of the other training rows.
    """
    counts = np.bincount(counted, minlength=len(names))
    rare = np.setdiff1d(np.flatnonzero((counts > 0) & (counts < _MIN_ROWS_OF_A_CLASS)), others)
    if not len(rare):
        return None
    return (
        f"it needs the classes to be known in advance, and only one or two counted rows show "
        f"{join_values((names[j] for j in rare), 5)}; list them all with --classes, or use "
        "--pick-rows"
    )


def _add_label_noise(
    y: HostArray, chance: float, classes: int, rng: np.random.Generator
) -> HostArray:
    """Replace each label, independently and with this chance, by a uniformly random class."""
    replaced = rng.random(len(y)) < chance
    return np.where(replaced, rng.integers(classes, size=len(y)), y).astype(np.int32)


def _describe_classes(classes: ClassMap, values: list[HostArray], rows: RowIndices) -> list[str]:
    """Write notes that list the classes, and name any that no training row has."""
    names = classes.names
    left_out = sum(int(np.count_nonzero(y < 0)) for y in values)
    others = f"; left out {pluralize(left_out, 'row')} of other classes" if left_out else ""
    notes = [f"{len(names)} classes: {join_values(names)}{others}."]
    if absent := sorted(set(range(len(names))) - set(values[0][rows.train].tolist())):
        notes.append(f"No training row has the class {join_values(names[j] for j in absent)}.")
    if unknown := [label for label, index in classes.index.items() if index == len(names)]:
        notes.append(
            f"No training row has the class {join_values(unknown)}, so the network has no output "
            "for it, and its test rows count as mistakes."
        )
    return notes


def _encode_real_targets(labels: list[HostArray], settings: DataSettings) -> list[HostArray]:
    """Convert regression targets to float64. Text, and settings that need classes, are refused."""
    if settings.classes is not None or settings.label_noise:
        raise PnnjaxError(
            "--classes and --label-noise need classes, and the task is regression: "
            "leave them out, or give --task classification."
        )
    for part in labels:
        if part.dtype == object:
            raise PnnjaxError(
                f"the target holds text such as {quote(part[0])}, and regression needs numbers: "
                "name another column with --target, or give --task classification."
            )
    return [part.astype(np.float64) for part in labels]
