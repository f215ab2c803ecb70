"""One full record for a network that a user's own loop trained."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.analysis.certificates import with_own_certificates
from pnnjax.analysis.certification import ASSUMPTIONS
from pnnjax.api.given_rows import GivenRows
from pnnjax.bounds.checks import probability
from pnnjax.constraints import resolve_constraint
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.models import PolynomialNetwork
from pnnjax.training.evaluation import Evaluation
from pnnjax.training.measurements import measure
from pnnjax.training.metrics import as_metrics
from pnnjax.training.records import Record

_IN_THE_BALL = "Every input that the network will meet has an ℓp norm of at most 1."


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
    rows = GivenRows.of(
        (x, y),
        (x_test, y_test),
        x_reserved,
        task=task,
        p=p,
        candidates=candidates,
        assume_independent=assume_independent,
    )
    problem, provenance = rows.problem_for(model), rows.provenance
    if not all(np.isfinite(w).all() for w in model.matrices):
        raise PnnjaxError("the network has NaN or infinite weights; pass one that is finite")
    radii = rows.radii_for(model)
    evaluation = Evaluation(
        model=model,
        problem=problem,
        final=True,
        p=rows.p,
        delta=probability("delta", delta),
        radii=radii,
        constraints=tuple(resolve_constraint("ball", p=rows.p, radius=r) for r in radii),
        provenance=provenance,
    )
    record = measure(evaluation, with_own_certificates(certificates), as_metrics(metrics))
    record["warnings"] = provenance.warnings(len(problem.y_test))
    warn(record["warnings"], ReportedWarning)
    in_the_ball = [_IN_THE_BALL] if task == "regression" else []
    assumptions = [*ASSUMPTIONS, *provenance.assumptions(), *in_the_ball]
    return record | {"delta": delta, "candidates": candidates, "assumptions": assumptions}
