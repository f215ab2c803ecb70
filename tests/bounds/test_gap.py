import itertools
import math

import jax
import numpy as np
import pytest

from pnnjax import bounds
from pnnjax.bounds import Sample, gap_bound, printed_bound, rademacher_bound
from pnnjax.bounds.gap import GapTerms, Margins, at_level, best_steps
from pnnjax.errors import PnnjaxError

CLASS = ([0.5, 2], [2])
MEASURED = rademacher_bound(np.eye(100), *CLASS, 2)
WORST = rademacher_bound(Sample.worst_case(100, 100, 2), *CLASS, 2)


def test_the_sampling_term_is_smaller_when_the_complexity_holds_for_every_sample():
    settings = {"level": 3, "outputs": 1, "delta": 0.05}
    measured, worst = gap_bound(MEASURED, **settings), gap_bound(WORST, **settings)
    assert float(measured) == pytest.approx(0.8 + 3 * math.sqrt(math.log(2 * 12 / 0.05) / 200))
    assert float(worst) == pytest.approx(0.8 + math.sqrt(math.log(12 / 0.05) / 200))
    assert float(bounds.error_bound(0.25, worst)) == pytest.approx(0.25 + float(worst))


def kappa(complexity, outputs):
    many, one = (gap_bound(complexity, level=40, outputs=c, delta=0.5) for c in (outputs, 1))
    return float(many) / float(one)


def test_only_the_euclidean_tensor_bound_gets_the_smaller_kappa():
    assert [kappa(MEASURED, c) for c in (2, 3, 10)] == pytest.approx([math.sqrt(2), 2, 4])
    assert kappa(rademacher_bound(np.eye(9), [0.5], [], 2), 10) == pytest.approx(4)
    assert kappa(printed_bound(np.eye(9), *CLASS, 2), 10) == pytest.approx(20)
    assert kappa(bounds.tensor_bound(np.eye(9), *CLASS, 3), 10) == pytest.approx(20)


@pytest.mark.parametrize("classes", [2, 3, 8])
def test_kappa_covers_the_margins_of_a_searched_ball(classes):
    rng, m = np.random.default_rng(0), 6
    signs = np.array(list(itertools.product([1, -1], repeat=m)))
    for x, y in ((np.eye(m), np.arange(m) % classes), (np.ones((m, 1)), np.zeros(m, int))):
        labels = np.eye(classes)[y]
        rivals = np.eye(classes)[(y + 1) % classes]
        # Raise a margin against every rival, and lower it by way of one.
        moves = np.where(signs[..., None] > 0, labels - 1 / classes, rivals - labels)
        fitted = np.einsum("sic,in->scn", moves, x)
        w = np.concatenate([fitted + 1e-9, rng.normal(size=(5000, classes, x.shape[1]))])
        scores = x @ (w / np.linalg.norm(w, axis=(1, 2), keepdims=True)).transpose(0, 2, 1)
        margins = (scores * labels).sum(-1) - (scores - 9 * labels).max(-1)
        found = (signs @ margins.T).max(axis=1).mean() / m
        complexity = rademacher_bound(x, [1], [], 2)
        assert 0.9 < found / float(complexity) <= kappa(complexity, classes) + 1e-9


def test_failed_conditions_reach_the_error_bound():
    printed = printed_bound(np.eye(9), *CLASS, math.inf)
    error = bounds.error_bound(0.0, gap_bound(printed, level=1, outputs=1, delta=0.1))
    assert (error.kind, error.failed, error.delta) == ("as printed", printed.failed, 0.1)


def test_margins_far_below_float64_keep_their_ramp_loss():
    level = 5000
    sign = [1, 1, 1, 0, -1]
    logs = np.array([0, -math.log(4), math.log(4), -math.inf, 0]) - level * math.log(2)
    assert bounds.margin_level(sign, logs) == level
    assert bounds.ramp_loss(sign, logs, level) == pytest.approx(2.75 / 5)
    gap = gap_bound(WORST, level=10**30, outputs=1, delta=0.05)
    assert gap.log10 == pytest.approx(1e30 * math.log10(2))


