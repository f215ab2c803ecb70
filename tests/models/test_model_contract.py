"""What every polynomial architecture must satisfy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import SMALL, as_dense, explicit_tensor, float64, mixed, plain_output

import pnnjax
from pnnjax.bounds import Sample, printed_bound, tensor_ball_bound, theorem_radii
from pnnjax.evaluation.verified import ScoreFunction
from pnnjax.models import CCP, NCP, Cascade, Conv, ConvCCP
from pnnjax.store import checkpoints

CASES = {
    "linear": (Cascade, (3, 2), None),
    "cascade": (Cascade, (3, 4, 2, 3), (3, 2)),
    "ccp": (CCP, (3, 4, 4, 4, 3), None),
    "ncp": (NCP, (3, 4, 2, 5, 1), None),
    "conv": (Conv.on((3, 4), 3, (2, 1)), (12, 2, 2, 3), None),
    "conv, then dense": (Conv.on((2, 2), 3, (2,)), (8, 2, 3, 1), None),
    "conv-ccp": (ConvCCP.on((2, 3), 3, (2,)), (12, 2, 2, 2, 3), None),
}


def rows(inputs):
    return np.random.default_rng(0).normal(size=(7, inputs))


@pytest.fixture
def x(model):
    return rows(model.count_inputs())


@pytest.fixture(params=CASES)
def model(request):
    kind, sizes, degrees = CASES[request.param]
    rng = np.random.default_rng(1)
    return kind([rng.normal(size=shape) for shape in kind.shapes(sizes)], degrees)


def test_output_is_the_explicit_tensor_applied_to_powers_of_x(model, x):
    powers = x
    for _ in range(model.degree - 1):
        powers = np.einsum("mi,mj->mij", powers, x).reshape(len(x), -1)
    tensor = explicit_tensor(*as_dense(model))
    np.testing.assert_allclose(model(x), powers @ tensor.T, rtol=1e-9)


def test_tensor_norm_is_the_explicit_tensors(model):
    tensor = explicit_tensor(*as_dense(model))
    assert model.log_tensor_norm() == pytest.approx(math.log(np.linalg.norm(tensor)), abs=1e-12)
    centred = tensor - tensor.mean(axis=0) if len(tensor) > 1 else tensor
    assert 0 < ScoreFunction(model).log_norm - math.log(np.linalg.norm(centred)) < 1e-10


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, 4, math.inf])
@pytest.mark.parametrize("weights", [np.asarray, np.ones_like])
def test_the_tensor_bound_covers_the_explicit_tensor(model, p, weights):
    radii = model.radii_for(p)
    pairs = zip(map(weights, model.matrices), radii, strict=True)
    model = model.with_matrices([w * radius / mixed(w, p) for w, radius in pairs])
    sample, dense = Sample.worst_case(100, model.count_inputs(), p), as_dense(model)
    measured = tensor_ball_bound(sample, model.degree, math.log(mixed(explicit_tensor(*dense), p)))
    bounds = model.class_bounds(sample)
    assert bounds["tensor"].log_value >= measured.log_value - 1e-9
    assert ("printed" in bounds) == (dense[0] == "cascade")
    if "printed" in bounds:
        limits = theorem_radii(model.degrees)
        assert all(mixed(w, p) <= r * (1 + 1e-14) for w, r in zip(dense[1], limits, strict=True))
        expected = printed_bound(sample, limits, model.degrees, p)
        assert bounds["printed"].kind == expected.kind
        assert bounds["printed"].log_value == pytest.approx(expected.log_value, abs=1e-9)


def test_scores_and_their_rounding_allowance(model, x):
    scores, errors = (score := ScoreFunction(model))(x)
    output = plain_output(*as_dense(model), x)
    output = output - output.mean(axis=1, keepdims=True) if output.shape[1] > 1 else output
    exact = output / math.exp(score.log_norm) / np.linalg.norm(x, axis=1)[:, None] ** model.degree
    assert np.all(abs(scores - exact) <= errors)
    assert errors.max() < 1e-11


def test_homogeneity_in_the_input_and_each_matrix(model, x):
    np.testing.assert_allclose(model(-2 * x), (-2) ** model.degree * model(x), rtol=1e-12)
    for j, exponent in enumerate(model.exponents):
        scaled = model.with_matrices([w * (1 + (i == j)) for i, w in enumerate(model.matrices)])
        np.testing.assert_allclose(scaled(x), 2**exponent * model(x), rtol=1e-12)


def test_default_radii_reach_one_half(model):
    radii = model.default_radii(len(model.matrices), model.degrees)
    assert math.prod(r**e for r, e in zip(radii, model.exponents, strict=True)) == 0.5


def test_log_scale_output_and_gradients_match_plain_float64(model, x):
    probe = np.random.default_rng(2).normal(size=model(x).shape)

    def from_logs(matrices):
        direction, log_length = model.with_matrices(matrices).log_output(jnp.float32(x))
        return jnp.sum(direction * probe) + log_length.sum()

    def from_plain(matrices):
        output = plain_output(*as_dense(model, matrices), x)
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
    direction, log_length = model.log_output(np.zeros(model.count_inputs()))
    assert not direction.any()
    assert log_length == -math.inf
    gradient = jax.jit(jax.grad(lambda x: model.log_output(x)[0].sum()))(
        jnp.zeros(model.count_inputs())
    )
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("p", [1, 3, math.inf])
@pytest.mark.parametrize("anchored", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_random_weights_start_just_inside_their_balls(case, anchored, p):
    kind, sizes, degrees = CASES[case]
    anchors = rows(sizes[0]) if anchored else None
    model = kind.random(sizes, degrees, p=p, anchors=anchors, rngs=nnx.Rngs(0))
    radii = model.radii_for(p)
    for w, radius in zip(float64(model.matrices), radii, strict=True):
        assert 0.9999 < mixed(w, p) / radius <= 1


@pytest.mark.parametrize("name", ["cascade", "ccp", "ncp", "conv", "conv-ccp"])
def test_resuming_is_exact_and_every_command_works(name, tmp_path, monkeypatch):
    settings = SMALL | {"model": name, "objective": "certificate"}
    if name.startswith("conv"):
        settings |= {"data": "digits", "subset": 200, "channels": 2, "kernel": 3, "augment": True}
        settings |= {"objective": "accuracy", "width": 128, "depth": 1 if name == "conv" else 3}
    whole = pnnjax.train(**settings)
    save = checkpoints.save

    def save_and_stop(directory, state):
        save(directory, state)
        if state.epoch:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pnnjax.store.checkpoints._SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(checkpoints, "save", save_and_stop)
        pnnjax.train(out=tmp_path / "run", **settings)
    assert pnnjax.load(tmp_path / "run").summary["epoch"] == 2
    pnnjax.train(out=tmp_path / "run", resume=True)
    resumed = pnnjax.load(tmp_path / "run")
    assert resumed.history == whole.history
    np.testing.assert_equal(resumed.model.matrices, whole.model.matrices)
    assert ("printed" in resumed.summary["bounds"]) == (name in ("cascade", "conv"))
    np.testing.assert_equal(resumed.predict(settings["data"]), whole.predict(settings["data"]))
    resumed.export(tmp_path / "run.npz", rows=True)
    found = pnnjax.certify_export(tmp_path / "run.npz")
    assert float(found.certificate) == whole.summary["certificate"]
