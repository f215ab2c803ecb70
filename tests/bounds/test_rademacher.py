import itertools
import math

import numpy as np
import pytest
from scipy import stats

from pnnjax import bounds
from pnnjax.bounds import Sample, printed_bound, rademacher_bound, theorem_radii
from pnnjax.errors import PnnjaxError

X = [[1, 0, 0.5], [0.5, -0.5, 0], [0, 1, -1], [0.25, 0.25, 0.25]]
FORMULAS = (printed_bound, bounds.peeling_bound, bounds.tensor_bound, bounds.range_bound)
EXPONENTS = (1, 1.5, 2, 3, 16, math.inf)


def largest_norm(x, p):
    return np.linalg.norm(x, p, axis=1).max()


@pytest.mark.parametrize(
    ("p", "values"),
    [
        (1, (10.950112, 4.551218, 0.134648, 0.134648)),
        (2, (8.529110, 4.206906, 0.125906, 0.140326)),
        (4, (8.096700, 4.562800, 0.169218, 0.155364)),
        (math.inf, (8.202392, 5.288446, 0.542015, 0.250245)),
    ],
)
def test_worked_values(p, values):
    problem = (X, [1 / (2 * largest_norm(X, p)), 4, 4], [3, 3], p)
    assert [float(formula(*problem)) for formula in FORMULAS] == pytest.approx(values, abs=1e-6)
    assert float(rademacher_bound(*problem)) == pytest.approx(min(values), abs=1e-6)
    assert printed_bound(*problem).kind == ("bound" if p <= 2 else "as printed")


@pytest.mark.parametrize(
    ("p", "exact", "printed"), [(math.inf, 0.5, 0.419353), (16, 0.439065, 0.430666)]
)
def test_the_printed_formula_is_false_at_depth_one(p, exact, printed):
    signs = np.array(list(itertools.product([1, -1], repeat=4)))
    x = signs[:8].T
    radius = 1 / (2 * largest_norm(x, p))
    assert radius * np.linalg.norm(signs @ x, p, axis=1).mean() / 4 == pytest.approx(
        exact, abs=1e-6
    )
    assert float(printed_bound(x, [radius], [], p)) == pytest.approx(printed, abs=1e-6)
    assert float(rademacher_bound(x, [radius], [], p)) >= exact - 1e-6


def test_the_printed_formula_is_false_at_depth_two():
    # With all of {0,1}^43 as columns, one unit is 1/2 on the commoner sign's rows and 0 elsewhere.
    m, plus = 43, np.arange(44)
    attained = stats.binom.pmf(plus, m, 0.5) @ np.maximum(plus, m - plus) / (2 * m)
    problem = (Sample.worst_case(m, 2**m, math.inf), [0.5, 2], [2], math.inf)
    assert attained == pytest.approx(0.280596, abs=1e-6)
    assert float(printed_bound(*problem)) == pytest.approx(0.277183, abs=1e-6)
    assert float(rademacher_bound(*problem)) >= attained


@pytest.mark.parametrize("p", EXPONENTS)
def test_the_tensor_bound_covers_its_ball_written_out(p):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.8, 1, (7, 3)) * rng.choice([-1, 1], (7, 3))
    lifted = np.einsum("ia,ib,ic->iabc", x, x, x).reshape(7, -1) / largest_norm(x, p) ** 3
    signs = np.array(list(itertools.product([1, -1], repeat=7)))
    exact = np.linalg.norm(signs @ lifted, p, axis=1).mean() / 7
    assert exact <= float(bounds.tensor_ball_bound(Sample.of(x, p), 3, 0.0)) <= 4 * exact


@pytest.mark.parametrize("p", EXPONENTS)
def test_the_worst_case_dominates_samples_of_its_shape(p):
    rng = np.random.default_rng(1)
    for m, n in ((3, 9), (9, 3), (6, 6)):
        axes = np.eye(n)[np.arange(m) % n]
        for x in (axes, np.ones((m, n)), axes[[0] * m], rng.normal(size=(m, n))):
            x = 3 * x / largest_norm(x, p)
            for formula in FORMULAS:
                measured = formula(x, [0.3, 1.5], [3], p)
                worst = formula(Sample.worst_case(m, n, p, 3), [0.3, 1.5], [3], p)
                assert measured.log_value <= worst.log_value + 1e-12
                assert worst.every_sample and not measured.every_sample


