"""One contract over every built-in ball, against CVXPY and against duality."""

import math
from dataclasses import replace
from functools import cache

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pnnjax.constraints import MixedNormBall, Rescaling, SchattenBall, SpectralBall
from pnnjax.errors import PnnjaxError
from pnnjax.norms import conjugate, mixed_norm, schatten_norm

INF = math.inf
SHAPE = (5, 9)
ORDINARY = [
    *(MixedNormBall(conjugate(p), p, 1) for p in (1, 1.5, 2, 5, INF)),
    *(MixedNormBall(q, p, 1) for q, p in [(2, 1), (2, INF), (1, 1), (INF, INF)]),
    SpectralBall(1),
    SchattenBall(1, 1),
]
BALLS = [*ORDINARY, *(MixedNormBall(conjugate(p), p, 1) for p in (1.001, 1e9)), SchattenBall(3, 1)]


def norm(ball, w, dual=False):
    exponent = conjugate if dual else float
    if isinstance(ball, MixedNormBall):
        return mixed_norm(w, exponent(ball.q), exponent(ball.p))
    return schatten_norm(w, exponent(getattr(ball, "p", INF)))


@cache
def compiled(ball):
    """One compilation serves every test of a ball, as the radius is traced."""
    function = jax.jit(lambda w, radius: replace(ball, radius=radius).project(w))
    return lambda w, radius: np.asarray(function(np.float32(w), np.float32(radius)), np.float64)


def cvxpy_projection(ball, w, radius):
    x = cp.Variable(w.shape)
    if isinstance(ball, MixedNormBall):
        size = cp.pnorm(cp.hstack([cp.pnorm(row, ball.q) for row in x]), ball.p)
    else:
        size = cp.sigma_max(x) if isinstance(ball, SpectralBall) else cp.normNuc(x)
    cp.Problem(cp.Minimize(cp.norm(x - w, "fro")), [size <= radius]).solve(cp.CLARABEL)
    return x.value


def awkward_matrices():
    random = np.random.default_rng(1)
    g = random.normal(size=SHAPE)
    holes = g * (np.arange(SHAPE[0]) % 2)[:, None] * (np.arange(SHAPE[1]) % 3 > 0)
    spike = np.full(SHAPE, 5e-8)
    spike[:, 0] = 1
    uneven = g * 10 ** random.uniform(-6, 0, (SHAPE[0], 1))
    matrices = [g, holes, np.sign(g), np.round(2 * g), 1 + 1e-4 * g, spike, uneven, g**9]
    return [np.float32(w).astype(np.float64) for w in matrices]


def assert_is_projection(ball, w, x, radius, tolerance=1e-4):
    """x is nearest exactly when no member has a larger inner product with w - x than x has."""
    assert radius * (1 - 2e-5) <= norm(ball, x) <= radius
    gap = norm(ball, w - x, dual=True) - np.vdot(x / radius, w - x)
    assert gap <= tolerance * norm(ball, w, dual=True)


@pytest.mark.parametrize("ball", ORDINARY, ids=str)
def test_agreement_with_cvxpy(ball):
    random = np.random.default_rng(0)
    # Padding with zeros changes no projection, and spares a compilation for each shape.
    for (rows, columns), share in [(SHAPE, 0.9), (SHAPE, 0.1), ((4, 2), 0.5), ((1, 7), 0.3)]:
        w = np.zeros(SHAPE)
        w[:rows, :columns] = random.normal(size=(rows, columns))
        radius = share * norm(ball, w)
        expected = np.zeros(SHAPE)
        expected[:rows, :columns] = cvxpy_projection(ball, w[:rows, :columns], radius)
        np.testing.assert_allclose(compiled(ball)(w, radius), expected, atol=5e-4)


@pytest.mark.parametrize("ball", BALLS, ids=str)
def test_awkward_input_is_projected_inside_and_stays_there(ball):
    project = compiled(ball)
    for matrix in awkward_matrices():
        for scale, share in [(1, 1 - 1e-7), (1, 0.99), (1, 0.3), (1, 1e-4), (2.0**83, 1e-25)]:
            w = matrix * scale
            radius = float(np.float32(share * norm(ball, w)))
            x = project(w, radius)
            assert_is_projection(ball, w, x, radius)
            np.testing.assert_array_equal(project(x, radius), x)


@pytest.mark.parametrize("ball", BALLS, ids=str)
def test_the_answer_scales_with_the_problem(ball):
    project, w = compiled(ball), awkward_matrices()[0]
    for scale in (1e-25, 1e25):
        np.testing.assert_allclose(project(w * scale, scale) / scale, project(w, 1), atol=2e-5)
    assert_is_projection(ball, w * 1e25, project(w * 1e25, 2.0**-83), 2.0**-83)


@pytest.mark.parametrize("ball", BALLS, ids=str)
def test_members_come_back_unchanged(ball):
    for w in [*awkward_matrices(), np.zeros(SHAPE), awkward_matrices()[0] * 2.0**-83]:
        for radius in (1.0001 * norm(ball, w), 1e25):
            np.testing.assert_array_equal(compiled(ball)(w, radius), w)
    on_surface = jnp.asarray(np.diag([1.0, 0.0]))
    assert ball.project(on_surface).tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize("ball", BALLS, ids=str)
def test_radius_zero_gives_zeros_and_a_traced_negative_one_nan(ball):
    w = awkward_matrices()[0]
    np.testing.assert_array_equal(compiled(ball)(w, 0), 0)
    assert np.isnan(compiled(ball)(w, -1)).all()