def test_the_level_is_one_without_a_small_positive_margin():
    assert bounds.margin_level([-1, 0], [0.0, -math.inf]) == bounds.margin_level([1], [9.0]) == 1


def test_regression_gap():
    settings = {"log_lipschitz": math.log(6), "loss_cap": 4, "weight": 0.1, "delta": 0.05}
    measured, worst = (bounds.regression_gap_bound(r, **settings) for r in (MEASURED, WORST))
    assert float(measured) == pytest.approx(0.6 + 12 * math.sqrt(math.log(400) / 200))
    assert float(worst) == pytest.approx(0.6 + 4 * math.sqrt(math.log(200) / 200))


@pytest.mark.parametrize("p", [1, 1.5, 2, 4, math.inf])
def test_sample_complexity_is_the_first_size_that_suffices(p):
    settings = {"level": 4, "outputs": 3, "delta": 0.01}
    rows = bounds.sample_complexity(0.2, *CLASS, p, features=20, **settings).rows
    before, at = (
        float(gap_bound(rademacher_bound(Sample.worst_case(m, 20, p), *CLASS, p), **settings))
        for m in (rows - 1, rows)
    )
    assert at <= 0.2 < before


def test_sample_complexity_at_depth_one_thousand():
    degrees = [10] * 999
    problem = (0.1, bounds.theorem_radii(degrees), degrees, 2)
    printed = bounds.sample_complexity(*problem, features=5, level=3, bound=printed_bound)
    root = 8990 * math.log10(2) + math.log10(160 * (math.sqrt(2000 * math.log(2)) + 1))
    assert printed.log10 == pytest.approx(2 * root, abs=1e-6)
    expected = math.ceil(((8 + math.sqrt(math.log(240) / 2)) / 0.1) ** 2)
    assert bounds.sample_complexity(*problem, features=5, level=3).rows == expected


@pytest.mark.parametrize(
    "call",
    [
        lambda: gap_bound(WORST, level=0, outputs=1, delta=0.05),
        lambda: gap_bound(WORST, level=1, outputs=0, delta=0.05),
        lambda: gap_bound(WORST, level=1, outputs=1, delta=1),
        lambda: gap_bound(0.05, level=1, outputs=2, delta=0.05),
        lambda: bounds.error_bound(0.1, WORST),
        lambda: bounds.ramp_loss([], [], 1),
        lambda: bounds.ramp_loss([1], [math.nan], 1),
        lambda: bounds.regression_gap_bound(
            WORST, log_lipschitz=0, loss_cap=1, weight=2, delta=0.1
        ),
        lambda: bounds.sample_complexity(0.1, *CLASS, 1, features=5, level=1, bound=printed_bound),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(PnnjaxError):
        call()


@pytest.mark.parametrize("seed", range(12))
def test_the_search_and_the_median_match_enumeration_in_numpy_and_compiled(seed):
    rng = np.random.default_rng(seed)
    logs = rng.normal(rng.uniform(-9, 1), rng.uniform(0.1, 3), 300)
    margins = Margins.of(np.where(rng.random(300) < rng.uniform(0.5, 1), 1, -1), logs)
    complexities = [
        bounds.tensor_ball_bound(bounds.Sample.worst_case(rows, 1, 2), 1, 0.0)
        for rows in (300, 10**6, 10**12)
    ]
    terms = [GapTerms.of(complexity, 0.05) for complexity in complexities]
    median = np.median(logs[margins.logs > -np.inf])
    for level, steps in (searched(margins, terms), COMPILED_SEARCH(margins, terms)):
        assert level == pytest.approx(median, abs=1e-5)
        for complexity, step in zip(complexities, map(int, steps), strict=True):
            levels = (at_level(margins, complexity, j, 1, 0.05) for j in range(1, 90))
            errors = [float(bounds.error_bound(loss, gap)) for loss, gap in levels]
            if min(errors) < 1:
                assert errors[step - 1] == pytest.approx(min(errors), abs=1e-6)
            else:
                assert step == max(1, round(-4 * median / math.log(2)))


def searched(margins, terms):
    level = margins.log_median()
    return level, best_steps(margins, terms, level)


COMPILED_SEARCH = jax.jit(searched)
