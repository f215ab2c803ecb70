"""A pure function of a model that tracks its gap against the class bounds, for any loop."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial, register_dataclass
from numpy.typing import ArrayLike

from pnnjax.api.given_rows import GivenRows
from pnnjax.bounds import Result
from pnnjax.bounds.checks import probability
from pnnjax.bounds.gap import LOG_STEP, GapTerms, Margins, log_level_weight
from pnnjax.data.provenance import NO_BOUNDS
from pnnjax.errors import PnnjaxError, warn
from pnnjax.models import PolynomialNetwork
from pnnjax.models.network import Outputs, block_size
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.training import tracking
from pnnjax.training.forward import forward, split
from pnnjax.training.objectives.base import margin_of
from pnnjax.training.problem import Problem
from pnnjax.training.tasks import Regression
from pnnjax.utils.arrays import PerRow, Rows, Scalar

_MOST_ROWS_IN_A_BLOCK = 8192
# A projection leaves a matrix on its ball's surface, where float32 cannot tell inside from outside.
_NORM_TOLERANCE = 1 + 1e-5
_MOST_LENGTH = 1e30


@register_dataclass
@dataclass(frozen=True)
class TrackedBound:
    """One class bound in float32. Quote the float64 figure from `evaluate`, and not this one.

    Attributes:
        log10_error: log10 of the bound on the true error. From 0 on it is vacuous.
        log10_gap: log10 of the bound on the true loss minus the training loss.
        measured_gap: The test loss minus the training loss, at the same γ; None without test rows.
        log10_gamma: log10 of that margin γ; None in a regression.
        kind: "bound", or "as printed" where the paper's formula is not known to hold.
    """

    log10_error: Scalar
    log10_gap: Scalar
    measured_gap: Scalar | None
    log10_gamma: Scalar | None
    kind: str = field(metadata={"static": True})


@register_dataclass
@dataclass(frozen=True)
class Tracked:
    """What an evaluator finds, as a pytree of scalars. `vmap` and `scan` give each an axis.

    Attributes:
        train_error: The share of rows that are misclassified or tied, or the mean clipped loss.
        test_error: The same on the test rows; None without them.
        gap: The test loss minus the training loss: a classifier's ramp loss at its median margin.
        inside_balls: Whether each matrix is within its default radius, for rows of this length.
            If not, the bounds are those of the network scaled into the balls.
        bounds: Each class bound by name, such as "printed" and "tensor".
        no_bounds: Why `bounds` is empty, if it is.
    """

    train_error: Scalar
    test_error: Scalar | None
    gap: Scalar | None
    inside_balls: Scalar
    bounds: dict[str, TrackedBound]
    no_bounds: str | None = field(metadata={"static": True})


class _Part(NamedTuple):
    x: Rows
    y: PerRow
    log_norms: PerRow


def evaluator(
    x: ArrayLike,
    y: ArrayLike,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    task: str = "classification",
    p: float = 2.0,
    delta: float = 0.05,
    candidates: int = 1,
    assume_independent: bool = False,
) -> Callable[[PolynomialNetwork], Tracked]:
    """Make a function of a model that measures its errors, its gap and its class bounds.

    The function works under `jit`, `vmap`, `grad` and `scan`, with no host callback. It is also a
    pytree. Pass it to a compiled function as an argument if the rows are large, as rows that are
    closed over become constants of the program.

    Args:
        x: The network's inputs, as for `evaluate`. They are checked here, once.
        y: Classes 0 … C-1, or for a regression the targets of `model(x)`.
        x_test: Held-out inputs, if any.
        y_test: Their classes or targets.
        task: "classification" or "regression".
        p: The exponent of the (q,p) norms.
        delta: The probability with which each bound may fail.
        candidates: How many input maps and degrees, listed in advance, this one was chosen from.
        assume_independent: Your word that the rows are honest draws, as for `evaluate`.

    Returns:
        A function from a model to `Tracked`.

    >>> from flax import nnx
    >>> from pnnjax.models import Cascade
    >>> x = np.random.default_rng(0).normal(size=(4000, 2))
    >>> found = nnx.jit(evaluator(x, x[:, 0] > 0))(Cascade([[[0.5, 0.0]]]))
    >>> float(found.train_error), round(10 ** float(found.bounds["tensor"].log10_error), 2)
    (0.0, 0.23)
    """
    if any(isinstance(rows, jax.core.Tracer) for rows in (x, y, x_test, y_test)):
        raise PnnjaxError(
            "the rows are traced, and must be checked on the host; make the evaluator outside "
            "jit and vmap, and call it inside"
        )
    rows = GivenRows.of(
        (x, y),
        (x_test, y_test),
        None,
        task=task,
        p=p,
        candidates=candidates,
        assume_independent=assume_independent,
    )
    problem, log_norms = rows.problem, rows.problem.log_input_norms or {}
    if any(abs(logs).max(initial=0) > math.log(_MOST_LENGTH) for logs in log_norms.values()):
        raise PnnjaxError("some rows are too long or too short for float32; scale them to length 1")
    warn(rows.provenance.warnings(len(problem.y_test)))
    parts = {
        name: _Part(np.asarray(x), y, log_norms.get(name, np.zeros(())))
        for name, (x, y) in problem.parts().items()
    }
    shared_delta = probability("delta", delta) / problem.candidates
    with jax.ensure_compile_time_eval():
        parts = jax.tree.map(lambda a: jnp.asarray(a, "i4" if a.dtype == int else "f4"), parts)
    return Partial(partial(_track, rows, shared_delta), parts)


def _track(
    rows: GivenRows, delta: float, parts: Mapping[str, _Part], model: PolynomialNetwork
) -> Tracked:
    problem = rows.problem_for(model)
    model = jax.tree.map(jnp.asarray, model)
    outputs = {name: _outputs(model, part.x) for name, part in parts.items()}
    complexities: dict[str, Result] = {}
    log_rescale: Scalar = 0.0
    degree, no_bounds = 0, None
    try:
        complexities = tracking.complexities(model, problem, rows.p)
        circuit = model.circuit()
        log_rescale, degree = tracking.log_rescale(model, circuit, rows.p), circuit.degree
    except PnnjaxError as refusal:
        no_bounds = str(refusal)
    if not rows.provenance.allows_bounds:
        complexities, no_bounds = {}, NO_BOUNDS
    # A matrix of zeros has no scale, and the output is zero in any case.
    log_rescale = jnp.where(jnp.isfinite(log_rescale), log_rescale, 0.0)
    if isinstance(problem.task, Regression):
        errors = {
            name: problem.task.losses(outputs[name], part.y, 0.0).mean()
            for name, part in parts.items()
        }
        gap, bounds = _regression_bounds(errors, complexities, log_rescale, delta)
    else:
        margins = {}
        for name, (direction, log_length) in outputs.items():
            log_length = log_length + log_rescale - float(degree) * parts[name].log_norms
            margins[name] = tracking.margins_from(margin_of(direction, parts[name].y), log_length)
        errors = {name: jnp.mean(~(each.logs > -np.inf)) for name, each in margins.items()}
        gap, bounds = _margin_bounds(margins, complexities, problem, delta)
    norms = jnp.stack([mixed_norm(w, conjugate(rows.p), rows.p) for w in model.matrices])
    inside_balls = jnp.all(norms <= _NORM_TOLERANCE * jnp.array(rows.radii_for(model)))
    return Tracked(errors["train"], errors.get("test"), gap, inside_balls, bounds, no_bounds)


def _outputs(model: PolynomialNetwork, x: Rows) -> Outputs:
    """Compute `log_output` in blocks of rows. The last block overlaps the one before it."""
    on_block = partial(forward, *split(model), None)
    count = math.ceil(len(x) / block_size(model, _MOST_ROWS_IN_A_BLOCK))
    if count == 1:
        return on_block(x)
    size = math.ceil(len(x) / count)
    starts = np.minimum(np.arange(count) * size, len(x) - size)
    found = jax.lax.map(lambda j: on_block(jax.lax.dynamic_slice_in_dim(x, j, size)), starts)
    overlap = count * size - len(x)
    return jax.tree.map(
        lambda a: jnp.concatenate([a[:-1].reshape(-1, *a.shape[2:]), a[-1, overlap:]]), found
    )


def _margin_bounds(
    margins: Mapping[str, Margins],
    complexities: Mapping[str, Result],
    problem: Problem,
    delta: float,
) -> tuple[Scalar | None, dict[str, TrackedBound]]:
    outputs = problem.task.outputs
    terms = {name: GapTerms.of(each, delta, outputs=outputs) for name, each in complexities.items()}
    terms = jax.tree.map(jnp.float32, terms)
    median, ramps = tracking.track_margins(margins["train"], margins.get("test"), terms)
    bounds = {}
    for name, ramp in ramps.items():
        log_gap = terms[name].log_gap(ramp.step * LOG_STEP, log_level_weight(ramp.step))
        figures = _log10_error_and_gap(ramp.train, log_gap)
        bounds[name] = TrackedBound(*figures, ramp.gap, ramp.log10_gamma, complexities[name].kind)
    return median.gap, bounds


def _regression_bounds(
    losses: Mapping[str, Scalar],
    complexities: Mapping[str, Result],
    log_rescale: Scalar,
    delta: float,
) -> tuple[Scalar | None, dict[str, TrackedBound]]:
    gap = losses["test"] - losses["train"] if "test" in losses else None
    level, log_lipschitz = tracking.regression_level(-log_rescale)
    bounds = {}
    for name, complexity in complexities.items():
        log_gap = GapTerms.of(complexity, delta).log_gap(log_lipschitz, log_level_weight(level))
        figures = _log10_error_and_gap(losses["train"], log_gap)
        bounds[name] = TrackedBound(*figures, gap, None, complexity.kind)
    return gap, bounds


def _log10_error_and_gap(loss: Scalar, log_gap: Scalar) -> tuple[Scalar, Scalar]:
    # This is ln(loss + gap), in a form that has a gradient at a loss of 0 and never overflows.
    log_error = log_gap + jnp.log1p(loss * jnp.exp(-log_gap))
    return log_error / math.log(10), log_gap / math.log(10)
