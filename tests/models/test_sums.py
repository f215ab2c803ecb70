"""Sums of signals, multiples of them, and activations of one's own."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import PICKING, SMALL

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.analysis import certify
from pnnjax.models import Cascade, Conv
from pnnjax.models.circuit import Circuit

RESIDUAL = f"{Path(__file__).parents[2] / 'examples/residual.py'}:Residual"
RNG = np.random.default_rng(0)


class Skips(Cascade):
    def hidden(self, matrices, x):
        h = x.linear(matrices[0])
        cubed = h.linear(matrices[1]).power(3)
        return (np.float64(0.5) * cubed - h / 4) + -3 * h.power(2)


class Tanh(Cascade):
    def hidden(self, matrices, x):
        h = (20 * x.linear(matrices[0])).activate(jnp.tanh)
        return h + h.linear(matrices[1]).power(2)


def test_a_sum_is_made_homogeneous_by_the_last_input():
    w1, w2, w3 = matrices = [RNG.normal(size=shape) for shape in Cascade.shapes([3, 4, 4, 2])]
    model, x = Skips(matrices), RNG.normal(size=(20, 3))
    x[0, -1] = 0
    h, c = x @ w1.T, x[:, -1:]
    expected = (0.5 * (h @ w2.T) ** 3 - h / 4 * c**2 - 3 * h**2 * c) @ w3.T
    assert model.degree == 3
    np.testing.assert_allclose(model(x), expected)
    circuit = model.circuit(sums=True)
    assert Circuit.from_json(circuit.to_json(), [w.shape for w in matrices]) == circuit
    for network in (model, model.to_frozen(sums=True)):
        direction, log_length = network.log_output(x)
        np.testing.assert_allclose(direction * np.exp(log_length)[:, None], expected)


def test_an_own_activation_gets_the_true_values():
    w1, w2, w3 = matrices = [RNG.normal(size=shape) / 9 for shape in Cascade.shapes([3, 4, 4, 2])]
    x = RNG.normal(size=(20, 3))
    h = np.tanh(20 * x @ w1.T)
    direction, log_length = Tanh(matrices).log_output(x)
    for found in (Tanh(matrices)(x), direction * np.exp(log_length)[:, None]):
        np.testing.assert_allclose(found, (h + (h @ w2.T) ** 2) @ w3.T, atol=1e-6)


def test_images_can_be_added():
    class Skipping(Conv):
        def hidden(self, matrices, x):
            h = x.as_image(*self.layout.grid).convolve(matrices[0], 1)
            return (h + 2 * h.convolve(matrices[1], 1).power(2)).pool(2)

    layout = Conv.on((2, 2), 1, [1, 2]).layout
    model = pnnjax.models.base.Architecture(Skipping, layout)([[[3.0]], [[1.0]], [[1.0]]])
    assert model(np.array([1.0, 1, 1, 2])) == np.mean([3 * 2 + 18] * 3 + [6 * 2 + 72])


def test_every_way_to_a_bound_from_norms_refuses_it():
    model = Skips.random([3, 4, 4, 1], rngs=nnx.Rngs(0))
    x, y = RNG.normal(size=(50, 3)), RNG.integers(2, size=50)
    for attempt in (
        lambda: certify(model, x, y),
        lambda: certify(model.to_frozen(sums=True), x, y),
        lambda: model.exponents,
        lambda: model.class_bounds(pnnjax.bounds.Sample.worst_case(50, 3, 2.0)),
        model.log_tensor_norm,
    ):
        with pytest.raises(PnnjaxError, match="adds signals"):
            attempt()
    record = pnnjax.evaluate(model, x, y)
    assert not record["bounds"] and not record["certificates"]
    assert "adds signals" in record["no_bounds"]


def test_the_example_trains_expands_exports_and_predicts_without_its_code(cli):
    settings = SMALL | {"epochs": 30, "depth": 4}
    run = pnnjax.train(**settings, model=RESIDUAL, out="run")
    summary = run.summary
    assert summary["degree"] == 4 and summary["test_error"] < 0.1
    assert all(layer["feasible"] for layer in summary["layers"])
    assert not summary["bounds"] and set(summary["certificates"]) == {"held_out"}
    assert summary["measures"]["log10_frobenius_product_over_margin"] is None
    assert run.robustness(0.01, steps=1)["certified_l2"] is None
    x = run.inputs("wine")[:9].astype(float)
    np.testing.assert_allclose(run.polynomial()(x), run.model.in_float64()(x), rtol=1e-8)
    assert cli("export", "run", "run.npz")[0] == 0
    for source in ("run", "run.npz"):
        assert cli("predict", source, "wine")[1].split()[1:] == run.predict("wine").tolist()
    assert "adds signals" in cli("certify", "run")[2]


@pytest.mark.parametrize("picks", [False, True])
def test_memorised_noise_shows_no_bound_below_one_half(picks):
    x, y = RNG.normal(size=(200, 13)), RNG.integers(2, size=200)
    more = {"pick_rows": 120, "epochs": 10, "final_steps": 2000} if picks else {"epochs": 300}
    run = pnnjax.train(x, y, model=RESIDUAL, width=32, smoothing=0, evaluations=1, **more)
    assert run.summary["train_error"] < 0.1 and not run.summary["bounds"]
    assert set(run.summary["certificates"]) == {"held_out", *["certificate"] * picks}
    assert all(bound["value"] > 0.5 for bound in run.summary["certificates"].values())


@pytest.mark.parametrize("model", [RESIDUAL, Tanh])
def test_it_gets_the_certificate_from_picked_rows(model):
    run = pnnjax.train(**PICKING, model=model)
    assert run.summary["certificate"] < 0.6 and run.retrain()


def test_a_warm_start_under_other_radii_does_not_rescale_it():
    parent = pnnjax.train(**SMALL, model=RESIDUAL, radii=(2, 1, 1))
    child = pnnjax.train(init=parent, model=RESIDUAL, radii=(4, 2, 2))
    assert child.history[0]["layers"][0]["norm"] == parent.summary["layers"][0]["norm"]
    assert child.history[0]["train_error"] == parent.summary["train_error"]


def test_it_regresses():
    run = pnnjax.train(data="teacher", task="regression", model=RESIDUAL, width=32, evaluations=1)
    assert run.summary["test_r2"] > 0.95


def test_stored_weights_refuse_another_activation(tmp_path):
    def kind(function):
        return hidden_of(lambda h, ws: h.activate(function).linear(ws[1]))

    pnnjax.train(**SMALL, model=kind(jnp.tanh), out=tmp_path / "run").export(tmp_path / "run.npz")
    for load, name in ((pnnjax.load, "run"), (pnnjax.load_predictor, "run.npz")):
        assert load(tmp_path / name, model=kind(jnp.tanh))
        with pytest.raises(PnnjaxError, match="trained with other operations"):
            load(tmp_path / name, model=kind(jnp.sin))


def hidden_of(function):
    return type("Own", (Cascade,), {"hidden": lambda self, ws, x: function(x.linear(ws[0]), ws)})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": RESIDUAL, "width": (8, 5)}, "adds signals of 8 and 5 entries"),
        ({"model": RESIDUAL, "features": "raw"}, "needs a constant input"),
        ({"model": RESIDUAL, "objective": "certificate"}, "adds signals"),
        ({"model": RESIDUAL, "objective": "bound"}, "adds signals"),
        ({"model": hidden_of(lambda h, ws: h + 1)}, "add only signals"),
        ({"model": hidden_of(lambda h, ws: h * h)}, "use `times`"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(settings, cause, tmp_path):
    with pytest.raises(PnnjaxError, match=cause):
        pnnjax.train(**SMALL | settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
