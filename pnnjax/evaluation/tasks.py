"""The two tasks, classification and regression. Each defines its targets and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.outputs import compute_margins, margins_on_host, regression_outputs
from pnnjax.models.network import Outputs
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, HostArray, PerRow
from pnnjax.utils.messages import join_values

CLIP = 3.0
"""Regression's loss is min(1, (error / CLIP)²), with errors in standard deviations."""
MAX_TARGET = 1e15
"""Standardised targets are clipped here, which keeps their squares inside float32."""


class RowScores(NamedTuple):
    """How a network does on each of some rows, in NumPy or JAX arrays.

    Attributes:
        losses: The loss in [0, 1] whose true mean the bounds are about. A classifier's is True
            for a mistake or a tie.
        margins: For a classifier, the margin of the output's direction; None in regression.
        log_lengths: The natural logarithm of the output's length.
    """

    losses: PerRow
    margins: PerRow | None
    log_lengths: PerRow


class Task(ABC):
    """What a network is to predict, and how its predictions are scored."""

    name: ClassVar[str]
    measure: ClassVar[str]
    """What reports call the mean loss."""
    baseline_rule: ClassVar[str]
    """What reports call the best constant answer."""
    aliases: ClassVar[Mapping[str, str]] = {}
    """Names of objectives that stand for another objective in this task."""

    @property
    def outputs(self) -> int:
        """The number of outputs that the network has."""
        return 1

    def targets(self, y: HostArray) -> HostArray:
        """Convert a split's `y` to the values that the network is trained toward."""
        return y

    @abstractmethod
    def score(self, outputs: Outputs, y: Array, log_gain: float) -> RowScores:
        """Compare each row's output with its target. Only a regression uses `log_gain`."""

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
    """Predict one of these labels. The loss is 1 for a mistake or a tie, and otherwise 0."""

    labels: tuple[Any, ...]

    name = "classification"
    measure = "error"
    baseline_rule = "guessing the commonest class"

    @property
    def outputs(self) -> int:
        """The number of outputs: one for each class, except that two classes share one."""
        return len(self.labels) if len(self.labels) > 2 else 1

    def score(self, outputs: Outputs, y: Array, log_gain: float) -> RowScores:
        directions, log_lengths = outputs
        if namespace(directions) is np:
            margins: Array = margins_on_host(np.asarray(directions), np.asarray(y))
        else:
            margins = compute_margins(directions, y)
        return RowScores(~(margins > 0), margins, log_lengths)

    def baseline(self, y: HostArray) -> float:
        return int(len(y) - np.bincount(y).max()) / len(y)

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
    """Predict a real target, standardised as (y - centre) / scale, under a clipped squared loss."""

    centre: float = 0.0
    scale: float = 1.0

    name = "regression"
    measure = "clipped loss"
    baseline_rule = "guessing the mean"
    aliases: ClassVar[Mapping[str, str]] = {"accuracy": "squared-error"}

    def targets(self, y: HostArray) -> HostArray:
        standardised = (y - self.centre) / self.scale
        return np.clip(standardised, -MAX_TARGET, MAX_TARGET).astype("f4")

    def score(self, outputs: Outputs, y: Array, log_gain: float) -> RowScores:
        errors = regression_outputs(*outputs, log_gain) - y
        return RowScores(namespace(errors).minimum((errors / CLIP) ** 2, 1), None, outputs[1])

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


def make_task(classes: tuple[Any, ...] | None, centre: float = 0.0, scale: float = 1.0) -> Task:
    """Return the task for these classes, or if there are none, a regression."""
    return Regression(centre, scale) if classes is None else Classification(classes)
