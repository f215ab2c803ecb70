"""A learning problem: the task with its loss, and the rows as the network sees them.

A run builds its `Problem` from a split of the data. `check_rows` builds one from the arrays that a
user passes to `evaluate` or `certify`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds.from_scores import checked_classes
from pnnjax.bounds.sample import as_rows
from pnnjax.data.arrays import check_inputs
from pnnjax.data.provenance import Provenance
from pnnjax.data.split import RowSet
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.threat import Threat
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.outputs import (
    Calibration,
    Limits,
    compute_margins,
    float64_outputs,
    margins_on_host,
    regression_outputs,
)
from pnnjax.evaluation.verified import Geometry
from pnnjax.models.network import Network, Outputs
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, HostArray, PerRow
from pnnjax.utils.blocks import AnyRows, LazyRows, take_rows
from pnnjax.utils.messages import join_values

CLIP = 3.0
"""Regression's loss is min(1, (error / CLIP)²), with errors in standard deviations."""
MAX_TARGET = 1e15
"""Standardised targets are clipped here, which keeps their squares inside float32."""

T = TypeVar("T")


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

    def class_weights(
        self, y: HostArray, weight: HostArray | None, given: Sequence[str]
    ) -> HostArray:
        """Turn the setting `class_weight` into one weight for each class, if there are classes."""
        raise PnnjaxError(
            f"class_weight needs classes, and the task is {self.name}; leave it out, or give "
            "sample_weight"
        )


@dataclass(frozen=True)
class Classification(Task):
    """Predict one of these labels. The loss is 1 for a mistake or a tie, and otherwise 0."""

    labels: tuple[Any, ...]

    name = "classification"
    aliases: ClassVar[Mapping[str, str]] = {"squared-error": "squared-classes"}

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
    limits: Limits = None

    name = "regression"
    aliases: ClassVar[Mapping[str, str]] = {"accuracy": "squared-error"}

    def targets(self, y: HostArray) -> HostArray:
        standardised = (y - self.centre) / self.scale
        return np.clip(standardised, -MAX_TARGET, MAX_TARGET).astype("f4")

    def score(self, outputs: Outputs, y: Array, log_gain: float) -> RowScores:
        errors = regression_outputs(*outputs, log_gain, self.limits) - y
        return RowScores(namespace(errors).minimum((errors / CLIP) ** 2, 1), None, outputs[1])

    def baseline(self, y: HostArray) -> float:
        guess = 0.0 if self.centre else y.mean(dtype=float)  # Raw features leave targets uncentred.
        return float(np.minimum(((y.astype(float) - guess) / CLIP) ** 2, 1).mean())


TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (Classification, Regression)}


def make_task(
    classes: tuple[Any, ...] | None, centre: float = 0.0, scale: float = 1.0, limits: Limits = None
) -> Task:
    """Return the task for these classes, or if there are none, a regression."""
    return Regression(centre, scale, limits) if classes is None else Classification(classes)


@dataclass(frozen=True, eq=False)
class Problem:
    """Inputs in the unit ℓp ball, with classes 0 … C-1 or standardised targets.

    Attributes:
        x: The training inputs, (rows, features). Large ones are read only when they are indexed.
        y: Their classes or targets, (rows,).
        reserved: How many of the first rows count in no bound.
        x_test: The test inputs. An objective is given none.
        y_test: Their classes or targets.
        task: Its `name` is "classification" or "regression", and `outputs` counts the network's.
        image: Whether the rows were images.
        threat: Under the setting `robust`, its `epsilon` and `input_range`. Each `x` then has the
            encoded rows as `x.raw`.
    """

    x: AnyRows
    y: HostArray
    reserved: int
    x_test: AnyRows
    y_test: HostArray
    task: Task
    candidates: int = 1
    """The N of δ/N: how many alternatives the network may have been chosen from."""
    image: bool = False
    threat: Threat | None = None
    weight: HostArray | None = None
    """The sample weight of each row of `x`, if there are any."""
    validation: RowSet | None = None
    convolutional: bool = False
    """Whether the inputs keep the shape of the images, for a convolutional network."""
    has_constant: bool = True
    """Whether the last input is a constant coordinate."""
    raw_test: AnyRows | None = None
    """The test rows before the input map, if they are at hand."""
    unused_columns: int = 0
    """How many columns of a sparse file were dropped. The bounds still count them."""
    calibration_rows: tuple[int, ...] = ()
    """The indices of the rows for calibration, in the validation rows or else in `x`."""
    held_back: tuple[int, ...] = ()
    """The indices in `x` of the rows that are kept out of training, for calibration."""
    input_bound: float = 1.0
    """The largest ℓp norm of any row, the test rows and the reserved ones included."""
    log_input_norms: Mapping[str, HostArray] | None = None
    """For a classifier's rows of any length: ln of the ℓp norm of each row, by part."""
    x_unlabelled: AnyRows | None = None
    """Inputs without labels that take the place of reserved rows, as `x_reserved` of `evaluate`."""
    _kept: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Internal: compute a value once, which depends on these rows and not on the weights."""
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def geometry(self, degree: int) -> Geometry:
        """Internal: give the kernel geometry of the rows, which the certificate's prior uses."""
        return self.cached(
            ("geometry", degree),
            lambda: Geometry(self.counted[0], self.x_reserved, degree, self.unused_columns),
        )

    @property
    def x_reserved(self) -> AnyRows:
        """Internal: the inputs that no bound counts, and that may therefore shape a prior."""
        return self.x[: self.reserved] if self.x_unlabelled is None else self.x_unlabelled

    @property
    def rows(self) -> int:
        """The sample size m of the bounds, which is the number of counted rows."""
        return len(self.x) - self.reserved

    @property
    def counted(self) -> tuple[AnyRows, HostArray]:
        """(x, y) of the training rows that the bounds count, which are all but the reserved."""
        return take_rows(self.x, slice(self.reserved, None)), self.y[self.reserved :]

    def parts(self) -> dict[str, tuple[AnyRows, HostArray]]:
        """(x, y) of "train", which is the counted rows, and of "validation" and "test" if any."""
        parts = {"train": self.counted}
        if self.validation is not None:
            parts["validation"] = self.validation.x, self.validation.y
        if len(self.y_test):
            parts["test"] = self.x_test, self.y_test
        return parts