@pytest.mark.parametrize("ball", BALLS, ids=str)
def test_a_broken_matrix_never_looks_valid(ball):
    for value in (np.nan, -INF):
        for radius in (0, 1, 1e3):
            w = awkward_matrices()[0]
            w[2, 3] = value
            assert np.isnan(compiled(ball)(w, radius)[2, 3])
            assert not ball.contains(w)


@pytest.mark.parametrize(
    ("p", "expected"),
    [
        (2, [[1.4045, -0.4682, 0.2341], [0, 0.9363, -0.9363]]),
        (INF, [[2, 0, 0], [0, 1, -1]]),
        (1, [[1, -1, 0.5], [0, 1, -1]]),
        (3, [[1.5293, -0.3235, 0.1084], [0, 0.9605, -0.9605]]),
        (1.5, [[1.2995, -0.6168, 0.3655], [0, 0.9231, -0.9231]]),
    ],
)
def test_worked_values_in_float64(p, expected):
    ball, w = MixedNormBall(conjugate(p), p, 2), np.array([[3, -1, 0.5], [0, 2, -2]])
    x = ball.project(w)
    assert x.dtype == np.float64
    np.testing.assert_allclose(x, expected, atol=1e-4)
    assert_is_projection(ball, w, x, 2, tolerance=1e-12)


@pytest.mark.parametrize(("p", "as_column"), [(INF, False), (1, True), (3, False)])
def test_a_single_row_or_column_of_600_near_equal_entries_in_5000(p, as_column):
    random = np.random.default_rng(2)
    w = np.float32(np.r_[1000 + 1e-3 * random.normal(size=600), random.uniform(size=4400)])
    w = (w[:, None] if as_column else w[None]).astype(np.float64)
    ball = MixedNormBall(conjugate(p), p, 1)
    for radius in (1, 1e4):
        x = compiled(ball)(w, radius)
        assert_is_projection(ball, w, x, radius, tolerance=1e-5)
        if p != 3:
            means = (np.cumsum(np.sort(w.ravel())[::-1]) - radius) / np.arange(1, 5001)
            np.testing.assert_allclose(x, np.maximum(w - means.max(), 0), atol=2e-6 * radius)


@pytest.mark.parametrize("p", [1.5, 5])
def test_the_largest_floats_are_projected(p):
    ball = MixedNormBall(conjugate(p), p, 1e37)
    w = np.sign(awkward_matrices()[0]) * np.finfo(np.float32).max
    assert_is_projection(ball, w, np.float64(jax.jit(ball.project)(np.float32(w))), 1e37)


@pytest.mark.parametrize("width", [2047, 2048])
def test_many_tiny_entries_beside_a_large_one_are_all_counted(width):
    ball, w = MixedNormBall(1.25, 5, 1), np.ones((2, width))
    for tiny in 2.0 ** np.arange(-32, -8):
        w[:, 1:] = tiny
        radius = float(np.float32(0.999999 * norm(ball, w)))
        assert_is_projection(ball, w, compiled(ball)(w, radius), radius)


def test_rescaling_keeps_the_direction():
    ball = Rescaling(1.5, 3, 1)
    for w in awkward_matrices():
        size = mixed_norm(w, 1.5, 3)
        x = compiled(ball)(w * 1e25, 0.5)
        assert mixed_norm(x, 1.5, 3) <= 0.5
        np.testing.assert_allclose(x, w * 0.5 / size, rtol=5e-6)
        np.testing.assert_array_equal(compiled(ball)(w, 2 * size), w)


def test_equal_balls_hash_alike():
    assert {MixedNormBall(2, 2, 1), MixedNormBall(2.0, 2.0, np.float32(1)), Rescaling(2, 2, 1)} == {
        MixedNormBall(2, 2, 1),
        Rescaling(2, 2, 1),
    }


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MixedNormBall(2, 2, -1), "radius = -1"),
        (lambda: SpectralBall(math.nan), "radius = nan"),
        (lambda: SpectralBall([1, 2]), r"radius = \[1, 2\]"),
        (lambda: SchattenBall(0.5, 1), "p = 0.5"),
        (lambda: Rescaling(0, 2, 1), "q = 0"),
        (lambda: SpectralBall(1).project(jnp.ones(3)), r"shape \(3,\)"),
        (lambda: MixedNormBall(2, 2, 1).project(np.ones((2, 2, 2))), r"shape \(2, 2, 2\)"),
        (lambda: MixedNormBall(2, 2, 1).contains(np.ones((0, 2))), r"shape \(0, 2\)"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(PnnjaxError, match=message):
        call()


@pytest.mark.parametrize("p", [1.01, 1.9, 3, 4, 300])
def test_float32_agrees_with_float64_from_any_earlier_guess(p):
    """Float64 iterates on each entry, where float32 has a fitted formula and stops early."""
    ball, random = MixedNormBall(conjugate(p), p, 1.0), np.random.default_rng(0)
    guess = jnp.zeros((SHAPE[0], 1))
    for _ in range(150):
        w = random.normal(size=SHAPE) ** 3 * 10 ** random.uniform(-2, 0, (SHAPE[0], 1))
        w = np.float32(w / norm(ball, w) * (1 + 10 ** random.uniform(-5, 1.5)))
        x, guess = ball._project_from(w, guess)
        assert ball.contains(x)
        np.testing.assert_allclose(x, ball.project(np.float64(w)), atol=2e-5 * abs(w).max())
