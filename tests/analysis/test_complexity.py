import itertools
import math

import numpy as np
import pytest

from pnnjax import bounds
from pnnjax.analysis import estimate_rademacher, exact_rademacher
from pnnjax.errors import PnnjaxError

SIGN_COLUMNS = np.array(list(itertools.product([1, -1], repeat=4)))[:8].T


def violated(x, radii, degrees, p, measured, activation="power", kinds=("bound",)):
    """The names of the results of these kinds that the measurement exceeds."""
    formulas = [bounds.printed_bound, bounds.peeling_bound, bounds.range_bound]
    formulas += [bounds.rademacher_bound] + [bounds.tensor_bound] * (activation == "power")
    results = [formula(x, radii, degrees, p, activation=activation) for formula in formulas]
    low = float(measured) - 4 * measured.standard_error
    return [r.name for r in results if r.kind in kinds and low > float(r) * (1 + 1e-9)]


def samples(rng, m, n):
    """Samples that are typical, and samples on which one bound or another is nearly attained."""
    yield rng.normal(size=(m, n)) * rng.uniform(0.1, 10)
    yield rng.choice([-1.0, 1.0], (m, n))
    yield rng.integers(2, size=(m, n)) + np.eye(m, n)
    yield np.eye(n)[np.arange(m) % n]
    yield np.tile(rng.normal(size=n), (m, 1))


def random_radii(rng, x, degrees, p):
    radii = np.array(bounds.theorem_radii(degrees, np.linalg.norm(x, p, axis=1).max()))
    return radii * (rng.uniform(0.5, 2, len(radii)) if rng.random() < 0.5 else 1)


@pytest.mark.parametrize(
    ("p", "degrees"), [*((p, []) for p in (1, 1.3, 2, 3, 16, math.inf)), (2, [2])]
)
def test_no_exact_complexity_exceeds_a_bound(p, degrees):
    rng = np.random.default_rng(0)
    for m, n in ((1, 1), (2, 5), (4, 40), (9, 2), (8, 200)):
        for x in samples(rng, m, n):
            problem = (x, random_radii(rng, x, degrees, p), degrees, p)
            assert violated(*problem, exact_rademacher(*problem)) == []


@pytest.mark.parametrize(
    ("p", "degrees", "activation", "m"),
    [
        (1, [3], "power", 6),
        (1.5, [2], "abs", 40),
        (2, [2, 3, 2], "power", 40),
        (5, [2], "power", 40),
        (math.inf, [2, 3], "relu", 6),
    ],
)
def test_no_estimate_exceeds_a_bound(p, degrees, activation, m):
    rng = np.random.default_rng(1)
    for x in samples(rng, m, 8):
        problem = (x, random_radii(rng, x, degrees, p), degrees, p)
        estimate = estimate_rademacher(*problem, activation=activation, draws=32)
        assert violated(*problem, estimate, activation) == []
        # One unit aimed at the longest row earns at least that row's share.
        share = math.exp(
            bounds.log_reach(problem[1], degrees, bounds.Sample.of(x, p).input_bound)[-1]
        )
        assert float(estimate) >= 0.99 * share / m


@pytest.mark.parametrize("measure", [exact_rademacher, estimate_rademacher])
def test_the_same_check_catches_the_printed_formula(measure):
    problem = (SIGN_COLUMNS, [0.5], [], math.inf)
    assert float(measure(*problem)) == pytest.approx(0.5)
    assert violated(*problem, measure(*problem)) == []
    assert violated(*problem, measure(*problem), kinds=("as printed",)) == ["printed formula"]


def test_depth_one_matches_the_closed_form():
    x, p = np.random.default_rng(2).normal(size=(12, 5)), 3
    signs = np.array(list(itertools.product([1, -1], repeat=12)))
    closed = 0.7 * np.linalg.norm(signs @ x, p, axis=1).mean() / 12
    assert float(exact_rademacher(x, [0.7], [], p)) == pytest.approx(closed)
    estimate = estimate_rademacher(x, [0.7], [], p, draws=256)
    assert abs(float(estimate) - closed) < 3 * estimate.standard_error < 0.1 * closed


def test_depth_two_reaches_the_largest_absolute_eigenvalue():
    x = np.random.default_rng(3).normal(size=(8, 6))
    signs = np.array(list(itertools.product([1, -1], repeat=8)))
    eigenvalues = np.linalg.eigvalsh(np.einsum("si,ia,ib->sab", signs, x, x))
    closed = 3 * 0.4**2 * abs(eigenvalues).max(axis=1).mean() / 8
    assert float(exact_rademacher(x, [0.4, 3], [2], 2)) == pytest.approx(closed)
    estimate = estimate_rademacher(x, [0.4, 3], [2], 2, draws=128)
    assert estimate.standard_error == 0
    assert 0.999 * closed < float(estimate) <= closed * (1 + 1e-12)


def test_depth_two_matches_the_eigenvalue_on_many_rows():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(300, 30))
    signs = np.random.default_rng(7).choice([-1, 1], (64, 300))  # Those that seed 7 draws.
    closed = abs(np.linalg.eigvalsh((x.T * signs[:, None]) @ x)).max(axis=1).mean() / 300
    assert 0.99 * closed < float(estimate_rademacher(x, [1, 1], [2], 2, seed=7)) <= closed


def test_identical_rows_come_within_root_two_of_the_tensor_bound():
    problem = (np.ones((2, 3)) / math.sqrt(3), [0.5, 2], [2], 2)
    ratio = float(bounds.tensor_bound(*problem)) / float(exact_rademacher(*problem))
    assert ratio == pytest.approx(math.sqrt(2))


def test_zero_rows_and_tiny_classes():
    assert float(estimate_rademacher(0 * SIGN_COLUMNS, [0.5], [], math.inf)) == 0
    tiny = exact_rademacher(np.eye(2), [1e-200, 1], [2], 2)
    assert tiny.log10 == pytest.approx(-400 - math.log10(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact_rademacher(np.eye(21), [1], [], 2), "21 rows"),
        (lambda: exact_rademacher(np.eye(2), [1, 1], [3], 2), "no closed form"),
        (lambda: estimate_rademacher(np.eye(2), [1] * 1000, [10] * 999, 2), "too high"),
        (lambda: estimate_rademacher(np.eye(2), [1], [], 2, draws=1), "draws"),
        (lambda: estimate_rademacher(np.zeros((0, 2)), [1], [], 2), "non-empty"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(PnnjaxError, match=message):
        call()
