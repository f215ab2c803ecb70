"""The interface of an objective, and the pieces that the built-in ones share.

The built-in objectives use only this interface, so a user's own can do all that they do.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pnnjax.bounds.result import plain_value
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import Problem
from pnnjax.models import PolynomialNetwork
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array, HostArray, Matrix, PerRow, Rows, Scalar

FEW_ROWS = 5000
"""Below this, batches are small, so that an epoch still has many steps."""


class Batch(NamedTuple):
    """The rows of one step.

    Attributes:
        x: The network's inputs, (rows, features).
        y: Classes from 0, or standardised targets.
        weight: Each row's share of the loss. It is 0 on padding, includes any sample and class
            weights, and sums to 1 on average.
        extra: These rows of the objective's `row_data`, if it has any.
    """

    x: Rows
    y: PerRow
    weight: PerRow
    extra: Array | None = None


class Context(NamedTuple):
    """What a loss may use besides the network and the batch.

    Attributes:
        scalars: The objective's own learned numbers, from `initial_scalars`.
        constants: Its fixed numbers, from `constants`.
        progress: The share of the run's steps that is done, from 0 to 1.
        p: The exponent of the (q,p) balls, as a Python number.
    """

    scalars: Mapping[str, Array]
    constants: Mapping[str, Array]
    progress: Scalar
    p: float


class Objective:
    """What training minimises. Define `row_losses`, or `loss` for more control.

    Both are traced by JAX. `log_gain` is called at each evaluation of a regression, and the other
    methods run before training. None is given the test rows.

    Attributes:
        tasks: The tasks that it suits.
        reads: Which of the settings `complexity_weight`, `margin`, `smoothing`, `bound`, `penalty`
            and `robust` it uses. The others are refused. To use `margin`, return `margin_constants`
            among the `constants`, and divide the output by γ. The setting auto then works too. To
            use `robust`, define `perturb`.
        anchored: Whether the first layer should start at training rows, and not at random.
        pays_for_norm: Whether the loss penalises the tensor norm. If so, then on tabular data the
            constant that is appended to each input is tuned on the reserved rows.
        gains_from_bias: Whether the setting `bias` should default to True on tabular data.
        usual_margin: The value of the setting `margin` where a constraint should act by default,
            and its value elsewhere.
        has_relative_steps: Whether a named optimiser's steps are scaled by the size of each matrix.
        stateless: Set it on a hashable class whose equal instances always compute the same loss,
            such as a frozen dataclass. Runs then share one compilation. It is not inherited.
    """

    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression")
    reads: ClassVar[tuple[str, ...]] = ()
    anchored: ClassVar[bool] = False
    pays_for_norm: ClassVar[bool] = False
    gains_from_bias: ClassVar[bool] = False
    usual_margin: ClassVar[tuple[str | None, str | None]] = (None, None)
    has_relative_steps: ClassVar[bool] = True
    stateless: ClassVar[bool] = False

    def row_losses(self, model: PolynomialNetwork, x: Array, y: Array) -> Array:
        """Compute one loss for each row, from `model.log_output(x)` or, if shallow, `model(x)`."""
        raise PnnjaxError(f"{type(self).__name__} has no loss; define `row_losses` or `loss`")

    def loss(self, model: PolynomialNetwork, batch: Batch, context: Context) -> Array:
        """Compute one number for the batch; by default the weighted sum of `row_losses`."""
        losses = self.row_losses(model, batch.x, batch.y)
        shape = getattr(losses, "shape", type(losses).__name__)
        if shape != batch.y.shape:
            raise PnnjaxError(
                f"the objective gave shape {shape} for {len(batch.y)} rows; return one loss for "
                f"each row, of shape ({len(batch.y)},), without taking the mean"
            )
        return batch.weight @ losses

    def perturb(self, model: PolynomialNetwork, x: Array, y: Array, context: Context) -> Array:
        """Under `robust`, attack each input on its own. Picking and validation judge the result."""
        return x

    def check(self, settings: TrainingSettings) -> None:
        """Raise `PnnjaxError` for settings that this objective cannot train under."""

    def cancels_radii(self, settings: TrainingSettings) -> bool:
        """Tell whether the loss ignores the radii. A user who sets them then gets a warning."""
        return False

    def follows_geometry(self, settings: TrainingSettings) -> bool:
        """Tell whether the constant input and the steps should suit the shape of the constraint."""
        return False

    def input_map(self, row_shape: tuple[int, ...], degree: int) -> dict[str, Any]:
        """Give defaults for the settings `features` and `constant`, in place of the usual ones."""
        return {}

    def defaults(self, settings: TrainingSettings, problem: Problem, degree: int) -> dict[str, Any]:
        """Give values to the settings that were left open, such as `epochs` and `learning_rate`."""
        batch_size = default_batch_size(len(problem.x))
        return choose_schedule(settings, problem, batch_size, steps=2400, rate=0.05)

    def initial_matrices(
        self, settings: TrainingSettings, problem: Problem, drawn: PolynomialNetwork
    ) -> Sequence[Matrix]:
        """Give the matrices that a new run starts from, in place of those that the model drew."""
        return drawn.matrices

    def wrap_optimizer(
        self, optimizer: optax.GradientTransformation, constants: Mapping[str, Any]
    ) -> optax.GradientTransformation:
        """Change how the optimiser steps. The projection still follows it."""
        return optimizer

    def initial_scalars(self, problem: Problem) -> dict[str, float]:
        """Declare numbers to be learned beside the weights, with their starting values."""
        return {}

    def constants(
        self, settings: TrainingSettings, problem: Problem, start: PolynomialNetwork
    ) -> dict[str, float]:
        """Compute numbers for the loss. Runs that differ only in their values compile once."""
        return {}

    def choices(
        self, settings: TrainingSettings, start: PolynomialNetwork, constants: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Report what `constants` chose, for the summary.

        If a key is the name of a setting, the run also stores the value as that setting.
        """
        if "margin" not in self.reads or "log_gamma" not in constants:
            return {}
        log_gamma = float(constants["log_gamma"])
        is_stated = isinstance(settings.margin, float)
        # In a deep network γ is below any float, and only its logarithm can be stored.
        margin = settings.margin if is_stated else plain_value(log_gamma) or settings.margin
        return {"margin": margin, "log10_margin": log_gamma / math.log(10)}

    def rate_factors(self, start: PolynomialNetwork) -> list[float]:
        """Give each matrix a factor on the learning rate of a named optimiser."""
        return [1.0] * len(start.matrices)

    def row_data(self, problem: Problem, degree: int) -> HostArray | None:
        """Compute an array with a row for each of `problem.x`, which becomes `batch.extra`."""
        return None

    def log_gain(self, model: PolynomialNetwork, context: Context) -> Scalar:
        """In regression, give ln of the factor from the output to the standardised prediction."""
        return 0.0


