"""The kernel that tracks the gap against the class bounds.

A class's complexity never depends on the weights, so `complexities` computes it on the host. The
rest takes NumPy or JAX arrays: `pnnjax.evaluator` compiles it, as does the trainer unless there
are few rows, and the final evaluation runs it in float64.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from pnnjax.bounds import Result, Sample
from pnnjax.bounds.checks import ROUNDING
from pnnjax.bounds.gap import LOG_STEP, PER_HALVING, GapTerms, Margins, best_steps
from pnnjax.bounds.rademacher import fourth_moment_ball_bound
from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.models.circuit import Circuit
from pnnjax.norms import conjugate, mixed_norm, namespace
from pnnjax.training.problem import Problem
from pnnjax.training.tasks import CLIP, Classification
from pnnjax.utils.arrays import PerRow, Scalar

# The fourth-moment bound takes time of order m²n, once; up to here that is under half a second.
_MOST_ROWS, _MOST_PRODUCTS = 2500, 5 * 10**9


class Ramp(NamedTuple):
    """The ramp losses at γ = 2^(-step / PER_HALVING)."""

    step: Scalar
    train: Scalar
    test: Scalar | None

    @property
    def gap(self) -> Scalar | None:
        return None if self.test is None else self.test - self.train

    @property
    def log10_gamma(self) -> Scalar:
        return -self.step / PER_HALVING * math.log10(2)


def track_margins(
    train: Margins, test: Margins | None, terms: Mapping[str, GapTerms]
) -> tuple[Ramp, dict[str, Ramp]]:
    """Measure the ramp losses at the median margin, and at each bound's own best γ."""
    xp, level = namespace(train.logs), train.median_level()
    best = best_steps(train, list(terms.values()), level) if terms else xp.zeros(0)
    steps = xp.append(PER_HALVING * level, best)
    train_losses = train.ramp_loss(steps * LOG_STEP)
    test_losses = [None] * len(steps) if test is None else test.ramp_loss(steps * LOG_STEP)
    median, *ramps = map(Ramp, steps, train_losses, test_losses)
    return median, dict(zip(terms, ramps, strict=True))


def margins_from(margin: PerRow, log_length: PerRow) -> Margins:
    """Combine the margins of the outputs' directions with the logarithms of their lengths."""
    xp, is_right = namespace(margin), margin > 0
    logs = xp.log(xp.where(is_right, margin, 1)) + log_length
    return Margins(xp.where(is_right, logs, -np.inf), len(margin))


def regression_level(log_gain: Scalar) -> tuple[Scalar, Scalar]:
    """Find the least j ≥ 1 with 2^j above this gain, and ln of the loss's Lipschitz constant.

    A prediction is then 2^j times a network of the class, which has been shrunk by the rest.
    """
    xp = namespace(log_gain)
    level = xp.maximum(1, xp.ceil(log_gain / math.log(2) + 1e-9))
    return level, level * math.log(2) + math.log(2 / CLIP)


def log_rescale(model: PolynomialNetwork, circuit: Circuit, p: float) -> Scalar:
    """Compute ln of the factor on the output when each matrix is scaled to its default radius.

    That puts any network into the class of the bounds, and changes no predicted class.
    """
    norms = (mixed_norm(w, conjugate(p), p) for w in model.matrices)
    pairs = zip(norms, circuit.homogeneity.exponents, strict=True)
    log_norms = sum(float(exponent) * jnp.log(norm) for norm, exponent in pairs if exponent)
    return circuit.log_radii(model.radii_for(p)) - log_norms


def complexities(model: PolynomialNetwork, problem: Problem, p: float) -> dict[str, Result]:
    """Bound the Rademacher complexity of the model's class, in each way that applies."""
    # First, as a subclass's own `class_bounds` need not check anything.
    circuit, x = model.circuit(), problem.counted[0]
    if isinstance(problem.task, Classification):
        # Every input has norm 1, so the worst case costs nothing and sharpens the sampling term.
        sample = Sample.worst_case(problem.rows, x.shape[1] + problem.unused_columns, p)
    else:
        sample = problem.cached(("sample", p), lambda: Sample.of(x, p, input_bound=1.0))
        if problem.input_bound > 1 + ROUNDING:
            raise PnnjaxError(
                f"a test or reserved row has the ℓ{p:g} norm {problem.input_bound:.6g}, so new "
                "rows do not stay in the unit ball; scale every row into it"
            )
    found = model.class_bounds(sample)
    is_cheap = len(x) <= _MOST_ROWS and len(x) ** 2 * x.shape[1] <= _MOST_PRODUCTS
    if not ("tensor" in found and p == 2 and circuit.degree > 1 and is_cheap):
        return found
    key = circuit.degree, circuit.log_reach(model.radii_for(p), p)
    fourth = problem.cached(("fourth moment", *key), partial(_fourth_moment, problem, *key))
    return found | {"fourth_moment": fourth}


def _fourth_moment(problem: Problem, degree: int, log_reach: float) -> Result:
    x = np.asarray(problem.counted[0])
    if problem.log_input_norms is not None:
        x = x / np.exp(problem.log_input_norms["train"])[:, None]
    return fourth_moment_ball_bound(x, degree, log_reach, bound=1.0)
