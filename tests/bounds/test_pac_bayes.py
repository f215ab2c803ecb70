import math

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import ndtr, rel_entr

from pnnjax.bounds import held_out_bound, kl_inverse
from pnnjax.bounds.posterior import risk_above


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
    excess = risk_above(shifts + 1, 1.0, cells) - exact
    assert excess.min() >= -1e-13
    assert excess.max() < tolerance


@pytest.mark.parametrize(("mistakes", "rows"), [(0, 1), (7, 359), (1000, 10_000)])
def test_held_out_bound_inverts_the_binomial_tail(mistakes, rows):
    tail = stats.binom.cdf(mistakes, rows, float(held_out_bound(mistakes, rows, 0.05)))
    assert 0.04999 < tail <= 0.05
    assert float(held_out_bound(rows, rows)) == 1


@pytest.mark.parametrize("rows", range(1, 12))
def test_maurers_constant_holds_for_few_rows(rows):
    terms = (math.comb(rows, k) * k**k * (rows - k) ** (rows - k) for k in range(rows + 1))
    assert sum(terms) ** 2 <= 4 * rows * rows ** (2 * rows)
