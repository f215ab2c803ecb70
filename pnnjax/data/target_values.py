"""Decide the task and the classes, and turn the labels into what a network is trained toward.

The test rows have no say in either. Where the counted rows had one, the provenance records it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pnnjax.data.encoding import Encoding
from pnnjax.data.labels import (
    Classes,
    Label,
    infer_task,
    task_from_few_rows,
    why_classes_are_unknown,
    with_noise,
)
from pnnjax.data.provenance import Provenance
from pnnjax.data.reserving import RowPlaces
from pnnjax.data.settings import DataSettings, Task
from pnnjax.data.table import Rows
from pnnjax.data.wording import counted, listed, shown
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray


class Targets(NamedTuple):
    task: Task
    classes: tuple[Label, ...] | None
    values: list[HostArray]
    """The class index or the real target of each row of the data, and of any separate test set."""
    provenance: Provenance
    tasks_open: int
    """How many tasks the reserved rows left the counted ones to choose from."""


def rows_in_use(
    parts: Sequence[Rows], task: Task | None, settings: DataSettings
) -> list[HostArray]:
    """List the places of each part's rows, without those whose class --classes leaves out."""
    labels = [np.asarray(part.labels) for part in parts]
    if settings.classes is None or task != "classification":
        return [np.arange(len(part)) for part in labels]
    classes = Classes.of(labels[0], settings.classes, keeps_spellings=True)
    return [np.flatnonzero(classes.encode(part, []) >= 0) for part in labels]


def encode_targets(
    parts: Sequence[Rows],
    places: RowPlaces,
    task: Task | None,
    image: bool,
    settings: DataSettings,
    seed: int,
    like: Encoding | None,
    notes: list[str],
) -> Targets:
    """Encode every row's label. `task` is None unless it is declared."""
    labels, unsettled = [np.asarray(part.labels) for part in parts], None
    tasks_open = 1
    training = np.delete(labels[0], places.test)
    if task is None:
        task, reason = infer_task(training, image=image)
        notes.append(f"The task is {task}, as {reason}; --task changes that.")
        if (foreseen := task_from_few_rows(labels[0][places.reserved], image)) is None:
            tasks_open = 2
            notes.append("The reserved rows suit either task, so without --task δ is halved.")
        elif task != foreseen:
            unsettled = (
                f"the reserved rows do not show that the task is {task}, so the counted rows "
                f"decided it; give --task {task} if that is what you meant"
            )
    else:
        notes.append(f"The task is {task}.")
    if task == "regression":
        values = _real_targets(labels, settings)
        return Targets(task, None, values, Provenance(no_training_bounds=unsettled), tasks_open)

    classes = Classes.of(labels[0], settings.classes, parts[0].declared_labels or like is not None)
    if settings.classes is None:
        classes = classes.only({*training.tolist(), *((like and like.classes) or ())})
    values = [classes.encode(part, notes) for part in labels]
    notes += _notes_on_classes(classes, values, places)
    unknown = None
    if settings.classes is None:
        unknown = why_classes_are_unknown(
            classes.names, values[0][places.counted], values[0][places.uncounted]
        )
    if chance := settings.label_noise:
        notes.append(f"Each label was replaced by a random class with chance {chance:g}.")
        _, *rngs = np.random.default_rng(seed).spawn(3)
        values = [with_noise(y, chance, len(classes.names), rngs[j]) for j, y in enumerate(values)]
        unsettled = unsettled or unknown  # The noise draws from the list, under picking too.
    provenance = Provenance(no_training_bounds=unsettled, no_norm_bounds=unknown)
    return Targets(task, classes.names, values, provenance, tasks_open)


def _notes_on_classes(classes: Classes, values: list[HostArray], places: RowPlaces) -> list[str]:
    names = classes.names
    left_out = sum(int(np.count_nonzero(y < 0)) for y in values)
    others = f"; left out {counted(left_out, 'row')} of other classes" if left_out else ""
    notes = [f"{len(names)} classes: {listed(names)}{others}."]
    if absent := sorted(set(range(len(names))) - set(values[0][places.train].tolist())):
        notes.append(f"No training row has the class {listed(names[j] for j in absent)}.")
    if unknown := [label for label, index in classes.index.items() if index == len(names)]:
        notes.append(
            f"No training row has the class {listed(unknown)}, so the network has no output for "
            "it, and its test rows count as mistakes."
        )
    return notes


def _real_targets(labels: list[HostArray], settings: DataSettings) -> list[HostArray]:
    if settings.classes is not None or settings.label_noise:
        raise PnnjaxError(
            "--classes and --label-noise need classes, and the task is regression: "
            "leave them out, or give --task classification."
        )
    for part in labels:
        if part.dtype == object:
            raise PnnjaxError(
                f"the target holds text such as {shown(part[0])}, and regression needs numbers: "
                "name another column with --target, or give --task classification."
            )
    return [part.astype(np.float64) for part in labels]
