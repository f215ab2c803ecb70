"""The two evaluators for a network that a user's own loop trains.

`evaluator` returns a pure float32 function for use under `jit`. `evaluate` takes every measurement
once, in float64. Both get the gap and the class bounds from `track_gap`, as the trainer does.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial, register_dataclass
from numpy.typing import ArrayLike

from pnnjax.bounds import checks
from pnnjax.bounds.checks import probability
from pnnjax.constraints.registry import resolve_constraint
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.evaluation.budget import ASSUMPTIONS, Budget
from pnnjax.evaluation.certificates import resolve_certificates
from pnnjax.evaluation.compiled import find_circuit, forward, split_model
from pnnjax.evaluation.gap import prepare_class_bounds, track_gap
from pnnjax.evaluation.measure import measure
from pnnjax.evaluation.metrics import resolve_metrics
from pnnjax.evaluation.problem import (
    Classification,
    Problem,
    Regression,
    audit_rows,
    check_network_fits,
    check_rows,
)
from pnnjax.evaluation.records import Record, write_measurements
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models.base import PolynomialNetwork
from pnnjax.models.network import Outputs, block_size
from pnnjax.norms import conjugate, mixed_norm, vector_norm
from pnnjax.utils.arrays import PerRow, Rows, Scalar
from pnnjax.utils.blocks import by_blocks

_MAX_BLOCK_ROWS = 8192
# A projection leaves a matrix on its ball's surface, where float32 cannot tell inside from outside.
_NORM_TOLERANCE = 1 + 1e-5
_MAX_LENGTH = 1e30
# Rows that were given length 1 in float32 are this near it.
_UNIT_TOLERANCE = 1e-6
_IN_THE_BALL = "Every input that the network will meet has an ℓp norm of at most 1."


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


class _DeviceRows(NamedTuple):
    """One part of the rows as JAX arrays, with the logarithm of each input's norm."""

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
        assume_independent: State that the rows are independent draws, as for `evaluate`.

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
    p = checks.exponent(p)
    problem = check_rows(x, y, x_test, y_test, task=task)
    problem, budget = _prepare_rows(problem, p, delta, candidates, assume_independent)
    log_norms = problem.log_input_norms or {}
    if any(abs(logs).max(initial=0) > math.log(_MAX_LENGTH) for logs in log_norms.values()):
        raise PnnjaxError("some rows are too long or too short for float32; scale them to length 1")
    warn(budget.provenance.warnings(len(problem.y_test)))
    parts = {
        name: _DeviceRows(np.asarray(x), y, log_norms.get(name, np.zeros(())))
        for name, (x, y) in problem.parts().items()
    }
    with jax.ensure_compile_time_eval():
        parts = jax.tree.map(lambda a: jnp.asarray(a, "i4" if a.dtype == int else "f4"), parts)
    return Partial(partial(_track_model, problem, budget, p), parts)


def _track_model(
    problem: Problem,
    budget: Budget,
    p: float,
    parts: Mapping[str, _DeviceRows],
    model: PolynomialNetwork,
) -> Tracked:
    """Run the model on the rows and call `track_gap`. This is the function that is compiled."""
    problem = _check_model(problem, model)
    model = jax.tree.map(jnp.asarray, model)
    scores = {
        name: problem.task.score(_outputs_in_blocks(model, part.x), part.y, 0.0)
        for name, part in parts.items()
    }
    norms = [mixed_norm(w, conjugate(p), p) for w in model.matrices]
    class_bounds = prepare_class_bounds(model, problem, p, budget)
    in_float32 = {name: jax.tree.map(jnp.float32, t) for name, t in class_bounds.terms.items()}
    tracked = track_gap(
        scores,
        norms,
        replace(class_bounds, terms=in_float32),
        log_input_norms={name: part.log_norms for name, part in parts.items()},
    )
    bounds = {
        name: TrackedBound(
            log10_error=bound.log_error / math.log(10),
            log10_gap=bound.log_gap / math.log(10),
            measured_gap=bound.losses.gap,
            log10_gamma=bound.losses.log10_gamma,
            kind=class_bounds.complexities[name].kind,
        )
        for name, bound in tracked.bounds.items()
    }
    radii = jnp.array(_default_radii(model, problem, p))
    return Tracked(
        train_error=scores["train"].losses.mean(),
        test_error=scores["test"].losses.mean() if "test" in scores else None,
        gap=tracked.losses.gap,
        inside_balls=jnp.all(jnp.stack(norms) <= _NORM_TOLERANCE * radii),
        bounds=bounds,
        no_bounds=class_bounds.withheld.reason if class_bounds.withheld else None,
    )


