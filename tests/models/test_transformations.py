"""Models under JAX's transformations, and frozen without JAX."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from pnnjax.models import CCP, MLP, NCP, Cascade, Conv, ConvCCP
from pnnjax.models.circuit import Circuit
from pnnjax.models.network import FrozenNetwork


class Orthogonal(Cascade):
    """Its start uses NumPy in ways that JAX could not trace."""

    @classmethod
    def initial_matrices(cls, shapes, rng, anchors=None):
        matrices = [np.linalg.qr(rng.uniform(size=shape[::-1]))[0].T for shape in shapes]
        matrices[0][0] = 1
        return matrices


CASES = {
    "cascade": (Cascade, (8, 3, 3, 2)),
    "ccp": (CCP, (8, 3, 3, 2)),
    "ncp": (NCP, (8, 3, 3, 2)),
    "mlp": (MLP, (8, 3, 2)),
    "conv": (Conv.on((2, 2), 3, (1, 2)), (8, 8, 2, 2)),  # Eight channels take Winograd's method.
    "conv-ccp": (ConvCCP.on((2, 2), 3, (2,)), (8, 2, 2, 2)),
    "own": (Orthogonal, (8, 3, 2)),
}
X = np.random.default_rng(0).normal(size=(5, 8)).astype("f4")


@pytest.fixture(params=CASES)
def build(request):
    kind, sizes = CASES[request.param]
    return lambda key, anchors=None: kind.random(sizes, p=3, anchors=anchors, rngs=nnx.Rngs(key))


def test_a_key_gives_the_same_model_under_every_transformation(build):
    keys = jax.random.split(jax.random.key(0), 2)
    alone = [build(key, X) for key in keys]
    stacked = nnx.jit(nnx.vmap(build, in_axes=(0, None)))(keys, jnp.asarray(X))
    assert type(stacked) is type(alone[0]) and type(stacked) in (
        Orthogonal,
        Cascade,
        CCP,
        NCP,
        MLP,
        Conv,
        ConvCCP,
    )
    for j, model in enumerate(alone):
        np.testing.assert_equal(
            [np.asarray(w[j]) for w in stacked.matrices], jax.device_get(list(model.matrices))
        )
    abstract = nnx.eval_shape(lambda: build(0))
    assert [w.shape for w in abstract.matrices] == [w.shape for w in alone[0].matrices]


def test_forward_and_second_derivatives_match_differences(build):
    model = build(0)
    exact, x = model.in_float64(), X[0].astype(float)

    def differences(function):
        return lambda x: (
            np.array([function(x + h) - function(x - h) for h in np.eye(8) * 1e-4]) / 2e-4
        )

    def output(x):
        return model(x)[0]

    found = jax.jit(lambda x: (jax.jacfwd(output)(x), jax.hessian(output)(x)))(X[0])
    slope = differences(lambda x: exact(x)[0])
    for ours, reference in zip(found, (slope(x), differences(slope)(x)), strict=True):
        np.testing.assert_allclose(ours, reference, atol=1e-3 * abs(slope(x)).max())


def test_a_stored_circuit_is_the_model(build):
    model = build(0).in_float64()
    circuit = Circuit.from_json(model.circuit().to_json(), [w.shape for w in model.matrices])
    frozen = FrozenNetwork.of(circuit, model.matrices)
    assert frozen.count_inputs() == 8
    np.testing.assert_equal(frozen.log_output(X.astype(float)), model.log_output(X.astype(float)))


def step(name, *signals, matrix=None, power=1):
    return [name, signals, matrix, power, "power"]


@pytest.mark.parametrize(
    "steps",
    [
        [step("power", 0, power=2), step("linear", 1, matrix=0), step("linear", 2, matrix=1)],
        [step("linear", 0, matrix=0), step("power", 1, power=0.5), step("linear", 2, matrix=1)],
        [step("linear", 0, matrix=1), step("power", 1, power=2), step("linear", 2, matrix=1)],
        [step("linear", 0, matrix=0), step("linear", 1, matrix=1), step("power", 2, power=2)],
        [step("linear", 0, matrix=0), step("power", 1, power=2), step("linear", 1, matrix=1)],
    ],
)
def test_a_circuit_that_the_proofs_do_not_cover_cannot_be_read(steps):
    with pytest.raises(ValueError):
        Circuit.from_json(json.dumps(steps), [(2, 2), (2, 2)])


def test_default_radii_may_read_the_layout():
    class Narrow(ConvCCP):
        @classmethod
        def default_radii(cls, count, degrees):
            return (1 / cls.layout.kernel,) * count

    model = Narrow.on((2, 2), 3, (1,)).random((8, 2, 2), rngs=nnx.Rngs(0))
    assert model.radii_for(2) == (1 / 3, 1 / 3)
    assert np.linalg.norm(model.matrices[0]) == pytest.approx(1 / 3, rel=1e-5)
