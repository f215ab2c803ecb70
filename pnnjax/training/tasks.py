"""What is learned: classes or a real target. A task owns its targets and losses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pnnjax.analysis.decisions import baseline_error, mistakes, regression_outputs
from pnnjax.analysis.intervals import LARGEST_TARGET
from pnnjax.data import Encoding
from pnnjax.data.wording import join_values
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Outputs
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, HostArray

CLIP = 3.0
"""Regression's loss is min(1, (error / CLIP)²), with errors in standard deviations."""


class Task(ABC):
    name: ClassVar[str]
    measure: ClassVar[str]
    """What `train_error` and the bounds speak of."""
    baseline_rule: ClassVar[str]
    aliases: ClassVar[Mapping[str, str]] = {}
    """Names of objectives that stand for another one in this task."""

    @property
    def outputs(self) -> int:
        """How many outputs the network has."""
        return 1

    def targets(self, y: HostArray) -> HostArray:
        """Convert a split's `y` to what the network is trained toward."""
        return y

    @abstractmethod
    def losses(self, outputs: Outputs, y: Array, log_gain: float) -> Array:
        """Compute each row's loss in [0, 1], whose true mean the bounds are about."""

    @abstractmethod
    def baseline(self, y: HostArray) -> float:
        """Compute the mean loss of a constant answer."""

    @abstractmethod
    def class_weights(
        self, y: HostArray, weight: HostArray | None, given: Sequence[str]
    ) -> HostArray:
        """Turn the setting `class_weight` into one weight for each class."""


@dataclass(frozen=True)
class Classification(Task):
    labels: tuple[Any, ...]

    name = "classification"
    measure = "error"
    baseline_rule = "guessing the commonest class"

    @property
    def outputs(self) -> int:
        """Two classes share one output, whose sign decides."""
        return len(self.labels) if len(self.labels) > 2 else 1

    def losses(self, outputs: Outputs, y: Array, log_gain: float) -> Array:
        return mistakes(np.asarray(outputs[0]), np.asarray(y))

    def baseline(self, y: HostArray) -> float:
        return baseline_error(y)

    def class_weights(
        self, y: HostArray, weight: HostArray | None, given: Sequence[str]
    ) -> HostArray:
        if tuple(given) == ("balanced",):
            totals = np.bincount(y, weight, minlength=len(self.labels))
            return 1 / np.where(totals > 0, totals, totals.max())
        weights, names = np.ones(len(self.labels)), [str(label) for label in self.labels]
        for entry in given:
            name, _, value = entry.rpartition("=")
            try:
                weights[names.index(name)] = float(value)
            except ValueError:
                weights[:] = np.nan
            if not np.all((weights >= 0) & (weights < np.inf)):
                raise PnnjaxError(
                    f"class_weight {entry!r} cannot be used; give balanced, or LABEL=WEIGHT with "
                    f"a weight of 0 or more and a label among {join_values(self.labels)}"
                )
        return weights


@dataclass(frozen=True)
class Regression(Task):
    centre: float = 0.0
    scale: float = 1.0

    name = "regression"
    measure = "clipped loss"
    baseline_rule = "guessing the mean"
    aliases: ClassVar[Mapping[str, str]] = {"accuracy": "squared-error"}

    def targets(self, y: HostArray) -> HostArray:
        standardised = (y - self.centre) / self.scale
        return np.clip(standardised, -LARGEST_TARGET, LARGEST_TARGET).astype("f4")

    def losses(self, outputs: Outputs, y: Array, log_gain: float) -> Array:
        return namespace(outputs[0]).minimum(
            ((regression_outputs(*outputs, log_gain) - y) / CLIP) ** 2, 1
        )

    def baseline(self, y: HostArray) -> float:
        guess = 0.0 if self.centre else y.mean(dtype=float)  # Raw features leave targets uncentred.
        return float(np.minimum(((y.astype(float) - guess) / CLIP) ** 2, 1).mean())

    def class_weights(
        self, y: HostArray, weight: HostArray | None, given: Sequence[str]
    ) -> HostArray:
        raise PnnjaxError(
            "class_weight needs classes, and the task is regression; leave it out, or give "
            "sample_weight"
        )


TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (Classification, Regression)}


def task_of(encoding: Encoding, centre: float, scale: float) -> Task:
    """Make the task for this encoding. Real targets have this centre and scale."""
    return (
        Regression(centre, scale) if encoding.classes is None else Classification(encoding.classes)
    )