def evaluate(
    model: PolynomialNetwork,
    x: ArrayLike,
    y: ArrayLike,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    x_reserved: ArrayLike | None = None,
    task: str = "classification",
    p: float = 2.0,
    delta: float = 0.05,
    candidates: int = 1,
    metrics: Mapping[str, object] | None = None,
    certificates: Mapping[str, object] | None = None,
    assume_independent: bool = False,
) -> Record:
    """Measure a network in float64, however it was trained.

    Args:
        model: The network.
        x: Its inputs, (rows, features), without the rows that any preprocessing was fitted on.
            A classifier's may have any length. A regression gets bounds only on inputs in the
            unit ℓp ball.
        y: Classes 0 … C-1, or for a regression the targets of `model(x)`.
        x_test: Held-out inputs, if any.
        y_test: Their classes or targets.
        x_reserved: Further inputs that are none of `x`. They make the certificate much tighter.
        task: "classification" or "regression".
        p: The exponent of the (q,p) norms.
        delta: The probability with which each bound may fail.
        candidates: How many input maps and degrees, listed in advance, this one was chosen from.
        metrics: Your own measurements by name, as for `train`.
        certificates: Your own `Certificate`s by name.
        assume_independent: State that the rows are independent draws, even if they repeat, come
            in order or hold the target. Without it such rows get no bound.

    Returns:
        The errors, margins, norms, gap, class bounds and certificates, under the keys of a line
        of metrics.jsonl, with `assumptions`. The radii in `layers` are for B, the largest ℓp norm
        of any row given.

    >>> from pnnjax.models import Cascade
    >>> x = np.random.default_rng(0).normal(size=(2000, 2))
    >>> record = evaluate(Cascade([[[1.0, 0.0]]]), x, x[:, 0] > 0)
    >>> record["train_error"], record["certificate"] < 0.2
    (0.0, True)
    """
    p = checks.exponent(p)
    problem = check_rows(x, y, x_test, y_test, x_reserved, task=task)
    problem, budget = _prepare_rows(problem, p, delta, candidates, assume_independent)
    problem = _check_model(problem, model)
    if not all(np.isfinite(w).all() for w in model.matrices):
        raise PnnjaxError("the network has NaN or infinite weights; pass one that is finite")
    radii = _default_radii(model, problem, p)
    found = measure(
        Evaluation(network=model, problem=problem, budget=budget, p=p),
        [resolve_constraint("ball", p=p, radius=radius) for radius in radii],
        radii,
        resolve_certificates(certificates),
        resolve_metrics(metrics),
    )
    warnings = budget.provenance.warnings(len(problem.y_test))
    warn(warnings, ReportedWarning)
    in_the_ball = [_IN_THE_BALL] if isinstance(problem.task, Regression) else []
    return write_measurements(found) | {
        "warnings": warnings,
        "delta": delta,
        "candidates": candidates,
        "assumptions": [*ASSUMPTIONS, *budget.provenance.assumptions(), *in_the_ball],
    }


def _prepare_rows(
    problem: Problem, p: float, delta: float, candidates: int, assume_independent: bool
) -> tuple[Problem, Budget]:
    """Add the rows' ℓp norms to the problem, and make the budget from the checks of the data."""
    provenance = audit_rows(problem, assume_independent)
    budget = Budget(probability("delta", delta), provenance, checks.count("candidates", candidates))
    parts = {"train": problem.x, "test": problem.x_test, "reserved": problem.x_reserved}
    norms = {name: by_blocks(partial(vector_norm, p=p), x) for name, x in parts.items()}
    # Dividing a row by its norm puts it in the ball, and changes no class. Norms are rounded up.
    log_norms = {
        name: np.log(np.where(norms[name] > 0, norms[name], 1)) + 1e-13
        for name in ("train", "test")
    }
    problem = replace(
        problem,
        candidates=budget.training_divisor,
        input_bound=float(max(each.max(initial=0) for each in norms.values())),
        log_input_norms=log_norms if isinstance(problem.task, Classification) else None,
    )
    return problem, budget


def _check_model(problem: Problem, model: PolynomialNetwork) -> Problem:
    """Refuse anything but one model that fits the rows, and return the problem with its classes."""
    if not isinstance(model, PolynomialNetwork):
        raise PnnjaxError(f"model is a {type(model).__name__}; give a PolynomialNetwork")
    if any(w.ndim != 2 for w in model.matrices):
        raise PnnjaxError("the model is a stack of networks; map over it with nnx.vmap")
    return check_network_fits(problem, model)


def _default_radii(model: PolynomialNetwork, problem: Problem, p: float) -> tuple[float, ...]:
    """Give the default radii for inputs of norm B. Each matrix that reads the input gets 1/B."""
    radii, bound = model.radii_for(p), problem.input_bound
    if math.isclose(bound, 1, rel_tol=_UNIT_TOLERANCE) or not bound:
        return radii
    try:
        first = model.circuit().input_matrices
    except PnnjaxError:
        first = {0}
    return tuple(radius / bound if j in first else radius for j, radius in enumerate(radii))


def _outputs_in_blocks(model: PolynomialNetwork, x: Rows) -> Outputs:
    """Compute `log_output` in blocks of rows. The last block overlaps the one before it."""
    on_block = partial(forward, *split_model(model, find_circuit(model)), None)
    count = math.ceil(len(x) / block_size(model, _MAX_BLOCK_ROWS))
    if count == 1:
        return on_block(x)
    size = math.ceil(len(x) / count)
    starts = np.minimum(np.arange(count) * size, len(x) - size)
    found = jax.lax.map(lambda j: on_block(jax.lax.dynamic_slice_in_dim(x, j, size)), starts)
    overlap = count * size - len(x)
    return jax.tree.map(
        lambda a: jnp.concatenate([a[:-1].reshape(-1, *a.shape[2:]), a[-1, overlap:]]), found
    )
