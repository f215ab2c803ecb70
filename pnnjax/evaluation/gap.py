"""From a network's outputs to its generalization gap, and the bounds on that gap.

The gap is the loss on new rows minus the loss on the m training rows. A classifier's loss here is
the ramp loss, which falls from 1 at margin 0 to 0 at margin γ, and so is never below the error.
With probability 1 - δ, for all networks in a function class of Rademacher complexity R at once,

    gap ≤ 2κR/γ + √(ln(j(j + 1)/δ) / (2m)),    where γ = 2^(-j/4) and j = 1, 2, …

R is for one output. The factor κ is 1 for two labels, and at most 2C for C labels. Margin j gets
the share δ/(j(j + 1)). These shares sum to δ, so γ may be chosen from the data.

A bound on the true error is the training loss plus this bound on the gap. Theorem 4.3 is one of
several bounds on R. Each gives a bound in this way, which we call a "class bound" because it holds
for the whole function class.

The work has two steps:

1. `prepare_class_bounds` computes R and all else that does not depend on the weights.
2. `track_gap` takes the outputs of one network, in NumPy or JAX arrays. The trainer calls it at
   each evaluation, and at the last one in float64. `pnnjax.evaluator`, which serves a user's own
   training loop, calls it under `jit`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pnnjax.bounds.checks import ROUNDING, log_or_minus_inf
from pnnjax.bounds.gap import (
    LOG_STEP,
    PER_HALVING,
    GapTerms,
    Margins,
    best_steps,
    log_level_weight,
    nearest_level,
)
from pnnjax.bounds.rademacher import fourth_moment_ball_bound
from pnnjax.bounds.result import Result
from pnnjax.bounds.sample import Sample
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import Budget, Withheld
from pnnjax.evaluation.problem import CLIP, Classification, Problem, RowScores
from pnnjax.models.circuit import Circuit
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array, PerRow, Scalar

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork


class Losses(NamedTuple):
    """The mean loss on the training rows, and on the test rows if there are any.

    A classifier's are ramp losses at the margin γ = 10^log10_gamma. A regression has no γ.
    """

    train: Scalar
    test: Scalar | None
    log10_gamma: Scalar | None = None

    @property
    def gap(self) -> Scalar | None:
        """The measured gap, which is the test loss minus the training loss."""
        return None if self.test is None else self.test - self.train


class BoundedGap(NamedTuple):
    """One class bound: the measured losses, and the natural logarithm of the bound on their gap."""

    losses: Losses
    log_gap: Scalar

    @property
    def log_error(self) -> Scalar:
        """The logarithm of the bound on the true error, which is ln(training loss + gap bound)."""
        # This form never overflows, and has a gradient even at a loss of 0.
        xp = namespace(self.log_gap, self.losses.train)
        return self.log_gap + xp.log1p(self.losses.train * xp.exp(-self.log_gap))


class TrackedGap(NamedTuple):
    """The result of `track_gap`.

    Attributes:
        losses: The losses that are reported as the gap. A classifier's are at the power of two γ
            that is nearest to its median margin.
        level: For a classifier, the k for which that γ is 2^-k, so that j = 4k in the formula. For
            a regression, the least k for which the factor from output to prediction is at most 2^k.
        bounds: Each class bound by name, at the γ that suits it best.
        log_lengths: The logarithm of each training output's length, after the network has been
            scaled into the class.
    """

    losses: Losses
    level: Scalar
    bounds: dict[str, BoundedGap]
    log_lengths: PerRow


@dataclass(frozen=True)
class ClassBounds:
    """The parts of the class bounds that are the same for all weights.

    The class is all networks of one architecture whose matrices lie inside their default balls.

    Attributes:
        circuit: The network's operations, or None if the network belongs to no such class.
        radii: The default radius of each matrix.
        complexities: Each bound on R by name, such as "printed" for Theorem 4.3.
        terms: For each of these, the constants of the formula at the top of this file.
        withheld: The reason, if there are no class bounds.
    """

    circuit: Circuit | None = None
    radii: tuple[float, ...] = ()
    complexities: Mapping[str, Result] = field(default_factory=dict)
    terms: Mapping[str, GapTerms] = field(default_factory=dict)
    withheld: Withheld | None = None


def prepare_class_bounds(
    model: "PolynomialNetwork", problem: Problem, p: float, budget: Budget
) -> ClassBounds:
    """Bound the complexity of the model's class in every way that applies.

    Args:
        model: Any network of the class. Only its architecture matters.
        problem: The rows.
        p: The exponent of the (q,p) balls.
        budget: It supplies δ, or withholds the bounds.

    Returns:
        The input of `track_gap`. If there are no bounds, it says why, and nothing is raised.
    """
    delta = budget.share("train")
    try:
        # Recording the circuit checks that the model uses only operations that the proofs cover.
        circuit = model.circuit()
        complexities = model.class_bounds(_describe_sample(problem, p))
        radii = model.radii_for(p)
        if isinstance(delta, Withheld):
            return ClassBounds(circuit, radii, withheld=delta)
        if "tensor" in complexities and p == 2:
            complexities = complexities | _fourth_moment_bound(problem, circuit, radii)
    except PnnjaxError as refusal:
        return ClassBounds(
            withheld=delta if isinstance(delta, Withheld) else Withheld(str(refusal))
        )
    outputs = problem.task.outputs
    terms = {name: GapTerms.of(each, delta, outputs=outputs) for name, each in complexities.items()}
    return ClassBounds(circuit, radii, complexities, terms)


def search_levels(
    train: Margins, test: Margins | None, terms: Mapping[str, GapTerms]
) -> tuple[Array, Array, Array | None]:
    """Choose the margins γ = 2^(-j/4) at which the ramp losses are measured.

    Returns:
        The values of j, and the training and test losses at each. The first j is that of the
        median margin. Then comes the best j for each bound, in the order of their names.
    """
    xp, median = namespace(train.logs), train.log_median()
    in_order = [terms[name] for name in sorted(terms)]
    best = best_steps(train, in_order, median) if terms else xp.zeros(0)
    levels = xp.append(PER_HALVING * nearest_level(median), best)
    test_losses = None if test is None else test.ramp_loss(levels * LOG_STEP)
    return levels, train.ramp_loss(levels * LOG_STEP), test_losses


def track_gap(
    scores: Mapping[str, RowScores],
    norms: Sequence[Scalar],
    class_bounds: ClassBounds,
    *,
    log_input_norms: Mapping[str, PerRow] | None = None,
    log_gain: float = 0.0,
) -> TrackedGap:
    """Measure the gap of one network, and evaluate each class bound on it.

    The network need not lie inside the balls. Scaling a matrix only scales the output, so the
    outputs are first adjusted as if each matrix had exactly its default radius. So the bound is
    valid however the network was trained. Training inside the balls affects only its size.

    Args:
        scores: The network's result on each row, under "train" and perhaps "test".
        norms: The (q,p) norm of each matrix.
        class_bounds: From `prepare_class_bounds`.
        log_input_norms: For a classifier whose inputs do not have norm 1, the logarithm of each
            input's norm, by part. The outputs are adjusted for those too.
        log_gain: For a regression, the logarithm of the factor from output to prediction.

    Returns:
        The measured losses and the bounds, in the same kind of arrays as `scores`.

    These rows have the margins 1/4, 1/4, 1/8 and -1/2. At γ = 1/4 their ramp losses are 0, 0, 1/2
    and 1, whose mean is 0.375.

    >>> signs, lengths = np.array([1.0, 1.0, 1.0, -1.0]), np.array([0.25, 0.25, 0.125, 0.5])
    >>> scores = RowScores(losses=signs <= 0, margins=signs, log_lengths=np.log(lengths))
    >>> losses = track_gap({"train": scores}, [], ClassBounds()).losses
    >>> round(float(10**losses.log10_gamma), 3), round(float(losses.train), 3)
    (0.25, 0.375)
    """
    log_rescale: Scalar = 0.0
    degree = 0
    if class_bounds.circuit is not None:
        degree = class_bounds.circuit.degree
        log_rescale = compute_log_rescale(norms, class_bounds.circuit, class_bounds.radii)
        # A matrix of zeros cannot be rescaled, and the output is then zero in any case.
        xp = namespace(log_rescale)
        log_rescale = xp.where(xp.isfinite(log_rescale), log_rescale, 0.0)

    if scores["train"].margins is None:
        return _track_regression(scores, log_gain - log_rescale, class_bounds.terms)

    margins, log_lengths = {}, {}
    for part, own in scores.items():
        log_inputs = log_input_norms[part] if log_input_norms else 0.0
        log_lengths[part] = own.log_lengths + log_rescale - float(degree) * log_inputs
        margins[part] = scale_margins(own.margins, log_lengths[part])
    terms = class_bounds.terms
    levels, train_losses, test_losses = search_levels(margins["train"], margins.get("test"), terms)

    def losses_at(index: int) -> Losses:
        test = None if test_losses is None else test_losses[index]
        return Losses(train_losses[index], test, -levels[index] / PER_HALVING * math.log10(2))

    bounds = {}
    for name in terms:
        index = 1 + sorted(terms).index(name)
        # The ramp loss is 1/γ-Lipschitz, and ln(1/γ) = j · LOG_STEP, where `levels` holds j.
        log_gap = terms[name].log_gap(levels[index] * LOG_STEP, log_level_weight(levels[index]))
        bounds[name] = BoundedGap(losses_at(index), log_gap)
    return TrackedGap(losses_at(0), levels[0] // PER_HALVING, bounds, log_lengths["train"])


def _track_regression(
    scores: Mapping[str, RowScores], log_gain: Scalar, terms: Mapping[str, GapTerms]
) -> TrackedGap:
    """Bound the gap in clipped loss, where a prediction is exp(log_gain) times a class member.

    The gain depends on the data, so it is rounded up to 2^j, and j takes the place of the margin's
    level in the union bound.
    """
    xp = namespace(log_gain)
    level = xp.maximum(1, xp.ceil(log_gain / math.log(2) + 1e-9))
    log_lipschitz = level * math.log(2) + math.log(2 / CLIP)
    test_loss = scores["test"].losses.mean() if "test" in scores else None
    losses = Losses(scores["train"].losses.mean(), test_loss)
    bounds = {
        name: BoundedGap(losses, each.log_gap(log_lipschitz, log_level_weight(level)))
        for name, each in terms.items()
    }
    return TrackedGap(losses, level, bounds, scores["train"].log_lengths)


def scale_margins(margins: Any, log_lengths: PerRow) -> Margins:
    """Multiply the margins of the outputs' directions by the outputs' lengths, in logarithms.

    A product that is NaN or infinite counts as a mistake, which can only raise a bound.
    """
    xp, is_positive = namespace(margins, log_lengths), margins > 0
    logs = xp.log(xp.where(is_positive, margins, 1)) + log_lengths
    return Margins(xp.where(is_positive & xp.isfinite(logs), logs, -np.inf), len(margins))


def compute_log_rescale(
    norms: Sequence[Scalar], circuit: Circuit, radii: Sequence[float]
) -> Scalar:
    """Compute ln of the factor by which the output changes if each norm is scaled to its radius.

    The output is homogeneous of some degree D_j in matrix j, so the factor is the product of
    (radius_j / norm_j)^D_j.
    """
    xp = namespace(*norms)
    used = [pair for pair in zip(circuit.homogeneity.exponents, norms, strict=True) if pair[0]]
    if xp is np:
        # The degrees magnify rounding, so the figures that are quoted round each norm up.
        log_norms = math.fsum(power * (log_or_minus_inf(float(n)) + 1e-13) for power, n in used)
    else:
        log_norms = sum(float(power) * xp.log(norm) for power, norm in used)
    return circuit.log_radii(radii) - log_norms


def _describe_sample(problem: Problem, p: float) -> Sample:
    """Summarise the counted rows as the formulas for R need them."""
    x = problem.counted[0]
    if isinstance(problem.task, Classification):
        # A classifier's inputs are scaled to norm 1, so assuming the worst case costs nothing.
        return Sample.worst_case(problem.rows, x.shape[1] + problem.unused_columns, p)
    sample = problem.cached(("sample", p), lambda: Sample.of(x, p, input_bound=1.0))
    if problem.input_bound > 1 + ROUNDING:
        raise PnnjaxError(
            f"a test or reserved row has the ℓ{p:g} norm {problem.input_bound:.6g}, so new "
            "rows do not stay in the unit ball; scale every row into it"
        )
    return sample


def _fourth_moment_bound(
    problem: Problem, circuit: Circuit, radii: Sequence[float]
) -> dict[str, Result]:
    """Add the bound on R that uses the angles between the rows, if it takes under half a second."""
    x = problem.counted[0]
    is_cheap = len(x) <= 2500 and len(x) ** 2 * x.shape[1] <= 5 * 10**9
    if not (is_cheap and circuit.degree > 1):
        return {}
    log_reach = circuit.log_reach(radii, 2.0)

    def compute() -> Result:
        rows = np.asarray(x)
        if problem.log_input_norms is not None:
            rows = rows / np.exp(problem.log_input_norms["train"])[:, None]
        return fourth_moment_ball_bound(rows, circuit.degree, log_reach, bound=1.0)

    return {"fourth_moment": problem.cached(("fourth moment", circuit.degree, log_reach), compute)}
