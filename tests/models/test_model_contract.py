"""What every architecture must satisfy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import SMALL, explicit_tensor, float64, mixed, plain_output

import pnnjax
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.models import CCP, NCP, Cascade
from pnnjax.runs import checkpoints

CASES = {
    "linear": (Cascade, (3, 2), None),
    "cascade": (Cascade, (3, 4, 2, 3), (3, 2)),
    "ccp": (CCP, (3, 4, 4, 4, 3), None),
    "ncp": (NCP, (3, 4, 2, 5, 1), None),
}
X = np.random.default_rng(0).normal(size=(7, 3))


@pytest.fixture(params=CASES)
def model(request):
    kind, sizes, degrees = CASES[request.param]
    rng = np.random.default_rng(1)
    return kind([rng.normal(size=shape) for shape in kind.shapes(sizes)], degrees)


def test_output_is_the_explicit_tensor_applied_to_powers_of_x(model):
    powers = X
    for _ in range(model.degree - 1):
        powers = np.einsum("mi,mj->mij", powers, X).reshape(len(X), -1)
    tensor = explicit_tensor(model.name, model.matrices, model.degrees)
    np.testing.assert_allclose(model(X), powers @ tensor.T, rtol=1e-9)


def test_tensor_norm_is_the_explicit_tensors(model):
    tensor = explicit_tensor(model.name, model.matrices, model.degrees)
    assert model.log_tensor_norm() == pytest.approx(math.log(np.linalg.norm(tensor)), abs=1e-12)
    centred = tensor - tensor.mean(axis=0) if len(tensor) > 1 else tensor
    assert 0 < ScoreFunction(model).log_norm - math.log(np.linalg.norm(centred)) < 1e-10


@pytest.mark.parametrize("p", [1, 1.5, 2, 4, math.inf])
def test_product_of_norms_bounds_the_tensor(model, p):
    ceiling = math.prod(
        mixed(w, p) ** e for w, e in zip(model.matrices, model.exponents, strict=True)
    )
    assert (
        mixed(explicit_tensor(model.name, model.matrices, model.degrees), p) <= ceiling * 1.000001
    )


def test_homogeneity_in_the_input_and_each_matrix(model):
    np.testing.assert_allclose(model(-2 * X), (-2) ** model.degree * model(X), rtol=1e-12)
    for j, exponent in enumerate(model.exponents):
        scaled = model.with_matrices([w * (1 + (i == j)) for i, w in enumerate(model.matrices)])
        np.testing.assert_allclose(scaled(X), 2**exponent * model(X), rtol=1e-12)


def test_default_radii_reach_one_half(model):
    radii = model.default_radii(len(model.matrices), model.degrees)
    assert math.prod(r**e for r, e in zip(radii, model.exponents, strict=True)) == 0.5


def test_log_scale_output_and_gradients_match_plain_float64(model):
    probe = np.random.default_rng(2).normal(size=model(X).shape)

    def from_logs(matrices):
        direction, log_length = model.with_matrices(matrices).log_output(jnp.float32(X))
        return jnp.sum(direction * probe) + log_length.sum()

    def from_plain(matrices):
        output = plain_output(model.name, matrices, model.degrees, X)
        length = np.linalg.norm(output, axis=1)
        return np.sum(output / length[:, None] * probe) + np.log(length).sum()

    value, grads = jax.jit(jax.value_and_grad(from_logs))([jnp.float32(w) for w in model.matrices])
    assert value == pytest.approx(from_plain(model.matrices), abs=1e-3)
    for j, grad in enumerate(grads):
        for index in np.ndindex(grad.shape):
            up, down = ([w.copy() for w in model.matrices] for _ in range(2))
            up[j][index] += 1e-6
            down[j][index] -= 1e-6
            slope = (from_plain(up) - from_plain(down)) / 2e-6
            assert grad[index] == pytest.approx(slope, rel=2e-3, abs=2e-3)


def test_zero_input_has_no_direction_and_finite_gradients(model):
    direction, log_length = model.log_output(np.zeros(3))
    assert not direction.any()
    assert log_length == -math.inf
    gradient = jax.jit(jax.grad(lambda x: model.log_output(x)[0].sum()))(jnp.zeros(3))
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("p", [1, 3, math.inf])
@pytest.mark.parametrize("anchors", [None, X])
@pytest.mark.parametrize("case", CASES)
def test_random_weights_start_just_inside_their_balls(case, anchors, p):
    kind, sizes, degrees = CASES[case]
    model = kind.random(sizes, degrees, p=p, anchors=anchors, rngs=nnx.Rngs(0))
    radii = model.default_radii(len(model.matrices), model.degrees)
    for w, radius in zip(float64(model.matrices), radii, strict=True):
        assert 0.9999 < mixed(w, p) / radius <= 1


@pytest.mark.parametrize("name", ["cascade", "ccp", "ncp"])
def test_resuming_is_exact_and_every_command_works(name, tmp_path, monkeypatch):
    settings = SMALL | {"model": name, "objective": "certificate"}
    whole = pnnjax.train(**settings)
    save = checkpoints.save

    def save_and_stop(directory, state):
        save(directory, state)
        if state.epoch:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pnnjax.runs.storage._SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(checkpoints, "save", save_and_stop)
        pnnjax.train(out=tmp_path / "run", **settings)
    assert pnnjax.load(tmp_path / "run").summary["epoch"] == 2
    pnnjax.train(out=tmp_path / "run", resume=True)
    resumed = pnnjax.load(tmp_path / "run")
    assert resumed.history == whole.history
    np.testing.assert_equal(resumed.model.matrices, whole.model.matrices)
    assert ("printed" in resumed.summary["bounds"]) == (name == "cascade")
    np.testing.assert_equal(resumed.predict("wine"), whole.predict("wine"))
    resumed.export(tmp_path / "run.npz")
    found = pnnjax.certify_export(tmp_path / "run.npz")
    assert float(found.certificate) == whole.summary["certificate"]
