"""One full record for a network that a user's own loop trained."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pnnjax.analysis.certification import ASSUMPTIONS, Inputs, checked_reserved, checked_rows
from pnnjax.bounds import checks
from pnnjax.bounds.sample import as_rows
from pnnjax.constraints import resolve_constraint
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array
from pnnjax.norms import vector_norm
from pnnjax.training.metrics import BUILT_IN, measure
from pnnjax.training.metrics.base import Evaluation
from pnnjax.training.metrics.own import OwnMetrics
from pnnjax.training.problem import Problem
from pnnjax.training.records import Record
from pnnjax.training.tasks import TASKS, Classification, Regression, Task

_IN_THE_BALL = "Every input that the network will meet has an ℓp norm of at most 1."
# Rows that were given length 1 in float32 are this near it.
_UNIT_ROWS = 1e-6


def evaluate(
    model: PolynomialNetwork,
    x: Any,
    y: Any,
    x_test: Any = None,
    y_test: Any = None,
    *,
    x_reserved: Any = None,
    task: str = "classification",
    p: float = 2.0,
    delta: float = 0.05,
    candidates: int = 1,
    metrics: Mapping[str, Any] | None = None,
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
        assume_independent: Your word that the rows are honest draws, even if they repeat, come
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
    if not isinstance(model, PolynomialNetwork):
        raise PnnjaxError(f"model is a {type(model).__name__}; give a PolynomialNetwork")
    if task not in TASKS:
        raise PnnjaxError(f"task {task!r} is unknown; use {' or '.join(TASKS)}")
    if (x_test is None) != (y_test is None):
        raise PnnjaxError("only one of x_test and y_test was given; give both or neither")
    p = checks.exponent(p)
    if not all(np.isfinite(w).all() for w in model.matrices):
        raise PnnjaxError("the network has NaN or infinite weights; pass one that is finite")
    classifies = TASKS[task] is Classification
    checked = checked_rows if classifies else _checked_targets
    x, y = checked(model, x, y, "")
    x_test, y_test = (x[:0], y[:0]) if x_test is None else checked(model, x_test, y_test, "_test")
    classes = tuple(range(max(len(model.matrices[-1]), 2)))
    kind: Task = Classification(classes) if classifies else Regression()
    reserved = checked_reserved(model, x, x_reserved)
    provenance = Inputs(x, y, x_test, y_test, reserved).provenance(
        classifies=classifies, assume_independent=assume_independent
    )
    # The labels of reserved rows are never read here.
    x, y = np.concatenate([reserved, x]), np.concatenate([np.zeros(len(reserved), y.dtype), y])
    problem = Problem(
        x, y, len(reserved), x_test, y_test, kind, checks.count("candidates", candidates)
    )
    log_norms = {part: _log_norms(rows, p) for part, (rows, _) in problem.parts().items()}
    radii = _radii(model, p, max(vector_norm(rows, p).max(initial=0) for rows in (x, x_test)))
    evaluation = Evaluation(
        model=model,
        problem=problem,
        final=True,
        p=p,
        delta=checks.probability("delta", delta),
        radii=radii,
        constraints=tuple(resolve_constraint("ball", p=p, radius=radius) for radius in radii),
        log_input_norms=log_norms if classifies else None,
        provenance=provenance,
    )
    record = measure(evaluation, (*BUILT_IN, OwnMetrics(metrics or {})))
    record["warnings"] = provenance.warnings(len(y_test))
    warn(record["warnings"], ReportedWarning)
    assumptions = [*ASSUMPTIONS, *provenance.assumptions(), *([] if classifies else [_IN_THE_BALL])]
    return record | {"delta": delta, "candidates": candidates, "assumptions": assumptions}


def _radii(model: PolynomialNetwork, p: float, input_bound: float) -> tuple[float, ...]:
    """The default radii for inputs of norm up to B: each matrix that reads them is divided by B."""
    radii = model.radii_at(p, len(model.matrices), model.degrees)
    if math.isclose(input_bound, 1, rel_tol=_UNIT_ROWS) or not input_bound:
        return radii
    try:
        first = model.circuit().input_matrices
    except PnnjaxError:
        first = {0}
    return tuple(r / float(input_bound) if j in first else r for j, r in enumerate(radii))


def _log_norms(x: Array, p: float) -> Array:
    """Rounded up. Dividing a row by its norm puts it in the ball and changes no class."""
    norms = vector_norm(x, p)
    return np.log(np.where(norms > 0, norms, 1)) + 1e-13


def _checked_targets(model: PolynomialNetwork, x: Any, y: Any, part: str) -> tuple[Array, Array]:
    x, y = as_rows(x, f"x{part}"), as_rows(np.reshape(y, (-1, 1)), f"y{part}")[:, 0]
    wanted = (len(y), model.count_inputs())
    if x.shape != wanted or len(model.matrices[-1]) != 1:
        raise PnnjaxError(
            f"x{part} has shape {x.shape} and the network {len(model.matrices[-1])} outputs; "
            f"give inputs of shape {wanted} to a network of one output"
        )
    return x, y.astype(np.float64)
