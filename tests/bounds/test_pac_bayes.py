import math

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import ndtr, rel_entr

from pnnjax import PnnjaxError
from pnnjax.bounds import held_out_bound, kl_inverse
from pnnjax.bounds.pac_bayes import (
    THRESHOLDS,
    Posterior,
    best_posterior,
    noisy_risk,
    pac_bayes_bound,
)

WORKED = np.array([[0.3, 0.3]] * 950 + [[-0.3, 0.0]] * 50)


def test_worked_certificate_is_met_from_above():
    assert 0.354928 <= float(pac_bayes_bound(WORKED, Posterior(12, 1.0), 0.05)) < 0.35497


@pytest.mark.parametrize("q", [0.0, 1e-9, 0.1, 0.9])
@pytest.mark.parametrize("budget", [1e-6, 0.05, 1.0])
def test_kl_inverse_rounds_up(q, budget):
    def kl(r):
        return rel_entr(q, r) + rel_entr(1 - q, 1 - r)

    r = kl_inverse(q, budget)
    assert kl(r - 1e-9) < budget <= kl(r)


@pytest.mark.parametrize("rivals", [1, 2, 9, 60])
@pytest.mark.parametrize(("cells", "tolerance"), [(24, 3e-2), (40, 1e-2), (512, 2e-4)])
def test_risk_is_never_below_the_integral(rivals, cells, tolerance):
    rng = np.random.default_rng(rivals)
    shifts = rng.normal(2, 1, (25, rivals)) + rng.choice([-20, -3, 0, 0, 2, 15], (25, 1))
    exact = (
        1
        - integrate.quad_vec(
            lambda z: stats.norm.pdf(z) * ndtr(z + shifts).prod(axis=1), -12, 12, epsabs=1e-13
        )[0]
    )
    excess = noisy_risk((shifts + 1) / 8, Posterior(8, 1.0), cells) - exact
    assert excess.min() >= -1e-13
    assert excess.max() < tolerance


def test_one_output_uses_its_own_risk_and_floor():
    gaps = np.random.default_rng(0).normal(0.3, 0.2, 2000)
    budget = (50 + math.log(2 * math.sqrt(2000) * 13 / 0.05)) / 2000
    expected = kl_inverse(ndtr(1.5 - 10 * gaps).mean(), budget) / ndtr(1.5)
    assert float(pac_bayes_bound(gaps, Posterior(10, 1.5), 0.05)) == pytest.approx(expected)


@pytest.mark.parametrize(("quick", "excess"), [(False, 1e-3), (True, 5e-3)])
def test_search_matches_enumeration(quick, excess):
    grid = (Posterior(mu, theta) for mu in np.geomspace(3, 40, 30) for theta in THRESHOLDS)
    least = min(float(pac_bayes_bound(WORKED, posterior, 0.05, 40)) for posterior in grid)
    found = best_posterior(WORKED, 0.05, quick=quick)
    assert float(pac_bayes_bound(WORKED, found, 0.05, 40)) < least + excess


def test_threshold_off_the_grid_is_refused():
    with pytest.raises(PnnjaxError, match="theta"):
        pac_bayes_bound(WORKED, Posterior(12, 1.1), 0.05)


@pytest.mark.parametrize(("mistakes", "rows"), [(0, 1), (7, 359), (1000, 10_000)])
def test_held_out_bound_inverts_the_binomial_tail(mistakes, rows):
    tail = stats.binom.cdf(mistakes, rows, float(held_out_bound(mistakes, rows, 0.05)))
    assert 0.04999 < tail <= 0.05
    assert float(held_out_bound(rows, rows)) == 1


@pytest.mark.parametrize("rows", range(1, 12))
def test_maurers_constant_holds_for_few_rows(rows):
    terms = (math.comb(rows, k) * k**k * (rows - k) ** (rows - k) for k in range(rows + 1))
    assert sum(terms) ** 2 <= 4 * rows * rows ** (2 * rows)
