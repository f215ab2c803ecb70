import math

import jax
import numpy as np
import pytest

from pnnjax.analysis import rank_one, reduce_layer, thinnest_layer
from pnnjax.bounds import theorem_radii
from pnnjax.errors import PnnjaxError
from pnnjax.models import Cascade
from pnnjax.norms import conjugate, mixed_norm

EXPONENTS = (1, 1.5, 2, 4, math.inf)


def on_the_balls(matrices, degrees, p, activation="power"):
    pairs = zip((np.asarray(w, float) for w in matrices), theorem_radii(degrees), strict=True)
    return Cascade([w * r / mixed_norm(w, conjugate(p), p) for w, r in pairs], degrees, activation)


def on_the_sphere(x, p):
    return x / np.linalg.norm(x, p, axis=1, keepdims=True)


def check_every_layer(model, x, p):
    for layer in range(1, model.depth + 1):
        reduction = reduce_layer(model, x, layer, p, input_bound=1.0)
        truncated = reduction.network(x)
        change = np.linalg.norm(model(x) - truncated, p, axis=1).max()
        assert float(reduction.deviation) == pytest.approx(change, rel=1e-6, abs=0)
        assert {result.kind for result in reduction.bounds.values()} == {"bound"}
        theorem, lemma, sharper = (
            reduction.bounds[key].log_value for key in ("theorem", "lemma", "sharper")
        )
        assert reduction.deviation.log_value - 1e-9 <= sharper <= min(theorem, lemma) + 1e-9
        assert reduction.head(x).shape == (len(x), 1)
        np.testing.assert_allclose(reduction.tail(reduction.head(x)), truncated, rtol=1e-8)


@pytest.mark.parametrize("p", EXPONENTS)
@pytest.mark.parametrize("activation", ["power", "abs", "relu"])
def test_theorem_4_7_and_the_split_on_random_networks(p, activation):
    rng = np.random.default_rng(0)
    for degrees in ([], [2], [2, 2, 2], [3, 2, 4]):
        x = on_the_sphere(np.concatenate([np.eye(3), rng.normal(size=(40, 3))]), p)
        dense = [rng.normal(size=(3, 3)) for _ in range(len(degrees) + 1)]
        # Nearly diagonal layers lose little to Hölder's inequality, so they press on the bounds.
        diagonal = [np.diag([1, 0.9, 0.1]) + 0.01 * w for w in dense]
        for matrices in (dense, diagonal):
            check_every_layer(on_the_balls(matrices, degrees, p, activation), x, p)


def test_theorem_4_7_on_a_trained_network():
    rng = np.random.default_rng(1)
    x = on_the_sphere(rng.normal(size=(64, 4)), 2)
    y = np.sign(x[:, 0] * x[:, 1])

    def margins(matrices):
        return y * (((x @ matrices[0].T) ** 2 @ matrices[1].T) ** 2 @ matrices[2].T)[:, 0]

    gradient = jax.jit(jax.grad(lambda w: jax.nn.softplus(-300 * margins(w)).mean()))
    model = on_the_balls([rng.normal(size=s) for s in ((6, 4), (6, 6), (1, 6))], [2, 2], 2)
    for _ in range(100):
        steps = zip(model.matrices, map(np.asarray, gradient(model.matrices)), strict=True)
        moved = [w - 0.05 * g * np.linalg.norm(w) / np.linalg.norm(g) for w, g in steps]
        model = on_the_balls(moved, [2, 2], 2)
    assert (margins(model.matrices) > 0).mean() > 0.85
    check_every_layer(model, x, 2)


@pytest.mark.parametrize("p", EXPONENTS)
def test_lemma_4_4_gives_the_residual(p):
    w, q = np.random.default_rng(2).normal(size=(5, 4)), conjugate(p)
    rows = np.sort(np.linalg.norm(w, q, axis=1))
    expected = rows[-2] if p == math.inf else (mixed_norm(w, q, p) ** p - rows[-1] ** p) ** (1 / p)
    assert mixed_norm(w - rank_one(w, p), q, p) == pytest.approx(expected)
    residual = np.linalg.norm(w - rank_one(w, p, "svd"), 2)
    assert residual == pytest.approx(np.linalg.svd(w)[1][1])


def test_lemma_4_6_finds_the_layer_nearest_one_row():
    model = Cascade([np.eye(2), np.diag([1, 0.75]), np.diag([1, 0.0])])
    result = thinnest_layer(model, layers=2)
    assert (result.layer, float(result)) == (2, pytest.approx(math.sqrt(math.sqrt(2) * 1.25)))
    assert thinnest_layer(model).layer == 3


def test_theorem_3_1_does_not_hold_at_every_layer():
    # On x = e_2 the hidden vector is e_2 under ReLU and under any power of it.
    model = Cascade([np.diag([0.0, 1]), np.diag([1, 0.5])], activation="relu")
    reduction = reduce_layer(model, [[0, 1]], 2, method="svd")
    assert float(reduction.deviation) == pytest.approx(0.5)
    assert float(reduction.bounds["theorem"]) == pytest.approx(0.472381, abs=1e-6)
    assert reduction.bounds["theorem"].kind == "as printed"


def test_outside_the_balls_only_the_sharper_bound_stands():
    reduction = reduce_layer(Cascade([np.diag([9.0, 8]), np.ones((1, 2))], 3), np.eye(2), 1)
    assert float(reduction.bounds["theorem"]) < float(reduction.deviation)
    assert "layer 1" in reduction.bounds["theorem"].failed[0]
    assert float(reduction.bounds["sharper"]) > float(reduction.deviation) == pytest.approx(512)


def test_a_residual_below_rounding_still_has_a_positive_bound():
    reduction = reduce_layer(Cascade([np.diag([0.5, 1e-12])]), np.eye(2), 1)
    assert float(reduction.bounds["theorem"]) >= float(reduction.deviation) > 0


def test_deep_networks_are_measured_in_logarithms():
    rng = np.random.default_rng(3)
    model = on_the_balls(rng.normal(size=(14, 4, 4)), [2] * 13, 2)
    reduction = reduce_layer(model, on_the_sphere(rng.normal(size=(9, 4)), 2), 7)
    assert -math.inf < reduction.deviation.log10 < -400


def test_a_zero_layer_changes_nothing():
    reduction = reduce_layer(Cascade([np.zeros((2, 2)), np.eye(2)]), np.eye(2), 1)
    assert [float(r) for r in (reduction.deviation, *reduction.bounds.values())] == [0] * 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer": 2}, "layer 2"),
        ({"x": np.eye(3)}, "3 columns"),
        ({"method": "qr"}, "unknown"),
        ({"model": Cascade([[[math.nan, 1.0]]])}, "NaN"),
        ({"model": Cascade([np.eye(2)] * 300, 10)}, "depth 300"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(PnnjaxError, match=message):
        reduce_layer(**{"model": Cascade([np.eye(2)]), "x": np.eye(2), "layer": 1} | change)
