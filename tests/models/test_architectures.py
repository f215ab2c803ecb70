import math
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import float64, plain_output

from pnnjax import PnnjaxError
from pnnjax.models import CCP, NCP, Cascade

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 3))


def test_worked_tensor_norm():
    model = Cascade([[[1, 2], [0, -1]], [[1, -1], [2, 1]], [[1, 0.5]]], 2)
    assert math.exp(2 * model.log_tensor_norm()) == pytest.approx(5771.25, rel=1e-12)


@pytest.mark.parametrize(("depth", "k"), [(12, 2), (4, 10)])
def test_log_output_holds_where_floats_underflow(depth, k):
    model = Cascade.random([3, *[6] * (depth - 1), 2], k, rngs=nnx.Rngs(0))
    decimals = np.vectorize(Decimal)
    x = X.astype("f4").astype(float) / 4
    exact = plain_output(
        "cascade", [*map(decimals, float64(model.matrices))], model.degrees, decimals(x)
    )
    lengths = [sum(row**2).sqrt() for row in exact]
    assert not model(jnp.float32(x)).any()
    for network, rows, tolerance in (
        (model, jnp.float32(x), 2e-3),
        (model.with_matrices(float64(model.matrices)), x, 1e-10),
    ):
        direction, log_length = network.log_output(rows)
        np.testing.assert_allclose(log_length, [float(n.ln()) for n in lengths], rtol=tolerance)
        np.testing.assert_allclose(direction, (exact.T / lengths).T.astype(float), atol=tolerance)


@pytest.mark.parametrize(("activation", "inner"), [("abs", abs), ("relu", lambda t: t.clip(0))])
def test_other_activations(activation, inner):
    w1, w2 = RNG.normal(size=(4, 3)), RNG.normal(size=(2, 4))
    model, expected = Cascade([w1, w2], 3, activation), inner(X @ w1.T) ** 3 @ w2.T
    direction, log_length = model.log_output(X)
    np.testing.assert_allclose(model(X), expected)
    np.testing.assert_allclose(direction * np.exp(log_length)[:, None], expected)
    with pytest.raises(PnnjaxError, match="needs the activation t\\^k"):
        model.log_tensor_norm()


def test_subnetworks_compose():
    model = Cascade([RNG.normal(size=s) for s in Cascade.shapes([3, 4, 5, 4, 2])], (2, 3, 2))
    np.testing.assert_allclose(model.subnetwork(3, 4)(model.subnetwork(1, 2)(X) ** 3), model(X))
    with pytest.raises(PnnjaxError, match="layers 3 to 5"):
        model.subnetwork(3, 5)


def _with_constant_unit(w, last_column):
    return np.block([[w, last_column[:, None]], [np.zeros((1, w.shape[1])), np.ones((1, 1))]])


def test_ccp_reproduces_the_published_recurrence_with_skips_and_bias():
    us, c, beta = RNG.normal(size=(3, 4, 3)), RNG.normal(size=(2, 4)), RNG.normal(size=2)
    h = X @ us[0].T
    for u in us[1:]:
        h = (X @ u.T) * h + h
    factors = [_with_constant_unit(u, np.full(4, float(n > 0))) for n, u in enumerate(us)]
    model = CCP([*factors, np.c_[c, beta]])
    np.testing.assert_allclose(model(np.c_[X, np.ones(5)]), h @ c.T + beta)


def test_ncp_reproduces_the_published_recurrence_with_biases():
    a, s, b = RNG.normal(size=(3, 4, 3)), RNG.normal(size=(3, 4, 4)), RNG.normal(size=(3, 4))
    c, beta = RNG.normal(size=(2, 4)), RNG.normal(size=2)
    h = (X @ a[0].T) * b[0]
    matrices = [_with_constant_unit(b[0][:, None] * a[0], np.zeros(4))]
    for n in (1, 2):
        h = (X @ a[n].T) * (h @ s[n].T + b[n])
        matrices += [_with_constant_unit(a[n], np.zeros(4)), _with_constant_unit(s[n], b[n])]
    model = NCP([*matrices, np.c_[c, beta]])
    np.testing.assert_allclose(model(np.c_[X, np.ones(5)]), h @ c.T + beta)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Cascade([np.ones((4, 3)), np.ones((2, 5))]), "do not chain"),
        (lambda: Cascade([np.ones(3)]), "not matrices"),
        (lambda: Cascade([np.ones((2, 2))] * 2, 1), "degree 1"),
        (lambda: Cascade([np.ones((2, 2))] * 2, 2.5), "degree 2.5"),
        (lambda: Cascade([np.ones((2, 2))] * 2, (2, 2)), "2 degrees"),
        (lambda: CCP([np.ones((2, 2))] * 3, 2), "do not apply"),
        (lambda: CCP([np.ones((2, 2))]), "depth 1"),
        (lambda: NCP([np.ones((2, 2))] * 3), "do not chain"),
    ],
)
def test_bad_networks_are_refused(build, message):
    with pytest.raises(PnnjaxError, match=message):
        build()