def select_rows(problem: Problem, indices: HostArray) -> Problem:
    """Build a problem from these training rows alone, with nothing from any other row."""
    x, y = take_rows(problem.x, indices), problem.y[indices]
    return Problem(
        x=x,
        y=y,
        reserved=0,
        x_test=take_rows(x, slice(0)),
        y_test=y[:0],
        task=problem.task,
        image=problem.image,
        threat=problem.threat,
        convolutional=problem.convolutional,
        has_constant=problem.has_constant,
        weight=None if problem.weight is None else problem.weight[indices],
    )


def check_rows(
    x: ArrayLike,
    y: ArrayLike,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    x_reserved: ArrayLike | None = None,
    *,
    task: str = "classification",
) -> Problem:
    """Check the rows of a network that was trained elsewhere, and gather them as a `Problem`.

    The network is not needed yet. `check_network_fits` then compares it with the result.
    """
    if task not in TASKS:
        raise PnnjaxError(f"task {task!r} is unknown; use {' or '.join(TASKS)}")
    if (x_test is None) != (y_test is None):
        raise PnnjaxError("only one of x_test and y_test was given; give both or neither")
    classifies = task == Classification.name
    inputs = _check_inputs(x, "x")
    targets = _check_targets(y, len(inputs), "y", classifies)
    test_inputs: AnyRows = inputs[:0]
    test_targets, unlabelled = targets[:0], test_inputs
    if x_test is not None and y_test is not None and np.size(x_test):
        test_inputs = _check_inputs(x_test, "x_test", inputs.shape[1])
        test_targets = _check_targets(y_test, len(test_inputs), "y_test", classifies)
    if x_reserved is not None and np.size(x_reserved):
        unlabelled = _check_inputs(x_reserved, "x_reserved", inputs.shape[1])
    return Problem(
        x=inputs,
        y=targets,
        reserved=0,
        x_test=test_inputs,
        y_test=test_targets,
        task=Classification(()) if classifies else Regression(),
        x_unlabelled=unlabelled,
    )


def check_network_fits(
    problem: Problem, network: Network, *, allow_unknown_test_class: bool = False
) -> Problem:
    """Refuse a network that does not fit the rows from `check_rows`, and number its classes.

    A run gives the index after its last class to any label that only its test rows have.
    `allow_unknown_test_class` accepts that index.
    """
    columns, inputs = problem.x.shape[1], network.count_inputs()
    if columns != inputs:
        raise PnnjaxError(
            f"x has {columns} columns but W1 takes {inputs}; "
            "give the network's own inputs, with any constant coordinate"
        )
    outputs = len(network.matrices[-1])
    if isinstance(problem.task, Regression):
        if outputs != 1:
            raise PnnjaxError(f"the network has {outputs} outputs; give a regression one output")
        return problem
    classes = max(outputs, 2)
    checked_classes(problem.y, len(problem.y), classes, "y")
    checked_classes(
        problem.y_test, len(problem.y_test), classes + allow_unknown_test_class, "y_test"
    )
    return replace(problem, task=Classification(tuple(range(classes))))


def audit_rows(problem: Problem, assume_independent: bool) -> Provenance:
    """Look for signs that the rows from `check_rows` are not independent draws."""
    classifies = isinstance(problem.task, Classification)
    found = Provenance.from_inputs(
        problem.x, problem.y, problem.x_test, problem.x_reserved, classifies=classifies
    )
    return replace(found, assume_independent=assume_independent)


def _check_inputs(x: Any, name: str, columns: int | None = None) -> AnyRows:
    """Require a finite matrix. A sparse or memory-mapped one is not loaded whole."""
    if StreamedRows.of(x) is not None:
        x = check_inputs(x, name)
    rows = x if isinstance(x, LazyRows) and x.ndim == 2 else as_rows(x, name)
    if columns not in (None, rows.shape[1]):
        raise PnnjaxError(
            f"{name} has {rows.shape[1]} columns and x has {columns}; give the same ones"
        )
    return rows


def _check_targets(y: ArrayLike, rows: int, name: str, classifies: bool) -> HostArray:
    """Require one class index, or one finite number, for each row."""
    if classifies:
        return checked_classes(y, rows, None, name)
    targets = as_rows(np.reshape(y, (-1, 1)), name)[:, 0].astype(np.float64)
    if len(targets) != rows:
        raise PnnjaxError(
            f"{name.replace('y', 'x')} has {rows:,} rows and {name} {len(targets):,}; give one "
            "target for each"
        )
    return targets


def fit_calibration(network: Network, problem: Problem) -> Calibration:
    """Fit the scale of a classifier's logits on the problem's `calibration_rows`."""
    if not problem.calibration_rows:
        return Calibration()
    x, y, _ = problem.validation or (problem.x, problem.y, None)
    rows = np.array(problem.calibration_rows)
    return Calibration.fit(*float64_outputs(network, x[rows]), y[rows])
