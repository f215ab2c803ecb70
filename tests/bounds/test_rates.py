import math

import numpy as np
import pytest

from pnnjax import bounds
from pnnjax.bounds import Sample

M = 10**6
RADII, DEGREES = [0.5] + [2.0] * 39, [2] * 39
PROBLEM = (Sample.worst_case(M, 10, 2), RADII, DEGREES, 2)
SCALE = 2.0**38
RATES = (
    bounds.split_rate,
    bounds.depth_independent_rate,
    bounds.golowich_rate,
    bounds.neyshabur_rate,
    bounds.bartlett_rate,
)


def test_theorems_3_3_and_4_9_match_a_plain_minimisation():
    brackets = [
        math.log(M) ** 1.5 * (math.sqrt(2 * r * math.log(2)) + 1) / math.sqrt(M)
        + math.sqrt(math.log(2) / r)
        + (1 + math.sqrt(math.log(r))) / math.sqrt(M)
        for r in range(1, 41)
    ]
    settings = {"floor": SCALE / 2, "margin": 0.1, "constant": 3}
    for rate in (
        bounds.split_rate(*PROBLEM, bound=bounds.printed_bound, **settings),
        bounds.golowich_rate(*PROBLEM, **settings),
    ):
        assert float(rate) == pytest.approx(30 * SCALE * min(brackets))
        assert 1 < rate.layer == np.argmin(brackets) + 1 < 40


def test_closed_forms():
    assert float(bounds.neyshabur_rate(*PROBLEM)) == pytest.approx(SCALE * 2**40 / 1000)
    assert float(bounds.bartlett_rate(*PROBLEM)) == pytest.approx(SCALE * 40**1.5 / 1000)
    corollary = bounds.depth_independent_rate(*PROBLEM)
    assert float(corollary) == pytest.approx(SCALE * math.sqrt(40) / 1000)
    composed = bounds.composition_rate(
        bounds.rademacher_bound(*PROBLEM), lipschitz=2, output_bound=0.5
    )
    assert float(composed) == pytest.approx((1 + math.log(M) ** 1.5) / 1000)


def test_the_corollary_stops_growing_with_depth():
    problem = (Sample.worst_case(100, 10, 2, 0.5), [1.0] * 1000, [2] * 999, 2)
    expected = 0.5 * math.log(100) ** 0.75 / 100**0.25
    assert float(bounds.depth_independent_rate(*problem)) == pytest.approx(expected)


@pytest.mark.parametrize("p", [1, 1.5, math.inf])
def test_no_constant_saves_the_corollary_outside_its_range(p):
    # At depth 1 the complexity is B M m^(1/p - 1) on the axes, and B M on all sign columns.
    def shortfall(m):
        rate = bounds.depth_independent_rate(Sample.worst_case(m, m, p, 0.5), [1], [], p)
        assert "needs 2 ≤ p < inf" in rate.failed[0]
        return 0.5 * (1 if p == math.inf else m ** (1 / p - 1)) / float(rate)

    assert shortfall(10**18) > 99 * shortfall(10**6)


@pytest.mark.parametrize("rate", RATES)
def test_rates_are_labelled_and_name_what_fails(rate):
    assert (rate(*PROBLEM).kind, rate(*PROBLEM).failed) == ("rate", ())
    assert "layer 1" in rate(PROBLEM[0], [0.6, 2], [2], 2).failed[0]
    assert float(rate(np.zeros((3, 2)), [0.5, 2], [2], 2)) == 0
    with pytest.raises(ValueError, match="constant"):
        rate(*PROBLEM, constant=0)


def test_the_floor_must_lie_between_one_and_the_product_of_the_radii():
    assert "below 1" in bounds.split_rate(*PROBLEM, floor=0.5).failed[0]
    assert "empty" in bounds.split_rate(*PROBLEM, floor=2 * SCALE).failed[0]