@dataclass(frozen=True)
class FunctionObjective(Objective):
    """An objective that is a plain function of (model, x, y)."""

    function: Callable[[PolynomialNetwork, Array, Array], Array]

    def row_losses(self, model: PolynomialNetwork, x: Array, y: Array) -> Array:
        return self.function(model, x, y)


def has_margin(settings: TrainingSettings) -> bool:
    """Tell whether the loss divides the output by a γ that is given, or is to be chosen."""
    return settings.margin not in (None, "none")


def margin_constants(settings: TrainingSettings) -> dict[str, float]:
    """Give ln γ as the constant "log_gamma", if there is a γ. Under auto it is replaced later."""
    if not has_margin(settings):
        return {}
    return {"log_gamma": math.log(settings.margin) if isinstance(settings.margin, float) else 0.0}


def default_batch_size(rows: int) -> int:
    """Return the usual batch size for this many training rows."""
    return 32 if rows < FEW_ROWS else 128


def choose_schedule(
    settings: TrainingSettings,
    problem: Problem,
    batch_size: int,
    *,
    steps: int,
    rate: float,
    max_epochs: int = 60,
) -> dict[str, Any]:
    """Choose the settings `batch_size`, `epochs` and `learning_rate` for an objective.

    Args:
        settings: The user's settings, whose own batch size takes precedence.
        problem: The training rows.
        batch_size: The objective's preferred batch size.
        steps: About how many steps the run should have. It gets at least 5 epochs.
        rate: The peak learning rate for Adam. SGD gets a fiftieth of it.
        max_epochs: The limit on the epochs, which matters on few rows.
    """
    batch_size = settings.batch_size or batch_size
    epochs = round(steps / math.ceil(len(problem.x) / batch_size))
    # Unlike Adam's, the steps of SGD with momentum are not normalised.
    rate = rate / 50 if settings.optimizer == "sgd" else rate
    return {
        "batch_size": batch_size,
        "epochs": min(max(epochs, 5), max_epochs),
        "learning_rate": rate,
    }


def cross_entropy(logits: Array, y: Array) -> Array:
    """Compute each row's cross-entropy. A single logit is taken as that of class 1."""
    if logits.shape[1] == 1:
        return jax.nn.softplus((1 - 2 * y) * logits[:, 0])
    return -jnp.sum(jax.nn.one_hot(y, logits.shape[1]) * jax.nn.log_softmax(logits), axis=1)


def log_root_mean_square(logs: Array) -> Array:
    """Compute ln of the root mean square of some numbers, given their logarithms."""
    return jax.nn.logsumexp(2 * logs, b=1 / len(logs)) / 2


def class_balance(problem: Problem) -> Array:
    """Compute class weights under which every class that occurs has the same total weight."""
    counts = np.bincount(problem.y, minlength=max(problem.task.outputs, 2))
    return len(problem.y) / np.count_nonzero(counts) / np.maximum(counts, 1)


def slow_middle_layers(start: PolynomialNetwork) -> list[float]:
    """Return factors on the learning rate: 1/width between hidden layers, and otherwise 1.

    When the first layer's weights start as training examples, the later layers' inputs are all
    positive and nearly equal. Adam then moves all the incoming weights of a unit the same way, so
    their effects add. At the full rate a few units would outgrow the rest, the later powers would
    suppress the rest, and whole classes would be lost.
    """
    factors = [1.0] * len(start.matrices)
    with suppress(PnnjaxError):  # A model with no circuit keeps the plain rate.
        for operation in start.circuit().operations[:-1]:
            if operation.matrix is not None and operation.signals != (0,):
                factors[operation.matrix] = 1 / start.matrices[operation.matrix].shape[1]
    return factors