@pytest.mark.parametrize("p", EXPONENTS)
def test_depth_one_thousand_stays_finite_with_a_radius_from_other_arithmetic(p):
    x, degrees = np.random.default_rng(2).normal(size=(20, 30)), [10] * 999
    size = largest_norm(x, p)
    for first in (1 / (2 * size), np.nextafter(1 / (2 * size), 1), np.nextafter(0.5 / size, 0)):
        radii = [first] + [512] * 999
        assert bounds.log_reach(radii, degrees, size)[-1] == -math.log(2)
        results = [formula(x, radii, degrees, p) for formula in FORMULAS]
        assert all(math.isfinite(result.log_value) for result in results)
        assert results[0].kind == ("bound" if p <= 2 else "as printed")
        assert float(rademacher_bound(x, radii, degrees, p)) == pytest.approx(0.5 / 20)


def test_rows_on_the_sphere_up_to_rounding_all_count_at_a_huge_degree():
    x, degrees = np.random.default_rng(3).normal(size=(100, 30)), [10] * 30
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    assert float(rademacher_bound(x, theorem_radii(degrees), degrees, 2)) == pytest.approx(0.05)


def test_other_radii_give_tiny_bounds_or_a_refusal_but_never_zero():
    result = rademacher_bound(X, [0.1] + [1] * 19, [10] * 19, 2)
    assert result.log10 == pytest.approx(1e19 * math.log10(0.1 * math.sqrt(2)))
    assert float(result) > 0
    for radius in (1, 1000):
        with pytest.raises(PnnjaxError, match="depth 1000"):
            rademacher_bound(X, [0.25] + [radius] * 999, [10] * 999, 2)


def test_the_printed_formula_is_a_bound_only_under_its_conditions():
    def standing(radii, degrees):
        result = printed_bound(np.eye(3), radii, degrees, 2)
        return result.kind, result.source

    assert standing([0.4, 1], [2]) == ("bound", "Theorem 4.3")
    assert standing([0.57, 100], [3]) == ("bound", "Lemma 4.2")
    assert standing([0.58, 4], [3])[0] == "as printed"
    assert standing([np.nextafter(np.float32(0.5), 1), 2], [2]) == ("bound", "Theorem 4.3")
    assert standing([0.5001, 2], [2])[0] == "as printed"
    assert standing([0.5 + 1e-8] + [2] * 60, [2] * 60)[0] == "as printed"
    assert "layer 2" in printed_bound(np.eye(3), [0.5, 2.1, 2], [2, 2], 2).failed[0]


def test_the_threshold_is_where_the_slope_reaches_one():
    for k in (2, 2.5, 3, 10, 1000):
        assert k * bounds.lipschitz_threshold(k) ** (k - 1) == pytest.approx(1)


@pytest.mark.parametrize("activation", ["abs", "relu"])
def test_other_activations_get_no_tensor_bound(activation):
    problem = (np.eye(400), [0.5, 2], [2], 2)
    assert rademacher_bound(*problem, activation=activation).name == "peeling bound"
    with pytest.raises(PnnjaxError, match="no polynomial"):
        bounds.tensor_bound(*problem, activation=activation)


@pytest.mark.parametrize("formula", [*FORMULAS, rademacher_bound])
def test_an_all_zero_sample_has_complexity_zero(formula):
    assert float(formula(np.zeros((3, 2)), [0.5, 2], [2], 3)) == 0


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_scale_of_the_inputs_cancels(scale):
    x = np.eye(4) * scale
    assert float(rademacher_bound(x, theorem_radii([2], scale), [2], 2)) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((0, 3))}, "non-empty"),
        ({"x": [1.0, 2.0]}, "shape"),
        ({"x": [[math.nan]]}, "NaN"),
        ({"x": [["a"]]}, "not a table"),
        ({"x": Sample.of(X, 1)}, "measured at p = 1"),
        ({"radii": [0.5]}, "one radius per matrix"),
        ({"radii": [0.5, -1]}, "radius is -1"),
        ({"degrees": [2.5]}, "degree is 2.5"),
        ({"degrees": 2}, "pass a list"),
        ({"p": 0.5}, "p = 0.5"),
        ({"activation": "tanh"}, "unknown"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(PnnjaxError, match=message):
        rademacher_bound(**{"x": X, "radii": [0.5, 2], "degrees": [2], "p": 2} | change)


def test_rows_outside_the_stated_ball_are_refused():
    with pytest.raises(PnnjaxError, match="row 2"):
        Sample.of(X, 2, input_bound=1.2)
