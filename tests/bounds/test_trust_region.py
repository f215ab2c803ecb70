"""The exact distance to a root of a quadratic, against semidefinite programs and a plain search."""

import cvxpy as cp
import numpy as np
import pytest

from pnnjax.bounds.trust_region import Curvature


def random_quadratic(seed, size):
    """Every third is the hard case, in which s has no part along the lowest eigenvectors."""
    rng = np.random.default_rng(seed)
    vectors = np.linalg.qr(rng.normal(size=(size, size)))[0]
    values, t = np.sort(rng.normal(size=size)), rng.normal(size=size)
    values[0] = min(values[0], 0) - 0.5
    if seed % 3 == 0:
        lowest = 1 + (seed % 2 and size > 2)
        values[:lowest], t[:lowest], t[lowest:] = values[0], 0, 0.05 * t[lowest:]
    if seed % 7 == 1:
        values, t = abs(values), 5 * t  # A convex one, which still has a root.
    a = (vectors * values) @ vectors.T
    return rng.uniform(0.5, 2), vectors @ t, (a + a.T) / 2


def value(g, s, a, d):
    return g + 2 * d @ s + np.einsum("...i,ij,...j->...", d, a, d)


def lifted(g, s, a):
    """The variable [[1, dᵀ], [d, ddᵀ]] of Shor's relaxation, and m as a function of it."""
    moments = cp.Variable((len(s) + 1, len(s) + 1), PSD=True)
    return moments, cp.trace(np.block([[g, s], [s[:, None], a]]) @ moments)


@pytest.mark.parametrize("seed", range(12))
def test_radii_agree_with_the_semidefinite_program(seed):
    g, s, a = random_quadratic(seed, 6)
    moments, lead = lifted(g, s, a)
    problem = cp.Problem(cp.Minimize(cp.trace(moments) - 1), [moments[0, 0] == 1, lead <= 0])
    expected = np.sqrt(problem.solve(solver=cp.CLARABEL))
    curvature = Curvature.of(a)
    assert curvature.find_radii(np.array([g]), s[None]) == pytest.approx(expected, rel=1e-4)
    (root,) = curvature.find_nearest_roots(np.array([g]), s[None])
    assert np.linalg.norm(root) == pytest.approx(expected, rel=1e-4)
    assert value(g, s, a, root) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("seed", range(21))
def test_radii_agree_with_a_search_in_the_plane(seed):
    g, s, a = random_quadratic(seed, 2)
    turns = np.linspace(0, 2 * np.pi, 200_000)
    rays = np.c_[np.cos(turns), np.sin(turns)]
    slope, bend = rays @ s, value(0, 0 * s, a, rays)
    with np.errstate(invalid="ignore"):
        roots = g / (np.sqrt(slope**2 - g * bend) - slope)
    expected = roots[roots > 0].min(initial=np.inf)
    (radius,) = Curvature.of(a).find_radii(np.array([g]), s[None])
    assert expected * (1 - 1e-6) <= radius <= expected


def test_a_quadratic_without_a_root_has_no_limit_and_one_that_starts_negative_has_no_radius():
    curvature, s = Curvature.of(np.eye(2)), np.array([[0.5, 0.0]] * 3)
    g = np.array([1.0, -1.0, np.nan])
    with np.errstate(all="ignore"):
        assert curvature.find_radii(g, s).tolist() == [np.inf, 0, 0]
        assert np.isnan(curvature.find_nearest_roots(g, s)[0]).all()


@pytest.mark.parametrize("seed", range(12))
def test_the_certificate_within_a_range_is_that_of_the_relaxation_and_no_more(seed):
    _, s, a = random_quadratic(seed, 6)
    rng = np.random.default_rng(seed)
    lower, upper = -rng.choice([0, 0.3, np.inf], 6), rng.choice([0.1, 0.5, 2], 6)
    moments, lead = lifted(0, s, a)
    d = moments[0, 1:]
    limits = [moments[0, 0] == 1, cp.trace(moments) <= 2, d >= lower.clip(-1), d <= upper]
    drop = -cp.Problem(cp.Minimize(lead), limits).solve(solver=cp.CLARABEL)

    g = drop * np.array([0.5, 1 - 1e-5, 1.02])
    tiled = (np.tile(part, (3, 1)) for part in (s, lower, upper))
    proved, changes = Curvature.of(a).search_range(g, *tiled, 1.0)
    assert proved.tolist() == [False, False, True]
    assert np.all((lower <= changes) & (changes <= upper))
    assert np.linalg.norm(changes, axis=1).max() <= 1 + 1e-12
