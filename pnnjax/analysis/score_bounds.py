"""Every bound that a network's scores on its training rows give, and the guards on them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pnnjax.analysis.decisions import margins
from pnnjax.analysis.geometry import Geometry
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.bounds import Result, Sample, tensor_ball_bound, two_level
from pnnjax.bounds.checks import ROUNDING, log_or_minus_inf
from pnnjax.bounds.from_scores import own_and_rivals, rival_gaps
from pnnjax.bounds.levels import best_level, log10_rows_at_these_margins
from pnnjax.bounds.pac_bayes import Posterior, best_posterior, pac_bayes_bound
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError
from pnnjax.models.signals import Array
from pnnjax.utils.blocks import by_blocks


@dataclass(frozen=True)
class ScoreBounds:
    """`randomised` and `isotropic` are computed only for final figures."""

    bounds: dict[str, Result]
    """Those on the network's own error, by name."""
    randomised: Result | None
    isotropic: Result | None
    posterior: Posterior
    """The isotropic certificate's."""
    choices: dict[str, dict[str, Any]]
    log10_rows_needed: dict[str, float | None]


def verified_gaps(score: ScoreFunction, x: Array, y: Array) -> tuple[Array, Array]:
    """Each row's `rival_gaps`, and one bound on the rounding errors of all of them."""

    def of_block(rows: Array, classes: Array) -> tuple[Array, Array]:
        scores, errors = score(rows)
        if errors.shape[1] == 1:
            return rival_gaps(scores, classes), errors[:, 0]
        own, rivals = own_and_rivals(errors, classes)
        return rival_gaps(scores, classes), own + rivals.max(axis=1, keepdims=True)

    found: tuple[Array, Array] = by_blocks(of_block, x, y, most=score.block)
    return found


def score_bounds(
    score: ScoreFunction,
    gaps: Array,
    errors: Array,
    geometry: Geometry,
    *,
    train_error: float,
    delta: float,
    candidates: int,
    quick: bool = False,
) -> ScoreBounds:
    """The bounds at δ, of which each has paid for the candidates."""
    share, directions = delta / candidates, geometry.directions
    has_directions = len(directions.spectrum) > 0
    mean_costs = directions.mean_costs(*score(geometry.anchors)) if has_directions else np.ones(1)
    evidence = two_level.Evidence(gaps, errors, directions, geometry.variances, mean_costs, share)
    found = two_level.certificates(evidence, quick=quick)
    least = gaps - errors
    tensor_margin, margin_rows = _tensor_margin_bound(least, share)
    bounds = {"tensor_margin": tensor_margin, "certificate": found["certificate"][0]}
    require_above(train_error, *bounds.values())
    needed = {"tensor_margin": margin_rows} if tensor_margin.log_value >= 0 else {}
    if bounds["certificate"].log_value >= 0:
        needed["certificate"] = two_level.log10_rows_needed(evidence)

    posterior, randomised, isotropic = best_posterior(least, share, quick=quick), None, None
    if not quick:
        randomised = replace(at_least(train_error, found["randomised"][0]), delta=delta)
        isotropic = replace(pac_bayes_bound(least, posterior, share), delta=delta)
        require_above(train_error, isotropic)
    return ScoreBounds(
        {name: replace(bound, delta=delta) for name, bound in bounds.items()},
        randomised,
        isotropic,
        posterior,
        {name: choice.to_dict() for name, (_, choice) in found.items()},
        needed,
    )


def require_above(train_error: float, *bounds: Result) -> None:
    """The last guard. No theorem here gives less than the training error from training rows."""
    for bound in bounds:
        if bound.log_value < log_or_minus_inf(train_error) - ROUNDING:
            raise PnnjaxError(
                f"the {bound.name} came out as {bound.text}, below the training error of "
                f"{train_error:.4g}, so one of its conditions fails; check the model's code"
            )


def at_least(train_error: float, bound: Result) -> Result:
    """A bound on other rows or another predictor can be lower, and a larger one holds too."""
    if float(bound) >= train_error:
        return bound
    source = f"{bound.source}, raised to the training error"
    return replace(bound, log_value=math.log(train_error) + ROUNDING, source=source)


def held_out_bounds(
    provenance: Provenance, is_mistake: Array, train_error: float, delta: float
) -> dict[str, Result]:
    """The held-out bound by name, if the test rows earn one, and no less than `train_error`."""
    bound = provenance.held_out(is_mistake, delta)
    return {} if bound is None else {"held_out": at_least(train_error, bound)}


def _tensor_margin_bound(gaps: Array, delta: float) -> tuple[Result, float | None]:
    """The bound, and log10 of the rows that it would need if it is vacuous."""
    margin, outputs = margins(gaps), 1 if gaps.ndim == 1 else gaps.shape[1] + 1
    # Scores are linear functions of norm 1 on unit vectors; dimension and degree do not enter.
    complexity = tensor_ball_bound(Sample.worst_case(len(gaps), 1, 2.0), 1, 0.0)
    problem = (np.sign(margin), np.log(np.where(margin > 0, margin, 1))), complexity, outputs, delta
    best = best_level(*problem).error.log_value + 1e-10
    source = "margins over the measured tensor norm (docs/certificates.md)"
    bound = Result("Tensor margin bound", best, "bound", source, delta=delta, rows=len(gaps))
    return bound, log10_rows_at_these_margins(*problem, 2.0) if best >= 0 else None
