"""Choose the margin γ of the loss by cross-validation on the training rows.

A loss on f(x)/γ makes the constraints act: the larger γ is, the more of their room a network needs
for each row that it fits. Changing γ is the same as changing the radii, so a run keeps Theorem
4.3's radii and chooses γ.
"""

import math

import numpy as np

from pnnjax.evaluation.compiled import find_circuit
from pnnjax.evaluation.outputs import float64_outputs
from pnnjax.evaluation.problem import Regression
from pnnjax.training.cross_validation import FOLDS, count_steps, cross_validate, pick_candidate
from pnnjax.training.job import Job
from pnnjax.utils.arrays import HostArray

_CANDIDATES = 7
# A candidate is (s / 2^t)^D, for the degree D and the root mean square s of an input's entries. The
# exponent t runs through this range. At its upper end the constraints hardly act.
_TIGHTEST, _LOOSEST = 1.0, 5.5
# Standardised targets are about four times smaller than the logits of confident answers.
_LOG_FACTOR_IN_REGRESSION = math.log(4)
# The search uses as many folds as fit into this many steps.
_MAX_STEPS = 2400
_SAMPLE_ROWS = 256


def choose_margin(job: Job) -> tuple[float, int]:
    """Train the job with each candidate for γ on part of its rows, and judge it on the others.

    Returns:
        ln of the best γ, and its place among the candidates. At 0 the constraints act least.
    """
    log_margins = list_candidates(job)
    epochs = min(job.epochs, max(_MAX_STEPS // count_steps(job), 1))
    folds = min(max(_MAX_STEPS // (epochs * count_steps(job)), 1), FOLDS)
    best = pick_candidate(cross_validate(job, "log_gamma", log_margins, epochs, folds))
    return float(log_margins[best]), best


def list_candidates(job: Job) -> HostArray:
    """List ln γ for each candidate, from the one under which the constraints act least."""
    start, x = job.learner.build_model(job.start.carry.params), job.visible.x[:_SAMPLE_ROWS]
    log_unit = start.degree * math.log(np.mean(np.square(x, dtype=float)) or 1) / 2
    if isinstance(job.problem.task, Regression):
        log_unit += _LOG_FACTOR_IN_REGRESSION
    circuit = find_circuit(start)
    if circuit is not None and not circuit.homogeneity.has_sums:
        usual = start.radii_for(job.learner.p)
        log_unit += circuit.log_radii(job.learner.radii) - circuit.log_radii(usual)
    # A wide or deep network starts with far smaller outputs, and the range must reach below those.
    per_halving = start.degree * math.log(2)
    log_start = np.median(float64_outputs(start, x)[1])
    to_start = (log_unit - log_start + math.log(4)) / per_halving
    loosest = max(_LOOSEST, to_start) if np.isfinite(to_start) else _LOOSEST
    return log_unit - per_halving * np.geomspace(loosest, _TIGHTEST, _CANDIDATES)
